"""A table's rows as they happen, read from the journal.

Reading is by pulling, so a slow subscriber loses nothing, holds up nothing and costs no memory.
"""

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
        if self._done or not self._trace.segments(self._slot):
            return
        alive = self._trace.is_alive(self._slot)
        for segment in reader.read_from(self._trace, self._slot, self._number, alive=alive):
            if segment.number > self._number:
                gap = missing_segments(self._slot, self._number, segment.number - 1)
                yield self._projection.feed(Events(), [gap])
                self._counts = {}
            yield self._projection.feed(segment.events.after(self._counts), segment.losses)
            if alive and not segment.sealed:
                self._number, self._counts = segment.number, segment.events.counts()
            else:
                self._number, self._counts = segment.number + 1, {}
        if final or not alive:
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
