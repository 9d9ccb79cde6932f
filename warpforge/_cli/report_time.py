"""The parts of a report about time: its split, why GPUs were idle, steps and requests."""

import math
from collections.abc import Iterator
from typing import Any

from warpforge._analysis.roofline.figures import amount
from warpforge._analysis.step_times import StepTimes, step_times
from warpforge._analysis.summary import Summary
from warpforge._cli.report_requests import requests
from warpforge._cli.report_tables import Column, Row, clipped, percent, table
from warpforge._cli.summary_estimates import about, roughly
from warpforge._cli.summary_findings import _JUDGED
from warpforge._cli.terminal import counted, duration
from warpforge._store.trace import Trace
from warpforge._store.window import extent

_MOST_DEVICES = 16
_SPLIT = {
    "compute_ns": ("compute", "Compute"),
    "communication_ns": ("communication", "Communication"),
    "copy_ns": ("copies", "Copies"),
    "idle_ns": ("idle", "Idle"),
}
_CAUSES = {
    "host": "The host launched late",
    "sync": "The host waited on a sync",
    "copy": "A blocking copy",
    "gc": "Garbage collection",
    "input": "Waiting for input",
    "allocation": "Allocating memory",
    "stream": "Waiting on another stream",
    "queued": "Gaps between queued kernels",
    "no_request": "No request to serve",
    "unknown": "Unknown",
}
_STEP_LEGEND = {
    "compute": "GPU busy",
    "idle": "The rest of the step",
    "spans": "Step",
    "warm-up": "Warm-up",
    "outlier": "Outlier",
}
_TALLEST = 4  # In median steps. One that is far longer would flatten the rest.


def _segments(rows: list[Row]) -> list[tuple[str, str, float]]:
    whole = sum(row["duration_ns"] for row in rows)
    return [(*names, sum(row[key] for row in rows) / whole) for key, names in _SPLIT.items()]


def _split(rows: list[Row]) -> Row | None:
    if not rows:
        return None
    bars = [
        (f"GPU {row['device']}", _segments([row]), duration(row["duration_ns"]))
        for row in rows[:_MOST_DEVICES]
    ]
    if rest := rows[_MOST_DEVICES:]:
        mean_ns = sum(row["duration_ns"] for row in rest) // len(rest)
        bars.append((f"{len(rest):,} more, mean", _segments(rest), duration(mean_ns)))
    legend = [(kind, f"{name} {percent(share)}") for kind, name, share in _segments(rows) if share]
    return {"bars": bars, "legend": legend, "busy": 1 - _segments(rows)[-1][2]}


def _idle(summary: Summary) -> list[tuple[str, float, int]]:
    return [
        (_CAUSES.get(row["cause"], row["cause"]), row["share"], row["duration_ns"])
        for row in summary["idle_causes"]
        if row["duration_ns"]
    ]


def _stretch(row: Row, origin_ns: int) -> Row:
    return {"from": row["start_ns"] - origin_ns, "lasts": row["end_ns"] - row["start_ns"]}


def _round_above(value: float) -> float:
    decade = 10.0 ** math.floor(math.log10(max(value, 1)))
    return next(t * decade for t in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10) if t * decade >= value)


def _bar(bar: Row, top_ns: float, origin_ns: int) -> Row:
    step = bar["slowest"]
    kind = "outlier" if step["is_outlier"] else "warm-up" if step["is_warm_up"] else "steps"
    words = f"Step {step['step']:,}"
    if bar["last"] > bar["first"]:
        words += f", the slowest of {bar['first']:,} to {bar['last']:,}"
    words += f" ({kind})" * (kind != "steps") + f": {duration(step['elapsed_ns'])}"
    if step["busy_ns"] is not None:
        words += f", with the GPU busy for {duration(step['busy_ns'])}"
    height = min(1, step["elapsed_ns"] / top_ns)
    layers = [("spans" if kind == "steps" else kind, height)]
    if kind == "steps" and step["busy_ns"] is not None:
        layers = [("idle", height), ("compute", min(height, step["busy_ns"] / top_ns))]
    return {"words": words, "layers": layers, **_stretch(bar, origin_ns)}


