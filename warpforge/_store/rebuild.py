"""Makes a trace's tables again from its journal."""

import os
import shutil
from pathlib import Path

from warpforge._errors import WarpForgeError
from warpforge._journal.layout import TraceFolder
from warpforge._schema.tables import TABLES
from warpforge._store.manifest import Manifest, known_slots
from warpforge._store.projector import Progress, Projector, no_progress, require_journal, ticker

KEPT_FOLDER = "before-rebuild"


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def rebuild(trace: TraceFolder, progress: Progress = no_progress) -> str | None:
    """If the journal has lost events that the old tables have, keeps those, and says where."""
    trace.check()
    slots = known_slots(trace)
    before = {slot: Manifest.load(trace.path, slot) or Manifest() for slot in slots}
    for slot in slots:
        require_journal(trace, slot)
    tick = ticker(trace, {slot: Manifest() for slot in slots}, progress)
    names = (f"{KEPT_FOLDER}-{number}" for number in range(1, 1 << 30))
    kept = next(path for path in map(trace.join, names) if not os.path.lexists(path))
    shrunk = False
    try:
        with Projector(trace) as projector:
            if not all(projector.lease(slot, wait_s=1) for slot in slots):
                raise WarpForgeError(
                    f"{trace.given} is still being recorded: rebuild it afterwards"
                )
            for table in TABLES:
                source, target = trace.join(table), os.path.join(kept, table)
                shutil.copytree(source, target, symlinks=True, copy_function=_link_or_copy)
            for slot in slots:
                shrunk |= (
                    projector.advance(slot, afresh=True, tick=tick).events < before[slot].events
                )
    except OSError as error:
        raise WarpForgeError(f"cannot rebuild {trace.given}: {error}") from error
    for table in TABLES:
        for draft in Path(trace.join(table)).glob(".*.tmp"):  # Of a projector that was killed.
            draft.unlink(missing_ok=True)
    if shrunk:
        return kept
    shutil.rmtree(kept, ignore_errors=True)
    return None
