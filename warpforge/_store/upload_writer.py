"""Brings one writer's objects in a bucket up to its files, in an order that readers can rely on.

Segments go first, then parts, and the manifest last. A row can move from the tail part to a later
one, so the old tail is replaced before any later part arrives: no pattern sees a row twice.
"""

import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Executor, wait
from typing import Any

from warpforge._journal import expiry
from warpforge._journal.layout import COMPRESSED, RAW, TraceFolder
from warpforge._schema.tables import PROJECTION
from warpforge._store import parts, upload_gaps
from warpforge._store.bucket import Bucket
from warpforge._store.manifest import Manifest
from warpforge._store.parts import Part
from warpforge._store.upload_claim import Refusal
from warpforge._store.upload_manifest import Pager, decoded, manifest_name, whole
from warpforge._store.upload_source import STANDING, Source, name_in, part_name

PART_NAME = re.compile(r"(\w+)/([0-9]{5})-([0-9]{6,8})\.parquet")
_UNKNOWN_SIZE = -1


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
        self._pager = Pager(bucket, slot)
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
        if (content := self._pager.head(manifest)) != self._last_written:
            self._bucket.write(manifest_name(self._slot), content)
        self._last_written, self.held = content, manifest

    def _look(self, *, thorough: bool, afresh: bool, is_ring: bool) -> None:
        """Learn what the bucket has, unless nobody else has touched it since we did."""
        content = self._bucket.read(manifest_name(self._slot))
        if content is not None and content == self._last_written:
            return
        found = decoded(whole(self._bucket, self._slot, content)) if content else None
        held = found or Manifest()
        journal = f"journal/{self._slot:05d}"
        sizes = {f"{journal}/{name}": size for name, size in self._bucket.sizes(journal).items()}
        if held.complete and not thorough:
            sizes |= {part_name(self._slot, part): part.size_bytes for part in held.parts}
        elif content is not None or thorough:  # An upload that was cut off leaves unlisted parts.
            prefix = f"/{self._slot:05d}-"
            sizes |= {name: size for name, size in self._tables().items() if prefix in name}
        if is_ring and not found and any(map(PART_NAME.fullmatch, sizes)):
            raise Refusal(
                f"{self._bucket.url}/{manifest_name(self._slot)} is missing or damaged, and only "
                "the bucket still has expired parts, so it is left as it is: name a new path"
            )
        self._sizes = dict.fromkeys(sizes, _UNKNOWN_SIZE) if afresh else sizes
        self._last_written, self.held, self._tail_hashes = content, held, {}
        if content is None:  # So where there is no manifest, there are no parts to look for.
            self._commit(held)

    def _send_segments(self, source: Source, *, every: bool) -> None:
        def send(name: str) -> None:
            self._put(name, source.read(name))
            raw = name.removesuffix(COMPRESSED) + RAW
            if name.endswith(COMPRESSED) and raw in self._sizes:
                self._delete(raw)

        found = source.segments(0 if every else self.held.next_segment)
        self._each(send, (name for name, size in found.items() if self._sizes.get(name) != size))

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
        if is_stale:
            first = min((part.number for part in others), default=0)
            sound = [part for part in held.parts if part.number < first]
            self._commit(Manifest(next_part=first, parts=sound))
            self._each(self._delete, [n for n, at in self._parts_there().items() if at >= first])
        return kept

    def _carry_standing_rows(self, source: Source, unless: Container[str] = ()) -> None:
        """A busy writer is often between two tails. Its row in `processes` must not go missing."""
        for part in () if source.manifest.complete else self.held.parts:
            is_absent = part.table not in unless and all(
                other.table != part.table for other in source.manifest.parts
            )
            if part.table in STANDING and part.number == self.held.next_part and is_absent:
                content = self._bucket.read(part_name(self._slot, part))
                if content and parts.digest(content) == part.sha256:
                    source.stand_in(part, content)

    def _send_parts(self, source: Source, kept: list[Part]) -> None:
        new = source.manifest.parts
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
            self._put(name, source.part(part))
            if part.number >= source.manifest.next_part:
                self._tail_hashes[name] = part.sha256

        needed = [part for part in new if not is_there(part)]
        self._each(self._delete, there.keys() - {part_name(self._slot, p) for p in new + kept})
        self._each(send, (part for part in needed if part.number <= last))
        self._each(send, (part for part in needed if part.number > last))

    def _record(self, unsent: expiry.Expired, manifest: Manifest) -> None:
        name = name_in(self._trace, expiry.path(self._trace, self._slot))
        upload_gaps.store(self._bucket, self._slot, name, unsent, manifest)
        self.has_gaps |= upload_gaps.DELIVERY in unsent.unexported

    def _deliver(self, source: Source, kept: list[Part], *, thorough: bool) -> None:
        trace, slot, before = self._trace, self._slot, self.held
        self._send_segments(source, every=thorough or source.manifest.complete)
        self._carry_standing_rows(source)
        local = source.manifest
        self._send_parts(source, kept)
        unsent, ours = (
            upload_gaps.unsent(before, source.expired),
            {s.number for s in local.stretches},
        )
        joined = dataclasses.replace(
            local,
            parts=sorted(kept + local.parts, key=lambda part: part.number),
            stretches=sorted(
                [s for s in before.stretches if s.number not in ours] + local.stretches
            ),
            expired=unsent.runs if unsent else before.expired,
        )
        if unsent:
            self._record(unsent, joined)
        old_checkpoint, checkpoint = (
            name_in(trace, each.checkpoint_path(trace.path, slot)) for each in (before, local)
        )
        if local.checkpoint_sha256 not in ("", before.checkpoint_sha256):
            self._bucket.write(checkpoint, source.read(checkpoint))
        self._commit(joined)
        if before.checkpoint_sha256 and old_checkpoint != checkpoint:
            self._bucket.delete(old_checkpoint)

    def _is_ahead_of(self, source: Source) -> bool:
        """Whether the bucket has more than the folder, which may be an old copy or damaged."""
        held, local = self.held, source.manifest
        if self._trace.is_replaced(self._slot):
            return held.complete and not local.complete
        has_lost = local.complete and local.events < held.events and not source.expired.runs
        if local.complete and (has_lost or local.next_segment < held.next_segment):
            raise Refusal(f"{self._bucket.url} has more of process {self._slot} than this folder")
        return local.next_segment < held.next_segment or (held.complete and not local.complete)

    def send(self, *, thorough: bool = False, afresh: bool = False) -> None:
        """OSError if the folder cannot be read, or has changed meanwhile.

        With `thorough`, the bucket's manifest is not taken at its word. `afresh` sends all again.
        """
        source = Source.take(self._trace, self._slot)
        goal = source.manifest.next_segment
        while source.manifest.parts or source.manifest.next_part:
            self._look(thorough=thorough, afresh=afresh, is_ring=bool(source.expired.runs))
            if self._is_ahead_of(source):
                return  # It is being projected again.
            kept = self._only_in_bucket(source.manifest, source.expired)
            step = source.next_step(self.held.next_segment)
            self._deliver(step, kept, thorough=thorough)
            if not step.is_step or step.manifest.next_segment > goal:
                return
            source = Source.take(self._trace, self._slot)

    def send_sealed(self) -> None:
        """Only the new segments, which cost nothing twice. It follows a `send`."""
        expired = expiry.load(self._trace, self._slot)
        self._send_segments(Source(self._trace, self._slot, self.held, expired), every=False)

    def close_retired(self) -> None:
        """The ring has dropped all of this writer. What the bucket lacks of it is lost."""
        self._look(thorough=False, afresh=False, is_ring=True)
        held = self.held
        if held.complete or held.projection != PROJECTION:
            return
        stems = (os.path.basename(name)[:8] for name in self._sizes if name.startswith("journal/"))
        last = max([held.next_segment, *map(int, filter(str.isdecimal, stems))])
        retired = expiry.retired(self._trace)
        record = upload_gaps.unsent_end(held, self._slot, last, retired)
        ended = dataclasses.replace(held, parts=[], expired=record.runs, checkpoint_sha256="")
        source = Source(self._trace, self._slot, ended, record)
        was_owed = upload_gaps.DELIVERY in retired.unexported
        source.stand_in(*upload_gaps.end_loss(held, self._slot, was_owed=was_owed))
        self._carry_standing_rows(source, unless=[t for t, rows in record.rows.items() if rows])
        self._send_parts(source, held.final_parts())
        ended.parts = held.final_parts() + ended.parts
        ended.complete, ended.next_part, ended.next_segment = True, held.next_part + 1, last + 1
        self._record(record, ended)
        self._commit(ended)
        self.has_gaps |= was_owed or bool(held.parts)
