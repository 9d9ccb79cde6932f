"""How fast a trace goes to SeaweedFS on loopback and back, and what a week's manifest costs.

python benchmarks/upload.py
"""

import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import warpforge
from tests.hosts.ranks import add_rank, rhythm
from tests.peers.seaweed import seaweed
from warpforge._journal.layout import TraceFolder
from warpforge._store import upload_manifest
from warpforge._store.bucket import Bucket
from warpforge._store.manifest import Manifest
from warpforge._store.part_files import Part, digest
from warpforge._store.upload import upload_once

RANKS, KERNELS = 8, 500_000
TABLES = ("kernels", "api_calls", "copies", "spans")


def throughput(url: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(RANKS):
            add_rank(f"{folder}/t", rank, "node", {"gemm": rhythm(KERNELS, seed=rank)})
        warpforge.open(f"{folder}/t").close()
        began_s, began_cpu_s = time.monotonic(), time.process_time()
        sent = upload_once(TraceFolder(f"{folder}/t"), url)
        took_s, cpu_s = time.monotonic() - began_s, time.process_time() - began_cpu_s
    assert not sent.shortfall, sent.shortfall
    print(
        f"upload of {RANKS * KERNELS:,} kernels: {sent.size_bytes / 1e6:.0f} MB in {sent.objects} "
        f"objects, {took_s:.1f} s, {cpu_s:.1f} CPU s"
    )
    began_s, began_cpu_s = time.monotonic(), time.process_time()
    with warpforge.open(url) as trace:
        assert trace.sql("select count(*) from kernels")[0][0].as_py() == RANKS * KERNELS
    took_s, cpu_s = time.monotonic() - began_s, time.process_time() - began_cpu_s
    print(f"counting them from the URL: {took_s:.1f} s, {cpu_s:.1f} CPU s")


def long_manifest(url: str, numbers: int = 16_000) -> None:
    """A part of four tables every 38 s, for a week."""
    parts = [
        Part(table, number, 131_072, 1_000_000, digest(b"%d" % number), number, number)
        for number in range(numbers)
        for table in TABLES
    ]
    pager = upload_manifest.Pager(Bucket(url), 0)
    head = pager.head(Manifest(next_part=numbers, parts=parts))
    plain = pager.head(Manifest(next_part=numbers, parts=parts, complete=True))
    print(
        f"manifest of {len(parts):,} parts: {len(plain) / 1e6:.1f} MB, "
        f"of which a change sends {len(head) / 1e3:.0f} kB"
    )


if __name__ == "__main__":
    with seaweed() as server:
        os.environ.update(server.variables)
        throughput(f"{server.url}/throughput")
        long_manifest(f"{server.url}/manifest")
