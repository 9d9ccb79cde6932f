"""What many hosts cost: claiming slots, merging, and estimating clock offsets. All are made up.

python benchmarks/hosts.py
"""

import heapq
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parent.parent))

import warpforge
from tests.hosts.ranks import ALL_REDUCE, MS, add_rank, rhythm
from warpforge._journal import claims
from warpforge._store import clocks

SERVICE_S, TRAVEL_S = 50e-6, 200e-6


class ServerDouble:
    """A file server that answers one request at a time, on a simulated clock.

    Each rank is a thread, and only the one whose time is the earliest runs.
    """

    def __init__(self) -> None:
        self.now = self.free = 0.0
        self.requests, self.names = 0, set[str]()
        self.waiting: list[tuple[float, int, threading.Semaphore]] = []
        self.idle = threading.Semaphore(0)

    def sleep(self, seconds: float) -> None:
        turn = threading.Semaphore(0)
        heapq.heappush(self.waiting, (self.now + seconds, id(turn), turn))
        self.idle.release()
        turn.acquire()

    def exists(self, path: str, *, make: bool = False) -> bool:
        self.requests += 1
        found = path in self.names
        if make:
            self.names.add(path)
        self.free = max(self.free, self.now) + SERVICE_S
        self.sleep(self.free - self.now + TRAVEL_S)
        return found

    def mkdir(self, path: str) -> None:
        if self.exists(path, make=True):
            raise FileExistsError

    def run(self, ranks: int) -> None:
        def rank() -> None:
            claims.claim_number("journal", 1 << 15)
            self.idle.release()

        for _ in range(ranks):
            threading.Thread(target=rank).start()
            self.idle.acquire()
        while self.waiting:
            self.now, _, turn = heapq.heappop(self.waiting)
            turn.release()
            self.idle.acquire()


def claiming(ranks: int) -> None:
    server = ServerDouble()
    with (
        mock.patch.object(os.path, "lexists", server.exists),
        mock.patch.object(os, "mkdir", server.mkdir),
        mock.patch.object(time, "sleep", server.sleep),
    ):
        server.run(ranks)
    each = server.requests / ranks
    print(f"{ranks:,} ranks claim at once: {each:.0f} requests each, {server.now:.1f} s simulated")


def merging(traces: int, kernels: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(traces):
            add_rank(f"{folder}/job/{rank}", rank, "node", {"gemm": rhythm(kernels)})
        command = [sys.executable, "-m", "warpforge", "merge", "job", "-o", "merged"]
        quiet = subprocess.DEVNULL
        child = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
    cpu_s, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000
    print(f"merging {traces * kernels:,} kernels: {cpu_s:.1f} CPU s, {peak_mb:.0f} MB")


def estimating(hosts: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(hosts):
            add_rank(
                f"{folder}/t", rank, f"n{rank}", {ALL_REDUCE: rhythm(60_000)}, offset_ns=rank * MS
            )
        with warpforge.open(f"{folder}/t") as trace:
            began = time.process_time()
            found = clocks.offsets(trace)
            cpu_s = time.process_time() - began
    worst_ns = max(abs(each.offset_ns - each.first_rank * MS) for each in found)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        f"offsets of {hosts} hosts: {cpu_s:.1f} CPU s, {peak_mb:.0f} MB, "
        f"the worst off by {worst_ns:,} ns"
    )


if __name__ == "__main__":
    for measure, sizes in (
        (merging, (8, 64)),
        (estimating, (8, 64)),
        (claiming, (100, 1000, 3000)),
    ):
        for size in sizes:
            measure(size)
