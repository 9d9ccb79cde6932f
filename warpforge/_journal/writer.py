"""What a journal writer does. The native collector is one; `file_writer` is the other."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from warpforge._journal.host import now
from warpforge._journal.layout import TraceFolder
from warpforge._schema.events import ENUMS, EVENTS, Event, code

Value = int | float | str | bytes | None
Numbers = list[int | float]


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def thread_id() -> int:
    return threading.get_native_id() & 0x7FFFFFFF


def field_values(event: Event, fields: dict[str, Value]) -> tuple[Numbers, list[bytes | None]]:
    """An event's numbers in order, with zero for each text, and then those texts."""
    numbers: Numbers = []
    texts: list[bytes | None] = []
    for field in event.fields:
        value = fields.get(field.name)
        if field.type == "text":
            assert not isinstance(value, int | float)
            texts.append(encode_text(value) if isinstance(value, str) else value)
            value = 0
        elif field.type in ENUMS and isinstance(value, str):
            value = code(field.type, value)
        numbers.append(float(value or 0) if field.type == "f64" else int(value or 0))
    return numbers, texts


class Writer(ABC):
    """This process's end of a trace. No method raises for a fault of the disk.

    A span is handled as a token. Tokens only ever rise, also from one recording to the next, so
    one that is left over from another recording or from a parent process means "no span".
    """

    trace: TraceFolder
    paused = False  # Device work is not being recorded.
    # (outer, name, attributes, otel): opens a span inside `outer`, and returns its token.
    span_begin: Callable[[int, bytes, bytes | None, bytes | None], int]
    # (token, outer, error); a token of 0 ends nothing, and only says that `outer` is current.
    # These two are attributes so that they can be native functions.
    span_end: Callable[[int, int, bytes | None], None]

    @abstractmethod
    def current_span(self) -> int:
        """The id of the caller's innermost span; 0 for none."""

    @abstractmethod
    def next_kernel_id(self) -> int: ...

    @abstractmethod
    def write(
        self, event: Event, numbers: Numbers, texts: Sequence[bytes | None], key: int | None
    ) -> None:
        """Append an event. With a `key`, every later segment repeats it."""

    @abstractmethod
    def write_many(self, event: Event, records: bytes) -> None:
        """Append packed events of a kind that has no texts."""

    @abstractmethod
    def observes_gpu(self) -> bool:
        """Whether CUDA's kernels are being recorded."""

    @abstractmethod
    def number_launches(self, first: int) -> bool:
        """Give this thread's next launches `operation_launch` events from `first` on; 0 stops.

        Returns whether any of its launches since the last call was counted.
        """

    @abstractmethod
    def drain(self, patience_s: float) -> None:
        """Wait for the records of device work that has been launched."""

    @abstractmethod
    def stop(self) -> None:
        """End the recording while the process goes on."""

    @abstractmethod
    def abandon(self) -> None:
        """In a forked child: let go of the parent's files without touching them."""

    def skips_gpu(self) -> bool:
        """Whether GPU work is left out for now: in a pause, or between sampled windows."""
        return self.paused

    def pause(self, paused: bool, patience_s: float) -> None:
        self.paused = paused
        if os.environ.get("WARPFORGE_ROCPROFV3"):
            self.emit("pause", time=now(), paused=paused)

    def emit(self, name: str, key: int | None = None, /, **fields: Value) -> None:
        event = EVENTS[name]
        self.write(event, *field_values(event, fields), key)

    def log(
        self,
        source: str,
        level: str,
        message: str,
        attributes: bytes | None,
        start: int = 0,
        duration_ns: int = 0,
    ) -> None:
        """A row of `logs`, in the caller's span. Without a `start`, it happens now."""
        self.emit(
            "log",
            time=start or now(),
            duration=duration_ns,
            span=self.current_span(),
            thread=thread_id(),
            message=message,
            attributes=attributes,
            source=source,
            level=level,
        )

    def lose(self, reason: str, detail: str, count: int = -1) -> None:
        self.emit("loss", time=now(), count=count, reason=reason, detail=detail)
