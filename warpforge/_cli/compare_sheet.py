"""A comparison as rows of words and numbers, for the terminal and the page to lay out."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from warpforge._analysis import latency
from warpforge._analysis.comparison import Comparison
from warpforge._analysis.losses import abridged
from warpforge._analysis.measures import CLASSES, Measures
from warpforge._cli.terminal import counted, duration

UNKNOWN = "unknown"
CLASS_TITLES = {name: "GEMM" if name == "gemm" else name.capitalize() for name in CLASSES}
_METRICS = {
    "gpu_utilization": "GPU utilisation",
    "memory_bandwidth": "Memory bandwidth",
    "memory_bandwidth_of_peak": "Bandwidth of peak",
    "l1_hit_rate": "L1 hit rate",
    "l2_hit_rate": "L2 hit rate",
    "compute_efficiency": "Compute efficiency",
    "occupancy": "Occupancy",
    "flops": "FLOPs",
    "dram_bytes": "DRAM bytes",
    "energy": "Energy",
}
_UNITS = {"byte": "B", "byte/s": "B/s", "joule": "J", "flop": "FLOP", "flop/s": "FLOP/s"}
_PERCENTILES = {
    "p50": "Median",
    "p95": "95th percentile",
    "p99": "99th percentile",
    "max": "Longest",
}
_CYCLES = {
    "span": ("Span", ","),
    "total": ("All kernels", ","),
    "median": ("Median launch", ","),
    "longest": ("Longest launch", ","),
    "instructions": ("Instructions", ","),
    "ipc": ("IPC", ".2f"),
    "idle_share": ("No warp ready", ".1%"),
    "scoreboard_stall_share": ("Scoreboard stalls", ".1%"),
}
_TIMINGS = {
    "serialized": "its kernels ran one at a time under a profiler, so their times are not a real "
    "run's, and it has no timeline",
    "totals": "its file has totals and no launches, so it has no timeline or percentiles",
    "host": "its kernels ran on the CPU",
}
_SPANS_LEFT_OUT = {
    "failed": "failed",
    "open": "never ended",
    "disturbed": "counting or a pause disturbed",
}
Row = dict[str, Any]


class Cell(NamedTuple):
    text: str
    value: float | None = None


class Line(NamedTuple):
    label: str
    cells: list[Cell]
    meaning: str = ""


class Column(NamedTuple):
    letter: str
    title: str
    run: Measures


class Source(NamedTuple):
    """How the columns with these letters came by a metric."""

    letters: str
    formula: str
    counters: str
    note: str


def quantity(value: float | None, unit: str | None) -> str:
    if value is None:
        return UNKNOWN
    if unit == "ns":
        return duration(round(value))
    if unit == "%":
        return f"{value:.1f}%"
    power = next((p for p in range(6, 0, -1) if abs(value) >= 0.9995 * 1000**p), 0)
    suffix = " kMGTPE"[power].strip() + _UNITS.get(unit or "", unit or "")
    return f"{value / 1000**power:.3g} {suffix}".strip()


def _letter(index: int) -> str:
    return (_letter(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def columns(comparison: Comparison) -> list[Column]:
    """Every run; or in a study, the run with the median latency of each baseline and variant."""
    runs = {run["trace"]: run for run in comparison["runs"]}
    titles = {} if comparison["study"] else {trace: trace for trace in runs}
    for result in comparison["study"]["results"] if comparison["study"] else ():
        for key, name in (("baseline_runs", "baseline"), ("variant_runs", result["variant"])):
            ranked = sorted(zip(result[key]["latencies_ns"], result[key]["traces"], strict=True))
            if ranked:
                title = ", ".join(filter(None, [result["workload"], name or "variant"]))
                titles[ranked[(len(ranked) - 1) // 2][1]] = title
    return [
        Column(_letter(index), title, runs[trace])
        for index, (trace, title) in enumerate(titles.items())
    ]


def _line(label: str, values: Sequence[float | None], unit: str | None, meaning: str = "") -> Line:
    return Line(label, [Cell(quantity(value, unit), value) for value in values], meaning)


def _formats(first: str = "recorded", *rest: str) -> str:
    return first + f" and {len(rest)} more" * bool(rest)


def _about(runs: Sequence[Measures]) -> Iterator[Line]:
    facts: dict[str, Callable[[Measures], object]] = {
        "Device": lambda run: run["platform"],
        "Source": lambda run: _formats(*run["formats"]),
        "Ending": lambda run: run["finished"] is not None and run["ending"],
        "Timing": lambda run: run["timing"],
    }
    if any(run["cycles"] for run in runs):
        facts["Configuration"] = lambda run: run["cycles"] and run["cycles"]["configuration"]
    if any(run["ranks"] for run in runs):
        facts["Ranks"] = lambda run: run["ranks"]
    for label, fact in facts.items():
        yield Line(label, [Cell(str(fact(run) or UNKNOWN)) for run in runs])


def _latencies(runs: Sequence[Measures]) -> Iterator[Line]:
    for span in dict.fromkeys(run["span"]["name"] for run in runs if run["span"]):
        values = [
            run["times"]["span_ns"] if run["span"] and run["span"]["name"] == span else None
            for run in runs
        ]
        yield _line(latency.title("span", span), values, "ns", latency.KINDS["span"][1])
    for kind, (title, meaning) in latency.KINDS.items():
        if kind != "span":
            yield _line(title, [run["times"][f"{kind}_ns"] for run in runs], "ns", meaning)


def _kernels(runs: Sequence[Measures]) -> Iterator[Line]:
    for key, label in (("count", "Launches"), ("names", "Distinct names")):
        counts = [run["kernels"][key] for run in runs]
        yield Line(label, [Cell(UNKNOWN if n is None else f"{n:,}", n) for n in counts])
    for key, label in _PERCENTILES.items():
        yield _line(label, [run["kernels"][f"{key}_ns"] for run in runs], "ns")


def _cycles(runs: Sequence[Measures]) -> Iterator[Line]:
    """They are never set against another run's times: a simulator has no clock rate."""
    for key, (label, shape) in _CYCLES.items():
        values = [run["cycles"] and run["cycles"][key] for run in runs]
        if any(value is not None for value in values):
            cells = [Cell(UNKNOWN if v is None else format(v, shape), v) for v in values]
            yield Line(label, cells)


