"""Records tens of millions of graph kernels in one process, and watches its memory.

    python benchmarks/soak.py [--millions 30] [-- OPTIONS OF warpforge run]

It needs an NVIDIA GPU to itself, and nvcc.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import warpforge

SCENES = Path(__file__).parents[1] / "tests/hardware/programs/scenes.cu"
NODES, PARTS = 1000, 5
COUNTS = """select count(*), count(*) filter (duration_ns is null or duration_ns <= 0),
    max(duration_ns) from kernels"""


def resident_mb(pid: int | str) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


def watch(run: "subprocess.Popen[bytes]", program: Path) -> list[tuple[float, float]]:
    """The memory of the program and of `warpforge run`, five times a second."""
    seen = []
    while run.poll() is None:
        time.sleep(0.2)
        try:
            for child in Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split():
                if Path(f"/proc/{child}/exe").resolve() == program:
                    seen.append((resident_mb(child), resident_mb(run.pid)))
        except OSError:
            continue
    return seen


def peaks(values: np.ndarray) -> str:
    return ", ".join(f"{part.max():,.0f}" for part in np.array_split(values, PARTS) if part.size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--millions", type=float, default=30)
    parser.add_argument("flags", nargs="*")
    options = parser.parse_args()
    replays = round(options.millions * 1e6 / NODES)
    with tempfile.TemporaryDirectory() as scratch:
        program, folder = Path(scratch, "scenes").resolve(), Path(scratch, "trace")
        subprocess.run(["nvcc", "-arch=native", SCENES, "-o", program], check=True)
        began = time.monotonic()
        command = [sys.executable, "-m", "warpforge", "run", "-o", folder, *options.flags, "--"]
        memory = np.array(
            watch(subprocess.Popen([*command, program, "soak", str(replays)]), program)
        )
        print(f"{time.monotonic() - began:.0f} s, to the end of the tables")
        size_mb = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
        with warpforge.open(folder) as trace:
            count, bad, longest_ns = trace.sql(COUNTS).to_pylist()[0].values()
            query = "select value / 1e6 from device_samples where name = 'memory_used'"
            on_device = trace.sql(f"{query} order by start_ns").column(0).to_numpy()
            print(*trace.table("devices")["name"].to_pylist())
            print("Losses:", trace.table("losses").select(["reason", "count"]).to_pylist())
    print(
        f"{count:,} of {replays * NODES:,} kernels; {bad:,} bad times; the longest {longest_ns} ns"
    )
    print(f"{size_mb:,.0f} MB on disk. Peak MB in each of {PARTS} equal parts of the run:")
    print(f"  the program {peaks(memory[:, 0])}\n  `warpforge run` {peaks(memory[:, 1])}")
    print(f"  the GPU {peaks(on_device)}")


if __name__ == "__main__":
    main()
