"""`SpanProcessor`: work belongs to the application's span that was current."""

import textwrap

from tests.driving import losses, rows, value

APPLICATION = """
import asyncio, contextvars, logging
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider, sampling
provider = TracerProvider()
provider.add_span_processor(warpforge.SpanProcessor())
tracer = provider.get_tracer("app")
request = tracer.start_as_current_span
def attach(name): return context.attach(trace.set_span_in_context(tracer.start_span(name)))
def ids(span): return "%032x%016x" % span.get_span_context()[:2]
mark = warpforge.event
"""
MARKS = """select message, name from logs left join spans using (span_id)
    where logs.source = 'event' order by time_ns"""
TREE = """select s.name, p.name from spans s left join spans p on s.parent_id = p.span_id
    order by s.span_id"""


def run(stage, code, before="", **options):
    return stage.run(before + APPLICATION + textwrap.dedent(code), **options)


def assert_marks_name_their_spans(stage, count):
    found = rows(stage.trace, MARKS)
    assert [span or "none" for _, span in found] == [message for message, _ in found]
    assert len(found) == count
    assert value(stage.trace, "select count(*) from spans where state = 'open'") == 0


def test_kernels_have_the_ids_of_the_span_that_launched_them(gpu):
    result = run(
        gpu,
        """
        init()
        def work():
            launch(ids(trace.get_current_span()))
        async def task():
            with request("task"):
                for _ in range(5):
                    await asyncio.sleep(0)
                    work()
                await asyncio.to_thread(work)
        async def main():
            await asyncio.gather(*(task() for _ in range(10)))
        def thread():
            for _ in range(50):
                with request("thread"):
                    work()
        threads = [threading.Thread(target=thread) for _ in range(3)]
        [each.start() for each in threads]
        with request("main"):
            started = tracer.start_span("started, but never current")
            asyncio.run(main())
            work()
        [each.join() for each in threads]
        launch("outside")
        """,
    )
    assert "warning" not in result.stderr
    query = """select k.name = otel_trace_id || otel_span_id, source, otel_sampled, span_source,
        count(*) from kernels k left join spans using (span_id) group by all order by 5"""
    assert rows(gpu.trace, query) == [(None,) * 4 + (1,), (True, "otel", True, "launch", 211)]


def test_unsampled_remote_and_linked_spans(cpu):
    run(
        cpu,
        """
        with TracerProvider(sampling.ALWAYS_OFF).get_tracer("app").start_as_current_span("x"):
            with warpforge.span("ours"):
                pass
        remote = trace.SpanContext(1, 2, True, trace.TraceFlags(1))
        with trace.use_span(trace.NonRecordingSpan(remote)):
            pass
        with request("batch", links=[trace.Link(remote)]):
            pass
        """,
    )
    assert rows(
        cpu.trace, "select name, source, otel_sampled, links from spans order by span_id"
    ) == [
        ("unsampled span", "otel", False, None),
        ("ours", "python", False, None),
        ("remote span", "otel", True, None),
        ("batch", "otel", True, f"00-{1:032x}-{2:016x}-01"),
    ]


def test_only_a_change_of_span_makes_a_row_and_an_empty_context_leaves(cpu):
    run(
        cpu,
        """
        provider.add_span_processor(warpforge.SpanProcessor())
        with warpforge.span("around"), request("a") as a, warpforge.span("inside"):
            token = context.attach(baggage.set_baggage("k", "v"))
            with trace.use_span(a):
                mark("inside")
            context.detach(token)
            token = context.attach(context.Context())
            mark("around")
            with request("b"):
                mark("b")
            mark("around")
            context.detach(token)
            mark("inside")
        mark("none")
        """,
    )
    assert_marks_name_their_spans(cpu, 6)
    assert rows(cpu.trace, TREE) == [
        *[("around", None), ("a", "around"), ("inside", "a"), ("b", "around")]
    ]


def test_generators_and_detaching_out_of_order(cpu):
    run(
        cpu,
        """
        def stream():
            with request("stream"):
                yield
        with request("first"):
            items = stream()
            next(items)
            mark("stream")
        mark("none")
        with request("second"):
            items.close()
            mark("second")
        mark("none")
        with warpforge.span("ends first"):
            token = attach("outlives it")
        mark("outlives it")
        context.detach(token)
        mark("none")
        """,
    )
    assert_marks_name_their_spans(cpu, 6)


