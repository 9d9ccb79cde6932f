"""The suite on NVIDIA and AMD."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpforge._backends.conformance.runner import Limits, Runner, Scalar, Triple
from warpforge._backends.device import Device, Geometry, Kernel
from warpforge._backends.gpu import GpuBackend

_STREAM = 0


def _bits(argument: int | Scalar) -> int:
    if isinstance(argument, np.generic):
        return int.from_bytes(argument.tobytes(), "little", signed=True)
    return argument


class GpuRunner:
    """A buffer is its address."""

    def __init__(self, device: Device) -> None:
        device.compiler()  # Without one, say so once and not for each case.
        self._device = device
        self._kernels: dict[tuple[str, str], Kernel] = {}
        with device:
            threads, shared_bytes = device.block_limits()
        self.limits = Limits(threads, shared_bytes, device.facts.chip.warp)

    def allocate(self, size_bytes: int) -> int:
        with self._device:
            return self._device.allocate(max(size_bytes, 1), _STREAM)

    def free(self, buffer: int) -> None:
        with self._device:
            self._device.free(buffer, _STREAM)
            self._device.synchronize(_STREAM)

    def offset(self, buffer: int, offset_bytes: int) -> int:
        return buffer + offset_bytes

    def write(self, buffer: int, offset_bytes: int, values: NDArray[Any]) -> None:
        values = np.ascontiguousarray(values)
        if values.nbytes:
            with self._device:
                address = buffer + offset_bytes
                self._device.upload(address, values.ctypes.data, values.nbytes, _STREAM)
                self._device.synchronize(_STREAM)

    def read(self, into: NDArray[Any], buffer: int, offset_bytes: int) -> None:
        values = np.ascontiguousarray(into)
        if values.nbytes:
            with self._device:
                address = buffer + offset_bytes
                self._device.download(values.ctypes.data, address, values.nbytes, _STREAM)
                self._device.synchronize(_STREAM)
            if values is not into:
                into[...] = values

    def launch(
        self,
        path: str,
        entry: str,
        grid: Triple,
        block: Triple,
        shared_bytes: int,
        arguments: Sequence[int | Scalar],
    ) -> None:
        geometry, words = Geometry(grid, block, shared_bytes), list(map(_bits, arguments))
        with self._device:
            if (path, entry) not in self._kernels:
                source = Path(path).read_text(encoding="utf-8")
                self._kernels[path, entry] = self._device.load_source(source, path, entry)
            self._device.launch_grid(self._kernels[path, entry], entry, geometry, words, _STREAM)
            self._device.synchronize(_STREAM)


def runner(backend: GpuBackend) -> Runner:
    return GpuRunner(backend._device)
