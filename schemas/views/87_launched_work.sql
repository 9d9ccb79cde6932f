-- Every kernel, copy and memset on a real GPU, with the call that launched it. Unlike `gpu_work`, it has
-- those with no usable time and `counted_launches` too, whose times are null here.
-- Columns: `kind` (`kernel` or `copy`), `kernel_id`, `copy_id`, `name` (a copy's is its direction),
-- `device`, `stream`, `start_ns`, `duration_ns`, `span_id`, `process_id`, `correlation_id`,
-- `call_name`, `call_start_ns` and `call_ns` (all three null if no call was recorded).

select work.*, calls.name as call_name, calls.start_ns as call_start_ns, calls.duration_ns as call_ns
from (
    select
        'kernel' as kind,
        kernel_id,
        null::bigint as copy_id,
        name,
        device,
        stream,
        if(is_counted, null, start_ns) as start_ns,
        if(is_counted, null, duration_ns) as duration_ns,
        span_id,
        process_id,
        correlation_id
    from (
        select *, kernel_id in (select kernel_id from counted_launches) as is_counted
        from kernels
        where backend <> 'cpu' and timing is distinct from 'simulated'
    )
    union all
    select 'copy', null, copy_id, direction, device, stream, start_ns, duration_ns, span_id,
        process_id, correlation_id
    from copies
    where copy_timing is distinct from 'simulated'
) as work
left join (from api_calls where category in ('launch', 'graph_launch', 'copy')) as calls
    using (correlation_id)
