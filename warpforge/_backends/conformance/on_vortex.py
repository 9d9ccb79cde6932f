"""The suite on Vortex, through what the backend offers any program."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from warpforge._backends.conformance.runner import Buffer, Limits, Scalar, Triple
from warpforge._backends.vortex.backend import VortexBackend


class VortexRunner:
    def __init__(self, backend: VortexBackend) -> None:
        self._backend, device = backend, backend.get_device_properties()
        self._kernels: dict[tuple[str, str], Any] = {}
        self.limits = Limits(
            device.max_threads_per_block, device.shared_bytes_per_block, device.warp_size, slow=True
        )

    def allocate(self, size_bytes: int) -> Buffer:
        return self._backend.malloc(size_bytes)

    def free(self, buffer: Buffer) -> None:
        self._backend.free(buffer)

    def offset(self, buffer: Buffer, offset_bytes: int) -> Buffer:
        return buffer + offset_bytes

    def write(self, buffer: Buffer, offset_bytes: int, values: NDArray[Any]) -> None:
        self._backend.memcpy(buffer + offset_bytes, values)

    def read(self, into: NDArray[Any], buffer: Buffer, offset_bytes: int) -> None:
        self._backend.memcpy(into, buffer + offset_bytes, into.nbytes)

    def launch(
        self,
        path: str,
        entry: str,
        grid: Triple,
        block: Triple,
        shared_bytes: int,
        arguments: Sequence[Buffer | Scalar],
    ) -> int | None:
        if (path, entry) not in self._kernels:
            self._kernels[path, entry] = self._backend.compile(Path(path), entry)
        kernel = self._kernels[path, entry]
        return self._backend.launch_kernel(kernel, grid, block, arguments, shared_bytes).cycles
