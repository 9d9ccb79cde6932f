-- Each kernel's time as measured, and without the cost of its salt. For a backend's kernel, the
-- corrected times are null unless the trace has a calibration for its name, tier, salt level,
-- shape, build and chip; of several, the latest counts. For one of the program's own, the cost is
-- that of `salt_costs`, which corrects nothing if its interval spans a factor of two: one grid can
-- hide several sizes of problem. Salt can make a kernel faster, so `salt_cost` has a sign.
-- Columns: `kernel_id`, `name`, `operation_id`, `salt`, `raw_ns`, `corrected_ns`,
-- `corrected_low_ns`, `corrected_high_ns`, `salt_cost`, `salt_cost_low`, `salt_cost_high`,
-- `registers`, `unsalted_registers`, `occupancy`, `unsalted_occupancy`, `counted` (whether it is
-- one of `counted_launches`, whose times statistics should leave out). A simulated kernel has none.

with latest as (
    select distinct on (kernel_name, tier, salt, shape, chip, build) * replace (coalesce(build, '') as build)
    from calibrations
    where cost > -1
    order by time_ns desc, process_id
),
of_backends as (
    select kernel_id, salt, cost, cost_low, cost_high, registers, unsalted_registers,
        occupancy, unsalted_occupancy, true as corrects
    from (
        select kernel_id, kernels.name as kernel_name, tier, salt, shape,
            coalesce(build, '') as build, devices.name as chip
        from kernels join operations using (operation_id) left join devices using (device)
    )
    left join latest using (kernel_name, tier, salt, shape, chip, build)
),
of_programs as (
    select kernel_id, salt, cost, cost_low, cost_high, registers, unsalted_registers,
        1 + cost_high < 2 * (1 + cost_low) as corrects
    from (
        select *, graph_id is not null as in_graph
        from salted_launches join kernels using (kernel_id, process_id)
        where operation_id is null
    )
    left join salt_costs using (
        process_id, variant, salt, device, grid_x, grid_y, grid_z, block_x, block_y, block_z, in_graph
    )
)
select
    kernel_id,
    name,
    operation_id,
    salt,
    if(timing = 'simulated', null, duration_ns) as raw_ns,
    case when corrects then try_cast(duration_ns / (1 + cost) as bigint) end as corrected_ns,
    case when corrects then try_cast(duration_ns / (1 + cost_high) as bigint) end
        as corrected_low_ns,
    case when corrects and cost_low > -1 then try_cast(duration_ns / (1 + cost_low) as bigint) end
        as corrected_high_ns,
    cost as salt_cost,
    cost_low as salt_cost_low,
    cost_high as salt_cost_high,
    registers,
    unsalted_registers,
    occupancy,
    unsalted_occupancy,
    kernel_id in (select kernel_id from counted_launches) as counted
from kernels left join (from of_backends union all by name from of_programs) using (kernel_id)