def test_a_detach_in_another_context_fails_as_it_would_without_us(cpu):
    result = run(
        cpu,
        """
        with request("outer"):
            token = contextvars.copy_context().run(attach, "elsewhere")
            assert type(token) is contextvars.Token
            context.detach(token)
            mark("outer")
        mark("none")
        """,
    )
    assert result.stderr.count("Failed to detach context") == 1
    assert "created in a different Context" in result.stderr
    assert_marks_name_their_spans(cpu, 2)


def test_a_recording_that_starts_or_stops_inside_a_span(cpu):
    run(
        cpu,
        """
        with warpforge.trace("earlier"):
            outer = attach("outer")
        inner = attach("inner")
        with warpforge.trace(TRACE):
            mark("inner")
            with request("new"):
                mark("new")
            mark("inner")
            context.detach(inner)
            mark("outer")
        context.detach(outer)
        with warpforge.trace("later"):
            mark("none")
        """,
        launcher=False,
    )
    assert_marks_name_their_spans(cpu, 4)
    assert rows(cpu.folder / "earlier", "select name, state from spans") == [("outer", "open")]
    assert rows(cpu.folder / "later", MARKS) == [("none", None)]


def test_a_forked_child_has_rows_of_its_own(cpu):
    run(
        cpu,
        """
        with request("parent") as parent:
            if (pid := os.fork()) == 0:
                with trace.use_span(parent), request("child"):
                    mark("child")
                sys.exit()
            os.waitpid(pid, 0)
            mark("parent")
        """,
    )
    assert_marks_name_their_spans(cpu, 2)
    assert rows(cpu.trace, TREE) == [("parent", None), ("parent", None), ("child", "parent")]
    assert losses(cpu.trace).keys() <= {"no_collector"}


def test_a_program_that_never_detaches_costs_a_bounded_amount(cpu):
    run(
        cpu,
        """
        from warpforge._capture import activations
        activations.MOST_OPEN = 10
        for _ in range(100):
            root = tracer.start_span("request", context.Context())
            context.attach(trace.set_span_in_context(root))
        """,
    )
    query = "select count(*), count(parent_id), count(*) filter (state = 'open') from spans"
    assert rows(cpu.trace, query) == [(100, 0, 10)]


def test_after_shutdown_it_only_ends_what_is_open(cpu):
    run(
        cpu,
        """
        with request("open"):
            assert provider.force_flush()
            provider.shutdown()
        with request("later"):
            mark("none")
        """,
    )
    assert_marks_name_their_spans(cpu, 1)
    assert rows(cpu.trace, TREE) == [("open", None)]


def test_a_span_that_misbehaves_does_not_reach_the_application(cpu):
    result = run(
        cpu,
        """
        class Rude(trace.NonRecordingSpan):
            name = property(lambda self: 1 / 0)
        with request("outer"):
            with trace.use_span(Rude(trace.SpanContext(1, 2, False))) as rude:
                assert trace.get_current_span() is rude
            mark("outer")
        """,
        env={"WARPFORGE_LOG": "debug"},
    )
    assert "not followed error=ZeroDivisionError" in result.stderr
    assert_marks_name_their_spans(cpu, 1)


def test_without_the_private_attribute_it_warns_once_and_follows_starts(cpu):
    renamed = textwrap.dedent("""
        from opentelemetry import context
        runtime = vars(context).pop("_RUNTIME_CONTEXT")
        context.attach, context.detach = runtime.attach, runtime.detach
        context.get_current = runtime.get_current
    """)
    result = run(
        cpu,
        """
        provider.add_span_processor(warpforge.SpanProcessor())
        with request("outer"):
            with request("inner"):
                mark("inner")
            mark("outer")
        mark("none")
        """,
        before=renamed,
    )
    assert result.stderr.count("does not show which span is current") == 1
    assert_marks_name_their_spans(cpu, 3)
    assert rows(cpu.trace, TREE) == [("outer", None), ("inner", "outer")]
