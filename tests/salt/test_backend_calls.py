"""A backend's calls, with the real collector and with the plain writer."""

import pytest

from tests.driving import ROOT, losses, rows, value

PRELUDE = f"""
        sys.path.insert(0, {str(ROOT)!r})
        from tests.salt.readings import DEVICE, Launch, Reading, begin, blocks, finish, operations
"""


def test_an_operation_annotates_the_collectors_rows_and_adds_none(gpu):
    gpu.run(f"""{PRELUDE}
        init()
        assert operations.is_gpu_observed()
        launch("before")
        with warpforge.span("step"), begin() as operation:
            launch("partial", ns=5000)
            cuda.double_memset(64)
            other = threading.Thread(target=launch, args=["elsewhere"])
            other.start(), other.join()
            launch("total", ns=5000)
        launch("after")
        operation.write_salt(1, Reading(blocks(1)))

        def read_back():
            operation.finish(12000, DEVICE, [Launch("partial", 5000), Launch("total", 5000)])
            operation.write_salt(0, Reading(blocks(60000)))

        operations.before_ending(lambda patience_s: read_back())
    """)
    assert rows(
        gpu.trace,
        """select kernels.name, timing, operations.name, count(block), any_value(spans.name),
            min(salt.start_ns) - any_value(kernels.start_ns)
        from kernels left join operations using (operation_id) left join salt using (kernel_id)
        left join spans on spans.span_id = salt.span_id group by all order by 1""",
    ) == [
        ("after", "device", None, 0, None, None),
        ("before", "device", None, 0, None, None),
        ("elsewhere", "device", None, 0, None, None),
        ("partial", "device", "matmul", 60000, "step", 0),
        ("total", "device", "matmul", 1, "step", 0),
    ]
    assert rows(gpu.trace, "select tflop_per_s, gb_per_s from operations") == [(0.5, 0.75)]
    assert value(gpu.trace, "select count(*) from devices") == 1
    assert losses(gpu.trace) == {}


def test_with_no_observer_the_events_make_the_row_and_a_block_waits_for_pending_salt(cpu):
    cpu.run(
        f"""{PRELUDE}
        assert begin() is None
        pending = []

        def read_back(patience_s):
            while pending:
                finish(pending[0])
                pending.pop(0).write_salt(0, Reading(blocks(2000)))

        operations.before_ending(read_back)
        with warpforge.trace(TRACE), warpforge.span("step"):
            assert not operations.is_gpu_observed()
            pending += [begin(), begin()]
        """,
        launcher=False,
    )
    query = """select timing, kernels.duration_ns, stream, devices.name, spans.name, shape, count(*)
        from kernels join devices using (device) join spans using (span_id)
        join operations using (operation_id) join salt using (kernel_id) group by all"""
    assert rows(cpu.trace, query) == [("events", 3000, 1, "Made-up GPU", "step", "64x32x16", 4000)]
    assert value(cpu.trace, "select max(start_ns) - min(start_ns) from kernels") >= 3000


@pytest.mark.parametrize("cpu", ["native"], indirect=True)
def test_failures_are_recorded_and_a_failing_hook_does_not_reach_the_program(cpu):
    cpu.run(
        f"""{PRELUDE}
        operations.before_ending(lambda patience_s: 1 / 0)
        with warpforge.trace(TRACE):
            try:
                with begin():
                    raise MemoryError
            except MemoryError:
                begin().lose_salt("no buffer was free", 2)
        """,
        launcher=False,
    )
    ended = rows(cpu.trace, "select error, duration_ns, tflop_per_s from operations order by 1")
    assert ended == [("MemoryError", None, None), (None, None, None)]
    assert rows(cpu.trace, "select reason, count, detail from losses order by 2") == [
        ("salt_lost", 2, "no buffer was free"),
        ("salt_lost", None, "a backend could not write what it held: division by zero"),
    ]
