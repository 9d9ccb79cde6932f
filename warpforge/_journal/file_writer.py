"""A journal writer in plain Python: for the launcher, and where there is no native collector.

Each event is one `write`, so it survives the process as the collector's mapped pages do.
"""

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Sequence

from warpforge._journal import claims, current, frames, host, liveness, stop_marker
from warpforge._journal.layout import MOST_WRITERS, RAW, TraceFolder
from warpforge._journal.masking import mask
from warpforge._journal.turns import Turns
from warpforge._journal.writer import Numbers, Value, Writer, field_values, thread_id
from warpforge._schema.events import EVENTS, FORMAT, Event

SEGMENT_BYTES = 4 << 20
_SEGMENT_AGE_NS = 30 * 10**9
_FRAME_BYTES = 64 << 10  # The most that one damaged bit can cost.
# In place of one event's numbers, there may be many events that are packed already.
_Record = tuple[Event, Numbers | bytes, Sequence[bytes | None]]


def _record(name: str, /, **fields: Value) -> _Record:
    return EVENTS[name], *field_values(EVENTS[name], fields)


class _SegmentFile:
    def __init__(self, path: str, number: int, first: Sequence[_Record]) -> None:
        self.number, self.size, self.opened = number, 0, host.now()
        self._frames = 0
        self._texts: dict[bytes, int] = {}
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND | getattr(os, "O_BINARY", 0)
        self.descriptor = os.open(path, flags, 0o666)
        try:
            for record in first:
                self.append(*record)
        except OSError:
            os.close(self.descriptor)
            os.unlink(path)
            raise

    def _write(self, kind: int, record_size: int, payload: bytes) -> None:
        frame = frames.encode(kind, record_size, self.number, self._frames, payload)
        written = os.write(self.descriptor, frame)
        try:
            while written < len(frame):
                written += os.write(self.descriptor, frame[written:])
        except OSError:
            os.ftruncate(self.descriptor, self.size)
            raise
        self._frames += 1
        self.size += written

    def _intern(self, text: bytes | None) -> int:
        if text is None:
            return 0
        if text not in self._texts:
            event, index = EVENTS["text"], len(self._texts) + 1
            self._write(event.id, 0, event.layout.pack(index, len(text)) + text)
            self._texts[text] = index
        return self._texts[text]

    def append(self, event: Event, numbers: Numbers | bytes, texts: Sequence[bytes | None]) -> None:
        if isinstance(numbers, bytes):
            self._write(event.id, event.layout.size, numbers)
            return
        indices = map(self._intern, texts)
        pairs = zip(event.fields, numbers, strict=True)
        values = [next(indices) if field.type == "text" else number for field, number in pairs]
        self._write(event.id, event.layout.size, event.layout.pack(*values))

    def seal(self) -> None:
        with contextlib.suppress(OSError):
            self.append(*_record("seal", time=host.now()))
        os.close(self.descriptor)


