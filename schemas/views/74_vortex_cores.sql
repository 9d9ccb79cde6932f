-- One row for each core in each launch on Vortex. Shares are of the core's cycles, and overlap.
-- Stalls are summed over issue slots, so a wide core's share can exceed 1.
-- Hit rates are of reads, in the caches that the core shares with others. What the launch
-- did not count, or the device lacks, is null. [Vortex's traces](vortex-traces.md) has the meanings.
-- Columns: `kernel_id`, `name`, `core`, `cycles`, `instructions`, `ipc`, `idle_share`,
-- `ibuffer_stall_share`, `scoreboard_stall_share`, `operand_stall_share`, `cycles_per_load`,
-- `icache_hit_rate`, `dcache_hit_rate`, `l2_hit_rate`, `l3_hit_rate`.

with counted as (
    select
        kernel_id,
        core,
        max(if(name = 'cycles', value, null)) as cycles,
        max(if(name = 'instructions', value, null)) as instructions,
        max(if(name = 'scheduler_idle', value, null)) as scheduler_idle,
        max(if(name = 'ibuffer_stalls', value, null)) as ibuffer_stalls,
        max(if(name = 'scoreboard_stalls', value, null)) as scoreboard_stalls,
        max(if(name = 'operand_stalls', value, null)) as operand_stalls,
        max(if(name = 'loads', value, null)) as loads,
        max(if(name = 'load_latency', value, null)) as load_latency,
        max(if(name = 'socket.icache_reads', value, null)) as icache_reads,
        max(if(name = 'socket.icache_read_misses', value, null)) as icache_read_misses,
        max(if(name = 'socket.dcache_reads', value, null)) as dcache_reads,
        max(if(name = 'socket.dcache_read_misses', value, null)) as dcache_read_misses,
        max(if(name = 'cluster.l2_reads', value, null)) as l2_reads,
        max(if(name = 'cluster.l2_read_misses', value, null)) as l2_read_misses,
        max(if(name = 'chip.l3_reads', value, null)) as l3_reads,
        max(if(name = 'chip.l3_read_misses', value, null)) as l3_read_misses
    from core_counters
    group by kernel_id, core
)
select
    kernel_id,
    name,
    core,
    cycles,
    instructions,
    instructions / nullif(cycles, 0) as ipc,
    scheduler_idle / nullif(cycles, 0) as idle_share,
    ibuffer_stalls / nullif(cycles, 0) as ibuffer_stall_share,
    scoreboard_stalls / nullif(cycles, 0) as scoreboard_stall_share,
    operand_stalls / nullif(cycles, 0) as operand_stall_share,
    load_latency / nullif(loads, 0) as cycles_per_load,
    1 - icache_read_misses / nullif(icache_reads, 0) as icache_hit_rate,
    1 - dcache_read_misses / nullif(dcache_reads, 0) as dcache_hit_rate,
    1 - l2_read_misses / nullif(l2_reads, 0) as l2_hit_rate,
    1 - l3_read_misses / nullif(l3_reads, 0) as l3_hit_rate
from counted left join (select kernel_id, name from kernels where backend = 'vortex') as ran
    using (kernel_id)
