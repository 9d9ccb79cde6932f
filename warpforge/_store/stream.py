"""A table's rows as they happen, read from the journal.

Reading is by pulling, so a slow subscriber loses nothing and holds up nothing. Decoding takes the
GIL from the program, so a recording's subscribers share it: whoever is ahead decodes, and the
latest steps are kept for the rest. One that falls behind those goes on alone from its last step.
"""

import copy
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from warpforge._journal.layout import TraceFolder
from warpforge._store.arrays import Rows
from warpforge._store.follower import Follower
from warpforge._store.subscriber_filter import Filter

_POLL_S, _SLOWEST_POLL_S = 0.1, 0.5
_REST_PER_WORK = 30  # Each round reads the growing segment again, so dear rounds are spaced out.
_KEPT_BYTES, _BYTES_A_STEP = 32 << 20, 16 << 10

# Each writer's follower, which nobody advances; None once all of its rows have been given.
_Position = dict[int, Follower | None]


class Step(NamedTuple):
    """Some rows, and where to go on from."""

    number: int
    rows: list[Rows]
    position: _Position
    # For the last step of a round: all that was written by this `time.monotonic` has been given.
    complete_at: float = -math.inf

    @property
    def is_last(self) -> bool:
        return self.complete_at == math.inf

    def size_bytes(self) -> int:
        batches = (batch for rows in self.rows for table in rows.values() for batch in table)
        return _BYTES_A_STEP + sum(batch.get_total_buffer_size() for batch in batches)


START = Step(0, [], {})


def _forked(follower: Follower) -> Follower:
    twin = copy.copy(follower)
    twin.projection = follower.projection.fork()
    return twin


def _decode(trace: TraceFolder, ended: threading.Event, after: Step) -> Iterator[Step]:
    number, position = after.number, after.position
    followers = {slot: follower and _forked(follower) for slot, follower in position.items()}
    while True:
        final, began = ended.is_set(), time.monotonic()
        for slot in trace.slots():
            if slot not in followers:
                if not trace.segments(slot):
                    continue
                followers[slot] = Follower(trace, slot)
            if (follower := followers[slot]) is None:
                continue
            rows: list[Rows] = []
            for chunk in follower.poll():
                rows += [chunk.rows] if chunk.rows else []
                # At a missing segment, which has no events, a follower is not fit to be copied.
                if any(chunk.events.counts().values()):
                    number, position = number + 1, position | {slot: _forked(follower)}
                    yield Step(number, rows, position)
                    rows = []
            if done := final or not follower.alive:
                rows.append(follower.tail())
                followers[slot] = None
            if rows:
                number, position = (
                    number + 1,
                    position | {slot: None if done else _forked(follower)},
                )
                yield Step(number, rows, position)
        number += 1
        yield Step(number, [], position, math.inf if final else began)


class Feed:
    """The steps that follow `after`. The latest are kept, up to `most_bytes`."""

    def __init__(
        self, trace: TraceFolder, ended: threading.Event, after: Step, most_bytes: int = 0
    ) -> None:
        self._trace, self._ended, self._pid = trace, ended, os.getpid()
        self._lock = threading.Lock()
        self._coming: Iterator[Step] | None = _decode(trace, ended, after)
        self._kept, self._kept_bytes = deque[tuple[Step, int]](), 0
        self._most_bytes = most_bytes
        self._latest = after.number
        self._due = self._work_s = 0.0

    def steps(self, step: Step = START) -> Iterator[Step]:
        """Those after `step`, until the recording has ended. It waits for them."""
        feed = self
        while not step.is_last:
            if step.number == feed._latest:
                self._ended.wait(feed._due - time.monotonic())
            if following := feed._after(step):
                yield (step := following)
            else:
                feed = Feed(self._trace, self._ended, step)

    def _after(self, step: Step) -> Step | None:
        """None if this feed cannot give it."""
        if self._pid != os.getpid():  # The lock may be held by a thread that was not forked.
            return None
        with self._lock:
            if step.number == self._latest:
                self._advance()
            behind = self._latest - step.number
            return self._kept[-behind][0] if 0 < behind <= len(self._kept) else None

    def _advance(self) -> None:
        coming, self._coming = self._coming, None  # If it raises, the others go on alone.
        if coming is None:
            return
        began_s = time.thread_time()
        step = next(coming)
        self._work_s += time.thread_time() - began_s
        if step.complete_at > -math.inf:
            rest_s = min(max(_POLL_S, self._work_s * _REST_PER_WORK), _SLOWEST_POLL_S)
            self._due, self._work_s = time.monotonic() + rest_s, 0.0
        self._kept.append((step, size_bytes := step.size_bytes()))
        self._kept_bytes += size_bytes
        self._latest, self._coming = step.number, coming
        while self._kept_bytes > self._most_bytes and len(self._kept) > 1:
            self._kept_bytes -= self._kept.popleft()[1]

    def steps_alone(self, step: Step) -> Iterator[Step]:
        """Those after `step`, which may be of any feed of this recording."""
        return Feed(self._trace, self._ended, step).steps(step)


_feeds = weakref.WeakValueDictionary[threading.Event, Feed]()


def shared_feed(trace: TraceFolder, ended: threading.Event) -> Feed:
    """That of the recording which sets `ended`. It lasts for as long as somebody reads it."""
    return _feeds.setdefault(ended, Feed(trace, ended, START, _KEPT_BYTES))


def subscribe(trace: TraceFolder, wanted: Filter, ended: threading.Event) -> pa.RecordBatchReader:
    """Every wanted row from the start of the trace until `ended` is set."""
    steps = shared_feed(trace, ended).steps()
    batches = (batch for step in steps for batch in wanted.batches(step.rows))
    return pa.RecordBatchReader.from_batches(wanted.schema, batches)
