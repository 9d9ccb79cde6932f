"""The parts of a report about kernels, operators, spans, copies and the roofline."""

import dataclasses
import os
from typing import Any

from markupsafe import Markup

from warpforge._analysis import breakdown
from warpforge._analysis.roofline.entries import roofline
from warpforge._analysis.roofline.figures import amount
from warpforge._analysis.summary import Summary
from warpforge._cli import report_salt
from warpforge._cli.report_tables import Column, Row, Table, table
from warpforge._cli.roofline_plot import roofline_svg
from warpforge._cli.roofline_view import launch_shape, title
from warpforge._cli.terminal import duration
from warpforge._store.trace import Trace

_MOST_POINTS = 120
_LONGEST_MODULE = 44
_COUNT, _TOTAL = Column("Count", "count", "count"), Column("Total", "total_ns", "time")
_SHARE = Column("Share", "share", "bar")
_SOURCE = Column("Source", "place", "code", note="code", tip="file")


def _with_place(row: Row) -> Row:
    line = f":{row['line']}" if row["line"] else ""
    return row | {"place": row["file"] and os.path.basename(row["file"]) + line}


def _module(path: str | None) -> str | None:
    """Of a long path, the end says the most."""
    if path is None or len(path) <= _LONGEST_MODULE:
        return path
    end = path[-_LONGEST_MODULE:]
    return f"…{end.partition('.')[2] or end}"


def _kernel(row: Row) -> Row:
    notes = ["on the CPU" if row["is_cpu"] else row["class"] if row["class"] != "other" else None]
    if row["counted"]:
        alone = duration(row["serialized_mean_ns"])
        notes.append(f"{row['counted']:,} counted, at {alone} each, are not in the times")
    more = (row["origins"] or 1) - 1
    return _with_place(row) | {
        "name": row["name"] or "(name lost)",
        "note": "; ".join(filter(None, notes)),
        "origin": ", ".join(
            filter(None, [_module(row["module"]), f"and {more:,} more" * bool(more)])
        ),
    }


def _kernels(trace: Trace, sample: Trace, summary: Summary) -> Table:
    columns = [
        Column("Kernel", "name", "code", note="note", tip="full_name"),
        Column("Operator", "operator", "code", note="origin", tip="module"),
        _SOURCE,
        _COUNT,
        Column("Mean", "mean_ns", "time"),
        Column("Min", "min_ns", "time"),
        Column("Max", "max_ns", "time"),
        _TOTAL,
        _SHARE,
    ]
    rows = [*map(_kernel, breakdown.kernels(trace, sample))]
    if estimates := summary["estimates"]:
        totals = {(r["name"], r["backend"] == "cpu"): r["total_ns"] for r in estimates["kernels"]}
        rows = [row | {"estimate_ns": totals.get((row["name"], row["is_cpu"]))} for row in rows]
        columns.insert(-1, Column("~ Whole run", "estimate_ns", "time"))
    return table(columns, rows, "kernels", 700_000)


def _vortex(summary: Summary) -> Table:
    rows = summary["vortex"]["kernels"] if summary["vortex"] else []
    whole = sum(row["cycles"] or 0 for row in rows) or 1
    columns = [
        Column("Kernel", "name", "code"),
        *[Column("Device", "device", "id")] * (len({row["device"] for row in rows}) > 1),
        Column("Count", "launches", "count"),
        Column("Instructions", "instructions", "count"),
        Column("IPC", "ipc", "ratio"),
        Column("Idle", "idle_share", "percent"),
        Column("Scoreboard", "scoreboard_stall_share", "percent"),
        Column("L1 hits", "dcache_hit_rate", "percent"),
        Column("L2 hits", "l2_hit_rate", "percent"),
        Column("Cycles", "cycles", "count"),
        _SHARE,
    ]
    rows = [row | {"share": row["cycles"] and row["cycles"] / whole} for row in rows]
    return table(columns, rows, "vortex_kernels", 200_000)


def _operators(trace: Trace) -> Table:
    columns = [
        Column("Operator", "operator", "code"),
        Column("Module", "short_module", "code", tip="module"),
        _SOURCE,
        Column("Phase", "phase"),
        _COUNT._replace(title="Kernels"),
        _TOTAL,
        _SHARE,
    ]
    rows = [
        _with_place(row) | {"short_module": _module(row["module"])}
        for row in breakdown.operators(trace)
    ]
    return table(columns, rows, "kernel_operators", 350_000)


def _utilization(summary: Summary) -> Table:
    columns = [
        Column("GPU", "device", "id"),
        Column("Process", "process_id", "id"),
        Column("Steps", "steps", "count"),
        Column("Achieved", "flop_per_s", "flops"),
        Column("Peak", "peak_flop_per_s", "flops", note="peak_source"),
        Column("Kernel time with known FLOPs", "known_share", "percent"),
        Column("Utilisation", "utilization", "bar"),
    ]
    return table(columns, summary["flop_utilization"], "flop_utilization")


