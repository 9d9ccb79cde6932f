"""Folds one writer's events into table rows, a chunk at a time.

What cannot be settled yet (an open span, a launch whose kernel has not run) is carried to the next
chunk. The carry is small and bounded, so memory does not grow with the length of a run.
"""

import copy
import dataclasses
import io
import json
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from warpforge._journal.columns import Array, Columns, Events, no_records
from warpforge._journal.reader import Loss
from warpforge._schema.events import code
from warpforge._store import calls, device_work, operations, profiles, salt, spans
from warpforge._store.arrays import Rows, batch_of_rows
from warpforge._store.coverage import Coverage, expired_row
from warpforge._store.facts import Facts, Row
from warpforge._store.scope import Scope

_SALT_KINDS = tuple(salt.MOST_WAITING)
_CPU, _SIMULATED = code("backend", "cpu"), code("timing", "simulated")


def _nothing_carried() -> dict[str, Columns]:
    carried = {kind: no_records(kind) for kind in ("span_begin", "operation", *_SALT_KINDS)}
    carried["call_begin"] = calls.new_calls(no_records("call_begin"))
    carried["operation_launch"] = operations.new_launches(no_records("operation_launch"))
    return carried


def expired_rows(slot: int, stretches: Iterable[tuple[int, int]]) -> Rows:
    """What tells the views of a ring's holes, each from and to a time since the epoch."""
    rows = [expired_row(*stretch) | {"process_id": slot} for stretch in stretches]
    return {"steering": [batch_of_rows("steering", rows)]} if rows else {}


