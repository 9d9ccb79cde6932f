"""Queries that both engines must answer alike. Each has many expressions, as a query is costly."""

QUERIES = {
    "p50 by commit": """
        select commit, host, median(duration_ns) as p50, quantile_cont(duration_ns, 0.9),
            quantile_disc(start_ns, 0.07),
            percentile_cont(0.25) within group (order by duration_ns),
            count(), count(*) filter (duration_ns > 5000), count(distinct name), sum(start_ns),
            sum(start_ns) // 7, sum(duration_ns) / 3, avg(duration_ns), stddev(duration_ns),
            arg_max(name, (duration_ns, name)), count_if(device = 1), bool_or(stream > 7),
            string_agg(distinct backend, '+' order by backend),
            list(duration_ns order by start_ns desc,
            duration_ns desc) filter (name = 'untimed' or duration_ns = 3000),
            min(short_name), max(start_ns), quantile_cont(duration_ns, [0.5, 0.99]),
            first(name order by start_ns desc, kernel_id desc, run desc),
            last(duration_ns order by start_ns, kernel_id, run) filter (device = 1),
            geomean(duration_ns + 1), approx_quantile(length(run) * 0 + 7, 0.5),
            approx_count_distinct(backend), make_timestamp_ns(min(start_ns))
        from kernels group by all order by 1 desc, p50 nulls first, host
    """,
    "numbers": """
        select run, kernel_id, d // 7, -d // 7, -d % 7, d / 7, d / zero, zero / zero is null,
            (d / 2000)::int, (d * 0.0005)::int, d * 1.5, d // 2.5, round(d / 1e3, 2),
            round(1.005::double, 2),
            round(d, -2), round(d / 7, -1), floor(d / 7), ceil(d * 1e30), abs(-d), sign(d), sqrt(d),
            log(d + 1),
            log2(d + 1), ln(d + 1), d ** 2, greatest(d, null, 9000), least(d, 1), nullif(zero, 0),
            try_cast(d * 1e9 as int),
            d between 3000 and 5000, d in (3000, null), d not in (1, 2), d is distinct from 3000,
            case zero when 0 then 'none' end, if(d > 4000, 1, 2.5), d::varchar || '!', '12'::int,
            d::decimal(18, 1), (d / 7)::decimal(12, 2), trunc(-d / 7), kernel_id >> 38,
            d + 1 as next, next * 2 as twice
        from (select *, duration_ns as d, stream - stream as zero from kernels)
        where run = 'a' and host = 'node1' order by d desc, kernel_id limit 50 offset 3
    """,
    "text": r"""
        select distinct name, name like '%k\s%', name like '100%__ %', name ilike 'IT''S%',
            name not like 's%',
            name = 'it''s a back\slash ${user.name}', length(name), upper(name), lower(name),
            regexp_matches(name, 'Σ$'), regexp_matches(name, '\bBACK\b', 'i'), name ~ 's.*8',
            regexp_matches(name, '[[&]|\s'),
            regexp_extract(name, '(\w+)_(\d+)', 2), regexp_extract(name, '[a-z]+'),
            regexp_replace(name, '(e)', '<\11$\0>'), regexp_replace(name, '[aeiou]', '\\', 'g'),
            replace(name, '\', '/'), substr(name, 2, 3), left(name, 2), right(name, 2),
            split_part(name, '_', 2),
            concat(name, null, 1), concat_ws('-', name, null, true), trim(' ' || name),
            rtrim(name, '8'), name[:3], name[2:4], string_split(name, '_')[2],
            name like '%!_%' escape '!',
            starts_with(name, 'sg'), contains(name, '%'), strpos(name, '_'), md5(name) as "A `b`"
        from kernels where commit like '12e%' order by all
    """,
    "windows": """
        select * exclude (start_ns) replace (-duration_ns as duration_ns),
            rank() over w, lag(duration_ns, 2, -1) over w,
            sum(duration_ns) over (w rows 1 preceding),
            median(duration_ns) over (partition by run),
            count(*) filter (duration_ns > 9e6) over (),
            quantile_disc(duration_ns, 0.3) over (partition by run), first_value(phase) over w,
            median(duration_ns) over (partition by run, process_id
                rows between unbounded preceding and unbounded following exclude current row)
        from (
            select run, process_id, start_ns, duration_ns, attributes->>'phase' as phase,
                (attributes->>'$.step')::int as step
            from spans where run in ('a', 'sampled')
        )
        window w as (partition by run, process_id order by start_ns)
        qualify row_number() over w <= 5 order by run, process_id, step
    """,
    "joins": """
        with kernels as (from kernels where run in (select run from runs where ranks = 3))
        from kernels k join spans s using (run, span_id) left join runs using (run)
            anti join imports i on i.run = k.run
            asof left join (from windows where duration_ns > 0) w
                on k.run = w.run and k.process_id = w.process_id and w.start_ns < k.start_ns
        select k.run, k.name, ranks, sum(k.duration_ns) as duration_ns,
            max(k.start_ns - w.start_ns),
            count(*) / (select count(*) from runs) as share
        group by 1, 2, rollup(ranks) having sum(k.duration_ns) > 40000
        order by sum(k.duration_ns) desc, 1, 2, 3
    """,
    "sets and nulls": """
        with v(x) as (values (1), (2), (null))
        select x, x in (from v where x = 1) as a, x not in (from v where x is distinct from 2) as b,
            x in (from v where false) as c, exists (from v o where o.x > v.x) as d from v
        union all by name (select distinct on (commit) commit, rank as x from processes
            order by commit, rank desc)
        union all by name (select 7 as x except select x from v)
        order by x desc, commit, c
    """,
    "corners": """
        select -x as x, x, y, 'a' || null, sign(0 / 0), 1 / -(0::double), round(1e308, 2), -2 ** 2
        from (values (1, 1), (5, 5), (null, 7)) a(x, t)
        asof join (values (0, 'p'), (5, 'q')) b(t, y) using (t)
        order by (y) desc, t
    """,
    "times": """
        select t, t::date, date_trunc('second', t), date_trunc('week', t), date_trunc('month', t),
            time_bucket(interval 7 minute, t), strftime(t, '%Y-%m-%d %H:%M:%S y'), epoch_ns(t),
            epoch_ms(x // 1000000), t::date >= '2026-12-01', x < epoch_ns(now() - interval 1 day)
        from (
            select x, make_timestamp_ns(x) as t
            from (values (1798761599999999700), (1698752580809351733), (null)) v(x)
        ) order by t desc
    """,
    "a regression between commits": """
        with seen as (select commit, name, duration_ns from kernels where run in ('a', 'sampled')),
            wide as (pivot seen on commit using median(duration_ns) as p50, count(*) as n)
        select *, beef_p50 / "12e4_p50" as ratio from wide order by ratio desc, name
    """,
    "a ring": """
        select host, reason, count from losses where run = 'ring' and host <> 'node0' order by all
    """,
    "no rows": "select run, host, name from kernels where run = 'absent' order by 1",
}
