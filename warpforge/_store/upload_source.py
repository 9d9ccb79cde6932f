"""One writer's files as an upload takes them, while a projector and a ring go on changing them."""

import dataclasses
import errno
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from warpforge._journal import expiry
from warpforge._journal.layout import COMPRESSED, RAW, TraceFolder
from warpforge._store import parts
from warpforge._store.manifest import Manifest
from warpforge._store.parts import Part

STEP_BYTES = 8 << 20  # Of parts.
STANDING = ("processes", "devices")  # A writer's rows of these are only ever in its last part.


def part_name(slot: int, part: Part) -> str:
    return parts.part_path("", part.table, slot, part.number).replace(os.sep, "/")


def name_in(trace: TraceFolder, path: str) -> str:
    return os.path.relpath(path, trace.path).replace(os.sep, "/")


def read_own(trace: TraceFolder, name: str) -> bytes:
    """A stranger's trace must not be able to have other files of the user's sent."""
    path = os.path.join(os.path.realpath(trace.path), *name.split("/"))
    if os.path.realpath(path) != path or not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.ELOOP, "only a plain file is uploaded, and no symbolic link", path)
    return Path(path).read_bytes()


@dataclass
class Source:
    """Its methods raise OSError if a file has gone or changed since its manifest was read."""

    trace: TraceFolder
    slot: int
    manifest: Manifest
    expired: expiry.Expired
    in_hand: dict[str, bytes] = dataclasses.field(default_factory=dict)  # They may soon be gone.
    is_step: bool = False  # It stops short of the writer's own manifest.

    @classmethod
    def take(cls, trace: TraceFolder, slot: int) -> "Source":
        for tries_left in reversed(range(5)):
            expired = expiry.load(trace, slot)
            source = cls(trace, slot, manifest := Manifest.load_usable(trace, slot), expired)
            try:
                for part in manifest.parts:
                    if part.number >= manifest.next_part:
                        source.in_hand[part_name(slot, part)] = source.part(part)
                if manifest.checkpoint_sha256:
                    name = name_in(trace, manifest.checkpoint_path(trace.path, slot))
                    source.in_hand[name] = read_own(trace, name)
            except OSError:
                if not tries_left:
                    raise
                continue
            if expired == expiry.load(trace, slot):
                return source
        raise OSError(f"the files of process {slot} keep changing")

    def part(self, part: Part) -> bytes:
        if (name := part_name(self.slot, part)) in self.in_hand:
            return self.in_hand[name]
        if parts.digest(content := read_own(self.trace, name)) != part.sha256:
            raise OSError(f"{name} does not match its hash: run `warpforge rebuild`")
        return content

    def segments(self, first: int) -> dict[str, int]:
        """The sizes of those that are finished: projected into a final part, or compressed."""
        trace, slot = self.trace, self.slot
        if self.is_step:
            return {n: len(each) for n, each in self.in_hand.items() if n.startswith("journal/")}
        found, folder = {}, name_in(trace, trace.segment_folder(slot))
        for number in trace.segments(slot):
            if number >= first and number not in self.expired:
                is_final = number < self.manifest.next_segment
                # The compressed file is made before the raw one is removed.
                for suffix in (COMPRESSED, RAW, COMPRESSED) if is_final else (COMPRESSED,):
                    name = f"{folder}/{number:08d}{suffix}"
                    try:
                        found[name] = os.path.getsize(trace.join(name))
                        break
                    except FileNotFoundError:
                        continue
        now = expiry.load(trace, slot)
        if now.unexplained(first, 1 << 62) != self.expired.unexplained(first, 1 << 62):
            raise OSError(f"the files of process {slot} keep changing")
        return found

    def read(self, name: str) -> bytes:
        return self.in_hand[name] if name in self.in_hand else read_own(self.trace, name)

    def next_step(self, first_segment: int) -> "Source":
        """In a ring, only the oldest of what is unsent, read into memory before it can expire.

        Else an upload that is slower than its ring turns would never get to a manifest.
        """
        whole, size_bytes = self.manifest, 0
        for stretch in whole.stretches:
            if size_bytes >= STEP_BYTES:
                break
            if stretch.last_segment >= first_segment:
                size_bytes += sum(p.size_bytes for p in whole.parts if p.number == stretch.number)
        else:
            return self
        manifest = Manifest(
            next_part=stretch.number,
            next_segment=stretch.first_segment,
            parts=[part for part in whole.parts if part.number < stretch.number],
            stretches=[each for each in whole.stretches if each.number < stretch.number],
            born_ns=whole.born_ns,
            cut_ns=stretch.since_ns,
        )
        step = Source(self.trace, self.slot, manifest, self.expired)
        for name in step.segments(first_segment):
            if int(os.path.basename(name)[:8]) < manifest.next_segment:
                step.in_hand[name] = step.read(name)
        for part in manifest.parts:
            if part.last_segment >= first_segment:
                step.in_hand[part_name(self.slot, part)] = step.part(part)
        for part in whole.parts:
            if part.table in STANDING and part.number >= stretch.number:
                step.stand_in(part, self.part(part))
        step.is_step = True
        return step

    def stand_in(self, part: Part, content: bytes) -> None:
        """Have another part's content as the tail of its table. It is from no segment."""
        tail = part._replace(number=self.manifest.next_part, first_segment=-1, last_segment=-2)
        self.manifest.parts = [*self.manifest.parts, tail]
        self.in_hand[part_name(self.slot, tail)] = content
