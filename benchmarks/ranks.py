"""Journals of a made-up data-parallel job, whose every step is a real one from an H100.

Each rank runs the shipped training step, with its calls, copies and spans, at a pace that varies
from step to step. Gradients are all-reduced beside the backward pass. A collective ends on all
ranks together, once the slowest has reached it, and the optimiser waits for the last.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from warpforge._journal import expiry, reader
from warpforge._journal.bulk_writer import BulkWriter, from_rows, records
from warpforge._journal.columns import Array, Columns, Events
from warpforge._journal.layout import RAW, TraceFolder
from warpforge._resources import resource

RANKS, RANKS_A_HOST, STRAGGLER = 64, 8, 41
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
_SLOWDOWN, _COLLECTIVES, _TRANSFER_NS = 0.15, 4, 1_500_000
_STEPS_A_SEGMENT = 56  # Which is 4 MiB, as the collector cuts them.
_START_NS, _EPOCH_NS, _WINDOW_NS = 10**12, 1_790_000_000 * 10**9, 10**9
_CALLS, _WORK, _SPANS = ("call_begin", "call_end"), ("kernel", "copy"), ("span_begin", "span_end")


class Step(NamedTuple):
    """Its times are from its start, and its ids from 1."""

    events: Events
    length_ns: int
    collectives: Array  # Their rows among the kernels. Each has the time at which it could start.


def clock_offset_ns(rank: int) -> int:
    return rank // RANKS_A_HOST * 3_700_000


def _with_collectives(step: dict[str, Columns], backward: Columns, name: int) -> None:
    """Each is launched straight after a kernel of the backward pass, on a stream of its own."""
    calls, kernels = step["call_begin"], step["kernel"]
    launches = calls["correlation"][calls["span"] == backward["span"][0]]
    ours = np.flatnonzero(np.isin(kernels["correlation"], launches))
    after = kernels.take(ours[np.arange(1, _COLLECTIVES + 1) * len(ours) // _COLLECTIVES - 1])
    begins = calls.take(np.searchsorted(calls["correlation"], after["correlation"]))
    ends = step["call_end"].take(np.isin(step["call_end"]["call"], begins["call"]))
    ids, names = begins["call"] + 1, np.full(_COLLECTIVES, name, "u4")
    streams = np.full(_COLLECTIVES, 20, "u4")
    added = {
        "kernel": after.with_columns(
            correlation=ids, name=names, stream=streams, start=after["end"]
        ),
        "call_begin": begins.with_columns(
            call=ids, correlation=ids, kernel_name=names, time=ends["time"] + 100
        ),
        "call_end": ends.with_columns(call=ids, time=ends["time"] + 900),
    }
    for kind, rows in added.items():
        both = step[kind].followed_by(rows)
        step[kind] = both.take(np.argsort(both["start" if kind == "kernel" else "time"]))


@functools.cache
def real_step() -> Step:
    sample = TraceFolder(resource("examples", "h100-training"))
    segments = [reader.read_finished(sample, 1, n, last=False) for n in sample.segments(1)]
    events = max((segment.events for segment in segments), key=lambda each: len(each["kernel"]))
    texts, spans = [*events.texts, ALL_REDUCE], events["span_begin"]
    first, last = np.sort(spans["time"][spans["name"] == texts.index("step")])[10:12].tolist()
    step = {}
    for kind in (*_CALLS, *_WORK, *_SPANS):
        times = events[kind]["start" if kind in _WORK else "time"]
        rows = events[kind].take((times >= first) & (times < last)).arrays
        rows |= {name: rows[name] - first for name in rows.keys() & {"time", "start", "end"}}
        # Leaves an id free after each call.
        rows |= {name: rows[name] * 2 for name in rows.keys() & {"call", "correlation"}}
        step[kind] = Columns(rows)
    spans = step["span_begin"]
    _with_collectives(step, spans.take(spans["name"] == texts.index("backward")), len(texts) - 1)
    known = dict.fromkeys(("call", "correlation"), np.sort(step["call_begin"]["call"]))
    known |= dict.fromkeys(("span", "parent"), np.sort(spans["span"]))
    for kind, rows in step.items():
        for name in known.keys() & rows.arrays.keys():
            rows.arrays[name] = np.searchsorted(known[name], rows[name], "right")
        if kind in _WORK:
            rows.arrays[kind] = np.arange(1, len(rows) + 1)
    collectives = np.flatnonzero(step["kernel"]["name"] == len(texts) - 1)
    return Step(Events(step | {"device": events["device"]}, texts), last - first, collectives)


@dataclass(frozen=True)
class Job:
    path: Path
    steps: int
    sample: float = 1  # The share of the time that is in windows.
    expired: float = 0  # The share of the run that a ring has dropped.

    @classmethod
    def of(cls, path: Path, kernels: int, sample: float = 1, expired: float = 0) -> "Job":
        """With about that many kernels in its journals, and no fewer if it has no gaps."""
        each = RANKS * len(real_step().events["kernel"]) * sample * (1 - expired)
        return cls(path, int(-(-kernels // each)), sample, expired)


class _Schedule:
    """What the ranks have in common. Arrays are by rank, step and collective, in that order."""

    def __init__(self, steps: int) -> None:
        step, random = real_step(), np.random.default_rng(0)
        self.paces = 1 + random.exponential(0.005, (RANKS, steps))
        self.paces[STRAGGLER] += _SLOWDOWN
        self.ready_ns = step.events["kernel"]["start"][step.collectives]
        ends = self.paces.max(axis=0)[:, None] * self.ready_ns + _TRANSFER_NS
        self.ends_ns = (ends + random.exponential(100_000, ends.shape)).astype("i8")
        self.delays_ns = self.ends_ns[:, -1] - self.ready_ns[-1]
        self.starts_ns = _START_NS + np.cumsum([0, *(step.length_ns + self.delays_ns)])


_schedule = functools.lru_cache(1)(_Schedule)


class _Rank:
    def __init__(self, job: Job, rank: int) -> None:
        self._job, self._rank, self._plan = job, rank, _schedule(job.steps)
        self._random = np.random.default_rng([1, rank])
        self._period_ns = round(_WINDOW_NS / job.sample)

    def _times_ns(self, kind: str, steps: Array) -> dict[str, Array]:
        """From each step's start. What comes after the backward pass waits for the collectives."""
        plan, step = self._plan, real_step()
        rows, pace = step.events[kind], plan.paces[self._rank, steps, None]
        is_late = rows["start" if kind in _WORK else "time"] > plan.ready_ns[-1]
        waits = is_late * plan.delays_ns[steps, None]
        noise = self._random.integers(0, 64, waits.shape)
        if kind not in _WORK:
            return {"time": rows["time"] + waits + noise}
        starts, ends = (
            np.where(is_late, rows[edge] + waits, (rows[edge] * pace).astype("i8"))
            for edge in ("start", "end")
        )
        if kind == "kernel":
            done = plan.ends_ns[steps] + self._random.integers(0, 3000, (len(steps), _COLLECTIVES))
            starts[:, step.collectives[1:]] = np.maximum(
                starts[:, step.collectives[1:]], done[:, :-1]
            )
            ends[:, step.collectives] = done
        return {"start": starts + noise, "end": ends}

    def _rows(self, kind: str, steps: Array) -> Columns:
        events, starts = real_step().events, self._plan.starts_ns
        if kind not in _SPANS and self._job.sample < 1:  # Only steps that can touch a window.
            steps = steps[(starts[steps + 1] - _START_NS) % self._period_ns < 1.5 * _WINDOW_NS]
        rows = events[kind]
        tiled = {name: np.tile(values, len(steps)) for name, values in rows.arrays.items()}
        rises = dict.fromkeys(("call", "correlation"), len(events["call_begin"]))
        rises |= dict.fromkeys(("span", "parent"), len(events["span_begin"])) | {kind: len(rows)}
        for name in rises.keys() & tiled.keys():
            tiled[name] = (rows[name] + steps[:, None] * rises[name] * (rows[name] != 0)).ravel()
        for name, times in self._times_ns(kind, steps).items():
            tiled[name] = (times + starts[steps, None]).ravel()
        if kind in _WORK:
            tiled["device"][:] = self._rank
        if kind in _SPANS or self._job.sample == 1:
            return Columns(tiled)
        calls = events["call_begin"]
        ids = rows["correlation" if kind in _WORK else "call"]
        launches = starts[steps, None] + calls["time"][np.searchsorted(calls["call"], ids)]
        return Columns(tiled).take((launches.ravel() - _START_NS) % self._period_ns < _WINDOW_NS)

    def _windows(self, from_ns: int, to_ns: int) -> dict[str, Columns]:
        last_ns = int(self._plan.starts_ns[-1])
        begins, ends, steering = np.array([_START_NS]), np.array([last_ns]), {}
        if self._job.sample < 1:
            begins = np.arange(_START_NS, last_ns, self._period_ns)
            ends = np.minimum(begins + _WINDOW_NS, last_ns)
            settings = {"window_ns": _WINDOW_NS, "period_ns": self._period_ns}
            steering["steering"] = records("steering", time=_START_NS, **settings)
        ids = np.arange(1, len(begins) + 1)
        is_open = (begins < to_ns) & (ends > from_ns)
        return steering | {
            kind: records(kind, len(ids), window=ids, time=times).take(chosen)
            for kind, times, chosen in (
                ("window_begin", begins, is_open),
                ("window_end", ends, is_open & (ends <= to_ns)),
            )
        }

    def write(self) -> tuple[int, int]:
        job, rank, step = self._job, self._rank, real_step()
        trace, texts, host = TraceFolder(job.path), list(step.events.texts), rank // RANKS_A_HOST

        def intern(text: str) -> int:
            texts.append(text)
            return len(texts) - 1

        process = {"time": _START_NS, "pid": 1000 + rank, "role": "program"}
        process |= {"host": f"node{host}", "boot_id": f"boot-{host}"}
        process |= {"command": "python\0train.py\0", "facts": f"RANK={rank}\0WORLD_SIZE={RANKS}\0"}
        device = {"device": rank, "ordinal": rank % RANKS_A_HOST, "uuid": intern(f"GPU-{rank}")}
        standing = {
            "process": from_rows("process", [process], intern),
            "device": step.events["device"].with_columns(
                **{name: np.array([value]) for name, value in device.items()}
            ),
        }
        offset_ns, count, total_ns = _EPOCH_NS + clock_offset_ns(rank), 0, 0
        firsts = range(0, job.steps, _STEPS_A_SEGMENT)
        gone = int(len(firsts) * job.expired)  # As `expire` has it.
        with BulkWriter(trace, offset_ns, texts) as writer:
            for number, first in enumerate(firsts):
                last = min(first + _STEPS_A_SEGMENT, job.steps)
                from_ns, to_ns = self._plan.starts_ns[[first, last]].tolist()
                # A device's records come later than their calls: here, by a step.
                lagging = np.arange(max(first - 1, 0), last - (last < job.steps))
                events = {kind: self._rows(kind, lagging) for kind in _WORK}
                events |= {k: self._rows(k, np.arange(first, last)) for k in (*_CALLS, *_SPANS)}
                times = np.array([*range(from_ns, to_ns, 10**9), to_ns])
                clocks = {"time": times, "wall": times + offset_ns, "epoch_offset": offset_ns}
                events["anchor"] = records("anchor", len(times), **clocks)
                if last == job.steps:
                    events["end"] = from_rows("end", [{"time": to_ns, "ending": "exited"}], intern)
                writer.write_segment(standing | self._windows(from_ns, to_ns) | events)
                if number >= gone:
                    count += len(events["kernel"])
                    total_ns += int((events["kernel"]["end"] - events["kernel"]["start"]).sum())
        return count, total_ns


def write_rank(job: Job, rank: int) -> tuple[int, int]:
    """Adds its journal to the trace. Returns how many kernels that keeps, and their summed time."""
    return _Rank(job, rank).write()


def expire(job: Job) -> None:
    """Drops each rank's oldest segments, as a ring would have."""
    trace = TraceFolder(job.path)
    for slot in trace.slots():
        numbers = trace.segments(slot)
        gone = int(len(numbers) * job.expired)
        expiry.begin_at(trace, slot, numbers[gone:])
        for number in numbers[:gone]:
            Path(trace.segment(slot, number, RAW)).unlink()