def _spans(summary: Summary) -> Table:
    columns = [
        Column("Span", "name", "code", note="note"),
        Column("Count", "spans", "count"),
        Column("Kernels", "kernels", "count"),
        Column("Host, mean", "mean_ns", "time"),
        Column("Host", "host_ns", "time"),
        Column("GPU" + " seen" * bool(summary["partial_spans"]), "gpu_ns", "time"),
    ]
    rows = [
        row
        | {
            "name": row["name"] or "(no name)",
            "note": row["open_spans"] and f"{row['open_spans']:,} never closed",
            "mean_ns": row["host_ns"] and row["host_ns"] / (row["spans"] - row["open_spans"] or 1),
            "of": len(summary["spans"]),
        }
        for row in summary["spans"][:1000]
    ]
    if estimates := summary["estimates"]:
        by_name = {row["name"]: row for row in estimates["spans"]}
        rows = [
            row | by_name[span["name"]] | {"name": row["name"]}
            for row, span in zip(rows, summary["spans"], strict=False)
        ]
        columns[2] = Column("~ Kernels", "kernels", "count")
        columns[-1:] = [
            Column("Seen fully", "whole_spans", "count"),
            Column("GPU, their mean", "mean_gpu_ns", "time"),
            Column("~ GPU", "gpu_ns", "time"),
        ]
    if on_vortex := summary["vortex"] and summary["vortex"]["spans"]:
        cycles = {row["name"]: row["cycles"] for row in on_vortex}
        rows = [row | {"cycles": cycles.get(row["name"])} for row in rows]
        columns.append(Column("Cycles", "cycles", "count"))
    return table(columns, rows, "span_totals", 350_000)


def _copies(summary: Summary) -> Table:
    columns = [
        Column("Direction", "direction"),
        _COUNT,
        Column("Size", "size_bytes", "size"),
        Column("Of it pageable", "pageable_bytes", "size"),
        _TOTAL,
        Column("Bandwidth", "byte_per_s", "rate"),
    ]
    rows = [
        row
        | {
            "direction": (row["direction"] or "unknown").replace("_", " ").capitalize(),
            "byte_per_s": row["size_bytes"] / row["total_ns"] * 1e9
            if row["size_bytes"] and row["total_ns"]
            else None,
        }
        for row in summary["copies"]
    ]
    return table(columns, rows, "copies")


def _totals(summary: Summary) -> Table:
    """Where there are launches, the totals only repeat them."""
    columns = [Column("Name", "name", "code"), Column("Kind", "kind"), _COUNT, _TOTAL]
    return table(columns, [] if summary["kernels"] else summary["totals"], "totals", 200_000)


def _hot_lines(summary: Summary) -> Table:
    columns = [
        Column("Kernel", "name", "code"),
        _SOURCE._replace(note="line_text"),
        Column("Samples", "samples", "count"),
        _SHARE,
    ]
    whole = sum(row["count"] for row in summary["samples"]) or 1
    rows = [_with_place(row) | {"share": row["samples"] / whole} for row in summary["hot_lines"]]
    return table(columns, [row for row in rows if row["place"]], "hot_lines")


def _roofline(trace: Trace) -> Row | None:
    has_work = any(trace._files[name] for name in ("counters", "operations"))
    if not has_work and not breakdown.has_operators(trace):
        return None
    found = roofline(trace)
    known = [
        entry
        for entry in found.entries
        if entry["time_source"] != "simulated"
        and (entry["flops"] is not None or entry["dram_bytes"] is not None or entry["loads"])
    ]
    if not known:
        return None
    shown = known[:_MOST_POINTS]
    columns = [
        Column("#", "rank", "id"),
        Column("Kernel", "title", "code", note="shape", tip="name"),
        Column("Bound by", "verdict", note="evidence"),
        Column("FLOP/B", "intensity", "ratio"),
        Column("Of its roof", "share_of_roof", "percent", note="achieved"),
        _TOTAL,
    ]
    rows = [
        entry
        | {
            "rank": rank,
            "title": title(entry),
            "shape": launch_shape(entry),
            "achieved": entry["flop_per_s"] and amount(entry["flop_per_s"], "FLOP/s"),
        }
        for rank, entry in enumerate(shown, 1)
    ]
    can_draw = any(entry["flop_per_s"] and entry["dram_bytes"] is not None for entry in shown)
    drawn = dataclasses.replace(found, entries=shown)
    fitted = table(columns, rows, "", 150_000)
    return {
        "svg": Markup(roofline_svg(drawn, styled=False)) if can_draw else None,
        "table": fitted,
        "left_out": len(found.entries) - len(fitted.rows),
    }


def parts(trace: Trace, summary: Summary, *, exact: bool) -> dict[str, Any]:
    with breakdown.operator_sample(trace, exact=exact) as sample:
        # A sample would miss the few launches that were counted.
        roofed = trace if summary["has_kernel_counters"] else sample
        return {
            "kernels": _kernels(trace, sample, summary),
            "vortex": _vortex(summary),
            "operators": _operators(sample),
            "operators_are_sampled": sample is not trace,
            "utilization": _utilization(summary),
            "spans": _spans(summary),
            "copies": _copies(summary),
            "totals": _totals(summary),
            "hot_lines": _hot_lines(summary),
            "roofline": _roofline(roofed),
            "roofline_is_sampled": roofed is not trace,
            **report_salt.parts(trace, summary),
        }
