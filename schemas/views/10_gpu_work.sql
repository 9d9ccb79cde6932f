-- Every kernel, copy and memset that has a time on a GPU. CPU rows are left out.
-- Columns: `kind` (`kernel` or `copy`), `device`, `stream`, `start_ns`, `duration_ns`, `span_id`,
-- `process_id`.

select 'kernel' as kind, device, stream, start_ns, duration_ns, span_id, process_id
from kernels
where backend <> 'cpu' and start_ns is not null
union all
select 'copy', device, stream, start_ns, duration_ns, span_id, process_id
from copies
where start_ns is not null
