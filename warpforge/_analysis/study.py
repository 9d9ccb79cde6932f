"""Judges a variant's runs against its platform's baseline, on four criteria."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import Any

from warpforge._analysis import latency
from warpforge._analysis.measures import Measures
from warpforge._errors import WarpForgeError

PASS, FAIL, UNDECIDED = "pass", "fail", "not enough data"
# These take nothing from a run's times.
_HARMLESS_LOSSES = (
    "not_imported",
    "salt_lost",
    "salt_overflow",
    "salt_refused",
    "counters_forbidden",
    "counters_busy",
    "counters_unavailable",
    "uncounted_launches",
    "dropped_samples",
)
Row = dict[str, Any]


@dataclass(frozen=True)
class Limits:
    min_runs: int = 3
    min_improvement_percent: float = 10
    min_effect_size: float = 0.8
    max_variation_percent: float = 5

    def __post_init__(self) -> None:
        if type(self.min_runs) is not int or self.min_runs < 2:
            raise WarpForgeError(
                f"min_runs is {self.min_runs!r}: it must be a whole number, at least 2, "
                "as one run has no variation"
            )
        for field in fields(self)[1:]:
            value = getattr(self, field.name)
            if (
                isinstance(value, bool)
                or not isinstance(value, int | float)
                or not 0 <= value < 1e9
            ):
                raise WarpForgeError(f"{field.name} is {value!r}: it must be a number, 0 or more")


@dataclass(frozen=True)
class Run:
    """A run that was made, or was meant to be. `measures` is None if it left no trace."""

    trace: str
    finished: bool | None
    ending: str
    measures: Measures | None


@dataclass(frozen=True)
class Trial:
    """One variant of one workload on one platform. `kind` None is left to `latency.choose`."""

    platform: str
    workload: str | None
    variant: str | None
    baseline: Sequence[Run]
    runs: Sequence[Run]
    kind: str | None
    span: str | None
    is_on_gpu: bool = False  # Whether its runs were meant to use one.


def _used_a_gpu(measures: Measures, kind: str) -> bool:
    """Copies alone have no time of their own, but they are part of a span's."""
    source = measures["kernels"]["source"]
    return source in ("gpu", "totals") or (kind == "span" and bool(measures["copies"]))


def _has_only_disturbed(measures: Measures, kind: str) -> bool:
    span = measures.get("span")
    return bool(kind == "span" and span and 0 < span["disturbed"] == span["count"])


def _flaw(run: Run, trial: Trial, kind: str, *, allow_losses: bool) -> str | None:
    """Why the latency of a run that finished cannot be used."""
    if run.measures is None:
        return "its trace is missing or unreadable"
    if run.measures["kernels"]["source"] == "simulated" and trial.kind != "process":
        return "it was simulated, and cycles repeat exactly: `warpforge check` compares those"
    if trial.is_on_gpu and trial.kind != "process" and not _used_a_gpu(run.measures, kind):
        return (
            "it has no GPU kernels: check that the program uses the GPU, "
            'or judge the whole command with latency = "process"'
        )
    if run.measures["times"][f"{kind}_ns"] is None:
        why = ", as each was counted or paused" * _has_only_disturbed(run.measures, kind)
        return f"it has no time for '{latency.title(kind, trial.span)}'{why}"
    if allow_losses:
        return None
    # A sum that lacks some launches would pass for a gain, and a whole run has their replays.
    counted = run.measures["kernels"]["counted" if kind == "process" else "left_out"]
    if counted and kind != "span":
        return (
            f"{counted:,} of its launches were counted, which changes this time: record it with no "
            "--counters, or judge a span; --allow-losses takes it as it is"
        )
    if kind == "process":
        return None
    lost = [loss["reason"] for loss in run.measures["losses"]]
    lost = [reason for reason in dict.fromkeys(lost) if reason not in _HARMLESS_LOSSES]
    if kind == "span" and run.measures["span"]["open"]:
        lost.append(f"spans named {trial.span} that never ended")
    if lost or run.measures["kernels"]["untimed"]:
        what = ", ".join(lost) or "kernels with no duration"
        return f"it has losses ({what}); --allow-losses takes it as it is"
    return None


def _side(runs: Sequence[Run], kind: str) -> Row:
    measured = [run.measures for run in runs if run.measures]
    values = [measures["times"][f"{kind}_ns"] for measures in measured]
    mean = statistics.fmean(values) if values else None
    deviation = statistics.stdev(values) if len(values) > 1 else None
    energies = [m["metrics"]["energy"]["value"] for m in measured if "energy" in m["metrics"]]
    return {
        "traces": [run.trace for run in runs],
        "latencies_ns": values,
        "mean_ns": mean,
        "deviation_ns": deviation,
        "variation_percent": 100 * deviation / mean if mean and deviation is not None else None,
        "energy_joules": statistics.fmean(energies) if 0 < len(energies) == len(runs) else None,
    }


def _mean(values: Sequence[int]) -> Fraction:
    return Fraction(sum(values), len(values))


def improvement_percent(baseline: Sequence[int], variant: Sequence[int]) -> float | None:
    """In fractions, so that rounding cannot lift an improvement that equals its limit above it."""
    if not variant or not sum(baseline):
        return None
    return float(100 * (1 - _mean(variant) / _mean(baseline)))


