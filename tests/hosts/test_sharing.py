"""Ranks that share one trace, with the variables that each launcher gives them."""

import contextlib
import os
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from tests.doubles.host_double import on_host
from tests.driving import ROOT, execute, need, rows
from tests.synthetic import new_writer
from warpforge._capture import destination, jobs
from warpforge._capture import launcher as launching
from warpforge._capture.ceilings import storing
from warpforge._capture.destination import Entry
from warpforge._capture.jobs import current
from warpforge._capture.services import Services
from warpforge._errors import WarpForgeError
from warpforge._journal import claims, gate
from warpforge._journal.file_writer import FileWriter
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep

MADE, JOINED = Entry.MADE, Entry.JOINED


def srun(rank, launch):
    step = {"SLURM_JOB_ID": 77, "SLURM_STEP_ID": launch, "SLURM_STEP_NUM_TASKS": 3}
    return step | {"SLURM_PROCID": rank}, ()


def mpirun(rank, launch):
    ours = {"PMIX_NAMESPACE": f"prterun-a-{launch}@1", "OMPI_COMM_WORLD_RANK": rank}
    return ours | {"SLURM_JOB_ID": 77} | (srun(rank, 0)[0] if rank else {}), ()


def plain_env(rank, launch, **more):
    place = {"MASTER_ADDR": "secret-host", "MASTER_PORT": 29500}
    return {"RANK": rank, "WORLD_SIZE": 3} | place | more, ()


def siblings(rank, launch):
    return {"RANK": rank}, ()


