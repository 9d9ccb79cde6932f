"""Writes one writer's rows as Parquet parts, with the manifest and checkpoint that go with them."""

import contextlib
import dataclasses
import os
from concurrent.futures import Executor

from warpforge._journal.atomic import write_atomically
from warpforge._journal.expiry import Expired
from warpforge._schema.tables import TABLES
from warpforge._store import parts
from warpforge._store.arrays import Rows
from warpforge._store.manifest import Manifest, Stretch


class PartWriter:
    """The tail part is replaced in place until it is final, so no reader sees a row twice."""

    def __init__(
        self, root: str, slot: int, manifest: Manifest, pool: Executor, *, durable: bool
    ) -> None:
        self.manifest = manifest
        self._root, self._slot, self._pool, self._durable = root, slot, pool, durable

    def forget(self, expired: Expired) -> None:
        self.manifest = self.manifest.without(expired)

    def write_tail(self, rows: Rows, last_segment: int) -> None:
        self.manifest.parts = self._write_files(rows, last_segment, durable=False)
        self.manifest.save(self._root, self._slot, durable=False)

    def write_final(
        self,
        rows: Rows,
        position: Manifest,
        checkpoint: bytes | None,
        times_ns: tuple[int, int, int] | None = None,
    ) -> None:
        """`position` says how far the journal has been read. No checkpoint means that is all.

        In a ring, `times_ns` say when the part began and ended, and when its writer began. There a
        part is numbered by its first segment, so that no number comes twice.
        """
        previous = self.manifest
        next_part, stretches, born_ns = previous.next_part + 1, [], 0
        if times_ns:
            segments = previous.next_segment, position.next_segment - 1
            events = position.events - previous.events
            began_ns, ended_ns, born_ns = times_ns
            born_ns = previous.born_ns or born_ns
            span_ns = previous.cut_ns or born_ns, position.cut_ns if checkpoint else ended_ns
            stretch = Stretch(previous.next_part, *segments, began_ns, ended_ns, events, *span_ns)
            stretches = [*previous.stretches, stretch]
            next_part = max(next_part, position.next_segment)
        manifest = dataclasses.replace(
            position,
            complete=checkpoint is None,
            next_part=next_part,
            stretches=stretches,
            born_ns=born_ns,
            expired=previous.expired,
            parts=self._write_files(rows, position.next_segment - 1, durable=self._durable),
        )
        if checkpoint is None:
            self.remove_all_but(manifest.parts)
        else:
            manifest.checkpoint_sha256 = parts.digest(checkpoint)
            path = manifest.checkpoint_path(self._root, self._slot)
            write_atomically(path, checkpoint, durable=False)
        manifest.save(self._root, self._slot, durable=self._durable)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(previous.checkpoint_path(self._root, self._slot))
        self.manifest = manifest

    def _write_files(self, rows: Rows, last_segment: int, *, durable: bool) -> list[parts.Part]:
        number, segments = self.manifest.next_part, (self.manifest.next_segment, last_segment)

        def write(table: str) -> parts.Part:
            content = parts.encode(table, rows[table])
            path = parts.part_path(self._root, table, self._slot, number)
            write_atomically(path, content, durable=durable)
            size = (sum(map(len, rows[table])), len(content))
            return parts.Part(table, number, *size, parts.digest(content), *segments)

        written = list(self._pool.map(write, rows))
        for table in TABLES.keys() - rows.keys():
            with contextlib.suppress(FileNotFoundError):
                os.unlink(parts.part_path(self._root, table, self._slot, number))
        return self.manifest.final_parts() + written

    def remove_all_but(self, kept: list[parts.Part]) -> None:
        """An earlier projection may have cut the rows into other parts."""
        listed = {(part.table, part.number) for part in kept}
        for table in TABLES:
            for number in parts.parts_on_disk(self._root, table, self._slot):
                if (table, number) not in listed:
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(parts.part_path(self._root, table, self._slot, number))
