"""The lines and tables of a summary that are estimates, for a sampled run."""

from collections.abc import Iterator

from rich.console import Group
from rich.text import Text

from warpforge._analysis.summary import Summary
from warpforge._cli.summary_cells import MOST_LINES, line, span_name, table
from warpforge._cli.terminal import counted, duration, plain


def devices(summary: Summary) -> Iterator[Text]:
    names = {device["device"]: device["name"] for device in summary["devices"]}
    gpus = summary["estimates"]["devices"]
    for gpu in gpus[:MOST_LINES]:
        yield line(
            f"GPU {gpu['device']} ({names.get(gpu['device']) or 'unknown'}): ",
            plain(f"busy ~{gpu['busy_share']:.0%}", "green"),
            f" of {duration(gpu['represented_ns'])}",
        )
    if shares := sorted(gpu["busy_share"] for gpu in gpus[MOST_LINES:]):
        yield line(
            f"{counted(len(shares), 'more GPU')}: busy ~{shares[0]:.0%} to ~{shares[-1]:.0%}"
        )


def about(nanoseconds: int | None) -> str:
    return "-" if nanoseconds is None else f"~{duration(nanoseconds)}"


def roughly(count: int) -> str:
    return f"~{round(count, 3 - len(str(count))):,}"


def kernels(summary: Summary, rows: int) -> Iterator[Group]:
    seen = {(kernel["name"], kernel["backend"]): kernel for kernel in summary["kernels"]}
    every = summary["estimates"]["kernels"]
    if found := [row for row in every if row["backend"] not in ("cpu", "vortex")]:
        total = sum(kernel["total_ns"] or 0 for kernel in found)
        lines = [
            [
                kernel["name"] or "(name lost)",
                f"{seen[kernel['name'], kernel['backend']]['count']:,}",
                duration(seen[kernel["name"], kernel["backend"]]["mean_ns"]),
                roughly(kernel["count"]),
                about(kernel["total_ns"]),
                f"{kernel['total_ns'] / total:.1%}" if kernel["total_ns"] else "-",
            ]
            for kernel in found[:rows]
        ]
        title = f"{roughly(sum(row['count'] for row in found))} GPU kernels, {about(total)}"
        footer = "~ marks an estimate for the whole run"
        if rest := found[rows:]:
            rest_ns = sum(kernel["total_ns"] or 0 for kernel in rest)
            footer = f"and {len(rest)} more: {about(rest_ns)}; {footer}"
        yield table([title, "seen", "mean", "count", "total", "share"], lines, footer)


def spans(summary: Summary, rows: int) -> Group:
    estimates = {row["name"]: row for row in summary["estimates"]["spans"]}
    found = summary["spans"]
    lines = [
        [
            span_name(span),
            f"{span['spans']:,}",
            duration(span["host_ns"]),
            f"{estimate['whole_spans']:,}",
            duration(estimate["mean_gpu_ns"]),
            about(estimate["gpu_ns"]),
        ]
        for span in found[:rows]
        for estimate in [estimates[span["name"]]]
    ]
    footer = f"and {len(found) - rows} more" if len(found) > rows else ""
    return table(["Spans", "count", "host", "all seen", "GPU each", "GPU"], lines, footer)
