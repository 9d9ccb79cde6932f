"""The figures of one run that can be set beside another's."""

import signal
from typing import Any

from warpforge._analysis import vortex
from warpforge._analysis.estimates import coverage, is_sampled
from warpforge._analysis.losses import causes
from warpforge._store.trace import Trace

Measures = dict[str, Any]
Row = dict[str, Any]

CLASSES = ("gemm", "attention", "convolution", "elementwise", "communication", "other")
SOURCES = ("gpu", "totals", "simulated", "cpu")
_SUMMED_METRICS = ("flops", "dram_bytes", "energy")
_SPAN_COUNTS = ("count", "failed", "open", "disturbed")

# CPU kernels count only in a run that has no others, and totals only in one with no launches.
# Counted launches give their times only in a run that has no others.
_LAUNCHES = """
    select name, kernels.device, kernels.process_id, timing, start_ns, 1 as count,
        {has_uncounted} and replayed.kernel_id is not null as left_out,
        if(left_out or timing = 'simulated', null, duration_ns) as total_ns
    from kernels left join counted_launches as replayed using (kernel_id)
    where (backend is not distinct from 'cpu') = {on_cpu}
        and (timing is not distinct from 'simulated') = {is_simulated}"""
_TOTALS = """
    select name, device, process_id, 'totals' as timing, null::bigint as start_ns, count,
        coalesce(total_ns, count::hugeint * mean_ns) as total_ns, false as left_out
    from totals where kind = 'kernel'"""
_WHAT_THERE_IS = """
    select
        (select count(*) from kernels
         where backend is distinct from 'cpu' and timing is distinct from 'simulated') as gpu,
        (select count(*) from kernels where timing = 'simulated') as simulated,
        (select count(*) from counted_launches) as counted,
        (select max(paused_ns + expired_ns) from coverage) as paused_ns,
        (select count(*) from totals where kind = 'kernel') as totals,
        (select count(*) from kernels where backend = 'cpu') as cpu,
        (select max(total_ns) from totals where kind = 'run') as run_ns"""
_KERNELS = """
    select
        if(count(count) = count(*), sum(count), null) as count,
        count(distinct name) as names,
        count(*) filter (total_ns is null and not left_out and timing is distinct from 'simulated')
            as untimed,
        count(*) filter (left_out) as left_out,
        count(total_ns) filter (start_ns is null) as unplaced,
        sum(total_ns) as total_ns,
        quantile_cont(total_ns::double, [0.5, 0.95, 0.99]) as quantiles,
        max(total_ns) as max_ns,
        list(distinct coalesce(timing, 'unknown')) filter (not left_out) as timings,
        list(distinct device) as devices,
        list(distinct process_id) as processes
    from work"""
_CLASSES = """
    select coalesce(class, 'other') as class,
        if(count(count) = count(*), sum(count), null) as count, sum(total_ns) as total_ns
    from work left join kernel_classes using (name) group by 1"""
_COPIES = """
    select direction, count(*) as count, sum(duration_ns) as total_ns,
        if(count(size_bytes) = count(*), sum(size_bytes), null) as size_bytes,
        1e9 * sum(size_bytes) filter (duration_ns > 0)
            / sum(duration_ns) filter (duration_ns > 0 and size_bytes is not null) as bytes_per_s
    from (
        select * replace (if(copy_timing = 'simulated', null, duration_ns) as duration_ns)
        from copies
    )
    group by 1 order by 1"""
# PyTorch numbers its steps in their names, as in ProfilerStep#12. A span that a replay held up is
# too slow, and one that a pause cut lacks GPU work, so neither is in the median.
_SPAN = """
    with recursive chosen as (
        select span_id, start_ns, duration_ns, state, error, process_id from spans
        where $1 in (name, regexp_replace(name, '#[0-9]+$', ''))
    ),
    inside as (
        select span_id as root, span_id from chosen
        union
        select root, spans.span_id from inside join spans on spans.parent_id = inside.span_id
    ),
    work_ends as (
        select root as span_id, max(start_ns + duration_ns) as end_ns
        from inside join gpu_work using (span_id) group by 1
    ),
    disturbances as (
        select process_id, start_ns as from_ns, start_ns + duration_ns as to_ns from pauses
        union all
        select process_id, replay_start_ns, replay_start_ns + replay_ns from counted_launches
    ),
    disturbed as (
        select root as span_id from inside join counted_launches using (span_id)
        union
        select span_id from partial_spans
        union
        select span_id from chosen join disturbances using (process_id)
        where from_ns < start_ns + duration_ns and to_ns > start_ns
    ),
    judged as (select *, span_id in (from disturbed) as is_disturbed from chosen)
    select
        count(*) filter (state = 'ended') as count,
        count(*) filter (state = 'failed') as failed,
        count(*) filter (state = 'open') as open,
        min(error) as error,
        count(*) filter (state = 'ended' and is_disturbed) as disturbed,
        median(greatest(duration_ns, end_ns - start_ns)::double)
            filter (state = 'ended' and not is_disturbed) as median_ns
    from judged left join work_ends using (span_id)"""


