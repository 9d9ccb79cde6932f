"""What a timeline export costs: time, bytes and peak memory, of the whole command.

python benchmarks/timeline.py [KERNELS…]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from journals import long_journal

import warpforge
from warpforge._backends.cpu import _processor_name

# A process's peak starts as that of its parent when it forks, so a small one stands between.
_MEASURER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def export(trace: Path, file_format: str, path: Path) -> tuple[float, float, int]:
    """Seconds on the clock, seconds of CPU, and peak bytes of memory."""
    command = [sys.executable, "-m", "warpforge", "export", trace, "--to", file_format, "-o", path]
    start = time.perf_counter()
    usage = subprocess.check_output([sys.executable, "-c", _MEASURER, *command]).split()
    return time.perf_counter() - start, float(usage[-2]), int(usage[-1]) * 1024


def measure(folder: Path, wanted: int) -> None:
    """The trace is projected beforehand, as `warpforge run` leaves it."""
    long_journal(folder / "trace", wanted)
    with warpforge.open(folder / "trace") as trace:
        tables = ("kernels", "copies", "api_calls")
        counts = {name: trace.sql(f"select count(*) from {name}")[0][0].as_py() for name in tables}
    print(", ".join(f"{count:,} {name}" for name, count in counts.items()))
    is_short = wanted <= 2_000_000
    for file_format in ("perfetto", "chrome") if is_short else ("perfetto",):
        path = folder / file_format
        repeats = 5 if is_short and file_format == "perfetto" else 1
        runs = [export(folder / "trace", file_format, path) for _ in range(repeats)]
        clock, cpu, peak = zip(*runs, strict=True)
        print(
            f"  {file_format}: {statistics.median(clock):.2f} s ({min(clock):.2f} to "
            f"{max(clock):.2f}), {statistics.median(cpu):.2f} s of CPU, "
            f"{path.stat().st_size / counts['kernels']:.1f} bytes a kernel, "
            f"{max(peak) / 1e6:.0f} MB at the peak"
        )
        path.unlink()


if __name__ == "__main__":
    print(f"{_processor_name()}, {os.cpu_count()} cores")
    for kernels in list(map(int, sys.argv[1:])) or [1_000_000, 10_000_000]:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), kernels)
