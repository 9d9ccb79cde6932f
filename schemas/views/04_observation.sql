-- One row for each stretch of each process, from its first window on. `state` is `observed` (in
-- `windows`, of which those that touch are one), `sampling` (between sampled windows), `paused` or
-- `expired` (a ring has dropped it). These are times of launching: see `device_windows`.
-- Columns: `process_id`, `start_ns`, `duration_ns`, `state`.

with stretches as (
    select
        process_id,
        start_ns,
        -- A steered process marks its start and its end with windows that close at once.
        start_ns + if(
            closed and duration_ns < 1000000 and is_steered,
            0,
            greatest(duration_ns, 0)
        ) as end_ns,
        'window' as kind
    from windows
    left join (
        select distinct process_id, true as is_steered from steering
        where mode <> 'expired' and start_ns is not null
    ) using (process_id)
    union all
    select
        process_id,
        -- Sampling is from the start, though it is noted a moment later.
        if(mode = 'sampled' and start_ns = min(start_ns) over (partition by process_id),
            least(start_ns, first_ns), start_ns),
        start_ns + greatest(duration_ns, 0),
        mode
    from steering
    left join (select process_id, min(start_ns) as first_ns from windows group by process_id)
        using (process_id)
    where start_ns is not null
),
scopes as (
    select
        process_id,
        coalesce(
            if(count(*) filter (kind = 'expired') = 0, min(start_ns) filter (kind = 'window'), null),
            min(start_ns)
        ) as first_ns
    from stretches
    group by process_id
    having count(*) filter (kind <> 'expired') > 0
),
edges as (
    select process_id, greatest(edge_ns, first_ns) as time_ns, kind, change
    from (
        select process_id, kind, start_ns as edge_ns, 1 as change from stretches
        union all
        select process_id, kind, end_ns, -1 from stretches
    )
    join scopes using (process_id)
),
states as (
    select
        process_id,
        time_ns,
        case
            when lead(time_ns) over in_order is null then 'over'
            when sum(expiring) over in_order > 0 then 'expired'
            when sum(watching) over in_order > 0 then 'observed'
            when sum(sampling) over in_order > 0 then 'sampling'
            else 'paused'
        end as state
    from (
        select
            process_id,
            time_ns,
            sum(if(kind = 'expired', change, 0)) as expiring,
            sum(if(kind = 'window', change, 0)) as watching,
            sum(if(kind = 'sampled', change, 0)) as sampling
        from edges
        group by process_id, time_ns
    )
    window in_order as (partition by process_id order by time_ns)
),
changes as (
    from states
    qualify state is distinct from lag(state) over (partition by process_id order by time_ns)
)
select process_id, time_ns as start_ns, next_ns - time_ns as duration_ns, state
from (select *, lead(time_ns) over (partition by process_id order by time_ns) as next_ns from changes)
where next_ns is not null
