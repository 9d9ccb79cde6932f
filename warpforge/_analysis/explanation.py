"""The part of a summary that says why: findings, the causes of idle time, steps and requests."""

import contextlib
import dataclasses
from typing import Any

from warpforge._analysis.findings import Period, findings_in
from warpforge._store.thinning import kernel_rows, thinned
from warpforge._store.trace import Trace

Row = dict[str, Any]
# Explaining takes some seconds for each million kernels, so a longer trace is sampled.
MOST_KERNELS, SAMPLED_KERNELS = 400_000, 160_000

_CAUSES = """
select cause, sum(idle_ns)::bigint as duration_ns from judged.gaps
group by all order by duration_ns desc, cause
"""
# The steps of a process whose only GPU is simulated would time the simulator.
_STEPS = """
select process_id, count(*) as count, count(*) filter (is_warm_up) as warm_up,
    (median(elapsed_ns) filter (not is_warm_up))::bigint as median_ns,
    max(elapsed_ns) filter (not is_warm_up) as longest_ns,
    sum(is_outlier::int)::bigint as outliers,
    count(*) filter (elapsed_ns is null and not is_seen) as unseen,
    max(duration_ns) filter (elapsed_ns is null and not is_seen and not is_warm_up)
        as longest_unseen_ns
from judged.steps
where process_id not in (
    select process_id from runtime_calls except select process_id from judged.bounds
)
group by all order by process_id
"""
_STEPPED = """
select min(end_ns - elapsed_ns) as from_ns, max(end_ns) as to_ns from judged.steps
where not is_warm_up having to_ns > from_ns
"""
_SHAPED = """
select 1 from spans where source = 'operator' and contains(attributes, '"Input ') limit 1
"""


def _requests(period: Period) -> list[Row]:
    """For each name, its percentiles, and in `slow` how its slowest differ from typical ones."""
    names = period.rows("from request_latency order by requests desc, name")
    slow = {row["name"]: row.setdefault("slow", []) for row in names}
    for row in period.rows("from slow_requests order by extra_ns desc"):
        slow[row.pop("name")].append(row)
    return names


def _explained(period: Period) -> Row:
    gpus, has_spans = len(period.devices), bool(period.trace._files["spans"])
    is_server = has_spans and period.rows("from request_spans limit 1")
    has_shapes = has_spans and period.rows(_SHAPED)
    causes = period.rows(_CAUSES) if period.total_ns and not period.is_serialized else []
    return {
        "findings": [dataclasses.asdict(finding) for finding in findings_in(period)],
        "judged": {
            "duration_ns": period.total_ns // (gpus or 1),
            "busy_ns": period.busy_ns // (gpus or 1),
            "of": next(iter(period.kinds)) if len(period.kinds) == 1 else "run",
            "is_sample": period.trace is not period.whole,
            "lacks_requests": period.lacks_requests,
            "is_too_short": period.is_too_short,
            "is_serialized": period.is_serialized,
        },
        "idle_causes": [
            {**row, "duration_ns": row["duration_ns"] // gpus, "share": share}
            for row in causes
            for share in [row["duration_ns"] / period.total_ns]
        ],
        "steps": period.rows(_STEPS),
        "requests": _requests(period) if is_server else [],
        "flop_utilization": period.rows("from flop_utilization") if has_shapes else [],
    }


def explain(trace: Trace, *, exact: bool) -> Row:
    with contextlib.ExitStack() as stack:
        is_long = not exact and sum(kernel_rows(trace).values()) > MOST_KERNELS
        if is_long and (sample := thinned(trace, SAMPLED_KERNELS)):
            period = Period(stack.enter_context(sample), trace)
            # Steps that hold few of the kernels can lie between the sample's stretches.
            for row in () if period.total_ns else period.rows(_STEPPED):
                if sample := thinned(trace, SAMPLED_KERNELS, (row["from_ns"], row["to_ns"])):
                    period = Period(stack.enter_context(sample), trace)
            return _explained(period)
        return _explained(Period(trace))
