"""Counter tracks: those derived from a device's work, and kernels' rows of `counters`."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from warpforge._exporters import wire
from warpforge._exporters.timeline import looks, reading
from warpforge._exporters.timeline.items import NONE
from warpforge._exporters.timeline.pauses import KnownTime
from warpforge._journal.columns import Array, Columns
from warpforge._store.calls import find
from warpforge._store.trace import Trace
from warpforge._store.window import Window


class Series(NamedTuple):
    name: str
    unit: str
    times: Array
    values: Array


class _Means:
    """The mean of a level over each of some equal stretches of time."""

    def __init__(self, first_ns: int, width_ns: int, count: int) -> None:
        self._first_ns, self._width_ns = first_ns, width_ns
        self._changes = np.zeros(count + 2)

    def add(self, starts: Array, ends: Array, levels: Array | float) -> None:
        """Raise it by `levels` from `starts` to `ends`."""
        for times, change in ((starts, levels), (ends, -levels)):
            place = ((times - self._first_ns) / self._width_ns).clip(0, len(self._changes) - 2)
            whole = place.astype("i8")
            late = change * (place - whole)
            np.add.at(self._changes, whole, change - late)
            np.add.at(self._changes, whole + 1, late)

    def series(self, name: str, unit: str, last_ns: int) -> Iterator[Series]:
        values = np.cumsum(self._changes[:-1]).round(3) + 0.0  # Adding 0 mends a negative zero.
        changes = np.flatnonzero(np.diff(values, prepend=-1))
        if values.any():
            times = np.minimum(self._first_ns + changes * self._width_ns, last_ns)
            yield Series(name, unit, times, values[changes])


class DeviceLoad:
    """What one process asked of one GPU.

    A sample for each kernel would cost half as much again as its slices, so these are means over
    stretches of a round length, which is chosen to give a sample for every hundred slices or so.
    With a `clock`, those stretches leave out its gaps, which would else water the means down.
    """

    def __init__(self, stretch: reading.Stretch, window: Window, clock: KnownTime | None) -> None:
        first_ns = max(stretch.first_ns, window.start_ns or 0)
        self._last_ns = min(stretch.last_ns, window.end_ns or stretch.last_ns)
        self._clock, self._real_last_ns = clock, self._last_ns
        if clock:
            first_ns, self._last_ns = clock.of(np.array([first_ns, self._last_ns])).tolist()
        # A cut in time parts launches from their work, and the queue would read too short.
        self._knows_queue = window.start_ns is None and window.end_ns is None
        self._covered_ns, length = 0, self._last_ns - first_ns
        most = min(max(stretch.rows // 128, 1000), 1 << 17)
        widths = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
        width = next(width for width in widths if width * most >= length)
        self._busy, self._queued, self._copied = (
            _Means(first_ns, width, -(-length // width)) for _ in range(3)
        )

    def add(self, work: Columns) -> None:
        """In order of `start`. `launched` is when its call was made; `copied` is in bytes."""
        starts, ends, launched = work["start"], work["end"], work["launched"]
        lengths = ends - starts
        if self._clock:
            starts, ends, launched = map(self._clock.of, (starts, ends, launched))
        covered = np.maximum.accumulate(np.append(self._covered_ns, ends))
        self._covered_ns = int(covered[-1])
        self._busy.add(np.maximum(starts, covered[:-1]), covered[1:], 100.0)
        self._queued.add(launched, starts, 1.0)
        copies = np.flatnonzero((work["copied"] > 0) & (ends > starts))
        starts, ends = starts[copies], ends[copies]
        self._copied.add(starts, ends, work["copied"][copies] / lengths[copies])

    def series(self, device: str) -> Iterator[Series]:
        return map(self._in_real_time, self._means(device))

    def _in_real_time(self, series: Series) -> Series:
        """A counter cannot be unknown, so it is 0 in a gap."""
        if not (clock := self._clock):
            return series
        changes = np.minimum(clock.to_real(series.times), self._real_last_ns)
        times = np.unique(np.concatenate([changes, clock.starts, clock.ends]))
        times = times[(times >= changes[0]) & (times <= changes[-1])]
        values = series.values[np.searchsorted(changes, times, "right") - 1]
        return series._replace(times=times, values=np.where(clock.stands_at(times), 0, values))

    def _means(self, device: str) -> Iterator[Series]:
        yield from self._busy.series(f"{device}: busy", "%", self._last_ns)
        yield from self._copied.series(f"{device}: copies", "GB/s", self._last_ns)
        if self._knows_queue:
            yield from self._queued.series(f"{device}: queue", "launches", self._last_ns)


class KernelCounters:
    """Gives rows of `counters` to their kernels. `unplaced` have found none."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self.unplaced = trace, 0
        self._ranges: dict[str, tuple[int, int]] = {}
        for path in trace._files["counters"]:
            rows = reading.read(trace, "counters", path, ["kernel_id", "start_ns"])
            ids = reading.numbers(rows, "kernel_id")
            self.unplaced += rows["start_ns"].null_count  # The others are samples of a device.
            if (ids >= 0).any():
                self._ranges[path] = int(ids[ids >= 0].min()), int(ids.max())

    def _claim(self, ids: Array) -> Iterator[tuple[pa.Table, Array, Array]]:
        """Parts, with each row's place in `ids` and whether it has one."""
        least, most = (ids.min(), ids.max()) if len(ids) else (NONE, NONE)
        for path, (low, high) in self._ranges.items():
            if high < least or low > most:
                continue
            columns = ["kernel_id", "name", "unit", "value"]
            rows = reading.read(self._trace, "counters", path, columns)
            owners, found = find(ids, reading.numbers(rows, "kernel_id"))
            self.unplaced -= int(found.sum())
            yield rows, owners, found

    def arguments(self, kernel_ids: Array) -> dict[int, dict[str, float]]:
        """For the few launches that a recording counted."""
        values: dict[int, dict[str, float]] = {}
        for rows, _, found in self._claim(kernel_ids):
            for row in wire.take(rows, np.flatnonzero(found)).to_pylist():
                name = (row["name"] or "(no name)") + (f" ({row['unit']})" if row["unit"] else "")
                values.setdefault(row["kernel_id"], {})[name] = row["value"]
        return values

    def of(self, kernel_ids: Array, starts: Array) -> Iterator[Series]:
        ids, starts = kernel_ids[kernel_ids != NONE], starts[kernel_ids != NONE]
        for rows, owners, found in self._claim(ids):
            values = reading.numbers(rows, "value")
            found &= np.isfinite(values)  # JSON has no way to write the others.
            kinds, names = looks.distinct(rows, ["name", "unit"])
            for kind in np.unique(kinds[found]).tolist():
                chosen, row = found & (kinds == kind), names[kind]
                name, unit = looks.text(row["name"] or "(no name)"), looks.text(row["unit"] or "")
                yield Series(f"Kernel counter {name}", unit, starts[owners[chosen]], values[chosen])
