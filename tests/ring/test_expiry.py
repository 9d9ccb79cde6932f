"""What a ring drops, what it keeps, and what it says of both."""

import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.driving import losses, rows
from tests.ring.rings import LAUNCHES, SECOND
from tests.scripted import expire
from warpforge._journal import deliveries, expiry
from warpforge._journal.upkeep import Upkeep
from warpforge._store import ring, writer_projector
from warpforge._store.manifest import Manifest
from warpforge._store.projector import row_counts
from warpforge._store.rebuild import rebuild
from warpforge._store.ring_headroom import Headroom
from warpforge._store.ring_survey import Survey, size_bytes


def test_old_parts_go_with_their_segments_and_the_rest_is_whole(job):
    job.run([job.rank(device=0)], 12)
    job.tend(max_age_s=5)
    assert job.trace.segments(0) == [6, 7, 8, 9, 10, 11]
    assert job.steps_left() == [5, 6, 7, 8, 9, 10]
    spans = {row["span_id"]: row for row in job.table("spans")}
    assert {spans[row["span_id"]]["name"] for row in job.table("kernels")} == {"step"}
    assert [row["name"] for row in spans.values() if row["state"] == "open"] == ["run"]
    assert (len(job.table("devices")), len(job.table("processes"))) == (1, 1)
    assert job.damage() == []
    plain = pq.read_table(job.trace.join("losses")).to_pylist()
    assert plain == job.table("losses")
    assert row_counts(job.trace)["kernels"] == pq.read_table(job.trace.join("kernels")).num_rows


def test_one_loss_counts_all_the_events_that_have_expired(job):
    rank = job.rank()
    for _ in range(3):
        job.run([rank], 4)
        job.tend(max_age_s=2)
    manifest = Manifest.load_usable(job.trace, 0)
    [loss] = job.table("losses")
    assert loss["reason"] == "expired"
    assert loss["count"] == manifest.events - sum(each.events for each in manifest.stretches)
    assert loss["detail"].startswith("not kept: 10 segments of this process, the newest from 20")
    assert expiry.load(job.trace, 0).runs == [[0, 9]]


def test_the_size_is_shared_and_the_oldest_of_any_writer_goes_first(job):
    job.run([job.rank(), job.rank()], 9)
    target = job.shrink(60_000)
    assert size_bytes(job.trace) <= target + 40_000  # The records of expiry are new.
    first, second = job.steps_left(0), job.steps_left(1)
    assert first[-1] == second[-1] == 7
    assert min(first[0], second[0]) > 0
    assert abs(first[0] - second[0]) <= 2


