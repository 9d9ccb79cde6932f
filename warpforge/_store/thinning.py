"""A few evenly spaced stretches of a long trace, for analyses that would take minutes on it all."""

import os
from pathlib import Path

import numpy as np

from warpforge._store import parts
from warpforge._store.narrowing import forget_steering, keep_rows
from warpforge._store.part_reading import by_process, extremes, opened, rows_within, values
from warpforge._store.trace import Trace

STRETCHES = 8
# Not quite evenly, or in a run of 96 steps every stretch would fall on the same part of a step.
_MIDDLES = (
    np.arange(STRETCHES) + 0.45 + np.sqrt([2, 3, 5, 7, 11, 13, 17, 19]) % 1 / 10
) / STRETCHES
Stretch = tuple[int, int]
# When all that a process did on its GPUs is known.
_KNOWN = """
select start_ns, duration_ns, process_id from observation
where state = 'observed' and process_id not in (select process_id from device_windows)
union all
select max(from_ns), min(to_ns) - max(from_ns), process_id from device_windows
group by process_id, start_ns having max(from_ns) < min(to_ns)
union all
select 0, 1::bigint << 62, process_id from processes anti join windows using (process_id)
"""


def kernel_rows(trace: Trace) -> dict[str, int]:
    """Of each part."""
    return {path: trace._count_rows(path) for path in trace._files["kernels"]}


def _starts(trace: Trace, path: str, within: Stretch | None) -> np.ndarray:
    starts, known = values(opened(trace, "kernels", path).read(["start_ns"])[0])
    if within:
        known &= (starts >= within[0]) & (starts < within[1])
    return np.sort(starts[known])


def _keep_spans(whole: Trace, part: Trace, query: str) -> None:
    """Those whose ids `query` gives. Only the parts that can hold one are read."""
    chosen = whole.sql(f"select distinct span_id from ({query}) where span_id > 0 order by 1")
    ids = values(chosen[0])[0]
    with whole._twin() as source:
        source._files["spans"] = {
            path: sha256
            for path, sha256 in whole._files["spans"].items()
            if (known := extremes(whole, path, "span_id"))
            and ids.searchsorted(known[0]) < ids.searchsorted(known[1], "right")
        }
        with source._database.cursor() as cursor:
            cursor.from_arrow(chosen).create("chosen_ids")
        keep_rows(source, part, "spans", "from spans semi join chosen_ids using (span_id)")


def _keep_calls(whole: Trace, part: Trace, stretches: list[Stretch], ids: list[Stretch]) -> None:
    """Those that start in `stretches`, or are in a range of `ids`.

    SQL would hold every call against every rank's ranges.
    """
    ranges = {"start_ns": [(first, last - 1) for first, last in stretches], "correlation_id": ids}
    kept: dict[str, str] = {}
    os.makedirs(os.path.join(part._scratch(), "api_calls"), exist_ok=True)
    for slot, paths in by_process(whole, "api_calls").items():
        found = [rows for path in paths for rows in rows_within(whole, "api_calls", path, ranges)]
        if found:
            content = parts.encode("api_calls", found)
            path = parts.part_path(part._scratch(), "api_calls", slot, 0)
            Path(path).write_bytes(content)
            kept[path] = parts.digest(content)
    part._files["api_calls"] = kept


def _stretches(trace: Trace, kernels: int, within: Stretch | None) -> list[Stretch]:
    """Spaced by the busiest process's kernels, so each gap between two has the same chance."""
    rows, writers = kernel_rows(trace), by_process(trace, "kernels")
    if within:
        rows = {path: len(_starts(trace, path, within)) for path in rows}
        if sum(rows.values()) <= kernels:
            return [within]
    paths = max(writers.values(), key=lambda paths: sum(map(rows.__getitem__, paths)))
    ends = np.cumsum([rows[path] for path in paths])
    each = max(int(ends[-1] * kernels / sum(rows.values()) / STRETCHES), 2)
    found: list[Stretch] = []
    for middle in _MIDDLES * ends[-1]:
        part = int(np.searchsorted(ends, middle))
        starts = _starts(trace, paths[part], within)
        first = max(min(int(middle - ends[part]) + len(starts), len(starts) - each), 0)
        if len(chosen := starts[first : first + each]) > 1:
            found.append((int(chosen[0]), int(chosen[-1])))
    return found


def thinned(whole: Trace, kernels: int, within: Stretch | None = None) -> Trace | None:
    """With about that many kernels; None if they have no times. The rest counts as paused."""
    if not (stretches := _stretches(whole, kernels, within)):
        return None

    def any_of(condition: str) -> str:
        return "(" + " or ".join(f"({condition.format(*each)})" for each in stretches) + ")"

    starts, part = any_of("start_ns >= {} and start_ns < {}"), whole._twin()
    overlaps = any_of("start_ns < {1} and coalesce(start_ns + duration_ns > {0}, true)")
    whole.sql("create schema if not exists thinning")
    for table in ("kernels", "copies"):
        whole.sql(f"create or replace table thinning.{table} as from main.{table} where {starts}")
    work = "(from thinning.kernels union all by name from thinning.copies)"
    # A launch can be long before its kernel. Ranges of ids spare reading every part to find it.
    launches = whole.sql(
        f"select min(correlation_id), max(correlation_id) from {work} "
        f"where correlation_id is not null group by process_id, "
        f"len(list_filter({[first for first, _ in stretches]}, lambda first: first <= start_ns))"
    ).to_pylist()
    _keep_calls(whole, part, stretches, [tuple(row.values()) for row in launches])
    queries = {
        "kernels": "from thinning.kernels",
        "copies": "from thinning.copies",
        "windows": f"""
            select greatest(start_ns, first_ns) as start_ns,
                least(start_ns + duration_ns, last_ns) - greatest(start_ns, first_ns)
                    as duration_ns,
                true as closed, null::varchar as observer, process_id
            from ({_KNOWN}) as known(start_ns, duration_ns, process_id),
                (values {", ".join(map(str, stretches))}) as chosen(first_ns, last_ns)
            where start_ns < last_ns and start_ns + duration_ns > first_ns""",
    }
    for table, query in queries.items():
        keep_rows(whole, part, table, query)
    forget_steering(whole, part)
    _keep_spans(
        whole,
        part,
        f"""select span_id from spans where {overlaps} union all select span_id from {work}
        union all select capture_span_id from graph_nodes""",
    )
    whole.sql("drop schema thinning cascade")
    return part
