"""Sets this process up for a command that streams a whole trace through NumPy."""

import contextlib
import ctypes
import gc
import os
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def prepare() -> None:
    """Call it before NumPy is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin.
    gc.set_threshold(100_000)  # Imports and spans make many objects, and hardly any cycles.
    sys.setswitchinterval(1e-4)  # A thread that is back from NumPy must not wait long for the GIL.
    if sys.platform == "linux":
        # By default each large array is mapped afresh, and page faults take a quarter of the time.
        with contextlib.suppress(AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_MMAP_THRESHOLD, 32 << 20)
            mallopt(_TRIM_THRESHOLD, 128 << 20)
