"""A `Device` on HIP, through hip-python."""

import ctypes
import functools
import importlib.metadata
import os
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

from warpforge import _machine
from warpforge._backends.amd import hipblas, libraries, runtime
from warpforge._backends.device import Blas, DeviceFacts, Event, Footprint, Geometry, Kernel
from warpforge._backends.driver_calls import KEPT_SHARE, PooledDevice, pointers_to
from warpforge._backends.templates import amd_chips, hiprtc
from warpforge._backends.templates.plan import Chip, Launch
from warpforge._errors import WarpForgeError

_DLPACK_ROCM, _DLPACK_DEFAULT_STREAM = 10, 0
_CAPTURE_MODE_RELAXED = 2
_MOST_THREADS = 2**32 - 1  # Of a whole grid.


class _Entries(threading.local):
    """The device that was current at each of a thread's `with` blocks."""

    def __init__(self) -> None:
        self.previous: list[int] = []


def _counts_pairs(target: str) -> bool:
    """Whether HIP's multiprocessor is two compute units. The variable is read as HIP reads it."""
    mode = os.environ.get("GPU_ENABLE_WGP_MODE", "true")
    is_on = mode == "true" or re.match(r"\s*[-+]?0*[1-9]", mode)
    return bool(is_on and re.fullmatch(r"gfx(1[01]..|120.)", target))


