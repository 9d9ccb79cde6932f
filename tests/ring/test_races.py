"""Files vanish under readers, and keepers die, at every step."""

import itertools
import os
import shutil
from unittest import mock

import pytest

import warpforge
from warpforge._journal import expiry, host, reader
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._store import ring_lead
from warpforge._store.follower import Follower
from warpforge._store.ring import Ring
from warpforge._store.ring_lead import Lead
from warpforge._store.verify import verify


class Killed(BaseException):
    pass


def ended_ring(job):
    """One writer that will be retired, and one that will lose its first parts."""
    short, long = job.rank(device=0), job.rank()
    job.run([short, long], 1, project=False)
    short.close()
    job.run([long], 5, project=False)
    long.close()
    job.project()


def tables(trace):
    with warpforge.open(trace.path) as opened:
        names = ("kernels", "spans", "devices", "processes", "losses")
        return {name: sorted(opened.table(name).to_pylist(), key=repr) for name in names}


def assert_sound(trace, whole):
    verdict = verify(trace)
    assert verdict.journal_damage + verdict.table_damage == []
    assert_right(tables(trace), whole)


def assert_right(found, whole):
    assert all(row in whole["kernels"] for row in found["kernels"])
    assert found["kernels"]
    ids = [row["span_id"] for row in found["spans"]]
    assert len(ids) == len(set(ids))
    assert {row["span_id"] for row in found["kernels"]} <= set(ids)
    assert (found["devices"], found["processes"]) == (whole["devices"], whole["processes"])
    reasons = {row["reason"] for row in found["losses"]}
    assert reasons == ({"expired"} if len(found["kernels"]) < len(whole["kernels"]) else set())


def copy_of(job, name):
    return TraceFolder(
        shutil.copytree(job.trace.path, f"{job.trace.path}-{name}", copy_function=os.link)
    )


def tend(trace):
    Ring(trace, Upkeep(max_age_s=2)).tend(last=True)


def test_a_keeper_killed_at_any_step_leaves_a_sound_trace_for_the_next(job):
    ended_ring(job)
    whole = tables(job.trace)
    tend(finished := copy_of(job, "finished"))
    expected = tables(finished)
    assert 0 < len(expected["kernels"]) < len(whole["kernels"])
    real = {"unlink": os.unlink, "replace": os.replace}
    for lives in itertools.count():
        trace, changes = copy_of(job, lives), itertools.count()

        def dying(name, changes=changes, lives=lives):
            def change(*arguments, **options):
                if next(changes) >= lives:
                    raise Killed
                real[name](*arguments, **options)

            return change

        try:
            with mock.patch.multiple(os, **{name: dying(name) for name in real}):
                tend(trace)
            break
        except Killed:
            assert_sound(trace, whole)
        if lives % 4 == 0:
            tend(trace)
            assert tables(trace) == expected
            assert trace.segments(1) == finished.segments(1)
    assert lives > 15


@pytest.mark.parametrize("read", ["open", "verify"])
def test_expiry_at_any_step_of_a_reader_is_no_damage(job, read):
    ended_ring(job)
    whole, real = tables(job.trace), expiry.read
    for due in itertools.count():
        trace, looks = copy_of(job, due), itertools.count()
        lead = Lead(trace)
        assert lead.take()

        def look(*arguments, trace=trace, looks=looks, due=due):
            found = real(*arguments)
            if next(looks) == due:  # The worst time: just after it has looked.
                tend(trace)
            return found

        with mock.patch.object(expiry, "read", look):
            if read == "open":
                assert_right(tables(trace), whole)
            else:
                verdict = verify(trace)
                assert verdict.journal_damage + verdict.table_damage == []
        lead.give_up()
        if not expiry.retired(trace).runs:
            break
    assert due > 4


@pytest.mark.parametrize("can_link", [True, False])
def test_an_opened_trace_keeps_its_rows(job, monkeypatch, can_link):
    job.run([job.rank()], 7)
    if not can_link:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=OSError(18, "another file system")))
    with warpforge.open(job.trace.path) as opened:
        job.tend(max_age_s=1)
        assert opened.table("kernels").num_rows == 24
    assert len(job.table("kernels")) == 4


def test_a_follower_goes_on_after_a_hole_and_ends_with_a_retired_writer(job):
    rank, follower = job.rank(), Follower(job.trace, 0)

    def polled(table, column):
        batches = [batch for chunk in follower.poll() for batch in chunk.rows.get(table, [])]
        return [value for batch in batches for value in batch[column].to_pylist()]

    job.run([rank], 2)
    assert len(polled("kernels", "kernel_id")) == 4
    job.run([rank], 7)
    job.tend(max_age_s=2)
    assert polled("losses", "reason") == ["expired"]
    assert follower.tail()["spans"][0]["name"].to_pylist() == ["run"]
    assert len(follower.tail()["api_calls"][0]) == 4  # None from before the hole.
    rank.close()
    job.project()
    job.tend(max_size_bytes=1)
    assert polled("losses", "reason") == ["expired"]
    assert (follower.alive, follower.tail()) == (False, {})


def test_segments_that_vanish_in_the_middle_of_a_read_are_skipped(job):
    job.run([job.rank()], 7)
    segments = reader.read_from(job.trace, 0, 0, alive=True)
    assert next(segments).number == 0
    job.tend(max_age_s=3)
    assert [segment.number for segment in segments] == [4, 5, 6]


def test_one_keeper_leads_among_hosts_that_share_no_locks(job, monkeypatch):
    def on(name):
        monkeypatch.setattr(host, "boot_id", lambda: name)

    on("a")
    first, beside = Lead(job.trace), Lead(job.trace)
    assert (first.take(), beside.take()) == (True, False)
    on("b")
    second = Lead(job.trace)
    assert not second.take()
    first.give_up()
    assert second.take()
    on("a")
    assert not beside.take()
    monkeypatch.setattr(ring_lead, "SILENCE_S", 0)
    assert beside.take()
    monkeypatch.setattr(ring_lead, "SILENCE_S", 1000)
    on("b")
    assert not second.take()
    second.give_up()
    beside.give_up()
