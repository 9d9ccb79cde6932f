"""Any number of steps, as few enough rows to draw."""

from typing import Any, NamedTuple

from warpforge._store.thinning import kernel_rows
from warpforge._store.trace import Trace

Row = dict[str, Any]
_MOST_BARS, _MOST_OUTLIERS, _MOST_PROCESSES = 300, 100, 200
# Giving each kernel its step takes about 200 MB for each million of them.
_MOST_KERNELS = 2_000_000

# Warm-up counts only where there is nothing else.
_PROCESSES = f"""
with settled as (
    from timed qualify not is_warm_up or bool_and(is_warm_up) over (partition by process_id)
)
select *, count(*) over () as of
from (
    select process_id, median(elapsed_ns)::bigint as median_ns,
        quantile_disc(elapsed_ns, 0.95) as p95_ns, max(elapsed_ns) as max_ns,
        min(start_ns) as start_ns, max(end_ns) as end_ns,
        median(kernels)::bigint as kernels, sum(busy_ns) / nullif(sum(elapsed_ns), 0) as busy_share
    from settled group by process_id
)
join (
    select process_id, count(*) as steps, count(*) filter (is_warm_up) as warm_up,
        count(*) filter (is_outlier) as outliers
    from timed group by process_id
) using (process_id)
left join (select process_id, rank from processes) using (process_id)
order by busy_share is null, process_id limit {_MOST_PROCESSES}"""
_BARS = f"""
select min(step) as first, max(step) as last, min(start_ns) as start_ns, max(end_ns) as end_ns,
    first(
        struct_pack(step, elapsed_ns, busy_ns, is_warm_up, is_outlier)
        order by is_outlier desc, is_warm_up, elapsed_ns desc
    ) as slowest
from (
    select *, step // (max(step) over () // {_MOST_BARS} + 1) as bar
    from timed where process_id = {{process_id}}
)
group by bar order by bar"""
_OUTLIERS = f"""
select process_id, step, start_ns, end_ns, elapsed_ns, busy_ns, kernels, count(*) over () as of
from timed where is_outlier order by elapsed_ns desc, process_id, step limit {_MOST_OUTLIERS}"""
# Steps that are longer than a sampled window are never seen fully.
_WHOLE_STEP = "from step_bounds where is_seen and duration_ns is not null limit 1"
_TYPICAL = """
select start_ns, end_ns from timed where process_id = {process_id}
order by is_warm_up, abs(elapsed_ns - {median_ns}), step limit 1"""


class StepTimes(NamedTuple):
    """`bars` and `typical` are of the first process. A bar is the slowest of a run of steps."""

    processes: list[Row]
    bars: list[Row]
    outliers: list[Row]
    typical: Row
    is_host_only: bool


def step_times(trace: Trace, *, exact: bool) -> StepTimes | None:
    if not trace.sql("from step_bounds where duration_ns is not null limit 1").num_rows:
        return None
    is_host_only = not exact and sum(kernel_rows(trace).values()) > _MOST_KERNELS
    is_host_only |= not trace.sql(_WHOLE_STEP).num_rows
    with trace._twin() as own:
        if is_host_only:
            own._files |= {table: {} for table in ("kernels", "copies", "api_calls")}
            own.sql(
                "create table host_bounds as select * replace (true as is_seen) from step_bounds"
            )
            own.sql("create or replace view step_bounds as from host_bounds")
        columns = "* replace (null::bigint as kernels)" if is_host_only else "*"
        own.sql(f"create table timed as select {columns} from steps where elapsed_ns is not null")
        processes = own.sql(_PROCESSES).to_pylist()
        bars = own.sql(_BARS.format_map(processes[0])).to_pylist()
        [typical] = own.sql(_TYPICAL.format_map(processes[0])).to_pylist()
        return StepTimes(processes, bars, own.sql(_OUTLIERS).to_pylist(), typical, is_host_only)
