"""What is judged, and how it is worded, in programs that are less tidy than a marked loop."""

import pytest

import warpforge
from tests.findings.runs import FLOAT_GEMM, MS, TENSOR_GEMM, US, HostDouble, step, train, training
from tests.timeline.scenes import Program
from warpforge._analysis import explanation
from warpforge._analysis.findings import findings
from warpforge._cli import summary_findings
from warpforge._store import thinning
from warpforge._store.narrowing import narrowed


class UnmarkedHostDouble(HostDouble):
    """As without `--torch` or spans."""

    def span(self, *arguments, **fields):
        return 0


def found(path, span=None):
    with warpforge.open(path) as trace, narrowed(trace, None, None, span, None) as part:
        return findings(part)


def test_a_short_profile_counts_the_gaps_in_its_step_and_none_after_it(tmp_path):
    with Program(tmp_path / "t") as program:
        train(host := HostDouble(program), ("input", "logs"), 2)
        program.span("Optimizer.step#AdamW.step", host.now, host.now + 200 * US)
        host.now += 3000 * MS
        host.launch("evaluate", US)
    [finding] = found(tmp_path / "t")
    assert finding.share == pytest.approx(15 / 26.3, abs=0.01)


def test_faults_are_found_with_no_marks_but_a_long_start_up_is_none(tmp_path):
    for device, faults in enumerate([("input", "allocation", "logs"), ("logs",)]):
        with Program(tmp_path / str(device)) as program:
            host = UnmarkedHostDouble(program)
            for _ in range(10):
                host.launch(TENSOR_GEMM, MS)
                host.now += 30 * MS
                host.wait((), "cuMemAlloc_v2", "other", 10 * MS)
            train(host, faults, 24)
    kinds = {finding.kind: finding for finding in found(tmp_path / "0")}
    assert {"slow_host", "allocation"} <= set(kinds)
    with warpforge.open(tmp_path / "1") as trace:
        summary = explanation.explain(trace, exact=False)
    assert not summary["findings"]
    assert not summary_findings.is_healthy(summary)
    assert summary_findings.none_found(summary).startswith("No findings, but the GPU is idle 60%")


def test_a_checkpoint_is_not_of_each_step_and_one_of_a_kind_is_no_fault(tmp_path):
    with Program(tmp_path / "t") as program:
        train(host := HostDouble(program), ["logs"], 4)
        for _ in range(4):
            host.upload(5 * MS, "pageable", (99, "torch.save(model)"))
        host.launch(FLOAT_GEMM, 15 * MS)
        for faults in (["gc", "grid", "logs"], ["logs"], ["logs"]):
            step(host, faults)
    [finding] = found(tmp_path / "t")
    assert "of the run at `torch.save(model)`" in finding.title


def test_a_process_on_several_gpus_is_judged_by_those_that_work(tmp_path):
    with Program(tmp_path / "t") as program:
        hosts = [HostDouble(program, device=device) for device in range(3)]
        for number in range(4):
            now = start = 1 + number * 12 * MS
            for host, length in zip(hosts, (10 * MS, 10 * MS, 5 * US), strict=True):
                host.now = now
                host.launch(FLOAT_GEMM, length)
                now = host.now
            program.span("step", start, start + 12 * MS)
    finding = found(tmp_path / "t")[0]
    assert finding.share == pytest.approx(0.75 * 10 / 12, abs=0.04)
    assert finding.evidence[0].endswith("taking 10.0 ms a step")


def test_a_serving_engine_that_waits_has_none_but_one_step_can_be_chosen(tmp_path):
    with Program(tmp_path / "t") as program:
        host = HostDouble(program)
        for _ in range(5):
            start = host.now + 100 * MS
            span = program.span("decode_step", start, start + 9 * MS)
            for at, length in ((start, MS), (start + 5 * MS, 3 * MS)):
                call = program.call(at, at + 5 * US, span=span)
                program.kernel(
                    f"k{length}", at + 9 * US, at + 9 * US + length, correlation=call, span=span
                )
            host.now = start + 9 * MS
    assert found(tmp_path / "t") == []
    with warpforge.open(tmp_path / "t") as trace:
        last = trace.sql("select max(span_id) from spans")[0][0].as_py()
    [finding] = found(tmp_path / "t", str(last))
    assert finding.title.startswith("The GPU is idle 50% of the chosen time while the host")
    assert finding.evidence[0].startswith("1 gap, ")


def test_a_sample_is_judged_where_the_host_ends_far_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr(explanation, "MOST_KERNELS", 200)
    monkeypatch.setattr(explanation, "SAMPLED_KERNELS", 200)
    with warpforge.open(training(tmp_path / "t", "fp32", steps=60)) as trace:
        summary = explanation.explain(trace, exact=False)
    assert [row["kind"] for row in summary["findings"]] == ["fp32_matmul"]
    assert summary["steps"][0]["median_ns"] is None


def test_a_sample_does_not_keep_time_with_the_steps(tmp_path):
    with Program(tmp_path / "t") as program:
        for number in range(96 * 10):
            program.kernel("k", 1 + number * US, 2 + number * US)
    with warpforge.open(tmp_path / "t") as trace:
        firsts = [first - program.zero for first, _ in thinning._stretches(trace, 16, None)]
    assert len({first // US % 10 for first in firsts}) >= 5


def test_requests_that_differ_by_an_id_share_their_percentiles(tmp_path):
    names = ["request 1", "request #22", "request id=a3", "GET /v2/7/x", "GET /v2/81/x"]
    with Program(tmp_path / "t") as program:
        for number, name in enumerate(names, 1):
            program.span(name, number * MS, number * MS + US)
    with warpforge.open(tmp_path / "t") as trace:
        rows = trace.sql("select name, requests from request_latency").to_pylist()
    assert {row["name"]: row["requests"] for row in rows} == {"request": 3, "GET /v2/{id}/x": 2}


@pytest.mark.parametrize(("known", "words"), [(0.8, ["Model FLOPs: 1.2 PFLOP/s"]), (0.001, [])])
def test_model_flops_are_given_in_words_where_enough_are_known(known, words):
    rows = [{"flop_per_s": 1.2e15, "utilization": None, "known_share": known}]
    assert [line.plain.partition(";")[0] for line in summary_findings._utilization(rows)] == words


def test_one_request_is_chosen_without_the_others_in_its_batch(tmp_path):
    first, second, third = (digit * 48 + "01" for digit in "abc")
    with Program(tmp_path / "t") as program:
        program.span("batch", 1, MS, otel=f"^{first} +{second} +{third}")
    with warpforge.open(tmp_path / "t") as trace:
        assert trace.table("requests").num_rows == 3
        with narrowed(trace, None, None, None, second[:32]) as part:
            assert part.table("requests")["otel_trace_id"].to_pylist() == ["b" * 32]


def test_one_step_of_several_ranks_can_be_chosen(tmp_path):
    for device in range(2):
        with Program(tmp_path / "t") as program:
            span = program.span("step", 1, 9 * MS)
            for at in (US, 5 * MS):
                call = program.call(at, at + 5 * US, span=span)
                program.kernel(
                    "k", at + 9 * US, at + MS, correlation=call, span=span, device=device
                )
    assert [finding.kind for finding in found(tmp_path / "t", "step")] == ["slow_host"]
