-- The spans whose GPU work is not all in the trace: `gpu_seen` is `partial` or `none`, or a ring has
-- since dropped some of their time. Figures for a span or a step leave these out.
-- Columns: `span_id`, `process_id`, `gpu_seen`.

select span_id, process_id, gpu_seen from spans where gpu_seen in ('partial', 'none')
union all
select span_id, whole.process_id, gpu_seen
from (from spans where gpu_seen = 'full') as whole
asof join (from observation where state = 'expired') as holes
    on whole.process_id = holes.process_id
    and whole.start_ns + coalesce(whole.duration_ns, 2305843009213693952) > holes.start_ns
where holes.start_ns + holes.duration_ns > whole.start_ns
