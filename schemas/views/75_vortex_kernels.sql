-- One row for each kernel name on each configuration of Vortex. A ratio is of the sums over the
-- launches that counted it, so some may count stalls and others caches.
-- Columns: `name`, `device`, `timing`, `launches`, `cycles` (summed), `min_cycles`, `max_cycles`,
-- `instructions`, the ratios of `vortex_cores`, `wall_ns`.

select
    name,
    device,
    timing,
    count(*) as launches,
    sum(ran.cycles)::bigint as cycles,
    min(ran.cycles) as min_cycles,
    max(ran.cycles) as max_cycles,
    sum(ran.instructions)::bigint as instructions,
    sum(ran.instructions) / nullif(sum(ran.cycles), 0) as ipc,
    sum(scheduler_idle) / nullif(sum(if(scheduler_idle is null, null, core_cycles)), 0) as idle_share,
    sum(ibuffer_stalls) / nullif(sum(if(ibuffer_stalls is null, null, core_cycles)), 0) as ibuffer_stall_share,
    sum(scoreboard_stalls) / nullif(sum(if(scoreboard_stalls is null, null, core_cycles)), 0) as scoreboard_stall_share,
    sum(operand_stalls) / nullif(sum(if(operand_stalls is null, null, core_cycles)), 0) as operand_stall_share,
    sum(load_latency) / nullif(sum(loads), 0) as cycles_per_load,
    1 - sum(icache_read_misses) / nullif(sum(icache_reads), 0) as icache_hit_rate,
    1 - sum(dcache_read_misses) / nullif(sum(dcache_reads), 0) as dcache_hit_rate,
    1 - sum(l2_read_misses) / nullif(sum(l2_reads), 0) as l2_hit_rate,
    1 - sum(l3_read_misses) / nullif(sum(l3_reads), 0) as l3_hit_rate,
    sum(ran.wall_ns)::bigint as wall_ns
from vortex_launches as ran
group by name, device, timing
