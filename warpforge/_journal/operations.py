"""How a backend journals its calls, their salt and its cost.

    operation = begin("dot", backend="nvidia", tier="correctness", salt="timing", shape=(n,), ...)
    if operation:                      # None while nothing is recording
        with operation:                # on the launching thread, around launches and nothing else
            ...
    # Later, on any thread and in any order:
    operation.finish(duration_ns, device, [Launch("dot_partial", ...), Launch("dot_total", ...)])
    operation.write_salt(0, Reading(blocks))

Launches are numbered from 0 in the order in which they were made; copies and memsets do not count.
Whatever is still pending when a recording ends is written by a hook given to `before_ending`.
"""

import dataclasses
import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from warpforge._journal import claims, current, host
from warpforge._journal.columns import Array, record_type
from warpforge._journal.pending import before_ending as before_ending
from warpforge._journal.writer import Writer, thread_id
from warpforge._schema.events import EVENTS

LAUNCH_BITS = 20
OWN_LAUNCH = 1 << 62  # Set in the launch of a kernel of the program's own, which has no operation.
PHASES = ("load", "compute", "wait", "store")
# BlockSalt and SiteSalt, of kernels/salt.h.
BLOCK = np.dtype(
    [("start", "<u8"), ("end", "<u8"), ("cycles", "<u4", 4), ("unit", "<u4"), ("unused", "<u4")]
)
SITE = np.dtype(
    [("line", "<u4"), ("kind", "<u4")]
    + [(name, "<u8") for name in ("requests", "lanes", "cost", "least_cost")]
)


@dataclass(frozen=True)
class Device:
    """`uuid` is spelt as the vendor's tools spell it (`GPU-931d…`), so that writers agree."""

    uuid: str
    name: str
    ordinal: int = 0
    architecture: str | None = None
    compute_units: int = 0
    memory_bytes: int = 0
    driver: str | None = None
    warp_size: int = 0


@dataclass(frozen=True)
class Launch:
    """A kernel as the backend knows it. Zero is unknown, as the grid of a library's kernel is.

    `start_ns` is on the clock of `host.now`. Without it, the kernel is taken to start as soon as
    its operation has begun and the backend's previous kernel on that stream has ended.
    """

    name: str
    duration_ns: int
    start_ns: int = 0
    stream: int = 0  # Any number that tells streams apart, such as the handle.
    grid: tuple[int, int, int] = (0, 0, 0)
    block: tuple[int, int, int] = (0, 0, 0)
    registers: int = 0
    static_shared_bytes: int = 0
    dynamic_shared_bytes: int = 0


@dataclass(frozen=True)
class Reading:
    """The salt of one launch. `blocks` is in the grid's order; unused `sites` are left out here."""

    blocks: Array
    sites: Array = field(default_factory=lambda: np.zeros(0, SITE))
    unrecorded_blocks: int = 0
    unrecorded_requests: int = 0
    ticks_per_second: int = 10**9
    file: str | None = None
    source: str | None = None  # The text in which the sites' lines count from 1.
    phases: Sequence[str] = PHASES


@dataclass(frozen=True)
class Calibration:
    """`cost` is salted time over unsalted time, less 1. Occupancy is in blocks an SM.

    It applies to kernels with this name, in operations of this tier, salt, shape and build, on
    devices whose name is `chip`.
    """

    kernel_name: str
    shape: tuple[int, ...]
    chip: str
    tier: str
    salt: str
    cost: float
    cost_low: float
    cost_high: float
    pairs: int = 0
    registers: int = 0
    unsalted_registers: int = 0
    occupancy: int = 0
    unsalted_occupancy: int = 0
    build: str = ""


@dataclass
class _Written:
    """What one writer has been told already."""

    device_keys: dict[str, int] = field(default_factory=dict)
    streams: dict[tuple[int, int], int] = field(default_factory=dict)
    busy_until: dict[int, int] = field(default_factory=dict)
    calibrations: set[Calibration] = field(default_factory=set)


_written: "weakref.WeakKeyDictionary[Writer, _Written]" = weakref.WeakKeyDictionary()
_ids = itertools.count(1)


def _shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def locate(writer: Writer, backend: str, device: Device, stream: int) -> tuple[int, int]:
    """What the journal calls a device, and one of its streams."""
    written = _written.setdefault(writer, _Written())
    if device.uuid not in written.device_keys:
        key, claimed = claims.claim_device(writer.trace, device.uuid)
        facts = dataclasses.asdict(device)
        facts |= {"device_name": device.name, "claimed": claimed}
        writer.emit("device", key, device=key, backend=backend, **facts)
        written.device_keys[device.uuid] = key
    key = written.device_keys[device.uuid]
    return key, written.streams.setdefault((key, stream), len(written.streams) + 1)


def busy_until(writer: Writer) -> dict[int, int]:
    """When the last work that has been written of each located stream ended."""
    return _written.setdefault(writer, _Written()).busy_until


