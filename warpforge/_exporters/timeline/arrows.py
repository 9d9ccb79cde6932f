"""Joins each call to the first piece of device work that it started."""

import numpy as np

from warpforge._exporters.timeline.items import NONE
from warpforge._journal.columns import Array, Columns
from warpforge._store.calls import MOST_WAITING, find


class Arrows:
    """Takes slabs in order of time, in which no work starts before its call.

    A graph launch gets one arrow: an id on each of its kernels would chain them, across streams and
    in an order that the graph does not have.
    """

    def __init__(self) -> None:
        self._count = 0
        self.forget()

    def forget(self) -> None:
        """No work will come for the calls so far."""
        nothing = np.zeros(0, "i8")
        self._waiting = Columns({"correlation_id": nothing, "arrow": nothing, "start": nothing})

    def leave(self, correlation_ids: Array, starts: Array) -> Array:
        """Ids for some calls' arrows. They are counted from 1, to be short."""
        known = correlation_ids != NONE
        arrows = np.where(known, self._count + np.cumsum(known), NONE)
        self._count += int(known.sum())
        new = Columns({"correlation_id": correlation_ids, "arrow": arrows, "start": starts})
        self._waiting = self._waiting.take(slice(-MOST_WAITING, None)).followed_by(new.take(known))
        return arrows

    def arrive(self, correlation_ids: Array, starts: Array) -> tuple[Array, Array]:
        """The arrows of some work, and when each left. `starts` is sorted."""
        waiting = self._waiting
        arrows, left = np.full(len(starts), NONE), starts.copy()
        heads, found = find(correlation_ids, waiting["correlation_id"])
        found[found] = waiting["start"][found] <= starts[heads[found]]
        arrows[heads[found]], left[heads[found]] = waiting["arrow"][found], waiting["start"][found]
        self._waiting = waiting.take(~found)
        return arrows, left
