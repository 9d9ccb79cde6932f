"""`run --otlp` and `trace(otlp=…)`."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

import warpforge
from tests.doubles.otlp_receiver_double import GARBAGE, HANG, OK, ReceiverDouble, refuse
from tests.driving import cli, execute
from tests.otlp.sending import address, ancestry, export_cli, exported, in_order, named, parent, the

STEPS = """
    init()
    for step in range(3):
        with warpforge.span("step"):
            launch_many(2500)
            warpforge.event("launched")
        synchronize()
        time.sleep(0.4)
    print("done")
"""
WAITS = """
    init()
    with warpforge.span("first"):
        launch()
    with warpforge.span("second"):
        print("ready", flush=True)
        input()
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_the_export(trace):
    eventually(lambda: not any(trace.glob("journal/exports/*.lock")))


def final_metrics(receiver):
    return {(m["resource"]["warpforge.process.id"], m["name"]): m for m in receiver.metrics()}


def assert_all_once(receiver, trace):
    """However the journal was cut up as it grew, the same arrives as from the finished trace."""
    afterwards = exported(trace)
    assert in_order(receiver.spans()) == in_order(afterwards.spans())
    assert in_order(receiver.logs()) == in_order(afterwards.logs())
    assert final_metrics(receiver) == final_metrics(afterwards)


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_run_sends_all_once_and_says_so(gpu, protocol):
    with ReceiverDouble(protocol) as receiver:
        result = gpu.run(STEPS, flags=["--otlp", receiver.url, "--protocol", protocol])
    assert result.stdout == "done\n"
    assert f"sent {len(receiver.spans()):,} spans" in result.stderr
    assert "folded 1,497 kernels" in result.stderr
    assert_all_once(receiver, gpu.trace)


def test_spans_and_metrics_arrive_while_the_program_runs(gpu, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "200")
    process = gpu.start(WAITS, flags=["--otlp", "env"])
    eventually(
        lambda: {"first", "k"} <= {s["name"] for s in receiver.spans()} and receiver.metrics()
    )
    assert not named(receiver.spans(), "second")
    process.communicate("\n")
    assert_all_once(receiver, gpu.trace)


def test_a_collector_that_restarts_gets_everything(gpu, receiver):
    receiver.stop()
    process = gpu.start(WAITS, flags=["--otlp", receiver.url])
    assert "the program is not held up" in process.stderr.readline()
    receiver.start()
    process.communicate("\n")
    assert_all_once(receiver, gpu.trace)


@pytest.mark.parametrize("answer", [HANG, GARBAGE, refuse(429, retry_after=3600)])
def test_a_bad_collector_changes_nothing_for_the_program_and_loses_nothing(gpu, receiver, answer):
    receiver.script = lambda attempt, signal: answer if receiver.spans() else OK
    result = gpu.run(STEPS + "    sys.exit(7)", flags=["--otlp", receiver.url], status=7)
    assert result.stdout == "done\n"
    assert "unsent: " in result.stderr
    receiver.script = lambda attempt, signal: OK
    assert export_cli(gpu.trace, receiver).returncode == 0
    assert_all_once(receiver, gpu.trace)


def test_the_export_outlives_a_kill_of_everything(gpu, receiver):
    process = gpu.start(WAITS, flags=["--otlp", receiver.url])
    eventually(lambda: named(receiver.spans(), "k"))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    wait_for_the_export(gpu.trace)
    assert the(receiver.spans(), "second")["attributes"]["warpforge.span.state"] == "open"
    assert_all_once(receiver, gpu.trace)


@pytest.mark.parametrize("launcher", [False, True], ids=["alone", "under run"])
def test_a_block_exports_with_nothing_loaded_into_the_program(cpu, receiver, launcher):
    result = cpu.run(
        f"""
        with warpforge.trace(TRACE, otlp={receiver.url!r}), warpforge.span("step"):
            pass
        assert not {{"numpy", "grpc", "google.protobuf", "opentelemetry"}} & {{*sys.modules}}
        assert "TRACEPARENT" not in os.environ
        """,
        launcher=launcher,
    )
    assert "failed" not in result.stderr
    eventually(
        lambda: named(receiver.spans(), "program.py") and named(receiver.spans(), "run program.py")
    )
    wait_for_the_export(cpu.trace)
    assert in_order(receiver.spans()) == in_order(exported(cpu.trace).spans())


def test_a_block_with_no_collector_warns_and_can_be_exported_later(tmp_path, receiver, capfd):
    receiver.stop()
    with warpforge.trace(tmp_path / "t", otlp=receiver.url), warpforge.span("step"):
        warpforge.backend("cpu").add([1], [2])
    assert "--to otlp --endpoint" in capfd.readouterr().err
    wait_for_the_export(tmp_path / "t")
    receiver.start()
    assert export_cli(tmp_path / "t", receiver).returncode == 0
    assert_all_once(receiver, tmp_path / "t")


