"""How long an export waits for its receiver."""

import math
import time


class Patience:
    """The time that the receiver may make no progress. Another thread may change it at any time."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._seconds, self._since, self.deadline = seconds, 0.0, math.inf

    def limit(self, seconds: float, in_all_s: float) -> None:
        """From now on. A request that has long been retried gets the whole of it too."""
        self._since = time.monotonic()
        self._seconds, self.deadline = seconds, self._since + in_all_s

    def for_request(self, began: float) -> float:
        return min(max(began, self._since) + self._seconds, self.deadline) - began