def _classes(runs: Sequence[Measures]) -> Iterator[Line]:
    def cell(row: Row) -> Cell:
        share = "" if row["percent"] is None else f" ({row['percent']:.0f}%)"
        share = share.replace("(0%", "(<1%")
        text = "none" if row["count"] == 0 else quantity(row["total_ns"], "ns") + share
        return Cell(text, row["total_ns"])

    for name, title in CLASS_TITLES.items():
        yield Line(title, [cell(run["classes"][name]) for run in runs])


def _copies(runs: Sequence[Measures]) -> Iterator[Line]:
    copies = [{row["direction"] or UNKNOWN: row for row in run["copies"]} for run in runs]
    for direction in sorted({direction for some in copies for direction in some}):
        rates = [some.get(direction, {}).get("bytes_per_s") for some in copies]
        cells = [
            Cell(quantity(rate, "byte/s") if direction in some else "none seen", rate)
            for rate, some in zip(rates, copies, strict=True)
        ]
        yield Line(direction.replace("_", " ").capitalize(), cells)


def _metric_titles(runs: Sequence[Measures]) -> dict[str, str]:
    return {**_METRICS, **{n: n for run in runs for n in run["metrics"] if n not in _METRICS}}


def _coverage(metric: Row | None) -> str | None:
    """If it was counted on only some of the run's launches."""
    some, every = (metric["counted_launches"], metric["launches"]) if metric else (None, None)
    is_partial = some is not None and every is not None and some < every
    return f"{some:,} of {every:,} launches" if is_partial else None


