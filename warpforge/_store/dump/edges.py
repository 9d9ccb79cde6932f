"""Makes a writer's clock, windows and steering begin and end where a dump does.

After a hole, the projection takes the first anchor as the start, and clips an open window to it.
"""

import numpy as np

from warpforge._journal.bulk_writer import from_rows, records
from warpforge._journal.columns import Columns, Events
from warpforge._journal.writer import Value
from warpforge._schema.events import code

_OWN_WINDOWS = 1 << 40  # The ids of a dump's empty windows begin here.
_RUNNING = code("ending", "running")


def spelt(kind: str, rows: list[dict[str, Value]]) -> Events:
    """From rows whose texts and enums are spelt out."""
    places: dict[str, int] = {}
    found = from_rows(kind, rows, lambda text: places.setdefault(text, len(places) + 1))
    return Events({kind: found}, [None, *places])


def joined(events: Events, more: Events) -> Events:
    """`more` comes first."""
    more = more.with_texts_from(len(events.texts))
    earlier = {kind: rows.followed_by(events[kind]) for kind, rows in more.records.items()}
    return Events(events.records | earlier, events.texts + more.texts)


def _with(events: Events, **added: Columns) -> Events:
    later = {kind: events[kind].followed_by(rows) for kind, rows in added.items()}
    return Events(events.records | later, events.texts)


def _from(rows: Columns, start: int) -> Columns:
    """Of those before `start` only the latest, which then stands at `start`."""
    is_early = rows["time"] < start
    if is_early.any():
        stays = ~is_early
        stays[np.flatnonzero(is_early)[rows["time"][is_early].argmax()]] = True
        rows = rows.take(stays)
    return rows.with_columns(time=np.maximum(rows["time"], start))


class Edges:
    """Takes the segments of one stretch with no hole in it, oldest first."""

    def __init__(self, start: int, *, is_cut: bool) -> None:
        self._start, self._is_marked = start, not is_cut
        self._open: set[int] = set()
        self._has_windows = False

    def clip(self, events: Events) -> Events:
        anchors = events["anchor"]
        anchors = _from(anchors.with_columns(wall=anchors["wall"] - anchors["time"]), self._start)
        begins, ends = events["window_begin"], events["window_end"]
        self._has_windows |= bool(len(begins) or len(events["steering"]))
        is_over = ends["time"] < self._start
        begins = begins.take(~np.isin(begins["window"], ends["window"][is_over]))
        clipped = {
            "anchor": anchors.with_columns(wall=anchors["wall"] + anchors["time"]),
            "steering": _from(events["steering"], self._start),
            "window_begin": begins,
            "window_end": ends.take(~is_over),
        }
        self._open = (self._open | {*begins["window"].tolist()}) - {*ends["window"].tolist()}
        was_paused = bool(is_over.any() or len(events["steering"]))
        events = Events(events.records | clipped, events.texts)
        if self._has_windows and not self._is_marked:
            self._is_marked = True
            if was_paused and not (begins["time"] <= self._start).any():
                return joined(events, Events(self._empty_window(self._start)))
        return events

    def still_running(self, events: Events, time: int) -> Events:
        """The last segment of a writer that lives on."""
        if self._has_windows and not self._open:
            events = _with(events, **self._empty_window(time))
        return _with(events, end=records("end", time=time, status=-1, ending=_RUNNING))

    @staticmethod
    def _empty_window(time: int) -> dict[str, Columns]:
        """As the collector marks the edges of a process that begins or ends in a pause."""
        fields = {"window": _OWN_WINDOWS + time, "time": time}
        return {kind: records(kind, **fields) for kind in ("window_begin", "window_end")}
