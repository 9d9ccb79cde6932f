"""The parts of `warpforge selftest` for Vortex."""

from collections.abc import Collection, Iterator

from warpforge._backends import selftest_vortex
from warpforge._backends.choices import Tier
from warpforge._backends.selftest_recording import Query
from warpforge._cli.selftest_process import (
    Answer,
    Examiner,
    Line,
    already_recorded,
    judge_trace,
    scratch_trace,
    tally,
)
from warpforge._cli.terminal import counted


class VortexParts(Examiner):
    usable = False

    def describe(self, *, required: bool) -> Iterator[Line]:
        """If it is not `required`, it is no failure to lack the library or a compiler for it."""
        answer = Answer()
        messages = self._listen(answer, "describe")
        yield from (Line("", message["fact"]) for message in messages if "fact" in message)
        if line := answer.excuse("vortex", required=required) or answer.failure("vortex"):
            yield line
        self.usable = not line

    def _operations(self, tier: Tier) -> Iterator[Line]:
        answer = self._ask("tier", tier=tier.value)
        subject = f"vortex, {tier.name}, its operations on tiny shapes"
        for _, cases, failures in answer.told.get("outcomes", ()):
            yield tally(subject, cases, failures)
        if failure := answer.failure(subject):
            yield failure

    def _recording(self) -> Line:
        subject = "trace() on vortex"
        if skipped := already_recorded(subject):
            return skipped

        def judge(query: Query) -> Line:
            if faults := list(selftest_vortex.faults(query, answer.told["launched"])):
                return Line("FAIL", f"{subject}: {counted(len(faults), 'fault')}", faults)
            found = "launches with each core's cycles, an upload, copies, and a refused launch"
            return Line("ok", f"{subject}: {found}")

        with scratch_trace() as folder:
            answer = self._ask("record", folder=folder)
            return judge_trace(subject, answer, folder, judge)

    def checks(self, tiers: Collection[Tier]) -> Iterator[Line]:
        """Every tier runs the same kernels, so one is enough unless others are asked for."""
        for tier in tiers or [Tier.OPTIMIZED_OBSERVABLE]:
            yield from self._operations(tier)
            if tier is Tier.OPTIMIZED_OBSERVABLE:
                yield self._recording()
