"""How much of a ring's size is left free, for the writers to fill while its keeper is held up."""

from collections import deque

_FASTEST_BYTES_PER_S = 400e6  # It looks again before writers this fast could fill the free room.
_GROWTH_S = 1.0  # Room is kept for this long a stretch of the fastest recent growth,
_MEMORY_S = 10.0  # which is half forgotten after this long.
_BURST_S = 0.25  # Growth is taken over this long at least, as segments come whole.


class Headroom:
    def __init__(self) -> None:
        self._bytes_per_s = 0.0
        self._looks = deque[tuple[float, int]]()  # When, and all that had been written by then.

    def note(self, now_s: float, grown_bytes: int) -> None:
        """What has been written since the last look. Compression may stall with the keeper."""
        last_s, total = self._looks[-1] if self._looks else (now_s, 0)
        self._looks.append((now_s, total := total + grown_bytes))
        while len(self._looks) > 2 and self._looks[1][0] <= now_s - _BURST_S:
            self._looks.popleft()
        first_s, first = self._looks[0]
        remembered = self._bytes_per_s * 0.5 ** ((now_s - last_s) / _MEMORY_S)
        self._bytes_per_s = max(remembered, (total - first) / max(now_s - first_s, _BURST_S))

    def aim_bytes(self, limit_bytes: int, *, last: bool) -> int:
        """The size to drop down to. After the `last` look, nothing grows."""
        free_bytes = limit_bytes / 8 + (0 if last else self._bytes_per_s * _GROWTH_S)
        return int(max(limit_bytes - free_bytes, limit_bytes / 4))

    def safe_rest_s(self, free_bytes: int) -> float:
        return free_bytes / max(_FASTEST_BYTES_PER_S, 4 * self._bytes_per_s)
