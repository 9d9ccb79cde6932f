"""A rank that the others wait for."""

from warpforge._analysis.findings.finding import Finding
from warpforge._analysis.findings.period import Period, Row
from warpforge._analysis.lateness import stragglers
from warpforge._analysis.quantities import duration

_COLLECTIVES = "select name from kernel_classes where class = 'communication'"


def _stragglers(period: Period) -> list[Row]:
    """The latest first. They are of the whole trace, as collectives are matched by their order."""
    whole = period.whole
    if period.trace is whole:
        rows = whole.sql("from stragglers").to_pylist()
    else:
        rows = stragglers(whole, set(whole.sql(_COLLECTIVES)[0].to_pylist()))
    hosts = {row["process_id"]: row["host"] for row in whole.table("processes").to_pylist()}
    slow = [row | {"host": hosts[row["process_id"]]} for row in rows if row["is_straggler"]]
    return sorted(slow, key=lambda row: (-row["late_ns"], row["process_id"]))


def find(period: Period) -> Finding | None:
    if len(period.rows("select process_id from judged.bounds limit 2")) < 2:
        return None
    slow = _stragglers(period)
    # Every rank's run is that much longer.
    cost_ns = sum(row["late_ns"] / row["judged_ns"] for row in slow) * period.total_ns
    if not slow or not period.matters(cost_ns):
        return None
    names = [
        f"Process {row['process_id']}" if row["rank"] is None else f"Rank {row['rank']}"
        for row in slow
    ]
    return period.finding(
        "slow_rank",
        f"{names[0]} keeps the others waiting for {period.share(cost_ns)} of {period.name}"
        if len(slow) == 1
        else f"{len(slow)} ranks keep the others waiting for {period.share(cost_ns)} of "
        f"{period.name}",
        cost_ns,
        [
            f"{name}{f' on {host}' if (host := row['host']) else ''} is late by "
            f"{duration(row['late_ns'])} in all"
            for name, row in zip(names[:3], slow, strict=False)
        ],
        "Set that rank beside the others in `steps` and `idle_causes`: look for a larger share "
        "of the data, work that it alone does, a busy host or a throttled GPU.",
    )
