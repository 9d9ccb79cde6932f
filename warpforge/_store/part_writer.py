"""Writes one writer's rows as Parquet parts, with the manifest and checkpoint that go with them."""

import contextlib
import dataclasses
import os
from concurrent.futures import Executor

from warpforge._journal.atomic import write_atomically
from warpforge._schema.tables import TABLES
from warpforge._store import parts
from warpforge._store.arrays import Rows
from warpforge._store.manifest import Manifest


class PartWriter:
    """The tail part is replaced in place until it is final, so no reader sees a row twice."""

    def __init__(
        self, root: str, slot: int, manifest: Manifest, pool: Executor, *, durable: bool
    ) -> None:
        self.manifest = manifest
        self._root, self._slot, self._pool, self._durable = root, slot, pool, durable

    def write_tail(self, rows: Rows, last_segment: int) -> None:
        self.manifest.parts = self._write_files(rows, last_segment, durable=False)
        self.manifest.save(self._root, self._slot, durable=False)

    def write_final(self, rows: Rows, position: Manifest, checkpoint: bytes | None) -> None:
        """`position` says how far the journal has been read. No checkpoint means that is all."""
        previous = self.manifest
        manifest = dataclasses.replace(
            position,
            complete=checkpoint is None,
            next_part=previous.next_part + 1,
            parts=self._write_files(rows, position.next_segment - 1, durable=self._durable),
        )
        if checkpoint is None:
            self._remove_parts_from(manifest.next_part)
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

    def _remove_parts_from(self, first: int) -> None:
        """An earlier projection may have cut the rows into more parts."""
        for table in TABLES:
            for number in parts.parts_on_disk(self._root, table, self._slot):
                if number >= first:
                    os.unlink(parts.part_path(self._root, table, self._slot, number))