class FileWriter(Writer):
    """Claims a slot in `trace`. Raises OSError if the disk will not have it."""

    def __init__(self, trace: TraceFolder, role: str, command: Sequence[str], facts: bytes) -> None:
        self.trace = trace
        self.span_begin, self.span_end = self._span_begin, self._span_end
        self._started = self._anchored = host.now()
        self._tokens = itertools.count(self._started + 1)
        self._kernels = itertools.count(1)
        self._turns = Turns()
        self._dropped = 0
        self._failure: OSError | None = None
        self._id = os.urandom(16)
        self.slot = claims.claim_number(trace.journal, MOST_WRITERS)
        self._alive = liveness.hold(trace, self.slot)
        self._epoch_offset = claims.propose_value(
            trace, f"clock-{host.boot_id()}", time.time_ns() - host.now()
        )
        # A ring asks for smaller and younger segments.
        self._segment_bytes = claims.agreed_value(trace, "segment-bytes") or 1 << 62
        self._segment_age_ns = claims.agreed_value(trace, "segment-age-ns") or _SEGMENT_AGE_NS
        process = _record(
            "process",
            time=self._started,
            pid=os.getpid(),
            parent_pid=os.getppid(),
            host=host.host_name(),
            boot_id=host.boot_id(),
            command=mask(host.zero_terminated(command)),
            facts=facts + host.kept_variables(),
            role=role,
        )
        self._standing: dict[tuple[str, int], _Record] = {("process", 0): process}
        self._segment: _SegmentFile | None = None
        try:
            self._segment = self._new_segment(0)
        except OSError:
            self.abandon()
            raise

    def _anchor(self) -> _Record:
        self._anchored = host.now()
        offset = self._epoch_offset
        return _record("anchor", time=self._anchored, wall=time.time_ns(), epoch_offset=offset)

    def _new_segment(self, number: int) -> _SegmentFile:
        identity = _record(
            "segment",
            writer_high=int.from_bytes(self._id[:8]),
            writer_low=int.from_bytes(self._id[8:]),
            epoch_offset=self._epoch_offset,
            format=FORMAT,
        )
        first = [identity, self._anchor(), *self._standing.values()]
        segment = _SegmentFile(self.trace.segment(self.slot, number, RAW), number, first)
        self._repeated = segment.size
        return segment

    def _append(self, segment: _SegmentFile, record: _Record | None) -> None:
        now = host.now()
        is_full = segment.size - self._repeated > min(SEGMENT_BYTES, self._segment_bytes)
        if is_full or now - segment.opened > self._segment_age_ns:
            full, segment = segment, self._new_segment(segment.number + 1)
            self._segment = segment
            full.seal()
        if now - self._anchored > 10**9:
            segment.append(*self._anchor())
        if self._failure:
            detail = self._failure.strerror
            segment.append(*_record("loss", time=now, count=-1, reason="disk_error", detail=detail))
            self._failure = None
        if count := self._dropped:
            detail = "events were thrown away, as the journal could not take them"
            loss = _record("loss", time=now, count=count, reason="dropped_events", detail=detail)
            segment.append(*loss)
            self._dropped -= count
        if record:
            segment.append(*record)

    def _put(self, record: _Record | None, key: int | None) -> None:
        if self._segment is None:
            return
        try:
            self._append(self._segment, record)
        except OSError as error:
            if not self._failure:
                self.trace.warn_of_disk(error)
            self._failure = error
            if record:
                event, content, _ = record
                packed = isinstance(content, bytes)
                self._dropped += len(content) // event.layout.size if packed else 1
        if record and key is not None:
            self._standing[record[0].name, key] = record
        elif record and record[0].name == "span_end":
            self._standing.pop(("span_begin", int(record[1][0])), None)

    def write(
        self, event: Event, numbers: Numbers, texts: Sequence[bytes | None], key: int | None
    ) -> None:
        self._turns.take(lambda: self._put((event, numbers, texts), key))

    def write_many(self, event: Event, records: bytes) -> None:
        step = _FRAME_BYTES - _FRAME_BYTES % event.layout.size
        for first in range(0, len(records), step):
            record = event, records[first : first + step], ()
            self._turns.take(functools.partial(self._put, record, None))

    def observes_gpu(self) -> bool:
        return False

    def number_launches(self, first: int) -> bool:
        return False  # No launch is seen here.

    def tend(self) -> None:
        """Give a sign of life, if one is due."""
        self._turns.take(lambda: self._put(None, None))

    def _span_id(self, token: int) -> int:
        return max(token - self._started, 0)

    def _span_begin(
        self, outer: int, name: bytes, attributes: bytes | None, otel: bytes | None
    ) -> int:
        if host.now() - self._anchored > 10**9 and stop_marker.is_placed():
            self.stop()
        token = next(self._tokens)
        span = self._span_id(token)
        self.emit(
            "span_begin",
            span,
            span=span,
            parent=self._span_id(outer),
            time=host.now(),
            thread=thread_id(),
            name=name,
            attributes=attributes,
            otel=otel,
            source="python",
        )
        return token

    def _span_end(self, token: int, outer: int, error: bytes | None) -> None:
        if span := self._span_id(token):
            self.emit("span_end", span=span, time=host.now(), error=error)

    def current_span(self) -> int:
        return self._span_id(current.SPAN.get())

    def next_kernel_id(self) -> int:
        return next(self._kernels)

    def drain(self, patience_s: float) -> None:
        """No device is observed, so there is nothing to wait for."""

    def stop(self) -> None:
        self.close("stopped")

    def note_exit(self) -> None:
        """Finalisers may record after this, so the segment stays open, and is left unsealed."""
        self.emit("end", time=host.now(), status=-1, ending="exited")

    def close(self, ending: str, status: int = -1) -> None:
        self.emit("end", time=host.now(), status=status, ending=ending)
        self._turns.take(self._seal)

    def _seal(self) -> None:
        segment, self._segment = self._segment, None
        if segment:
            segment.seal()
            liveness.note_end(self.trace, self.slot)
        self._let_go()

    def _let_go(self) -> None:
        for descriptor in (self._segment.descriptor if self._segment else None, self._alive):
            if descriptor is not None:
                os.close(descriptor)
        self._segment = self._alive = None

    def abandon(self) -> None:
        self._turns = Turns()
        self._let_go()
