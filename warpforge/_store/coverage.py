"""How much of a writer's GPU work was seen: `steering`, `window_work` and `spans.gpu_seen`."""

from dataclasses import dataclass, field, replace

import numpy as np

from warpforge._journal.columns import Array, Columns, Events
from warpforge._store.facts import Row

SEEN = [None, "none", "partial", "full"]
_UNKNOWN, _NONE, _PARTIAL, _FULL = range(4)
_OPEN = 1 << 62
# A span that began before all of these and ends now has seen windows and gaps, whatever came first.
MOST_WINDOWS = 256


@dataclass
class Coverage:
    """Times are the journal's. It holds only what JSON can, as it is part of a checkpoint."""

    windows: dict[str, list[int]] = field(default_factory=dict)  # The latest: begin and end, by id.
    began: int | None = (
        None  # Before this the process had not started the GPU, so nothing is missed.
    )
    expired_until: int = 0
    is_in_hole: bool = False
    cut_at: int = 0  # `steering` has its rows up to here.
    latest_launch: int = 0  # Of the device work that has arrived.
    steering: Row = field(default_factory=dict)
    work: dict[str, Row] = field(default_factory=dict)  # Of this segment, by window and stream.

    def copy(self) -> "Coverage":
        return replace(self, windows=dict(self.windows), work=dict(self.work))

    def skip(self, last_seen: int) -> None:
        """Over expired segments. What still stands, the next one repeats."""
        self.windows = {
            key: [begin, max(begin, last_seen) if end == _OPEN else end]
            for key, (begin, end) in self.windows.items()
        }
        self.steering, self.work, self.is_in_hole = {}, {}, True

    def cut(self, time: int, offset: int) -> list[Row]:
        rows, self.cut_at = self.stretch(time, offset), max(self.cut_at, time)
        return rows

    def update(self, events: Events, offset: int) -> list[Row]:
        """Take in a chunk's windows, and return the rows of `steering` that it has made final."""
        resumes = self.is_in_hole and len(events["anchor"])
        if resumes:
            self.is_in_hole, self.cut_at = False, int(events["anchor"]["time"].min())
            self.expired_until = max(self.expired_until, self.cut_at)
        for row in events.rows("window_begin"):
            if resumes or str(row["window"]) not in self.windows:
                self.windows[str(row["window"])] = [row["time"], _OPEN]
            if self.began is None:
                self.began = 0 if self.expired_until and row["window"] > 1 else row["time"]
        for row in events.rows("window_end"):
            if window := self.windows.get(str(row["window"])):
                self.windows[str(row["window"])] = [window[0], max(row["time"], window[0])]
        final = []
        for row in events.rows("steering"):
            if self.began is None and self.expired_until:
                self.began = row["time"]
            if row != self.steering and row["time"] >= self.steering.get("time", 0):
                final += self.stretch(row["time"], offset)
                self.steering = row
        return final

    def stretch(self, end: int, offset: int) -> list[Row]:
        """The row of `steering` that is under way, if it ended then."""
        if not (now := self.steering):
            return []
        start = max(now["time"], self.cut_at)
        is_sampled = 0 < now["window_ns"] <= now["period_ns"]
        row = {
            "start_ns": start + offset,
            "duration_ns": max(end - start, 0),
            "mode": "paused" if now["paused"] else "sampled" if is_sampled else "continuous",
            "stays_attached": now["stays_attached"] or None,
        }
        if is_sampled:
            row |= {name: now[name] for name in ("window_ns", "period_ns")}
            row["sampled_share"] = now["window_ns"] / now["period_ns"]
        return [row]

    def last_time(self, last_seen: int, *, has_ended: bool) -> int:
        """The last window of a process that says goodbye closes just before that, with no gap."""
        ends = [end for _, end in self.windows.values()]
        return min(max(ends), last_seen) if ends and has_ended else last_seen

    def _bounds(self) -> tuple[Array, Array]:
        bounds = np.array(sorted(self.windows.values()), "i8").reshape(-1, 2)
        return bounds[:, 0], bounds[:, 1]

    def seen(self, starts: Array, ends: Array) -> Array:
        """For each span, an index into `SEEN`."""
        if self.began is None:
            return np.full(len(starts), _UNKNOWN)
        begins, closes = self._bounds()
        begins, closes = np.append(-1, begins), np.maximum.accumulate(np.append(-1, closes))
        begins[1:] = np.maximum(begins[1:], closes[:-1])
        so_far = np.cumsum(closes - begins)

        def watched_by(times: Array) -> Array:
            latest = np.maximum(np.searchsorted(begins, times, "right") - 1, 0)
            watched: Array = so_far[latest] - np.maximum(closes[latest] - times, 0)
            return watched

        ends = np.maximum(ends, starts + 1)
        first = np.maximum(starts, self.began)
        watched = watched_by(ends) - watched_by(first)
        has_expired = (starts < self.expired_until) & (self.began < self.expired_until)
        is_whole = (watched == ends - first) & ~has_expired
        codes = np.where(watched > 0, np.where(is_whole, _FULL, _PARTIAL), _NONE)
        return np.where(ends > self.began, codes, _UNKNOWN)

    def add_work(self, work: Columns, counts: Array, launches: Array, shifts: Array) -> None:
        """Kernels or copies, where `counts`. A launch that was not seen is at 0."""
        self.latest_launch = max(self.latest_launch, int(launches.max()))
        if not (self.steering and self.windows and counts.any()):
            return
        starts, ends = ((work[edge] + shifts)[counts].astype("i8") for edge in ("start", "end"))
        launches = np.where(launches[counts] > 0, launches[counts].astype("i8"), starts)
        devices, streams = work["device"][counts], work["stream"][counts]
        begins, _ = self._bounds()
        places = np.searchsorted(begins, launches, "right") - 1
        order = np.lexsort((streams, devices, places))
        changes = [np.diff(key[order]) != 0 for key in (streams, devices, places)]
        for rows in np.split(order, np.flatnonzero(np.logical_or.reduce(changes)) + 1):
            if places[rows[0]] < 0:
                continue
            earliest = rows[starts[rows] == starts[rows].min()]
            first = earliest[launches[earliest].argmin()]
            key = f"{begins[places[first]]} {devices[first]} {streams[first]}"
            new: Row = {
                "first": [int(starts[first]), int(launches[first])],
                "last": int(ends[rows].max()),
                "longest": int((ends[rows] - launches[rows]).max()),
                "sum": int((ends[rows] - starts[rows]).sum()),
            }
            if old := self.work.get(key):
                new["first"] = min(old["first"], new["first"])
                new |= {name: max(old[name], new[name]) for name in ("last", "longest")}
                new["sum"] += old["sum"]
            self.work[key] = new

    def work_rows(self, offset: int) -> list[Row]:
        return [
            {
                "device": device,
                "stream": stream,
                "work_ns": work["sum"],
                "first_launch_ns": work["first"][1] + offset,
                "first_start_ns": work["first"][0] + offset,
                "last_end_ns": work["last"] + offset,
                "longest_pending_ns": work["longest"],
            }
            for key, work in sorted(self.work.items())
            for _, device, stream in [map(int, key.split())]
        ]

    def end_segment(self, offset: int) -> list[Row]:
        """Its rows of `window_work`. Only here, so that it is the same however chunks are cut."""
        rows, self.work = self.work_rows(offset), {}
        self.windows = dict(list(self.windows.items())[-MOST_WINDOWS:])
        return rows


def expired_row(start_ns: int, end_ns: int) -> Row:
    """The row of `steering` for a stretch whose segments a ring has dropped."""
    return {"start_ns": start_ns, "duration_ns": max(end_ns - start_ns, 0), "mode": "expired"}
