"""Made-up journals, written with the product's own plain writer."""

from unittest import mock

import warpforge
from warpforge._journal import file_writer
from warpforge._journal.file_writer import FileWriter
from warpforge._journal.host import now
from warpforge._journal.layout import TraceFolder
from warpforge._schema.tables import TABLES


def new_writer(path):
    trace = TraceFolder(path)
    trace.create(overwrite=False, overwrite_hint="")
    return FileWriter(trace, "program", ["made-up", "an argument"], b"")


def gpu_kernel(writer, name, start, end, **fields):
    defaults = {"kernel": writer.next_kernel_id(), "backend": "nvidia", "timing": "device"}
    writer.emit("kernel", name=name, start=start, end=end, **defaults | fields)


def training(path, steps=30, launches=8, segment_bytes=6000, close=True):
    """Small segments, and kernels that come a step after their launches, so joins cross them."""
    with mock.patch.object(file_writer, "SEGMENT_BYTES", segment_bytes):
        writer, call, late = new_writer(path), 0, []
        whole = writer.span_begin(0, b"run", None, None)
        for step in range(steps + 1):
            for number, time in late:
                name = f"void kernel<{number % 5}>(int)"
                gpu_kernel(writer, name, time + 9, time + 10 + number, correlation=number)
            late, span = [], writer.span_begin(whole, b"step", b'{"step": %d}' % step, None)
            for _ in range(launches if step < steps else 0):
                call += 1
                late.append((call, now()))
                writer.emit(
                    "call_begin",
                    call=call,
                    correlation=call,
                    time=late[-1][1],
                    span=step + 2,
                    name="cuLaunchKernel",
                    category="launch",
                    span_source="launch",
                )
                writer.emit("call_end", call=call, time=now())
            writer.span_end(span, whole, None)
        if close:
            writer.span_end(whole, 0, None)
            writer.close("exited", 0)
    return writer


def all_rows(path):
    """Every table, in an order that does not depend on how it was cut into parts."""
    with warpforge.open(path) as trace:
        return {name: sorted(trace.table(name).to_pylist(), key=repr) for name in TABLES}
