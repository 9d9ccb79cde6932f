"""A summary, laid out to fit one screen."""

import collections
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.text import Text

from warpforge._analysis.summary import Summary
from warpforge._cli import summary_estimates as estimated
from warpforge._cli import summary_findings as explained
from warpforge._cli import summary_services as services
from warpforge._cli import summary_vortex as vortex
from warpforge._cli.inspect_samples import source_place
from warpforge._cli.summary_cells import MOST_LINES, Row, line, span_name, table
from warpforge._cli.summary_heading import heading
from warpforge._cli.terminal import counted, duration, plain, size

_MOST_RUN_COUNTERS = 12
_CUDA_ERRORS = {
    2: "out of memory",
    700: "illegal address",
    701: "launch out of resources",
    702: "launch timed out",
    710: "device-side assert",
    715: "illegal instruction",
    716: "misaligned address",
    719: "launch failed",
}


def _devices(devices: list[Row]) -> Iterator[Text]:
    gpus = [device for device in devices if device["duration_ns"]]
    for gpu in gpus[:MOST_LINES]:
        busy = gpu["busy_ns"] / gpu["duration_ns"]
        yield line(
            f"GPU {gpu['device']} ({gpu['name'] or 'unknown'}): ",
            plain(f"busy {duration(gpu['busy_ns'])} ({busy:.0%})", "green"),
            f", idle {duration(gpu['idle_ns'])} ({1 - busy:.0%})",
        )
    if rest := gpus[MOST_LINES:]:
        shares = sorted(gpu["busy_ns"] / gpu["duration_ns"] for gpu in rest)
        yield line(f"{counted(len(rest), 'more GPU')}: busy {shares[0]:.0%} to {shares[-1]:.0%}")


def _is_only_counted(kernel: Row) -> bool:
    return kernel["total_ns"] is None and kernel["serialized_mean_ns"] is not None


def _kernel_cells(kernel: Row, total_ns: int) -> list[str]:
    mean = duration(kernel["mean_ns"])
    if _is_only_counted(kernel):
        mean = f"*{duration(kernel['serialized_mean_ns'])}"
    share = f"{kernel['total_ns'] / total_ns:.1%}" if kernel["total_ns"] else "-"
    name = (kernel["name"] or "(name lost)") + f" ({kernel['counted']:,} counted)" * bool(
        kernel["counted"]
    )
    return [name, f"{kernel['count']:,}", mean, duration(kernel["total_ns"]), share]


