"""Races builds of kernels/optimized/matmul_hopper.cu against cuBLAS, in bfloat16 with TIMING salt.

    python -m benchmarks.tune_half [--only REGEX] [--add zigzag=0,band=4] [--sizes 4096 8192]

Run it from the repository's root, on Hopper. Each build is first checked in a process of its own,
with the watchdog and then without. The winners go into half_plan.py (LARGE, SMALL and _SMALL_RATE).
Take figures from benchmarks/kernels.py, and not from here.

"again" shows the noise. A clock below the chip's highest means that power is the limit, so that
fewer bytes moved count for more than fewer cycles. "Gap" is a launch's time outside its blocks.
"""

import argparse
import ctypes
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent import futures
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import warpforge
from tests.hardware.programs.half_tiles import fault_of, forced
from warpforge import Salt, Tier
from warpforge._backends import operands
from warpforge._backends.arrays import DeviceArray
from warpforge._backends.dtypes import BFLOAT16, DType
from warpforge._backends.gpu import GpuBackend
from warpforge._backends.interface import Mode
from warpforge._backends.steps import OwnStep, Step
from warpforge._backends.templates import nvrtc, salt_buffer
from warpforge._backends.templates.half_plan import LARGE, SMALL, HopperTiling
from warpforge._backends.templates.plan import Chip, Launch

RIVAL = "cuBLAS"
CHECKED_SHAPES = [(8, 8, 8), (256, 256, 64), (264, 520, 328), (4360, 2312, 328)]
CHECK_PATIENCE_S, HOST_CALLS = 60, 200
# As in benchmarks/kernels.py, which gives the chip this long to cool for each call of a batch.
MOST_CALLS, REST_S = 20, 0.0003


class Build(NamedTuple):
    tiling: HopperTiling
    salt: Salt = Salt.TIMING
    all_units: bool = False  # And not the fewest blocks for that many waves.

    def launch(self, m: int, n: int, k: int, dtype: DType, salt: Salt, chip: Chip) -> Launch:
        launch = self.tiling.launch(m, n, k, dtype, salt, chip)
        if self.all_units:
            launch = replace(launch, blocks=chip.compute_units // 2 * 2)
        return launch


def changed(changes: str, tiling: HopperTiling = LARGE) -> Build:
    pairs = (change.split("=") for change in changes.split(","))
    return Build(replace(tiling, **{name: int(value) for name, value in pairs}))


LARGE_CHANGES = """zigzag=0 band=2 band=4 band=16 cluster=1,band=16 stages=3 outboxes=1 defer=0
    stages=3,outboxes=4,defer=0 late_marks=0"""
# Those whose names start with "large " are raced only at large sizes, and "small" only at others.
BUILDS = {
    "large": Build(LARGE),
    "large again": Build(LARGE),
    "large no salt": Build(LARGE, Salt.NONE),
    "large all SMs": Build(LARGE, all_units=True),
    **{f"large {changes}": changed(changes) for changes in LARGE_CHANGES.split()},
    "mid": changed("block_n=128,stages=6,cluster=1,band=16"),
    "mid cluster": changed("block_n=128,stages=6"),
    "small": Build(SMALL),
    "small cluster": changed("cluster=2,band=8", SMALL),
    "small wide": changed("block_n=256,stages=5", SMALL),
}


def compile_one(tiling: HopperTiling, salt: Salt) -> None:
    nvrtc.cubin(tiling.launch(8, 8, 8, BFLOAT16, salt, Chip("sm_90", 132)).variant, "sm_90a")


def check(build: Build) -> None:
    gpu = warpforge.backend("nvidia", salt=build.salt)
    for watchdog in (1, 0):
        with forced(gpu, replace(build.tiling, watchdog=watchdog)):
            for shape in CHECKED_SHAPES:
                print(f"{shape}, watchdog {watchdog}", flush=True)
                if fault := fault_of(gpu, "bfloat16", shape, fused=not watchdog):
                    sys.exit(fault)


def fault_apart(name: str) -> str | None:
    command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--check", name]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=CHECK_PATIENCE_S, env=environment
        )
    except subprocess.TimeoutExpired as error:
        return f"hung at {(error.stdout or b'its start').decode().splitlines()[-1]}"
    last = "".join(done.stdout.splitlines()[-1:])
    return f"at {last}: {done.stderr[-1500:]}" if done.returncode else None


def right_ones(builds: dict[str, Build]) -> dict[str, Build]:
    names = {build[:2]: name for name, build in reversed(builds.items())}
    jobs = [(replace(tiling, watchdog=on), salt) for tiling, salt in names for on in (0, 1)]
    cores = min(len(os.sched_getaffinity(0)), 16)
    with futures.ProcessPoolExecutor(cores) as pool:
        list(pool.map(compile_one, *zip(*jobs, strict=True)))
    with futures.ThreadPoolExecutor(cores) as threads:
        faults = dict(zip(names, threads.map(fault_apart, names.values()), strict=True))
    for shown, key in enumerate(key for key in faults if faults[key]):
        print(f"WRONG {names[key]}: {faults[key][: None if shown < 3 else 120]}")
    return {name: build for name, build in builds.items() if not faults[build[:2]]}


def time_us(gpu: GpuBackend, step: Step, calls: int, ballast: DeviceArray) -> float:
    launcher, device, salt = gpu._launcher, gpu._device, gpu._launcher.salt_pool.discard
    time.sleep(REST_S * calls)
    for _ in range(2):  # The host queues the batch behind this.
        device.zero(ballast._address, ballast._size_bytes, 0)
    launcher.start(step, salt, 0)
    start = launcher.timers.record(0)
    for _ in range(calls):
        launcher.start(step, salt, 0)
    end = launcher.timers.record(0)
    device.synchronize(0)
    elapsed_ns = device.elapsed_ns(start, end)
    launcher.timers.give_back(start, end)
    return elapsed_ns / calls / 1e3


