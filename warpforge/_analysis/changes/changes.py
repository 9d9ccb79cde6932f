"""One compared figure, and its verdict."""

import dataclasses
import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from warpforge._analysis.changes.estimate import Estimate, Floats

# The chance of a false alarm in a whole check, if every figure sat exactly on its threshold.
LEVEL = 0.05
# The host may lose so much to a garbage collection, an import, a cold cache or another process.
HICCUP_NS = 10e6


class Verdict(enum.StrEnum):
    same = "same"
    faster = "faster"
    slower = "slower"
    inconclusive = "inconclusive"
    appeared = "appeared"
    vanished = "vanished"


@dataclass(frozen=True)
class Subject:
    kind: str  # `total`, `kernel` or `span`.
    name: str
    short_name: str
    measure: str  # `time`, `gpu_time`, `launches` or `cycles`.
    per: str  # `step`, `run`, `launch` or `span`.
    threshold: float
    share: float | None = None  # Of the whole, in the run where it is greater.
    gated: bool = True
    shape: str | None = None
    baseline_name: str | None = None  # Where that is another.
    members: tuple[str, ...] = ()  # The kernels, if it stands for several.


@dataclass(frozen=True)
class Change(Subject):
    """Times are in nanoseconds. `change`, `low` and `high` are fractions of `before`."""

    verdict: Verdict = Verdict.same
    before: float | None = None
    after: float | None = None
    change: float | None = None
    low: float | None = None
    high: float | None = None
    effect_ns: float | None = None  # On a step, or on the run.

    @property
    def fails(self) -> bool:
        return self.gated and self.verdict is Verdict.slower

    @property
    def is_doubtful(self) -> bool:
        """A host's time can seldom be shown to be the same, so there it has to look slower."""
        if not self.gated or self.verdict is not Verdict.inconclusive:
            return False
        if self.change is None or self.high is None or self.change > self.threshold:
            return True
        is_host_time = self.measure == "time" and self.kind != "kernel"
        return self.high > self.threshold and not is_host_time


def _known(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _verdict(row: Sequence[float]) -> Verdict:
    before, after, change, low, high, untrimmed, limit = row
    if math.isnan(change):
        if (before > 0) == (after > 0):
            return Verdict.inconclusive if before > 0 else Verdict.same
        return Verdict.appeared if after > 0 else Verdict.vanished
    if low > limit:
        return Verdict.slower
    if high < -limit:
        return Verdict.faster
    # What was trimmed as odd may be a slowdown that comes now and then.
    is_within = max(high, untrimmed, -change) <= limit
    return Verdict.same if is_within else Verdict.inconclusive


def judged(
    subjects: Sequence[Subject], found: Estimate, chances: Floats, times: Floats | None = None
) -> list[Change]:
    """A claim of a change is held to its part of `LEVEL`, in `chances`. To claim that nothing
    changed needs no such care. `times` is how often each figure counts in a step or run."""
    limits = np.log1p([subject.threshold for subject in subjects]) + 1e-9
    bounds = found.bounds(np.where(np.abs(found.change) > limits, chances, LEVEL))
    ends = np.expm1(np.minimum([found.change, *bounds], 30))
    effects = np.nan_to_num(found.after) - np.nan_to_num(found.before)
    effects *= np.nan if times is None else times
    columns = (found.before, found.after, found.change, *bounds, found.untrimmed, limits)
    return [
        Change(
            **vars(subject),
            verdict=_verdict(row),
            before=_known(row[0]),
            after=_known(row[1]),
            change=_known(change),
            low=_known(low),
            high=_known(high),
            effect_ns=_known(effect),
        )
        for subject, row, (change, low, high), effect in zip(
            subjects, np.transpose(columns).tolist(), ends.T.tolist(), effects.tolist(), strict=True
        )
    ]


def unless_a_hiccup(row: Change, seen: float, once_ns: float = HICCUP_NS) -> Change:
    """For a time on the host that was `seen` so often. `once_ns` excuses one that was seen once."""
    is_small = abs((row.after or 0) - (row.before or 0)) < (once_ns if seen < 2 else HICCUP_NS)
    if seen < 3 and is_small and row.verdict in (Verdict.slower, Verdict.faster):
        return dataclasses.replace(row, verdict=Verdict.inconclusive)
    return row


def shared_out(part: float, weights: Floats) -> Floats:
    """Bonferroni's correction with weights, so that a main kernel is tested most keenly."""
    return part * LEVEL * np.maximum(weights / max(float(weights.sum()), 1e-9), 1e-5)
