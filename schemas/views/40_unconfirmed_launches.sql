-- Launches for which no device record arrived, oldest first. After a hang or a kill, the first one
-- of a process is the kernel that was running, or the graph that held it.
-- Columns: `process_id`, `start_ns`, `name` (the call), `kernel_name`, `correlation_id`,
-- `thread_id`, `span_id`, `span_name`.

select
    calls.process_id,
    calls.start_ns,
    calls.name,
    calls.kernel_name,
    calls.correlation_id,
    calls.thread_id,
    calls.span_id,
    spans.name as span_name
from api_calls as calls left join spans using (span_id)
where calls.state = 'unconfirmed'
order by calls.start_ns
