"""Rows of `spans` and `logs`."""

import numpy as np
import pyarrow as pa

from warpforge._journal.columns import Columns
from warpforge._store.arrays import batch, enum_labels, labels
from warpforge._store.calls import find
from warpforge._store.scope import Scope


def join_spans(carried: Columns, begins: Columns, ends: Columns) -> tuple[Columns, Columns]:
    """The spans that have ended, with `end` and `error` columns, and those still open."""
    spans = carried.followed_by(begins)
    spans = spans.take(np.unique(spans["span"], return_index=True)[1])  # Segments repeat open ones.
    rows, ended = find(ends["span"], spans["span"])
    ends = ends.take(rows[ended])
    return spans.take(ended).with_columns(end=ends["time"], error=ends["error"]), spans.take(~ended)


def span_rows(scope: Scope, spans: Columns) -> pa.RecordBatch:
    """Spans with no `end` column are open."""
    zeros = np.zeros(len(spans), "i8")
    ended = np.full(len(spans), "end" in spans.arrays)
    error = spans.arrays.get("error", zeros)
    return batch(
        "spans",
        len(spans),
        {
            "span_id": scope.ids(spans["span"]),
            # A parent is always older. Holding to that keeps cycles out of recursive queries.
            "parent_id": scope.ids(spans["parent"] * (spans["parent"] < spans["span"])),
            "name": labels(spans["name"], scope.texts),
            "start_ns": scope.times(spans["time"]),
            "duration_ns": (spans.arrays.get("end", zeros) - spans["time"], ended),
            "state": labels(ended * (1 + (error != 0)), ["open", "ended", "failed"]),
            "error": labels(error, scope.texts),
            "source": enum_labels(spans["source"], "source"),
            "attributes": labels(spans["attributes"], scope.texts),
            "thread_id": spans["thread"],
            "process_id": scope.slot,
            "otel_trace_id": labels(spans["otel"], scope.texts, lambda ids: ids[:32]),
            "otel_span_id": labels(spans["otel"], scope.texts, lambda ids: ids[32:]),
        },
    )


def log_rows(scope: Scope, logs: Columns) -> pa.RecordBatch:
    return batch(
        "logs",
        len(logs),
        {
            "time_ns": scope.times(logs["time"]),
            "level": enum_labels(logs["level"], "level"),
            "message": labels(logs["message"], scope.texts),
            "source": enum_labels(logs["source"], "source"),
            "attributes": labels(logs["attributes"], scope.texts),
            "span_id": scope.ids(logs["span"]),
            "thread_id": logs["thread"],
            "process_id": scope.slot,
        },
    )
