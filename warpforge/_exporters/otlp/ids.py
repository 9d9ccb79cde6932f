"""OTLP ids, derived from a writer's id and its counters.

`schemas/views/60_otel_ids.sql` derives the same ones. Users keep them, so neither may change.
"""

import enum
import hashlib
from typing import NamedTuple

import numpy as np

from warpforge._exporters import wire
from warpforge._journal.columns import Array
from warpforge._journal.contexts import Context
from warpforge._store.scope import COUNTER_BITS

COUNTER_MASK = (1 << COUNTER_BITS) - 1


class Kind(enum.IntEnum):
    RUN = 1
    PROCESS = 2
    SPAN = 3
    KERNEL = 4
    COPY = 5
    KERNEL_SUMMARY = 6
    COPY_SUMMARY = 7
    UNCONFIRMED = 8


class Address(NamedTuple):
    """Names a span anywhere."""

    trace: bytes
    span: bytes

    @classmethod
    def of(cls, context: Context) -> "Address":
        return cls(bytes.fromhex(context.trace_id), bytes.fromhex(context.span_id))


def _digest(*words: object) -> bytes:
    return hashlib.md5(":".join(map(str, words)).encode(), usedforsecurity=False).digest()


class Ids:
    """Those of one writer. `row_id` is an id as the tables have it."""

    def __init__(self, writer_id: str | None, slot: int) -> None:
        self._writer = writer_id or str(slot)  # Damage can take a writer's id.
        self._seed = int.from_bytes(_digest(self._writer)[:8])

    def trace(self, row_id: int = 0) -> bytes:
        """Hashed, as samplers take a trace id for a random number."""
        return _digest(self._writer, row_id & COUNTER_MASK)

    def span(self, kind: Kind, row_id: int = 0) -> bytes:
        return (self._seed ^ (kind << 40 | row_id & COUNTER_MASK)).to_bytes(8)

    def spans(self, kind: Kind, row_ids: Array) -> Array:
        counters = (row_ids & COUNTER_MASK | int(kind) << 40).astype("u8")
        return wire.raw(counters ^ np.uint64(self._seed), ">u8")

    def stand_in(self, row_id: int, request: Address) -> bytes:
        """For the span that shows a shared batch inside one of its requests."""
        return _digest(self._writer, row_id & COUNTER_MASK, request.span.hex())[:8]
