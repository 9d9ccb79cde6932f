"""Made-up ranks on made-up hosts, whose clocks are wrong by known amounts."""

import numpy as np

from warpforge._journal.bulk_writer import BulkWriter, from_rows, records
from warpforge._journal.layout import TraceFolder
from warpforge._schema.events import ENUMS

US, MS, S = 10**3, 10**6, 10**9
START, EPOCH = 10**6 * S, 1_700_000_000 * S
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"


def rhythm(count, period_ns=10 * MS, jitter_ns=300 * US, seed=0):
    """When a job's collectives truly end."""
    gaps = period_ns + np.random.default_rng(seed).normal(0, jitter_ns, count)
    return START + np.cumsum(gaps).astype("i8")


def add_rank(path, rank, host, kernels, *, offset_ns=0, drift_ppm=0, noise_ns=2 * US, windows=()):
    """`kernels` has the true ends for each name, and `windows` are by the host's own clock."""
    trace, texts = TraceFolder(path), [None]
    if not trace.exists():
        trace.create(overwrite=False, overwrite_hint="")

    def intern(text):
        texts.append(text)
        return len(texts) - 1

    true = np.concatenate([np.zeros(0, "i8"), *kernels.values()])
    names = np.repeat([*map(intern, kernels)], [*map(len, kernels.values())])
    error = drift_ppm * 1e-6 * (true - START)
    error += np.random.default_rng(1000 + rank).normal(0, noise_ns, len(true))
    ends = true + offset_ns + error.astype("i8")
    seen = np.full(len(ends), not windows)
    for begin, end in windows:
        seen |= (begin <= ends) & (ends < end)
    ends, names = ends[seen], names[seen]
    process = {"time": START, "host": host, "boot_id": f"boot-{host}", "facts": f"RANK={rank}\0"}
    device = {"device": rank, "uuid": f"GPU-{host}-{rank}", "claimed": 1, "backend": "nvidia"}
    events = {
        "process": from_rows("process", [process | {"role": "program"}], intern),
        "device": from_rows("device", [device], intern),
        "end": from_rows("end", [{"time": START, "ending": "exited"}], intern),
        "kernel": records(
            "kernel",
            len(ends),
            kernel=np.arange(1, len(ends) + 1),
            start=ends - 50 * US,
            end=ends,
            name=names,
            device=rank,
            backend=ENUMS["backend"].index("nvidia"),
            timing=ENUMS["timing"].index("device"),
        ),
    }
    for side, kind in enumerate(("window_begin", "window_end")):
        rows = [{"window": n, "time": each[side]} for n, each in enumerate(windows, 1)]
        events[kind] = from_rows(kind, rows, intern)
    with BulkWriter(trace, EPOCH, texts) as writer:
        writer.write_segment(events)
