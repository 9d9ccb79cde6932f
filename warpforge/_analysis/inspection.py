"""Why one kernel is slow, from its salt, counters and samples."""

from typing import Any

from warpforge._analysis import vortex
from warpforge._analysis.inspected_run import (
    default_name,
    launch_id,
    matching,
    name_of,
    typical_run,
)
from warpforge._analysis.losses import causes
from warpforge._analysis.origins import origins
from warpforge._analysis.salt.cost import against_unsalted, corrected, measured_cost
from warpforge._analysis.salt.findings import salt_of
from warpforge._analysis.salt.variants import variants
from warpforge._analysis.sampled_code import sampled_code
from warpforge._errors import WarpForgeError
from warpforge._schema.metrics import METRICS
from warpforge._store.short_names import short_name
from warpforge._store.trace import Trace

Row = dict[str, Any]
# The launch itself if it was counted, or else the counted one like it that is nearest in time: one
# grid can hide several sizes of problem. `time_ratio` is that one's time over the launch's own.
_COUNTED_TWIN = """
with launches as not materialized (
    select
        kernel_id, kernels.duration_ns, device, kernels.name, shape,
        grid_x, grid_y, grid_z, block_x, block_y, block_z
    from kernels left join operations using (operation_id)
),
alike as (
    select
        twin.kernel_id, twin.duration_ns, twin.device = own.device as same_device,
        nullif(twin.duration_ns, 0) / nullif(own.duration_ns, 0) as time_ratio
    from launches as own, launches as twin
    where own.kernel_id = $1 and twin.kernel_id in (select kernel_id from counted_launches)
        and twin.name = own.name and twin.shape is not distinct from own.shape
        and [twin.grid_x, twin.grid_y, twin.grid_z, twin.block_x, twin.block_y, twin.block_z]
            is not distinct from
            [own.grid_x, own.grid_y, own.grid_z, own.block_x, own.block_y, own.block_z]
)
select
    kernel_id, duration_ns, time_ratio,
    coalesce(greatest(time_ratio, 1 / time_ratio) > 2, false) as is_unlike
from alike
order by kernel_id <> $1, kernel_id not in (select kernel_id from counters where kernel_id > 0),
    time_ratio is null, is_unlike, not same_device, greatest(time_ratio, 1 / time_ratio),
    abs(duration_ns - (select quantile_disc(duration_ns, 0.5) from alike)), kernel_id
limit 1
"""
_KERNEL = """
select
    kernel_id, kernels.name, short_name, start_ns, timing, kernels.backend, operation_id,
    grid_x, grid_y, grid_z, block_x, block_y, block_z, registers_per_thread,
    coalesce(
        static_shared_bytes + dynamic_shared_bytes,
        static_shared_bytes,  -- AMD's tools give the whole as this.
        nullif(dynamic_shared_bytes, 0)
    ) as shared_bytes,
    devices.name as chip, architecture, compute_units
from kernels left join devices using (device)
where kernel_id = ?
"""
# Counted launches give the times only where there are no others.
_RUNS = """
with launches as (
    select if(timing = 'simulated', null, duration_ns) as duration_ns,
        kernel_id in (select kernel_id from counted_launches) as is_counted
    from kernels where name is not distinct from ?
),
timed as (from launches qualify is_counted = min(is_counted) over ())
select
    (select count(*) from launches) as count,
    min(duration_ns) as min_ns,
    median(duration_ns)::bigint as median_ns,
    max(duration_ns) as max_ns,
    sum(duration_ns)::bigint as total_ns,
    (select count(*) from launches where is_counted) as counted
from timed
"""
# Events also time the wait for a launch, and any replay, so the kernels' times give truer rates.
_OPERATION = """
select *, flops / nullif(kernels_ns, 0) / 1000 as kernels_tflop_per_s,
    moved_bytes / nullif(kernels_ns, 0) as kernels_gb_per_s
from operations, (
    select if(
        bool_and(timing in ('device', 'serialized') and duration_ns is not null),
        sum(duration_ns),
        null
    )::bigint as kernels_ns
    from kernels where operation_id = $1
)
where operation_id = $1
"""
_METRICS = "select metric, value, unit, formula, counters, note from metrics"
_FUNCTIONS = """
select function as name from pc_samples anti join kernels using (kernel_id)
where function is not null group by all order by sum(samples) desc, 1
"""
_REFUSALS = """
select reason from salt_refusals where kernel_name = ? and reason is not null
group by 1 order by min(time_ns), 1 limit 3
"""
# An imported sample says which launch it is of. A recorded one may be of any.
_IS_IMPORTED = "select 1 from kernels semi join imports using (process_id) where kernel_id = ?"
_LOSSES = (
    *("salt_lost", "salt_overflow", "dropped_samples", "uncounted_launches", "replay_overlap"),
    *("counters_forbidden", "counters_busy", "counters_unavailable"),
)


