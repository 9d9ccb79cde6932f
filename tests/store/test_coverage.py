"""What the projector says of how much was seen, however the journal is cut up."""

import collections
from unittest import mock

import pytest

from tests.timeline.scenes import Program
from warpforge._journal import file_writer, reader
from warpforge._journal.layout import TraceFolder
from warpforge._store.coverage import MOST_WINDOWS
from warpforge._store.projection import Projection

WINDOWS = 3 * MOST_WINDOWS


@pytest.fixture(scope="module")
def segments(tmp_path_factory):
    """Each span is named for what it must be called. A window is the first half of 1000 ns."""
    path = tmp_path_factory.mktemp("coverage") / "trace"
    with mock.patch.object(file_writer, "SEGMENT_BYTES", 60_000), Program(path) as program:
        program.span("None", 10, 20)
        long = program.span("partial", 10, None)
        program.span("partial", 30, None)
        for start in range(1000, 1000 * WINDOWS + 1, 1000):
            program.writer.emit("steering", time=program._start + 1000, window_ns=1, period_ns=2)
            program.window(start, start + 200)
            program.window(start + 200, start + 500)
            program.span("full", 900 if start == 1000 else start + 100, start + 500)
            program.span("partial", start + 400, start + 600)
            program.span("none", start + 500, start + 1000)
        program.writer.emit("span_end", span=long, time=program._start + start + 100)
    return list(reader.read_from(TraceFolder(path), program.writer.slot, 0, alive=False))


def collected(chunks):
    tables = collections.defaultdict(list)
    for chunk in chunks:
        for table, batches in chunk.items():
            tables[table] += [row for batch in batches for row in batch.to_pylist()]
    return tables


def test_spans_are_judged_across_segments_and_checkpoints_in_flat_memory(segments):
    projection, chunks, sizes = Projection(0), [], []
    for segment in segments:
        projection.fork().feed(segment.events)
        chunks.append(projection.feed(segment.events))
        sizes.append(len(checkpoint := projection.checkpoint()))
        (projection := Projection(0)).restore(checkpoint)
    tables = collected([*chunks, projection.tail(alive=False)])
    assert len(segments) > 4
    assert len(tables["spans"]) == 3 * WINDOWS + 3
    assert all(span["name"] == str(span["gpu_seen"]) for span in tables["spans"])
    assert [(row["mode"], row["sampled_share"]) for row in tables["steering"]] == [("sampled", 0.5)]
    assert sizes[-2] < 1.05 * sizes[2]


def test_a_span_that_began_in_expired_segments_is_not_seen_fully(tmp_path):
    with mock.patch.object(file_writer, "SEGMENT_BYTES", 3000), Program(tmp_path / "t") as program:
        writer = program.writer
        whole = writer.span_begin(0, b"whole", None, None)
        for _ in range(200):
            writer.emit("window_begin", window=1, time=program._start)
            writer.span_end(writer.span_begin(whole, b"step", None, None), whole, None)
        writer.span_end(whole, 0, None)
    segments = list(reader.read_from(TraceFolder(tmp_path / "t"), writer.slot, 0, alive=False))

    def seen(expired):
        projection = Projection(0)
        if expired:
            projection.skip_expired()
        tables = collected(projection.feed(segment.events) for segment in segments[expired:])
        assert not tables["losses"]
        return [span["gpu_seen"] for span in sorted(tables["spans"], key=lambda s: s["span_id"])]

    assert set(seen(0)) == {"full"}
    assert (seen(2)[0], set(seen(2)[2:])) == ("partial", {"full"})
