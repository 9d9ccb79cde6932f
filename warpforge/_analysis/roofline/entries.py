"""The roofline of a trace: an entry for each kernel and shape, by total time."""

import math
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from warpforge._analysis.estimates import has_gaps
from warpforge._analysis.losses import causes
from warpforge._analysis.roofline.advice import advice, hindrances
from warpforge._analysis.roofline.launches import Group, Row, Times, byte_notes, groups
from warpforge._analysis.roofline.roofs import Device, devices
from warpforge._analysis.roofline.shapes import Shape, shape_of
from warpforge._analysis.roofline.verdicts import judge
from warpforge._analysis.roofline.work import Work
from warpforge._errors import WarpForgeError
from warpforge._schema.metrics import LOADS, precisions
from warpforge._store.short_names import short_name
from warpforge._store.trace import Trace

# Ordinary launches did the counted one's work if nine in ten took its time, within this factor.
_SAME_TIME, _MOST = 1.15, 0.9
# They may have done other work if they differ by this factor, once the slack is added to both.
_OTHER_TIME, _SLACK_NS = 2, 5000
_OTHER_LOSSES = (
    *("salt_lost", "salt_overflow", "salt_refused"),
    *("dropped_samples", "not_imported", "unknown_events"),
)


@dataclass(frozen=True)
class Roofline:
    entries: list[Row]  # Only what JSON can hold. docs/roofline.md lists the keys.
    devices: dict[int | None, Device]
    losses: list[Row]
    total_ns: int  # Of all kernels, chosen or not.
    has_gaps: bool = False


def _distance(one_ns: float | None, other_ns: float | None) -> float:
    if one_ns is None or other_ns is None:
        return 0
    return abs(math.log((one_ns + _SLACK_NS) / (other_ns + _SLACK_NS)))


def _median(times: list[Times]) -> Times | None:
    timed = [each for each in times if each.each_ns]
    left = sum(each.launches for each in timed) / 2
    for each in timed:
        if (left := left - each.launches) <= 0:
            return each
    return None


def _counted_ns(counted: Row) -> float | None:
    """Passes differ in time, and the bandwidth is of those that counted the bytes."""
    if counted["memory_bandwidth"] and counted["dram_bytes"] and counted["time_ns"]:
        return float(
            1e9 * counted["dram_bytes"] / counted["memory_bandwidth"] / counted["launches"]
        )
    return counted["time_ns"] / counted["launches"] if counted["time_ns"] else None


def _time(counted: Row | None, others: list[Times]) -> tuple[float | None, str | None]:
    """One launch's, and where it is from."""
    ordinary = [each for each in others if each.timing == "device" and each.each_ns]
    if counted is None:
        median = _median(ordinary) or _median(others)
        sources = {"device": "launches", "total": "totals"}
        timing = median and median.timing
        return median and median.each_ns, sources.get(timing or "", timing)
    if not (own := _counted_ns(counted)):
        return None, None
    same = [t for t in ordinary if own / _SAME_TIME <= (t.each_ns or 0) <= own * _SAME_TIME]
    are_most = sum(t.launches for t in same) >= _MOST * sum(t.launches for t in ordinary)
    if are_most and (median := _median(ordinary)):
        return median.each_ns, "launches"
    return own, "counted pass"


def _work(key: Row, device: Device, counted: Row | None, shape: Shape | None) -> Work:
    grid = [key[f"grid_{axis}"] for axis in "xyz"]
    work = Work(device, math.prod(filter(None, grid)) if grid[0] else None)
    if shape:
        work.flops = {shape.precision: shape.flops} if shape.flops else {}
        work.dram_bytes, work.flops_source, work.bytes_source = shape.moved_bytes, "shape", "shape"
    if counted is None:
        return work
    launches, is_partial = counted["launches"], bool(counted["are_flops_partial"])
    # A partial count of 0 says nothing, and any partial count less than a shape.
    if counted["flops"] is not None and not (is_partial and (shape or not counted["flops"])):
        work.flops = {name: counted[name] / launches for name in precisions() if counted[name]}
        work.flops_source, work.are_flops_partial = "counters", is_partial
    if counted["dram_bytes"] is not None:
        work.dram_bytes, work.bytes_source = counted["dram_bytes"] / launches, "counters"
    work.l2_bytes = counted["l2_bytes"] and counted["l2_bytes"] / launches
    work.loads = {name: counted[name] / 100 for name in LOADS if counted[name] is not None}
    return work


def _sizes(group: Group) -> Iterator[tuple[Row | None, list[Times]]]:
    """Each size of problem that was counted, with the other launches that are nearest in time."""
    if not group.counted:
        yield None, group.uncounted
    nearest: list[list[Times]] = [[] for _ in group.counted]
    for times in group.uncounted if group.counted else ():
        distances = [_distance(times.each_ns, row["each_ns"]) for row in group.counted]
        nearest[distances.index(min(distances))].append(times)
    yield from zip(group.counted, nearest, strict=True)


