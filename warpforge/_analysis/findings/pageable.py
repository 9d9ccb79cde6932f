"""Large copies that block the host, as those of pageable memory do."""

from warpforge._analysis.findings.finding import Finding
from warpforge._analysis.findings.period import Period, where
from warpforge._analysis.findings.queries import INSIDE
from warpforge._analysis.quantities import size

_COPIES = f"""
from copies {INSIDE}
    and 'pageable' in (source_memory, destination_memory) and size_bytes > 65536
    and duration_ns is not null and copy_timing is distinct from 'simulated'
"""
_TOTALS = f"""
select count(*) as copies, sum(size_bytes)::bigint as size_bytes,
    coalesce(sum(duration_ns), 0)::bigint as total_ns
{_COPIES}
"""


def _blocking(period: Period, idle_ns: int) -> Finding | None:
    if not period.matters(idle_ns) or not period.recurs(period.idle("copy")["gaps"]):
        return None
    places = period.places_of_gaps("cause = 'copy'")
    return period.finding(
        "blocking_copy",
        f"The GPU is idle {period.share(idle_ns)} of {period.name} after copies that block the host"
        + where(places, idle_ns, "at"),
        idle_ns,
        [f"{period.how_long(idle_ns)} idle during them, or while the host catches up"],
        "Copy from pinned memory with `non_blocking=True`, or with "
        f"{'hip' if period.is_amd else 'cuda'}MemcpyAsync.",
        places,
    )


def find(period: Period) -> Finding | None:
    idle_ns, [copied] = period.idle("copy")["idle_ns"], period.rows(_TOTALS)
    if not period.recurs(copied["copies"]):
        return _blocking(period, idle_ns)
    # A copy that kernels hide costs nothing.
    exposed_ns = min(copied["total_ns"], max(period.busy_ns - period.kernel_ns, 0))
    cost_ns = exposed_ns + idle_ns
    if not period.matters(cost_ns):
        return None
    places = period.places(
        f"select span_id, duration_ns * {exposed_ns / (copied['total_ns'] or 1)} as cost_ns "
        f"{_COPIES} union all "
        "select span_id, idle_ns from judged.gaps where cause = 'copy'"
    )
    rate = size(round(copied["size_bytes"] * 1e9 / (copied["total_ns"] or 1)))
    return period.finding(
        "pageable_copy",
        f"Copies of pageable memory take {period.share(cost_ns)} of {period.name}"
        + where(places, cost_ns, "at"),
        cost_ns,
        [
            f"{period.how_often(copied['copies'], 'copy', 'copies')}, "
            f"of {size(copied['size_bytes'] // copied['copies'])} on average, at {rate}/s",
            f"{period.how_long(exposed_ns)} copying with no kernel running, and "
            f"{period.how_long(idle_ns)} idle as they block the host",
        ],
        "Pin the host's memory (`pin_memory=True`), and copy with `non_blocking=True`.",
        places,
    )
