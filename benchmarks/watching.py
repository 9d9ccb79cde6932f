"""What `warpforge top` costs, on made-up ranks that each run 2,000 kernels a second.

python benchmarks/watching.py [RANKS]
"""

import os
import resource
import statistics
import sys
import tempfile
import time

import numpy as np

from warpforge._analysis.live.scene import Scene
from warpforge._cli.top_view import frame
from warpforge._journal import host
from warpforge._journal.columns import record_type
from warpforge._journal.file_writer import FileWriter
from warpforge._journal.layout import TraceFolder
from warpforge._schema.events import EVENTS, code

SECOND, KERNELS, HISTORY_S, FRAMES = 10**9, 2000, 5, 20


def one_second(writer: FileWriter, number: int, start: int) -> None:
    ids = number * KERNELS + 1 + np.arange(KERNELS)
    times = start + np.arange(KERNELS) * (SECOND // KERNELS)
    launch = code("category", "launch")
    for kind, fields in {
        "call_begin": {"call": ids, "correlation": ids, "time": times, "category": launch},
        "call_end": {"call": ids, "time": times + 1000},
        "kernel": {"kernel": ids, "correlation": ids, "start": times, "end": times + 300_000},
    }.items():
        records = np.zeros(KERNELS, record_type(kind))
        for name, values in fields.items():
            records[name] = values
        writer.write_many(EVENTS[kind], records.tobytes())


def measure(trace: TraceFolder, ranks: int, clock: list[int]) -> None:
    writers = []
    for rank in range(ranks):
        os.environ["RANK"] = str(rank)
        writers.append(FileWriter(trace, "program", ["train.py"], b""))
        writers[-1].emit("window_begin", 0, window=1, time=clock[0])
        writers[-1].span_begin(0, b"train", None, None)
    scene, costs_s, peaks_mb = Scene(trace, 5), [], []
    for number in range(HISTORY_S + FRAMES):
        clock[0] += SECOND
        for writer in writers:
            one_second(writer, number, clock[0] - SECOND)
        if number >= HISTORY_S - 1:
            started = time.process_time()
            list(scene.polling())
            frame(picture := scene.picture(), 160, 50)
            costs_s.append(time.process_time() - started)
            peaks_mb.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    rate = statistics.median(row["kernels_per_s"] for row in picture["processes"])
    print(f"{ranks} ranks, shown at {rate:,.0f} kernels a second each")
    print(f"first frame, after {HISTORY_S} s: {costs_s[0]:.2f} s of CPU")
    print(f"later frames: {statistics.mean(costs_s[1:]):.3f} s of CPU each")
    print(f"peak memory: {peaks_mb[FRAMES // 2]} MB halfway, {peaks_mb[-1]} MB at the end")
    for writer in writers:
        writer.abandon()


def main() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    clock = [host.now()]
    host.now = lambda: clock[0]  # So that a second passes for each frame, whatever that takes.
    with tempfile.TemporaryDirectory() as folder:
        trace = TraceFolder(folder)
        trace.create(overwrite=False, overwrite_hint="")
        measure(trace, int(sys.argv[1]) if sys.argv[1:] else 64, clock)


if __name__ == "__main__":
    main()
