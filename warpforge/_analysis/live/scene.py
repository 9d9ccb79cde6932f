"""Follows every writer of a trace, and gives what `top` shows as one object."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from warpforge._analysis.live import places
from warpforge._analysis.live.pace import Figures
from warpforge._analysis.live.status import Samples, status
from warpforge._analysis.live.stored import Lost, StoredLosses
from warpforge._analysis.live.watch import Watch
from warpforge._errors import WarpForgeError
from warpforge._journal import control, steering
from warpforge._journal.layout import TraceFolder, list_folder
from warpforge._journal.upkeep import Upkeep
from warpforge._store import ring_survey
from warpforge._store.short_names import short_name

Row = dict[str, Any]
MOST_KERNELS = 20
_SURVEY_SHARE = 0.05  # Of the time, at most, goes to walking the whole folder.


def newest_live(parent: str = "runs") -> TraceFolder:
    started = []
    for name in list_folder(parent):
        trace = TraceFolder(os.path.join(parent, name))
        with contextlib.suppress(OSError):
            started.append((os.path.getmtime(trace.join("warpforge.json")), name, trace))
    for *_, trace in sorted(started, key=lambda entry: entry[:2], reverse=True):
        with contextlib.suppress(OSError):
            if any(map(trace.is_alive, trace.slots())):
                return trace
    raise WarpForgeError(
        f"nothing is being recorded under {parent}/: name a trace's folder, or start a recording "
        "with `warpforge run -- CMD`"
    )


def _top_kernels(every: list[Figures]) -> list[Row]:
    rates: dict[str, list[float]] = {}
    cycles = Counter[str]()
    for figures in every:
        cycles.update(figures.cycles)
        for name, (per_s, time_per_s) in figures.rates.items():
            sums = rates.setdefault(name, [0.0, 0.0])
            sums[0] += per_s
            sums[1] += time_per_s
    total = sum(time_per_s for _, time_per_s in rates.values())
    ranked = sorted(rates.items(), key=lambda item: (-item[1][1], -cycles[item[0]], item[0]))
    return [
        {
            "name": name,
            "short_name": short_name(name),
            "share": time_per_s / total if total and name not in cycles else None,
            "per_s": per_s,
            "mean_ns": None if name in cycles else round(time_per_s / per_s * 1e9),
            "mean_cycles": round(cycles[name] / per_s) or None,
        }
        for name, (per_s, time_per_s) in ranked[:MOST_KERNELS]
    ]


class Scene:
    def __init__(self, trace: TraceFolder, stall_s: float) -> None:
        trace.check()
        self._trace, self._stall_ns = trace, round(stall_s * 1e9)
        self._watches: dict[int, Watch] = {}
        self._unreadable: dict[int, str] = {}
        self._stored_losses = StoredLosses(trace)
        self._survey: tuple[int, Lost, bool] = (0, Lost(), False)
        self._next_survey = 0.0

    def polling(self) -> Iterator[tuple[int, int]]:
        """Read what is new, yielding after each writer how many are done, and of how many."""
        self._trace.check()
        slots = self._trace.slots()
        for done, slot in enumerate(slots, 1):
            if slot not in self._watches:
                self._watches[slot] = Watch(self._trace, slot)
            try:
                self._watches[slot].poll()
                self._unreadable.pop(slot, None)
            except OSError as error:  # Such as a file server's stale handle. It is tried again.
                self._unreadable[slot] = error.strerror or str(error)
            yield done, len(slots)

    def _is_live(self) -> bool:
        return any(
            watch.is_alive and (watch.process or self._trace.is_alive(slot))
            for slot, watch in self._watches.items()
        )

    def _look_around(self, *, now: bool) -> None:
        if now or time.monotonic() >= self._next_survey:
            started = time.monotonic()
            size_bytes = ring_survey.size_bytes(self._trace)
            self._survey = size_bytes, self._stored_losses.counts(), steering.is_on_amd(self._trace)
            self._next_survey = started + (time.monotonic() - started) / _SURVEY_SHARE

    def _losses(self, stored: Lost) -> list[Row]:
        """The tables lag, and we have read only the journal's end: the larger count is right."""
        counts = dict(stored)
        for slot, watch in self._watches.items():
            own = Counter(watch.losses)
            if watch.facts.bad_timestamps:
                own["bad_timestamps"] += watch.facts.bad_timestamps
            if watch.process.get("ending") == "abrupt":
                own["abrupt_end"] += 0
            for reason, count in own.items():
                counts[slot, reason] = max(counts.get((slot, reason), 0), count)
        totals = Counter[str]()
        for (_, reason), count in counts.items():
            totals[reason] += count
        return [{"reason": key, "count": totals[key] or None} for key in sorted(totals)]

    def _samples(self) -> Samples:
        latest: Samples = {}
        for watch in self._watches.values():
            for key, (when, value) in watch.samples.items():
                sample = when + (watch.facts.epoch_offset or 0), value
                latest[key] = max(latest.get(key, sample), sample)
        return latest

    def _endings(self) -> dict[tuple[str, int], Row]:
        """Only a parent sees a status or a signal, so `warpforge run` speaks for its command."""
        return {
            (process["boot_id"], process["pid"]): {
                name: process[name] for name in ("ending", "exit_code", "signal")
            }
            for process in (watch.process for watch in self._watches.values())
            if process.get("role") == "launcher" and process["ending"] in ("exited", "signal")
        }

    def picture(self) -> Row:
        is_live = self._is_live()
        self._look_around(now=not is_live)
        size_bytes, stored_losses, is_on_amd = self._survey
        samples, endings = self._samples(), self._endings()
        rows, every, command = [], [], None
        for watch in self._watches.values():
            if not watch.facts.process or not watch.process:
                continue
            command = command or watch.process["command"]
            if watch.process["role"] != "launcher":
                row, figures = status(watch, samples, self._stall_ns)
                if row["ending"] in ("abrupt", "exited"):
                    row |= endings.get((watch.process["boot_id"], watch.process["parent_pid"]), {})
                rows.append(row)
                every += [figures] if figures else []
        upkeep, order = Upkeep.load(self._trace), control.read(self._trace)
        return {
            "trace": self._trace.given,
            "command": command,
            "time_ns": time.time_ns(),
            "is_live": is_live,
            "is_paused": bool(order and order.is_paused),
            "is_on_amd": is_on_amd,
            "sample": upkeep.sample,
            "size_bytes": size_bytes,
            "max_size_bytes": upkeep.max_size_bytes,
            "max_age_s": upkeep.max_age_s,
            "processes": sorted(rows, key=places.order),
            "groups": places.groups(rows),
            "kernels": _top_kernels(every),
            "losses": self._losses(stored_losses),
            "unreadable": [{"process_id": s, "error": e} for s, e in self._unreadable.items()],
        }
