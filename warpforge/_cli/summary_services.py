"""The words of a summary about counting, pauses and the samples of devices."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from warpforge._analysis import clock_words, coverage_words
from warpforge._analysis.summary import Summary
from warpforge._cli.terminal import counted, duration, plain, size
from warpforge._store.clocks import Offset

Row = dict[str, Any]
# These losses take nothing from the timeline, and each of their details has its own remedy.
SERVICE_LOSSES = {
    "counters_forbidden": "Counters are forbidden",
    "counters_busy": "Counters are busy",
    "counters_unavailable": "Counters are unavailable",
    "uncounted_launches": "Launches not counted",
    "replay_overlap": "Results may have changed",
    "dropped_samples": "Samples dropped",
}
_MOST_DETAILS = 3


def _energy(joules: float) -> str:
    unit, scale = next(u for u in (("MJ", 1e6), ("kJ", 1e3), ("J", 0)) if abs(joules) >= u[1])
    value = joules / (scale or 1)
    return f"{value:,.{0 if value >= 99.95 else 1}f} {unit}"


def _levels(row: Row) -> Iterator[str]:
    if row["mean_power_watts"] is not None:
        yield f"{row['mean_power_watts']:.0f} W (peak {row['peak_power_watts']:.0f})"
    if row["energy_joules"] is not None:
        yield _energy(row["energy_joules"])
    if row["min_clock_hz"] is not None:
        ends = dict.fromkeys(f"{row[f'{end}_clock_hz'] / 1e9:.2f}" for end in ("min", "max"))
        yield f"{'-'.join(ends)} GHz"
    peaks = []
    if row["peak_temperature_celsius"] is not None:
        peaks.append(f"{row['peak_temperature_celsius']:.0f} °C")
    if row["peak_memory_bytes"] is not None:
        peaks.append(size(round(row["peak_memory_bytes"])))
    if peaks:
        yield f"up to {' and '.join(peaks)}"


def _activity(row: Row) -> Iterator[str]:
    for key, label in (("compute", "SMs"), ("tensor", "tensor cores")):
        if (percent := row[f"{key}_active_percent"]) is not None:
            yield f"{label} {percent:.0f}% active"
    rates = ((way, row[f"dram_{way}_bytes_per_s"]) for way in ("read", "write"))
    if known := [f"{way}s {size(round(rate))}/s" for way, rate in rates if rate is not None]:
        yield f"DRAM {', '.join(known)}"


def _throttling(row: Row) -> Text:
    if not row["throttle_reasons"]:
        return plain("" if row["throttled_ns"] is None else "not throttled")
    reasons = ", ".join(each["reason"].replace("_", " ") for each in row["throttle_reasons"])
    how_long = f" for {duration(row['throttled_ns'])}" if row["throttled_ns"] else " when sampled"
    return plain(f"throttled{how_long} ({reasons})", "yellow")


def sampled_devices(devices: list[Row], most: int) -> Iterator[Text]:
    for row in devices[:most]:
        parts = (plain(", ".join(_levels(row))), _throttling(row), plain(", ".join(_activity(row))))
        if said := plain("; ").join(filter(None, parts)):
            yield Text.assemble(f"GPU {row['device']}: ", said)
    if rest := devices[most:]:
        throttled = sum(bool(row["throttle_reasons"]) for row in rest)
        how_many = f", {throttled} throttled" * bool(throttled)
        yield plain(f"{counted(len(rest), 'more GPU')} sampled{how_many}: --json lists them")


def left_out(summary: Summary) -> Iterator[Text]:
    """What the times do not cover."""
    rows = summary["coverage"]
    if not summary["part"]:
        yield from map(plain, coverage_words.sampling(rows))
        yield from map(plain, coverage_words.expiry(rows, summary["losses"]))
    elif rows or summary["partial_spans"]:
        yield plain("The run has gaps. Totals for a part of it are as seen, and not scaled.")
    yield from (plain(words, "yellow") for words in coverage_words.attachment(rows))
    if pauses := summary["pauses"]:
        longest = max(pauses, key=lambda row: row["paused_ns"])
        how_long = f"{duration(longest['paused_ns'])} ({counted(longest['count'], 'pause')})"
        if len(pauses) > 1:
            how_long = f"up to {how_long} in each of {len(pauses)} processes"
        yield plain(f"Recording was paused for {how_long}, which is not idle time.")
    if counting := summary["counted"]:
        launches = counted(counting["launches"], "counted launch", "counted launches")
        replay_ns = counting["replay_ns"]
        replays = f", and {duration(replay_ns)} spent on counting" if replay_ns else ""
        yield plain(f"Times leave out {launches}{replays}.")


def clocks(summary: Summary) -> Iterator[Text]:
    return map(plain, clock_words.sentences([Offset(**row) for row in summary["clocks"]]))


def pointers(summary: Summary) -> Iterator[Text]:
    if summary["has_kernel_counters"]:
        yield plain("`warpforge roofline TRACE` says what bounds each counted kernel.", "dim")
    if summary["samples"]:
        yield plain("`warpforge inspect TRACE [KERNEL]` shows the hot lines and stalls.", "dim")


def service_loss(loss: Row) -> Iterator[Text]:
    title, details = SERVICE_LOSSES[loss["reason"]], loss["details"]
    for row in details[:_MOST_DETAILS]:
        amount = f" ({row['count']:,})" if row["count"] else ""
        yield plain(f"{title}{amount}: {row['detail'] or loss['reason']}", "yellow")
    if rest := details[_MOST_DETAILS:]:
        yield plain(f"{title}: {len(rest)} more, which `losses` lists", "yellow")
