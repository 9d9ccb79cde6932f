"""How far an export has got, so that the next one goes on from there. Importing this is quick."""

import contextlib
import hashlib
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable
from typing import Self

from warpforge._errors import WarpForgeError
from warpforge._journal import claims, deliveries, host, liveness, locks
from warpforge._journal.atomic import write_atomically
from warpforge._journal.layout import TraceFolder, list_folder

# A segment, and how many of one stream's items in it are delivered.
Point = tuple[int, int]
_LAST_NOTED = 10**9 - 1  # Beyond every segment.


def _name(*key: object) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]


class Bookmark:
    """One trace's, for one endpoint, which must have no secret in it.

    As a context manager it holds a lock, which it waits for while `keep_waiting()` says so.
    A lock may mean nothing to another host, so a live export is only of its own host's writers, and
    those of the hosts that came second have files of their own. A later export reads them all.
    """

    def __init__(
        self,
        trace: TraceFolder,
        endpoint: str,
        keep_waiting: Callable[[], bool],
        *,
        is_live: bool = False,
    ) -> None:
        self._trace, self._endpoint, self._keep_waiting = trace, endpoint, keep_waiting
        self._is_live = is_live
        # Clock offsets, to the nanosecond, tell this trace from another that gets its path.
        agreed = list_folder(trace.join("journal", "agreed"))
        self._clocks = {k: claims.agreed_value(trace, k) for k in agreed if k.startswith("clock-")}
        # Points are of no use in segments that have been replaced since.
        self._replaced = list(filter(trace.is_replaced, trace.slots()))
        # In the trace, so that it travels with it; failing that, among the user's own files.
        home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        own = _name(endpoint, trace.path, self._clocks)
        self._stems = [os.path.join(home, "warpforge", "exports", own)]
        if not os.path.islink(trace.journal):
            is_second = is_live and trace.slots()[:1] != self.slots()[:1]
            name = _name(endpoint) + f"-{_name(host.boot_id())}" * is_second
            self._stems.insert(0, os.path.join(trace.exports, name))
        self._stem: str | None = None
        self._lock: int | None = None
        self._saving = threading.Lock()
        self._delivery, self._owed_signals = f"otlp-{_name(endpoint)[:8]}", list[str]()
        self.found = self.waited = False
        self.points: dict[str, Point] = {}
        self.budget: int | None = None
        self.slow_ns: int | None = None
        self.rejected = 0
        self.finished: list[int] = []  # If a live export has ended well, the writers that it saw.

    def slots(self) -> list[int]:
        """The writers that its export is of."""
        return liveness.home_slots(self._trace) if self._is_live else self._trace.slots()

    def _of_other_hosts(self) -> list[str]:
        pattern = re.compile(rf"{_name(self._endpoint)}-[0-9a-f]{{16}}\.json")
        names = () if self._is_live else filter(pattern.fullmatch, list_folder(self._trace.exports))
        return [os.path.join(self._trace.exports, name) for name in names]

    @property
    def _is_current(self) -> bool:
        return all(claims.agreed_value(self._trace, k) == v for k, v in self._clocks.items())

    def check_trace(self) -> None:
        if not self._is_current:
            raise WarpForgeError(f"{self._trace.given} was deleted or replaced during its export")

    @property
    def covers_all(self) -> bool:
        writers = filter(self._trace.segments, self.slots())
        return bool(self.finished) and {*writers} <= {*self.finished}

    def tell_ring(self, signals: Iterable[str]) -> None:
        """From here on a ring hears of its progress, if it is a recording's own export."""
        folder = os.path.join(self._trace.journal, "deliveries")
        paths = (self._trace.journal, folder, os.path.join(folder, self._delivery))
        if not any(map(os.path.islink, paths)) and (self._is_live or os.path.isdir(paths[-1])):
            self._owed_signals = [*signals]
            deliveries.note(self._trace, self._delivery, deliveries.EVERY_WRITER, 0)

    def passed(self, slot: int, signals: Iterable[str]) -> int:
        """The writer's first segment that is not known to have arrived whole, for these signals."""
        return min(self.points.get(f"{slot}.passed.{signal}", (0, 0))[0] for signal in signals)

    def pass_to(self, slot: int, signals: Iterable[str], next_segment: int) -> None:
        behind = [signal for signal in signals if self.passed(slot, [signal]) < next_segment]
        for signal in behind:
            self.points[f"{slot}.passed.{signal}"] = (next_segment, 0)
        if behind and self._owed_signals and self.save():
            with self._saving:
                reached = min(self.passed(slot, self._owed_signals), _LAST_NOTED)
                if reached > deliveries.owed(self._trace, slot).get(self._delivery, 0):
                    deliveries.note(self._trace, self._delivery, slot, reached)

    def __enter__(self) -> Self:
        while not self._try_to_lock():
            self.waited = True
            if not self._keep_waiting():
                where = self._endpoint
                raise WarpForgeError(f"{self._trace.given} is already being exported to {where}")
            time.sleep(0.1)
        # A trace that is read-only now may hold the bookmark of its live export.
        for stem in self._stems[: self._stems.index(self._stem) + 1 if self._stem else None]:
            self._load(f"{stem}.json")
        for path in self._of_other_hosts():
            points, finished, rejected = self.points, self.finished, self.rejected
            self._load(path)
            self.points = points | {k: max(v, points.get(k, v)) for k, v in self.points.items()}
            self.finished = sorted({*finished, *self.finished})
            self.rejected = max(rejected, self.rejected)
        return self

    def _try_to_lock(self) -> bool:
        """False if another export has the lock. With nowhere to write, there is none to take."""
        self.check_trace()
        for stem in self._stems:
            try:
                os.makedirs(os.path.dirname(stem), exist_ok=True)
                if os.path.islink(os.path.dirname(stem)):
                    continue
                lock = locks.acquire(f"{stem}.lock")
            except FileNotFoundError:  # The last holder has just tidied the folder away.
                return not os.path.isdir(self._trace.journal)
            except OSError:
                continue
            if lock is not None and not os.fstat(lock).st_nlink:
                os.close(lock)
                return False
            self._lock, self._stem = lock, stem
            return lock is not None
        return True

    def __exit__(self, *exception: object) -> None:
        if self._stem and self._lock is not None:
            with contextlib.suppress(OSError):
                if self._is_current:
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
                rest = int(stored["rejected"]), [*map(int, stored["finished"])]
                slow_ns = max(int(stored.get("slow_ns") or 0), 0) or None
                is_in_step = stored.get("replaced", []) == self._replaced
                if stored["clocks"].items() <= self._clocks.items() and is_in_step:
                    self.points, self.budget, self.found = points, budget, True
                    (self.rejected, self.finished), self.slow_ns = rest, slow_ns

    def save(self) -> bool:
        """Says whether it could."""
        with self._saving, contextlib.suppress(OSError):
            names = ("budget", "slow_ns", "rejected", "finished")
            content = {name: getattr(self, name) for name in names}
            content |= {"endpoint": self._endpoint, "clocks": self._clocks}
            text = json.dumps(content | {"points": self.points.copy(), "replaced": self._replaced})
            if self._stem and self._is_current:
                write_atomically(f"{self._stem}.json", text.encode(), durable=False)
                return True
        return False

    def start_again(self, budget: int | None, slow_ns: int | None) -> None:
        self.points, self.rejected, self.finished = {}, 0, []
        self.budget, self.slow_ns, self.found = budget, slow_ns, False
        self._remove(self._of_other_hosts())

    def discard(self) -> None:
        self._remove([f"{self._stem}.json", *self._of_other_hosts()])

    def _remove(self, paths: list[str]) -> None:
        is_in_trace = os.path.dirname(self._stem or "") == self._trace.exports
        for path in paths if self._stem and self._is_current else ():
            if is_in_trace or not path.startswith(self._trace.exports):
                with contextlib.suppress(OSError):
                    os.unlink(path)
