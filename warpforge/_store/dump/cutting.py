"""Cuts one writer's segments down to what happened since some time, newest segment first.

In that order a kernel is met before its launch, and a launch before its span, so what is older than
the cut stays exactly if something that stays refers to it, or if it has not finished.
"""

import numpy as np

from warpforge._journal.columns import Array, Columns, Events, no_records
from warpforge._journal.operations import OWN_LAUNCH
from warpforge._journal.simulation import FIRST_ID
from warpforge._store import calls, salt
from warpforge._store.device_work import has_times

_NONE = np.zeros(0, "i8")
_LAUNCH_BITS = 20  # A launch's id is its operation's, above these.
# Each segment repeats these, so they are no reason to keep an old one.
_REPEATED = {"segment", "anchor", "process", "device", "span_begin"}
_OF_A_MOMENT = ("log", "device_sample", "pause", "backend_calls", "runtime_call")
_OF_THE_WINDOWS = ("window_begin", "window_end", "steering")
_OF_A_KERNEL = ("counter", "core_counter", "pc_sample", "salted_launch")
# What these say holds for the rest of a process.
STANDING_LOSSES = {"gpu_unobserved", "cupti_conflict", "no_collector", "no_attribution"}
STANDING_LOSSES |= {"counters_forbidden", "counters_busy", "counters_unavailable", "salt_refused"}
_IN_A_SPAN = ("kernel", "copy", "call_begin", "operation", "log", "graph_node", "runtime_call")


def last_sign_of_life(events: Events) -> int:
    """0 if these events have no time."""
    timed = (r["time"] for k, r in events.records.items() if k != "seal" and "time" in r.arrays)
    return max((int(times.max(initial=0)) for times in timed), default=0)


def _ends_of(ids: Array, ends: Columns, key: str) -> tuple[Array, Array]:
    """Whether each has ended, and where in `ends`."""
    rows, found = calls.find(ends[key], ids)
    return found, rows


def _at(values: Array, rows: Array, found: Array) -> Array:
    picked: Array = values[rows] * found if len(values) else np.zeros(len(rows), values.dtype)
    return picked


def _yet_to_meet(ids: Array, met: Array) -> Array:
    """Ids rise, so a call that is newer than all of `met` never will be. Vortex's rise apart."""
    for is_vortex in (False, True):
        if newest := met[(met >= FIRST_ID) == is_vortex].max(initial=0):
            ids = ids[(ids <= newest) | ((ids >= FIRST_ID) != is_vortex)]
    return ids[~np.isin(ids, met)]


