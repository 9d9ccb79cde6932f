-- One row for each process and GPU that ran operators with known FLOPs: its
-- [model FLOP utilisation](operators.md#model-flop-utilisation). It covers the steps after warm-up,
-- or with none, the time from the first kernel to the last. Gaps, and steps that were not seen
-- fully, are left out.
-- Columns: `process_id`, `device`, `steps` (null with none), `duration_ns`, `flops`, `flop_per_s`,
-- `peak_flop_per_s` (for this mix of precisions; null if over 1% of the FLOPs have no peak),
-- `peak_source` (`data sheet`, `measured`, `import` or `mixed`), `utilization` (from 0 to 1),
-- `known_share` (of the kernels' time, that of operators with known FLOPs).

-- These are the TFLOP/s of schemas/metrics/peaks.toml, and a test keeps the two the same.
with sheets(place, pattern, units, tflop_per_s) as (
    values
        (1, 'V100-SXM2', 80, map {'fp64': 7.8, 'fp32': 15.7, 'matrix_fp16': 125}),
        (2, 'V100-PCIE', 80, map {'fp64': 7, 'fp32': 14, 'matrix_fp16': 112}),
        (3, '\bT4$', 40, map {'fp32': 8.1, 'matrix_fp16': 65}),
        (4, '\bA10$', 72, map {'fp32': 31.2, 'matrix_tf32': 62.5, 'matrix_fp16': 125, 'matrix_bf16': 125}),
        (5, 'A100-(SXM4|PCIE)-40GB$', 108, map {'fp64': 9.7, 'fp32': 19.5, 'matrix_tf32': 156, 'matrix_fp16': 312, 'matrix_bf16': 312}),
        (6, 'A100 80GB PCIe$', 108, map {'fp64': 9.7, 'fp32': 19.5, 'matrix_tf32': 156, 'matrix_fp16': 312, 'matrix_bf16': 312}),
        (7, 'A100-SXM4-80GB$', 108, map {'fp64': 9.7, 'fp32': 19.5, 'matrix_tf32': 156, 'matrix_fp16': 312, 'matrix_bf16': 312}),
        (8, '\bL4$', 58, map {'fp32': 30.3, 'matrix_tf32': 60, 'matrix_fp16': 121, 'matrix_bf16': 121}),
        (9, '\bL40$', 142, map {'fp32': 90.5, 'matrix_tf32': 90.5, 'matrix_fp16': 181, 'matrix_bf16': 181, 'matrix_fp8': 362}),
        (10, '\bL40S$', 142, map {'fp32': 91.6, 'matrix_tf32': 183, 'matrix_fp16': 362, 'matrix_bf16': 362, 'matrix_fp8': 733}),
        (11, 'H100 PCIe$', 114, map {'fp64': 25.6, 'fp32': 51.2, 'matrix_fp64': 51.2, 'matrix_tf32': 378, 'matrix_fp16': 756, 'matrix_bf16': 756, 'matrix_fp8': 1513}),
        (12, 'H100 NVL$', 132, map {'fp32': 60, 'matrix_tf32': 417.5, 'matrix_fp16': 835.5, 'matrix_bf16': 835.5, 'matrix_fp8': 1670.5}),
        (13, 'H100 80GB HBM3$', 132, map {'fp64': 33.5, 'fp32': 66.9, 'fp16': 133.8, 'matrix_fp64': 66.9, 'matrix_tf32': 494.7, 'matrix_fp16': 989.4, 'matrix_bf16': 989.4, 'matrix_fp8': 1978.9}),
        (14, '\bH200 NVL$', 132, map {'fp32': 60, 'matrix_tf32': 417.5, 'matrix_fp16': 835.5, 'matrix_bf16': 835.5, 'matrix_fp8': 1670.5}),
        (15, '\bH200$', 132, map {'fp64': 33.5, 'fp32': 66.9, 'fp16': 133.8, 'matrix_fp64': 66.9, 'matrix_tf32': 494.7, 'matrix_fp16': 989.4, 'matrix_bf16': 989.4, 'matrix_fp8': 1978.9}),
        (16, 'RTX 3090$', 82, map {'fp32': 35.6, 'matrix_tf32': 35.6}),
        (17, 'RTX 4090$', 128, map {'fp32': 82.6, 'matrix_tf32': 82.6}),
        (18, 'RTX 5090$', 170, map {'matrix_bf16': 209.5}),
        (19, '\bMI100\b', 120, map {'fp64': 11.5, 'fp32': 23.1, 'matrix_fp32': 46.1, 'matrix_fp16': 184.6, 'matrix_bf16': 92.3}),
        (20, '\bMI2(00|10|50)', 104, map {'fp64': 22.6, 'fp32': 22.6, 'matrix_fp64': 45.3, 'matrix_fp32': 45.3, 'matrix_fp16': 181, 'matrix_bf16': 181}),
        (21, '\bMI2(00|50)', 110, map {'fp64': 23.9, 'fp32': 23.9, 'matrix_fp64': 47.9, 'matrix_fp32': 47.9, 'matrix_fp16': 191.5, 'matrix_bf16': 191.5}),
        (22, '\bMI300A', 228, map {'fp64': 61.3, 'fp32': 122.6, 'matrix_fp64': 122.6, 'matrix_fp32': 122.6, 'matrix_tf32': 490.3, 'matrix_fp16': 980.6, 'matrix_bf16': 980.6, 'matrix_fp8': 1961.2}),
        (23, '\bMI300X', 304, map {'fp64': 81.7, 'fp32': 163.4, 'matrix_fp64': 163.4, 'matrix_fp32': 163.4, 'matrix_tf32': 653.7, 'matrix_fp16': 1307.4, 'matrix_bf16': 1307.4, 'matrix_fp8': 2614.9}),
        (24, '\bMI325X', 304, map {'fp64': 81.7, 'fp32': 163.4, 'matrix_fp64': 163.4, 'matrix_fp32': 163.4, 'matrix_tf32': 653.7, 'matrix_fp16': 1307.4, 'matrix_bf16': 1307.4, 'matrix_fp8': 2614.9}),
        (25, '\bMI350', 256, map {'fp64': 72.1, 'fp32': 144.2, 'fp16': 144.2, 'matrix_fp16': 2300, 'matrix_bf16': 2300, 'matrix_fp8': 4600}),
        (26, '\bMI355', 256, map {'matrix_fp16': 2500, 'matrix_bf16': 2500})
),
stated as (
    select device, unnest(map_keys(tflop_per_s)) as "precision",
        unnest(map_values(tflop_per_s))::double * 1e12 as peak, 'data sheet' as source, 0 as rank
    from (
        select distinct on (device) device, tflop_per_s
        from devices
        join sheets on regexp_matches(name, '(?i)' || pattern) and coalesce(compute_units, units) = units
        order by device, place
    )
),
peaks as (
    select distinct on (device, "precision") *
    from (
        from stated
        union all
        select device, name, value, if(origin = 'warpforge', 'measured', 'import'),
            if(origin = 'warpforge', 1, 2)
        from ceilings
        where unit = 'flop/s' and value between 1 and 1e30
    )
    order by rank, peak desc
),
work as materialized (select kernel_id, process_id, flops, "precision", gpu_ns from operator_work),
-- The rules of the view of step times are repeated here, as that would read every kernel of a trace
-- that has no operators.
users as materialized (select distinct process_id from work),
bounds as materialized (from step_bounds where process_id in (from users)),
placed as materialized (
    select
        kernel_id, ran.process_id, device, ran.start_ns, ran.duration_ns, launch_ns,
        if(launch_ns - bounds.start_ns < bounds.duration_ns, step, null) as step
    from (
        select kernel_id, process_id, device, start_ns, duration_ns, coalesce(call_ns, start_ns) as launch_ns
        from (from kernels where process_id in (from users) and backend <> 'cpu' and timing is distinct from 'simulated' and start_ns is not null)
        left join (
            select correlation_id, start_ns as call_ns from api_calls
            where process_id in (select process_id from bounds) and category in ('launch', 'graph_launch')
        ) using (correlation_id)
    ) as ran
    asof left join bounds on ran.process_id = bounds.process_id and launch_ns >= bounds.start_ns
),
busy as materialized (
    select
        process_id, device, step, "precision", sum(flops::double) as flops,
        min(start_ns) as first_ns, max(start_ns + duration_ns) as last_ns,
        min(launch_ns) as launched_ns, sum(duration_ns) as kernels_ns, sum(gpu_ns) as known_ns
    from placed left join (select * exclude (process_id) from work) using (kernel_id)
    group by all
),
ended as (
    select process_id, step, start_ns, is_seen, done_ns, queued_until_ns,
        max(greatest(start_ns + duration_ns, done_ns)) over (partition by process_id order by step) as to_ns
    from bounds
    left join (
        select process_id, step, max(last_ns) as done_ns,
            if(min(first_ns) - min(launched_ns) > 1000000, min(first_ns), null) as queued_until_ns
        from busy group by process_id, step
    ) using (process_id, step)
    where duration_ns is not null
),
timed as (
    select *, greatest(
        start_ns,
        lag(to_ns) over in_order,
        if(lag(not is_seen and done_ns is null) over in_order, queued_until_ns, null)
    ) as from_ns
    from ended
    window in_order as (partition by process_id order by step)
    qualify is_seen
),
steady as materialized (
    from (
        select *, median(if(step > 0, to_ns - from_ns, null)) over (partition by process_id) as median_ns
        from timed
    )
    qualify bool_or(step > 0 and to_ns - from_ns <= 1.5 * median_ns) over (partition by process_id order by step)
),
stretches as (
    select process_id, step, from_ns, to_ns from steady
    union all
    select process_id, null, min(first_ns), max(last_ns) from busy anti join steady using (process_id)
    group by process_id
),
-- Seen work can run on into a gap between sampled windows, so those are not simply taken off.
sampled as (select process_id, observed_ns from coverage where scale > 1),
periods as (
    select process_id, nullif(count(step), 0) as step_count,
        coalesce(if(count(step) = 0, max(observed_ns), null), sum(watched_ns))::bigint as duration_ns
    from (
        select
            stretches.process_id,
            step,
            to_ns - from_ns - coalesce(sum(
                least(to_ns, start_ns + duration_ns) - greatest(from_ns, start_ns)
            ) filter (start_ns is not null), 0) as watched_ns
        from stretches
        left join (from pauses anti join sampled using (process_id)) as pauses
            on pauses.process_id = stretches.process_id and start_ns < to_ns and start_ns + duration_ns > from_ns
        group by stretches.process_id, step, from_ns, to_ns
    )
    left join sampled using (process_id)
    group by process_id
),
totals as (
    select
        process_id,
        device,
        sum(flops) as all_flops,
        if(sum(if(peak is null, flops, 0)) > 0.01 * sum(flops), null,
            sum(flops) filter (peak is not null) / sum(flops / peak)) as peak_flop_per_s,
        if(count(distinct source) > 1, 'mixed', min(source)) as source,
        sum(known_ns) / nullif(sum(kernels_ns), 0) as known_share
    from busy
    left join peaks using (device, "precision")
    where exists (
        from stretches
        where stretches.process_id = busy.process_id and coalesce(stretches.step = busy.step, stretches.step is null)
    )
    group by all
)
select
    process_id,
    device,
    step_count as "steps",
    duration_ns,
    all_flops as flops,
    1e9 * all_flops / nullif(duration_ns, 0) as flop_per_s,
    peak_flop_per_s,
    if(peak_flop_per_s is null, null, source) as peak_source,
    flop_per_s / peak_flop_per_s as utilization,
    known_share
from totals join periods using (process_id)
where all_flops is not null
