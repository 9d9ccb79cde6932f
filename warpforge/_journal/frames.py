"""Frames: the checksummed unit of a segment. docs/format.md describes the bytes."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

PLAIN_MAGIC, PACKED_MAGIC = b"\xd7FJ1", b"\xd7FZ1"
_FIXED = struct.Struct("<4sHHIII")  # magic, kind, record size, segment, sequence, capacity
_HEADER = struct.Struct("<4sHHIIIIII")  # and then: their CRC, length, the payload's CRC
HEADER_BYTES = _HEADER.size


class Frame(NamedTuple):
    kind: int
    record_size: int
    sequence: int
    packed: bool
    length: int  # Of the records, once unpacked.
    payload: memoryview | None  # None if it fails its checksum.


class Gap(NamedTuple):
    """Bytes that are neither a frame nor unused space."""

    offset: int
    size: int


def _payload_crc(payload: bytes | memoryview, header_crc: int, unpacked_length: int | None) -> int:
    """A plain frame's length decides what is summed. A packed frame's has to be summed itself."""
    if unpacked_length is not None:
        header_crc = zlib.crc32(unpacked_length.to_bytes(4, "little"), header_crc)
    return zlib.crc32(payload, header_crc)


def encode(
    kind: int,
    record_size: int,
    segment: int,
    sequence: int,
    payload: bytes,
    unpacked_length: int | None = None,
) -> bytes:
    magic = PLAIN_MAGIC if unpacked_length is None else PACKED_MAGIC
    fixed = _FIXED.pack(magic, kind, record_size, segment, sequence, len(payload))
    header_crc = zlib.crc32(fixed)
    length = len(payload) if unpacked_length is None else unpacked_length
    return (
        fixed
        + struct.pack(
            "<III", header_crc, length, _payload_crc(payload, header_crc, unpacked_length)
        )
        + payload
    )


def _frame_at(data: memoryview, offset: int, segment: int) -> tuple[Frame, int] | None:
    if offset + HEADER_BYTES > len(data):
        return None
    magic, kind, size, number, sequence, capacity, header_crc, length, crc = _HEADER.unpack_from(
        data, offset
    )
    if magic not in (PLAIN_MAGIC, PACKED_MAGIC) or number != segment:
        return None
    if zlib.crc32(data[offset : offset + _FIXED.size]) != header_crc:
        return None
    packed = magic == PACKED_MAGIC
    start, stored = offset + HEADER_BYTES, capacity if packed else length
    payload = data[start : start + stored]
    whole = (
        stored <= capacity
        and len(payload) == stored
        and crc == _payload_crc(payload, header_crc, length if packed else None)
    )
    # A damaged frame may also have lost bytes, so its capacity does not say where the next one is.
    after = start + capacity if whole else start
    return Frame(kind, size, sequence, packed, length, payload if whole else None), after


def _is_unused(data: bytes, offset: int) -> bool:
    """Zeros to the end, but for a header that a killed writer had not yet given its magic."""
    rest = offset + HEADER_BYTES
    return not any(data[offset : offset + 4]) and data.count(0, rest) == max(len(data) - rest, 0)


def scan(data: bytes, segment: int) -> Iterator[Frame | Gap]:
    """Every frame of a segment, picking up again after any damage."""
    view, offset, explained = memoryview(data), 0, False
    while offset < len(data):
        found = _frame_at(view, offset, segment)
        if found is None:
            if _is_unused(data, offset):
                return
            start = offset
            while found is None and (offset := data.find(b"\xd7F", offset + 1)) >= 0:
                found = _frame_at(view, offset, segment)
            if not explained:
                yield Gap(start, (offset if found else len(data)) - start)
            if found is None:
                return
        frame, offset = found
        explained = frame.payload is None
        yield frame
