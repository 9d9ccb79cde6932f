"""A query reads only the files that it needs, and pruning never changes its answer."""

from pathlib import Path

import duckdb
import pytest

import warpforge
from tests.fleet.made import make_three, tuples
from warpforge._store.fleet import catalogue
from warpforge._store.trace import Trace

ONE, TWO_A, TWO_B, THREE = "one/0", "two/0", "two/1", "three/0"
ALL = {ONE, TWO_A, TWO_B, THREE}


@pytest.fixture(scope="module")
def fleet(built):
    with warpforge.open_fleet(built("three-runs", make_three)) as opened:
        yield opened


@pytest.fixture(scope="module")
def unpruned(fleet):
    """Plain DuckDB, with all of the rows."""
    with duckdb.connect() as database:
        for name in ("runs", "kernels", "spans", "gpu_work"):
            database.from_arrow(fleet.sql(f"from {name}")).create(name)
        yield database


@pytest.fixture
def read(monkeypatch):
    paths, checked = [], Trace._checked

    def noting(self, path, *arguments, **options):
        paths.append(Path(path))
        return checked(self, path, *arguments, **options)

    monkeypatch.setattr(Trace, "_checked", noting)
    return paths


@pytest.mark.parametrize(
    ("query", "files"),
    [
        ("from kernels where run = 'one'", {ONE}),
        ("from kernels where commit = '12e4' and host <> 'a'", {TWO_B}),
        ("from kernels where commit like '00%' and duration_ns > 0", {THREE}),
        ("from kernels k where k.run like '%two' or host = 'c'", {TWO_A, TWO_B, THREE}),
        ("from kernels where run = 'absent'", set()),
        ("from kernels where name = 'gemm' and span_source is null and host > 'a'", {TWO_B, THREE}),
        ("from kernels where name <> 'gemm' and timing = 'device'", ALL),
        ("from kernels where run in (select run from runs where hosts > 1)", {TWO_A, TWO_B}),
        ("with k as (from kernels) from k where host = 'b'", {TWO_B}),
        ("from kernels join spans using (run, process_id) where run like 'o%'", {ONE}),
        ("from gpu_work where host = 'b'", {TWO_A, TWO_B}),
        ("from gpu_work where commit like '0%'", {THREE}),
        ("from kernels where run like 'o%' or duration_ns = 40", ALL),
        ("from kernels where run like 'o%' union all from kernels", ALL),
        ("from kernels a, kernels b where a.run like 'o%' and b.run like '%ee'", {ONE, THREE}),
        ("from spans s left join kernels k using (run) where coalesce(k.host, '-') like '-'", ALL),
        ("from (from kernels order by duration_ns limit 3) where run like '%two'", ALL),
        ("from kernels k(run) where run::text like '1%'", ALL),
        ("from kernels where run in (select max(run) from kernels)", ALL),
        ("from kernels where exists (from runs where hosts * 20 = kernels.duration_ns)", ALL),
        (
            "with runs as (select 'one' as run, 9 as hosts) "
            "from kernels where run in (select run from runs where hosts > 1)",
            None,
        ),
    ],
)
def test_conditions_prune_files_and_keep_the_answer(fleet, unpruned, read, query, files):
    assert sorted(tuples(fleet.sql(query)), key=repr) == sorted(
        unpruned.sql(query).fetchall(), key=repr
    )
    kernels = {f"{p.parent.parent.name}/{p.name[4]}" for p in read if p.parent.name == "kernels"}
    assert files is None or kernels == files


def test_only_the_named_tables_and_columns_are_read(fleet, read, monkeypatch):
    decoded, decode = set(), catalogue._decode
    monkeypatch.setattr(
        catalogue,
        "_decode",
        lambda data, schema: decoded.update(schema.names) or decode(data, schema),
    )
    query = "select sum(duration_ns) from kernels where name = ? and host = ?"
    assert tuples(fleet.sql(query, ["gemm", "b"])) == [(63,)]
    assert decoded == {"name", "duration_ns"}
    assert [path.parent.name for path in read] == ["kernels"]
