"""A trace stays small enough for Jaeger, and its totals stay exact."""

import collections
import tempfile
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.driving import ROOT, rows
from tests.otlp.sending import ancestry, duration, export_cli, exported, named, the
from tests.synthetic import gpu_kernel, new_writer
from warpforge._journal import file_writer

SAMPLE = ROOT / "examples/h100-training"
TOTALS = """select otel_trace_id, name, count(*), sum(duration_ns)::bigint, max(duration_ns)
    from kernels join otel_ids on kind = 'kernel' and id = kernel_id group by all order by 1, 2"""


def kernel_totals(spans):
    found = collections.defaultdict(list)
    for span in spans:
        about = span["attributes"]
        if "warpforge.kernel.id" in about:
            found[span["trace_id"], about["warpforge.kernel.name"]].append(
                (1, *[duration(span)] * 2)
            )
        elif "warpforge.folded.count" in about and "warpforge.folded.bytes" not in about:
            name, *totals = (
                about[f"warpforge.folded.{key}"] for key in ("name", "count", "total_ns", "max_ns")
            )
            found[span["trace_id"], name].append(totals)
    columns = {key: [*zip(*parts, strict=True)] for key, parts in found.items()}
    return sorted((*key, sum(n), sum(ns), max(most)) for key, (n, ns, most) in columns.items())


def test_totals_are_exact_and_the_folding_is_stated(receiver):
    result = export_cli(SAMPLE, receiver, "--span-budget", "40")
    spans = receiver.spans()
    assert kernel_totals(spans) == rows(SAMPLE, TOTALS)
    abouts = [span["attributes"] for span in spans]
    copied = sum(a.get("warpforge.copy.bytes", a.get("warpforge.folded.bytes", 0)) for a in abouts)
    assert [(copied,)] == rows(SAMPLE, "select sum(size_bytes) from copies")
    counts = [
        about["warpforge.folded.count"] for about in abouts if "warpforge.folded.count" in about
    ]
    assert the(spans, "train.py")["attributes"]["warpforge.export.folded"] == sum(counts) > 8000
    assert f"folded {sum(counts):,} kernels and copies" in result.stderr
    assert f"into {len(counts):,} summary spans" in result.stderr


def test_a_huge_step_stays_within_the_default_budget_unless_all_is_asked_for(gpu, receiver):
    gpu.run("""
        init()
        with warpforge.span("huge"):
            launch_many(9000, "common")
            with warpforge.span("inner"):
                launch("rare")
                launch("common", ns=777)
        with warpforge.span("small"):
            launch_many(50, "common")
    """)
    spans = exported(gpu.trace).spans()
    assert max(collections.Counter(span["trace_id"] for span in spans).values()) < 2010
    assert ancestry(spans, the(spans, "rare")) == ["rare", "inner", "huge"]
    summaries = named(spans, "common (folded)")
    assert {tuple(ancestry(spans, summary)[1:]) for summary in summaries} == {("huge",)}
    slowest = max(summaries, key=lambda span: span["attributes"]["warpforge.folded.max_ns"])
    assert rows(gpu.trace, "select arg_max(kernel_id, duration_ns) from kernels") == [
        (slowest["attributes"]["warpforge.folded.slowest_id"],)
    ]
    assert "folded" not in export_cli(gpu.trace, receiver, "--detail", "all").stderr
    assert len(named(receiver.spans(), "common")) == 9051


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from("abc"), st.integers(0, 9)), max_size=80),
    st.sampled_from("0135"),
)
def test_totals_are_exact_however_kernels_fall_in_segments(kernels, budget):
    with (
        tempfile.TemporaryDirectory() as path,
        mock.patch.object(file_writer, "SEGMENT_BYTES", 1500),
    ):
        writer = new_writer(path)
        first = writer.span_begin(0, b"ended", None, None)
        writer.span_begin(first, b"inner", None, None)
        writer.span_begin(0, b"open", None, None)
        writer.span_end(first, 0, None)
        for span, name, ns in kernels:
            gpu_kernel(writer, name, 100, 100 + ns, span=span)
        writer.close("exited", 0)
        spans = exported(path, budget).spans()
        assert kernel_totals(spans) == rows(path, TOTALS)
        assert len({span["span_id"] for span in spans}) == len(spans)
