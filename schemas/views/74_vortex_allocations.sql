-- One row for each allocation on Vortex.
-- Columns: `process_id`, `device`, `address`, `size_bytes`, `start_ns`, `span_id`, `freed_ns` (when
-- it was freed; null if that was not seen).

select process_id, device, address, size_bytes, start_ns, span_id,
    if(next_action = 'free', next_ns, null) as freed_ns
from (
    select *, lead(action) over in_order as next_action, lead(start_ns) over in_order as next_ns
    from runtime_calls
    where action in ('malloc', 'free') and result = 0 and address is not null
    window in_order as (partition by process_id, device, address order by correlation_id)
)
where action = 'malloc'
