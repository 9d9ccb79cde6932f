"""Brings one writer's objects in a bucket up to its files, in an order that readers can rely on.

Segments go first, then parts, and the manifest last. A row can move from the tail part to a later
one, so the old tail is replaced before any later part arrives: no pattern sees a row twice.
"""

import dataclasses
import errno
import itertools
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, wait
from pathlib import Path
from typing import Any

from warpforge._journal import expiry
from warpforge._journal.layout import COMPRESSED, RAW, TraceFolder
from warpforge._schema.tables import PROJECTION
from warpforge._store import parts, upload_gaps
from warpforge._store.bucket import Bucket
from warpforge._store.manifest import Manifest, manifest_path
from warpforge._store.parts import Part
from warpforge._store.upload_claim import Refusal

PART_NAME = re.compile(r"(\w+)/([0-9]{5})-([0-9]{6,8})\.parquet")
_UNKNOWN_SIZE = -1
_STANDING = ("processes", "devices")


def part_name(slot: int, part: Part) -> str:
    return parts.part_path("", part.table, slot, part.number).replace(os.sep, "/")


def manifest_name(slot: int) -> str:
    return f"manifest/{slot:05d}.json"


def name_in(trace: TraceFolder, path: str) -> str:
    return os.path.relpath(path, trace.path).replace(os.sep, "/")


def read_own(trace: TraceFolder, name: str) -> bytes:
    """A stranger's trace must not be able to have other files of the user's sent."""
    path = os.path.join(os.path.realpath(trace.path), *name.split("/"))
    if os.path.realpath(path) != path or not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.ELOOP, "only a plain file is uploaded, and no symbolic link", path)
    return Path(path).read_bytes()


def _encoded(manifest: Manifest) -> bytes:
    with tempfile.TemporaryDirectory(prefix="warpforge-") as root:
        os.mkdir(os.path.join(root, "manifest"))
        manifest.save(root, 0, durable=False)
        return Path(manifest_path(root, 0)).read_bytes()


def _decoded(content: bytes) -> Manifest | None:
    with tempfile.TemporaryDirectory(prefix="warpforge-") as root:
        os.mkdir(os.path.join(root, "manifest"))
        Path(manifest_path(root, 0)).write_bytes(content)
        return Manifest.load(root, 0)


