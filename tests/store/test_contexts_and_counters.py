"""The columns that exports join on: trace contexts, and counters."""

import json

import pytest

from tests.driving import rows, value
from tests.synthetic import gpu_kernel, new_writer
from warpforge._journal.file_writer import FileWriter
from warpforge._journal.layout import TraceFolder

A, B = "a" * 32 + "1" * 16, "b" * 32 + "2" * 16


def traceparent(ids, flags="01"):
    return f"00-{ids[:32]}-{ids[32:]}-{flags}"


def test_the_words_of_a_span_become_its_columns(tmp_path):
    writer = new_writer(tmp_path / "t")
    for number, words in enumerate([None, A, f"={A}00 +{B}03", f"^{B}01 +{A}00 junk +{B}01"]):
        writer.span_begin(0, b"%d" % number, None, words and words.encode())
    writer.close("exited")
    query = """select source, otel_trace_id || otel_span_id, otel_sampled, remote_parent, links
        from spans order by name"""
    assert rows(tmp_path / "t", query) == [
        ("python", None, None, None, None),
        ("python", A, None, None, None),
        ("otel", A, False, None, traceparent(B)),
        ("python", None, None, traceparent(B), f"{traceparent(A, '00')} {traceparent(B)}"),
    ]
    query = """select name, l.otel_trace_id || l.otel_span_id, sampled
        from span_links l join spans using (span_id) order by all"""
    assert rows(tmp_path / "t", query) == [("2", B, True), ("3", A, False), ("3", B, True)]


@pytest.mark.parametrize("alive", [False, True])
def test_counters_join_their_kernel(tmp_path, alive):
    writer = new_writer(tmp_path / "t")
    writer.emit("counter", kernel=7, name="occupancy", value=0.625)
    writer.emit("counter", kernel=7, name="read", value=3 << 40, unit="bytes")
    gpu_kernel(writer, "k", 5, 9, kernel=7)
    if not alive:
        writer.close("exited")
    query = """select k.name, c.name, value, unit
        from counters c join kernels k using (kernel_id) order by 2"""
    assert rows(tmp_path / "t", query) == [
        ("k", "occupancy", 0.625, None),
        ("k", "read", 3 << 40, "bytes"),
    ]
    writer.close("exited")


@pytest.mark.parametrize(
    ("variable", "facts", "expected"),
    [
        (traceparent(A, "03"), "", (traceparent(A), None)),
        ("nonsense", "", (None, None)),
        (traceparent(B), f"run_traceparent={traceparent(B)}\0", (None, traceparent(B))),
        (
            traceparent(B),
            f"run_traceparent={traceparent(B)}\0outer_traceparent={traceparent(A)}\0",
            (traceparent(A), traceparent(B)),
        ),
    ],
    ids=["inherited", "invalid", "exported", "exported and inherited"],
)
def test_a_process_has_the_context_it_inherited(tmp_path, monkeypatch, variable, facts, expected):
    monkeypatch.setenv("TRACEPARENT", variable)
    trace = TraceFolder(tmp_path / "t")
    trace.create(overwrite=False, overwrite_hint="")
    FileWriter(trace, "program", ["p"], facts.encode()).close("exited")
    assert rows(trace.path, "select traceparent, run_traceparent from processes") == [expected]


def test_what_a_program_sets_for_its_children_is_not_its_own_context(cpu):
    cpu.run(
        f"warpforge.event('first'); os.environ['TRACEPARENT'] = '{traceparent(B)}'",
        env={"TRACEPARENT": traceparent(A), "CI_PIPELINE_NAME": "nightly"},
    )
    program = "from processes where role = 'program'"
    assert value(cpu.trace, f"select traceparent {program}") == traceparent(A)
    ci = json.loads(value(cpu.trace, f"select ci {program}"))
    assert ci["CI_PIPELINE_NAME"] == "nightly"
    assert "TRACEPARENT" not in ci
