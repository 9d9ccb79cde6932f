"""A `Device` on the CUDA driver, through cuda-bindings."""

import ctypes
import functools
import importlib.metadata
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from warpforge._backends.device import (
    AbsentError,
    Blas,
    DeviceFacts,
    Event,
    Footprint,
    Geometry,
    Kernel,
)
from warpforge._backends.driver_calls import KEPT_SHARE, PooledDevice, pointers_to
from warpforge._backends.nvidia import cublas
from warpforge._backends.nvidia.tensor_maps import TensorMaps
from warpforge._backends.templates import nvrtc
from warpforge._backends.templates.plan import Chip, Launch
from warpforge._errors import WarpForgeError

_OUT_OF_MEMORY, _NO_DEVICE, _NOT_READY = 2, 100, 600
_DLPACK_CUDA, _DLPACK_LEGACY_STREAM = 2, 1
_SHARED_BYTES_WITHOUT_ASKING = 48 << 10
_REMEDIES = {
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA does not survive a fork, so start workers with spawn",
    "CUDA_ERROR_INVALID_IMAGE": "the driver may be older than NVRTC, so upgrade it",
    "CUDA_ERROR_NO_BINARY_FOR_GPU": "the driver may be older than NVRTC, so upgrade it",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "reboot, to load the driver that is installed",
    "CUDA_ERROR_ILLEGAL_ADDRESS": "a kernel has faulted, and CUDA needs a new process",
}


def _bindings() -> Any:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise AbsentError(
            "the NVIDIA driver (libcuda.so.1) was not found: install it, or in a container pass "
            "--gpus all"
        ) from None
    try:
        return importlib.import_module("cuda.bindings.driver")
    except ImportError as error:
        raise WarpForgeError(
            f"the nvidia backend needs cuda-bindings ({error}): pip install 'warpforge[nvidia]'"
        ) from error


