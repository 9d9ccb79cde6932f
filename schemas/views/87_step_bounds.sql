-- One row for each step of each process, on the host. Steps are the outermost spans named `step`,
-- `train_step`, `iteration`, `ProfilerStep#3` or the like. In a process with none, a step runs from
-- the end of one iteration's last `Optimizer.step#…` annotation to the end of the next one's.
-- Columns: `process_id`, `step` (from 0), `source` (`span` or `optimizer`), `span_id` (that span or
-- annotation), `start_ns`, `duration_ns` (null if it was not seen to end), `is_seen` (whether all the
-- GPU work that it launched is in the trace, but for any part that the program's own pause left out).

with marks as materialized (
    select
        process_id,
        span_id,
        name,
        start_ns,
        start_ns + duration_ns as end_ns,
        gpu_seen,
        case
            when starts_with(name, 'Optimizer.step#') then 'optimizer'
            when starts_with(name, 'enumerate(DataLoader)') then 'load'
            -- Old Kineto files call their annotations operators.
            when source in ('operator', 'function') and not starts_with(name, 'ProfilerStep#') then null
            when regexp_matches(
                name,
                '(?i)^[^a-z0-9]*(((train(ing)?|global|profiler|time|decode|engine)[ _./:-]?)?(step|iter|iteration)|train(ing)?[ _./:-]?batch)([^a-z]*|[ #:=(\[]+(step=)?\d.*)$'
            ) then 'span'
        end as kind
    from spans
    where kind is not null and start_ns is not null
),
outermost as materialized (
    from marks
    qualify start_ns >= coalesce(max(coalesce(end_ns, 9223372036854775807)) over (
        partition by process_id, kind order by start_ns, end_ns desc nulls first, span_id
        rows between unbounded preceding and 1 preceding
    ), start_ns)
),
updates as (
    select
        *,
        lead(kind) over in_order = 'load' as is_before_load,
        lead(kind) over in_order is null as is_last,
        lead(start_ns) over namesakes - end_ns as gap_ns,
        count(*) over (partition by process_id, name) as uses,
        min(start_ns) over namesakes as first_ns
    from outermost
    where kind <> 'span' and end_ns is not null
        and process_id not in (select process_id from outermost where kind = 'span')
    window
        in_order as (partition by process_id order by start_ns),
        namesakes as (partition by process_id, name order by start_ns)
    qualify kind = 'optimizer'
),
-- An iteration may have several optimisers. Where batches are loaded between them, that tells the
-- iterations apart. Otherwise the commonest optimiser does, but not where it follows itself at once.
last_updates as (
    from updates
    window process as (partition by process_id)
    qualify if(
        count(*) filter (is_before_load) over process
            >= greatest(1, least(count(*) over process / 4, 2), count(*) over process / 8),
        is_before_load or is_last,
        name = arg_max(name, (uses, first_ns)) over process and coalesce(gap_ns >= least(
            300000, quantile_disc(gap_ns, 0.85) over (partition by process_id, name) / 5
        ), true)
    )
),
found as (
    select process_id, kind, span_id, start_ns, end_ns, gpu_seen from outermost where kind = 'span'
    union all
    select process_id, kind, span_id,
        coalesce(lag(end_ns) over (partition by process_id order by end_ns), began_ns), end_ns, gpu_seen
    from last_updates
    join (select process_id, min(start_ns) as began_ns from spans group by all) using (process_id)
),
-- `gpu_seen` knows nothing of a ring, nor of the time between two annotations.
gaps as (
    select process_id as gap_process, start_ns as gap_ns, start_ns + duration_ns as resumed_ns
    from pauses semi join (from steering where start_ns is not null) as steered using (process_id)
)
select
    process_id,
    row_number() over (partition by process_id order by start_ns, end_ns) - 1 as step,
    kind as source,
    span_id,
    start_ns,
    end_ns - start_ns as duration_ns,
    if(
        process_id in (select process_id from steering),
        coalesce(gpu_seen, 'full') = 'full' and coalesce(resumed_ns <= start_ns, true),
        kind = 'optimizer' or coalesce(gpu_seen, 'full') <> 'none'
    ) as is_seen
from (select *, coalesce(end_ns, 9223372036854775807) as until_ns from found) as found
asof left join gaps on process_id = gap_process and until_ns > gap_ns