@pytest.mark.parametrize("outer", ["", f"00-{'ab' * 16}-{'cd' * 8}-01"])
def test_children_get_the_run_as_their_parent(gpu, receiver, outer):
    code = """
        print(os.environ["TRACEPARENT"])
        init()
        launch()
        os.environ["TRACEPARENT"] = f"00-{'12' * 16}-{'34' * 8}-01"
        import subprocess
        subprocess.run([sys.executable, "-c", "from gpu_double import *; init(); launch('c')"])
    """
    result = gpu.run(code, flags=["--otlp", receiver.url], env={"TRACEPARENT": outer})
    spans = receiver.spans()
    run = the(spans, "run program.py")
    assert result.stdout == "00-{}-{}-01\n".format(*address(run))
    assert ancestry(spans, the(spans, "k")) == ["k", "program.py", "run program.py"]
    assert parent(run) == (("ab" * 16, "cd" * 8) if outer else (run["trace_id"], ""))
    [child] = [span for span in spans if address(span) == parent(the(spans, "c"))]
    assert parent(child) == ("12" * 16, "34" * 8)
    assert_all_once(receiver, gpu.trace)


def test_bad_options_are_refused_before_anything_starts(tmp_path):
    for flags in (["--otlp", "nonsense"], ["--otlp", ""], ["--detail", "all"]):
        result = cli("run", "-o", tmp_path / "t", *flags, "--", "echo", "started")
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    with pytest.raises(warpforge.WarpForgeError, match="must start with http"):
        warpforge.trace(tmp_path / "t", otlp="nonsense")
    assert not (tmp_path / "t").exists()


RANK = """
import signal, sys, warpforge
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
with warpforge.trace(sys.argv[1], otlp=sys.argv[2]):
    with warpforge.span(sys.argv[3]):
        pass
    input()
"""


def test_ranks_that_share_a_trace_send_all_once_however_they_overlap(tmp_path, receiver):
    def start(rank):
        command = [sys.executable, "-c", RANK, tmp_path / "t", receiver.url, f"step {rank}"]
        environment = os.environ | {"RANK": str(rank)}
        process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE)
        eventually(lambda: named(receiver.spans(), f"step {rank}"))
        return process

    for together in ((0, 1), (2,)):
        for process in [*map(start, together)]:
            process.communicate(b"\n")
            assert process.returncode == 0
        wait_for_the_export(tmp_path / "t")
    names = [span["name"] for span in receiver.spans()]
    assert len(names) == len({*names}) == 3 + 3 + 1


def test_an_export_that_has_died_does_not_take_the_program_with_it(tmp_path, receiver):
    (tmp_path / "email.py").write_text("open('was run', 'w')")
    (tmp_path / "program.py").write_text(f"""if True:
        import pathlib, signal, time, warpforge
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        with warpforge.trace("t", otlp={receiver.url!r}):
            while not any(pathlib.Path("t").glob("journal/exports/*.json")):
                time.sleep(0.05)
            for clock in pathlib.Path("t").glob("journal/agreed/clock-*"):
                clock.unlink()  # The export takes this for another trace, and leaves.
            time.sleep(3)
    """)
    (tmp_path / "elsewhere").mkdir()
    result = execute(sys.executable, tmp_path / "program.py", cwd=tmp_path / "elsewhere")
    assert result.returncode == 0
    assert "was deleted or replaced during its export" in result.stderr
    assert not (tmp_path / "elsewhere/was run").exists()


def test_a_child_that_outlives_the_run_is_exported_to_its_end(gpu, receiver):
    result = gpu.run(
        """
        done, told = os.pipe()
        if os.fork():
            sys.exit(os.read(done, 1) and 0)
        os.closerange(0, 3)
        with warpforge.span("long"):
            os.write(told, b".")
            while not os.path.exists("go"):
                time.sleep(0.05)
        """,
        flags=["--otlp", receiver.url],
    )
    (gpu.folder / "go").touch()
    assert re.search("still recording|goes on alone", result.stderr)
    wait_for_the_export(gpu.trace)
    assert the(receiver.spans(), "long")["attributes"]["warpforge.span.state"] == "ended"


@pytest.mark.parametrize("status", [404, 503])
def test_a_backend_for_logs_that_is_absent_or_down_holds_no_span_back(gpu, receiver, status):
    receiver.script = lambda attempt, signal: OK if signal == "traces" else refuse(status)
    code = WAITS.replace("init()", "init(); warpforge.event('early'); time.sleep(2)")
    process = gpu.start(code, flags=["--otlp", receiver.url])
    eventually(lambda: named(receiver.spans(), "k"))
    receiver.script = lambda attempt, signal: (
        OK if signal == "traces" or status == 503 else refuse(404)
    )
    _, said = process.communicate("\n")
    assert "unsent" not in said
    assert ("warning" in said, any(log["body"] == "early" for log in receiver.logs())) == (
        status == 503,
    ) * 2
