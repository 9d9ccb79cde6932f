"""Judges what one process is doing, as a row of `top`."""

import json
import math
import time
from typing import Any

import numpy as np

from warpforge._analysis.live.pace import SECOND, Figures
from warpforge._analysis.live.waiting import Call, Kernel
from warpforge._analysis.live.watch import Watch
from warpforge._journal import host
from warpforge._store.short_names import short_name

Row = dict[str, Any]
Samples = dict[tuple[int, str], tuple[int, float]]  # By device and name: epoch time, and value.

SILENT_NS = 10 * SECOND
# Another host's mapped pages reach the file server only as its kernel writes them back.
SILENT_ELSEWHERE_NS = 90 * SECOND
MOST_SPANS = 64
_STALE_SAMPLE_NS = 30 * SECOND
_LEAST_OBSERVED_NS = SECOND // 10
_FACTS = ("rank", "host", "pid", "ending", "exit_code", "signal")


def _is_here(watch: Watch) -> bool:
    return bool(watch.process.get("boot_id") == host.boot_id())


def _silence_ns(watch: Watch) -> int:
    if _is_here(watch):
        return max(watch.looked_at - watch.facts.last_seen, 0)
    if watch.grew_at is not None:
        return watch.looked_at - watch.grew_at
    # Its clock may be wrong, or the file server's. It takes both to make it seem silent.
    wall = watch.anchor.get("wall", 0) + watch.facts.last_seen - watch.anchor.get("time", 0)
    looked_at = time.time_ns() - (host.now() - watch.looked_at)
    return int(max(looked_at - max(wall, watch.written_at() * SECOND), 0))


def _is_observing(watch: Watch) -> bool:
    return watch.window is not None and watch.window[1] is None


def _may_hide_work(watch: Watch) -> bool:
    """Whether work launched before the latest window may be what holds the GPU."""
    last = watch.waiting.last_kernel
    if not watch.window or not (watch.steering or watch.window_id > 1):
        return False
    return last is None or last.time < watch.window[0]


def _figures(watch: Watch, launch: Call | None) -> tuple[Figures | None, int]:
    """And up to when they hold."""
    last = watch.waiting.last_kernel
    if watch.window is None and (watch.has_collector or last is None):
        return None, 0
    start, end = watch.window or (0, None)
    since, until = max(start, watch.read_since), end or watch.facts.last_seen
    if launch and not end:  # What the GPU has done since is not known yet.
        until = min(until, max(launch.time, last.time if last else 0))
    if not end and until - since < _LEAST_OBSERVED_NS:
        return None, 0
    return watch.pace.figures(since, until), until


def _attributes(text: str | None) -> Row:
    try:
        found = json.loads(text or "{}", parse_constant=str, parse_float=_finite)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _finite(digits: str) -> float | str:
    return float(digits) if math.isfinite(float(digits)) else digits


def _span_tree(watch: Watch, now: int) -> list[Row]:
    """The oldest open spans, each followed by those inside it."""
    oldest = watch.open_spans["span_begin"].take(slice(MOST_SPANS))
    texts, known = watch.open_spans.texts, set(oldest["span"].tolist())
    children: dict[int | None, list[int]] = {}
    for row, (span, parent) in enumerate(zip(oldest["span"], oldest["parent"], strict=True)):
        children.setdefault(parent if parent in known and parent < span else None, []).append(row)
    found, coming = [], [(row, 0) for row in reversed(children.get(None, []))]
    while coming:
        row, depth = coming.pop()
        found.append(
            {
                "name": texts[oldest["name"][row]],
                "depth": depth,
                "age_ns": max(now - int(oldest["time"][row]), 0),
                "thread_id": int(oldest["thread"][row]),
                "attributes": _attributes(texts[oldest["attributes"][row]]),
            }
        )
        coming += [(child, depth + 1) for child in reversed(children.get(oldest["span"][row], []))]
    return found


def _current_span(watch: Watch, now: int) -> Row | None:
    spans = watch.open_spans["span_begin"]
    if not len(spans):
        return None
    row = len(spans) - 1 - int(np.argmax(spans["time"][::-1]))
    name = watch.open_spans.texts[spans["name"][row]]
    return {"name": name, "age_ns": max(now - int(spans["time"][row]), 0)}


def _named(name: str | None) -> Row:
    return {"kernel_name": name, "short_name": name and short_name(name)}


def _call(call: Call | None, now: int) -> Row | None:
    if call is None:
        return None
    age = {"age_ns": max(now - call.time, 0), "count": call.among}
    return {"call": call.name} | _named(call.kernel_name) | age


