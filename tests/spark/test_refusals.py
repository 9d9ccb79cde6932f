"""What Spark is not given, and what a user is told when it cannot start."""

import re
import socket
import sys

import duckdb
import pytest

from tests.driving import cli, cli_here
from tests.peers.processes import program
from tests.synthetic import training
from warpforge import WarpForgeError
from warpforge._schema.tables import views
from warpforge._spark.patterns import java_pattern
from warpforge._spark.pivots import Pivots
from warpforge._spark.plan import VIEWS, plan


@pytest.fixture
def trace(tmp_path):
    training(tmp_path / "trace", steps=1)
    return tmp_path / "trace"


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("", "bad SQL: the query is empty"),
        ("selec 1", "bad SQL: Parser Error"),
        ("select absent from kernels", "bad SQL: Binder Error"),
        ("from absent", "no table 'absent': there are kernels"),
        ("from idle_gaps", "Spark lacks the view 'idle_gaps': use --engine duckdb"),
        ("copy (select 1) to 'written.csv'", "not one `select`"),
        ("select 1; select 2", "not one `select`"),
        ("from read_csv('a.csv')", "only the fleet's tables"),
        ("select hash(name) from kernels", "`HASH(kernels.name)` for Spark"),
        ("select (duration_ns / 3)::varchar from kernels", "would spell a DOUBLE another way"),
        ("select try_cast(name as int) from kernels", "read different texts as numbers"),
        ("select median(name) from kernels", "its values are VARCHAR"),
        ("select string_agg(name) from kernels", "needs an `order by` of its own"),
        ("select substr(name, 0, 2) from kernels", "from the first character"),
        ("select regexp_replace(name, 'a|(b+c)*', '', 'g') from kernels", "empty matches"),
        ("select name from kernels union select 1", "text on one side only"),
        ("select to_timestamp(start_ns / 1e9) from kernels", "depends on a time zone"),
        ("select first(name) from kernels", "needs an `order by` of its own"),
        ("from kernels where random() < 0.5", "`RANDOM()` for Spark"),
        ("from kernels using sample 3", "its sample has no equivalent"),
        ("from (from kernels order by start_ns) limit 1", "only the outermost order"),
    ],
)
def test_sql_that_could_get_another_answer_is_refused(sql, message):
    with pytest.raises(WarpForgeError, match=re.escape(message)):
        plan(sql, None)


@pytest.mark.parametrize("pattern", ["[[:alpha:]]", r"\pL", "(?m)^a"])
def test_a_pattern_that_java_reads_otherwise_is_refused(pattern):
    with pytest.raises(WarpForgeError, match="in the pattern"):
        java_pattern(pattern)


@pytest.mark.parametrize(
    "sql",
    [
        "pivot t on k using sum(v) * 2 order by g desc limit 1",
        "pivot t on v group by g order by g",
        "pivot (from t) on k in ('b', a) using min(v) as low, count(*) as n order by g",
        "with u as (from t), p as (pivot u on k using max(v) group by g) from p order by g",
        "select p.* from t pivot (avg(v) for k in ('a' as first, 'z')) p order by g",
    ],
)
def test_a_pivot_becomes_a_select_with_the_same_answer(sql):
    with duckdb.connect() as database:
        rows = "('x', 'a', 10), ('x', 'b', 9), ('y', 'a', 2), ('y', null, 2)"
        database.execute(f"create table t as from (values {rows}) t(g, k, v)")

        def answer(query):
            return database.sql(query).to_arrow_table()

        plain = Pivots(lambda query: answer(query).column_names, answer).removed(sql)
        assert "pivot" not in plain
        assert answer(plain) == answer(sql)


def test_a_pivot_that_duckdb_cannot_read_is_not_mended():
    sql = "from kernels pivot (count(*) for stream in (7)"
    assert Pivots(pytest.fail, pytest.fail).removed(sql) == sql


def test_an_order_by_a_column_is_not_by_its_cast():
    cast, by = plan("select start_ns::text from kernels order by start_ns", None).sql.split(
        " from "
    )[::2]
    assert by.split("order by ")[1].split()[0] not in cast


def test_spark_has_every_view_that_one_of_its_views_reads():
    made = {
        step.name
        for step in plan(
            "from stragglers, kernel_totals, vortex_kernels, kernel_times, steps", None
        ).steps
    }
    assert {view.name for view in views() if f"_v_{view.name}" in made} == set(VIEWS)


def test_only_the_columns_in_a_query_are_read():
    read = plan("select name from kernels where duration_ns > 5", None).tables
    assert read == {"kernels": ["name", "duration_ns"]}


def test_a_missing_pyspark_is_named(trace, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    result = cli_here("query", trace, "select 1", "--engine", "spark")
    assert (result.returncode, result.stdout) == (2, "")
    assert "needs pyspark: pip install 'warpforge[spark]'" in result.stderr


@pytest.mark.parametrize(
    ("master", "message"),
    [
        ("spark://127.0.0.1:{port}", "no Spark master answers at spark://127.0.0.1:"),
        ("127.0.0.1:{port}", "is not a Spark master: give spark://HOST:PORT"),
        ("local", "Spark needs Java 17 or later"),
    ],
)
def test_what_spark_lacks_is_said_in_one_line(trace, master, message):
    variables = {"PYTHONPATH": program("spark/pyspark").parent, "JAVA_HOME": trace}
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        master = master.format(port=unheard.getsockname()[1])
        result = cli(
            "query", trace, "select 1", "--engine=spark", "--master", master, env=variables
        )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
