"""The words of a summary about findings, idle time, steps and requests."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from warpforge._analysis.findings import Place
from warpforge._analysis.roofline.figures import amount
from warpforge._analysis.summary import Summary
from warpforge._cli.terminal import counted, duration, plain

Row = dict[str, Any]
_MOST_IN_FULL, _MOST_LINES, _INDENT = 3, 3, 3
_MUCH_IDLE = 0.25
_LEAST_KNOWN = 0.05  # Of the kernels' time. With FLOPs for less, their rate is not the model's.
_CAUSES = {
    "host": "host late",
    "sync": "syncs",
    "copy": "blocking copies",
    "gc": "garbage collection",
    "input": "input",
    "allocation": "allocation",
    "stream": "other streams",
    "queued": "gaps between kernels",
    "no_request": "no request",
}
_PARTS = {"waiting": "waiting", "host": "on the host", "gpu": "on the GPU"}
_JUDGED = {
    "steps": "after warm-up",
    "requests": "after the first request",
    "run": "after start-up",
    "part": "in the part chosen",
}


@dataclass(frozen=True)
class _Hanging:
    """A paragraph beside a label. A table would pad its lines with spaces."""

    label: Text
    text: Text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        for number, line in enumerate(self.text.wrap(console, options.max_width - _INDENT)):
            label = Text() if number else self.label
            line.rstrip()
            yield Text.assemble(label, " " * (_INDENT - len(label)), line)


def _details(finding: Row) -> Iterator[Text]:
    yield from (plain(line) for line in finding["evidence"])
    place = Place(**finding["place"] or {})
    if place.file and str(place) not in " ".join([finding["title"], *finding["evidence"]]):
        yield plain(f"Most at {place.in_words()}")
    if place.module:
        yield plain(f"In module {place.module}")
    yield Text.assemble(plain("Try: ", "cyan"), plain(finding["advice"]))


def _is_bare_pytorch(summary: Summary) -> bool:
    is_pytorch = any("elementwise_kernel" in (row["name"] or "") for row in summary["kernels"])
    has_operators = any((row["name"] or "").startswith("aten::") for row in summary["spans"])
    is_amd = any(row["backend"] == "amd" for row in summary["kernels"])  # `--torch` does nothing.
    return is_pytorch and not has_operators and not summary["imports"] and not is_amd


def _unexplained(summary: Summary) -> str | None:
    """Much idle time that no rule accounts for."""
    causes, of = summary["idle_causes"], summary["judged"]["of"]
    idle = [row for row in causes if row["cause"] != "no_request"]
    if (share := sum(row["share"] for row in idle)) < _MUCH_IDLE:
        return None
    words = f"the GPU is idle {share:.0%} of the time {_JUDGED[of]}"
    if idle[0]["cause"] == "unknown":
        return f"{words}, and the trace lacks the launch calls that would say why"
    if idle[0]["cause"] == "stream":
        return f"{words}, mostly while launched work waits for another stream, GPU or program"
    if of == "run" and summary["steps"]:
        return f"{words}. It takes GPU work in more steps to tell a fault from set-up"
    if of == "run":
        return f"{words}. To tell a fault from set-up, use `--torch` or a span around each step"
    return f"{words}, for no cause that recurs. `idle_gaps` lists the gaps"


def none_found(summary: Summary) -> str:
    judged = summary["judged"]
    if judged["is_serialized"]:
        return (
            "No findings: to count, the profiler ran every kernel one at a time. Kernels' times "
            "are of runs alone, and idle time, overlap and host times are not the program's: for "
            "those, record it without counters."
        )
    if judged["lacks_requests"] and judged["of"] != "requests":
        return (
            "No findings: the GPU mostly sits through long silences, as a server's does between "
            "requests. If this is none, record it with `--torch`, or with a span around each step."
        )
    if judged["lacks_requests"]:
        return "No findings: the GPU mostly waits for requests. `--span NAME` judges those alone."
    if judged["is_too_short"] and any(row["is_simulated"] for row in summary["kernels"]):
        return "No findings: they judge time on a real GPU, and these kernels were simulated."
    if judged["is_too_short"]:
        return "No findings: there is too little timed GPU work to judge."
    if words := _unexplained(summary):
        return f"No findings, but {words}."
    return f"No findings: no known fault costs 5% of the time {_JUDGED[judged['of']]}."


def is_healthy(summary: Summary) -> bool:
    """Whether a lack of findings is good news."""
    judged = summary["judged"]
    if judged["is_too_short"] or judged["is_serialized"]:
        return False
    return judged["lacks_requests"] or not _unexplained(summary)


def sampling(summary: Summary) -> str | None:
    if not summary["judged"]["is_sample"]:
        return None
    return (
        "Findings, idle causes, FLOPs and requests are from a sample of "
        f"{duration(summary['judged']['duration_ns'])}; --exact takes it all."
    )


def findings(summary: Summary) -> Iterator[RenderableType]:
    if summary["part"]:
        yield plain(f"Only {summary['part']}", "yellow")
    if not summary["time_split"]:
        return
    if summary["findings"]:
        yield ""
    elif summary["judged"]["is_serialized"]:
        yield plain(none_found(summary), "yellow")
    else:
        yield plain(none_found(summary), "green" if is_healthy(summary) else "dim")
    for number, finding in enumerate(summary["findings"], 1):
        yield _Hanging(plain(f"{number}.", "bold yellow"), plain(f"{finding['title']}.", "bold"))
        if number <= _MOST_IN_FULL:
            yield from (_Hanging(Text(), line) for line in _details(finding))
    has_lines = any(row["place"] and row["place"]["file"] for row in summary["findings"])
    if summary["findings"] and not has_lines and _is_bare_pytorch(summary):
        yield plain("`warpforge run --torch` adds operators and source lines.", "dim")
    if words := sampling(summary):
        yield plain(words, "dim")
    yield ""


def _split(rows: list[Row]) -> Iterator[Text]:
    whole_ns = sum(row["duration_ns"] for row in rows)
    parts = {"compute": "compute_ns", "communication": "communication_ns", "copies": "copy_ns"}
    shares = {name: sum(row[key] for row in rows) / (whole_ns or 1) for name, key in parts.items()}
    if max(shares["communication"], shares["copies"]) >= 0.005:
        shares["idle"] = 1 - sum(shares.values())
        said = (f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.005)
        yield plain(f"Split: {', '.join(said)}")


def _idle(summary: Summary) -> Iterator[Text]:
    judged, causes = summary["judged"], summary["idle_causes"]
    if judged["is_too_short"]:
        return
    said = ", ".join(
        f"{_CAUSES.get(row['cause'], row['cause'])} {row['share']:.0%}"
        for row in causes[:4]
        if row["share"] >= 0.005
    )
    idle = sum(row["share"] for row in causes)
    yield plain(f"Idle {idle:.0%} {_JUDGED[judged['of']]}" + f": {said}" * bool(said))


def _steps(processes: list[Row]) -> Iterator[Text]:
    if not (timed := [row for row in processes if row["median_ns"] is not None]):
        return
    slowest = max(timed, key=lambda row: row["median_ns"])
    words = f"{counted(slowest['count'], 'step')} ({slowest['warm_up']:,} of warm-up): "
    if slowest["unseen"]:
        words = f"{words[:-2]}; of {slowest['count'] - slowest['unseen']:,} with GPU times: "
    words += f"median {duration(slowest['median_ns'])}, longest {duration(slowest['longest_ns'])}"
    if slowest["outliers"]:
        words += f"; {counted(slowest['outliers'], 'outlier')}"
    yield plain(words + f" (the slowest of {len(timed)} processes)" * (len(timed) > 1))
    unseen_ns = max(row["longest_unseen_ns"] or 0 for row in processes)
    if unseen_ns > max(row["longest_ns"] for row in timed):
        yield plain(f"The longest step fell in a gap, and took {duration(unseen_ns)} on the host.")


def _utilization(rows: list[Row]) -> Iterator[Text]:
    if not (timed := [row for row in rows if row["flop_per_s"]]):
        return
    if (known := sum(row["known_share"] or 0 for row in timed) / len(timed)) < _LEAST_KNOWN:
        return
    words = amount(sum(row["flop_per_s"] for row in timed) / len(timed), "FLOP/s")
    words += " on each GPU" * (len(timed) > 1)
    if all(row["utilization"] is not None for row in timed):
        share = sum(row["utilization"] for row in timed) / len(timed)
        words += f", {share:.{0 if share >= 0.1 else 1}%} of the peak ({timed[0]['peak_source']})"
    yield plain(f"Model FLOPs: {words}; they are known for {known:.0%} of the kernels' time")


def _requests(names: list[Row]) -> Iterator[Text]:
    for row in names[:_MOST_LINES]:
        words = f"{counted(row['requests'], 'request')} `{(row['name'] or '')[:60]}`: "
        words += f"p50 {duration(row['p50_ns'])}, p99 {duration(row['p99_ns'])}"
        for most in row["slow"][:1]:
            words += f"; slow ones spend {duration(most['extra_ns'])} more {_PARTS[most['part']]}"
        yield plain(words)
    if rest := names[_MOST_LINES:]:
        yield plain(f"and {counted(len(rest), 'more name')} in `request_latency`", "dim")


def time_lines(summary: Summary) -> Iterator[Text]:
    if summary["time_split"] and not summary["judged"]["is_serialized"]:
        yield from _split(summary["time_split"])
        yield from _idle(summary)
    yield from _steps(summary["steps"])
    yield from _utilization(summary["flop_utilization"])
    yield from _requests(summary["requests"])
