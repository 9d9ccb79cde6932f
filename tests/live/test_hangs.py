"""`top` says where each rank of a hung job is, however late it is started."""

import os
import shutil

import pytest

from tests.live.jobs import MS, SECOND
from tests.synthetic import gpu_kernel
from warpforge._analysis.live import watch
from warpforge._cli.top_view import frame
from warpforge._journal import reader
from warpforge._journal.layout import COMPRESSED

HOUR = 3600


def hang(rank, step=7):
    rank.enter("train")
    rank.run("gemm")
    rank.enter("step", n=step)
    rank.launch("allreduce")
    rank.launch("adam")
    rank.call("cuCtxSynchronize", returns=False)


def straggle(rank):
    rank.enter("train")
    rank.run("gemm")
    rank.enter("load")


def where(row):
    launch = row["oldest_unconfirmed"]
    spans = [(span["name"], span["depth"], span["age_ns"] // SECOND) for span in row["open_spans"]]
    return launch["kernel_name"], launch["age_ns"] // SECOND, launch["count"], spans


def hung_for(seconds):
    return "allreduce", seconds, 2, [("train", 0, seconds), ("step", 1, seconds)]


def drop_segments(job, before):
    for number in range(before):
        os.unlink(job.trace.segment(0, number, COMPRESSED))


def test_a_hang_is_followed_from_its_start(job):
    rank, scene = job.rank(), job.scene()
    hang(rank)
    job.wait(2)
    assert job.only(scene)["state"] == "running"
    for seconds in (100, 200):
        job.wait(98 if seconds == 100 else 100)
        job.project()  # It compresses the segment that is being followed.
        row = job.only(scene)
        assert (row["state"], where(row)) == ("stalled", hung_for(seconds))
    assert row["open_call"]["call"] == "cuCtxSynchronize"
    assert row["busy"] is None
    for correlation in (2, 3):
        gpu_kernel(rank.writer, "late", job.time - MS, job.time, correlation=correlation)
    rank.writer.emit("call_end", call=4, time=job.time)
    rank.leave()
    row = job.only(scene)
    assert (row["state"], row["oldest_unconfirmed"], row["open_call"]) == ("running", None, None)
    assert row["span"]["name"] == "train"


def test_an_old_hang_is_found_in_the_checkpoint_though_its_segments_are_gone(job, monkeypatch):
    hang(job.rank())
    job.wait(0.6 * HOUR)
    job.project()
    drop_segments(job, 60)
    read, real = [], reader.read_finished
    monkeypatch.setattr(reader, "read_finished", lambda *a, **k: read.append(a) or real(*a, **k))
    row = job.only()
    assert where(row) == hung_for(2160)
    assert (row["last_kernel"]["kernel_name"], row["unread_before_ns"]) == ("gemm", None)
    assert len(read) < 10


def test_a_view_that_has_fallen_behind_a_ring_starts_again(job):
    rank, scene = job.rank(), job.scene()
    job.only(scene)
    job.wait(40)
    hang(rank)
    job.wait(0.6 * HOUR)
    job.project()
    drop_segments(job, 60)
    assert where(job.only(scene)) == hung_for(2160)


def test_with_no_checkpoint_the_journal_is_read_and_what_is_beyond_reach_is_said(job, monkeypatch):
    hang(job.rank())
    job.wait(600)
    assert where(job.only()) == hung_for(600)
    monkeypatch.setattr(watch, "MOST_BYTES", 20_000)
    row = job.only()
    assert row["oldest_unconfirmed"] is None
    assert [span["name"] for span in row["open_spans"]] == ["train", "step"]
    assert "not known           launches of more than" in job.text()


@pytest.mark.parametrize("is_projected", [False, True])
def test_a_killed_job_still_says_where_it_was(job, is_projected):
    hang(rank := job.rank())
    job.wait(200)
    rank.writer.abandon()
    job.time += HOUR * SECOND
    if is_projected:
        job.project()
    picture = job.picture()
    [row] = picture["processes"]
    assert (picture["is_live"], row["ending"], where(row)) == (False, "abrupt", hung_for(200))
    assert {"reason": "abrupt_end", "count": None} in picture["losses"]
    assert "allreduce, 3.33 min before the end" in job.text()


def test_launches_that_will_get_no_record_are_no_hang(job):
    rank = job.rank()
    rank.launch("refused", result=1)
    rank.launch("captured", captured=1)
    rank.launch("lost")
    job.wait(60)
    rank.run("gemm")
    row = job.only()
    assert (row["state"], row["oldest_unconfirmed"]) == ("running", None)
    assert (row["oldest_overtaken"]["kernel_name"], row["oldest_overtaken"]["count"]) == ("lost", 1)
    hang(rank)
    job.wait(60)
    assert where(job.only()) == hung_for(60)
    assert "also unconfirmed    lost, 2.00 min old" in job.text()


@pytest.mark.parametrize("seconds", [60, 0.6 * HOUR])
def test_a_kernel_that_was_flushed_by_force_is_not_taken_for_finished(job, seconds):
    rank = job.rank()
    rank.run("gemm")
    gpu_kernel(rank.writer, "allreduce", 0, 0, correlation=rank.launch("allreduce"))
    job.wait(seconds)
    job.project()
    assert job.only()["busy"] is None
    assert "allreduce: flushed by force, and may still run" in job.text()


def test_a_hang_between_windows_is_not_called_an_idle_gpu(job):
    rank = job.rank()
    rank.steer(window_ns=SECOND, period_ns=50 * SECOND)
    job.wait(1)
    rank.run("gemm")
    rank.close_window()
    rank.enter("step")
    job.wait(40)
    assert job.only()["state"] == "between windows"
    assert "not seen now (between windows), so one may hang unseen" in job.text()
    rank.open_window()
    job.wait(2)
    assert job.only()["busy"] is None
    assert "seen only for the last 2.00 s: an older one may hang" in job.text()


def test_of_hundreds_of_ranks_the_odd_ones_come_first_and_fit_the_terminal(job):
    for number in range(200):
        straggle(job.rank()) if number == 112 else hang(job.rank(), step=6 if number == 9 else 7)
    job.rank(112, observed=False).enter("a data loader")
    job.wait(20)
    picture = job.picture()
    groups = [(len(g["process_ids"]), g["state"], g["is_odd"]) for g in picture["groups"]]
    assert groups == [
        (1, "idle", True),
        (1, "stalled", True),
        (198, "stalled", False),
        (1, "idle", False),
    ]
    for width, height in ((80, 23), (160, 49), (60, 14), (10, 3)):
        lines = frame(picture, width, height)
        assert len(lines) <= height
        assert max(line.cell_len for line in lines) <= width
        text = "\n".join(line.plain for line in lines)
        if width > 10:
            assert text.index("ODD ONE OUT rank 112") < text.index("198 ranks (0-8,10-111,")
            assert "has no pending      allreduce, unlike 198 ranks" in text
            assert "oldest unconfirmed  allreduce, 20.0 s ago" in text


def test_of_two_ranks_the_one_that_does_not_wait_is_the_odd_one(job):
    hang(job.rank())
    straggle(job.rank())
    job.wait(20)
    assert [(g["process_ids"], g["is_odd"]) for g in job.picture()["groups"]] == [
        ([1], True),
        ([0], False),
    ]


def test_a_rank_that_has_died_is_the_odd_one(job):
    for _ in range(3):
        hang(job.rank())
    job.ranks[2].writer.close("exited", 3)
    job.wait(20)
    assert "ODD ONE OUT rank 2 on" in (text := job.text()).splitlines()[3]
    assert "exited with 3" in text


@pytest.mark.parametrize("damaged", ["manifest", "kernels"])
def test_damage_to_what_is_stored_costs_no_launch(job, damaged):
    hang(job.rank())
    job.wait(0.6 * HOUR)
    job.project()
    for path in (job.path / damaged).glob("00000-*"):
        path.write_bytes(b"nonsense")
    shutil.rmtree(job.path / "losses")
    assert where(job.only()) == hung_for(2160)
