"""Where the time of a trace went, how its run ended, and what it lacks."""

import dataclasses
from typing import Any

from warpforge import _threads
from warpforge._analysis import vortex
from warpforge._analysis.coverage_words import no_window
from warpforge._analysis.estimates import coverage, estimates
from warpforge._analysis.explanation import explain
from warpforge._analysis.monitoring import device_figures
from warpforge._analysis.salt.groups import refusals
from warpforge._analysis.span_sums import span_totals
from warpforge._analysis.sweep import swept
from warpforge._store import clocks
from warpforge._store.part_reading import by_process
from warpforge._store.short_names import short_name
from warpforge._store.trace import Trace

Summary = dict[str, Any]

_DEVICE = ["device", "name", "backend", "host", "duration_ns", "busy_ns", "idle_ns"]
_DEVICE += ["replay_ns", "paused_ns"]
_SPLIT = ("device", "duration_ns", "compute_ns", "communication_ns", "copy_ns", "idle_ns")
_QUERIES = {
    "processes": """
        select process_id, role, command, host, pid, rank, duration_ns, ending, exit_code, signal
        from processes order by process_id""",
    "kernels": """
        select short_name as name, backend, count(*) as count,
            sum(duration_ns) filter (not is_counted)::bigint as total_ns,
            avg(duration_ns) filter (not is_counted)::bigint as mean_ns,
            count(*) filter (is_counted) as counted,
            avg(duration_ns) filter (is_counted)::bigint as serialized_mean_ns,
            coalesce(timing = 'simulated', false) as is_simulated
        from (
            select * replace (if(timing = 'simulated', null, duration_ns) as duration_ns),
                kernel_id in (select kernel_id from counted_launches) as is_counted
            from kernels
        )
        group by all
        order by coalesce(total_ns, counted * serialized_mean_ns) desc nulls last, name""",
    "copies": """
        select direction, count(*) as count, sum(size_bytes)::bigint as size_bytes,
            sum(duration_ns) filter (copy_timing is distinct from 'simulated')::bigint as total_ns,
            coalesce(sum(size_bytes) filter ('pageable' in (source_memory, destination_memory)), 0)
                ::bigint as pageable_bytes
        from copies group by all order by total_ns desc nulls last, direction""",
    "losses": """
        select reason, sum(amount)::bigint as count, bool_or(unknown) as more_unknown,
            sum(times)::bigint as occasions, min(detail) as detail,
            list({'detail': detail, 'count': amount} order by amount desc nulls last, detail)
                as details
        from (
            select reason, detail, sum(count)::bigint as amount, bool_or(count is null) as unknown,
                count(*) as times
            from losses group by all
        )
        group by all order by reason""",
    "pauses": """
        select process_id, count(*) as count, sum(duration_ns)::bigint as paused_ns
        from observation where state = 'paused' group by all order by process_id""",
    "imports": """
        select format, time_origin, count(distinct file) as files
        from imports group by all order by all""",
    "totals": """
        select kind, name, sum(count)::bigint as count, sum(total_ns)::bigint as total_ns
        from totals where kind <> 'run' group by all
        order by total_ns desc nulls last, kind, name""",
    "samples": """
        select instruction, sum(samples)::bigint as count from pc_samples
        group by all order by count desc, instruction""",
    "run_counters": """
        select counters.name, value, unit from counters join totals using (total_id)
        where kind = 'run'""",
    "unconfirmed": """
        select process_id, count(*) as count,
            first(coalesce(kernel_name, name) order by launches.start_ns) as oldest,
            first(span_name order by launches.start_ns) as span_name
        from unconfirmed_launches as launches join processes using (process_id)
        where ending <> 'imported' group by all order by process_id""",
    "failed_calls": """
        select name, result, count(*) as count from api_calls
        where state = 'failed' and category <> 'other' and coalesce(name, '') not like 'vortex.%'
        group by all order by min(start_ns)""",
}
# A name has a corrected total only if each of its runs has a known cost. TRACE runs count only
# where there are no others, as they are many times slower and seldom calibrated.
_SALTED = """
    select short_name as name, salt, count(*) as count, sum(raw_ns)::bigint as raw_ns,
        if(count(corrected_ns) = count(raw_ns), sum(corrected_ns), null)::bigint as corrected_ns
    from kernel_times join kernels using (kernel_id)
    where salt <> 'none' and not counted group by 1, 2
    qualify salt = min(salt) over (partition by short_name)"""
_COUNTED = """
    select count(*) as launches, sum(replay_ns)::bigint as replay_ns
    from counted_launches having launches > 0"""
_HAS_KERNEL_COUNTERS = """
    select 1 from counters anti join (from kernels where backend = 'vortex') using (kernel_id)
    where kernel_id is not null limit 1"""
