"""Compares simulated kernels by their cycles, which repeat exactly and need no model of noise."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from warpforge._analysis.changes.changes import Change, Subject, Verdict
from warpforge._analysis.changes.kernels import NEW_WORK
from warpforge._analysis.changes.problems import LEAST_IN_COMMON, Problem, Side, unrelated
from warpforge._analysis.changes.settings import Settings
from warpforge._analysis.changes.simulated import Cell, Row, Simulated
from warpforge._analysis.quantities import counted

ALL = "simulated kernels"
_ROUNDING = 1e-9
Sides = Sequence[Sequence[Cell]]  # The judged run's cells, and then each baseline's.


def _change(subject: Subject, values: Sequence[float]) -> Change:
    after, before = values[0], statistics.median(values[1:])
    if not (before and after):
        verdict = Verdict.appeared if after else Verdict.vanished if before else Verdict.same
        return Change(**vars(subject), verdict=verdict, before=before or None, after=after or None)
    change, limit = after / before - 1, subject.threshold + _ROUNDING
    is_faster = before / after - 1 > limit
    verdict = Verdict.slower if change > limit else Verdict.faster if is_faster else Verdict.same
    found = Change(**vars(subject), verdict=verdict, before=before, after=after)
    return dataclasses.replace(found, change=change, low=change, high=change)


def _sums(sides: Sides, field: str) -> list[float]:
    return [sum(getattr(cell, field) for cell in cells) for cells in sides]


def _grouped(sides: Sides, field: str) -> dict[str, list[list[Cell]]]:
    groups = defaultdict[str, list[list[Cell]]](lambda: [[] for _ in sides])
    for place, cells in enumerate(sides):
        for cell in cells:
            groups[getattr(cell, field)][place].append(cell)
    return groups


def _of_kernel(subject: Subject, sides: Sides) -> Iterator[Change]:
    """The first is of its summed cycles, which are not gated if it is launched more or less."""
    tally = dataclasses.replace(subject, measure="launches", gated=False)
    launches = _change(tally, _sums(sides, "launches"))
    is_alike = launches.verdict is Verdict.same
    yield _change(dataclasses.replace(subject, gated=is_alike), _sums(sides, "cycles"))
    if is_recounted := abs(launches.change or 0) > _ROUNDING:
        yield launches
    shapes = _grouped(sides, "shape")
    for shape, own in shapes.items() if len(shapes) > 1 or is_recounted else ():
        pairs = list(zip(_sums(own, "cycles"), _sums(own, "counted"), strict=True))
        if pairs[0][1] and any(count for _, count in pairs[1:]):
            each = [cycles / count for cycles, count in pairs if count]
            yield _change(dataclasses.replace(subject, per="launch", shape=shape), each)


def _only(sides: Sides, names: Container[str]) -> Sides:
    return [[cell for cell in cells if cell.name in names] for cells in sides]


def _share(part: Sides, sides: Sides) -> float:
    pairs = zip(_sums(part, "cycles"), _sums(sides, "cycles"), strict=True)
    return max(own / (whole or 1) for own, whole in pairs)


def _summed(subject: Subject, sides: Sides) -> Change:
    change = _change(subject, _sums(sides, "cycles"))
    is_new = change.verdict is Verdict.appeared
    return dataclasses.replace(change, verdict=Verdict.slower) if is_new else change


def _new_work(moved: Sequence[Change], sides: Sides, settings: Settings) -> Change:
    """Work that moved between kernels, as by renaming or fusing, is judged as one."""
    part = _only(sides, {change.name for change in moved})
    grown = [change for change in moved if (change.after or 0) > (change.before or 0)]
    limit, share = grown[0].threshold if grown else settings.threshold, _share(part, sides)
    subject = Subject("total", NEW_WORK, NEW_WORK, "cycles", "run", limit, share)
    members = tuple(change.short_name for change in grown)
    gated = share >= settings.min_share
    return _summed(dataclasses.replace(subject, gated=gated, members=members), part)


def _changes(sides: Sides, settings: Settings) -> Iterator[Change]:
    each = list[Change]()
    for name, own in _grouped(sides, "name").items():
        short_name = next(cell.short_name for cells in own for cell in cells)
        limit = settings.own_threshold(name, short_name)
        limit = settings.threshold if limit is None else limit
        subject = Subject("kernel", name, short_name, "cycles", "run", limit, _share(own, sides))
        each += _of_kernel(subject, own)
    each.sort(key=lambda change: -abs((change.after or 0) - (change.before or 0)))
    total = Subject("total", ALL, ALL, "cycles", "run", settings.threshold, 1.0)
    # A kernel that was given more room must not fail the build by way of the sum.
    if any(summed := _only(sides, {c.name for c in each if c.threshold <= settings.threshold})):
        yield _summed(total, summed)
    limit = settings.threshold if settings.launch_threshold is None else settings.launch_threshold
    tally = dataclasses.replace(total, measure="launches", threshold=limit)
    yield _change(tally, _sums(sides, "launches"))
    if moved := [change for change in each if change.measure == "cycles" and not change.gated]:
        yield _new_work(moved, sides, settings)
    yield from each


def _stretched(cells: Sequence[Cell], steps: int, wanted: int) -> list[Cell]:
    """As if the run had gone on for `wanted` steps."""
    scale = (wanted - 1) / (steps - 1)
    return [
        cell._replace(
            launches=cell.launches * scale, counted=cell.counted * scale, cycles=cell.cycles * scale
        )
        if cell.repeats
        else cell
        for cell in cells
    ]


def _differences(ours: Sequence[Row], theirs: Sequence[Row]) -> Iterator[tuple[str, str]]:
    for key in ours[0] if ours and theirs else ():
        old, new = (" and ".join(str(row[key]) for row in rows) for rows in (theirs, ours))
        if old != new:
            yield key, f"{key} from {old} to {new}"


def _of_devices(
    judged: Side, ours: Simulated, baseline: Side, theirs: Simulated, notes: list[str]
) -> Iterator[Problem]:
    changed = dict(_differences(ours.devices, theirs.devices))
    if changed.pop("build", None) and not changed:
        notes.append(f"{judged.path} and {baseline.path} ran on different builds of the simulator")
    if changed:
        words = f"the device of {judged.path} is not configured as that of {baseline.path}"
        yield Problem("other-gpu", f"{words}: {', '.join(changed.values())}")


def failures(judged: Side, baselines: Sequence[Side], settings: Settings) -> Iterator[Problem]:
    """One that each baseline has too, as in a test that expects it, is only said."""
    for row in judged.failed_launches:
        if settings.ignores(row["name"]):
            continue
        is_known = bool(baselines) and all(
            any(
                (old["name"], old["result"]) == (row["name"], row["result"])
                and old["count"] >= row["count"]
                for old in side.failed_launches
            )
            for side in baselines
        )
        launches = counted(row["count"], "launch", "launches")
        words = f"{launches} of {row['name'] or 'a kernel'} failed in {judged.path}"
        words += ", as in its baseline" * is_known
        reason = (row["message"] or f"error {row['result']}").partition("\n")[0][:300].rstrip(".")
        yield Problem("failed", f"{words}: {reason}", is_known)


def compared(
    judged: Side,
    baselines: Sequence[Side],
    skipped_tests: Sequence[str],
    settings: Settings,
    problems: list[Problem],
    notes: list[str],
) -> list[Change]:
    ours, others = judged.simulated, [(s, s.simulated) for s in baselines if s.simulated]
    for side in baselines:
        has_kernels = all(one.simulated or one.reader.source for one in (judged, side))
        if has_kernels and (ours is None) != (side.simulated is None):
            words = f"only one of {judged.path} and {side.path} has simulated kernels"
            problems.append(Problem("other-gpu", f"{words}, and cycles are not times"))
        elif has_kernels and (judged.reader.source is None) != (side.reader.source is None):
            words = f"only one of {judged.path} and {side.path} ran kernels on a real GPU too"
            problems.append(Problem("other-gpu", words))
    if ours is None or not others:
        return []
    sides = []
    for side, simulated in [(judged, ours), *others]:
        cells = simulated.cells(skipped_tests)
        cells = [cell for cell in cells if not settings.ignores(cell.name, cell.short_name)]
        if lacking := int(sum(cell.launches - cell.counted for cell in cells)):
            words = f"{side.path} has no cycles for {counted(lacking, 'launch', 'launches')}"
            problems.append(Problem("losses", words))
        if simulated.steps != ours.steps and min(simulated.steps, ours.steps) > 1:
            cells = _stretched(cells, simulated.steps, ours.steps)
            notes.append(f"{side.path} is scaled from {simulated.steps:,} steps to {ours.steps:,}")
        elif simulated.steps != ours.steps:
            steps = f"{counted(simulated.steps, 'step')} and {judged.path} has {ours.steps:,}"
            notes.append(f"{side.path} has {steps}, so their cycles were compared as wholes")
        problems += _of_devices(judged, ours, side, simulated, notes)
        sides.append(cells)
    if not any(sides):
        problems.append(Problem("empty", "no simulated kernel is left to compare"))
        return []
    wholes = _sums(sides, "cycles")[1:]
    if max(wholes) - min(wholes) > _ROUNDING * max(wholes):
        notes.append("the baselines differ in their cycles, so their median counts")
    names = [{cell.name for cell in cells} for cells in sides]
    common = _only(sides, names[0] & set[str]().union(*names[1:]))
    shared_tests = judged.reader.tests.intersection(*(s.reader.whole_tests for s in baselines))
    if _share(common, sides) < LEAST_IN_COMMON and not shared_tests and not judged.reader.source:
        problems.append(unrelated(judged, others[0][0]))
    return list(_changes(sides, settings))
