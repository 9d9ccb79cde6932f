"""A trace's launches, grouped in SQL by kernel and shape, so Python sees few rows."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warpforge._schema.metrics import LOADS
from warpforge._store.trace import Trace

Row = dict[str, Any]

# A call's work goes to its longest kernel, and is done in the time of all its kernels. A total
# stands in for launches that were not imported. TRACE salt leaves a program's own launch no time.
_RUNS = f"""
with calls as (
    select
        arg_max(kernel_id, (coalesce(kernels.duration_ns, 0), -kernel_id)) as kernel_id,
        any_value({{
            name: operations.name, sizes: shape || if(dtype = 'float32', '', ' ' || dtype),
            "precision": case dtype
                when 'bfloat16' then 'matrix_bf16' when 'float16' then 'matrix_fp16' else 'fp32'
            end,
            flops: flops, moved_bytes: moved_bytes, is_traced: salt = 'trace'
        }}) as call,
        if(bool_and(kernels.duration_ns is not null), sum(kernels.duration_ns), null) as call_ns
    from kernels join operations using (operation_id)
    where error is null
    group by operation_id
    /* operators */
),
runs as not materialized (
    select
        kernel_id, null::bigint as total_id, name, short_name, backend, device,
        grid_x, grid_y, grid_z, block_x, block_y, block_z, call, timing,
        1 as launches, if(timing = 'simulated', null, duration_ns) as total_ns,
        if(
            timing = 'simulated'
            or kernel_id in (select kernel_id from salted_launches where salt = 'trace'),
            null,
            coalesce(call_ns, duration_ns)
        )::double as each_ns
    from kernels left join calls using (kernel_id)
    union all by name
    select
        total_id, name, device, 'total' as timing, greatest(count, 1) as launches, total_ns,
        total_ns / greatest(count, 1) as each_ns
    from totals
    where kind in ('kernel', 'range') and not exists (from kernels)
),
counted as (
    select * exclude (kernel_id, total_id), coalesce(kernel_id, -total_id) as run_id
    from evaluated.readings where coalesce(flops, dram_bytes, {", ".join(LOADS)}) is not null
)
"""
# Planning this takes longer than the rest, so it is left out where a trace has no operators.
_OPERATORS = """
    union all
    select
        kernel_id,
        {
            name: work.name, sizes: array_to_string(sizes, 'x'), "precision": work."precision",
            flops: work.flops, moved_bytes: work.moved_bytes, is_traced: false
        },
        gpu_ns
    from operator_work as work
    join (
        select span_id as operator_span_id, sizes
        from spans join operator_costs using (name, attributes)
    ) using (operator_span_id)
    anti join (from kernels where operation_id is not null) using (kernel_id)
"""
_HAS_OPERATORS = "select 1 from spans where source = 'operator' limit 1"
_SHAPED = "select name from kernel_classes where class in ('gemm', 'convolution', 'attention')"
_HAS_TORCH = (
    "select 1 from spans anti join imports using (process_id) where source = 'operator' limit 1"
)
_KEY = "name, short_name, backend, device, grid_x, grid_y, grid_z, block_x, block_y, block_z, call"
# Times are kept as a histogram, with steps of 2%.
_UNCOUNTED = f"""{_RUNS},
steps as (
    select
        {_KEY}, timing, round(50 * ln(greatest(each_ns, 1))) + 0 * each_ns as step,
        sum(launches)::bigint as launches, sum(total_ns)::double as total_ns,
        nullif(avg(each_ns), 0) as each_ns
    from runs anti join counted on coalesce(kernel_id, -total_id) = run_id
    group by all
)
select {_KEY}, list(struct_pack(each_ns, launches, total_ns, timing) order by step) as times
from steps group by all
"""
# Launches are of one size if their FLOPs are within a fifth of each other's, or so, and their bytes
# within a factor of two: a cache changes those. The added amounts keep small kernels from being
# split by noise. A size is shown by one real launch, that of median time, and not by an average.
_COUNTED = f"""{_RUNS},
sized as (
    select
        *,
        ln(flops / launches + 1e6) as log_flops,
        ln(dram_bytes / launches + 4e6) as log_bytes,
        round((log_flops - quantile_disc(log_flops, 0.5) over alike) / ln(1.5)) as flops_step,
        round((log_bytes - quantile_disc(log_bytes, 0.5) over alike) / ln(4)) as bytes_step
    from runs join counted on coalesce(kernel_id, -total_id) = run_id
    window alike as (partition by {_KEY})
),
ranked as (
    select
        *,
        row_number() over (size order by each_ns, run_id) as place,
        count(each_ns) over size as timed,
        (sum(launches) over size)::bigint as all_launches,
        (sum(total_ns) over size)::double as all_ns
    from sized
    window size as (partition by {_KEY}, flops_step, bytes_step)
)
from ranked where place = greatest(1, (timed + 1) // 2) order by run_id
"""


# AMD's bytes are not all DRAM's, and some of its formulas approximate them to fit one pass.
_HAS_AMD = "from devices where backend = 'amd' limit 1"
_BYTE_NOTES = """
select distinct device, note
from metrics semi join (from devices where backend = 'amd') using (device)
where metric = 'dram_bytes' and len(counters) > 0 and note is not null order by all
"""


class Times(NamedTuple):
    """Launches that were not counted, and took about as long as each other."""

    each_ns: float | None
    launches: int
    total_ns: float | None
    timing: str | None


@dataclass
class Group:
    """The launches of one kernel and shape."""

    key: Row = field(default_factory=dict)
    uncounted: list[Times] = field(default_factory=list)  # The shortest first.
    counted: list[Row] = field(default_factory=list)  # One launch of each size of problem.


def byte_notes(trace: Trace) -> dict[int, str]:
    """By device: what its counted DRAM bytes include, and how far they are exact."""
    notes = defaultdict[int, list[str]](list)
    for row in trace.sql(_BYTE_NOTES).to_pylist() if trace.sql(_HAS_AMD) else ():
        notes[row["device"]] += re.split(r"(?<=\.) ", row["note"])
    return {device: " ".join(dict.fromkeys(sentences)) for device, sentences in notes.items()}


def groups(trace: Trace) -> list[Group]:
    trace.sql("from metrics limit 0")  # It is for this view that `evaluated` is made.
    operators = _OPERATORS if trace.sql(_HAS_OPERATORS) else ""
    shaped = () if trace.sql(_HAS_TORCH) else set(trace.sql(_SHAPED)["name"].to_pylist())
    found = defaultdict[str, Group](Group)

    def group_of(row: Row) -> Group:
        key = {column: row[column] for column in _KEY.split(", ")}
        group = found[repr(key)]
        group.key = key | {"lacks_shape": key["call"] is None and key["name"] in shaped}
        return group

    def rows(query: str) -> list[Row]:
        return list(trace.sql(query.replace("/* operators */", operators)).to_pylist())

    for row in rows(_UNCOUNTED):
        group_of(row).uncounted = [Times(**times) for times in row["times"]]
    for row in rows(_COUNTED) if trace.sql("from counters limit 1") else ():
        group_of(row).counted.append(row)
    return list(found.values())
