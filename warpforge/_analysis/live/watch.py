"""Follows one writer's journal from near its end, keeping only what says where it is now."""

import contextlib
import os
from collections import Counter
from typing import Any

import numpy as np

from warpforge._analysis.live import stored
from warpforge._analysis.live.pace import Pace
from warpforge._analysis.live.waiting import Waiting
from warpforge._errors import WarpForgeError
from warpforge._journal import control, host, reader
from warpforge._journal.columns import Events, no_records
from warpforge._journal.layout import COMPRESSED, RAW, TraceFolder
from warpforge._journal.tail import Tail
from warpforge._store.facts import Facts
from warpforge._store.manifest import Manifest

Row = dict[str, Any]
# With no checkpoint to start from, this much of the journal's end is read: some million kernels.
MOST_BYTES = 16 << 20
_LEAST_SEGMENT_BYTES = 4 << 10  # What opening one costs, so that two days of a hang fit.
_RAW_BULK = 8
_MOST_BEHIND = 16
_LAST = slice(-1, None)
_SAMPLED = ("power", "memory_used")


def who(trace: TraceFolder, slot: int) -> str:
    """A live process, in words."""
    with contextlib.suppress(OSError, WarpForgeError):
        for number in reversed(trace.segments(slot)[-3:]):
            facts = Facts()
            facts.update(reader.read_growing(trace, slot, number).events)
            if facts.process:
                row = facts.closing_rows(alive=True, unconfirmed=0)["processes"][0]
                place = f"pid {row['pid']} on {row['host']}"
                return place if row["rank"] is None else f"rank {row['rank']} ({place})"
    return f"process {slot}"


