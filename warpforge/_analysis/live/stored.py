"""What the projector has kept of a writer's past, which spares reading its whole journal."""

import contextlib
import os
import zipfile
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from warpforge._analysis.live.waiting import Kernel
from warpforge._journal.columns import Columns
from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._store import parts
from warpforge._store.manifest import Manifest
from warpforge._store.part_reading import is_among, values
from warpforge._store.projection import Projection
from warpforge._store.scope import COUNTER_BITS

Lost = Counter[tuple[int, str]]  # By slot and reason. One with no known count has 0.
_COUNTER = (1 << COUNTER_BITS) - 1
# A part may be replaced or expire as it is read, and a stranger's may hold anything.
_UNREADABLE = (OSError, ValueError, TypeError, LookupError, AttributeError, pa.ArrowException)


def checkpoint(trace: TraceFolder, slot: int, manifest: Manifest) -> Projection | None:
    """The projection as it was before the manifest's next segment."""
    path = manifest.checkpoint_path(trace.path, slot)
    with contextlib.suppress(*_UNREADABLE, zipfile.BadZipFile):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                content = file.read()
            if parts.digest(content) == manifest.checkpoint_sha256:
                projection = Projection(slot)
                projection.restore(content)
                return projection
    return None


def _read(path: str, numbers: list[str], labels: list[str]) -> pa.Table:
    if not os.path.isfile(path):
        raise FileNotFoundError(path)
    with pq.ParquetFile(path, read_dictionary=labels, page_checksum_verification=True) as file:
        return file.read(numbers + labels, use_threads=False)


def _last_part(trace: TraceFolder, slot: int, manifest: Manifest, table: str) -> str:
    number = max(part.number for part in manifest.final_parts() if part.table == table)
    return parts.part_path(trace.path, table, slot, number)


def last_kernels(
    trace: TraceFolder, slot: int, manifest: Manifest, epoch_offset: int
) -> tuple[Kernel | None, Kernel | None]:
    """The last to end, and the first of the last ones that have no times."""
    try:
        path = _last_part(trace, slot, manifest, "kernels")
        rows = _read(path, ["start_ns", "duration_ns", "correlation_id"], ["name"])
        (starts, is_timed), (durations, _) = values(rows["start_ns"]), values(rows["duration_ns"])
        ids, is_launched = values(rows["correlation_id"])
        ends = np.where(is_timed, starts + durations - epoch_offset, 0)

        def kernel(row: int, time: int) -> Kernel:
            return Kernel(
                rows["name"][row].as_py(), int(ids[row] * is_launched[row]) & _COUNTER, time
            )

        last = kernel(int(ends.argmax()), int(ends.max())) if is_timed.any() else None
        if is_timed.all():
            return last, None
        latest = int(np.flatnonzero(~is_timed)[-1])
        timed_before = np.flatnonzero(is_timed[:latest])
        first = int(timed_before[-1]) + 1 if len(timed_before) else 0
        return last, kernel(first, int(ends[first:].max() or ends.max()))
    except _UNREADABLE:
        return None, None


def last_calls(
    trace: TraceFolder, slot: int, manifest: Manifest, epoch_offset: int
) -> Columns | None:
    """What a writer that has ended was waiting for, in the columns that `Waiting` has."""
    try:
        path = _last_part(trace, slot, manifest, "api_calls")
        numbers = ["start_ns", "duration_ns", "correlation_id"]
        rows = _read(path, numbers, ["name", "kernel_name", "state"])
        is_unconfirmed = is_among(rows["state"], {"unconfirmed"})
        is_open = ~values(rows["duration_ns"])[1]
        wanted = np.flatnonzero(is_open | is_unconfirmed)
        names = {}
        for key in ("name", "kernel_name"):
            column = rows[key].combine_chunks()
            indices, is_known = values(column.indices)
            texts = np.array([*column.dictionary.to_pylist(), None], object)
            names[key] = texts[np.where(is_known, indices, -1)[wanted]]
        return Columns(
            {
                "call": np.zeros(len(wanted), "i8"),
                "correlation": values(rows["correlation_id"])[0][wanted] & _COUNTER,
                "time": values(rows["start_ns"])[0][wanted] - epoch_offset,
                **names,
                "is_open": is_open[wanted],
                "is_unconfirmed": is_unconfirmed[wanted],
            }
        )
    except _UNREADABLE:
        return None


class StoredLosses:
    """The table `losses`, of which only the files that have changed are read again."""

    def __init__(self, trace: TraceFolder) -> None:
        self._folder = trace.join("losses")
        self._known: dict[tuple[str, int, int], Lost] = {}

    def _files(self) -> Iterator[tuple[str, int, int]]:
        for name in list_folder(self._folder):
            if name.endswith(".parquet") and name != parts.EMPTY_PART:
                with contextlib.suppress(OSError):
                    found = os.stat(os.path.join(self._folder, name))
                    yield name, found.st_mtime_ns, found.st_size

    def _counts(self, name: str) -> Lost:
        counts = Lost()
        with contextlib.suppress(*_UNREADABLE):
            rows = _read(os.path.join(self._folder, name), ["process_id", "count"], ["reason"])
            for row in rows.to_pylist():
                counts[int(row["process_id"] or 0), str(row["reason"])] += int(row["count"] or 0)
        return counts

    def counts(self) -> Lost:
        known, total = self._known, Lost()
        self._known = {
            key: known[key] if key in known else self._counts(key[0]) for key in self._files()
        }
        for counts in self._known.values():
            total.update(counts)
        return total
