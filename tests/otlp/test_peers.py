"""A real H100 trace goes through real receivers, and is read back against its own tables."""

import base64
import collections
import shutil
import sys
from typing import NamedTuple

import pytest

from tests.doubles.otlp_receiver_double import ReceiverDouble
from tests.driving import ROOT, cli, execute, rows
from tests.peers.collector import collector
from tests.peers.jaeger import jaeger
from tests.peers.mlflow import mlflow
from tests.peers.processes import eventually
from tests.peers.rotel import rotel
from tests.peers.sending import GRPC, HTTP

either = pytest.mark.parametrize("protocol", [HTTP, GRPC])
EVENT = """
import sys, warpforge
with warpforge.trace(sys.argv[1]):
    warpforge.event("checkpoint saved")
"""


class Row(NamedTuple):
    trace_id: str
    parent_id: str
    start_ns: int
    duration_ns: int


@pytest.fixture
def trace(tmp_path):
    return shutil.copytree(ROOT / "examples/h100-training", tmp_path / "trace")


def export(trace, url, protocol=HTTP, status=0, **options):
    flags = ["--to", "otlp", "--endpoint", url, "--protocol", protocol, "--detail", "all"]
    variables = {f"OTEL_EXPORTER_OTLP_{name}": each for name, each in options.items()}
    result = cli("export", trace, *flags, env=variables, timeout=280)
    assert result.returncode == status, result.stderr
    return result.stderr


def tables(trace):
    """Every kernel, copy and span, by its OTLP id."""
    query = """
        select otel_span_id, otel_trace_id, coalesce(otel_parent_id, ''), start_ns, duration_ns
        from otel_ids join (
            select 'kernel' as kind, kernel_id as id, start_ns, duration_ns from kernels
            union all select 'copy', copy_id, start_ns, duration_ns from copies
            union all select 'span', span_id, start_ns, duration_ns from spans
        ) using (kind, id)
    """
    found = {span_id: Row(*rest) for span_id, *rest in rows(trace, query)}
    assert len(found) > 10_000
    return found


def span_counts(trace):
    return dict(rows(trace, "select otel_trace_id, count(*) from otel_ids group by 1"))


def differences(expected, got):
    pairs = ((key, row, got.get(key)) for key, row in expected.items())
    return [pair for pair in pairs if pair[1] != pair[2]][:3]


def row(span):
    start_ns, end_ns = int(span["start_time_unix_nano"]), int(span["end_time_unix_nano"])
    return Row(span["trace_id"], span["parent_span_id"], start_ns, end_ns - start_ns)


@either
def test_the_collectors_receiver_takes_every_span_and_the_metrics(trace, protocol):
    counts = span_counts(trace)
    with collector() as peer:
        export(trace, peer.urls[protocol], protocol, COMPRESSION="gzip")
        peer.find_traces(counts)
        peer.look(r"warpforge\.kernel\.time", "Tab")


@either
def test_the_collectors_receiver_takes_logs_and_its_refusals_are_explained(trace, protocol):
    with collector(token="right-token") as peer:
        url, other = peer.urls[protocol], {HTTP: GRPC, GRPC: HTTP}[protocol]
        assert f"--protocol {protocol}" in export(trace, url, other, status=1)
        said = export(trace, url, protocol, status=1, HEADERS="authorization=Bearer wrong-token")
        assert "OTEL_EXPORTER_OTLP_HEADERS" in said
        assert "wrong-token" not in said
        logged = trace.parent / "logged"
        assert execute(sys.executable, "-c", EVENT, logged).returncode == 0
        export(logged, url, protocol, HEADERS="authorization=Bearer%20right-token")
        peer.look("checkpoint saved", "Tab", "Tab")


@either
def test_rotel_forwards_every_row_exactly(trace, protocol):
    total = sum(span_counts(trace).values())
    with ReceiverDouble() as receiver, rotel(receiver) as urls:
        export(trace, urls[protocol], protocol)
        assert eventually(lambda: receiver.metrics() and len(receiver.spans()) >= total)
    spans = receiver.spans()
    assert len(spans) == total
    assert differences(tables(trace), {span["span_id"]: row(span) for span in spans}) == []
    kernels = [span["attributes"] for span in spans if "warpforge.kernel.id" in span["attributes"]]
    names = {each["warpforge.kernel.id"]: each["warpforge.kernel.name"] for each in kernels}
    assert differences(dict(rows(trace, "select kernel_id, name from kernels")), names) == []
    [*_, count] = [each for each in receiver.metrics() if each["name"] == "warpforge.kernel.count"]
    assert sum(point["as_int"] for point in count["data_points"]) == len(names)


def test_mlflow_stores_every_row_though_it_takes_no_metrics(trace):
    counts = span_counts(trace)
    with mlflow() as peer:
        assert "metrics" in export(trace, peer.url, HEADERS=peer.headers, TIMEOUT=120_000)
        spans = [span for trace_id in counts for span in peer.spans(trace_id)]
    for span in spans:
        for key in ("trace_id", "span_id", "parent_span_id"):
            span[key] = base64.b64decode(span.get(key, "")).hex()
    assert collections.Counter(span["trace_id"] for span in spans) == counts
    assert differences(tables(trace), {span["span_id"]: row(span) for span in spans}) == []


def test_jaeger_holds_every_row_under_its_parent_and_links_the_steps(trace):
    counts = span_counts(trace)
    with ReceiverDouble() as receiver, jaeger() as peer:
        export(trace, receiver.url)
        peer.load(receiver.spans())
        spans = [span for trace_id in counts for span in peer.spans(trace_id)]
    assert collections.Counter(span["traceID"] for span in spans) == counts
    got, linked = {}, set()
    for span in spans:
        parents = [to["spanID"] for to in span["references"] if to["refType"] == "CHILD_OF"]
        linked |= {to["traceID"] for to in span["references"] if to["refType"] == "FOLLOWS_FROM"}
        got[span["spanID"]] = (
            span["traceID"],
            "".join(parents),
            span["startTime"],
            span["duration"],
        )
    in_microseconds = {
        span_id: (each.trace_id, each.parent_id, each.start_ns // 1000, each.duration_ns // 1000)
        for span_id, each in tables(trace).items()
    }
    assert differences(in_microseconds, got) == []
    assert linked == set(counts)
    assert [span["warnings"] for span in spans if span["warnings"]][:3] == []