def worker(rank, launch, **more):
    log = f"/tmp/torchelastic_{launch}_{rank}/none_x/attempt_0/0/error.json"
    ours = {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_ERROR_FILE": log, "LOCAL_RANK": 0}
    return plain_env(rank, launch)[0] | ours | more, ()


def around_torchrun(rank, launch):
    options = f"--nnodes 3 --node_rank={rank} --master-addr secret-host"
    return {}, f"/env/bin/torchrun {options} train.py --rdzv-id={rank}".split()


def named(rank, launch):
    return {"WARPFORGE_JOB": f"secret-{launch}"}, ()


def job_of(variables, command):
    with mock.patch.dict(os.environ, {k: str(v) for k, v in variables.items()}, clear=True):
        return current(command)


def enter(path, launcher, rank, launch, *, overwrite=False, host=None, **more):
    """As a new process on the rank's own host. Gives how it got in, and its open writer."""
    with on_host(host or f"node{rank}"):
        job = job_of(*launcher(rank, launch, **more))
        with (
            mock.patch.object(jobs, "current", return_value=job),
            mock.patch.object(destination, "_recordings", Counter()),
        ):
            trace = TraceFolder(path or destination.recording_folder())
            entry = destination.prepare(trace, Upkeep(), overwrite=overwrite, overwrite_hint="hint")
        return entry, FileWriter(trace, "program", [], b"")


def visit(*arguments, **options):
    entry, writer = enter(*arguments, **options)
    writer.close("exited", 0)
    return entry


@contextlib.contextmanager
def later(wait_s, *, age_s):
    """That much later, in a process of that age."""
    with (
        mock.patch.object(TraceFolder, "now_s", return_value=time.time() + wait_s),
        mock.patch.object(jobs, "age_s", return_value=age_s),
    ):
        yield


EVERY_LAUNCHER = pytest.mark.parametrize(
    "launcher", [srun, mpirun, plain_env, worker, around_torchrun, named]
)


@EVERY_LAUNCHER
def test_a_job_shares_a_trace_that_its_next_launch_neither_joins_nor_clears(tmp_path, launcher):
    path = tmp_path / "t"
    assert [visit(path, launcher, rank, 0) for rank in (2, 0, 1)] == [MADE, JOINED, JOINED]
    for rank in range(3):
        with pytest.raises(WarpForgeError, match="already holds a trace"):
            visit(path, launcher, rank, 1)
    assert len(TraceFolder(path).slots()) == 3
    assert [visit(path, launcher, r, 1, overwrite=True) for r in range(3)] == [MADE, JOINED, JOINED]
    assert len(TraceFolder(path).slots()) == 3
    for each in path.rglob("*"):
        assert b"secret" not in each.name.encode() + (each.read_bytes() if each.is_file() else b"")


@EVERY_LAUNCHER
def test_with_no_folder_named_each_launch_agrees_on_its_own(tmp_path, monkeypatch, launcher):
    monkeypatch.chdir(tmp_path)
    entries = [visit(None, launcher, rank, launch) for launch in range(2) for rank in range(3)]
    assert entries == [MADE, JOINED, JOINED] * 2
    assert [len(TraceFolder(path).slots()) for path in tmp_path.glob("runs/*")] == [3, 3]


def test_of_ranks_that_overwrite_at_once_exactly_one_clears(tmp_path):
    path, count, own = tmp_path / "t", 24, threading.local()
    for rank in range(count):
        visit(path, plain_env, rank, 0)
    ready = threading.Barrier(count)

    def start(job):
        own.job = job
        ready.wait()
        entry = destination.prepare(TraceFolder(path), Upkeep(), overwrite=True, overwrite_hint="")
        FileWriter(TraceFolder(path), "program", [], b"").close("exited", 0)
        return entry

    every = [job_of(*plain_env(rank, 1)) for rank in range(count)]
    with (
        mock.patch.object(jobs, "current", side_effect=lambda _: own.job),
        mock.patch.object(destination, "_job_at", lambda _, job: job),  # Threads stand for ranks.
        ThreadPoolExecutor(count) as pool,
    ):
        assert Counter(pool.map(start, every)) == {MADE: 1, JOINED: count - 1}
    assert TraceFolder(path).slots() == list(range(count))
    assert sorted(os.listdir(path)) == ["journal", "warpforge.json"]


def test_a_gate_whose_holder_was_killed_is_passed(tmp_path, monkeypatch):
    (tmp_path / "t/.warpforge-gate-0").mkdir(parents=True)
    monkeypatch.setattr(gate, "ABANDONED_S", 0.02)
    assert visit(tmp_path / "t", srun, 0, 0) is MADE
    assert not gate.is_shut(str(tmp_path / "t"))


def test_a_late_rank_joins_a_silent_trace_only_if_its_job_has_an_id_of_its_own(tmp_path):
    for launcher in (srun, plain_env):
        visit(tmp_path / launcher.__name__, launcher, 0, 0)
    with later(3600, age_s=7200):
        assert visit(tmp_path / "srun", srun, 1, 0) is JOINED
        with pytest.raises(WarpForgeError, match="already holds a trace"):
            visit(tmp_path / "plain_env", plain_env, 1, 0)


@pytest.mark.parametrize("launcher", [plain_env, worker, siblings])
def test_a_relaunch_does_not_join_a_launch_that_lacked_its_rank(tmp_path, launcher):
    for name in "ab":
        visit(tmp_path / name, launcher, 0, 0, host="one")
    with later(200, age_s=300), mock.patch.object(destination, "warn") as warn:
        assert visit(tmp_path / "a", launcher, 1, 0, host="one") is JOINED  # It was only slow.
    assert not warn.called
    with later(200, age_s=1):
        with pytest.raises(WarpForgeError, match="already holds a trace"):
            visit(tmp_path / "b", launcher, 1, 1, host="one")
        assert visit(tmp_path / "b", launcher, 1, 1, host="one", overwrite=True) is MADE


@pytest.mark.parametrize(("launcher", "warnings"), [(plain_env, 1), (named, 1), (srun, 0)])
def test_to_join_a_trace_that_had_ended_is_said_unless_the_job_is_sure(
    tmp_path, launcher, warnings
):
    visit(tmp_path / "t", launcher, 0, 0)
    with later(10, age_s=1), mock.patch.object(destination, "warn") as warn:
        assert visit(tmp_path / "t", launcher, 1, 0, overwrite=True) is JOINED
    assert ["another launch" in call.args[0] for call in warn.mock_calls] == [True] * warnings


@pytest.mark.parametrize(
    ("launcher", "more"),
    [(plain_env, {"MASTER_ADDR": "127.0.0.1"}), (worker, {"GROUP_WORLD_SIZE": 1})],
)
def test_one_node_jobs_on_two_hosts_are_not_taken_for_one(tmp_path, monkeypatch, launcher, more):
    monkeypatch.chdir(tmp_path)
    assert [visit(None, launcher, rank, 0, **more) for rank in range(2)] == [MADE, MADE]


def test_a_rank_is_as_old_as_the_script_that_was_started_for_it():
    code = "from warpforge._capture.jobs import age_s\n"
    code += "print(age_s(with_wrappers=False), age_s(with_wrappers=True))"
    ages = execute(
        "sh", "-c", 'sleep 0.1; "$@"; :', "-", sys.executable, "-c", code, env={"RANK": 5}
    )
    own_s, wrappers_s = map(float, ages.stdout.split())
    assert 0 < own_s < wrappers_s - 0.05 < jobs.age_s(with_wrappers=False)


def test_a_node_that_replaces_another_joins_once_a_survivor_has_restarted(tmp_path):
    path, elastic = tmp_path / "t", {"TORCHELASTIC_MAX_RESTARTS": 3, "overwrite": True}
    assert [visit(path, worker, rank, 0, **elastic) for rank in range(2)] == [MADE, JOINED]
    survivors = []

    def restart(_):
        survivors.append(enter(path, worker, 0, 0, MASTER_PORT=1234, **elastic))

    with mock.patch.object(time, "sleep", restart):
        assert visit(path, worker, 1, 9, host="spare", MASTER_PORT=1234, **elastic) is JOINED
    [(entry, writer)] = survivors
    writer.close("exited", 0)
    assert (entry, len(TraceFolder(path).slots())) == (JOINED, 4)


def test_a_stranger_to_a_live_trace_is_told_how_to_share_it(tmp_path):
    writer = new_writer(tmp_path / "t")
    with pytest.raises(WarpForgeError, match=r"still being recorded.*WARPFORGE_JOB"):
        visit(tmp_path / "t", srun, 0, 0)
    writer.abandon()


def test_a_rank_that_cannot_start_leaves_the_trace_to_the_others(tmp_path):
    visit(tmp_path / "t", srun, 0, 0)
    (tmp_path / "program").write_bytes(b"\0")
    (tmp_path / "program").chmod(0o755)
    options = {"overwrite": True, "api": "launches", "wanted": Services(), "progress": print}
    with (
        mock.patch.object(jobs, "current", return_value=job_of(*srun(1, 0))),
        pytest.raises(WarpForgeError, match="cannot run"),
    ):
        launching.run([str(tmp_path / "program")], str(tmp_path / "t"), **options)
    endings = rows(tmp_path / "t", "select ending from processes order by process_id")
    assert endings == [("exited",), ("stopped",)]


def test_a_host_measures_the_ceilings_of_its_own_gpus_only(tmp_path, monkeypatch):
    uuids = [f"GPU-{digit * 36}" for digit in "01"]
    for rank, uuid in enumerate(uuids):
        visit(tmp_path / "t", srun, rank, 0)
        claims.claim_device(TraceFolder(tmp_path / "t"), uuid)
    (tmp_path / "information").write_text(f"GPU UUID: \t {uuids[1]}\n")
    monkeypatch.setattr(storing, "_DRIVER_PAGES", str(tmp_path / "information"))
    asked = []
    monkeypatch.setattr(storing, "measure", lambda uuids: asked.extend(uuids) or {})
    with on_host("node1"):
        assert storing.store(TraceFolder(tmp_path / "t")) is None
    assert asked == uuids[1:]


def test_real_torchrun_keeps_one_trace_through_an_elastic_restart(tmp_path):
    python = ROOT / ".peers/torch/bin/python"
    need(python.exists(), "PyTorch, from `make peers`")
    new_writer(tmp_path / "t").close("exited", 0)
    (tmp_path / "rank.py").write_text("""if True:
        import os, sys, time, warpforge
        from warpforge._capture import recording
        from unittest import mock
        recording.Sidecar = mock.Mock()  # Four projectors would double this test's time.
        with warpforge.trace("t", overwrite=True):
            with warpforge.span("attempt " + os.environ["TORCHELASTIC_RESTART_COUNT"]):
                pass
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            open("seen" + os.environ["RANK"], "w").close()
            while not (os.path.exists("seen0") and os.path.exists("seen1")):
                time.sleep(0.05)
            sys.exit(1)
    """)
    options = "--nproc-per-node 2 --max-restarts 1 --rdzv-backend c10d --local-addr 127.0.0.1"
    options += " --rdzv-conf store_type=file --rdzv-endpoint store --log-dir logs --no-python"
    result = execute(
        *(python, "-m", "torch.distributed.run", *options.split(), sys.executable, "rank.py"),
        env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1},  # So that nothing listens.
        cwd=tmp_path,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    query = "select name, rank from processes left join spans using (process_id) order by all"
    assert rows(tmp_path / "t", query) == [(f"attempt {n}", r) for n in range(2) for r in range(2)]
