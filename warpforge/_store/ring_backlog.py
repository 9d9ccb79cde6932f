"""What a keeper does for segments that the projector has not reached, before it has to drop them.

It compresses them, which takes a fraction of the time of projecting, and finds their slow spans.
"""

import contextlib
import time
from collections.abc import Iterator

from warpforge._errors import WarpForgeError
from warpforge._journal import reader
from warpforge._journal.compress import compress
from warpforge._journal.layout import TraceFolder
from warpforge._store.ring_survey import Unit
from warpforge._store.slow_stretches import SlowStretches


class Backlog:
    def __init__(self, trace: TraceFolder, slow_span_s: float | None) -> None:
        self._trace, self._slow_span_s = trace, slow_span_s
        self._read: dict[tuple[int, int], tuple[int, int, int | None]] = {}  # Times and events.
        self._slow: dict[int, tuple[int, SlowStretches]] = {}  # With the segment that comes next.

    def slow(self) -> Iterator[list[int]]:
        return (each for _, found in list(self._slow.values()) for each in found.ended)

    def describe(self, units: list[Unit]) -> None:
        """Fill in what has been learnt of them, and forget all others."""
        known, keys = dict(self._read), set()
        for unit in units:
            key = unit.slot, unit.first_segment
            if not unit.is_projected and len(unit.segments) == 1 and key in known:
                unit.start_ns, unit.end_ns, unit.events = known[key]
            keys.add(key)
        for key in known.keys() - keys:
            del self._read[key]
        slots = {unit.slot for unit in units}
        self._slow = {slot: each for slot, each in list(self._slow.items()) if slot in slots}

    def work_on(self, units: list[Unit], until_s: float) -> bool:
        """Whether there were any. The writers take turns, and each begins with its oldest."""
        units = [
            unit
            for unit in units
            if not (
                unit.is_projected or unit.is_last or (unit.slot, unit.first_segment) in self._read
            )
        ]
        firsts = {unit.slot: unit.first_segment for unit in reversed(units)}
        for unit in sorted(units, key=lambda unit: unit.first_segment - firsts[unit.slot]):
            self._read[unit.slot, unit.first_segment] = unit.start_ns, unit.end_ns, None
            with contextlib.suppress(OSError, WarpForgeError):
                self._take(unit)
            if time.monotonic() >= until_s:
                break
        return bool(units)

    def _take(self, unit: Unit) -> None:
        slot, number = unit.slot, unit.first_segment
        segment = reader.read_finished(self._trace, slot, number, last=False)
        events, anchors = segment.events, segment.events["anchor"]
        if not segment.sealed or not len(anchors):
            return
        offset = int(anchors["epoch_offset"][0])
        start, end = int(anchors["time"][0]), int(events["seal"]["time"].max())
        count = sum(count for kind, count in events.counts().items() if kind != "seal")
        self._read[slot, number] = start + offset, max(start, end) + offset, count
        if self._slow_span_s:
            expected, slow = self._slow.get(slot, (number, SlowStretches(self._slow_span_s, [])))
            if expected != number:
                slow.skip_hole()
            slow.take_in(events, offset)
            self._slow[slot] = number + 1, slow
        compress(segment)
