"""The compression of a sealed segment's frames.

Records of one kind differ little from their neighbours. Each 64-bit word is replaced by its
difference from the record before, and the bytes are regrouped by position, before LZ4.
After that, zstd would save a fifth more, in twice the time.
"""

import numpy as np
import pyarrow as pa

from warpforge._journal.columns import Array

LARGEST_FRAME_BYTES = 256 << 20


def _is_regrouped(record_size: int) -> bool:
    return record_size > 0 and record_size % 8 == 0


def pack(records: Array, record_size: int) -> bytes:
    """Compress whole records, given as bytes."""
    if _is_regrouped(record_size):
        words = records.view("<u8").reshape(-1, record_size // 8)
        deltas = np.empty_like(words)
        deltas[:1] = words[:1]
        np.subtract(words[1:], words[:-1], out=deltas[1:])
        records = np.ascontiguousarray(deltas.view("u1").T)
    return bytes(pa.Codec("lz4_raw").compress(records.data, asbytes=True))


def unpack(payload: memoryview, record_size: int, length: int) -> Array | None:
    """The records again; None if `payload` does not hold `length` bytes of them."""
    if length > LARGEST_FRAME_BYTES or (record_size and length % record_size):
        return None
    try:
        records = np.frombuffer(pa.Codec("lz4_raw").decompress(payload, length), "u1")
    except (OSError, ValueError):
        return None
    if not _is_regrouped(record_size):
        return records
    words = np.ascontiguousarray(records.reshape(record_size, length // record_size).T).view("<u8")
    return np.cumsum(words, axis=0, out=words).view("u1").reshape(-1)
