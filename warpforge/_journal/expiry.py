"""The record of what a ring has dropped, by which expiry is told from damage.

The record is written before any file goes. So whoever misses a file, and *then* loads the
record, finds it there. A file that the record names counts as gone, even while it is still there.
"""

import bisect
import dataclasses
import json
import os
import stat
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from warpforge._journal.atomic import write_atomically
from warpforge._journal.layout import TraceFolder

FILE = "expired.json"  # Beside a writer's segments; and in journal/, for writers that are all gone.
_MOST_BYTES = 16 << 20
Row = dict[str, Any]


def joined(ranges: Iterable[Sequence[int]]) -> list[list[int]]:
    """Inclusive ranges in order, with those that touch made one."""
    result: list[list[int]] = []
    for first, last in sorted(map(tuple, ranges)):
        if result and first <= result[-1][1] + 1:
            result[-1][1] = max(result[-1][1], last)
        else:
            result.append([first, last])
    return result


@dataclass
class Expired:
    """Of one writer, `runs` are of segments. Of the whole trace, they are of retired slots."""

    runs: list[list[int]] = field(default_factory=list)  # First and last, as `joined` gives them.
    segments: int = 0
    events: int | None = 0  # None once a segment has gone unread.
    until_ns: int = 0  # When the newest of them ended, since the epoch.
    unexported: dict[str, int] = field(default_factory=dict)  # Segments, for each delivery.
    # By table, rows that what remains still refers to. Their own parts are gone.
    rows: dict[str, list[Row]] = field(default_factory=dict)

    def __contains__(self, number: int) -> bool:
        return self.covers(number, number)

    def covers(self, first: int, last: int) -> bool:
        """A keeper asks this of every segment, and slow spans leave hundreds of runs."""
        place = bisect.bisect_right(self.runs, first, key=lambda run: run[0])
        return place > 0 and last <= self.runs[place - 1][1]

    def touches(self, first: int, last: int) -> bool:
        return any(low <= last and first <= high for low, high in self.runs)

    def unexplained(self, first: int, last: int) -> list[list[int]]:
        """The runs from `first` to `last` that have not expired."""
        found = []
        for low, high in self.runs:
            if first < low and first <= last:
                found.append([first, min(last, low - 1)])
            first = max(first, high + 1)
        return [*found, [first, last]] if first <= last else found

    def add(self, other: "Expired") -> None:
        """Take in the runs and totals of `other`."""
        self.runs = joined(self.runs + other.runs)
        self.segments += other.segments
        self.events = (
            None if self.events is None or other.events is None else self.events + other.events
        )
        self.until_ns = max(self.until_ns, other.until_ns)
        for name, count in other.unexported.items():
            self.unexported[name] = self.unexported.get(name, 0) + count

    def encode(self) -> bytes:
        content = dataclasses.asdict(self)
        return json.dumps(content | {"crc32": _checksum(content)}).encode() + b"\n"


def _checksum(content: Row) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def decode(text: bytes) -> Expired | None:
    """None if it is damaged. Anyone may have written it."""
    try:
        content = json.loads(text)
        if content.pop("crc32") != _checksum(content):
            return None
        found = Expired(**{each.name: content[each.name] for each in dataclasses.fields(Expired)})
        numbers = [found.segments, found.events or 0, found.until_ns, *found.unexported.values()]
        numbers += [n for first, last in found.runs for n in (first, last)]
        is_sound = (
            all(type(number) is int and 0 <= number < 1 << 63 for number in numbers)
            and found.runs == joined(run for run in found.runs if run[0] <= run[1])
            and all(type(row) is dict for rows in found.rows.values() for row in rows)
        )
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return None
    return found if is_sound else None


def path(trace: TraceFolder, slot: int | None) -> str:
    return os.path.join(trace.journal if slot is None else trace.segment_folder(slot), FILE)


def read(trace: TraceFolder, slot: int | None) -> Expired | None:
    """None if the record is there, but damaged."""
    try:
        if not stat.S_ISREG(os.stat(place := path(trace, slot)).st_mode):
            return None
        with open(place, "rb") as file:
            return decode(file.read(_MOST_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        return Expired()
    except OSError:
        return None


def load(trace: TraceFolder, slot: int) -> Expired:
    """A writer's expired segments. Once it is retired, ask `is_retired` instead."""
    return read(trace, slot) or Expired()


def retired(trace: TraceFolder) -> Expired:
    """The writers of which nothing is left. Their slots stay taken, by an empty file or folder."""
    return read(trace, None) or Expired()


def is_retired(trace: TraceFolder, slot: int) -> bool:
    return slot in retired(trace)


def has_gone(trace: TraceFolder, slot: int, first: int, last: int | None = None) -> bool:
    """Whether expiry explains the absence of these segments. Ask after missing them."""
    covered = load(trace, slot).covers(first, first if last is None else last)
    return covered or is_retired(trace, slot)


def save(trace: TraceFolder, slot: int | None, expired: Expired, *, durable: bool = True) -> None:
    write_atomically(path(trace, slot), expired.encode(), durable=durable)


def begin_at(trace: TraceFolder, slot: int, present: Sequence[int]) -> None:
    """For a copy that has only the segments `present`: record all that it lacks below the last."""
    runs = Expired(joined([number, number] for number in present)).unexplained(0, max(present))
    if runs:
        count = sum(last - first + 1 for first, last in runs)
        save(trace, slot, Expired(runs, segments=count, events=None))
