"""Copies a writer's segments into another trace, in which its devices have other keys.

A journal's other ids are the writer's own, and get their slot only in the tables. Records are
changed as bytes, so that fields and kinds of a later version come through.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from warpforge._journal.columns import Array
from warpforge._journal.compress import compress
from warpforge._journal.layout import RAW, TraceFolder
from warpforge._journal.reader import Segment
from warpforge._journal.writer import Value, encode_text, field_values
from warpforge._schema.events import EVENTS

RUN_FACT = "run_writer_id"
_WITH_DEVICE = [e.name for e in EVENTS.values() if any(f.name == "device" for f in e.fields)]
_NO_DEVICE = 0xFFFFFFFF
_TEXT = EVENTS["text"]


@dataclass
class Devices:
    """The devices of the new trace. Each is known by its UUID, or else by where it came from."""

    keys: dict[object, int] = field(default_factory=dict)
    owners: dict[object, int] = field(default_factory=dict)  # The writer that gives each row.

    def key(self, identity: object) -> int:
        return self.keys.setdefault(identity, len(self.keys))

    def is_first(self, row: object, slot: int) -> bool:
        return self.owners.setdefault(row, slot) == slot


def _records(segment: Segment, kind: str) -> list[Array]:
    """A row of bytes for each record. To change them is to change the segment."""
    found = []
    for (identity, size), payloads in segment.payloads.items():
        if identity == EVENTS[kind].id and size:
            payloads[:] = [np.concatenate(payloads)]
            found.append(payloads[0].reshape(-1, size))
    return found


def _field(records: Array, kind: str, name: str, dtype: str = "<u4") -> Array:
    """Empty where the records are too old to have it."""
    offset = next(item.offset for item in EVENTS[kind].fields if item.name == name)
    if offset + np.dtype(dtype).itemsize > records.shape[1] or not len(records):
        return np.zeros(0, dtype)
    return np.ndarray(len(records), dtype, records, offset, records.strides[:1])


def _add_text(segment: Segment, text: bytes) -> int:
    segment.events.texts.append(None)
    index = len(segment.events.texts) - 1
    payload = np.frombuffer(_TEXT.layout.pack(index, len(text)) + text, "u1")
    segment.payloads.setdefault((_TEXT.id, 0), []).append(payload)
    return index


def _add_event(segment: Segment, kind: str, **fields: Value) -> None:
    event = EVENTS[kind]
    numbers, texts = field_values(event, fields)
    indices = (_add_text(segment, text) if text else 0 for text in texts)
    pairs = zip(event.fields, numbers, strict=True)
    record = event.layout.pack(*(next(indices) if f.type == "text" else n for f, n in pairs))
    segment.payloads.setdefault((event.id, len(record)), []).append(np.frombuffer(record, "u1"))


def _forget_lost_texts(segment: Segment) -> None:
    """Or an index whose text was in a damaged frame could come to name one that is added."""
    for event in EVENTS.values():
        for records in _records(segment, event.name):
            for name in (item.name for item in event.fields if item.type == "text"):
                indices = _field(records, event.name, name)
                indices[indices >= len(segment.events.texts)] = 0


class Transplant:
    """Of one writer, to `slot` of `trace`. `key_of` gives a device's new key for its old one."""

    def __init__(
        self,
        trace: TraceFolder,
        slot: int,
        devices: Devices,
        key_of: Callable[[int], int],
        run_writer_id: str | None,
    ) -> None:
        self._trace, self._slot, self._devices, self._key_of = trace, slot, devices, key_of
        self._run_writer_id = run_writer_id

    def _change_keys(self, segment: Segment) -> None:
        for kind in _WITH_DEVICE:
            for records in _records(segment, kind):
                keys = _field(records, kind, "device")
                old, places = np.unique(keys, return_inverse=True)
                new = [key if key == _NO_DEVICE else self._key_of(key) for key in old.tolist()]
                keys[:] = np.array(new, "u4")[places]

    def _drop_repeats(self, segment: Segment) -> None:
        """Two traces that used one device each have its row, and may each have its ceilings."""
        for records in _records(segment, "device"):
            keys = _field(records, "device", "device")
            claimed = _field(records, "device", "claimed", "u1")
            for at in np.flatnonzero(claimed).tolist():
                claimed[at] = self._devices.is_first(int(keys[at]), self._slot)
        for records in _records(segment, "ceiling"):
            texts = dict(enumerate(segment.events.texts))
            columns = (_field(records, "ceiling", n).tolist() for n in ("device", "name", "origin"))
            kept = [
                self._devices.is_first((key, texts.get(name), texts.get(origin)), self._slot)
                for key, name, origin in zip(*columns, strict=False)
            ]
            if not all(kept):
                segment.payloads[EVENTS["ceiling"].id, records.shape[1]] = [records[kept].ravel()]

    def _name_the_run(self, segment: Segment) -> None:
        """OTLP ids depend on which process was a trace's first."""
        texts = segment.events.texts
        for records in _records(segment, "process") if self._run_writer_id else ():
            indices = _field(records, "process", "facts")
            for at, index in enumerate(indices.tolist()):
                facts = texts[index] or ""
                if f"\0{RUN_FACT}=" not in f"\0{facts}":
                    named = f"{RUN_FACT}={self._run_writer_id}\0{facts}"
                    indices[at] = _add_text(segment, encode_text(named))

    def write(self, segment: Segment, *, is_cut_off: bool) -> None:
        """Takes the segment apart. With `is_cut_off`, it is the last so far of a live writer."""
        if damage := segment.damage:
            _forget_lost_texts(segment)
        self._change_keys(segment)
        self._drop_repeats(segment)
        self._name_the_run(segment)
        for loss in damage:
            count = -1 if loss.records is None else loss.records
            detail = f"before the merge, {loss.detail}"
            _add_event(segment, "loss", count=count, reason=loss.reason, detail=detail)
        if is_cut_off and not len(segment.events["end"]):
            _add_event(segment, "end", status=-1, ending="stopped")
        path = self._trace.segment(self._slot, segment.number, RAW)
        compress(Segment(segment.number, path, segment.payloads))
