"""Which keeper works on a ring: one at a time, on any number of hosts, with no coordinator.

A lock picks one on each host. Between hosts a lock may mean nothing, so there the leader is whoever
made the highest-numbered file in `journal/keepers`. It touches that file, and ends it when it goes.
"""

import contextlib
import os
import time

from warpforge._journal import host, locks, ring_mark
from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._journal.upkeep import Upkeep

SILENCE_S = 20.0  # After this long, a leader on another host is taken for dead.
_SMALL_RING_BYTES = 200_000_000  # A program can fill one while its keeper starts.
_START_S = 3.0


class Lead:
    def __init__(self, trace: TraceFolder) -> None:
        self._folder = os.path.join(trace.journal, ring_mark.FOLDER)
        self.lock_path = os.path.join(self._folder, f"host-{host.boot_id()}")
        self._lock: int | None = None
        self.term: int | None = None  # While it leads. Another may have led between two terms.
        self._heard: tuple[tuple[int, float], float] = ((-1, 0.0), 0.0)

    def _path(self, term: int) -> str:
        return os.path.join(self._folder, f"{term:09d}")

    def _latest(self) -> tuple[int, float | None]:
        """The last term, and its last sign of life if another host is still in it."""
        names = list_folder(self._folder)
        term = max((int(name) for name in names if name.isascii() and name.isdigit()), default=0)
        if not os.path.isfile(self._path(term)):
            return term, None
        with open(self._path(term), "rb") as file:  # To open it is what makes NFS ask the server.
            text, changed_s = file.read(128), os.fstat(file.fileno()).st_mtime
        is_over = text == host.boot_id().encode() or not (text or changed_s)
        return term, None if is_over else changed_s

    def is_taken(self) -> bool:
        """For those who only look."""
        with contextlib.suppress(OSError):
            changed_s = self._latest()[1]
            if changed_s is not None and time.time() - changed_s < 10 * SILENCE_S:
                return True
        return locks.is_held(self.lock_path)

    def take(self) -> bool:
        """Whether this one leads. To be asked before each piece of work."""
        if self._lock is None:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._folder)
            if (lock := locks.acquire(self.lock_path)) is None:
                return False
            self._lock = lock
        term, changed_s = self._latest()
        if term == self.term:
            os.utime(self._path(term))
            return True
        self.term = None
        if changed_s is not None:
            if self._heard[0] != (term, changed_s):
                self._heard = (term, changed_s), time.monotonic()
            if time.monotonic() - self._heard[1] < SILENCE_S:
                return False
        with contextlib.suppress(FileExistsError), open(self._path(term + 1), "xb") as file:
            file.write(host.boot_id().encode())
            self.term = term + 1
        return self.term is not None

    def give_up(self) -> None:
        if self.term is not None:
            with contextlib.suppress(OSError):  # Empty, it takes no room. Dated 0, it is not new.
                os.truncate(self._path(self.term), 0)
                os.utime(self._path(self.term), (0, 0))
        if self._lock is not None:
            os.close(self._lock)
        self._lock = self.term = None


def await_keeper(trace: TraceFolder) -> None:
    """Before a small ring is recorded into, by a program that may be at full speed already."""
    if (Upkeep.load(trace).max_size_bytes or _SMALL_RING_BYTES) < _SMALL_RING_BYTES:
        lead, deadline = Lead(trace), time.monotonic() + _START_S
        while not lead.is_taken() and time.monotonic() < deadline:
            time.sleep(0.01)
