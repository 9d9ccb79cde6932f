"""A table's rows as they happen, read from the journal.

Reading is by pulling, so a slow subscriber loses nothing, holds up nothing and costs no memory.
"""

import contextlib
import threading
from collections.abc import Iterator

import pyarrow as pa

from warpforge._journal import reader
from warpforge._journal.columns import Events
from warpforge._journal.layout import TraceFolder
from warpforge._store.arrays import Rows, arrow_schema
from warpforge._store.writer_projector import missing_segments, new_projection

_POLL_S = 0.1


class _Follower:
    """Where a subscriber has got to in one writer's journal."""

    def __init__(self, trace: TraceFolder, slot: int) -> None:
        self._trace, self._slot = trace, slot
        self._projection = new_projection(trace, slot)
        self._number = 0
        self._counts: dict[str, int] = {}
        self._done = False

    def poll(self, *, final: bool) -> Iterator[Rows]:
        trace, slot = self._trace, self._slot
        alive = trace.is_alive(slot)
        numbers = [] if self._done else [n for n in trace.segments(slot) if n >= self._number]
        with contextlib.suppress(FileNotFoundError):  # A spare segment, withdrawn.
            for number in numbers:
                if number > self._number:
                    if alive:
                        break
                    gap = missing_segments(slot, self._number, number - 1)
                    yield self._projection.feed(Events(), [gap])
                if alive:
                    segment = reader.read_growing(trace, slot, number)
                else:
                    segment = reader.read_finished(trace, slot, number, last=number == numbers[-1])
                yield self._projection.feed(segment.events.after(self._counts), segment.losses)
                if alive and not segment.sealed:
                    self._counts = segment.events.counts()
                    break
                self._number, self._counts = number + 1, {}
        if not self._done and (final or not alive) and (numbers or self._number):
            self._done = True
            yield self._projection.tail(alive=alive)


def subscribe(trace: TraceFolder, table: str, ended: threading.Event) -> pa.RecordBatchReader:
    """Every row of `table` from the start of the trace until `ended` is set."""
    schema = arrow_schema(table)

    def batches() -> Iterator[pa.RecordBatch]:
        followers: dict[int, _Follower] = {}
        while True:
            final = ended.is_set()
            for slot in trace.slots():
                if slot not in followers:
                    followers[slot] = _Follower(trace, slot)
                for rows in followers[slot].poll(final=final):
                    yield from (batch.cast(schema) for batch in rows.get(table, []))
            if final:
                return
            ended.wait(_POLL_S)

    return pa.RecordBatchReader.from_batches(schema, batches())
