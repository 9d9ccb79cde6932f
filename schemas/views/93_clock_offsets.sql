-- One row for each process, if the trace has more than one clock: how far its clock is ahead of that
-- of the process `reference`, going by collectives, which end together on all ranks. On the reference's
-- clock, its time `t` is `t - offset_ns - drift_ppm * (t - at_ns) / 1e6`. Stored times are never changed.
-- Columns: `process_id`, `host`, `rank`, `clock` (the first process with the same one), `reference`, `offset_ns`,
-- `drift_ppm` (0 if none shows), `at_ns`, `uncertainty_ns` (95% of the matched ends agree within it),
-- `matches`, `basis`: `reference`; `collectives` (matched by the rhythm of their ends); `order` (the
-- nth with the nth); `send_recv`; or `unknown`, for which the numbers are null.

with recursive members as materialized (
    select * from (
        select process_id, host, rank, min(process_id) over (partition by source) as clock
        from (
            select process_id, host, rank, coalesce(
                boot_id, if(origin in ('epoch', 'boot'), origin || ' ' || host, null), '#' || process_id
            ) as source
            from processes
            left join (select process_id, min(time_origin) as origin from imports group by 1)
                using (process_id)
        )
    )
    qualify min(clock) over () < max(clock) over ()
),
collective_names as materialized (select name from kernel_classes where class = 'communication'),
communicating as not materialized (
    select process_id, name, start_ns + duration_ns as end_ns
    from kernels
    -- As a join, it would be built from the kernels: DuckDB cannot foresee how few names there are.
    where (name in (from collective_names)) is true
        and timing = 'device' and start_ns + duration_ns is not null
),
extents as materialized (
    select process_id, count(*) as marks, min(end_ns) as first_ns, max(end_ns) as last_ns
    from communicating
    group by 1
),
-- A clock speaks through its lowest rank, and to the next stage of a pipeline through its highest.
speakers as materialized (
    select
        row_number() over (order by min(rank), clock) - 1 as place,
        clock,
        first(process_id order by rank, marks desc, process_id) as lowest,
        first(process_id order by rank desc, marks desc, process_id) as highest
    from members join extents using (process_id)
    group by clock
),
-- The run is cut into ninths, at the same instants for all. A rank whose collectives last as long
-- as most ranks' do has begun with them, whatever its clock says.
cuts as materialized (
    select
        process_id,
        if(abs(length_ns - usual_ns) < 1e8 + usual_ns / 1e4, first_ns, usual_first_ns) as origin_ns,
        greatest(usual_ns, 1e9) / 9 as ninth_ns
    from (
        select *, quantile_disc(length_ns, 0.5) over () as usual_ns,
            quantile_disc(first_ns, 0.5) over () as usual_first_ns
        from (select *, last_ns::double - first_ns as length_ns from extents)
        where process_id in (select lowest from speakers union select highest from speakers)
    )
),
-- A list by `process_id`, as a join would again be built from the kernels.
origins as materialized (
    select list(origin_ns order by process_id) as origins_ns, max(ninth_ns) as ninth_ns
    from (select unnest(range(max(process_id) + 1)) as process_id from cuts)
    left join cuts using (process_id)
),
-- Only the start of each ninth is kept, so that a long run needs no more memory than a short one.
starts as (
    select
        process_id,
        hash(name) as kind,
        regexp_matches(name, '(?i)send|recv') as is_send,
        ninth,
        ends,
        sum(size) over (partition by process_id, name order by ninth) - size as earlier,
        sum(size) over (partition by process_id, name) as total,
        min(if(size > len(ends), ends[-1], null)) over (partition by process_id, is_send, ninth)
            as until_ns
    from (
        select process_id, name, count(*) as size, min(end_ns, 480) as ends,
            least(greatest(floor((end_ns::double - origin_ns) / ninth_ns), -9), 17) as ninth
        from (select *, origins_ns[process_id + 1] as origin_ns from communicating, origins)
        where origin_ns is not null
        group by all
    )
),
marks as materialized (
    select
        * exclude (until_ns),
        (row_number() over (partition by process_id, is_send order by end_ns) - 1) // 24 as burst,
        (count(*) over (partition by process_id, is_send) + 23) // 24 as bursts
    from (
        select process_id, kind, is_send, until_ns, total::bigint as total, unnest(ends) as end_ns,
            earlier::bigint + generate_subscripts(ends, 1) as number
        from starts
    )
    where until_ns is null or end_ns <= until_ns
),
links as materialized (
    select later.clock, later.lowest as own, earlier.clock as parent, earlier.place,
        earlier.lowest as other
    from speakers as later, speakers as earlier
    where earlier.place < later.place and (
        earlier.place in (0, later.place - 1)
        or later.place - earlier.place in (2, 4, 8) and (select count(*) from speakers) <= 16
    )
    union
    select later.clock, later.lowest, earlier.clock, earlier.place, earlier.highest
    from speakers as later join speakers as earlier on earlier.place = later.place - 1
),
-- Apart from `probes`, where DuckDB would first pair every mark with every process.
linked_kinds as materialized (
    select own, other, kind, total as other_total
    from links join (select distinct process_id as other, kind, total from marks) using (other)
),
-- Two to eight bursts, spread over the run. Each is short, so that drift does not blur it.
probes as materialized (
    select own, other, kind, is_send, burst, end_ns, number, other_total - total as surplus
    from (select process_id as own, * exclude (process_id) from marks)
    join linked_kinds using (own, kind)
    cross join (select least(greatest(100 // (count(*) + 1), 2), 8) as most from links)
    where (burst * most + bursts // 2) // bursts <> ((burst + 1) * most + bursts // 2) // bursts
),
-- The other rank's kernels that ended at about that time, or as far from its first or last.
guesses as (
    select
        probes.*,
        unnest(list_distinct(
            range(coalesce(near.number, 0) - 40, coalesce(near.number, 0) + 42)
            || range(probes.number - 3, probes.number + 4)
            || range(probes.number + surplus - 3, probes.number + surplus + 4)
        )) as guess
    from probes
    asof left join marks as near
        on near.process_id = other and near.kind = probes.kind and near.end_ns <= probes.end_ns
),
pairs as materialized (
    select
        own, other, guesses.is_send, guesses.burst, guesses.kind, guesses.number, guesses.end_ns,
        guesses.end_ns - marks.end_ns as ahead_ns,
        guesses.number = marks.number and surplus = 0 as is_nth
    from guesses join marks
        on marks.process_id = other and marks.kind = guesses.kind and marks.number = guess
),
-- True partners all differ by the same time. So do those a step apart, but far less exactly.
votes as (
    select *, count(*) over (
        partition by own, other, is_send, burst, within_ns order by ahead_ns
        range between within_ns preceding and within_ns following
    ) as support
    from pairs, (values (3000), (24000), (200000)) as tolerances(within_ns)
),
by_rhythm as (
    select *
    from (
        select *, count(*) over (partition by own, other, is_send, within_ns) as matches
        from (
            select *
            from votes
            where support > 1
            window probe as (partition by own, other, kind, number, within_ns order by support desc)
            qualify row_number() over probe = 1
                and support >= greatest(5, 2 * lead(support, 1, 0) over probe + 2)
        )
    )
    qualify rank() over (partition by own, other, is_send order by matches desc, within_ns desc) = 1
),
interrupted as (
    select process_id from pauses union select process_id from losses where reason = 'expired'
),
matched as materialized (
    select own, other, if(is_send, 3, 1) as grade, is_send, burst, end_ns, ahead_ns from by_rhythm
    union all
    select own, other, if(is_send, 4, 2), is_send, burst, end_ns, ahead_ns
    from pairs
    where is_nth and own not in (from interrupted) and other not in (from interrupted)
),
-- A line through the middles of the bursts' halves, by medians, which a wrong few cannot bend.
points as materialized (
    select own, other, grade, quantile_disc(end_ns, 0.5) as at_ns, quantile_disc(ahead_ns, 0.5) as ahead_ns
    from (
        select *, ntile(2) over (partition by own, other, grade, burst order by end_ns) as half
        from matched
    )
    group by own, other, grade, burst, half
),
slopes as (
    select own, other, grade, median((b.ahead_ns - a.ahead_ns) / (b.at_ns - a.at_ns)) as slope
    from points as a join points as b using (own, other, grade)
    where b.at_ns - a.at_ns > 1e9
    group by all
),
levels as (
    select own, other, grade, slope, at_ns, end_ns, gap_ns,
        ahead_ns - try_cast(slope * (end_ns - at_ns) as bigint) as level_ns
    from (
        select
            *,
            quantile_disc(end_ns, 0.5) over (partition by own, other, grade) as at_ns,
            end_ns - lag(end_ns) over (partition by own, other, grade order by end_ns) as gap_ns
        from matched
    )
    -- No crystal is off by more than this.
    join (
        select own, other, grade, slope from slopes where abs(slope) < 5e-4
        union
        select own, other, grade, 0 from points
    ) using (own, other, grade)
),
fits as (
    select
        own, other, grade, slope, at_ns, offset_ns,
        count(*) as matches,
        quantile_disc(abs(level_ns - offset_ns), 0.95) as uncertainty_ns,
        quantile_disc(abs(level_ns - offset_ns), 0.5) as typical_ns,
        mad(gap_ns) as unevenness_ns,
        avg(gap_ns) as spacing_ns
    from (
        select *, quantile_disc(level_ns, 0.5) over (partition by own, other, grade, slope) as offset_ns
        from levels
    )
    group by all
),
steps as materialized (
    select clock, parent, grade, slope, at_ns, offset_ns, matches, uncertainty_ns
    from fits
    join links using (own, other)
    join (select own, other, is_send, count(*) as tried from probes group by all) using (own, other)
    where is_send = (grade > 2)
        and matches >= greatest(3, tried / 5)
        -- Ranks that merely have the same pace wander apart by more than their gaps vary.
        and typical_ns < least(
            if(grade in (1, 3), 5e6, least(2e5, unevenness_ns + 1e4)), spacing_ns / 10
        )
    -- A drift must explain much, and a way round through another host must be much the better.
    qualify row_number() over (
        partition by clock
        order by grade > 2, (uncertainty_ns + 1000.0) * if(slope = 0, 1, 1.5) * if(place = 0, 1, 4)
            * if(grade in (1, 3), 1, 4), place, other, grade
    ) = 1
),
placed as (
    select
        parent as clock, parent as reference, 0::hugeint as offset_ns, 0::double as slope,
        min(at_ns - offset_ns) as at_ns, 0::hugeint as uncertainty_ns, null::bigint as matches,
        0 as grade
    from steps
    where parent not in (select clock from steps)
    group by parent
    union all
    select
        steps.clock,
        reference,
        placed.offset_ns + steps.offset_ns
            + (placed.slope * (steps.at_ns - steps.offset_ns - placed.at_ns))::hugeint,
        placed.slope + steps.slope,
        steps.at_ns,
        placed.uncertainty_ns + steps.uncertainty_ns,
        least(placed.matches, steps.matches),
        greatest(placed.grade, steps.grade)
    from steps join placed on placed.clock = steps.parent
)
select
    process_id,
    host,
    rank,
    clock,
    reference,
    try_cast(offset_ns as bigint) as offset_ns,
    slope * 1e6 as drift_ppm,
    at_ns,
    try_cast(uncertainty_ns as bigint) as uncertainty_ns,
    matches,
    coalesce(['reference', 'collectives', 'order', 'send_recv', 'send_recv'][grade + 1], 'unknown') as basis
from members left join placed using (clock)
order by process_id
