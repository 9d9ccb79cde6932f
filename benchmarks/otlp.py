"""OTLP export: encoding beside opentelemetry-sdk, and long traces to a local receiver.

python benchmarks/otlp.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from counting_receiver import receiver
from journals import long_journal
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.sdk.trace import TracerProvider

import warpforge
from warpforge._backends.cpu import _processor_name
from warpforge._exporters.otlp.placement import Run
from warpforge._exporters.otlp.translator import Translator
from warpforge._exporters.otlp.transport.settings import Signal
from warpforge._journal.layout import TraceFolder
from warpforge._resources import resource
from warpforge._store.follower import Follower

SDK_BATCH = 512  # Its batch processor's default.


def plain(value: AnyValue) -> object:
    if value.HasField("array_value"):
        return [plain(item) for item in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))


def encoding() -> None:
    """The shipped training run's kernels, to request bodies, with the same attributes."""
    follower = Follower(TraceFolder(resource("examples", "h100-training")), 1)
    chunks = [*follower.poll()]
    [process] = follower.tail()["processes"][0].to_pylist()
    translator = Translator(follower.projection, process, Run.of(process), None, {Signal.traces})
    parcels = [p for chunk in chunks for p in translator.take_in(chunk) if p.stream == "kernels"]

    def ours() -> list[bytes]:
        return [body for parcel in parcels for body, _ in parcel.requests(Resource())]

    requests = map(ExportTraceServiceRequest.FromString, ours())
    kernels = [
        (span, {pair.key: plain(pair.value) for pair in span.attributes})
        for request in requests
        for span in request.resource_spans[0].scope_spans[0].spans
    ]
    tracer, made = TracerProvider().get_tracer("benchmark"), []

    def make() -> None:
        made.clear()
        for span, attributes in kernels:
            made.append(
                tracer.start_span(
                    span.name, attributes=attributes, start_time=span.start_time_unix_nano
                )
            )
            made[-1].end(span.end_time_unix_nano)

    def encode() -> None:
        for first in range(0, len(made), SDK_BATCH):
            encode_spans(made[first : first + SDK_BATCH]).SerializeToString()

    jobs: dict[str, Callable[[], object]] = {
        "WarpForge": ours,
        "The SDK, making spans": make,
        "The SDK, encoding them": encode,
    }
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(7):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append((time.perf_counter() - start) / len(kernels) * 1e6)
    print(f"{len(kernels):,} kernels, {sum(map(len, ours())) / len(kernels):.0f} bytes each")
    for name, series in times.items():
        middle = statistics.median(series)
        ratio = middle / statistics.median(times["WarpForge"])
        print(f"{name}: {middle:.2f} µs ({min(series):.2f} to {max(series):.2f}); {ratio:.0f}×")


def delivery(trace: Path, kernels: int) -> None:
    long_journal(trace, kernels)
    # In another process, as a child's peak memory starts from its parent's.
    counting = """select (select count(*) from kernels), (select count(*) from copies),
        (select count(*) from spans) + 2 + least(count(*), 100) from unconfirmed_launches"""
    query = [sys.executable, "-m", "warpforge", "query", trace, counting, "--format", "csv"]
    kernels, copies, others = map(int, subprocess.check_output(query).split()[-1].split(b","))
    for detail in ("all", "budget") if kernels < 2_000_000 else ("all",):
        with receiver() as (url, count):
            flags = ["--to", "otlp", "--endpoint", url, "--detail", detail]
            start = time.perf_counter()
            process = subprocess.Popen([sys.executable, "-m", "warpforge", "export", trace, *flags])
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
        assert status == 0
        # The others are host spans, the run, its process, and the launches at the cut.
        assert detail != "all" or count.value == kernels + copies + others
        print(
            f"{kernels:,} kernels and {copies:,} copies, --detail {detail}: {count.value:,} spans "
            f"received in {seconds:.1f} s, with {usage.ru_maxrss * 1024 / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    print(f"{_processor_name()}, {os.cpu_count()} cores; WarpForge {warpforge.__version__}")
    for length in map(int, sys.argv[1:] or (1_000_000, 10_000_000)):
        with tempfile.TemporaryDirectory() as scratch:
            delivery(Path(scratch, "trace"), length)
    encoding()
