"""How much one writer's GPUs have done in the last few seconds that were observed."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from warpforge._journal.columns import Array, Columns, Events
from warpforge._schema.events import code

SECOND = 10**9
RECENT_SECONDS = 5
_KEPT_SECONDS = RECENT_SECONDS + 1
_SIMULATED = code("timing", "simulated")
_MOST_WAITING = 256


@dataclass
class _Second:
    counts: Counter[str] = field(default_factory=Counter)
    times_ns: Counter[str] = field(default_factory=Counter)
    busy_ns: int = 0
    cycles: Counter[str] = field(default_factory=Counter)


class Figures(NamedTuple):
    kernels_per_s: float
    busy: float | None  # None if all the work was simulated.
    # By kernel name: executions a second, and seconds of execution a second.
    rates: dict[str, tuple[float, float]]
    # By the name of a simulated kernel, which has no time: its cycles a second.
    cycles: dict[str, float]


def _places(events: Events, text: str) -> list[int]:
    return [index for index, each in enumerate(events.texts) if each == text]


class Pace:
    """A kernel counts in the second of its end. Busy time is shared among the seconds."""

    def __init__(self) -> None:
        self._seconds: dict[int, _Second] = {}
        self._covered: dict[int, int] = {}  # By device: the latest end so far.
        self._cycles: dict[int, float] = {}  # By kernel.
        self._has_simulated = False

    def update(self, events: Events, since: int) -> None:
        """Work that started before `since` belongs to an earlier window."""
        self._note_cycles(events)
        pieces = [
            Columns({name: events[kind][name] for name in ("start", "end", "device", "timing")})
            for kind in ("kernel", "copy")
            if len(events[kind])
        ]
        if not pieces:
            return
        work = pieces[0].followed_by(pieces[1]) if len(pieces) > 1 else pieces[0]
        work = work.take((work["start"] >= max(since, 1)) & (work["end"] >= work["start"]))
        if not len(work):
            return
        first = max([int(work["end"].max()) // SECOND, *self._seconds]) - _KEPT_SECONDS
        self._seconds = {key: kept for key, kept in self._seconds.items() if key >= first}
        work = work.take(work["timing"] != _SIMULATED)
        for device in np.unique(work["device"]).tolist():
            self._add_busy(device, work.take(work["device"] == device), first)
        self._add_kernels(events, since, first)

    def _note_cycles(self, events: Events) -> None:
        """They come just before their kernels, which may be in the next read."""
        counters = events["counter"]
        if len(counters) and "cycles" in events.texts:
            counters = counters.take(np.isin(counters["name"], _places(events, "cycles")))
            self._cycles = dict(list(self._cycles.items())[-_MOST_WAITING:])
            self._cycles |= zip(
                counters["kernel"].tolist(), counters["value"].tolist(), strict=True
            )

    def _add_busy(self, device: int, work: Columns, first: int) -> None:
        order = np.argsort(work["start"], kind="stable")
        before = self._covered.get(device, 0)
        ends = np.maximum(np.maximum.accumulate(work["end"][order]), before)
        starts = np.maximum(work["start"][order], np.concatenate([[before], ends[:-1]]))
        self._covered[device] = int(ends[-1])
        for key in range(max(first, int(starts[0]) // SECOND), int(ends[-1]) // SECOND + 1):
            bounds = key * SECOND, min((key + 1) * SECOND, int(ends[-1]))
            covered = ends.clip(*bounds) - starts.clip(*bounds)
            self._seconds.setdefault(key, _Second()).busy_ns += int(covered.sum())

    def _add_kernels(self, events: Events, since: int, first: int) -> None:
        starts, ends, names = (events["kernel"][name] for name in ("start", "end", "name"))
        keys: Array = np.where((starts >= max(since, 1)) & (ends >= starts), ends // SECOND, -1)
        is_simulated = events["kernel"]["timing"] == _SIMULATED
        self._has_simulated |= bool(is_simulated.any())
        for key in range(max(first, 0), int(keys.max(initial=-1)) + 1):
            if not (rows := keys == key).any():
                continue
            second = self._seconds.setdefault(key, _Second())
            counts = np.bincount(names[rows])
            times = np.bincount(names[rows], (ends - starts)[rows] * ~is_simulated[rows])
            for row in np.flatnonzero(rows & is_simulated).tolist():
                cycles = self._cycles.pop(int(events["kernel"]["kernel"][row]), 0)
                cycles = round(cycles) if math.isfinite(cycles) else 0
                second.cycles[events.texts[names[row]] or "?"] += cycles
            for index in np.flatnonzero(counts).tolist():
                name = events.texts[index] or "?"
                second.counts[name] += int(counts[index])
                second.times_ns[name] += int(times[index])

    def figures(self, since: int, until: int) -> Figures | None:
        """Of the last seconds before `until`, but of no time before `since`."""
        first = until // SECOND - RECENT_SECONDS + 1
        observed_ns = until - max(since, first * SECOND)
        if observed_ns <= 0:
            return None
        total = _Second()
        for key, second in self._seconds.items():
            if key >= first:
                total.counts.update(second.counts)
                total.times_ns.update(second.times_ns)
                total.cycles.update(second.cycles)
                total.busy_ns += second.busy_ns
        rates = {
            name: (count * SECOND / observed_ns, total.times_ns[name] / observed_ns)
            for name, count in total.counts.items()
        }
        busy = min(total.busy_ns / observed_ns / max(len(self._covered), 1), 1.0)
        return Figures(
            total.counts.total() * SECOND / observed_ns,
            None if self._has_simulated and not self._covered else busy,
            rates,
            {name: cycles * SECOND / observed_ns for name, cycles in total.cycles.items()},
        )
