"""Which stream a call runs on, and the events that order streams and time calls."""

import sys
from typing import NamedTuple

from warpforge._backends.device import Device, Event


class Stream(NamedTuple):
    handle: int
    owner: object = None  # CuPy destroys a stream when its object dies.


DEFAULT_STREAM = Stream(0)


def current_stream_of(value: object, ordinal: int) -> Stream | None:
    """The current stream of the library that `value` belongs to, if it is one that we know."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        stream = torch.cuda.current_stream(ordinal)
        return Stream(stream.cuda_stream, stream)
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        stream = cupy.cuda.get_current_stream(ordinal)
        return Stream(stream.ptr, stream)
    return None


class Events:
    """Events of one kind, reused. It needs no lock, as a list's `pop` and `append` are atomic."""

    def __init__(self, device: Device, *, timed: bool) -> None:
        self._device, self._timed = device, timed
        self._idle: list[Event] = []

    def record(self, stream: int) -> Event:
        try:
            event = self._idle.pop()
        except IndexError:
            event = self._device.new_event(timed=self._timed)
        self._device.record(event, stream)
        return event

    def give_back(self, *events: Event) -> None:
        self._idle.extend(events)

    def order(self, first: int, then: int) -> None:
        """What is next put on stream `then` runs after all that is now on stream `first`."""
        event = self.record(first)
        self._device.wait(then, event)
        self.give_back(event)
