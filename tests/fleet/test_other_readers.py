"""Real Polars and pandas, by the manual's own recipes, read exactly what DuckDB does."""

import pickle
import re
import shlex
from unittest import mock

import pytest

import warpforge
from tests.driving import ROOT, cli_here, execute
from tests.fleet.made import make_run, tuples, unpack_captures
from tests.peers.processes import program
from warpforge._journal import claims
from warpforge._journal.layout import MOST_WRITERS
from warpforge._schema.tables import TABLES

MANUAL = (ROOT / "docs/fleet.md").read_text()
# Each gives its library's own Python values, which do not pass through our Arrow.
_ROWS = {
    "polars": """
def rows(frame):
    return frame.lazy().collect().rows(named=True)
""",
    "pandas": """
def rows(frame):
    columns = {name: [None if v is pd.NA else v for v in frame[name].tolist()] for name in frame}
    return [dict(zip(columns, row)) for row in zip(*columns.values())]
""",
}
_DUMP = """
import pickle, sys
found = {table: rows(read(table)) for table in sys.argv[1:]} | {"joined": rows(kernels)}
if "pd" in dir():
    found["plain"] = pd.read_parquet("runs/last/kernels").to_dict("list")
with open("found.pickle", "wb") as file:
    pickle.dump(found, file)
"""


def _last_writer(path):
    """The largest ids that there can be, and a null among its times."""

    def claim(folder, _):
        (path / "journal" / str(MOST_WRITERS - 1)).mkdir()
        return MOST_WRITERS - 1

    with mock.patch.object(claims, "claim_number", claim):
        [writer] = make_run(path, "12e4", close=False)
    writer.emit("kernel", kernel=(1 << 38) - 1, name="né", backend="nvidia", timing="device")
    writer.emit("steering", time=1 << 40, window_ns=1000, period_ns=50_000)
    writer.close("exited", 0)


@pytest.fixture(scope="module")
def folder(built):
    def build(path):
        unpack_captures(path / "runs", ["everything", "imported", "killed", "counted"])
        _last_writer(path / "runs/last")
        [line] = re.findall(r"warpforge (query .*owners.*)", MANUAL)
        assert cli_here(*shlex.split(line), cwd=path).returncode == 0

    return built("other-readers", build)


@pytest.fixture(scope="module")
def expected(folder):
    """By DuckDB's own Parquet reader."""
    found = {table: [] for table in TABLES}
    for run in (folder / "runs").iterdir():
        with warpforge.open(run) as trace:
            for table in TABLES:
                found[table] += [(*row, run.name) for row in tuples(trace.sql(f"from {table}"))]
    with warpforge.open_fleet(folder / "runs") as fleet:
        return found | {"joined": tuples(fleet.sql("from kernels"))}


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_they_read_the_same_values(folder, expected, library):
    [recipe] = [
        block
        for block in re.findall(r"```py\n(.*?)```", MANUAL, re.DOTALL)
        if f"import {library}" in block
    ]
    python = program("python/bin/python")
    result = execute(python, "-c", recipe + _ROWS[library] + _DUMP, *TABLES, cwd=folder)
    assert result.returncode == 0, result.stderr
    found = pickle.loads((folder / "found.pickle").read_bytes())
    for table, rows in expected.items():
        read = (tuple(row.values()) for row in found[table])
        assert sorted(map(repr, read)) == sorted(map(repr, rows)), table  # So that 1.0 is not 1.

    kinds = {type(value) for rows in expected.values() for row in rows for value in row}
    assert kinds == {int, float, str, bool, type(None)}
    assert max(row[0] for row in expected["kernels"]) == (1 << 53) - 1
    if library == "pandas":  # What the manual warns of.
        exact = {row["start_ns"] for row in found["kernels"] if row["run"] == "last"}
        assert None in exact
        assert {type(time) for time in found["plain"]["start_ns"]} == {float}
        assert max(found["plain"]["kernel_id"]) == (1 << 53) - 1


def test_the_manuals_queries_run(three):
    queries = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    queries += re.findall(r'query runs/ "\n(.*?)"', MANUAL, re.DOTALL)
    assert len(queries) == 5
    with warpforge.open_fleet(three) as fleet:
        assert all(fleet.sql(query).column_names for query in queries)
