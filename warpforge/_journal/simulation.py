"""How the Vortex runtime journals its calls. Each `with` is one call, made on the caller's thread.

    with call("malloc", device, size_bytes=n) as made:
        made.address = ...
    with copy(device, UPLOAD, n, address=...): ...
    with upload(device, "saxpy", n): ...
    with launch(device, "saxpy", grid, block) as made:
        made.ran(start_ns, end_ns, decode(device, {"pipeline": blocks}))

An exception that leaves the block makes it a failed call, with the exception's `code` and message
and no kernel or copy. While nothing is recording, they write nothing. Calls may nest.
"""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

from warpforge._journal import claims, current, host, operations, transfers
from warpforge._journal.transfers import DOWNLOAD as DOWNLOAD
from warpforge._journal.transfers import MEMSET as MEMSET
from warpforge._journal.transfers import UPLOAD as UPLOAD
from warpforge._journal.writer import Value, Writer, thread_id
from warpforge._schema.events import UNKNOWN_SHARED
from warpforge._schema.vortex_counters import VORTEX_COUNTERS, WITNESSES, is_shared

ON_DEVICE = transfers.Route("device_to_device", "device", "device")
CLASSES = {"pipeline": 1, "memory": 2}  # What Vortex's class register is set to for each group.
SIMULATORS = ("simx", "rtlsim")
# Of calls, correlations and copies: clear of a collector's, and of the AMD backend's copies.
FIRST_ID = 3 << 36
_UNKNOWN_ERROR = 999  # HIP's number.

_ids = itertools.count(FIRST_ID)
_keys: "weakref.WeakKeyDictionary[Writer, dict[Device, int]]" = weakref.WeakKeyDictionary()
_operation: ContextVar[tuple[Writer, Iterator[int]] | None] = ContextVar("operation", default=None)


@dataclass(frozen=True)
class Device:
    """`parts` are of icache, dcache, l2, l3, shared and tensor.

    `version` is "2.2", or "2.3" for what came after it. `build` tells apart libraries whose
    configurations differ in what cannot be asked for, such as a cache's size: a hash of the files.
    `simulated` is needed only for an FPGA's driver that has been built over a simulator.
    """

    name: str
    driver: str
    version: str
    xlen: int
    extensions: str
    cores: int
    warps_per_core: int
    warp_size: int
    memory_bytes: int
    shared_bytes: int
    cache_line_bytes: int
    parts: tuple[str, ...]
    ordinal: int = 0
    build: str | None = None
    simulated: bool = False

    @property
    def timing(self) -> str:
        return "simulated" if self.simulated or self.driver in SIMULATORS else "host"

    @functools.cached_property
    def configuration(self) -> str:
        facts = dataclasses.asdict(self)
        facts |= {"simulated": self.timing == "simulated", "parts": " ".join(sorted(self.parts))}
        return json.dumps({k: v for k, v in facts.items() if k not in ("name", "ordinal")})


@dataclass(frozen=True)
class Counts:
    """By the names of schemas/vortex_counters.toml. What was not counted is absent."""

    cores: tuple[Mapping[str, int], ...]

    @functools.cached_property
    def total(self) -> Mapping[str, int]:
        last = max(self.cores, key=lambda core: core["cycles"])
        return {
            name: value
            if name == "cycles" or is_shared(name)
            else sum(core[name] for core in self.cores)
            for name, value in last.items()
        }


def decode(device: Device, blocks: Mapping[str | None, Sequence[Sequence[int]]]) -> Counts:
    """`blocks` has each core's 32 numbers, under the group that was counted, or None for none.

    Of several groups, the first gives cycles and instructions.
    """
    cores: list[dict[str, int]] = [{} for _ in range(device.cores)]
    for group, numbers in blocks.items():
        slots = [VORTEX_COUNTERS[name].slot for name in WITNESSES.get(group or "", ())]
        has_counted = any(block[slot] for block in numbers for slot in slots)
        for name, counter in VORTEX_COUNTERS.items():
            if (
                (counter.group is None or (counter.group == group and has_counted))
                and counter.needs in (None, *device.parts)
                and not (counter.since and device.version == "2.2")
                and device.driver not in counter.not_on
            ):
                for core, block in zip(cores, numbers, strict=True):
                    core.setdefault(name, block[counter.slot])
    return Counts(tuple(cores))


