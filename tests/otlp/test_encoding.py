"""Our column-wise encoder against the official protos, which are the oracle."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span

from warpforge._exporters import wire
from warpforge._exporters.otlp import parcels
from warpforge._exporters.otlp.attributes import MAP
from warpforge._exporters.otlp.ids import Ids
from warpforge._exporters.otlp.parcels import Parcel
from warpforge._exporters.otlp.placement import Place
from warpforge._exporters.otlp.transport.settings import Signal
from warpforge._exporters.otlp.work_encoder import COPIES, KERNELS, WorkEncoder, label
from warpforge._schema.tables import TABLES
from warpforge._store.arrays import batch_of_rows

IDS = Ids("0123456789abcdef" * 2, 3)
# Sizes around those at which a length takes one more byte.
TEXTS = st.text(max_size=8) | st.sampled_from(["k" * n for n in (90, 127, 128, 16_300, 16_384)])
PLACES = st.builds(
    Place,
    st.binary(min_size=16, max_size=16),
    st.binary(min_size=8, max_size=8),
    shared_by=st.sampled_from([0, 0, 1, 300]),
)


def rows_of(sort):
    def integers(bits):
        return st.integers(0, 2) | st.integers(-(1 << bits), (1 << bits) - 1)

    kinds = {"string": TEXTS, "int32": integers(31)}
    columns = {
        c.name: st.none() | kinds.get(c.type, integers(63)) for c in TABLES[sort.table].columns
    }
    columns |= dict.fromkeys(("start_ns", "duration_ns"), st.integers(0, (1 << 62) - 1))
    columns |= {sort.id_column: st.integers(1, (1 << 53) - 1), "device": st.integers(0, 2)}
    if sort is KERNELS:  # A shape is known whole, or not at all.
        columns |= {f"{part}_{axis}": integers(31) for part in ("grid", "block") for axis in "yz"}
    # Few distinct rows, repeated, as in a real trace.
    return st.lists(st.fixed_dictionaries(columns), min_size=1, max_size=4).flatmap(
        lambda rows: st.lists(st.tuples(st.sampled_from(rows), st.integers(0, 2)), min_size=1)
    )


def official_value(value):
    if isinstance(value, list):
        return AnyValue(array_value=ArrayValue(values=map(official_value, value)))
    field = {bool: "bool", int: "int", float: "double", str: "string"}[type(value)]
    return AnyValue(**{f"{field}_value": value})


def official_span(sort, row, place, extra):
    values = {"device": row["device"]} | extra
    for key, source in MAP[sort.section].items():
        if row[source[0] if isinstance(source, list) else source] is not None:
            values[key] = (
                [row[name] for name in source] if isinstance(source, list) else row[source]
            )
    if place.shared_by:
        values |= {"warpforge.shared": True, "warpforge.shared.requests": place.shared_by}
    return Span(
        trace_id=place.trace,
        span_id=IDS.span(sort.kind, row[sort.id_column]),
        parent_span_id=place.span,
        flags=1,
        name=label(sort, row[sort.label_column]),
        kind=Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=row["start_ns"],
        end_time_unix_nano=row["start_ns"] + row["duration_ns"],
        attributes=[KeyValue(key=key, value=official_value(values[key])) for key in sorted(values)],
    )


@settings(max_examples=150)
@given(st.data(), st.sampled_from([KERNELS, COPIES]), st.lists(PLACES, min_size=3, max_size=3))
def test_spans_parse_equal_to_the_official_ones(data, sort, places):
    chosen = data.draw(rows_of(sort))
    skipped = data.draw(st.integers(0, len(chosen) - 1))  # A slice has an offset in every buffer.
    rows = batch_of_rows(sort.table, [row for row, _ in chosen])[skipped:]
    chosen = chosen[skipped:]
    extras = {chosen[-1][0][sort.id_column]: {"counter": 1.5}} if data.draw(st.booleans()) else {}
    encoder = WorkEncoder(sort, IDS, lambda key: {"device": key})
    encoded = encoder.encode(rows, places, np.array([place for _, place in chosen]), extras)
    spans = ScopeSpans.FromString(wire.flat(encoded)[0].tobytes()).spans
    for span in spans:
        span.attributes.sort(key=lambda pair: pair.key)
    assert list(spans) == [
        official_span(sort, row, places[place], extras.get(row[sort.id_column], {}))
        for row, place in chosen
    ]


@given(st.lists(st.integers(0, 400_000), min_size=1, max_size=12), st.data())
def test_requests_are_cut_by_bytes_and_keep_every_item(sizes, data):
    first = data.draw(st.integers(0, len(sizes)))
    resource = Resource(attributes=[KeyValue(key="k", value=AnyValue(string_value="v" * 5000))])
    parcel = Parcel.of(Signal.traces, "s", [lambda n=n: Span(name="x" * n) for n in sizes])
    found = []
    for body, count in parcel.requests(resource, first):
        assert len(body) <= parcels.REQUEST_BYTES
        [only] = ExportTraceServiceRequest.FromString(body).resource_spans
        assert only.resource == resource
        assert len(only.scope_spans[0].spans) == count
        found += [len(span.name) for span in only.scope_spans[0].spans]
    assert found == sizes[first:]