class Watch:
    """All times are the writer's own, so no other host's clock comes into them."""

    def __init__(self, trace: TraceFolder, slot: int) -> None:
        self._whole, self._trace, self.slot = trace, trace, slot
        self._tail: Tail | None = None
        self.is_alive = True
        # By this host's clock. With many ranks, the last look may be a while ago.
        self.looked_at = 0
        self.grew_at: int | None = None
        self.losses = Counter[str]()
        self.process: Row = {}
        self._forget()

    def _forget(self) -> None:
        self.facts, self.waiting, self.pace = Facts(), Waiting(), Pace()
        self.open_spans = Events({"span_begin": no_records("span_begin")})
        self.steering: Row = {}
        self.anchor: Row = {}
        self.window: tuple[int, int | None] | None = None  # The latest that is not empty.
        self.devices: set[int] = set()
        self.samples: dict[tuple[int, str], tuple[int, float]] = {}
        self.read_since = 0
        self.last_span_event = 0
        self.has_collector = False
        self.knows_all_launches = True
        self._spans_of, self.window_id = -1, 0

    def poll(self) -> None:
        if not self.is_alive:
            # With no goodbye, a writer on another host may only have seemed to be dead.
            if self.facts.end or not self._trace.is_alive(self.slot):
                return
            self._tail, self.is_alive = None, True
        if self._tail is None and not self._trace.segments(self.slot):
            return
        is_alive = self._trace.is_alive(self.slot)  # Asked first: a dead writer's list is complete.
        self.looked_at = host.now()
        is_first, seen = self._tail is None, self.facts.last_seen
        limit = self._number + _MOST_BEHIND
        if is_first or self._has(limit) or not self._follow(limit, alive=is_alive):
            self._start(alive=is_alive)
        if not is_first and self.facts.last_seen > seen:
            self.grew_at = self.looked_at
        if not self.has_collector:
            self.has_collector = control.carried_out(self._trace, self.slot) is not None
        if not is_alive:
            self._describe(alive=False)
        self.is_alive = is_alive

    @property
    def _number(self) -> int:
        return self._tail.number if self._tail else 0

    def written_at(self) -> float:
        """When the open segment last changed, by the file system's clock; 0 if it is gone."""
        with contextlib.suppress(OSError):
            return os.path.getmtime(self._trace.segment(self.slot, self._number, RAW))
        return 0.0

    def _has(self, number: int) -> bool:
        paths = (self._trace.segment(self.slot, number, suffix) for suffix in (RAW, COMPRESSED))
        return any(map(os.path.exists, paths))

    def _start(self, *, alive: bool) -> None:
        """Also after falling behind, when a ring or the projector has gone past us."""
        trace = self._trace = self._whole.pinned(self.slot)
        numbers = trace.segments(self.slot)
        if not numbers:
            return
        self._forget()
        self.losses.clear()
        manifest = Manifest.load(trace.path, self.slot) or Manifest()
        is_done = not alive and manifest.complete and manifest.next_segment > numbers[-1]
        # Ceilings may have been added as a segment of their own.
        first = self._first_of_last(numbers[-2:] if is_done else numbers)
        past = None if is_done else stored.checkpoint(trace, self.slot, manifest)
        if past and first <= manifest.next_segment <= numbers[-1] + 1:
            first, self.facts = manifest.next_segment, past.facts
            self.waiting.restore(past.carried["call_begin"], past.carried.texts)
            self._recall_kernels(manifest)
            self._recall_surroundings(first - 1)
        else:
            self.knows_all_launches = first == 0
        self._tail = Tail(trace, self.slot, first)
        self._follow(numbers[-1] + 2, alive=alive)
        if is_done and first:
            self._recall_kernels(manifest)
            calls = stored.last_calls(trace, self.slot, manifest, self.facts.epoch_offset or 0)
            if calls is not None:
                self.waiting.replace(calls)
                self.knows_all_launches = True

    def _first_of_last(self, numbers: list[int]) -> int:
        """The first of the unbroken run of last segments that is quick to read."""
        first, room = numbers[-1], MOST_BYTES
        for number in reversed(numbers[:-1]):
            size = 0
            for suffix, bulk in ((RAW, _RAW_BULK), (COMPRESSED, 1)):
                with contextlib.suppress(OSError):
                    size = os.path.getsize(self._trace.segment(self.slot, number, suffix)) // bulk
            room -= max(size, _LEAST_SEGMENT_BYTES)
            if number != first - 1 or room < 0:
                break
            first = number
        return first

    def _recall_kernels(self, manifest: Manifest) -> None:
        offset = self.facts.epoch_offset or 0
        last, flushed = stored.last_kernels(self._trace, self.slot, manifest, offset)
        self.waiting.last_kernel = self.waiting.last_kernel or last
        self.waiting.flushed = self.waiting.flushed or flushed

    def _recall_surroundings(self, number: int) -> None:
        """A checkpoint may be a moment old, and then the rates need the segment before it."""
        with contextlib.suppress(FileNotFoundError):
            events = reader.read_finished(self._trace, self.slot, number, last=False).events
            self._take_surroundings(number, events)
        self._describe(alive=True)

    def _follow(self, limit: int, *, alive: bool) -> bool:
        """Read to the journal's end, or to segment `limit` if it grows faster than we read.

        False if the segment that comes next is gone.
        """
        while (tail := self._tail) and tail.number < limit:
            # The collector keeps one spare segment ready, so a second shows that this is finished.
            if alive and not self._has(tail.number + 2) and (events := tail.more()) is not None:
                self._take(tail.number, events)
                if not len(events["seal"]):
                    return True
            try:
                segment = tail.rest(last=not self._has(tail.number + 1))
            except FileNotFoundError:
                numbers = self._trace.segments(self.slot)
                was_replaced = not numbers and self._trace.is_replaced(self.slot)
                return not was_replaced and max(numbers, default=-1) <= tail.number
            self._take(tail.number, segment.events)
            for loss in segment.losses:
                self.losses[loss.reason] += loss.records or 0
            self._tail = Tail(self._trace, self.slot, tail.number + 1)
        return True

    def _describe(self, *, alive: bool) -> None:
        self.process = self.facts.closing_rows(alive=alive, unconfirmed=0)["processes"][0]

    def _take(self, number: int, events: Events) -> None:
        if not any(events.counts().values()):
            return
        self.facts.epoch_offset = self.facts.epoch_offset or next(
            (row["epoch_offset"] for row in events.rows("anchor", _LAST)), None
        )
        described = self.facts.process, self.facts.end
        for loss in self.facts.update(events)["losses"]:
            self.losses[str(loss["reason"])] += loss["count"] or 0
        if (self.facts.process, self.facts.end) != described:
            self._describe(alive=True)
        self.waiting.update(events, self.facts.last_seen)
        self._take_surroundings(number, events)

    def _take_surroundings(self, number: int, events: Events) -> None:
        if len(events["anchor"]):
            self.read_since = self.read_since or int(events["anchor"]["time"].min())
        self.anchor = next(events.rows("anchor", _LAST), self.anchor)
        self.steering = next(events.rows("steering", _LAST), self.steering)
        self.devices.update(events["device"]["device"].tolist())
        self._take_windows(events)
        self.pace.update(events, self.window[0] if self.window else 0)
        self._take_spans(number, events)
        samples = events["device_sample"]
        for index in np.unique(samples["name"]).tolist():
            if (name := events.texts[index]) in _SAMPLED:
                named = samples.take(samples["name"] == index)
                columns = (named[key].tolist() for key in ("device", "time", "value"))
                self.samples |= {
                    (d, name): (t, value) for d, t, value in zip(*columns, strict=True)
                }

    def _take_windows(self, events: Events) -> None:
        begins, ends = events["window_begin"], events["window_end"]
        self.has_collector |= bool(len(begins) or self.steering)
        closed = dict(zip(ends["window"].tolist(), ends["time"].tolist(), strict=True))
        if self.window and self.window[1] is None and self.window_id in closed:
            self.window = self.window[0], closed[self.window_id]
        for key, start in zip(begins["window"].tolist(), begins["time"].tolist(), strict=True):
            if closed.get(key) != start and (not self.window or start > self.window[0]):
                self.window, self.window_id, self.pace = (start, closed.get(key)), key, Pace()

    def _take_spans(self, number: int, events: Events) -> None:
        begins, ends = events["span_begin"], events["span_end"]
        still_open = self.open_spans["span_begin"]
        if number != self._spans_of:
            if not len(events["process"]):  # A spare segment, which is not in use yet.
                return
            self._spans_of, still_open = number, no_records("span_begin")  # It repeats them.
        elif not len(begins) and not len(ends):
            return
        for records in (begins, ends):
            self.last_span_event = int(records["time"].max(initial=self.last_span_event))
        spans = still_open.followed_by(begins)
        spans = spans.take(~np.isin(spans["span"], ends["span"]))
        spans = spans.take(np.unique(spans["span"], return_index=True)[1])
        self.open_spans = Events({"span_begin": spans}, events.texts)