class NvidiaDevice(PooledDevice):
    """It works in the primary context, as PyTorch and CuPy do, and holds that for good."""

    def __init__(self, ordinal: int) -> None:
        self._cuda = _bindings()
        self._blas: Blas | None = None
        try:
            self._open(ordinal)
        except RuntimeError as error:  # How the bindings say that a function is missing.
            raise WarpForgeError(f"cuda-bindings cannot use this NVIDIA driver: {error}") from error

    def _checked(self, what: str, answer: tuple[Any, ...]) -> Any:
        """The last thing that a call gave."""
        if status := answer[0]:
            _, text = self._cuda.cuGetErrorString(status)
            message = f"CUDA could not {what}: {status.name}"
            message += f" ({text.decode()})" if text else ""
            remedy = _REMEDIES.get(status.name)
            raise WarpForgeError(f"{message}: {remedy}" if remedy else message)
        return answer[-1]

    def _open(self, ordinal: int) -> None:
        cuda, checked = self._cuda, self._checked
        started = cuda.cuInit(0)
        if int(started[0]) == _NO_DEVICE:
            raise AbsentError("CUDA sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES")
        checked("start", started)
        count = checked("count devices", cuda.cuDeviceGetCount())
        if not 0 <= ordinal < count:
            raise WarpForgeError(f"no NVIDIA device {ordinal}: CUDA sees {count}, numbered from 0")
        device = checked("find the device", cuda.cuDeviceGet(ordinal))
        self._handle, attribute = device, self._attribute
        name = checked("name the device", cuda.cuDeviceGetName(256, device))
        identity = checked("identify the device", cuda.cuDeviceGetUuid(device))
        major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        target = f"sm_{major}{minor}"
        self.facts = DeviceFacts(
            backend="nvidia",
            ordinal=ordinal,
            name=name.split(b"\0")[0].decode(errors="replace"),
            uuid=f"GPU-{uuid.UUID(bytes=ctypes.string_at(identity.getPtr(), 16))}",
            chip=Chip(target, attribute("MULTIPROCESSOR_COUNT"), attribute("WARP_SIZE")),
            memory_bytes=checked("size the memory", cuda.cuDeviceTotalMem(device)),
            dlpack_type=_DLPACK_CUDA,
            dlpack_default_stream=_DLPACK_LEGACY_STREAM,
        )
        self._context = checked("open the device", cuda.cuDevicePrimaryCtxRetain(device))
        with self:
            self._pool = self._new_pool()

    def _attribute(self, name: str) -> int:
        key = getattr(self._cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        answer = self._cuda.cuDeviceGetAttribute(key, self._handle)
        return int(self._checked(f"read {name}", answer))

    def _new_pool(self) -> Any:
        """Our own, as the default pool's settings belong to the program."""
        cuda = self._cuda
        properties = cuda.CUmemPoolProps()
        properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.facts.ordinal
        pool = self._checked("create a memory pool", cuda.cuMemPoolCreate(properties))
        threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        kept = cuda.cuuint64_t(self.facts.memory_bytes // KEPT_SHARE)
        self._checked("set up a memory pool", cuda.cuMemPoolSetAttribute(pool, threshold, kept))
        return pool

    def versions(self) -> dict[str, Callable[[], str]]:
        number = self._checked("give its version", self._cuda.cuDriverGetVersion())
        return {
            "Driver": lambda: f"CUDA {number // 1000}.{number % 1000 // 10}",
            "cuda-bindings": lambda: importlib.metadata.version("cuda-bindings"),
            "Compiler": self.compiler,
            "BLAS": lambda: f"cuBLAS {cublas.version()}",
        }

    def __enter__(self) -> None:
        self._checked("enter the device's context", self._cuda.cuCtxPushCurrent(self._context))

    def __exit__(self, *error: object) -> None:
        self._cuda.cuCtxPopCurrent()

    def enter_background(self) -> None:
        relaxed = self._cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._checked("set up a thread", self._cuda.cuThreadExchangeStreamCaptureMode(relaxed))

    def check_sharing(self) -> None:
        """A process has one driver."""

    def _take(self, size_bytes: int, stream: int) -> int:
        answer = self._cuda.cuMemAllocFromPoolAsync(size_bytes, self._pool, stream)
        if int(answer[0]) == _OUT_OF_MEMORY:
            return 0
        return int(self._checked("allocate memory", answer))

    def _trim(self) -> None:
        self._checked("trim a memory pool", self._cuda.cuMemPoolTrimTo(self._pool, 0))

    def _free_and_total_bytes(self) -> tuple[int, int]:
        status, free, total = self._cuda.cuMemGetInfo()
        self._checked("size the free memory", (status,))
        return free, total

    def free(self, address: int, stream: int) -> None:
        self._checked("free memory", self._cuda.cuMemFreeAsync(address, stream))

    def allocate_pinned(self, size_bytes: int) -> int:
        return int(self._checked("pin host memory", self._cuda.cuMemHostAlloc(size_bytes, 0)))

    def upload(self, address: int, host: int, size_bytes: int, stream: int) -> None:
        answer = self._cuda.cuMemcpyHtoDAsync(address, host, size_bytes, stream)
        self._checked("copy to the device", answer)

    def download(self, host: int, address: int, size_bytes: int, stream: int) -> None:
        answer = self._cuda.cuMemcpyDtoHAsync(host, address, size_bytes, stream)
        self._checked("copy from the device", answer)

    def zero(self, address: int, size_bytes: int, stream: int) -> None:
        self._checked("clear memory", self._cuda.cuMemsetD8Async(address, 0, size_bytes, stream))

    def new_stream(self) -> int:
        flags = int(self._cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)
        return int(self._checked("create a stream", self._cuda.cuStreamCreate(flags)))

    def is_capturing(self, stream: int) -> bool:
        return bool(int(self._checked("query a stream", self._cuda.cuStreamIsCapturing(stream))))

    def synchronize(self, stream: int | None = None) -> None:
        cuda = self._cuda
        answer = cuda.cuCtxSynchronize() if stream is None else cuda.cuStreamSynchronize(stream)
        self._checked("finish the device's work", answer)

    def new_event(self, *, timed: bool) -> Event:
        flags = 0 if timed else int(self._cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        return self._checked("create an event", self._cuda.cuEventCreate(flags))

    def record(self, event: Event, stream: int) -> None:
        self._checked("record an event", self._cuda.cuEventRecord(event, stream))

    def wait(self, stream: int, event: Event) -> None:
        self._checked("order two streams", self._cuda.cuStreamWaitEvent(stream, event, 0))

    def has_happened(self, event: Event) -> bool:
        answer = self._cuda.cuEventQuery(event)
        if int(answer[0]) == _NOT_READY:
            return False
        self._checked("finish the device's work", answer)
        return True

    def elapsed_ns(self, start: Event, end: Event) -> int:
        elapsed_ms: float = self._checked("time a call", self._cuda.cuEventElapsedTime(start, end))
        return round(elapsed_ms * 1e6)

    def compiler(self) -> str:
        nvrtc.check_target(self.facts.chip.target)
        return nvrtc.name_and_version()

    def _load(self, image: bytes, entry: str) -> Kernel:
        cuda = self._cuda
        module = self._checked(f"load {entry}", cuda.cuModuleLoadData(image))
        return self._checked(f"find {entry}", cuda.cuModuleGetFunction(module, entry.encode()))

    def load(self, launch: Launch) -> Kernel:
        cuda, entry = self._cuda, launch.variant.entry
        image = nvrtc.cubin(launch.variant, launch.variant.target_on(self.facts.chip.target))
        kernel = self._load(image, entry)
        if launch.shared_bytes > _SHARED_BYTES_WITHOUT_ASKING:
            limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            answer = cuda.cuFuncSetAttribute(kernel, limit, launch.shared_bytes)
            self._checked(f"give {entry} {launch.shared_bytes:,} bytes of shared memory", answer)
        return kernel

    def footprint(self, kernel: Kernel, launch: Launch) -> Footprint:
        cuda = self._cuda
        key = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NUM_REGS
        registers = self._checked("count registers", cuda.cuFuncGetAttribute(key, kernel))
        answer = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(
            kernel, launch.threads, launch.shared_bytes
        )
        if answer[0] and launch.variant.macros.get("CLUSTER", 1) > 1:
            return Footprint(registers, 0)  # The driver does not promise it for clusters.
        return Footprint(registers, self._checked("work out occupancy", answer))

    @functools.cached_property
    def _tensor_maps(self) -> TensorMaps:
        def check(status: int) -> None:
            self._checked("describe a matrix to the copy engine", (self._cuda.CUresult(status),))

        return TensorMaps(ctypes.CDLL("libcuda.so.1"), check)

    def launch(self, kernel: Kernel, launch: Launch, arguments: Sequence[int], stream: int) -> None:
        elsewhere, kept_maps = [], []
        for matrix in launch.tensor_maps:
            address, room = self._tensor_maps.find(arguments[matrix.argument], matrix)
            elsewhere.append((matrix.argument, address))
            kept_maps.append(room)
        pointers, _kept = pointers_to(arguments, elsewhere)
        geometry = (launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
        answer = self._cuda.cuLaunchKernel(kernel, *geometry, stream, pointers, 0)
        if answer[0]:
            self._checked(f"launch {launch.variant.entry}", answer)

    def blas(self) -> Blas:
        if self._blas is None:
            self._blas = cublas.Cublas()
        return self._blas

    def block_limits(self) -> tuple[int, int]:
        threads = self._attribute("MAX_THREADS_PER_BLOCK")
        return threads, self._attribute("MAX_SHARED_MEMORY_PER_BLOCK")

    def load_source(self, source: str, path: str, entry: str) -> Kernel:
        return self._load(nvrtc.plain_cubin(source, path, self.facts.chip.target), entry)

    def launch_grid(
        self, kernel: Kernel, entry: str, geometry: Geometry, arguments: Sequence[int], stream: int
    ) -> None:
        pointers, _kept = pointers_to(arguments)
        grid, block, shared_bytes = geometry
        answer = self._cuda.cuLaunchKernel(kernel, *grid, *block, shared_bytes, stream, pointers, 0)
        self._checked(f"launch {entry}", answer)
