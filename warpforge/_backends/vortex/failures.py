"""Says why a launch failed, from the counter block and the simulator's last words."""

import re
from collections.abc import Sequence

from warpforge._backends.vortex import elf, exits
from warpforge._backends.vortex.connection import WorkerError
from warpforge._backends.vortex.errors import Status, VortexError
from warpforge._backends.vortex.kernel import Kernel
from warpforge._backends.vortex.memory import Heap

# What the counter block holds before a launch. No count is so large, and -1 is an exit code.
SENTINEL = 0xDEAD_C0DE_DEAD_C0DE
_LOW_HALF = 0xFFFF_FFFF
_CYCLES, _EXIT_CODE, _INSTRUCTIONS = range(3)
_VIOLATION = re.compile(r"violation from 0x([0-9a-f]+)(?:.*?access flags=(\d))?")
_ADVICE = {
    "divergent branch": "the threads of a warp went different ways at a branch with no split and "
    "join{where}. Build the kernel with `compile`, or with Vortex's own compiler",
    "IPDOM stack is full": "divergent branches are nested more deeply than the device can "
    "track{where}",
}


def _error(kernel: Kernel, why: str, words: str, code: int) -> VortexError:
    return VortexError(f"{kernel.name}: {why}" + (f". Vortex said: {words}" if words else ""), code)


def _where(kernel: Kernel, words: str) -> str:
    found = re.search(r"PC=0x([0-9a-f]+)", words)
    line = elf.source_line(kernel._elf, int(found[1], 16)) if found else None
    return f", at {line}" if line else ""


def _fault(kernel: Kernel, heap: Heap, words: str) -> VortexError | None:
    if not (found := _VIOLATION.search(words)):
        return None
    address, access = int(found[1], 16), {"1": "read of", "2": "write to"}.get(found[2], "use of")
    is_own = kernel._start <= address < kernel._end
    place = "in its own code or constants" if is_own else heap.whereabouts(address)
    why = f"memory fault: a {access} {address:#x}, {place}"
    return _error(kernel, why, "", Status.ILLEGAL_ADDRESS)


def of_worker(kernel: Kernel, heap: Heap, error: WorkerError, timeout_s: float) -> VortexError:
    if error.code == Status.LAUNCH_TIMEOUT:
        why = (
            f"it was stopped after {timeout_s:g} s. If it is only slow, pass a larger timeout_s. "
            "If not, look for an endless loop, or a barrier that some threads do not reach"
        )
        return _error(kernel, why, error.words, error.code)
    advice = next((text for sign, text in _ADVICE.items() if sign in error.words), None)
    why = advice.format(where=_where(kernel, error.words)) if advice else error.what
    why += "" if advice else _where(kernel, error.words)
    return _fault(kernel, heap, error.words) or _error(kernel, why, error.words, error.code)


def of_counters(
    kernel: Kernel, heap: Heap, blocks: Sequence[Sequence[int]], words: str
) -> VortexError | None:
    """The wait reports success even after a fault, but then some core has stored nothing."""
    if silent := [n for n, b in enumerate(blocks) if SENTINEL in (b[_CYCLES], b[_INSTRUCTIONS])]:
        why = (
            f"core {silent[0]} ended without storing its counters, as it does after a memory "
            "fault or if the kernel does not leave through its start-up code"
        )
        return _fault(kernel, heap, words) or _error(kernel, why, words, Status.ILLEGAL_ADDRESS)
    stored = (block[_EXIT_CODE] & _LOW_HALF for block in blocks)
    if not (code := next((each for each in stored if each not in (0, SENTINEL & _LOW_HALF)), 0)):
        return None
    code -= code >> 31 << 32
    is_ours = kernel._program.static_shared_bytes is not None
    meaning = exits.explain(code) if is_ours else None
    why = f"{meaning} (exit code {code})" if meaning else f"it ended with exit code {code}"
    return _error(kernel, why, words, exits.status(code) if meaning else Status.LAUNCH_FAILURE)
