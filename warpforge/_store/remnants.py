"""`TABLE/expired.parquet`: what the records of expiry say, as rows.

These are the losses, and the rows that what remains still refers to.
"""

import contextlib
import datetime
import json
import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from warpforge._journal import expiry, reader
from warpforge._journal.atomic import write_atomically
from warpforge._journal.columns import Array
from warpforge._journal.expiry import Expired, Row
from warpforge._journal.layout import TraceFolder
from warpforge._schema.tables import TABLES
from warpforge._store import parts
from warpforge._store.arrays import batch_of_rows
from warpforge._store.coverage import expired_row
from warpforge._store.facts import Facts
from warpforge._store.manifest import Manifest, known_slots

KEPT_TABLES = ("spans", "processes", "devices")
_TYPES = {"string": str, "bool": bool}
Holes = Mapping[int, Sequence[tuple[int, int]]]  # Each writer's, as its manifest gives them.


def _counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"


def _losses(expired: Expired, slot: int | None, of_what: str) -> list[Row]:
    if not expired.segments and expired.events == 0:  # A dump has left them out on purpose.
        return []
    when = ""
    if expired.until_ns:
        moment = datetime.datetime.fromtimestamp(expired.until_ns // 10**9, datetime.UTC)
        when = f", the newest from {moment:%Y-%m-%d %H:%M:%S} UTC"
    amount = _counted(expired.segments, "segment") if expired.segments else "some segments"
    found = [("expired", expired.events, f"not kept: {amount} {of_what}{when}")]
    found += [
        (
            "expired_unexported",
            None,
            f"{_counted(count, 'segment')} {of_what} expired before `{name}` had delivered them",
        )
        for name, count in sorted(expired.unexported.items())
    ]
    shared = {"time_ns": expired.until_ns or None, "process_id": slot}
    return [{"reason": r, "count": count, "detail": detail} | shared for r, count, detail in found]


def _typed(table: str, row: Row) -> Row:
    """Only the table's columns, and only values of their types."""
    columns = TABLES[table].columns
    return {
        c.name: row[c.name] for c in columns if type(row.get(c.name)) is _TYPES.get(c.type, int)
    }


def of_writers(trace: TraceFolder) -> tuple[dict[int, Expired], dict[int, Manifest]]:
    """Each one's record, and its manifest without what has expired."""
    manifests = {slot: Manifest.load(trace.path, slot) or Manifest() for slot in known_slots(trace)}
    records = {slot: expiry.load(trace, slot) for slot in manifests}
    return records, {slot: each.without(records[slot]) for slot, each in manifests.items()}


def rows_of(
    writers: Mapping[int, Expired], retired: Expired, holes: Holes | None = None
) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {"losses": [], "steering": []}
    records = []
    for slot, expired in sorted(writers.items()):
        if expired.runs and slot not in retired:
            records.append(expired)
            rows["losses"] += _losses(expired, slot, "of this process")
            rows["steering"] += [
                expired_row(*at) | {"process_id": slot} for at in (holes or {}).get(slot, ())
            ]
    if retired.runs:
        count = sum(last - first + 1 for first, last in retired.runs)
        whose = f"of {_counted(count, 'process', 'es')} of which nothing is left"
        rows["losses"] += _losses(retired, None, whose)
    for table in KEPT_TABLES:
        kept = (row for each in (*records, retired) for row in each.rows.get(table, []))
        rows[table] = [_typed(table, row) for row in kept]
    return rows


def contents(
    writers: Mapping[int, Expired], retired: Expired, holes: Holes | None = None
) -> dict[str, bytes]:
    """The file of each table that has such rows."""
    return {
        table: bytes(parts.encode(table, [batch_of_rows(table, found)]))
        for table, found in rows_of(writers, retired, holes).items()
        if found
    }


def write(root: str, files: Mapping[str, bytes]) -> None:
    """Only what differs."""
    for table in ("losses", "steering", *KEPT_TABLES):
        path = os.path.join(root, table, parts.EXPIRED_PART)
        if os.path.islink(os.path.dirname(path)):  # It leads out of the trace.
            continue
        if table not in files:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        elif not holds(path, files[table]):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomically(path, files[table], durable=False)


def holds(path: str, content: bytes) -> bool:
    with contextlib.suppress(OSError):
        if os.path.getsize(path) == len(content):
            with open(path, "rb") as file:
                return file.read() == content
    return False


def within(rows: Iterable[Row], most_bytes: int) -> list[Row]:
    """The first rows that fit."""
    kept = []
    for row in rows:
        if (size := len(json.dumps(row))) <= most_bytes:
            kept.append(row)
            most_bytes -= size
    return kept


def _times_of(spans: pa.RecordBatch) -> tuple[Array, Array, Array]:
    """Starts, durations, and which have ended. Arrow's own conversions would import pandas."""
    count, (_, starts) = len(spans), spans["start_ns"].buffers()
    validity, durations = spans["duration_ns"].buffers()
    ended = np.ones(count, bool)
    if validity is not None:
        ended = np.unpackbits(np.frombuffer(validity, "u1"), count=count, bitorder="little") > 0
    return np.frombuffer(starts, "i8", count), np.frombuffer(durations, "i8", count), ended


def spans_reaching(
    paths: Iterable[str], held: list[Row], stretches: Sequence[tuple[int, int]], most_bytes: int
) -> list[Row]:
    """Of the spans in `paths` and `held`, the longest that overlap any of `stretches`."""
    rows = [
        row
        for row in held
        if {"start_ns", "duration_ns"} <= _typed("spans", row).keys()
        and any(a - row["duration_ns"] <= row["start_ns"] <= b for a, b in stretches)
    ]
    for path in paths:
        with contextlib.suppress(OSError, ValueError, LookupError, pa.ArrowException):
            with open(path, "rb") as file:
                spans = parts.decode(file.read(), check_pages=True)
            starts, durations, ended = _times_of(spans.combine_chunks().to_batches()[0])
            wanted = np.zeros(len(starts), bool)
            for start_ns, end_ns in stretches:
                wanted |= ended & (starts <= end_ns) & (starts + durations >= start_ns)
            places = np.flatnonzero(wanted)
            for place in places[np.argsort(-durations[places])][: most_bytes // 150].tolist():
                rows.append(_typed("spans", spans.slice(place, 1).to_pylist()[0]))
    rows = [row | {"gpu_seen": "partial"} if row.get("gpu_seen") == "full" else row for row in rows]
    distinct = {row.get("span_id"): row for row in rows}
    return within(sorted(distinct.values(), key=lambda row: -row["duration_ns"]), most_bytes)


def last_words(trace: TraceFolder, slot: int) -> dict[str, list[Row]]:
    """An ended writer's row of `processes`, and those of the devices that it claimed."""
    facts = Facts()
    for segment in reader.read_from(trace, slot, min(trace.segments(slot)[-2:]), alive=False):
        offsets = segment.events["segment"]["epoch_offset"].tolist()
        facts.epoch_offset = offsets[0] if offsets else facts.epoch_offset
        facts.update(segment.events)
    rows = facts.closing_rows(alive=False, unconfirmed=0)
    return {
        table: [_typed(table, row) | {"process_id": slot} for row in rows[table]]
        for table in ("processes", "devices")
    }
