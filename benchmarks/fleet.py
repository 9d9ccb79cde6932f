"""What `warpforge query` costs over many runs: time and peak memory, of the whole command.

python -m benchmarks.fleet [--runs 1000] [--long-runs 100] [--keep DIR]

The runs are hard links to one trace, so their files are read from the page cache.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import warpforge
from benchmarks.journals import long_journal
from warpforge._resources import resource

# A process's peak starts as that of its parent when it forks, so a small one stands between.
_MEASURER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""
_P50 = "select commit, median(duration_ns) from kernels where name like '%gemm%' group by commit"
_TOTALS = "select run, name, count(*), sum(duration_ns) from kernels group by all"
_ONE_NAME = "select run, count(*) from kernels where name = (?) group by run"


def repeat(trace: Path, fleet: Path, runs: int) -> int:
    """Gives the kernels of them all."""
    with warpforge.open(trace) as opened:
        kernels = opened.sql("select count(*) from kernels")[0][0].as_py()
    for number in range(runs):
        if not (copy := fleet / f"{number // 100:02d}" / f"{number:04d}").exists():
            shutil.copytree(trace, copy, copy_function=os.link)
    return int(kernels * runs)


def measure(label: str, fleet: Path, sql: str) -> None:
    command = [sys.executable, "-m", "warpforge", "query", str(fleet), sql, "--format", "csv"]
    started = time.perf_counter()
    usage = subprocess.check_output([sys.executable, "-c", _MEASURER, *command], text=True)
    wall_s, (cpu_s, peak_kib) = time.perf_counter() - started, map(float, usage.split())
    print(f"  {label:34} {wall_s:6.1f} s {cpu_s:6.1f} CPU-s {peak_kib / 1e3:6.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--long-runs", type=int, default=100, help="of a million kernels each")
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        if not (root / "short").exists():
            shutil.copytree(resource("examples", "h100-training"), root / "short")
            long_journal(root / "long", 1_000_000)

        kernels = repeat(root / "short", fleet := root / "many", options.runs)
        print(f"{options.runs:,} runs, {kernels:,} kernels")
        measure("open", fleet, "select 1")
        measure("the table runs", fleet, "from runs")
        measure("one kernel's p50 by commit", fleet, _P50)
        measure("steps of a hundred runs", fleet, "from steps where run like '00/%'")

        kernels = repeat(root / "long", fleet := root / "large", options.long_runs)
        print(f"{options.long_runs:,} runs, {kernels:,} kernels")
        with warpforge.open(root / "long") as opened:
            name = opened.sql("select mode(name) from kernels")[0][0].as_py().replace("'", "''")
        measure("open", fleet, "select 1")
        measure("one kernel's p50 by commit", fleet, _P50)
        measure("one kernel, by its exact name", fleet, _ONE_NAME.replace("?", f"'{name}'"))
        measure("totals by run and name", fleet, _TOTALS)
        measure("the same, of one run", fleet, f"from ({_TOTALS}) where run = '00/0000'")


if __name__ == "__main__":
    main()
