"""Every run is found once and read whole, or the query says which one is not."""

import os
import shutil
from unittest import mock

import pytest

import warpforge
from tests.driving import cli_here
from tests.fleet.made import answer, damage, make_run, tuples
from tests.peers.seaweed import seaweed
from tests.ring.rings import jobs
from warpforge._journal import host
from warpforge._store.projector import Projector

COUNTS = "select run, count(*) from kernels group by run order by run"
THREE = [("night/deep/three", 3), ("night/two", 6), ("one", 3)]


def test_names_stay_text(tmp_path):
    names = ["it's", 'a"b', "host=x/commit=1", "*", "[a]?", "a\nb", "é", "kernels", "12e4"]
    odd = {os.fsdecode(b"\xff"): "\\xff", "\\xff": "\\\\xff"}
    for name in (*names, *odd):
        make_run(tmp_path / name, "c'1")
    with warpforge.open_fleet(tmp_path) as fleet:
        found = tuples(fleet.sql("select run, commit, host, count(*) from kernels group by all"))
        assert sorted(found) == sorted((name, "c'1", "a", 3) for name in (*names, *odd.values()))
        for name in ("*", "\\xff"):
            assert tuples(fleet.sql("select count(*) from gpu_work where run = ?", [name])) == [
                (3,)
            ]


def test_links_and_copies_of_tables_add_no_rows(three, tmp_path):
    (three / "night/loop").symlink_to(three)
    (three / "latest").symlink_to("one")
    (three / "up").symlink_to("..")
    (three / "self").symlink_to("self")
    shutil.copytree(three / "one/kernels", three / "one/before-rebuild-1/kernels")
    shutil.copytree(three / "one", three / ".snapshot/one")
    make_run(tmp_path / "elsewhere")
    (three / "one/out").symlink_to(tmp_path)
    assert answer(three, COUNTS) == THREE
    (three / "other").symlink_to(tmp_path / "elsewhere")
    make_run(three / "one/nested")
    assert answer(three, COUNTS) == [*THREE, ("one/nested", 3), ("other", 3)]


def test_an_unprojected_run_that_cannot_be_written_is_read_whole(tmp_path, monkeypatch):
    def refuse(self):
        raise PermissionError("read-only")  # Root would ignore the folder's mode.

    make_run(tmp_path / "a", hosts=["a", "b"])
    monkeypatch.setattr(Projector, "prepare", refuse)
    assert answer(tmp_path, COUNTS) == [("a", 6)]
    assert not (tmp_path / "a/kernels").exists()


def test_a_rings_losses_have_the_hosts_of_their_processes(tmp_path):
    """They are all in one file."""
    with jobs(tmp_path) as new_job:
        job, ranks = new_job("ring"), []
        for name in "ab":
            with mock.patch.object(host, "host_name", return_value=name):
                ranks.append(job.rank())
        job.run(ranks, 6)
        job.tend(max_age_s=2)
        with warpforge.open_fleet(tmp_path) as fleet:
            query = "select process_id, reason from losses where host = 'b'"
            assert tuples(fleet.sql(query)) == [(1, "expired")]
            assert tuples(fleet.sql(COUNTS)) == [("ring", len(job.table("kernels")))]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda run: (run / "warpforge.json").write_text('{"format": 99}'), "upgrade WarpForge"),
        (lambda run: (run / "warpforge.json").unlink(), "is not a trace"),
        (lambda run: damage(run / "processes/00000-000000.parquet"), "warpforge rebuild"),
    ],
)
def test_a_run_that_will_not_open_is_never_left_out_in_silence(three, spoil, reason):
    spoil(three / "one")
    refused = cli_here("query", three, COUNTS)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert all(text in refused.stderr for text in ("the run one", reason, "--skip-unreadable"))
    skipped = cli_here("query", three, COUNTS, "--skip-unreadable", "--format", "csv")
    assert skipped.stdout.split()[1:] == ["night/deep/three,3", "night/two,6"]
    assert "the run one is left out" in skipped.stderr
    query = "select run, error from runs where error is not null"
    [(name, error)] = answer(three, query, skip_unreadable=True)
    assert name == "one"
    assert reason in error


@pytest.mark.parametrize("relation", ["kernels", "gpu_work"])
def test_a_damaged_file_fails_the_queries_that_need_it(three, relation):
    damage(three / "night/two/kernels/00001-000000.parquet")
    with warpforge.open_fleet(three) as fleet:
        with pytest.raises(
            warpforge.WarpForgeError, match=r"^the run night/two .* is damaged: run"
        ):
            fleet.sql(f"select sum(duration_ns) from {relation}")
        rest = fleet.sql(f"select sum(duration_ns) from {relation} where run <> 'night/two'")
        assert tuples(rest) == [(150,)]


def test_a_folder_with_no_runs_is_refused(tmp_path):
    (tmp_path / "notes").mkdir()
    with pytest.raises(warpforge.WarpForgeError, match="or one with such folders in it"):
        warpforge.open_fleet(tmp_path)
    with pytest.raises(warpforge.WarpForgeError, match="does not exist"):
        warpforge.open_fleet(tmp_path / "absent")


def test_a_bucket_answers_as_its_folder_does(three, monkeypatch):
    queries = [f"from {name} order by all" for name in ("runs", "kernels", "steps")]
    with seaweed() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        for name, _ in THREE:
            assert cli_here("upload", three / name, f"{server.url}/all/{name}").returncode == 0
        with warpforge.open_fleet(f"{server.url}/all/") as far, warpforge.open_fleet(three) as near:
            assert tuples(far.sql(COUNTS)) == THREE
            assert all(far.sql(query).equals(near.sql(query)) for query in queries)
        assert "is not a trace" in cli_here("query", f"{server.url}/al", COUNTS).stderr
