"""Makes a writer's segments begin where a dump does, and adds the dump's own events."""

import numpy as np

from warpforge._journal.bulk_writer import from_rows
from warpforge._journal.columns import Columns, Events
from warpforge._journal.writer import Value


def spelt(kind: str, rows: list[dict[str, Value]]) -> Events:
    """From rows whose texts and enums are spelt out."""
    places: dict[str, int] = {}
    found = from_rows(kind, rows, lambda text: places.setdefault(text, len(places) + 1))
    return Events({kind: found}, [None, *places])


def joined(first: Events, then: Events) -> Events:
    then = then.with_texts_from(len(first.texts))
    both = {kind: first[kind].followed_by(rows) for kind, rows in then.records.items()}
    return Events(first.records | both, first.texts + then.texts)


def _from(rows: Columns, start: int) -> Columns:
    """Of those before `start`, only the latest."""
    early = np.flatnonzero(rows["time"] < start)
    stays = rows["time"] >= start
    if len(early):
        stays[early[rows["time"][early].argmax()]] = True
    return rows.take(stays)


def beginning_at(events: Events, start: int) -> Events:
    """After a hole, the projection takes the first anchor as the start, and clips windows to it."""
    anchors, begins, ends = (
        _from(events["anchor"], start),
        events["window_begin"],
        events["window_end"],
    )
    shift, is_over = np.maximum(start - anchors["time"], 0), ends["time"] < start
    clipped = {
        "anchor": anchors.with_columns(time=anchors["time"] + shift, wall=anchors["wall"] + shift),
        "steering": _from(events["steering"], start),
        "window_begin": begins.take(~np.isin(begins["window"], ends["window"][is_over])),
        "window_end": ends.take(~is_over),
    }
    return Events(events.records | clipped, events.texts)
