"""Keeps a writer's old parts when they hold more than its journal still does."""

import contextlib
import os
import shutil

from warpforge._journal import expiry
from warpforge._journal.layout import TraceFolder
from warpforge._schema.tables import TABLES
from warpforge._store import parts
from warpforge._store.manifest import Manifest


class OldParts:
    """Made before a writer is projected from its start. Hard links make that cheap."""

    def __init__(self, trace: TraceFolder, slot: int) -> None:
        self._manifest = Manifest.load(trace.path, slot)
        names = (trace.join(f"before-rebuild-{number}") for number in range(1, 1 << 30))
        self._folder = next(path for path in names if not os.path.lexists(path))
        self._has_expired = bool(expiry.load(trace, slot).runs)
        self._any = False
        for table in TABLES:
            for number in parts.parts_on_disk(trace.path, table, slot):
                old, kept = (
                    parts.part_path(r, table, slot, number) for r in (trace.path, self._folder)
                )
                os.makedirs(os.path.dirname(kept), exist_ok=True)
                self._any = True
                try:
                    os.link(old, kept)
                except FileNotFoundError:
                    continue  # It has just expired.
                except OSError:
                    shutil.copy2(old, kept, follow_symlinks=False)

    def settle(self, new: Manifest) -> str | None:
        """The folder that they are kept in, unless the new parts are as good."""
        poorer = new.events < self._manifest.events if self._manifest else new.damaged
        if self._has_expired and not new.damaged:  # Fewer events are then to be expected.
            poorer = False
        if self._any and poorer:
            return self._folder
        if self._any:
            with contextlib.suppress(OSError):
                shutil.rmtree(self._folder)
        return None
