"""Ties GPU work to tests by when, and by which process, it was launched.

`span_id` would miss a test's threads and subprocesses, which do not inherit its span. But a pytest
process runs one test at a time, so whatever it or its descendants launch meanwhile is that test's.
"""

from typing import Any, NamedTuple

from warpforge._analysis import losses
from warpforge._analysis.quantities import counted
from warpforge._errors import WarpForgeError
from warpforge._pytest_plugin.usage import Usage
from warpforge._store.trace import Trace

# `parts` are the plugin's spans, and `runners` the processes that have some. $1 is the session.
# `work` has no `launch_ns` before $2, so that a test's verdict need not read all earlier work.
_PARTS = """
with marked as materialized (
    select
        span_id, name, process_id, start_ns,
        coalesce(start_ns + duration_ns, 9223372036854775807) as end_ns,
        attributes ->> 'pytest' as part,
        attributes ->> 'session' as session,
        attributes ->> 'children' as children
    from spans
    where source = 'python' and starts_with(attributes, '{"pytest"')
),
parts as (from marked where session = $1),
runners as (
    select
        process_id, pid, any_value(children) as children,
        processes.start_ns as first_ns, processes.start_ns + duration_ns as last_ns
    from parts join processes using (process_id)
    group by all
),
-- `children` is the TRACEPARENT that an xdist worker hands down. Several runners may fit where
-- tests are forked; then it is the youngest that was alive.
owners as (
    select process_id, process_id as runner from runners
    union
    select other.process_id, arg_max(
        runners.process_id, if(other.start_ns between first_ns and last_ns, first_ns, -first_ns)
    )
    from (from processes anti join marked using (process_id)) as other, runners
    where runners.children is null
        or other.traceparent = runners.children
        or other.parent_pid = runners.pid
    group by other.process_id
),
work as (
    select
        runner, process_id, kind, name,
        if(correlation_id is null or span_source = 'unknown', ran.start_ns, calls.start_ns)
            as launch_ns,
        if(is_simulated, null, duration_ns) as duration_ns, is_simulated, cycles
    from (
        select
            'kernel' as kind, short_name as name, process_id, correlation_id, span_source, start_ns,
            if(timing = 'serialized', null, duration_ns) as duration_ns,
            timing is not distinct from 'simulated' as is_simulated, cycles
        from kernels left join (
            select kernel_id, value::bigint as cycles from counters
            where name = 'cycles' and process_id in (select process_id from runtime_calls)
        ) using (kernel_id)
        where backend <> 'cpu'
        union all
        select 'copy', direction, process_id, correlation_id, span_source, start_ns, duration_ns,
            copy_timing is not distinct from 'simulated', null
        from copies
    ) as ran
    join owners using (process_id)
    left join (
        select correlation_id, start_ns from api_calls
        where category in ('launch', 'graph_launch', 'copy') and start_ns >= $2
    ) as calls using (correlation_id)
    where ran.start_ns >= $2 or ran.start_ns is null
),
-- A fixture that a test asks for as it runs takes its stretch out of the test's.
edges as (
    select process_id, span_id, part, start_ns as time_ns, 1 as step from parts
    union all
    select process_id, span_id, part, end_ns, -1 from parts
),
stretches as (
    select
        process_id as runner,
        time_ns as from_ns,
        lead(time_ns) over so_far as to_ns,
        sum(step) filter (part <> 'test') over so_far > 0 as in_fixture,
        if(
            sum(step) filter (part = 'test') over so_far > 0 and in_fixture is not true,
            max(span_id) filter (part = 'test') over so_far,
            null
        ) as test_id
    from edges
    window so_far as (partition by process_id order by time_ns, step desc rows unbounded preceding)
    qualify to_ns is distinct from from_ns
)
"""

_LATEST_SPAN = """
select spans.start_ns, span_id
from spans join processes using (process_id)
where starts_with(attributes, '{"pytest": "test"') and contains(attributes, $1) and pid = $2
order by spans.start_ns desc
limit 1
"""

