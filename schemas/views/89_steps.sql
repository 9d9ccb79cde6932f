-- One row for each of `step_bounds`, with the GPU work that any thread of its process launched
-- during it. A step is over at `end_ns`, when both the host and that work are done. `elapsed_ns`
-- runs up to then from its start, or from the end of the step before if that is later, so a host
-- that runs ahead does not count the same time twice. Warm-up is the first step, and those straight
-- after it that take over 1.5 times the median. An outlier is a later step that exceeds the median
-- by over 20% and by over 7.5 median absolute deviations, in a process with at least five steps.
-- Columns: `process_id`, `step`, `source`, `span_id`, `start_ns`, `duration_ns` (on the host),
-- `elapsed_ns`, `end_ns` (these three are null for an open step), `kernels`, `busy_ns` (the union of
-- its work; null if none has a time), `is_warm_up`, `is_outlier`, `is_seen`. A step that is not
-- seen has only its times on the host: the four after `duration_ns` are null.

with bounds as materialized (from step_bounds),
-- One pass in launch order gives each launch its step.
placed as (
    select
        work.process_id,
        step,
        kind = 'kernel' as is_kernel,
        launch_ns,
        work.start_ns,
        work.start_ns + work.duration_ns as end_ns
    from (
        select process_id, kind, start_ns, duration_ns, coalesce(call_start_ns, start_ns) as launch_ns
        from launched_work
        where process_id in (select process_id from bounds)
    ) as work
    asof join bounds on work.process_id = bounds.process_id and launch_ns >= bounds.start_ns
    where coalesce(launch_ns - bounds.start_ns < bounds.duration_ns, true)
),
totals as (
    select
        process_id,
        step,
        count(*) filter (is_kernel) as kernels,
        sum(greatest(new_ns, 0)) filter (end_ns is not null)::bigint as busy_ns,
        if(min(start_ns) - min(launch_ns) > 1000000, min(start_ns), null) as queued_until_ns,
        max(end_ns) as done_ns
    from (
        select *, end_ns - greatest(start_ns, max(end_ns) over (
            partition by process_id, step order by start_ns
            rows between unbounded preceding and 1 preceding
        )) as new_ns
        from placed
    )
    group by all
),
ended as (
    select
        *,
        if(duration_ns is null, null, max(greatest(start_ns + duration_ns, done_ns)) over (
            partition by process_id order by step
        )) as end_ns
    from bounds left join totals using (process_id, step)
),
timed as (
    select
        *,
        if(is_seen, end_ns - greatest(
            start_ns,
            lag(end_ns) over in_order,
            -- What it waited behind was not seen.
            if(lag(not is_seen and done_ns is null) over in_order, queued_until_ns, null)
        ), null) as elapsed_ns
    from ended
    window in_order as (partition by process_id order by step)
),
judged as (
    select
        *,
        median(if(step > 0, elapsed_ns, null)) over process as median_ns,
        mad(if(step > 0, elapsed_ns, null)::double) over process as deviation_ns,
        count(elapsed_ns) over process as timed_steps
    from timed
    window process as (partition by process_id)
)
select
    process_id,
    step,
    source,
    span_id,
    start_ns,
    duration_ns,
    elapsed_ns,
    if(is_seen, judged.end_ns, null) as end_ns,
    if(is_seen, coalesce(kernels, 0), null) as kernels,
    if(is_seen, judged.busy_ns, null) as busy_ns,
    bool_and(step = 0 or (elapsed_ns > 1.5 * median_ns) is true) over (
        partition by process_id order by step
    ) as is_warm_up,
    not is_warm_up and timed_steps >= 5
        and (elapsed_ns - median_ns > greatest(0.2 * median_ns, 7.5 * deviation_ns)) is true
        as is_outlier,
    is_seen
from judged