def _kernels(kernels: list[Row], rows: int) -> Iterator[RenderableType]:
    groups = collections.defaultdict[str, list[Row]](list)
    for kernel in sorted(kernels, key=lambda kernel: kernel["backend"] == "cpu"):
        groups["CPU" if kernel["backend"] == "cpu" else "GPU"].append(kernel)
    for where, group in groups.items():
        total = sum(kernel["total_ns"] or 0 for kernel in group)
        count = sum(kernel["count"] for kernel in group)
        timed = any(kernel["total_ns"] is not None for kernel in group)
        shown, rest = group[: rows // len(groups)], group[rows // len(groups) :]
        lines = [_kernel_cells(kernel, total) for kernel in shown]
        rest_ns = sum(kernel["total_ns"] or 0 for kernel in rest)
        footer = f"and {len(rest)} more: {duration(rest_ns if timed else None)}" if rest else ""
        if only_counted := sum(map(_is_only_counted, rest)):
            footer += f", without {only_counted} whose launches were all counted"
        title = f"{counted(count, where + ' kernel')}, {duration(total if timed else None)}"
        if not timed and all(map(_is_only_counted, group)):
            title = counted(count, where + " kernel")
        yield table([title, "count", "mean", "total", "share"], lines, footer)
        if any(map(_is_only_counted, shown)):
            yield plain(
                "* Serialised: every launch was counted, so its time is of a run alone.", "dim"
            )


def _salted(kernels: list[Row]) -> Iterator[Group]:
    salted = [(kernel["name"], kernel["salted"]) for kernel in kernels if kernel["salted"]]
    lines = [
        [
            name or "(name lost)",
            runs["salt"],
            f"{runs['count']:,}",
            duration(runs["raw_ns"]),
            duration(runs["corrected_ns"]),
        ]
        for name, runs in salted[:MOST_LINES]
    ]
    if lines:
        more = f"and {len(salted) - len(lines)} more; " * (len(salted) > len(lines))
        footer = f"{more}`warpforge inspect TRACE KERNEL` looks inside one"
        yield table(["Salted kernels", "salt", "count", "raw", "corrected"], lines, footer)


def _refused(refusals: list[Row]) -> Iterator[Group]:
    names: dict[str, list[str]] = {}
    for row in refusals:
        names.setdefault(row["reason"] or "no reason is known", []).append(row["name"] or "?")
    lines = [
        plain(f"{each[0][:60]}{f' and {len(each) - 1} more' * (len(each) > 1)}: {reason[:300]}")
        for reason, each in list(names.items())[:MOST_LINES]
    ]
    if len(names) > len(lines):
        lines.append(plain("`salt_refusals` has the others", "dim"))
    if lines:
        yield Group("", plain("Not salted", "bold"), *lines)


def _totals(summary: Summary, rows: int) -> Iterator[Group]:
    """Where there are launches, the totals only repeat them."""
    if summary["kernels"]:
        return
    if counters := summary["run_counters"][:_MOST_RUN_COUNTERS]:
        lines = [[row["name"], _quantity(row["value"], row["unit"])] for row in counters]
        more = len(summary["run_counters"]) - len(counters)
        yield table(["The whole run", "value"], lines, f"and {more} more" * bool(more))
    for kind in dict.fromkeys(row["kind"] for row in summary["totals"]):
        group = [row for row in summary["totals"] if row["kind"] == kind]
        lines = [
            [
                row["name"] or "(no name)",
                "-" if row["count"] is None else f"{row['count']:,}",
                duration(row["total_ns"]),
            ]
            for row in group[:rows]
        ]
        footer = f"and {len(group) - rows} more" * (len(group) > rows)
        yield table(
            [f"Totals by {(kind or 'name').replace('_', ' ')}", "count", "total"], lines, footer
        )


def _quantity(value: float, unit: str | None) -> str:
    if unit in ("ns", "byte"):
        return (duration if unit == "ns" else size)(round(value))
    return f"{value:.3g}{'' if unit in (None, '%') else ' '}{unit or ''}".replace("e+", "e")


def _hot_place(row: Row) -> str:
    place = source_place(row) if row["line"] else "(no line information)"
    return "  ".join(filter(None, [row["name"], place, " ".join((row["line_text"] or "").split())]))


def _samples(samples: list[Row], hot_lines: list[Row]) -> Group:
    """By instruction where a profiler disassembled them, and otherwise by source line."""
    total = sum(row["count"] for row in samples)
    places = [(row["instruction"] or "(unknown)", row["count"]) for row in samples]
    if not any(row["instruction"] for row in samples):
        places = [(_hot_place(row), row["samples"]) for row in hot_lines]
    lines = [
        [place, f"{count:,}", f"{count / (total or 1):.1%}"] for place, count in places[:MOST_LINES]
    ]
    return table([counted(total, "PC sample"), "count", "share"], lines)


def _spans(summary: Summary, rows: int) -> Group:
    spans, has_gaps = summary["spans"], bool(summary["partial_spans"])
    on_vortex = summary["vortex"]["spans"] if summary["vortex"] else []
    cycles = {row["name"]: row["cycles"] for row in on_vortex}
    has_gpu = not cycles or any(span["gpu_ns"] for span in spans)
    if not has_gpu:
        spans = sorted(spans, key=lambda span: -(cycles.get(span["name"]) or 0))
    lines = [
        [
            span_name(span),
            f"{span['spans']:,}",
            f"{span['kernels']:,}",
            duration(span["host_ns"]),
            *[duration(span["gpu_ns"])] * has_gpu,
            *[vortex.whole(cycles.get(span["name"]))] * bool(cycles),
        ]
        for span in spans[:rows]
    ]
    footer = f"and {len(spans) - rows} more" if len(spans) > rows else ""
    titles = ["Spans", "count", "kernels", "host", *["GPU" + " seen" * has_gaps] * has_gpu]
    return table(titles + ["cycles"] * bool(cycles), lines, footer)


def _copies(copies: list[Row], title: str) -> Group:
    lines = [
        [
            (copy["direction"] or "unknown").replace("_", " "),
            f"{copy['count']:,}",
            size(copy["size_bytes"]),
            size(copy["pageable_bytes"]) if copy["pageable_bytes"] else "-",
            duration(copy["total_ns"]),
        ]
        for copy in copies
    ]
    return table([title, "count", "size", "pageable", "total"], lines)


def process_name(summary: Summary, key: int) -> str:
    ranks = [row["rank"] for row in summary["processes"] if row["process_id"] == key]
    return f"Process {key}" + "".join(f" (rank {rank})" for rank in ranks if rank is not None)


def _trouble(summary: Summary) -> Iterator[Text]:
    if summary["no_kernels"]:
        yield plain(f"No kernels: {summary['no_kernels']}.", "yellow")
    for call in summary["failed_calls"][:2]:
        kind = "CUDA error" if (call["name"] or "cu").startswith("cu") else "status"
        meaning = f" ({_CUDA_ERRORS[call['result']]})" if call["result"] in _CUDA_ERRORS else ""
        yield plain(f"{call['name']} failed with {kind} {call['result']}{meaning}", "red")
    yield from (plain(words, "red") for words in vortex.failures(summary))
    for row in summary["unconfirmed"][:MOST_LINES]:
        where = f" in span {row['span_name']}" if row["span_name"] else ""
        launches = counted(row["count"], "unconfirmed launch", "unconfirmed launches")
        who = process_name(summary, row["process_id"])
        yield plain(f"{who} has {launches}; the oldest is {row['oldest']}{where}", "yellow")
    if rest := summary["unconfirmed"][MOST_LINES:]:
        yield plain(f"and so have {counted(len(rest), 'more process', 'more processes')}", "yellow")
    for loss in summary["losses"]:
        if loss["reason"] in services.SERVICE_LOSSES:
            yield from services.service_loss(loss)
            continue
        amount = "" if loss["count"] is None else f" {loss['count']:,}{'+' * loss['more_unknown']}"
        again = f" (and {loss['occasions'] - 1} more)" if loss["occasions"] > 1 else ""
        yield plain(f"Lost:{amount} {loss['reason']}: {loss['detail']}{again}", "yellow")
    if not summary["losses"]:
        yield plain("Nothing was lost.", "green")


def summary_view(summary: Summary, title: str, rows: int) -> RenderableType:
    """`rows` is how many kernel names to show."""
    parts: list[RenderableType] = [*heading(summary, title), *explained.findings(summary)]
    is_estimated = bool(summary["estimates"])
    if not summary["judged"]["is_serialized"]:
        parts += estimated.devices(summary) if is_estimated else _devices(summary["devices"])
    parts += vortex.devices(summary)
    parts += explained.time_lines(summary)
    parts += services.sampled_devices(summary["device_samples"], MOST_LINES)
    parts += services.left_out(summary)
    parts += services.clocks(summary)
    if is_estimated:
        parts += estimated.kernels(summary, rows)
    as_seen = [row for row in summary["kernels"] if row["backend"] == "cpu" or not is_estimated]
    parts += vortex.kernels(summary, rows)
    parts += _kernels([row for row in as_seen if not row["is_simulated"]], rows)
    parts += _salted(summary["kernels"])
    parts += _refused(summary["salt_refusals"])
    parts += _totals(summary, rows)
    if summary["samples"]:
        parts.append(_samples(summary["samples"], summary["hot_lines"]))
    if summary["spans"] and is_estimated:
        parts.append(estimated.spans(summary, min(rows, 5)))
    elif summary["spans"]:
        parts.append(_spans(summary, min(rows, 5)))
    if summary["copies"]:
        parts.append(_copies(summary["copies"], "Copies" + " seen" * is_estimated))
    return Constrain(Group(*parts, "", *_trouble(summary), *services.pointers(summary)), 110)


def next_query(summary: Summary) -> str | None:
    """The SQL that is most worth running next."""
    if summary["unconfirmed"]:
        return "from unconfirmed_launches"
    if summary["vortex"] and summary["vortex"]["kernels"]:
        return "select name, core, cycles, ipc from vortex_cores order by cycles desc limit 10"
    if summary["vortex"]:
        return "from runtime_calls"
    if summary["counted"]:
        return "select short_name, duration_ns, timing from kernels order by 2 desc limit 10"
    if summary["kernels"] and summary["estimates"]:
        return "select short_name, estimated_count, estimated_ns from kernel_totals order by 3 desc"
    if summary["kernels"]:
        return "select short_name, duration_ns from kernels order by 2 desc limit 10"
    if summary["coverage"]:
        return "from observation"
    if summary["pauses"]:
        return "from pauses"
    filled = "totals" if summary["totals"] or summary["run_counters"] else "imports"
    return f"from {filled}" if summary["imports"] else None