_LATEST = f"""{_PARTS},
test as (from parts where span_id = $3),
own as materialized (select stretches.* from stretches join test on test_id = span_id),
family as materialized (
    select processes.*, process_id <> runner and ending = 'running' as still_runs
    from owners join processes using (process_id)
    where runner = (select process_id from test)
        and (ending = 'running' or start_ns + duration_ns >= $2)
),
launched as materialized (
    select process_id, category, state, still_runs
    from api_calls as calls
    join family using (process_id)
    join own on calls.start_ns >= from_ns and calls.start_ns < to_ns
    where category in ('launch', 'graph_launch', 'copy') and calls.start_ns >= $2
),
unwatched as (
    select start_ns, start_ns + duration_ns as end_ns
    from pauses semi join family using (process_id)
    union all
    select max(windows.start_ns + duration_ns), any_value(end_ns)
    from windows join test using (process_id)
    having bool_and(closed)
)
select
    (
        select list(totals order by gpu_ns desc nulls last, name)
        from (
            select
                kind, name, count(*) as count, sum(duration_ns)::bigint as gpu_ns,
                count(*) filter (duration_ns is null and not is_simulated) as untimed,
                count(*) filter (is_simulated) as simulated, sum(cycles)::bigint as cycles,
                count(*) - count(cycles) as uncounted
            from work join own on work.runner = own.runner
                and launch_ns >= from_ns and launch_ns < to_ns
            group by all
        ) as totals
    ) as totals,
    (select count(*) from launched where state = 'unconfirmed') as unconfirmed,
    exists (from launched where still_runs and state = 'unconfirmed') as awaited,
    exists (from launched where still_runs) as others_run,
    exists (from windows semi join family using (process_id)) as observed,
    exists (from unwatched join own on start_ns < to_ns and end_ns > from_ns) as paused,
    (
        select list(distinct coalesce(detail, reason)) from losses
        where case
            -- What the starter of the recording met holds for all its processes.
            when reason in ('no_collector', 'cupti_conflict') and process_id = 0 then true
            when process_id not in (select process_id from family) then false
            when reason in ('no_collector', 'cupti_conflict', 'gpu_unobserved') then true
            -- A plain launch shows by itself whether its record came. Other calls do not.
            when reason in ('abrupt_end', 'unfinished_records') then
                process_id in (select process_id from launched where category <> 'launch')
            when reason in (
                'dropped_records', 'dropped_events', 'disk_error',
                'damaged_frame', 'cut_segment', 'missing_segment'
            ) then time_ns is null or time_ns >= $2
        end
    ) as lost,
    (
        select list(distinct coalesce(detail, reason)) from losses
        where reason in ('no_collector', 'cupti_conflict', 'gpu_unobserved')
    ) as unobserved
"""

_SESSION = f"""{_PARTS},
totals as materialized (
    select
        test_id,
        coalesce(in_fixture, false) as in_fixture,
        count(*) filter (kind = 'kernel') as kernels,
        sum(duration_ns)::bigint as gpu_ns,
        sum(cycles)::bigint as cycles
    from work asof left join stretches on work.runner = stretches.runner and launch_ns >= from_ns
    group by all
)
select
    name,
    false as in_fixture,
    coalesce(kernels, 0) as kernels,
    gpu_ns,
    cycles,
    attributes ->> 'outcome' as outcome,
    attributes ->> 'budget' as budget,
    attributes ->> 'verdict' as verdict
from parts
left join totals on test_id = parts.span_id
left join (from logs where source = 'event' and message = 'pytest outcome') using (span_id)
where part = 'test'
union all by name
select in_fixture, kernels, gpu_ns, cycles from totals where test_id is null
order by gpu_ns desc nulls last, cycles desc nulls last, name
"""


class Look(NamedTuple):
    usage: Usage
    observed: bool  # One of the test's processes had its GPU watched.
    others_run: bool  # Another process launched for it, and has not ended.
    awaited: bool  # And some of those launches have no record yet.


def latest_test(trace: Trace, session: str, pid: int) -> Look:
    if not (found := trace.sql(_LATEST_SPAN, [session, pid]).to_pylist()):
        raise WarpForgeError("the test is not in the trace")
    [row] = trace.sql(_LATEST, [session, *found[0].values()]).to_pylist()
    totals, doubts = row["totals"] or [], sorted(row["lost"] or [])
    if totals and all(total["simulated"] == total["count"] for total in totals):
        doubts = [words for words in doubts if words not in (row["unobserved"] or ())]
    if row["unconfirmed"]:
        doubts.append(f"no record came for {counted(row['unconfirmed'], 'launch', 'launches')}")
    if row["paused"]:
        doubts.append("the recording was paused")
    times = [total["gpu_ns"] for total in totals if total["gpu_ns"] is not None]
    kernels = [total for total in totals if total["kind"] == "kernel"]
    on_vortex = sorted((k for k in kernels if k["cycles"] is not None), key=lambda k: -k["cycles"])
    usage = Usage(
        kernels=sum(total["count"] for total in kernels),
        copies=sum(total["count"] for total in totals if total["kind"] == "copy"),
        gpu_ns=sum(times) if times else None,
        untimed=sum(total["untimed"] for total in totals),
        heaviest=[(total["name"], total["count"], total["gpu_ns"]) for total in totals[:5]],
        doubts=doubts,
        simulated=sum(total["simulated"] for total in kernels),
        cycles=sum(total["cycles"] for total in on_vortex) if on_vortex else None,
        uncounted=sum(total["uncounted"] for total in kernels),
        most_cycles=[(total["name"], total["count"], total["cycles"]) for total in on_vortex[:5]],
    )
    return Look(usage, row["observed"], row["others_run"], row["awaited"])


def whole_session(trace: Trace, session: str) -> dict[str, Any]:
    """`rows`, the longest first, have no `name` for work outside the tests."""
    return {
        "rows": trace.sql(_SESSION, [session, 0]).to_pylist(),
        "losses": list(losses.abridged(losses.causes(trace))),
    }
