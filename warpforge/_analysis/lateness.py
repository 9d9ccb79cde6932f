"""`stragglers` of a long trace, a part at a time.

The view joins every kernel to its call and sorts them all, in a gigabyte for each million. Here
only a few numbers are kept for each step and each collective. The view says what they mean.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from warpforge._journal.columns import Array, Columns
from warpforge._store.calls import find
from warpforge._store.part_reading import by_process, codes, extremes, is_among, opened, values
from warpforge._store.trace import Trace

Row = dict[str, Any]
_NEVER = 1 << 62
_RANKED = """
select process_id, rank, process_id in (select process_id from imports) as is_imported,
    gapped.observed_ns, gapped.expired_ns > 0 as has_expired
from processes left join (
    from coverage semi join steering using (process_id)
    where observed_ns <> represented_ns + paused_ns + expired_ns
) as gapped using (process_id)
where rank is not null order by rank, process_id"""
_BOUNDS = f"""
select process_id, start_ns, coalesce(duration_ns, -1), (step > 0 and is_seen)::bigint,
    if(source = 'optimizer', {_NEVER}, coalesce(start_ns + duration_ns, start_ns))
from step_bounds where process_id in (select process_id from processes where rank is not null)
order by process_id, step"""
_STARTERS = {"launch", "graph_launch", "copy"}


class _Steps(NamedTuple):
    starts: Array
    is_judged: Array
    ends: Array  # Of launching.


def _launch_times(trace: Trace, paths: list[str]) -> Callable[[Array, Array], Array]:
    """A function of correlation ids, and of times for those whose calls were not recorded."""
    ranges = {path: known for path in paths if (known := extremes(trace, path, "correlation_id"))}

    @functools.lru_cache(3)
    def calls(path: str) -> tuple[Array, Array]:
        part = opened(trace, "api_calls", path, ["category"])
        rows = part.read(["correlation_id", "start_ns", "category"], use_threads=False)
        (ids, has_id), (starts, has_start) = values(rows[0]), values(rows[1])
        wanted = np.flatnonzero(has_id & has_start & is_among(rows[2], _STARTERS))
        wanted = wanted[np.argsort(ids[wanted], kind="stable")]
        return ids[wanted], starts[wanted]

    def look_up(ids: Array, otherwise: Array) -> Array:
        times = otherwise.copy()
        low, high = ids.min(initial=_NEVER), ids.max(initial=0, where=ids != _NEVER)
        for path, (first, last) in ranges.items():
            if first <= high and low <= last:
                within = np.flatnonzero((ids >= first) & (ids <= last))
                keys, starts = calls(path)
                rows, found = find(keys, ids[within])
                times[within[found]] = starts[rows[found]]
        return times

    return look_up


def _kernels(trace: Trace, path: str, names: dict[str, int], *, is_imported: bool) -> Columns:
    """Those of GPUs. What is unknown is `_NEVER`, or -1 for a length or a name that is no key."""
    labels = ["name", "backend", "timing"]
    part = opened(trace, "kernels", path, labels)
    rows = part.read(["correlation_id", "start_ns", "duration_ns", *labels], use_threads=False)
    (ids, has_id), (starts, has_start), (lengths, has_length) = map(values, rows.columns[:3])
    is_timed = ~is_among(rows["timing"], {"serialized"}) | is_among(rows["backend"], {"amd"})
    is_timed |= is_imported
    columns = {
        "id": np.where(has_id, ids, _NEVER),
        "start": np.where(has_start & is_timed, starts, _NEVER),
        "length": np.where(has_length & is_timed, lengths, -1),
        "name": codes(rows["name"], lambda name: names.get(name or "", -1)),
    }
    is_on_host = is_among(rows["backend"], {"cpu"}, if_null=True)
    return Columns(columns).take(~is_on_host & ~is_among(rows["timing"], {"simulated"}))


class _Rank:
    """Without `steps`, all of its work is step 0."""

    def __init__(self, row: Row, steps: _Steps | None) -> None:
        self.row, self._steps = row, steps
        size = len(steps.starts) if steps else 1
        self._firsts, self._lasts = np.full(size, _NEVER), np.full(size, -_NEVER)
        self.done_ns = np.full(size, -_NEVER)  # When each step's collectives ended.
        self.collectives, self.lengths = Columns({"count": np.zeros(0)}), np.zeros(0, "i8")
        self._work_ns, self._busy_until_ns = 0, -_NEVER
        self._waiting = np.zeros(0, "i8"), np.zeros(0, "i8")

    def read(
        self, trace: Trace, kernels: list[str], calls: list[str], names: dict[str, int]
    ) -> None:
        look_up, found = _launch_times(trace, calls), []
        order = sorted(((extremes(trace, p, "start_ns") or [_NEVER])[0], p) for p in kernels)
        for (_, path), (next_ns, _) in zip(order, [*order[1:], (_NEVER, "")], strict=False):
            work = _kernels(trace, path, names, is_imported=self.row["is_imported"])
            work = work.with_columns(step=np.zeros(len(work), "i4"))
            if steps := self._steps:
                launches = look_up(work["id"], work["start"])
                places = np.searchsorted(steps.starts, launches, "right").astype("i4") - 1
                inside = (places > 0) & steps.is_judged[places] & (launches < steps.ends[places])
                work = work.with_columns(step=places).take(inside)
            self._add(work.take(work["start"] != _NEVER), next_ns)
            found.append(work.take(work["name"] >= 0))
        if found:
            every = {name: np.concatenate([f[name] for f in found]) for name in found[0].arrays}
            self._number(Columns(every))

    def _add(self, work: Columns, next_ns: int) -> None:
        """No later part starts anything before `next_ns`."""
        np.minimum.at(self._firsts, work["step"], work["start"])
        work = work.take(work["length"] >= 0)
        ends, computes = work["start"] + work["length"], work["name"] < 0
        np.maximum.at(self._lasts, work["step"], ends)
        np.maximum.at(self.done_ns, work["step"][~computes], ends[~computes])
        starts = np.concatenate([self._waiting[0], work["start"][computes]])
        ends = np.concatenate([self._waiting[1], ends[computes]])
        order = np.argsort(starts, kind="stable")
        starts, ends, due = starts[order], ends[order], np.count_nonzero(starts < next_ns)
        self._waiting = starts[due:].copy(), ends[due:].copy()
        reached = np.maximum.accumulate(np.append(self._busy_until_ns, ends[:due]))
        self._work_ns += int((reached[1:] - np.maximum(starts[:due], reached[:-1])).sum())
        self._busy_until_ns = int(reached[-1])

    def _number(self, rows: Columns) -> None:
        """`collectives` has a row for each run of one step and name, and `lengths` its kernels."""
        if len(rows) and (self._steps or self.row["observed_ns"] is None):
            rows = rows.take(np.lexsort([rows[key] for key in ("start", "id", "name", "step")]))
            keys = rows["step"].astype("i8") << 32 | rows["name"]
            _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
            runs = {key: rows[key][firsts] for key in ("step", "name")}
            self.collectives, self.lengths = Columns(runs | {"count": counts}), rows["length"]

    def totals(self) -> Row | None:
        """None if no kernel with a start was judged."""
        if not (steps := int((self._firsts < _NEVER).sum())):
            return None
        observed_ns, ended = self.row["observed_ns"], self._lasts > -_NEVER
        parts = steps if self._steps else 1 if observed_ns is None else observed_ns / 1e9
        if observed_ns is None:
            judged_ns = int(self._lasts.max() - self._firsts.min()) if ended.any() else None
        else:
            in_steps_ns = int((self._lasts - self._firsts)[ended].sum()) if ended.any() else None
            judged_ns = in_steps_ns if self._steps else observed_ns
        busy_ns = self._work_ns / parts if parts else np.nan
        return {"parts": parts, "busy_ns": busy_ns, "judged_ns": judged_ns}


def _rounds(ranks: list[_Rank], usual_ns: float | None) -> list[Array]:
    """Of each run of collectives: its step; or given a step's `usual_ns`, when that ended."""
    steps = [rank.collectives["step"] for rank in ranks]
    if usual_ns is None:
        return steps
    ends = [rank.done_ns[its] for rank, its in zip(ranks, steps, strict=True)]
    known = np.unique(np.concatenate(ends))
    known = known[known > -_NEVER]
    firsts = known[1:][np.diff(known) > usual_ns / 5]
    return [np.searchsorted(firsts, np.where(e > -_NEVER, e, _NEVER), "right") for e in ends]


