-- One row for each real GPU, direction and pair of kinds of memory. The rates are over the copies whose
-- size and time are both known. Small copies are slow whatever the memory, so compare the best.
-- Columns: `device`, `direction`, `source_memory`, `destination_memory`, `copies`, `size_bytes`,
-- `duration_ns` (summed), `gb_per_s` (bytes over time), `best_gb_per_s` (of the fastest copy).

select
    device,
    direction,
    source_memory,
    destination_memory,
    count(*) as copies,
    sum(rated.size_bytes)::bigint as size_bytes,
    sum(rated.duration_ns)::bigint as duration_ns,
    sum(rated.size_bytes) filter (rate is not null) / sum(rated.duration_ns) filter (rate is not null)
        as gb_per_s,
    max(rate) as best_gb_per_s
from (
    select *, size_bytes / nullif(duration_ns, 0) as rate from copies
    where copy_timing is distinct from 'simulated'
) as rated
group by device, direction, source_memory, destination_memory
order by duration_ns desc nulls last, device, direction, source_memory, destination_memory
