"""A fleet's tables as Spark's views. The driver lists the parts, and the executors read them."""

import functools
import os
from collections.abc import Iterator

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import SparkSession
from pyspark.sql.functions import broadcast

from warpforge._spark import reading
from warpforge._spark.plan import with_partitions
from warpforge._spark.queries import RUN
from warpforge._spark.session import is_in_process
from warpforge._spark.spelling import name
from warpforge._store.arrays import arrow_schema
from warpforge._store.bucket import Bucket, is_url
from warpforge._store.fleet.catalogue import PARTITION_COLUMNS, Catalogue, File, Run

_MOST_PARTS_A_TASK = 64
_TYPES = {
    pa.bool_(): "boolean",
    pa.int32(): "int",
    pa.int64(): "bigint",
    pa.float64(): "double",
    pa.string(): "string",
}

cloudpickle.register_pickle_by_value(reading)


class Sources:
    def __init__(self, spark: SparkSession, catalogue: Catalogue) -> None:
        self._spark, self._catalogue = spark, catalogue
        self._sees_all_files = is_in_process(spark)
        # It holds the endpoint and the region. Keys are found where it is used.
        self._bucket = Bucket(catalogue.location).filesystem if is_url(catalogue.location) else None

    def small(self, view: str, rows: pa.Table) -> None:
        broadcast(self._spark.createDataFrame(rows)).createOrReplaceTempView(view)

    def look_ups(self) -> None:
        """What gives a view's rows their run, commit and host."""
        runs, text, number = list(enumerate(self._catalogue.runs)), pa.string(), pa.int32()
        for view, fields, rows in (
            (
                "_runs",
                {RUN: number, "run": text, "commit": text, "only_host": text},
                [(index, run.name, run.commit, run.only_host) for index, run in runs],
            ),
            (
                "_hosts",
                {RUN: number, "process_id": number, "host": text},
                [(index, *pair) for index, run in runs for pair in run.hosts.items()],
            ),
        ):
            records = [dict(zip(fields, row, strict=True)) for row in rows]
            self.small(view, pa.Table.from_pylist(records, pa.schema(fields)))

    def _locate(self, run: Run, table: str, file: File) -> tuple[str, bytes | None]:
        """Rows that were not yet in a part when the run was opened are in the driver's files."""
        if is_url(run.location):
            if not os.path.exists(file.path):
                return f"{run.location}/{table}/{os.path.basename(file.path)}", None
        elif file.path.startswith(os.path.join(run.trace.path, "")) and _is_text(file.path):
            return file.path, None
        if self._sees_all_files and _is_text(file.path):
            return file.path, None
        with open(file.path, "rb") as local:  # `run.read` would fetch all the rest of its table.
            return file.path, local.read()

    def _parts(
        self, table: str, chosen: set[tuple[str, str | None]] | None, whole_runs: bool
    ) -> Iterator[reading.Part]:
        own, runs = arrow_schema(table).names, {run for run, _ in chosen or ()}
        for number, run in enumerate(self._catalogue.runs):
            if chosen is not None and run.name not in runs:
                continue
            for file in run.files(table):
                is_sure = chosen is None or whole_runs or file.is_mixed
                if not is_sure and (run.name, file.host) not in (chosen or ()):
                    continue
                constants = {
                    each: getattr(file, each) for each in PARTITION_COLUMNS if each not in own
                }
                path, content = self._locate(run, table, file)
                hosts = run.hosts if file.is_mixed else None
                yield reading.Part(path, file.sha256, content, constants | {RUN: number}, hosts)

    def table(
        self,
        table: str,
        columns: list[str],
        chosen: set[tuple[str, str | None]] | None,
        *,
        for_views: bool,
    ) -> None:
        """Only `columns` are read, of the runs and hosts in `chosen`. The others are null."""
        whole = arrow_schema(table)
        if self._catalogue.is_fleet and not for_views:
            whole = with_partitions(whole)
        whole = whole.append(pa.field(RUN, pa.int32()))
        schema = pa.schema([(each, whole.field(each).type) for each in (*columns, RUN)])
        # As plain tuples: a broadcast would have executors import `Part`.
        parts = [tuple(part) for part in self._parts(table, chosen, for_views)]
        context = self._spark.sparkContext
        tasks = min(len(parts), max(context.defaultParallelism, len(parts) // _MOST_PARTS_A_TASK))
        if parts:
            shares = context.broadcast([parts[task::tasks] for task in range(tasks)])
            rows = self._spark.range(0, tasks, 1, tasks).mapInArrow(
                functools.partial(reading.read, shares, schema, self._bucket),
                ", ".join(f"{name(each.name)} {_TYPES[each.type]}" for each in schema),
            )
        else:
            rows = self._spark.range(1).limit(0)
        values = [
            name(each.name)
            if parts and each.name in schema.names
            else f"cast(null as {_TYPES[each.type]}) as {name(each.name)}"
            for each in whole
        ]
        rows.selectExpr(*values).createOrReplaceTempView(f"_v_{table}" if for_views else table)


def _is_text(path: str) -> bool:
    return not any("\ud800" <= letter <= "\udfff" for letter in path)
