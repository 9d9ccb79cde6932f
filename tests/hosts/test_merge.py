"""`warpforge merge`."""

import errno
import shutil
import tarfile
from collections import Counter
from unittest import mock

import pytest

from tests.driving import ROOT, cli_here, losses, rows
from tests.hosts.ranks import ALL_REDUCE, MS, add_rank, rhythm
from tests.synthetic import all_rows, gpu_kernel, new_writer, training
from warpforge._journal import expiry, reader, replacing, transplanting
from warpforge._journal.bulk_writer import records
from warpforge._journal.host import now
from warpforge._journal.layout import TraceFolder


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def merged(*inputs, output, flags=()):
    result = cli_here("merge", *inputs, "-o", output, *flags)
    assert result.returncode == 0, result.stderr
    return result


def on_devices(path, *uuids):
    """One kernel, named for it, on each device."""
    writer = new_writer(path)
    for key, uuid in enumerate(uuids):
        writer.emit("device", key, device=key, uuid=uuid, device_name=f"{uuid}", claimed=1)
        gpu_kernel(writer, f"{uuid}", now(), now() + 1, device=key)
        writer.emit("ceiling", device=key, name="dram", value=1.0)
    writer.emit("fact", name="of the system", value="1", device=-1)
    writer.close("exited", 0)
    return path


def test_real_captures_keep_their_rows_and_otlp_ids_and_are_not_touched(tmp_path):
    for name in ("killed", "imported", "watched"):
        with tarfile.open(ROOT / f"tests/fixtures/format-1/{name}.tar.gz") as archive:
            archive.extractall(tmp_path / "in" / name, filter="data")
    inputs = sorted(marker.parent for marker in tmp_path.glob("in/**/warpforge.json"))
    before, output = files(tmp_path / "in"), tmp_path / "out"
    merged(*inputs, output=output)
    assert files(tmp_path / "in") == before

    def gist(trace):
        """Every row, less what is numbered anew."""
        anew = ("_id", "device")
        return Counter(
            (table, repr([cell for cell in row.items() if not cell[0].endswith(anew)]))
            for table, found in all_rows(trace).items()
            for row in found
        )

    assert gist(output) == sum(map(gist, inputs), Counter())
    query = "select kind, otel_trace_id, otel_span_id, otel_parent_id from otel_ids"
    assert Counter(rows(output, query)) == Counter(row for i in inputs for row in rows(i, query))
    tables = all_rows(output)
    assert len({row["kernel_id"] for row in tables["kernels"]}) == len(tables["kernels"]) > 0
    assert cli_here("rebuild", output).returncode == cli_here("verify", output).returncode == 0
    assert all_rows(output) == tables


def test_a_device_is_one_row_if_its_uuid_is_the_same_and_never_otherwise(tmp_path):
    a, b = on_devices(tmp_path / "a", "x", None), on_devices(tmp_path / "b", None, "y", "x")
    merged(a, b, output=tmp_path / "m")
    tables = all_rows(tmp_path / "m")
    names = {row["device"]: row["name"] for row in tables["devices"]}
    assert sorted(row["name"] for row in tables["devices"]) == ["None", "None", "x", "y"]
    assert [names[row["device"]] for row in tables["kernels"]] == [
        row["name"] for row in tables["kernels"]
    ]
    assert sorted(row["device"] for row in tables["ceilings"]) == sorted(names)
    assert [row["device"] for row in tables["facts"]] == [None, None]


def test_a_folder_of_hosts_is_merged_and_their_offsets_are_stated(tmp_path):
    for rank in range(2):
        kernels = {ALL_REDUCE: rhythm(40)}
        add_rank(tmp_path / f"job/{rank}", rank, f"n\x1b{rank}", kernels, offset_ns=rank * 12 * MS)
    result = merged(tmp_path / "job", output=tmp_path / "m")
    assert "merged 2 processes from 2 traces" in result.stderr
    assert result.stdout.startswith("The clock of n\\x1b1 is 12")
    assert "ahead of that of n\\x1b0, by 40 collectives." in result.stdout


def test_of_a_writer_given_twice_the_longer_copy_is_taken(tmp_path):
    writer = training(tmp_path / "whole", steps=3, close=False)
    assert "still being recorded" in merged(tmp_path / "whole", output=tmp_path / "early").stderr
    assert [row["ending"] for row in all_rows(tmp_path / "early")["processes"]] == ["stopped"]
    for _ in range(3):
        gpu_kernel(writer, "later", now(), now() + 1)
    writer.close("exited", 0)
    result = merged(
        *(tmp_path / name for name in ("early", "whole", "early")), output=tmp_path / "m"
    )
    assert "left out 2 copies" in result.stderr
    assert all_rows(tmp_path / "m")["kernels"] == all_rows(tmp_path / "whole")["kernels"]


