"""Which writers of which traces a merge takes, and the slots that they get."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from warpforge._errors import WarpForgeError
from warpforge._journal import expiry, reader
from warpforge._journal.layout import MOST_WRITERS, TraceFolder
from warpforge._store.manifest import known_slots

_MOST_SURVEYED = 3  # Segments. The last may be an empty spare, or hold only ceilings.


@dataclass(eq=False)
class Source:
    trace: TraceFolder
    uuids: dict[int, str | None] = field(default_factory=dict)  # By device key.
    first_writer_id: str | None = None
    retired: expiry.Expired = field(default_factory=expiry.Expired)


@dataclass
class Writer:
    source: Source
    slot: int
    writer_id: str | None
    segments: list[list[int]]  # Runs of them: first, last.
    reach: tuple[int, int, int]  # Of two copies of a writer, the greater holds more.


@dataclass
class Plan:
    sources: list[Source] = field(default_factory=list)
    writers: list[Writer] = field(default_factory=list)  # By their new slots.
    repeats: int = 0
    partial_repeats: int = 0  # Those that held a segment which the chosen copy lacks.


def _survey(source: Source, slot: int) -> Writer:
    trace, writer_id, events = source.trace, None, []
    if not (numbers := trace.segments(slot)):
        raise WarpForgeError(
            f"{trace.given} has the tables of process {slot} but not its journal, which a merge "
            "needs: `warpforge query` reads a folder of traces without one"
        )
    for number in numbers[::-1][:_MOST_SURVEYED]:
        # As a live one's, which reads only this segment and takes no offence at its end.
        segment = next(reader.read_from(trace, slot, number, alive=True), None)
        if segment is None:
            continue
        events.append(sum(n for kind, n in segment.events.counts().items() if kind != "seal"))
        source.uuids |= {row["device"]: row["uuid"] for row in segment.events.rows("device")}
        if row := next(segment.events.rows("segment"), None):
            writer_id = "".join(f"{row[f'writer_{h}'] % (1 << 64):016x}" for h in ("high", "low"))
            break
    reach = numbers[-1], len(numbers), sum(events)
    if trace.is_replaced(slot):  # Only this form has rocprofv3's records.
        reach = 1 << 32, *reach[1:]
    return Writer(source, slot, writer_id, expiry.joined([n, n] for n in numbers), reach)


def _retired_ids(source: Source) -> set[object]:
    return {str(row.get("writer_id")) for row in source.retired.rows.get("processes", [])}


def _read_source(trace: TraceFolder) -> tuple[Source, list[Writer]]:
    trace.check()
    source = Source(trace, retired=expiry.retired(trace))
    for row in source.retired.rows.get("devices", []):
        if type(row.get("device")) is int:
            source.uuids[row["device"]] = row["uuid"] if type(row.get("uuid")) is str else None
    writers = [_survey(source, slot) for slot in known_slots(trace)]
    source.first_writer_id = writers[0].writer_id if writers else None
    return source, writers


def make_plan(traces: Sequence[TraceFolder]) -> Plan:
    plan, chosen, retired_ids = Plan(), dict[object, Writer](), set[object]()
    for source, writers in map(_read_source, traces):
        plan.sources.append(source)
        if (ids := _retired_ids(source)) and ids <= retired_ids:
            source.retired = expiry.Expired()
        retired_ids |= ids
        for writer in writers:
            identity = writer.writer_id or (source.trace.path, writer.slot)
            if (other := chosen.setdefault(identity, writer)) is not writer:
                kept, left = (writer, other) if writer.reach > other.reach else (other, writer)
                chosen[identity] = kept
                plan.repeats += 1
                is_within = itertools.starmap(expiry.Expired(kept.segments).covers, left.segments)
                plan.partial_repeats += not all(is_within)
    plan.writers = list(chosen.values())
    runs = (run for source in plan.sources for run in source.retired.runs)
    count = len(plan.writers) + sum(last - first + 1 for first, last in runs)
    if count > MOST_WRITERS:
        raise WarpForgeError(
            f"these traces have {count:,} processes, and one can hold {MOST_WRITERS:,}: "
            "merge fewer, or read their folder with `warpforge query`"
        )
    return plan
