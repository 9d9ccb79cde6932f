"""A comparison's figures and outcome in words, for every form of output."""

from warpforge._analysis.changes.budgets import Spending
from warpforge._analysis.changes.changes import Change, Verdict
from warpforge._analysis.changes.gate import Result
from warpforge._analysis.changes.problems import Problem
from warpforge._cli.terminal import counted, duration

_MEASURES = {"time": "time", "gpu_time": "GPU time", "launches": "launches", "cycles": "cycles"}
_OF_COUNTS = {Verdict.slower: "more", Verdict.faster: "fewer"}


def amount(value: float | None, measure: str) -> str:
    if value is None:
        return "-"
    if measure == "cycles":
        return f"{value:,.0f}"
    return f"{value:,.1f}".removesuffix(".0") if measure == "launches" else duration(round(value))


def percent(fraction: float | None) -> str:
    if fraction is None:
        return "-"
    if fraction >= 9:
        return f"{fraction + 1:,.0f}×" if fraction < 9999 else "∞"
    return f"{round(100 * fraction, 1) or 0.0:+.{int(abs(fraction) < 0.9995)}f}%"


def interval(change: Change) -> str:
    if change.measure == "cycles" and change.low is not None:
        return "exact"
    return "" if change.low is None else f"{percent(change.low)} to {percent(change.high)}"


def verdict(change: Change) -> str:
    is_count = change.measure == "launches"
    return _OF_COUNTS.get(change.verdict, change.verdict) if is_count else change.verdict


def measure(row: Change | Spending) -> str:
    return _MEASURES[row.measure] + ("" if row.per in ("span", "run") else f"/{row.per}")


def title(change: Change) -> str:
    """The shape comes first, as it is the end of a long name that gets cut."""
    name = change.short_name
    if change.kind == "span":
        return f"span {name}"
    if change.members and change.kind == "total":
        more = f" and {len(change.members) - 2:,} more" * (len(change.members) > 2)
        return f"{name}: {', '.join(change.members[:2])}{more}"
    if change.members:
        name += f" and {len(change.members) - 1:,} like it"
    return f"{name} ({change.shape})" if change.shape else name


def sentence(change: Change) -> str:
    ends = (amount(value, change.measure) for value in (change.before, change.after))
    words = f"{verdict(change)}: {measure(change)} went from {' to '.join(ends)}"
    if change.change is not None:
        words += f", {percent(change.change)} ({interval(change)})"
    return f"{words}; the threshold is {100 * change.threshold:g}%"


def spent(row: Spending) -> str:
    value, limit = (amount(number, row.measure) for number in (row.value, row.limit))
    return f"{measure(row)} is {value}, {'over' if row.broken else 'within'} its budget of {limit}"


def trouble(problem: Problem) -> str:
    if problem.allowed:
        return f"{problem.message} (allowed)"
    if problem.reason == "budget":
        return f"{problem.message}: mend its pattern, or give it optional = true"
    return f"{problem.message}. To judge it even so: --allow {problem.reason}"


def headline(result: Result) -> str:
    problems = sum(not problem.allowed for problem in result.problems)
    failures = len({(change.kind, change.name) for change in result.changes if change.fails})
    broken = sum(row.broken for row in result.budgets)
    doubts = sum(change.is_doubtful for change in result.changes)
    reasons = [
        problems and "cannot be judged",
        failures and counted(failures, "regression"),
        broken and counted(broken, "broken budget"),
    ]
    if any(reasons):
        words = ", ".join(reason for reason in reasons if reason)
    elif doubts:
        words = f"inconclusive, as noise hides the answer for {counted(doubts, 'figure')}"
    elif result.verdict is Verdict.inconclusive:
        words = "inconclusive, as nothing was checked"
    elif result.changes:
        words = f"{result.verdict}, with no regression over {100 * result.settings.threshold:g}%"
    else:
        words = "within budget"
    return f"{'Passed' if result.passed else 'Failed'}: {words}"


def scope(result: Result) -> str:
    if not result.baselines:
        return f"{result.trace}, with no baseline"
    many = len(result.baselines) > 1
    against = counted(len(result.baselines), "baseline") if many else result.baselines[0]
    gated = {(c.kind, c.name) for c in result.changes if c.gated}
    parts = [f"{result.trace} against {against}"]
    if result.steps:
        parts.append(f"per step ({' and '.join(map(str, result.steps[:2]))} after warm-up)")
    for kind in ("kernel", "span"):
        if every := len({c.name for c in result.changes if c.kind == kind}):
            parts.append(f"{sum(k == kind for k, _ in gated):,} of {counted(every, kind)} gated")
    return ", ".join(parts)


def worth_showing(result: Result) -> list[Change]:
    """What fails, then the totals, what is in doubt, and what explains them."""
    least = result.settings.min_share

    said = {
        (c.name, c.verdict, c.gated) for c in result.changes if c.kind == "kernel" and not c.shape
    }

    def place(change: Change) -> int | None:
        if change.shape and (change.name, change.verdict, change.gated) in said:
            return None
        if change.fails:
            return 0
        if change.kind == "total":
            return 1 if change.gated else None
        if change.is_doubtful:
            return 2
        is_news = change.verdict not in (Verdict.same, Verdict.inconclusive)
        return 3 if is_news and (change.gated or (change.share or 0) >= least) else None

    places = [(place(change), change) for change in result.changes]
    return [c for wanted in range(4) for found, c in places if found == wanted]
