-- One row for each request that `request_spans` tells of. Its latency runs from its first span's
-- start until its spans and their GPU work are done, and is split three ways. `gpu_ns`: work that
-- was launched in its spans ran, a shared batch's in full. `waiting_ns`: none of the spans that do
-- its work was open, or its GPU ran other work. `host_ns`: the rest. All four are null while a span
-- is open, and `gpu_ns` is null too if the trace has no GPU work at all. A request with
-- `partial_spans`, or that was queued behind unseen work, has its latency, but no split or `kernels`.
-- Columns: `span_id`, `process_id` and `name` (of its first span), `otel_trace_id`, `start_ns`,
-- `latency_ns`, `waiting_ns`, `host_ns`, `gpu_ns`, `kernels`, `batches` (spans that serve it as a
-- remote child or by a link). Ids are taken out of `name`: `request 7` is `request`, and
-- `GET /users/7` is `GET /users/{id}`.

with recursive serving as materialized (from request_spans),
inside as (
    select distinct span_id as top_id, span_id from serving
    union all
    select top_id, spans.span_id from inside join spans on spans.parent_id = inside.span_id
),
work as materialized (
    select kind, device, span_id, start_ns, start_ns + duration_ns as end_ns
    from gpu_work
    where exists (from serving)
),
own_work as (
    select
        top_id as span_id,
        min(device) as device,
        count(*) filter (kind = 'kernel') as kernels,
        sum(greatest(new_ns, 0)) as gpu_ns,
        max(end_ns) as done_ns
    from (
        select *, end_ns - greatest(start_ns, max(end_ns) over (
            partition by top_id order by start_ns rows between unbounded preceding and 1 preceding
        )) as new_ns
        from work join inside using (span_id)
    )
    group by top_id
),
parts as materialized (
    select
        *,
        if(duration_ns is null, null, greatest(start_ns + duration_ns, done_ns)) as end_ns,
        coalesce(otel_trace_id, span_id::varchar) as family,
        span_id in (select span_id from partial_spans) or exists (
            from device_windows as edge
            where is_queued and edge.process_id = serving.process_id
                and serving.start_ns >= edge.start_ns and serving.start_ns < from_ns
        ) as is_partial
    from serving left join own_work using (span_id)
),
-- How long each span's device was busy with anyone's work, from its running total at both ends.
device_busy as (
    select span_id, sum(sign * so_far_ns) as busy_ns
    from (
        select
            span_id,
            sign,
            coalesce(sum(end_ns - time_ns) over so_far, 0)
                - greatest(max(end_ns) over so_far - time_ns, 0) as so_far_ns
        from (
            select span_id, device, unnest([start_ns, end_ns]) as time_ns, unnest([-1, 1]) as sign
            from (select distinct span_id, device, start_ns, end_ns from parts where device is not null)
            union all by name
            select device, end_ns, greatest(start_ns, max(end_ns) over (
                partition by device order by start_ns rows between unbounded preceding and 1 preceding
            )) as time_ns
            from work
            qualify end_ns > time_ns
        )
        window so_far as (partition by device order by time_ns rows unbounded preceding)
        qualify sign is not null
    )
    group by span_id
),
-- One trace may hold several requests. Spans are of one if they overlap, or name the same span.
reaching as (
    select *, max(coalesce(end_ns, 9223372036854775807)) over (partition by family, otel_span_id)
        as reach_ns
    from parts left join device_busy using (span_id)
),
grouped as (
    select *, sum(is_first::int) over in_order as number
    from (
        select *, coalesce(
            start_ns >= max(reach_ns) over (in_order rows between unbounded preceding and 1 preceding),
            true
        ) as is_first
        from reaching
        window in_order as (partition by family order by start_ns, relation <> 'own', span_id)
    )
    window in_order as (partition by family order by start_ns, relation <> 'own', span_id)
),
working as (
    select *, device is not null or relation <> 'own'
        or bool_and(device is null and relation = 'own') over (partition by family, number) as works
    from grouped
),
totals as (
    select
        any_value(span_id) filter (is_first) as span_id,
        any_value(process_id) filter (is_first) as process_id,
        any_value(name) filter (is_first) as name,
        any_value(otel_trace_id) as otel_trace_id,
        min(start_ns) as first_ns,
        if(bool_or(end_ns is null), null, max(end_ns) - min(start_ns)) as latency_ns,
        sum(greatest(new_ns, 0)) filter (works) as served_ns,
        coalesce(sum(gpu_ns), 0) as own_ns,
        coalesce(sum(busy_ns - gpu_ns), 0) as others_ns,
        bool_or(is_partial) as has_gap,
        if(has_gap, null, coalesce(sum(kernels), 0))::bigint as kernels,
        count(*) filter (relation <> 'own') as batches
    from (
        select *, end_ns - greatest(start_ns, max(end_ns) over (
            partition by family, number, works order by start_ns
            rows between unbounded preceding and 1 preceding
        )) as new_ns
        from working
    )
    group by family, number
),
split as (
    select
        *,
        if(latency_ns is null or has_gap, null, least(own_ns, served_ns))::bigint as running_ns,
        (served_ns - running_ns - least(greatest(others_ns, 0), served_ns - running_ns))::bigint
            as host_ns
    from totals
)
select
    span_id,
    process_id,
    regexp_replace(
        regexp_replace(name, '(?i)^([a-z ._-]*request)([ #:=].*\d.*|[^a-z]*\d[^a-z]*)$', '\1'),
        '/(\d+|[0-9a-f]{8}-[0-9a-f-]{27})(/|$)', '/{id}\2', 'g'
    ) as name,
    otel_trace_id,
    first_ns as start_ns,
    latency_ns,
    latency_ns - host_ns - running_ns as waiting_ns,
    host_ns,
    if(exists (from work), running_ns, null) as gpu_ns,
    kernels,
    batches
from split
