"""`span_totals` of a trace with millions of spans, as `--torch` makes, in a few bytes for each.

Spans are of one *kind* if they have the same name, in spans of the same kind. There are few kinds,
so work is summed for each, and only then given to the names around it.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from warpforge._journal.columns import Array
from warpforge._store.part_reading import by_process, codes, extremes, is_among, opened, values
from warpforge._store.scope import COUNTER_BITS
from warpforge._store.trace import Trace

Row = dict[str, Any]
MOST_FOR_THE_VIEW = 100_000
_SLAB = 1 << 20
_SUMS = ("spans", "open_spans", "ended", "host_ns", "kernels", "timed", "gpu_ns")
_COUNTED = "select count(*) from counted_launches"
_VIEW = "from span_totals order by gpu_ns desc nulls last, host_ns desc nulls last, name"


def _add(sums: Array, keys: Array, amounts: Array | None = None) -> None:
    """Weights are summed as floats, which hold a part's nanoseconds for 104 days."""
    found = np.bincount(keys, amounts)
    sums[: len(found)] += found.astype("i8")


class _Places:
    """Where a process's spans are in arrays, the oldest first. 0 stands for none of them."""

    def __init__(self, trace: Trace, slot: int, paths: list[str]) -> None:
        self._base, self._ids = slot << COUNTER_BITS, None
        ranges = (extremes(trace, path, "span_id") for path in paths)
        self.size = max((known[1] - self._base for known in ranges if known), default=0) + 1
        if self.size > min(4 * sum(map(trace._count_rows, paths)), 1 << 31):  # As in a ring.
            read = (opened(trace, "spans", p).read(["span_id"], use_threads=False) for p in paths)
            ids = np.sort(np.concatenate([[self._base], *(values(rows[0])[0] for rows in read)]))
            self._ids = ids[ids >> COUNTER_BITS == slot]
            self.size = len(self._ids)

    def of(self, column: pa.ChunkedArray) -> Array:
        ids, known = values(column)
        if self._ids is None:
            places = ids - self._base
            return np.where(known & (places.view("u8") < self.size), places, 0)
        places = np.minimum(self._ids.searchsorted(ids), self.size - 1)
        return np.where(known & (self._ids[places] == ids), places, 0)