def _rows(trace: Trace, query: str, *parameters: object) -> list[Row]:
    """DuckDB sums whole numbers into decimals, which JSON lacks."""
    table = trace.sql(query, parameters or None)
    sums = [field.name for field in table.schema if str(field.type).startswith("decimal")]
    return [
        row | {name: int(row[name]) for name in sums if row[name] is not None}
        for row in table.to_pylist()
    ]


def signal_name(number: int | None) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def _failure(process: Row) -> str | None:
    if process["ending"] == "signal":
        return f"killed by {signal_name(process['signal'])}"
    if process["ending"] == "exited" and process["exit_code"]:
        return f"exited with status {process['exit_code']}"
    return None


def leading_process(processes: list[Row]) -> Row:
    """The one that says how the run ended. Of several hosts' launchers, that which did worst."""
    launchers = [row for row in processes if row["role"] == "launcher"] or processes[:1]
    return min(
        launchers,
        key=lambda row: (not _failure(row), row["ending"] != "abrupt", row["ending"] != "running"),
    )


def _ending(trace: Trace, processes: list[Row], workers: list[int]) -> tuple[bool | None, str]:
    """Whether the run finished, if the trace knows, and how it ended."""
    if not processes:
        return None, "nothing was recorded"
    main = leading_process(processes)
    # A script can hide its program's status, so those that ran kernels count too.
    for process in (main, *(row for row in processes if row["process_id"] in workers)):
        if failure := _failure(process):
            return False, failure
    if main["ending"] == "abrupt":
        return False, "ended abruptly"
    if main["ending"] == "exited":
        return True, "finished"
    if main["ending"] == "running":
        return False, "still running"
    if main["ending"] == "imported":
        return None, "imported: the file does not say"
    query = "select error from spans where state = 'failed' and parent_id is null limit 1"
    for span in _rows(trace, query):
        return False, f"raised {span['error']}"
    return None, "the recording ended before the program"


def _platform(devices: list[Row]) -> str | None:
    def title(device: Row) -> str:
        name = device["name"] or f"unnamed {device['backend'] or 'unknown'} device"
        # Several of AMD's chips call themselves "AMD Radeon Graphics".
        is_vague = device["name"] is None or "Radeon Graphics" in name
        return f"{name} ({device['architecture']})" if is_vague and device["architecture"] else name

    titles = sorted(map(title, devices))
    counted = (f"{titles.count(t)} × " * (titles.count(t) > 1) + t for t in dict.fromkeys(titles))
    return " + ".join(counted) or None


def _metrics(trace: Trace, launches: int | None) -> dict[str, Row]:
    """Amounts are summed over the devices; rates and shares are their mean."""
    groups: dict[str, list[Row]] = {}
    for row in _rows(trace, "from device_metrics where isfinite(value) order by metric, device"):
        groups.setdefault(row["metric"], []).append(row)

    def combined(name: str, rows: list[Row]) -> Row:
        texts = {
            key: "; ".join(dict.fromkeys(row[key] for row in rows if row[key])) or None
            for key in ("formula", "note")
        }
        counters = [row["counters"] or [] for row in rows]
        names = (n for some in counters for n in ([some] if isinstance(some, str) else some))
        total = sum(row["value"] for row in rows)
        counted = [row["kernels"] for row in rows]
        return {
            "value": total if name in _SUMMED_METRICS else total / len(rows),
            "unit": rows[0]["unit"],
            "counters": list(dict.fromkeys(names)),
            "devices": len(rows),
            "counted_launches": None if None in counted else sum(counted),
            "launches": launches,
            **texts,
        }

    return {name: combined(name, rows) for name, rows in groups.items()}


def _classes(found: list[Row], total_ns: int | None) -> dict[str, Row]:
    by_class = {row.pop("class"): row for row in found}
    absent = {"count": 0 if found else None, "total_ns": None if total_ns is None else 0}
    classes = {name: by_class.get(name, absent) for name in CLASSES}
    return {
        name: row
        | {
            "percent": 100 * row["total_ns"] / total_ns
            if total_ns and row["total_ns"] is not None
            else None
        }
        for name, row in classes.items()
    }