class Projection:
    """`epoch_offset` is used if damage has taken the writer's own."""

    def __init__(self, slot: int, epoch_offset: int | None = None) -> None:
        self.slot = slot
        self.facts = Facts()
        self._spare_offset = epoch_offset
        self._coverage = Coverage()
        self._carry = Events(_nothing_carried())

    @property
    def carried(self) -> Events:
        """What waits for more events. It must not be changed."""
        return self._carry

    @property
    def complete_ns(self) -> int | None:
        """Launches up to this time have their device records. A hole that follows begins here."""
        facts, latest = self.facts, self._coverage.latest_launch
        if facts.epoch_offset is None or not facts.last_seen:
            return None
        waiting = calls.is_unconfirmed(self._carry["call_begin"])
        times = self._carry["call_begin"]["time"][waiting]
        # A launch that later ones have overtaken may never be confirmed.
        return int(times[times >= latest].min(initial=facts.last_seen)) + facts.epoch_offset

    def note_expired(self, until_ns: int) -> None:
        """Rows up to this time since the epoch are gone, so no span that was open then is whole."""
        until = until_ns - (self.facts.epoch_offset or 0)
        self._coverage.expired_until = max(self._coverage.expired_until, until)

    def cut_steering(self) -> Rows:
        """The stretch of `steering` so far, for a part that may outlast the ones after it."""
        rows = self._coverage.cut(self.facts.last_seen, self.facts.epoch_offset or 0)
        return self._small_tables({"steering": rows})

    def skip_expired(self) -> None:
        """Before the first events after a hole. What waited is not lost, but has expired too."""
        self._carry = Events(_nothing_carried())
        self._coverage.skip(self.facts.last_seen)

    def fork(self) -> "Projection":
        """A copy that can be fed without affecting this one."""
        twin = copy.copy(self)
        twin.facts = copy.deepcopy(self.facts)
        twin._coverage = self._coverage.copy()
        return twin

    def feed(self, events: Events, losses: Iterable[Loss] = ()) -> Rows:
        """The rows that are final after this chunk."""
        lost: list[Row] = [
            {"reason": loss.reason, "count": loss.records, "detail": loss.detail} for loss in losses
        ]
        count = sum(size for kind, size in events.counts().items() if kind != "seal")
        self.facts.events += count
        offset = self._find_epoch_offset(events)
        if offset is None:
            if count:
                detail = "these events cannot be placed in time, as their clock anchors are gone"
                lost.append({"reason": "damaged_frame", "count": count, "detail": detail})
            return self._small_tables({"losses": lost})
        small = self.facts.update(events)
        small["losses"] += lost
        small["steering"] = self._coverage.update(events, offset)
        rows = self._join(events, offset)
        if len(events["seal"]):
            small["window_work"] = self._coverage.end_segment(offset)
        return rows | self._small_tables(small)

    def tail(self, *, alive: bool) -> Rows:
        """The rows of what is still carried, as things stand."""
        scope = Scope(self.slot, self.facts.epoch_offset or 0, self._carry.texts)
        waiting = self._carry["call_begin"].take(~self._carry["call_begin"]["written"])
        unconfirmed = int(calls.is_unconfirmed(waiting).sum())
        waiting_salt = salt.count_unsettled(
            {kind: self._carry[kind] for kind in _SALT_KINDS}, self._carry["operation_launch"]
        )
        small = self.facts.closing_rows(
            alive=alive, unconfirmed=unconfirmed, waiting_salt=waiting_salt
        )
        small["steering"] = self._coverage.stretch(self._last_time(), scope.epoch_offset)
        small["window_work"] = self._coverage.work_rows(scope.epoch_offset)
        rows = self._small_tables(small)
        if len(self._carry["operation"]):
            rows["operations"] = [operations.operation_rows(scope, self._carry["operation"])]
        if len(waiting):
            rows["api_calls"] = [calls.call_rows(scope, waiting)]
        if len(self._carry["span_begin"]):
            rows["spans"] = [self._span_rows(scope, self._carry["span_begin"])]
        return rows

    def spans_of_waiting_calls(self) -> set[int]:
        """The counters of the spans that device work yet to come may belong to."""
        return set(np.unique(self._carry["call_begin"]["span"]).tolist())

    def _find_epoch_offset(self, events: Events) -> int | None:
        if self.facts.epoch_offset is None:
            offsets = [*events["segment"]["epoch_offset"], *events["anchor"]["epoch_offset"]]
            self.facts.epoch_offset = int(offsets[0]) if offsets else self._spare_offset
        return self.facts.epoch_offset

    def _small_tables(self, tables: dict[str, list[Row]]) -> Rows:
        return {
            table: [batch_of_rows(table, [row | {"process_id": self.slot} for row in rows])]
            for table, rows in tables.items()
            if rows
        }

    def _last_time(self) -> int:
        has_ended = self.facts.end.get("ending", "running") != "running"
        return self._coverage.last_time(self.facts.last_seen, has_ended=has_ended)

    def _span_rows(self, scope: Scope, records: Columns) -> pa.RecordBatch:
        starts = records["time"].astype("i8")
        ends = records.arrays.get("end", np.full(len(starts), self._last_time())).astype("i8")
        # An imported file, which has no boot, does not say when its profiler was on.
        is_recorded = bool(self.facts.process.get("boot_id"))
        return spans.span_rows(scope, records, self._coverage.seen(starts, ends) * is_recorded)

    def _place(self, work: Columns, join: calls.CallJoin) -> tuple[device_work.Placement, Array]:
        """Also which have times. The others are counted as lost, unless a file never gave any."""
        origin, timed = join.claim(work), device_work.has_times(work)
        self.facts.bad_timestamps += int((~timed & (work["stated"] == 0)).sum())
        placement = device_work.place(work, origin)
        on_gpu = timed & (work["backend"] != _CPU) if "backend" in work.arrays else timed
        on_gpu = on_gpu & (work["timing"] != _SIMULATED)
        self._coverage.add_work(work, on_gpu, origin.time, placement.shift)
        return placement, timed

    def _join(self, events: Events, epoch_offset: int) -> Rows:
        carry = self._carry.with_texts_from(len(events.texts))
        scope = Scope(self.slot, epoch_offset, events.texts + carry.texts)
        rows: Rows = {}
        join = calls.CallJoin(carry["call_begin"], events["call_begin"], events["call_end"])
        launches = carry["operation_launch"].followed_by(
            operations.new_launches(events["operation_launch"])
        )
        if len(kernels := events["kernel"]):
            placement, timed = self._place(kernels, join)
            starts = (kernels["start"] + placement.shift) * timed
            owners = operations.claim_launches(launches, kernels, starts, placement.span)
            rows["kernels"] = [device_work.kernel_rows(scope, kernels, placement, owners)]
        if len(copies := events["copy"]):
            placement, _ = self._place(copies, join)
            rows["copies"] = [device_work.copy_rows(scope, copies, placement)]
        joined, carried = self._join_salt(carry, events, launches)
        if joined and (batches := salt.salt_rows(scope, joined)):
            rows["salt"] = batches
        finished, carried["operation"] = operations.join_operations(
            carry["operation"].followed_by(events["operation"]), events["operation_end"]
        )
        final_calls, carried_calls = join.split()
        self.facts.unconfirmed += int(calls.is_unconfirmed(final_calls).sum())
        ended, still_open = spans.join_spans(
            carry["span_begin"], events["span_begin"], events["span_end"]
        )
        for table, records, to_rows in (
            ("api_calls", final_calls, calls.call_rows),
            ("spans", ended, self._span_rows),
            ("graph_nodes", events["graph_node"], spans.graph_node_rows),
            ("logs", events["log"], spans.log_rows),
            ("counters", events["counter"], device_work.counter_rows),
            ("counters", events["device_sample"], device_work.device_sample_rows),
            ("operations", finished, operations.operation_rows),
            ("calibrations", events["calibration"], operations.calibration_rows),
            ("salted_launches", events["salted_launch"], salt.launch_rows),
            ("salt_refusals", events["salt_refusal"], salt.refusal_rows),
            *((table, events[kind], to_rows) for table, kind, to_rows in profiles.TABLES),
        ):
            if len(records):
                rows.setdefault(table, []).append(to_rows(scope, records))
        carried |= {"call_begin": carried_calls, "span_begin": still_open}
        self._carry = Events(carried, scope.texts).compacted()
        return rows

    def _join_salt(
        self, carry: Events, events: Events, launches: Columns
    ) -> tuple[salt.Salt, dict[str, Columns]]:
        """The salt that has found its kernel, and the salt and launches to carry on."""
        arrived = {kind: carry[kind].followed_by(events[kind]) for kind in _SALT_KINDS}
        joined, waiting, launches = salt.join_salt(arrived, launches)
        if len(events["seal"]):  # Only here, so that where chunks are cut makes no difference.
            waiting, given_up = salt.give_up_oldest(waiting)
            self.facts.stray_salt += given_up
            launches = operations.newest_launches(launches)
        return joined, waiting | {"operation_launch": launches}

    def checkpoint(self) -> bytes:
        """Plain arrays and JSON: loading one runs no code."""
        state = {"facts": dataclasses.asdict(self.facts), "texts": self._carry.texts}
        state["coverage"] = vars(self._coverage)
        arrays = {
            f"{kind}.{name}": array
            for kind, records in self._carry.records.items()
            for name, array in records.arrays.items()
        }
        arrays["state"] = np.frombuffer(json.dumps(state).encode(), "u1")
        out = io.BytesIO()
        np.savez(out, allow_pickle=False, **arrays)
        return out.getvalue()

    def restore(self, checkpoint: bytes) -> None:
        with np.load(io.BytesIO(checkpoint), allow_pickle=False) as arrays:
            state = json.loads(arrays["state"].tobytes())
            records = {
                kind: Columns({name: arrays[f"{kind}.{name}"] for name in records.arrays})
                for kind, records in self._carry.records.items()
            }
        self._coverage = Coverage(**state["coverage"])
        self.facts, self._carry = Facts(**state["facts"]), Events(records, state["texts"])
