"""Reads a segment. Whatever its bytes, the result is right events and a list of what is gone."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from warpforge._errors import WarpForgeError
from warpforge._journal import expiry, frames, packing
from warpforge._journal.columns import Array, Events, Texts, decode, text_fields
from warpforge._journal.layout import COMPRESSED, RAW, TraceFolder
from warpforge._schema.events import EVENTS, EVENTS_BY_ID, FORMAT

_TEXT, _SEAL = EVENTS["text"], EVENTS["seal"]
_MOST_TEXTS = 1 << 22
# Bytes of records, by kind and record size.
Payloads = dict[tuple[int, int], list[Array]]


class Loss(NamedTuple):
    reason: str
    records: int | None
    detail: str


@dataclass
class Segment:
    number: int
    path: str
    payloads: Payloads = field(default_factory=dict)
    events: Events = field(default_factory=Events)
    losses: list[Loss] = field(default_factory=list)

    @property
    def sealed(self) -> bool:
        return any(kind == _SEAL.id and any(map(len, p)) for (kind, _), p in self.payloads.items())

    @property
    def damage(self) -> list[Loss]:
        return [loss for loss in self.losses if loss.reason != "unknown_events"]

    def lose(self, reason: str, records: int | None, what: str) -> None:
        name = "/".join(self.path.split(os.sep)[-3:])
        self.losses.append(Loss(reason, records, f"{name}: {what}"))


def _load(trace: TraceFolder, slot: int, number: int) -> tuple[str, bytes]:
    # A projector makes the compressed file before it removes the raw one.
    for suffix in (RAW, COMPRESSED):
        path = trace.segment(slot, number, suffix)
        try:
            if not stat.S_ISREG(os.stat(path).st_mode):
                return path, b""
            with open(path, "rb") as file:
                return path, file.read()
        except (FileNotFoundError, NotADirectoryError):  # A retired writer has no folder.
            continue
    raise FileNotFoundError(2, "No such file or directory", path)


def _records_of(frame: frames.Frame) -> Array | None:
    if frame.payload is None:
        return None
    if frame.packed:
        return packing.unpack(frame.payload, frame.record_size, frame.length)
    ragged = frame.record_size and frame.length % frame.record_size
    return None if ragged else np.frombuffer(frame.payload, "u1")


def _gather(path: str, data: bytes, number: int) -> Segment:
    segment, seen, gaps = Segment(number, path), set[int](), 0
    for frame in frames.scan(data, number):
        if isinstance(frame, frames.Gap):
            gaps += 1
            what = f"{frame.size} bytes at offset {frame.offset} are no frame"
            segment.lose("damaged_frame", None, what)
        elif frame.sequence not in seen:
            seen.add(frame.sequence)
            records = _records_of(frame)
            if records is not None:
                segment.payloads.setdefault((frame.kind, frame.record_size), []).append(records)
                continue
            count, rest = divmod(frame.length, frame.record_size or 1 << 32)
            kind = EVENTS_BY_ID[frame.kind].name if frame.kind in EVENTS_BY_ID else "unknown"
            what = f"frame {frame.sequence}, of {kind} events, fails its checksum"
            segment.lose("damaged_frame", None if rest or not count else count, what)
    if seen and not gaps and (missing := max(seen) + 1 - len(seen)):
        segment.lose("damaged_frame", None, f"{missing} frames are missing")
    return segment


def _decode_texts(payloads: list[Array]) -> Texts:
    texts: Texts = [None]
    for payload in payloads:
        data, offset = payload.tobytes(), 0
        while offset + _TEXT.layout.size <= len(data):
            index, length = _TEXT.layout.unpack_from(data, offset)
            offset += _TEXT.layout.size + length
            if 0 < index < _MOST_TEXTS and offset <= len(data):
                texts.extend([None] * (index + 1 - len(texts)))
                texts[index] = data[offset - length : offset].decode("utf-8", "backslashreplace")
    return texts


def _decode(segment: Segment) -> None:
    events = segment.events
    events.texts = _decode_texts(segment.payloads.get((_TEXT.id, 0), []))
    for (kind, size), payloads in segment.payloads.items():
        if (kind, size) == (_TEXT.id, 0):
            continue
        if kind not in EVENTS_BY_ID or kind == _TEXT.id or not size:
            count = sum(map(len, payloads)) // size if size else None
            segment.lose("unknown_events", count, f"events of kind {kind} need a later WarpForge")
            continue
        name = EVENTS_BY_ID[kind].name
        payloads[:] = [np.concatenate(payloads)]
        records = decode(name, payloads[0], size)
        for indices in map(records.arrays.__getitem__, text_fields(name)):
            indices[indices >= len(events.texts)] = 0  # Its text was in a damaged frame.
        events.records[name] = events[name].followed_by(records) if len(events[name]) else records
    for version in events["segment"]["format"].tolist():
        if version > FORMAT:
            raise WarpForgeError(
                f"{segment.path} has trace format {version}, and this WarpForge reads up to "
                f"format {FORMAT}: upgrade WarpForge"
            )


def read_finished(trace: TraceFolder, slot: int, number: int, *, last: bool) -> Segment:
    """A segment that nobody is writing to."""
    path, data = _load(trace, slot, number)
    segment = _gather(path, data, number)
    _decode(segment)
    if not segment.sealed:
        # A killed writer leaves its segments unsealed, but at the size that it gave them.
        allocated = segment.events["segment"]["size"].tolist()
        as_left = allocated == [len(data)] or (last and (allocated == [0] or not data))
        if not as_left or path.endswith(COMPRESSED):
            segment.lose("cut_segment", None, f"it ends, unsealed, after {len(data)} bytes")
    return segment


def read_growing(trace: TraceFolder, slot: int, number: int) -> Segment:
    """A segment whose writer is alive. If it proves to be sealed, this is the whole of it.

    Otherwise it is read once for each stage, so that what any event refers to is there too.
    """
    result = Segment(number, "")
    for stage in sorted({event.stage for event in EVENTS.values()}):
        for _ in range(3):  # A read that overlaps a write can look like damage.
            segment = _gather(*_load(trace, slot, number), number)
            if not segment.losses:
                break
        if segment.sealed:
            return read_finished(trace, slot, number, last=False)
        for (kind, size), payloads in segment.payloads.items():
            if kind in EVENTS_BY_ID and EVENTS_BY_ID[kind].stage == stage:
                result.payloads[kind, size] = payloads
        result.path = segment.path
    _decode(result)
    return result


def read_from(trace: TraceFolder, slot: int, first: int, *, alive: bool) -> Iterator[Segment]:
    """A writer's segments in order. If it is alive, the first unsealed one is the last given.

    Those that have expired are left out, also if they go while this reads.
    """
    listed, expired = trace.segments(slot), expiry.load(trace, slot)
    numbers = [number for number in listed if number >= first and number not in expired]
    for number in numbers:
        if alive and number != first:
            skipped = expired.unexplained(first, number - 1)
            if skipped and skipped[0][0] in trace.segments(slot):
                return  # The listing was taken during a rename, and missed a file.
        try:
            if alive:
                segment = read_growing(trace, slot, number)
            else:
                segment = read_finished(trace, slot, number, last=number == numbers[-1])
        except FileNotFoundError:
            if expiry.has_gone(trace, slot, number):
                first = number + 1
                continue
            if alive:  # A spare segment, withdrawn as its writer ended.
                return
            raise
        yield segment
        if alive and not segment.sealed:
            return
        first = number + 1
