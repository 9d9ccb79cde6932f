"""`warpforge query`."""

import contextlib
import enum
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from warpforge._cli.arguments import open_trace
from warpforge._cli.terminal import progress_bar, say
from warpforge._errors import WarpForgeError

if TYPE_CHECKING:
    import pyarrow as pa

_JOIN_KEYS = re.compile(r"\busing\s*(\(.*?\))|\bon\b(.*?=.*?)(?=\b(?:join|where|group|order)\b|$)")


class Format(enum.StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class Engine(enum.StrEnum):
    duckdb = "duckdb"
    spark = "spark"


def _mixes_runs(sql: str) -> bool:
    """Whether some join seems to be on an id without the run."""
    sql = " ".join(sql.lower().split())
    joins = [using + on for using, on in _JOIN_KEYS.findall(sql)]
    on_ids = [keys for keys in joins if re.search(r"(_id|\bdevice)\b", keys)]
    in_where = re.search(r"\bwhere\b.*\.run ?= ?\w+\.run\b", sql)
    return not in_where and not all(re.search(r"\brun\b", keys) for keys in on_ids)


@contextlib.contextmanager
def _answer(
    location: str, sql: str, engine: Engine, master: str | None, *, skip_unreadable: bool
) -> Iterator["pa.RecordBatchReader"]:
    from warpforge._store.fleet.catalogue import Catalogue
    from warpforge._store.fleet.finding import is_one_trace

    if engine is Engine.duckdb and is_one_trace(location):
        with open_trace(location) as opened, opened._stream(sql) as batches:
            yield batches
        return
    with progress_bar("Opening the runs") as progress:
        catalogue = Catalogue(location, skip_unreadable=skip_unreadable, progress=progress)
    with catalogue:
        if catalogue.is_fleet and _mixes_runs(sql):
            say(
                "this join may mix runs, as ids are unique only within one: "
                "join on `run` too, as in using (run, span_id)"
            )
        if engine is Engine.spark:
            from warpforge._spark.engine import stream

            with stream(catalogue, sql, master) as batches:
                yield batches
        else:
            from warpforge._store.fleet.dataset import Fleet

            with Fleet(catalogue) as fleet, fleet._stream(sql) as batches:
                yield batches


def query(
    trace: Annotated[
        str,
        typer.Argument(
            metavar="TRACE", help="A trace's folder or s3:// URL, or one with many traces in it."
        ),
    ],
    sql: Annotated[str, typer.Argument(metavar="SQL", help="DuckDB SQL over tables and views.")],
    output_format: Annotated[
        Format, typer.Option("--format", help="json prints one array of objects.")
    ] = Format.table,
    engine: Annotated[Engine, typer.Option(help="What runs the query.")] = Engine.duckdb,
    master: Annotated[
        str | None, typer.Option(metavar="URL", help="Spark's master, such as spark://host:7077.")
    ] = None,
    skip_unreadable: Annotated[
        bool,
        typer.Option("--skip-unreadable", help="Of many runs, leave out any that will not open."),
    ] = False,
) -> None:
    """Run SQL over a trace, or over many.

    The traces at any depth of a folder or a bucket are one dataset. Each table and view then has
    the columns run, commit and host, and the table `runs` lists them.

    The table format shows up to 1,000 rows. In CSV, text that a spreadsheet would take for a
    formula gets a leading apostrophe; JSON gives every value exactly.
    """
    if master is not None and engine is not Engine.spark:
        raise WarpForgeError("--master is for Spark: add --engine spark")
    from warpforge._cli import query_output

    with _answer(trace, sql, engine, master, skip_unreadable=skip_unreadable) as batches:
        if not batches.schema.names and output_format is not Format.json:
            return
        if output_format is Format.table:
            query_output.print_table(batches)
        else:
            write = (
                query_output.write_csv if output_format is Format.csv else query_output.write_json
            )
            write(batches, sys.stdout.buffer)
