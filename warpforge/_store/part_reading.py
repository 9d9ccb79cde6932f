"""One part's columns as NumPy arrays, for work that goes through a trace in flat memory."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from warpforge._journal.columns import Array
from warpforge._store.trace import Trace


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


def values(column: pa.Array | pa.ChunkedArray) -> tuple[Array, Array]:
    """Integers, and which are known. Arrow's own conversions import pandas if it is installed."""
    flat = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    validity, data = flat.buffers()[:2]
    rows = slice(flat.offset, flat.offset + len(flat))
    numbers = np.frombuffer(data or b"", f"i{flat.type.byte_width}", rows.stop)[rows]
    if not flat.null_count:
        return numbers, np.ones(len(flat), bool)
    return numbers, np.unpackbits(np.frombuffer(validity, "u1"), bitorder="little")[rows] != 0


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
