"""What has been projected from one writer: its parts, their hashes and their source segments."""

import contextlib
import dataclasses
import json
import os
import re
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warpforge._journal import expiry
from warpforge._journal.atomic import write_atomically
from warpforge._journal.layout import RAW, TraceFolder, list_folder
from warpforge._schema.tables import PROJECTION, TABLES
from warpforge._store.part_files import Part, digest, part_path


def manifest_path(root: str, slot: int, suffix: str = ".json") -> str:
    return os.path.join(root, "manifest", f"{slot:05d}{suffix}")


def known_slots(trace: TraceFolder) -> list[int]:
    """Every writer that has segments, a manifest or parts, and is not retired."""
    names = (name for folder in ("manifest", *TABLES) for name in list_folder(trace.join(folder)))
    matches = (re.fullmatch(r"([0-9]{5})(\.json|-[0-9]{6,8}\.parquet)", name) for name in names)
    projected = {int(match[1]) for match in matches if match}
    found = projected | {slot for slot in trace.slots() if trace.segments(slot)}
    retired = expiry.retired(trace)
    return sorted(slot for slot in found if slot not in retired)


def raw_tail_crc(trace: TraceFolder, slot: int) -> int:
    """Tells whether the last segments have changed, as when a live trace is copied again."""
    crc = 0
    for number in trace.segments(slot)[-3:]:
        path = trace.segment(slot, number, RAW)
        if os.path.isfile(path):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                crc = zlib.crc32(file.read(), crc)
    return crc


def _checksum(content: dict[str, Any]) -> str:
    return digest(json.dumps(content, sort_keys=True).encode())


class Stretch(NamedTuple):
    """What the final parts of one number were made from. A ring drops them and that together."""

    number: int
    first_segment: int
    last_segment: int  # Below the first, if the parts hold only what the writer left unsettled.
    start_ns: int
    end_ns: int
    events: int
    # The time for which they answer. It begins where that of the parts before them ends.
    since_ns: int
    until_ns: int


@dataclass
class Manifest:
    """Parts numbered below `next_part` are final. Part `next_part` is the replaceable tail."""

    projection: int = PROJECTION
    complete: bool = False  # The writer has ended, and all of it is projected.
    next_part: int = 0
    next_segment: int = 0  # The first one that is in no final part.
    events: int = 0
    damaged: bool = False  # Some of the journal could not be read.
    raw_tail_crc: int = 0
    checkpoint_sha256: str = ""
    parts: list[Part] = field(default_factory=list)
    gaps: list[list[int]] = field(default_factory=list)  # Runs of absent segments: first, last.
    expired: list[list[int]] = field(
        default_factory=list
    )  # Those that a ring is known to have dropped.
    # The rest are kept only in a ring.
    stretches: list[Stretch] = field(default_factory=list)
    born_ns: int = 0  # When the first stretch began.
    cut_ns: int = 0  # Where the windows of the final parts end.
    slow: list[list[int]] = field(default_factory=list)  # When it had slow spans: start, end.
    tail_slow: list[list[int]] = field(default_factory=list)  # What the tail adds to those.

    def all_slow(self) -> list[list[int]]:
        return self.slow + self.tail_slow

    def holes(self) -> list[tuple[int, int]]:
        """The times, from and to, of the stretches that it no longer has."""
        ends = [self.born_ns, *(each.until_ns for each in self.stretches)]
        starts = [*(each.since_ns for each in self.stretches), self.cut_ns]
        return [(end, start) for end, start in zip(ends, starts, strict=True) if 0 < end < start]

    def without(self, expired: expiry.Expired) -> "Manifest":
        """With no final part whose segments have all expired."""
        if not expired.runs:
            return self

        def remains(each: Part | Stretch) -> bool:
            first, last = each.first_segment, each.last_segment
            return each.number >= self.next_part or first > last or not expired.covers(first, last)

        return dataclasses.replace(
            self,
            parts=list(filter(remains, self.parts)),
            stretches=list(filter(remains, self.stretches)),
            expired=expired.runs,
        )

    def final_parts(self) -> list[Part]:
        return [part for part in self.parts if part.number < self.next_part]

    def checkpoint_path(self, root: str, slot: int) -> str:
        return manifest_path(root, slot, f"-{self.next_part:06d}.npz")

    def save(self, root: str, slot: int, *, durable: bool) -> None:
        content = vars(self) | {"parts": [part._asdict() for part in self.parts]}
        text = json.dumps(content | {"sha256": _checksum(content)})
        write_atomically(manifest_path(root, slot), text.encode(), durable=durable)

    @classmethod
    def load(cls, root: str, slot: int) -> "Manifest | None":
        """None if it is missing or damaged."""
        try:
            with open(manifest_path(root, slot), "rb") as file:
                content = json.load(file)
            if content.pop("sha256") != _checksum(content):
                return None
            if content["projection"] != PROJECTION:
                return cls(projection=content["projection"], events=int(content["events"]))
            manifest = cls(**content | {"parts": [Part(**part) for part in content["parts"]]})
            manifest.stretches = [Stretch(*each) for each in manifest.stretches]
            times = [time for start, end in manifest.all_slow() for time in (start, end)]
        except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None
        # Paths are made from these, so they are not taken on trust.
        numbers = [
            manifest.next_part,
            manifest.next_segment,
            manifest.events,
            manifest.born_ns,
            manifest.cut_ns,
            *times,
            *(n for p in manifest.parts for n in (p.number, p.first_segment, p.last_segment)),
            *(number for stretch in manifest.stretches for number in stretch),
        ]
        sound = all(type(number) is int for number in numbers)
        return manifest if sound and all(p.table in [*TABLES] for p in manifest.parts) else None

    @classmethod
    def load_usable(cls, trace: TraceFolder, slot: int) -> "Manifest":
        """The stored manifest if the files bear it out, and else an empty one."""
        manifest = cls.load(trace.path, slot)
        if manifest is None or manifest.projection != PROJECTION:
            return cls()
        if manifest.complete and (
            max(trace.segments(slot), default=-1) >= manifest.next_segment
            or raw_tail_crc(trace, slot) not in (0, manifest.raw_tail_crc)
        ):
            return cls()  # It was a copy of a live trace, and more has been copied since.
        absent = []
        for part in manifest.final_parts():
            with contextlib.suppress(OSError):
                path = part_path(trace.path, part.table, slot, part.number)
                if os.path.getsize(path) == part.size_bytes:
                    continue
            absent.append(part)
        manifest = manifest.without(expiry.load(trace, slot))  # Only now, as it may have grown.
        return manifest if set(absent).isdisjoint(manifest.parts) else cls()
