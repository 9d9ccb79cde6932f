"""The CPU backend: NumPy, and the reference for every other backend."""

import contextlib
import functools
import os
import platform
import re
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warpforge._backends.interface import Backend
from warpforge._errors import WarpForgeError
from warpforge._journal import claims, current, host
from warpforge._journal.writer import Writer

Floats = NDArray[np.float32]
_device_keys: "weakref.WeakKeyDictionary[Writer, int]" = weakref.WeakKeyDictionary()


@functools.cache
def _processor_name() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        if match := re.search(r"^model name\s*:\s*(.+)", file.read(4096), re.MULTILINE):
            return match[1]
    return f"{platform.machine()} CPU"


def _device_key(writer: Writer) -> int:
    if writer not in _device_keys:
        key, claimed = claims.claim_device(writer.trace, f"cpu-{host.boot_id()}")
        _device_keys[writer] = key
        writer.emit(
            "device",
            key,
            device=key,
            claimed=claimed,
            backend="cpu",
            device_name=_processor_name(),
            architecture=platform.machine(),
            compute_units=os.cpu_count(),
        )
    return _device_keys[writer]


def _floats(operation: str, value: ArrayLike) -> Floats:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise WarpForgeError(f"{operation} needs arrays of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise WarpForgeError(f"{operation} needs real numbers, and got {array.dtype}")
    return array.astype(np.float32, copy=False)


def _timed(
    name: str, operation: Callable[[Floats, Floats], Floats], a: Floats, b: Floats
) -> Floats:
    writer = current.writer()
    if writer is None:
        return operation(a, b)
    start = host.now()
    result = operation(a, b)
    end = host.now()
    writer.emit(
        "kernel",
        kernel=writer.next_kernel_id(),
        name=name,
        start=start,
        end=end,
        span=writer.current_span(),
        device=_device_key(writer),
        backend="cpu",
        timing="host",
    )
    return result


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, device: int) -> None:
        if device != 0:
            raise WarpForgeError(f"the cpu backend has only device 0, not {device!r}")

    def add(self, a: ArrayLike, b: ArrayLike) -> Floats:
        a, b = _floats("add", a), _floats("add", b)
        if a.shape != b.shape:
            raise WarpForgeError(f"add needs arrays of one shape, and got {a.shape} and {b.shape}")
        return _timed("add", np.add, a, b)

    def matmul(self, a: ArrayLike, b: ArrayLike) -> Floats:
        a, b = _floats("matmul", a), _floats("matmul", b)
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            raise WarpForgeError(
                f"matmul needs shapes (M, K) and (K, N), and got {a.shape} and {b.shape}"
            )
        return _timed("matmul", np.matmul, a, b)
