"""Sampling and steering: windows are whole, and CUPTI is let go of only where that is safe."""

import os
import signal
from pathlib import Path

import pytest

from tests.driving import cli_here, losses, rows, value
from tests.peers.processes import eventually
from warpforge._journal import control, host, liveness
from warpforge._journal.layout import TraceFolder

# In a block, CUDA has started long since, so nothing waits for that.
BLOCK = """
    def until(done, step):
        deadline = time.monotonic() + 60
        while not done():
            assert time.monotonic() < deadline
            step()
    def in_threads(done, *steps):
        threads = [threading.Thread(target=until, args=(done, step)) for step in steps]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
    def sampled(**more):
        return warpforge.trace(TRACE, sample="30%", sample_window="30ms", **more)
    def plain(): launch("plain"); time.sleep(0.0005)
    def replay(): graph(5); time.sleep(0.0005)
    def skips(): return warpforge._journal.current.writer().skips_gpu()
    def through_windows(count, step):
        for _ in range(count):
            until(lambda: not skips(), step)
            until(skips, step)
    def cycled(count): return lambda: setting("finalized") >= count
    init()
"""
WINDOW_NS, PERIOD_NS = 50_000_000, 200_000_000
REASONS = "select distinct stays_attached from steering where stays_attached is not null"


def play(gpu, code):
    return gpu.run(BLOCK + code, launcher=False)


def test_windows_are_whole_while_threads_launch_and_replay_graphs(gpu):
    """The double aborts if CUPTI is shut down under a thread, or a graph is replayed too late."""
    play(
        gpu,
        """
    def spanned():
        with warpforge.span("step"): plain()
    with sampled():
        watcher = threading.Thread(target=through_windows, args=(7, spanned))
        watcher.start()
        is_done = lambda: cycled(8)() and not watcher.is_alive()
        in_threads(is_done, plain, spanned, replay, replay)
    """,
    )
    assert losses(gpu.trace) == {}
    assert value(gpu.trace, "select count(*) from windows where duration_ns > 0") >= 7
    launches = """select category, state, count(kernel_id) from api_calls
        left join kernels using (correlation_id) group by correlation_id, category, state"""
    assert set(rows(gpu.trace, launches)) == {
        ("launch", "confirmed", 1),
        ("graph_launch", "confirmed", 5),
    }
    # A call that has found a window open may read the clock just after it has closed.
    outside = """select count(*) from api_calls c asof join windows w on c.start_ns >= w.start_ns
        where c.start_ns > w.start_ns + w.duration_ns"""
    assert value(gpu.trace, outside) <= 4 * value(gpu.trace, "select count(*) from windows")
    seen = "select distinct gpu_seen from spans where name = 'step'"
    assert {("full",), ("none",)} <= set(rows(gpu.trace, seen))


def scheduled_start_ns(period, window_ns=WINDOW_NS, period_ns=PERIOD_NS):
    """Ranks of different releases must agree on this too."""
    number = period
    for _ in range(3):
        number = (number + 1) * 0x9E3779B97F4A7C15 % 2**64
        number ^= number >> 29
    return period * period_ns + number % (period_ns - window_ns + 1)


