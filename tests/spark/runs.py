"""A fleet of real captures, and of made-up runs whose ids and times are the same on purpose."""

import contextlib
import random
import tarfile
from unittest import mock

from tests.analyses.scenes import US, Scene
from tests.driving import ROOT
from tests.ring.rings import Job
from tests.timeline.scenes import Program
from warpforge._journal import host

REAL = ("counted", "salted", "training", "triton-timing", "vortex")
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
ODD_NAMES = ("it's a back\\slash ${user.name}", "100%_ß İΣ\n")
_STEP, _STEPS = 10_000, 12


def _steps(made, rank, late_rank, collectives, annotate, is_seen):
    chance = random.Random(rank)
    for step in range(_STEPS):
        start = step * _STEP
        if annotate:
            made.span("Optimizer.step#Adam.step", start + 9000, start + 9900, source="annotation")
            span = 0
        else:
            attributes = f'{{"step": {step}, "phase": "p{step % 2}"}}'
            span = made.span("step", start, start + 9000 + 100 * (step % 4), attributes=attributes)
        work = 2000 + chance.randrange(99) + 3000 * (rank == late_rank) + 2000 * (step in (0, 7))
        kernels = [(10, 20, 20 + work, "sgemm_128x128"), (9, None, None, "untimed")]
        kernels += [(30 + index, 8000, 8003 + rank, name) for index, name in enumerate(ODD_NAMES)]
        kernels += [(40, 30 + work, 7900, ALL_REDUCE)] * collectives
        for launch, begin, end, name in kernels:
            if is_seen(start + launch):
                times = (None, None) if begin is None else (start + begin, start + end)
                made.kernel(start + launch, *times, name, span=span)


def training(path, commit, late_rank, *, collectives=True, annotate=False, windows=None):
    """Three ranks on two hosts. With `windows`, in microseconds, it is sampled."""
    zero = None
    for rank in range(3):
        facts = f"RANK={rank}\0GITHUB_SHA={commit}\0".encode()
        with Program(path, host_name=f"node{rank // 2}", facts=facts) as program:
            zero = program._start = zero or program._start
            if windows:
                program.writer.emit(
                    "steering", time=zero, window_ns=25_000 * US, period_ns=50_000 * US
                )
            seen = windows or [(0, _STEP * _STEPS)]
            for start, end in seen:
                program.window(start * US, end * US)

            def is_seen(time, seen=seen):
                return any(start <= time < end for start, end in seen)

            _steps(Scene(program, rank), rank, late_rank, collectives, annotate, is_seen)


def made_up(folder):
    training(folder / "a", "12e4", late_rank=1)
    training(folder / "b", "12e4", late_rank=2, collectives=False, annotate=True)
    windows = [(0, 0), (8000, 33_000), (69_500, 94_500), (120_000, 120_000)]
    training(folder / "sampled", "beef", late_rank=0, windows=windows)
    ring(folder / "ring")


def ring(path):
    """On two hosts, and one file of its losses is of both."""
    with contextlib.ExitStack() as stack:
        job, ranks = Job(path, stack), []
        for device in range(2):
            with mock.patch.object(host, "host_name", return_value=f"node{device}"):
                ranks.append(job.rank(device=device))
        job.run(ranks, 8)
        job.tend(max_age_s=4)


def real(folder):
    for name in REAL:
        with tarfile.open(ROOT / f"tests/fixtures/format-1/{name}.tar.gz") as archive:
            archive.extractall(folder / name, filter="data")
