"""`child_of` and `linked_to`, through both journal writers."""

import json

import warpforge
from tests.driving import rows, value

HEADER = """
        def header(n, flags="01"): return f"00-{n:032x}-{n:016x}-{flags}"
"""


def header(n, flags="01"):
    return f"00-{n:032x}-{n:016x}-{flags}"


def test_every_form_of_context_is_a_parent_or_a_link(cpu):
    cpu.run(f"""{HEADER}
        import email
        from opentelemetry import trace
        def context(n): return trace.SpanContext(n, n, True, trace.TraceFlags(1))
        forms = [
            header(1), header(2).encode(), dict(traceparent=header(3)),
            {{b"Traceparent": [header(4).encode()]}}, context(5),
            trace.NonRecordingSpan(context(6)),
            trace.set_span_in_context(trace.NonRecordingSpan(context(7))),
            email.message_from_string("TraceParent: " + header(8)),
        ]
        for form in forms:
            with warpforge.span("one").child_of(form).linked_to(form):
                pass
        with warpforge.span("all").linked_to(iter(forms + forms)):
            pass
    """)
    query = "select remote_parent, links from spans where name = 'one' order by span_id"
    assert rows(cpu.trace, query) == [(header(n), header(n)) for n in range(1, 9)]
    links = value(cpu.trace, "select links from spans where name = 'all'")
    assert links.split() == [header(n) for n in range(1, 9)]


def test_what_is_no_context_is_skipped(cpu):
    cpu.run(f"""{HEADER}
        from opentelemetry import context, trace
        class Rude:
            def __getattr__(self, name): raise RuntimeError
        def broken():
            yield header(2, "00")
            raise OSError
        junk = [None, "", "junk", b"\\xff", 7, header(0), {{}}, dict(traceparent=None), Rude(),
                trace.INVALID_SPAN, context.Context(), [[]]]
        for item in junk:
            with warpforge.span("junk").child_of(item).linked_to(item):
                pass
        mixed = warpforge.span("mixed").child_of(header(3)).child_of("junk")
        with mixed.linked_to([*junk, header(1)]).linked_to(broken()):
            pass
    """)
    assert rows(cpu.trace, "select distinct name, remote_parent, links from spans order by 1") == [
        ("junk", None, None),
        ("mixed", header(3), f"{header(1)} {header(2, '00')}"),
    ]


def test_a_decorator_made_before_the_recording_keeps_its_relations(cpu):
    cpu.run(
        f"""{HEADER}
        @warpforge.span("batch", parent=1, links=2).linked_to(map(header, [1])).child_of(header(2))
        def serve():
            with warpforge.span("inner"):
                pass
        serve()
        with warpforge.trace(TRACE):
            serve(), serve()
        """,
        launcher=False,
    )
    query = """select p.attributes, p.remote_parent, p.links, s.links
        from spans s join spans p on s.parent_id = p.span_id"""
    attributes = json.dumps({"parent": 1, "links": 2})
    assert rows(cpu.trace, query) == [(attributes, header(2), header(1), None)] * 2


def test_thousands_of_links_are_all_kept(cpu):
    cpu.run(f"""{HEADER}
        for batch in range(20):
            requests = (header(batch * 5000 + n + 1) for n in range(5000))
            with warpforge.span("batch").linked_to(requests):
                pass
    """)
    query = (
        "select count(*), count(distinct span_id), count(distinct otel_trace_id) from span_links"
    )
    assert rows(cpu.trace, query) == [(100_000, 20, 100_000)]


def test_with_no_recording_no_context_is_read():
    read = []

    class Carrier(dict):
        def items(self):
            read.append(self)

    with warpforge.span("idle").child_of(Carrier()).linked_to([Carrier()]):
        assert not read
