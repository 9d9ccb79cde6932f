"""Why a trace cannot be judged. None of these may pass in silence."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from warpforge._analysis.changes.reading import Reader
from warpforge._analysis.changes.settings import Settings
from warpforge._analysis.changes.simulated import Simulated, failed_launches
from warpforge._analysis.estimates import has_gaps
from warpforge._analysis.identity import Identity, identify
from warpforge._analysis.losses import causes
from warpforge._analysis.measures import _ending, _platform
from warpforge._analysis.study import _HARMLESS_LOSSES
from warpforge._store.trace import Trace

LEAST_IN_COMMON = 0.01
_DEVICES = """
    select distinct device, name, backend, architecture, uuid from devices
    where device in (select device from {table} where {condition})"""
_KERNELS = {
    "gpu": ("kernels", "backend is distinct from 'cpu' and timing is distinct from 'simulated'"),
    "cpu": ("kernels", "true"),
    "totals": ("totals", "kind = 'kernel'"),
}
_TIMINGS = """
    select distinct case
        when timing = 'serialized' then 'one at a time, by a profiler'
        when timing = 'host' then 'by the host'
        when timing = 'events' then 'between events'
        else 'by the device' end
    from kernels where (backend is not distinct from 'cpu') = $1
        and timing is distinct from 'simulated'
    group by timing order by count(*) desc limit 1"""
_SALT = """
    select distinct salt from kernel_times
    where salt <> 'none' and corrected_ns is null and operation_id is not null order by 1"""
_INTERRUPTED = "from spans where error = 'KeyboardInterrupt' limit 1"


@dataclass(frozen=True)
class Problem:
    reason: str  # One of `ALLOWANCES`, or `budget`.
    message: str
    allowed: bool = False


class Side:
    """One trace of a comparison."""

    def __init__(
        self, path: str, trace: Trace, settings: Settings, *, is_cut: bool = False
    ) -> None:
        self.path, self.reader = path, Reader(trace, settings, is_cut=is_cut)
        table, condition = _KERNELS[self.reader.source or "cpu"]
        self.devices = trace.sql(_DEVICES.format(table=table, condition=condition)).to_pylist()
        self.platform = _platform([row for row in self.devices if row["name"]])
        self.has_gaps = has_gaps(trace)
        self.failed_launches, self.simulated = failed_launches(trace), None
        if self.reader.has_simulated:
            self.simulated = Simulated(trace, has_tests=bool(self.reader.tests))
            self.platform = self.platform if self.reader.source else None
        self.problems = list(self._problems())

    @functools.cached_property
    def identity(self) -> Identity:
        return identify(self.reader.trace)

    @functools.cached_property
    def timing(self) -> str | None:
        trace = self.reader.trace
        if self.reader.source in (None, "totals"):
            return None
        words = [trace.sql(_TIMINGS, [self.reader.source == "cpu"])[0][0].as_py()]
        if trace.sql("from operations where salt <> 'none' limit 1").num_rows:
            words += (f"with uncalibrated {salt} salt" for salt in trace.sql(_SALT)[0].to_pylist())
        # Whatever its cost, steps and spans are not corrected, nor what ran it with no offer.
        if self.reader.own_salt:
            words.append(f"with {' and '.join(self.reader.own_salt)} salt in its own kernels")
        return " ".join(words)

    def _problems(self) -> Iterator[Problem]:
        trace = self.reader.trace
        if self.reader.source is None and not self.simulated:
            why = " in that part" if trace._part else ": `warpforge summary` says why"
            yield Problem("empty", f"{self.path} has no kernels{why}")
        harmless = [*_HARMLESS_LOSSES, "no_attribution", "expired", "expired_unexported"]
        lost = {row["reason"]: row["detail"] for row in causes(trace)}
        # These kernels do not come by way of CUPTI.
        if self.reader.source == "cpu" or (self.simulated and not self.reader.source):
            harmless += ("gpu_unobserved", "no_collector")
        if harmful := [reason for reason in lost if reason not in harmless]:
            cause = lost["gpu_unobserved"] if "gpu_unobserved" in harmful else None
            lack = f"{self.path} lacks records ({', '.join(harmful)})"
            yield Problem("losses", f"{lack}: {cause}" if cause else lack)
        processes = trace.sql("from processes order by process_id").to_pylist()
        workers = trace.sql("select distinct process_id from kernels")[0].to_pylist()
        finished, ending = _ending(trace, processes, workers)
        if any(row["ending"] == "running" for row in processes if row["process_id"] in workers):
            finished, ending = False, "still running"
        # A test may be meant to raise, and the others stand without it.
        is_a_tests = self.reader.whole_tests and ending.startswith("raised ")
        if is_a_tests and not trace.sql(_INTERRUPTED).num_rows:
            return
        if finished is False:
            yield Problem("unfinished", f"the program of {self.path} did not finish: {ending}")


def of_gaps(sides: Sequence[Side], *, by_steps: bool) -> Iterator[Problem]:
    """Whole steps are alike however much of a run was seen. Totals are not."""
    for side in sides:
        if side.simulated and side.simulated.is_cut:
            words = "is only the end of its run (a ring or a dump), so its cycles are not all there"
            yield Problem("gaps", f"{side.path} {words}")
        elif side.has_gaps and side.reader.source and not by_steps:
            yield Problem(
                "gaps",
                f"{side.path} was seen only in part (sampled, paused or expired), so it can be "
                "judged only by steps that were seen fully: put a span named `step` around the "
                "loop's body in every run, and make --sample-window several steps long",
            )


def unrelated(judged: Side, baseline: Side) -> Problem:
    return Problem("unrelated", f"{judged.path} has next to nothing in common with {baseline.path}")


def between(judged: Side, baselines: Sequence[Side]) -> Iterator[Problem]:
    for baseline in baselines:
        ours, theirs = judged.path, baseline.path
        if judged.identity.is_same_run(baseline.identity):
            yield Problem("same-run", f"{ours} and {theirs} are one and the same run")
        if judged.platform and baseline.platform and judged.platform != baseline.platform:
            words = f"{ours} ran on {judged.platform}, and {theirs} on {baseline.platform}"
            yield Problem("other-gpu", words)
        elif {judged.reader.source, baseline.reader.source} in ({"cpu", "gpu"}, {"cpu", "totals"}):
            yield Problem("other-gpu", f"only one of {ours} and {theirs} ran on a GPU")
        elif judged.timing and baseline.timing and judged.timing != baseline.timing:
            words = f"{ours} was timed {judged.timing}, and {theirs} {baseline.timing}"
            yield Problem("other-timing", words)


def caveats(judged: Side, baselines: Sequence[Side]) -> Iterator[str]:
    sides = [side for side in (judged, *baselines) if side.reader.source]
    if unnamed := [side.path for side in sides if side.platform is None]:
        yield f"{unnamed[0]} does not name its GPU, so the models could not be compared"
    if salted := [side.path for side in sides if side.reader.own_salt]:
        yield (
            f"{salted[0]} has salt in its own kernels, which bends its steps and spans, and the "
            "times of kernels for which its cost is unknown"
        )
    if gapped := [side.path for side in sides if side.has_gaps and side.reader.step_count]:
        yield f"{gapped[0]} was seen only in part, so only its fully seen steps and spans count"
    boards = {frozenset(row["uuid"] for row in side.devices) for side in sides}
    if len(baselines) == 1 and len(boards) > 1 and all(one and None not in one for one in boards):
        yield "the runs had different boards: give several baselines, to learn how those differ"
