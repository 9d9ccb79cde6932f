-- The chain of host stretches, kernels, copies and waits that fixes the length of each of `steps`.
-- Followed back from the step's end, it stays on the GPU as far as work that was waiting for its own
-- launch, and then on the host as far as a call that was waiting for the GPU. A step's segments
-- follow one another, and add up to its `elapsed_ns`. An open or partly seen step has none.
-- Columns: `process_id`, `step`, `segment` (from 0), `kind` (`host`, `kernel`, `copy` or `wait`),
-- `name` (of the kernel or the copy's direction; else of the work or call that it leads up to),
-- `start_ns`, `duration_ns`, `span_id`, `kernel_id` (that runs, or that the segment leads up to).

with periods as materialized (
    select process_id, step, span_id, end_ns - elapsed_ns as from_ns, end_ns,
        end_ns = start_ns + duration_ns as ends_on_host
    from steps
    where elapsed_ns > 0
),
-- Every window below is partitioned by step, so that a query for one step drops the rest here.
placed as (
    select events.*, step, from_ns
    from (
        select process_id, kind, device, stream, correlation_id, start_ns,
            start_ns + duration_ns as end_ns,
            -- A copy call may itself wait for the stream.
            if(kind = 'copy' or call_ns is null, call_start_ns, least(call_start_ns + call_ns, start_ns))
                as sent_ns,
            if(kind = 'copy', name, null) as direction, call_name, span_id, kernel_id
        from launched_work
        where start_ns is not null
        union all
        select process_id, 'call', null, null, null, start_ns + duration_ns, start_ns + duration_ns,
            start_ns, null, name, span_id, null
        from blocking_calls
        semi join (
            select distinct process_id, thread_id from api_calls where category like '%launch'
        ) using (process_id, thread_id)
        where cause <> 'allocation' or name like '%Free%' and name not like '%Async%'
        union all
        select process_id, if(ends_on_host, 'host_end', 'gpu_end'), null, null, null, end_ns, end_ns,
            null, null, null, span_id, null
        from periods
    ) as events
    asof join periods on events.process_id = periods.process_id and events.end_ns > from_ns
    where events.end_ns <= periods.end_ns
),
ordered as (
    select
        * exclude (device, stream, correlation_id),
        kind in ('kernel', 'copy') as is_work,
        greatest(from_ns, max(if(kind in ('kernel', 'copy'), end_ns, null)) over (
            partition by process_id, step order by start_ns, end_ns desc
            rows between unbounded preceding and 1 preceding
        )) as free_ns,
        greatest(from_ns, lag(end_ns) over in_stream) as stream_free_ns,
        correlation_id = lag(correlation_id) over in_stream as is_same_launch
    from placed
    window in_stream as (partition by process_id, step, device, stream order by start_ns)
),
-- Work that ends no later than what started before it is hidden. So is a call that found the GPU
-- idle, or returned at once.
exposed as (
    select *, is_work and is_same_launch is not true and (
        sent_ns > free_ns or sent_ns > stream_free_ns and start_ns - sent_ns <= 20000
    ) is true as is_late
    from ordered
    where case
        when is_work then end_ns > free_ns
        when kind = 'call' then free_ns > sent_ns and (free_ns <= end_ns or end_ns - sent_ns > 20000)
        else true
    end
),
-- A point ends a segment: work's launch (1), start (2) or end (3). Some turn the path to the host or
-- the GPU, and the others count only where it is on the GPU.
points as (
    select
        process_id,
        step,
        from_ns,
        case edge when 1 then least(sent_ns, start_ns) when 2 then start_ns else end_ns end as time_ns,
        case when not is_work then if(kind = 'call', 3, 4) else 3 - edge end::tinyint as place,
        case when edge = 1 or kind = 'host_end' then true when not is_work then false end as to_host,
        if(to_host, 'host', if(is_work and edge = 3, kind, 'wait')) as what,
        if(is_work and edge > 1, direction, call_name) as name,
        span_id,
        kernel_id
    from (select *, unnest([1, 2, 3]) as edge from exposed)
    where (edge = 3 or is_late or edge = 2 and is_work and start_ns > free_ns) and time_ns > from_ns
),
on_path as (
    from points
    qualify to_host is not null or not last_value(to_host ignore nulls) over (
        partition by process_id, step order by time_ns desc, place desc rows unbounded preceding
    )
),
segments as (
    select *, coalesce(lag(time_ns) over (
        partition by process_id, step order by time_ns, place
    ), from_ns) as start_ns
    from on_path
    qualify time_ns > start_ns
)
select
    process_id,
    step,
    segment,
    what as kind,
    coalesce(numbered.name, named.name) as name,
    start_ns,
    time_ns - start_ns as duration_ns,
    span_id,
    kernel_id
from (
    select *, row_number() over (partition by process_id, step order by start_ns) - 1 as segment
    from segments
) as numbered
left join (select kernel_id, name from kernels) as named using (kernel_id)
