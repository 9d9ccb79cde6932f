"""Spreads the slices of one row over lanes.

Perfetto takes the slices of a track for a call stack. Two that partly overlap swap their ends in
its own format, and in JSON one of them is dropped.
"""

import heapq
from typing import NamedTuple

import numpy as np

from warpforge._exporters.timeline.items import OPEN
from warpforge._journal.columns import Array

_DEEPEST = 200  # Perfetto drops slices that are nested some hundreds deep.


def _sweep(starts: Array, ends: Array) -> Array:
    """As few lanes as can be, counted from 0 in each cluster of overlapping slices."""
    places = np.arange(len(starts))
    by_end = np.argsort(ends, kind="stable")
    beside = places - np.searchsorted(ends[by_end], starts, "right")  # How many are still running.
    cluster = np.maximum.accumulate(places * (beside == 0))  # Its first slice.
    widest = np.maximum.accumulate(beside + cluster) - cluster
    opens_lane = (beside == 0) | (np.diff(widest, prepend=0) > 0)
    # In a cluster, the nth slice that opens no lane follows the nth slice to end.
    follows = np.where(opens_lane, places, by_end[places - widest - 1])
    while not np.array_equal(further := follows[follows], follows):
        follows = further
    lanes: Array = widest[follows]
    return lanes


class SideBySide:
    """No two slices of a lane overlap."""

    def __init__(self) -> None:
        self._busy_until = np.zeros(0, "i8")

    def place(self, starts: Array, ends: Array) -> Array:
        """`starts` is sorted, and none of it is earlier than that of the call before."""
        ends = np.maximum(ends, starts + 1)  # An instant inside another slice would be its child.
        # What still runs comes first, as slices that start together and so keep their lanes.
        carried = int(np.flatnonzero(self._busy_until > starts[0]).max(initial=-1)) + 1
        held = np.maximum(self._busy_until[:carried], starts[0])
        starts = np.concatenate([np.full(carried, starts[0] - 1), starts])
        ends = np.concatenate([held, ends])
        lanes = np.zeros(len(starts), "i8")
        overlaps = starts[1:] < np.maximum.accumulate(ends)[:-1]
        crowded = np.flatnonzero(np.append(overlaps, False) | np.append(False, overlaps))
        if len(crowded):
            lanes[crowded] = _sweep(starts[crowded], ends[crowded])
        self._busy_until = np.zeros(lanes.max() + 1, "i8")
        np.maximum.at(self._busy_until, lanes, ends)
        return lanes[carried:]


class _Running(NamedTuple):
    end: int
    height: int  # Minus its depth, so that a child leaves the heap before its parent.
    lane: int
    start: int
    span_id: int


class Nested:
    """A span goes under its parent if it fits there, and never under any other span."""

    def __init__(self) -> None:
        self._running: list[_Running] = []
        self._innermost: dict[int, _Running] = {}  # Those with no child running, by id.
        self._stacks: list[list[_Running]] = []
        self._free: list[int] = []

    def _end_up_to(self, time: int) -> None:
        while self._running and self._running[0].end <= time:
            span = heapq.heappop(self._running)
            stack = self._stacks[span.lane]
            self._innermost.pop(stack.pop().span_id, None)
            if stack:
                self._innermost[stack[-1].span_id] = stack[-1]
            else:
                heapq.heappush(self._free, span.lane)

    def _place(self, start: int, end: int, span_id: int, parent_id: int) -> int:
        self._end_up_to(start)
        parent = self._innermost.get(parent_id)
        if (
            parent
            and end <= parent.end
            and -parent.height < _DEEPEST
            # Of JSON slices that start together, Perfetto takes those that have an end first.
            and not (start == parent.start and end < parent.end == OPEN)
        ):
            lane = self._innermost.pop(parent_id).lane
        elif self._free:
            lane = heapq.heappop(self._free)
        else:
            lane = len(self._stacks)
            self._stacks.append([])
        stack = self._stacks[lane]
        span = self._innermost[span_id] = _Running(end, -len(stack), lane, start, span_id)
        stack.append(span)
        heapq.heappush(self._running, span)
        return lane

    def place(self, starts: Array, ends: Array, span_ids: Array, parent_ids: Array) -> Array:
        """As above. Of spans that start together, the longer comes first, and then the older."""
        columns = (column.tolist() for column in (starts, ends, span_ids, parent_ids))
        return np.fromiter(map(self._place, *columns), "i8", len(starts))