class _Process:
    def __init__(self, trace: Trace, slot: int, paths: list[str]) -> None:
        self._places = places = _Places(trace, slot, paths)
        self.names: dict[str | None, int] = {}
        named, parents = np.full(places.size, -1, "i4"), np.zeros(places.size, "i4")
        self.sums = np.zeros((len(_SUMS), 0), "i8")
        for path in paths:
            columns = ["span_id", "parent_id", "name", "state", "duration_ns"]
            rows = opened(trace, "spans", path, ["name", "state"]).read(columns, use_threads=False)
            counters, names = places.of(rows["span_id"]), self._codes(rows["name"])
            outer = places.of(rows["parent_id"])
            named[counters], parents[counters] = names, outer * (outer < counters)
            lengths, ended = values(rows["duration_ns"])
            self.sums = np.pad(self.sums, ((0, 0), (0, len(self.names) - self.sums.shape[1])))
            amounts = (None, is_among(rows["state"], {"open"}), ended, lengths * ended)
            own = slice(None) if counters.all() else counters > 0
            for sums, each in zip(self.sums, amounts, strict=False):
                _add(sums, names[own], None if each is None else each[own])
        named[0] = -1
        self._kinds = np.where(named < 0, np.int32(0), np.int32(-1))
        self._outer, self._named = [0], [-1]  # Of each kind. Kind 0 is of no span.
        self._classify(named, parents)
        self._work = np.zeros((3, len(self._outer)), "i8")

    def _codes(self, column: pa.ChunkedArray) -> Array:
        return codes(column, lambda text: self.names.setdefault(text, len(self.names)))

    def _classify(self, named: Array, parents: Array) -> None:
        """A parent is older than its child, so each round settles at least one span of a slab."""
        known: dict[int, int] = {}
        for first in range(0, len(named), _SLAB):
            waiting = first + np.flatnonzero(self._kinds[first : first + _SLAB] < 0)
            while len(waiting):
                outer = self._kinds[parents[waiting]]
                ready, waiting = waiting[outer >= 0], waiting[outer < 0]
                keys = outer[outer >= 0].astype("i8") << 32 | named[ready]
                column = pa.Array.from_buffers(
                    pa.int64(), len(keys), [None, pa.py_buffer(keys.data)]
                )
                coded = column.dictionary_encode()
                kinds = []
                for key in coded.dictionary.to_pylist():
                    if known.setdefault(key, len(self._outer)) == len(self._outer):
                        self._outer.append(key >> 32)
                        self._named.append(key & 0xFFFFFFFF)
                    kinds.append(known[key])
                self._kinds[ready] = np.array(kinds, "i4")[values(coded.indices)[0]]

    def add_work(self, trace: Trace, table: str, path: str) -> None:
        labels = ["backend", "timing"] if table == "kernels" else ["copy_timing"]
        part = opened(trace, table, path, labels)
        rows = part.read(["span_id", "duration_ns", *labels], use_threads=False)
        kinds = self._kinds[self._places.of(rows["span_id"])]
        lengths, timed = values(rows["duration_ns"])
        timed &= ~is_among(rows[labels[-1]], {"simulated"})
        if table == "kernels":
            _add(self._work[0], kinds)
            timed &= ~is_among(rows["backend"], {"cpu"}, if_null=True)
        _add(self._work[1], kinds, timed)
        _add(self._work[2], kinds, lengths * timed)

    def totals(self) -> Array:
        """Work counts once for a name, however often that is nested in itself."""
        outer, named = np.array(self._outer), np.array(self._named)
        owners = around = np.flatnonzero(self._work[:, 1:].any(axis=0)) + 1
        pairs = [np.zeros(0, "i8")]
        while len(owners):
            pairs.append(owners << 32 | named[around])
            around = outer[around]
            owners, around = owners[around > 0], around[around > 0]
        distinct = np.unique(np.concatenate(pairs))
        for sums, work in zip(self.sums[-3:], self._work, strict=True):
            np.add.at(sums, distinct & 0xFFFFFFFF, work[distinct >> 32])
        return self.sums


def _row(name: str | None, sums: Array) -> Row:
    row = dict(zip(_SUMS, sums.tolist(), strict=True))
    for key, count in (("host_ns", "ended"), ("gpu_ns", "timed")):
        row[key] = row[key] if row.pop(count) else None
    return {"name": name, **row, "counted": 0, "replay_ns": 0}


def span_totals(trace: Trace) -> list[Row]:
    """The rows of that view, the longest first."""
    count = sum(map(trace._count_rows, trace._files["spans"]))
    # Only the view knows of replays.
    if count <= MOST_FOR_THE_VIEW or trace.sql(_COUNTED)[0][0].as_py():
        return list(trace.sql(_VIEW).to_pylist())
    work = {table: by_process(trace, table) for table in ("kernels", "copies")}
    totals = defaultdict[str | None, Array](lambda: np.zeros(len(_SUMS), "i8"))
    for slot, paths in by_process(trace, "spans").items():
        process = _Process(trace, slot, paths)
        for table, parts in work.items():
            for path in parts[slot]:
                process.add_work(trace, table, path)
        for name, sums in zip(process.names, process.totals().T, strict=True):
            totals[name] += sums
    rows = [_row(name, sums) for name, sums in totals.items() if sums[0]]
    rows.sort(key=lambda row: (row["name"] is None, row["name"]))
    for key in ("host_ns", "gpu_ns"):
        rows.sort(key=lambda row: (row[key] is None, -(row[key] or 0)))
    return rows