def _steps(found: StepTimes, origin_ns: int) -> Row:
    first, is_one = found.processes[0], len(found.processes) == 1
    top_ns = _round_above(1.1 * min(first["max_ns"], _TALLEST * first["median_ns"]))
    medians = {row["process_id"]: row["median_ns"] for row in found.processes}
    outliers = [
        row | {"ratio": (ns := medians.get(row["process_id"])) and row["elapsed_ns"] / ns}
        for row in found.outliers
    ]
    process = Column("Process", "process_id", "id")
    outlier_columns = [
        Column("Step", "step", "id"),
        *[process] * (not is_one),
        Column("Time", "elapsed_ns", "time"),
        Column("× median", "ratio", "ratio"),
        Column("GPU busy", "busy_ns", "time"),
        Column("Kernels", "kernels", "count"),
    ]
    process_columns = [
        process,
        Column("Rank", "rank", "id"),
        Column("Steps", "steps", "count"),
        Column("Median", "median_ns", "time"),
        Column("p95", "p95_ns", "time"),
        Column("Outliers", "outliers", "count"),
        Column("GPU busy", "busy_share", "bar"),
    ]
    bars = [_bar(bar, top_ns, origin_ns) for bar in found.bars]
    kinds = {kind for bar in bars for kind, _ in bar["layers"]}
    return first | {
        "is_host_only": found.is_host_only,
        "settled": _stretch(first, origin_ns),
        "typical": _stretch(found.typical, origin_ns),
        "legend": [entry for entry in _STEP_LEGEND.items() if entry[0] in kinds],
        "of_whom": "" if is_one else f" of process {first['process_id']}",
        "top_ns": round(top_ns),
        "median_height": first["median_ns"] / top_ns,
        "bars": bars,
        "range": (found.bars[0]["first"], found.bars[-1]["last"]),
        "is_cut": any(bar["slowest"]["elapsed_ns"] > top_ns for bar in found.bars),
        "is_grouped": len(found.bars) < first["steps"],
        "outlier_table": table(outlier_columns, outliers, "steps", 100_000),
        "process_table": table(process_columns, [] if is_one else found.processes, "steps"),
    }


def _figures(summary: Summary, steps: Row | None, served: Row | None) -> Iterator[tuple[str, ...]]:
    if gpus := summary["estimates"] and summary["estimates"]["devices"]:
        share = sum(gpu["busy_share"] for gpu in gpus) / len(gpus)
        yield "GPU busy", f"~{percent(share)}", "of the whole run"
    elif (judged := summary["judged"])["duration_ns"] and not judged["is_serialized"]:
        yield "GPU busy", percent(judged["busy_ns"] / judged["duration_ns"]), _JUDGED[judged["of"]]
    if served:
        row = served["commonest"]
        name = clipped(row["name"] or "(no name)", 24)
        yield "p50 latency", duration(row["p50_ns"]), f"of {row['requests']:,} × {name}"
        yield "p99 latency", duration(row["p99_ns"]), f"at most {duration(row['max_ns'])}"
    elif steps:
        noun = (
            "fully seen step" if summary["partial_spans"] and not steps["is_host_only"] else "step"
        )
        yield "Median step", duration(steps["median_ns"]), f"of {counted(steps['steps'], noun)}"
    if rated := [row for row in summary["flop_utilization"] if row["utilization"] is not None]:
        mean = sum(row["utilization"] for row in rated) / len(rated)
        rate = amount(sum(row["flop_per_s"] for row in rated) / len(rated), "FLOP/s")
        yield "Model FLOP utilisation", percent(mean), rate + " each" * (len(rated) > 1)
    if estimated := summary["estimates"] and summary["estimates"]["kernels"]:
        seen = sum(row["count"] for row in summary["kernels"])
        yield "Kernels", roughly(sum(row["count"] for row in estimated)), f"from {seen:,} seen"
        yield "Kernel time", about(sum(row["total_ns"] or 0 for row in estimated)), "summed"
    elif kernels := summary["kernels"]:
        count = sum(row["count"] for row in kernels)
        yield "Kernels", f"{count:,}", counted(len(kernels), "name")
        if on_vortex := summary["vortex"] and summary["vortex"]["kernels"]:
            yield "Cycles", f"{sum(row['cycles'] or 0 for row in on_vortex):,}", "on Vortex, summed"
        if total_ns := sum(row["total_ns"] or 0 for row in kernels):
            yield "Kernel time", duration(total_ns), "summed"


def parts(trace: Trace, summary: Summary, *, exact: bool) -> dict[str, Any]:
    found, served = step_times(trace, exact=exact), requests(trace, summary)
    if summary["vortex"] and not summary["steps"]:  # They would time only the simulator.
        found = None
    steps = _steps(found, extent(trace)[0]) if found else None
    split = [] if summary["judged"]["is_serialized"] else summary["time_split"]
    return {
        "figures": [*_figures(summary, steps, served)],
        "split": _split([row for row in split if row["duration_ns"]]),
        "idle": _idle(summary),
        "judged": summary["judged"] | {"words": _JUDGED[summary["judged"]["of"]]},
        "steps": steps,
        "requests": served,
    }
