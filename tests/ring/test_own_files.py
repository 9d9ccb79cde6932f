"""A keeper deletes files, so it must never take another's for its own."""

import os
import shutil
from pathlib import Path

import pytest

from tests.ring.rings import wait_until
from warpforge._journal import deliveries, expiry, locks, ring_mark
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._store import keeper
from warpforge._store.ring import Ring
from warpforge._store.ring_lead import Lead


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("newcomer", ["another recording", "an earlier copy"])
def test_what_takes_the_path_of_a_ring_is_left_alone(new_job, tmp_path, newcomer):
    other, job = new_job("other"), new_job()
    job.run([job.rank(), other.rank()], 8)
    keeping = Ring(job.trace, Upkeep(max_age_s=2), ring_mark.place(job.trace.journal))
    ring_mark.place(other.trace.journal)
    copy = shutil.copytree(job.trace.path, tmp_path / "copy")
    keeping.tend(last=True)
    assert expiry.load(job.trace, 0).runs
    os.rename(job.trace.path, tmp_path / "aside")
    os.rename(copy if newcomer == "an earlier copy" else other.trace.path, job.trace.path)
    before = files(job.trace.path)
    with pytest.raises(OSError, match="no longer this ring's folder"):
        keeping.tend(last=True)
    assert files(job.trace.path) == before


def test_nothing_goes_through_a_link_nor_any_file_of_the_users(job, tmp_path):
    job.run([ended := job.rank()], 2, project=False)
    ended.close()
    job.run([job.rank()], 8)
    deliveries.note(job.trace, "upload", 0, 0)
    (outside := tmp_path / "outside").mkdir()
    for name in ("losses", "steering", "kernels", "manifest", "journal/deliveries/upload"):
        moved = shutil.move(job.trace.join(name), outside)
        Path(moved, "expired.parquet").write_text("theirs")
        os.symlink(moved, job.trace.join(name))
    (note := Path(job.trace.join("spans", ".notes.tmp"))).write_text("mine")
    os.utime(note, (0, 0))
    before = files(outside)
    job.tend(max_size_bytes=1)
    assert expiry.is_retired(job.trace, 0)
    assert files(outside) == before
    assert note.exists()


def test_a_keeper_has_gone_before_its_trace_is_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(ring_mark, "_LEAVING_S", 100)
    trace = TraceFolder(tmp_path / "ring")
    trace.create(overwrite=False, overwrite_hint="")
    Upkeep(max_age_s=1).save(trace)
    keeper.start(trace)
    try:
        wait_until(lambda: locks.is_held(Lead(trace).lock_path))
        os.link(Lead(trace).lock_path, tmp_path / "lock")
        trace.create(overwrite=True, overwrite_hint="")
        Upkeep(max_age_s=1).save(trace)
        assert not locks.is_held(tmp_path / "lock")
    finally:
        keeper.finish(trace)
    assert not os.path.exists(os.path.join(trace.journal, ring_mark.FOLDER))
