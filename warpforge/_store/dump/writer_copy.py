"""Copies the end of one writer's journal, by way of a spool, so that memory holds one segment.

It only reads the source, and takes no lease there. A segment may be compressed or expire at any
time: the reader follows the first, and the second makes a hole.
"""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from warpforge._journal import expiry, reader
from warpforge._journal.bulk_writer import sealed_frames
from warpforge._journal.columns import Events
from warpforge._journal.layout import RAW, TraceFolder
from warpforge._journal.writer import Value
from warpforge._store import remnants
from warpforge._store.dump import edges, waiting
from warpforge._store.dump.cutting import Cutter, last_sign_of_life
from warpforge._store.writer_projector import missing_segments

_NEWEST = 4  # Among so many is the segment that is being written, whatever spares there are.
_SPANS_BYTES = 1 << 20
_LOOK_BEHIND = 2  # Segments before the cut that are always read.


def _write(trace: TraceFolder, slot: int, number: int, events: Events) -> None:
    os.makedirs(trace.writer(slot), exist_ok=True)
    with open(trace.segment(slot, number, RAW), "wb") as file:
        file.writelines(sealed_frames(events, number))


@dataclass
class _Stretch:
    """Spooled segments that had no hole between them, newest first. Times are the journal's."""

    numbers: list[int] = field(default_factory=list)
    began: int = 0  # When the oldest segment that was read did.
    last: int = 0
    expired_after: int = 0  # The segments that a ring had dropped between it and the next.
    from_the_start: bool = False


