"""Many runs answer as one dataset, and each as it would alone."""

import json
from unittest import mock

import pyarrow.compute as pc
import pytest

import warpforge
from tests.driving import cli, cli_here
from tests.fleet.made import answer, make_run, tuples, unpack_captures
from warpforge._schema.tables import TABLES, views
from warpforge._store.fleet import sources

P50 = "select commit, median(duration_ns) as p50 from kernels where name = 'gemm' group by commit"


def test_a_kernels_median_by_commit_is_one_query(three):
    result = cli("query", three, f"{P50} order by commit", "--format", "json")
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout) == [
        {"commit": "0099", "p50": 40},
        {"commit": "12e4", "p50": 20},
    ]


def test_a_row_has_the_host_of_its_own_process(three):
    with warpforge.open_fleet(three) as fleet:
        for relation, value in [
            ("kernels", "duration_ns"),
            ("gpu_work", "duration_ns"),  # By its process.
            ("kernel_times", "raw_ns"),  # By its id.
        ]:
            query = f"select distinct host, {value} from {relation} where run = ? order by 1"
            assert tuples(fleet.sql(query, ["night/two"])) == [("a", 20), ("b", 21)]
        whole = "select run, host from span_totals order by run"
        assert tuples(fleet.sql(whole)) == [
            ("night/deep/three", "c"),
            ("night/two", None),
            ("one", "a"),
        ]


def test_runs_lists_each_run(tmp_path):
    make_run(tmp_path / "git", "abc", ["a", "b", "b"], variables=["GITHUB_SHA=other"])
    make_run(tmp_path / "github", variables=["GITHUB_SHA=1e5", "GITHUB_REF_NAME=topic"])
    make_run(tmp_path / "gitlab", variables=["CI_COMMIT_SHA=007", "CI_COMMIT_REF_NAME=fix"])
    [writer] = make_run(tmp_path / "live", close=False)
    writer.emit("steering", time=1 << 40, window_ns=1000, period_ns=50_000)
    writer.emit("loss", reason="dropped_records", count=7)
    columns = "run, commit, branch, host, hosts, ranks, is_running, losses, sampled_share"
    assert answer(tmp_path, f"select {columns} from runs where start_ns > 0") == [
        ("git", "abc", "main", None, 2, 3, False, 0, 1),
        ("github", "1e5", "topic", "a", 1, 1, False, 0, 1),
        ("gitlab", "007", "fix", "a", 1, 1, False, 0, 1),
        ("live", None, None, "a", 1, 1, True, 1, 0.02),
    ]
    assert answer(tmp_path, "select count(*) from kernels where commit is null") == [(3,)]
    writer.close("exited", 0)


def _comparable(table):
    """Floats are summed in any order."""
    rows = tuples(table)
    return sorted(repr([f"{v:.9g}" if isinstance(v, float) else v for v in row]) for row in rows)


def test_stored_runs_give_the_rows_that_each_gives_alone(tmp_path):
    """Their tables are of an older projection, their ids collide, and one was killed."""
    names = ["attributed", "killed"]
    some = ["steps", "stragglers", "kernel_times", "unconfirmed_launches"]
    with warpforge.open_fleet(unpack_captures(tmp_path, names)) as fleet:
        whole = {name: fleet.sql(f"from {name}") for name in (*TABLES, *some)}
    assert all(whole[name].num_rows for name in ("kernels", "losses", "steps"))
    for run in names:
        with warpforge.open(tmp_path / run) as trace:
            for name, rows in whole.items():
                alone = trace.table(name)
                part = rows.filter(pc.field("run") == run)
                assert _comparable(part.select(alone.column_names)) == _comparable(alone), name


def test_every_table_and_view_has_the_three_columns(three):
    query = """
        select table_name from information_schema.columns
        where column_name in ('run', 'commit', 'host') and data_type = 'VARCHAR'
        group by all having count(*) = 3
    """
    names = {"runs", *TABLES, *(view.name for view in views())}
    assert {name for (name,) in answer(three, query)} == names


def test_a_large_runs_view_is_streamed_with_the_same_rows(three):
    query = (
        "select run, host, count(*) from gpu_work where duration_ns > 10 group by all order by all"
    )
    with mock.patch.object(sources, "_MOST_FILES_AHEAD", 0):
        assert answer(three, query) == [
            ("night/deep/three", "c", 3),
            ("night/two", "a", 3),
            ("night/two", "b", 3),
        ]


def test_a_users_own_view_lasts_and_is_not_pruned_by_a_later_query(three):
    with warpforge.open_fleet(three) as fleet:
        fleet.sql("create view mine as from kernels")
        query = "select count(*), (select count(*) from mine) from kernels where run like 'one%'"
        assert tuples(fleet.sql(query)) == [(3, 12)]


def test_a_query_may_be_left_unfinished(three):
    with warpforge.open_fleet(three) as fleet:
        with fleet._stream("from kernels, range(1000000000)") as batches:
            assert batches.read_next_batch().num_rows
        assert tuples(fleet.sql("select count(*) from kernels")) == [(12,)]


def test_one_trace_keeps_its_own_columns(three):
    result = cli_here("query", three / "one", "from kernels limit 1", "--format", "json")
    assert list(json.loads(result.stdout)[0]) == [c.name for c in TABLES["kernels"].columns]
    assert answer(three / "one", "select distinct run, commit from kernels") == [("one", "12e4")]


def test_a_join_that_forgets_the_run_gets_a_note(three):
    query = "select count(*) from kernels join processes using ({})"
    assert "join on `run` too" in cli_here("query", three, query.format("process_id")).stderr
    for keys in ("on k.span_id = s.span_id", "using (span_id) join runs r on r.run = k.run"):
        mixed = f"select k.run from kernels k join spans s {keys} where k.run = 'one'"
        assert "may mix runs" in cli_here("query", three, mixed).stderr
    right = cli_here("query", three, query.format("run, process_id"), "--format", "csv")
    assert (right.stdout.split(), right.stderr) == (["count_star()", "12"], "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["from kernel"], "no table 'kernel': there are runs, kernels"),
        (["select nothing from kernels"], 'bad SQL: Binder Error: Referenced column "nothing"'),
        (["selec"], "bad SQL: Parser Error"),
        ([" "], "the query is empty"),
        (["from runs", "--master", "local"], "add --engine spark"),
    ],
)
def test_a_bad_query_is_explained(three, arguments, message):
    result = cli_here("query", three, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
