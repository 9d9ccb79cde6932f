"""Kernels inside the traces that an application already has."""

import re
import sys
import textwrap

from tests.driving import ROOT, cli, rows
from tests.otlp.sending import address, ancestry, duration, links, named, parent, the

APPLICATION = """
from opentelemetry import context, propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
provider.add_span_processor(warpforge.SpanProcessor())
start = provider.get_tracer("app").start_as_current_span
UNSAMPLED = {"traceparent": f"00-{'ee' * 16}-{'ff' * 8}-00"}

def request(name):
    with start(name):
        propagate.inject(carrier := {})
    return carrier

init()
"""


def play(gpu, receiver, code):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    result = gpu.run(APPLICATION + textwrap.dedent(code), flags=["--otlp", "env"], env=env)
    spans = receiver.spans()
    assert len({*map(address, spans)}) == len(spans)
    return spans, result.stderr


def test_kernels_are_children_of_the_applications_spans_which_are_sent_once(gpu, receiver):
    spans, _ = play(
        gpu,
        receiver,
        """
        with start("request"):
            launch("direct")
            with warpforge.span("ours"):
                launch("in_ours")
                with start("model"):
                    nvtx.user_push(b"range")
                    launch("deep")
                    nvtx.user_pop()
        """,
    )
    assert ancestry(spans, the(spans, "direct")) == ["direct", "request"]
    assert ancestry(spans, the(spans, "in_ours")) == ["in_ours", "ours", "request"]
    assert ancestry(spans, the(spans, "deep")) == ["deep", "range", "model", "request"]
    assert the(spans, "request")["scope"]["name"] == the(spans, "model")["scope"]["name"] == "app"


def test_an_unsampled_request_exports_no_kernels_but_records_them(gpu, receiver):
    spans, said = play(
        gpu,
        receiver,
        """
        with start("dropped", propagate.extract(UNSAMPLED)):
            launch("hidden")
            with warpforge.span("ours"):
                launch("hidden")
        with warpforge.span("batch").linked_to([UNSAMPLED]):
            launch("hidden")
        launch("seen")
        """,
    )
    assert {span["name"] for span in spans} == {"seen", "program.py", "run program.py"}
    assert "left out 3 kernels and copies of unsampled requests" in said
    assert rows(gpu.trace, "select count(*) from kernels") == [(4,)]


def test_each_request_leads_to_its_batch_whose_kernels_are_marked_shared(gpu, receiver):
    spans, _ = play(
        gpu,
        receiver,
        """
        a, b, c = map(request, "abc")
        with warpforge.span("first").child_of(a).linked_to([a, b, UNSAMPLED]):
            with warpforge.span("layer"):
                launch("k1")
        with warpforge.span("second").child_of(UNSAMPLED).linked_to([b, c]):
            launch("k2")
        link = trace.Link(trace.get_current_span(propagate.extract(c)).get_span_context())
        with start("theirs", links=[link]):
            launch("k3")
        with warpforge.span("alone").child_of(c):
            launch("k4")
        """,
    )

    def reached_from(request):
        stand_ins = [s for s in spans if parent(s) == address(the(spans, request))]
        return {
            span["name"]
            for span in spans
            for s in stand_ins
            if links(s) == [address(span)] and s["name"].endswith("(shared)")
        }

    assert [*map(reached_from, "abc")] == [set(), {"first", "second"}, {"second", "theirs"}]
    assert ancestry(spans, the(spans, "k1")) == ["k1", "layer", "first", "a"]
    assert ancestry(spans, the(spans, "k2")) == ["k2", "second"]
    assert ancestry(spans, the(spans, "k4")) == ["k4", "alone", "c"]
    assert links(the(spans, "first")) == [address(the(spans, name)) for name in "ab"]
    shared = [the(spans, f"k{n}")["attributes"].get("warpforge.shared.requests") for n in "1234"]
    assert shared == [3, 3, 1, None]
    assert "ee" * 16 not in {span["trace_id"] for span in spans}


def slow_request_of_the_example(trace, receiver):
    """Its spans, and the longest kernel among them."""
    command = [sys.executable, ROOT / "examples/service.py"]
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    result = cli("run", "-o", trace, "--otlp", "env", "--", *command, env=env)
    assert result.returncode == 0, result.stderr
    print(result.stdout, result.stderr)
    [trace_id], spans = re.findall("[0-9a-f]{32}", result.stdout), receiver.spans()
    requests, batches = named(spans, "GET /generate"), {*map(address, named(spans, "batch"))}
    leads = {parent(s) for s in spans if address(s) in batches or batches & {*links(s)}}
    assert len(requests) == 120
    assert {*map(address, requests)} <= leads
    mine = [span for span in spans if span["trace_id"] == trace_id]
    kernel = max((s for s in mine if "warpforge.kernel.id" in s["attributes"]), key=duration)
    assert ancestry(spans, kernel)[1:] == ["batch", "GET /generate"]
    return mine, kernel


def test_the_example_service_shows_its_slow_request_down_to_the_kernel(tmp_path, receiver):
    _, kernel = slow_request_of_the_example(tmp_path / "t", receiver)
    query = f"""select duration_ns from otel_ids join kernels on kind = 'kernel' and id = kernel_id
        where otel_span_id = '{kernel["span_id"]}'"""
    assert rows(tmp_path / "t", query) == [(duration(kernel),)]
