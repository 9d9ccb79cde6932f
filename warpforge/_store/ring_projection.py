"""A projection whose parts can expire one by one, and that can go on after a hole in its journal.

Nothing is drawn across a hole: it is outside every window, and what waited for an event is given
up, as that event may have been in it.
"""

from collections.abc import Iterable
from typing import cast

import numpy as np

from warpforge._journal.columns import Events
from warpforge._journal.expiry import Expired
from warpforge._journal.reader import Loss
from warpforge._store.arrays import Rows, labels
from warpforge._store.coverage import SEEN, expired_row
from warpforge._store.facts import Row
from warpforge._store.projection import Projection
from warpforge._store.scope import Scope
from warpforge._store.spans import span_rows


class RingProjection(Projection):
    cut_ns = 0  # Since the epoch. Windows before this are in earlier parts, or have expired.
    _is_in_hole = False

    @property
    def last_seen_ns(self) -> int:
        return self.facts.last_seen + (self.facts.epoch_offset or 0)

    @property
    def born_ns(self) -> int:
        born = self.facts.process.get("time")
        return born + (self.facts.epoch_offset or 0) if born else 0

    def feed(self, events: Events, losses: Iterable[Loss] = ()) -> Rows:
        anchors = events["anchor"]
        if not self._is_in_hole or not len(anchors):
            return super().feed(events, losses)
        since_ns, self._is_in_hole = self.cut_ns, False
        self.cut_ns = int(anchors["time"][0]) + int(anchors["epoch_offset"][0])
        rows = super().feed(events, losses)
        hole = expired_row(since_ns or self.born_ns or self.cut_ns, self.cut_ns)
        found = self._small_tables({"steering": [hole]})
        return rows | {table: rows.get(table, []) + batches for table, batches in found.items()}

    def fork(self) -> "RingProjection":
        return cast(RingProjection, super().fork())

    def end_unseen(self, after: Events, expired: Expired) -> Rows:
        """Before a hole: the spans that end in it, as the segment `after` it does not repeat them.

        They last until the hole. Those that were projected before they expired have a true row.
        """
        held, scope = self._carry["span_begin"], Scope(self.slot, 0, self._carry.texts)
        known = [row.get("span_id") for row in expired.rows.get("spans", [])]
        goes_on = np.isin(held["span"], after["span_begin"]["span"])
        goes_on |= np.isin(scope.ids(held["span"])[0], [n for n in known if type(n) is int])
        if goes_on.all() or not len(after["anchor"]):
            return {}
        self._carry = Events(self._carry.records | {"span_begin": held.take(goes_on)}, scope.texts)
        ended = held.take(~goes_on)
        starts, none = ended["time"].astype("i8"), np.zeros(len(ended), "i8")
        ends = np.maximum(starts, self.facts.last_seen)
        seen = np.minimum(self._coverage.seen(starts, ends), SEEN.index("partial"))
        scope = Scope(self.slot, self.facts.epoch_offset or 0, scope.texts)
        rows = span_rows(scope, ended.with_columns(end=ends, error=none), seen)
        place = rows.schema.get_field_index("state")
        return {"spans": [rows.set_column(place, rows.field(place), labels(none, ["expired"]))]}

    def skip_hole(self) -> None:
        """The next segment repeats the spans and the window that are open then."""
        self.cut_ns = max(self.cut_ns, self.complete_ns or 0)
        self.skip_expired()
        self.facts.open_windows = {}
        self._is_in_hole = True

    def cut(self) -> Rows:
        """End a part, with the piece of each open window whose launches all have their rows."""
        cut_ns = max(self.cut_ns, self.complete_ns or 0)
        pieces = [
            window | {"duration_ns": cut_ns - window["start_ns"]}
            for window in self.facts.closing_rows(alive=True, unconfirmed=0)["windows"]
            if window["start_ns"] is not None and max(window["start_ns"], self.cut_ns) < cut_ns
        ]
        rows = self._small_tables({"windows": pieces})
        self.cut_ns = cut_ns
        return rows | self.cut_steering()

    def _clipped(self, window: Row) -> Row:
        early_ns = self.cut_ns - (window["start_ns"] or self.cut_ns)
        if not self.cut_ns or early_ns <= 0:
            return window
        return window | {
            "start_ns": self.cut_ns,
            "duration_ns": max(window["duration_ns"] - early_ns, 0),
        }

    def _small_tables(self, tables: dict[str, list[Row]]) -> Rows:
        windows = [self._clipped(window) for window in tables.get("windows", [])]
        return super()._small_tables(tables | {"windows": windows})
