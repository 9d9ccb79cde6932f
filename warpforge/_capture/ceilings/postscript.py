"""Adds events to a trace as one more segment of a writer that has ended.

A writer of their own would be one more process in every report. The segment holds no time, so the
process that it joins lasts no longer than it did.
"""

import os
from collections.abc import Sequence

from warpforge._errors import WarpForgeError
from warpforge._journal import frames, liveness, locks
from warpforge._journal.atomic import write_atomically
from warpforge._journal.host import now
from warpforge._journal.layout import COMPRESSED, RAW, TraceFolder
from warpforge._journal.writer import Value, field_values
from warpforge._schema.events import EVENTS


def _is_sealed(trace: TraceFolder, slot: int, number: int) -> bool:
    for suffix in (RAW, COMPRESSED):  # In the order in which a projector replaces them.
        if os.path.isfile(path := trace.segment(slot, number, suffix)):
            try:
                with open(path, "rb") as file:
                    found = frames.scan(file.read(), number)
            except FileNotFoundError:
                continue
            seal = EVENTS["seal"].id
            return any(isinstance(f, frames.Frame) and f.kind == seal and f.length for f in found)
    return False


def ended_writer(trace: TraceFolder) -> int | None:
    """The shortest, as it is projected again. An unsealed segment would look cut, if not last."""
    segments = {slot: trace.segments(slot) for slot in trace.slots()}
    for slot in sorted(filter(segments.get, segments), key=lambda slot: len(segments[slot])):
        if os.path.islink(trace.writer(slot)) or trace.is_alive(slot):
            continue
        if liveness.is_tended_elsewhere(trace, slot):
            continue
        if _is_sealed(trace, slot, trace.segments(slot)[-1]):
            return slot
    return None


def _segment(number: int, kind: str, rows: Sequence[dict[str, Value]]) -> bytes:
    event, text, seal = EVENTS[kind], EVENTS["text"], EVENTS["seal"]
    indices: dict[bytes, int] = {}
    records = b""
    for row in rows:
        numbers, texts = field_values(event, row)
        interned = (indices.setdefault(t, len(indices) + 1) if t else 0 for t in texts)
        pairs = zip(event.fields, numbers, strict=True)
        records += event.layout.pack(*(next(interned) if f.type == "text" else n for f, n in pairs))
    contents = (
        (text.id, 0, b"".join(text.layout.pack(i, len(t)) + t for t, i in indices.items())),
        (event.id, event.layout.size, records),
        (seal.id, seal.layout.size, seal.layout.pack(*field_values(seal, {"time": now()})[0])),
    )
    return b"".join(
        frames.encode(identity, size, number, sequence, payload)
        for sequence, (identity, size, payload) in enumerate(contents)
    )


def append(trace: TraceFolder, slot: int, kind: str, rows: Sequence[dict[str, Value]]) -> None:
    """The segment appears whole or not at all."""
    lock = locks.acquire(os.path.join(trace.journal, "postscript"), wait_s=2)
    if lock is None:
        raise WarpForgeError("another process is adding to the trace")
    try:
        number = trace.segments(slot)[-1] + 1
        write_atomically(trace.segment(slot, number, RAW), _segment(number, kind, rows))
    finally:
        os.close(lock)
