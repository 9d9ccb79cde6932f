-- One row for each span name. The work of a span includes that of the spans inside it.
-- Columns: `name`, `spans`, `open_spans`, `host_ns` (of those that ended, less `replay_ns`),
-- `kernels`, `gpu_ns` (the summed time of kernels and copies on a GPU that is not simulated; null if there were none),
-- `counted` (kernels that are `counted_launches`, and so not in `gpu_ns`), `replay_ns` (for which
-- those held up the spans that ended). Work is as it was seen: with gaps, see `span_estimates`.

with recursive own as (
    select
        kernels.span_id,
        count(*) as kernels,
        sum(duration_ns) filter (
            backend <> 'cpu' and timing is distinct from 'simulated' and counted.kernel_id is null
        ) as gpu_ns,
        count(counted.kernel_id) as counted
    from kernels left join counted_launches as counted using (kernel_id)
    group by kernels.span_id
    union all
    select span_id, 0, sum(duration_ns), 0 from copies where copy_timing is distinct from 'simulated' group by span_id
),
ancestors as (
    select span_id, parent_id, name from spans where span_id in (select span_id from own)
    union all
    select ancestors.span_id, spans.parent_id, spans.name
    from ancestors join spans on spans.span_id = ancestors.parent_id
),
inclusive as (
    select name, sum(kernels) as kernels, sum(gpu_ns) as gpu_ns, sum(counted) as counted
    from (select distinct span_id, name from ancestors) join own using (span_id)
    group by name
),
held as (
    select span_id, replay_start_ns as from_ns, replay_start_ns + replay_ns as to_ns
    from counted_launches
    where replay_ns is not null
    union
    select parent_id, from_ns, to_ns from held join spans using (span_id)
),
-- Threads that launch at once wait for each other's replays, which must count once.
waits as (
    select
        span_id,
        least(to_ns, start_ns + duration_ns) - greatest(from_ns, start_ns, max(to_ns) over (
            partition by span_id order by from_ns rows between unbounded preceding and 1 preceding
        )) as wait_ns
    from held join spans using (span_id)
    where duration_ns is not null
),
replays as (
    select span_id, sum(wait_ns) as replay_ns from waits where wait_ns > 0 group by span_id
),
named as (
    select
        name,
        count(*) as spans,
        count(*) filter (state = 'open') as open_spans,
        sum(duration_ns - coalesce(replay_ns, 0))::bigint as host_ns,
        coalesce(sum(replay_ns), 0)::bigint as replay_ns
    from spans left join replays using (span_id)
    group by name
)
select
    named.* exclude (replay_ns),
    coalesce(kernels, 0)::bigint as kernels,
    gpu_ns::bigint as gpu_ns,
    coalesce(counted, 0)::bigint as counted,
    replay_ns
from named left join inclusive on named.name is not distinct from inclusive.name