def _kernel(kernel: Kernel | None, now: int) -> Row | None:
    if kernel is None:
        return None
    return _named(kernel.name) | {"age_ns": max(now - kernel.time, 0) if kernel.time else None}


def _sampled(watch: Watch, samples: Samples, name: str) -> float | None:
    """Summed over its devices, whichever process has read them."""
    since = watch.facts.last_seen + (watch.facts.epoch_offset or 0) - _STALE_SAMPLE_NS
    found = [samples[device, name] for device in watch.devices if (device, name) in samples]
    fresh = [value for when, value in found if when >= since and math.isfinite(value)]
    return sum(fresh) if fresh and watch.is_alive else None


def _unobserved_state(watch: Watch) -> str | None:
    if _is_observing(watch) or not watch.has_collector:
        return None
    if watch.steering.get("period_ns") and not watch.steering["paused"]:
        return "between windows"
    return "paused"


def status(watch: Watch, samples: Samples, stall_ns: int) -> tuple[Row, Figures | None]:
    waiting, seen = watch.waiting, watch.facts.last_seen
    silence_ns = _silence_ns(watch) if watch.is_alive else 0
    # Only the collector's thread gives signs of life while a program does nothing.
    limit_ns = SILENT_NS if _is_here(watch) else SILENT_ELSEWHERE_NS
    is_silent = watch.has_collector and silence_ns > limit_ns
    now = seen + (silence_ns if _is_here(watch) or silence_ns > limit_ns else 0)
    judged = seen if watch.has_collector else now

    launch, last = waiting.oldest_launch(), waiting.last_kernel
    call = waiting.oldest_open_call(watch.window[0]) if watch.window else None
    call = call if _is_observing(watch) or not watch.is_alive else None
    worked = last.time if last else 0
    moved = max(worked, watch.last_span_event, launch.time if launch else 0)
    moved = moved or watch.facts.process["time"]
    is_stalled = any(c and judged - max(c.time, worked) > stall_ns for c in (launch, call))
    is_quiet = judged - moved > stall_ns
    unobserved = _unobserved_state(watch)
    if not watch.is_alive or (watch.facts.end and unobserved):
        state = "ended"
    elif is_silent:
        state = "silent"
    elif is_stalled:
        state = "stalled"
    else:
        state = unobserved or ("idle" if is_quiet else "running")

    figures, until = _figures(watch, launch)
    if state not in ("running", "idle", "between windows"):
        figures = None
    # A kernel that was flushed by force may still be running, until one ends long after it.
    flushed = waiting.flushed
    is_doubtful = flushed is not None and (not flushed.time or worked - flushed.time < stall_ns)
    may_hide_work = _may_hide_work(watch)
    is_busy_known = not (is_doubtful and is_quiet) and not may_hide_work
    row = {"process_id": watch.slot} | {name: watch.process.get(name) for name in _FACTS}
    row |= {
        "state": state,
        "is_moving": state not in ("ended", "silent", "stalled") and not is_quiet,
        "uses_gpu": watch.has_collector or bool(watch.devices),
        "sees_launches": watch.is_alive and _is_observing(watch),
        "seen_only_for_ns": now - watch.window[0] if watch.window and may_hide_work else None,
        "why_unseen": None if state == "ended" else unobserved,
        "is_paused_from_outside": bool(watch.steering.get("paused")),
        "stays_attached": watch.steering.get("stays_attached") if watch.is_alive else None,
        "silent_ns": silence_ns if is_silent else None,
        "kernels_per_s": figures.kernels_per_s if figures else 0.0 if state == "stalled" else None,
        "busy": figures.busy if figures and is_busy_known else None,
        "figures_age_ns": max(now - until, 0) if figures else None,
        "power_watts": _sampled(watch, samples, "power"),
        "memory_bytes": _sampled(watch, samples, "memory_used"),
        "span": _current_span(watch, now),
        "open_spans": _span_tree(watch, now),
        "open_span_count": len(watch.open_spans["span_begin"]),
        "oldest_unconfirmed": _call(launch, now),
        "oldest_overtaken": _call(waiting.oldest_overtaken(), now),
        "open_call": _call(call, now),
        "last_kernel": _kernel(last, now),
        "flushed_kernel": _kernel(flushed, now),
        "unread_before_ns": None if watch.knows_all_launches else now - watch.read_since,
    }
    if not row["sees_launches"] and state == "stalled":
        row["kernels_per_s"] = None
    return row, figures
