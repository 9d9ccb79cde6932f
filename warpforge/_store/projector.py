"""Projects every writer of a trace into the trace's own tables, under a lease on each."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterable
from typing import Self

from warpforge import _threads
from warpforge._errors import WarpForgeError
from warpforge._journal import expiry, liveness, locks
from warpforge._journal.layout import TraceFolder
from warpforge._schema.tables import PROJECTION, TABLES
from warpforge._store import keeper, parts, remnants
from warpforge._store.manifest import Manifest, manifest_path
from warpforge._store.safekeeping import OldParts
from warpforge._store.writer_projector import WriterProjector

# Called with the segments that are done, and the number that there are.
Progress = Callable[[int, int], None]
THREADS = 8  # Three of them can be waiting for the others.


def no_progress(done: int, total: int) -> None:
    """For callers that show none."""


def ticker(
    trace: TraceFolder, manifests: dict[int, Manifest], progress: Progress
) -> Callable[[], None]:
    """A function to call after each segment that `manifests` have yet to take in."""
    total = sum(
        number >= manifest.next_segment
        for slot, manifest in manifests.items()
        for number in trace.segments(slot)
    )
    done = 0

    def tick() -> None:
        nonlocal done
        done += 1
        progress(done, max(done, total))

    return tick


def require_journal(trace: TraceFolder, slot: int) -> None:
    if not trace.segments(slot) and not expiry.is_retired(trace, slot):
        raise WarpForgeError(
            f"the tables of process {slot} cannot be checked or made again, as "
            f"{trace.writer(slot)} has no segments; any Parquet reader can still read them"
        )


def _refuse_links(folders: Iterable[str]) -> None:
    """A folder from someone else must not be able to steer our writes out of itself."""
    if link := next(filter(os.path.islink, folders), None):
        raise OSError(errno.ELOOP, "a symbolic link is not written through", link)


class Projector:
    """Raises OSError where the folder cannot be written."""

    def __init__(self, trace: TraceFolder) -> None:
        self._trace = trace
        self.pool = _threads.pool("parts", THREADS)
        self._leases: dict[int, int] = {}
        self._writers: dict[int, WriterProjector] = {}
        self._complete: dict[int, int] = {}  # The first segment that each does not have.
        self._prepared = False
        self._old_parts: dict[int, OldParts] = {}
        self.kept: list[str] = []  # Folders of old parts that the journal could not make again.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.pool.shutdown()
        for slot in list(self._leases):
            self._release(slot)

    def prepare(self) -> None:
        if not self._prepared:
            _refuse_links(map(self._trace.join, ("manifest", "journal", *TABLES)))
            parts.ensure_tables(self._trace.path)
            self._prepared = True

    def _release(self, slot: int) -> None:
        self._writers.pop(slot, None)
        os.close(self._leases.pop(slot))

    def lease(self, slot: int, *, wait_s: float = 0) -> bool:
        self.prepare()
        if slot not in self._leases:
            _refuse_links([self._trace.writer(slot), self._trace.segment_folder(slot)])
            lease = locks.acquire(manifest_path(self._trace.path, slot, ".lease"), wait_s=wait_s)
            if lease is not None:
                self._leases[slot] = lease
        return slot in self._leases

    def advance(
        self,
        slot: int,
        *,
        tail: bool = True,
        afresh: bool = False,
        tick: Callable[[], None] = lambda: None,
    ) -> Manifest:
        """Bring a leased writer up to date. Its lease is given up once it is complete."""
        trace = self._trace
        try:
            if slot not in self._writers:
                manifest = Manifest() if afresh else Manifest.load_usable(trace, slot)
                if expiry.is_retired(trace, slot):
                    manifest = Manifest(complete=True)
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(manifest_path(trace.path, slot, ".lease"))
                if manifest.complete:
                    self._complete[slot] = manifest.next_segment
                    self._release(slot)
                    return manifest
                require_journal(trace, slot)
                stored = Manifest.load(trace.path, slot)
                if afresh or (stored and stored.projection != PROJECTION):
                    parts.ensure_tables(trace.path, renew=True)
                self._writers[slot] = WriterProjector(trace, slot, manifest, trace.path, self.pool)
                if self._writers[slot].is_afresh and not trace.is_alive(slot):
                    self._old_parts[slot] = OldParts(trace, slot)
            writer = self._writers[slot]
            writer.advance(tail=tail, progress=tick, sharers=len(self._writers))
        except BaseException:
            if slot in self._leases:
                self._release(slot)  # The next try starts from the last checkpoint.
            raise
        if writer.manifest.complete:
            old = self._old_parts.pop(slot, None)
            if old and (folder := old.settle(writer.manifest)):
                self.kept.append(folder)
            self._complete[slot] = writer.manifest.next_segment
            self._release(slot)
        return writer.manifest

    def discard(self, slot: int) -> None:
        """Remove a leased writer's manifest, and then its parts, as its journal is to change."""
        root = self._trace.path
        paths = [manifest_path(root, slot)]
        for table in TABLES:
            numbers = parts.parts_on_disk(root, table, slot)
            paths += [parts.part_path(root, table, slot, number) for number in numbers]
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def notice_postscripts(self) -> None:
        """Ceilings are added to the journal of a writer that has ended."""
        for slot, number in list(self._complete.items()):
            if number in self._trace.segments(slot):
                del self._complete[slot]

    def _due(self, slots: list[int]) -> list[int]:
        retired = expiry.retired(self._trace)
        unfinished = (slot for slot in slots if slot not in self._complete and slot not in retired)
        return [slot for slot in unfinished if slot in self._writers or self._trace.segments(slot)]

    def step(self, *, tail: bool, wait_s: float = 0, progress: Progress = no_progress) -> None:
        """Advance every writer of this host that no other projector holds."""
        self.prepare()
        trace = self._trace
        slots = [] if liveness.has_other_hosts(trace) else self._due(trace.slots())
        if liveness.has_other_hosts(trace):  # A writer names its host before its first segment.
            slots = self._due(liveness.home_slots(trace))
        held = {s: self._writers[s].manifest if s in self._writers else Manifest() for s in slots}
        tick = (lambda: None) if progress is no_progress else ticker(trace, held, progress)
        for slot in slots:
            if self.lease(slot, wait_s=0 if trace.is_alive(slot) else wait_s):
                self.advance(slot, tail=tail, tick=tick)


