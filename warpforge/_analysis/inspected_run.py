"""Which name and which launch `inspect` shows."""

import re
from typing import Any

from warpforge._analysis.salt.variants import VARIANTS, traced_twin
from warpforge._errors import WarpForgeError
from warpforge._store.trace import Trace

Row = dict[str, Any]
# Simulated kernels are weighed by their cycles, and come after those that have a time.
_WEIGHED = """(
    select * replace (if(timing = 'simulated', null, duration_ns) as duration_ns)
    from kernels left join (
        select kernel_id, value::bigint as cycles from counters
        where name = 'cycles' and process_id in (select process_id from runtime_calls)
    ) using (kernel_id)
) as kernels"""
_BY_COST = "sum(duration_ns) desc nulls last, sum(cycles) desc nulls last"
_NAMES = f"""
select name, name = $1 or short_name = $1 as exact
from {_WEIGHED}
where contains(lower(name), lower($1)) or short_name = $1
group by all order by {_BY_COST}, name
"""
# Runs with TIMING salt, else with TRACE, else with counters, else with samples, else all. Of those,
# the median of the costliest shape. A counted launch speaks for those of its grid and block, and is
# itself chosen only where there is no other.
_TYPICAL = f"""
with own as ({{own}}),
measured as (
    select kernel_id, if(bool_or(cost is not null or own.salt = 'trace'), 2, 1) as level
    from salt left join own using (kernel_id) group by 1
    union all select distinct kernel_id, 3 from counters
    union all select distinct kernel_id, 4 from pc_samples
),
levels as (select kernel_id, min(level) as level from measured group by 1),
runs as (
    select
        kernel_id, coalesce(kernels.duration_ns, cycles) as duration_ns, variant,
        coalesce(ran_last, true) as ran_last,
        (shape, tier, dtype, variant, grid_x, grid_y, grid_z) as size,
        replayed.kernel_id is not null as counted,
        least(levels.level, min(if(counted, 3, null)) over (
            partition by shape, tier, dtype, grid_x, grid_y, grid_z, block_x, block_y, block_z
        )) as rank
    from {_WEIGHED} left join levels using (kernel_id) left join operations using (operation_id)
    left join counted_launches as replayed using (kernel_id) left join own using (kernel_id)
    where kernels.name = $1
),
ranked as (
    select
        *,
        sum(duration_ns) over (partition by size) as total_ns,
        abs(duration_ns - quantile_disc(duration_ns, 0.5) over (partition by size, counted))
            as distance_ns
    from (from runs qualify rank is not distinct from min(rank) over ())
)
select kernel_id, rank as level, variant is not null as is_own from ranked
order by ran_last desc, total_ns desc, counted, distance_ns, kernel_id limit 1
"""
_OWN = f"""
select launches.kernel_id, salt, (process_id, variant) as variant, ran_last
from salted_launches as launches join ({VARIANTS}) using (process_id, variant, salt)"""
_NO_OWN = "select kernel_id, salt, variant, true as ran_last from salted_launches"
_MOST_SAMPLED = "select name from hot_lines group by 1 order by sum(samples) desc, 1 limit 1"
_COSTLIEST = f"""
select name from {_WEIGHED} where name is not null group by 1
order by bool_or(kernel_id in (select kernel_id from salt where block = 0)) desc,
    {_BY_COST}, 1
limit 1
"""


def matching(trace: Trace, wanted: str) -> list[Row]:
    return list(trace.sql(_NAMES, [wanted]).to_pylist())


def default_name(trace: Trace) -> str | None:
    """What has the most PC samples; or else the most time, of salted kernels if there are any."""
    if not (first := trace.sql(_MOST_SAMPLED) or trace.sql(_COSTLIEST)):
        raise WarpForgeError(
            "this trace has no named kernel and no PC samples: `warpforge summary` says what it has"
        )
    name: str | None = first[0][0].as_py()
    return name


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(repr(name[:120]) for name in names[:5]) + more


def name_of(trace: Trace, wanted: str) -> tuple[str, list[str]]:
    """The name that was meant, and others that match as well. The most time decides."""
    matches = matching(trace, wanted) if wanted else []
    if not matches:
        query = f"select short_name from {_WEIGHED} group by 1 order by {_BY_COST}, 1"
        known = [row["short_name"] for row in trace.sql(query).to_pylist() if row["short_name"]]
        hint = f"by time, there are {_listed(known)}" if known else "this trace has no kernels"
        if not known and trace.sql("select 1 from totals limit 1"):
            hint += ", only totals: query `totals`, `counters` and `metrics`"
        elif not known and trace.sql("select 1 from pc_samples limit 1"):
            hint += (
                ": leave KERNEL out to see its `pc_samples`, or import its kernel trace with them"
            )
        raise WarpForgeError(f"{wanted!r} is not a kernel's name, part of one or id: {hint}")
    names = [row["name"] for row in matches if row["exact"]] or [row["name"] for row in matches]
    return names[0], names[1:]


def launch_id(trace: Trace, wanted: str) -> int | None:
    is_number = re.fullmatch(r"[0-9]{1,18}", wanted)
    if is_number and trace.sql("select 1 from kernels where kernel_id = ?", [int(wanted)]):
        return int(wanted)
    return None


def typical_run(trace: Trace, name: str) -> tuple[int, int | None]:
    """The run to show, and the run whose sites to show.

    TRACE salt bends times, so those come from a TIMING run where there is one.
    """
    query = _TYPICAL.format(own=_OWN if trace._files["salted_launches"] else _NO_OWN)
    [run] = trace.sql(query, [name]).to_pylist()
    if run["level"] != 1:
        return run["kernel_id"], run["kernel_id"]
    return run["kernel_id"], traced_twin(trace, run["kernel_id"], is_own=run["is_own"])
