-- One row for each call that can hold up the host until the GPU or the driver is ready. `cause` is
-- `sync` for a synchronize call, and for a blocking copy of at most 64 KiB, as in `.item()`; `copy`
-- for a larger blocking copy; `allocation` for a call that allocates, frees, maps or pins memory.
-- A copy to or from the host blocks if its memory is pageable or its call is not asynchronous.
-- Columns: `process_id`, `thread_id`, `start_ns`, `duration_ns`, `cause`, `name`, `span_id`,
-- `correlation_id`.

with transfers as (
    select
        correlation_id,
        sum(size_bytes) as size_bytes,
        bool_or(if(direction = 'host_to_device', source_memory, destination_memory) = 'pageable')
            as is_pageable,
        max(start_ns + duration_ns) as end_ns
    from copies
    where direction in ('host_to_device', 'device_to_host') and copy_timing is distinct from 'simulated'
    group by correlation_id
)
select
    process_id,
    thread_id,
    start_ns,
    duration_ns,
    case
        when category = 'wait' then if(name not like '%StreamWait%', 'sync', null)
        when category = 'other' then if(
            regexp_matches(name, '^(cu|cuda|hip(Ext)?)(Malloc|Free|Host(Alloc|Malloc|Free|Register|Unregister)|Mem(Alloc|Free|Create|Release|Map|Unmap|SetAccess|Host(Alloc|Register|Unregister)))'),
            'allocation',
            null
        )
        when transfers.correlation_id is null then null
        -- Where a file does not give the kind of memory, a call that outlasts its copy waited for it.
        when coalesce(is_pageable, end_ns <= start_ns + duration_ns)
            or regexp_matches(name, '^(cu|hip)') and name not like '%Async%'
            then if(size_bytes <= 65536, 'sync', 'copy')
    end as cause,
    name,
    span_id,
    calls.correlation_id
from api_calls as calls left join transfers using (correlation_id)
where category in ('wait', 'copy', 'other') and duration_ns is not null and cause is not null
