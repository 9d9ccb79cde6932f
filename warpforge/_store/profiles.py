"""Rows of the tables that need no join: those of profiles, and of the Vortex runtime."""

import numpy as np
import pyarrow as pa

from warpforge._journal.columns import Array, Columns
from warpforge._store.arrays import Values, batch, labels
from warpforge._store.scope import Scope


def _unless_negative(values: Array) -> tuple[Array, Array]:
    return values, values >= 0


def _copied(scope: Scope, records: Columns, texts: str, numbers: str = "") -> dict[str, Values]:
    """The columns that have their field's name."""
    return {
        **{name: labels(records[name], scope.texts) for name in texts.split()},
        **{name: _unless_negative(records[name]) for name in numbers.split()},
        "process_id": scope.slot,
    }


def _sample_rows(scope: Scope, samples: Columns) -> pa.RecordBatch:
    texts = "instruction instruction_type stall_reason function file"
    texts += " line_text machine_code"
    mask, interval = samples["exec_mask"], samples["interval_cycles"]
    columns = _copied(scope, samples, texts, "line waves issued samples dispatch_id") | {
        "kernel_id": scope.ids(samples["kernel"]),
        "time_ns": (scope.times(samples["time"]), samples["time"] != 0),
        "code_offset": _unless_negative(samples["offset"]),
        "exec_mask": (mask, mask != 0),
        "code_architecture": labels(samples["architecture"], scope.texts),
        "interval_cycles": (interval, interval != 0),
        "active_lanes": (np.bitwise_count(mask.view("u8")), mask != 0),
    }
    return batch("pc_samples", len(samples), columns)


def _total_rows(scope: Scope, totals: Columns) -> pa.RecordBatch:
    numbers = "count total_ns mean_ns min_ns max_ns device"
    columns = _copied(scope, totals, "kind name attributes", numbers)
    return batch("totals", len(totals), columns | {"total_id": scope.ids(totals["total"])})


def _fact_rows(scope: Scope, facts: Columns) -> pa.RecordBatch:
    return batch("facts", len(facts), _copied(scope, facts, "name value", "device"))


def _ceiling_rows(scope: Scope, ceilings: Columns) -> pa.RecordBatch:
    columns = _copied(scope, ceilings, "name unit origin", "device value low high")
    return batch("ceilings", len(ceilings), columns)


def _import_rows(scope: Scope, files: Columns) -> pa.RecordBatch:
    return batch("imports", len(files), _copied(scope, files, "file format tool time_origin"))


def _core_counter_rows(scope: Scope, counters: Columns) -> pa.RecordBatch:
    columns = _copied(scope, counters, "name unit", "value core")
    columns["kernel_id"] = scope.ids(counters["kernel"])
    return batch("core_counters", len(counters), columns)


def _runtime_call_rows(scope: Scope, calls: Columns) -> pa.RecordBatch:
    numbers = "size_bytes address result device"
    columns = _copied(scope, calls, "action kernel_name message", numbers) | {
        "start_ns": scope.times(calls["time"]),
        "duration_ns": calls["duration"],
        "correlation_id": scope.ids(calls["correlation"]),
        "span_id": scope.ids(calls["span"]),
    }
    return batch("runtime_calls", len(calls), columns)


# Each table, the event that fills it, and how.
TABLES = (
    ("pc_samples", "pc_sample", _sample_rows),
    ("totals", "total", _total_rows),
    ("facts", "fact", _fact_rows),
    ("ceilings", "ceiling", _ceiling_rows),
    ("imports", "imported_file", _import_rows),
    ("core_counters", "core_counter", _core_counter_rows),
    ("runtime_calls", "runtime_call", _runtime_call_rows),
)
