"""One part's columns as NumPy arrays, for work that goes through a trace in flat memory."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from warpforge._journal.columns import Array
from warpforge._schema.tables import TABLES
from warpforge._store.part_files import EXPIRED_PART
from warpforge._store.trace import Trace


def by_process(trace: Trace, table: str) -> dict[int, list[str]]:
    """The paths of its parts. What outlasts a ring's parts is in one file for all processes."""
    paths = defaultdict[int, list[str]](list)
    for path in trace._files[table]:
        if (name := os.path.basename(path)) != EXPIRED_PART:
            paths[int(name.partition("-")[0])].append(path)
            continue
        slots = values(opened(trace, table, path).read(["process_id"], use_threads=False)[0])[0]
        for slot in np.unique(slots).tolist():
            paths[slot].append(path)
    return paths


def opened(trace: Trace, table: str, path: str, labels: Sequence[str] = ()) -> pq.ParquetFile:
    """The columns in `labels` are read as dictionaries."""
    content = pa.BufferReader(trace._checked(path, trace._files[table][path]))
    return pq.ParquetFile(content, read_dictionary=list(labels))


def extremes(trace: Trace, path: str, column: str) -> tuple[int, int] | None:
    """From the footer; None if the column has no value."""
    trace._fetch(path)
    try:
        with open(path, "rb") as file:
            footer = pq.read_metadata(file)
    except (OSError, pa.ArrowException) as error:
        raise trace._damaged(path) from error
    place = footer.schema.names.index(column)
    groups = (footer.row_group(n).column(place).statistics for n in range(footer.num_row_groups))
    known = [each for each in groups if each is not None and each.has_min_max]
    return (min(each.min for each in known), max(each.max for each in known)) if known else None


def rows_within(
    trace: Trace, table: str, path: str, ranges: dict[str, list[tuple[int, int]]]
) -> list[pa.RecordBatch]:
    """The rows for which any column is in any of its inclusive ranges, ready for `parts.encode`."""
    near = [
        (column, first, last)
        for column, its in ranges.items()
        if (known := extremes(trace, path, column))
        for first, last in its
        if first <= known[1] and known[0] <= last
    ]
    if not near:
        return []
    labels = [column.name for column in TABLES[table].columns if column.type == "string"]
    rows = opened(trace, table, path, labels).read(use_threads=False)
    columns, wanted = {name: values(rows[name]) for name in ranges}, np.zeros(len(rows), bool)
    for column, first, last in near:
        numbers, is_known = columns[column]
        wanted |= is_known & (numbers >= first) & (numbers <= last)
    bits = pa.py_buffer(np.packbits(wanted, bitorder="little").data)
    chosen = rows.filter(pa.Array.from_buffers(pa.bool_(), len(rows), [None, bits]))
    return [batch for batch in chosen.to_batches() if len(batch)]


def values(column: pa.Array | pa.ChunkedArray) -> tuple[Array, Array]:
    """Integers, and which are known. Arrow's own conversions import pandas if it is installed."""
    flat = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    validity, data = flat.buffers()[:2]
    rows = slice(flat.offset, flat.offset + len(flat))
    numbers = np.frombuffer(data or b"", f"i{flat.type.byte_width}", rows.stop)[rows]
    if not flat.null_count:
        return numbers, np.ones(len(flat), bool)
    return numbers, np.unpackbits(np.frombuffer(validity, "u1"), bitorder="little")[rows] != 0


def codes(column: pa.ChunkedArray, code: Callable[[str | None], int]) -> Array:
    """Of a column that was read as a dictionary. `code` is called once for each text."""
    found = []
    for chunk in column.chunks:
        numbers = np.array([*map(code, [*chunk.dictionary.to_pylist(), None])], "i4")
        indices, known = values(chunk.indices)
        found.append(numbers.take(np.where(known, indices, -1) if chunk.null_count else indices))
    return np.concatenate(found)


def is_among(column: pa.ChunkedArray, texts: set[str], *, if_null: bool = False) -> Array:
    found = []
    for chunk in column.chunks:
        hits = np.array([*(text in texts for text in chunk.dictionary.to_pylist()), if_null])
        indices, known = values(chunk.indices)
        if hits[:-1].any() or chunk.null_count:
            found.append(hits[np.where(known, indices, -1)])
        else:
            found.append(~known)
    return np.concatenate(found)