def cohens_d(baseline: Sequence[int], variant: Sequence[int]) -> float | None:
    """Positive where the variant is faster, and infinite where they differ but neither varies."""
    if min(len(baseline), len(variant)) < 2:
        return None
    gain = float(_mean(baseline) - _mean(variant))
    squares = sum(statistics.variance(side) * (len(side) - 1) for side in (baseline, variant))
    if not squares:
        return math.copysign(math.inf, gain) if gain else 0.0
    return gain / math.sqrt(squares / (len(baseline) + len(variant) - 2))


def _obstacles(trial: Trial, used: Sequence[Sequence[Run]], limits: Limits) -> Iterator[str]:
    sides = {"baseline": trial.baseline, "variant": trial.runs}
    for (name, given), usable in zip(sides.items(), used, strict=True):
        if not given:
            yield f"this platform has no {name} runs"
        elif len(usable) < limits.min_runs:
            yield f"too few usable {name} runs: {len(usable)}, and {limits.min_runs} are needed"


def _timings(runs: Sequence[Run]) -> list[str]:
    """Runs that were timed in different ways have latencies of different kinds."""
    return sorted({run.measures["timing"] or "no kernels" for run in runs if run.measures})


def _cautions(used: Sequence[Sequence[Run]], kind: str) -> Iterator[str]:
    if "serialized" in "".join(_timings([*used[0], *used[1]])):
        yield "the kernels ran one at a time under a profiler, so these are not a real run's times"
    if "simulated" in _timings([*used[0], *used[1]]):
        yield "the kernels were simulated, so these times say how fast the simulator is"
    paused = sum(bool(r.measures["paused_ns"]) for side in used for r in side if r.measures)
    if paused and kind not in ("span", "process"):
        yield f"recording was paused in {paused} of the runs, whose times cover only the rest"
    sampled = sum(bool(r.measures.get("scale")) for side in used for r in side if r.measures)
    if sampled and kind not in ("span", "process"):
        yield f"{sampled} of the runs were sampled, so their times are estimates"
    devices = {run.measures["platform"] for side in used for run in side if run.measures} - {None}
    if len(devices) > 1:
        yield f"the runs used different devices: {'; '.join(sorted(devices))}"
    if kind in ("busy", "kernel"):
        spans = [[r.measures["times"]["elapsed_ns"] for r in side if r.measures] for side in used]
        gain = None if None in spans[0] + spans[1] else improvement_percent(*spans)
        if gain is not None and gain < -5:
            yield f"from first to last GPU work, the variant took {-gain:.0f}% longer"


def _status(met: bool | None) -> str:
    return UNDECIDED if met is None else PASS if met else FAIL


def verdict(statuses: Sequence[str]) -> str:
    return FAIL if FAIL in statuses else PASS if set(statuses) == {PASS} else UNDECIDED


def judge(trial: Trial, limits: Limits, *, allow_losses: bool) -> Row:
    """A run that cannot be used is never passed over: it fails the trial, or leaves it open."""
    every = [*trial.baseline, *trial.runs]
    measured = [run.measures for run in every if run.measures and run.finished is not False]
    kind = trial.kind or latency.choose(measured)
    flaws = {
        run.trace: run.ending
        if run.finished is False or (run.finished is None and run.measures is None)
        else _flaw(run, trial, kind, allow_losses=allow_losses)
        for run in every
    }
    used = [[run for run in side if not flaws[run.trace]] for side in (trial.baseline, trial.runs)]
    baseline, variant = (_side(side, kind) for side in used)
    reasons = list(_obstacles(trial, used, limits))
    mixed = len(timings := _timings([*used[0], *used[1]])) > 1 and kind != "process"
    if mixed:
        reasons.append(f"the runs were timed in different ways ({'; '.join(timings)})")
    decidable = not reasons

    values = ([], []) if mixed else (baseline["latencies_ns"], variant["latencies_ns"])
    gain, effect = improvement_percent(*values), cohens_d(*values)
    spreads = [side["variation_percent"] for side in (baseline, variant)]
    spread = None if mixed or None in spreads else max(spreads)
    if decidable and None in (gain, spread):
        reasons.append("a latency of 0 cannot be compared")

    def criterion(value: float | None, limit: float, sign: int) -> Row:
        met = sign * value > sign * limit if decidable and value is not None else None
        finite = None if value is None or math.isinf(value) else value
        return {"status": _status(met), "value": finite, "limit": limit}

    endings = [run.finished for run in every]
    criteria = {
        "finished": {
            "status": verdict([_status(ending) for ending in endings]),
            "value": endings.count(True),
            "limit": len(every),
        },
        "improvement_percent": criterion(gain, limits.min_improvement_percent, 1),
        "effect_size": criterion(effect, limits.min_effect_size, 1),
        "variation_percent": criterion(spread, limits.max_variation_percent, -1),
    }
    criteria["effect_size"]["unbounded"] = effect is not None and math.isinf(effect)
    left_out = [{"trace": trace, "reason": flaw} for trace, flaw in flaws.items() if flaw]
    if unsure := sum(run.finished is None and run.measures is not None for run in every):
        reasons.append(
            f"the traces of {unsure} of {len(every)} runs do not say whether they finished; "
            "if they did, pass --assume-finished"
        )
    statuses = [row["status"] for row in criteria.values()] + [UNDECIDED] * bool(left_out)
    return {
        "platform": trial.platform,
        "workload": trial.workload,
        "variant": trial.variant,
        "verdict": verdict(statuses),
        "latency": kind,
        "span": trial.span,
        "criteria": criteria,
        "baseline_runs": baseline,
        "variant_runs": variant,
        "left_out": left_out,
        "notes": [*reasons, *_cautions(used, kind)],
    }
