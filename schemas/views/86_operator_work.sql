-- One row for each time that an operator with known FLOPs ran on a device. One that was captured
-- into a graph has a row for each replay, and none for the capture.
-- Columns: `operator_span_id`, `kernel_id` (its longest kernel), `process_id`, `device`, `name`,
-- `flops`, `moved_bytes`, `precision`, `kernels`, `gpu_ns` (their summed time; null if one has none).

with counted as materialized (
    select span_id as operator_span_id, name, flops, moved_bytes, "precision"
    from operators
    where flops is not null
),
runs as (
    select
        coalesce(capture_span_id, span_id) as operator_span_id,
        if(capture_span_id is null, null, correlation_id) as replay_id,
        arg_max(kernel_id, (coalesce(duration_ns, 0)::hugeint << 64) - kernel_id) as kernel_id,
        min(process_id) as process_id,
        min(device) as device,
        count(*) as kernels,
        if(count(duration_ns) = count(*), try_cast(sum(duration_ns) as bigint), null) as gpu_ns
    from kernels left join graph_captures using (process_id, graph_node_id)
    where coalesce(capture_span_id, span_id) in (select operator_span_id from counted)
        and timing is distinct from 'simulated'
    group by all
)
select
    operator_span_id, kernel_id, process_id, device, name, flops, moved_bytes, "precision", kernels,
    gpu_ns
from runs join counted using (operator_span_id)
