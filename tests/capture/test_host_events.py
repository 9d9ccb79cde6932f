"""Events, log lines and garbage collections, through both journal writers."""

import json
import logging
import os
import sys
import textwrap

import pytest

import warpforge
from tests.driving import execute, losses, need, rows, value
from warpforge._resources import COLLECTOR_LIBRARY


def logs(stage, source):
    query = f"""select level, message, l.attributes, s.name from logs l left join spans s
        using (span_id) where l.source = '{source}' order by time_ns"""
    found = rows(stage.trace, query)
    return [(level, text, json.loads(fields or "{}"), span) for level, text, fields, span in found]


def test_an_event_has_its_fields_span_and_thread(cpu):
    result = cpu.run("""
        class Rude:
            def __str__(self): raise RuntimeError
        def work():
            print(threading.get_native_id())
            warpforge.event(Rude(), odd=Rude(), nan=float("nan"))
        with warpforge.span("step"):
            warpforge.event("saved", name="model", step=3)
            (thread := threading.Thread(target=work)).start()
            thread.join()
    """)
    assert logs(cpu, "event") == [
        ("info", "saved", {"name": "model", "step": 3}, "step"),
        ("info", "<Rude>", {"odd": "<Rude>", "nan": "nan"}, None),
    ]
    query = "select thread_id, duration_ns from logs where message = '<Rude>'"
    assert rows(cpu.trace, query) == [(int(result.stdout), None)]


def test_a_log_line_has_its_level_extras_place_and_exception(cpu):
    cpu.run("""
        import logging
        log = logging.getLogger("app.model")
        log.addHandler(handler := warpforge.LogHandler())
        log.setLevel(1)
        handler.addFilter(lambda record: record.msg != "filtered")
        def load():
            try:
                {}["weights"]
            except KeyError:
                log.exception("cannot load %s", "a", extra={"attempt": 2})
        with warpforge.span("start"):
            load()
        log.info("filtered")
        for level in (5, 10, 25, 30, 50):
            log.log(level, "%d does not fit", "this")
    """)
    (level, message, fields, span), *others = logs(cpu, "logging")
    assert (level, message, span) == ("error", "cannot load a", "start")
    assert '{}["weights"]' in fields.pop("exception.stacktrace")
    source = (cpu.folder / "program.py").read_text().splitlines()
    assert "log.exception" in source[fields.pop("code.line.number") - 1]
    assert fields == {
        "attempt": 2,
        "logger": "app.model",
        "code.file.path": str(cpu.folder / "program.py"),
        "code.function.name": "load",
        "exception.type": "KeyError",
        "exception.message": "'weights'",
    }
    assert [row[0] for row in others] == ["debug", "debug", "info", "warning", "critical"]
    assert {row[1] for row in others} == {"%d does not fit"}


def test_a_value_that_logs_itself_is_no_endless_loop(cpu):
    cpu.run("""
        import logging
        logging.root.addHandler(warpforge.LogHandler())
        class Chatty:
            def __str__(self):
                logging.error("%s", self)
                warpforge.event("again", me=self)
                return "chatty"
        logging.error("it is %s", Chatty())
    """)
    assert logs(cpu, "logging")[-1][1] == "it is chatty"
    assert value(cpu.trace, "select count(*) from logs where source <> 'gc'") < 20


def test_structlog_lines_are_recorded_and_handed_on_unchanged(cpu):
    result = cpu.run("""
        import structlog
        structlog.configure([warpforge.structlog_processor, lambda _, __, fields: repr(fields)])
        log = structlog.get_logger().bind(user=7)
        with warpforge.span("request"):
            log.warning("slow", ms=12)
        log.error("failed", exc_info=ValueError("why"))
    """)
    assert result.stdout.splitlines() == [
        "{'user': 7, 'ms': 12, 'event': 'slow'}",
        "{'user': 7, 'exc_info': ValueError('why'), 'event': 'failed'}",
    ]
    slow, failed = logs(cpu, "structlog")
    assert slow == ("warning", "slow", {"user": 7, "ms": 12}, "request")
    assert (failed[0], failed[2]["exception.message"]) == ("error", "why")


