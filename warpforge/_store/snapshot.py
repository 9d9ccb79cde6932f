"""Finds, or makes, the Parquet files that hold all of a trace as it is now."""

import contextlib
from collections.abc import Callable

from warpforge._journal.layout import TraceFolder
from warpforge._schema.tables import TABLES
from warpforge._store import parts
from warpforge._store.manifest import Manifest, known_slots
from warpforge._store.projector import Progress, Projector, require_journal, ticker
from warpforge._store.writer_projector import WriterProjector


def snapshot(
    trace: TraceFolder, scratch: Callable[[], str], progress: Progress
) -> dict[str, dict[str, str]]:
    """The files of each table, with their hashes. None of them will change.

    A writer that has ended is finished in the trace itself, so that other tools see it too. One
    that is alive, or leased, or in a read-only folder, is finished in the `scratch()` folder.
    """
    manifests = {slot: Manifest.load_usable(trace, slot) for slot in known_slots(trace)}
    unfinished = {slot: manifest for slot, manifest in manifests.items() if not manifest.complete}
    first_scratch_part: dict[int, int] = {}
    if unfinished:
        tick = ticker(trace, unfinished, progress)
        with Projector(trace) as projector:
            for slot in unfinished:
                require_journal(trace, slot)
                with contextlib.suppress(OSError):
                    if not trace.is_alive(slot) and projector.lease(slot):
                        manifests[slot] = projector.advance(slot, tick=tick)
                        continue
                parts.ensure_tables(scratch())
                manifest = Manifest.load_usable(trace, slot)
                if not manifest.complete:
                    writer = WriterProjector(trace, slot, manifest, scratch(), projector.pool)
                    writer.advance(tail=True, progress=tick)
                    manifest, first_scratch_part[slot] = writer.manifest, writer.first_part
                manifests[slot] = manifest
    files: dict[str, dict[str, str]] = {table: {} for table in TABLES}
    for slot, manifest in manifests.items():
        for part in manifest.parts:
            in_scratch = part.number >= first_scratch_part.get(slot, manifest.next_part + 1)
            root = scratch() if in_scratch else trace.path
            files[part.table][parts.part_path(root, part.table, slot, part.number)] = part.sha256
    return files
