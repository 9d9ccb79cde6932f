-- One row for each GPU that ran kernels whose class in `kernel_classes` is `communication`: how
-- much of their time was hidden behind kernels that compute. Times are unions.
-- Columns: `device`, `kernels` (that communicate), `communication_ns`, `overlapped_ns`,
-- `exposed_ns` (`time_split.communication_ns`), `overlapped_share` (from 0 to 1).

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
        end_ns - greatest(start_ns, if(
            communicates,
            max(if(communicates, end_ns, null)) over earlier,
            max(if(communicates, null, end_ns)) over earlier
        )) as new_in_class,
        end_ns - greatest(start_ns, max(end_ns) over earlier) as new_in_all
    from timed
    window earlier as (
        partition by device order by start_ns rows between unbounded preceding and 1 preceding
    )
)
select
    device,
    count(*) filter (communicates) as kernels,
    sum(greatest(new_in_class, 0)) filter (communicates)::bigint as communication_ns,
    sum(greatest(new_in_class, 0) - greatest(new_in_all, 0))::bigint as overlapped_ns,
    communication_ns - overlapped_ns as exposed_ns,
    overlapped_ns / nullif(communication_ns, 0) as overlapped_share
from ordered
group by device
having bool_or(communicates)
