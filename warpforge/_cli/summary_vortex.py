"""The words of a summary about Vortex: its configuration, cycles and failures."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from warpforge._analysis.summary import Summary
from warpforge._analysis.vortex import configuration
from warpforge._cli.summary_cells import MOST_LINES, Row, table
from warpforge._cli.terminal import counted, duration, plain, size


def whole(number: float | None) -> str:
    return "-" if number is None else f"{number:,.0f}"


def share(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.0%}"


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def device_words(device: Row) -> str:
    return f"Vortex on {device['driver'] or 'an unknown driver'}: {configuration(device)}"


def simulator_words(summary: Summary) -> str | None:
    kernels = summary["vortex"]["kernels"] if summary["vortex"] else []
    if not (times := [row["wall_ns"] or 0 for row in kernels if row["timing"] == "simulated"]):
        return None
    return (
        f"The simulator ran for {duration(sum(times))}. That is part of the host's times, "
        "and never GPU time."
    ) + " This trace is only the end of its run." * bool(summary["vortex"]["is_cut"])


def devices(summary: Summary) -> Iterator[Text]:
    if not (found := summary["vortex"]):
        return
    for device in found["devices"][:MOST_LINES]:
        yield plain(device_words(device))
    if words := simulator_words(summary):
        yield plain(words, "dim")
    if (made := found["allocations"])["count"]:
        words = f"{counted(made['count'], 'allocation')} of {size(made['size_bytes'])} in all"
        yield plain(words + f", {made['not_freed']:,} not freed" * bool(made["not_freed"]))


def kernels(summary: Summary, rows: int) -> Iterator[RenderableType]:
    if not (every := summary["vortex"] and summary["vortex"]["kernels"]):
        return
    cycles, launches = (sum(row[key] or 0 for row in every) for key in ("cycles", "launches"))
    ratios = {"idle": "idle_share", "L1 hits": "dcache_hit_rate"}
    ratios = {title: key for title, key in ratios.items() if any(r[key] is not None for r in every)}
    are_several = len({row["device"] for row in every}) > 1
    lines = [
        [
            (row["name"] or "(name lost)") + f" (device {row['device']})" * are_several,
            whole(row["launches"]),
            whole(row["cycles"]),
            f"{row['cycles'] / cycles:.1%}" if row["cycles"] else "-",
            ratio(row["ipc"]),
            *(share(row[key]) for key in ratios.values()),
        ]
        for row in every[:rows]
    ]
    rest = [row["cycles"] or 0 for row in every[rows:]]
    footer = f"and {len(rest)} more: {counted(sum(rest), 'cycle')}" * bool(rest)
    kind = "simulated" if all(row["timing"] == "simulated" for row in every) else "Vortex"
    title = f"{counted(launches, f'{kind} kernel')}, {counted(cycles, 'cycle')}"
    yield table([title, "count", "cycles", "share", "IPC", *ratios], lines, footer)


def failures(summary: Summary) -> Iterator[str]:
    rows = summary["vortex"]["failures"] if summary["vortex"] else []
    for row in rows[:MOST_LINES]:
        what = " of ".join(filter(None, [f"vortex.{row['action']}", row["kernel_name"]]))
        times = f" {row['count']:,} times" * (row["count"] > 1)
        reason = (row["message"] or "").partition("\n")[0][:300]
        yield f"{what} failed{times} with error {row['result']}: {reason}"
    if rest := rows[MOST_LINES:]:
        yield f"and {sum(row['count'] for row in rest):,} more, which `runtime_calls` lists"
