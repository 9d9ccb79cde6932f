"""The plain writer, entered again from a signal handler or the garbage collector."""

import itertools
import sys
import threading
from unittest import mock

from tests.driving import losses, rows, value
from tests.synthetic import new_writer
from warpforge._journal import file_writer, turns


def interrupting(action, interruption, at):
    """Runs `action`, and `interruption` before those of its bytecodes that `at` chooses."""
    steps = itertools.count()

    def trace(frame, event, argument):
        frame.f_trace_opcodes = frame.f_code.co_filename in (turns.__file__, file_writer.__file__)
        if event == "opcode" and at(next(steps)):
            interruption()
        return trace

    before = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports none unless some frame has asked.
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return next(steps)


def test_an_interruption_at_any_bytecode_loses_nothing(tmp_path):
    writer, made = new_writer(tmp_path / "t"), []

    def log():
        made.append(f"line {len(made)}")
        writer.log("event", "info", made[-1], None)

    with mock.patch.object(file_writer, "SEGMENT_BYTES", 5000):
        steps = interrupting(log, log, lambda step: False)
        assert steps > 100
        for chosen in range(steps):
            interrupting(log, log, chosen.__eq__)
            assert not writer._turns._waiting
    writer.close("exited")
    assert len(made) > 1.9 * steps
    assert sorted(rows(tmp_path / "t", "select message from logs")) == sorted(zip(made))
    assert losses(tmp_path / "t") == {}


def test_closing_in_the_middle_of_a_write_waits_for_it(tmp_path):
    writer = new_writer(tmp_path / "t")
    real = file_writer._SegmentFile._intern

    def intern(segment, text):
        if text == b"last":
            writer.close("stopped")
        return real(segment, text)

    with mock.patch.object(file_writer._SegmentFile, "_intern", intern):
        writer.log("event", "info", "last", None)
    assert rows(tmp_path / "t", "select message, ending from logs, processes") == [
        ("last", "stopped")
    ]


def test_a_holder_that_waits_for_the_caller_is_no_deadlock():
    shared, done, holding, released = turns.Turns(), [], threading.Event(), threading.Event()
    holder = threading.Thread(target=shared.take, args=(lambda: holding.set() or released.wait(),))
    holder.start()
    holding.wait()
    shared.take(lambda: done.append("late"))
    assert not done
    released.set()
    holder.join()
    assert done == ["late"]


def test_a_storm_of_signals_and_collections_loses_nothing(cpu):
    result = cpu.run("""
        import gc
        count = 0
        def handler(*_):
            global count
            count += 1
            warpforge.event("signal")
            signal.setitimer(signal.ITIMER_REAL, 0.001)
        class Cycle:
            def __init__(self): self.me = self
            def __del__(self): warpforge.event("finaliser")
        warpforge.event("opens the journal")
        signal.signal(signal.SIGALRM, handler)
        gc.set_threshold(5)
        handler()
        for _ in range(3000):
            with warpforge.span("step"):
                Cycle()
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        gc.collect()
        print(count)
    """)
    counts = dict(rows(cpu.trace, "select message, count(*) from logs group by 1"))
    assert (counts["signal"], counts["finaliser"]) == (int(result.stdout), 3000)
    assert value(cpu.trace, "select count(duration_ns) from spans") == 3000
    assert losses(cpu.trace) == {}