def test_a_slow_span_keeps_its_surroundings_on_every_writer(new_job):
    job = new_job(slow_span_s=0.5)
    ranks = [job.rank(), job.rank()]
    job.run(ranks, 6, project=False)
    ranks[1].begin(job.steps)
    ranks[1].end()
    job.run(ranks[:1], 1, lasting_s=0.8, project=False)
    job.run(ranks, 12, lasting_s=0.4)
    job.tend(max_age_s=2)
    for slot in (0, 1):
        left = job.steps_left(slot)
        assert {5, 6} <= set(left)
        assert not {0, 1, 11, 12, 13} & set(left)
    [slow] = [row for row in job.table("spans") if (row["duration_ns"] or 0) > SECOND // 2]
    assert sum(row["span_id"] == slow["span_id"] for row in job.table("kernels")) == LAUNCHES
    states = "select state from observation where process_id = 0 order by start_ns"
    expected = [("expired",), ("observed",)] * 2
    assert rows(job.trace.path, states) == expected

    kernels = {row["kernel_id"] for row in job.table("kernels")}
    for rank in ranks:
        rank.close()
    job.project()
    assert rebuild(job.trace) == []
    assert kernels <= {row["kernel_id"] for row in job.table("kernels")}
    assert rows(job.trace.path, states)[:4] == expected
    assert losses(job.trace.path).keys() == {"expired"}
    spans = job.table("spans")
    assert len({row["span_id"] for row in spans}) == len(spans)
    assert {row["state"] for row in spans} == {"ended"}
    assert job.damage() == []

    job.tend(max_size_bytes=1)
    assert job.table("kernels") == []


def test_slow_spans_leave_room_for_the_present(new_job):
    job = new_job(slow_span_s=0.5)
    rank = job.rank()
    job.run([rank], 10, lasting_s=0.6, project=False)
    job.run([rank], 11)
    job.shrink(size_bytes(job.trace) // 4)
    left = job.steps_left()
    assert {8, 17, 18} <= set(left)
    assert not {0, 12} & set(left)


def test_a_span_that_ends_in_a_hole_keeps_its_row_for_what_came_before(new_job):
    job = new_job(slow_span_s=0.5)
    rank = job.rank()
    job.run([rank], 1, lasting_s=0.8, project=False)
    job.run([rank], 9, project=False)
    rank.writer.span_end(rank._run, 0, None)
    job.run([rank], 7)
    job.tend(max_age_s=2)
    assert 10 in expiry.load(job.trace, 0)
    [run] = [row for row in job.table("spans") if row["name"] == "run"]
    assert (run["state"], run["gpu_seen"]) == ("ended", "partial")
    rank.close()
    job.project()
    rebuild(job.trace)
    assert [row for row in job.table("spans") if row["name"] == "run"] == [run]


def test_a_span_that_ends_unprojected_has_a_row_up_to_the_hole(job):
    rank = job.rank()
    epoch = rank.writer.span_begin(rank._run, b"epoch", None, None)
    job.run([rank], 5)
    rank.writer.span_end(epoch, rank._run, None)
    job.run([rank], 5, project=False)
    expire(job.trace.path, 4, 6)
    for _ in range(2):
        job.run([rank], 3)
        spans = [row for row in job.table("spans") if row["name"] != "step"]
        assert sorted((row["name"], row["state"], row["gpu_seen"]) for row in spans) == [
            ("epoch", "expired", "partial"),
            ("run", "open", "partial"),
        ]
        job.projector._release(0)  # It goes on from its checkpoint.
    assert [row["duration_ns"] // SECOND for row in spans if row["name"] == "epoch"] == [3]
    assert job.damage() == []


def test_with_no_size_slow_spans_outlast_the_age_by_two_minutes_of_surroundings(new_job):
    job = new_job(slow_span_s=0.5)
    job.run([job.rank()], 14, lasting_s=30)
    job.tend(max_age_s=10, max_size_bytes=10**9)
    assert job.steps_left()[0] == 0
    job.tend(max_age_s=10)
    assert job.steps_left() == [8, 9, 10, 11, 12]  # A step's kernels arrive in the next.


def test_the_room_left_free_follows_how_fast_segments_are_written_and_not_what_stays(job):
    rank, headroom, limit = job.rank(), Headroom(), 10**8
    job.run([rank], 3, project=False)
    before = Survey(job.trace)
    job.run([rank], 10)
    whole_bytes = before.writers[0].segments[2][0].size_bytes
    assert Survey(job.trace).written_since(before) == pytest.approx(10 * whole_bytes, 0.1)
    for look in range(10):
        headroom.note(look / 20, 10**6)
    assert headroom.aim_bytes(limit, last=False) == pytest.approx(limit * 7 / 8 - 20e6)
    assert headroom.aim_bytes(limit // 10, last=False) == limit // 40
    headroom.note(600, 0)
    assert headroom.aim_bytes(limit, last=False) == pytest.approx(limit * 7 / 8)


def test_what_is_undelivered_goes_last_and_is_then_a_loss(job):
    job.run([job.rank(), job.rank()], 9)
    deliveries.note(job.trace, "upload", deliveries.EVERY_WRITER, 0)
    deliveries.note(job.trace, "upload", 1, 8)
    job.shrink(40_000)
    assert not expiry.load(job.trace, 0).runs
    assert losses(job.trace.path).keys() == {"expired"}
    job.tend(max_age_s=1)
    [loss] = [row for row in job.table("losses") if row["reason"] == "expired_unexported"]
    assert loss["detail"] == "8 segments of this process expired before `upload` had delivered them"
    assert loss["process_id"] == 0


def test_with_no_projector_segments_still_go_and_nothing_reads_as_lost_otherwise(job):
    rank = job.rank()
    job.run([rank], 4)
    job.run([rank], 8, project=False)
    job.tend(max_size_bytes=1)
    assert job.trace.segments(0) == [9, 10, 11]
    rank.close()
    job.project()
    assert losses(job.trace.path) == {"expired": None}
    assert job.steps_left() == [8, 9, 10, 11]
    assert {row["state"] for row in job.table("spans")} == {"ended"}
    assert rows(job.trace.path, "select state from observation order by start_ns limit 2") == [
        ("expired",),
        ("observed",),
    ]
    assert job.damage() == []


def test_a_keeper_compresses_a_backlog_and_finds_its_slow_spans(new_job):
    job = new_job(slow_span_s=0.5)
    rank = job.rank()
    job.run([rank], 1, lasting_s=0.8, project=False)
    job.run([rank], 20, project=False)
    keeping = ring.Ring(
        job.trace, Upkeep(max_size_bytes=size_bytes(job.trace) * 2, slow_span_s=0.5)
    )
    keeping.tend(last=True)
    assert keeping.relieve(60)
    assert len(list(Path(job.trace.writer(0)).glob("*.wfz"))) == 19
    keeping._upkeep = Upkeep(max_size_bytes=size_bytes(job.trace) * 3 // 4)
    keeping.tend(last=True)
    assert job.trace.segments(0)[0] == 0
    assert expiry.load(job.trace, 0).events > 0


def test_ended_writers_leave_only_their_slot_their_devices_and_one_loss(job):
    for number in range(6):
        rank = job.rank(device=0 if number == 0 else None)
        job.run([rank], 1, project=False)
        rank.close()
        if number % 2:
            job.project()
    job.wait(100)
    job.run([job.rank()], 2)
    job.tend(max_age_s=10)
    assert expiry.retired(job.trace).runs == [[0, 5]]
    left = [path for path in Path(job.trace.path).rglob("0000[0-5]*") if path.suffix != ".wfj"]
    assert all(
        path.parent.name in ("journal", "devices", "keepers")
        for path in left
        if len(path.name) == 5
    )
    assert not [path for path in left if path.suffix in (".parquet", ".json", ".lease", ".npz")]
    assert job.rank().writer.slot == 7
    [loss], [device] = job.table("losses"), job.table("devices")
    assert "of 6 processes of which nothing is left" in loss["detail"]
    assert device["name"] == "Made up"
    endings = {row["process_id"]: row["ending"] for row in job.table("processes")}
    assert endings == dict.fromkeys(range(6), "exited") | {6: "running", 7: "running"}
    assert job.damage() == []


def test_a_limit_that_cannot_be_kept_is_said_once(job, monkeypatch, capsys):
    monkeypatch.setattr(ring, "_OVERFULL_S", 0)
    job.run([job.rank(), job.rank()], 1)
    for _ in range(2):
        keeping = ring.Ring(job.trace, Upkeep(max_size_bytes=1000))
        for _ in range(3):
            keeping.tend()
    said = capsys.readouterr().err
    assert said.count("cannot be kept within") == 1
    assert "live processes (2)" in said
    assert "--max-size" in said


def test_the_end_of_a_run_does_not_age_while_its_tables_are_finished(job):
    rank = job.rank()
    job.run([rank], 8, project=False)
    rank.close()
    job.wait(1000)
    job.project()
    job.tend(max_age_s=3)
    assert job.steps_left() == [3, 4, 5, 6, 7]


def test_a_reader_expires_nothing(new_job):
    job = new_job(max_age_s=1)
    rank = job.rank()
    job.run([rank], 5, project=False)
    rank.close()
    job.wait(1000)
    assert job.steps_left() == [0, 1, 2, 3, 4]


def test_a_segment_that_is_gone_with_no_record_is_still_damage(job):
    rank = job.rank()
    job.run([rank], 8, project=False)
    rank.close()
    job.project()
    job.tend(max_age_s=5)
    first = job.trace.segments(0)[0]
    os.unlink(job.trace.segment(0, first, ".wfz"))
    assert job.damage() == [f"journal/00000: segment {first} is missing"]
    record = Path(expiry.path(job.trace, 0))
    record.write_text(record.read_text().replace("[[0, ", "[[1, "))
    assert "journal/00000/expired.json: it fails its checksum" in job.damage()


@pytest.mark.parametrize(
    "fields",
    [{"runs": [[3, 1]]}, {"runs": [[1]]}, {"runs": 7}, {"segments": "x"}, {"rows": {"spans": [1]}}],
)
def test_a_record_that_makes_no_sense_is_refused(fields):
    assert expiry.decode(expiry.Expired(**fields).encode()) is None


def test_many_writers_share_one_bound_on_the_rows_held(job, monkeypatch):
    monkeypatch.setattr(writer_projector, "PART_SEGMENTS", 1000)
    monkeypatch.setattr(writer_projector, "HELD_BYTES", 12_000)
    ranks = [job.rank() for _ in range(4)]
    job.run(ranks, 1)
    job.run(ranks, 8)
    held = [each._rows for each in job.projector._writers.values()]
    batches = [batch for rows in held for table in rows.values() for batch in table]
    assert sum(batch.get_total_buffer_size() for batch in batches) < 12_000
    assert job.steps_left(3) == list(range(8))
