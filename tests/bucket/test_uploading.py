"""What an upload leaves in a bucket after each request. The bucket here is a double."""

import os
import shutil
import threading
from unittest import mock

import pyarrow.parquet as pq
import pytest

import warpforge
from tests.bucket.bucket_double import BucketDouble
from tests.doubles.otlp_receiver_double import ReceiverDouble, refuse
from tests.driving import cli_here, losses, value
from tests.peers.seaweed import variables
from tests.synthetic import all_rows, gpu_kernel, new_writer, training
from warpforge._errors import WarpForgeError
from warpforge._journal import deliveries, file_writer, host
from warpforge._journal.host import now
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._schema.tables import TABLES
from warpforge._store import (
    upload_claim,
    upload_daemon,
    upload_manifest,
    upload_source,
    writer_projector,
)
from warpforge._store.bucket import Bucket, BucketError
from warpforge._store.manifest import Manifest
from warpforge._store.projector import Projector
from warpforge._store.rebuild import rebuild
from warpforge._store.ring import Ring
from warpforge._store.upload import Uploader, upload_once


@pytest.fixture(autouse=True)
def double(tmp_path, monkeypatch):
    for name, setting in variables(9).items():
        monkeypatch.setenv(name, setting)
    monkeypatch.setattr(writer_projector, "PART_SEGMENTS", 2)
    return BucketDouble(tmp_path / "server", monkeypatch)


class Live:
    """A writer that is projected when the test says. Each step is a span, a kernel, a segment."""

    def __init__(self, path, upkeep):
        self.writer, self.trace = new_writer(path), TraceFolder(path)
        upkeep.save(self.trace)
        self.projector, self.steps = Projector(self.trace), 0
        self._run = self.writer.span_begin(0, b"run", None, None)

    def step(self, count):
        for _ in range(count):
            with mock.patch.object(file_writer, "SEGMENT_BYTES", 0):
                span = self.writer.span_begin(self._run, b"step", None, None)
                self.writer.span_end(span, self._run, None)
            gpu_kernel(self.writer, f"k{self.steps}", time := now(), time + 5)
            self.steps += 1
        self.projector.step(tail=True)

    def end(self):
        self.writer.span_end(self._run, 0, None)
        self.writer.close("exited", 0)
        with self.projector:
            self.projector.step(tail=True)

    def expire(self):
        """All that a ring can drop."""
        Ring(self.trace, Upkeep(max_size_bytes=1)).tend(last=True)


def by_pattern(double, table, column):
    files = (double.folder / table).glob("**/*.parquet")
    return [each for path in files for each in pq.ParquetFile(path).read([column])[0].to_pylist()]


def kernel_names(place):
    with warpforge.open(place) as trace:
        return sorted(trace.table("kernels")["name"].to_pylist())


def test_after_every_request_the_bucket_is_a_trace_with_no_row_twice(tmp_path, double):
    live, seen = Live(tmp_path / "a", Upkeep()), []

    def look():
        if (double.folder / "warpforge.json").exists():
            with warpforge.open(double.url) as trace:
                ours = trace.table("spans")["span_id"].to_pylist()
                seen.append(len(trace.table("kernels")))
                assert len(trace.table("processes")) == bool(ours)
                assert not len(trace.table("losses"))
            for ids in (ours, by_pattern(double, "spans", "span_id")):
                assert len(ids) == len({*ids})

    double.after_change = look
    with Uploader(live.trace, double.url) as uploader, mock.patch("time.sleep"):
        for _ in range(2):
            live.step(2)
            uploader.round([0])
            assert seen[-1] == live.steps  # The tail too, though its segment is not sealed.
        assert value(double.url, "select ending from processes") == "running"
        live.end()
        uploader.round([0])
    assert all_rows(double.url) == all_rows(live.trace.path)
    assert not uploader.problems


@pytest.mark.parametrize("requests", [2, 11])
def test_an_upload_that_is_cut_off_is_finished_by_another(tmp_path, double, requests):
    live = Live(tmp_path / "a", Upkeep())
    live.step(1)
    assert upload_once(live.trace, double.url).shortfall == "process 0 is still being recorded"
    live.step(4)
    live.end()
    first = len(double.changes)

    def fail():
        if len(double.changes) >= first + requests:
            raise BucketError("the answer is lost")

    double.after_change = fail
    assert upload_once(live.trace, double.url, patience_s=0).shortfall == "the answer is lost"
    arrived = {name for name in double.changes[first:] if name.endswith(".wfz")}
    double.after_change, double.changes[:] = lambda: None, []
    assert upload_once(live.trace, double.url).shortfall is None
    assert arrived.isdisjoint(double.changes)
    assert all_rows(double.url) == all_rows(live.trace.path)
    assert cli_here("verify", double.url).returncode == 0
    assert upload_once(live.trace, double.url).objects == 0


