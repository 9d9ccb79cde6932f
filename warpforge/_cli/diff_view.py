"""A diff on the terminal, in about a screen."""

import collections
import os
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from warpforge._analysis.changes.changes import Change, Verdict
from warpforge._analysis.changes.details import Detail
from warpforge._analysis.changes.difference import Difference
from warpforge._cli import check_words as words
from warpforge._cli.check_view import rendered, shortened, table, verdict_cell
from warpforge._cli.terminal import console, counted, duration, plain, size

_MOST_KERNELS, _MOST_SPANS, _MOST_DETAILED, _MOST_DETAILS = 10, 5, 4, 5


def _is_news(change: Change) -> bool:
    if change.verdict is Verdict.inconclusive:
        moved, is_sure = abs(change.change or 0), (change.low or 0) * (change.high or 0) > 0
        return moved > (change.threshold if is_sure else max(change.threshold, 0.3))
    return change.verdict is not Verdict.same


def _effect(change: Change) -> str:
    if change.measure == "cycles" and change.per != "launch":
        return f"{(change.after or 0) - (change.before or 0):+,.0f}"
    if change.effect_ns is None:
        return ""
    return ("+" if change.effect_ns >= 0 else "-") + duration(abs(round(change.effect_ns)))


def _row(change: Change, found: Difference, launches: Change | None) -> list[Text]:
    name = words.title(change).removeprefix("span " * (change.kind == "span"))
    if change.kind != "kernel" or change.per == "launch" or change.measure == "cycles":
        name += f", {words.measure(change)}"
    if launches:
        ends = (words.amount(value, "launches") for value in (launches.before, launches.after))
        name += f", {' → '.join(ends)} launches"
    before, after = (
        words.amount(value or None if change.change is None else value, change.measure)
        for value in (change.before, change.after)
    )
    numbers = [_effect(change), before, after, words.percent(change.change)]
    interval = plain(words.interval(change), "dim")
    return [verdict_cell(change), *map(plain, numbers), interval, plain(name)]


def _section(title: str, chosen: list[Change], found: Difference) -> Iterator[RenderableType]:
    tallies = {c.name: c for c in found.changes if (c.kind, c.measure) == ("kernel", "launches")}
    rows = [_row(c, found, tallies.get(c.name) if c.kind == "kernel" else None) for c in chosen]
    header = ["Verdict", "Effect", "A", "B", "Change", "Interval", title]
    if console().width < 110:
        header, rows = [*header[:2], header[4], title], [[*r[:2], r[4], r[-1]] for r in rows]
    if any(sources := [os.path.basename(found.source(change) or "") for change in chosen]):
        header.insert(-1, "Source")
        for row, source in zip(rows, sources, strict=True):
            row.insert(-1, plain(shortened(source, 24)))
    if rows:
        yield ""
        yield table(header, rows)


def _news(found: Difference, kind: str) -> list[Change]:
    """One row for each name: a kernel's shape where the kernel as a whole hides it, and the first
    of a span's measures that is sure."""
    chosen: dict[str, Change] = {}
    rows = [c for c in found.changes if c.kind == kind and _is_news(c)]
    for change in sorted(rows, key=lambda c: (c.verdict is Verdict.inconclusive, bool(c.shape))):
        if kind == "span" or change.measure != "launches":
            chosen.setdefault(change.name, change)
    for change in rows:
        chosen.setdefault(change.name, change)
    return sorted(chosen.values(), key=lambda change: -abs(change.effect_ns or 0))


def _value(value: float, unit: str | None) -> str:
    if unit in ("byte", "ns") and 0 <= value < 1e18:
        return (size if unit == "byte" else duration)(round(value))
    number = f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
    return number + ("%" if unit == "%" else "")


def _details(found: Difference) -> Iterator[RenderableType]:
    """Counters come last, since the common metrics are made of them."""
    changed = collections.defaultdict[str, list[Detail]](list)
    for row in found.details:
        least = 0 if row.kind == "resource" else found.threshold
        if row.change is None or abs(row.change) > least:
            changed[row.kernel].append(row)
    titles = {change.name: change.short_name for change in found.changes}
    order = ("resource", "salt_phase", "metric", "counter")
    if changed:
        yield ""
    for kernel in list(changed)[:_MOST_DETAILED]:
        rows = sorted(changed[kernel], key=lambda r: (order.index(r.kind), -abs(r.change or 1)))
        said = [
            (f"{row.name} cycles" if row.kind == "salt_phase" else shortened(row.name, 60))
            + f" {_value(row.before, row.unit)} → {_value(row.after, row.unit)}"
            for row in rows[:_MOST_DETAILS]
        ]
        said += [f"{len(rows) - _MOST_DETAILS:,} more"] * (len(rows) > _MOST_DETAILS)
        title = plain(shortened(titles[kernel], 50), "bold")
        yield Text.assemble(title, plain(f": {', '.join(said)}"))
    if (rest := len(changed) - _MOST_DETAILED) > 0:
        yield plain(f"and such differences in {counted(rest, 'more kernel')}", "dim")


def _parts(found: Difference) -> Iterator[RenderableType]:
    scope = [f"A is {found.before}, and B is {found.after}", found.part]
    if found.steps:
        scope.append(f"per step ({found.steps[0]:,} and {found.steps[1]:,} after warm-up)")
    yield plain("; ".join(filter(None, scope)), "dim")
    totals = [c for c in found.changes if c.kind == "total" and c.gated and not c.members]
    yield from _section("Whole", totals, found)
    rest = []
    for kind, most in (("kernel", _MOST_KERNELS), ("span", _MOST_SPANS)):
        news = _news(found, kind)
        yield from _section(kind.title(), news[:most], found)
        every = len({change.name for change in found.changes if change.kind == kind})
        rest += [f"{len(news):,} of {counted(every, kind)}"] * (every > 0)
    yield from _details(found)
    yield ""
    if rest:
        moved = f"{' and '.join(rest)} moved by over {100 * found.threshold:g}%"
        yield plain(f"{moved}. --json has every one.", "dim")
    for note in found.notes:
        yield plain(f"Note: {note}", "yellow")


def text(found: Difference) -> str:
    return rendered(_parts(found))
