-- One row for each GPU: what it did during `gpu_busy.duration_ns`. Each instant counts once, as the
-- first of these that was running: a kernel that computes, a kernel whose class in `kernel_classes`
-- is `communication`, a copy or memset, nothing. So the four parts add up to `duration_ns`, and
-- communication and copies count only where nothing hid them.
-- Columns: `device`, `duration_ns`, `compute_ns`, `communication_ns`, `copy_ns`, `idle_ns`.

with timed as (
    select device, start_ns, start_ns + duration_ns as end_ns,
        name in (select name from kernel_classes where class = 'communication') is true as communicates
    from kernels anti join counted_launches using (kernel_id)
    where backend <> 'cpu' and timing is distinct from 'simulated' and start_ns is not null
),
ordered as (
    select
        device,
        communicates,
        end_ns - greatest(start_ns, max(if(communicates, null, end_ns)) over earlier) as new_compute,
        end_ns - greatest(start_ns, max(end_ns) over earlier) as new_kernel
    from timed
    window earlier as (
        partition by device order by start_ns rows between unbounded preceding and 1 preceding
    )
),
totals as (
    select
        device,
        sum(if(communicates, 0, greatest(new_compute, 0)))::bigint as computing_ns,
        sum(greatest(new_kernel, 0))::bigint as kernel_ns
    from ordered
    group by device
)
select
    gpu_busy.device,
    duration_ns,
    coalesce(computing_ns, 0) as compute_ns,
    coalesce(kernel_ns - computing_ns, 0) as communication_ns,
    busy_ns - coalesce(kernel_ns, 0) as copy_ns,
    idle_ns
from gpu_busy left join totals on gpu_busy.device is not distinct from totals.device
