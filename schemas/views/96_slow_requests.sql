-- Three rows for each name in `requests` that has slow ones, which set those against typical ones.
-- Slow requests are those at or above the 99th percentile, and above the median; typical ones lie
-- between the quartiles. The part with the largest `extra_ns` comes first. Only requests with a split count.
-- Columns: `name`, `part` (`waiting`, `host` or `gpu`), `slow_requests`, `typical_ns` and `slow_ns`
-- (means), `extra_ns` (their difference), `share` (of the difference in latency; it can be negative),
-- `slowest_span_id` and `slowest_trace_id` (of the slowest request, as in `requests`).

with judged as (
    select
        *,
        quantile_disc(latency_ns, [0.25, 0.5, 0.75, 0.99]) over (partition by name) as marks,
        latency_ns >= marks[4] and latency_ns > marks[2] as is_slow,
        not is_slow and latency_ns between marks[1] and marks[3] as is_typical
    from requests
    where host_ns is not null
),
compared as (
    select
        name,
        part,
        count(*) filter (is_slow) as slow_requests,
        avg(part_ns) filter (is_typical)::bigint as typical_ns,
        avg(part_ns) filter (is_slow)::bigint as slow_ns,
        slow_ns - typical_ns as extra_ns,
        arg_max(span_id, (latency_ns, span_id)) as slowest_span_id,
        arg_max_null(otel_trace_id, (latency_ns, span_id)) as slowest_trace_id
    from (
        select *, unnest(['waiting', 'host', 'gpu']) as part,
            unnest([waiting_ns, host_ns, gpu_ns]) as part_ns
        from judged
    )
    group by name, part
    having bool_or(is_slow)
)
select
    * exclude (slowest_span_id, slowest_trace_id),
    extra_ns / nullif(sum(extra_ns) over (partition by name), 0) as share,
    slowest_span_id,
    slowest_trace_id
from compared
order by name, extra_ns desc nulls last, part
