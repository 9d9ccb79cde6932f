"""Turns one writer's journal into parcels of spans, log records and metrics."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from warpforge._exporters import counted, end_to_end, wire
from warpforge._exporters.columns import known, numbers
from warpforge._exporters.otlp import attributes, host_encoder
from warpforge._exporters.otlp.annotations import Annotator
from warpforge._exporters.otlp.device_meters import DeviceMeters
from warpforge._exporters.otlp.folding import Folder
from warpforge._exporters.otlp.ids import COUNTER_MASK, Ids
from warpforge._exporters.otlp.meters import Meters
from warpforge._exporters.otlp.parcels import Message, Parcel
from warpforge._exporters.otlp.placement import Place, Run, SpanTree
from warpforge._exporters.otlp.resources import program_name
from warpforge._exporters.otlp.selection import SPANS, Selection
from warpforge._exporters.otlp.transport.settings import Signal
from warpforge._exporters.otlp.work_encoder import COPIES, KERNELS, Sort, WorkEncoder
from warpforge._journal.columns import Array, Events
from warpforge._store.arrays import Rows
from warpforge._store.calls import find, is_unconfirmed
from warpforge._store.facts import Row
from warpforge._store.follower import Chunk
from warpforge._store.projection import Projection

_MOST_UNCONFIRMED = 100  # The oldest, which are the ones that tell of a hang.
_NOT_SLOW = {SPANS: "quick_spans", "logs": "quick_logs"}
Makers = list[Callable[[], Message]]


def _values(column: pa.Array) -> list[object]:
    if pa.types.is_dictionary(column.type):
        texts = [*column.dictionary.to_pylist(), None]
        return [texts[code] for code in numbers(column, -1).tolist()]
    if pa.types.is_integer(column.type) and not column.null_count:
        return list(numbers(column).tolist())
    return [None] * len(column) if column.null_count == len(column) else list(column.to_pylist())


def _rows_of(batch: pa.RecordBatch) -> list[Row]:
    """Several times as quick as `to_pylist`, which makes a scalar of each value."""
    columns = zip(*map(_values, batch.columns), strict=True)
    return [*map(dict, map(partial(zip, batch.schema.names), columns))]


def _listed(rows: Rows, table: str) -> list[Row]:
    return [row for batch in rows.get(table, []) for row in _rows_of(batch)]


class Translator:
    """`budget` is the kernels of one trace that are sent singly; None for all of them.

    With `slow_ns`, only the spans that last longer are sent, with what is in them.
    """

    def __init__(
        self,
        projection: Projection,
        process: Row,
        run: Run,
        budget: int | None,
        signals: set[Signal],
        slow_ns: int | None = None,
    ) -> None:
        self._projection, self._run = projection, run
        self._ids = Ids(process["writer_id"], projection.slot)
        place = run.place_of(process, self._ids)
        self._tree = SpanTree(run, place, self._ids, sends_all=slow_ns is None)
        self._selection = None if slow_ns is None else Selection(slow_ns)
        self._is_after_hole = False
        self._devices: dict[int, dict[str, object]] = {}
        self._encoders = {s: WorkEncoder(s, self._ids, self._device) for s in (KERNELS, COPIES)}
        budgets = {} if budget is None else {KERNELS: budget, COPIES: budget // 4}
        self._folders = {(sort, False): Folder(sort, most) for sort, most in budgets.items()}
        if budget is not None:  # Counted launches have a budget and summaries of their own.
            self._folders[KERNELS, True] = Folder(KERNELS, budget)
        self._annotator = Annotator()
        self._meters, self._device_meters = Meters(self._device), DeviceMeters(self._device)
        self._counters: dict[int, dict[str, object]] = {}
        self._totals: dict[int, tuple[Row, dict[str, object]]] = {}
        self._signals = signals
        # Of an import that has no clock: when it was made, and how far kernels have been laid.
        self._imported_ns = self._laid_ns = 0
        self._is_import = False
        self.origins: set[str] = set()
        self.extent = (0, 0)
        self.losses: set[str] = set()
        self._start_ns: int = process["start_ns"] or 0
        # Kernels and copies that have no span of their own, by reason; and some sorts of span.
        self.left_out = Counter[str]()

    def _device(self, key: int) -> dict[str, object]:
        return self._devices.get(key) or attributes.mapped("device", {"device": key})

    @property
    def _now_ns(self) -> int:
        """The journal's own time."""
        facts = self._projection.facts
        return facts.last_seen + (facts.epoch_offset or 0) if facts.last_seen else self._laid_ns

    def _note_import(self, chunk: Chunk) -> None:
        if not self._laid_ns and len(anchors := chunk.events["anchor"]):
            self._imported_ns = self._laid_ns = self._start_ns or int(anchors["wall"][0])
        # An import says what it is only at its end, but no recording has an anchor with no time.
        self._is_import |= bool((chunk.events["anchor"]["time"] == 0).any())
        self.origins.update(
            filter(None, (row["time_origin"] for row in _listed(chunk.rows, "imports")))
        )
        self._totals |= {row["total_id"]: (row, {}) for row in _listed(chunk.rows, "totals")}

    def _note_counters(self, batch: pa.RecordBatch) -> None:
        for row in _listed({"counters": [batch]}, "counters"):
            if row["total_id"] in self._totals:
                values = self._totals[row["total_id"]][1]
            elif row["kernel_id"] is not None and Signal.traces in self._signals:
                values = self._counters.setdefault(row["kernel_id"], {})
            else:
                continue
            key = f"warpforge.counter.{row['name']}"
            values[f"{key} ({row['unit']})" if key in values else key] = row["value"]

    def take_in(self, chunk: Chunk) -> Iterator[Parcel]:
        events, rows, samples = chunk.events, chunk.rows, []
        for row in events.rows("device"):
            about = {
                "name": row["device_name"],
                "type": "cpu" if row["backend"] == "cpu" else "gpu",
            }
            self._devices[row["device"]] = attributes.mapped("device", row | about)
        self._note_import(chunk)
        for batch in rows.get("counters", []):
            if batch["sample_device"].null_count:
                self._note_counters(batch)
            elif Signal.metrics in self._signals:
                samples.append(self._device_meters.take_in(batch))
        if self._is_after_hole and len(events["anchor"]):
            self._go_on_after_hole(events)
        self._tree.take_in(events, is_import=self._is_import)
        slow = self._selection.take_in(events) if self._selection else {}
        self._meters.note_windows(events)
        metered = rows if Signal.metrics in self._signals else {"losses": rows.get("losses", [])}
        self._meters.take_in(metered, imported=self._is_import)
        if Signal.traces in self._signals:
            for batch in self._annotator.take_in(events, rows):
                yield from self._offer("kernels", batch)
            for batch in rows.get("copies", []):
                yield from self._offer("copies", batch)
            spans = [_in_order_of_ending(batch, events) for batch in rows.get("spans", [])]
            yield Parcel.of(Signal.traces, "spans", self._spans_due(spans, slow))
        for batch in rows.get("logs", []) if Signal.logs in self._signals else ():
            yield from self._offer("logs", batch)
        yield self._losses(rows)
        yield from samples
        if chunk.ends_segment:
            yield self._device_meters.release(self._now_ns)
            yield from self._salted(self._now_ns)
            yield from self._settled()
            yield Parcel.of(Signal.traces, "summaries", self._summaries(self._now_ns))
            waiting = self._projection.spans_of_waiting_calls()
            waiting |= self._selection.held_spans() if self._selection else set()
            self._tree.forget_old(waiting | self._annotator.held_spans())
            if self._selection:
                self._selection.forget(self._tree)

    def note_hole(self) -> None:
        """Segments have expired ahead of the next chunk."""
        self._is_after_hole = True

    def _go_on_after_hole(self, events: Events) -> None:
        """Totals count from here, as they would otherwise claim the hole too."""
        begins, now = events["span_begin"], int(events["anchor"]["time"].min())
        self._is_after_hole, still_open = False, set(begins["span"][begins["time"] <= now].tolist())
        self._tree.skip_hole(still_open)
        if self._selection:
            self._selection.skip_hole(still_open)
        offset = self._projection.facts.epoch_offset or 0
        self._meters.start_again(now + offset)

    def close(self, tail: Rows) -> Iterator[Parcel]:
        """What has no end, and the process itself."""
        self._meters.take_in(tail, imported=self._is_import)
        yield from self._salted(None)
        # They are no loss while the writer lives, or in an import that has only calls.
        are_lost = any(row["reason"] == "unconfirmed_launches" for row in _listed(tail, "losses"))
        unconfirmed, slow = _oldest_unconfirmed(tail) if are_lost else [], {}
        if self._selection:
            slow = self._selection.close(self._projection.facts.last_seen)
            self._selection.lead_to((row["span_id"] or 0) & COUNTER_MASK for row in unconfirmed)
        spans = tail.get("spans", []) if Signal.traces in self._signals else []
        open_spans = self._spans_due(spans, slow)
        yield from self._settled()
        makers = self._summaries(None) + open_spans
        makers += [
            partial(host_encoder.unconfirmed_launch, row, place, self._ids)
            for row in unconfirmed
            if (place := self._tree[row["span_id"]]).sampled
        ]
        [process] = _listed(tail, "processes")
        process |= {**self.left_out, "losses": self._meters.losses}
        name = program_name(process)
        if self._run.is_launcher(process):
            name = f"run {name}"
        elif process["rank"] is not None:
            name += f" rank {process['rank']}"
        place = self._tree.process
        if process["start_ns"] is None:  # Damage can take it, and an import can lack it.
            process["start_ns"] = self._imported_ns or self._now_ns
        start_ns = process["start_ns"]
        if self._laid_ns > self._imported_ns:
            process["duration_ns"] = max(process["duration_ns"] or 0, self._laid_ns - start_ns)
        self.extent = (start_ns, start_ns + (process["duration_ns"] or 0))
        if start_ns or self.origins or process["ending"] == "imported":
            makers.append(partial(host_encoder.process_span, process, place, name))
        yield Parcel.of(Signal.traces, "spans", makers)
        total = partial(host_encoder.total_record, process=place, time_ns=start_ns)
        yield Parcel.of(Signal.logs, "totals", [partial(total, *t) for t in self._totals.values()])
        yield self._losses(tail)
        yield self._device_meters.release(None)
        yield self.metrics()

    def metrics(self) -> Parcel:
        start_ns, offset = self._start_ns or self._imported_ns, self._projection.facts.epoch_offset
        metrics = self._meters.read(start_ns, self._now_ns, offset or 0)
        return Parcel.of(Signal.metrics, "metrics", [partial(lambda m: m, m) for m in metrics])

    def _salted(self, now_ns: int | None) -> Iterator[Parcel]:
        for batch in self._annotator.release(now_ns):
            yield from self._offer("salted", batch)

    def _offer(self, stream: str, rows: pa.RecordBatch) -> Iterator[Parcel]:
        if self._selection:
            self._selection.hold(stream, rows)
        else:
            yield self._parcel(stream, rows)

    def _parcel(self, stream: str, rows: pa.RecordBatch) -> Parcel:
        if stream == SPANS:
            return Parcel.of(Signal.traces, stream, self._spans(_rows_of(rows)))
        if stream != "logs":
            return self._work(COPIES if stream == "copies" else KERNELS, rows)._replace(
                stream=stream
            )
        record, tree = host_encoder.log_record, self._tree
        makers = [partial(record, row, tree[row["span_id"]]) for row in _rows_of(rows)]
        return Parcel.of(Signal.logs, stream, makers)

    def _settled(self) -> Iterator[Parcel]:
        if not self._selection:
            return
        waiting = self._projection.carried["call_begin"]
        oldest = waiting["span"][is_unconfirmed(waiting) & ~waiting["written"]][:_MOST_UNCONFIRMED]
        for stream, rows, is_sent in self._selection.settle(oldest.tolist()):
            if is_sent:
                yield self._parcel(stream, rows)
                continue
            self.left_out[_NOT_SLOW.get(stream, "quick_work")] += len(rows)
            if self._counters and "kernel_id" in rows.schema.names:
                row_ids = numbers(rows["kernel_id"])
                for row_id in row_ids[np.isin(row_ids, [*self._counters])].tolist():
                    self._counters.pop(row_id, None)

    def _spans_due(self, batches: list[pa.RecordBatch], slow: dict[int, str]) -> Makers:
        if not self._selection:
            return self._spans(_listed({"spans": batches}, "spans"))
        due = [b for rows in batches for b in self._selection.hold_quick_spans(rows, slow)]
        rows = _listed({"spans": due}, "spans")
        for row in rows:
            row["contents"] = slow[row["span_id"] & COUNTER_MASK]
            self.left_out[f"slow_{row['contents']}"] += 1
        return self._spans(rows)

    def _work(self, sort: Sort, rows: pa.RecordBatch) -> Parcel:
        span_ids, place_of = np.unique(numbers(rows["span_id"]), return_inverse=True)
        places = [self._tree[span_id] for span_id in span_ids.tolist()]
        extras = {}
        if sort is KERNELS:
            rows, self._laid_ns = end_to_end.lay_out(rows, self._laid_ns)
        if sort is KERNELS and self._counters:
            row_ids = numbers(rows["kernel_id"])
            having = row_ids[np.isin(row_ids, [*self._counters])].tolist()
            extras = {row_id: self._counters.pop(row_id, {}) for row_id in having}

        def keep(chosen: Array, reason: str) -> None:
            nonlocal rows, place_of
            if not chosen.all():
                self.left_out[reason] += len(chosen) - int(chosen.sum())
                rows, place_of = wire.take(rows, np.flatnonzero(chosen)), place_of[chosen]

        keep(np.array([place.sampled for place in places])[place_of], "unsampled")
        keep(known(rows["start_ns"]), "untimed")
        apart = counted.among(rows["timing"]) if sort is KERNELS and not self._is_import else None
        if apart is not None:
            rows = counted.relabelled(rows, apart)
        if (
            sort is KERNELS
            and (simulated := counted.among(rows["timing"], "simulated")) is not None
        ):
            rows = counted.relabelled(rows, simulated, counted.simulated_label)
        if (sort, False) in self._folders and len(rows):
            keep(self._fold(sort, rows, places, place_of, apart), "folded")

        def encode(part: slice) -> pa.Array:
            return self._encoders[sort].encode(rows[part], places, place_of[part], extras)

        return Parcel(Signal.traces, sort.table, len(rows), encode)

    def _fold(
        self,
        sort: Sort,
        rows: pa.RecordBatch,
        places: list[Place],
        place_of: Array,
        apart: Array | None,
    ) -> Array:
        if apart is None:
            return self._folders[sort, False].fold(rows, places, place_of)
        sent = np.ones(len(rows), bool)
        for side in (False, True):
            if len(own := np.flatnonzero(apart == side)):
                folder = self._folders[sort, side]
                sent[own] = folder.fold(wire.take(rows, own), places, place_of[own])
        return sent

    def _spans(self, rows: list[Row]) -> Makers:
        makers: Makers = []
        for row in rows:
            place = self._tree[row["span_id"]]
            if not place.sampled or place is self._tree.process:
                continue
            if row["duration_ns"] is None:
                row["duration_ns"] = self._now_ns - row["start_ns"]
            if place.is_ours:
                makers.append(partial(host_encoder.host_span, row, place))
                if self._selection:
                    self._tree.link_to(place)
            makers += [
                partial(host_encoder.stand_in, row, place, request, self._ids)
                for request in place.requests
            ]
        return makers

    def _summaries(self, now_ns: int | None) -> Makers:
        makers: Makers = [
            partial(host_encoder.summary_span, s, sort, self._ids, self._device(s.device), apart)
            for (sort, apart), folder in self._folders.items()
            for s in folder.due(now_ns)
        ]
        self.left_out["summaries"] += len(makers)
        return makers

    def _losses(self, rows: Rows) -> Parcel:
        record = partial(host_encoder.loss_record, process=self._tree.process)
        losses = _listed(rows, "losses")
        self.losses.update(row["reason"] or "unknown" for row in losses)
        makers = [partial(record, row, noticed_ns=self._now_ns) for row in losses]
        return Parcel.of(Signal.logs, "losses", makers)


def _oldest_unconfirmed(tail: Rows) -> list[Row]:
    rows: list[Row] = []
    for batch in tail.get("api_calls", []):
        states = np.array([*batch["state"].dictionary.to_pylist(), ""])
        chosen = np.flatnonzero(states[numbers(batch["state"], -1)] == "unconfirmed")
        rows += wire.take(batch, chosen[:_MOST_UNCONFIRMED]).to_pylist()
    return rows


def _in_order_of_ending(spans: pa.RecordBatch, events: Events) -> pa.RecordBatch:
    """Rows come in order of beginning, which would depend on where a chunk was cut."""
    positions, _ = find(events["span_end"]["span"], numbers(spans["span_id"]) & COUNTER_MASK)
    return wire.take(spans, np.argsort(positions, kind="stable"))
