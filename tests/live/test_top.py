"""What `top` shows of a run that goes on, and how it treats the trace and the terminal."""

import json
import os
import pty
import select
import signal
import subprocess
import termios
import time

import pytest

from tests.driving import WARPFORGE, cli_here
from tests.live.jobs import MS, SECOND, Job
from tests.synthetic import gpu_kernel
from warpforge._journal.layout import RAW
from warpforge._journal.tail import Tail
from warpforge._journal.upkeep import from_options


def work(job, rank, seconds):
    """Twenty kernels a second, which keep the GPU busy for 40% of it."""
    for _ in range(10 * seconds):
        job.wait(0.1)
        rank.run("gemm", 40 * MS)
        rank.run("overlapping", 10 * MS)


def test_figures_are_of_the_last_seconds_and_count_overlap_once(job):
    rank, scene = job.rank(), job.scene()
    job.wait(0.05)
    for _ in range(100):
        rank.run("early")
    for _ in range(8):
        work(job, rank, 1)
        picture = job.picture(scene)
    [row] = picture["processes"]
    assert (row["kernels_per_s"], row["busy"]) == pytest.approx((20, 0.4), rel=0.03)
    kernels = [(each["name"], each["share"], each["mean_ns"]) for each in picture["kernels"]]
    assert kernels == [
        ("gemm", pytest.approx(0.8), 40 * MS),
        ("overlapping", pytest.approx(0.2), 10 * MS),
    ]
    assert job.only()["kernels_per_s"] == row["kernels_per_s"]


def test_between_windows_the_figures_are_the_last_windows_and_say_so(job):
    rank = job.rank()
    rank.steer(window_ns=SECOND, period_ns=50 * SECOND)
    work(job, rank, 1)
    rank.close_window()
    job.wait(20)
    row = job.only()
    assert (row["sees_launches"], row["kernels_per_s"], row["busy"]) == (False, 20, 0.4)
    assert "not seen between windows; figures are of the last, 20.0 s ago" in job.text()


@pytest.mark.parametrize(("is_outside", "words"), [(1, "warpforge resume"), (0, "the program has")])
def test_a_paused_process_has_no_figures(job, is_outside, words):
    work(job, rank := job.rank(), 1)
    rank.close_window()
    if is_outside:
        rank.steer(paused=1)
    row = job.only()
    assert (row["state"], row["kernels_per_s"], row["busy"]) == ("paused", None, None)
    assert words in job.text()


def test_a_device_shows_its_samples_whoever_has_read_them(job):
    for _ in range(2):
        job.rank().writer.emit("device", 0, device=4)
    for name, value in (("power", 100), ("power", 350), ("memory_used", 2e9)):
        job.ranks[0].writer.emit("device_sample", time=job.time, name=name, value=value, device=4)
    rows = job.picture()["processes"]
    assert [(row["power_watts"], row["memory_bytes"]) for row in rows] == [(350, 2e9)] * 2
    job.wait(60)
    assert "POWER" not in job.text()


def test_a_process_that_gives_no_sign_of_life_is_silent(job):
    job.rank()
    job.rank(observed=False)  # It has no thread to give one.
    job.time += 60 * SECOND
    rows = job.picture()["processes"]
    assert [(row["state"], row["silent_ns"]) for row in rows] == [
        ("silent", 60 * SECOND),
        ("idle", None),
    ]


def test_a_slow_round_of_many_ranks_makes_none_silent(job):
    job.rank()
    list((scene := job.scene()).polling())
    job.time += 60 * SECOND
    assert scene.picture()["processes"][0]["state"] == "running"


def test_another_hosts_clock_does_not_make_it_silent_or_old(job, monkeypatch):
    with monkeypatch.context() as slow:
        slow.setattr(time, "time_ns", lambda: 10**18)
        rank = job.rank_elsewhere()
        rank.enter("step")
        work(job, rank, 2)
    job.time += 10**15  # Our own time since boot has nothing to do with it either.
    row = job.only()
    assert (row["host"], row["state"], row["span"]["age_ns"]) == ("far", "running", 2 * SECOND)
    os.utime(job.trace.segment(0, 0, RAW), (1, 1))
    assert job.only()["state"] == "silent"