def _rows(trace: Trace, query: str, *parameters: object) -> list[Row]:
    return list(trace.sql(query, parameters).to_pylist())


def _one(trace: Trace, query: str, *parameters: object) -> Row | None:
    return next(iter(_rows(trace, query, *parameters)), None)


def _losses(trace: Trace) -> list[Row]:
    return [loss for loss in causes(trace) if loss["reason"] in _LOSSES]


def _with_no_launch(trace: Trace, name: str | None, others: list[str]) -> Row:
    return {
        **dict.fromkeys(("kernel", "runs", "operation", "time", "balance", "counted")),
        **{key: [] for key in ("phases", "sites", "metrics", "counters", "findings", "origins")},
        **dict.fromkeys(("salted_launch", "cost", "refusal", "vortex")),
        **{key: [] for key in ("regions", "located", "variants")},
        "function": name,
        "other_matches": others,
        **sampled_code(trace, name),
        "losses": _losses(trace),
    }


def _sampled_function(trace: Trace, wanted: str) -> Row | None:
    """What there is of sampled code that no recorded launch has, such as a device function."""
    names = [row["name"] for row in _rows(trace, _FUNCTIONS)] if wanted else []
    exact = [name for name in names if wanted in (name, short_name(name))]
    if not (names := exact or [name for name in names if wanted.lower() in name.lower()]):
        return None
    kernels = matching(trace, wanted)
    if any(row["exact"] or not exact for row in kernels):
        return None
    return _with_no_launch(trace, names[0], names[1:])


def _cost(trace: Trace, found: Row, unsalted: Trace | None) -> Row:
    kernel = found["kernel"]
    cost = measured_cost(trace, kernel["kernel_id"]) if found["salted_launch"] else None
    if unsalted is None:
        return {"cost": cost}
    if cost is None:
        raise WarpForgeError(
            f"--unsalted is for salted launches of the program's own kernels, and this one of "
            f"{kernel['short_name']} is none: leave it out"
        )
    cost = against_unsalted(trace, kernel, cost, unsalted)
    return {"cost": cost, "time": corrected(found["time"], cost)}


def inspect_kernel(trace: Trace, wanted: str | None, unsalted: Trace | None = None) -> Row:
    """`wanted` is a `kernel_id`, a name or part of one. The result is what JSON can hold."""
    if wanted is None and (wanted := default_name(trace)) is None:
        return _with_no_launch(trace, None, [])
    wanted = wanted.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    given = launch_id(trace, wanted)
    if given is None and (function := _sampled_function(trace, wanted)):
        return function
    name, others = name_of(trace, wanted) if given is None else (wanted, [])
    kernel_id, traced_id = typical_run(trace, name) if given is None else (given, given)
    [kernel] = _rows(trace, _KERNEL, kernel_id)
    # A literal, unlike a parameter, reaches the Parquet scans beneath a view.
    ours = f"where kernel_id = {kernel_id:d}"
    counted = _one(trace, _COUNTED_TWIN, kernel_id)
    theirs = f"where kernel_id = {counted['kernel_id']:d}" if counted else ours
    counters = _rows(trace, f"select name, value, unit from counters {theirs} and isfinite(value)")
    metrics = _rows(trace, f"{_METRICS} {theirs}") if counters or kernel["operation_id"] else []
    is_alone = kernel["name"] is None or (given is not None and _one(trace, _IS_IMPORTED, given))
    [time] = _rows(trace, f"select * exclude (name, operation_id) from kernel_times {ours}")
    reasons = [row["reason"] for row in _rows(trace, _REFUSALS, kernel["name"])]
    found = {
        "kernel": kernel,
        "function": kernel["name"],
        "vortex": vortex.launch(trace, kernel),
        "runs": _one(trace, _RUNS, kernel["name"]),
        "other_matches": others,
        "operation": _one(trace, _OPERATION, kernel["operation_id"]),
        "origins": origins(trace, kernel["name"], given),
        "time": time,
        **salt_of(trace, kernel_id, traced_id, time["salt"]),
        "variants": variants(trace, kernel["name"]),
        "refusal": "; ".join(reasons) or None,
        "metrics": sorted(metrics, key=lambda row: list(METRICS).index(row["metric"])),
        "counters": counters,
        "counted": counted,
        **sampled_code(trace, kernel["name"], kernel_id if is_alone else None),
        "losses": _losses(trace),
    }
    return found | _cost(trace, found, unsalted)
