"""Keeps one writer's Parquet parts up with its journal."""

import contextlib
import os
import zipfile
from collections.abc import Callable
from concurrent.futures import Executor, Future

from warpforge._journal import claims, host, reader
from warpforge._journal.atomic import write_atomically
from warpforge._journal.columns import Events
from warpforge._journal.compress import compress
from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._schema.tables import TABLES
from warpforge._store import parts
from warpforge._store.arrays import Rows
from warpforge._store.manifest import Manifest
from warpforge._store.projection import Projection

PART_ROWS = 1 << 18
PART_SEGMENTS = 64


def merged(*all_rows: Rows) -> Rows:
    return {
        table: batches
        for table in TABLES
        if (batches := [batch for rows in all_rows for batch in rows.get(table, [])])
    }


def new_projection(trace: TraceFolder, slot: int) -> Projection:
    """With one boot in the trace, its clock offset can stand in for a damaged one."""
    keys = [key for key in list_folder(trace.join("journal", "agreed")) if key.startswith("clock-")]
    offset = claims.agreed_value(trace, keys[0]) if len(keys) == 1 else None
    return Projection(slot, offset if offset and abs(offset) < 1 << 62 else None)


def missing_segments(slot: int, first: int, last: int) -> reader.Loss:
    which = f"segment {first} is" if first == last else f"segments {first} to {last} are"
    return reader.Loss("missing_segment", None, f"journal/{slot:05d}: {which} missing")


class WriterProjector:
    """Goes on from `manifest`, and writes under `root`.

    `root` is the trace, whose lease the caller holds, or a scratch folder.
    """

    def __init__(
        self, trace: TraceFolder, slot: int, manifest: Manifest, root: str, pool: Executor
    ) -> None:
        self.manifest = manifest
        self._trace, self._slot, self._root, self._pool = trace, slot, root, pool
        self._projection = new_projection(trace, slot)
        if manifest.next_part and not self._restore():
            self.manifest = Manifest()
        self.first_part = self.manifest.next_part
        self._next_segment = self.manifest.next_segment
        self._gaps = list(self.manifest.gaps)
        self._rows: Rows = {}
        self._growing: reader.Segment | None = None
        self._tail_events = -1
        self._compressing: Future[None] | None = None

    def _restore(self) -> bool:
        try:
            with open(self.manifest.checkpoint_path(self._trace.path, self._slot), "rb") as file:
                checkpoint = file.read()
            if parts.digest(checkpoint) != self.manifest.checkpoint_sha256:
                return False
            self._projection.restore(checkpoint)
        except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile):
            return False
        return True

    def advance(self, *, tail: bool, progress: Callable[[], None] = lambda: None) -> None:
        """Take in each finished segment. With `tail`, also show all that there is so far."""
        alive = self._trace.is_alive(self._slot)  # Asked first: a dead writer's list is complete.
        numbers = [n for n in self._trace.segments(self._slot) if n >= self._next_segment]
        self._growing = None
        for number in numbers:
            segment = self._read(number, alive=alive, last=number == numbers[-1])
            if segment is None:
                break
            self._take(segment)
            progress()
        if not alive:
            self._write_part(merged(self._rows, self._projection.tail(alive=False)), complete=True)
        elif tail:
            self._write_tail()
        self._await_compression()

    def _read(self, number: int, *, alive: bool, last: bool) -> reader.Segment | None:
        if not alive:
            return reader.read_finished(self._trace, self._slot, number, last=last)
        # A listing taken during a rename can miss a file, and a spare segment can be withdrawn.
        if number == self._next_segment or self._next_segment not in self._trace.segments(
            self._slot
        ):
            with contextlib.suppress(FileNotFoundError):
                segment = reader.read_growing(self._trace, self._slot, number)
                if segment.sealed:
                    return segment
                self._growing = segment
        return None

    def _take(self, segment: reader.Segment) -> None:
        if segment.number > self._next_segment:
            self._gaps.append([self._next_segment, segment.number - 1])
            gap = missing_segments(self._slot, *self._gaps[-1])
            self._rows = merged(self._rows, self._projection.feed(Events(), [gap]))
        self._rows = merged(self._rows, self._projection.feed(segment.events, segment.losses))
        self._next_segment = segment.number + 1
        # Only on its own host is a writer's death certain enough to take its unsealed file away.
        ours = self._projection.facts.process.get("boot_id") == host.boot_id()
        if self._root == self._trace.path and (segment.sealed or ours):
            self._await_compression()
            self._compressing = self._pool.submit(compress, segment)
        longest = max((sum(map(len, batches)) for batches in self._rows.values()), default=0)
        if longest >= PART_ROWS or self._next_segment - self.manifest.next_segment >= PART_SEGMENTS:
            self._write_part(self._rows, complete=False)

    def _await_compression(self) -> None:
        compressing, self._compressing = self._compressing, None
        if compressing:
            with contextlib.suppress(OSError):  # The raw segment is as good, only larger.
                compressing.result()

    def _write_files(self, rows: Rows, last_segment: int, *, durable: bool) -> list[parts.Part]:
        """Replace the tail part of each table. A reader never sees a row twice."""
        number, first_segment = self.manifest.next_part, self.manifest.next_segment

        def write(table: str) -> parts.Part:
            content = parts.encode(table, rows[table])
            path = parts.part_path(self._root, table, self._slot, number)
            write_atomically(path, content, durable=durable)
            size = (sum(map(len, rows[table])), len(content))
            return parts.Part(
                table, number, *size, parts.digest(content), first_segment, last_segment
            )

        written = list(self._pool.map(write, rows))
        for table in TABLES.keys() - rows.keys():
            with contextlib.suppress(FileNotFoundError):
                os.unlink(parts.part_path(self._root, table, self._slot, number))
        return self.manifest.final_parts() + written

    def _write_tail(self) -> None:
        growing = self._growing.events if self._growing else Events()
        news = sum(count for kind, count in growing.counts().items() if kind != "anchor")
        if self._tail_events == self._projection.facts.events + news:
            return
        draft = self._projection.fork()
        rows = merged(self._rows, draft.feed(growing), draft.tail(alive=True))
        self.manifest.parts = self._write_files(rows, self._next_segment, durable=False)
        self.manifest.save(self._root, self._slot, durable=False)
        self._tail_events = self._projection.facts.events + news

    def _write_part(self, rows: Rows, *, complete: bool) -> None:
        durable, previous = self._root == self._trace.path, self.manifest
        manifest = Manifest(
            complete=complete,
            next_part=previous.next_part + 1,
            next_segment=self._next_segment,
            events=self._projection.facts.events,
            parts=self._write_files(rows, self._next_segment - 1, durable=durable),
            gaps=list(self._gaps),
        )
        if complete:
            self._remove_parts_from(manifest.next_part)
        else:
            checkpoint = self._projection.checkpoint()
            manifest.checkpoint_sha256 = parts.digest(checkpoint)
            path = manifest.checkpoint_path(self._root, self._slot)
            write_atomically(path, checkpoint, durable=False)
        manifest.save(self._root, self._slot, durable=durable)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(previous.checkpoint_path(self._root, self._slot))
        self.manifest, self._rows, self._tail_events = manifest, {}, -1

    def _remove_parts_from(self, first: int) -> None:
        """An earlier projection may have cut the rows into more parts."""
        for table in TABLES:
            for number in parts.parts_on_disk(self._root, table, self._slot):
                if number >= first:
                    os.unlink(parts.part_path(self._root, table, self._slot, number))
