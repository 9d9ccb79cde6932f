"""NumPy columns as Arrow ones.

Everything is built from buffers, because `pyarrow.array` imports pandas where it is installed,
which takes longer than projecting a million kernels.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from warpforge._journal.columns import Array
from warpforge._schema.events import ENUMS
from warpforge._schema.tables import TABLES

# Each of these is a column's values. In a pair, the second array says which of them are known.
Values: TypeAlias = Array | tuple[Array, Array] | pa.Array | int
Rows = dict[str, list[pa.RecordBatch]]

_NUMPY_TYPES = {"serial": "i8", "measure": "i8", "int64": "i8", "int32": "i4", "float64": "f8"}
_LABELS = pa.dictionary(pa.int32(), pa.string())


@functools.cache
def arrow_schema(table: str, *, labelled: bool = False) -> pa.Schema:
    """With `labelled`, strings are dictionaries, as they are on their way to Parquet."""
    types = {name: pa.from_numpy_dtype(np.dtype(code)) for name, code in _NUMPY_TYPES.items()}
    types |= {"bool": pa.bool_(), "string": _LABELS if labelled else pa.string()}
    return pa.schema([(column.name, types[column.type]) for column in TABLES[table].columns])


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little").data)


def _numbers(values: Array, known: Array | None = None) -> pa.Array:
    data = (
        _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values).data)
    )
    validity = None if known is None or known.all() else _bits(known)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def _strings(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode("utf-8", "backslashreplace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype="i4")
    buffers = [None, pa.py_buffer(offsets.data), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def labels(indices: Array, texts: Sequence[str | None], derive: Any = None) -> pa.Array:
    """`texts[index]` for each index, passed through `derive` once for each distinct text."""
    mapping, places = np.full(len(texts), -1, "i4"), dict[str, int]()
    uniform = len(indices) and indices.min() == indices.max()  # As most enum columns are.
    indices = indices if uniform else indices.astype(np.intp)
    used = indices[:1] if uniform else np.flatnonzero(np.bincount(indices))
    for index in used.tolist():
        text = texts[index]
        if text is not None and derive:
            text = derive(text)
        if text is not None:
            mapping[index] = places.setdefault(text, len(places))
    codes = np.full(len(indices), mapping[used[0]]) if uniform else mapping.take(indices)
    known = codes >= 0
    return pa.DictionaryArray.from_arrays(
        _numbers(np.maximum(codes, 0, out=codes), known), _strings(list(places)), safe=False
    )


@functools.cache
def enum_texts(enum: str) -> list[str | None]:
    """A value that a later version added reads as null."""
    return [name or None for name in ENUMS[enum]] + [None] * (256 - len(ENUMS[enum]))


def enum_labels(codes: Array, enum: str) -> pa.Array:
    return labels(codes, enum_texts(enum))


def batch(table: str, length: int, columns: Mapping[str, Values]) -> pa.RecordBatch:
    """`columns` has every column of the table. A bare number stands for a constant one."""
    arrays = []
    for column in TABLES[table].columns:
        values = columns[column.name]
        if not isinstance(values, pa.Array):
            dtype = _NUMPY_TYPES.get(column.type, "?")
            data, known = values if isinstance(values, tuple) else (values, None)
            data = np.full(length, data, dtype) if isinstance(data, int) else data
            values = _numbers(data.astype(dtype, copy=False), known)
        arrays.append(values)
    return pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(table, labelled=True))


def batch_of_rows(table: str, rows: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
    """For the small tables. A missing key is null."""
    columns: dict[str, Values] = {}
    for column in TABLES[table].columns:
        values = [row.get(column.name) for row in rows]
        if column.type == "string":
            columns[column.name] = labels(np.arange(len(rows)), values)
        elif column.type == "float64":
            numbers = np.array(values, "f8")
            columns[column.name] = numbers, ~np.isnan(numbers)
        else:
            known = np.array([value is not None for value in values], bool)
            wrapped = [(value or 0) & (1 << 64) - 1 for value in values]
            columns[column.name] = np.array(wrapped, "u8").view("i8"), known
    return batch(table, len(rows), columns)
