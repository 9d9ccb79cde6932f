"""Whether a writer lives, as another host sees it, and the claiming of slots."""

import errno
import os
import time
from unittest import mock

import pytest

from tests.doubles.host_double import on_host
from tests.driving import losses, rows
from tests.synthetic import gpu_kernel, new_writer
from warpforge._errors import WarpForgeError
from warpforge._journal import claims, host, liveness, locks
from warpforge._journal.file_writer import FileWriter
from warpforge._store.manifest import Manifest
from warpforge._store.projector import follow
from warpforge._store.rebuild import rebuild


def age(writer, seconds):
    os.utime(f"{writer.trace.writer(writer.slot)}/alive", (time.time() - seconds,) * 2)


@pytest.fixture
def far(tmp_path):
    with on_host("far"):
        writer = new_writer(tmp_path / "t")
    gpu_kernel(writer, "k", host.now(), host.now() + 1)
    yield writer
    writer.abandon()


def test_a_writer_on_another_host_lives_until_it_has_been_silent_for_long(far):
    path = far.trace.path
    assert rows(path, "select host, ending from processes") == [("far", "running")]
    assert Manifest.load(path, 0) is None
    age(far, liveness.SILENCE_S + 1)
    assert losses(path) == {"abrupt_end": None}
    assert Manifest.load(path, 0).complete
    gpu_kernel(far, "it was only suspended", host.now(), host.now() + 1)
    far.close("exited", 0)
    assert rows(path, "select count(*), (select count(*) from losses) from kernels") == [(2, 0)]


def test_a_copy_whose_files_are_dated_hours_ahead_does_not_live_for_hours(far):
    age(far, -9 * 3600)
    assert far.trace.is_alive(0)
    with mock.patch.object(time, "time", return_value=time.time() + liveness.SILENCE_S + 1):
        assert not far.trace.is_alive(0)


def test_tables_are_not_rebuilt_under_another_hosts_projector(far):
    with pytest.raises(WarpForgeError, match="may still be recorded on another host"):
        rebuild(far.trace)
    far.close("exited", 0)
    rebuild(far.trace)
    assert Manifest.load(far.trace.path, 0).complete


def test_a_hosts_projector_tells_the_others_which_of_its_writers_live(tmp_path):
    quiet = new_writer(tmp_path / "t")
    killed, ended = (FileWriter(quiet.trace, "program", [], b"") for _ in range(2))
    killed.abandon()
    ended.close("exited", 0)
    age(quiet, 1000)

    def seen_from_afar():
        with on_host("far"):
            return [quiet.trace.is_alive(slot) for slot in range(3)]

    assert seen_from_afar() == [False, True, False]
    liveness.beat(quiet.trace)
    assert seen_from_afar() == [True, False, False]
    quiet.abandon()


def test_with_no_locks_at_all_a_dead_writer_is_still_found_dead(tmp_path):
    with mock.patch.object(locks, "_lock", side_effect=OSError(errno.ENOSYS, "no locks")):
        living = new_writer(tmp_path / "t")
        with mock.patch.object(os, "getpid", return_value=1 << 23):  # Above any real pid.
            dead = FileWriter(living.trace, "program", [], b"")
        for writer in (living, dead):
            writer.abandon()
            age(writer, 1000)
        assert [living.trace.is_alive(slot) for slot in (0, 1)] == [True, False]


def test_a_recording_projects_its_own_hosts_writers_and_waits_for_no_other(far):
    FileWriter(far.trace, "program", [], b"").close("exited", 0)
    follow(far.trace, lambda _: True)
    assert Manifest.load(far.trace.path, far.slot) is None
    assert Manifest.load(far.trace.path, 1).complete


def test_overwriting_waits_to_see_whether_another_host_still_beats(far):
    def clear(meanwhile):
        age(far, 5)
        with mock.patch.object(time, "sleep", side_effect=lambda _: meanwhile()):
            far.trace.clear()

    with pytest.raises(WarpForgeError, match="still being recorded"):
        clear(lambda: age(far, 0))
    assert far.trace.exists()
    with mock.patch.object(time, "monotonic", side_effect=range(0, 1000, 40)):
        clear(lambda: None)
    assert not far.trace.exists()


def test_a_claim_looks_at_few_of_the_numbers_that_are_taken(tmp_path):
    for number in range(1000):
        (tmp_path / f"{number:05d}").mkdir()
    with mock.patch.object(os.path, "lexists", wraps=os.path.lexists) as look:
        assert claims.claim_number(str(tmp_path), 1002) == 1000
    assert look.call_count <= 20
    with mock.patch.object(os.path, "lexists", lambda path: path < f"{tmp_path}/00998"):
        assert claims.claim_number(str(tmp_path), 1002) == 1001  # NFS remembers an absence.
    with pytest.raises(OSError, match="all 1002 numbers are taken"):
        claims.claim_number(str(tmp_path), 1002)
