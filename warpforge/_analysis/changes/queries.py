"""The SQL that sums a trace's launches and spans into blocks. `reading` fills in the gaps."""

from warpforge._analysis.changes.runs import BIN_RATIO, BLOCKS, OUTSIDE, WARM_UP

_ON_A_GPU = "backend is distinct from 'cpu' and timing is distinct from 'simulated'"
_OF_PYTEST = """coalesce(source = 'python' and starts_with(attributes, '{{"pytest"'), false)"""
_IS_TEST = f"""coalesce(source = 'python' and if(
    {_OF_PYTEST}, regexp_matches(attributes, '^.{{{{10}}}} ?"test"'), contains(name, '.py::')
), false)"""
# Each span's test. What fixtures do is set-up, and under xdist varies from run to run.
TESTED = f"""
    tested as (
        select span_id, if({_IS_TEST}, name, null) as test from spans
        where {_IS_TEST} or {_OF_PYTEST} and parent_id is null
        union
        select spans.span_id, test from spans join tested on spans.parent_id = tested.span_id
        where not {_IS_TEST}
    ),
    tests as (
        select span_id, test, test is null or test in (select unnest($1::varchar[])) as is_unwanted
        from tested
    )"""
OUTLINE = f"""
    select
        (select count(*) from kernels where {_ON_A_GPU}) as gpu,
        (select count(*) from kernels where timing = 'simulated') as simulated,
        (select count(*) from totals where kind = 'kernel') as totals,
        (select count(*) from kernels where backend = 'cpu') as cpu,
        (select count(*) from counted_launches) as counted,
        (select count(*) from calibrations) as calibrations,
        (select list(distinct salt order by salt) from salted_launches where salt <> 'none')
            as own_salt,
        (select count(*) from spans) as spans,
        (select list(distinct name) from spans where {_IS_TEST}) as tests,
        (select list(distinct name) from spans
         where {_IS_TEST} and (state <> 'ended' or span_id in (
            select span_id from logs
            where message = 'pytest outcome'
                and not regexp_matches(attributes, '"outcome": ?"x?passed"|"verdict": ?"broken"')
        ))) as cut_tests,
        (select list((name, short_name)) from (select distinct name, short_name from kernels))
            as names,
        (select list(name) from kernel_classes where class = 'communication') as communication"""
# A run that counted every launch has no other times to give. Names run to kilobytes, so only their
# hashes go through joins and sorts.
WORK = """
    select kernel_id, hash(kernels.name) as name_key, start_ns, timing, span_id, process_id,
        kernels.device, correlation_id, grid_x, grid_y, grid_z, block_x, block_y, block_z,
        dynamic_shared_bytes,
        if({has_uncounted} and timing = 'serialized' and kernel_id in (
            select kernel_id from counted_launches
        ), null, {time}) as time_ns
    from kernels {corrections}
    where (backend is not distinct from 'cpu') = {on_cpu} and timing is distinct from 'simulated'"""
_LAUNCHED = """
    launched as (
        select work.*, coalesce(calls.start_ns, work.start_ns) as launch_ns
        from ({work}) as work left join (
            select correlation_id, start_ns from api_calls
            where category in ('launch', 'graph_launch')
        ) as calls using (correlation_id)
    )"""
# Threads and subprocesses inherit no span, so their work is that of the test or fixture that ran
# at its launch. `children` is the TRACEPARENT that an xdist worker hands down.
WORK_OF_TESTS = f"""
    with {_LAUNCHED},
    parts as materialized (
        select process_id as runner, span_id as part_id, start_ns as from_ns,
            start_ns + duration_ns as to_ns,
            nullif(regexp_extract(attributes, '"children": ?"([^"]*)"', 1), '') as children
        from spans where {_IS_TEST} or {_OF_PYTEST} and parent_id is null
    ),
    runners as materialized (
        select distinct runner, pid, children from parts join processes on process_id = runner
    ),
    owners as (
        select process_id, arg_max(runner, (process_id = runner, runner)) as runner
        from processes, runners
        where process_id = runner or traceparent = children or parent_pid = runners.pid
            or (select count(*) from runners) = 1
        group by process_id
    ),
    owned as (
        select launched.*, if(launch_ns > to_ns, null, part_id) as part_id
        from launched left join owners using (process_id)
        asof left join parts on owners.runner = parts.runner and launch_ns >= from_ns
    )
    select * exclude (launch_ns) replace (coalesce(span_id, part_id) as span_id) from owned"""