def _sides(key: Row, what: str) -> list[int] | None:
    return [side for axis in "xyz" if (side := key[f"{what}_{axis}"])] or None


def _rates(work: Work) -> Row:
    flops, least, compute = work.all_flops, work.least_seconds, work.compute_seconds
    dram = work.device.rate("dram")
    has_intensity = flops is not None and work.dram_bytes
    return {
        "flops": flops,
        "flops_by_precision": work.flops if work.flops_source else None,
        "flops_source": work.flops_source,
        "flops_partial": work.are_flops_partial,
        "dram_bytes": work.dram_bytes,
        "bytes_source": work.bytes_source,
        "intensity": (flops or 0) / (work.dram_bytes or 1) if has_intensity else None,
        "ridge": flops / compute / dram if flops and compute and dram else None,
        "flop_per_s": work.per_second(flops),
        "byte_per_s": work.per_second(work.dram_bytes),
        "attainable_flop_per_s": flops / least if flops and least else None,
        "share_of_roof": work.per_second(least),
        "loads": {name.removesuffix("_load"): share for name, share in work.loads.items()},
        "ceilings": {
            name: asdict(work.device.ceilings[name])
            for name in ("dram", *(["l2"] if work.l2_bytes else []), *work.flops)
            if name in work.device.ceilings
        },
    }


def _entries(group: Group, device: Device, steps: list[str], note: str | None) -> Iterator[Row]:
    key, shape = group.key, shape_of(group.key["call"])
    for counted, others in _sizes(group):
        work = _work(key, device, counted, shape)
        work.time_ns, time_source = _time(counted, others)
        finding = judge(work)
        counted_launches = counted["all_launches"] if counted else 0
        launches = counted_launches + sum(each.launches for each in others)
        totals = [counted["all_ns"] if counted else None, *(each.total_ns for each in others)]
        own_ns = counted["each_ns"] if counted else None
        far = (t for t in others if _distance(t.each_ns, own_ns) > math.log(_OTHER_TIME))
        evidence = finding.evidence
        if unlike := sum(each.launches for each in far):
            evidence += (
                f" {unlike:,} of its {launches:,} launches took far more or less time than the "
                "counted ones, so may do other work: `--launches N` counts more."
            )
        if others and all(each.timing == "simulated" for each in others):
            evidence, time_source = "It was simulated, so it has cycles and no time.", "simulated"
        is_timed = any(total is not None for total in totals)
        yield {
            "name": key["name"],
            "short_name": key["short_name"] or (key["name"] and short_name(key["name"])),
            "verdict": finding.verdict,
            "evidence": evidence,
            "collect": advice(finding.needs, key, work, () if counted else steps),
            "busiest": finding.limiter and finding.limiter.part,
            "busiest_share": finding.limiter and finding.limiter.share,
            "device": key["device"],
            "grid": _sides(key, "grid"),
            "block": _sides(key, "block"),
            "shape": shape and shape.title,
            "kernel_id": counted and counted["kernel_id"],
            "launches": launches,
            "counted_launches": counted_launches,
            "unlike_launches": unlike,
            "total_ns": round(sum(filter(None, totals))) if is_timed else None,
            "time_ns": work.time_ns and round(work.time_ns),
            "time_source": time_source,
            **_rates(work),
            "bytes_note": note if work.bytes_source == "counters" else None,
        }


def _pattern(kernels: str | None) -> re.Pattern[str]:
    try:
        return re.compile(kernels or "")
    except (re.error, RecursionError, OverflowError) as error:
        raise WarpForgeError(
            f"--kernels {kernels!r} is not a regular expression ({error}): "
            "put a backslash before a character that is meant as itself"
        ) from error


def _rank(entry: Row) -> tuple[float, float, str]:
    return -(entry["total_ns"] or 0), -(entry["flops"] or 0), repr(entry)


def roofline(trace: Trace, kernels: str | None = None) -> Roofline:
    """`kernels` is a regular expression, which is looked for in names and short names."""
    pattern, found = _pattern(kernels), groups(trace)
    losses = [loss for loss in causes(trace) if loss["reason"] not in _OTHER_LOSSES]
    steps, notes = hindrances(losses), byte_notes(trace)
    known = devices(trace, (row for group in found for row in group.counted))
    every = (
        entry
        for group in found
        for key in [group.key["device"]]
        for entry in _entries(group, known.setdefault(key, Device()), steps, notes.get(key))
    )
    entries = sorted(every, key=_rank)
    chosen = [e for e in entries if any(pattern.search(e[k] or "") for k in ("name", "short_name"))]
    if entries and not chosen:
        names = [*dict.fromkeys((entry["short_name"] or "")[:60] for entry in entries)][:5]
        listed = ", ".join(map(repr, names))
        raise WarpForgeError(f"--kernels {kernels!r} matches no kernel: the longest are {listed}")
    total_ns = sum(entry["total_ns"] or 0 for entry in entries)
    return Roofline(chosen, known, losses, total_ns, has_gaps(trace))
