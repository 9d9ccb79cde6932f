"""What a backend gets: the tree of spans, their attributes, resources, logs and metrics."""

import json

import pytest

import warpforge
from tests.driving import ROOT, rows, value
from tests.otlp.sending import (
    address,
    ancestry,
    duration,
    export_cli,
    exported,
    links,
    named,
    parent,
    send,
    the,
)
from tests.store.test_stored_traces import FIXTURES, unpacked
from tests.synthetic import gpu_kernel, new_writer
from warpforge._exporters.otlp.meters import MOST_NAMES
from warpforge._journal.layout import TraceFolder

SAMPLE = ROOT / "examples/h100-training"
CALLER = ("ab" * 16, "cd" * 8)


@pytest.fixture(scope="module")
def sample():
    return exported(SAMPLE)


def points(receiver, name, key):
    found = [p for m in receiver.metrics() if m["name"] == name for p in m["data_points"]]
    return {p["attributes"].get(key): p.get("as_int", p.get("as_double")) for p in found}


def test_every_kernel_and_copy_has_its_exact_times_and_shape(sample):
    spans = sample.spans()
    keys = [f"warpforge.kernel.{key}" for key in ("id", "name", "grid", "block", "registers")]
    kernels = [
        (
            *map(span["attributes"].get, keys),
            span["name"],
            span["start_time_unix_nano"],
            duration(span),
        )
        for span in spans
        if keys[0] in span["attributes"]
    ]
    assert sorted(kernels) == rows(
        SAMPLE,
        """select kernel_id, name, [grid_x, grid_y, grid_z], [block_x, block_y, block_z],
        registers_per_thread, short_name, start_ns, duration_ns from kernels order by 1""",
    )
    uploads = [span["attributes"] for span in named(spans, "copy host to device")]
    assert sum(each["warpforge.copy.bytes"] for each in uploads) == value(
        SAMPLE, "select sum(size_bytes) from copies where direction = 'host_to_device'"
    )
    assert {(each["hw.type"], each["hw.name"]) for each in uploads} == {
        ("gpu", "NVIDIA H100 80GB HBM3")
    }


def test_each_step_is_a_trace_of_its_own_and_the_run_leads_to_it_and_back(sample):
    spans = sample.spans()
    run, process, steps = the(spans, "run train.py"), the(spans, "train.py"), named(spans, "step")
    assert parent(process) == address(run)
    assert [step["attributes"]["step"] for step in steps] == [*range(30)]
    assert len({step["trace_id"] for step in (*steps, run)}) == 31
    assert all(links(step) == [address(run), address(process)] for step in steps)
    assert links(process) == [*map(address, steps)]
    assert ancestry(spans, named(spans, "memset")[-1])[-1] == "step"
    assert ancestry(spans, named(spans, "copy host to device")[0])[1:] == [
        "train.py",
        "run train.py",
    ]


def test_metrics_are_the_tables_totals(sample):
    name = "warpforge.kernel.short_name"
    totals = rows(
        SAMPLE, "select short_name, count(*), sum(duration_ns)::bigint from kernels group by 1"
    )
    assert points(sample, "warpforge.kernel.count", name) == {n: count for n, count, _ in totals}
    assert points(sample, "warpforge.kernel.time", name) == {n: ns / 1e9 for n, _, ns in totals}
    assert points(sample, "warpforge.copy.bytes", "warpforge.copy.direction") == dict(
        rows(SAMPLE, "select direction, sum(size_bytes) from copies group by 1")
    )
    busy_ns = value(SAMPLE, "select busy_ns from gpu_busy")
    assert points(sample, "warpforge.gpu.busy.time", "hw.type") == {"gpu": busy_ns / 1e9}


def test_busy_time_is_a_union_and_names_are_bounded(tmp_path):
    writer = new_writer(tmp_path)
    for number in reversed(range(500)):
        gpu_kernel(writer, f"k{number}", 1000 + 10 * number, 1025 + 10 * number)
    gpu_kernel(writer, "add", 90_000, 99_000, backend="cpu")
    writer.close("exited", 0)
    receiver = exported(tmp_path)
    assert points(receiver, "warpforge.gpu.busy.time", "warpforge.device") == {0: 5015 / 1e9}
    counts = points(receiver, "warpforge.kernel.count", "warpforge.kernel.short_name")
    assert (len(counts), counts["(other)"]) == (MOST_NAMES + 1, 501 - MOST_NAMES)


