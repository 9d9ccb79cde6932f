"""When a writer had a span over `--slow-span`, for a ring to keep what surrounds it.

Only the innermost count: a span around a slow one is slow because of it, and one around the whole
run would leave a ring nothing to prefer.
"""

import copy

from warpforge._journal.columns import Events
from warpforge._store.slow_spans import SlowSpans, Timed

Stretches = list[list[int]]  # Start and end, in nanoseconds since the epoch.
_MOST = 256
_NEAR_NS = 10**9  # Stretches this close have surroundings that overlap.
_END_NS = 30 * 10**9  # Of a long span, this much counts at each end.


def _with(known: Stretches, spans: list[Timed], offset: int, most_ns: int = 1 << 62) -> Stretches:
    found = [list(each) for each in known]
    for span in spans:
        if span.is_loop or span.leads_to_slow or span.end is None:
            continue
        start, end = span.start + offset, min(span.end, span.start + most_ns) + offset
        is_long = end - start > 2 * _END_NS
        for each in [[start, start + _END_NS], [end - _END_NS, end]] if is_long else [[start, end]]:
            if found and each[0] - found[-1][1] < _NEAR_NS and found[-1][0] - each[1] < _NEAR_NS:
                found[-1] = [min(found[-1][0], each[0]), max(found[-1][1], each[1])]
            else:
                found.append(each)
    return found[-_MOST:]


class SlowStretches:
    def __init__(self, threshold_s: float, known: Stretches) -> None:
        self.ended = known
        self._threshold_ns = int(threshold_s * 1e9)
        self._spans = SlowSpans(self._threshold_ns)

    def take_in(self, segment: Events, offset: int) -> None:
        self.ended = _with(self.ended, self._spans.take_in(segment), offset)
        self._spans.forget()

    def skip_hole(self) -> None:
        self._spans = SlowSpans(self._threshold_ns)

    def unsettled(self, growing: Events, now: int, offset: int) -> Stretches:
        """Those of a segment that is not finished, and the beginning of each span still open."""
        spans = copy.deepcopy(self._spans)
        found = _with([], spans.take_in(growing), offset)
        return _with(found, spans.close(now), offset, self._threshold_ns)
