"""A fleet's table or view as an Arrow dataset that reads only what DuckDB asks of it.

DuckDB calls `scanner` with the columns and the conditions of each scan, and pulls the batches. So
only files that are needed are fetched and checked against their hashes, a few at a time.
"""

import collections
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs
from pyarrow import acero

from warpforge import _threads
from warpforge._errors import WarpForgeError
from warpforge._store.fleet.catalogue import PARTITION_COLUMNS, Partition

_MOST_COMBINATIONS = 1 << 18


class Piece(NamedTuple):
    """A file of a table, or one run of a view."""

    partitions: Sequence[Partition]  # Those that it may have rows of.
    # Given columns. It is called ahead of time on a thread, and iterated when the rows are due.
    read: Callable[[Sequence[str]], Iterable[pa.Table]]


class Source(Protocol):
    schema: pa.Schema

    def pieces(self) -> Iterable[Piece]: ...


class Reading:
    """The threads of one query, and its first failure, which DuckDB would pass on only as text."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.pool = _threads.pool("scan", workers)
        self.failure: WarpForgeError | None = None

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)


def _guarantee(partition: Partition) -> pc.Expression:
    run, commit, host = (
        pc.field(name).is_null() if value is None else pc.field(name) == value
        for name, value in zip(PARTITION_COLUMNS, partition, strict=True)
    )
    return run & commit & host


def _possible(
    partitions: set[Partition], condition: pc.Expression, schema: pa.Schema
) -> set[Partition]:
    """Arrow simplifies the condition for each. These fragments are never opened."""
    plain = [f.with_type(pa.string()) if pa.types.is_dictionary(f.type) else f for f in schema]
    listed, form, disk = list(partitions), ds.IpcFileFormat(), pyarrow.fs.LocalFileSystem()
    fragments = [
        form.make_fragment(f"/{index}", disk, _guarantee(each)) for index, each in enumerate(listed)
    ]
    dataset = ds.FileSystemDataset(fragments, pa.schema(plain), form, disk)
    return {listed[int(fragment.path[1:])] for fragment in dataset.get_fragments(condition)}


def _where(table: pa.Table, condition: pc.Expression) -> pa.Table:
    """On this thread. One of Arrow's, freeing Python's memory as Python exits, would never end."""
    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    kept = acero.Declaration("filter", acero.FilterNodeOptions(condition), [source])
    return kept.to_table(use_threads=False)


def _filtered(table: pa.Table, condition: pc.Expression, tested: list[str]) -> pa.Table:
    """Arrow would spell out a long name for each row. This tests each combination of texts once."""
    columns = [table[name] for name in tested]
    if not all(pa.types.is_dictionary(each.type) and each.num_chunks == 1 for each in columns):
        return _where(table, condition)
    labels = [column.chunk(0) for column in columns]
    sizes = [len(each.dictionary) + 1 for each in labels]  # The last is for null.
    if not labels or math.prod(sizes) > _MOST_COMBINATIONS:
        return _where(table, condition)
    codes = np.zeros(len(table), np.intp)
    for each, size in zip(labels, sizes, strict=True):
        codes = codes * size + each.indices.fill_null(size - 1).to_numpy()
    example = np.full(math.prod(sizes), -1)
    example[codes] = np.arange(len(table))
    present = np.flatnonzero(example >= 0)
    distinct = table.select(tested).take(example[present]).append_column("_code", [present])
    passes = np.zeros(len(example), bool)
    passes[_where(distinct, condition)["_code"].to_numpy()] = True
    return table.filter(pa.array(passes[codes]))


class _Scanner(NamedTuple):
    """Arrow's own would read ahead without bound, and call Python from threads that outlive it."""

    reader: pa.RecordBatchReader

    def to_reader(self) -> pa.RecordBatchReader:
        return self.reader


class Scan(ds.Dataset):  # type: ignore[misc]
    def __init__(self, source: Source, chosen: set[Partition], reading: Reading) -> None:
        self._source, self._chosen, self._reading = source, chosen, reading

    @property
    def schema(self) -> pa.Schema:
        return self._source.schema

    def scanner(
        self, columns: Sequence[str] | None = None, filter: pc.Expression | None = None
    ) -> _Scanner:
        names = list(columns or self.schema.names)
        schema = pa.schema([self.schema.field(name) for name in names])
        return _Scanner(pa.RecordBatchReader.from_batches(schema, self._guarded(names, filter)))

    def _guarded(self, names: list[str], condition: pc.Expression) -> Iterator[pa.RecordBatch]:
        try:
            for table in self._tables(names, condition):
                yield from (batch for batch in table.to_batches() if batch.num_rows)
        except WarpForgeError as error:
            self._reading.failure = self._reading.failure or error
            raise

    def _tables(self, names: list[str], condition: pc.Expression | None) -> Iterator[pa.Table]:
        # An expression does not list its columns. A word that only looks like one costs time alone.
        words = set() if condition is None else set(re.findall(r"\w+", str(condition)))
        tested = [name for name in self.schema.names if name in words]
        needed = [name for name in self.schema.names if name in names or name in tested]
        chosen = self._chosen
        if chosen and words.intersection(PARTITION_COLUMNS):
            chosen = _possible(chosen, condition, self.schema)

        def narrow(table: pa.Table) -> pa.Table:
            if condition is not None:
                table = _filtered(table, condition, tested)
            return table.select(names)

        def read(piece: Piece) -> Iterable[pa.Table]:
            tables = piece.read(needed)
            return list(map(narrow, tables)) if isinstance(tables, list) else map(narrow, tables)

        pieces = (each for each in self._source.pieces() if chosen.intersection(each.partitions))
        started = (self._reading.pool.submit(read, piece) for piece in pieces)
        ahead = collections.deque(itertools.islice(started, self._reading.workers))
        while ahead:
            ahead.extend(itertools.islice(started, 1))
            yield from ahead.popleft().result()
