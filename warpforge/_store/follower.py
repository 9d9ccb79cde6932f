"""Reads one writer's journal as it grows, and projects it in memory."""

from collections.abc import Iterator
from typing import NamedTuple

from warpforge._journal import expiry, reader
from warpforge._journal.columns import Events
from warpforge._journal.layout import TraceFolder
from warpforge._store.arrays import Rows
from warpforge._store.writer_projector import missing_segments, new_projection


class Chunk(NamedTuple):
    """The next events of one segment, and the rows that they have made final."""

    segment: int
    events: Events
    rows: Rows
    ends_segment: bool


class Follower:
    def __init__(self, trace: TraceFolder, slot: int) -> None:
        self._whole, self._trace, self._slot = trace, trace, slot
        self.projection = new_projection(trace, slot)
        self.alive = True  # As of the latest poll. If not, that poll gave all that there is.
        self._number = 0
        self._is_retired = False
        self._counts: dict[str, int] = {}

    def poll(self) -> Iterator[Chunk]:
        """What has been written since the last poll."""
        if not self.alive:
            return
        if not self._number and not self._counts:  # It has read nothing yet.
            self._trace = self._whole.pinned(self._slot)
        if not self._trace.segments(self._slot):
            self.alive = not self._trace.is_replaced(self._slot)
            yield from self._notice_retirement()
            return
        alive = self._trace.is_alive(self._slot)
        for segment in reader.read_from(self._trace, self._slot, self._number, alive=alive):
            if segment.number > self._number:
                yield self._skip_to(segment.number)
                self._number, self._counts = segment.number, {}
            ends, counts = segment.sealed or not alive, segment.events.counts()
            if not ends and (
                not counts.get("segment")
                or any(counts.get(kind, 0) < count for kind, count in self._counts.items())
            ):
                break  # The read overlapped a write. The next one will not miss what this did.
            events = segment.events.after(self._counts)
            self._number, self._counts = (
                (segment.number + 1, {}) if ends else (self._number, counts)
            )
            yield Chunk(segment.number, events, self.projection.feed(events, segment.losses), ends)
        self.alive = alive
        if not alive and not self.projection.facts.end:
            yield from self._notice_retirement()

    def _skip_to(self, number: int) -> Chunk:
        first, last = self._number, number - 1
        expired = expiry.load(self._trace, self._slot)
        if expiry.is_retired(self._trace, self._slot):
            expired = expiry.Expired([[first, last]], segments=number - first)
        losses = [missing_segments(self._slot, *gap) for gap in expired.unexplained(first, last)]
        if expired.touches(first, last):
            self.projection.skip_hole()
            detail = f"segments {first} to {last} expired before they were read"
            if (
                expired.segments or expired.events != 0
            ):  # Not those that a dump has left out on purpose.
                losses.append(reader.Loss("expired", None, detail))
        return Chunk(first, Events(), self.projection.feed(Events(), losses), True)

    def _notice_retirement(self) -> Iterator[Chunk]:
        if expiry.is_retired(self._trace, self._slot):
            self.alive, self._is_retired = False, True
            self.projection.skip_hole()
            loss = reader.Loss(
                "expired", None, "the rest of this process expired before it was read"
            )
            yield Chunk(self._number, Events(), self.projection.feed(Events(), [loss]), True)

    def tail(self) -> Rows:
        """The rows of what is unsettled, as things stand."""
        if self._is_retired:  # How it ended is not known.
            return {}
        return self.projection.tail(alive=self.alive)
