-- One row for each salted kernel: how evenly its recorded blocks kept the device busy.
-- `imbalance` is the slowest block's time over the mean. `resident` is the most blocks that ran at
-- once, and `waves` the blocks over that. The tail is the time from when the first SM ran out of
-- blocks to the end, and `tail_idle` the share of all the SMs' time that they spent finished. These
-- two and `waves` are null if some blocks left no record.
-- Columns: `kernel_id`, `blocks`, `grid_blocks`, `units` (SMs that ran any), `min_ns`, `median_ns`,
-- `max_ns`, `slowest_block`, `imbalance`, `resident`, `waves`, `tail_ns`, `tail_idle`.

with blocks as not materialized (
    select kernel_id, block, unit, start_ns, duration_ns, start_ns + duration_ns as end_ns
    from salt
    where kind = 'block' and duration_ns is not null
),
spread as (
    select
        kernel_id,
        count(*) as blocks,
        count(distinct unit) as units,
        min(duration_ns) as min_ns,
        median(duration_ns)::bigint as median_ns,
        max(duration_ns) as max_ns,
        arg_max(block, (duration_ns, -block)) as slowest_block,
        max(duration_ns) / nullif(avg(duration_ns), 0) as imbalance,
        min(start_ns) as start_ns,
        max(end_ns) as end_ns
    from blocks
    group by kernel_id
),
running as (
    select kernel_id, sum(step) over (partition by kernel_id order by time_ns) as at_once
    from (
        select kernel_id, start_ns as time_ns, 1 as step from blocks
        union all
        select kernel_id, end_ns, -1 from blocks
    )
),
residency as (
    select kernel_id, nullif(max(at_once), 0)::bigint as resident from running group by kernel_id
),
endings as (
    select
        kernel_id,
        max(end_ns) - min(end_ns) as tail_ns,
        max(end_ns)::hugeint * count(*) - sum(end_ns) as idle_ns
    from (select kernel_id, max(end_ns) as end_ns from blocks group by kernel_id, unit)
    group by kernel_id
),
grids as (
    select kernel_id, grid_x::bigint * grid_y * grid_z as grid_blocks from kernels
)
select
    kernel_id,
    blocks,
    grid_blocks,
    units,
    min_ns,
    median_ns,
    max_ns,
    slowest_block,
    imbalance,
    resident,
    if(grid_blocks > blocks, null, blocks / resident) as waves,
    if(grid_blocks > blocks, null, tail_ns) as tail_ns,
    if(grid_blocks > blocks, null, idle_ns / units / nullif(end_ns - start_ns, 0)) as tail_idle
from spread
join residency using (kernel_id)
join endings using (kernel_id)
left join grids using (kernel_id)
