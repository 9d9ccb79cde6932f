"""What is checked before a launch, as the device would run it wrongly or not say why it failed."""

import math
import numbers
import operator
import os
from collections.abc import Sequence
from typing import Any

from warpforge._backends.vortex import memory
from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.kernel import Kernel
from warpforge._backends.vortex.program import Triple
from warpforge._backends.vortex.properties import Properties

COUNTERS_VARIABLE = "WARPFORGE_VORTEX_COUNTERS"
_GROUPS = {"pipeline": ("pipeline",), "memory": ("memory",), "all": ("pipeline", "memory")}


def whole_number(value: Any, name: str) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0:
        return int(value)
    why = f"{name} is {value!r:.80}: give a whole number, 0 or more"
    raise VortexError(why, Status.INVALID_VALUE)


def seconds(value: Any) -> float:
    if isinstance(value, numbers.Real) and float(value) > 0:
        return float(value)
    why = f"timeout_s is {value!r:.80}: give a number of seconds above 0"
    raise VortexError(why, Status.INVALID_VALUE)


def counter_groups(choice: str | None, is_recording: bool) -> tuple[str, ...]:
    """The device counts one group in a run."""
    name = "counters"
    if choice is None:
        name = COUNTERS_VARIABLE
        choice = os.environ.get(name) or ("all" if is_recording else "pipeline")
    if not isinstance(choice, str) or choice not in _GROUPS:
        why = f"{name} is {choice!r:.80}: give one of {', '.join(_GROUPS)}"
        raise VortexError(why, Status.INVALID_VALUE)
    return _GROUPS[choice]


def _misfit(kernel: Kernel, why: str, code: Status = Status.INVALID_CONFIGURATION) -> VortexError:
    return VortexError(f"{kernel.name}: {why}", code)


def triple(kernel: Kernel, value: Any, name: str) -> Triple:
    is_several = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    try:
        sides = [operator.index(side) for side in (value if is_several else [value])]
    except TypeError:
        sides = []
    if not 1 <= len(sides) <= 3 or min(sides) < 1:
        why = f"the {name} is {value!r:.80}: give one to three whole numbers, each 1 or more"
        raise _misfit(kernel, why)
    x, y, z = [*sides, 1, 1][:3]
    if x * y * z >= 1 << 32:
        raise _misfit(kernel, f"the {name} is {value!r:.80}: Vortex counts fewer than 2**32")
    return x, y, z


def check_shape(kernel: Kernel, device: Properties, block: Triple, shared_bytes: int) -> None:
    if (threads := math.prod(block)) > device.max_threads_per_block:
        raise _misfit(
            kernel,
            f"a block of {block} has {threads:,} threads, and this device runs at most "
            f"{device.max_threads_per_block} (a core has {device.warps_per_core} warps of "
            f"{device.warp_size}): use a smaller block",
        )
    static = kernel._program.static_shared_bytes or 0
    built_for = kernel._program.local_bytes
    if static + shared_bytes and built_for not in (None, device.local_memory_bytes):
        why = (
            f"it shares out {built_for:,} bytes of local memory among blocks, and this device has "
            f"{device.local_memory_bytes:,}: build it for this device"
        )
        raise _misfit(kernel, why, Status.INVALID_IMAGE)
    if static + shared_bytes > device.shared_bytes_per_block:
        wraps = device.shared_bytes_per_block < device.local_memory_bytes
        note = f" (it states {device.local_memory_bytes:,}, but SimX's wraps around)" * wraps
        raise _misfit(
            kernel,
            f"a block needs {static + shared_bytes:,} bytes of shared memory ({static:,} static "
            f"and {shared_bytes:,} dynamic), and this device has "
            f"{device.shared_bytes_per_block:,}{note}: use less",
        )


def check_image(kernel: Kernel, device: Properties) -> None:
    program, isa = kernel._program, f"rv{device.xlen}{device.extensions}"
    top = min(device.memory_bytes, memory.stacks_start(device))
    if program.xlen != device.xlen:
        why = f"it is for RV{program.xlen}, and the device is RV{device.xlen}: compile it for {isa}"
    elif lacking := [each for each in program.extensions if each not in device.extensions]:
        why = f"it uses the extension {lacking[0].upper()}, which the device lacks: "
        why += f"compile it for {isa}"
    elif not program.has_start_up:
        why = "it starts in kernel_body, with no stack or arguments: link it with Vortex's kernel "
        why += "library, or write it as a __global__ function and use `compile`"
    elif not memory.IMAGES <= kernel._start < kernel._end <= top or kernel._start % 64:
        why = (
            f"it is linked from {kernel._start:#x} to {kernel._end:#x}, and kernels go between "
            f"{memory.IMAGES:#x} and the stacks at {top:#x}: link it at {memory.IMAGES:#x}"
        )
    elif (size_bytes := program.layout.size_bytes) > memory.MOST_ARGUMENT_BYTES:
        why = f"its arguments take {size_bytes:,} bytes, and at most "
        why += f"{memory.MOST_ARGUMENT_BYTES:,} fit: pass large ones by pointer"
    else:
        return
    raise _misfit(kernel, why, Status.INVALID_IMAGE)
