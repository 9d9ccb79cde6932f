"""Takes away the files of what a ring has recorded as expired."""

import contextlib
import ctypes
import os
import shutil
import sys
from collections.abc import Callable

from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._store.ring_survey import File


def remove(files: list[File], check_trace: Callable[[], None]) -> None:
    """`check_trace` raises if their paths have come to be another trace's."""
    for file in files:
        check_trace()
        with contextlib.suppress(OSError):
            os.unlink(file.path)


def leave_tombstone(folder: str) -> None:
    """Swap a retired writer's folder for an empty file, with no instant in which its slot is free.

    Where the file system cannot, as NFS cannot, the empty folder stays.
    """
    draft = os.path.join(os.path.dirname(folder), ".retired.tmp")
    with contextlib.suppress(OSError, AttributeError):
        if sys.platform == "linux":
            shutil.rmtree(draft, ignore_errors=True)
            os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666))
            here, exchange = -100, 2
            ctypes.CDLL(None).renameat2(
                here, os.fsencode(draft), here, os.fsencode(folder), exchange
            )
            shutil.rmtree(draft) if os.path.isdir(draft) else os.unlink(draft)


def forget(trace: TraceFolder, slot: int) -> None:
    """Remove the notes that others keep about a retired writer."""
    for kind, name in (("deliveries", str(slot)), ("hosts", f"{slot:05d}")):
        outer = trace.join("journal", kind)
        for folder in () if os.path.islink(outer) else list_folder(outer):
            if not os.path.islink(inner := os.path.join(outer, folder)):
                with contextlib.suppress(OSError):
                    os.unlink(os.path.join(inner, name))
