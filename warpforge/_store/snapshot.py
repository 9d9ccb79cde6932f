"""Finds, or makes, the Parquet files that hold all of a trace as it is now."""

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Callable

from warpforge._journal import expiry, liveness
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._schema.tables import TABLES
from warpforge._store import parts, remnants
from warpforge._store.manifest import Manifest, known_slots
from warpforge._store.projector import Progress, Projector, require_journal, ticker
from warpforge._store.ring_lead import Lead
from warpforge._store.writer_projector import WriterProjector

Files = dict[str, dict[str, str]]  # Each table's paths, with their hashes.


class _Snapshot:
    def __init__(
        self, trace: TraceFolder, scratch: Callable[[], str], projector: Projector
    ) -> None:
        self._trace, self._scratch, self._projector = trace, scratch, projector
        self._is_turning = Upkeep.load(trace).is_ring and (
            Lead(trace).is_taken() or any(map(trace.is_alive, trace.slots()))
        )
        self._paths: dict[int, dict[parts.Part, str]] = {}
        self._expired: dict[int, expiry.Expired] = {}
        self._holes: dict[int, list[tuple[int, int]]] = {}

    def _hold(self, slot: int, part: parts.Part) -> str:
        """In a ring that is turning, a link or a copy that outlasts the part's expiry."""
        path = parts.part_path(self._trace.path, part.table, slot, part.number)
        if not self._is_turning:
            return path
        held = parts.part_path(self._scratch(), part.table, slot, part.number)
        os.makedirs(os.path.dirname(held), exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # Then expiry explains it, or it is damage.
            try:
                os.link(path, held)
            except OSError:
                shutil.copyfile(path, held)
            return held
        return path

    def add(self, slot: int, manifest: Manifest, tick: Callable[[], None]) -> None:
        trace, writer = self._trace, None
        if not manifest.complete:
            require_journal(trace, slot)
            with contextlib.suppress(OSError):
                is_tended = trace.is_alive(slot) or liveness.is_tended_elsewhere(trace, slot)
                if not is_tended and self._projector.lease(slot):
                    manifest = self._projector.advance(slot, tick=tick)
        for _ in range(3):  # A projector may replace the checkpoint just as it is read.
            if not manifest.complete:
                parts.ensure_tables(self._scratch())
                manifest = Manifest.load_usable(trace, slot)
            if manifest.complete:
                writer = None
                break
            stored_parts = manifest.next_part
            writer = WriterProjector(trace, slot, manifest, self._scratch(), self._projector.pool)
            if not (stored_parts and writer.is_afresh):
                break
        manifest = writer.manifest if writer else manifest
        held = {part: self._hold(slot, part) for part in manifest.final_parts()}
        expired = expiry.load(trace, slot)  # Only now, as it may have grown.
        manifest = manifest.without(expired)
        paths = self._paths[slot] = {part: held[part] for part in manifest.final_parts()}
        if writer:
            writer.advance(tail=True, progress=tick)
            for part in writer.manifest.parts:
                if part.number >= writer.first_part:
                    paths[part] = parts.part_path(self._scratch(), part.table, slot, part.number)
            # It may have met newer holes. Any newer rows may be in the parts just made.
            expired = dataclasses.replace(expiry.load(trace, slot), rows=expired.rows)
        self._expired[slot], self._holes[slot] = expired, manifest.holes()

    def files(self) -> Files:
        trace, retired = self._trace, expiry.retired(self._trace)
        files: Files = {table: {} for table in TABLES}
        for slot, paths in self._paths.items():
            for part, path in paths.items() if slot not in retired else ():
                files[part.table][path] = part.sha256
        contents = remnants.contents(self._expired, retired, self._holes)
        if contents and not self._is_turning:
            with contextlib.suppress(OSError):
                self._projector.prepare()
                remnants.write(trace.path, contents)
        for table, content in contents.items():
            path = trace.join(table, parts.EXPIRED_PART)
            if self._is_turning or not remnants.holds(path, content):
                remnants.write(self._scratch(), contents)
                path = os.path.join(self._scratch(), table, parts.EXPIRED_PART)
            files[table][path] = parts.digest(content)
        return files


def snapshot(trace: TraceFolder, scratch: Callable[[], str], progress: Progress) -> Files:
    """The files of each table, with their hashes. None of them will change, or expire.

    A writer that has ended is finished in the trace itself, so that other tools see it too. One
    that is alive, or leased, or in a read-only folder, is finished in the `scratch()` folder.
    """
    with Projector(trace) as projector:
        taken = _Snapshot(trace, scratch, projector)
        manifests = {slot: Manifest.load_usable(trace, slot) for slot in known_slots(trace)}
        unfinished = {slot: each for slot, each in manifests.items() if not each.complete}
        tick = ticker(trace, unfinished, progress)
        for slot, manifest in manifests.items():
            taken.add(slot, manifest, tick)
        return taken.files()
