-- One row for each span name, for a trace with gaps, where `span_totals` has only the work that was
-- seen. The means are over `whole_spans`: those that ended and are not `partial_spans`. A long span
-- is less often whole, so the estimates do not use them, but scale all seen work by `coverage`.
-- Columns: `name`, `spans`, `whole_spans`, `mean_kernels`, `mean_gpu_ns` (both null with no whole
-- span), `estimated_kernels`, `estimated_gpu_ns` (null if no work was seen).

with recursive own as materialized (
    select
        span_id,
        sum(launches) as launches,
        sum(time_ns) as time_ns,
        sum(launches * if(is_cpu, 1, coalesce(scale, 1))) as scaled_launches,
        sum(time_ns * coalesce(scale, 1)) as scaled_ns
    from (
        select span_id, process_id, backend = 'cpu' or timing is not distinct from 'simulated' as is_cpu, 1 as launches,
            if(is_cpu or kernel_id in (select kernel_id from counted_launches), null, duration_ns) as time_ns
        from kernels
        union all
        select span_id, process_id, false, 0, duration_ns from copies
        where copy_timing is distinct from 'simulated'
    )
    left join coverage using (process_id)
    group by span_id
),
-- Most spans of a sampled run have no work. They are only scanned, and never held in memory.
involved as (
    select span_id, parent_id, name from spans semi join own using (span_id)
    union
    select span_id, parent_id, name from spans where span_id in (select parent_id from involved)
),
ancestors as (
    select span_id, span_id as outer_id, parent_id, name from involved semi join own using (span_id)
    union all
    select ancestors.span_id, involved.span_id, involved.parent_id, involved.name
    from ancestors join involved on involved.span_id = ancestors.parent_id
),
scaled as (
    select name, sum(scaled_launches) as scaled_launches, sum(scaled_ns) as scaled_ns
    from (select distinct span_id, name from ancestors) join own using (span_id)
    group by name
),
whole as (
    select
        name,
        count(*) as whole_spans,
        avg(coalesce(launches, 0)) as mean_kernels,
        avg(coalesce(time_ns, 0))::bigint as mean_gpu_ns
    from (
        select span_id, name from spans
        where state <> 'open' and coalesce(gpu_seen, 'full') = 'full'
            and span_id not in (select span_id from partial_spans where gpu_seen = 'full')
    )
    left join (
        select outer_id as span_id, sum(launches) as launches, sum(time_ns) as time_ns
        from ancestors join own using (span_id)
        group by outer_id
    ) using (span_id)
    group by name
)
select
    named.name,
    spans,
    coalesce(whole_spans, 0) as whole_spans,
    mean_kernels,
    mean_gpu_ns,
    coalesce(scaled_launches, 0)::bigint as estimated_kernels,
    scaled_ns::bigint as estimated_gpu_ns
from (select name, count(*) as spans from spans group by name) as named
left join whole on named.name is not distinct from whole.name
left join scaled on named.name is not distinct from scaled.name
