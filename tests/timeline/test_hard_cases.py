"""Made-up traces that a plain export would mangle, as Perfetto's engine reads them."""

import itertools
import json
import os
import random
from collections import Counter

import pytest

from tests.driving import rows
from tests.synthetic import training
from tests.timeline.scenes import Program
from warpforge._exporters.timeline import perfetto, reading
from warpforge._journal import file_writer
from warpforge._store import writer_projector

NAMES = {
    b'say "hi" \\ \\u0041 {}': 'say "hi" \\ \\u0041 {}',
    b"bad \xff\xc3 bytes": "bad \\xff\\xc3 bytes",
    b"tab\t line\n\r esc\x1b del\x7f": "tab\t line\n\r esc\x1b del\x7f",
    b"ends in \\": "ends in \\",
    b"nul\0after": "nul\\x00after",
    "核 😀 \u2028 %s %d".encode(): "核 😀 \u2028 %s %d",
    b"": "(no name)",
    None: "(no name)",
    b"x" * 60_000: "x" * 60_000,
}


def test_any_name_survives_wherever_it_is(viewer, tmp_path):
    with Program(tmp_path / "t", command=['"q\\', "\udcff\n"]) as program:
        for time, name in enumerate(NAMES):
            program.span(name, time * 10, time * 10 + 5)
            program.log(name, time * 10)
            program.call(time * 10, time * 10 + 5, name=name, category="wait")
            program.writer.emit("counter", kernel=time + 1, name=name, unit=name, value=1.0)
            program.kernel(name, time * 10, time * 10 + 5)
    slices = viewer.open(program.path)
    for row in ("CPU thread 1", "CPU thread 1 events", "CPU thread 1 calls"):
        assert [s.name for s in slices if s.row == row] == list(NAMES.values())
    kernels = [s.arguments.get("kernel", s.name) for s in slices if s.row == "GPU 0"]
    assert kernels == list(NAMES.values())
    assert len(viewer.samples("Kernel counter")) == len(NAMES)
    [(command,)] = rows(program.path, "select command from processes")
    assert (f"here ({command})",) in viewer.rows("select name from process")


def test_attributes_become_arguments_of_their_own_type(viewer, tmp_path):
    given = {
        "n": -3,
        "x": 0.25,
        "yes": True,
        "s": 'a"\0\ud800',
        "none": None,
        "list": [1, {"a": 2}],
    }
    given |= {"huge": 1 << 70, "nan": float("nan"), "span_id": "mine", "error": "mine"}
    with Program(tmp_path / "t") as program:
        program.span("a", 0, 5, attributes=json.dumps(given), error="KeyError")
        program.span("b", 10, 15, attributes='{"cut short')
        program.span("c", 20, 25, attributes="[1]")
    a, b, c = (s.arguments for s in viewer.open(program.path))
    assert {key.replace(" ", "_"): value for key, value in a.items()} == {
        "n": -3,
        "x": 0.25,
        "yes": 1,
        "s": 'a"\\x00\\ud800',
        "none": "null",
        "list": '[1, {"a": 2}]',
        "huge": str(1 << 70),
        "nan": "NaN",
        "attribute_span_id": "mine",
        "attribute_error": "mine",
        "span_id": 1,
        "state": "failed",
        "error": "KeyError",
    }
    assert (b["attributes"], c["attributes"]) == ('{"cut short', "[1]")


def test_kernels_that_overlap_on_a_stream_all_show_and_busy_time_is_their_union(viewer, tmp_path):
    ranges = [(0, 6000), (4000, 13000), (4000, 13000), (5000, 5000), (13000, 14000), (19000, 20000)]
    with Program(tmp_path / "t") as program:
        for start, end in ranges:
            program.kernel("k", start, end)
    slices = viewer.open(program.path, program.zero)
    assert sorted((s.start, s.start + s.duration) for s in slices) == ranges
    assert {s.parent for s in slices} == {None}
    assert viewer.samples("GPU 0: busy") == [(0, 100), (14000, 0), (19000, 100), (20000, 0)]