# A run that used no GPU shows its vendor only in what the launcher logged.
_IS_AMD = """
    select 1 from devices where backend = 'amd' union all
    select 1 from logs where source = 'collector' and message like 'running under %rocprofv3%'"""
_HOT_LINES = "from hot_lines order by samples desc, name, file, line limit 20"


def _why_no_gpu_work(summary: Summary, *, observed: bool, runtime: str) -> str:
    if summary["imports"]:
        return "the imported files list none"
    if summary["vortex"] and not observed:
        return "Vortex was used, but no launch on it ran to its end"
    blocked = ("no_collector", "gpu_unobserved", "cupti_conflict")
    for loss in summary["losses"]:
        if loss["reason"] in blocked:
            return str(loss["detail"])
    if summary["unconfirmed"]:
        return "kernels were launched, but none was seen to finish"
    if words := no_window(summary["coverage"]):
        return words
    if any(row["expired_ns"] for row in summary["coverage"]):
        return "none was launched in the time that was kept"
    if summary["pauses"]:
        return "none was launched while recording was on, and it was paused for part of the run"
    if observed:
        return f"{runtime} was started, but no kernel was launched"
    return (
        f"no process started {runtime}. If one did, it ran without this run's environment "
        "(through ssh, sudo, a container or a server that was already up): record it there"
    )


def _devices(trace: Trace) -> Summary:
    collectives = trace.sql("select name from kernel_classes where class = 'communication'")
    times = swept(trace, set(collectives[0].to_pylist()))
    listed = trace.sql("select device, name, backend, host from devices").to_pylist()
    devices = {key: {"device": key} for key in times} | {row["device"]: row for row in listed}
    rows = [devices[key] | times.get(key, {}) for key in sorted(devices)]
    return {
        "devices": [{column: row.get(column) for column in _DEVICE} for row in rows],
        "time_split": [
            {column: row[column] for column in _SPLIT} for row in rows if row["device"] in times
        ],
    }


def _keep_classes(trace: Trace) -> None:
    """The view reads every kernel's name, and DuckDB cannot foresee how few rows it gives."""
    trace.sql("create schema if not exists kept")
    trace.sql("create table if not exists kept.classes as from kernel_classes")
    trace.sql("create or replace view kernel_classes as from kept.classes")


def summarise(trace: Trace, *, exact: bool = False) -> Summary:
    """Only what JSON can hold. docs/commands.md lists the keys."""
    summary: Summary = {"trace": trace._place, "part": trace._part}
    if len(by_process(trace, "kernels")) > 1:  # Stragglers and clocks will ask for them too.
        _keep_classes(trace)
    trace.sql("from processes limit 0")  # Connects, before several threads would.
    with _threads.pool("summary", 2) as pool:
        devices, totals = pool.submit(_devices, trace), pool.submit(_totals, trace)
        summary |= explain(trace, exact=exact) | devices.result() | totals.result()
    return summary | {"estimates": estimates(trace, summary["devices"])}


def _totals(trace: Trace) -> Summary:
    summary: Summary = {key: trace.sql(query).to_pylist() for key, query in _QUERIES.items()}
    summary["spans"] = span_totals(trace)
    summary["vortex"] = vortex.overview(trace)
    summary["coverage"] = coverage(trace)
    summary["clocks"] = [*map(dataclasses.asdict, clocks.offsets(trace))]
    summary["partial_spans"] = trace.sql("select count(*) from partial_spans")[0][0].as_py()
    if trace._part:  # There they stand for what was not chosen.
        summary["pauses"] = []
    summary["counted"] = next(iter(trace.sql(_COUNTED).to_pylist()), None)
    summary["has_kernel_counters"] = trace.sql(_HAS_KERNEL_COUNTERS).num_rows > 0
    summary["device_samples"] = device_figures(trace)
    summary["hot_lines"] = trace.sql(_HOT_LINES).to_pylist() if summary["samples"] else []
    for row in summary["hot_lines"]:
        row["name"] = row["name"] and short_name(row["name"])
    has_salt = trace._files["operations"] or trace._files["salted_launches"]
    salted = {row.pop("name"): row for row in trace.sql(_SALTED).to_pylist()} if has_salt else {}
    summary["salt_refusals"] = refusals(trace)
    for row in summary["kernels"]:
        row["salted"] = None if row["backend"] == "cpu" else salted.get(row["name"])
    for row in summary["unconfirmed"]:
        row["oldest"] = row["oldest"] and short_name(row["oldest"])
    summary["no_kernels"] = None
    if not summary["kernels"]:
        observed = trace.table("windows").num_rows > 0
        runtime = "HIP" if trace.sql(_IS_AMD).num_rows else "CUDA"
        summary["no_kernels"] = _why_no_gpu_work(summary, observed=observed, runtime=runtime)
    return summary
