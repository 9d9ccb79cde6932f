"""Judges a trace against baselines and budgets."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from warpforge._analysis.changes import cycles
from warpforge._analysis.changes import problems as troubles
from warpforge._analysis.changes.budgets import Spending, spending
from warpforge._analysis.changes.changes import Change, Verdict
from warpforge._analysis.changes.kernels import Kernels
from warpforge._analysis.changes.names import fits
from warpforge._analysis.changes.problems import Problem, Side
from warpforge._analysis.changes.reading import Plan, common_plan
from warpforge._analysis.changes.runs import WARM_UP, Run
from warpforge._analysis.changes.settings import Budget, Settings
from warpforge._analysis.changes.spans import STEP, span_changes, step_changes


@dataclass(frozen=True)
class Result:
    trace: str
    baselines: Sequence[str]
    settings: Settings
    steps: Sequence[int] | None  # That were compared, of the trace and then of each baseline.
    changes: Sequence[Change]
    budgets: Sequence[Spending]
    problems: Sequence[Problem]
    notes: Sequence[str]

    @property
    def verdict(self) -> Verdict:
        if any(not problem.allowed and problem.reason != "budget" for problem in self.problems):
            return Verdict.inconclusive
        if any(change.fails for change in self.changes) or any(b.broken for b in self.budgets):
            return Verdict.slower
        is_unchecked = not self.budgets and not any(change.gated for change in self.changes)
        is_blocked = not all(problem.allowed for problem in self.problems)
        if is_unchecked or is_blocked or any(change.is_doubtful for change in self.changes):
            return Verdict.inconclusive
        is_faster = any(c.gated and c.verdict is Verdict.faster for c in self.changes)
        return Verdict.faster if is_faster else Verdict.same

    @property
    def passed(self) -> bool:
        failing = (Verdict.slower, Verdict.inconclusive)[: 1 + self.settings.strict]
        return self.verdict not in failing and all(problem.allowed for problem in self.problems)

    def as_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "verdict": self.verdict,
            "trace": self.trace,
            "baselines": self.baselines,
            "threshold": self.settings.threshold,
            "steps": self.steps,
            "problems": list(map(vars, self.problems)),
            "budgets": list(map(vars, self.budgets)),
            "changes": list(map(vars, self.changes)),
            "notes": self.notes,
        }


def compare_runs(runs: Sequence[Run], settings: Settings) -> tuple[list[Change], float]:
    """The first run against the others: the changes by their effect, and the share in common."""
    kernels = Kernels(runs, settings)
    whole = kernels.whole_ns
    changes = [
        *kernels.changes(),
        *(c for c in step_changes(runs, settings, whole) if not settings.ignores(c.name)),
        *span_changes(runs, settings, whole),
    ]
    changes.sort(key=lambda c: (c.kind != "total", c.kind != "total" and -abs(c.effect_ns or 0)))
    return changes, kernels.common_share


def _distinct(baselines: Sequence[Side], notes: list[str]) -> Iterator[Side]:
    """Copies would pass for runs that do not vary."""
    for place, side in enumerate(baselines):
        twins = (one for one in baselines[:place] if side.identity.is_same_run(one.identity))
        if twin := next(twins, None):
            notes.append(f"{side.path} is the same run as {twin.path}, and counts once")
        else:
            yield side


def _idle_patterns(runs: Sequence[Run], changes: Sequence[Change], settings: Settings) -> list[str]:
    names = {name for run in runs for s in run.shapes for name in (s.name, s.short_name)}
    names.update(*(run.spans.names for run in runs), *((c.name, c.short_name) for c in changes))
    patterns = [pattern for pattern in settings.thresholds if not fits(pattern, *names)]
    return [f"the threshold for {pattern!r} matches no kernel or span" for pattern in patterns]


def _untimed(side: Side, run: Run) -> Iterator[Problem]:
    if side.reader.source and not run.time_ns.any():
        yield Problem("empty", f"{side.path} has no kernel with a time to compare")


def _is_a_host_time_of(change: Change, names: set[str]) -> bool:
    """A step's name has an N for each number."""
    names = names | {re.sub("[0-9]+", "N", name) for name in names}
    return change.kind != "kernel" and change.measure == "time" and change.name in names


