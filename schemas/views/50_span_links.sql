-- One row for each link from a span to a span of the application, such as from a batch to each
-- request that it serves.
-- Columns: `span_id`, `otel_trace_id` and `otel_span_id` (of the linked span, in hex), `sampled`.

select
    span_id,
    split_part(link, '-', 2) as otel_trace_id,
    split_part(link, '-', 3) as otel_span_id,
    split_part(link, '-', 4) = '01' as sampled
from (select span_id, unnest(string_split(links, ' ')) as link from spans where links is not null)
