"""A sampled run's estimates against its truth, and what every reader makes of its gaps."""

import dataclasses
import itertools
import json
from unittest import mock

import pytest

import warpforge
from tests.analyses.sampled_programs import LOADS, MS, Load, S, record, steer
from tests.analyses.scenes import scene, table
from tests.driving import cli_here
from tests.hosts.ranks import add_rank, rhythm
from tests.operators.scenes import TorchProgram, inputs
from tests.timeline.scenes import Program, export
from warpforge._analysis import coverage_words
from warpforge._analysis.estimates import has_gaps
from warpforge._analysis.measures import measure
from warpforge._analysis.summary import summarise
from warpforge._analysis.sweep import swept
from warpforge._journal import host
from warpforge._journal.file_writer import FileWriter
from warpforge._journal.layout import TraceFolder
from warpforge._store import parts
from warpforge._store.narrowing import narrowed
from warpforge._store.projection import expired_rows
from warpforge._store.thinning import thinned


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    made = {}

    def run(name):
        if name not in made:
            path = tmp_path_factory.mktemp("sampled") / "trace"
            made[name] = path, record(path, LOADS[name])
        return made[name]

    return run


def ask(path, query):
    with warpforge.open(path) as trace:
        return trace.sql(query).to_pylist()


def expire(trace, program, start, end):
    """Adds the row with which a ring says that it has dropped that stretch."""
    hole = expired_rows(program.writer.slot, [(program.zero + start, program.zero + end)])
    path = trace.path.parent / f"hole-{program.writer.slot}.parquet"
    path.write_bytes(content := parts.encode("steering", hole["steering"]))
    trace._files["steering"][str(path)] = parts.digest(content)


@pytest.mark.parametrize("name", LOADS)
def test_estimates_are_within_a_few_percent_of_the_truth(runs, name):
    path, steps = runs(name)
    kernels = [kernel for _, _, launched in steps for kernel in launched]
    work_ns = sum(end - start for _, start, end in kernels)
    [row] = ask(path, "from kernel_totals, coverage, (select busy_ns from gpu_busy)")
    assert row["is_estimate"]
    assert row["count"] < len(kernels) / 3
    assert row["estimated_count"] == pytest.approx(len(kernels), rel=0.03)
    assert row["estimated_ns"] == pytest.approx(work_ns, rel=0.03)
    assert row["busy_ns"] / row["observed_ns"] == pytest.approx(work_ns / kernels[-1][2], rel=0.03)


@pytest.mark.parametrize(
    ("spans", "share", "words"),
    [(True, 1, "by the count of `step` spans"), (False, 0.7, "may then be a third too low")],
)
def test_a_loop_that_windows_slow_is_scaled_by_its_spans(tmp_path, spans, share, words):
    load = Load(2, MS, 10 * MS, drag_ns=5 * MS)
    steps = record(tmp_path / "t", load, count=4, spans=spans)
    with warpforge.open(tmp_path / "t") as trace:
        found = summarise(trace)
    [kernel], [gpu] = found["estimates"]["kernels"], found["estimates"]["devices"]
    assert kernel["count"] == pytest.approx(share * 2 * len(steps), rel=0.03)
    assert gpu["busy_share"] == pytest.approx(share * 2 * MS * len(steps) / (24 * S), rel=0.03)
    assert words in " ".join(coverage_words.sampling(found["coverage"]))


