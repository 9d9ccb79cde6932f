"""Keeps a trace within its span budget, by folding repeated kernels or copies into summaries.

Each decision depends only on the journal's order and its segments, and not on when it was read.
So a resumed export folds exactly as the first one did.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from warpforge._exporters.columns import numbers
from warpforge._exporters.otlp.placement import Place
from warpforge._exporters.otlp.work_encoder import Sort, distinct
from warpforge._journal.columns import Array

_FIRST_WAIT_NS = 60 * 10**9
_MOST_TRACES = 1 << 15


@dataclass(slots=True)
class Summary:
    under: Place
    name: str | None
    label: str | None
    device: int
    shared_by: int
    due_ns: int  # When it is sent, if `under` is still open then.
    first_id: int = 0
    slowest_id: int = 0
    count: int = 0
    start_ns: int = 1 << 63
    end_ns: int = 0
    total_ns: int = 0
    min_ns: int = 1 << 63
    max_ns: int = -1
    size_bytes: int | None = None


def _ranks(groups: Array) -> Array:
    """How many earlier rows are in each row's group."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    ranks = np.empty(len(groups), "i8")
    ranks[order] = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks


class Folder:
    def __init__(self, sort: Sort, budget: int) -> None:
        self._sort, self._budget = sort, budget
        self._counts: dict[bytes, int] = {}  # By trace, with the one that was last used last.
        self._used: set[bytes] = set()
        self._summaries: dict[tuple[bytes, str | None, int, int], Summary] = {}
        self._began_ns: int | None = None

    def fold(self, rows: pa.RecordBatch, places: Sequence[Place], place_of: Array) -> Array:
        """Take in the rows that are beyond the budget, and say which are left to send."""
        if self._began_ns is None:
            self._began_ns = int(numbers(rows["start_ns"])[0])
        traces: dict[bytes, int] = {}
        trace_of = np.array([traces.setdefault(p.trace, len(traces)) for p in places])[place_of]
        before = np.array([self._counts.get(trace, 0) for trace in traces])
        after = before + np.bincount(trace_of, minlength=len(traces))
        changed = zip(traces, after.tolist(), (after > before).tolist(), strict=True)
        counts = {trace: count for trace, count, grew in changed if grew}
        self._counts |= counts
        self._used.update(counts)
        if after.max() <= self._budget:
            return np.ones(len(rows), bool)
        sent: Array = before[trace_of] + _ranks(trace_of) < self._budget
        over = np.flatnonzero(~sent)
        if len(over):
            sent[self._summarise(rows, over, places, place_of[over])] = True
        return sent

    def _summarise(
        self, rows: pa.RecordBatch, over: Array, places: Sequence[Place], place_of: Array
    ) -> Array:
        """Returns the rows that are the first of their name, and so no repeats."""
        sort, tops = self._sort, dict[bytes, int]()
        top_of = np.array([tops.setdefault((p.top or p).span, len(tops)) for p in places])[place_of]
        shared_by = np.array([place.shared_by for place in places])[place_of]
        names, devices = numbers(rows[sort.name_column], -1)[over], numbers(rows["device"])[over]
        first, group_of = distinct(top_of, shared_by, names, devices)
        texts = {
            column: [*rows[column].dictionary.to_pylist(), None]
            for column in (sort.name_column, sort.label_column)
        }
        labels, starts = numbers(rows[sort.label_column], -1), numbers(rows["start_ns"])
        summaries, repeats = [], np.ones(len(over), bool)
        for at in first.tolist():
            place, row = places[place_of[at]], over[at]
            top, name = place.top or place, texts[sort.name_column][names[at]]
            key = (top.span, name, int(devices[at]), place.shared_by)
            if key not in self._summaries:
                # Waits grow with the run, so a span that lasts for days gets only a few.
                start = int(starts[row])
                due_ns = start + _FIRST_WAIT_NS + 3 * (start - (self._began_ns or 0))
                label = texts[sort.label_column][labels[row]]
                self._summaries[key] = Summary(top, name, label, *key[2:], due_ns)
                repeats[at] = False
            summaries.append(self._summaries[key])
        if repeats.any():
            self._add(rows, over[repeats], group_of[repeats], summaries)
        return over[~repeats]

    def _add(
        self, rows: pa.RecordBatch, chosen: Array, group_of: Array, summaries: list[Summary]
    ) -> None:
        order = np.argsort(group_of, kind="stable")
        chosen, group_of = chosen[order], group_of[order]
        cuts = np.flatnonzero(np.diff(group_of, prepend=-1))
        row_ids, starts, durations = (
            numbers(rows[name])[chosen]
            for name in (self._sort.id_column, "start_ns", "duration_ns")
        )
        counts, longest = np.diff(cuts, append=len(chosen)), np.maximum.reduceat(durations, cuts)
        slowest = np.flatnonzero(durations == np.repeat(longest, counts))
        has_sizes = "size_bytes" in rows.schema.names
        columns = [
            group_of[cuts],
            counts,
            row_ids[cuts],
            row_ids[slowest[np.searchsorted(slowest, cuts)]],
            np.minimum.reduceat(starts, cuts),
            np.maximum.reduceat(starts + durations, cuts),
            np.add.reduceat(durations, cuts),
            np.minimum.reduceat(durations, cuts),
            longest,
            np.add.reduceat(numbers(rows["size_bytes"])[chosen], cuts) if has_sizes else counts,
        ]
        for group, count, first_id, slowest_id, start, end, total, least, most, size in np.stack(
            columns, axis=1
        ).tolist():
            summary = summaries[group]
            if not summary.count:
                summary.first_id = first_id
            if most > summary.max_ns:
                summary.max_ns, summary.slowest_id = most, slowest_id
            summary.count += count
            summary.total_ns += total
            summary.min_ns = min(summary.min_ns, least)
            summary.start_ns, summary.end_ns = (
                min(summary.start_ns, start),
                max(summary.end_ns, end),
            )
            if has_sizes:
                summary.size_bytes = (summary.size_bytes or 0) + size

    def due(self, now_ns: int | None) -> list[Summary]:
        """At the end of a segment, the summaries to send. With no time, all of them."""
        for trace in sorted(self._used):
            self._counts[trace] = self._counts.pop(trace)
        self._used.clear()
        if len(self._counts) > 2 * _MOST_TRACES:
            self._counts = dict([*self._counts.items()][-_MOST_TRACES:])
        keys = [
            key
            for key, summary in self._summaries.items()
            if now_ns is None or summary.under.ended or summary.due_ns <= now_ns
        ]
        return [summary for summary in map(self._summaries.pop, keys) if summary.count]
