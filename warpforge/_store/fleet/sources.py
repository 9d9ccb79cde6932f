"""The rows of a fleet's tables and views, each with its run, commit and host."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from warpforge._errors import WarpForgeError
from warpforge._schema.tables import TABLES
from warpforge._store.arrays import arrow_schema
from warpforge._store.fleet.catalogue import PARTITION_COLUMNS, Catalogue, File, Partition, Run
from warpforge._store.fleet.scanning import Piece

_LABELS = pa.dictionary(pa.int32(), pa.string())
# What says whose a view's row is, best first. An id has its writer's slot above a 38-bit counter.
_OWNERS = {
    "process_id": "process_id",
    "device": "device",
    "kernel_id": "kernel_id >> 38",
    "span_id": "span_id >> 38",
}
_MOST_FILES_AHEAD = 8  # Of one table. A larger run's view is streamed, and worked out alone.


def _partitioned(schema: pa.Schema) -> pa.Schema:
    added = [(name, _LABELS) for name in PARTITION_COLUMNS if name not in schema.names]
    return pa.schema([*schema, *added])


def _constant(text: str | None, length: int) -> pa.Array:
    # Not NumPy's zeros: DuckDB's threads would need the GIL to free them.
    codes = pa.repeat(pa.scalar(None if text is None else 0, pa.int32()), length)
    return pa.DictionaryArray.from_arrays(codes, pa.array([text or ""]), safe=False)


def _looked_up(keys: pa.ChunkedArray, hosts: Mapping[int, str | None]) -> pa.ChunkedArray:
    places = pc.index_in(keys.cast(pa.int64()), pa.array(list(hosts), pa.int64()))
    return pc.take(pa.array(hosts.values(), pa.string()), places).dictionary_encode()


def _labelled(
    rows: pa.Table, columns: Sequence[str], run: Run, host: pa.ChunkedArray | str | None
) -> pa.Table:
    added = {"run": run.name, "commit": run.commit, "host": host}
    values = [rows[name] if name in rows.column_names else added[name] for name in columns]
    arrays = [v if isinstance(v, pa.ChunkedArray) else _constant(v, len(rows)) for v in values]
    return pa.Table.from_arrays(arrays, list(columns))


class TableSource:
    def __init__(self, catalogue: Catalogue, name: str) -> None:
        self._catalogue, self._name = catalogue, name
        self._own = arrow_schema(name, labelled=True)
        self.schema = _partitioned(self._own)

    def pieces(self) -> Iterator[Piece]:
        for run in self._catalogue.runs:
            for file in run.files(self._name):
                one = [Partition(run.name, run.commit, file.host)]
                read = functools.partial(self._read, run, file)
                yield Piece(run.partitions() if file.is_mixed else one, read)

    def _read(self, run: Run, file: File, columns: Sequence[str]) -> list[pa.Table]:
        by_row = file.is_mixed and "process_id" in self._own.names
        wanted = {*columns, "process_id"} if by_row else {*columns}
        fields = [field for field in self._own if field.name in wanted] or [self._own[0]]
        rows = run.decode(file, pa.schema(fields))
        host = _looked_up(rows["process_id"], run.hosts) if by_row else file.host
        return [_labelled(rows, columns, run, host)]


class ViewSource:
    """Ids mean nothing outside their run, so a view is worked out in each run by itself."""

    def __init__(self, catalogue: Catalogue, name: str) -> None:
        self._catalogue, self._name = catalogue, name
        with catalogue.runs[0].trace._twin() as blank:
            blank._files = {table: {} for table in TABLES}
            self._own = blank.sql(f"from {name} limit 0").schema
        self._owner = next((key for key in _OWNERS if key in self._own.names), None)
        self.schema = _partitioned(self._own)

    def pieces(self) -> Iterator[Piece]:
        for run in self._catalogue.runs:
            yield Piece(run.partitions(), functools.partial(self._read, run))

    def _read(self, run: Run, columns: Sequence[str]) -> Iterable[pa.Table]:
        is_small = all(len(files) <= _MOST_FILES_AHEAD for files in run.trace._files.values())
        return list(self._rows(run, columns)) if is_small else self._rows(run, columns)

    def _hosts(self, run: Run) -> Mapping[int, str | None]:
        if self._owner != "device":
            return run.hosts
        return {row["device"]: row["host"] for row in run.rows("devices", ["device", "host"])}

    def _rows(self, run: Run, columns: Sequence[str]) -> Iterator[pa.Table]:
        own = [field for field in self._own if field.name in columns]
        owner = self._owner if "host" in columns and run.only_host is None else None
        hosts = self._hosts(run) if owner else {}
        select = [f'"{field.name}"' for field in own]
        select.append(f"({_OWNERS[owner] if owner else 0})::bigint as owner_key")
        schema = pa.schema([*own, ("owner_key", pa.int64())])
        with (
            _naming(run, self._name),
            run.trace._twin() as trace,
            trace._stream(f"select {', '.join(select)} from {self._name}") as batches,
        ):
            for batch in batches:
                rows = pa.Table.from_batches([batch]).cast(schema)
                host = _looked_up(rows["owner_key"], hosts) if owner else run.only_host
                yield _labelled(rows, columns, run, host)


@contextlib.contextmanager
def _naming(run: Run, view: str) -> Iterator[None]:
    try:
        yield
    except WarpForgeError as error:
        raise run.failure(f"its {view}: {str(error).removeprefix('bad SQL: ')}") from error
