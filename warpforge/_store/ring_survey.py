"""Measures a trace's folder, and divides it into the units in which a ring drops it."""

import contextlib
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from warpforge._journal.expiry import Expired
from warpforge._journal.layout import COMPRESSED, RAW, TraceFolder
from warpforge._schema.tables import TABLES
from warpforge._store.manifest import Manifest
from warpforge._store.part_files import PART_NAME

_SEGMENT = re.compile(r"([0-9]{8})\.wf[jz]")
_OF_PROJECTOR = re.compile(r"([0-9]{5})(\.json|\.lease|-[0-9]+\.npz)")
_DRAFT = re.compile(r"\..+\.[0-9a-f]{8}\.tmp")
_UNSEALED = 3  # A live writer's last segments: one to be sealed, the current one, and a spare.


class File(NamedTuple):
    path: str
    size_bytes: int
    changed_ns: int
    inode: int


@dataclass
class WriterFiles:
    segments: defaultdict[int, list[File]] = field(default_factory=lambda: defaultdict(list))
    parts: defaultdict[int, list[File]] = field(default_factory=lambda: defaultdict(list))
    others: list[File] = field(default_factory=list)
    manifest: File | None = None
    folder: File | None = None


@dataclass
class Unit:
    """Segments, and the parts that were made from them."""

    slot: int
    first_segment: int
    last_segment: int
    start_ns: int
    end_ns: int
    events: int | None  # None if they have not been read.
    segments: list[int]
    files: list[File]
    is_projected: bool = False
    is_last: bool = False  # With it, all of its writer goes.

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes for file in self.files)

    def absorb(self, later: "Unit") -> None:
        self.last_segment = max(self.last_segment, later.last_segment)
        self.end_ns = max(self.end_ns, later.end_ns)
        self.events = (
            None if self.events is None or later.events is None else self.events + later.events
        )
        self.segments += later.segments
        self.files += later.files


class Survey:
    """Every file counts, at its length or at the room that it takes, whichever is more."""

    def __init__(self, trace: TraceFolder, before: "Survey | None" = None) -> None:
        self.size_bytes = self.raw_bytes = 0
        self.writers: defaultdict[int, WriterFiles] = defaultdict(WriterFiles)
        self.drafts: list[File] = []
        self._trace = trace
        self._known = before._settled if before else {}
        self._settled: dict[str, File] = {}  # Compressed segments, which never change.
        self.size_bytes += _measured(trace.path, os.stat(trace.path)).size_bytes
        self._walk(trace.path, ())
        self._known = {}
        self.newest = {slot: max(f.segments) for slot, f in self.writers.items() if f.segments}

    def written_since(self, before: "Survey") -> int:
        """About how many raw bytes writers have added, though they may be compressed by now."""
        total = 0
        for slot, files in self.writers.items():
            if files.segments and slot in before.newest:
                latest = (files.segments.get(self.newest[slot] - n, ()) for n in range(_UNSEALED))
                size_bytes = max(file.size_bytes for found in latest for file in found)
                total += max(self.newest[slot] - before.newest[slot], 0) * size_bytes
        return total

    def _walk(self, folder: str, place: tuple[str, ...]) -> None:
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError:
            return
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if place == ("journal",) and not is_folder and entry.name.isdigit():
                continue  # The empty file of a retired writer.
            file = self._known.get(entry.path)
            if file is None or file.inode != entry.inode():
                try:
                    file = _measured(entry.path, entry.stat(follow_symlinks=False))
                except OSError:
                    continue
            if entry.name.endswith(COMPRESSED):
                self._settled[entry.path] = file
            self.size_bytes += file.size_bytes
            self.raw_bytes += file.size_bytes * entry.name.endswith(RAW)
            self._sort(file, place, entry.name, is_folder=is_folder)
            if is_folder and len(place) < 32:
                self._walk(entry.path, (*place, entry.name))

    def _sort(self, file: File, place: tuple[str, ...], name: str, *, is_folder: bool) -> None:
        top = place[0] if place else ""
        if top not in ("journal", "manifest") and top not in TABLES:
            return
        if is_folder:
            if place == ("journal",) and re.fullmatch(r"[0-9]{5}", name):
                self.writers[int(name)].folder = file
        elif _DRAFT.fullmatch(name):
            self.drafts.append(file)
        elif top == "journal" and len(place) == 2 and re.fullmatch(r"[0-9]{5}", place[1]):
            writer, found = self.writers[int(place[1])], _SEGMENT.fullmatch(name)
            (writer.segments[int(found[1])] if found else writer.others).append(file)
        elif place == ("manifest",) and (found := _OF_PROJECTOR.fullmatch(name)):
            writer = self.writers[int(found[1])]
            writer.others.append(file)
            if found[2] == ".json":
                writer.manifest = file
        elif len(place) == 1 and top in TABLES and (found := PART_NAME.fullmatch(name)):
            self.writers[int(found[1])].parts[int(found[2])].append(file)


def _measured(path: str, status: os.stat_result) -> File:
    size_bytes = max(status.st_size, getattr(status, "st_blocks", 0) * 512)
    return File(path, size_bytes, status.st_mtime_ns, status.st_ino)


def size_bytes(trace: TraceFolder) -> int:
    """What counts against `--max-size`. 0 if the folder is gone."""
    with contextlib.suppress(OSError):
        return Survey(trace).size_bytes
    return 0


def units_of(
    slot: int,
    files: WriterFiles,
    manifest: Manifest,
    expired: Expired,
    *,
    alive: bool,
    skew_ns: int,
) -> list[Unit]:
    """What a writer can drop, oldest first. `skew_ns` makes a file's time a journal's."""
    numbers = sorted((number for number in files.segments if number not in expired), reverse=True)
    newest, unsealed = numbers[:1], numbers[:_UNSEALED]
    units = []

    def add_unprojected(below: int) -> None:
        while numbers and numbers[-1] < below:
            found = files.segments[number := numbers.pop()]
            time_ns = max(file.changed_ns for file in found) + skew_ns
            if not alive or number not in unsealed:
                units.append(Unit(slot, number, number, time_ns, time_ns, None, [number], [*found]))

    for stretch in manifest.stretches:
        first, last = stretch.first_segment, stretch.last_segment
        if first <= last and expired.covers(first, last):
            continue
        add_unprojected(first)
        unit = Unit(slot, first, last, stretch.start_ns, stretch.end_ns, stretch.events, [], [])
        unit.files += files.parts.get(stretch.number, [])
        unit.is_projected = True
        while numbers and numbers[-1] <= last:
            unit.segments.append(numbers.pop())
            unit.files += files.segments[unit.segments[-1]]
        if not alive or (newest and last < newest[0]):
            units.append(unit)
    add_unprojected(1 << 62)
    if alive or not newest:
        return units
    # The very last segment may be a spare, which does not say whose it is.
    while len(units) > 1 and len(units[-1].segments) < 2:
        later = units.pop()
        units[-1].absorb(later)
    units[-1].is_last = True
    units[-1].files += [*files.others, *filter(None, [files.folder])]
    return units
