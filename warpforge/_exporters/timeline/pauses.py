"""The stretches in which a process's GPU work was not recorded, or is no longer in the trace."""

import numpy as np

from warpforge._exporters.timeline import looks, reading
from warpforge._journal.columns import Array, Columns
from warpforge._store.trace import Trace
from warpforge._store.window import LATEST_NS, Window

_AS_ZERO = "the GPU's load is unknown, and drawn as 0"
LOOKS = [
    looks.look("pause", "Paused", detail="the GPU's work was not recorded"),
    looks.look("pause", "Between windows", detail=f"launches were not sampled; {_AS_ZERO}"),
    looks.look("pause", "Expired", detail=f"a ring or a dump left this out; {_AS_ZERO}"),
    looks.look("pause", "Earlier work", detail=f"what ran was launched unseen; {_AS_ZERO}"),
]
_GAPS = """
select process_id, start_ns, duration_ns,
    list_position(['paused', 'sampling', 'expired'], state)::bigint - 1 as look
from observation where state <> 'observed'
union all
select process_id, start_ns, max(least(from_ns, end_ns)) - start_ns, 3
from device_windows where is_queued and from_ns > start_ns group by process_id, start_ns
order by start_ns
"""
_DEVICE_GAPS = "from device_gaps where device is not null order by start_ns"


class KnownTime:
    """A clock that stands still in one GPU's `device_gaps`, which are in order."""

    def __init__(self, starts: Array, ends: Array) -> None:
        self.starts, self.ends = starts, ends
        self._skipped = np.append(0, np.cumsum(ends - starts))

    def of(self, times: Array) -> Array:
        over = np.searchsorted(self.ends, times, "right")
        until = np.minimum(times, np.append(self.starts, LATEST_NS)[over])
        return np.asarray(until - self._skipped[over])

    def to_real(self, times: Array) -> Array:
        """Where it stood still, the end of that."""
        stops = self.starts - self._skipped[:-1]
        real: Array = times + self._skipped[np.searchsorted(stops, times, "right")]
        return real

    def stands_at(self, times: Array) -> Array:
        begun, over = (np.searchsorted(edge, times, "right") for edge in (self.starts, self.ends))
        return np.asarray(begun > over)


def known_times(trace: Trace) -> dict[str, KnownTime]:
    """By each GPU's name in the timeline. Only a steered trace can be mostly gaps."""
    if not trace._files["steering"] or not len(rows := trace.sql(_DEVICE_GAPS)):
        return {}
    (starts, ends), keys = reading.times("windows", rows), reading.numbers(rows, "device")
    return {f"GPU {key}": KnownTime(starts[keys == key], ends[keys == key]) for key in set(keys)}


def pauses(trace: Trace, window: Window) -> dict[int, Columns]:
    """Their `start`, `end` and `look`, in order, for each process that has any in the window."""
    owners = trace.table("windows")["process_id"].to_pylist()
    if len(set(owners)) == len(owners) and not trace._files["steering"]:
        return {}  # Most exports need no DuckDB.
    if not len(rows := trace.sql(_GAPS)):
        return {}
    starts, ends = reading.times("windows", rows)
    gaps = Columns({"start": starts, "end": ends, "look": reading.numbers(rows, "look")})
    keys = reading.numbers(rows, "process_id")
    shown = (starts >= 0) & window.overlaps(starts, ends)
    return {key: gaps.take(shown & (keys == key)) for key in np.unique(keys[shown]).tolist()}
