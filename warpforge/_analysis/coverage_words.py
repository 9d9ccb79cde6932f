"""Sentences about `coverage`: sampling, expiry, and a collector that stayed attached."""

import collections
from collections.abc import Iterator

from warpforge._analysis.estimates import Row, is_sampled
from warpforge._analysis.quantities import counted, duration

_FEW_WINDOWS, _MOST_REASONS = 5, 2


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _shorter_windows(row: Row) -> str:
    """Advice that would have given this run some ten windows."""
    window_ms = int(row["represented_ns"] * row["sampled_share"] / 10 / 1e6)
    if window_ms < 10:
        return "record so short a run without --sample, or with a larger share and --sample-window"
    rounded = int(str(window_ms)[0]) * 10 ** (len(str(window_ms)) - 1)
    return f"give --sample-window {rounded}ms, or a larger share"


def no_window(rows: list[Row]) -> str | None:
    """Why there are no kernels, if sampling is why."""
    sampled = [row for row in rows if is_sampled(row)]
    if not sampled:
        return None
    row = max(sampled, key=lambda row: (row["window_count"], row["represented_ns"]))
    if row["window_count"]:
        return f"none was launched in its {counted(row['window_count'], 'sampled window')}"
    return (
        f"--sample opens one window of {duration(row['window_ns'])} in every "
        f"{duration(row['period_ns'])}, and none fell in the {duration(row['represented_ns'])} "
        f"for which the GPU was in use: {_shorter_windows(row)}"
    )


def sampling(rows: list[Row]) -> Iterator[str]:
    sampled = [row for row in rows if is_sampled(row)]
    if not (seen := [row for row in sampled if row["window_count"]]):
        return
    row = max(seen, key=lambda row: row["represented_ns"])
    words = (
        f"Sampled at {_percent(row['sampled_share'])}: {counted(row['window_count'], 'window')} "
        f"saw {duration(row['observed_ns'])} of {duration(row['represented_ns'])}"
    )
    yield words + f" (the longest of {len(sampled):,} processes)" * (len(sampled) > 1) + "."
    if all(each["scaled_by"] for each in seen):
        yield f"Totals are scaled by the count of `{row['scaled_by'][:60]}` spans."
    else:
        yield (
            "Totals are scaled by time. Windows slow a launch-bound program, whose totals may "
            "then be a third too low."
        )
    if missed := len(sampled) - len(seen):
        yield f"No window fell in {missed:,} of the processes, so no total has their work."
    if row["window_count"] < _FEW_WINDOWS:
        yield f"So few windows may not be typical: {_shorter_windows(row)}."


def expiry(rows: list[Row], losses: list[Row]) -> Iterator[str]:
    """What a dump leaves out is no loss."""
    if expired := [row["expired_ns"] for row in rows if row["expired_ns"]]:
        how_long = duration(max(expired))
        if len(expired) > 1:
            how_long = f"up to {how_long} of each of {len(expired):,} processes"
        is_ring = any(loss["reason"] == "expired" for loss in losses)
        who = "The ring has dropped" if is_ring else "This dump leaves out"
        yield f"{who} {how_long}, which is neither idle time nor in any total."


def attachment(rows: list[Row]) -> Iterator[str]:
    reasons = collections.Counter(row["stays_attached"] for row in rows if row["stays_attached"])
    for reason, count in reasons.most_common(_MOST_REASONS):
        where = f" in {counted(count, 'process', 'processes')}" * (len(rows) > 1)
        yield f"CUPTI stayed attached between windows{where}, at some cost: {reason[:200]}."
    if rest := max(len(reasons) - _MOST_REASONS, 0):
        yield f"`steering` has {counted(rest, 'more reason')}."
