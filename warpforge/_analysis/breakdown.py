"""The longest kernels and operators, each with what is known about it.

A query gives a bounded number of rows, whose field `of` says how many there are in all.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from warpforge._analysis.explanation import SAMPLED_KERNELS
from warpforge._store.thinning import kernel_rows, thinned
from warpforge._store.trace import Trace

Row = dict[str, Any]
_MOST_ROWS = 1000
# Joining kernels to their operators takes nearly 1 GB for each million.
_MOST_KERNELS = 400_000

_KERNELS = """
with named as (
    select name, short_name, backend = 'cpu' as is_cpu, count(*) as count,
        count(*) filter (is_counted) as counted,
        count(duration_ns) filter (not is_counted) as timed,
        sum(duration_ns) filter (not is_counted) as total_ns,
        min(duration_ns) filter (not is_counted) as min_ns,
        max(duration_ns) filter (not is_counted) as max_ns,
        sum(duration_ns) filter (is_counted) as serialized_ns
    from (
        select *, kernel_id in (select kernel_id from counted_launches) as is_counted from kernels
        where timing is distinct from 'simulated'
    )
    group by all
),
shortened as (
    select short_name, is_cpu, sum(count)::bigint as count, sum(counted)::bigint as counted,
        sum(total_ns)::bigint as total_ns, (sum(total_ns) / sum(timed))::bigint as mean_ns,
        min(min_ns) as min_ns, max(max_ns) as max_ns,
        (sum(serialized_ns) / sum(counted))::bigint as serialized_mean_ns,
        arg_max(left(name, 500), coalesce(total_ns, 0)) as full_name,
        arg_max(hash(name), coalesce(total_ns, 0)) as name_hash
    from named
    group by all
)
select left(short_name, 500) as name, * exclude (short_name),
    total_ns / nullif(sum(total_ns) over (partition by is_cpu), 0) as share, count(*) over () as of
from shortened
order by coalesce(total_ns, counted * serialized_mean_ns) desc nulls last, name"""
_ATTRIBUTED = """
select left(short_name, 500) as kernel, left(coalesce(call, operators.name), 500) as operator,
    left(module, 500) as module, right(file, 500) as file, line, left(code, 500) as code, phase,
    count(*) as count,
    sum(duration_ns) filter (kernel_id not in (select kernel_id from counted_launches))::bigint
        as total_ns
from kernels join kernel_operators as operators using (kernel_id)
where operator_span_id is not null and timing is distinct from 'simulated'
group by all"""
_ORIGINS = f"""
select kernel, operator, module, file, line, code, count(*) over (partition by kernel) as origins,
    sum(total_ns) over (partition by kernel) as kernel_ns
from (
    select kernel, operator, module, file, line, code, sum(total_ns) as total_ns
    from ({_ATTRIBUTED}) group by all
)
qualify row_number() over (
    partition by kernel order by total_ns desc nulls last, operator, module, file, line
) = 1
order by kernel_ns desc nulls last, kernel"""
_OPERATORS = f"""
select *, count(*) over () as of,
    total_ns / nullif((select sum(duration_ns) from gpu_work where kind = 'kernel'), 0) as share
from (
    select operator, module, file, line, code, phase, sum(count)::bigint as count,
        sum(total_ns)::bigint as total_ns
    from ({_ATTRIBUTED}) group by all
)
order by total_ns desc nulls last, operator, module, file, line, phase"""
_HAS_OPERATORS = "select 1 from spans where source = 'operator' limit 1"


def _first(trace: Trace, query: str, most: int = _MOST_ROWS) -> list[Row]:
    return list(trace.sql(f"{query} limit {most}").to_pylist())


def has_operators(trace: Trace) -> bool:
    return bool(trace.sql(_HAS_OPERATORS).num_rows)


@contextlib.contextmanager
def operator_sample(trace: Trace, *, exact: bool) -> Iterator[Trace]:
    """Where to ask about operators: the trace itself, or stretches of a long one."""
    is_long = not exact and sum(kernel_rows(trace).values()) > _MOST_KERNELS
    if is_long and has_operators(trace) and (sample := thinned(trace, SAMPLED_KERNELS)):
        with sample:
            yield sample
    else:
        yield trace


def kernels(trace: Trace, sample: Trace) -> list[Row]:
    """By short name. `operator`, `module`, `file`, `line` and `code` are of the place that most of
    its time in `sample` came from, and `origins` counts such places."""
    origins = _first(sample, _ORIGINS, 2 * _MOST_ROWS) if has_operators(sample) else []
    by_kernel = {row["kernel"]: row for row in origins}
    unknown = dict.fromkeys(("operator", "module", "file", "line", "code", "origins"))
    rows = _first(trace, _KERNELS)
    found = trace.sql("select hash(name) as name_hash, class from kernel_classes").to_pylist()
    classes = {row["name_hash"]: row["class"] for row in found}
    return [
        row | by_kernel.get(row["name"], unknown) | {"class": classes.get(row["name_hash"])}
        for row in rows
    ]


def operators(trace: Trace) -> list[Row]:
    """Kernel time by operator, module, source line and phase."""
    return _first(trace, _OPERATORS) if has_operators(trace) else []
