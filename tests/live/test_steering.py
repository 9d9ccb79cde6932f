"""`warpforge pause` and `resume`."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.driving import cli_here, rows
from warpforge._importers.joined.outputs import RUN_PREFIX
from warpforge._journal import control, steering
from warpforge._journal.upkeep import from_options


def answer(job, slot, serial):
    (job.path / "journal" / f"{slot:05d}" / control.ANSWER).write_text(f"{serial}\n")


def test_the_real_collector_is_steered_and_its_hang_is_seen(gpu):
    process = gpu.start(
        """
        init(); print(flush=True)
        while (name := input()) != "endless":
            launch(name); synchronize(); print(flush=True)
        with warpforge.span("stuck", n=3):
            launch(name, ns=10**15); synchronize()
        """
    )

    def shown():
        printed = cli_here("top", gpu.trace, "--json", "--stalled-after", "0.1").stdout
        return json.loads(printed)["processes"][0]

    def shown_once(condition):
        deadline = time.monotonic() + 60
        while not condition(row := shown()):
            assert time.monotonic() < deadline, row
            time.sleep(0.2)
        return row

    try:
        for verb in ("resume", "pause", "resume"):
            result = cli_here(verb, gpu.trace, "--wait", "60")
            assert result.returncode == 0, result.stderr
            assert "the GPU work of 1 process is" in result.stderr
            assert shown()["sees_launches"] == (verb == "resume")
            print(f"after_{verb}", file=process.stdin, flush=True)
            process.stdout.readline()
        print("endless", file=process.stdin, flush=True)
        row = shown_once(lambda row: row["state"] == "stalled" and row["open_call"] and row["span"])
        assert row["oldest_unconfirmed"]["kernel_name"] == "endless"
        assert [(s["name"], s["attributes"]) for s in row["open_spans"]] == [("stuck", {"n": 3})]
        os.kill(row["pid"], signal.SIGKILL)
        process.wait(60)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    assert "killed by SIGKILL" in cli_here("top", gpu.trace).stdout
    assert rows(gpu.trace, "select name from kernels") == [("after_resume",)] * 2


def test_an_order_is_given_once_and_keeps_the_sampling(job):
    from_options(sample="2%").save(job.trace)
    job.rank()
    before = control.read(job.trace)
    assert "was not paused" in cli_here("resume", job.path).stderr
    assert "no GPU is being observed yet" in cli_here("pause", job.path).stderr
    assert "was paused already" in cli_here("pause", job.path).stderr
    assert control.read(job.trace) == before._replace(serial=2, is_paused=True)


def test_processes_that_do_not_follow_are_named(job):
    for slot, serial in enumerate([2, 1, 1]):
        job.rank(slot + 10)
        answer(job, slot, serial)
    job.ranks[2].writer.close("exited", 0)
    for _ in range(2):  # Nor is it called done the second time.
        result = cli_here("pause", job.path, "--wait", "0")
        assert result.returncode == 1
        assert (
            f"1 of 2 processes had not paused after 0 s: rank 11 (pid {os.getpid()}"
            in result.stderr
        )
    answer(job, 1, 2)
    assert cli_here("pause", job.path, "--wait", "0").returncode == 0


def test_orders_at_once_each_get_a_serial_of_their_own(job):
    job.rank()
    with ThreadPoolExecutor(4) as pool:
        orders = [number % 3 == 0 for number in range(60)]
        outcomes = pool.map(
            lambda paused: steering.steer(job.trace, paused=paused, wait_s=0), orders
        )
        changes = sum(outcome.has_changed for outcome in outcomes)
    assert control.read(job.trace)[:2] == (1 + changes, bool(changes % 2))


def test_an_order_that_another_has_reversed_is_not_called_done(job, monkeypatch):
    job.rank()
    answer(job, 0, 1)
    reversal = control.Control(3, False, 0, 0)
    monkeypatch.setattr(steering.time, "sleep", lambda _: control.write(job.trace, reversal))
    result = cli_here("pause", job.path)
    assert result.returncode == 1
    assert "another command has resumed" in result.stderr


@pytest.mark.parametrize("spoil", [lambda path: path.write_text("?"), lambda p: p.chmod(0o666)])
def test_a_control_file_that_the_collector_ignores_is_made_anew(job, spoil):
    from_options(sample="2%", paused=True).save(job.trace)
    job.rank()
    answer(job, 0, 7)
    spoil(path := job.path / "journal" / control.FILE)
    assert cli_here("pause", job.path, "--wait", "0").returncode == 1
    assert control.read(job.trace)[:4] == (8, True, 10**9, 50 * 10**9)
    assert not path.stat().st_mode & 0o022


@pytest.mark.parametrize("verb", ["pause", "resume"])
@pytest.mark.parametrize(
    "words", ["has ended", "only its owner may", "an older WarpForge", "on AMD", "rocprofv3"]
)
def test_what_cannot_be_steered_is_refused_and_left_alone(job, monkeypatch, verb, words):
    from_options(paused=verb == "resume").save(job.trace)
    rank, journal = job.rank(), job.path / "journal"
    {
        "has ended": lambda: rank.writer.close("exited", 0),
        "only its owner may": lambda: monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1),
        "an older WarpForge": (journal / control.FILE).unlink,
        "on AMD": (journal / "agreed" / "device-PCI-0000:03:00.0").touch,
        "rocprofv3": (journal / f"{RUN_PREFIX}x").mkdir,
    }[words]()
    before = control.read(job.trace), sorted(journal.iterdir())
    result = cli_here(verb, job.path)
    assert result.returncode == 2
    assert f"cannot {verb}" in result.stderr
    assert words in result.stderr
    assert (control.read(job.trace), sorted(journal.iterdir())) == before
