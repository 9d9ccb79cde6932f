"""Protobuf's wire format, a column at a time.

A `Piece` is some bytes for each row: the same for all (`bytes`), of one width (a two-dimensional
`uint8` array), or of any width (an Arrow binary array, in which null stands for no bytes).
"""

import itertools
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warpforge._exporters.columns import known
from warpforge._journal.columns import Array

Piece: TypeAlias = bytes | Array | pa.Array
VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


def varint(value: int) -> bytes:
    """One number."""
    value &= (1 << 64) - 1
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def tag(field: int, wire_type: int) -> bytes:
    return varint(field << 3 | wire_type)


def delimited(field: int, content: bytes) -> bytes:
    """One string or nested message."""
    return tag(field, BYTES) + varint(len(content)) + content


def varints(values: Array) -> Array:
    """Each padded to the width of the widest, which the format allows."""
    values = values.astype("i8", copy=False).view("u8")
    width = len(varint(int(values.max(initial=0))))
    out = np.empty((len(values), width), "u1")
    for place in range(width):
        out[:, place] = values >> np.uint64(7 * place)
    out[:, :-1] |= 0x80
    return out


def raw(values: Array, dtype: str) -> Array:
    """Each value's bytes as `dtype`, such as `<i8` for a fixed64."""
    values = np.ascontiguousarray(values, dtype)
    return values.view("u1").reshape(len(values), values.itemsize)


def binary(data: Array, offsets: Array) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype("i8", copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def of_each(items: list[bytes]) -> pa.Array:
    """A piece with one row for each of `items`."""
    return binary(np.frombuffer(b"".join(items), "u1"), np.cumsum([0, *map(len, items)]))


def flat(rows: pa.Array) -> tuple[Array, Array]:
    """The bytes of what `join` gave, and where each row starts in them, with the end last."""
    _, offsets, data = rows.buffers()
    starts = np.frombuffer(offsets, "i8", len(rows) + 1, rows.offset * 8)
    return np.frombuffer(data or b"", "u1")[starts[0] : starts[-1]], starts - starts[0]


def side_by_side(count: int, *pieces: bytes | Array) -> Array:
    """Pieces of fixed width as one."""
    parts = [piece if isinstance(piece, bytes) else bytes(piece.shape[1]) for piece in pieces]
    template = b"".join(parts)
    rows, start = np.frombuffer(bytearray(template) * count, "u1").reshape(count, len(template)), 0
    for piece, part in zip(pieces, parts, strict=True):
        if not isinstance(piece, bytes) and part:
            # As one item, a row's bytes are copied at once.
            item = f"V{len(part)}"
            rows[:, start : start + len(part)].view(item)[:] = np.ascontiguousarray(piece).view(
                item
            )
        start += len(part)
    return rows


def join(count: int, *pieces: Piece) -> pa.Array:
    """Each row's pieces, end to end."""
    columns: list[pa.Array] = []
    for ragged, run in itertools.groupby(pieces, lambda piece: isinstance(piece, pa.Array)):
        if ragged:
            columns += run
        else:
            block = side_by_side(count, *run)
            columns.append(binary(block.ravel(), np.arange(count + 1) * block.shape[1]))
    if len(columns) == 1 and not columns[0].null_count:
        return columns[0]
    nothing = of_each([b""])[0]
    return pc.binary_join_element_wise(*columns, nothing, null_handling="replace")


def only(chosen: Array, rows: pa.Array) -> pa.Array:
    """`rows`, from `join`, with no bytes where `chosen` is false."""
    if chosen.all():
        return rows
    data, offsets = flat(rows)
    validity = pa.py_buffer(np.packbits(chosen, bitorder="little"))
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(rows), buffers)


def take(rows: pa.Array | pa.RecordBatch, indices: Array) -> Any:
    data = pa.py_buffer(np.ascontiguousarray(indices, "i8"))
    return rows.take(pa.Array.from_buffers(pa.int64(), len(indices), [None, data]))


def _sizes(piece: Piece) -> Array | int:
    if isinstance(piece, pa.Array):
        sizes: Array = np.diff(flat(piece)[1])
        return sizes * known(piece) if piece.null_count else sizes
    return len(piece) if isinstance(piece, bytes) else int(piece.shape[1])


def nested(field: int, *pieces: Piece) -> list[Piece]:
    """The pieces of a string or message field whose content is `pieces`."""
    size = sum(map(_sizes, pieces))
    return [tag(field, BYTES), varint(size) if isinstance(size, int) else varints(size), *pieces]
