"""What WarpForge costs on the CPU: a span beside opentelemetry-sdk's, and projection.

python benchmarks/host_costs.py
"""

import os
import shutil
import statistics
import tempfile
import time
import timeit
from pathlib import Path

from journals import long_journal
from opentelemetry.sdk.trace import TracerProvider

import warpforge
from warpforge._backends.cpu import _processor_name

KERNELS = 3_000_000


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


def projection(folder: Path) -> None:
    """All of it: checksums, joins, Parquet for every table, compressing the journal, fsync."""
    long_journal(folder / "journal", KERNELS)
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