@pytest.mark.parametrize("seed", range(3))
def test_a_crowd_of_equal_times_in_no_order_survives_any_cut(viewer, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(file_writer, "SEGMENT_BYTES", 8000)
    monkeypatch.setattr(writer_projector, "PART_ROWS", 20)
    monkeypatch.setattr(reading, "SLAB_ROWS", 96)
    monkeypatch.setattr(perfetto, "_LEAST_RUN", 8)
    monkeypatch.setattr(perfetto, "_MOST_INTERNED", 50)
    pick, expected, parents, arrows, spans = random.Random(seed), [], {}, [], [(0, None, 0)]
    with Program(tmp_path / "t") as program:
        for number in range(400):
            parent, parent_name, near = pick.choice([spans[0], *spans[-3:]])
            start = near + pick.choice([0, 0, 1, 2]) if parent else pick.randrange(300)
            length, delay = pick.choice([0, 0, 1, 2, 3, 5, 40]), pick.choice([0, 0, 1, 90])
            end = None if pick.random() < 0.05 else start + length
            span, kernel, call, log = (f"{kind}{number}" for kind in "skcl")
            spans.append((program.span(span, start, end, parent=parent), span, start))
            launch = program.call(start, start + length % 3, name=call)
            program.kernel(kernel, start + delay, start + delay + length, correlation=launch)
            program.log(log, start, duration=length)
            expected += [(span, start, end and length), (call, start, length % 3)]
            expected += [(kernel, start + delay, length), (log, start, length)]
            parents[span] = parent_name
            arrows.append((call, kernel))
    slices = viewer.open(program.path, program.zero)
    assert len(list(program.path.glob("kernels/0*"))) > reading._MOST_LOADED
    assert Counter(s[:3] for s in slices) == Counter(expected)
    assert sorted((tail.name, head.name) for tail, head in viewer.arrows()) == sorted(arrows)
    nested = [s for s in slices if s.parent and s.duration != 0]  # Perfetto stacks instants.
    assert nested
    assert all(s.parent == parents[s.name] for s in nested)


def test_a_long_span_that_ends_many_parts_later_still_holds_its_children(
    viewer, tmp_path, monkeypatch
):
    monkeypatch.setattr(writer_projector, "PART_ROWS", 20)
    monkeypatch.setattr(reading, "SLAB_ROWS", 64)
    training(tmp_path / "t")
    slices = viewer.open(tmp_path / "t")
    assert len(list(tmp_path.glob("t/spans/0*"))) > 3
    assert [s.parent for s in slices if s.name == "step"] == ["run"] * 31
    assert len(viewer.arrows()) == 240


def test_interleaved_tasks_keep_their_own_children(viewer, tmp_path):
    with Program(tmp_path / "t") as program:
        a, b = program.span("a", 0, 60), program.span("b", 10, 90)
        program.span("inside by chance", 12, 14)
        program.span("of b", 20, 30, parent=b)
        program.span("of a", 25, 50, parent=a)
        program.span("outlives a", 55, 70, parent=a)
    assert [(*s[:3], s.parent) for s in viewer.open(program.path, program.zero)] == [
        ("a", 0, 60, None),
        ("b", 10, 80, None),
        ("inside by chance", 12, 2, None),
        ("of b", 20, 10, "b"),
        ("of a", 25, 25, "a"),
        ("outlives a", 55, 15, None),
    ]


def test_spans_nested_deeper_than_perfetto_allows_all_show(viewer, tmp_path):
    with Program(tmp_path / "t") as program:
        parent = 0
        for depth in range(600):
            parent = program.span("recursion", depth, 2000 - depth, parent=parent)
    slices = viewer.open(program.path, program.zero)
    assert [(s.start, s.duration) for s in slices] == [(n, 2000 - 2 * n) for n in range(600)]


def test_what_was_left_unfinished_or_lost_is_marked(viewer, tmp_path):
    with Program(tmp_path / "t") as program:
        program.span("step", 0, None)
        program.call(10, 20, kernel_name="hangs()")
        program.call(30, 40, kernel_name="too_big()", result=701)
        program.kernel("no time", None, None, correlation=program.call(42, 44))
        program.call(50, None, name="cuCtxSynchronize", category="wait")
    slices = {s.name: s for s in viewer.open(program.path)}
    assert (slices["step"].duration, slices["step"].arguments["state"]) == (None, "open")
    assert slices["cuLaunchKernel (unconfirmed)"].arguments["kernel"] == "hangs()"
    assert slices["cuLaunchKernel (failed)"].arguments["result"] == 701
    assert slices["cuCtxSynchronize (open)"].duration is None
    assert slices["Lost: bad_timestamps"].arguments["count"] == 1
    assert (viewer.written.untimed, viewer.arrows()) == (1, [])
    assert viewer.written.losses == {"bad_timestamps": 1, "unconfirmed_launches": 1}


def test_a_graph_launch_has_one_arrow_to_its_first_piece_of_work(viewer, tmp_path):
    with Program(tmp_path / "t") as program:
        launch = program.call(0, 10, name="cuGraphLaunch", category="graph_launch")
        for start in (90, 50, 70):
            program.kernel("k", start, start + 5, correlation=launch, graph=3, stream=start)
        program.copy(30, 40, 8, correlation=launch, graph=3)
    slices = viewer.open(program.path, program.zero)
    assert [(tail.start, head.start) for tail, head in viewer.arrows()] == [(0, 30)]
    assert [s.arguments.get("graph_id") for s in slices] == [None, 3, 3, 3, 3]


def test_ranks_with_one_pid_on_two_hosts_stay_apart(viewer, tmp_path):
    for rank, host in enumerate(("north", "south")):
        with Program(tmp_path / "t", host, b"RANK=%d\0" % rank) as program:
            launch = program.call(0, 10**9)
            program.kernel(host, 10**9, 2 * 10**9, correlation=launch, device=rank)
    viewer.open(program.path)
    names = dict(viewer.rows("select pid, name from process"))
    assert [(names[a.pid], a.pid == b.pid, b.name, b.row) for a, b in viewer.arrows()] == [
        ("north, rank 0 (made-up)", True, "north", "GPU 0 stream 7"),
        (f"south, rank 1, pid {os.getpid()} (made-up)", True, "south", "GPU 1 stream 7"),
    ]


def test_counters_are_at_their_kernels_and_the_load_is_derived(viewer, tmp_path):
    with Program(tmp_path / "t") as program:
        for kernel, number in zip((1, 2, 2, 3, 9), (0.1, 1e300, float("nan"), 4, 5), strict=True):
            program.writer.emit("counter", kernel=kernel, name="hits", unit="%", value=number)
        first, second = program.call(0, 5), program.call(100, 105)
        program.kernel("a", 200, 300, correlation=first)
        program.kernel("b", 400, 500, correlation=second)
        program.kernel("no time", None, None)
        program.kernel("on the CPU", 500, 600, backend="cpu", timing="host")
        program.copy(600, 800, 5000)
        program.copy(800, 1000, 5000, direction="memset")
    slices = {s.name: s for s in viewer.open(program.path, program.zero)}
    assert viewer.samples("Kernel counter hits") == [(200, 0.1), (400, 1e300)]
    assert viewer.written.untimed == 3
    assert viewer.samples("GPU 0: queue") == [(0, 1), (100, 2), (200, 1), (400, 0)]
    assert viewer.samples("GPU 0: copies") == [(0, 0), (600, 25), (800, 0)]
    changes = [0, 200, 300, 400, 500, 600, 1000]
    assert viewer.samples("GPU 0: busy") == list(zip(changes, itertools.cycle([0, 100])))
    assert slices["on the CPU"].row == "Kernels on the CPU"
    assert slices["on the CPU"].arguments["timing"] == "host"


def test_a_log_line_is_an_instant_and_a_pause_is_a_slice(viewer, tmp_path):
    with Program(tmp_path / "t") as program:
        program.log("full", 5, level="critical", source="logging", attributes='{"disk": "a"}')
        program.log("gc", 10, source="gc", duration=700, thread=2)
    line, pause = viewer.open(program.path, program.zero)
    assert line[:4] == ("full", 5, 0, "CPU thread 1 events")
    assert line.arguments == {"disk": "a", "level": "critical", "source": "logging"}
    assert pause[:4] == ("gc", 10, 700, "CPU thread 2 events")


def test_times_stay_exact_weeks_into_a_run_and_before_its_start(viewer, tmp_path):
    starts = [-777, *(20 * 86_400 * 10**9 + 1001 * n for n in range(300))]
    with Program(tmp_path / "t") as program:
        for start in starts:
            program.kernel("k", start, start + 999)
    assert [s[1:3] for s in viewer.open(program.path, program.zero)] == [(s, 999) for s in starts]


def test_a_trace_with_nothing_in_it_gives_a_file_that_opens(viewer, tmp_path):
    with Program(tmp_path / "t") as program:
        pass
    assert viewer.open(program.path) == []