def test_ranks_sample_the_same_windows_and_keep_no_rhythm(gpu):
    gpu.run(
        """
        is_parent = os.fork()
        init()
        for _ in range(300): launch(); time.sleep(0.005)
        if is_parent: os.wait()
        """,
        flags=["--sample", "25%", "--sample-window", "50ms"],
    )
    # A window opens late under load, but never early.
    lateness = {}
    for process, start in rows(
        gpu.trace, "select process_id, start_ns from windows where duration_ns > 0"
    ):
        starts = (scheduled_start_ns(start // PERIOD_NS - back) for back in range(2))
        lateness.setdefault(process, []).append(
            min(start - at for at in starts if at < start + 1e6)
        )
    assert [min(each) < 25e6 for each in lateness.values()] == [True, True]
    assert len({scheduled_start_ns(number) % PERIOD_NS // 10**7 for number in range(100)}) > 10


def test_windows_double_as_the_trace_ages_and_keep_their_share(gpu):
    gpu.run(
        """
        from warpforge._journal import control, layout
        folder, born = layout.TraceFolder(os.environ["WARPFORGE_TRACE"]), time.time_ns()
        assert 0 < born - control.read(folder).grows_from_ns < 120e9
        assert control.read(folder).most_period_ns == 900e9
        control.write(folder, control.Control(2, False, 2_000_000, 8_000_000, born, 63_000_000))
        init(); launch()
        end = time.time_ns() * 2 - born + 2.5e9
        while time.time_ns() < end: launch(); time.sleep(0.002)
        """,
        flags=["--sample", "2%", "--max-age", "1h"],
    )
    born_ns = control.read(TraceFolder(gpu.trace)).grows_from_ns
    stretches = rows(gpu.trace, "select start_ns, window_ns, period_ns from steering order by 1")
    lengths = [window_ns for _, window_ns, _ in stretches]
    assert lengths == [2_000_000, 4_000_000, 8_000_000][-len(lengths) :]  # And no further.
    covered = "select paused_ns, sampled_share, window_ns from coverage"
    assert rows(gpu.trace, covered) == [(0, 0.25, 8_000_000)]
    assert [period_ns for *_, period_ns in stretches] == [4 * each for each in lengths]
    # Each shorter length has had 31 or 32 periods, and the next is said in the last of them.
    since_ns, window_ns, period_ns = stretches[-1]
    assert since_ns - born_ns > 29 * (period_ns - 8_000_000)
    starts = rows(gpu.trace, f"select start_ns from windows where start_ns > {since_ns}")
    lateness = [at - scheduled_start_ns(at // period_ns, window_ns, period_ns) for (at,) in starts]
    assert min(map(abs, lateness)) < window_ns / 2


def test_windows_of_a_given_length_keep_it(gpu):
    gpu.run("pass", flags=["--sample", "2%", "--sample-window", "1s"])
    assert control.read(TraceFolder(gpu.trace)) == (1, False, 10**9, 50 * 10**9, 0, 0)


@pytest.mark.parametrize(
    ("scene", "reason"),
    [
        ("configure(version=23); recording = sampled().__enter__()", "before CUDA 12.6"),
        ("recording = sampled(salt='timing').__enter__()", "need CUPTI throughout"),
        (
            "recording = sampled().__enter__(); recording.context(monitor=True).start()",
            "need CUPTI throughout",
        ),
    ],
    ids=["old", "salt", "context"],
)
def test_where_it_cannot_let_go_it_says_so_and_still_samples(gpu, scene, reason):
    play(
        gpu,
        f"""
    {scene}
    before = setting("finalized")
    through_windows(3, plain)
    assert setting("finalized") == before
    recording.__exit__(None, None, None)
    """,
    )
    [(said,)] = rows(gpu.trace, REASONS)
    assert reason in said
    assert value(gpu.trace, "select count(*) from pauses") >= 2
    assert value(gpu.trace, "select count(*) from kernels where span_source = 'unknown'") == 0


def test_shutdowns_leak_so_they_end_and_windows_go_on(gpu):
    play(
        gpu,
        """
    os.environ["WARPFORGE_SHUTDOWNS"] = "2"
    def is_between(): return warpforge._journal.current.writer().skips_gpu()
    with sampled():
        until(cycled(2), plain)
        for _ in range(3):
            until(lambda: not is_between(), plain), until(is_between, plain)
        assert setting("finalized") == 2
    """,
    )
    [(said,)] = rows(gpu.trace, REASONS)
    assert "WARPFORGE_SHUTDOWNS" in said
    assert losses(gpu.trace) == {}


def test_a_capture_and_an_idle_replayer_each_put_off_letting_go(gpu):
    play(
        gpu,
        """
    def for_a_while():
        before, began = setting("finalized"), time.monotonic()
        until(lambda: time.monotonic() - began > 0.4, plain)
        assert setting("finalized") == before
    def in_a_window(step):
        until(lambda: not skips(), plain)
        before = setting("finalized")
        step()
        return not skips() and setting("finalized") == before
    with warpforge.trace(TRACE, sample="50%", sample_window="100ms"):
        while not in_a_window(lambda: capture(9)): capture(0)
        for_a_while()
        assert capture(0) == 0
        until(cycled(setting("finalized") + 1), plain)
        replayed, leave = threading.Event(), threading.Event()
        def replay_once():
            until(lambda: in_a_window(replay), plain)
            replayed.set(), leave.wait()
        threading.Thread(target=replay_once).start()
        replayed.wait(), for_a_while(), leave.set()
        until(cycled(setting("finalized") + 1), plain)
    """,
    )
    assert losses(gpu.trace) == {}


@pytest.mark.parametrize(
    ("scene", "finalized"),
    [
        ("replay()", 1),
        ("replay(); recording.pause(); time.sleep(0.2); replay(); recording.resume()", 0),
        ("threading.Thread(target=until, args=(bool, replay), daemon=True).start(); wait()", 0),
        ("configure(replays_unseen=1)", 0),
        ("replay(); configure(replays_unseen=1)", 0),
    ],
    ids=["alone", "in a pause", "on another thread", "first as it ends", "also as it ends"],
)
def test_a_block_shuts_cupti_down_only_if_its_graphs_can_bear_that(gpu, scene, finalized):
    result = play(
        gpu,
        f"""
    def wait():
        began = setting("correlation")
        until(lambda: setting("correlation") > began + 3, lambda: time.sleep(0.01))
    with warpforge.trace(TRACE) as recording:
        {scene}
    print(setting("finalized"), flush=True)
    os._exit(0)
    """,
    )
    assert int(result.stdout) == finalized


def test_another_profiler_between_windows_is_named_once(gpu):
    play(
        gpu,
        """
    os.dup2(os.open("said", os.O_WRONLY | os.O_CREAT), 2)
    with warpforge.trace(TRACE, sample="30%", sample_window="30ms"):
        until(lambda: cuda.double_other_tool(1) == 0, plain)
        until(lambda: os.path.getsize("said"), plain)
        began = time.monotonic()  # Later windows find it taken too.
        until(lambda: time.monotonic() - began > 0.3, plain)
    """,
    )
    assert (gpu.folder / "said").read_text().count("another profiler has taken CUPTI") == 1
    assert list(losses(gpu.trace)) == ["cupti_conflict"]


def test_a_window_that_the_flusher_sleeps_through_is_no_sign_of_another_profiler(gpu):
    result = play(
        gpu,
        """
    def nap(): time.sleep(0.001)
    with warpforge.trace(TRACE, sample="30%", sample_window="30ms"):
        for _ in range(3):
            until(lambda: not skips(), nap)
            time.sleep(0.005), launch()
            until(skips, nap)
        until(lambda: not skips(), nap)
    """,
    )
    assert (result.stderr, losses(gpu.trace)) == ("", {})


def test_several_contexts_are_the_reason_even_once_a_graph_needs_cupti(gpu):
    play(
        gpu,
        """
    def on_both():
        for device in (0, 1): configure(device=device); replay()
    with warpforge.trace(TRACE, sample="50%", sample_window="100ms"):
        through_windows(3, on_both)
    """,
    )
    assert rows(gpu.trace, REASONS) == [("the process works in several CUDA contexts",)]


def test_ids_that_come_round_in_a_long_pause_are_new_ones(gpu):
    play(
        gpu,
        """
    with warpforge.trace(TRACE) as recording:
        configure(correlation=100), launch("before")
        recording.pause()
        for quarter in (1, 2, 3): configure(correlation=quarter << 30), launch("paused")
        recording.resume()
        configure(correlation=100), launch("after")
    """,
    )
    ids = rows(gpu.trace, "select name, correlation_id from kernels order by start_ns")
    assert [(name, its - ids[0][1]) for name, its in ids] == [("before", 0), ("after", 1 << 32)]


def test_sampling_that_goes_unheeded_is_said(gpu):
    """Some file systems let everyone write to every file."""
    result = gpu.run(
        """
        os.chmod(os.environ["WARPFORGE_TRACE"] + "/journal/control", 0o666)
        init(); launch()
        """,
        flags=["--sample", "0.01%"],
    )
    assert result.stderr.count("all GPU work is recorded, with no sampling or pause") == 1
    assert value(gpu.trace, "select count(*) from kernels") == 1


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"], ids=["ended", "killed"])
def test_readers_can_tell_whether_the_collector_lives(gpu, tmp_path, ending):
    trace = TraceFolder(tmp_path / "bare")
    trace.create(overwrite=False, overwrite_hint="")
    # No projector runs, which would otherwise speak for it. The child must not keep it alive.
    program = gpu.start(
        f"""
        from warpforge._resources import COLLECTOR_LIBRARY
        import ctypes
        collector = ctypes.CDLL(str(COLLECTOR_LIBRARY))
        assert collector.wf_start({os.fsencode(trace.path)!r}, 0, b"", ctypes.c_size_t(0))
        reading, writing = os.pipe()
        if not os.fork(): os.write(writing, b"."); sys.stdin.read(); os._exit(0)
        os.read(reading, 1)
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        print(flush=True)
        signal.sigwait([signal.SIGUSR1])
        {ending}
        """,
        launcher=False,
    )
    pid = program.pid
    alive = Path(trace.writer(0), "alive")
    stamp = f"{host.boot_id()} {pid}\n"
    assert (alive.read_text(), liveness.is_alive(trace, 0)) == (stamp, True)
    assert os.listdir(Path(trace.journal, "hosts", host.boot_id())) == ["00000"]
    assert (liveness.home_slots(trace), liveness.has_other_hosts(trace)) == ([0], False)
    assert liveness.last_sign_s(trace, 0) == alive.stat().st_mtime
    os.kill(pid, signal.SIGUSR1)
    program.wait()
    assert not liveness.is_alive(trace, 0)
    assert alive.read_text() == stamp + "ended\n" * (ending == "pass")
    program.communicate()


def test_only_the_owners_own_file_steers(gpu):
    program = gpu.start(
        """
        init(); print(flush=True)
        for name in sys.stdin: launch(name.strip()); synchronize(); print(flush=True)
        """,
        flags=["--paused"],
    )

    def launch(name):
        program.stdin.write(f"{name}\n")
        program.stdin.flush()
        program.stdout.readline()

    trace = TraceFolder(gpu.trace)
    launch("paused")
    path = gpu.trace / "journal/control"
    path.chmod(0o666)
    path.write_text("2 0 0 0\n")
    assert not eventually(lambda: control.carried_out(trace, 1) == 2, timeout_s=1.5)
    launch("still paused")
    os.chmod(path, 0o644)
    assert eventually(lambda: control.carried_out(trace, 1) == 2)
    launch("resumed")
    assert cli_here("pause", gpu.trace, "--wait", "60").returncode == 0
    launch("paused again")
    program.communicate()
    assert rows(gpu.trace, "select name from kernels") == [("resumed",)]
    modes = rows(gpu.trace, "select mode from steering order by start_ns")
    assert modes == [("paused",), ("continuous",), ("paused",)]
