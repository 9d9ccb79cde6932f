"""What was observed of a run that has gaps, and what that says of the whole of a sampled one."""

from typing import Any

from warpforge._store.trace import Trace

Row = dict[str, Any]

_COVERAGE = "from coverage semi join steering using (process_id) order by process_id"
_KERNELS = """
    select short_name as name, backend, sum(estimated_count)::bigint as count,
        sum(estimated_ns)::bigint as total_ns
    from kernel_totals group by all order by total_ns desc nulls last, name"""
_SPANS = """
    select name, whole_spans, mean_kernels, mean_gpu_ns, estimated_kernels as kernels,
        estimated_gpu_ns as gpu_ns
    from span_estimates order by gpu_ns desc nulls last, name"""
_DEVICES = """
    select device, max(observed_ns) as observed_ns, max(represented_ns) as represented_ns,
        max(represented_ns / scale) as worth_ns
    from (select distinct process_id, device from window_work) join coverage using (process_id)
    where observed_ns > 0 and represented_ns > 0 group by device order by device"""


def coverage(trace: Trace) -> list[Row]:
    """The rows of that view for the processes that were sampled or steered, or have expired."""
    return list(trace.sql(_COVERAGE).to_pylist()) if trace._files["steering"] else []


def is_sampled(row: Row) -> bool:
    """Whether a row of `coverage` has time between windows."""
    return bool(row["scale"] != 1 or row["observed_ns"] != row["represented_ns"])


def has_gaps(trace: Trace) -> bool:
    """Other than the program's own pauses, which are the same in each of its runs."""
    return any(is_sampled(row) or row["paused_ns"] or row["expired_ns"] for row in coverage(trace))


def estimates(trace: Trace, devices: list[Row]) -> Row | None:
    """None unless windows stand for more than themselves. `devices` have their `busy_ns`."""
    # Windows fall too unevenly in a part of a run for the whole run's scale.
    if trace._part or not any(row["scale"] and is_sampled(row) for row in coverage(trace)):
        return None
    busy = {row["device"]: row["busy_ns"] for row in devices}
    shares = trace.sql(_DEVICES).to_pylist()
    for row in shares:  # In `worth_ns`, the run as a whole does as much as its windows did.
        row["busy_share"] = min((busy.get(row["device"]) or 0) / row.pop("worth_ns"), 1)
    return {
        "devices": shares,
        "kernels": trace.sql(_KERNELS).to_pylist(),
        "spans": trace.sql(_SPANS).to_pylist(),
    }