def _scale(trace: Trace) -> float | None:
    """What the GPU times of a sampled run must be multiplied by, to stand for all of it."""
    if trace._part or not any(map(is_sampled, coverage(trace))):
        return None
    query = "select sum(estimated_ns) / nullif(sum(total_ns), 0) from kernel_totals"
    scale: float | None = trace.sql(f"{query} where backend <> 'cpu'")[0][0].as_py()
    return scale


def _scaled(row: Row, scale: float | None, *keys: str) -> Row:
    return row | {key: round(row[key] * scale) for key in keys if scale and row[key] is not None}


def measure(trace: Trace, span: str | None) -> Measures:
    """Only what JSON can hold. docs/compare.md lists the keys."""
    [there] = _rows(trace, _WHAT_THERE_IS)
    source = next((name for name in SOURCES if there[name]), None)
    launches = _LAUNCHES.format(
        on_cpu=source == "cpu",
        is_simulated=source == "simulated",
        has_uncounted=there["counted"] < there["gpu"],
    )
    work = _TOTALS if source == "totals" else launches
    [kernels] = _rows(trace, f"with work as ({work}) {_KERNELS}")
    timings = sorted(kernels["timings"] or [])
    quantiles = [None] * 4
    if source != "totals" and kernels["quantiles"]:
        quantiles = [*map(round, kernels["quantiles"]), kernels["max_ns"]]

    gpus = _rows(trace, "from gpu_busy") if source == "gpu" and kernels["total_ns"] else []
    if kernels["unplaced"] or "serialized" in timings:
        gpus = []
    processes = _rows(trace, "from processes order by process_id")
    launchers = (row["duration_ns"] for row in processes if row["role"] == "launcher")
    launcher_ns = max((ns for ns in launchers if ns is not None), default=None)
    scale = _scale(trace)
    gpus = [_scaled(gpu, scale, "busy_ns", "duration_ns") for gpu in gpus]
    kernels = _scaled(kernels, scale, "count", "total_ns")
    classes = _rows(trace, f"with work as ({work}) {_CLASSES}")
    classes = [_scaled(row, scale, "count", "total_ns") for row in classes]
    copies = _rows(trace, _COPIES)
    spans = _rows(trace, _SPAN, span)[0] if span else {"failed": None, "median_ns": None}
    cycles = vortex.whole_run(trace, span)
    if cycles and cycles["simulator_ns"] is not None and cycles["span"] is not None:
        spans["median_ns"] = None  # It would be the simulator's.

    devices = _rows(trace, "select device, name, backend, architecture, uuid from devices")
    if source:
        devices = [row for row in devices if row["device"] in kernels["devices"]] or devices
    finished, ending = _ending(trace, processes, kernels["processes"] or [])
    if spans["failed"] and finished is not False:
        finished, times = False, spans["count"] + spans["failed"] + spans["open"]
        ending = f"{spans['failed']:,} of its {times:,} spans named {span} raised {spans['error']}"
    formats = _rows(
        trace, "select distinct coalesce(format, 'unknown') as format from imports order by 1"
    )
    return {
        "platform": _platform(devices),
        "devices": sorted(devices, key=lambda row: row["device"]),
        "ranks": len({process["rank"] for process in processes} - {None}) or None,
        "formats": [row["format"] for row in formats],
        "finished": finished,
        "ending": ending,
        "timing": " and ".join(timings) or None,
        "times": {
            "span_ns": None if spans["median_ns"] is None else round(spans["median_ns"]),
            "busy_ns": max((gpu["busy_ns"] for gpu in gpus), default=None),
            "elapsed_ns": max((gpu["duration_ns"] for gpu in gpus), default=None),
            "kernel_ns": kernels["total_ns"],
            "process_ns": there["run_ns"] if launcher_ns is None else launcher_ns,
        },
        "paused_ns": there["paused_ns"] or 0,
        "scale": scale,
        "span": span and {"name": span, **{key: spans[key] for key in _SPAN_COUNTS}},
        "kernels": {
            "source": source,
            **{key: kernels[key] if source else None for key in ("count", "names", "untimed")},
            "counted": there["counted"],
            "left_out": kernels["left_out"],
            **dict(zip(("p50_ns", "p95_ns", "p99_ns", "max_ns"), quantiles, strict=True)),
        },
        "cycles": cycles,
        "classes": _classes(classes, kernels["total_ns"]),
        "copies": [_scaled(row, scale, "count", "total_ns", "size_bytes") for row in copies],
        "metrics": _metrics(trace, kernels["count"] if source else None),
        "losses": causes(trace),
    }
