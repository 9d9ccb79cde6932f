"""What `--sample 2%` costs a program, worked out from what each window costs.

    python benchmarks/sampled.py [--seconds 12]

One window in 50 s is lost in the host's noise. So this takes many, close together, and measures
three things: the slowdown inside a window, the time lost at its two edges, and the speed between
windows beside that before recording. The same workloads, recorded throughout, are the peer.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from workloads import WORKLOADS, Work

import warpforge
from warpforge._journal.upkeep import DEFAULT_WINDOW_S

SHARE, WINDOW_S, TRIAL_SHARE = 0.02, 0.4, 0.3
# Attaching precedes a window, and letting go follows it.
BEFORE_NS, AFTER_NS = 80e6, 80e6


def laps(work: Work, seconds: float) -> np.ndarray:
    """The start and end of each run, by the wall clock."""
    times, end = [time.time_ns()], time.time_ns() + seconds * 1e9
    while times[-1] < end:
        with warpforge.span("step"):
            work()
            torch.cuda.synchronize()
        times.append(time.time_ns())
    return np.column_stack([times[:-1], times[1:]])


def touching(runs: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return ((runs[:, :1] < ends) & (runs[:, 1:] > starts)).any(axis=1)


def typical(runs: np.ndarray) -> float:
    return float(np.median(runs[:, 1] - runs[:, 0]))


def measure(name: str, work: Work, seconds: float, folder: Path) -> None:
    laps(work, 0.5)
    before = typical(laps(work, seconds / 12))
    with warpforge.trace(folder / "whole"):
        recorded = laps(work, seconds / 12)
    with warpforge.open(folder / "whole") as trace:
        kernels_a_run = trace.table("kernels").num_rows / len(recorded)
    plain = statistics.mean([before, typical(laps(work, seconds / 12))])
    with warpforge.trace(folder / "sampled", sample=TRIAL_SHARE, sample_window=WINDOW_S):
        runs = laps(work, seconds)
    with warpforge.open(folder / "sampled") as trace:
        query = "select start_ns, start_ns + duration_ns from windows where duration_ns > 0"
        starts, ends = (column.to_numpy() for column in trace.sql(query).columns)
        reasons = trace.sql("select stays_attached from steering").column(0).drop_null()
        [estimate] = (
            trace.sql("select sum(estimated_count)::double from kernel_totals")
            .column(0)
            .to_pylist()
        )
        losses = trace.table("losses")["reason"].to_pylist()
    at_edge = touching(runs, starts - BEFORE_NS, starts) | touching(runs, ends, ends + AFTER_NS)
    in_window = touching(runs, starts, ends)
    inside, between = typical(runs[in_window & ~at_edge]), typical(runs[~in_window & ~at_edge])
    # Against the speed between windows, so that a run which is partly in one counts twice.
    edges_s = (np.diff(runs[at_edge]).sum() - at_edge.sum() * between) / len(starts) / 1e9
    cost = SHARE * (inside / between - 1) + edges_s * SHARE / DEFAULT_WINDOW_S
    print(
        f"| {name} | {plain / 1e6:.1f} | {typical(recorded) / plain:.3f} | {len(starts)} "
        f"| {inside / between:.3f} | {edges_s * 1e3:.0f} | {between / plain:.3f} | {cost:.3%} "
        f"| {estimate / kernels_a_run / len(runs):.3f} |",
        *reasons.to_pylist(),
        *losses,
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=12, help="of sampling, for each workload")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=["storm", "large", "graph"])
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print(
        "| Workload | Run, ms | Recorded throughout | Windows | Inside one | Its edges, ms", end=""
    )
    print(f" | Between windows | At {SHARE:.0%} | Estimated kernels over true |")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, WORKLOADS[name](), options.seconds, Path(folder))


if __name__ == "__main__":
    main()
