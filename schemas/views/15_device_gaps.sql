-- One row for each stretch in which what a GPU did is not known, so that a lack of work there is
-- not idle time. It is one in which a process that uses the GPU is outside its `device_windows` or
-- has expired, or in which all those that then used it were paused.
-- Columns: `device`, `process_id` (one of those), `start_ns`, `duration_ns`.

with states as materialized (select *, start_ns + duration_ns as end_ns from observation),
known as materialized (select process_id, device, from_ns, to_ns from device_windows),
users as (
    select distinct device, process_id from gpu_work
    where exists (from states where state <> 'observed')
),
stretches as (
    select device, process_id, start_ns, end_ns, if(state = 'sampling', 'paused', state) as kind
    from (from users anti join known using (process_id, device)) join states using (process_id)
    union all
    select device, process_id, start_ns, end_ns, state
    from states join (select distinct process_id, device from known) using (process_id)
    where state = 'expired'
    union all
    select device, process_id, coalesce(max(to_ns) over (
        partition by process_id, device order by from_ns, to_ns
        rows between unbounded preceding and 1 preceding
    ), first_ns), from_ns, 'blind'
    from (
        from known
        union all
        select process_id, device, max(end_ns), max(end_ns)
        from states join (select distinct process_id, device from known) using (process_id)
        group by all
    )
    join (select process_id, min(start_ns) as first_ns from states group by all) using (process_id)
),
edges as (
    select
        device,
        time_ns,
        min(process_id) as process_id,
        sum(if(kind in ('blind', 'expired'), change, 0)) as missing,
        sum(if(kind = 'paused', change, 0)) as pausing,
        sum(if(kind = 'observed', change, 0)) as watching
    from (
        select *, unnest([start_ns, end_ns]) as time_ns, unnest([1, -1]) as change
        from stretches
        where end_ns > start_ns
    )
    group by device, time_ns
)
select device, process_id, time_ns as start_ns, lead(time_ns) over so_far - time_ns as duration_ns
from edges
window so_far as (partition by device order by time_ns)
qualify sum(missing) over so_far > 0 or sum(pausing) over so_far > 0 and sum(watching) over so_far = 0
