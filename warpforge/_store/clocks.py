"""The view `clock_offsets`, a clock at a time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from warpforge._store.trace import Trace

_QUERY = """
select * exclude (process_id, host, rank), min(host) as host, min(rank) as first_rank,
    list(process_id order by process_id) as ids
from clock_offsets group by all order by clock
"""


@dataclass(frozen=True)
class Offset:
    """How far one clock is ahead of its reference. The numbers are None if that is unknown."""

    host: str | None
    first_rank: int | None
    process_ids: list[int]
    clock: int
    reference: int | None
    offset_ns: int | None
    drift_ppm: float | None
    at_ns: int | None
    uncertainty_ns: int | None
    matches: int | None
    basis: str


def offsets(trace: "Trace") -> list[Offset]:
    """Empty for a trace with one clock, and for imports that name neither hosts nor ranks."""
    processes = trace.table("processes")
    boots, hosts, ranks = ({*processes[name].to_pylist()} for name in ("boot_id", "host", "rank"))
    if len(boots) < 2 and (None not in boots or max(len(hosts), len(ranks)) < 2):
        return []
    return [Offset(process_ids=row.pop("ids"), **row) for row in trace.sql(_QUERY).to_pylist()]


def shifts_ns(trace: "Trace") -> dict[int, int]:
    """What to add to a process's times to have them on its reference's clock, drift apart.

    An offset that is within its uncertainty moves nothing.
    """
    return {
        process_id: -each.offset_ns
        for each in offsets(trace)
        if each.offset_ns and abs(each.offset_ns) > (each.uncertainty_ns or 0)
        for process_id in each.process_ids
    }
