"""A trace with only the rows that a window chooses, on which every view works as it is."""

import os
from pathlib import Path

import pyarrow as pa

from warpforge._errors import WarpForgeError
from warpforge._store import parts
from warpforge._store.arrays import arrow_schema
from warpforge._store.trace import Trace
from warpforge._store.window import LATEST_NS, Spans, Window, parse

_WORK = "(from chosen_kernels union all by name from chosen_copies)"
# Besides the chosen spans: those that say where chosen work came from, and all around them.
_SPANS = f"""
with recursive used as (
    select span_id from spans where {{overlaps}} and {{in_spans}}
    union select span_id from {_WORK}
    union select capture_span_id from graph_nodes
),
kept as (
    from used
    union
    select unnest([parent_id, forward_span_id]) from kept join spans using (span_id)
)
from spans semi join kept using (span_id)
"""
# A shared batch also names other requests, which would pass for whole ones.
_OF_ONE_TRACE = """
select * replace (
    if(contains(remote_parent, '{0}'), remote_parent, null) as remote_parent,
    nullif(array_to_string(
        list_filter(string_split(links, ' '), lambda link: contains(link, '{0}')), ' '
    ), '') as links
)
from ({1})
"""
_UNTIMED_STEERING = """
select distinct * replace (null::bigint as start_ns, null::bigint as duration_ns) from steering
"""
# What is left out must not pass for idle time. So the GPU counts as observed from the start of
# each chosen span until it and its work have ended, and only while no other work of it runs.
_WINDOWS = f"""
with outermost as (
    from spans
    where {{in_spans}} and (parent_id is null or parent_id not in (from chosen_ids))
),
stretches as (
    select process_id, start_ns, coalesce(start_ns + duration_ns, {LATEST_NS}) as end_ns,
        'chosen' as layer
    from outermost
    union all
    select work.process_id, coalesce(calls.start_ns, work.start_ns),
        work.start_ns + work.duration_ns, 'chosen'
    from {_WORK} as work left join api_calls as calls using (correlation_id)
    union all
    select process_id, start_ns, start_ns + duration_ns, 'other' from gpu_work
    where not coalesce({{in_spans}}, false)
    union all
    select process_id, start_ns, start_ns + duration_ns, 'other' from pauses
    where process_id not in (select process_id from device_windows)
    union all
    select process_id, start_ns, start_ns + duration_ns, 'other'
    from (select * exclude (process_id) from device_gaps)
    join (select distinct process_id, device from device_windows) using (device)
),
edges as (
    select process_id, layer, unnest([start_ns, end_ns]) as time_ns, unnest([1, -1]) as change
    from stretches where end_ns > start_ns
),
states as (
    select process_id, time_ns,
        sum(sum(if(layer = 'chosen', change, 0))) over so_far > 0
            and sum(sum(if(layer = 'other', change, 0))) over so_far = 0 as is_observed
    from edges group by process_id, time_ns
    window so_far as (partition by process_id order by time_ns)
),
changes as (
    from states
    qualify is_observed is distinct from lag(is_observed) over (
        partition by process_id order by time_ns
    )
)
select time_ns as start_ns,
    lead(time_ns) over (partition by process_id order by time_ns) - time_ns as duration_ns,
    true as closed, null::varchar as observer, process_id
from changes qualify is_observed
"""
_OF_KERNELS = "kernel_id in (select kernel_id from chosen_kernels)"
_QUERIES = {
    "kernels": "from chosen_kernels",
    "copies": "from chosen_copies",
    "api_calls": f"""from api_calls where {{overlaps}} and {{in_spans}}
        or correlation_id in (select correlation_id from {_WORK})""",
    "spans": _SPANS,
    "logs": "from logs where {log_overlaps}",
    "operations": """from operations where {overlaps} and {in_spans}
        or operation_id in (select operation_id from chosen_kernels)""",
    "counters": f"from counters where {_OF_KERNELS} or {{sample_overlaps}}",
    "core_counters": f"from core_counters where {_OF_KERNELS}",
    "runtime_calls": "from runtime_calls where {overlaps} and {in_spans}",
    "salt": f"from salt where {_OF_KERNELS}",
    "salted_launches": f"from salted_launches where {_OF_KERNELS}",
    "pc_samples": f"from pc_samples where {_OF_KERNELS} or kernel_id is null and {{instant}}",
    "totals": "from totals where false",
}


def _overlaps(start: str, duration: str, start_ns: int, end_ns: int) -> str:
    """What was not seen to end is taken to go on."""
    return (
        f"({start} < {end_ns} and ({start} >= {start_ns} "
        f"or coalesce({start} + {duration} > {start_ns}, true)))"
    )


