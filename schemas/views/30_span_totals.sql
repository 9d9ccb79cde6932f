-- One row for each span name. The work of a span includes that of the spans inside it.
-- Columns: `name`, `spans`, `open_spans`, `host_ns` (of those that ended), `kernels`, `gpu_ns`
-- (the summed time of kernels and copies on a GPU; null if there were none).

with recursive own as (
    select span_id, count(*) as kernels, sum(duration_ns) filter (backend <> 'cpu') as gpu_ns
    from kernels group by span_id
    union all
    select span_id, 0, sum(duration_ns) from copies group by span_id
),
ancestors as (
    select span_id, parent_id, name from spans where span_id in (select span_id from own)
    union all
    select ancestors.span_id, spans.parent_id, spans.name
    from ancestors join spans on spans.span_id = ancestors.parent_id
),
inclusive as (
    select name, sum(kernels) as kernels, sum(gpu_ns) as gpu_ns
    from (select distinct span_id, name from ancestors) join own using (span_id)
    group by name
),
named as (
    select
        name,
        count(*) as spans,
        count(*) filter (state = 'open') as open_spans,
        sum(duration_ns)::bigint as host_ns
    from spans
    group by name
)
select named.*, coalesce(kernels, 0)::bigint as kernels, gpu_ns::bigint as gpu_ns
from named left join inclusive on named.name is not distinct from inclusive.name