def inside(gpu: GpuBackend, step: Step, launch_us: float) -> list[float]:
    """Of the last launch: the gap, the clock, and a block's mean cycles in each phase."""
    if not isinstance(step, OwnStep) or step.launch.variant.salt is Salt.NONE:
        return []
    host = ctypes.create_string_buffer(salt_buffer.size_bytes(step.launch.blocks))
    gpu._device.download(ctypes.addressof(host), gpu._launcher.salt_pool.discard, len(host), 0)
    gpu._device.synchronize(0)
    blocks = salt_buffer.decode(host.raw, step.launch.blocks).blocks
    gap_us = launch_us - (blocks["end"].max() - blocks["start"].min()) / 1e3
    mhz = 1e3 * blocks["cycles"].sum() / (blocks["end"] - blocks["start"]).sum()
    return [gap_us, mhz, *blocks["cycles"].mean(axis=0)]


def race(gpu: GpuBackend, builds: dict[str, Build], a: DeviceArray, seconds: float) -> None:
    side, planner, memory = a.shape[0], gpu._launcher.planner, gpu._memory
    arrays = [a, gpu.array(np.asarray(a)[::-1], "bfloat16")]
    problem = operands.matmul(a.shape, a.shape, dtype=BFLOAT16)
    calls = max(1, min(MOST_CALLS, 4 * 8192**3 // side**3))
    with gpu._device:
        result = memory.empty(a.shape, a._stream, BFLOAT16)
        ballast = memory.empty((1 << 28,), a._stream)
        [rival] = planner.steps(problem, Mode(Tier.PRODUCTION, Salt.NONE), arrays, result)
        steps = {RIVAL: rival}
        for name, build in builds.items():
            with forced(gpu, build):
                mode = Mode(Tier.OPTIMIZED_OBSERVABLE, build.salt)
                [steps[name]] = planner.steps(problem, mode, arrays, result)
        for step in steps.values():
            time_us(gpu, step, 1, ballast)
        times, salts = ({name: [] for name in steps} for _ in range(2))
        random, deadline = np.random.default_rng(0), time.monotonic() + seconds
        while len(times[RIVAL]) < 3 or time.monotonic() < deadline:
            for name in random.permutation(list(steps)):
                times[name].append(time_us(gpu, steps[name], calls, ballast))
                salts[name].append(inside(gpu, steps[name], times[name][-1]))
    titles = ("Gap, us", "MHz", "setup", "data_wait", "tensor_wait", "epilogue")
    heading = f"\n{side:,}, {len(times[RIVAL])} rounds"
    print(f"{heading:38} TFLOP/s  Over cuBLAS (quartiles)" + "".join(f"{t:>12}" for t in titles))
    for name in sorted(times, key=lambda name: statistics.median(times[name])):
        low, middle, high = statistics.quantiles(np.divide(times[RIVAL], times[name]), n=4)
        rate = 2 * side**3 / statistics.median(times[name]) / 1e6
        figures = "".join(f"{each:12,.1f}" for each in np.median(salts[name], axis=0))
        print(f"{name:38}{rate:7.0f}{middle:11.3f} ({low:.3f} {high:.3f}){figures}", flush=True)


def host_us(gpu: GpuBackend, a: DeviceArray) -> float:
    """A chain of calls is bound by the host if this is more than a kernel's time."""
    for _ in range(2):
        gpu.synchronize()
        start = time.perf_counter()
        for _ in range(HOST_CALLS):
            gpu.matmul(a, a)
        elapsed_s = time.perf_counter() - start
    return elapsed_s / HOST_CALLS * 1e6


def tune(builds: dict[str, Build], sizes: list[int], seconds: float) -> None:
    gpu = warpforge.backend("nvidia", salt=Salt.TIMING)
    for side in sizes:
        a = gpu.array(np.random.default_rng(0).standard_normal((side, side), "f4"), "bfloat16")
        is_large = side >= 4096
        left_out = "small" if is_large else "large "
        chosen = {name: build for name, build in builds.items() if not name.startswith(left_out)}
        race(gpu, chosen, a, seconds if is_large else seconds / 10)
    if "large" in builds:
        with forced(gpu, LARGE), tempfile.TemporaryDirectory() as folder:
            print(f"\nA call takes {host_us(gpu, a):.0f} us of the host,", end=" ", flush=True)
            with warpforge.trace(f"{folder}/trace"):
                print(f"and {host_us(gpu, a):.0f} us while recording.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", metavar="REGEX", help="of the builds' names")
    parser.add_argument("--add", action="append", default=[], help="changes to LARGE")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1024, 1536, 2048, 8192, 4096])
    parser.add_argument("--seconds", type=float, default=12, help="for each large size")
    parser.add_argument("--check", help=argparse.SUPPRESS)
    options = parser.parse_args()
    builds = {name: build for name, build in BUILDS.items() if re.search(options.only, name)}
    builds |= {changes: changed(changes) for changes in options.add}
    if not builds:
        parser.error(f"no build matches {options.only!r}: there are {', '.join(BUILDS)}")
    if options.check:
        check(builds[options.check])
    elif right := right_ones(builds):
        print(f"{len(right)} of {len(builds)} builds are right", flush=True)
        tune(right, options.sizes, options.seconds)
    else:
        sys.exit("no build is right")


if __name__ == "__main__":
    main()
