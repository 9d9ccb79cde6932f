-- One row for each launch on Vortex that ran to its end. `cycles` is that of the slowest core, and
-- `core_cycles` the sum over cores, of which the shares are. `wall_ns` is the host's time: with a
-- `timing` of `simulated` it says how fast the simulator is, and nothing of the kernel.
-- Columns: `kernel_id`, `name`, `device`, `span_id`, `process_id`, `timing`, `start_ns`, `wall_ns`,
-- the grid and block as in `kernels`, `dynamic_shared_bytes`, `cycles`, `core_cycles`,
-- `instructions`, the ratios of `vortex_cores`, and the counts behind those.

with ran as (from kernels where backend = 'vortex'),
counted as (
    select
        kernel_id,
        max(if(name = 'cycles', value, null))::bigint as cycles,
        max(if(name = 'instructions', value, null))::bigint as instructions,
        max(if(name = 'scheduler_idle', value, null))::bigint as scheduler_idle,
        max(if(name = 'ibuffer_stalls', value, null))::bigint as ibuffer_stalls,
        max(if(name = 'scoreboard_stalls', value, null))::bigint as scoreboard_stalls,
        max(if(name = 'operand_stalls', value, null))::bigint as operand_stalls,
        max(if(name = 'loads', value, null))::bigint as loads,
        max(if(name = 'load_latency', value, null))::bigint as load_latency,
        max(if(name = 'socket.icache_reads', value, null))::bigint as icache_reads,
        max(if(name = 'socket.icache_read_misses', value, null))::bigint as icache_read_misses,
        max(if(name = 'socket.dcache_reads', value, null))::bigint as dcache_reads,
        max(if(name = 'socket.dcache_read_misses', value, null))::bigint as dcache_read_misses,
        max(if(name = 'cluster.l2_reads', value, null))::bigint as l2_reads,
        max(if(name = 'cluster.l2_read_misses', value, null))::bigint as l2_read_misses,
        max(if(name = 'chip.l3_reads', value, null))::bigint as l3_reads,
        max(if(name = 'chip.l3_read_misses', value, null))::bigint as l3_read_misses
    from counters semi join ran using (kernel_id)
    group by kernel_id
),
cores as (
    select kernel_id, sum(value)::bigint as core_cycles
    from core_counters where name = 'cycles' group by kernel_id
)
select
    kernel_id,
    name,
    device,
    span_id,
    process_id,
    timing,
    start_ns,
    duration_ns as wall_ns,
    grid_x, grid_y, grid_z, block_x, block_y, block_z, dynamic_shared_bytes,
    cycles,
    core_cycles,
    instructions,
    instructions / nullif(cycles, 0) as ipc,
    scheduler_idle / nullif(core_cycles, 0) as idle_share,
    ibuffer_stalls / nullif(core_cycles, 0) as ibuffer_stall_share,
    scoreboard_stalls / nullif(core_cycles, 0) as scoreboard_stall_share,
    operand_stalls / nullif(core_cycles, 0) as operand_stall_share,
    load_latency / nullif(loads, 0) as cycles_per_load,
    1 - icache_read_misses / nullif(icache_reads, 0) as icache_hit_rate,
    1 - dcache_read_misses / nullif(dcache_reads, 0) as dcache_hit_rate,
    1 - l2_read_misses / nullif(l2_reads, 0) as l2_hit_rate,
    1 - l3_read_misses / nullif(l3_reads, 0) as l3_hit_rate,
    scheduler_idle, ibuffer_stalls, scoreboard_stalls, operand_stalls, loads, load_latency,
    icache_reads, icache_read_misses, dcache_reads, dcache_read_misses,
    l2_reads, l2_read_misses, l3_reads, l3_read_misses
from ran left join counted using (kernel_id) left join cores using (kernel_id)
