"""Things to send, and how they are cut into requests."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope

from warpforge._exporters import wire
from warpforge._exporters.otlp.transport.settings import Signal
from warpforge._version import __version__

# Before compression. A Collector takes 4 MiB, but a proxy in front of it often takes only 1 MiB.
REQUEST_BYTES = 1_000_000
_ROWS_AT_ONCE = 8192
# The requests of all three signals nest alike: request, resource's items, scope's items, item.
_RESOURCE_ITEMS, _RESOURCE, _SCOPE_ITEMS, _SCOPE, _ITEM = 1, 1, 2, 1, 2
_OUR_SCOPE = InstrumentationScope(name="warpforge", version=__version__)


class Message(Protocol):
    def SerializeToString(self) -> bytes: ...  # noqa: N802


class Parcel(NamedTuple):
    """A stretch of one of a writer's streams. Nothing is encoded unless it is to be sent.

    Each stream has one order, which the journal fixes, so a segment and a count name a point in it.
    """

    signal: Signal
    stream: str
    size: int
    encode: Callable[[slice], pa.Array]

    @classmethod
    def of(cls, signal: Signal, stream: str, makers: Sequence[Callable[[], Message]]) -> "Parcel":
        def encode(part: slice) -> pa.Array:
            items = (make().SerializeToString() for make in makers[part])
            return wire.of_each([wire.delimited(_ITEM, item) for item in items])

        return cls(signal, stream, len(makers), encode)

    def requests(
        self, resource: Message, first: int = 0, most_bytes: int = REQUEST_BYTES
    ) -> Iterator[tuple[bytes, int]]:
        """Each request's body, and how many items are in it."""
        about = wire.delimited(_RESOURCE, resource.SerializeToString())
        scope = wire.delimited(_SCOPE, _OUR_SCOPE.SerializeToString())
        room = most_bytes - len(about) - len(scope) - 16
        for start in range(first, self.size, _ROWS_AT_ONCE):
            data, offsets = wire.flat(self.encode(slice(start, start + _ROWS_AT_ONCE)))
            done = 0
            while done < len(offsets) - 1:
                end = max(
                    int(np.searchsorted(offsets, offsets[done] + room, "right")) - 1, done + 1
                )
                items = data[offsets[done] : offsets[end]].data
                inner = about + _header(_SCOPE_ITEMS, len(scope) + len(items)) + scope
                outer = _header(_RESOURCE_ITEMS, len(inner) + len(items))
                yield b"".join([outer, inner, items]), end - done
                done = end


def _header(field: int, size: int) -> bytes:
    return wire.tag(field, wire.BYTES) + wire.varint(size)