def _metrics(runs: Sequence[Measures]) -> Iterator[Line]:
    def cell(row: Row | None) -> Cell:
        if row is None:
            return Cell(UNKNOWN)
        text, part = quantity(row["value"], row["unit"]), _coverage(row)
        return Cell(f"{text} ({part})" if part else text, row["value"])

    for name, title in _metric_titles(runs).items():
        yield Line(title, [cell(run["metrics"].get(name)) for run in runs])


def sections(shown: Sequence[Column]) -> dict[str, list[Line]]:
    runs = [column.run for column in shown]
    makers = {
        "Run": _about,
        "Latency": _latencies,
        "Kernels": _kernels,
        "Cycles": _cycles,
        "Time by class": _classes,
        "Copy bandwidth": _copies,
        "Common metrics": _metrics,
    }
    return {title: lines for title, make in makers.items() if (lines := list(make(runs)))}


def is_known(line: Line) -> bool:
    return any(cell.text != UNKNOWN for cell in line.cells)


def sources(shown: Sequence[Column]) -> dict[str, list[Source]]:
    """For each metric that some column has. Two sources may not mean the same thing."""
    found = {}
    for name, title in _metric_titles([column.run for column in shown]).items():
        users: dict[tuple[str, str, str], list[str]] = {}
        for column in shown:
            if row := column.run["metrics"].get(name):
                key = (row["formula"] or "", ", ".join(row["counters"]), row["note"] or "")
                users.setdefault(key, []).append(column.letter)
        if users:
            found[title] = [Source(", ".join(letters), *key) for key, letters in users.items()]
    return found


def cautions(shown: Sequence[Column]) -> Iterator[str]:
    """What each column lacks, or why its times are not like the others'."""
    for letter, _, run in shown:
        for timing, meaning in _TIMINGS.items():
            if timing == "host" and run["cycles"]:
                meaning = "its kernels were timed by the host"
            if timing in (run["timing"] or ""):
                yield f"{letter}: {meaning}."
        if simulator_ns := run["cycles"] and run["cycles"]["simulator_ns"]:
            yield (
                f"{letter}: its simulated kernels have cycles and no times. The simulator ran for "
                f"{duration(simulator_ns)}, which only Process includes."
            )
        if run["cycles"] and run["cycles"]["is_cut"]:
            yield f"{letter}: it is only the end of its run, so its cycles are not all there."
        if run["kernels"]["source"] is None:
            yield f"{letter}: it has no kernels."
        if untimed := run["kernels"]["untimed"]:
            yield f"{letter}: {counted(untimed, 'kernel')} with no duration, and so in no time."
        if left_out := run["kernels"]["left_out"]:
            launches = counted(left_out, "counted launch", "counted launches")
            rest = "Process and Energy include counting"
            yield f"{letter}: its GPU times leave out {launches}; {rest}."
        if scale := run["scale"]:
            yield f"{letter}: it was sampled, so its totals are estimates: {scale:.3g} × the seen."
        if run["paused_ns"]:
            how_long = duration(run["paused_ns"])
            yield f"{letter}: recording was paused for {how_long}, which its GPU times leave out."
        if run["span"] and not run["span"]["count"]:
            yield f"{letter}: it has no finished span named {run['span']['name']}."
        for state, how in _SPANS_LEFT_OUT.items():
            if number := run["span"] and run["span"][state]:
                spans = f"{counted(number, 'span')} named {run['span']['name']}"
                yield f"{letter}: the median leaves out {spans} that {how}."
        for part in dict.fromkeys(filter(None, map(_coverage, run["metrics"].values()))):
            yield f"{letter}: metrics counted on {part} do not stand for the whole run."
        for loss in abridged(run["losses"]):
            amount = "" if loss["count"] is None else f"{loss['count']:,} "
            yield f"{letter} lost: {amount}{loss['reason']}: {loss['detail']}"
