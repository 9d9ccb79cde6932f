"""Keeps one writer's Parquet parts up with its journal.

Reading, joining, compressing and writing Parquet overlap, each at most one step ahead of the next.
"""

import contextlib
import os
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future

from warpforge._journal import claims, expiry, host, reader
from warpforge._journal.columns import Events
from warpforge._journal.compress import compress
from warpforge._journal.layout import COMPRESSED, TraceFolder, list_folder
from warpforge._journal.upkeep import Upkeep
from warpforge._schema.tables import TABLES
from warpforge._store import parts
from warpforge._store.arrays import Rows
from warpforge._store.manifest import Manifest, raw_tail_crc
from warpforge._store.part_writer import PartWriter
from warpforge._store.ring_projection import RingProjection
from warpforge._store.slow_stretches import SlowStretches

PART_ROWS = 1 << 17
PART_SEGMENTS = 64
PART_TEXT_BYTES = 16 << 20  # Of spans and logs, as a reader takes a part into memory whole.
HELD_BYTES = 192 << 20  # Of rows that are in no final part, for all of a projector's writers.
_RING_PARTS = 8  # A ring has at least this many for each live writer, by size and by age.
_RING_PART_S = 600.0


def merged(*all_rows: Rows) -> Rows:
    return {
        table: batches
        for table in TABLES
        if (batches := [batch for rows in all_rows for batch in rows.get(table, [])])
    }