class WriterCopy:
    def __init__(self, source: TraceFolder, spool: TraceFolder, slot: int) -> None:
        self._source, self._spool, self.slot = source.pinned(slot), spool, slot
        self._newest: dict[int, list[reader.Loss]] = {}
        self._stretches: list[_Stretch] = []
        self._older, self._cutter = Events(), Cutter(0)  # What segments that were not read had.
        self._known = waiting.Waiting(0, Events())
        self._last = self._offset = self._since = 0
        self._has_ended = False
        self.read_at_ns = 0  # By `time.monotonic_ns`.
        self.is_running = self.is_import = False

    @property
    def is_empty(self) -> bool:
        return not self._newest

    @property
    def last_ns(self) -> int:
        return self._last + self._offset

    @property
    def first_ns(self) -> int:
        """Where its copy begins."""
        return self._start_of(self._stretches[-1]) + self._offset

    @property
    def is_short(self) -> bool:
        """Whether some of the time that was asked for had expired."""
        oldest = self._stretches[-1]
        return len(self._stretches) > 1 or (
            oldest.began > self._since and not oldest.from_the_start
        )

    @property
    def unbroken_ns(self) -> int:
        """From here on, its copy has no hole."""
        return self._start_of(self._stretches[0]) + self._offset

    def _start_of(self, stretch: _Stretch) -> int:
        return min(max(self._since, stretch.began), stretch.last)

    def take_newest(self) -> None:
        """Spools the segment that is growing, which fixes the moment of the dump."""
        source, slot = self._source, self.slot
        for _ in range(3):  # All that were listed may have expired by the time they are read.
            alive, numbers = source.is_alive(slot), source.segments(slot)[-_NEWEST:]
            for segment in reader.read_from(source, slot, min(numbers, default=0), alive=alive):
                if any(segment.events.counts().values()) or segment.losses:
                    self._note_newest(segment)
            if self._newest or not numbers:
                break
        self.read_at_ns = time.monotonic_ns()
        self._known = waiting.load(source, slot, self._offset)
        self.is_running = alive and not self._has_ended

    def _note_newest(self, segment: reader.Segment) -> None:
        events = segment.events
        self._newest[segment.number] = segment.losses
        self._last = max(self._last, last_sign_of_life(events))
        self._has_ended |= bool(len(events["end"]))
        self._offset = int(next(iter(events["anchor"]["epoch_offset"]), self._offset))
        self.is_import |= bool((events["anchor"]["time"] == 0).any())
        _write(self._spool, self.slot, segment.number, events)

    def _read(self, number: int) -> reader.Segment | None:
        if number in self._newest:
            segment = reader.read_finished(self._spool, self.slot, number, last=False)
            segment.losses = self._newest[number]
            return segment
        with contextlib.suppress(FileNotFoundError):
            return reader.read_finished(self._source, self.slot, number, last=False)
        return None

    def cut(self, since_ns: int, tick: Callable[[], None]) -> None:
        """Goes back as far as it must, and spools what stays of each segment."""
        self._since = since_ns - self._offset
        cutter, known = Cutter(self._since), self._known
        after, old, reached = max(self._newest) + 1, 0, self._last + 1
        expired = expiry.load(self._source, self.slot)
        # Twice, as a listing that overlaps a segment's compression can miss both of its names.
        listed = {number for _ in range(2) for number in self._source.segments(self.slot)}
        listed = {number for number in listed if number < after and number not in expired}
        stretch = _Stretch(last=self._last)
        self._stretches = [stretch]
        for number in sorted(listed | self._newest.keys(), reverse=True):
            if not (segment := self._read(number)):
                continue
            events, losses = segment.events, segment.losses
            if number + 1 < after:
                if old or cutter.is_old(events):
                    break
                self._take_old_calls(cutter, known, after, reached)
                cutter.skip_hole()
                missing = expiry.load(self._source, self.slot).unexplained(number + 1, after - 1)
                losses = losses + [missing_segments(self.slot, *run) for run in missing]
                gone = after - number - 1 - sum(last - first + 1 for first, last in missing)
                stretch = _Stretch(last=last_sign_of_life(events), expired_after=gone)
                self._stretches.append(stretch)
            is_old = bool(len(events["anchor"])) and cutter.is_old(events)
            kept, matters = cutter.cut(events)
            if losses and not is_old:
                kept, matters = edges.joined(kept, self._loss_events(losses, stretch.last)), True
            if matters or not old:
                _write(self._spool, self.slot, number, kept)
                stretch.numbers.append(number)
            reached = stretch.began = int(events["anchor"]["time"].min(initial=reached))
            after, old, stretch.from_the_start = number, old + is_old, not number
            tick()
            is_covered = number <= known.next_segment and reached <= (known.oldest or reached)
            if old >= _LOOK_BEHIND and is_covered and not cutter.wants_more:
                break
        if not stretch.from_the_start:
            self._take_old_calls(cutter, known, after, reached)
            standing = waiting.standing_losses(self._source, self.slot, self._offset, reached)
            self._older = edges.joined(self._older, standing)
        self._cutter = cutter

    def _take_old_calls(
        self, cutter: Cutter, known: waiting.Waiting, number: int, reached: int
    ) -> None:
        """Those whose segments are gone, if the projector's word on them joins up with ours."""
        if len(self._stretches) == 1 and known.oldest and known.next_segment >= number:
            self._older = cutter.waiting_calls(known.carried, reached)

    @staticmethod
    def _loss_events(losses: list[reader.Loss], noticed: int) -> Events:
        rows: list[dict[str, Value]] = [
            {
                "time": noticed,
                "count": loss.records or -1,
                "reason": loss.reason,
                "detail": loss.detail,
            }
            for loss in losses
        ]
        return edges.spelt("loss", rows)

    def write(self, target: TraceFolder, remark: str | None) -> None:
        """Segments are numbered anew, with one number left out for each hole."""
        oldest = self._stretches[-1]
        is_whole = oldest.from_the_start and oldest.began >= self._since
        holes = expiry.Expired([] if is_whole else [[0, 0]])
        number = len(holes.runs)
        for stretch in reversed(self._stretches):
            start, is_newest = self._start_of(stretch), stretch is self._stretches[0]
            for spooled in reversed(stretch.numbers):
                events = reader.read_finished(self._spool, self.slot, spooled, last=False).events
                os.unlink(self._spool.segment(self.slot, spooled, RAW))
                events = edges.beginning_at(
                    self._cutter.finish(events), 0 if is_whole and stretch is oldest else start
                )
                if is_newest and spooled == stretch.numbers[-1]:
                    events = edges.joined(self._older, events)
                if is_newest and spooled == stretch.numbers[0]:
                    events = self._ended(events, remark)
                _write(target, self.slot, number, events)
                number += 1
            if not is_newest:
                lost = stretch.expired_after
                holes.add(expiry.Expired([[number, number]], lost, None if lost else 0))
                number += 1
        if len(self._stretches) > 1:  # These began before a hole and ended in it.
            spans = expiry.load(self._source, self.slot).rows.get("spans", [])
            holes.rows["spans"] = remnants.spans_reaching(
                [], spans, [(self.first_ns, self.last_ns)], _SPANS_BYTES
            )
        if holes.runs:
            holes.until_ns = self.unbroken_ns
            expiry.save(target, self.slot, holes)

    def _ended(self, events: Events, remark: str | None) -> Events:
        if remark:
            row: dict[str, Value] = {"time": self._last, "source": "collector", "level": "info"}
            events = edges.joined(events, edges.spelt("log", [row | {"message": remark}]))
        end: dict[str, Value] = {"time": self._last, "status": -1, "ending": "running"}
        return edges.joined(events, edges.spelt("end", [end])) if self.is_running else events
