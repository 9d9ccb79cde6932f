"""Tables and views are created as queries need them, which no query can tell."""

import pytest

import warpforge
from tests.driving import ROOT, rows, value
from tests.timeline.scenes import Program
from warpforge._schema.tables import TABLES, views
from warpforge._store import gapless

SAMPLE = ROOT / "examples/h100-training"
NAMES = [*TABLES, *(view.name for view in views())]


@pytest.mark.parametrize("name", NAMES[len(TABLES) :])
def test_any_view_can_be_the_first_that_is_asked_for(name):
    assert rows(SAMPLE, f'describe "{name.upper()}"')


def test_a_query_can_reach_what_it_does_not_name():
    assert set(NAMES) <= {name for (name,) in rows(SAMPLE, "show tables")}
    assert value(SAMPLE, "select count(*) from query_table('dev' || 'ices')") == 1


def test_the_short_forms_for_a_trace_with_no_gaps_give_what_the_views_do(tmp_path, monkeypatch):
    for length in (0, 100):
        with Program(tmp_path / "t") as program:
            program.window(10, 10 + length)
            program.kernel("work", 20, 30)
            program.span("outlasts", 20, 500)

    def tables():
        with warpforge.open(tmp_path / "t") as trace:
            found = {name: trace.sql(f"from {name} order by all") for name in gapless.QUERIES}
            [text] = trace.sql("select sql from duckdb_views where view_name = 'pauses'")[0]
        return found, "observation" in text.as_py()

    short, is_in_full = tables()
    assert not is_in_full
    assert [short[name].num_rows for name in ("coverage", "partial_spans")] == [1, 2]
    monkeypatch.setattr(gapless, "HOLDS", "select false")
    assert tables() == (short, True)


def test_an_unknown_table_is_answered_with_all_that_there_are():
    with pytest.raises(warpforge.WarpForgeError, match=r"no table 'kernals': there are kernels, "):
        rows(SAMPLE, "from kernals")
