"""Memory over a long run, and the time from a program's end to a trace that answers queries.

python benchmarks/long_run.py
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHORT = 170_000


def peak_megabytes(pid: int | str = "self") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def program(workload: str, marks: list[int], profile_to: str | None) -> None:
    """Launches kernels, and notes its own and its parent's peak memory at each of `marks`."""
    import contextlib
    import os

    import torch
    import workloads

    work = workloads.WORKLOADS[workload]()
    each = workloads.STORM_KERNELS if workload == "storm" else workloads.GRAPH_KERNELS
    cuda_only = [torch.profiler.ProfilerActivity.CUDA]
    profile = torch.profiler.profile(activities=cuda_only) if profile_to else None
    peaks, done = [], 0
    with profile or contextlib.nullcontext():
        for mark in marks:
            while done < mark:
                work()
                done += each
            torch.cuda.synchronize()
            peaks.append((peak_megabytes(), peak_megabytes(os.getppid())))
        ended = time.time()
    if profile:
        profile.export_chrome_trace(profile_to)
        peaks.append((peak_megabytes(), time.time() - ended))
    print(json.dumps({"peaks": peaks, "ended": ended}))


def launch(prefix: list[str], *arguments: object) -> dict:
    command = [*prefix, sys.executable, __file__, json.dumps(arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output) | {"returned": time.time()}


def main() -> None:
    import duckdb

    with tempfile.TemporaryDirectory() as scratch:
        trace = f"{scratch}/trace"
        run = [sys.executable, "-m", "warpforge", "run", "--overwrite", "-o", trace, "--"]
        bare = launch([], "storm", [SHORT], None)
        base = bare["peaks"][0][0]
        print(f"Untraced: {base:.0f} MB; {bare['returned'] - bare['ended']:.2f} s to exit")
        peaks = launch(run, "storm", [SHORT, 10 * SHORT], None)["peaks"]
        for kernels, (own, launcher) in zip((SHORT, 10 * SHORT), peaks, strict=True):
            added = f"{own - base:.1f} MB added to the program"
            print(f"WarpForge, {kernels:,} kernels: {added}; {launcher:.0f} MB in `run` itself")
        (during, _), (at_stop, wait) = launch([], "storm", [SHORT], f"{scratch}/t.json")["peaks"]
        added = f"{during - base:.0f} MB added, and {at_stop - base:.0f} MB once stopped"
        print(f"torch.profiler, {SHORT:,} kernels: {added}; {wait:.1f} s to stop and write")
        for workload in ("storm", "graph"):
            ended = launch(run, workload, [1_000_000], None)["ended"]
            kernels = f"'{trace}/kernels/**/*.parquet'"
            [(count, _)] = duckdb.sql(
                f"select count(*), sum(duration_ns) from {kernels}"
            ).fetchall()
            answered = time.time()
            [(exited,)] = duckdb.sql(
                f"select (start_ns + duration_ns) / 1e9 from '{trace}/processes/*.parquet' "
                "where role = 'launcher'"
            ).fetchall()
            print(
                f"WarpForge, {workload}, {count:,} kernels: queried {answered - exited:.2f} s "
                f"after the program's exit, and {answered - ended:.2f} s after its last line"
            )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        program(*json.loads(sys.argv[1]))
    else:
        main()
