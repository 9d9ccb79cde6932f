"""Simulated programs whose whole truth is known, and the traces that sampling them leaves."""

import bisect
import random
from dataclasses import dataclass

from tests.timeline.scenes import Program

MS, S = 10**6, 10**9
WINDOW = S


@dataclass(frozen=True)
class Load:
    """Each step launches `kernels`, waits for them if it `syncs`, and then rests."""

    kernels: int
    kernel_ns: int
    launch_ns: int
    rest_ns: int = 0
    syncs: bool = False
    queue: int = 10**9  # A launch blocks while so many are pending.
    stall_ns: int = 0  # Of the host, on attaching and on detaching.
    drains: bool = False  # Whether attaching waits for the device.
    drag_ns: int = 0  # Added to each launch in a window.


LOADS = {
    "launch-bound": Load(20, 4 * MS, 10 * MS),
    "launch-bound, stalled": Load(20, 4 * MS, 10 * MS, stall_ns=60 * MS),
    "deep queue": Load(20, 10 * MS, MS // 10, queue=150),
    "deep queue, drained": Load(20, 10 * MS, MS // 10, queue=70, drains=True),
    "synchronous steps": Load(20, 15 * MS, MS // 10, rest_ns=10 * MS, syncs=True),
    "bursts": Load(10, 10 * MS, MS // 10, rest_ns=200 * MS, syncs=True),
    "steps longer than a window": Load(20, 100 * MS, MS // 10, rest_ns=10 * MS, syncs=True),
    "mostly idle": Load(2, MS, MS // 10, rest_ns=70 * MS, syncs=True),
}


def windows_of(count, period_ns):
    chance = random.Random(1)
    starts = [n * period_ns + chance.randrange(S, period_ns - WINDOW) for n in range(count)]
    return [(start, start + WINDOW) for start in starts]


def simulate(load, length_ns, windows):
    """Each step's start and end, with the launch, start and end of each of its kernels."""
    steps, ends, host, edges = [], [0], MS, [time for window in windows for time in window]
    passed = 0
    while host < length_ns:
        began, kernels = host, []
        for _ in range(load.kernels):
            host += load.drag_ns * (passed % 2)
            host = max(host + load.launch_ns, ends[-load.queue] if len(ends) > load.queue else 0)
            if passed < len(edges) and host >= edges[passed]:
                host, passed = host + load.stall_ns, passed + 1
            elif load.drains and passed < len(edges) and not passed % 2:
                host = edges[passed] if ends[-1] > edges[passed] - load.kernel_ns else host
            start = max(host, ends[-1]) + 5000
            ends.append(start + load.kernel_ns)
            kernels.append((host, start, ends[-1]))
        host = max(host, ends[-1] * load.syncs) + 5000
        steps.append((began, host, kernels))
        host += load.rest_ns + 1000
    return steps


def steer(program, time, period_ns=0, **fields):
    sampling = {"window_ns": WINDOW if period_ns else 0, "period_ns": period_ns}
    program.writer.emit("steering", time=program._start + time, **sampling, **fields)


def record(path, load, *, count=12, period_ns=6 * S, sampled=True, spans=True, **fields):
    """Gives the steps of the simulation. With no windows, `count` is 0."""
    windows = windows_of(count, period_ns) if sampled else []
    steps = simulate(load, count * period_ns or S // 2, windows)
    last_ns = max(steps[-1][2][-1][2], steps[-1][1], *(end for _, end in windows), 0) + MS
    edges = [time for window in windows for time in window]
    with Program(path, facts=fields.pop("facts", b"")) as program:
        if sampled:
            steer(program, 9000, period_ns, **fields)
        for window in [(0, 500), *windows, (last_ns, last_ns + 500)] if sampled else [(0, last_ns)]:
            program.window(*window)
        for began, ended, kernels in steps:
            span = program.span("step", began, ended) if spans else 0
            for launch, start, end in kernels:
                if not sampled or bisect.bisect(edges, launch) % 2:
                    call = program.call(launch, launch + 2000, span=span)
                    program.kernel("work", start, end, correlation=call, device=program.writer.slot)
    return steps