class Operation:
    """If `observed`, a collector writes its kernels' rows. One that raises needs no `finish`."""

    def __init__(self, writer: Writer, backend: str) -> None:
        self.id, self.began_ns, self.span = next(_ids), host.now(), writer.current_span()
        self.observed = backend == "nvidia" and writer.observes_gpu()
        self._writer, self._backend = writer, backend
        self._was_replayed = False

    def _launch_id(self, launch: int) -> int:
        return self.id << LAUNCH_BITS | launch

    def __enter__(self) -> Self:
        if self.observed:
            self._writer.number_launches(self._launch_id(0))
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        self._was_replayed = self.observed and self._writer.number_launches(0)
        if self._backend == "amd":
            during = {"time": self.began_ns, "until": host.now(), "thread": thread_id()}
            self._writer.emit("backend_calls", operation=self.id, span=self.span, **during)
        if kind:
            self._writer.emit("operation_end", operation=self.id, error=kind.__name__)

    def finish(self, duration_ns: int, device: Device, launches: Sequence[Launch]) -> None:
        """`duration_ns` is the time between events around all of it; 0 if unknown.

        `launches` become rows of `kernels` unless it is `observed`, when they may be left out.
        """
        for number, launch in enumerate(() if self.observed else launches):
            self._write_kernel(number, launch, device)
        duration_ns = 0 if self._was_replayed else max(duration_ns, 0)
        self._writer.emit("operation_end", operation=self.id, duration=duration_ns)

    def write_salt(self, launch: int, reading: Reading) -> None:
        """Once for each salted launch. The arrays are copied, so their buffer can be used again."""
        launch_id, sites = self._launch_id(launch), reading.sites[reading.sites["requests"] > 0]
        blocks = _records("salt_block", launch_id, reading.blocks)
        blocks["block"] = np.arange(len(blocks))
        for phase in range(reading.blocks["cycles"].shape[1]):
            blocks[f"cycles_{phase}"] = reading.blocks["cycles"][:, phase]
        self._writer.write_many(EVENTS["salt_block"], blocks.tobytes())
        site_records = _records("salt_site", launch_id, sites)
        self._writer.write_many(EVENTS["salt_site"], site_records.tobytes())
        self._writer.emit(
            "salt_reading",
            launch=launch_id,
            ticks_per_second=reading.ticks_per_second,
            unrecorded_blocks=reading.unrecorded_blocks,
            unrecorded_requests=reading.unrecorded_requests,
            phases=",".join(reading.phases),
            file=reading.file,
            source=reading.source if len(sites) else None,
        )

    def lose_salt(self, why: str, launches: int = 1) -> None:
        """Count launches whose salt will never be written. `why` is a sentence for the user."""
        self._writer.lose("salt_lost", why, launches)

    def _write_kernel(self, number: int, launch: Launch, device: Device) -> None:
        writer, written = self._writer, _written.setdefault(self._writer, _Written())
        key, stream = locate(writer, self._backend, device, launch.stream)
        kernel = writer.next_kernel_id()
        start = launch.start_ns or max(self.began_ns, written.busy_until.get(stream, 0))
        end = written.busy_until[stream] = start + max(launch.duration_ns, 0)
        writer.emit("operation_launch", launch=self._launch_id(number), kernel=kernel)
        writer.emit(
            "kernel",
            kernel=kernel,
            name=launch.name,
            start=start,
            end=end if launch.duration_ns > 0 else 0,
            span=self.span,
            device=key,
            stream=stream,
            backend=self._backend,
            timing="events",
            registers=launch.registers,
            static_shared=launch.static_shared_bytes,
            dynamic_shared=launch.dynamic_shared_bytes,
            **dict(zip(("grid_x", "grid_y", "grid_z"), launch.grid, strict=True)),
            **dict(zip(("block_x", "block_y", "block_z"), launch.block, strict=True)),
        )


def _records(kind: str, launch_id: int, given: Array) -> Array:
    """Events of `kind`, with the fields that `given` has under the same names."""
    records = np.zeros(len(given), record_type(kind))
    records["launch"] = launch_id
    for name in {*(given.dtype.names or ())} & {*(records.dtype.names or ())}:
        records[name] = given[name]
    return records


def begin(
    name: str,
    *,
    backend: str,
    tier: str,
    salt: str,
    shape: Sequence[int],
    flops: int,
    moved_bytes: int,
    build: str | None = None,
    dtype: str = "float32",
) -> Operation | None:
    """None if nothing is recording. `tier` and `salt` are the values of `Tier` and `Salt`."""
    writer = current.writer()
    has_windows = backend not in ("cpu", "vortex")
    if writer is None or (writer.skips_gpu() if has_windows else writer.paused):
        return None
    operation = Operation(writer, backend)
    writer.emit(
        "operation",
        operation=operation.id,
        time=operation.began_ns,
        span=operation.span,
        flops=flops,
        bytes=moved_bytes,
        name=name,
        shape=_shape_text(shape),
        backend=backend,
        tier=tier,
        salt=salt,
        build=build,
        dtype=dtype,
    )
    return operation


def is_gpu_observed() -> bool:
    """Whether a collector is recording this process's CUDA kernels. Ask once CUDA has started."""
    writer = current.writer()
    return writer is not None and writer.observes_gpu()


def write_calibration(calibration: Calibration) -> None:
    """A recording stores each only once, so this can be called with every operation."""
    if writer := current.writer():
        stored = _written.setdefault(writer, _Written()).calibrations
        if calibration not in stored:
            stored.add(calibration)
            fields = dataclasses.asdict(calibration) | {"shape": _shape_text(calibration.shape)}
            fields["build"] = calibration.build or None
            writer.emit("calibration", time=host.now(), **fields)
