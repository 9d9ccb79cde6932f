"""How close a ring stays to its size, and whether anything grows as it goes round.

    python benchmarks/ring.py --max-size 32MB --seconds 20 -- python train.py

It records the command, measures the folder every 20 ms, and prints a line for each period.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from warpforge._journal.layout import TraceFolder
from warpforge._store.ring_survey import size_bytes


def resident_mb(pid: int | str) -> float:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1e3
    return 0


def keeper_mb(folder: Path) -> float:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"_store.keeper\0{folder}\0".encode() in (process / "cmdline").read_bytes():
                return resident_mb(process.name)
    return 0


def largest_kb(folder: Path, pattern: str) -> float:
    with contextlib.suppress(OSError):
        return max((path.stat().st_size for path in folder.glob(pattern)), default=0) / 1e3
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-size", default="32MB")
    parser.add_argument("--slow-span")
    parser.add_argument("--seconds", type=float, default=10, help="the length of a period")
    parser.add_argument("command", nargs="+")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "ring")
        flags = ["--max-size", given.max_size, "-o", str(folder)]
        flags += ["--slow-span", given.slow_span] if given.slow_span else []
        run = subprocess.Popen(
            [sys.executable, "-m", "warpforge", "run", *flags, "--", *given.command]
        )
        trace, began = TraceFolder(folder), time.monotonic()
        print("    s  peak MB   run MB  keeper MB  manifest kB  expiry kB", flush=True)
        while run.poll() is None:
            peak, until = 0, time.monotonic() + given.seconds
            while run.poll() is None and time.monotonic() < until:
                peak = max(peak, size_bytes(trace))
                time.sleep(0.02)
            print(
                f"{time.monotonic() - began:5.0f} {peak / 1e6:8.1f} {resident_mb(run.pid):8.0f}"
                f" {keeper_mb(folder):10.0f} {largest_kb(folder, 'manifest/*.json'):12.1f}"
                f" {largest_kb(folder, 'journal/*/expired.json'):10.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
