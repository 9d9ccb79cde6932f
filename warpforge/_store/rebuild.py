"""Makes a trace's tables again from its journal."""

from pathlib import Path

from warpforge._errors import WarpForgeError
from warpforge._journal import expiry, liveness
from warpforge._journal.layout import TraceFolder
from warpforge._schema.tables import TABLES
from warpforge._store import remnants
from warpforge._store.manifest import Manifest, known_slots
from warpforge._store.projector import Progress, Projector, no_progress, require_journal, ticker


def rebuild(trace: TraceFolder, progress: Progress = no_progress) -> list[str]:
    """Returns the folders in which old tables are kept, as the journal has lost some of them."""
    trace.check()
    slots = known_slots(trace)
    for slot in slots:
        require_journal(trace, slot)
        # Another host's lease may not be seen from here.
        if liveness.is_tended_elsewhere(trace, slot) and trace.is_alive(slot):
            raise WarpForgeError(
                f"{trace.given} may still be recorded on another host: rebuild it once that has "
                f"ended, or has been silent for {liveness.SILENCE_S:.0f} s"
            )
    tick = ticker(trace, {slot: Manifest() for slot in slots}, progress)
    try:
        with Projector(trace) as projector:
            if not all(projector.lease(slot, wait_s=1) for slot in slots):
                raise WarpForgeError(f"{trace.given} is still being recorded: rebuild it later")
            for slot in slots:
                projector.advance(slot, afresh=True, tick=tick)
            projector.prepare()
            records, manifests = remnants.of_writers(trace)
            holes = {slot: manifest.holes() for slot, manifest in manifests.items()}
            remnants.write(trace.path, remnants.contents(records, expiry.retired(trace), holes))
    except OSError as error:
        raise WarpForgeError(f"cannot rebuild {trace.given}: {error}") from error
    for table in TABLES:
        for draft in Path(trace.join(table)).glob(".*.parquet.*.tmp"):  # Of a killed projector.
            draft.unlink(missing_ok=True)
    return projector.kept
