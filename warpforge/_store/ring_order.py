"""Chooses what a ring drops."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Sequence

from warpforge._journal.expiry import joined
from warpforge._store.ring_survey import Unit

_LEAST_MARGIN_NS, _MOST_MARGIN_NS = 10**9, 30 * 10**9
_LEAST_OVERDUE_NS = 120 * 10**9  # The most that one slow span can ask for.
_PROJECTOR_LAG_NS = 30 * 10**9  # A segment that is not projected yet may hold a slow span.


class Surroundings:
    """Slow spans, each with as long again on either side, from 1 s to 30 s."""

    def __init__(self, slow: Iterable[Sequence[int]]) -> None:
        self._spans = joined(slow)
        margins = (
            (start, end, min(max(end - start, _LEAST_MARGIN_NS), _MOST_MARGIN_NS))
            for start, end in self._spans
        )
        self._around = joined((start - margin, end + margin) for start, end, margin in margins)

    def limit_before(self, time_ns: int, age_ns: int) -> None:
        """Of what is older than `time_ns`, keep only the latest `age_ns`, or two minutes."""
        left_ns, kept = max(age_ns, _LEAST_OVERDUE_NS), []
        for start, end in reversed(self._around):
            if left_ns > 0:
                start = max(start, min(end, time_ns) - left_ns)
                left_ns -= max(min(end, time_ns) - start, 0)
                kept.append([start, end])
        self._around = kept[::-1]

    @staticmethod
    def _distance_ns(stretches: list[list[int]], unit: Unit) -> int:
        place = bisect.bisect_left(stretches, unit.start_ns, key=lambda each: each[1])
        near = stretches[max(place - 1, 0) : place + 1]
        return min(max(start - unit.end_ns, unit.start_ns - end, 0) for start, end in near)

    def distance_ns(self, unit: Unit) -> int | None:
        """From the nearest slow span. None if it is in the surroundings of none."""
        if not self._spans or self._distance_ns(self._around, unit):
            return None
        return self._distance_ns(self._spans, unit)


def to_drop(
    units: list[Unit],
    *,
    excess_bytes: int | None,
    oldest_ns: int | None,
    surroundings: Surroundings,
    is_owed: Callable[[Unit], bool],
) -> list[Unit]:
    """Those that ended before `oldest_ns`, and enough others to free `excess_bytes`.

    `units` are in order within each writer. The surroundings of slow spans are kept past that
    age. They go last while they take no more than half of the room, so that the present has some.
    """
    near = {id(u): d for u in units if (d := surroundings.distance_ns(u)) is not None}
    crowded = set()
    if excess_bytes is not None:
        share_bytes = (sum(unit.size_bytes for unit in units) - excess_bytes) // 2
        favoured = [unit for unit in units if id(unit) in near]
        favoured.sort(key=lambda unit: (near[id(unit)], -unit.end_ns))
        totals = itertools.accumulate(unit.size_bytes for unit in favoured)
        crowded = {
            id(unit)
            for unit, total in zip(favoured, totals, strict=True)
            if total - unit.size_bytes > share_bytes
        }

    def rank(unit: Unit) -> tuple[int, int]:
        lag_ns = _PROJECTOR_LAG_NS if not unit.is_projected else 0
        if id(unit) in near and id(unit) not in crowded:
            return 3, unit.end_ns - near[id(unit)] * (1 << 32)
        if id(unit) not in near and oldest_ns is not None and unit.end_ns + lag_ns < oldest_ns:
            return 0, unit.end_ns
        return 1 + is_owed(unit), unit.end_ns

    ranked, latest = [], dict[int, tuple[int, int]]()
    for place, unit in enumerate(units):
        own = rank(unit)
        latest[unit.slot] = max(own, latest.get(unit.slot, own))
        ranked.append((latest[unit.slot] if unit.is_last else own, place, unit))
    chosen, wanted_bytes = [], excess_bytes or 0
    for (kind, _), _, unit in sorted(ranked):
        if kind and wanted_bytes <= 0:
            break
        chosen.append(unit)
        wanted_bytes -= unit.size_bytes
    return chosen
