"""Which span a kernel gets."""

from tests.driving import rows

OWNERS = """select distinct k.name, s.name, span_source
    from kernels k left join spans s using (span_id) order by all"""
TASKS = """
import asyncio, contextvars

async def child(name):
    await asyncio.sleep(0)
    launch(name)

async def task(name):
    with warpforge.span(name):
        for _ in range(20):
            launch(name)
            await asyncio.sleep(0)
        await asyncio.create_task(child(name))
        await asyncio.to_thread(launch, name)

async def main():
    await asyncio.gather(task("a"), task("b"), child("none"))

for index in range({variables}):
    contextvars.ContextVar(str(index)).set(index)
init()
asyncio.run(main())
"""


def test_a_kernel_gets_the_innermost_span_of_its_launch_however_late_it_runs(gpu):
    gpu.run("""
        init()
        launch("before", ns=300_000_000)
        with warpforge.span("outer"):
            with warpforge.span("inner"):
                launch("deep")
            launch("shallow")
        with warpforge.span("later"):
            synchronize()
    """)
    assert rows(gpu.trace, OWNERS) == [
        ("before", None, None),
        ("deep", "inner", "launch"),
        ("shallow", "outer", "launch"),
    ]


def test_interleaved_tasks_keep_their_own_kernels(gpu):
    for variables in (0, 3000):  # With many, the context is a deep tree.
        gpu.run(TASKS.format(variables=variables), flags=["--overwrite"])
        expected = [("a", "a", "launch"), ("b", "b", "launch"), ("none", None, None)]
        assert rows(gpu.trace, OWNERS) == expected


def test_on_an_unknown_interpreter_the_span_is_marked_as_inferred(gpu):
    gpu.run("""
        from warpforge._capture.native import Collector
        Collector.follows_tasks = False
        init()
        with warpforge.span("step"):
            launch()
    """)
    assert rows(gpu.trace, OWNERS) == [("k", "step", "inferred")]


def test_threads_keep_their_own_kernels(gpu):
    gpu.run("""
        init()
        def work(name):
            with warpforge.span(name):
                launch_many(20_000, name)
        with warpforge.span("main"):
            threads = [threading.Thread(target=work, args=(name,)) for name in "abc"]
            threads.append(threading.Thread(target=launch, args=("stray",)))
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
    """)
    expected = [(name, name, "launch") for name in "abc"]
    assert rows(gpu.trace, OWNERS) == [*expected, ("stray", None, None)]


def test_the_backward_pass_belongs_to_the_span_that_called_it(gpu):
    gpu.run("""
        init()
        def autograd(name):
            with open("/proc/thread-self/comm", "w") as comm:
                comm.write("pt_autograd_0")
            launch(name)
        def loader():
            with warpforge.span("loading"):
                cuda.double_memset(1)
                loading.set(); finished.wait()
        def on_thread(*arguments):
            thread = threading.Thread(target=autograd, args=arguments)
            thread.start(); thread.join()
        loading, finished = threading.Event(), threading.Event()
        with warpforge.span("backward"):
            launch("seed")
            threading.Thread(target=loader).start(); loading.wait()
            on_thread("gradient")
            finished.set()
        on_thread("outside")
    """)
    assert rows(gpu.trace, OWNERS) == [
        ("gradient", "backward", "inferred"),
        ("outside", None, None),
        ("seed", "backward", "launch"),
    ]