DISTURBANCES = """
    select process_id, start_ns as from_ns, start_ns + duration_ns as to_ns from pauses
    where {is_whole}
    union all
    select process_id, replay_start_ns, replay_start_ns + replay_ns from counted_launches
    where {has_uncounted}"""
# A step reaches to the next one. One that a pause cut lacks launches, and is set aside.
STEPS = f"""
    with bounds as (
        select process_id, if(source = 'span', span_id, null) as span_id, start_ns, is_seen,
            lead(start_ns) over in_order as next_ns,
            coalesce(next_ns, start_ns + duration_ns) as end_ns,
            count(*) over (partition by process_id) as n, row_number() over in_order - 1 as i
        from step_bounds window in_order as (partition by process_id order by start_ns)
    ),
    marked as (
        select *, i < {{warm_up}} or end_ns is null or not is_seen
        or (next_ns is null and {{is_cut}}) or exists (
            from pauses
            where {{is_whole}} and pauses.process_id = bounds.process_id
                and pauses.start_ns < end_ns
                and pauses.start_ns + pauses.duration_ns > bounds.start_ns
        ) as is_aside
        from bounds
    )
    select process_id, span_id, start_ns, end_ns, next_ns, if(is_aside, {WARM_UP},
        (row_number() over (partition by process_id, is_aside order by start_ns) - 1)
        * least(count(*) over kept, {BLOCKS}) // count(*) over kept) as block
    from marked window kept as (partition by process_id, is_aside)"""
STEP_SUMS = """
    with judged as (
        select *, exists (
            from ({disturbances}) as held
            where held.process_id = chosen.process_id and from_ns < end_ns and to_ns > start_ns
        ) as is_held
        from ({steps}) as chosen where block >= 0
    )
    select block, count(*) as steps, count(next_ns) filter (not is_held) as periods,
        coalesce(sum(next_ns - start_ns) filter (not is_held), 0)::double as time_ns
    from judged group by block"""
_SHAPE = "name_key, grid_x, grid_y, grid_z, block_x, block_y, block_z, dynamic_shared_bytes, test"
# A kernel belongs to the step that launched it, which may have ended before it runs.
IN_STEPS = f"""
    with chosen as materialized ({{steps}}),
    {_LAUNCHED}
    select launched.*, null::varchar as test, case
        when launched.process_id not in (select process_id from chosen) then {OUTSIDE}
        when next_ns is null and launch_ns > end_ns then {OUTSIDE}
        else coalesce(block, {WARM_UP}) end as block
    from launched asof left join chosen
        on launched.process_id = chosen.process_id and launch_ns >= chosen.start_ns"""
_DEALT = f"if(i < {{warm_up}}, {WARM_UP}, (i - {{warm_up}}) * least(n - {{warm_up}}, {BLOCKS})"
_DEALT += " // (n - {warm_up}))"
# A thread's own span does not lead to a test.
TESTS_SPAN = "if(span_id in (select span_id from tests), span_id, part_id)"
IN_ORDER = f"""
    with recursive {TESTED}
    select *, if(time_ns is null, {WARM_UP}, {_DEALT}) as block
    from (
        select *, row_number() over (alike order by start_ns, kernel_id) - 1 as i,
            count(*) over alike as n
        from (
            select * replace ({{tests_span}} as span_id) from ({{work}})
        ) left join tests using (span_id)
        -- What no test can be found for may still be of one that is left out.
        where not coalesce(is_unwanted, len($1::varchar[]) > 0)
        window alike as (partition by {_SHAPE}, process_id, time_ns is null)
    )"""
SHAPE_IN_WORDS = """concat_ws(', ',
    'grid ' || nullif(concat_ws('×', grid_x, grid_y, grid_z), ''),
    'block ' || nullif(concat_ws('×', block_x, block_y, block_z), ''),
    nullif(dynamic_shared_bytes, 0) || ' B shared', 'in ' || test)"""
CELLS = f"""
    with cells as (
        select {_SHAPE}, block, floor(ln(greatest(time_ns, 1)) / ln({BIN_RATIO}))::bigint as bin,
            coalesce(process_id::bigint * 1024 + coalesce(device, 0), 0) as rank,
            bool_or(timing in ('host', 'events')) as on_host,
            min(start_ns) as first_ns, count(*) as launches, count(time_ns) as timed,
            coalesce(sum(time_ns), 0) as time_ns
        from ({{placed}}) group by all
    )
    select coalesce(name, '') as name, coalesce(short_name, name, '') as short_name,
        {SHAPE_IN_WORDS} as launch,
        coalesce(bool_or(on_host), false) as is_host_timed,
        list([block, bin, rank, launches, timed, time_ns]::double[]) as cells
    from cells join (
        select hash(name) as name_key, name, min(short_name) as short_name
        from kernels group by name
    ) as names using (name_key)
    group by {_SHAPE}, name, short_name order by min(first_ns), 1, 3"""
