-- One row for each GPU, over the time from its first work to its last. Busy time is a union, so
-- work that overlaps counts once. Time with no work is not idle, and no part of `duration_ns`,
-- while a launch was replayed for counting (`replay_ns`) or in `device_gaps` (`paused_ns`). These are
-- times as they were seen: `coverage` scales a sampled run's.
-- Columns: `device`, `start_ns`, `duration_ns`, `busy_ns`, `idle_ns`, `replay_ns`, `paused_ns`.

with extents as (
    select device, min(start_ns) as first_ns, max(start_ns + duration_ns) as last_ns
    from gpu_work
    group by device
),
-- Work is layer 1. A stretch counts only for the time that no lower layer covers.
stretches as (
    select device, 1 as layer, start_ns, start_ns + duration_ns as end_ns from gpu_work
    union all
    select device, layer, greatest(start_ns, first_ns), least(end_ns, last_ns)
    from (
        select device, 2 as layer, replay_start_ns as start_ns, replay_start_ns + replay_ns as end_ns
        from counted_launches
        union all
        select device, 3, start_ns, start_ns + duration_ns from device_gaps
    )
    join extents using (device)
    where start_ns < last_ns and end_ns > first_ns
),
ordered as (
    select
        *,
        end_ns - greatest(start_ns, max(if(layer = 1, end_ns, null)) over earlier) as new_1,
        end_ns - greatest(start_ns, max(if(layer <= 2, end_ns, null)) over earlier) as new_2,
        end_ns - greatest(start_ns, max(end_ns) over earlier) as new_3
    from stretches
    window earlier as (
        partition by device order by start_ns rows between unbounded preceding and 1 preceding
    )
),
totals as (
    select
        device,
        min(start_ns) as start_ns,
        max(end_ns) - min(start_ns) as whole_ns,
        sum(greatest(new_1, 0)) filter (layer = 1)::bigint as busy_ns,
        sum(greatest(new_2, 0)) filter (layer <= 2)::bigint as with_replays_ns,
        sum(greatest(new_3, 0))::bigint as covered_ns
    from ordered
    group by device
)
select
    device,
    start_ns,
    whole_ns - covered_ns + busy_ns as duration_ns,
    busy_ns,
    whole_ns - covered_ns as idle_ns,
    with_replays_ns - busy_ns as replay_ns,
    covered_ns - with_replays_ns as paused_ns
from totals