def test_the_bucket_keeps_what_a_ring_drops_and_counts_what_it_never_got(
    tmp_path, double, monkeypatch
):
    monkeypatch.setattr(upload_source, "STEP_BYTES", 1)
    live = Live(tmp_path / "a", Upkeep(max_age_s=3600, upload=double.url))
    with Uploader(live.trace, double.url) as uploader:
        live.step(4)
        uploader.round([0])
        assert deliveries.owed(live.trace, 0) == {"upload": uploader.held(0).next_segment}
        assert double.changes.count("manifest/00000.json") > 2  # In steps.
        live.expire()
        live.step(1)
        uploader.round([0])
        assert "k0" not in kernel_names(live.trace.path)
        assert kernel_names(double.url) == [f"k{n}" for n in range(5)]
        assert losses(double.url) == {}
        assert value(double.url, "select count(*) from steering") == 0
        live.step(4)  # During an outage.
        live.expire()
        live.step(1)
        live.end()
        uploader.round([0])
        assert uploader.delivery(uploader.shortfall([0])).has_gaps
    names = kernel_names(double.url)
    assert {"k0", "k3", "k9"} <= {*names}
    assert "k6" not in names
    assert value(double.url, "select count(*) from steering") == 1  # The hole is not idle time.
    assert names == sorted(by_pattern(double, "kernels", "name"))
    assert {*losses(double.url)} == {*by_pattern(double, "losses", "reason")}
    assert {*losses(double.url)} == {"expired", "expired_unexported"}
    assert cli_here("verify", double.url).returncode == 0
    (double.folder / "manifest" / "00000.json").write_text("{")
    assert "only the bucket still has" in upload_once(live.trace, double.url).shortfall
    assert names == sorted(by_pattern(double, "kernels", "name"))


def test_a_process_that_expires_whole_during_an_outage_is_a_loss(tmp_path, double):
    live = Live(tmp_path / "a", Upkeep(max_age_s=3600))
    live.step(3)
    upload_once(live.trace, double.url)
    live.step(3)
    live.end()
    live.expire()
    sent = cli_here("upload", live.trace.path, double.url)
    assert (sent.returncode, "expired before it could be sent" in sent.stderr) == (1, True)
    assert "k0" in kernel_names(double.url)
    assert "k5" not in kernel_names(double.url)
    assert "expired" in losses(double.url)
    assert by_pattern(double, "processes", "process_id") == [0]
    assert cli_here("verify", double.url).returncode == 0


def test_tables_that_are_made_again_replace_those_in_the_bucket(tmp_path, double, monkeypatch):
    trace = training(tmp_path / "a", steps=8, segment_bytes=1500).trace
    upload_once(trace, double.url)
    before, counts = len([*double.folder.glob("kernels/0*")]), set()
    monkeypatch.setattr(writer_projector, "PART_SEGMENTS", 64)
    rebuild(trace)
    double.after_change = lambda: counts.add(len(by_pattern(double, "kernels", "kernel_id")))
    assert upload_once(trace, double.url).shortfall is None
    assert before > len([*double.folder.glob("kernels/0*")])
    assert max(counts) == 64
    assert all_rows(double.url) == all_rows(trace.path)


def test_a_query_fetches_its_table_alone_and_checks_it(tmp_path, double):
    upload_once(trace := training(tmp_path / "a", steps=3).trace, double.url)
    double.reads.clear()
    assert value(double.url, "select count(*) from kernels") == 24
    fetched = {name.partition("/")[0] for name in double.reads if not name.endswith(".json")}
    assert fetched == {"kernels"}
    part = next(double.folder.glob("kernels/0*"))
    part.write_bytes(part.read_bytes()[::-1])
    with pytest.raises(WarpForgeError, match=f"{double.url}/kernels/{part.name} is missing or"):
        value(double.url, "select count(*) from kernels")
    assert cli_here("verify", double.url).returncode == 1
    assert cli_here("upload", "--afresh", trace.path, double.url).returncode == 0
    assert value(double.url, "select count(*) from kernels") == 24


def test_tables_of_another_version_and_a_plain_copy_are_projected_as_they_are_read(
    tmp_path, double
):
    trace = training(tmp_path / "a", steps=3).trace
    shutil.copytree(trace.path, double.folder)  # As `aws s3 sync` would, before any table is made.
    expected = all_rows(trace.path)
    assert all_rows(double.url) == expected
    shutil.rmtree(double.folder)
    upload_once(trace, double.url)
    Manifest(projection=1, complete=True).save(double.folder, 0, durable=False)
    assert all_rows(double.url) == expected