class Cutter:
    """`since` is on the journal's clock."""

    def __init__(self, since: int) -> None:
        self._since = since
        self._has_skipped = False
        self._launches = [_NONE]
        self._dropped_kernels, self._first_kernel = [_NONE], 1 << 62
        self._forget()

    def _forget(self) -> None:
        # What later segments have said of calls, operations and spans that are yet to be met.
        self._call_ends, self._span_ends = no_records("call_end"), no_records("span_end")
        self._operation_ends = no_records("operation_end")
        self._kept_work = self._dropped_work = self._later_calls = _NONE
        self._wanted_spans = self._later_spans = self._wanted_operations = _NONE
        self._later_kernels = _NONE

    def skip_hole(self) -> None:
        """What seems unfinished from here on may have finished in segments that are gone."""
        self._has_skipped = True
        self._forget()

    @property
    def wants_more(self) -> bool:
        """Whether something that stays refers to what has not been met yet."""
        return any(map(len, (self._kept_work, self._wanted_spans, self._wanted_operations)))

    def is_old(self, events: Events) -> bool:
        ends = (int(events[kind]["end"].max(initial=0)) for kind in ("kernel", "copy"))
        return max(last_sign_of_life(events), *ends) < self._since

    def cut(self, events: Events) -> tuple[Events, bool]:
        """What stays of the next older segment, and whether that is more than any repeats."""
        is_old, kept = self.is_old(events), dict(events.records)
        for kind in _OF_A_MOMENT:
            ends = events[kind]["time"] + events[kind].arrays.get("duration", 0)
            kept[kind] = events[kind].take(ends >= self._since)
        standing = [index for index, text in enumerate(events.texts) if text in STANDING_LOSSES]
        losses = events["loss"]
        kept["loss"] = losses.take(
            (losses["time"] >= self._since) | np.isin(losses["reason"], standing)
        )
        for kind in ("kernel", "copy"):
            kept[kind] = self._work(kind, events[kind], is_old=is_old)
        kept |= self._calls(events)
        kept |= self._operations(events, kept)
        kept |= self._spans(events, kept)
        unwanted = ["seal", *_OF_THE_WINDOWS * is_old]
        kept = {kind: rows for kind, rows in kept.items() if len(rows) and kind not in unwanted}
        return Events(kept, events.texts), not is_old or bool(kept.keys() - _REPEATED)

    def _work(self, kind: str, work: Columns, *, is_old: bool) -> Columns:
        stays = np.where(has_times(work), work["end"] >= self._since, not is_old)
        launched = work["correlation"] != 0
        self._kept_work = np.union1d(self._kept_work, work["correlation"][stays & launched])
        self._dropped_work = np.union1d(self._dropped_work, work["correlation"][~stays & launched])
        if kind == "kernel":
            self._first_kernel = int(work["kernel"][stays].min(initial=self._first_kernel))
            self._dropped_kernels += [] if is_old else [work["kernel"][~stays]]
        return work.take(stays)

    def _calls(self, events: Events) -> dict[str, Columns]:
        """A call's return moves into the segment of its entry, so that they stay or go together."""
        begins, ends = events["call_begin"], events["call_end"].followed_by(self._call_ends)
        ended, rows = _ends_of(begins["call"], ends, "call")
        correlations = begins["correlation"]
        has_kept = np.isin(correlations, self._kept_work)
        has_dropped = np.isin(correlations, self._dropped_work)
        joined = begins.with_columns(
            confirmed=has_kept | has_dropped,
            captured=_at(ends["captured"], rows, ended) != 0,
            result=_at(ends["result"], rows, ended),
        )
        is_unfinished = ~ended | calls.is_unconfirmed(joined)
        is_recent = np.maximum(begins["time"], _at(ends["time"], rows, ended)) >= self._since
        # Without its kernel, a launch would seem never to have been confirmed.
        stays = np.where(is_unfinished, not self._has_skipped, is_recent & ~has_dropped) | has_kept
        self._kept_work, self._dropped_work = (
            _yet_to_meet(ids, correlations) for ids in (self._kept_work, self._dropped_work)
        )
        is_unmet = ~np.isin(ends["call"], begins["call"])
        self._call_ends = ends.take(is_unmet)
        return {"call_begin": begins.take(stays), "call_end": ends.take(rows[stays & ended])}

    def waiting_calls(self, carried: Events, before: int) -> Events:
        """Of a projection's carry, the calls made `before` that are unfinished or wanted."""
        waiting = carried["call_begin"]
        waiting = waiting.take(~waiting["written"] & (waiting["time"] < before))
        ended = waiting.take(waiting["ended"])
        ends = {name: ended[name] for name in ("call", "result", "captured", "no_result")}
        records = {
            "call_begin": Columns(
                {name: waiting[name] for name in no_records("call_begin").arrays}
            ),
            "call_end": Columns(ends | {"time": ended["end"]}),
        }
        kept = self._calls(Events(records, carried.texts))
        return Events(kept, carried.texts).compacted()

    def _operations(self, events: Events, kept: dict[str, Columns]) -> dict[str, Columns]:
        launches, begins = events["operation_launch"], events["operation"]
        calls_here, kernels_here = kept["call_begin"]["correlation"], kept["kernel"]["kernel"]
        known = np.concatenate([calls_here, self._later_calls, self._kept_work])
        stays = np.isin(launches["correlation"], known[known != 0])
        stays |= np.isin(launches["kernel"], np.append(kernels_here, self._later_kernels))
        self._later_calls, self._later_kernels = calls_here, kernels_here
        launches = launches.take(stays)
        self._launches.append(launches["launch"])
        owners = launches["launch"][launches["launch"] & OWN_LAUNCH == 0] >> _LAUNCH_BITS
        wanted = np.union1d(self._wanted_operations, owners)
        ends = events["operation_end"].followed_by(self._operation_ends)
        ended, rows = _ends_of(begins["operation"], ends, "operation")
        stays = np.where(ended, begins["time"] >= self._since, not self._has_skipped)
        stays |= np.isin(begins["operation"], wanted)
        self._wanted_operations = np.setdiff1d(wanted, begins["operation"])
        self._operation_ends = ends.take(~np.isin(ends["operation"], begins["operation"]))
        found = {"operation": begins.take(stays), "operation_end": ends.take(rows[stays & ended])}
        # Salt is sorted out by `finish`, but in an old segment it is mostly of what has gone.
        for kind in salt.MOST_WAITING if self.is_old(events) else ():
            found[kind] = events[kind].take(np.isin(events[kind]["launch"], launches["launch"]))
        for kind in _OF_A_KERNEL if self.is_old(events) else ():
            found[kind] = events[kind].take(events[kind]["kernel"] >= self._first_kernel)
        return found | {"operation_launch": launches}

    def _spans(self, events: Events, kept: dict[str, Columns]) -> dict[str, Columns]:
        begins, ends = events["span_begin"], events["span_end"].followed_by(self._span_ends)
        spans = begins["span"]
        ended, rows = _ends_of(spans, ends, "span")
        referred = [kept[kind]["span"] for kind in _IN_A_SPAN if kind in kept]
        wanted = np.unique(np.concatenate([self._wanted_spans, *referred]))
        is_recent = _at(ends["time"], rows, ended) >= self._since
        stays = np.where(ended, is_recent, not self._has_skipped)
        stays |= np.isin(spans, self._later_spans) | np.isin(spans, wanted)
        added = stays
        while added.any():
            outer = np.append(begins["parent"][added], begins["forward"][added])
            wanted = np.union1d(wanted, outer)
            added = np.isin(spans, outer) & ~stays
            stays = stays | added
        # One that a later segment has given is not wanted again from an earlier one.
        self._wanted_spans = np.setdiff1d(wanted, np.append(spans, 0))
        self._later_spans = spans[stays]
        # An end that goes may yet be wanted, for as long as its span is repeated.
        self._span_ends = ends.take(np.unique(rows[ended & ~stays]))
        return {
            "span_begin": begins.take(stays),
            "span_end": ends.take(np.unique(rows[ended & stays])),
        }

    def finish(self, events: Events) -> Events:
        """Once all are cut: without what belongs to a kernel that has gone from another segment."""
        self._launches = [launches := np.concatenate(self._launches)]
        self._dropped_kernels = [dropped := np.concatenate(self._dropped_kernels)]
        kept = dict(events.records)
        for kind in kept.keys() & {*salt.MOST_WAITING}:
            kept[kind] = kept[kind].take(np.isin(kept[kind]["launch"], launches))
        for kind in kept.keys() & {*_OF_A_KERNEL}:
            kernels = kept[kind]["kernel"]
            stays = (kernels >= self._first_kernel) & ~np.isin(kernels, dropped)
            times = kept[kind].arrays.get("time", np.zeros(len(kernels), "i8"))
            is_recent = (times == 0) | (times >= self._since)
            kept[kind] = kept[kind].take(np.where(kernels != 0, stays, is_recent))
        return Events(kept, events.texts)