def _waits_ns(ranks: list[_Rank], usual_ns: float | None) -> dict[int, float]:
    """How long the others waited for each process, of those with a collective that is matched."""
    runs = [rank.collectives for rank in ranks]
    counts = [each["count"] for each in runs]
    kinds = [each["name"].astype("i8") << 32 for each in runs]
    kinds = [k | n * r.row["is_imported"] for k, n, r in zip(kinds, counts, ranks, strict=True)]
    keys = np.unique(np.concatenate(kinds), return_inverse=True)[1]
    keys |= np.concatenate(_rounds(ranks, usual_ns)).astype("i8") << 32
    distinct, groups = np.unique(keys, return_inverse=True)
    sizes = np.zeros(len(distinct), "i8")
    np.maximum.at(sizes, groups, np.concatenate(counts))
    firsts = np.split((np.cumsum(sizes) - sizes)[groups], np.cumsum([*map(len, counts)]))

    def placed() -> Iterator[tuple[int, Array, Array]]:
        """The kernels of one collective have the same place."""
        for rank, first, count in zip(ranks, firsts, counts, strict=False):
            places = np.repeat(first - np.cumsum(count) + count, count) + np.arange(count.sum())
            timed = rank.lengths >= 0
            yield rank.row["process_id"], places[timed], rank.lengths[timed]

    least, most, total, members = (np.full(sizes.sum(), start) for start in (_NEVER, -1, 0, 0))
    for _, places, lengths in placed():
        for gather, into in ((np.minimum, least), (np.maximum, most), (np.add, total)):
            gather.at(into, places, lengths)
        np.add.at(members, places, 1)
    waits, is_unclaimed = {}, least < most
    for process_id, places, lengths in placed():
        if (members[places] > 1).any():
            last = np.unique(places[(lengths == least[places]) & is_unclaimed[places]])
            is_unclaimed[last] = False
            means = (total[last] - least[last]) / (members[last] - 1)
            waits[process_id] = float((means - least[last]).sum())
    return waits


