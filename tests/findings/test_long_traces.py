"""What a summary does in place of the views, so that a long trace takes seconds."""

import itertools
import random

import pytest

import warpforge
from tests.findings.runs import MS, training
from tests.timeline.scenes import Program
from warpforge._analysis import explanation, span_sums
from warpforge._analysis.summary import summarise
from warpforge._analysis.sweep import swept
from warpforge._journal import file_writer
from warpforge._store import parts, writer_projector
from warpforge._store.arrays import batch_of_rows
from warpforge._store.narrowing import narrowed

NCCL = "ncclDevKernel_AllReduce"


def scramble(program, draw):
    """Work that overlaps and comes out of order, on two GPUs, with replays and pauses."""
    for start in range(0, 10_000, 2500):
        program.window(start + draw.randrange(900), start + 1000 + draw.randrange(1400))
    for number in range(150):
        start = max(number * 60 + draw.randrange(-400, 400), 1)
        end, device = (
            start + draw.choice([0, 5, 20, 50, 700 * (number % 9 == 0)]),
            draw.randrange(2),
        )
        match draw.randrange(12):
            case 0 | 1:
                program.copy(start, end, 8, device=device)
            case 2 | 3:
                program.kernel(NCCL, start, end, device=device)
            case 4:
                call = program.call(start, start + 200)
                program.kernel(
                    "k", start, end, device=device, correlation=call, timing="serialized"
                )
            case 5:
                program.kernel("k", None, None, device=device)
            case 6:
                program.kernel("k", start, end, device=device, backend="cpu")
            case _:
                program.kernel("k", start, end, device=device)


@pytest.mark.parametrize("seed", range(4))
def test_the_sweep_gives_what_the_views_give(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(file_writer, "SEGMENT_BYTES", 3000)
    monkeypatch.setattr(writer_projector, "PART_ROWS", 10)
    with Program(tmp_path / "t") as first, Program(tmp_path / "t") as second:
        second._start = first._start
        for program in (first, second)[: 1 + seed % 2]:
            scramble(program, random.Random(seed + (program is second) * 100))
    with warpforge.open(tmp_path / "t") as trace:
        assert len(trace._files["kernels"]) > 4
        query = "select * exclude (start_ns) from gpu_busy natural join time_split"
        expected = {row.pop("device"): row for row in trace.sql(query).to_pylist()}
        assert all(sum(row[key] for row in expected.values()) for key in expected[0])
        assert swept(trace, {NCCL}) == expected


def nest(program, draw):
    """Spans inside their namesakes, open, nameless or with a lost parent; and work of any sort."""
    spans = [0]
    for time in range(1, 150):
        name, end = draw.choice(["a", "b", "c", "d", None]), draw.choice([time + 7] * 5 + [None])
        parent = next(program._ids) if draw.random() < 0.05 else draw.choice([0, *spans[-4:]])
        spans.append(program.span(name, time, end, parent=parent))
        span, times = (
            draw.choice(spans),
            draw.choice([(time, time + draw.randrange(99))] * 5 + [()]),
        )
        if draw.random() < 0.2:
            program.copy(
                time, time + 3, 8, correlation=program.call(1, 2, span=span, category="copy")
            )
        else:
            backend = draw.choice(["nvidia", "nvidia", "cpu"])
            program.kernel("k", *times or (None, None), span=span, backend=backend)
    program.span("empty", 1, None)


@pytest.mark.parametrize("part", [(None, None), ("20ns", "1h")])
def test_spans_are_summed_as_their_view_does(tmp_path, monkeypatch, part):
    monkeypatch.setattr(file_writer, "SEGMENT_BYTES", 6000)
    monkeypatch.setattr(writer_projector, "PART_ROWS", 10)
    for seed in range(2):
        with Program(tmp_path / "t") as program:
            nest(program, random.Random(seed))
    with warpforge.open(tmp_path / "t") as whole, narrowed(whole, *part, None, None) as trace:
        expected = span_sums.span_totals(trace)
        assert len(expected) == 6
        monkeypatch.setattr(span_sums, "MOST_FOR_THE_VIEW", 0)
        monkeypatch.setattr(span_sums, "_SLAB", 64)
        monkeypatch.setattr(span_sums, "_VIEW", "not the view")
        assert span_sums.span_totals(trace) == expected


def test_spans_that_outlast_a_rings_parts_are_summed_too(tmp_path, monkeypatch):
    for _ in range(2):
        with Program(tmp_path / "t") as program:
            program._ids = itertools.count(10**9)
            for step in range(3):
                program.kernel("k", step, step + 5, span=program.span("step", 1, 9, parent=1))
    rows = [{"span_id": slot << 38 | 1, "process_id": slot, "name": "run"} for slot in range(2)]
    kept = tmp_path / parts.EXPIRED_PART
    kept.write_bytes(content := parts.encode("spans", [batch_of_rows("spans", rows)]))
    with warpforge.open(tmp_path / "t") as trace:
        trace._files["spans"][str(kept)] = parts.digest(content)
        expected = span_sums.span_totals(trace)
        assert {row["name"]: (row["spans"], row["gpu_ns"]) for row in expected} == {
            "step": (6, 30),
            "run": (2, 30),
        }
        monkeypatch.setattr(span_sums, "MOST_FOR_THE_VIEW", 0)
        monkeypatch.setattr(span_sums, "_VIEW", "not the view")
        assert span_sums.span_totals(trace) == expected


def test_a_sample_finds_what_the_whole_finds_and_says_that_it_is_one(tmp_path, monkeypatch):
    monkeypatch.setattr(explanation, "MOST_KERNELS", 1000)
    monkeypatch.setattr(explanation, "SAMPLED_KERNELS", 800)
    with warpforge.open(training(tmp_path / "t", "input", steps=200)) as trace:
        sampled, exact = summarise(trace), summarise(trace, exact=True)
    assert (sampled["judged"]["is_sample"], exact["judged"]["is_sample"]) == (True, False)
    assert sampled["judged"]["duration_ns"] < exact["judged"]["duration_ns"] / 2
    [found], [truth] = sampled["findings"], exact["findings"]
    assert (found["kind"], found["place"]) == (truth["kind"], truth["place"])
    assert found["share"] == pytest.approx(truth["share"], abs=0.03)
    assert sampled["steps"][0]["count"] == 200
    assert sampled["steps"][0]["median_ns"] == pytest.approx(
        exact["steps"][0]["median_ns"], MS / 1e9
    )
    for key in ("time_split", "devices", "kernels", "spans"):
        assert sampled[key] == exact[key]


def test_a_sample_that_misses_the_steps_is_taken_again_among_them(tmp_path, monkeypatch):
    monkeypatch.setattr(explanation, "MOST_KERNELS", 100)
    monkeypatch.setattr(explanation, "SAMPLED_KERNELS", 40)
    with Program(tmp_path / "t") as program:
        for number in range(300):
            if number < 5:
                program.span("step", number * MS, (number + 1) * MS)
            program.kernel("k", number * MS + 1, (number + 1) * MS)
    with warpforge.open(tmp_path / "t") as trace:
        judged = explanation.explain(trace, exact=False)["judged"]
    assert (judged["is_sample"], judged["of"]) == (True, "steps")
    assert judged["duration_ns"] == pytest.approx(4 * MS, rel=0.01)
