"""What a dump holds of made-up journals."""

import shutil

import pytest

from tests.driving import ROOT, cli_here, losses, rows, value
from tests.scripted import MS, S, Script, expire
from tests.synthetic import all_rows
from warpforge._journal import reader
from warpforge._journal.layout import TraceFolder
from warpforge._store import writer_projector
from warpforge._store.dump import dumping
from warpforge._store.projector import Projector
from warpforge._store.verify import verify

WAITING = "select kernel_name, span_name from unconfirmed_launches"
WINDOWS = "select duration_ns / 1e9 from windows order by start_ns, duration_ns"


def dumped(path, last_s):
    target = TraceFolder(path.with_name(f"{path.name}-dump"))
    covered = dumping.dump(TraceFolder(path), target, last_s)
    verdict = verify(target)
    assert not verdict.journal_damage + verdict.table_damage
    return target.path, covered


def project(path):
    with Projector(TraceFolder(path)) as projector:
        projector.step(tail=True)


def steps(script, count):
    """Of a second each."""
    for _ in range(count):
        with script.span("step", 500 * MS):
            script.kernel("gemm", 500 * MS)
            script.log("tick")


@pytest.fixture
def run(tmp_path):
    script = Script(tmp_path / "run")
    script.observe()
    script.begin("train")
    yield script
    script.writer.abandon()


def hang(script, duration_ns):
    steps(script, 3)
    with script.span("backward"), script.span("reduce"):
        script.launch("all_reduce")
        script.wait(MS)
        script.launch("queued")
    script.begin("wait")
    script.wait(duration_ns)


def test_rows_are_cut_to_the_time_and_are_those_of_the_run(run):
    steps(run, 100)
    path, covered = dumped(run.path, 39.75)
    assert (covered.last_ns - covered.first_ns, covered.unbroken_ns) == (39750 * MS, None)
    whole, part = all_rows(run.path), all_rows(path)
    for table in ("kernels", "api_calls"):
        assert part[table] == [r for r in whole[table] if r["start_ns"] >= covered.last_ns - 40 * S]
        assert len(part[table]) == 40
    assert part["devices"] == whole["devices"]
    assert rows(
        path, "select name, state, gpu_seen, count(*) from spans group by all order by all"
    ) == [
        ("step", "ended", "full", 39),
        ("step", "ended", "partial", 1),
        ("train", "open", "partial", 1),
    ]
    assert value(path, "select count(*) from logs where message = 'tick'") == 40
    assert rows(path, WINDOWS) == [(39.75,)]
    assert [row["ending"] for row in part["processes"]] == ["running"]
    assert not part["losses"]


def test_all_of_a_real_capture_is_the_same_trace(tmp_path):
    source = shutil.copytree(ROOT / "examples/h100-training", tmp_path / "whole")
    whole, part = all_rows(source), all_rows(dumped(source, 3600)[0])
    [remark] = [row for row in part["logs"] if row not in whole["logs"]]
    assert "dump" in remark["message"]
    assert part | {"logs": []} == whole | {"logs": []}


@pytest.mark.parametrize("share", [0.3, 0.8])
def test_no_cut_through_a_real_capture_parts_a_row_from_what_it_refers_to(tmp_path, share):
    source = shutil.copytree(ROOT / "examples/h100-sync", tmp_path / "whole")
    whole = all_rows(source)
    starts = sorted(row["start_ns"] for row in whole["kernels"])
    last_ns = max(row["start_ns"] + row["duration_ns"] for row in whole["processes"])
    path, covered = dumped(source, (last_ns - starts[int(len(starts) * share)]) / S)
    part = all_rows(path)
    for table in ("kernels", "copies"):
        ending = [r for r in whole[table] if r["start_ns"] + r["duration_ns"] >= covered.first_ns]
        assert part[table] == ending
    assert 0 < len(part["kernels"]) < len(starts)
    spans = {row["span_id"] for row in part["spans"]} | {None}
    assert {row["span_id"] for row in part["kernels"] + part["api_calls"]} <= spans
    assert {row["parent_id"] for row in part["spans"]} <= spans
    assert {*map(repr, part["api_calls"])} <= {*map(repr, whole["api_calls"])}
    assert not part["losses"]


def test_a_kernel_that_ends_in_the_time_brings_its_old_launch_and_spans(run):
    with run.span("outer"), run.span("inner"):
        finish = run.launch("long")
    steps(run, 130)
    finish()
    path, _ = dumped(run.path, 0.1)
    chain = "select k.name, s.name, p.name from kernels k join spans s using (span_id) "
    chain += "join spans p on p.span_id = s.parent_id"
    assert rows(path, chain) == [("long", "inner", "outer")]
    assert rows(path, "select kernel_name, state from api_calls") == [("long", "confirmed")]
    assert rows(path, "select name from spans order by span_id") == [
        (name,) for name in ("train", "outer", "inner", "step")
    ]


def test_a_hang_long_before_the_time_is_there_and_is_no_loss(run):
    hang(run, 600 * S)
    path, _ = dumped(run.path, 5)
    assert rows(path, WAITING) == [("all_reduce", "reduce"), ("queued", "reduce")]
    assert rows(path, "select name, state from spans order by span_id") == [
        ("train", "open"),
        ("backward", "ended"),
        ("reduce", "ended"),
        ("wait", "open"),
    ]
    assert value(path, "select count(*) from kernels") == 0
    assert not losses(path)


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_launch_that_hung_outlives_its_segment_in_a_ring(run, monkeypatch, is_killed):
    monkeypatch.setattr(writer_projector, "PART_SEGMENTS", 2)
    hang(run, 300 * S)
    if is_killed:
        run.writer.abandon()
    project(run.path)
    expire(run.path, 0, 3)
    path, covered = dumped(run.path, 5)
    assert sorted(rows(path, WAITING)) == [("all_reduce", None), ("queued", None)]
    assert covered.unbroken_ns is None
    assert losses(path) == ({"abrupt_end": None, "unconfirmed_launches": 2} if is_killed else {})