def test_a_killed_run_shows_how_it_ended_and_the_kernel_that_was_running(tmp_path):
    receiver = exported(unpacked(FIXTURES / "format-1/killed.tar.gz", tmp_path))
    spans = receiver.spans()
    assert len(named(spans, "brief")) == 100
    assert the(spans, "scenes")["status"] == {"code": 2, "message": "ended abruptly"}
    assert ancestry(spans, the(spans, "spin (unconfirmed)"))[1:] == ["scenes", "run sh"]
    assert points(receiver, "warpforge.loss.count", "warpforge.loss.reason") == {
        "abrupt_end": 1,
        "unconfirmed_launches": 1,
    }
    reasons = sorted(log["attributes"]["warpforge.loss.reason"] for log in receiver.logs())
    assert reasons == ["abrupt_end", "abrupt_end", "unconfirmed_launches"]


def test_open_and_failed_spans_and_untimed_kernels_are_told(tmp_path, receiver):
    writer = new_writer(tmp_path)
    outer = writer.span_begin(0, b"open", None, None)
    writer.span_end(writer.span_begin(outer, b"failed", None, None), outer, b"ValueError")
    gpu_kernel(writer, "untimed", 0, 0)
    writer.close("exited", 3)
    assert "left out 1 kernel or copy to which" in export_cli(tmp_path, receiver).stderr
    spans = receiver.spans()
    assert the(spans, "open")["attributes"]["warpforge.span.state"] == "open"
    assert duration(the(spans, "open")) > duration(the(spans, "failed")) > 0
    assert the(spans, "failed")["status"] == {"code": 2, "message": "ValueError"}
    assert the(spans, "made-up")["attributes"]["warpforge.export.untimed"] == 1
    assert the(spans, "made-up")["status"]["message"] == "exited with status 3"


def test_a_kernel_carries_its_counters(tmp_path):
    writer = new_writer(tmp_path)
    writer.emit("counter", kernel=2, name="l2_hit_rate", value=87.5, unit="%")
    for name in ("first", "second"):
        gpu_kernel(writer, name, 5, 6)
    writer.close("exited", 0)
    spans, key = exported(tmp_path).spans(), "warpforge.counter.l2_hit_rate"
    assert [the(spans, name)["attributes"].get(key) for name in ("first", "second")] == [None, 87.5]


@pytest.mark.parametrize(
    "name",
    [b'a "b" \\ c', b"\xff\xfe", b"\0\n\x1b[2J", "核 🙂".encode(), b"k" * 5_000_000],
    ids=len,
)
def test_any_name_survives(tmp_path, name):
    writer = new_writer(tmp_path)
    stored = name.decode("utf-8", "backslashreplace")
    attributes = json.dumps({stored[:50]: stored, "lone": "\ud800"}).encode()
    writer.span_end(writer.span_begin(0, name, attributes, None), 0, None)
    gpu_kernel(writer, name, 5, 6)
    writer.emit("log", time=7, message=name, source="nvtx", attributes=b"not JSON")
    writer.close("exited", 0)
    receiver = exported(tmp_path)
    kernel, span, *_ = receiver.spans()
    [log] = receiver.logs()
    whole = stored if len(stored) < 32_000 else stored[:32_000] + "…"
    assert kernel["attributes"]["warpforge.kernel.name"] == log["body"] == whole
    assert span["name"][:1000] == stored[:1000]
    assert span["attributes"][stored[:50]] == whole
    assert span["attributes"]["lone"] == "\\ud800"
    assert log["attributes"]["warpforge.attributes"] == "not JSON"


