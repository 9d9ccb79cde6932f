"""File locks, which the system releases when their holder dies."""

import errno
import os
import sys
import time

_BUSY = (errno.EAGAIN, errno.EACCES, errno.EDEADLK)
_NO_LINKS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, *, shared: bool) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int, *, shared: bool) -> None:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


def acquire(path: str, *, wait_s: float = 0) -> int | None:
    """Lock `path`, and return the descriptor whose closing unlocks it. None if it is held."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | _NO_LINKS, 0o666)
    deadline = time.monotonic() + wait_s
    while True:
        try:
            _lock(descriptor, shared=False)
        except OSError as error:
            if error.errno not in _BUSY:  # A file system with no locks: go on without.
                return descriptor
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return None
            time.sleep(0.002)
        else:
            return descriptor


def state(path: str) -> bool | None:
    """Whether someone holds the lock; None if the file system has none. Works if read-only."""
    try:
        descriptor = os.open(path, os.O_RDONLY | _NO_LINKS)
    except OSError:
        return False
    try:
        _lock(descriptor, shared=True)
    except OSError as error:
        return True if error.errno in _BUSY else None
    finally:
        os.close(descriptor)
    return False


def is_held(path: str) -> bool:
    """Where the file system has no locks the answer is yes, which is the lesser mistake."""
    return state(path) is not False
