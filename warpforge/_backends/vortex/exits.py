"""The exit codes of kernels that WarpForge built. kernels/vortex/machine.h has the same numbers."""

from warpforge._backends.vortex.errors import Status

_ASSERT = 0x5705
_STACK = 0x5706_0000
_REFUSALS = {
    0x5701_0000: "the block has a side of 0, or more threads than a core or than 1024",
    0x5702_0000: "the grid has a side of 0",
    0x5703_0000: "a block needs more shared memory than the kernel was built for: ask for less",
    0x5704_0000: (
        "a block needs more shared memory than works here: this device's local memory wraps "
        "around after a quarter of its size (an eighth on RV64), as SimX's does"
    ),
}


def explain(code: int) -> str | None:
    """None for 0, and for a code that is not ours."""
    if code >> 16 == _ASSERT:
        line = code & 0xFFFF
        return f"an assert failed on line {line}" if line else "an assert failed"
    if code == _STACK:
        return "a thread ran out of its 8 KiB of stack: recurse less deeply"
    return _REFUSALS.get(code)


def status(code: int) -> Status:
    if code == 0:
        return Status.SUCCESS
    return Status.INVALID_CONFIGURATION if code in _REFUSALS else Status.LAUNCH_FAILURE
