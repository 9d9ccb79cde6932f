"""What a trace says of Vortex: cycles by kernel, span and core, and how the device was built."""

from typing import Any

from warpforge._analysis.quantities import counted, size
from warpforge._store.trace import Trace

Row = dict[str, Any]

STALLS = {
    "idle_share": "no warp ready",
    "scoreboard_stall_share": "scoreboard",
    "ibuffer_stall_share": "full buffer",
    "operand_stall_share": "operands",
}
CACHES = {
    "icache_hit_rate": "instruction",
    "dcache_hit_rate": "L1",
    "l2_hit_rate": "L2",
    "l3_hit_rate": "L3",
}
_RATIOS = ", ".join(["ipc", *STALLS, "cycles_per_load", *CACHES])
_QUERIES = {
    "devices": "from vortex_devices order by device",
    "kernels": "from vortex_kernels order by cycles desc nulls last, name, device",
    "spans": """
        select name, count(*) as spans, sum(launches)::bigint as launches,
            sum(cycles)::bigint as cycles
        from vortex_spans group by name order by cycles desc nulls last, name""",
    "failures": """
        select action, kernel_name, result, count(*) as count, arg_min(message, start_ns) as message
        from runtime_calls where result <> 0 group by all order by min(start_ns)""",
}
_ALLOCATIONS = """
    select count(*) as count, coalesce(sum(size_bytes), 0)::bigint as size_bytes,
        count(*) - count(freed_ns) as not_freed
    from vortex_allocations"""
_LAUNCH = f"select cycles, instructions, wall_ns, {_RATIOS} from vortex_launches"
_RUNS = """
    select count(*) as count, min(cycles) as min_cycles, max(cycles) as max_cycles
    from vortex_launches where name is not distinct from ?"""
# The launches of a name and shape may count different groups.
_OTHER_GROUP = """
    select other.kernel_id from vortex_launches as other, vortex_launches as own
    where own.kernel_id = ? and (other.name, other.device, other.cycles, other.instructions)
            = (own.name, own.device, own.cycles, own.instructions)
        and (own.idle_share is null and other.idle_share is not null
            or own.icache_reads is null and other.icache_reads is not null)
    order by 1 limit 1"""
_WHOLE = """
    select count(*) as launches, sum(cycles)::bigint as total,
        quantile_disc(cycles, 0.5) as median, max(cycles) as longest,
        sum(instructions)::bigint as instructions,
        sum(instructions) / nullif(sum(cycles), 0) as ipc,
        sum(scheduler_idle) / sum(core_cycles) filter (scheduler_idle is not null) as idle_share,
        sum(scoreboard_stalls) / sum(core_cycles) filter (scoreboard_stalls is not null)
            as scoreboard_stall_share,
        (sum(wall_ns) filter (timing = 'simulated'))::bigint as simulator_ns
    from vortex_launches"""
_SPAN = """
    select quantile_disc(cycles, 0.5) from vortex_spans
    where state = 'ended' and $1 in (name, regexp_replace(name, '#[0-9]+$', ''))"""


def _rows(trace: Trace, query: str, *parameters: object) -> list[Row]:
    return list(trace.sql(query, parameters or None).to_pylist())


def is_used(trace: Trace) -> bool:
    """Quick where it is not."""
    if trace._files["runtime_calls"] or trace._files["core_counters"]:
        return True
    return bool(trace.sql("from devices where backend = 'vortex' limit 1").num_rows)


def is_cut(trace: Trace) -> bool:
    """By a ring or a dump. Sampling and pauses from outside leave Vortex's work whole."""
    return bool(trace.sql("from steering where mode = 'expired' limit 1").num_rows)


def configuration(device: Row) -> str:
    """Of a row of `vortex_devices`."""
    shape = [
        counted(device[key], noun)
        for key, noun in (("cores", "core"), ("warps_per_core", "warp"), ("warp_size", "thread"))
        if device[key]
    ]
    parts = (device["parts"] or "").split()
    words = [" × ".join(shape), device["architecture"]]
    words += (part.upper() for part in ("l2", "l3") if part in parts)
    words += ["no L1"] * ("dcache" not in parts)
    words += [f"{size(device['shared_bytes'])} local memory"] * bool(device["shared_bytes"])
    return ", ".join(filter(None, words))


def overview(trace: Trace) -> Row | None:
    """For a summary. None if Vortex was not used."""
    if not is_used(trace):
        return None
    found: Row = {key: _rows(trace, query) for key, query in _QUERIES.items()}
    return found | {"allocations": _rows(trace, _ALLOCATIONS)[0], "is_cut": is_cut(trace)}


def whole_run(trace: Trace, span: str | None) -> Row | None:
    """For a comparison. None if no kernel ran on Vortex."""
    if not is_used(trace) or not (whole := _rows(trace, _WHOLE)[0])["launches"]:
        return None
    devices = _rows(trace, "from vortex_devices semi join kernels using (device) order by device")
    return whole | {
        "configuration": "; ".join(map(configuration, devices)) or None,
        "is_cut": is_cut(trace),
        "span": trace.sql(_SPAN, [span])[0][0].as_py() if span else None,
    }


def _counted(trace: Trace, kernel_id: int) -> list[Row]:
    """The launch, and then each core."""
    ours = f"where kernel_id = {kernel_id:d}"
    cores = f"select core, cycles, instructions, {_RATIOS} from vortex_cores {ours} order by core"
    return _rows(trace, f"{_LAUNCH} {ours}") + _rows(trace, cores)


def launch(trace: Trace, kernel: Row) -> Row | None:
    """For `inspect`. What it did not count comes from a launch of equal cycles that did."""
    if kernel["backend"] != "vortex":
        return None
    rows = _counted(trace, kernel["kernel_id"])
    twins = [row["kernel_id"] for row in _rows(trace, _OTHER_GROUP, kernel["kernel_id"])]
    for twin in twins:
        for row, other in zip(rows, _counted(trace, twin), strict=False):
            row |= {key: value for key, value in other.items() if row[key] is None}
    query = "from vortex_devices where device = (select device from kernels where kernel_id = ?)"
    return rows[0] | {
        "cores": rows[1:],
        "runs": _rows(trace, _RUNS, kernel["name"])[0],
        "completed_from": next(iter(twins), None),
        "device": next(iter(_rows(trace, query, kernel["kernel_id"])), None),
    }