def test_joined_segments_are_the_ones_taken_and_damage_stays_a_loss(tmp_path):
    joined = TraceFolder(on_devices(tmp_path / "joined", "x"))
    events = reader.read_finished(joined, 0, 0, last=True).events
    events.records["kernel"] = records("kernel", 5, kernel=range(1, 6), start=1, end=2)
    draft = replacing.Draft(str(tmp_path / "draft"))
    draft.write_segment(events)
    draft.commit(joined, 0, keep_old=True)
    segment = on_devices(tmp_path / "damaged", "y", "zzzz") / "journal/00000/00000000.wfj"
    segment.write_bytes(segment.read_bytes().replace(b"zzzz", b"zzzy"))
    merged(joined.path, tmp_path / "damaged", output=tmp_path / "m")
    assert losses(tmp_path / "m") == losses(tmp_path / "damaged") == {"damaged_frame": None}
    kernels = all_rows(tmp_path / "m")["kernels"]
    assert Counter((row["process_id"], row["name"]) for row in kernels) == {
        (0, None): 5,
        (1, "y"): 1,
        (1, None): 1,
    }


def test_what_a_ring_has_dropped_stays_expired(tmp_path):
    training(tmp_path / "ring", steps=12)
    ring = TraceFolder(tmp_path / "ring")
    (tmp_path / "ring/journal/00000/00000000.wfj").unlink()
    span = {"span_id": 999, "parent_id": 1, "name": "long gone", "process_id": 0}
    expiry.save(ring, 0, expiry.Expired([[0, 0]], 1, 70, rows={"spans": [span]}))
    (tmp_path / "ring/journal/00001").touch()
    last_words = {
        "processes": [{"process_id": 1, "command": "retired", "writer_id": "ab"}],
        "devices": [{"device": 0, "uuid": "ring's"}],
    }
    expiry.save(ring, None, expiry.Expired([[1, 1]], 2, 30, rows=last_words))
    merged(on_devices(tmp_path / "a", "x"), ring.path, ring.path, output=tmp_path / "m")
    tables = all_rows(tmp_path / "m")
    assert losses(tmp_path / "m") == losses(ring.path) == {"expired": 100}
    [gone] = [row for row in tables["spans"] if row["name"] == "long gone"]
    assert (gone["process_id"], gone["span_id"], gone["parent_id"]) == (1, 2**38 + 999, 2**38 + 1)
    assert [row["process_id"] for row in tables["processes"] if row["command"] == "retired"] == [2]
    assert {row["device"]: row["uuid"] for row in tables["devices"]} == {0: "x", 1: "ring's"}
    assert {row["device"] for row in tables["kernels"] if row["process_id"] == 1} == {1}
    assert cli_here("verify", tmp_path / "m").returncode == 0


def test_a_failure_leaves_no_half_trace_and_an_old_one_stays_until_the_new_is_whole(tmp_path):
    a, old = on_devices(tmp_path / "a", "x"), on_devices(tmp_path / "old", "y")
    (old / "notes.txt").write_text("mine")
    before, full = files(old), OSError(errno.ENOSPC, "No space left on device")
    with mock.patch.object(transplanting, "compress", side_effect=full):
        for output in (tmp_path / "new", old):
            result = cli_here("merge", a, "-o", output, "--overwrite")
            assert (result.returncode, "No space left" in result.stderr) == (2, True)
    assert not (tmp_path / "new").exists()
    assert files(old) == before
    merged(a, output=old, flags=["--overwrite"])
    assert [row["name"] for row in all_rows(old)["kernels"]] == ["x"]
    assert (old / "notes.txt").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a nowhere -o m", "nowhere does not exist"),
        ("a -o b", "b already holds a trace: name another folder, or pass --overwrite"),
        ("a b -o b --overwrite", "b would change b, which is being merged"),
        ("a -o a/inside", "a/inside would change a"),
        ("a bare -o m", "bare has the tables of process 0 but not its journal"),
    ],
)
def test_bad_input_is_refused_with_nothing_changed(tmp_path, arguments, message):
    for name in ("a", "b", "bare"):
        on_devices(tmp_path / name, name)
    shutil.rmtree(tmp_path / "bare/journal/00000")
    (tmp_path / "bare/manifest").mkdir()
    (tmp_path / "bare/manifest/00000.json").touch()
    before = sorted(tmp_path.rglob("*"))
    result = cli_here("merge", *arguments.split(), cwd=tmp_path)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    assert sorted(tmp_path.rglob("*")) == before
