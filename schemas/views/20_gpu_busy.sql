-- One row for each GPU, over the time from its first work to its last. Busy time is a union, so
-- work that overlaps counts once.
-- Columns: `device`, `start_ns`, `duration_ns`, `busy_ns`, `idle_ns`.

with ordered as (
    select
        device,
        start_ns,
        start_ns + duration_ns as end_ns,
        max(start_ns + duration_ns) over (
            partition by device order by start_ns rows between unbounded preceding and 1 preceding
        ) as covered_ns
    from gpu_work
),
totals as (
    select
        device,
        min(start_ns) as start_ns,
        max(end_ns) - min(start_ns) as duration_ns,
        sum(greatest(end_ns - greatest(start_ns, covered_ns), 0))::bigint as busy_ns
    from ordered
    group by device
)
select *, duration_ns - busy_ns as idle_ns from totals
