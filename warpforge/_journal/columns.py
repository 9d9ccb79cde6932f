"""Events in bulk: one NumPy array for each field."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpforge._schema.events import ENUMS, EVENTS

Array = NDArray[Any]
Texts = list[str | None]
# Unsigned 64-bit fields are read as signed: mixing the two makes NumPy compute in floats.
_NUMPY_CODES = {"B": "u1", "H": "<u2", "I": "<u4", "Q": "<i8", "i": "<i4", "q": "<i8", "d": "<f8"}


@dataclass(frozen=True)
class Columns:
    """Arrays of one length, by name."""

    arrays: dict[str, Array]

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def take(self, rows: Array | slice) -> "Columns":
        if not isinstance(rows, slice) and rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        if isinstance(rows, slice):
            return Columns({name: array[rows] for name, array in self.arrays.items()})
        return Columns({name: array.take(rows) for name, array in self.arrays.items()})

    def with_columns(self, **arrays: Array) -> "Columns":
        return Columns(self.arrays | arrays)

    def followed_by(self, other: "Columns") -> "Columns":
        return Columns({name: np.concatenate([a, other[name]]) for name, a in self.arrays.items()})


def decode(kind: str, payload: bytes | Array, record_size: int) -> Columns:
    """Records as columns. Fields that an older writer did not have read as zero."""
    count = len(payload) // record_size
    arrays: dict[str, Array] = {}
    for item in EVENTS[kind].fields:
        dtype = np.dtype(_NUMPY_CODES[item.code])
        if count and item.offset + dtype.itemsize <= record_size:
            strided = np.ndarray(count, dtype, payload, item.offset, (record_size,))
            arrays[item.name] = strided.copy()
        else:
            arrays[item.name] = np.zeros(count, dtype)
    return Columns(arrays)


@functools.cache
def record_type(kind: str) -> np.dtype[np.void]:
    """An event as it lies in the journal."""
    fields = EVENTS[kind].fields
    return np.dtype(
        {
            "names": [item.name for item in fields],
            "formats": [_NUMPY_CODES[item.code] for item in fields],
            "offsets": [item.offset for item in fields],
            "itemsize": EVENTS[kind].layout.size,
        }
    )


@functools.cache
def no_records(kind: str) -> Columns:
    return decode(kind, b"", 1)


def text_fields(kind: str) -> list[str]:
    return [item.name for item in EVENTS[kind].fields if item.type == "text"]


@dataclass
class Events:
    """Records by kind, and the texts that their text fields index."""

    records: dict[str, Columns] = field(default_factory=dict)
    texts: Texts = field(default_factory=lambda: [None])

    def __getitem__(self, kind: str) -> Columns:
        return self.records[kind] if kind in self.records else no_records(kind)

    def counts(self) -> dict[str, int]:
        return {kind: len(records) for kind, records in self.records.items()}

    def after(self, counts: dict[str, int]) -> "Events":
        """What has been added since there were `counts`."""
        rest = {kind: r.take(slice(counts.get(kind, 0), None)) for kind, r in self.records.items()}
        return Events(rest, self.texts)

    def rows(self, kind: str, rows: slice = slice(None)) -> Iterator[dict[str, Any]]:
        """One dict for each record, with texts and enums spelt out. For the rare kinds."""
        records = self[kind].take(rows)
        for index in range(len(records)):
            row: dict[str, Any] = {}
            for item in EVENTS[kind].fields:
                value = row[item.name] = records[item.name][index].item()
                if item.type == "text":
                    row[item.name] = self.texts[value]
                elif item.type in ENUMS:
                    names = ENUMS[item.type]
                    row[item.name] = (names[value] or None) if value < len(names) else None
            yield row

    def with_texts_from(self, first: int) -> "Events":
        """The same events, for a list of texts in which ours begin at index `first`."""
        return self._reindexed(np.arange(first, first + len(self.texts), dtype="u4"), self.texts)

    def compacted(self) -> "Events":
        """The same events, holding only the texts that they use, each once."""
        used = np.zeros(len(self.texts), bool)
        for kind, records in self.records.items():
            for name in text_fields(kind):
                used[records[name]] = True
        mapping, places = np.zeros(len(self.texts), "u4"), dict[str | None, int]({None: 0})
        for index in np.flatnonzero(used).tolist():
            mapping[index] = places.setdefault(self.texts[index], len(places))
        return self._reindexed(mapping, list(places))

    def _reindexed(self, mapping: Array, texts: Texts) -> "Events":
        mapping[0] = 0
        records = {
            kind: columns.with_columns(**{n: mapping[columns[n]] for n in text_fields(kind)})
            for kind, columns in self.records.items()
        }
        return Events(records, texts)
