-- Every kernel, copy and memset that has a time on a GPU. CPU rows, simulated ones and
-- `counted_launches` are left out.
-- Columns: `kind` (`kernel` or `copy`), `device`, `stream`, `start_ns`, `duration_ns`, `span_id`,
-- `process_id`.

select 'kernel' as kind, device, stream, start_ns, duration_ns, span_id, process_id
from kernels anti join counted_launches using (kernel_id)
where backend <> 'cpu' and timing is distinct from 'simulated' and start_ns is not null
union all
select 'copy', device, stream, start_ns, duration_ns, span_id, process_id
from copies
where copy_timing is distinct from 'simulated' and start_ns is not null
