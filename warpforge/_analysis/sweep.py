"""`gpu_busy` and `time_split` of a long trace, a part at a time.

The views sort all of a trace's work at once. Parts are nearly in order already, so here each is
read once, and what ends before the next part begins is counted and dropped.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from warpforge._journal.columns import Array
from warpforge._store.part_reading import extremes, is_among, opened, values
from warpforge._store.trace import Trace

Row = dict[str, Any]
Ranges = tuple[Array, Array]  # Starts and ends.
Work = tuple[Array, ...]  # Devices, starts, ends and layers.
# An instant counts for the first of these that covers it.
_LAYERS = ("compute_ns", "communication_ns", "copy_ns", "replay_ns", "paused_ns")
_COMMUNICATION, _COPY, _REPLAY, _PAUSE = range(1, 5)
_NEVER = 1 << 62
_REPLAYS = f"""
select device, replay_start_ns, replay_start_ns + replay_ns, {_REPLAY}::bigint
from counted_launches where replay_ns is not null and device is not null
"""
_PAUSES = f"select device, start_ns, start_ns + duration_ns, {_PAUSE}::bigint from device_gaps"


def _covered_ns(starts: Array, ends: Array) -> int:
    """A union is the same whichever start goes with which end, so each is sorted alone."""
    for times in (starts, ends):
        times.sort(kind="stable")  # It makes use of the order that there is.
    np.maximum(starts[1:], ends[:-1], out=starts[1:])
    return int((ends - starts).sum())


class _Device:
    def __init__(self) -> None:
        self.first_ns, self.last_ns = _NEVER, -_NEVER
        self.covered_ns = [0] * len(_LAYERS)  # By each layer, or one before it.
        self._waiting: list[list[Ranges]] = [[] for _ in _LAYERS]

    def add(self, layer: int, starts: Array, ends: Array) -> None:
        self._waiting[layer].append((starts, ends))
        if layer < _REPLAY:
            self.first_ns = min(self.first_ns, int(starts.min()))
            self.last_ns = max(self.last_ns, int(ends.max()))

    def count(self, before_ns: int) -> None:
        """Takes in what lies before then, and within the work so far."""
        limit_ns, new_ns = min(before_ns, self.last_ns), 0
        due: list[Ranges] = []
        for layer, waiting in enumerate(self._waiting):
            lower, self._waiting[layer] = len(due), []
            for starts, ends in waiting:
                if limit_ns > self.first_ns and (begun := starts < limit_ns).any():
                    within = (each[begun].clip(self.first_ns, limit_ns) for each in (starts, ends))
                    due.append((next(within), next(within)))
                    later = ends > limit_ns
                    starts, ends = np.maximum(starts[later], limit_ns), ends[later]
                if len(starts):
                    self._waiting[layer].append((starts, ends))
            if len(due) > lower:
                new_ns = _covered_ns(*map(np.concatenate, zip(*due, strict=True)))
            self.covered_ns[layer] += new_ns

    def totals(self) -> Row:
        parts = dict(zip(_LAYERS, np.diff([0, *self.covered_ns]).tolist(), strict=True))
        busy_ns, idle_ns = (
            self.covered_ns[_COPY],
            self.last_ns - self.first_ns - self.covered_ns[-1],
        )
        return parts | {"duration_ns": busy_ns + idle_ns, "busy_ns": busy_ns, "idle_ns": idle_ns}


def _work(trace: Trace, table: str, path: str, collectives: set[str], imported: set[int]) -> Work:
    labels = ["name", "backend", "timing"] if table == "kernels" else ["copy_timing"]
    part = opened(trace, table, path, labels)
    rows = part.read(["device", "start_ns", "duration_ns", *labels], use_threads=False)
    (devices, starts, lengths), known = zip(*map(values, rows.columns[:3]), strict=True)
    wanted, layers = known[0] & known[1] & known[2], np.full(len(rows), _COPY, "i1")
    wanted &= ~is_among(rows[labels[-1]], {"simulated"})
    if table == "kernels":
        layers = is_among(rows["name"], collectives).view("i1")  # `_COMMUNICATION` is 1.
        wanted &= ~is_among(rows["backend"], {"cpu"}, if_null=True)
        replayed = is_among(rows["timing"], {"serialized"})
        if (
            replayed.any()
            and part.read(["process_id"], use_threads=False)[0][0].as_py() not in imported
        ):
            wanted &= ~replayed | is_among(rows["backend"], {"amd"})
    work = (devices, starts, starts + lengths, layers)
    return work if wanted.all() else tuple(each[wanted] for each in work)


def _parts(trace: Trace, collectives: set[str]) -> Iterator[tuple[Work, int]]:
    """Each with a time before which no later one starts anything."""
    for query in (_REPLAYS, _PAUSES)[: 1 + trace.sql("from pauses limit 1").num_rows]:
        if len(found := trace.sql(query)):
            yield tuple(values(column)[0] for column in found.columns), -_NEVER
    imported = set(trace.sql("select process_id from imports")[0].to_pylist())
    files = [(table, path) for table in ("kernels", "copies") for path in trace._files[table]]
    order = sorted(
        (known[0], table, path)
        for table, path in files
        if (known := extremes(trace, path, "start_ns"))
    )
    firsts = [*(first_ns for first_ns, _, _ in order), _NEVER]
    for (_, table, path), next_ns in zip(order, firsts[1:], strict=True):
        yield _work(trace, table, path, collectives, imported), next_ns


def _groups(keys: Array) -> Iterator[tuple[int, Array | slice]]:
    if len(keys) and keys.min() == keys.max():
        yield int(keys[0]), slice(None)
    else:
        yield from ((key, keys == key) for key in np.flatnonzero(np.bincount(keys)).tolist())


def swept(trace: Trace, collectives: set[str]) -> dict[int, Row]:
    """For each GPU, the columns of both views. `collectives` names its communication kernels."""
    devices = defaultdict[int, _Device](_Device)
    for (keys, *columns), next_ns in _parts(trace, collectives):
        for key, its in _groups(keys):
            starts, ends, layers = (column[its] for column in columns)
            for layer, rows in _groups(layers):
                devices[key].add(layer, starts[rows], ends[rows])
            devices[key].count(next_ns)
    for device in devices.values():
        device.count(_NEVER)
    return {key: each.totals() for key, each in sorted(devices.items()) if each.first_ns < _NEVER}