def _compared(
    sides: Sequence[Side], settings: Settings, problems: list[Problem], notes: list[str]
) -> tuple[list[int] | None, list[Change]]:
    readers = [side.reader for side in sides]
    plan = common_plan(readers, settings)
    problems += troubles.of_gaps(sides, by_steps=plan.by_steps)
    exact = cycles.compared(sides[0], sides[1:], plan.skipped_tests, settings, problems, notes)
    if lacking := [test for test in plan.skipped_tests if not settings.ignores(test)]:
        notes.append(f"tests left out, as some run lacks, skipped or failed them: {len(lacking):,}")
    if any(side.simulated and not side.reader.source for side in sides):
        notes += _idle_patterns([], exact, settings)
        return None, exact
    runs = [reader.read(plan) for reader in readers]
    for side, run in zip(sides, runs, strict=True):
        problems += _untimed(side, run)
        aside = run.cells.time_ns[run.cells.block == WARM_UP].sum()
        if plan.by_steps and not side.has_gaps and aside > 2 * run.per_launch.top.sum():
            notes.append(f"most of {side.path} is set-up or warm-up, which is not compared")
    changes, in_common = compare_runs(runs, settings)
    left_out = set(plan.skipped_tests)
    changes = [dataclasses.replace(c, gated=False) if c.name in left_out else c for c in changes]
    # Every program has a `step`, but a test that both have is one workload, whatever it runs.
    shared_tests = readers[0].tests.intersection(*(reader.whole_tests for reader in readers))
    if all(run.time_ns.any() for run in runs):
        if not any(change.kind == "kernel" for change in changes):
            problems.append(Problem("empty", "`ignore` leaves no kernel to compare"))
        elif in_common < troubles.LEAST_IN_COMMON and not shared_tests:
            problems.append(troubles.unrelated(sides[0], sides[1]))
    if not plan.by_steps and any(reader.step_count > 1 for reader in readers):
        notes.append("only some of the runs have steps, so they were compared as wholes")
    has_more = any(c.fails and (c.kind, c.measure) == ("total", "launches") for c in changes)
    if has_more and not plan.by_steps and not shared_tests:
        notes.append("if it only ran for longer, put a span named `step` around the loop's body")
    if simulated := [side.simulated for side in sides if side.simulated]:
        held = {STEP, *(name for one in simulated for name in one.spans)}
        changes = exact + [
            dataclasses.replace(c, gated=False) if _is_a_host_time_of(c, held) else c
            for c in changes
        ]
        notes.append("the times of steps, and of spans that wait for a simulator, are not gated")
    notes += _idle_patterns(runs, changes, settings)
    return [int(run.units.sum()) for run in runs] if plan.by_steps else None, changes


def _alone(side: Side) -> Run:
    return side.reader.read(Plan(by_steps=side.reader.step_count > 1))


def _spent(side: Side, budget: Budget) -> tuple[list[Spending], Problem | None]:
    limits, found, why = dict(budget.limits), list[Spending](), " after warm-up"
    if side.simulated and side.simulated.holds(budget):
        found += side.simulated.spending(budget)
        why = " but simulated work, which has no time and takes max_cycles"
        if budget.kind == "span":
            limits.pop("time", None)
    if side.reader.source or not side.simulated:
        found += spending(_alone(side), dataclasses.replace(budget, limits=limits))
    if not (unmet := budget.limits.keys() - {row.measure for row in found}):
        return found, None
    why = " that has simulated cycles" if unmet == {"cycles"} else why
    words = f"the budget for {budget.kind} {budget.pattern!r} matches nothing{why}"
    return found, Problem("budget", words, budget.optional)


def judge(judged: Side, given: Sequence[Side], settings: Settings) -> Result:
    notes, changes, budgets = list[str](), list[Change](), list[Spending]()
    baselines, steps = list(_distinct(given, notes)), None
    problems = [problem for side in (judged, *baselines) for problem in side.problems]
    problems += troubles.between(judged, baselines)
    problems += cycles.failures(judged, baselines, settings)
    if usable := [side for side in baselines if side.reader.source or side.simulated] or baselines:
        notes += troubles.caveats(judged, usable)
        steps, changes = _compared([judged, *usable], settings, problems, notes)
    else:
        problems += _untimed(judged, _alone(judged))
        problems += troubles.of_gaps([judged], by_steps=judged.reader.step_count > 1)
        if not settings.budget:
            notes.append("nothing was compared: give a --baseline, or budgets in pyproject.toml")
    for budget in settings.budget:
        found, problem = _spent(judged, budget)
        budgets += found
        problems += [problem] if problem else []
    problems = [
        dataclasses.replace(problem, allowed=problem.allowed or problem.reason in settings.allow)
        for problem in dict.fromkeys(problems)
    ]
    paths = [side.path for side in baselines]
    return Result(judged.path, paths, settings, steps, changes, budgets, problems, notes)
