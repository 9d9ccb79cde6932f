"""Rows of `kernels`, `copies` and `counters`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from warpforge._journal.columns import Array, Columns
from warpforge._schema.events import UNKNOWN_SHARED, Stated, code
from warpforge._store.arrays import Values, batch, enum_labels, labels
from warpforge._store.calls import Origin, external_ids
from warpforge._store.scope import Scope
from warpforge._store.short_names import short_name

_LAUNCH, _UNKNOWN = code("span_source", "launch"), code("span_source", "unknown")


def has_times(work: Columns) -> Array:
    return np.logical_and(work["start"] > 0, work["end"] >= work["start"])


def _known(work: Columns, field: Stated, if_recorded: Array | bool) -> Array:
    """An imported record says which fields it has. Of a recorded one, that follows from others."""
    stated = work["stated"]
    if not stated.any():
        return np.broadcast_to(if_recorded, len(work))
    return np.where(stated, stated & field.value != 0, if_recorded)


def _unless_zero(work: Columns, field: str, if_recorded: Array) -> tuple[Array, Array]:
    stated, values = work["stated"], work[field]
    return values, np.where(stated, values != 0, if_recorded) if stated.any() else if_recorded


class Placement(NamedTuple):
    """Where device work lies among the host's events."""

    shift: Array
    span: Array
    span_source: Array
    external: Array


def place(work: Columns, origin: Origin) -> Placement:
    launched = work["correlation"] != 0
    # The device's clock is fitted to the host's, and the fit can be microseconds out.
    shift = np.maximum(origin.time - work["start"], 0) * (work["stated"] == 0)
    span, source = origin.span, origin.span_source
    if not origin.found.all():
        own = work.arrays.get("span", np.zeros(len(work), "i8"))
        span = np.where(origin.found, span, own)
        source = np.where(origin.found, source, np.where(own, _LAUNCH, _UNKNOWN * launched))
    return Placement(shift, span, source, origin.external)


def _shared_columns(scope: Scope, work: Columns, placement: Placement) -> dict[str, Values]:
    timed, (shift, span, source, external) = has_times(work), placement
    in_graph = work["graph"] != 0
    return {
        "start_ns": (scope.times(work["start"] + shift), timed),
        "duration_ns": (work["end"] - work["start"], _known(work, Stated.DURATION, timed)),
        "start_shift_ns": (shift, timed & (shift > 0)),
        "device": work["device"],
        "stream": (work["stream"], _known(work, Stated.STREAM, work["correlation"] != 0)),
        "correlation_id": scope.ids(work["correlation"]),
        "span_id": scope.ids(span),
        "span_source": enum_labels(source, "span_source"),
        "process_id": scope.slot,
        "graph_id": (work["graph"], in_graph),
        "graph_node_id": _unless_zero(work, "graph_node", in_graph),
        "external_id": external_ids(external),
    }


def kernel_rows(
    scope: Scope, kernels: Columns, placement: Placement, operations: Array
) -> pa.RecordBatch:
    has_grid = kernels["grid_x"] != 0
    has_stream = (kernels["correlation"] != 0) | (kernels["timing"] == code("timing", "events"))
    sizes = {f"{part}_{axis}": f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz"}
    has_registers = has_grid & (kernels["backend"] != code("backend", "vortex"))
    static, dynamic = kernels["static_shared"], kernels["dynamic_shared"]
    has_static = has_grid & (static.astype("u4", copy=False) != UNKNOWN_SHARED)
    return batch(
        "kernels",
        len(kernels),
        {
            "kernel_id": scope.ids(kernels["kernel"]),
            "name": labels(kernels["name"], scope.texts),
            "short_name": labels(kernels["name"], scope.texts, short_name),
            "timing": enum_labels(kernels["timing"], "timing"),
            "backend": enum_labels(kernels["backend"], "backend"),
            **{column: _unless_zero(kernels, field, has_grid) for column, field in sizes.items()},
            "registers_per_thread": _unless_zero(kernels, "registers", has_registers),
            "static_shared_bytes": (static, _known(kernels, Stated.STATIC_SHARED, has_static)),
            "dynamic_shared_bytes": (dynamic, _known(kernels, Stated.DYNAMIC_SHARED, has_grid)),
            "operation_id": scope.ids(operations),
            **_shared_columns(scope, kernels, placement),
            "stream": (kernels["stream"], _known(kernels, Stated.STREAM, has_stream)),
        },
    )


def copy_rows(scope: Scope, copies: Columns, placement: Placement) -> pa.RecordBatch:
    has_stream = (copies["correlation"] != 0) | (copies["stream"] != 0)
    return batch(
        "copies",
        len(copies),
        {
            "copy_id": scope.ids(copies["copy"]),
            "direction": enum_labels(copies["direction"], "direction"),
            "size_bytes": (copies["bytes"], _known(copies, Stated.SIZE, True)),
            "source_memory": enum_labels(copies["from_memory"], "memory"),
            "copy_timing": enum_labels(copies["timing"], "timing"),
            "destination_memory": enum_labels(copies["to_memory"], "memory"),
            **_shared_columns(scope, copies, placement),
            "stream": (copies["stream"], _known(copies, Stated.STREAM, has_stream)),
        },
    )


def _nulls(length: int, *columns: str) -> dict[str, Values]:
    return dict.fromkeys(columns, (np.zeros(length, "i8"), np.zeros(length, bool)))


def counter_rows(scope: Scope, counters: Columns) -> pa.RecordBatch:
    return batch(
        "counters",
        len(counters),
        {
            "name": labels(counters["name"], scope.texts),
            "value": counters["value"],
            "unit": labels(counters["unit"], scope.texts),
            "kernel_id": scope.ids(counters["kernel"]),
            "total_id": scope.ids(counters["total"]),
            "pass_ns": (counters["pass_ns"], counters["pass_ns"] != 0),
            "process_id": scope.slot,
            **_nulls(len(counters), "sample_device", "sample_start_ns", "sample_duration_ns"),
        },
    )


def device_sample_rows(scope: Scope, samples: Columns) -> pa.RecordBatch:
    return batch(
        "counters",
        len(samples),
        {
            "name": labels(samples["name"], scope.texts),
            "value": samples["value"],
            "unit": labels(samples["unit"], scope.texts),
            "process_id": scope.slot,
            "sample_device": samples["device"],
            "sample_start_ns": scope.times(samples["time"]),
            "sample_duration_ns": (samples["duration"], samples["duration"] != 0),
            **_nulls(len(samples), "kernel_id", "total_id", "pass_ns"),
        },
    )
