-- One row for each kernel name: its totals as they were seen, and scaled by `coverage` over the gaps
-- between sampled windows. Without sampling the two are equal. Times leave out `counted_launches`
-- and simulated kernels.
-- Columns: `name`, `short_name`, `backend`, `count`, `total_ns`, `estimated_count`, `estimated_ns`,
-- `is_estimate` (whether any of it was scaled).

with seen as (
    select
        process_id,
        name,
        short_name,
        backend,
        count(*) as launches,
        sum(if(is_counted or timing = 'simulated', null, duration_ns)) as time_ns
    from (select *, kernel_id in (select kernel_id from counted_launches) as is_counted from kernels)
    group by process_id, name, short_name, backend
),
weighed as (
    -- The CPU's and Vortex's kernels do not come by way of windows.
    select *, if(backend in ('cpu', 'vortex'), 1, coalesce(scale, 1)) as weight
    from seen left join (select process_id, scale from coverage) using (process_id)
)
select
    name,
    short_name,
    backend,
    sum(launches)::bigint as count,
    sum(time_ns)::bigint as total_ns,
    (sum(launches) + round(sum(launches * (weight - 1))))::bigint as estimated_count,
    sum(time_ns)::bigint + round(sum(time_ns * (weight - 1)))::bigint as estimated_ns,
    max(weight) > 1 as is_estimate
from weighed
group by name, short_name, backend
