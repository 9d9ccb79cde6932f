"""Checks every frame and every Parquet file of a trace, and changes nothing."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from warpforge._journal import expiry, reader
from warpforge._journal.layout import TraceFolder
from warpforge._schema.tables import PROJECTION, TABLES
from warpforge._store import parts
from warpforge._store.arrays import arrow_schema
from warpforge._store.manifest import Manifest, known_slots, manifest_path
from warpforge._store.part_files import PART_NAME
from warpforge._store.projector import Progress, no_progress, ticker
from warpforge._store.writer_projector import missing_segments


@dataclass
class Verdict:
    segments: int = 0
    files: int = 0
    journal_damage: list[str] = field(default_factory=list)
    table_damage: list[str] = field(default_factory=list)


def _problem_with(path: Path, table: str, sha256: str | None) -> str | None:
    """A live tail part has no settled hash, and is read through instead."""
    try:
        content = path.read_bytes()
        if sha256:
            return None if parts.digest(content) == sha256 else "its hash does not match"
        rows = parts.decode(content, check_pages=True)
    except FileNotFoundError:
        return "it is missing" if sha256 else None
    except (OSError, ValueError, pa.ArrowException):
        return "it cannot be read"
    return None if rows.schema == arrow_schema(table) else "it has the wrong columns"


def _empty_part_hashes(trace: TraceFolder, verdict: Verdict) -> dict[str, str]:
    try:
        stored = json.loads(Path(parts.empty_hashes_path(trace.path)).read_bytes())
        return {table: str(stored[table]) for table in TABLES}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        verdict.table_damage.append("manifest/empty.json: it cannot be read")
        return {}


def _check_tables(trace: TraceFolder, verdict: Verdict) -> None:
    on_disk = {table: set(Path(trace.join(table)).rglob("*.parquet")) for table in TABLES}
    manifests = {slot: Manifest.load(trace.path, slot) for slot in known_slots(trace)}
    for slot, manifest in manifests.items():
        if manifest is None and os.path.exists(manifest_path(trace.path, slot)):
            verdict.table_damage.append(f"manifest/{slot:05d}.json: it fails its checksum")
    if any(manifest and manifest.projection != PROJECTION for manifest in manifests.values()):
        return  # Another version's tables, which are replaced when the trace is opened.
    empty_hashes = _empty_part_hashes(trace, verdict)
    for table, paths in on_disk.items():
        expected = {Path(trace.join(table, parts.EMPTY_PART)): empty_hashes.get(table)}
        expected[Path(trace.join(table, parts.EXPIRED_PART))] = None
        for slot, stored in manifests.items():
            manifest = stored or Manifest()
            settled = {p.number: p.sha256 for p in manifest.final_parts() if p.table == table}
            tails = [] if manifest.complete else parts.parts_on_disk(trace.path, table, slot)
            for number in [*settled, *tails]:
                path = Path(parts.part_path(trace.path, table, slot, number))
                expected[path] = settled.get(number)
        for path in sorted(paths | expected.keys()):
            verdict.files += path in paths
            problem: str | None = "no manifest lists it, yet a pattern that reads this table would"
            if path in expected:
                problem = _problem_with(path, table, expected[path])
            elif not os.path.lexists(path):
                problem = None
            if problem and not _has_expired(trace, path, manifests):
                verdict.table_damage.append(f"{path.relative_to(trace.path).as_posix()}: {problem}")


def _has_expired(trace: TraceFolder, path: Path, manifests: dict[int, Manifest | None]) -> bool:
    if not (found := PART_NAME.fullmatch(path.name)):
        return False
    slot, number = int(found[1]), int(found[2])
    listed = (each for each in (manifests.get(slot) or Manifest()).parts if each.number == number)
    segments = next(((p.first_segment, p.last_segment) for p in listed), (number, number))
    return expiry.has_gone(trace, slot, *segments)


def _check_writer(
    trace: TraceFolder, slot: int, verdict: Verdict, tick: Callable[[], None]
) -> None:
    manifest = Manifest.load(trace.path, slot) or Manifest()
    damage: list[str] = []
    gaps, events, expected = [], {}, 0
    for segment in reader.read_from(trace, slot, 0, alive=trace.is_alive(slot)):
        if segment.number > expected:
            gaps.append((expected, segment.number - 1))
        damage += [loss.detail for loss in segment.damage]
        counts = segment.events.counts()
        events[segment.number] = sum(n for kind, n in counts.items() if kind != "seal")
        expected = segment.number + 1
        verdict.segments += 1
        tick()
    gaps.append((expected, manifest.next_segment - 1))
    expired = expiry.read(trace, slot)  # Only now, as it may have grown.
    if expiry.is_retired(trace, slot):
        return
    if expired is None:
        damage.append(f"journal/{slot:05d}/{expiry.FILE}: it fails its checksum")
        expired = expiry.Expired()
    if not trace.segments(slot) and not manifest.next_segment:
        damage.append(f"journal/{slot:05d}: all of its segments are missing")
    unexplained = (run for gap in gaps for run in expired.unexplained(*gap))
    damage += [missing_segments(slot, *run).detail for run in unexplained]
    gone = manifest.events - sum(events.values())
    if expired.runs:
        gone = sum(
            each.events
            - sum(events.get(n, 0) for n in range(each.first_segment, each.last_segment + 1))
            for each in manifest.stretches
            if each.last_segment - each.first_segment <= len(events)
            and not expired.touches(each.first_segment, each.last_segment)
        )
    if not damage and gone > 0:
        damage.append(f"journal/{slot:05d}: {gone} events are gone")
    verdict.journal_damage += damage


def verify(trace: TraceFolder, progress: Progress = no_progress) -> Verdict:
    trace.check()
    verdict, slots = Verdict(), known_slots(trace)
    tick = ticker(trace, {slot: Manifest() for slot in slots}, progress)
    for slot in slots:
        _check_writer(trace, slot, verdict, tick)
    claimed, retired = {*slots, *trace.slots()}, expiry.read(trace, None)
    if retired is None:
        verdict.journal_damage.append(f"journal/{expiry.FILE}: it fails its checksum")
    for slot in sorted(set(range(max(claimed, default=0))) - claimed):  # They are claimed in order.
        if slot not in (retired or ()):
            verdict.journal_damage.append(f"journal/{slot:05d}: this process is missing altogether")
    _check_tables(trace, verdict)
    return verdict
