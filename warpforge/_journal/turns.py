"""Runs jobs one at a time, for callers that may be interrupting one.

A signal handler, a finaliser or the garbage collector's callback can run between any two bytecodes,
and record something. A plain lock would deadlock on that.
"""

import threading
from collections import deque
from collections.abc import Callable

# An interrupted holder may itself be waiting, for a lock that the caller has.
_PATIENCE_S = 1.0


class Turns:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._waiting: deque[Callable[[], None]] = deque()
        self._busy = False

    def take(self, job: Callable[[], None]) -> None:
        """Run `job` now; or, if one is stuck or has been interrupted, as soon as that goes on."""
        self._waiting.append(job)
        try:  # Begun before the lock is taken, so that no KeyboardInterrupt falls in between.
            if self._lock.acquire(timeout=_PATIENCE_S):
                while self._waiting and not self._busy:
                    self._run_waiting()
        finally:
            try:  # noqa: SIM105 - `suppress` is Python code, which could be interrupted too
                self._lock.release()
            except RuntimeError:  # It was not taken.
                pass

    def _run_waiting(self) -> None:
        try:
            self._busy = True
            while self._waiting:
                self._waiting.popleft()()
        finally:
            self._busy = False