def new_projection(trace: TraceFolder, slot: int) -> RingProjection:
    """With one boot in the trace, its clock offset can stand in for a damaged one."""
    keys = [key for key in list_folder(trace.join("journal", "agreed")) if key.startswith("clock-")]
    offset = claims.agreed_value(trace, keys[0]) if len(keys) == 1 else None
    return RingProjection(slot, offset if offset and abs(offset) < 1 << 62 else None)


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
        self._upkeep, self.is_afresh = Upkeep.load(trace), not manifest.next_part
        self._is_ring = self._upkeep.is_ring and self._in_place
        if self.is_afresh and 0 in (expired := expiry.load(trace, slot)):
            start = expired.runs[0][1] + 1
            manifest = Manifest(next_part=start * self._is_ring, next_segment=start)
            self._projection.skip_hole()
        self.first_part = manifest.next_part
        self._parts = PartWriter(root, slot, manifest, pool, durable=self._in_place)
        self._next_segment = self._part_began = manifest.next_segment
        self._gaps, self._damaged = list(manifest.gaps), manifest.damaged
        self._rows: Rows = {}
        self._tail_events = -1
        slow_s = self._upkeep.slow_span_s if self._is_ring else None
        self._slow = SlowStretches(slow_s, manifest.slow) if slow_s else None
        self._began_ns = manifest.cut_ns
        self._stored_bytes, self._sharers = 0, 1
        self._has_old_parts = self._is_ring and self.is_afresh
        self._compressing, self._writing = _Background(pool), _Background(pool)

    @property
    def manifest(self) -> Manifest:
        return self._parts.manifest

    def _holes(self) -> list[tuple[int, int]]:
        return self.manifest.without(expiry.load(self._trace, self._slot)).holes()

    def _restore(self, manifest: Manifest) -> bool:
        try:
            with open(manifest.checkpoint_path(self._trace.path, self._slot), "rb") as file:
                checkpoint = file.read()
            if parts.digest(checkpoint) != manifest.checkpoint_sha256:
                return False
            self._projection.restore(checkpoint)
            self._projection.cut_ns = manifest.cut_ns
        except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile):
            return False
        return True

    def advance(
        self, *, tail: bool, progress: Callable[[], None] = lambda: None, sharers: int = 1
    ) -> None:
        """Take in each finished segment. With `tail`, also show all that there is so far.

        It has one of `sharers` shares of the projector's memory, and of a ring's size.
        """
        alive = self._trace.is_alive(self._slot)  # Asked first: a dead writer's list is complete.
        growing, self._sharers = Events(), sharers
        if self._upkeep.is_ring and (holes := self._holes()):
            self._projection.note_expired(holes[-1][1])
        if self._has_old_parts:  # They may have other numbers than the new ones.
            self._parts.remove_all_but([])
            self._has_old_parts = False
        try:
            for segment in self._read_ahead(alive=alive):
                self._reach(segment)
                if alive and not segment.sealed:
                    growing = segment.events
                else:
                    self._take(segment)
                    progress()
        finally:
            self._writing.finish()
            self._compressing.finish()
        if not alive:
            self._add(self._projection.tail(alive=False))
            position = self._position()
            position.raw_tail_crc = raw_tail_crc(self._trace, self._slot)
            self._write_final(self._rows, position, None, self._times_ns())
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
            cut_ns=self._projection.cut_ns,
            slow=self._slow.ended if self._slow else [],
            tail_slow=self._unsettled_slow(Events(), self._projection),
        )

    def _unsettled_slow(self, growing: Events, projection: RingProjection) -> list[list[int]]:
        now, offset = projection.facts.last_seen, projection.facts.epoch_offset or 0
        return self._slow.unsettled(growing, now, offset) if self._slow else []

    def _add(self, rows: Rows) -> None:
        self._rows = merged(self._rows, rows)

    def _reach(self, segment: reader.Segment) -> None:
        """Account for the segments before this one that are not there."""
        if (number := segment.number) <= self._next_segment:
            return
        expired = expiry.load(self._trace, self._slot)
        if expired.touches(self._next_segment, number - 1):
            self._add(self._projection.end_unseen(segment.events, expired))
            if self._next_segment > self._part_began:
                self._cut(at_hole=True)
            self._projection.skip_hole()
            if self._slow:
                self._slow.skip_hole()
            self._began_ns, self._part_began = 0, number
        for gap in expired.unexplained(self._next_segment, number - 1):
            self._gaps.append(gap)
            self._add(self._projection.feed(Events(), [missing_segments(self._slot, *gap)]))
        self._next_segment = number

    def _take(self, segment: reader.Segment) -> None:
        self._add(self._projection.feed(segment.events, segment.losses))
        self._next_segment = segment.number + 1
        self._damaged |= bool(segment.damage)
        offset = self._projection.facts.epoch_offset or 0
        if self._slow:
            self._slow.take_in(segment.events, offset)
        if not self._began_ns and len(anchors := segment.events["anchor"]):
            self._began_ns = int(anchors["time"][0]) + offset
        # Only on its own host is a writer's death certain enough to take its unsealed file away.
        ours = self._projection.facts.process.get("boot_id") == host.boot_id()
        if self._in_place and (segment.sealed or ours):
            self._compressing.start(lambda: self._compress(segment))
        if self._is_part_full() or (self._is_ring and self._has_used_its_share()):
            self._cut()

    def _compress(self, segment: reader.Segment) -> None:
        with contextlib.suppress(OSError):  # The raw segment is as good, only larger.
            compress(segment)
            if self._is_ring:
                path = self._trace.segment(self._slot, segment.number, COMPRESSED)
                self._stored_bytes += os.path.getsize(path)

    def _is_part_full(self) -> bool:
        sizes = {t: sum(b.get_total_buffer_size() for b in rows) for t, rows in self._rows.items()}
        return (
            max((sum(map(len, batches)) for batches in self._rows.values()), default=0) >= PART_ROWS
            or self._next_segment - self._part_began >= PART_SEGMENTS
            or sizes.get("spans", 0) + sizes.get("logs", 0) >= PART_TEXT_BYTES
            or sum(sizes.values()) * self._sharers >= HELD_BYTES
        )

    def _has_used_its_share(self) -> bool:
        """Parts take about as much room as their compressed segments."""
        limit_bytes, limit_s = self._upkeep.max_size_bytes, self._upkeep.max_age_s
        if limit_bytes and 4 * self._stored_bytes * self._sharers * _RING_PARTS >= limit_bytes:
            return True
        longest_s = min(limit_s / _RING_PARTS, _RING_PART_S) if limit_s else _RING_PART_S
        return self._projection.last_seen_ns - self._began_ns >= longest_s * 1e9

    def _times_ns(self) -> tuple[int, int, int] | None:
        end_ns = max(self._projection.last_seen_ns, 0)
        began_ns = self._began_ns or end_ns
        return (began_ns, end_ns, self._projection.born_ns or began_ns) if self._is_ring else None

    def _cut(self, *, at_hole: bool = False) -> None:
        if self._is_ring or at_hole:
            self._add(self._projection.cut())
        part = (self._rows, self._position(), self._projection.checkpoint(), self._times_ns())
        self._writing.start(lambda: self._write_final(*part))
        self._rows, self._part_began, self._tail_events = {}, self._next_segment, -1
        self._began_ns, self._stored_bytes = self._projection.cut_ns, 0

    def _write_final(
        self,
        rows: Rows,
        position: Manifest,
        checkpoint: bytes | None,
        times_ns: tuple[int, int, int] | None,
    ) -> None:
        self._parts.forget(expiry.load(self._trace, self._slot))
        self._parts.write_final(rows, position, checkpoint, times_ns)

    def _write_tail(self, growing: Events) -> None:
        news = sum(count for kind, count in growing.counts().items() if kind != "anchor")
        if self._tail_events != self._projection.facts.events + news:
            draft = self._projection.fork()
            newest = merged(draft.feed(growing), draft.tail(alive=True))
            self._parts.forget(expiry.load(self._trace, self._slot))
            self.manifest.tail_slow = self._unsettled_slow(growing, draft)
            self.manifest.slow = self._slow.ended if self._slow else []
            self._parts.write_tail(merged(self._rows, newest), self._next_segment)
            self._tail_events = self._projection.facts.events + news
