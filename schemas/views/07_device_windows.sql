-- One row for each window and GPU of a process that has `window_work`. Work that was launched from
-- `start_ns` to `end_ns` was recorded, and all that the GPU did is known from `from_ns` to `to_ns`.
-- Those are later if the host runs ahead: [the edges of a window](sampled-traces.md#the-edges-of-a-window).
-- Columns: `process_id`, `device`, `start_ns`, `end_ns`, `from_ns`, `to_ns`, `first_ns` (when its
-- first work on the busiest stream began), `is_queued` (whether that had waited for over 1 ms),
-- `last_ns` (when its last work ended). The last three are null with no such work.

with observed as (
    select process_id, start_ns, start_ns + duration_ns as end_ns from observation
    where state = 'observed'
),
streams as (
    select process_id, device, stream as main_stream, pending_ns
    from (
        select process_id, device, stream, sum(work_ns) as total_ns, max(longest_pending_ns) as pending_ns
        from window_work
        group by process_id, device, stream
    )
    qualify row_number() over (partition by process_id, device order by total_ns desc, stream) = 1
),
ran as (
    select
        work.process_id,
        device,
        observed.start_ns,
        min(if(stream = main_stream, first_start_ns, null)) as first_ns,
        min(if(stream = main_stream, first_launch_ns, null)) as launch_ns,
        max(last_end_ns) as last_ns
    from (from window_work join streams using (process_id, device)) as work
    asof join observed on work.process_id = observed.process_id and first_launch_ns >= observed.start_ns
    where first_launch_ns - observed.end_ns < 1000000
    group by work.process_id, device, observed.start_ns
),
joined as (
    select
        *,
        first_ns - launch_ns > 1000000 as is_queued,
        coalesce(first_ns, end_ns) - start_ns as lead_ns,
        max(end_ns - coalesce(last_ns, start_ns)) over (partition by process_id, device) as longest_rest_ns
    from observed
    join streams using (process_id)
    join (
        select process_id, min(start_ns) as steered_ns from steering where mode <> 'expired'
        group by process_id
    ) using (process_id)
    left join ran using (process_id, device, start_ns)
)
select
    process_id,
    device,
    start_ns,
    end_ns,
    start_ns + case
        when start_ns < steered_ns then 0
        when is_queued then lead_ns
        -- Attaching may stall the host. No window ends with so long a rest, so it is not the program's.
        when lead_ns > longest_rest_ns and lead_ns < pending_ns + 100000000 then lead_ns
        else least(lead_ns, pending_ns)
    end as from_ns,
    greatest(end_ns, last_ns) as to_ns,
    first_ns,
    is_queued,
    last_ns
from joined
