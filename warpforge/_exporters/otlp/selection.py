"""Chooses what an export of slow spans sends: them, all that is in them, and their ancestors.

A span proves slow only at its end, so rows are held while a span that may yet bring them is open.
They leave only at the end of a segment, which the journal alone fixes, so an export can resume.
"""

import enum
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from warpforge._exporters import wire
from warpforge._exporters.columns import numbers
from warpforge._exporters.otlp.ids import COUNTER_MASK
from warpforge._journal.columns import Array, Events
from warpforge._store.slow_spans import SlowSpans, Timed

MOST_ROWS, MOST_SEGMENTS = 1 << 16, 20  # Of each stream, that are held from segment to segment.
SPANS = "inner spans"


class _Fate(enum.IntEnum):
    DROP = 0
    HOLD = 1
    KEEP = 2  # Held beyond the limits: there are only as many as open spans have ancestors.
    SEND = 3


class Settled(NamedTuple):
    stream: str
    rows: pa.RecordBatch
    is_sent: bool


def _counters(rows: pa.RecordBatch) -> Array:
    counters: Array = numbers(rows["span_id"]) & COUNTER_MASK
    return counters


def _chosen(rows: pa.RecordBatch, chosen: Array) -> list[pa.RecordBatch]:
    if not chosen.any():
        return []
    return [rows if chosen.all() else wire.take(rows, np.flatnonzero(chosen))]


class Selection:
    def __init__(self, threshold_ns: int) -> None:
        self._slow = SlowSpans(threshold_ns)
        self._held = defaultdict[str, list[tuple[int, pa.RecordBatch]]](list)
        self._segments = 0
        self._wanted: set[int] = set()  # For work that comes once their ancestors are forgotten.
        self._trimmed: set[int] = set()  # Open spans whose oldest contents have been given up.

    def take_in(self, events: Events) -> dict[int, str]:
        """The slow spans that have ended, and how much of its contents each brings."""
        return self._contents(self._slow.take_in(events))

    def close(self, now: int) -> dict[int, str]:
        """Likewise, of those that never will."""
        return self._contents(self._slow.close(now))

    def lead_to(self, spans: Iterable[int]) -> None:
        """Something is sent under each of these, so they and their ancestors are too."""
        for timed in filter(None, map(self._slow.spans.get, spans)):
            for each in (timed, *self._slow.ancestors(timed)):
                each.leads_to_slow = True

    def _contents(self, slow: list[Timed]) -> dict[int, str]:
        return {
            timed.span: "none" if timed.is_loop else ("all", "latest")[timed.span in self._trimmed]
            for timed in slow
        }

    def skip_hole(self, still_open: set[int]) -> None:
        """The others have ended in segments that are gone."""
        spans = self._slow.spans.items()
        self._slow.spans = {k: v for k, v in spans if v.end is not None or k in still_open}
        self._trimmed |= still_open

    def hold(self, stream: str, rows: pa.RecordBatch) -> None:
        if len(rows):
            self._held[stream].append((self._segments, rows))

    def hold_quick_spans(self, rows: pa.RecordBatch, slow: dict[int, str]) -> list[pa.RecordBatch]:
        """Gives back the slow ones, which need not wait."""
        is_slow = np.isin(_counters(rows), [*slow])
        for quick in _chosen(rows, ~is_slow):
            self.hold(SPANS, quick)
        return _chosen(rows, is_slow)

    def held_spans(self) -> set[int]:
        ids = [_counters(rows) for held in self._held.values() for _, rows in held]
        return set(np.unique(np.concatenate(ids)).tolist()) if ids else set()

    def forget(self, remembered: Container[int]) -> None:
        self._slow.forget(remembered)
        self._wanted.intersection_update(self._slow.spans)
        self._trimmed.intersection_update(self._slow.spans)

    def settle(self, unconfirmed: Iterable[int] = ()) -> Iterator[Settled]:
        """At the end of a segment, the rows that no open span has a say in any more.

        `unconfirmed` are the spans of launches that may prove to have hung.
        """
        self._segments += 1
        fates = self._fates()
        # A span that has ended is still the way to such a launch, or to a task that it has left.
        spans, ways = self._slow.spans, set[int]()
        ends = [k for k, timed in spans.items() if timed.end is None]
        for span in (*ends, *unconfirmed):
            while span in spans and span not in ways:
                ways.add(span)
                span = spans[span].parent
        of_spans = fates | {span: max(fates[span], _Fate.KEEP) for span in ways}
        of_spans |= {k: _Fate.SEND for k, timed in spans.items() if timed.leads_to_slow}
        for stream in sorted(self._held):
            yield from self._settle(stream, of_spans if stream == SPANS else fates)

    def _fates(self) -> dict[int, _Fate]:
        """Of what is directly in each span."""
        fates: dict[int, _Fate] = {}
        spans = self._slow.spans
        for span in sorted(spans):  # A parent is older than its children.
            timed = spans[span]
            parent, fate = spans.get(timed.parent), _Fate.DROP
            if parent and (parent.end is None or timed.start <= parent.end):
                fate = fates[parent.span]
            if timed.is_loop:
                fate = _Fate.DROP
            elif timed.is_slow or span in self._wanted:
                fate = _Fate.SEND
            elif timed.end is None:
                fate = max(fate, _Fate.HOLD)
            fates[span] = fate
        self._wanted = {span for span, fate in fates.items() if fate is _Fate.SEND}
        return fates

    def _settle(self, stream: str, fates: dict[int, _Fate]) -> Iterator[Settled]:
        judged = []
        for segment, rows in self._held.pop(stream):
            spans, span_of = np.unique(_counters(rows), return_inverse=True)
            fate = np.array([fates.get(span, _Fate.DROP) for span in spans.tolist()])[span_of]
            judged.append((segment, rows, fate))
        excess = sum(int((fate == _Fate.HOLD).sum()) for *_, fate in judged) - MOST_ROWS
        for segment, rows, fate in judged:
            waiting = np.flatnonzero(fate == _Fate.HOLD)
            is_stale = self._segments - segment > MOST_SEGMENTS
            given_up = waiting if is_stale else waiting[: max(excess, 0)]
            excess -= len(waiting)
            fate[given_up] = _Fate.DROP
            self._note_trimmed(_counters(rows)[given_up])
            is_held = (fate == _Fate.HOLD) | (fate == _Fate.KEEP)
            self._held[stream] += [(segment, kept) for kept in _chosen(rows, is_held)]
            for verdict in (_Fate.SEND, _Fate.DROP):
                for chosen in _chosen(rows, fate == verdict):
                    yield Settled(stream, chosen, verdict is _Fate.SEND)

    def _note_trimmed(self, spans: Array) -> None:
        for span in np.unique(spans).tolist():
            timed = self._slow.spans[span]
            line = (timed, *self._slow.ancestors(timed))
            self._trimmed.update(each.span for each in line if each.end is None)
