"""The export of a recording that is left on: only slow spans, a ring, sampling and many hosts."""

import shutil
from collections import Counter
from unittest import mock

import pytest

from tests.doubles.otlp_receiver_double import OK, ReceiverDouble, refuse
from tests.driving import cli_here
from tests.otlp.sending import address, ancestry, export_cli, in_order, links, named, parent, the
from tests.scripted import MS, S, Script, expire
from warpforge._exporters.otlp import parcels, selection
from warpforge._exporters.otlp.bookmark import Bookmark
from warpforge._exporters.otlp.delivery import Delivery
from warpforge._exporters.otlp.export import Export, export
from warpforge._exporters.otlp.options import Options, endpoint_of
from warpforge._exporters.otlp.patience import Patience
from warpforge._exporters.otlp.report import Report
from warpforge._journal import deliveries, expiry, host
from warpforge._journal.layout import TraceFolder

SLOW_NS = 5 * S


@pytest.fixture
def run(tmp_path):
    script = Script(tmp_path / "run")
    script.observe()
    yield script
    script.writer.abandon()


def step(run, name, duration_ns, layers=1):
    with run.span(name):
        for _ in range(layers):
            with run.span(f"layer of {name}"):
                run.kernel(f"kernel of {name}", duration_ns // layers)
        run.log(f"log of {name}")


def train(run, after_each=lambda: None):
    """It lasts some segments, and so does its slow step."""
    with run.span("train"):
        for number in range(30):
            step(run, *(("slow", 48 * S, 12) if number in (3, 20) else ("quick", 3 * S)))
            run.kernel("between steps")
            after_each()
    run.close()


def send(run, receiver, slow_ns=SLOW_NS):
    return export(TraceFolder(run.path), Options(receiver.url, slow_ns=slow_ns), 30)


def names(receiver):
    spans = receiver.spans()
    return Counter(s["name"] for s in spans if s["name"][:4] != "run ")


def contents(receiver, name):
    return [s["attributes"]["warpforge.export.contents"] for s in named(receiver.spans(), name)]


def points(receiver, name):
    latest = [metric for metric in receiver.metrics() if metric["name"] == name][-1]
    return latest["sum"]["data_points"]


def total(receiver, name):
    return sum(p.get("as_int", 0) + p.get("as_double", 0) for p in points(receiver, name))


class Live:
    """A live export, which looks at the journal when the test says."""

    def __init__(self, path, receiver, slow_ns=None):
        trace, destinations = TraceFolder(path), Options(receiver.url).destinations()
        self.report = Report(endpoint_of(destinations))
        self.bookmark = Bookmark(trace, self.report.endpoint, lambda: False, is_live=True)
        self.bookmark.__enter__().start_again(2000, slow_ns)
        self.bookmark.tell_ring(destinations)
        self._delivery = Delivery(destinations, self.bookmark, self.report, Patience(30))
        self.look = Export(trace, self._delivery, owes_all=True).catch_up

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._delivery.__exit__(*exception)
        self.bookmark.__exit__(*exception)


def test_slow_steps_go_whole_and_the_span_of_the_whole_run_brings_nothing(run, receiver):
    train(run)
    result = export_cli(run.path, receiver, "--slow-span", "5s")
    assert result.returncode == 0
    assert names(receiver) == {
        "made-up": 1,
        "train": 1,
        "slow": 2,
        "layer of slow": 24,
        "kernel of slow": 24,
    }
    assert (contents(receiver, "train"), contents(receiver, "slow")) == (["none"], ["all"] * 2)
    assert [log["body"] for log in receiver.logs()] == ["log of slow"] * 2
    sent = {*map(address, receiver.spans())}
    for span in receiver.spans():
        assert not span["parent_span_id"] or parent(span) in sent
        assert {*links(span)} <= sent
    assert total(receiver, "warpforge.kernel.count") == 24 + 28 + 30
    assert (
        "3 spans lasted over 5s; left out 56 other spans, 58 kernels and copies and 28 log records"
        in result.stderr
    )
    assert "losses" not in result.stderr


def test_live_the_same_arrives_and_a_slow_span_does_not_wait_for_its_segment(run, receiver):
    with Live(run.path, receiver, SLOW_NS) as live:
        step(run, "first", 6 * S)
        live.look()
        assert names(receiver) == {"first": 1, "layer of first": 1}
        train(run, live.look)
        live.look(final=True)
    with ReceiverDouble() as afterwards:
        export_cli(run.path, afterwards, "--slow-span", "5s")
    assert in_order(receiver.spans()) == in_order(afterwards.spans())
    assert in_order(receiver.logs()) == in_order(afterwards.logs())


def test_stopped_at_every_request_it_sends_nothing_twice(run, receiver, monkeypatch):
    train(run)
    with ReceiverDouble() as whole:
        send(run, whole)
    monkeypatch.setattr(parcels, "REQUEST_BYTES", 4000)
    receiver.script = lambda attempt, signal: refuse(400) if attempt % 3 == 0 else OK
    tries = 1
    while not send(run, receiver, SLOW_NS if tries == 1 else None).whole:
        tries += 1
    assert tries > 4
    assert in_order(receiver.spans()) == in_order(whole.spans())
    assert in_order(receiver.logs()) == in_order(whole.logs())


def test_late_work_and_a_slow_task_keep_their_place_in_the_tree(run, receiver):
    with run.span("slow", 6 * S), run.span("inner"):
        finish = run.launch("late")
    with run.span("request"):
        run.kernel("of the request")
        run.begin("task")
        end_task = run.leave()
    run.wait(100 * S)
    finish()
    end_task()
    with run.span("quick"):
        run.launch("hung")
    run.wait(1000 * S)
    run.writer.abandon()
    send(run, receiver)
    spans = receiver.spans()
    assert ancestry(spans, the(spans, "late")) == ["late", "inner", "slow"]
    assert ancestry(spans, the(spans, "task")) == ["task", "request"]
    assert ancestry(spans, the(spans, "hung (unconfirmed)"))[1:] == ["quick"]
    assert not named(spans, "of the request")


@pytest.mark.parametrize(("limit", "most"), [("MOST_ROWS", 5), ("MOST_SEGMENTS", 1)])
def test_a_long_span_that_is_no_loop_brings_only_its_latest(
    run, receiver, monkeypatch, limit, most
):
    monkeypatch.setattr(selection, limit, most)
    with run.span("main"):
        for number in range(40):
            run.kernel(f"k{number}", 5 * S)
    run.close()
    report = send(run, receiver)
    kernels = [name for name in names(receiver) if name.startswith("k")]
    assert 5 <= len(kernels) < 15
    assert kernels == [f"k{number}" for number in range(40 - len(kernels), 40)]
    assert contents(receiver, "main") == ["latest"]
    assert report.whole


def test_only_slow_needs_a_threshold_and_a_collector(run, receiver):
    assert "--only-slow needs --slow-span" in export_cli(run.path, receiver, "--only-slow").stderr
    result = cli_here("export", run.path, "--to", "chrome", "-o", "t", "--slow-span", "1s")
    assert "--slow-span does not go with --to chrome" in result.stderr


def test_a_run_exports_only_what_is_slow(gpu, receiver):
    program = """
        init()
        with warpforge.span("train"):
            for step in range(12):
                with warpforge.span("step", slow=step == 10):
                    launch_many(5, f"k{step}")
                    time.sleep(0.6 * (step == 10))
    """
    gpu.run(program, flags=["--slow-span", "500ms", "--only-slow", "--otlp", receiver.url])
    steps = named(receiver.spans(), "step")  # Under load, another may be slow too.
    assert all(s["end_time_unix_nano"] - s["start_time_unix_nano"] > 500 * MS for s in steps)
    assert sum(name[0] == "k" for name in names(receiver).elements()) == 5 * len(steps)
    assert names(receiver)["k10"] == 5
    assert {s["attributes"]["warpforge.gpu_seen"] for s in steps} == {"full"}


def test_it_tells_a_ring_how_far_it_is_and_says_what_expired_under_it(run, receiver):
    trace = TraceFolder(run.path)
    with Live(run.path, receiver) as live:
        assert [*deliveries.owed(trace, 0).values()] == [0]
        for number in range(20):
            step(run, "step", 10 * S)
            if number == 9:
                live.look()
        [reached] = deliveries.owed(trace, 0).values()
        assert reached == 2
        expire(run.path, 0, 3)
        run.close()
        live.look(final=True)
    assert live.report.finished
    assert not live.report.whole
    assert "missed 2 journal segments, which the ring had dropped" in live.report.problems("")[0]
    assert (
        10 < len({*map(address, named(receiver.spans(), "step"))}) == names(receiver)["step"] < 20
    )
    [point] = points(receiver, "warpforge.kernel.count")
    assert (
        abs(point["time_unix_nano"] - point["start_time_unix_nano"] - point["as_int"] * 10 * S)
        <= 10 * S
    )
    assert deliveries.owed(trace, 0).popitem()[1] > max(trace.segments(0))


@pytest.mark.parametrize(("last_expired", "is_whole"), [(1, True), (3, False)])
def test_a_resume_misses_only_what_expired_unsent(run, receiver, last_expired, is_whole):
    with Live(run.path, receiver) as live:
        for number in range(20):
            step(run, "step", 10 * S)
            if number == 9:
                live.look()
    run.close()
    expire(run.path, 0, last_expired)
    result = export_cli(run.path, receiver)
    assert (result.returncode == 0) == ("missed" not in result.stderr) == is_whole
    assert len({*map(address, receiver.spans())}) == len(receiver.spans())
    assert (names(receiver)["step"] == names(receiver)["kernel of step"] == 20) == is_whole
    assert any(log["event_name"] == "warpforge.loss" for log in receiver.logs()) != is_whole


def test_a_first_export_of_a_ring_sends_what_there_is(run, receiver):
    train(run)
    expire(run.path, 0, 1)
    result = export_cli(run.path, receiver)
    assert result.returncode == 0
    assert "the trace itself has losses: expired" in result.stderr
    assert not deliveries.owed(TraceFolder(run.path), 0)


def test_a_process_that_expires_altogether_is_missed_and_is_no_crash(run, receiver):
    other, trace = Script(run.path, joins=True), TraceFolder(run.path)
    with Live(run.path, receiver) as live:
        live.look()
        other.close()
        expiry.save(trace, None, expiry.Expired([[1, 1]], 1))
        shutil.rmtree(trace.writer(1))
        (run.path / "journal/00001").touch()
        run.close()
        live.look(final=True)
    assert "missed the rest of 1 process" in live.report.problems("")[0]
    assert not [span for span in receiver.spans() if span.get("status", {}).get("code")]


def test_sampled_work_is_not_passed_off_as_a_total(run, receiver):
    run.emit("steering", 0, time=run.now, window_ns=2 * S, period_ns=10 * S)
    step(run, "seen", S)
    with run.span("straddles", 2 * S):
        run.wait(S)
        run.look_away(1)
    with run.span("unseen", S):
        pass
    run.observe(2)
    run.wait(S)
    run.close()
    send(run, receiver, None)
    seen = {s["name"]: s["attributes"].get("warpforge.gpu_seen") for s in receiver.spans()}
    assert [seen[name] for name in ("seen", "straddles", "unseen")] == ["full", "partial", "none"]
    assert {metric["name"]: total(receiver, metric["name"]) for metric in receiver.metrics()} == {
        "warpforge.sampled.kernel.count": 1,
        "warpforge.sampled.kernel.time": pytest.approx(1),
        "warpforge.sampled.gpu.busy.time": pytest.approx(1),
        "warpforge.observed.time": 3,
    }


def test_a_merged_trace_sends_what_its_runs_would(tmp_path, receiver):
    def tree(spans):
        return Counter((span["name"], address(span), parent(span)) for span in spans)

    for name in "ab":
        for joins in (False, True):
            step(script := Script(tmp_path / name, joins=joins), name, S)
            script.close()
        send(script, receiver, slow_ns=None)
    apart = tree(receiver.spans())
    assert cli_here("merge", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "m").returncode == 0
    receiver.requests.clear()
    assert export(TraceFolder(tmp_path / "m"), Options(receiver.url), 30).whole
    assert tree(receiver.spans()) == apart
    assert len(receiver.spans()) > len(names(receiver)) > 0


def test_each_host_sends_its_own_and_an_export_afterwards_the_rest(run, receiver):
    elsewhere = mock.patch.object(host, "boot_id", return_value="another-host")
    with elsewhere:
        other = Script(run.path, joins=True)
    step(run, "here", S)
    step(other, "there", S)
    with Live(run.path, receiver) as live:
        live.look()
        assert not names(receiver)["there"]
        with elsewhere, Live(run.path, receiver) as second:
            second.look()
        assert names(receiver)["here"] == names(receiver)["there"] == 1
    for each in (run, other):
        step(each, "later", S)
        each.close()
    assert send(run, receiver, None).whole
    with ReceiverDouble() as whole:
        send(run, whole, None)
    assert in_order(receiver.spans()) == in_order(whole.spans())
