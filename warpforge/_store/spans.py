"""Rows of `spans`, `graph_nodes` and `logs`."""

import numpy as np
import pyarrow as pa

from warpforge._journal.columns import Array, Columns
from warpforge._journal.contexts import parse_otel
from warpforge._store.arrays import Values, batch, enum_labels, enum_texts, labels
from warpforge._store.calls import find
from warpforge._store.coverage import SEEN
from warpforge._store.scope import Scope


def join_spans(carried: Columns, begins: Columns, ends: Columns) -> tuple[Columns, Columns]:
    """The spans that have ended, with `end` and `error` columns, and those still open."""
    spans = carried.followed_by(begins)
    spans = spans.take(np.unique(spans["span"], return_index=True)[1])  # Segments repeat open ones.
    rows, ended = find(ends["span"], spans["span"])
    ends = ends.take(rows[ended])
    return spans.take(ended).with_columns(end=ends["time"], error=ends["error"]), spans.take(~ended)


def _otel_columns(scope: Scope, spans: Columns) -> dict[str, Values]:
    """Each distinct text is parsed once."""
    used, rows = np.unique(spans["otel"], return_inverse=True)
    parsed = [parse_otel(scope.texts[index]) for index in used.tolist()]
    currents = [contexts.current for contexts in parsed]
    sampled = np.array([-1 if not c or c.sampled is None else c.sampled for c in currents], "i1")
    is_application = np.array([contexts.is_application for contexts in parsed], bool)
    parents = [contexts.parent and contexts.parent.traceparent() for contexts in parsed]
    links = [" ".join(link.traceparent() for link in each.links) or None for each in parsed]
    sources = [*enum_texts("source"), "otel"]
    source = np.where(is_application[rows], len(sources) - 1, spans["source"].astype("i4"))
    return {
        "source": labels(source, sources),
        "otel_trace_id": labels(rows, [context and context.trace_id for context in currents]),
        "otel_span_id": labels(rows, [context and context.span_id for context in currents]),
        "otel_sampled": (sampled[rows] > 0, sampled[rows] >= 0),
        "remote_parent": labels(rows, parents),
        "links": labels(rows, links),
    }


def span_rows(scope: Scope, spans: Columns, seen: Array) -> pa.RecordBatch:
    """Spans with no `end` column are open. `seen` indexes `SEEN`."""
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
            "attributes": labels(spans["attributes"], scope.texts),
            "thread_id": (spans["thread"], spans["thread"] != 0),
            "process_id": scope.slot,
            "forward_span_id": scope.ids(spans["forward"]),
            "gpu_seen": labels(seen, SEEN),
            **_otel_columns(scope, spans),
        },
    )


def graph_node_rows(scope: Scope, nodes: Columns) -> pa.RecordBatch:
    return batch(
        "graph_nodes",
        len(nodes),
        {
            "graph_node_id": nodes["graph_node"],
            "original_node_id": (nodes["original"], nodes["original"] != 0),
            "capture_span_id": scope.ids(nodes["span"]),
            "process_id": scope.slot,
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
            "duration_ns": (logs["duration"], logs["duration"] > 0),
        },
    )
