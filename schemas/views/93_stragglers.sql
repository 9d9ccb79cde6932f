-- One row for each process that has a rank and ran kernels, if there are at least two ranks. A
-- collective ends on all ranks together, so its kernel is shortest on the rank that came last, and
-- the mean of the others less that is how long they waited for it. No common clock is needed.
-- Where no collectives can be matched, a rank is late by how much longer than the others' median its
-- kernels ran. With several steps, the first and what lies outside them are left out. A straggler
-- is late by twice the others' mean, and beyond that mean by 5% of `judged_ns`. Where there are
-- gaps, only steps that were seen fully count; with none, only the kernels' share of the time does.
-- Columns: `process_id`, `rank`, `steps` (in `step_bounds`), `basis` (`collectives` or
-- `busy_time`), `collectives` (that were matched), `last_arrivals` (at which it came last),
-- `late_ns`, `judged_ns` (the time that was looked at), `is_straggler`.

with ranked as materialized (
    select process_id, rank, process_id in (select process_id from imports) as is_imported
    from processes
    where rank is not null
    qualify min(rank) over () < max(rank) over ()
),
bounds as materialized (
    select *, count(*) over (partition by process_id) as steps
    from step_bounds semi join ranked using (process_id)
),
gapped as materialized (
    select process_id, observed_ns, expired_ns > 0 as has_expired
    from coverage semi join ranked using (process_id) semi join steering using (process_id)
    where observed_ns <> represented_ns + paused_ns + expired_ns
),
stepped as materialized (
    select process_id from bounds
    group by process_id
    having count(*) > 1 and count(*) filter (step > 0 and is_seen) > 0
),
judged as materialized (
    select
        work.* exclude (launch_ns),
        if(work.process_id in (select process_id from stepped), step, 0) as step
    from (
        select process_id, name, start_ns, duration_ns, correlation_id,
            coalesce(call_start_ns, start_ns) as launch_ns,
            name in (select name from kernel_classes where class = 'communication') is true
                as communicates
        from launched_work semi join ranked using (process_id)
        where kind = 'kernel'
    ) as work
    asof left join bounds on work.process_id = bounds.process_id and launch_ns >= bounds.start_ns
    where work.process_id not in (select process_id from stepped)
        or step > 0 and is_seen and (launch_ns - bounds.start_ns < bounds.duration_ns or bounds.source = 'optimizer')
),
-- Each rank's steps are counted from what a ring has left of it. There, steps are the same if
-- their last collectives end together, which does need clocks that agree to a fifth of a step.
endings as (
    select process_id, step, max(start_ns + duration_ns) as done_ns
    from judged
    where communicates and (step > 0 or process_id not in (select process_id from gapped))
    group by process_id, step
),
rounds as (
    select
        process_id,
        step,
        if(has_holes, sum(if(since_ns > usual_ns / 5, 1, 0)) over (order by done_ns), step) as round
    from (select *, done_ns - lag(done_ns) over (order by done_ns) as since_ns from endings)
    cross join (select median(duration_ns) as usual_ns from bounds)
    cross join (select count(*) filter (has_expired) > 0 as has_holes from gapped)
),
numbered as (
    select
        process_id,
        round,
        name,
        duration_ns,
        row_number() over (namesakes order by correlation_id, start_ns) as number,
        -- A profiler may start between two collectives. Unequal counts give that away.
        if(is_imported, count(*) over namesakes, null) as out_of
    from judged join ranked using (process_id) join rounds using (process_id, step)
    where communicates
    window namesakes as (partition by process_id, step, name)
),
arrivals as (
    select
        process_id,
        row_number() over (collective order by duration_ns, process_id) = 1
            and duration_ns < max(duration_ns) over collective as is_last,
        (sum(duration_ns) over collective - duration_ns) / (count(*) over collective - 1) - duration_ns
            as waited_ns
    from numbered
    where duration_ns is not null
    window collective as (partition by round, name, number, out_of)
    qualify count(*) over collective > 1
),
by_collectives as (
    select
        process_id,
        count(*) as collectives,
        count(*) filter (is_last) as last_arrivals,
        sum(if(is_last, waited_ns, 0)) as waited_ns
    from arrivals
    group by process_id
),
by_step as (
    select
        process_id,
        step,
        sum(if(communicates, 0, greatest(new_ns, 0))) as work_ns,
        min(start_ns) as first_ns,
        max(start_ns + duration_ns) as last_ns
    from (
        select *, start_ns + duration_ns - greatest(start_ns, max(start_ns + duration_ns) over (
            partition by process_id, communicates order by start_ns
            rows between unbounded preceding and 1 preceding
        )) as new_ns
        from judged
        where start_ns is not null
    )
    group by process_id, step
),
by_work as (
    select
        process_id,
        -- With gaps and no steps, ranks were seen for unequal times, so a part is a second.
        if(max(step) = 0, coalesce(max(observed_ns) / 1e9, 1), count(*)) as parts,
        sum(work_ns) / nullif(parts, 0) as busy_ns,
        case
            when max(observed_ns) is null then max(last_ns) - min(first_ns)
            when max(step) = 0 then max(observed_ns)
            else sum(last_ns - first_ns)::bigint
        end as judged_ns
    from by_step left join gapped using (process_id)
    group by process_id
),
lateness as (
    select
        *,
        if(count(collectives) over () > 0, 'collectives', 'busy_time') as basis,
        if(basis = 'collectives', waited_ns, parts * greatest(busy_ns - median(busy_ns) over (
            rows between unbounded preceding and unbounded following exclude current row
        ), 0))::bigint as late_ns
    from by_work join ranked using (process_id) left join by_collectives using (process_id)
    qualify min(rank) over () < max(rank) over ()
)
select
    process_id,
    rank,
    coalesce(steps, 0) as steps,
    basis,
    coalesce(collectives, 0) as collectives,
    coalesce(last_arrivals, 0) as last_arrivals,
    late_ns,
    judged_ns,
    (late_ns >= 2 * others_ns and late_ns - others_ns > 0.05 * judged_ns) is true as is_straggler
from (
    select *, (sum(late_ns) over () - late_ns) / nullif(count(late_ns) over () - 1, 0) as others_ns
    from lateness
)
left join (select distinct process_id, steps from bounds) using (process_id)
order by rank, process_id
