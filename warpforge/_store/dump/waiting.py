"""What a writer's projector knows of its unfinished calls, which saves reading all of its journal.

In a ring it also knows those whose segments have expired, such as the launch of an hour's hang.
"""

import contextlib
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warpforge._journal.columns import Events
from warpforge._journal.layout import TraceFolder
from warpforge._journal.writer import Value
from warpforge._schema.tables import PROJECTION
from warpforge._store import calls, parts
from warpforge._store.dump.cutting import STANDING_LOSSES
from warpforge._store.dump.edges import spelt
from warpforge._store.manifest import Manifest
from warpforge._store.projection import Projection

_COUNTER_MASK = (1 << 38) - 1
_TRIES = 3  # A checkpoint can be replaced between the reading of the manifest and its own.


class Waiting(NamedTuple):
    next_segment: int  # Of the calls before this segment, only these are unfinished.
    carried: Events

    @property
    def oldest(self) -> int | None:
        waiting = self.carried["call_begin"]
        times = waiting["time"][~waiting["written"]] if len(waiting) else waiting["time"]
        return int(times.min()) if len(times) else None


def _content(path: str, sha256: str) -> bytes:
    content = Path(path).read_bytes() if Path(path).is_file() else b""
    if parts.digest(content) != sha256:
        raise ValueError(path)
    return content


def _from_checkpoint(trace: TraceFolder, slot: int, manifest: Manifest) -> Events:
    projection = Projection(slot)
    path = manifest.checkpoint_path(trace.path, slot)
    projection.restore(_content(path, manifest.checkpoint_sha256))
    return projection.carried


def _from_last_part(trace: TraceFolder, slot: int, manifest: Manifest, offset: int) -> Events:
    """A writer that has ended has no checkpoint, but what waited is all in its last part."""
    own = [part for part in manifest.parts if part.table == "api_calls"]
    if not own:
        return Events()
    last = max(own, key=lambda part: part.number)
    path = parts.part_path(trace.path, "api_calls", slot, last.number)
    table = parts.decode(_content(path, last.sha256))
    is_waiting = pc.match_substring_regex(table["state"], "^(unconfirmed|open)$")
    rows = table.filter(is_waiting).to_pylist()
    begins: list[dict[str, Value]] = [
        {
            name: row[name]
            for name in ("name", "kernel_name", "category", "span_source")
            if row[name]
        }
        | {
            "call": (1 << 62) + index,  # Tables do not keep it.
            "correlation": (row["correlation_id"] or 0) & _COUNTER_MASK,
            "span": (row["span_id"] or 0) & _COUNTER_MASK,
            "time": row["start_ns"] - offset,
            "thread": row["thread_id"] or 0,
            "external": 0 if row["external_id"] is None else row["external_id"] + 1,
        }
        for index, row in enumerate(rows)
    ]
    events = spelt("call_begin", begins)
    found = calls.new_calls(events["call_begin"])
    found["ended"][:] = [row["duration_ns"] is not None for row in rows]
    found["end"][:] = found["time"] + np.array([row["duration_ns"] or 0 for row in rows], "i8")
    return Events({"call_begin": found}, events.texts)


def standing_losses(trace: TraceFolder, slot: int, epoch_offset: int, before: int) -> Events:
    """Those noticed `before` that still hold, such as that the GPU cannot be observed."""
    rows: list[dict[str, Value]] = []
    for number in parts.parts_on_disk(trace.path, "losses", slot):
        path = Path(parts.part_path(trace.path, "losses", slot, number))
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, pa.ArrowException):
            table = parts.decode(path.read_bytes() if path.is_file() else b"", check_pages=True)
            rows += [
                {"time": time, "count": row["count"] or -1}
                | {name: row[name] or "" for name in ("reason", "detail")}
                for row in table.to_pylist()
                if row["reason"] in STANDING_LOSSES
                and 0 < (time := (row["time_ns"] or 0) - epoch_offset) < before
            ]
    return spelt("loss", rows)


def load(trace: TraceFolder, slot: int, epoch_offset: int) -> Waiting:
    """If nothing can be read, it is as of segment 0, and the whole journal has to say."""
    for _ in range(_TRIES):
        manifest = Manifest.load(trace.path, slot)
        if not manifest or manifest.projection != PROJECTION or not manifest.next_segment:
            break
        try:
            if manifest.complete:
                carried = _from_last_part(trace, slot, manifest, epoch_offset)
            else:
                carried = _from_checkpoint(trace, slot, manifest)
        except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile, pa.ArrowException):
            continue
        return Waiting(manifest.next_segment, carried)
    return Waiting(0, Events())
