-- One row for each stretch in which a GPU had no work, and each cause of it. A device's rows add up
-- to its `gpu_busy.idle_ns`. A gap is judged by the work that ends it, whose process it has.
-- If that was launched in time, the cause is `queued` (up to 20 µs, or within one graph launch) or
-- `stream` (it waited for something else); with no recorded launch, `unknown`. If it was launched
-- late, the cause is what held up the host: `gc`; `sync`, `copy` or `allocation` (in one of
-- `blocking_calls`, or catching up afterwards, for no longer than that blocked); `input`;
-- `no_request`; or else `host`. docs/analyses.md has the rules.
-- Columns: `device`, `process_id`, `start_ns`, `duration_ns`, `cause`, `span_id` (of the call or
-- range that is to blame, or else of the next launch), `call_name` (likewise; null for a range).

-- Sweeps stand in for ASOF joins, which DuckDB makes nested loops where it guesses one side is small.
with users as materialized (
    select device, process_id, min(start_ns) as first_ns, max(start_ns + duration_ns) as last_ns
    from gpu_work
    group by all
),
-- As in gpu_busy, these are neither busy nor idle.
unjudged as (
    select device, process_id, start_ns, start_ns + duration_ns as end_ns, null::bigint as span_id
    from device_gaps
    union all
    select device, process_id, replay_start_ns, replay_start_ns + replay_ns, span_id
    from counted_launches
),
stretches as (
    select device, process_id, start_ns, start_ns + duration_ns as end_ns, span_id, call_name,
        correlation_id, if(call_start_ns is null, null, least(call_start_ns + call_ns, start_ns)) as sent_ns
    from launched_work
    where duration_ns is not null and start_ns is not null
    union all
    select device, process_id, greatest(start_ns, first_ns), least(end_ns, last_ns), span_id, null,
        null, greatest(start_ns, first_ns)
    from unjudged
    join (select device, min(first_ns) as first_ns, max(last_ns) as last_ns from users group by all)
        using (device)
    where start_ns < last_ns and end_ns > first_ns
),
-- The host is to blame from `start_ns` to `late_ns`, which takes in an ordinary launch latency.
gaps as materialized (
    select
        device,
        process_id,
        free_ns as start_ns,
        next_ns as end_ns,
        case
            when sent_ns is null or sent_ns <= free_ns or is_same_launch then free_ns
            when next_ns - sent_ns <= 20000 then next_ns
            else sent_ns
        end as late_ns,
        case
            when is_same_launch then 'queued'
            when sent_ns is null then 'unknown'
            when next_ns - free_ns <= 20000 then 'queued'
            else 'stream'
        end as cause,
        free_ns - sent_ns >= 1000000 as is_ahead,
        span_id,
        call_name
    from (
        select
            * exclude (start_ns),
            start_ns as next_ns,
            max(end_ns) over (in_order rows between unbounded preceding and 1 preceding) as free_ns,
            correlation_id = lag(correlation_id) over in_order as is_same_launch
        from stretches
        window in_order as (partition by device order by start_ns, sent_ns)
    )
    where next_ns >= free_ns
),
-- Below, `…_at` is a reading of a clock that runs only while this process is late for this device.
late as materialized (
    select
        device,
        process_id,
        start_ns,
        late_ns - start_ns as duration_ns,
        sum(late_ns - start_ns) over (
            partition by device, process_id order by start_ns rows unbounded preceding
        )::bigint - (late_ns - start_ns) as from_at,
        span_id,
        call_name
    from gaps
    where late_ns > start_ns
),
-- A thread that only prefetches holds up nobody.
launchers as materialized (
    select distinct process_id, thread_id from api_calls where category in ('launch', 'graph_launch')
),
host_steps as materialized (select process_id, step, source, span_id, start_ns, duration_ns from step_bounds),
served as materialized (select start_ns, duration_ns from request_spans),
servers as materialized (
    select device, process_id
    from users
    where process_id not in (
        select process_id from host_steps where source = 'optimizer'
        union all
        select process_id from (select distinct process_id, name from kernels)
        group by process_id
        having bool_or(regexp_matches(name, '(?i)backward|[^a-z]bwd|[dw]grad|multi_tensor_apply|adam'))
    )
),
unasked as materialized (
    select device, process_id, start_ns, end_ns
    from servers, (
        select
            coalesce(max(start_ns + coalesce(duration_ns, 1::bigint << 61)) over (
                order by start_ns rows between unbounded preceding and 1 preceding
            ), 0) as start_ns,
            start_ns as end_ns
        from (
            from served
            union all select start_ns, duration_ns from host_steps
            union all select 1::bigint << 62, 0
        )
        where exists (from served)
    )
    where end_ns > start_ns
    union all
    -- With nothing that marks requests or iterations, a long silence outside any span is one. The
    -- steps of a serving engine stop when it has no request.
    select device, process_id, start_ns, start_ns + duration_ns
    from (
        select device, process_id, start_ns, duration_ns, start_ns + duration_ns // 2 as time_ns,
            null as until_ns
        from late semi join servers using (device, process_id)
        anti join (
            select first.process_id from (from host_steps where step = 0) as first join spans using (span_id)
            where not regexp_matches(name, '(?i)^[^a-z]*(decode|engine)')
        ) using (process_id)
        where duration_ns >= 20000000 and not exists (from served)
        union all
        select null, process_id, null, null, start_ns, start_ns + coalesce(duration_ns, 1::bigint << 61)
        from spans
        where parent_id is null and coalesce(duration_ns >= 1000000, true)
    )
    qualify until_ns is null
        and coalesce(max(until_ns) over (partition by process_id order by time_ns) < time_ns, true)
),
stalls as (
    -- Catching up stops once the host is a millisecond ahead, or has nothing to do.
    select *, 'call' as layer, min(if(cause is null, end_ns, 1::bigint << 62)) over (
        partition by device, process_id order by end_ns desc, cause nulls first rows unbounded preceding
    ) as stop_ns
    from (
        select device, process_id, start_ns, start_ns + duration_ns as end_ns, cause, span_id, name
        from blocking_calls
        semi join launchers using (process_id, thread_id)
        join users using (process_id)
        union all by name
        select device, process_id, max(end_ns) as end_ns
        from gaps
        where is_ahead
        group by device, process_id, end_ns // 1000000
        union all by name
        select device, process_id, start_ns as end_ns from unasked
    )
    qualify cause is not null
    union all
    select device, process_id, time_ns, time_ns + duration_ns, 'gc', span_id, null, 'gc', null
    from logs join users using (process_id)
    where source = 'gc' and duration_ns > 0
    union all
    select device, process_id, start_ns, start_ns + coalesce(duration_ns, 1::bigint << 61), 'input',
        span_id, null, 'input', null
    from spans semi join launchers using (process_id, thread_id) join users using (process_id)
    where starts_with(name, 'enumerate(DataLoader)')
        or source = 'function' and name like '%dataloader.py(%): \_\_next\_\_' escape '\'
        or source not in ('operator', 'function') and regexp_matches(
            name,
            '(?i)^[^a-z]*(data|input|input[ _-]?pipeline|load|loader|loading|((load|loading|fetch|read|get|next|wait[ _-]?for)[ _-]?(next[ _-]?)?(batch|data|inputs?|samples?))|(data|batch|input)[ _./-]?(load|loader|loading|fetch|wait))[^a-z]*$'
        )
    union all
    select *, 'no_request', null, null, 'no_request', null from unasked
),
clocked as materialized (
    select
        device,
        process_id,
        stall,
        min(reading) as from_at,
        max(reading) filter (edge < 3) as to_at,
        max(reading) as stop_at
    from (
        select
            *,
            coalesce(least(
                max(to_at) over so_far, time_ns - max(offset_ns) over so_far
            ), 0) as reading
        from (
            select device, process_id, stalls as stall, unnest([1, 2, 3]) as edge,
                unnest([start_ns, end_ns, coalesce(stop_ns, end_ns)]) as time_ns
            from stalls
            union all by name
            select device, process_id, start_ns as time_ns, start_ns - from_at as offset_ns,
                from_at + duration_ns as to_at
            from late
        )
        window so_far as (partition by device, process_id order by time_ns rows unbounded preceding)
        qualify edge is not null
    )
    group by device, process_id, stall
),
claims as materialized (
    select device, process_id, layer, from_at,
        {to_at: to_at, cause: stall.cause, span_id: stall.span_id, name: stall.name} as claim
    from (
        select device, process_id, stall, stall.layer as layer, from_at, to_at from clocked
        union all
        -- The host lost as much of its lead as it stood still for while the GPU had work.
        select device, process_id, stall, 'after', to_at,
            least(stop_at, from_at + stall.end_ns - stall.start_ns)
        from clocked
        where stall.layer = 'call'
    )
    where to_at > from_at
),
open_claims as (
    select
        device,
        process_id,
        from_at,
        case
            when gc.to_at > from_at then gc
            when blocked.to_at > from_at then blocked
            when loading.to_at > from_at then loading
            when waiting.to_at > from_at then waiting
            when latest.to_at > from_at then latest
            when furthest.to_at > from_at then furthest
        end as blame
    from (
        select
            device,
            process_id,
            from_at,
            max(if(layer = 'gc', claim, null)) over so_far as gc,
            max(if(layer = 'call', claim, null)) over so_far as blocked,
            max(if(layer = 'input', claim, null)) over so_far as loading,
            max(if(layer = 'no_request', claim, null)) over so_far as waiting,
            last_value(if(layer = 'after', claim, null) ignore nulls) over so_far as latest,
            max(if(layer = 'after', claim, null)) over so_far as furthest
        from (
            from claims
            union all
            select device, process_id, null, claim.to_at, null from claims
        )
        window so_far as (
            partition by device, process_id order by from_at, claim rows unbounded preceding
        )
        qualify from_at is distinct from lead(from_at) over so_far
    )
),
-- A piece begins where a gap does, or where the blame changes.
pieces as (
    select
        device,
        process_id,
        from_at,
        least(lead(from_at) over so_far, max(to_at) over so_far) - from_at as duration_ns,
        last_value(gap ignore nulls) over so_far as ongoing,
        (last_value(turn ignore nulls) over so_far).blame as blame
    from (
        select device, process_id, from_at, {blame: blame} as turn
        from open_claims
        qualify blame is distinct from lag(blame) over (partition by device, process_id order by from_at)
        union all by name
        select device, process_id, from_at, from_at + duration_ns as to_at,
            {offset_ns: start_ns - from_at, span_id: span_id, call_name: call_name} as gap
        from late
    )
    window so_far as (partition by device, process_id order by from_at rows unbounded preceding)
)
select
    device,
    process_id,
    from_at + ongoing.offset_ns as start_ns,
    duration_ns,
    coalesce(blame.cause, 'host') as cause,
    if(blame is null, ongoing.span_id, blame.span_id) as span_id,
    if(blame is null, ongoing.call_name, blame.name) as call_name
from pieces
where duration_ns > 0
union all
select device, process_id, late_ns, end_ns - late_ns, cause, span_id, call_name
from gaps
where end_ns > late_ns