def _key(writer: Writer, device: Device) -> int:
    keys = _keys.setdefault(writer, {})
    if device not in keys:
        # A simulator is its configuration. A board is also in some host.
        place = "" if device.timing == "simulated" else f"{host.boot_id()} {device.ordinal}"
        uuid = "vortex-" + hashlib.sha256((device.configuration + place).encode()).hexdigest()[:16]
        key, claimed = claims.claim_device(writer.trace, uuid)
        writer.emit(
            "device",
            key,
            device=key,
            claimed=claimed,
            backend="vortex",
            uuid=uuid,
            ordinal=device.ordinal,
            device_name=device.name,
            architecture=f"rv{device.xlen}{device.extensions}",
            driver=device.driver,
            compute_units=device.cores,
            warp_size=device.warp_size,
            memory_bytes=device.memory_bytes,
            configuration=device.configuration,
        )
        keys[device] = key
    return keys[device]


def _recording() -> Writer | None:
    writer = current.writer()
    return None if writer is None or writer.paused else writer


def _size(value: object) -> int:
    """A call that is refused for its arguments is journalled too, so they may be anything."""
    return value if isinstance(value, int) and 0 <= value < 1 << 63 else -1


class Call:
    """`device`, `size_bytes` and `address` may be set until it ends. None is unknown."""

    _category = "other"

    def __init__(
        self,
        name: str,
        device: Device | None,
        size_bytes: int | None = None,
        address: int | None = None,
        kernel_name: str | None = None,
    ) -> None:
        self.device, self.size_bytes, self.address = device, size_bytes, address
        self._name, self._kernel_name = name, kernel_name

    def __enter__(self) -> Self:
        self._writer = writer = _recording()
        if writer:
            self._id, self._span, self._began_ns = next(_ids), writer.current_span(), host.now()
            if self.device:  # So that a launch which never ends has one too.
                _key(writer, self.device)
            writer.emit(
                "call_begin",
                call=self._id,
                correlation=self._id,
                time=self._began_ns,
                span=self._span,
                span_source="launch" if self._span else "",
                thread=thread_id(),
                name=f"vortex.{self._name}",
                kernel_name=self._kernel_name,
                category=self._category,
                external=current.EXTERNAL.get()[0],
            )
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        writer, ended_ns = self._writer, host.now()
        if writer is None or writer is not current.writer():
            return
        key = _key(writer, self.device) if self.device else -1
        result, message = 0, None
        if error is not None:
            code = getattr(error, "code", None)
            result = code if isinstance(code, int) and 0 < code < 1 << 31 else _UNKNOWN_ERROR
            message = str(error) or type(error).__name__
            said = {"call": f"vortex.{self._name}", "kernel": self._kernel_name, "result": result}
            attributes = json.dumps({name: value for name, value in said.items() if value})
            writer.log("event", "error", message, attributes.encode())
        elif self.device:
            common: dict[str, Value] = {"correlation": self._id, "span": self._span, "device": key}
            self._write_work(writer, common | {"timing": self.device.timing}, ended_ns)
        writer.emit(
            "runtime_call",
            correlation=self._id,
            time=self._began_ns,
            duration=ended_ns - self._began_ns,
            span=self._span,
            size_bytes=_size(self.size_bytes),
            address=_size(self.address),
            action=self._name,
            kernel_name=self._kernel_name,
            message=message,
            result=result,
            device=key,
        )
        writer.emit("call_end", call=self._id, time=ended_ns, result=result)

    def _write_work(self, writer: Writer, common: dict[str, Value], ended_ns: int) -> None:
        """What it did on the device."""


class Copy(Call):
    """`route` may be set until it ends, too."""

    _category = "copy"
    route: transfers.Route | None = None

    def _write_work(self, writer: Writer, common: dict[str, Value], ended_ns: int) -> None:
        if self.route and _size(self.size_bytes) > 0:
            fields = common | self.route._asdict() | {"bytes": self.size_bytes}
            writer.emit("copy", copy=self._id, start=self._began_ns, end=ended_ns, **fields)


