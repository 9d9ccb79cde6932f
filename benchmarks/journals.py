"""Long journals for benchmarks, made of a real capture."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from warpforge._journal import frames, reader
from warpforge._journal.layout import RAW, TraceFolder
from warpforge._resources import resource
from warpforge._schema.events import EVENTS

KERNELS_A_SEGMENT = 26_000


def tiled(kind: str, records: np.ndarray, size: int) -> Callable[[int, int], bytes]:
    """Gives any stretch of an endless repetition of `records`, with ids and times that go on."""
    words = records.view("<i8").reshape(-1, size // 8)
    rising = dict.fromkeys(("kernel", "copy", "call", "correlation"), 1 << 20)
    rising |= dict.fromkeys(("span", "parent"), 1 << 8)
    rising |= dict.fromkeys(("time", "start", "end"), 1 << 34)

    def stretch(first: int, count: int) -> bytes:
        laps, rows = np.divmod(np.arange(first, first + count), len(words))
        chosen = words[rows]
        for field in EVENTS[kind].fields:
            if field.name in rising and field.offset < size:  # The capture may lack later fields.
                column = chosen[:, field.offset // 8]
                column += laps * rising[field.name] * (column != 0)
        return chosen.tobytes()

    return stretch


def long_journal(path: Path, kernels: int) -> None:
    """The shipped H100 training run, over and over, in raw segments as the collector cuts them."""
    sample = TraceFolder(resource("examples", "h100-training"))
    trace = TraceFolder(path)
    trace.create(overwrite=False, overwrite_hint="")
    os.mkdir(trace.writer(1))
    segments = [reader.read_finished(sample, 1, n, last=False) for n in sample.segments(1)]
    source = max(segments, key=lambda segment: len(segment.events["kernel"]))
    payloads = {key: np.concatenate(parts) for key, parts in source.payloads.items()}
    kinds = ("kernel", "copy", "call_begin", "call_end", "span_begin", "span_end")
    busy = {EVENTS[kind].id: kind for kind in kinds}
    once = {EVENTS[kind].id for kind in ("segment", "text", "process", "anchor", "end", "seal")}
    for number in range(kernels // KERNELS_A_SEGMENT + 1):
        out: list[bytes] = []
        for (kind, size), records in payloads.items():
            data, step = records.tobytes() if kind in once else b"", len(records)
            if kind in busy:
                share = len(records) // size * KERNELS_A_SEGMENT / len(source.events["kernel"])
                first, last = int(number * share), int((number + 1) * share)
                data = tiled(busy[kind], records, size)(first, last - first)
                step = 65536 // size * size
            for start in range(0, len(data), step):
                out.append(frames.encode(kind, size, number, len(out), data[start : start + step]))
        Path(trace.segment(1, number, RAW)).write_bytes(b"".join(out))
