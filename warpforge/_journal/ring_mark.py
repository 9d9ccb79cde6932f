"""Ties a ring's keepers to one trace, whatever later comes to have its path.

A mark is an empty file with a random name. No other trace has that name, and no copy its inode.
"""

import contextlib
import errno
import os
import time
from typing import NamedTuple

from warpforge._journal import locks

FOLDER = "keepers"  # In `journal/`.
_PREFIX = "ring-"
_LEAVING_S = 5.0


class Mark(NamedTuple):
    path: str
    inode: int

    def holds(self) -> bool:
        """A disk that cannot say raises OSError."""
        try:
            return os.lstat(self.path).st_ino == self.inode
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE):
                return False
            raise


def place(journal: str) -> Mark:
    """Or find one that another rank has placed."""
    folder = os.path.join(journal, FOLDER)
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder)
    names = (name for name in os.listdir(folder) if name.startswith(_PREFIX))
    path = os.path.join(folder, next(names, _PREFIX + os.urandom(8).hex()))
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
    return Mark(path, os.lstat(path).st_ino)


def dismiss(journal: str) -> None:
    """Before a trace is removed. A keeper may still be finishing the tables of a killed run."""
    folder = os.path.join(journal, FOLDER)
    if os.path.islink(journal) or os.path.islink(folder) or not os.path.isdir(folder):
        return
    names, deadline = os.listdir(folder), time.monotonic() + _LEAVING_S
    for name in names:
        if name.startswith(_PREFIX):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))
    for name in names:
        while locks.state(os.path.join(folder, name)) and time.monotonic() < deadline:
            time.sleep(0.01)