@pytest.mark.parametrize(
    "setup",
    [
        "configure([ours, render], logger_factory=LoggerFactory())",
        "configure([ours, render])",
        "configure([Formatter.wrap_for_formatter], logger_factory=LoggerFactory())",
        """configure([ours, Formatter.wrap_for_formatter], logger_factory=LoggerFactory())
        console.setFormatter(Formatter(processor=render, foreign_pre_chain=[ours]))""",
    ],
    ids=["through logging", "beside logging", "handler only", "shared processors"],
)
def test_a_line_that_passes_the_processor_and_the_handler_is_one_row(cpu, setup):
    cpu.run(f"""
        import logging
        from structlog import configure, get_logger, processors
        from structlog.stdlib import LoggerFactory, ProcessorFormatter as Formatter
        ours, render = warpforge.structlog_processor, processors.JSONRenderer()
        logging.root.handlers = [console := logging.StreamHandler(), warpforge.LogHandler()]
        {setup}
        for number in range(2):
            get_logger().warning("structured", number=number)
            logging.warning("plain", extra=dict(number=number))
    """)
    query = """select message, attributes::json ->> 'number' from logs
        where source <> 'gc' order by time_ns"""
    found = rows(cpu.trace, query)
    assert [message for message, _ in found] == ["structured", "plain"] * 2
    assert [number for _, number in found[::2]] == ["0", "1"]


def test_with_no_recording_nothing_is_even_formatted():
    formatted = []

    class Watched:
        def __str__(self):
            formatted.append(self)

    fields = {"event": Watched()}
    warpforge.event("idle", value=Watched())
    warpforge.LogHandler().handle(logging.makeLogRecord({"msg": Watched()}))
    assert warpforge.structlog_processor(None, "info", fields) is fields
    assert not formatted


def test_importing_and_recording_load_no_logging_or_tracing_library(tmp_path):
    code = """import sys, warpforge
with warpforge.trace("t"), warpforge.span("s").child_of("x").linked_to(["y"]): warpforge.event("e")
print([name for name in ("logging", "structlog", "opentelemetry") if name in sys.modules])"""
    assert execute(sys.executable, "-c", code, cwd=tmp_path).stdout == "[]\n"


def test_recording_imports_nothing_so_that_a_fork_inherits_no_module_lock(cpu):
    result = cpu.run(
        """
        import logging
        from warpforge._errors import warn
        logging.root.addHandler(warpforge.LogHandler())
        before = set(sys.modules)
        with warpforge.span("s", a=1).child_of("x").linked_to(["y"]):
            warpforge.event("e", a=float("nan"))
            try:
                {}["é"] + 1
            except KeyError:
                logging.exception("failed")
            warpforge.span("decorator")(lambda: warn("careful"))()
        print(set(sys.modules) - before)
        """,
        env={"WARPFORGE_LOG": "json"},
    )
    assert result.stdout == "set()\n"
    assert "exception.stacktrace" in logs(cpu, "logging")[0][2]


def test_what_a_signal_handler_may_call_needs_no_import():
    code = "import warpforge; print({'event', 'structlog_processor', 'span'} - {*vars(warpforge)})"
    assert execute(sys.executable, "-c", code).stdout == "set()\n"


# The fixture's lambda would keep the program's globals alive until our modules are emptied.
RELEASE_GLOBALS = "n = warpforge._capture.native; n.library_path = n.library_path().__str__"


def test_a_finaliser_at_shutdown_records_its_fields(cpu):
    result = cpu.run(f"""
        {RELEASE_GLOBALS}
        import logging
        logging.root.addHandler(warpforge.LogHandler())
        warpforge.event("first")
        class Last:
            def __del__(self, warpforge=warpforge, log=logging.root, sys=sys):
                warpforge.event("closed", late=sys.is_finalizing())
                log.error("logged", exc_info=ValueError("why"))
        last = Last()
    """)
    assert "Exception ignored" not in result.stderr
    assert logs(cpu, "event")[1][1:3] == ("closed", {"late": True})
    assert logs(cpu, "logging")[0][2]["exception.message"] == "why"


