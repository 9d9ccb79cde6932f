"""Arrow columns as NumPy ones, from their buffers. Arrow's own way would import pandas."""

import numpy as np
import pyarrow as pa

from warpforge._journal.columns import Array


def known(column: pa.Array) -> Array:
    """Which values are not null."""
    if not column.null_count:
        return np.ones(len(column), bool)
    bits = np.unpackbits(np.frombuffer(column.buffers()[0], "u1"), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)


def numbers(column: pa.Array, null: int = 0) -> Array:
    """The values of a column of numbers, or the codes of a column of strings."""
    column = column.indices if isinstance(column, pa.DictionaryArray) else column
    dtype = np.dtype(f"{'f' if pa.types.is_floating(column.type) else 'i'}{column.type.byte_width}")
    data = column.buffers()[1] or b""
    values = np.frombuffer(data, dtype, len(column), column.offset * dtype.itemsize)
    return np.where(known(column), values, null) if column.null_count else values