TOTALS = """
    with sums as (
        select name, sum(coalesce(count, 1)) as n, min(total_id) as first,
            sum(coalesce(total_ns, count::hugeint * mean_ns)) as ns
        from totals where kind = 'kernel' group by name
    )
    select coalesce(name, '') as name, coalesce(name, '') as short_name, '' as launch,
        false as is_host_timed,
        [[0, 0, 0, n, if(ns is null, 0, n), coalesce(ns, 0)]::double[]] as cells
    from sums order by first"""
# A span's time is its own or that of its GPU work, whichever is longer. The wait behind earlier
# work is no part of it, or taking out a sync would slow every span. With steps, what precedes the
# first is warm-up too.
SPANS = f"""
    with recursive {TESTED},
    own as (
        select span_id, count(*) filter (is_ignored is not true) as launches,
            min(start_ns) as from_ns, max(start_ns + time_ns) as end_ns,
            sum(time_ns) filter (is_waiting is not true) as gpu_ns,
            sum(time_ns) filter (is_excused) as excused_ns,
            count(time_ns) < count(*) as is_untimed
        from (
            select *, name_key in (select hash(unnest($2::varchar[]))) as is_ignored,
                name_key in (select hash(unnest($3::varchar[]))) as is_excused,
                name_key in (select hash(unnest($4::varchar[]))) as is_waiting
            from ({{work}})
        )
        group by span_id
        union all
        select span_id, 0, min(start_ns), max(start_ns + duration_ns), 0, 0, false
        from copies where copy_timing is distinct from 'simulated' group by span_id
    ),
    around as (
        select span_id as inner_id, span_id, parent_id from spans semi join own using (span_id)
        union
        select inner_id, spans.span_id, spans.parent_id
        from around join spans on spans.span_id = around.parent_id
    ),
    inclusive as (
        select around.span_id, sum(launches) as launches, sum(gpu_ns) as gpu_ns,
            sum(excused_ns) as excused_ns,
            max(end_ns) - min(from_ns) as extent_ns, bool_or(is_untimed) as is_untimed
        from around join own on own.span_id = inner_id group by 1
    ),
    firsts as ({{firsts}}),
    whole as (
        select regexp_replace(coalesce(name, ''), '#[0-9]+$', '') as bare, process_id, start_ns,
            if(span_id in ({{step_spans}}), regexp_replace(bare, '[0-9]+', 'N', 'g'), bare)
                as title,
            parent_id is null or {_IS_TEST} as is_outermost, first_ns is not null as has_steps,
            greatest(duration_ns, extent_ns) as time_ns, gpu_ns, launches, excused_ns, test
        from spans left join inclusive using (span_id) left join firsts using (process_id)
        left join tests using (span_id)
        where state = 'ended' and coalesce(source, '') not in ('operator', 'function')
            and ({_IS_TEST} or is_unwanted is not true and not {_OF_PYTEST})
            and coalesce(start_ns >= first_ns, true) and is_untimed is not true
            and (coalesce(gpu_seen, 'full') = 'full'
                or gpu_seen = 'partial' and process_id not in (select process_id from steering))
            and not exists (
                from ({{disturbances}}) as held
                where held.process_id = spans.process_id
                    and from_ns < start_ns + duration_ns and to_ns > start_ns
            )
    ),
    placed as (
        select *, {_DEALT} as block
        from (
            select *, row_number() over (alike order by test, start_ns) - 1 as i,
                count(*) over alike as n
            from whole window alike as (partition by title, if(test is null, process_id, null))
        )
    ),
    cells as (
        select title, bool_or(is_outermost) as is_outermost, min(start_ns) as first_ns,
            [block, count(*), sum(time_ns), coalesce(sum(gpu_ns), 0), coalesce(sum(launches), 0),
                coalesce(sum(excused_ns), 0)]::double[] as cell
        from placed where block >= 0 group by title, block
    )
    select title, bool_or(is_outermost) as is_outermost, list(cell) as cells
    from cells group by title order by min(first_ns), title"""
