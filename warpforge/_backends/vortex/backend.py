"""`warpforge.backend("vortex")`."""

import os
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from warpforge._backends.interface import Mode
from warpforge._backends.vortex import building, elf, errors, limits, runtime
from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.kernel import Kernel, Result
from warpforge._backends.vortex.memory import Pointer
from warpforge._backends.vortex.operations import Operations
from warpforge._backends.vortex.properties import Properties

_Sides = int | Sequence[int]


def _check(is_valid: bool, role: str, value: object, wanted: str) -> None:
    if not is_valid:
        raise VortexError(f"{role} is {reprlib.repr(value)}: give {wanted}", Status.INVALID_VALUE)


def _read(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, TypeError, ValueError) as error:
        why = f"cannot read {str(path)!r:.200}: {getattr(error, 'strerror', None) or error}"
        raise VortexError(why, Status.INVALID_VALUE) from None


class VortexBackend(Operations):
    """A Vortex device, with what a HIP host program needs. Get one from `warpforge.backend`.

    Any thread may call it. Each call has finished when it returns, or raises `VortexError`.
    """

    __module__ = "warpforge"
    name = "vortex"

    def __init__(self, device: int, mode: Mode) -> None:
        self.set_device(device)
        self._runtime = runtime.shared()
        self.device_name = self._runtime.properties.name
        super().__init__(mode)

    def set_device(self, device: int) -> None:
        """As `hipSetDevice`. A libvortex has one device, so this only checks the number."""
        if not hasattr(device, "__index__") or device != 0:
            why = f"there is no Vortex device {device!r:.80}: a libvortex has only device 0"
            raise VortexError(why, Status.INVALID_DEVICE)

    def get_device_properties(self) -> Properties:
        """As `hipGetDeviceProperties`."""
        return self._runtime.properties

    def malloc(self, size_bytes: int) -> Pointer:
        """As `hipMalloc`. The memory holds zeros, and lasts until `free`."""
        self._free_dead_arrays()
        return self._runtime.malloc(size_bytes)

    def free(self, pointer: Pointer | None) -> None:
        """As `hipFree`."""
        self._runtime.free(pointer)

    def memcpy(self, destination: Any, source: Any, size_bytes: int | None = None) -> None:
        """As `hipMemcpy`. Each side is a pointer, or on the host an array or other buffer.

        Without `size_bytes`, it copies as much as the host's side holds.
        """
        self._runtime.memcpy(destination, source, size_bytes)

    def memset(self, pointer: Pointer, byte: int, size_bytes: int) -> None:
        """As `hipMemset`."""
        self._runtime.memset(pointer, byte, size_bytes)

    def compile(
        self,
        source: str | os.PathLike[str],
        name: str | None = None,
        *,
        options: Sequence[str] = (),
    ) -> Kernel:
        """Build a `__global__` function, from HIP-style text or a file of it.

        A string is a path unless it has a brace or a line break. `name` is needed if there are
        several kernels, and `options` go to the compiler.
        """
        _check(isinstance(source, str | os.PathLike), "source", source, "text or a path")
        _check(isinstance(name, str | None), "name", name, "a kernel's name")
        is_list = isinstance(options, Sequence) and not isinstance(options, str)
        are_strings = is_list and all(isinstance(each, str) for each in options)
        _check(are_strings, "options", options, "a list of strings, such as ['-DTILE=4']")
        if isinstance(source, str) and {"{", "\n"} & set(source):
            text, path = source, "kernel.hip"
        else:
            text, path = _read(source).decode(errors="surrogateescape"), os.fspath(source)
        device = self.get_device_properties()
        scalar = "".join(each for each in device.extensions if each in "imafd")
        target = building.Target(device.xlen, scalar, device.local_memory_bytes)
        content = building.build(text, path=path, entry=name, target=target, options=options)
        return self._kernel(content, path, None)

    def load(self, path: str | os.PathLike[str], *, struct: str | None = None) -> Kernel:
        """A linked ELF file with DWARF. `struct` names its arguments' type, if that is needed."""
        _check(isinstance(path, str | os.PathLike), "path", path, "the path of an ELF file")
        _check(isinstance(struct, str | None), "struct", struct, "a struct's name")
        return self._kernel(_read(path), os.fspath(path), struct)

    def _kernel(self, content: bytes, label: str, struct: str | None) -> Kernel:
        kernel = Kernel(elf.load(content, label, struct=struct), content)
        limits.check_image(kernel, self.get_device_properties())
        return kernel

    def launch_kernel(
        self,
        kernel: Kernel,
        grid: _Sides,
        block: _Sides,
        arguments: Sequence[Any] | Mapping[str, Any] = (),
        shared_bytes: int = 0,
        *,
        timeout_s: float = 600,
        counters: str | None = None,
    ) -> Result:
        """As `hipLaunchKernel`, but it waits. A launch that fails leaves memory as it was.

        `counters` is "pipeline", "memory" or "all", which runs the kernel twice from the same
        memory. Without it or WARPFORGE_VORTEX_COUNTERS, it is "all" only while recording.
        """
        return self._runtime.launch(
            kernel, grid, block, arguments, shared_bytes, timeout_s, counters
        )

    def synchronize(self) -> None:
        """As `hipDeviceSynchronize`. It waits for a call that another thread is in."""
        self._free_dead_arrays()
        self._runtime.synchronize()

    @staticmethod
    def get_error_string(code: int) -> str:
        """As `hipGetErrorString`, for the `code` of a `VortexError`."""
        return errors.meaning(code)