def _lateness(ranks: list[_Rank], usual_ns: float | None) -> list[Row]:
    talking = sorted((r for r in ranks if r.collectives), key=lambda r: r.row["process_id"])
    waits = _waits_ns(talking, usual_ns) if talking else {}
    rows = [rank.row | totals for rank in ranks if (totals := rank.totals())]
    if any(row["process_id"] in waits for row in rows):
        return [row | {"late_ns": waits.get(row["process_id"])} for row in rows]
    busy = np.array([row["busy_ns"] for row in rows])
    for place, row in enumerate(rows):
        others = np.delete(busy, place)
        others = others[~np.isnan(others)]
        extra_ns = row["busy_ns"] - np.median(others) if len(others) else 0
        row["late_ns"] = row["parts"] * extra_ns if extra_ns > 0 else 0
    return rows


def stragglers(trace: Trace, collectives: set[str]) -> list[Row]:
    """The view's `process_id`, `rank`, `late_ns`, `judged_ns` and `is_straggler`."""
    ranked = trace.sql(_RANKED).to_pylist()
    if len({row["rank"] for row in ranked}) < 2:
        return []
    owners, starts, lengths, is_judged, ends = (values(c)[0] for c in trace.sql(_BOUNDS).columns)
    kernels, calls = by_process(trace, "kernels"), by_process(trace, "api_calls")
    names, ranks = {name: code for code, name in enumerate(collectives)}, []
    for row in ranked:
        key = row["process_id"]
        its = slice(*owners.searchsorted([key, key + 1]))
        steps = _Steps(starts[its], is_judged[its] != 0, ends[its])
        ranks.append(_Rank(row, steps if steps.is_judged.any() else None))
        ranks[-1].read(trace, kernels[key], calls[key], names)
    usual_ns = None
    if any(row["has_expired"] for row in ranked):
        usual_ns = float(np.median(lengths[lengths >= 0])) if (lengths >= 0).any() else np.inf
    rows = _lateness(ranks, usual_ns)
    if len({row["rank"] for row in rows}) < 2:
        return []
    known = [row for row in rows if row["late_ns"] is not None]
    total_ns = sum(round(row["late_ns"]) for row in known)
    for row in known:
        late_ns = row["late_ns"] = round(row["late_ns"])
        if len(known) > 1 and row["judged_ns"] is not None:
            others_ns = (total_ns - late_ns) / (len(known) - 1)
            is_far = late_ns - others_ns > 0.05 * row["judged_ns"]
            row["is_straggler"] = late_ns >= 2 * others_ns and is_far
    columns = ("process_id", "rank", "late_ns", "judged_ns")
    return [
        {key: row[key] for key in columns} | {"is_straggler": row.get("is_straggler", False)}
        for row in rows
    ]
