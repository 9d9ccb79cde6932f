"""How far an unfinished export has got, so that the next one goes on from there."""

import contextlib
import hashlib
import json
import os
import time
from typing import Self

from warpforge._journal import claims, locks
from warpforge._journal.atomic import write_atomically
from warpforge._journal.layout import TraceFolder, list_folder

# A segment, and how many of one stream's items in it are delivered.
Point = tuple[int, int]


class Busy(Exception):  # noqa: N818 - it is a state of affairs, not a fault
    """Another export of this trace to this endpoint is running, or has just finished."""

    def __init__(self, *, finished: bool) -> None:
        self.finished = finished


def _candidates(trace: TraceFolder, endpoint: str) -> list[str]:
    """In the trace, so that it travels with it; failing that, among the user's own files."""
    # The clock offset tells this trace from another that once had its path.
    agreed = [key for key in list_folder(trace.join("journal", "agreed")) if "clock-" in key]
    identity = [trace.path, *(claims.agreed_value(trace, key) for key in agreed), endpoint]
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    names = [
        hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16] for key in (endpoint, identity)
    ]
    inside = [] if os.path.islink(trace.journal) else [os.path.join(trace.journal, "exports")]
    return [
        *(os.path.join(folder, names[0]) for folder in inside),
        os.path.join(home, "warpforge", "exports", names[1]),
    ]


class Bookmark:
    """Holds a lock, as a context manager. `endpoint` must have no secret in it."""

    def __init__(self, trace: TraceFolder, endpoint: str, wait_s: float) -> None:
        self._wait_s = wait_s
        self.found = self.waited = False
        self._endpoint, self._stems = endpoint, _candidates(trace, endpoint)
        self._stem: str | None = None
        self._lock: int | None = None
        self.points: dict[str, Point] = {}
        self.budget: int | None = None
        self.rejected = 0

    def __enter__(self) -> Self:
        deadline = time.monotonic() + self._wait_s
        while not self._try_to_lock():
            self.waited = True
            if time.monotonic() >= deadline:
                raise Busy(finished=False)
            time.sleep(0.05)
        # A trace that is read-only now may hold the bookmark of its live export.
        for stem in self._stems[: self._stems.index(self._stem) + 1 if self._stem else None]:
            self._load(f"{stem}.json")
        return self

    def _try_to_lock(self) -> bool:
        """False if another export has the lock. With nowhere to write, there is none to take."""
        for stem in self._stems:
            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(stem), exist_ok=True)
                if not os.path.islink(os.path.dirname(stem)):
                    self._lock, self._stem = locks.acquire(f"{stem}.lock"), stem
                    return self._lock is not None
        return True

    def __exit__(self, *exception: object) -> None:
        if self._stem and self._lock is not None:
            with contextlib.suppress(OSError):
                os.unlink(f"{self._stem}.lock")
                os.rmdir(os.path.dirname(self._stem))
            os.close(self._lock)

    def _load(self, path: str) -> None:
        """One that is damaged is ignored: sending twice is better than never."""
        if os.path.isfile(path):
            with contextlib.suppress(Exception):
                with open(path, "rb") as file:
                    stored = json.load(file)
                points = {name: (int(a), int(b)) for name, (a, b) in stored["points"].items()}
                budget = None if stored["budget"] is None else max(int(stored["budget"]), 0)
                self.rejected = int(stored["rejected"])
                self.points, self.budget, self.found = points, budget, True

    def save(self) -> bool:
        """Says whether it could."""
        content = {name: getattr(self, name) for name in ("points", "budget", "rejected")}
        if self._stem:
            with contextlib.suppress(OSError):
                text = json.dumps({"endpoint": self._endpoint} | content)
                write_atomically(f"{self._stem}.json", text.encode(), durable=False)
                return True
        return False

    def discard(self) -> None:
        self.points, self.rejected = {}, 0
        if self._stem:
            with contextlib.suppress(OSError):
                os.unlink(f"{self._stem}.json")