class WriterUpload:
    """`tables()` lists the bucket's parts. `sent(bytes)` is told of each object."""

    def __init__(
        self,
        trace: TraceFolder,
        slot: int,
        bucket: Bucket,
        pool: Executor,
        tables: Callable[[], dict[str, int]],
        sent: Callable[[int], None],
    ) -> None:
        self._trace, self._slot, self._bucket, self._pool = trace, slot, bucket, pool
        self._tables, self._sent = tables, sent
        self._sizes: dict[str, int] = {}  # Of this writer's segments and parts in the bucket.
        self._tail_hashes: dict[str, str] = {}
        self._last_written: bytes | None = None
        self.held = Manifest()  # The bucket's.
        self.has_gaps = False

    def _put(self, name: str, content: bytes) -> None:
        self._sizes[name] = _UNKNOWN_SIZE  # A write that fails may still have been carried out.
        self._bucket.write(name, content)
        self._sizes[name] = len(content)
        self._sent(len(content))

    def _delete(self, name: str) -> None:
        self._bucket.delete(name)
        self._sizes.pop(name, None)

    def _each(self, job: Callable[[Any], None], items: Iterable[Any]) -> None:
        """None is still running when this returns or raises."""
        remaining = iter(items)
        while batch := [self._pool.submit(job, item) for item in itertools.islice(remaining, 8)]:
            for done in wait(batch).done:
                done.result()

    def _commit(self, manifest: Manifest) -> None:
        if (content := _encoded(manifest)) != self._last_written:
            self._bucket.write(manifest_name(self._slot), content)
        self._last_written, self.held = content, manifest

    def _look(self, *, thorough: bool, afresh: bool) -> None:
        """Learn what the bucket has, unless nobody else has touched it since we did."""
        content = self._bucket.read(manifest_name(self._slot))
        if content is not None and content == self._last_written:
            return
        held = (content and _decoded(content)) or Manifest()
        journal = f"journal/{self._slot:05d}"
        sizes = {f"{journal}/{name}": size for name, size in self._bucket.sizes(journal).items()}
        if held.complete and not thorough:
            sizes |= {part_name(self._slot, part): part.size_bytes for part in held.parts}
        elif content is not None or thorough:  # An upload that was cut off leaves unlisted parts.
            prefix = f"/{self._slot:05d}-"
            sizes |= {name: size for name, size in self._tables().items() if prefix in name}
        self._sizes = dict.fromkeys(sizes, _UNKNOWN_SIZE) if afresh else sizes
        self._last_written, self.held, self._tail_hashes = content, held, {}
        if content is None:  # So where there is no manifest, there are no parts to look for.
            self._commit(held)

    def _checked(self, part: Part) -> bytes:
        content = read_own(self._trace, name := part_name(self._slot, part))
        if parts.digest(content) != part.sha256:
            raise OSError(f"{name} does not match its hash: run `warpforge rebuild`")
        return content

    def _local(self) -> tuple[Manifest, expiry.Expired, dict[str, bytes]]:
        """With the content of the files that the projector will soon replace."""
        trace, slot = self._trace, self._slot
        for tries_left in reversed(range(5)):
            expired, local = expiry.load(trace, slot), Manifest.load_usable(trace, slot)
            tail = (part for part in local.parts if part.number >= local.next_part)
            try:
                fleeting = {part_name(slot, part): self._checked(part) for part in tail}
                if local.checkpoint_sha256:
                    name = name_in(trace, local.checkpoint_path(trace.path, slot))
                    fleeting[name] = read_own(trace, name)
            except OSError:
                if not tries_left:
                    raise
                continue
            if expired == expiry.load(trace, slot):
                return local, expired, fleeting
        raise OSError(f"the files of process {slot} keep changing")

    def _send_segments(self, local: Manifest, expired: expiry.Expired) -> None:
        """Those that are finished: the projector has taken them in, or compressed them."""
        trace, slot = self._trace, self._slot
        folder = name_in(trace, trace.segment_folder(slot))

        def send(number: int) -> None:
            stem = f"{folder}/{number:08d}"
            for suffix in (COMPRESSED, RAW, COMPRESSED)[: 3 if number < local.next_segment else 1]:
                try:
                    if self._sizes.get(stem + suffix) != os.path.getsize(trace.join(stem + suffix)):
                        self._put(stem + suffix, read_own(trace, stem + suffix))
                except FileNotFoundError:
                    continue
                if suffix == COMPRESSED and stem + RAW in self._sizes:
                    self._delete(stem + RAW)
                return
            if number < local.next_segment:
                raise OSError(f"{stem} has gone")

        is_settled = not local.complete and not trace.is_replaced(slot)
        first = self.held.next_segment if is_settled else 0
        self._each(send, (n for n in trace.segments(slot) if n >= first and n not in expired))

    def _parts_there(self) -> dict[str, int]:
        """With their numbers."""
        return {name: int(found[3]) for name in self._sizes if (found := PART_NAME.fullmatch(name))}

    def _only_in_bucket(self, local: Manifest, expired: expiry.Expired) -> list[Part]:
        """What a ring has dropped since it was sent. Parts that are out of date are withdrawn."""
        held, slot, ours = self.held, self._slot, {*local.parts}
        others = [part for part in held.final_parts() if part not in ours]
        kept = [part for part in others if expired.touches(part.first_segment, part.last_segment)]
        is_stale = len(kept) < len(others) or held.projection != PROJECTION
        is_taken = {part_name(slot, p) for p in kept} & {part_name(slot, p) for p in ours}
        if is_taken or (is_stale and expired.runs and (kept or held.projection != PROJECTION)):
            raise Refusal(
                f"process {slot} has been projected again, and only {self._bucket.url} still has "
                "its expired parts, so it is left as it is: name a new path"
            )
        if is_stale:  # Until the new parts are there, WarpForge reads the segments.
            first = min((part.number for part in others), default=0)
            sound = [part for part in held.parts if part.number < first]
            self._commit(Manifest(next_part=first, parts=sound))
            self._each(self._delete, [n for n, at in self._parts_there().items() if at >= first])
        return kept

    def _carried(self, local: Manifest, fleeting: dict[str, bytes]) -> list[Part]:
        """A busy writer is often between two tails. Its row in `processes` must not go missing."""
        carried = []
        for part in () if local.complete else self.held.parts:
            is_absent = all(other.table != part.table for other in local.parts)
            if part.table in _STANDING and part.number == self.held.next_part and is_absent:
                content = self._bucket.read(part_name(self._slot, part))
                if content and parts.digest(content) == part.sha256:
                    carried.append(part._replace(number=local.next_part))
                    fleeting[part_name(self._slot, carried[-1])] = content
        return carried

    def _send_parts(self, new: list[Part], kept: list[Part], fleeting: dict[str, bytes]) -> None:
        there, settled = self._parts_there(), {*self.held.final_parts()}
        last = max(there.values(), default=-1)  # No lower number can be a tail.

        def is_there(part: Part) -> bool:
            name = part_name(self._slot, part)
            is_same = self._tail_hashes.get(name) == part.sha256
            is_sure = part in settled or part.number < last or is_same
            return is_sure and self._sizes.get(name) == part.size_bytes

        def send(part: Part) -> None:
            name = part_name(self._slot, part)
            self._tail_hashes.pop(name, None)
            self._put(name, fleeting.get(name) or self._checked(part))
            if name in fleeting:
                self._tail_hashes[name] = part.sha256

        needed = [part for part in new if not is_there(part)]
        self._each(self._delete, there.keys() - {part_name(self._slot, p) for p in new + kept})
        self._each(send, (part for part in needed if part.number <= last))
        self._each(send, (part for part in needed if part.number > last))

    def _record(self, unsent: expiry.Expired | None) -> list[list[int]]:
        """Gives the segments that the bucket will never have."""
        if unsent is None:
            return self.held.expired
        name = name_in(self._trace, expiry.path(self._trace, self._slot))
        upload_gaps.store(self._bucket, self._slot, name, unsent)
        self.has_gaps |= upload_gaps.DELIVERY in unsent.unexported
        return unsent.runs

    def send(self, *, thorough: bool = False, afresh: bool = False) -> None:
        """OSError if the folder cannot be read, or has changed meanwhile.

        With `thorough`, the bucket's manifest is not taken at its word. `afresh` sends all again.
        """
        trace, slot = self._trace, self._slot
        local, expired, fleeting = self._local()
        if not local.parts and not local.next_part:
            return
        self._look(thorough=thorough, afresh=afresh)
        is_behind = local.next_segment < self.held.next_segment and not trace.is_replaced(slot)
        if is_behind and local.complete:
            raise Refusal(f"{self._bucket.url} has more of process {slot} than this copy has")
        if is_behind or (self.held.complete and not local.complete):
            return  # It is being projected again.
        before, kept = self.held, self._only_in_bucket(local, expired)
        self._send_segments(local, expired)
        new = local.parts + self._carried(local, fleeting)
        self._send_parts(new, kept, fleeting)
        lost = self._record(upload_gaps.unsent(self.held, expired))
        old_checkpoint, checkpoint = (
            name_in(trace, each.checkpoint_path(trace.path, slot)) for each in (before, local)
        )
        if checkpoint in fleeting and local.checkpoint_sha256 != before.checkpoint_sha256:
            self._bucket.write(checkpoint, fleeting[checkpoint])
        in_order = sorted(kept + new, key=lambda part: part.number)
        self._commit(dataclasses.replace(local, parts=in_order, expired=lost))
        if before.checkpoint_sha256 and old_checkpoint != checkpoint:
            self._bucket.delete(old_checkpoint)

    def close_retired(self) -> None:
        """The ring has dropped all of this writer. What the bucket lacks of it is lost."""
        self._look(thorough=False, afresh=False)
        held = self.held
        if held.complete or held.projection != PROJECTION:
            return
        stems = (os.path.basename(name)[:8] for name in self._sizes if name.startswith("journal/"))
        last = max([held.next_segment, *map(int, filter(str.isdecimal, stems))])
        final, retired = held.final_parts(), expiry.retired(self._trace)
        self._send_parts([], final, {})
        lost = self._record(upload_gaps.unsent_end(held, self._slot, last, retired))
        self.has_gaps |= upload_gaps.DELIVERY in retired.unexported
        ended = Manifest(complete=True, next_part=held.next_part, parts=final, expired=lost)
        self._commit(dataclasses.replace(ended, next_segment=last + 1))