def test_losses_and_size_are_shown_and_nothing_is_written(job):
    from_options(max_size="50MB").save(job.trace)
    rank = job.rank()
    rank.writer.emit("loss", count=12, reason="dropped_events")
    job.project()
    rank.writer.emit("loss", count=3, reason="dropped_events")

    def files():
        return {
            path: (path.stat().st_mtime_ns, path.stat().st_size) for path in job.path.rglob("*")
        }

    before, text = files(), job.text()
    assert "Losses: dropped_events 15" in text
    assert " kB of 50.0 MB" in text
    assert files() == before


def test_names_stay_text(job):
    name, rank = "[red]\x1b[2J\n:smile:", job.rank()
    rank.enter(name, **{name: name, "odd": float("nan")})
    rank.launch(name)
    job.wait(20)
    text = job.text()
    assert "\x1b" not in text
    assert text.count("[red]\\x1b[2J\\n:smile:") >= 3
    printed = cli_here("top", "--json", job.path).stdout
    [row] = json.loads(printed, parse_constant=pytest.fail)["processes"]
    assert row["oldest_unconfirmed"]["kernel_name"] == row["span"]["name"] == name


def test_the_tail_gives_each_event_once_and_none_that_is_half_written(job):
    rank, tail = job.rank(), Tail(job.trace, 0, 0)
    assert len(tail.more()["process"]) == 1
    gpu_kernel(rank.writer, "k", 1, 2)
    with open(job.trace.segment(0, 0, RAW), "r+b", buffering=0) as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\1")
        assert tail.more().counts() == {}
        file.seek(-1, os.SEEK_END)
        file.write(b"\0")
    assert [row["name"] for row in tail.more().rows("kernel")] == ["k"]
    assert tail.more().counts() == {}
    rank.writer.close("exited", 0)
    rest = tail.rest(last=True).events.counts()
    assert {kind for kind, count in rest.items() if count} == {"end", "seal"}


def test_with_no_trace_it_takes_the_newest_live_one(job, tmp_path):
    job.rank()
    ended = Job(tmp_path / "runs" / "b")
    ended.rank().writer.close("exited", 0)
    assert json.loads(cli_here("top", "--json", cwd=tmp_path).stdout)["trace"] == "runs/a"
    job.ranks[0].writer.close("exited", 0)
    result = cli_here("top", cwd=tmp_path)
    assert result.returncode == 2
    assert "nothing is being recorded under runs/" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--interval", "0"], "--interval is '0'"),
        (["--stalled-after", "soon"], "--stalled-after is 'soon'"),
        (["s3://bucket/a"], "give the folder that is being recorded into"),
        (["nowhere"], "nowhere does not exist"),
    ],
)
def test_bad_input_gets_a_clear_line(tmp_path, arguments, words):
    result = cli_here("top", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


@pytest.mark.parametrize("way", ["q", "interrupt", "terminate", "the run ends"])
def test_the_terminal_is_left_as_it_was(job, way):
    job.rank()
    ours, theirs = pty.openpty()
    modes, shown = termios.tcgetattr(theirs), b""
    process = subprocess.Popen(
        [*WARPFORGE, "top", job.path, "--interval", "0.1"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def read_until(wanted):
        nonlocal shown
        while wanted not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 1 << 16)

    try:
        read_until(b"q quits")
        assert termios.tcgetattr(theirs) != modes
        {
            "q": lambda: os.write(ours, b"q"),
            "interrupt": lambda: process.send_signal(signal.SIGINT),
            "terminate": process.terminate,
            "the run ends": lambda: job.ranks[0].writer.close("exited", 3),
        }[way]()
        read_until(b"\x1b[?25h\x1b[?1049l")
        if way == "the run ends":
            read_until(b"exited with 3")
        assert process.wait(60) == (143 if way == "terminate" else 0)
        assert termios.tcgetattr(theirs) == modes
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
