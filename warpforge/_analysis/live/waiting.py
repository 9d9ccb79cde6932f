"""One writer's launches that have no device record, and its calls that have not returned."""

from typing import NamedTuple

import numpy as np

from warpforge._journal.columns import Array, Columns, Events, Texts, no_records
from warpforge._journal.simulation import FIRST_ID
from warpforge._schema.events import code
from warpforge._store.calls import MOST_WAITING

_LAUNCHES = [code("category", "launch"), code("category", "graph_launch")]
_OVERTAKEN_NS = 5 * 10**9


class Call(NamedTuple):
    """The oldest of `among` calls of a sort."""

    name: str | None
    kernel_name: str | None
    time: int
    among: int


class Kernel(NamedTuple):
    name: str | None
    correlation: int
    time: int  # When it ended; for one with no times, when its record came.


def _slim(begins: Columns, texts: Texts, is_open: Array, is_unconfirmed: Array) -> Columns:
    """With their names spelt out, as they may outlast the segment that has the texts."""
    wanted = is_open | is_unconfirmed
    begins = begins.take(wanted)
    names = np.array(texts if len(begins) else [], object)
    return Columns(
        {key: begins[key] for key in ("call", "correlation", "time")}
        | {key: names[begins[key]] for key in ("name", "kernel_name")}
        | {"is_open": is_open[wanted], "is_unconfirmed": is_unconfirmed[wanted]}
    )


def _unsettled(calls: Columns, was_open: Array, was_unconfirmed: Array, events: Events) -> Array:
    """Two rows of flags: still open, and still unconfirmed."""
    ends = events["call_end"]
    void = ends["call"][(ends["captured"] != 0) | (ends["result"] != 0)]
    work = np.concatenate([events["kernel"]["correlation"], events["copy"]["correlation"]])
    is_settled = np.isin(calls["correlation"], work) | np.isin(calls["call"], void)
    is_open = was_open & ~np.isin(calls["call"], ends["call"])
    return np.array([is_open, was_unconfirmed & ~is_settled])


class Waiting:
    def __init__(self) -> None:
        nothing = np.zeros(0, bool)
        self._calls = _slim(no_records("call_begin"), [None], nothing, nothing)
        self.last_kernel: Kernel | None = None
        # A forced flush confirms a running kernel, with no times. This is the first of the latest.
        self.flushed: Kernel | None = None

    def restore(self, carried: Columns, texts: Texts) -> None:
        """From the calls that a projector carries."""
        settled = carried["confirmed"] | carried["captured"] | (carried["result"] != 0)
        is_unconfirmed = np.isin(carried["category"], _LAUNCHES) & ~settled
        self._calls = _slim(carried, texts, ~carried["ended"], is_unconfirmed)

    def replace(self, calls: Columns) -> None:
        self._calls = calls

    def update(self, events: Events, time: int) -> None:
        if not any(len(events[kind]) for kind in ("call_begin", "call_end", "kernel", "copy")):
            return
        old, begins = self._calls, events["call_begin"]
        is_open, is_unconfirmed = _unsettled(old, old["is_open"], old["is_unconfirmed"], events)
        old = old.with_columns(is_open=is_open, is_unconfirmed=is_unconfirmed)
        is_launch = np.isin(begins["category"], _LAUNCHES)
        flags = _unsettled(begins, np.ones(len(begins), bool), is_launch, events)
        new = _slim(begins, events.texts, *flags)
        self._calls = old.take(is_open | is_unconfirmed).followed_by(new)
        if len(self._calls) > MOST_WAITING:
            self._calls = self._calls.take(np.arange(MOST_WAITING))
        self._note_kernels(events["kernel"], events.texts, time)

    def _note_kernels(self, kernels: Columns, texts: Texts, time: int) -> None:
        if not len(kernels):
            return
        names, correlations, ends = kernels["name"], kernels["correlation"], kernels["end"]
        row = int(ends.argmax())
        if ends[row] > (self.last_kernel.time if self.last_kernel else 0):
            self.last_kernel = Kernel(texts[names[row]], int(correlations[row]), int(ends[row]))
        if len(untimed := np.flatnonzero(ends == 0)):
            row = untimed[correlations[untimed].argmin()]
            self.flushed = Kernel(texts[names[row]], int(correlations[row]), time)

    def _oldest(self, among: Array) -> Call | None:
        calls = self._calls.take(among)
        if not len(calls):
            return None
        row = calls["time"].argmin()
        time = int(calls["time"][row])
        return Call(calls["name"][row], calls["kernel_name"][row], time, len(calls))

    def _is_overtaken(self) -> Array:
        """CUPTI completes records in launch order, so these will most likely never have one."""
        last, calls = self.last_kernel or Kernel(None, 0, 0), self._calls
        is_earlier = calls["correlation"] < last.correlation
        is_earlier &= (calls["correlation"] >= FIRST_ID) == (last.correlation >= FIRST_ID)
        overtaken: Array = is_earlier & (calls["time"] < last.time - _OVERTAKEN_NS)
        return overtaken

    def oldest_launch(self) -> Call | None:
        return self._oldest(self._calls["is_unconfirmed"] & ~self._is_overtaken())

    def oldest_overtaken(self) -> Call | None:
        return self._oldest(self._calls["is_unconfirmed"] & self._is_overtaken())

    def oldest_open_call(self, since: int) -> Call | None:
        """A call from before the open window may have returned unseen."""
        return self._oldest(self._calls["is_open"] & (self._calls["time"] >= since))
