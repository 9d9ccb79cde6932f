"""Runs a query of DuckDB's SQL on Spark. Importing this needs neither pyspark nor sqlglot."""

import contextlib
import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from warpforge._errors import WarpForgeError
from warpforge._schema.tables import TABLES
from warpforge._store.fleet import pruning
from warpforge._store.fleet.catalogue import Catalogue
from warpforge._store.fleet.runs import runs_table

if TYPE_CHECKING:
    from warpforge._spark.plan import Plan


def _require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise WarpForgeError(f"--engine spark needs {package}: pip install 'warpforge[spark]'")


def _run(
    catalogue: Catalogue, sql: str, plan: "Plan", runs: pa.Table | None, master: str | None
) -> pa.Table:
    from warpforge._spark.session import explaining, session
    from warpforge._spark.sources import Sources

    def chosen(relations: list[str]) -> set[tuple[str, str | None]] | None:
        if runs is None:
            return None
        return {pair for each in relations for pair in pruning.chosen(catalogue, sql, each)}

    with explaining():
        spark = session(master)
        sources = Sources(spark, catalogue)
        for table, columns in plan.tables.items():
            sources.table(table, columns, chosen([table]), for_views=False)
        of_views = chosen([each for each in plan.named if each not in (*TABLES, "runs")])
        for table, columns in plan.view_tables.items():
            sources.table(table, columns, of_views, for_views=True)
        if runs is not None and "runs" in plan.named:
            sources.small("runs", runs)
        if plan.steps:
            sources.look_ups()
        for step in plan.steps:
            rows = spark.sql(step.sql)
            if step.name in plan.kept:  # A cache would keep its plan, and plans would multiply.
                is_durable = spark.sparkContext.getCheckpointDir() is not None
                rows = rows.checkpoint() if is_durable else rows.localCheckpoint(eager=False)
            rows.createOrReplaceTempView(step.name)
        names = (f"c{index}" for index in range(len(plan.schema)))  # The user's may repeat.
        return spark.sql(plan.sql).toDF(*names).toArrow()


def _as_duckdb_gives(result: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = []
    for column, field in zip(result.columns, schema, strict=True):
        try:
            if pa.types.is_temporal(field.type):  # See `times`.
                column = pc.struct_field(column, "ns").cast(pa.timestamp("ns"))
            is_null = pa.types.is_null(field.type)
            columns.append(pa.nulls(len(column)) if is_null else column.cast(field.type))
        except pa.ArrowException as error:
            raise WarpForgeError(
                f"Spark gives {field.name!r} as {column.type}, which does not fit DuckDB's "
                f"{field.type}: cast it, or use --engine duckdb"
            ) from error
    return pa.Table.from_arrays(columns, schema=schema)


@contextlib.contextmanager
def stream(catalogue: Catalogue, sql: str, master: str | None) -> Iterator[pa.RecordBatchReader]:
    """The result has DuckDB's names and types. Bad SQL is refused before Spark is started."""
    _require("sqlglot")
    from warpforge._spark.pivots import Pivots
    from warpforge._spark.plan import plan

    runs = runs_table(catalogue) if catalogue.is_fleet else None
    schema = None if runs is None else runs.schema

    def answer(query: str) -> pa.Table:
        planned = plan(query, schema)
        _require("pyspark")
        _require("pandas")
        return _as_duckdb_gives(_run(catalogue, query, planned, runs, master), planned.schema)

    pivots = Pivots(lambda query: list(plan(query, schema).schema.names), answer)
    yield answer(pivots.removed(sql)).to_reader()
