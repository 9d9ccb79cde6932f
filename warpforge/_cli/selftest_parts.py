"""The parts of `warpforge selftest` for one GPU. Each runs apart, so that a crash loses only it."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence

from warpforge._backends import selftest_recording
from warpforge._backends.choices import Tier
from warpforge._backends.selftest import Size
from warpforge._backends.selftest_recording import Query, Workload
from warpforge._cli.selftest_process import (
    Examiner,
    Line,
    already_recorded,
    judge_trace,
    scratch_trace,
    tally,
)
from warpforge._cli.terminal import counted
from warpforge._importers.tools import find_tool
from warpforge._profilers import drivers

_REFUSED = 2
_NO_COLLECTOR = ("gpu_unobserved", "no_collector", "cupti_conflict")
_NO_COUNTERS = ("counters_forbidden", "counters_busy", "counters_unavailable")
_SERVICES = {"--counters=balanced": "counters", "--pc-sampling": "pc_samples"}


def _losses(query: Query, reasons: tuple[str, ...]) -> list[str]:
    found = query(f"select reason, detail from losses where reason in {reasons}")
    return [loss["detail"] or loss["reason"] for loss in found]


class GpuParts(Examiner):
    def __init__(self, backend: str, device: int, size: Size, *, verbose: bool = False) -> None:
        super().__init__(backend, device, size, verbose=verbose)
        self._working: set[Tier] = set()
        self._name, self._has_timer, self.usable = "", False, False

    def _tier(self, tier: Tier, required: bool) -> Iterator[Line]:
        answer = self._ask("tier", tier=tier.value)
        subject = f"{self._backend} ({self._name}), {tier.name}"
        for salt, cases, failures in answer.told.get("outcomes", ()):
            yield tally(f"{subject}, salt {salt}", cases, failures)
        if skipped := answer.excuse(subject, required=required):
            yield skipped
        elif failure := answer.failure(subject):
            yield failure
        else:
            self._working.add(tier)

    def _verdict(
        self, subject: str, query: Query, workload: Workload, flags: Sequence[str] | None
    ) -> Line:
        observed = flags is not None or self._backend == "nvidia"
        if observed and (missed := _losses(query, _NO_COLLECTOR)):
            # Without CUPTI an install still works as a backend. A rocprofv3 that is there must run.
            return Line("skip" if self._backend == "nvidia" else "FAIL", f"{subject}: {missed[0]}")
        timed = self._has_timer and not flags and self._size is not Size.TINY
        faults = list(selftest_recording.faults(query, workload, observed=observed, timed=timed))
        found = f"{counted(len(workload.launches), 'launch', 'launches')} in their span"
        found += f", copies and salt{'' if timed else ', whose times are not checked'}"
        for table in (_SERVICES[flag] for flag in flags or ()):
            [rows] = query(f"select count(*) as n from {table}")
            if not faults and not rows["n"]:
                if missed := _losses(query, _NO_COUNTERS):
                    return Line("skip", f"{subject}: {missed[0]}")
                faults.append(f"`{table}` is empty")
            found = f"the same, and {counted(rows['n'], 'row')} of {table}"
        if faults:
            return Line("FAIL", f"{subject}: {counted(len(faults), 'fault')}", faults)
        return Line("ok", f"{subject}: {found}")

    def _recording(self, flags: Sequence[str] | None) -> Line:
        """Of a lone `trace()`, or with `flags` under `warpforge run`."""
        how = "trace()" if flags is None else " ".join(["run", *flags])
        subject, sampled = f"{how} on {self._backend}", "--pc-sampling" in (flags or ())
        if sampled and self._size is Size.TINY:
            return Line("skip", f"{subject}: tiny kernels are too short to be sampled")
        workload = Workload(self._size, Tier.PRODUCTION in self._working, sampled)
        with scratch_trace() as folder:
            run = [sys.executable, "-m", "warpforge", "run", "-o", folder, *(flags or ()), "--"]
            job = {"folder": folder, "library": workload.library, "sampled": sampled}
            answer = self._ask("record", () if flags is None else run, **job)
            if flags and answer.status == _REFUSED and not answer.told:
                why = "".join(answer.said[-1:]).removeprefix("warpforge: ")
                return Line("skip", f"{subject}: {why}")
            return judge_trace(
                subject,
                answer,
                folder,
                lambda query: self._verdict(subject, query, workload, flags),
            )

    def _recordings(self) -> Iterator[Line]:
        if skipped := already_recorded(f"recording on {self._backend}"):
            yield skipped
            return
        yield self._recording(None)
        if self._backend == "amd" and not find_tool("rocprofv3"):
            yield Line("skip", f"run on amd: {drivers.missing('rocprofv3')}")
            return
        yield (plain := self._recording([]))
        if plain.mark == "ok":
            yield from (self._recording([flag]) for flag in _SERVICES)

    def describe(self, *, required: bool) -> Iterator[Line]:
        """If it is not `required`, a GPU that the machine does not have is no failure."""
        answer = self._ask("describe")
        if skipped := answer.excuse(self._backend, required=required):
            yield skipped
            return
        facts = answer.told.get("facts", {})
        if self._backend == "amd" and "name" in answer.told:
            facts |= _amd_facts()
        yield from (Line("", f"{subject}: {fact}") for subject, fact in facts.items())
        if failure := answer.failure(self._backend):
            yield failure
        if "name" not in answer.told:
            return
        self._name, self._has_timer = answer.told["name"], answer.told["ticks"] > 0
        self.usable = True

    def checks(self, tiers: Collection[Tier]) -> Iterator[Line]:
        """With no `tiers` it checks all, and a BLAS that is not installed is no failure."""
        for tier in tiers or Tier:
            yield from self._tier(tier, required=bool(tiers))
        if Tier.OPTIMIZED_OBSERVABLE in self._working:
            yield from self._recordings()


def _rocprofv3() -> str:
    if not (path := find_tool("rocprofv3")):
        return "not found"
    said = ""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        asked = [path, "--version"]
        ran = subprocess.run(asked, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        said = "" if ran.returncode else ran.stdout.decode(errors="replace")
    fields = [line.split() for line in said.splitlines()]
    versions = [
        " ".join(words) for words in fields if words[:1] in (["version:"], ["rocm_version:"])
    ]
    return ", ".join(
        [*(versions or ["no version, so older than ROCm 7.0"]), os.path.realpath(path)]
    )


def _amd_facts() -> dict[str, str]:
    """Of the environment, only what changes which chip HIP sees, and never a GPU's own id."""
    facts = {"rocprofv3": _rocprofv3()}
    with contextlib.suppress(OSError), open("/sys/module/amdgpu/version") as file:
        facts["amdgpu"] = file.read().strip()
    names = ("HSA_OVERRIDE_GFX_VERSION", "HSA_XNACK", "ROCBLAS_TENSILE_LIBPATH")
    return facts | {name: os.environ[name] for name in names if name in os.environ}
