"""A long trace's stragglers are found a part at a time, and must be those of the view."""

import random

import pytest

import warpforge
from tests.analyses.sampled_programs import steer
from tests.analyses.test_sampled import expire
from tests.timeline.scenes import Program
from warpforge._analysis.lateness import stragglers
from warpforge._journal import file_writer
from warpforge._store import writer_projector

COLLECTIVES = ["ncclDevKernel_AllReduce", "ncclDevKernel_AllGather"]
STEP, STEPS = 10_000_000, 8
VIEW = "select process_id, rank, late_ns, judged_ns, is_straggler from stragglers"


def run(program, rank, draw, traits):
    """Work that overlaps, is out of order, outlasts its step, or has no call or no time."""
    if "sampled" in traits:
        steer(program, 0, 4 * STEP)
        program.window(0, 3 * STEP + rank)
        program.window(4 * STEP, STEPS * STEP)
    elif "expired" in traits:
        steer(program, 0)
        program.window(0, (STEPS + 1) * STEP)
    for step in range(rank if "expired" in traits else 0, STEPS):
        began = step * STEP + 1
        if "steps" in traits:
            program.span("step", began, None if step == STEPS - rank else began + STEP * 9 // 10)
        for number in range(8):
            launch = began + number * STEP // 8 + draw.randrange(999)
            start = launch + draw.randrange(STEP // 5)
            end = start + draw.randrange(STEP // 5) * (3 if rank == 1 else 1)
            name, fields = "k", {"device": rank}
            if "collectives" in traits and number % 2:
                name = COLLECTIVES[number == 3]
                end = start + draw.randrange(3) * 9999 + (0 if rank == 1 else STEP // 9)
            match draw.randrange(16):
                case 0:
                    start = None
                case 1:
                    fields["timing"] = "serialized"
                case 2:
                    fields["backend"] = "cpu"
            if draw.random() < 0.9:
                fields["correlation"] = program.call(launch, launch + 9)
            program.kernel(name, start, end, **fields)


@pytest.mark.parametrize(
    "traits",
    [
        "steps collectives",
        "collectives",
        "steps",
        "steps collectives sampled",
        "collectives sampled",
        "steps collectives expired",
    ],
)
def test_lateness_is_what_the_view_gives(tmp_path, monkeypatch, traits):
    monkeypatch.setattr(file_writer, "SEGMENT_BYTES", 3500)
    monkeypatch.setattr(writer_projector, "PART_ROWS", 10)
    programs = []
    for rank in range(3):
        with Program(tmp_path / "t", facts=b"RANK=%d\0" % rank) as program:
            programs.append(program)
            program._start, program.zero = programs[0]._start, programs[0].zero
            run(program, rank, random.Random(rank), traits.split())
    with warpforge.open(tmp_path / "t") as trace:
        assert len(trace._files["kernels"]) > 6
        for rank, program in enumerate(programs if "expired" in traits else ()):
            expire(trace, program, 0, rank * STEP + 1)
        expected = trace.sql(VIEW).to_pylist()
        assert any(row["late_ns"] for row in expected)
        assert stragglers(trace, {*COLLECTIVES}) == [pytest.approx(r, abs=1) for r in expected]