class AmdDevice(PooledDevice):
    def __init__(self, ordinal: int) -> None:
        self._hip = runtime.start(ordinal)
        self._checked = functools.partial(runtime.checked, self._hip)
        self._ordinal, self._entries = ordinal, _Entries()
        self._images: list[bytes] = []  # HIP may read a code object again after loading it.
        self._blas: Blas | WarpForgeError | None = None
        self._opening_blas = threading.Lock()
        properties = self._checked("describe the device", self._hip.hipGetDeviceProperties(ordinal))
        self.facts = self._facts(properties)
        self._block_limits = int(properties.maxThreadsPerBlock), int(properties.sharedMemPerBlock)
        with self:
            self._pool = self._new_pool() if properties.memoryPoolsSupported else None

    def _facts(self, properties: Any) -> DeviceFacts:
        hip, ordinal = self._hip, self._ordinal
        target = properties.gcnArchName.partition(":")[0]  # Then come features, as in `:xnack-`.
        chip = Chip(target, properties.multiProcessorCount, properties.warpSize)
        if not re.fullmatch(r"gfx[0-9a-z-]+", target) or chip.warp not in (32, 64):
            raise WarpForgeError(
                f"HIP describes device {ordinal} as {target!r} with wavefronts of {chip.warp}, so "
                "hip-python misreads this HIP: upgrade hip-python, or use ROCm 6 or 7"
            )
        address = self._checked("identify the device", hip.hipDeviceGetPCIBusId(32, ordinal))
        rate = hip.hipDeviceAttribute_t.hipDeviceAttributeWallClockRate
        failed, kilohertz = hip.hipDeviceGetAttribute(rate, ordinal)
        if failed:
            hip.hipGetLastError()
        return DeviceFacts(
            backend="amd",
            ordinal=ordinal,
            name=properties.name or f"AMD {target}",  # It has none without libdrm's table.
            uuid=_machine.amd_uuid(str(address)),
            chip=chip,
            memory_bytes=properties.totalGlobalMem,
            dlpack_type=_DLPACK_ROCM,
            dlpack_default_stream=_DLPACK_DEFAULT_STREAM,
            ticks_per_second=0 if failed else max(kilohertz, 0) * 1000,
            has_collector=False,
            # Streams share four hardware queues, so one that waits can hold up the program's.
            salt_on_side_stream=False,
            units_in_a_group=2 if _counts_pairs(target) else 1,
        )

    def _new_pool(self) -> Any:
        """Our own, as the default pool's settings belong to the program."""
        hip = self._hip
        properties = hip.hipMemPoolProps()
        properties.allocType = hip.hipMemAllocationType.hipMemAllocationTypePinned
        properties.location.type = hip.hipMemLocationType.hipMemLocationTypeDevice
        properties.location.id = self._ordinal
        pool = self._checked("create a memory pool", hip.hipMemPoolCreate(properties))
        threshold = hip.hipMemPoolAttr.hipMemPoolAttrReleaseThreshold
        kept = ctypes.c_uint64(self.facts.memory_bytes // KEPT_SHARE)
        answer = hip.hipMemPoolSetAttribute(pool, threshold, ctypes.addressof(kept))
        self._checked("set up a memory pool", answer)
        return pool

    def versions(self) -> dict[str, Callable[[], str]]:
        number = ".".join(map(str, runtime.version(self._hip)))
        target, relative = self.facts.chip.target, "a relative of the chips that are tested"
        return {
            **({target: lambda: relative} if target in amd_chips.RELATIVES else {}),
            "HIP": lambda: f"{number}, {libraries.path_of('amdhip64')}",
            "hip-python": lambda: importlib.metadata.version("hip-python"),
            "Compiler": self.compiler,
            "BLAS": hipblas.version,
        }

    def __enter__(self) -> None:
        runtime.check_not_forked()
        previous = self._checked("find the current device", self._hip.hipGetDevice())
        if previous != self._ordinal:
            self._checked("enter the device", self._hip.hipSetDevice(self._ordinal))
        self._entries.previous.append(previous)

    def __exit__(self, *error: object) -> None:
        if (previous := self._entries.previous.pop()) != self._ordinal:
            self._hip.hipSetDevice(previous)

    def enter_background(self) -> None:
        # hip-python takes this argument for a result, and would pass in whatever was on the stack.
        exchange = libraries.load("amdhip64").hipThreadExchangeStreamCaptureMode
        status = exchange(ctypes.byref(ctypes.c_int(_CAPTURE_MODE_RELAXED)))
        self._checked("set up a thread", (self._hip.hipError_t(status),))

    def check_sharing(self) -> None:
        runtime.check_no_later_copy()

    def _take(self, size_bytes: int, stream: int) -> int:
        hip = self._hip
        if self._pool is None:
            answer = hip.hipMalloc(size_bytes)
        else:
            answer = hip.hipMallocFromPoolAsync(size_bytes, self._pool, stream)
        if int(answer[0]) == runtime.OUT_OF_MEMORY:
            hip.hipGetLastError()
            return 0
        address = self._checked("allocate memory", answer)
        return 0 if address is None else int(address)  # A full pool may claim success.

    def _trim(self) -> None:
        if self._pool is not None:
            self._checked("trim a memory pool", self._hip.hipMemPoolTrimTo(self._pool, 0))

    def _free_and_total_bytes(self) -> tuple[int, int]:
        status, free, total = self._hip.hipMemGetInfo()
        self._checked("size the free memory", (status,))
        return free, total

    def free(self, address: int, stream: int) -> None:
        hip = self._hip  # hipFree waits for the device.
        answer = hip.hipFree(address) if self._pool is None else hip.hipFreeAsync(address, stream)
        self._checked("free memory", answer)

    def allocate_pinned(self, size_bytes: int) -> int:
        address = self._checked("pin host memory", self._hip.hipHostMalloc(size_bytes, 0))
        if address is None:
            raise WarpForgeError(f"HIP could not pin {size_bytes:,} bytes of host memory")
        return int(address)

    def upload(self, address: int, host: int, size_bytes: int, stream: int) -> None:
        answer = self._hip.hipMemcpyHtoDAsync(address, host, size_bytes, stream)
        self._checked("copy to the device", answer)

    def download(self, host: int, address: int, size_bytes: int, stream: int) -> None:
        answer = self._hip.hipMemcpyDtoHAsync(host, address, size_bytes, stream)
        self._checked("copy from the device", answer)

    def zero(self, address: int, size_bytes: int, stream: int) -> None:
        self._checked("clear memory", self._hip.hipMemsetD8Async(address, 0, size_bytes, stream))

    def new_stream(self) -> int:
        answer = self._hip.hipStreamCreateWithFlags(self._hip.hipStreamNonBlocking)
        return int(self._checked("create a stream", answer))

    def is_capturing(self, stream: int) -> bool:
        try:
            answer = self._hip.hipStreamIsCapturing(stream)
        except ValueError:  # After a failure, hip-python makes an enum of what was never written.
            self._hip.hipGetLastError()
            raise WarpForgeError(f"HIP could not query stream {stream:#x}") from None
        return bool(int(self._checked("query a stream", answer)))

    def synchronize(self, stream: int | None = None) -> None:
        hip = self._hip
        answer = hip.hipDeviceSynchronize() if stream is None else hip.hipStreamSynchronize(stream)
        self._checked("finish the device's work", answer)

    def new_event(self, *, timed: bool) -> Event:
        flags = 0 if timed else self._hip.hipEventDisableTiming
        return self._checked("create an event", self._hip.hipEventCreateWithFlags(flags))

    def record(self, event: Event, stream: int) -> None:
        self._checked("record an event", self._hip.hipEventRecord(event, stream))

    def wait(self, stream: int, event: Event) -> None:
        self._checked("order two streams", self._hip.hipStreamWaitEvent(stream, event, 0))

    def has_happened(self, event: Event) -> bool:
        answer = self._hip.hipEventQuery(event)
        if int(answer[0]) == runtime.NOT_READY:
            return False
        self._checked("finish the device's work", answer)
        return True

    def elapsed_ns(self, start: Event, end: Event) -> int:
        elapsed_ms: float = self._checked("time a call", self._hip.hipEventElapsedTime(start, end))
        return round(elapsed_ms * 1e6)

    def compiler(self) -> str:
        name = hiprtc.name_and_version()
        try:
            hiprtc.check_target(self.facts.chip.target)
        except WarpForgeError as error:
            raise WarpForgeError(
                f"{self.facts.name} is not supported. {error}. On this GPU, Tier.PRODUCTION may "
                "still run add, dot and plain matmul, and `warpforge run` records other programs"
            ) from error
        return name

    def load(self, launch: Launch) -> Kernel:
        image = hiprtc.code_object(launch.variant, self.facts.chip.target)
        return self._load(image, launch.variant.entry)

    def _load(self, image: bytes, entry: str) -> Kernel:
        hip = self._hip
        module = self._checked(f"load {entry}", hip.hipModuleLoadData(image))
        self._images.append(image)
        return self._checked(f"find {entry}", hip.hipModuleGetFunction(module, entry.encode()))

    def footprint(self, kernel: Kernel, launch: Launch) -> Footprint:
        hip = self._hip
        key = hip.hipFunction_attribute.HIP_FUNC_ATTRIBUTE_NUM_REGS
        registers = self._checked("count registers", hip.hipFuncGetAttribute(key, kernel))
        answer = hip.hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
            kernel, launch.threads, launch.shared_bytes
        )
        return Footprint(registers, self._checked("work out occupancy", answer))

    def launch(self, kernel: Kernel, launch: Launch, arguments: Sequence[int], stream: int) -> None:
        if launch.blocks * launch.threads > _MOST_THREADS:
            raise WarpForgeError(
                f"{launch.variant.entry} needs {launch.blocks * launch.threads:,} threads, and a "
                f"grid of HIP's has at most {_MOST_THREADS:,}: split the arrays"
            )
        pointers, _kept = pointers_to(arguments)
        geometry = (launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
        answer = self._hip.hipModuleLaunchKernel(kernel, *geometry, stream, pointers, None)
        if answer[0]:
            self._checked(f"launch {launch.variant.entry}", answer)

    def blas(self) -> Blas:
        with self._opening_blas:
            if self._blas is None:
                try:
                    self._blas = hipblas.Hipblas(self)
                except hipblas.NoKernelsError as error:  # It takes seconds to find that out.
                    self._blas = error
        if isinstance(self._blas, WarpForgeError):
            raise WarpForgeError(str(self._blas))
        return self._blas

    def block_limits(self) -> tuple[int, int]:
        return self._block_limits

    def load_source(self, source: str, path: str, entry: str) -> Kernel:
        return self._load(hiprtc.plain_code_object(source, path, self.facts.chip.target), entry)

    def launch_grid(
        self, kernel: Kernel, entry: str, geometry: Geometry, arguments: Sequence[int], stream: int
    ) -> None:
        pointers, _kept = pointers_to(arguments)
        sizes = (*geometry.grid, *geometry.block, geometry.shared_bytes)
        answer = self._hip.hipModuleLaunchKernel(kernel, *sizes, stream, pointers, None)
        self._checked(f"launch {entry}", answer)