def test_spans_that_are_not_alike_do_not_set_the_scale(tmp_path):
    """An idle server polls, and so has most of its steps where it has no work."""
    with Program(tmp_path / "t") as program:
        steer(program, 0, 2 * S)
        for window in ((0, 0), (MS, S + MS), (2 * S, 2 * S)):
            program.window(*window)
        starts = [*range(0, 1900 * MS, 20 * MS), *range(1900 * MS, 2 * S + 1, MS // 2)]
        for start, end in itertools.pairwise(starts):
            program.span("step", start, end)
    assert ask(tmp_path / "t", "select scale, scaled_by from coverage") == [
        {"scale": pytest.approx(2), "scaled_by": None}
    ]


def test_findings_count_steps_rightly_where_time_passes_between_them(tmp_path):
    record(tmp_path / "t", Load(10, MS, 5 * MS, rest_ns=50 * MS), count=4)
    assert "10 gaps a step" in " ".join(cli_here("summary", tmp_path / "t").stdout.split())


def test_a_stall_between_windows_is_told_from_its_span(tmp_path):
    with Program(tmp_path / "t") as program:
        steer(program, 0, 9 * S)
        for window in ((0, 0), (MS, S), (9 * S, 9 * S)):
            program.window(*window)
        for start, end in itertools.pairwise([*range(2 * MS, 2 * S, 100 * MS), 7 * S + 902 * MS]):
            program.span("step", start, end)
    said = " ".join(cli_here("summary", tmp_path / "t").stdout.split())
    assert "longest 100 ms The longest step fell in a gap, and took 6.00 s" in said


def test_a_step_keeps_its_figures_if_the_program_itself_paused_within_it(tmp_path):
    with Program(tmp_path / "t") as program:
        for window in ((0, 13 * MS), (15 * MS, 20 * MS), (30 * MS, 40 * MS)):
            program.window(*window)
        for start in range(0, 40 * MS, 10 * MS):
            span = program.span("step", start + 1, start + 9 * MS + 1)
            if start != 20 * MS:
                call = program.call(start + MS, start + MS + 1, span=span)
                program.kernel("work", start + MS, start + 2 * MS, correlation=call)
    rows = ask(tmp_path / "t", "select elapsed_ns, kernels, busy_ns from steps order by step")
    seen, unseen = (9 * MS, 1, MS), (None, None, None)
    assert [tuple(row.values()) for row in rows] == [seen, seen, unseen, seen]


@pytest.mark.parametrize("name", ["deep queue", "synchronous steps"])
def test_unseen_work_at_the_start_of_a_window_is_not_idle_time(runs, name):
    path, steps = runs(name)
    with warpforge.open(path) as trace:
        gaps = trace.table("idle_gaps").to_pylist()
        [busy] = trace.table("gpu_busy").to_pylist()
        assert (
            swept(trace, set())[busy["device"]].items()
            >= {key: busy[key] for key in ("busy_ns", "idle_ns", "paused_ns")}.items()
        )
        whole = trace.sql("from steps where is_seen").to_pylist()
        others = trace.sql(
            "select distinct kernels, busy_ns, elapsed_ns from steps where not is_seen"
        )
        assert (
            trace.sql(
                "from critical_path anti join (from steps where is_seen) using (step)"
            ).num_rows
            == 0
        )
    assert max(gap["duration_ns"] for gap in gaps) < LOADS[name].rest_ns + MS
    assert sum(gap["duration_ns"] for gap in gaps) == busy["idle_ns"]
    assert len(whole) + 100 < len(steps)
    assert {step["kernels"] for step in whole} == {20}
    assert all(step["elapsed_ns"] < 1.01 * step["busy_ns"] for step in whole)
    assert others.to_pylist() == [dict.fromkeys(others.column_names)]


def test_a_thinned_or_narrowed_trace_keeps_the_edges_of_its_windows(runs):
    path, _ = runs("deep queue")
    query = "select sum(idle_ns) / sum(duration_ns) as share from gpu_busy"
    with warpforge.open(path) as trace, thinned(trace, 900) as sample:
        assert sample.sql(query)[0][0].as_py() < 0.01
        with narrowed(trace, None, None, "step", None) as chosen:
            whole_steps = "select distinct kernels from steps where is_seen"
            assert chosen.sql(whole_steps).to_pylist() == [{"kernels": 20}]
            assert has_gaps(chosen)
    part = json.loads(cli_here("summary", path, "--span", "step", "--json").stdout)
    assert part["devices"][0]["idle_ns"] < 0.01 * part["devices"][0]["busy_ns"]
    assert part["estimates"] is None


def test_the_summary_marks_estimates_and_its_findings_are_for_each_step(runs):
    path, steps = runs("launch-bound")
    said = " ".join(cli_here("summary", path).stdout.split())
    for words in ("busy ~40%", "12 windows saw 12.0 s of 1.20 min", "20 gaps a step", "~28."):
        assert words in said
    assert "paused" not in said
    [span] = ask(path, "from span_estimates")
    assert (span["spans"], span["mean_kernels"], span["mean_gpu_ns"]) == (len(steps), 20, 80 * MS)


def test_the_report_and_the_timeline_show_what_was_not_seen(runs, tmp_path):
    path, _ = runs("steps longer than a window")
    assert cli_here("report", path, "-o", tmp_path / "page.html").returncode == 0
    page = (tmp_path / "page.html").read_text()
    for words in ("Sampled: ~ marks", "~ Whole run", "no step was seen fully", "Not recorded"):
        assert words in page
    export(runs("deep queue")[0], tmp_path / "timeline.json", "chrome")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    names = [event["name"] for event in events]
    assert (names.count("Between windows"), names.count("Earlier work")) == (13, 12)
    assert {e["args"].get("gpu_seen") for e in events if e["name"] == "step"} == {
        None,
        "partial",
        "none",
    }


def test_the_busy_track_of_a_long_run_is_not_watered_down_by_its_gaps(tmp_path):
    day = 86_400 * S
    with Program(tmp_path / "t") as program:
        steer(program, 0, day // 2)
        program.span("run", 1, day)
        for window in ((0, 0), (7 * S, 8 * S), (day - 9 * S, day - 8 * S), (day, day)):
            program.window(*window)
            for start in range(*window, 10 * MS):
                program.kernel("work", start, start + 10 * MS)
    export(tmp_path / "t", tmp_path / "timeline.json", "chrome")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    busy = [(e["ts"], *e["args"].values()) for e in events if "GPU 0: busy" in e["name"]]
    stretches = [(b[0] - a[0], a[1]) for a, b in itertools.pairwise(busy) if a[1]]
    assert stretches == [(pytest.approx(1e6), 100)] * 2


def test_a_run_with_no_window_says_what_to_do_and_why_it_stayed_attached(tmp_path):
    record(tmp_path / "t", LOADS["launch-bound"], count=0, period_ns=4 * S, stays_attached="a why")
    said = " ".join(cli_here("summary", tmp_path / "t").stdout.split())
    assert "one window of 1.00 s in every 4.00 s, and none fell" in said
    assert "--sample-window 10ms" in said
    assert "stayed attached between windows, at some cost: a why" in said
    assert ask(tmp_path / "t", "select scale from coverage") == [{"scale": None}]


def test_pauses_and_expired_time_are_neither_idle_nor_scaled_over(tmp_path):
    with Program(tmp_path / "t") as program:
        for time, is_paused in ((0, 0), (10 * S, 1), (30 * S, 0)):
            steer(program, time, 10 * S, paused=is_paused)
        for start in (0, 30 * S, 40 * S):
            program.window(start, start + S)
            program.span("request", start + MS, start + S - MS)
            for n in range(10):
                program.kernel("work", start + n * S // 10, start + n * S // 10 + 50 * MS)
        program.window(50 * S, 50 * S)
        program.span("request", 5 * S, 6 * S)
    with warpforge.open(tmp_path / "t") as trace:
        expire(trace, program, 40 * S + S // 2, 50 * S)
        [row] = trace.table("coverage").to_pylist()
        assert (row["paused_ns"], row["expired_ns"]) == (20 * S, 9.5 * S)
        assert row["represented_ns"] == 20.5 * S
        assert trace.table("gpu_busy")["idle_ns"].to_pylist() == [25 * 50 * MS]
        requests = trace.sql("select latency_ns > 0, kernels from requests order by start_ns")
        assert [*zip(*requests.to_pydict().values(), strict=True)] == [
            (True, 0),
            (True, None),
            (True, 0),
            (True, None),
        ]
        assert summarise(trace)["pauses"][0]["paused_ns"] == 20 * S


def test_the_gate_compares_whole_steps_and_refuses_totals(runs, tmp_path):
    load, (sampled, _) = LOADS["launch-bound"], runs("launch-bound")
    record(tmp_path / "same", load, count=1, sampled=False)
    record(tmp_path / "fast", dataclasses.replace(load, kernel_ns=3 * MS), count=1, sampled=False)
    record(tmp_path / "bare", load, count=1, sampled=False, spans=False)
    same, fast, bare = (
        cli_here("check", sampled, "--baseline", tmp_path / name)
        for name in ("same", "fast", "bare")
    )
    assert (same.returncode, fast.returncode, bare.returncode) == (0, 1, 1)
    assert "fully seen steps" in " ".join(same.stdout.split())
    assert "+33" in fast.stdout
    assert "was seen only in part" in " ".join(bare.stdout.split())


def test_compare_scales_a_sampled_run_and_says_so(runs):
    path, steps = runs("launch-bound")
    with warpforge.open(path) as trace:
        found = measure(trace, "step")
    assert found["times"]["busy_ns"] == pytest.approx(len(steps) * 80 * MS, rel=0.03)
    assert (found["paused_ns"], round(found["scale"])) == (0, 6)


def test_a_straggler_is_found_from_the_steps_that_were_seen(tmp_path):
    for rank in range(3):
        with scene(tmp_path / "t", rank, rank) as made:
            steer(made.program, 0, 10 * S)
            for window in ((0, 0), (2050, 4500), (7050, 9500), (10_000, 10_000)):
                made.program.window(*(1000 * time for time in window))
            for start in range(0, 10_000, 1000):
                made.span("step", start, start + 990)
                work = 800 if rank == 1 else 500
                for launch, name, edges in (
                    (10, "k", (20, work)),
                    (100, "ncclKernel_AllReduce", (work, 900)),
                ):
                    if 2050 < (start + launch - 2000) % 5000 + 2000 < 4500 and start >= 2000:
                        made.kernel(start + launch, *(start + edge for edge in edges), name)
    found = table(tmp_path / "t", "select rank, collectives, late_ns, is_straggler from stragglers")
    assert found == [(0, 2, 0, False), (1, 2, 600, True), (2, 2, 0, False)]


def test_spans_that_the_real_collector_saw_fully_have_all_their_kernels(gpu):
    code = """
        import time
        init()
        until = time.monotonic() + 0.6
        while time.monotonic() < until:
            with warpforge.span("step"):
                for _ in range(3):
                    launch()
                    time.sleep(0.001)
                synchronize()
    """
    gpu.run(code, flags=["--sample", "50%", "--sample-window", "50ms"])
    query = """
        select gpu_seen, count(kernel_id) as launches from spans left join kernels using (span_id)
        group by span_id, gpu_seen"""
    found = [(row["gpu_seen"], row["launches"]) for row in ask(gpu.trace, query)]
    assert found
    assert all(seen == "partial" or n == {"full": 3, "none": 0}[seen] for seen, n in found)


def test_a_run_of_many_launchers_is_told_by_the_one_that_ended_worst(tmp_path):
    trace = TraceFolder(tmp_path / "t")
    trace.create(overwrite=False, overwrite_hint="")
    for rank in range(6):
        with mock.patch.object(host, "host_name", return_value=f"node{rank // 2}"):
            launcher = FileWriter(trace, "launcher", ["train"], b"RANK=%d\0" % rank)
        launcher.close(*(("signal", 9) if rank == 4 else ("exited", 0)))
    heading = cli_here("summary", tmp_path / "t").stdout.splitlines()[1]
    assert heading.startswith("rank 4: killed by SIGKILL")
    assert heading.endswith("on 3 hosts")


def test_steps_are_matched_where_a_ring_has_left_ranks_unequal_parts(tmp_path):
    programs = []
    for rank, kept in enumerate((0, 3000)):
        with scene(tmp_path / "t", rank, rank) as made:
            programs.append(made.program)
            made.program.window(1000 * kept, 10 * MS)
            for start in range(kept, 10_000, 1000):
                made.span("step", start + 1, start + 990)
                length = 100 + start // 20  # Set against another step's, it would seem late.
                made.kernel(start + 10, start + 900 - length, start + 900, "ncclKernel_AllReduce")
    with warpforge.open(tmp_path / "t") as trace:
        programs[1].zero = programs[0].zero
        expire(trace, programs[1], 0, 3 * MS)
        found = trace.sql("select collectives, late_ns from stragglers").to_pylist()
    assert found == [{"collectives": 6, "late_ns": 0}] * 2


def test_flops_are_over_the_steps_that_were_seen_and_ran_after_their_window(tmp_path):
    with TorchProgram(tmp_path / "t") as program:
        steer(program, 0, 10 * S)
        for window in ((0, 0), (50 * MS, 85 * MS), (S, S)):
            program.window(*window)
        for start in range(0, 200 * MS, 10 * MS):
            step = program.span("step", start, start + 9 * MS)
            if 50 * MS <= start < 85 * MS:
                square = inputs((1000, 1000), (1000, 1000))
                span = program.operator("aten::mm", start + MS, square, parent=step)
                program.launch(span, "gemm", start + MS + 1, start + 100 * MS, start + 110 * MS)
    found = ask(tmp_path / "t", 'select "steps", duration_ns, flops from flop_utilization')
    assert found == [{"steps": 3, "duration_ns": 30 * MS, "flops": 6e9}]


def test_a_timeline_moves_a_host_onto_the_others_clock_and_says_so(tmp_path):
    ends = {"ncclKernel_AllReduce": rhythm(40)}
    add_rank(tmp_path / "t", 0, "a", ends)
    add_rank(tmp_path / "t", 1, "b", ends, offset_ns=3 * MS)
    export(tmp_path / "t", tmp_path / "timeline.json", "chrome")
    text = (tmp_path / "timeline.json").read_text()
    last = {
        event["pid"]: event["ts"] + event["dur"]
        for event in json.loads(text)["traceEvents"]
        if "AllReduce" in event["name"]
    }
    one, other = last.values()
    assert abs(one - other) < 20
    assert "clock moved by -3.0" in text or "clock moved by -2.99" in text
