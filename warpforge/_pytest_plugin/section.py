"""The plugin's section of pytest's closing summary."""

import shlex
from collections.abc import Iterator
from typing import Any

from warpforge._analysis.quantities import counted, duration

Row = dict[str, Any]
_MOST_TESTS = 15


def printable(text: str) -> str:
    """A CI runner obeys `##[` anywhere in a line."""
    text = text.replace("##[", "#\\x23[")
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _cells(row: Row) -> list[str]:
    cycles = "-" if row.get("cycles") is None else f"{row['cycles']:,}"
    figures = [duration(row["gpu_ns"]), cycles, f"{row['kernels']:,}"]
    if row["name"] is None:
        return [*figures, "", "", "(fixtures)" if row["in_fixture"] else "(outside any test)"]
    budget = f"{row['budget']}: {row['verdict']}" if row["budget"] else ""
    return [*figures, row["outcome"] or "unfinished", budget, printable(row["name"])]


def _table(rows: list[Row]) -> Iterator[str]:
    table = [["GPU time", "Cycles", "Kernels", "Outcome", "Budget", "Test"], *map(_cells, rows)]
    if not any(row["budget"] for row in rows):
        table = [cells[:4] + cells[5:] for cells in table]
    if all(row.get("cycles") is None for row in rows):
        table = [cells[:1] + cells[2:] for cells in table]
    numbers = table[0].index("Outcome")
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        padded = (
            cell.rjust(width) if place < numbers else cell.ljust(width)
            for place, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        yield "  ".join(padded).rstrip()


def _stands_out(row: Row) -> bool:
    missed = row["verdict"] not in (None, "kept") and row["outcome"] != "skipped"
    return missed or row["outcome"] is None


def lines(session: dict[str, Any], trace: str, *, verbose: bool) -> Iterator[str]:
    tests = [row for row in session["rows"] if row["name"] is not None]
    outside = [row for row in session["rows"] if row["name"] is None]
    shown, busy, idle = [], 0, 0
    for place, row in enumerate(tests):
        has_work = row["kernels"] or row["gpu_ns"] is not None
        if _stands_out(row) or (has_work and (verbose or place < _MOST_TESTS)):
            shown.append(row)
        elif has_work:
            busy += 1
        else:
            idle += 1
    if shown or outside:
        yield from _table(shown + sorted(outside, key=lambda row: not row["in_fixture"]))
    if busy:
        yield f"{counted(busy, 'more test')} took less GPU time; -v lists them."
    if idle:
        yield f"No GPU work was recorded in {counted(idle, 'other test' if shown else 'test')}."
    for loss in session["losses"]:
        count = "" if loss["count"] is None else f" ({loss['count']:,})"
        yield printable(f"Lost: {loss['reason']}{count}: {loss['detail']}")
    yield f"Next: `{printable(shlex.join(['warpforge', 'summary', trace]))}`"