def _conditions(window: Window, start_ns: int, end_ns: int) -> dict[str, str]:
    is_timed = window.start_ns is not None or window.end_ns is not None
    return {
        "overlaps": _overlaps("start_ns", "duration_ns", start_ns, end_ns) if is_timed else "true",
        "in_spans": "true" if window.span_ids is None else "span_id in (from chosen_ids)",
        "log_overlaps": _overlaps("time_ns", "coalesce(duration_ns, 0)", start_ns, end_ns),
        "instant": _overlaps("time_ns", "0", start_ns, end_ns),
        "sample_overlaps": _overlaps(
            "sample_start_ns", "coalesce(sample_duration_ns, 0)", start_ns, end_ns
        ),
    }


def _choose(source: Trace, window: Window) -> dict[str, str]:
    """Makes the views that the queries share, and gives the conditions to fill them in with."""
    start_ns, end_ns = window.start_ns or 0, window.end_ns or LATEST_NS
    conditions = _conditions(window, start_ns, end_ns)
    if (ids := window.span_ids) is not None:
        column = pa.Array.from_buffers(pa.int64(), len(ids), [None, pa.py_buffer(ids.data)])
        with source._database.cursor() as cursor:
            cursor.from_arrow(pa.table({"span_id": column})).create("chosen_ids")
    for table in ("kernels", "copies"):
        chosen = "{overlaps} and {in_spans}".format(**conditions)
        source.sql(f"create view chosen_{table} as from {table} where {chosen}")
    if window.span_ids is None:
        return conditions
    # Samples and pauses belong to no span, so they are kept from the first span to the last.
    ends = "select min(start_ns), max(start_ns + duration_ns) from"
    ends += f" (from {_WORK} union all by name from spans semi join chosen_ids using (span_id))"
    first, last = (column[0].as_py() for column in source.sql(ends).columns)
    around = _conditions(window, max(start_ns, first or 0), min(end_ns, last or LATEST_NS))
    return around | {"overlaps": conditions["overlaps"]}


def keep_rows(source: Trace, part: Trace, table: str, query: str) -> None:
    """In parts of one process each, named as in any trace."""
    import pyarrow.compute as pc

    part._files[table] = files = dict[str, str]()
    os.makedirs(os.path.join(part._scratch(), table), exist_ok=True)
    with source._stream(query) as reader:
        for batch in reader:
            for slot in batch["process_id"].unique():
                rows = batch.filter(pc.equal(batch["process_id"], slot))
                content = parts.encode(table, [rows.cast(arrow_schema(table, labelled=True))])
                path = parts.part_path(part._scratch(), table, slot.as_py(), len(files))
                Path(path).write_bytes(content)
                files[path] = parts.digest(content)


def forget_steering(source: Trace, part: Trace) -> None:
    """For a part with windows of its own, which must not be shifted and scaled again.

    It still says which processes were steered, as only their gaps are not the program's own.
    """
    part._files |= {"steering": {}, "window_work": {}}
    if source._files["steering"]:
        keep_rows(source, part, "steering", _UNTIMED_STEERING)


def _in_words(start: str | None, end: str | None, span: Spans, trace_id: str | None) -> str:
    spans = [span] if isinstance(span, str) else span or []
    words = [
        spans and f"span {' or '.join(spans)}",
        trace_id and f"trace {trace_id}",
        start and f"from {start}",
        end and f"up to {end}",
    ]
    return ", ".join(word for word in words if word)


def narrowed(
    whole: Trace, start: str | None, end: str | None, span: Spans, trace_id: str | None
) -> Trace:
    """From the flags as they were typed. It can be used for as long as `whole` is open."""
    window, part = parse(whole, start, end, span, trace_id), whole._twin()
    if window.is_whole:
        return part
    part._part = _in_words(start, end, span, trace_id)
    queries = _QUERIES | ({} if window.span_ids is None else {"windows": _WINDOWS})
    if window.trace_id:
        queries["spans"] = _OF_ONE_TRACE.format(window.trace_id, _SPANS)
    with whole._twin() as source:
        conditions = _choose(source, window)
        for table, query in queries.items():
            if whole._files[table] or table == "windows":
                keep_rows(source, part, table, query.format(**conditions))
    if window.span_ids is not None:
        forget_steering(whole, part)
    if not any(part._files[table] for table in ("kernels", "copies", "api_calls", "spans")):
        part.close()
        raise WarpForgeError(f"{whole._folder.given} has nothing in the part chosen: {part._part}")
    return part
