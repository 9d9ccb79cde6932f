"""One process's metrics. All are totals since it began, so a late or repeated point is harmless."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
from opentelemetry.proto.metrics.v1.metrics_pb2 import (
    AGGREGATION_TEMPORALITY_CUMULATIVE,
    Metric,
    NumberDataPoint,
    Sum,
)

from warpforge._exporters import counted, wire
from warpforge._exporters.columns import known, numbers
from warpforge._exporters.otlp import attributes
from warpforge._exporters.otlp.work_encoder import distinct
from warpforge._journal.columns import Array, Events
from warpforge._store.arrays import Rows

MOST_NAMES = 200
_MOST_STRETCHES = 1 << 16
_MOST_WAITING = 256  # Cycles whose kernels are in the next chunk.
_OBSERVED, _OF_LOSSES = "warpforge.observed.time", "warpforge.loss."
# Name: unit, description, and the attribute that tells its series apart.
_METRICS = {
    "warpforge.kernel.count": ("{kernel}", "Kernels that ran.", "warpforge.kernel.short_name"),
    "warpforge.kernel.time": ("s", "Their summed time.", "warpforge.kernel.short_name"),
    "warpforge.kernel.serialized.count": (
        "{kernel}",
        "Counted launches, which the count and time of kernels leave out.",
        "warpforge.kernel.short_name",
    ),
    "warpforge.kernel.simulated.count": (
        "{kernel}",
        "Kernels that a simulator ran, which the count and time of kernels leave out.",
        "warpforge.kernel.short_name",
    ),
    "warpforge.kernel.simulated.cycles": (
        "{cycle}",
        "Their cycles.",
        "warpforge.kernel.short_name",
    ),
    "warpforge.gpu.busy.time": ("s", "Time with any work of this process on the GPU.", ""),
    "warpforge.copy.bytes": ("By", "Bytes copied or set.", "warpforge.copy.direction"),
    _OBSERVED: ("s", "Time in which GPU work was recorded, if not all of it was.", ""),
    "warpforge.loss.count": ("{loss}", "Rows in the losses table.", "warpforge.loss.reason"),
    "warpforge.loss.records": ("{record}", "Records lost, where known.", "warpforge.loss.reason"),
}
_OTHER = "(other)"


class Busy:
    """The length of a union of intervals that come roughly in order."""

    def __init__(self) -> None:
        self._starts = self._ends = np.zeros(0, "i8")
        self._settled_ns = self._horizon = 0

    def add(self, starts: Array, ends: Array) -> None:
        # What is older than the stretches that are kept could be counted twice, so it is cut off.
        starts = np.maximum(np.concatenate([self._starts, starts]), self._horizon)
        order = np.argsort(starts, kind="stable")
        starts = starts[order]
        ends = np.maximum.accumulate(np.maximum(np.concatenate([self._ends, ends])[order], starts))
        gaps = starts[1:] > ends[:-1]
        self._starts, self._ends = starts[np.append(True, gaps)], ends[np.append(gaps, True)]

    def settle(self) -> None:
        if (old := len(self._starts) - _MOST_STRETCHES) > 0:
            self._settled_ns += int((self._ends[:old] - self._starts[:old]).sum())
            self._horizon = int(self._ends[old - 1])
            self._starts, self._ends = self._starts[old:], self._ends[old:]

    @property
    def total_ns(self) -> int:
        return self._settled_ns + int((self._ends - self._starts).sum())


def _totals(
    rows: pa.RecordBatch, by: str, of: str, apart: Array | None = None
) -> list[tuple[int, str, int, int, int]]:
    """Device, label, whether `apart`, count and sum, in order of first appearance."""
    devices, codes = numbers(rows["device"]), numbers(rows[by], -1)
    labels = [*rows[by].dictionary.to_pylist(), "unknown"]
    apart = np.zeros(len(rows), bool) if apart is None else apart
    first, groups = distinct(devices, codes, apart)
    sums = np.zeros(len(first), "i8")
    np.add.at(sums, groups, numbers(rows[of]))
    table = np.stack(
        [devices[first], codes[first], apart[first], np.bincount(groups), sums], axis=1
    )
    return [(device, labels[code], *rest) for device, code, *rest in table.tolist()]


class Meters:
    def __init__(self, devices: Callable[[int], Mapping[str, object]]) -> None:
        self._devices = devices
        self._series: dict[str, Counter[tuple[int | None, str]]] = {n: Counter() for n in _METRICS}
        self._names: set[str] = set()
        self._cycles: dict[int, float] = {}  # By kernel.
        self._busy: dict[int, Busy] = {}
        self._since_ns = 0
        self._is_steered = self._is_sampled = False
        # On the journal's clock: when each open window began, and the sum of the others.
        self._windows: dict[int, int] = {}
        self._observed_ns = 0
        self._windows_from: int | None = 0  # None until the first chunk after a hole.

    def start_again(self, now_ns: int) -> None:
        """Losses go on, as none of them claims to cover a time."""
        self._series = {
            name: values if name.startswith(_OF_LOSSES) else Counter()
            for name, values in self._series.items()
        }
        self._busy, self._since_ns = {}, now_ns
        self._windows, self._observed_ns, self._windows_from = {}, 0, None

    def note_windows(self, events: Events) -> None:
        if self._windows_from is None:
            self._windows_from = int(events["anchor"]["time"].min())
        self._is_steered |= bool(len(events["steering"]))
        self._is_sampled |= bool(events["steering"]["period_ns"].any())
        for row in events.rows("window_begin"):
            self._windows.setdefault(row["window"], max(row["time"], self._windows_from))
        for row in events.rows("window_end"):
            self._observed_ns += max(row["time"] - self._windows.pop(row["window"], row["time"]), 0)

    def take_in(self, rows: Rows, *, imported: bool) -> None:
        series = self._series
        self._note_cycles(rows.get("counters", []))
        for batch in rows.get("kernels", []):
            if not len(batch := self._without_simulated(batch)):
                continue
            apart = None if imported else counted.among(batch["timing"])
            self._note_busy(batch, apart)
            totals = _totals(batch, "short_name", "duration_ns", apart)
            for device, name, is_counted, count, total_ns in totals:
                key = self._key(device, name)
                if is_counted:
                    series["warpforge.kernel.serialized.count"][key] += count
                else:
                    series["warpforge.kernel.count"][key] += count
                    series["warpforge.kernel.time"][key] += total_ns
        for batch in rows.get("copies", []):
            for device, direction, _, _, size in _totals(batch, "direction", "size_bytes"):
                series["warpforge.copy.bytes"][device, direction] += size
            self._note_busy(batch, counted.among(batch["copy_timing"], "simulated"))
        for busy in self._busy.values():
            busy.settle()
        self._cycles = dict(list(self._cycles.items())[-_MOST_WAITING:])
        for batch in rows.get("losses", []):
            for loss in batch.to_pylist():
                series["warpforge.loss.count"][None, loss["reason"]] += 1
                if loss["count"] is not None:
                    series["warpforge.loss.records"][None, loss["reason"]] += loss["count"]

    def _key(self, device: int, name: str) -> tuple[int, str]:
        if len(self._names) < MOST_NAMES:
            self._names.add(name)
        return device, name if name in self._names else _OTHER

    def _note_cycles(self, counters: list[pa.RecordBatch]) -> None:
        """They come just before their kernels."""
        for batch in counters:
            if (chosen := counted.among(batch["name"], "cycles")) is not None:
                ids, values = (numbers(batch[c])[chosen].tolist() for c in ("kernel_id", "value"))
                self._cycles.update(zip(ids, values, strict=True))

    def _without_simulated(self, kernels: pa.RecordBatch) -> pa.RecordBatch:
        """Those are counted here."""
        if (chosen := counted.among(kernels["timing"], "simulated")) is None:
            return kernels
        for row in wire.take(kernels, np.flatnonzero(chosen)).to_pylist():
            key = self._key(row["device"], row["short_name"] or "unknown")
            self._series["warpforge.kernel.simulated.count"][key] += 1
            if math.isfinite(cycles := self._cycles.pop(row["kernel_id"], math.nan)):
                self._series["warpforge.kernel.simulated.cycles"][key] += round(cycles)
        return wire.take(kernels, np.flatnonzero(~chosen))

    @property
    def losses(self) -> int:
        return self._series["warpforge.loss.count"].total()

    def _note_busy(self, batch: pa.RecordBatch, apart: Array | None = None) -> None:
        timed = known(batch["start_ns"])
        if apart is not None:
            timed = timed & ~apart
        if "backend" in batch.schema.names:
            backends = [*batch["backend"].dictionary.to_pylist(), "cpu"]
            timed = timed & (np.array(backends) != "cpu")[numbers(batch["backend"], -1)]
        devices, starts = numbers(batch["device"])[timed], numbers(batch["start_ns"])[timed]
        ends = starts + numbers(batch["duration_ns"])[timed]
        for device in np.unique(devices).tolist():
            here = devices == device
            self._busy.setdefault(device, Busy()).add(starts[here], ends[here])

    def read(self, start_ns: int, now_ns: int, epoch_offset: int = 0) -> list[Metric]:
        if self._is_steered:
            open_ns = sum(max(now_ns - epoch_offset - t, 0) for t in self._windows.values())
            self._series[_OBSERVED][None, ""] = self._observed_ns + open_ns
        busy = Counter({(key, ""): busy.total_ns for key, busy in self._busy.items()})
        metrics = []
        for name, values in (self._series | {"warpforge.gpu.busy.time": busy}).items():
            unit, description, key = _METRICS[name]
            points, is_of_work = [], name != _OBSERVED and not name.startswith(_OF_LOSSES)
            since_ns = start_ns if name.startswith(_OF_LOSSES) else max(start_ns, self._since_ns)
            if self._is_sampled and is_of_work:  # A dashboard of totals must not pick these up.
                name = name.replace("warpforge.", "warpforge.sampled.", 1)
                description += " Only of the sampled windows."
            for (device, label), value in values.items():
                about = {} if device is None else dict(self._devices(device))
                about |= {key: attributes.text(label or "", 200)} if key else {}
                point = NumberDataPoint(
                    attributes=attributes.key_values(about),
                    start_time_unix_nano=max(since_ns, 0),
                    time_unix_nano=max(now_ns, 0),
                )
                if unit == "s":
                    point.as_double = value / 1e9
                else:
                    point.as_int = value
                points.append(point)
            # In pieces, so that a request can be cut between them.
            for first in range(0, len(points), MOST_NAMES):
                total = Sum(
                    data_points=points[first : first + MOST_NAMES],
                    aggregation_temporality=AGGREGATION_TEMPORALITY_CUMULATIVE,
                    is_monotonic=True,
                )
                metrics.append(Metric(name=name, unit=unit, description=description, sum=total))
        return metrics