def test_a_finaliser_at_shutdown_can_be_the_first_to_record(cpu):
    cpu.run(f"""
        {RELEASE_GLOBALS}
        class Last:
            def __del__(self, warpforge=warpforge): warpforge.event("closed", a=1)
        last = Last()
    """)
    assert logs(cpu, "event") == [("info", "closed", {"a": 1}, None)]
    assert losses(cpu.trace) == {}


def test_fields_that_cannot_be_read_leave_a_row_without_them(cpu):
    cpu.run("""
        class Broken(dict):
            def items(self): raise RuntimeError
        warpforge.event("kept", value=Broken(a=1))
    """)
    assert logs(cpu, "event") == [("info", "kept", {}, None)]


def test_fields_with_names_that_logging_uses_are_kept(cpu):
    cpu.run("""
        import logging
        logging.root.addHandler(warpforge.LogHandler())
        logging.error("x", extra={"logger": "mine", "_own": 1}, stack_info=True)
        warpforge.structlog_processor(None, "info", {"event": "x", "level": 3})
        warpforge.structlog_processor(None, "warn", {"event": "x", "level": "warning"})
    """)
    [(_, _, fields, _)] = logs(cpu, "logging")
    assert (fields["logger"], fields["extra.logger"], fields["_own"]) == ("root", "mine", 1)
    assert "stack_info=True" in fields["code.stacktrace"]
    assert [row[2] for row in logs(cpu, "structlog")] == [{"level": 3}, {}]


COLLECTIONS = """
    import gc
    gc.disable()
    class Slow:
        def __init__(self): self.me = self
        def __del__(self): time.sleep(0.02)
    gc.collect()
    assert not gc.callbacks
    with warpforge.trace(TRACE):
        gc.collect()
        with warpforge.span("full"):
            gc.collect()
        with warpforge.span("slow"):
            Slow()
            gc.collect(0)
        with warpforge.span("brief"):
            for _ in range(100):
                gc.collect(0)
    assert not gc.callbacks
"""


def test_full_and_long_collections_are_pauses_in_their_spans(cpu):
    cpu.run(COLLECTIONS, launcher=False)
    _, full, slow, *brief = logs(cpu, "gc")
    assert full == ("info", "garbage collection", {"generation": 2, "collected": 0}, "full")
    assert (slow[2]["generation"], slow[3]) == (0, "slow")
    assert slow[2]["collected"] >= 1
    assert len(brief) < 10  # A busy machine can make a few of them long.
    query = """select l.duration_ns >= 20e6 and time_ns >= start_ns
        and time_ns + l.duration_ns <= start_ns + s.duration_ns
        from logs l join spans s using (span_id) where name = 'slow'"""
    assert value(cpu.trace, query)


def test_collections_can_be_left_out(cpu):
    cpu.run(COLLECTIONS, launcher=False, env={"WARPFORGE_GC": "0"})
    assert logs(cpu, "gc") == []


def test_a_collection_opens_no_writer_in_a_program_or_its_forked_child(cpu):
    cpu.run("""
        import gc
        gc.collect()
        assert not gc.callbacks
        warpforge.event("opens the journal")
        [callback] = gc.callbacks
        if (pid := os.fork()) == 0:
            left = len(gc.callbacks)
            gc.callbacks.append(callback)  # As it is until the fork handlers have run.
            gc.collect()
            os._exit(left)
        assert os.waitpid(pid, 0)[1] == 0
    """)
    assert value(cpu.trace, "select count(*) from processes where role = 'program'") == 1
    assert [row for row in logs(cpu, "gc") if row[2]["generation"] == 2] == []
    assert losses(cpu.trace) == {}


def test_a_signal_that_arrives_during_a_collection_still_raises(tmp_path):
    need(os.path.exists(COLLECTOR_LIBRARY), "the native collector")
    code = textwrap.dedent("""
        import gc, signal, warpforge
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        heap = [[] for _ in range(1_000_000)]
        with warpforge.trace("t"):
            try:
                gc.collect()
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                gc.collect()
            except KeyboardInterrupt:
                print("interrupted")
    """)
    assert execute(sys.executable, "-c", code, cwd=tmp_path).stdout == "interrupted\n"