class Launch(Call):
    """Its shape may be set until it ends, so it can begin before its arguments are checked."""

    _category = "launch"
    grid: Sequence[int] = (0, 0, 0)
    block: Sequence[int] = (0, 0, 0)
    static_shared_bytes: int | None = None
    dynamic_shared_bytes = 0
    _outcome: tuple[int, int, Counts | None] | None = None

    def ran(self, start_ns: int, end_ns: int, counts: Counts | None) -> None:
        """The times are around the device's run, on the clock of `host.now`."""
        self._outcome = start_ns, end_ns, counts

    def _write_work(self, writer: Writer, common: dict[str, Value], ended_ns: int) -> None:
        if self._outcome is None:
            return
        (start_ns, end_ns, counts), kernel = self._outcome, writer.next_kernel_id()
        for core, values in enumerate(counts.cores if counts else ()):
            for name, value in values.items():
                unit, value = VORTEX_COUNTERS[name].unit, _size(value)
                writer.emit(
                    "core_counter", kernel=kernel, core=core, name=name, value=value, unit=unit
                )
        for name, value in counts.total.items() if counts else ():
            unit = VORTEX_COUNTERS[name].unit
            writer.emit("counter", kernel=kernel, name=name, value=value, unit=unit)
        if (inside := _operation.get()) and inside[0] is writer:
            writer.emit("operation_launch", launch=next(inside[1]), kernel=kernel)
        static = self.static_shared_bytes
        writer.emit(
            "kernel",
            kernel=kernel,
            name=self._kernel_name,
            start=start_ns,
            end=end_ns,
            backend="vortex",
            static_shared=UNKNOWN_SHARED if static is None else static,
            dynamic_shared=self.dynamic_shared_bytes,
            **dict(zip(("grid_x", "grid_y", "grid_z"), self.grid, strict=True)),
            **dict(zip(("block_x", "block_y", "block_z"), self.block, strict=True)),
            **common,
        )


def call(
    name: str, device: Device | None, *, size_bytes: int | None = None, address: int | None = None
) -> Call:
    """`malloc`, `free`, `synchronize`, `open` or the like. `device` is None if none is open."""
    return Call(name, device, size_bytes, address)


def copy(
    device: Device | None,
    route: transfers.Route | None,
    size_bytes: int | None,
    *,
    address: int | None = None,
) -> Copy:
    """`address` is on the device: the destination's, where both are."""
    made = Copy("memset" if route == MEMSET else "memcpy", device, size_bytes, address)
    made.route = route
    return made


def upload(device: Device, kernel_name: str, size_bytes: int) -> Copy:
    made = Copy("upload", device, size_bytes, kernel_name=kernel_name)
    made.route = UPLOAD
    return made


def launch(
    device: Device | None,
    kernel_name: str,
    grid: Sequence[int] = (0, 0, 0),
    block: Sequence[int] = (0, 0, 0),
    *,
    static_shared_bytes: int | None = None,
    dynamic_shared_bytes: int = 0,
) -> Launch:
    """One that ends with no exception and no `ran` stays unconfirmed."""
    made = Launch("launch", device, kernel_name=kernel_name)
    made.grid, made.block = grid, block
    made.static_shared_bytes, made.dynamic_shared_bytes = static_shared_bytes, dynamic_shared_bytes
    return made


@contextlib.contextmanager
def operation(
    name: str,
    *,
    tier: str,
    shape: Sequence[int],
    flops: int,
    moved_bytes: int,
    dtype: str = "float32",
) -> Iterator[None]:
    """A row of `operations`, which owns the launches inside. It has no duration, and so no rate."""
    facts = {"backend": "vortex", "tier": tier, "salt": "none", "dtype": dtype}
    begun = operations.begin(name, shape=shape, flops=flops, moved_bytes=moved_bytes, **facts)
    if begun is None or (writer := current.writer()) is None:
        yield
        return
    token = _operation.set((writer, itertools.count(begun.id << operations.LAUNCH_BITS)))
    try:
        with begun:
            yield
        writer.emit("operation_end", operation=begun.id)
    finally:
        _operation.reset(token)
