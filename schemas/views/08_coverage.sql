-- One row for each process that was observed or steered. What was seen of it in `observed_ns` stands
-- for `represented_ns`, which adds the gaps between sampled windows, but neither `paused_ns` nor
-- `expired_ns`. So a sum over its kernels, times `scale`, is an estimate for that time. `scale` is 1
-- without sampling, and null if sampling gave it no window. It is a ratio of times, unless `scaled_by`
-- names a loop's span: then [of how many of those there were](sampled-traces.md#scaling).
-- Columns: `process_id`, `window_count`, `observed_ns`, `represented_ns`, `paused_ns`, `expired_ns`,
-- `scale`, `scaled_by`, and from `steering`, `sampled_share`, `window_ns`, `period_ns` and `stays_attached`.

with sums as (
    select
        process_id,
        count(*) filter (state = 'observed') as window_count,
        sum(if(state = 'observed', duration_ns, 0))::bigint as open_ns,
        sum(if(state = 'sampling', duration_ns, 0))::bigint as skipped_ns,
        sum(if(state = 'paused', duration_ns, 0))::bigint as paused_ns,
        sum(if(state = 'expired', duration_ns, 0))::bigint as expired_ns
    from observation
    group by process_id
),
margins as (
    select
        process_id,
        sum(to_ns - end_ns) as overhang_ns,
        sum(from_ns - start_ns) as blind_ns,
        sum(if(is_queued, from_ns - start_ns, 0)) as queued_ns,
        sum(coalesce(first_ns, end_ns) - from_ns) as first_rest_ns,
        sum(to_ns - coalesce(last_ns, to_ns)) as last_rest_ns,
        count(*) - count(first_ns) as empty_windows
    from device_windows
    group by process_id, device
),
-- Windows fall anywhere in the program's rhythm, so on average they begin as they end: with as much
-- of a rest, and as much work left over. That says how much of the blind time went on unseen work.
-- Either gives an answer, and the smaller of the two varies less from window to window.
shifts as (
    select
        process_id,
        avg(overhang_ns - least(blind_ns, greatest(
            queued_ns,
            if(
                empty_windows > 0 or last_rest_ns > greatest(overhang_ns, blind_ns / 4),
                overhang_ns,
                blind_ns + first_rest_ns - last_rest_ns
            )
        ))) as shift_ns
    from margins
    group by process_id
),
settings as (
    select
        process_id,
        max(sampled_share) as sampled_share,
        max(window_ns) as window_ns,
        max(period_ns) as period_ns,
        min(stays_attached) as stays_attached
    from steering
    group by process_id
),
-- A window cuts a span at each end, and so sees half of a partial one on average.
repeats as (
    select
        process_id,
        name,
        count(*) as turns,
        sum(case gpu_seen when 'full' then 2 when 'partial' then 1 else 0 end)::double / 2 as seen_turns,
        sum(duration_ns) as total_ns,
        avg(ln(duration_ns) * ln(duration_ns)) - avg(ln(duration_ns)) * avg(ln(duration_ns)) as spread
    from spans
    semi join (from sums where skipped_ns > 0 and paused_ns = 0 and open_ns > 0) as sampled using (process_id)
    where gpu_seen is not null and duration_ns > 0 and name is not null
    group by process_id, name
),
-- They must fill the run, take much the same time, and be many enough that the cut ones leave an
-- error of some 2%. Of several, the one that windows slow the most is the one that launches.
loops as (
    select process_id, name as scaled_by, turns / seen_turns as loop_scale
    from repeats join sums using (process_id)
    where total_ns between 0.8 * (open_ns + skipped_ns) and 1.1 * (open_ns + skipped_ns)
        and spread < 0.25
        and seen_turns >= 5 * window_count and seen_turns * seen_turns >= 400 * window_count
    qualify row_number() over (partition by process_id order by turns / seen_turns desc, name) = 1
),
times as (
    select *, open_ns + if(skipped_ns > 0, coalesce(round(shift_ns)::bigint, 0), 0) as observed_ns
    from sums
    left join shifts using (process_id)
    left join settings using (process_id)
    left join loops using (process_id)
)
select
    process_id,
    window_count,
    observed_ns,
    open_ns + skipped_ns as represented_ns,
    paused_ns,
    expired_ns,
    coalesce(
        loop_scale,
        if(skipped_ns > 0, greatest(open_ns + skipped_ns, observed_ns) / nullif(observed_ns, 0), 1)
    ) as scale,
    scaled_by,
    sampled_share,
    window_ns,
    period_ns,
    stays_attached
from times
