"""A table's rows as they happen, read from the journal.

Reading is by pulling, so a slow subscriber loses nothing, holds up nothing and costs no memory.
"""

import threading
from collections.abc import Iterator

import pyarrow as pa

from warpforge._journal.layout import TraceFolder
from warpforge._store.arrays import Rows, arrow_schema
from warpforge._store.follower import Follower

_POLL_S = 0.1


def _all_rows(trace: TraceFolder, ended: threading.Event) -> Iterator[Rows]:
    followers: dict[int, Follower] = {}
    while True:
        final = ended.is_set()
        for slot in filter(trace.segments, trace.slots()):
            if slot not in followers:
                followers[slot] = Follower(trace, slot)
            if (follower := followers[slot]).alive:
                yield from (chunk.rows for chunk in follower.poll())
                if final or not follower.alive:
                    yield follower.tail()
        if final:
            return
        ended.wait(_POLL_S)


def subscribe(trace: TraceFolder, table: str, ended: threading.Event) -> pa.RecordBatchReader:
    """Every row of `table` from the start of the trace until `ended` is set."""
    schema = arrow_schema(table)
    batches = (
        batch.cast(schema) for rows in _all_rows(trace, ended) for batch in rows.get(table, [])
    )
    return pa.RecordBatchReader.from_batches(schema, batches)
