"""Keeps one writer's Parquet parts up with its journal.

Reading, joining, compressing and writing Parquet overlap, each at most one step ahead of the next.
"""

import contextlib
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future

from warpforge._journal import claims, host, reader
from warpforge._journal.columns import Events
from warpforge._journal.compress import compress
from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._schema.tables import TABLES
from warpforge._store import parts
from warpforge._store.arrays import Rows
from warpforge._store.manifest import Manifest, raw_tail_crc
from warpforge._store.part_writer import PartWriter
from warpforge._store.projection import Projection

PART_ROWS = 1 << 17
PART_SEGMENTS = 64
PART_TEXT_BYTES = 16 << 20  # Of spans and logs, as a reader takes a part into memory whole.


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


class _Background:
    """One job at a time, on another thread."""

    def __init__(self, pool: Executor) -> None:
        self._pool = pool
        self._running: Future[None] | None = None

    def start(self, job: Callable[[], None]) -> None:
        self.finish()
        self._running = self._pool.submit(job)

    def finish(self) -> None:
        running, self._running = self._running, None
        if running:
            running.result()


class WriterProjector:
    """Goes on from `manifest`, and writes under `root`.

    `root` is the trace, whose lease the caller holds, or a scratch folder.
    """

    def __init__(
        self, trace: TraceFolder, slot: int, manifest: Manifest, root: str, pool: Executor
    ) -> None:
        self._trace, self._slot, self._pool, self._in_place = trace, slot, pool, root == trace.path
        self._projection = new_projection(trace, slot)
        if manifest.next_part and not self._restore(manifest):
            manifest = Manifest()
        self.first_part = manifest.next_part
        self._parts = PartWriter(root, slot, manifest, pool, durable=self._in_place)
        self._next_segment = self._part_began = manifest.next_segment
        self._gaps, self._damaged = list(manifest.gaps), manifest.damaged
        self._rows: Rows = {}
        self._tail_events = -1
        self._compressing, self._writing = _Background(pool), _Background(pool)

    @property
    def manifest(self) -> Manifest:
        return self._parts.manifest

    def _restore(self, manifest: Manifest) -> bool:
        try:
            with open(manifest.checkpoint_path(self._trace.path, self._slot), "rb") as file:
                checkpoint = file.read()
            if parts.digest(checkpoint) != manifest.checkpoint_sha256:
                return False
            self._projection.restore(checkpoint)
        except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile):
            return False
        return True

    def advance(self, *, tail: bool, progress: Callable[[], None] = lambda: None) -> None:
        """Take in each finished segment. With `tail`, also show all that there is so far."""
        alive = self._trace.is_alive(self._slot)  # Asked first: a dead writer's list is complete.
        growing = Events()
        try:
            for segment in self._read_ahead(alive=alive):
                if alive and not segment.sealed:
                    growing = segment.events
                else:
                    self._take(segment)
                    progress()
        finally:
            self._writing.finish()
            self._compressing.finish()
        if not alive:
            rows = merged(self._rows, self._projection.tail(alive=False))
            position = self._position()
            position.raw_tail_crc = raw_tail_crc(self._trace, self._slot)
            self._parts.write_final(rows, position, checkpoint=None)
        elif tail:
            self._write_tail(growing)

    def _read_ahead(self, *, alive: bool) -> Iterator[reader.Segment]:
        segments = reader.read_from(self._trace, self._slot, self._next_segment, alive=alive)
        coming = self._pool.submit(lambda: next(segments, None))
        while segment := coming.result():
            coming = self._pool.submit(lambda: next(segments, None))
            yield segment

    def _position(self) -> Manifest:
        events = self._projection.facts.events
        return Manifest(
            next_segment=self._next_segment,
            events=events,
            gaps=list(self._gaps),
            damaged=self._damaged or bool(self._gaps),
        )

    def _take(self, segment: reader.Segment) -> None:
        if segment.number > self._next_segment:
            self._gaps.append([self._next_segment, segment.number - 1])
            gap = missing_segments(self._slot, *self._gaps[-1])
            self._rows = merged(self._rows, self._projection.feed(Events(), [gap]))
        self._rows = merged(self._rows, self._projection.feed(segment.events, segment.losses))
        self._next_segment = segment.number + 1
        self._damaged |= bool(segment.damage)
        # Only on its own host is a writer's death certain enough to take its unsealed file away.
        ours = self._projection.facts.process.get("boot_id") == host.boot_id()
        if self._in_place and (segment.sealed or ours):
            self._compressing.start(lambda: _compress_if_possible(segment))
        longest = max((sum(map(len, batches)) for batches in self._rows.values()), default=0)
        texts = sum(
            b.get_total_buffer_size() for t in ("spans", "logs") for b in self._rows.get(t, [])
        )
        segments = self._next_segment - self._part_began
        if longest >= PART_ROWS or segments >= PART_SEGMENTS or texts >= PART_TEXT_BYTES:
            part = (self._rows, self._position(), self._projection.checkpoint())
            self._writing.start(lambda: self._parts.write_final(*part))
            self._rows, self._part_began, self._tail_events = {}, self._next_segment, -1

    def _write_tail(self, growing: Events) -> None:
        news = sum(count for kind, count in growing.counts().items() if kind != "anchor")
        if self._tail_events != self._projection.facts.events + news:
            draft = self._projection.fork()
            rows = merged(self._rows, draft.feed(growing), draft.tail(alive=True))
            self._parts.write_tail(rows, self._next_segment)
            self._tail_events = self._projection.facts.events + news


def _compress_if_possible(segment: reader.Segment) -> None:
    with contextlib.suppress(OSError):  # The raw segment is as good, only larger.
        compress(segment)
