"""Reads only what has been added to a growing segment, for readers that look often."""

import os
import stat
import struct
import zlib
from dataclasses import dataclass
from typing import BinaryIO

from warpforge._journal import frames, reader
from warpforge._journal.columns import Events, Texts, decode, text_fields
from warpforge._journal.layout import RAW, TraceFolder
from warpforge._schema.events import EVENTS, EVENTS_BY_ID

_HEADER = struct.Struct("<4sHHIIIIII")
_SUMMED_BYTES = 20
_TEXT = EVENTS["text"]
_STAGES = sorted({event.stage for event in EVENTS.values()})
_MOST_TEXTS = 1 << 22


@dataclass
class _OpenFrame:
    offset: int
    record_size: int
    capacity: int
    crc: int  # Of the bytes that have been taken.
    taken: int = 0


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


class Tail:
    """Of one segment. Every event is given once, and after whatever it refers to."""

    def __init__(self, trace: TraceFolder, slot: int, number: int) -> None:
        self._trace, self._slot, self.number = trace, slot, number
        self._next_frame = 0
        self._frames: dict[int, list[_OpenFrame]] = {}
        self._texts: Texts = [None]
        self._counts: dict[str, int] = {}

    def more(self) -> Events | None:
        """What is new. None if the segment is no longer a raw file, and `rest` has to be asked."""
        path = self._trace.segment(self._slot, self.number, RAW)
        payloads: dict[int, list[tuple[int, bytes]]] = {}
        try:
            if not stat.S_ISREG(os.stat(path).st_mode):
                return None
            # Opening it anew is what makes NFS look for another host's writes.
            with open(path, "rb", buffering=0) as file:
                for stage in _STAGES:
                    self._find_frames(file)
                    for kind in self._frames:
                        if EVENTS_BY_ID[kind].stage == stage:
                            payloads[kind] = self._take(file, self._frames[kind])
        except FileNotFoundError:
            return None
        return self._decoded(payloads)

    def rest(self, *, last: bool) -> reader.Segment:
        """The segment, once nobody writes to it, less the events that `more` has given."""
        segment = reader.read_finished(self._trace, self._slot, self.number, last=last)
        segment.events = segment.events.after(self._counts)
        return segment

    def _find_frames(self, file: BinaryIO) -> None:
        file_size = os.fstat(file.fileno()).st_size
        while len(header := _read(file, self._next_frame, _HEADER.size)) == _HEADER.size:
            magic, kind, size, number, _, capacity, crc, _, _ = _HEADER.unpack(header)
            after = self._next_frame + _HEADER.size + capacity
            is_sound = magic == frames.PLAIN_MAGIC and crc == zlib.crc32(header[:_SUMMED_BYTES])
            if not is_sound or number != self.number or after > file_size:
                return
            if kind in EVENTS_BY_ID and (kind == _TEXT.id) == (size == 0):
                frame = _OpenFrame(self._next_frame, size, capacity, crc)
                self._frames.setdefault(kind, []).append(frame)
            self._next_frame = after

    @staticmethod
    def _take(file: BinaryIO, open_frames: list[_OpenFrame]) -> list[tuple[int, bytes]]:
        """Only a kind's last frame can still grow, so the others are dropped once they are read."""
        found, done = [], 0
        for done, frame in enumerate(open_frames):  # noqa: B007 - it is wanted after the loop
            header = _read(file, frame.offset, _HEADER.size)
            length, crc = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))[-2:]
            if not frame.taken <= length <= frame.capacity or length % (frame.record_size or 1):
                break
            if length > frame.taken:
                data = _read(file, frame.offset + _HEADER.size + frame.taken, length - frame.taken)
                if zlib.crc32(data, frame.crc) != crc:
                    break  # The read overlapped a write, or not every page has come yet.
                frame.taken, frame.crc = length, crc
                found.append((frame.record_size, data))
        del open_frames[:done]
        return found

    def _add_texts(self, data: bytes) -> None:
        offset = 0
        while offset + _TEXT.layout.size <= len(data):
            index, length = _TEXT.layout.unpack_from(data, offset)
            offset += _TEXT.layout.size + length
            if 0 < index < _MOST_TEXTS and offset <= len(data):
                self._texts.extend([None] * (index + 1 - len(self._texts)))
                text = data[offset - length : offset]
                self._texts[index] = text.decode("utf-8", "backslashreplace")

    def _decoded(self, payloads: dict[int, list[tuple[int, bytes]]]) -> Events:
        for _, data in payloads.pop(_TEXT.id, []):
            self._add_texts(data)
        events = Events(texts=self._texts)
        for kind, pieces in payloads.items():
            if pieces:
                name, size = EVENTS_BY_ID[kind].name, pieces[0][0]
                records = decode(name, b"".join(data for s, data in pieces if s == size), size)
                for indices in map(records.arrays.__getitem__, text_fields(name)):
                    indices[indices >= len(self._texts)] = 0
                events.records[name] = records
                self._counts[name] = self._counts.get(name, 0) + len(records)
        return events