def test_no_request_is_too_large_for_a_collector(tmp_path):
    """The double refuses what is over 4 MiB, as the Collector does."""
    writer = new_writer(tmp_path)
    huge = json.dumps({f"key {n}": "v" * 30_000 for n in range(200)}).encode()
    writer.span_end(writer.span_begin(0, b"huge", huge, None), 0, None)
    for _ in range(1500):
        gpu_kernel(writer, f"void k<{'int, ' * 1000}>()", 5, 6)
    writer.close("exited", 0)
    receiver = exported(tmp_path)
    assert sum(request.size_bytes for request in receiver.requests) > 7e6
    assert max(request.size_bytes for request in receiver.requests) <= 1e6
    assert len(receiver.spans()) == 1503
    assert the(receiver.spans(), "huge")["dropped_attributes_count"] == 191


def test_attributes_keep_their_types_and_events_their_span(tmp_path):
    values = {"n": 3, "x": 0.5, "flag": True, "text": "t", "shape": [2, 3]}
    with (
        warpforge.trace(tmp_path / "t"),
        warpforge.span("s", **values, nested={"a": 1}, big=1 << 70),
    ):
        warpforge.event("saved", path="a.pt")
    receiver = exported(tmp_path / "t")
    span = the(receiver.spans(), "s")
    assert span["attributes"].items() >= values.items()
    assert (span["attributes"]["nested"], span["attributes"]["big"]) == ('{"a": 1}', str(1 << 70))
    [log] = [log for log in receiver.logs() if log["event_name"] == "saved"]
    assert (address(log), log["attributes"]["path"]) == (address(span), "a.pt")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (
            "GITHUB_RUN_ID=7 GITHUB_SERVER_URL=https://git.example GITHUB_REPOSITORY=a/b "
            "GITHUB_WORKFLOW=tests GITHUB_SHA=f00 GITHUB_HEAD_REF= GITHUB_REF_NAME=main",
            ["tests", "7", "https://git.example/a/b/actions/runs/7", "f00", "main"],
        ),
        (
            "CI_PIPELINE_ID=8 CI_PIPELINE_URL=https://git.example/p/8 CI_PROJECT_PATH=a/b "
            "CI_COMMIT_SHA=f00 CI_COMMIT_REF_NAME=fix",
            ["a/b", "8", "https://git.example/p/8", "f00", "fix"],
        ),
    ],
)
def test_the_recording_ci_run_becomes_the_resource(tmp_path, monkeypatch, variables, expected):
    with monkeypatch.context() as recording:
        for pair in variables.split():
            recording.setenv(*pair.split("=", 1))
        new_writer(tmp_path).close("exited", 0)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "ours")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=a%20b,host.name=given")
    resource = exported(tmp_path).spans()[0]["resource"]
    keys = ["cicd.pipeline.name", "cicd.pipeline.run.id", "cicd.pipeline.run.url.full"]
    keys += ["vcs.ref.head.revision", "vcs.ref.head.name", "service.name", "team", "host.name"]
    assert [resource[key] for key in keys] == [*expected, "ours", "a b", "given"]


def test_a_callers_trace_gets_the_gpu_work_under_it(gpu):
    gpu.run(
        """
        init()
        with warpforge.span("test"):
            launch()
        """,
        env={"TRACEPARENT": "-".join(["00", *CALLER, "01"])},
    )
    spans = exported(gpu.trace).spans()
    assert ancestry(spans, the(spans, "k")) == ["k", "test", "program.py", "run program.py"]
    assert parent(the(spans, "run program.py")) == CALLER


def test_a_damaged_journal_is_sent_as_far_as_it_can_be_read(tmp_path, receiver):
    from tests.synthetic import training

    training(tmp_path)
    trace = TraceFolder(tmp_path)
    (tmp_path / trace.segment(0, 0, ".wfj")).unlink()
    (tmp_path / trace.segment(0, 3, ".wfj")).write_bytes(b"\0" * 3000)
    assert send(tmp_path, receiver).whole
    assert len(named(receiver.spans(), "kernel")) == value(tmp_path, "select count(*) from kernels")
    reasons = [log["attributes"]["warpforge.loss.reason"] for log in receiver.logs()]
    assert sorted(reasons) == [
        reason for (reason,) in rows(tmp_path, "select reason from losses order by 1")
    ]
