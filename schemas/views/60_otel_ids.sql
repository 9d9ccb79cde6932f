-- The OTLP ids of each process, span, kernel and copy, as any export sends them.
-- Columns: `kind` (`process`, `span`, `kernel` or `copy`), `id` (its `process_id`, `span_id`,
-- `kernel_id` or `copy_id`), `otel_trace_id`, `otel_span_id`, `otel_parent_id` (all in hex), and
-- `sampled` (false for what is not exported: its request was not sampled, or it is one recorded
-- operator too many).

with recursive writers as (
    select
        *,
        process_id = min(process_id) over (partition by run_writer_id) as is_first,
        coalesce(writer_id, process_id::varchar) as writer,
        ('0x' || md5(writer)[:16])::ubigint as seed
    from processes
),
-- A span id is the writer's seed, xor a kind above the row's counter. In a traceparent, characters
-- 4 to 35 are the trace id, and 37 to 52 the span id.
run as (
    select
        coalesce(run_traceparent[4:35], traceparent[4:35], md5(writer || ':0')) as run_trace,
        coalesce(
            if(role = 'launcher', run_traceparent[37:52], null),
            printf('%016x', xor(seed, 1::ubigint << 40))
        ) as run_span,
        traceparent[4:52] as caller,
        run_writer_id as run_of
    from writers
    where is_first
),
placed_processes as (
    select
        process_id,
        writer,
        seed,
        is_first and role is not distinct from 'launcher' as is_run,
        coalesce(run_traceparent[4:35], traceparent[4:35], run_trace) as trace,
        coalesce(
            if(is_run, run_span, run_traceparent[37:52]),
            printf('%016x', xor(seed, 2::ubigint << 40))
        ) as span,
        case
            when is_run then caller[34:]
            when traceparent is not null and traceparent[4:52] is distinct from caller
                then traceparent[37:52]
            when trace = run_trace then run_span
        end as parent,
        if(not is_run and (caller is not null or traceparent is not null and trace <> run_trace), 32, 0)
            as room
    from writers join run on run_writer_id is not distinct from run_of
),
-- Recorded operators are leaves, and are placed last.
marked as materialized (
    select
        * exclude (name, attributes),
        source is not distinct from 'operator' and process_id not in (select process_id from imports)
            as is_operator
    from spans
),
known_spans as materialized (
    select
        s.span_id as id,
        s.is_operator,
        s.span_id - count(*) filter (s.is_operator) over (partition by s.process_id order by s.span_id)
            as number,
        s.start_ns,
        coalesce(if(enclosing.is_operator, beyond.span_id, enclosing.span_id), -1 - s.process_id)
            as outer_id,
        row_number() over (partition by outer_id, s.is_operator order by s.span_id) as place,
        s.source is not distinct from 'otel' as is_application,
        s.otel_trace_id || s.otel_span_id as application,
        coalesce(s.otel_sampled, true) as application_sampled,
        if(is_application, null, s.remote_parent) as remote_parent,
        s.links is not null and not is_application as has_links,
        has_links and regexp_matches(s.links, '-01( |$)') as wanted,
        md5(writer || ':' || (s.span_id % (1::bigint << 38))) as own_trace,
        printf('%016x', xor(seed, (3::ubigint << 40) + (s.span_id % (1::bigint << 38))::ubigint)) as own_span
    from marked as s
    left join marked as enclosing on enclosing.span_id = s.parent_id
    left join (select span_id from marked where not is_operator) as beyond
        on beyond.span_id = enclosing.parent_id
    join writers on writers.process_id = s.process_id
),
-- Processes are the roots, under negative ids.
placed as (
    select
        -1 - process_id::bigint as id, trace, span, parent, true as sampled,
        null::varchar as application, room, null::bigint as start_ns, false as in_request,
        null::bigint as number, id as top
    from placed_processes
    union all
    select
        id,
        if(starts_trace, own_trace, coalesce(remote[:32], outer_trace)),
        if(is_application, remote[33:], own_span),
        if(starts_trace or is_application, null, coalesce(remote[33:], outer_span)),
        if(has_links, wanted or inherits_sampled and coalesce(remote, now_in) is not null, inherits_sampled),
        now_in,
        2000,
        start_ns,
        outer_in_request or remote is not null or has_links,
        number,
        if(outer_id >= 0 and not starts_trace and coalesce(remote[:32], outer_trace) = outer_trace, outer_top, id)
    from (
        select
            s.*,
            o.trace as outer_trace,
            o.span as outer_span,
            o.top as outer_top,
            o.in_request as outer_in_request,
            o.id >= 0 and not o.in_request
                and (s.number - o.number > 2000 or s.start_ns - o.start_ns > 10000000000) as in_loop,
            coalesce(s.application, o.application) as now_in,
            coalesce(
                s.remote_parent[4:35] || s.remote_parent[37:52],
                if(s.is_application or now_in is distinct from o.application, s.application, null)
            ) as remote,
            case
                when s.remote_parent is not null then s.remote_parent[55] = '1'
                when remote is not null then s.application_sampled
                else o.sampled
            end as inherits_sampled,
            s.wanted and not inherits_sampled
                or remote is null and s.place > if(in_loop, 8, o.room) as starts_trace
        from known_spans as s join placed as o on o.id = s.outer_id
        where not s.is_operator
    )
),
with_operators as materialized (
    select id, trace, span, parent, sampled, true as is_sent from placed
    union all
    select id, trace, if(is_sent, own_span, span), span, sampled, is_sent
    from (
        select s.id, trace, own_span, span, sampled,
            row_number() over (partition by top order by s.id) <= 1000 as is_sent
        from known_spans as s join placed as o on o.id = s.outer_id
        where s.is_operator
    )
),
work as (
    select 'kernel' as kind, kernel_id as id, 4 as code, span_id, process_id from kernels
    union all
    select 'copy', copy_id, 5, span_id, process_id from copies
)
select
    if(id < 0, 'process', 'span') as kind,
    if(id < 0, -1 - id, id) as id,
    trace as otel_trace_id,
    span as otel_span_id,
    parent as otel_parent_id,
    sampled and is_sent as sampled
from with_operators
union all
select
    kind,
    work.id,
    coalesce(placed.trace, process.trace),
    printf('%016x', xor(seed, (code::ubigint << 40) + (work.id % (1::bigint << 38))::ubigint)),
    coalesce(placed.span, process.span),
    coalesce(sampled, true)
from work
join placed_processes as process using (process_id)
left join with_operators as placed on placed.id = work.span_id
