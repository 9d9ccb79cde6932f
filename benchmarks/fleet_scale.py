"""What `warpforge summary` costs on the raw journals of 64 simulated ranks on 8 hosts.

python benchmarks/fleet_scale.py [MILLIONS_OF_KERNELS ...] [--sample 0.02] [--expired 0.5]

One fresh process projects them and then summarises, and its answers are checked. It is watched
from outside, so Linux is needed. 100 million kernels need 23 GB in $TMPDIR.
"""

import argparse
import contextlib
import functools
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import ranks

from warpforge._backends.cpu import _processor_name
from warpforge._journal.layout import TraceFolder
from warpforge._journal.upkeep import Upkeep
from warpforge._store.manifest import Manifest

_POLL_S = 0.1
_HEADING = """\
|   Kernels | Projection: s | CPU s |  MB | Summary: s | CPU s | Both: s | s per million | Peak MB \
| Temporary MB | Raw GB | Kept GB | Load |
|---|---|---|---|---|---|---|---|---|---|---|---|---|"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_bytes: int


def size_bytes(folder: Path) -> int:
    total = 0
    for root, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(os.path.join(root, name)).st_size
    return total


def cost_so_far(pid: int, began: float) -> Cost:
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    cpu_s = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return Cost(time.perf_counter() - began, cpu_s, int(peak[1]) * 1024 if peak else 0)


def summarise(trace: Path, temporary: Path) -> tuple[dict[str, Any], Cost, Cost, int]:
    """The summary; the cost until all was projected, and in all; the most temporary bytes."""
    command = [sys.executable, "-m", "warpforge", "summary", "--json", trace]
    waiting, projected, most_bytes = TraceFolder(trace).slots(), None, 0
    with tempfile.TemporaryFile() as out:
        began = time.perf_counter()
        child = subprocess.Popen(command, stdout=out, env=os.environ | {"TMPDIR": str(temporary)})
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            while waiting and (manifest := Manifest.load(str(trace), waiting[-1])):
                if not manifest.complete:
                    break
                waiting.pop()
            if not waiting and not projected:
                projected = cost_so_far(child.pid, began)
            most_bytes = max(most_bytes, size_bytes(temporary))  # DuckDB spills there.
            time.sleep(_POLL_S)
        _, status, usage = ended
        child.returncode = os.waitstatus_to_exitcode(status)
        assert child.returncode == 0
        assert projected
        cpu_s = usage.ru_utime + usage.ru_stime
        whole = Cost(time.perf_counter() - began, cpu_s, usage.ru_maxrss * 1024)
        out.seek(0)
        return json.load(out), projected, whole, most_bytes


def check(summary: dict[str, Any], job: ranks.Job, kernels: int, total_ns: int) -> None:
    assert sum(row["count"] for row in summary["kernels"]) == kernels
    assert sum(row["total_ns"] for row in summary["kernels"]) == total_ns
    assert len(summary["devices"]) == ranks.RANKS
    titles = [finding["title"] for finding in summary["findings"]]
    assert any(title.startswith(f"Rank {ranks.STRAGGLER} keeps") for title in titles), titles
    assert len(summary["clocks"]) == ranks.RANKS // ranks.RANKS_A_HOST
    reference = summary["clocks"][0]
    for clock in summary["clocks"]:
        true_ns, base_ns = (ranks.clock_offset_ns(c["first_rank"]) for c in (clock, reference))
        assert abs(clock["offset_ns"] - reference["offset_ns"] - true_ns + base_ns) < 5000, clock
    if not job.expired:
        [steps] = [row for row in summary["spans"] if row["name"] == "step"]
        assert (steps["spans"], steps["kernels"]) == (job.steps * ranks.RANKS, kernels)
        assert summary["losses"] == summary["unconfirmed"] == []


def write(job: ranks.Job) -> tuple[int, int]:
    """In other processes, as a child's peak memory starts at its parent's."""
    trace = TraceFolder(job.path)
    trace.create(overwrite=False, overwrite_hint="")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        written = list(pool.map(functools.partial(ranks.write_rank, job), range(ranks.RANKS)))
    if job.expired:
        Upkeep(max_size_bytes=1 << 40).save(trace)
        ranks.expire(job)
    os.sync()  # Or the measured process would wait for that.
    return sum(count for count, _ in written), sum(total_ns for _, total_ns in written)


def measure(job: ranks.Job) -> None:
    kernels, total_ns = write(job)
    raw_bytes = size_bytes(job.path)
    with tempfile.TemporaryDirectory() as temporary:
        summary, first, whole, temporary_bytes = summarise(job.path, Path(temporary))
    print(
        f"| {kernels:,} | {first.wall_s:.1f} | {first.cpu_s:.1f} | {first.peak_bytes / 1e6:.0f} "
        f"| {whole.wall_s - first.wall_s:.1f} | {whole.cpu_s - first.cpu_s:.1f} "
        f"| {whole.wall_s:.1f} | {whole.wall_s / kernels * 1e6:.2f} | {whole.peak_bytes / 1e6:.0f} "
        f"| {temporary_bytes / 1e6:.0f} | {raw_bytes / 1e9:.1f} | {size_bytes(job.path) / 1e9:.1f} "
        f"| {os.getloadavg()[0]:.1f} |",
        flush=True,
    )
    check(summary, job, kernels, total_ns)


def main(millions: list[float], sample: float, expired: float, keep: Path | None) -> None:
    print(f"{_processor_name()}, {os.cpu_count()} cores\n{_HEADING}", flush=True)
    for size in millions:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(keep or folder, f"{size:g}M")
            measure(ranks.Job.of(path, round(size * 1e6), sample, expired))
    print("Counts and totals are exact, the straggler is named, and the clocks' offsets are found.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("millions", type=float, nargs="*", default=[12.5, 25, 50, 100])
    parser.add_argument("--sample", type=float, default=1, help="the share that is in windows")
    parser.add_argument("--expired", type=float, default=0, help="the share that a ring dropped")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the traces")
    main(**vars(parser.parse_args()))
