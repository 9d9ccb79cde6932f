"""`warpforge dump`: on a live program, and where it cannot go on."""

import errno
import os
import shutil
import signal
import time

import pytest

from tests.doubles.otlp_receiver_double import ReceiverDouble
from tests.driving import cli_here, losses, rows, value
from tests.otlp.sending import export_cli, named
from tests.synthetic import training
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._store.dump import dumping
from warpforge._store.projector import Projector

HUNG = """
    init()
    with warpforge.span("train"):
        with warpforge.span("done"):
            launch_many(100, "short")
        with warpforge.span("reduce"):
            launch("all_reduce", ns=10**12)
            launch("queued")
        with warpforge.span("wait"):
            time.sleep(0.2)
            warpforge.event("still here")
            print("hung", flush=True)
            input()
            warpforge.event("undisturbed")
            os._exit(0)
"""


@pytest.fixture
def source(tmp_path):
    training(tmp_path / "run", steps=3)
    return tmp_path / "run"


def test_a_hung_run_of_the_real_collector(gpu, tmp_path):
    process, out = gpu.start(HUNG, flags=["--max-size", "1GB"]), tmp_path / "deep" / "dump"
    try:
        deadline = time.monotonic() + 60
        while value(gpu.trace, "select count(*) from kernels") < 100:
            assert time.monotonic() < deadline
        result = cli_here("dump", gpu.trace, "--last", "100ms", "-o", out)
        process.communicate("\n", timeout=60)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    assert (result.returncode, result.stdout, process.returncode) == (0, "", 0), result.stderr
    assert "the last 100 ms" in result.stderr
    assert "0 kernels and 3 spans (2 open) of 2 processes (2 still running)" in result.stderr
    assert rows(out, "select kernel_name, span_name from unconfirmed_launches") == [
        ("all_reduce", "reduce"),
        ("queued", "reduce"),
    ]
    assert rows(out, "from devices") == rows(gpu.trace, "from devices") != []
    assert not losses(out)
    assert value(gpu.trace, "select count(*) from logs where message = 'undisturbed'") == 1
    assert Upkeep.load(TraceFolder(out)) == Upkeep()
    assert {path.name for path in out.glob("journal/*")} <= {
        *("00000", "00001", "agreed", "devices", "unwarned")
    }
    assert not [*out.glob("journal/agreed/segment-*"), *out.glob("journal/*/alive")]
    shutil.rmtree(gpu.trace)
    for command, *flags in (["verify"], ["summary"], ["export", "--to", "chrome", "-o", "t.json"]):
        assert cli_here(command, out, *flags, cwd=tmp_path).returncode == 0
    frame = cli_here("top", out).stdout
    assert "1 dumped" in frame
    assert "before the dump" in frame
    with ReceiverDouble() as receiver:
        assert export_cli(out, receiver).returncode == 0
    assert len(named(receiver.spans(), "wait")) == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--last", "soon"], "--last is 'soon': give a time such as"),
        (["run", "--last", "0"], "--last is '0'"),
        (["nowhere"], "nowhere does not exist"),
        (["run", "-o", "run", "--overwrite"], "run is in the trace that is dumped"),
        (["run", "-o", "run/inner"], "is in the trace that is dumped"),
        (["run", "-o", "."], "holds other files"),
        (["run", "-o", "s3://bucket/a"], "needs a local folder"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(source, tmp_path, arguments, words):
    before = sorted(tmp_path.rglob("*"))
    result = cli_here("dump", *arguments, cwd=tmp_path)
    assert result.returncode == 2
    assert words in result.stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_an_import_has_no_last_seconds(tmp_path):
    (tmp_path / "a.csv").write_text(
        '"Kind","Agent_Id","Queue_Id","Kernel_Id","Kernel_Name","Correlation_Id",'
        '"Start_Timestamp","End_Timestamp"\n"KERNEL_DISPATCH",1,1,1,"k",1,10,20\n'
    )
    assert cli_here("import", "a.csv", "-o", "imported", cwd=tmp_path).returncode == 0
    result = cli_here("dump", "imported", "-o", "out", cwd=tmp_path)
    assert result.returncode == 2
    assert "imported was imported" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("trouble", "status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space"), 2)]
)
def test_a_failure_leaves_no_half_trace_and_an_old_one_whole(
    source, tmp_path, monkeypatch, trouble, status
):
    old = shutil.copytree(source, tmp_path / "old")
    before = sorted(tmp_path.rglob("*"))

    def fail(*arguments, **options):
        raise trouble

    monkeypatch.setattr(Projector, "step", fail)
    for flags in (["-o", tmp_path / "new" / "dump"], ["-o", old, "--overwrite"]):
        assert cli_here("dump", source, *flags).returncode == status
    assert sorted(tmp_path.rglob("*")) == before


def test_overwriting_needs_the_flag_and_spares_the_users_files(source, tmp_path):
    old = tmp_path / "old"
    training(old, steps=1)
    (old / "notes.txt").write_text("mine")
    assert "pass --overwrite" in cli_here("dump", source, "-o", old).stderr
    dumping.dump(TraceFolder(source), TraceFolder(old), 3600, overwrite=True)
    assert value(old, "select count(*) from kernels") == 24
    assert (old / "notes.txt").read_text() == "mine"
    assert not [*old.glob(".*")]
