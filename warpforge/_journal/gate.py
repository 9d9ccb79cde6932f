"""Lets one process at a time, of any host, make the trace in a folder. It needs only mkdir."""

import contextlib
import errno
import os
import threading
import time
from collections.abc import Callable, Iterator

from warpforge import _threads
from warpforge._journal.layout import SCAFFOLD

ABANDONED_S = 90.0  # Longer than NFS keeps a folder's attributes by default.
_LONGEST_WAIT_S = 900.0


def _name(folder: str, number: int) -> str:
    return os.path.join(folder, f"{SCAFFOLD}gate-{number}")


def is_shut(folder: str) -> bool:
    return os.path.lexists(_name(folder, 0))


def _take(folder: str, is_needless: Callable[[], bool]) -> int | None:
    """Nobody removes a dead holder's gate to get in, as two might: the next number is the gate."""
    began = changed = time.monotonic()
    number, touched, pause_s = 0, None, 0.005
    while not is_needless():
        try:
            os.mkdir(_name(folder, number))
            return number
        except FileExistsError:
            pass
        now, before = time.monotonic(), touched
        with contextlib.suppress(FileNotFoundError):
            touched = os.lstat(_name(folder, number)).st_mtime_ns
        if touched != before:
            changed = now
        elif now - changed > ABANDONED_S:
            number, changed = number + 1, now
        if now - began > _LONGEST_WAIT_S:
            raise OSError(errno.ETIMEDOUT, "another rank is still making the trace")
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 1)
    return None


@contextlib.contextmanager
def passing(folder: str, is_needless: Callable[[], bool]) -> Iterator[bool]:
    """Gives True inside the gate, or False as soon as there is no more need to enter."""
    os.makedirs(folder, exist_ok=True)
    if (number := _take(folder, is_needless)) is None:
        yield False
        return
    over = threading.Event()

    def show_life() -> None:  # To clear a large trace takes minutes.
        while not over.wait(ABANDONED_S / 10):
            with contextlib.suppress(OSError):
                os.utime(_name(folder, number))

    thread = _threads.Thread(name="gate", target=show_life, daemon=True)
    try:
        thread.start()
        yield True
    finally:
        over.set()
        for each in reversed(range(number + 1)):
            with contextlib.suppress(OSError):
                os.rmdir(_name(folder, each))
        if thread.is_alive():
            thread.join()