def follow(
    trace: TraceFolder, ended: Callable[[float], bool], progress: Progress = no_progress
) -> None:
    """For a process that records into the trace: project it, and have a ring kept in its limits."""

    def has_ended(wait_s: float) -> bool:
        keeper.revive(trace)
        return ended(wait_s)

    keeper.start(trace)
    keeper.watch_children(trace)
    try:
        project(trace, has_ended, progress)
    except Exception:
        while keeper.is_started(trace) and not has_ended(1):
            pass  # The limits hold with no tables too.
        raise
    finally:
        keeper.finish(trace)


def project(
    trace: TraceFolder, ended: Callable[[float], bool], progress: Progress = no_progress
) -> None:
    """Project a live trace until `ended(seconds)`, which waits that long at most, says to stop."""
    with liveness.beating(trace), Projector(trace) as projector:
        next_tail, pause_s = 0.0, 0.0
        while not ended(pause_s):
            started = time.monotonic()
            pause_s = 0.2
            try:
                projector.step(tail=started >= next_tail)
            except (
                OSError
            ):  # The journal is what matters on a full disk, and it has its own warning.
                pause_s = 5.0
            if started >= next_tail:  # Rewriting tail parts gets a tenth of the time at most.
                next_tail = started + min(max(2.0, 10 * (time.monotonic() - started)), 30.0)
        projector.notice_postscripts()
        projector.step(tail=True, wait_s=10, progress=progress)


def row_counts(trace: TraceFolder) -> dict[str, int]:
    """The rows of each table, as the manifests have them."""
    counts = dict.fromkeys(TABLES, 0)
    records, manifests = remnants.of_writers(trace)
    for manifest in manifests.values():
        for part in manifest.parts:
            counts[part.table] += part.rows
    for table, rows in remnants.rows_of(records, expiry.retired(trace)).items():
        counts[table] += len(rows)
    return counts