def test_each_host_sends_its_own_writers_and_a_tail_only_now_and_then(tmp_path, double):
    def rounds():
        uploader = Uploader(live.trace, double.url, is_recording=True)
        return upload_daemon._Rounds(uploader, threading.Event())

    live = Live(tmp_path / "a", Upkeep())
    with mock.patch.object(host, "boot_id", return_value="elsewhere"), Projector(live.trace) as its:
        other = file_writer.FileWriter(live.trace, "program", ["other"], b"")
        other.close("exited", 0)
        its.step(tail=True)
        rounds()._send(last=True)
    assert [path.name for path in double.folder.glob("manifest/0*")] == ["00001.json"]
    live.step(0)
    ours, arrived = rounds(), []
    for wait_s in (3600, 3600, 0):
        gpu_kernel(live.writer, "k", time := now(), time + 5)
        live.step(0)
        with mock.patch.multiple(upload_daemon, TAIL_S=wait_s, LONGEST_TAIL_S=wait_s):
            ours._send(last=False)
        arrived.append(len(kernel_names(double.url)))
    assert arrived == [1, 1, 3]
    assert value(double.url, "select count(*) from processes") == 2
    live.end()


def test_a_large_tail_is_sent_less_often_but_sealed_segments_are_not(tmp_path, double, monkeypatch):
    monkeypatch.setattr(writer_projector, "PART_SEGMENTS", 64)
    monkeypatch.setattr(upload_daemon, "TAIL_S", 0)
    monkeypatch.setattr(upload_daemon, "_TAIL_BYTES_PER_S", 1)
    live = Live(tmp_path / "a", Upkeep())
    rounds = upload_daemon._Rounds(Uploader(live.trace, double.url), threading.Event())
    for _ in range(2):
        double.changes.clear()
        live.step(1)
        rounds._send(last=False)
    assert {os.path.dirname(name) for name in double.changes} == {"journal/00000"}
    assert kernel_names(double.url) == ["k0"]
    assert cli_here("merge", double.url, "-o", tmp_path / "b").returncode == 0
    assert value(tmp_path / "b", "select count(*) from spans where name = 'step'") == 2
    live.end()


def test_a_long_manifest_is_not_sent_whole_at_each_change(tmp_path, double, monkeypatch):
    monkeypatch.setattr(upload_manifest, "PAGE_ENTRIES", 4)
    live, head = Live(tmp_path / "a", Upkeep(max_age_s=3600)), double.folder / "manifest/00000.json"
    with Uploader(live.trace, double.url) as uploader:
        for _ in range(2):
            live.step(12)
            uploader.round([0])
        pages = [name for name in double.changes if name.startswith("manifest/pages/")]
        assert len(pages) == len({*pages}) > 3
        assert head.read_text().count("size_bytes") < len(TABLES) + 4 < len(uploader.held(0).parts)
    live.expire()
    live.step(1)
    upload_once(live.trace, double.url)  # It learns from the pages what only the bucket has.
    assert len(kernel_names(double.url)) == 25
    page = (double.folder / pages[0]).read_bytes()
    (double.folder / pages[0]).write_text("[]")
    assert "missing or damaged" in upload_once(live.trace, double.url).shortfall
    (double.folder / pages[0]).write_bytes(page)
    live.end()
    assert upload_once(live.trace, double.url).shortfall is None
    assert Manifest.load(double.folder, 0).complete
    assert len(kernel_names(double.url)) == 25


def test_hosts_that_start_together_agree_on_the_traces_identity_with_no_locks(tmp_path):
    trace = training(tmp_path / "a", steps=1).trace
    first = upload_claim.identify(trace, is_recording=True)
    looks = [None, None, first, first]  # The other host's file is slow to show.
    with mock.patch.object(upload_claim, "stored_identity", side_effect=looks):
        upload_claim.identify(trace, is_recording=True)
    assert upload_claim.stored_identity(trace) == first


def test_a_servers_answer_does_not_bring_a_key_into_a_message(double):
    with pytest.raises(BucketError) as raised, Bucket(double.url).explaining():
        raise OSError(f"AWS Error UNKNOWN: bad credential {os.environ['AWS_ACCESS_KEY_ID']}/x")
    assert str(raised.value).endswith("bad credential $AWS_ACCESS_KEY_ID/x")


def test_a_strangers_objects_write_nothing_outside_the_temporary_folder(tmp_path, double):
    upload_once(training(tmp_path / "a", steps=1).trace, double.url)
    manifest, sizes = Manifest.load(double.folder, 0), Bucket.sizes
    manifest.parts[0] = manifest.parts[0]._replace(table="../../escaped")
    manifest.save(double.folder, 0, durable=False)
    odd = ["../../../escaped", "../00000001.wfz", f"{tmp_path}/escaped.parquet", "é" * 150]
    with mock.patch.object(Bucket, "sizes", lambda *at: sizes(*at) | dict.fromkeys(odd, 1)):
        double.reads.clear()
        assert value(double.url, "select count(*) from kernels") == 8
        assert cli_here("verify", double.url).returncode == 1
    assert not [name for name in double.reads if ".." in name or "escaped" in name or "é" in name]


