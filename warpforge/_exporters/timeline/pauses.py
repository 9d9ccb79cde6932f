"""The stretches in which a process's GPU work was not recorded, or is no longer in the trace."""

import numpy as np

from warpforge._exporters.timeline import looks, reading
from warpforge._journal.columns import Columns
from warpforge._store.trace import Trace
from warpforge._store.window import Window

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
