"""Replaces a finished segment by its compressed form."""

import contextlib
import os
from collections.abc import Iterator

import numpy as np

from warpforge._journal import frames, packing
from warpforge._journal.atomic import write_atomically
from warpforge._journal.columns import Array
from warpforge._journal.layout import COMPRESSED, RAW
from warpforge._journal.reader import Segment
from warpforge._schema.events import EVENTS

# Frames are compressed one by one, so that damage to one leaves the others readable.
_RECORDS_A_FRAME = 2048
_TEXT_BYTES_A_FRAME = 64 << 10


def _regroup(payloads: list[Array], record_size: int) -> Iterator[Array]:
    if record_size:
        step = _RECORDS_A_FRAME * record_size
        for records in payloads:  # The reader has joined those of each kind that it knows.
            yield from (records[start : start + step] for start in range(0, len(records), step))
        return
    first = size = 0  # Records of varying size can be joined, but not cut.
    for index, payload in enumerate(payloads, 1):
        size += len(payload)
        if size >= _TEXT_BYTES_A_FRAME or index == len(payloads):
            yield np.concatenate(payloads[first:index])
            first, size = index, 0


def compress(segment: Segment) -> None:
    """A damaged segment is left as it is: it is the evidence."""
    if segment.damage:
        return
    stem = segment.path.removesuffix(RAW).removesuffix(COMPRESSED)
    if segment.path.endswith(RAW):
        seal = EVENTS["seal"]
        payloads = dict(segment.payloads)
        seal_key = (seal.id, seal.layout.size)
        unsealed = [np.zeros(seal.layout.size, "u1")]
        payloads[seal_key] = payloads.pop(seal_key) if segment.sealed else unsealed
        packed: list[bytes] = []
        for (kind, size), group in payloads.items():
            for records in _regroup(group, size):
                payload, sequence = packing.pack(records, size), len(packed)
                packed.append(
                    frames.encode(kind, size, segment.number, sequence, payload, len(records))
                )
        write_atomically(stem + COMPRESSED, b"".join(packed))
    with contextlib.suppress(FileNotFoundError):
        os.unlink(stem + RAW)