def test_it_reads_no_further_back_than_it_must_and_keeps_losses_that_still_hold(run, monkeypatch):
    monkeypatch.setattr(writer_projector, "PART_SEGMENTS", 2)
    run.emit("loss", time=run.now, count=-1, reason="counters_busy", detail="another tool")
    run.emit("loss", time=run.now, count=7, reason="dropped_records", detail="long ago")
    for _ in range(12):
        steps(run, 1)
        run.wait(30 * S)
    project(run.path)
    read, reading = [], reader.read_finished

    def spy(trace, slot, number, **options):
        read.extend([number] * (trace.path == str(run.path)))
        return reading(trace, slot, number, **options)

    monkeypatch.setattr(reader, "read_finished", spy)
    path, _ = dumped(run.path, 5)
    assert min(read) > 4
    assert losses(path) == {"counters_busy": None}


def test_segments_that_are_compressed_or_expire_under_it_only_shorten_it(run):
    steps(run, 200)
    turns = iter([lambda: project(run.path), lambda: expire(run.path, 0, 1)])
    target = TraceFolder(run.path.with_name("dump"))
    covered = dumping.dump(
        TraceFolder(run.path), target, 500, progress=lambda *_: next(turns, lambda: None)()
    )
    length_s = (covered.last_ns - covered.first_ns) / S
    assert covered.unbroken_ns == covered.first_ns
    assert 130 < length_s < 145
    assert abs(value(target.path, "select count(*) from kernels") - length_s) <= 1
    assert rows(target.path, WINDOWS) == [(length_s,)]
    assert not losses(target.path)


def test_a_hole_within_the_time_is_no_idle_time_and_no_hang(run):
    finish = run.launch("ends in the hole")
    steps(run, 70)
    finish()
    steps(run, 130)
    expire(run.path, 2, 2)
    path, covered = dumped(run.path, 190)
    assert 105 * S < covered.last_ns - covered.unbroken_ns < 110 * S
    assert 155 < sum(duration for (duration,) in rows(path, WINDOWS)) < 165
    assert rows(path, WAITING) == []
    assert losses(path).keys() == {"expired"}


def test_a_dump_that_begins_and_ends_between_windows_shows_those_gaps(tmp_path):
    run = Script(tmp_path / "run")
    run.emit("steering", 0, time=run.now, window_ns=S, period_ns=10 * S)
    for window in range(1, 11):
        run.observe(window)
        run.kernel("gemm", S)
        run.look_away(window)
        run.wait(9 * S)
    path, _ = dumped(run.path, 25)
    assert rows(path, WINDOWS) == [(1,), (1,)]
    assert rows(path, "select duration_ns / 1e9 from pauses order by start_ns") == [
        (75,),
        (5,),
        (9,),
        (9,),
    ]
    assert value(path, "select duration_ns from steering where mode = 'sampled'") == 25 * S


def test_every_rank_is_there_however_and_whenever_it_ended(run):
    done, crashed = (Script(run.path, joins=True) for _ in range(2))
    done.close()
    crashed.begin("stuck")
    crashed.launch("fault")
    crashed.writer.abandon()
    steps(run, 70)
    path, covered = dumped(run.path, 10)
    assert (covered.processes, covered.running) == (3, 1)
    endings = rows(
        path, "select ending, duration_ns // 1000000000 from processes order by process_id"
    )
    assert endings == [("running", 70), ("exited", 0), ("abrupt", 0)]
    assert rows(path, WAITING) == [("fault", "stuck")]


def test_salt_and_counters_go_with_their_kernels(run):
    for operation in range(1, 9):
        launch = operation << 20
        run.emit("operation", operation=operation, time=run.now, name="matmul", salt="timing")
        run.emit("operation_launch", launch=launch, correlation=operation)
        run.emit("counter", kernel=operation, name="cycles", value=1.0)
        run.kernel("matmul", S)
        run.emit("operation_end", operation=operation, duration=S)
        run.wait(15 * S)
        run.emit("salt_block", launch=launch, start=1, end=2)
        run.emit("salt_reading", launch=launch)
    run.close()
    path, _ = dumped(run.path, 40)
    part = all_rows(path)
    kernels = [row["kernel_id"] for row in part["kernels"]]
    assert len(kernels) == len(part["operations"]) == 2
    assert {row["kernel_id"] for row in part["salt"]} == {*kernels}
    assert [row["kernel_id"] for row in part["counters"]] == kernels
    assert not part["losses"]


def test_damage_in_the_time_is_a_loss_of_a_sound_dump(run):
    steps(run, 100)
    segment = run.path / "journal/00000/00000002.wfj"
    content = bytearray(segment.read_bytes())
    content[len(content) // 2] ^= 1
    segment.write_bytes(content)
    assert "damaged_frame" in losses(dumped(run.path, 60)[0])


def test_the_command_points_at_the_hang_and_not_at_what_is_in_flight(run):
    busy = Script(run.path, joins=True)
    hang(run, 100 * S)
    busy.wait(run.now - busy.now)
    busy.launch("in flight")
    said = cli_here("dump", run.path, "-o", run.path.with_name("out")).stderr
    busy.writer.abandon()
    assert "process 0: all_reduce in span reduce has been unconfirmed for" in said
    assert "in flight" not in said


def test_rebuilding_a_dump_changes_nothing(run):
    hang(run, 100 * S)
    path, _ = dumped(run.path, 5)
    before = all_rows(path)
    assert cli_here("rebuild", path).returncode == 0
    assert all_rows(path) == before
