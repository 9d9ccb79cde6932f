"""One part of `warpforge selftest`, in a process that a GPU's fault may end.

Its argument is a JSON object. It answers in lines of JSON, each after `MARK`, as a vendor's
library may print too.
"""

import contextlib
import json
import sys
from typing import Any

import numpy as np

import warpforge
from warpforge._backends import selftest
from warpforge._backends.choices import Tier
from warpforge._backends.conformance import on_gpu, on_shim, suite
from warpforge._backends.conformance.runner import Runner
from warpforge._backends.device import AbsentError
from warpforge._backends.gpu import GpuBackend
from warpforge._backends.interface import Backend, Mode
from warpforge._backends.selftest_recording import Workload
from warpforge._backends.templates import shim
from warpforge._errors import WarpForgeError

MARK = "warpforge-selftest "


def _tell(**message: Any) -> None:
    print(f"\n{MARK}{json.dumps(message)}", flush=True)


def message_in(line: str) -> dict[str, Any] | None:
    if line.startswith(MARK):
        with contextlib.suppress(ValueError):  # A library wrote into the middle of it.
            return dict(json.loads(line.removeprefix(MARK)))
    return None


def _examine(backend: Backend, size: selftest.Size, tier: Tier) -> None:
    def starting(mode: Mode, case: selftest.Case) -> None:
        _tell(doing=f"{case}, salt {mode.salt.name}")

    _tell(doing="its first add")
    np.asarray(backend.add([1], [2]))  # A missing library is one fault, and not one for each case.
    outcomes = selftest.examine(backend, size, [tier], starting)
    _tell(outcomes=[(mode.salt.name, cases, failures) for mode, cases, failures in outcomes])


def _conform(runner: Runner, size: selftest.Size, first: int) -> None:
    for index, part in enumerate(suite.PARTS[first:], first):
        _tell(begun=index, doing="its inputs")
        with warpforge.span(part.name):
            outcome = suite.run(part, runner, size, lambda case: _tell(doing=case))
        _tell(outcome=outcome)
        if outcome.faulted:
            return


def _work_on_shim(job: dict[str, Any], size: selftest.Size) -> None:
    _tell(doing="compiling", compiler=shim.compiler()[1].partition("\n")[0])
    _conform(on_shim.ShimRunner(on_shim.source()), size, job["first"])


def _work_on_vortex(job: dict[str, Any], size: selftest.Size, tier: Tier) -> None:
    from warpforge._backends import selftest_vortex
    from warpforge._backends.conformance.on_vortex import VortexRunner

    backend = selftest_vortex.opened(job["device"], tier)
    match job["part"]:
        case "describe":
            for subject, fact in selftest_vortex.describe(backend):
                _tell(fact=f"{subject}: {fact}")
        case "tier":
            with warpforge.span("operations"):
                _examine(backend, size, tier)
                backend.synchronize()  # It frees the last result.
        case "record":
            _tell(doing="recording")
            with warpforge.trace(job["folder"]):
                _tell(launched=selftest_vortex.workload(backend, warpforge.span))
        case "conformance":
            _conform(VortexRunner(backend), size, job["first"])


def _work_on_gpu(job: dict[str, Any], size: selftest.Size, tier: Tier) -> None:
    backend = warpforge.backend(job["backend"], job["device"], tier=tier)
    assert isinstance(backend, GpuBackend)
    match job["part"]:
        case "describe":
            _tell(name=backend.device_name, ticks=backend._device.facts.ticks_per_second)
            _tell(facts=backend._describe())
        case "tier":
            _examine(backend, size, tier)
        case "record":
            _tell(doing="recording")
            with warpforge.trace(job["folder"]):
                Workload(size, job["library"], job["sampled"]).run(backend, warpforge.span)
        case "conformance":
            _conform(on_gpu.runner(backend), size, job["first"])


def _work(job: dict[str, Any]) -> None:
    tier, size = Tier(job.get("tier", Tier.OPTIMIZED_OBSERVABLE)), selftest.Size(job["size"])
    if job["backend"] == "cpu":
        _work_on_shim(job, size)
    elif job["backend"] == "vortex":
        _work_on_vortex(job, size, tier)
    else:
        _work_on_gpu(job, size, tier)


def main() -> None:
    _tell(doing="opening the device")
    try:
        _work(json.loads(sys.argv[1]))
    except WarpForgeError as error:
        _tell(error=str(error), absent=isinstance(error, AbsentError | shim.NoCompilerError))
    _tell(doing="exiting", done=True)


if __name__ == "__main__":
    main()