def test_an_export_from_a_url_sends_what_its_folder_would_and_resumes(
    tmp_path, double, monkeypatch
):
    def export(place, receiver):
        return cli_here("export", place, "--to", "otlp", "--endpoint", receiver.url).returncode

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    upload_once(trace := training(tmp_path / "a", steps=3).trace, double.url)
    with ReceiverDouble() as direct, ReceiverDouble() as receiver:
        assert export(trace.path, direct) == 0
        receiver.script = lambda attempt, signal: refuse(403) if signal == "metrics" else None
        assert export(double.url, receiver) == 1
        receiver.script = lambda attempt, signal: None
        assert export(double.url, receiver) == 0
    assert sorted(map(repr, receiver.spans())) == sorted(map(repr, direct.spans())) != []


def test_a_url_belongs_to_one_trace(tmp_path, double):
    ours, other = (training(tmp_path / name, steps=1).trace for name in "ab")
    upload_once(ours, double.url)
    double.changes.clear()
    refused = cli_here("upload", other.path, double.url)
    assert (refused.returncode, double.changes) == (2, [])
    assert "holds another trace" in refused.stderr
    assert "holds other files" in cli_here("upload", other.path, "s3://double").stderr
    assert "has no bucket 'nowhere'" in cli_here("upload", other.path, "s3://nowhere/a").stderr


def test_of_two_traces_that_race_for_a_url_the_one_that_sees_the_other_withdraws(double):
    def rival():
        (double.folder / "upload" / "rival").touch()

    double.after_change = rival
    with mock.patch("time.sleep"), pytest.raises(WarpForgeError, match="holds another trace"):
        upload_claim.claim(Bucket(double.url), upload_claim.Identity("ours", "host", "0"))
    assert os.listdir(double.folder / "upload") == ["rival"]


def test_an_old_copy_does_not_replace_what_came_after_it(tmp_path, double):
    live = Live(tmp_path / "a", Upkeep())
    live.step(1)
    upload_once(live.trace, double.url)
    shutil.copytree(live.trace.path, tmp_path / "copy")
    live.step(3)
    live.end()
    upload_once(live.trace, double.url)
    refused = cli_here("upload", tmp_path / "copy", double.url)
    assert refused.returncode == 1
    assert "has more of process 0" in refused.stderr
    assert len(kernel_names(double.url)) == 4


def test_a_strangers_trace_chooses_neither_the_url_nor_the_files(tmp_path, double):
    trace = training(tmp_path / "a", steps=1).trace
    Upkeep(upload=double.url).save(trace)
    upload_claim.identify(trace, is_recording=True)
    copy = shutil.copytree(trace.path, tmp_path / "copy")
    assert "say where it goes" in cli_here("upload", copy).stderr
    assert not double.changes
    assert cli_here("upload", trace.path).returncode == 0
    (tmp_path / "private").write_text("not a segment")
    segment = next(tmp_path.glob("a/journal/00000/*.wfz"))
    segment.unlink()
    segment.symlink_to(tmp_path / "private")
    refused = cli_here("upload", trace.path)
    assert refused.returncode == 1
    assert "symbolic link" in refused.stderr
    assert (double.folder / "journal" / "00000" / segment.name).read_bytes() != b"not a segment"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run --upload s3://key:secret@double/a -- true", "AWS_ACCESS_KEY_ID"),
        ("run --upload s3://double/a?secret -- true", "AWS_ENDPOINT_URL"),
        ("run --upload s3:// -- true", "names no bucket"),
        ("run --upload s3://double/../a -- true", "dotted"),
        ("run -o s3://double/a -- true", "--upload"),
        ("demo -o s3://double/a", "--upload"),
        ("campaign a.toml -o s3://double/a", "local folder"),
        ("summary gs://double/a", "gs:// is not supported"),
        ("summary s3://double/a", "does not exist"),
        ("rebuild s3://double/a", "upload"),
        ("rebuild s3://key:secret@double/a", "AWS_ACCESS_KEY_ID"),
        ("top s3://key:secret@double/a", "URL"),
        ("pause s3://key:secret@double/a", "URL"),
        ("query s3://key:secret@double/a from", "URL"),
        ("dump s3://key:secret@double/a", "URL"),
        ("roofline --measure s3://double/a", "give its folder"),
        ("upload s3://double/a here", "the folder comes first"),
    ],
)
def test_a_bad_url_is_refused_with_no_folder_made_and_no_secret_shown(tmp_path, command, words):
    (here := tmp_path / "here").mkdir()
    result = cli_here(*command.split(), cwd=here)
    assert result.returncode == 2
    assert words in result.stderr
    assert "secret" not in result.stderr
    assert not os.listdir(here)
