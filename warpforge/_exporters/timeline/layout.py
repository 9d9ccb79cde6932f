"""Turns a trace's rows into the items of a timeline."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from warpforge._exporters.timeline import lanes, looks, pauses, reading
from warpforge._exporters.timeline.arrows import Arrows
from warpforge._exporters.timeline.blocks import Blocks, Drawing
from warpforge._exporters.timeline.gathering import Runs, gather
from warpforge._exporters.timeline.gauges import DeviceLoad, KernelCounters, Series
from warpforge._exporters.timeline.items import (
    NONE,
    OPEN,
    Item,
    Look,
    Process,
    Samples,
    Slices,
    Track,
)
from warpforge._exporters.timeline.looks import APPEARANCES, Row, RowName
from warpforge._exporters.timeline.samples import DeviceSamples
from warpforge._journal.columns import Array, Columns
from warpforge._store.clocks import shifts_ns
from warpforge._store.window import LATEST_NS, extent

_SPARE_PIDS = 1 << 23  # Above any that Linux gives.
_GAP = looks.look(
    "gap", "Not sampled", detail="activity and DRAM rates are unknown, and drawn as 0"
)


def _groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each key, with the places that have it, in order."""
    order = np.argsort(keys.astype("u2") if keys.max(initial=0) < 1 << 16 else keys, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        if len(places):
            yield int(keys[places[0]]), places


def _are(rows: Columns, their_looks: list[Look], category: str) -> Array:
    chosen: Array = np.array([look.category == category for look in their_looks])[rows["look"]]
    return chosen


def _moved(item: Item, shift_ns: int) -> Item:
    if isinstance(item, Samples):
        return dataclasses.replace(item, times=item.times + shift_ns)
    if isinstance(item, Slices):
        starts, ends = item.rows["start"], item.rows["end"]
        rows = item.rows.with_columns(start=starts + shift_ns, end=ends + shift_ns * (ends != OPEN))
        return dataclasses.replace(item, rows=rows)
    return item


class _ProcessLayout:
    """The tracks of one process, and what is carried from one of its slabs to the next."""

    def __init__(self, timeline: "Layout", stretch: reading.Stretch, *, imported: bool) -> None:
        self._timeline, self._imported = timeline, imported
        self._tracks: dict[tuple[str, int, str | None], int] = {}
        self._new_tracks: list[Track] = []
        self._side_by_side: dict[str, lanes.SideBySide] = defaultdict(lanes.SideBySide)
        self._nested: dict[str, lanes.Nested] = defaultdict(lanes.Nested)
        self._stretch, self._loads = stretch, dict[str, DeviceLoad]()

    def _track(self, name: str, lane: int, unit: str | None = None) -> int:
        if (name, lane, unit) not in self._tracks:
            number = self._tracks[name, lane, unit] = next(self._timeline.track_numbers)
            self._new_tracks.append(Track(number, name, lane, unit))
        return self._tracks[name, lane, unit]

    def _after_its_tracks(self, item: Slices | Samples) -> list[Item]:
        tracks, self._new_tracks = self._new_tracks, []
        return [*tracks, item]

    def _on_tracks(self, rows: Columns, names: list[RowName]) -> Columns:
        tracks = np.empty(len(rows), "i8")
        for index, places in _groups(rows["name"]):
            name, starts, ends = names[index].text, rows["start"][places], rows["end"][places]
            if "parent" in rows.arrays:
                family = rows["number"][places], rows["parent"][places]
                lane = self._nested[name].place(starts, ends, *family)
            else:
                lane = self._side_by_side[name].place(starts, ends)
            tracks[places] = np.array([self._track(name, n) for n in range(lane.max() + 1)])[lane]
        return rows.with_columns(track=tracks, arrow=np.full(len(rows), NONE))

    def _spans(self, runs: Runs) -> Iterator[Item]:
        rows, span_looks, names = gather(runs)
        rows = rows.take(np.lexsort((rows["number"], -rows["end"], rows["start"])))
        yield from self._after_its_tracks(Slices(self._on_tracks(rows, names), span_looks))

    def _logs(self, runs: Runs) -> Iterator[Item]:
        rows, log_looks, names = gather(runs)
        yield from self._after_its_tracks(Slices(self._on_tracks(rows, names), log_looks))

    def _calls(self, runs: Runs) -> Iterator[Item]:
        rows, call_looks, names = gather(runs)
        launches = np.where(_are(rows, call_looks, "launch"), rows["call"], NONE)
        arrows = self._timeline.arrows.leave(launches, rows["start"])
        rows = self._on_tracks(rows, names).with_columns(arrow=arrows)
        yield from self._after_its_tracks(Slices(rows, call_looks))

    def _work(self, runs: Runs) -> Iterator[Item]:
        rows, work_looks, names = gather(runs, None if self._imported else self._timeline.counters)
        arrows, launched = self._timeline.arrows.arrive(rows["call"], rows["start"])
        rows = self._on_tracks(rows, names).with_columns(arrow=arrows)
        yield from self._after_its_tracks(Slices(rows, work_looks, arrows_end=True))
        load = Columns({"start": rows["start"], "end": rows["end"], "launched": launched})
        sized = np.array([look.number == "size_bytes" for look in work_looks])[rows["look"]]
        load = load.with_columns(copied=rows["number"] * (sized & _are(rows, work_looks, "copy")))
        gpus = [name.gpu for name in names]
        for gpu in dict.fromkeys(filter(None, gpus)):
            if gpu not in self._loads:
                clock = self._timeline.known_times.get(gpu)
                self._loads[gpu] = DeviceLoad(self._stretch, self._timeline.window, clock)
            self._loads[gpu].add(load.take(np.array([g == gpu for g in gpus])[rows["name"]]))
        kernel_ids = np.where(_are(rows, work_looks, "kernel"), rows["number"], NONE)
        yield from self._samples(self._timeline.counters.of(kernel_ids, rows["start"]))

    def _samples(self, all_series: Iterable[Series]) -> Iterator[Item]:
        for name, unit, times, values in all_series:
            track, order = self._track(name, 0, unit), np.argsort(times, kind="stable")
            yield from self._after_its_tracks(Samples(track, times[order], values[order]))

    def slab(self, slab: Runs) -> Iterator[Item]:
        for tables, items in (
            (["spans"], self._spans),
            (["logs"], self._logs),
            (["api_calls"], self._calls),
            (["kernels", "copies"], self._work),
        ):
            if runs := [run for run in slab if run[0] in tables]:
                yield from items(runs)

    def blocks(self, drawing: Drawing) -> Iterator[Item]:
        placed = self._on_tracks(drawing.blocks, drawing.names)
        yield from self._after_its_tracks(Slices(*drawing.with_phases(placed)))

    def stretches(self, row: str, their_looks: list[Look], times: Columns) -> Iterator[Item]:
        zeros = np.zeros(len(times), "i8")
        times = times.with_columns(look=times.arrays.get("look", zeros), name=zeros)
        rows = self._on_tracks(times, [RowName(row)])
        yield from self._after_its_tracks(Slices(rows, their_looks))

    def uses(self, device: int) -> bool:
        return f"GPU {device}" in self._loads

    def device(self, device: int) -> Iterator[Item]:
        for piece in self._timeline.samples.of(device):
            if isinstance(piece, Series):
                yield from self._samples([piece])
            else:
                yield from self.stretches(f"GPU {device}: gaps in sampling", [_GAP], piece)

    def ending(self, losses: list[tuple[int, Look]]) -> Iterator[Item]:
        for gpu, load in self._loads.items():
            yield from self._samples(load.series(gpu))
        if losses:
            times, places = np.array([time for time, _ in losses]), np.arange(len(losses))
            rows = Columns({"start": times, "end": times, "look": places, "name": places * 0})
            rows = self._on_tracks(rows.take(np.argsort(times, kind="stable")), [RowName("Losses")])
            yield from self._after_its_tracks(Slices(rows, [look for _, look in losses]))


class Layout:
    """Once `items` has run out, `slices` says how many there were."""

    def __init__(self, reader: reading.Reader, samples: DeviceSamples) -> None:
        self._reader, self.window, trace = reader, reader.window, reader.trace
        self._facts = {row["process_id"]: row for row in trace.table("processes").to_pylist()}
        self._losses: dict[int, list[Row]] = defaultdict(list)
        for row in trace.table("losses").to_pylist():
            self._losses[row["process_id"]].append(row)
        self.track_numbers, self.arrows = itertools.count(1), Arrows()
        self.counters, self.slices = KernelCounters(trace), 0
        self._blocks, self.samples = Blocks(trace, self.window), samples
        self._pauses = pauses.pauses(trace, samples.shown)
        self.known_times = pauses.known_times(trace)
        self._shifts, self._shift_of_pid = shifts_ns(trace), dict[int, int]()

    def _loss(self, row: Row) -> tuple[int, Look]:
        """One with no time is put at its process's end. A window shows them all, at its edges."""
        facts, time = self._facts.get(row["process_id"], {}), row["time_ns"]
        stretches = self._reader.stretches.values()
        last = max((stretch.last_ns for stretch in stretches), default=self.window.start_ns or 0)
        if time is None and facts.get("start_ns") is not None:
            time = facts["start_ns"] + (facts["duration_ns"] or 0)
        time = last if time is None or not 0 <= time < LATEST_NS else time
        if not self.window.is_whole:
            first = min((stretch.first_ns for stretch in stretches), default=last)
            time = max(min(time, last), first or extent(self._reader.trace)[0])
        details = {name: row[name] for name in ("count", "detail", "time_ns")}
        return time, looks.look("loss", f"Lost: {row['reason']}", **details)

    def origin_ns(self) -> int:
        """The trace's start, unless something is earlier still."""
        stretches = [*self._reader.stretches.values(), *self.samples.stretches.values()]
        times = [stretch.first_ns for stretch in stretches]
        times += [int(own["start"][0]) for own in self._pauses.values()]
        times += [self._loss(row)[0] for rows in self._losses.values() for row in rows]
        start_ns, _ = extent(self._reader.trace)
        first_ns = min([*times, start_ns] if 0 < start_ns < LATEST_NS else times, default=0)
        return first_ns + min([0, *self._shifts.values()])

    def _process(self, process_id: int, taken: set[int]) -> Process:
        """Processes of two hosts or containers can have one pid, and Perfetto would merge them."""
        facts = self._facts.get(process_id, {})
        pid, rank, words = facts.get("pid") or 0, facts.get("rank"), [facts.get("host")]
        words.append(None if rank is None else f"rank {rank}")
        if pid in taken or not 0 < pid < _SPARE_PIDS:
            words.append(f"pid {pid or 'unknown'}")
            pid = _SPARE_PIDS + process_id
        taken.add(pid)
        if shift_ns := self._shifts.get(process_id):
            self._shift_of_pid[pid] = shift_ns
            words.append(f"clock moved by {shift_ns / 1e6:+.3f} ms")
        unknown = "imported" if facts.get("ending") == "imported" else "unknown command"
        command = (facts.get("command") or unknown)[:200]
        return Process(pid, looks.text(f"{', '.join(filter(None, words))} ({command})".strip()))

    def _items(self, progress: Callable[[int, int], None]) -> Iterator[Item]:
        stretches, pids = self._reader.stretches, set[int]()
        columns = {table: appearance.columns for table, appearance in APPEARANCES.items()}
        columns["copies"].append("copy_id")
        total, done = sum(len(stretch.cuts()) for stretch in stretches.values()), itertools.count(1)
        # A device's samples go beside its first work, or else under a process that took them.
        undrawn, groups = dict(sorted(self.samples.samplers.items())), dict[int, Process]()
        for process_id in sorted({*stretches, *self._losses, *self._pauses}):
            yield groups.setdefault(process_id, self._process(process_id, pids))
            stretch = stretches.get(process_id, reading.Stretch())
            imported = self._facts.get(process_id, {}).get("ending") == "imported"
            layout = _ProcessLayout(self, stretch, imported=imported)
            for slab in self._reader.slabs(stretch, columns) if stretch.rows else ():
                yield from layout.slab(slab)
                progress(next(done), total)
            for drawing in self._blocks.of(process_id):
                yield from layout.blocks(drawing)
            for device in [*filter(layout.uses, undrawn)]:
                del undrawn[device]
                yield from layout.device(device)
            if process_id in self._pauses:
                yield from layout.stretches("GPU recording", pauses.LOOKS, self._pauses[process_id])
            notes = [self._loss(row) for row in self._losses[process_id]]
            if count := self._blocks.left_out.get(process_id):
                detail = "there are too many: choose fewer kernels with --start, --end or --span"
                note = looks.look("loss", "Blocks not drawn", count=count, detail=detail)
                notes.append((stretch.first_ns, note))
            yield from layout.ending(notes)
            self.arrows.forget()
        for device, process_id in undrawn.items():
            if process_id not in groups:
                groups[process_id] = self._process(process_id, pids)
            yield groups[process_id]
            yield from _ProcessLayout(self, reading.Stretch(), imported=False).device(device)

    def items(self, progress: Callable[[int, int], None]) -> Iterator[Item]:
        shift_ns = 0
        for item in self._items(progress):
            if isinstance(item, Process):
                shift_ns = self._shift_of_pid.get(item.pid, 0)
            self.slices += len(item.rows) if isinstance(item, Slices) else 0
            yield _moved(item, shift_ns) if shift_ns else item
