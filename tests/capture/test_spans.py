"""`span()`, through both journal writers."""

import contextlib
import json
import sys

import pytest

import warpforge
from tests.driving import execute, rows, value

TREE = """select s.name, p.name from spans s left join spans p on s.parent_id = p.span_id
    order by s.name, p.name"""


def test_spans_nest_and_keep_their_attributes(cpu):
    cpu.run("""
        import numpy, pathlib
        class Rude:
            def __str__(self): raise RuntimeError
        loop = []; loop.append(loop)
        with warpforge.span("outer", name="n", batch=3, rate=0.5, tags=["a", None]):
            with warpforge.span("odd", nan=float("nan"), rude=Rude(), loop=loop,
                                fine=numpy.int64(7),
                                array=numpy.zeros((2, 3)), path=pathlib.Path("p"), half="\\ud800"):
                pass
    """)
    assert rows(cpu.trace, TREE) == [("odd", "outer"), ("outer", None)]
    outer, odd = rows(cpu.trace, "select attributes, start_ns, duration_ns from spans order by 2")
    assert json.loads(outer[0]) == {"name": "n", "batch": 3, "rate": 0.5, "tags": ["a", None]}
    assert json.loads(odd[0]) == {
        "nan": "nan",
        "rude": "<Rude>",
        "loop": ["<list>"],
        "fine": 7,
        "array": "ndarray(2, 3)",
        "path": "p",
        "half": "\ud800",
    }
    assert odd[1] + odd[2] <= outer[1] + outer[2]


def test_decorated_functions_coroutines_and_generators(cpu):
    cpu.run("""
        import asyncio
        @warpforge.span("plain")
        def plain(depth):
            "Its own doc."
            return plain(depth - 1) if depth else 7
        @warpforge.span("coroutine")
        async def coroutine():
            await asyncio.sleep(0)
            return plain(0)
        @warpforge.span("generator")
        def generator():
            return (yield plain(0))
        assert (plain(1), plain.__doc__, asyncio.run(coroutine())) == (7, "Its own doc.", 7)
        started = generator()
        assert next(started) == 7
        with warpforge.span("between"):
            pass
        try:
            started.send("sent")
        except StopIteration as stop:
            assert stop.value == "sent"
    """)
    assert rows(cpu.trace, TREE) == [
        *[("between", None), ("coroutine", None), ("generator", None), ("generator", None)],
        *[("plain", "coroutine"), ("plain", "generator"), ("plain", "plain"), ("plain", None)],
    ]
    assert rows(cpu.trace, "select distinct state from spans") == [("ended",)]


def test_tasks_and_threads_each_have_their_own_nesting(cpu):
    cpu.run("""
        import asyncio
        async def task(name):
            with warpforge.span(name):
                await asyncio.sleep(0)
                with warpforge.span(name + " child"):
                    await asyncio.sleep(0)
        async def main():
            with warpforge.span("main"):
                await asyncio.gather(task("a"), task("b"))
        def work():
            for _ in range(3000):
                with warpforge.span("thread"), warpforge.span("thread child"):
                    pass
        threads = [threading.Thread(target=work) for _ in range(3)]
        [thread.start() for thread in threads]
        asyncio.run(main())
        [thread.join() for thread in threads]
    """)
    assert set(rows(cpu.trace, TREE)) == {
        *[("main", None), ("a", "main"), ("b", "main"), ("a child", "a"), ("b child", "b")],
        *[("thread", None), ("thread child", "thread")],
    }
    same_thread = """select count(*) from spans s join spans p on s.parent_id = p.span_id
        where s.thread_id = p.thread_id and p.name = 'thread'"""
    assert value(cpu.trace, same_thread) == 9000


def test_every_span_that_ended_before_a_kill_is_there(cpu):
    cpu.run(
        """
        with warpforge.span("open", since="the first segment"):
            for step in range(40_000):
                with warpforge.span("step", step=step):
                    pass
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        status=137,
    )
    query = "select name, state, count(distinct attributes) from spans group by all order by 1"
    assert rows(cpu.trace, query) == [("open", "open", 1), ("step", "ended", 40_000)]


def test_a_forked_child_writes_a_journal_of_its_own(cpu):
    cpu.run(
        """
        with warpforge.trace(TRACE), warpforge.span("parent"):
            if (pid := os.fork()) == 0:
                with warpforge.span("child"):
                    sys.exit(0)
            os.waitpid(pid, 0)
            with warpforge.span("afterwards"):
                pass
        """,
        launcher=False,
    )
    assert rows(cpu.trace, TREE) == [("afterwards", "parent"), ("child", None), ("parent", None)]
    assert rows(cpu.trace, "select ending from processes order by process_id") == [
        ("stopped",),
        ("exited",),
    ]


def test_a_span_holds_the_applications_opentelemetry_ids(cpu):
    result = cpu.run("""
        from opentelemetry.sdk.trace import TracerProvider
        with TracerProvider().get_tracer("app").start_as_current_span("request") as request:
            with warpforge.span("inside"):
                print(f"{request.context.trace_id:032x} {request.context.span_id:016x}")
        with warpforge.span("outside"):
            pass
    """)
    query = "select otel_trace_id, otel_span_id from spans order by name"
    assert rows(cpu.trace, query) == [tuple(result.stdout.split()), (None, None)]


def test_with_no_recording_a_span_does_nothing_and_loads_nothing(tmp_path):
    code = """import sys, warpforge
with warpforge.span("idle", n=1): pass
assert not any(name in sys.modules for name in ("ctypes", "tomllib"))
with warpforge.trace("t"), warpforge.span("busy", n=1): pass
print([name for name in ("numpy", "pyarrow", "duckdb", "rich") if name in sys.modules])"""
    assert execute(sys.executable, "-c", code, cwd=tmp_path).stdout == "[]\n"


def test_a_decorator_with_no_name_is_a_clear_error():
    with pytest.raises(warpforge.WarpForgeError, match="a span needs a name"):
        warpforge.span(print)(1)


def test_an_idle_span_works_in_an_exit_stack():
    with contextlib.ExitStack() as stack, pytest.raises(KeyError), warpforge.span("idle"):  # noqa: PT012
        assert stack.enter_context(warpforge.span("idle")) is None
        raise KeyError


def test_a_span_that_has_ended_is_not_returned_to(cpu):
    cpu.run("""
        def batches():
            with warpforge.span("epoch"):
                yield
        with warpforge.span("main"):
            loader = batches()
            with warpforge.span("first batch"):
                next(loader)
            list(loader)
            with warpforge.span("later"):
                pass
    """)
    assert ("later", "main") in rows(cpu.trace, TREE)
