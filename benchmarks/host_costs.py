"""What WarpForge costs on the CPU: a span beside opentelemetry-sdk's, and projection.

python benchmarks/host_costs.py
"""

import os
import shutil
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from opentelemetry.sdk.trace import TracerProvider

import warpforge
from warpforge._backends.cpu import _processor_name
from warpforge._journal import frames, reader
from warpforge._journal.layout import RAW, TraceFolder
from warpforge._resources import resource
from warpforge._schema.events import EVENTS

KERNELS, KERNELS_A_SEGMENT = 3_000_000, 26_000


def microseconds(statement: str, **names: object) -> float:
    return timeit.timeit(statement, globals=names, number=20_000) / 20_000 * 1e6


def report(label: str, samples: list[float], unit: str) -> float:
    middle = statistics.median(samples)
    print(f"{label}: {middle:.2f} {unit} ({min(samples):.2f} to {max(samples):.2f})")
    return middle


def spans(folder: Path) -> None:
    """The SDK's span has no processor or exporter, which is the least that it can cost."""
    start = TracerProvider().get_tracer("benchmark").start_as_current_span
    for label, ours, theirs in (
        ("no attributes", "with span('step'): pass", "with start('step'): pass"),
        (
            "one attribute",
            "with span('step', batch=3): pass",
            "with start('step', attributes={'batch': 3}): pass",
        ),
    ):
        samples: dict[str, list[float]] = {"idle": [], "recording": [], "sdk": []}
        for _ in range(9):
            samples["idle"].append(microseconds(ours, span=warpforge.span))
            samples["sdk"].append(microseconds(theirs, start=start))
            with warpforge.trace(folder, overwrite=True):
                time.sleep(0.5)  # For the projector to start.
                samples["recording"].append(microseconds(ours, span=warpforge.span))
        medians = {name: report(f"Span, {label}, {name}", s, "µs") for name, s in samples.items()}
        print(f"  ours over the SDK's: {medians['recording'] / medians['sdk']:.2f}")


def tiled(kind: str, records: np.ndarray, size: int) -> Callable[[int, int], bytes]:
    """Gives any stretch of an endless repetition of `records`, with ids and times that go on."""
    words = records.view("<i8").reshape(-1, size // 8)
    rising = dict.fromkeys(("kernel", "copy", "call", "correlation"), 1 << 20)
    rising |= dict.fromkeys(("time", "start", "end"), 1 << 34)

    def stretch(first: int, count: int) -> bytes:
        laps, rows = np.divmod(np.arange(first, first + count), len(words))
        chosen = words[rows]
        for field in EVENTS[kind].fields:
            if field.name in rising:
                chosen[:, field.offset // 8] += laps * rising[field.name]
        return chosen.tobytes()

    return stretch


def long_journal(path: Path) -> None:
    """The shipped H100 training run, over and over, in raw segments as the collector cuts them."""
    sample = TraceFolder(resource("examples", "h100-training"))
    trace = TraceFolder(path)
    trace.create(overwrite=False, overwrite_hint="")
    os.mkdir(trace.writer(0))
    segments = [reader.read_finished(sample, 1, n, last=False) for n in sample.segments(1)]
    source = max(segments, key=lambda segment: len(segment.events["kernel"]))
    payloads = {key: np.concatenate(parts) for key, parts in source.payloads.items()}
    busy = {EVENTS[kind].id: kind for kind in ("kernel", "copy", "call_begin", "call_end")}
    once = {EVENTS[kind].id for kind in ("segment", "text", "process", "anchor", "end", "seal")}
    for number in range(KERNELS // KERNELS_A_SEGMENT + 1):
        out: list[bytes] = []
        for (kind, size), records in payloads.items():
            data, step = records.tobytes() if kind in once else b"", len(records)
            if kind in busy:
                count = len(records) // size * KERNELS_A_SEGMENT // len(source.events["kernel"])
                data = tiled(busy[kind], records, size)(number * count, count)
                step = 65536 // size * size
            for start in range(0, len(data), step):
                out.append(frames.encode(kind, size, number, len(out), data[start : start + step]))
        Path(trace.segment(0, number, RAW)).write_bytes(b"".join(out))


def projection(folder: Path) -> None:
    """All of it: checksums, joins, Parquet for every table, compressing the journal, fsync."""
    long_journal(folder / "journal")
    rates = []
    for _ in range(5):
        shutil.copytree(folder / "journal", folder / "copy")
        os.sync()
        start = time.perf_counter()
        with warpforge.open(folder / "copy") as trace:
            seconds = time.perf_counter() - start
            [counts] = trace.sql("select count(*) as kernels from kernels").to_pylist()
        rates.append(counts["kernels"] / seconds / 1e6)
        shutil.rmtree(folder / "copy")
    report("Projection", rates, "million kernels a second")


if __name__ == "__main__":
    print(f"{_processor_name()}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        spans(Path(scratch, "spans"))
        projection(Path(scratch))
