"""The SQL behind a `Period`."""

# A host that is late by less than this was launching; by more, doing something else.
LAUNCH_GAP_NS = 1_000_000
_ON_A_GPU = "backend <> 'cpu' and timing is distinct from 'simulated'"

# Without all of a trace's kernels, a step is known only from its start to the next one's, unless a
# ring has dropped the steps between them.
HOST_STEPS = """
select process_id, step, step = 0 as is_warm_up, null::boolean as is_outlier,
    null::bigint as kernels, null::bigint as busy_ns,
    if(next_ns is null or hole_end_ns > start_ns, duration_ns, next_ns - start_ns) as elapsed_ns,
    start_ns + elapsed_ns as end_ns, is_seen, duration_ns
from (
    select *, lead(start_ns) over (partition by process_id order by step) as next_ns
    from step_bounds
)
asof left join (
    select process_id as hole_process, start_ns as hole_ns, start_ns + duration_ns as hole_end_ns
    from observation where state = 'expired'
) on process_id = hole_process and next_ns > hole_ns
"""
# Steps that are longer than a window are never seen fully.
NO_WHOLE_STEP = """
select 1 from judged.steps
having bool_or(not is_seen) and not bool_or(elapsed_ns is not null and not is_warm_up)
"""
# From the end of warm-up; for a server, of its first request; or else from the first launch of
# the costliest kernel, before which a program uploads its weights.
BOUNDS = f"""
create or replace table judged.bounds as
with stepped as (
    select process_id, 'steps' as kind, min(end_ns - elapsed_ns) as from_ns, max(end_ns) as to_ns
    from judged.steps where not is_warm_up and elapsed_ns is not null and kernels is distinct from 0
    group by all
),
served as (
    select process_id, 'requests' as kind, min(start_ns + duration_ns) as from_ns
    from request_spans group by all having count(duration_ns) > 1
),
started as (
    select process_id, 'run' as kind, arg_max(first_ns, total_ns) as from_ns
    from (
        select process_id, name, min(start_ns) as first_ns, sum(duration_ns) as total_ns
        from kernels where {_ON_A_GPU} and start_ns is not null group by all
    )
    group by all
)
select
    process_id,
    coalesce(stepped.kind, served.kind, started.kind) as kind,
    coalesce(stepped.from_ns, served.from_ns, started.from_ns) as from_ns,
    coalesce(to_ns, 1::bigint << 62) as to_ns
from started left join stepped using (process_id) left join served using (process_id)
"""
# One step or request that was chosen is judged from its start.
LONE = """
update judged.bounds set kind = 'part', from_ns = 0
where (select max(step) from judged.steps) = 0 and kind = 'run'
    or (select count(distinct coalesce(otel_trace_id, span_id::varchar)) from request_spans) = 1
"""
# A host that replays graphs can end its steps long before the GPU does.
BEHIND = (
    "select 1 from kernels join judged.bounds using (process_id) where start_ns > to_ns limit 1"
)
FAR_BEHIND = """
select max(start_ns + duration_ns) as done_ns, process_id
from launched_work join judged.bounds using (process_id)
where call_start_ns < to_ns and start_ns > to_ns + (to_ns - from_ns) // 10 group by all
"""
INSIDE = "join judged.bounds using (process_id) where start_ns >= from_ns and start_ns < to_ns"
# A gap counts only as far as it lies inside. Those that `steady_ns` asks about keep their time.
GAPS = f"""
create or replace table judged.gaps as
select device, process_id, cause, span_id, call_name, duration_ns < {LAUNCH_GAP_NS} as is_short,
    if(kind = 'run' and (cause = 'allocation' or not is_short), start_ns, null) as at_ns,
    count(*) as gaps, sum(until_ns - since_ns)::bigint as idle_ns,
    max(until_ns - since_ns) as longest_ns, min(since_ns) as first_ns, max(until_ns) as last_ns
from (
    select *, greatest(start_ns, from_ns) as since_ns,
        least(start_ns + duration_ns, to_ns) as until_ns
    from idle_gaps join judged.bounds using (process_id)
)
where until_ns > since_ns
group by all
"""
# Each of the two terms of `least` is exact unless work overlaps, or recording was paused.
DEVICES = f"""
select device, sum(work_ns)::bigint as work_ns, sum(idle_ns)::bigint as idle_ns,
    min(first_ns) as first_ns, max(last_ns) as last_ns,
    least(sum(work_ns), greatest(max(last_ns) - min(first_ns) - sum(idle_ns), 1))::bigint as busy_ns
from (
    select device, coalesce(duration_ns, 0) as work_ns, 0 as idle_ns, start_ns as first_ns,
        start_ns + duration_ns as last_ns
    from gpu_work as work {INSIDE}
    union all
    select device, 0, idle_ns, first_ns, last_ns from judged.gaps
)
group by device
"""
# Cut into parts with equally many kernels, a start-up falls into few, however long it takes.
PARTS = 8
STEADY = f"""
with marks as (
    select process_id, quantile_disc(start_ns, {[n / PARTS for n in range(1, PARTS)]}) as marks
    from kernels {INSIDE} and {_ON_A_GPU} group by all
)
select sum(idle_ns)::bigint as idle_ns
from judged.gaps join marks using (process_id) where {{}}
group by len(list_filter(marks, lambda mark: mark <= at_ns))
order by idle_ns desc limit 1 offset {PARTS * 3 // 4 - 1}
"""
KERNELS = f"""
select name, short_name, device, blocks, is_long, count(*) as launches,
    sum(duration_ns)::bigint as total_ns
from (
    select *, grid_x::double * coalesce(grid_y, 1) * coalesce(grid_z, 1) as blocks,
        duration_ns >= 20000 as is_long
    from kernels anti join counted_launches using (kernel_id)
    where {_ON_A_GPU} and duration_ns is not null
) as work {INSIDE} group by all
"""
STEPS = """
select avg(elapsed_ns) + coalesce(median(rest_ns), 0) as pace_ns,
    count(*) as steps, count(distinct process_id) as processes,
    sum(if(elapsed_ns > 1.2 * median_ns, elapsed_ns - median_ns, 0)) / nullif(sum(elapsed_ns), 0)
        as stalled_share
from (
    select process_id, elapsed_ns, rest_ns,
        median(elapsed_ns) over (partition by process_id) as median_ns
    from (
        select *, end_ns - elapsed_ns - lag(end_ns) over (partition by process_id order by step)
            as rest_ns
        from judged.steps
    )
    join judged.bounds using (process_id)
    where end_ns > from_ns and end_ns <= to_ns
)
"""
# `blamed` has `span_id` and `cost_ns`. An annotation, such as a data loader's, can have a line too.
PLACES = """
with blamed as materialized (select span_id, sum(cost_ns) as cost_ns from ({}) group by all),
described as (
    select
        cost_ns,
        coalesce(file, own ->> 'file') as file,
        coalesce(line, try_cast(own ->> 'line' as integer)) as line,
        coalesce(code, own ->> 'code') as code,
        module,
        coalesce(call, named.name) as span
    from (
        select *, if(source = 'annotation' and json_valid(attributes), attributes, null) as own
        from spans join blamed using (span_id)
    ) as named
    left join operators using (span_id)
)
select file, line, any_value(code) as code,
    if(count(distinct module) = 1, any_value(module), null) as module,
    arg_max(span, cost_ns) as span, sum(cost_ns)::bigint as cost_ns
from described
group by file, line, if(file is null, span, null)
order by cost_ns desc, file, line, span
limit 3
"""
