"""No reader takes a simulator's wall time for GPU time."""

import json

import pytest

import warpforge
from tests.driving import cli_here
from tests.otlp.sending import exported, named
from tests.scripted import MS, Script
from tests.simulated.runs import Run, real
from warpforge._analysis import span_sums
from warpforge._analysis.live.scene import Scene
from warpforge._cli import top_view
from warpforge._journal.layout import TraceFolder


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return real(tmp_path_factory.mktemp("capture"))


def answer(*arguments):
    return json.loads(cli_here(*arguments, "--json").stdout)


def test_no_view_of_gpu_time_has_any(capture, monkeypatch):
    monkeypatch.setattr(span_sums, "MOST_FOR_THE_VIEW", 0)
    with warpforge.open(capture) as trace:
        for view in ("gpu_work", "launched_work", "time_split", "copy_bandwidth", "blocking_calls"):
            assert not trace.table(view), view
        times = """select total_ns from kernel_totals union all select gpu_ns from span_totals
            union all select raw_ns from kernel_times"""
        assert set(trace.sql(times)[0].to_pylist()) == {None}
        assert [row["gpu_ns"] for row in span_sums.span_totals(trace)] == [None]
        metrics = set(trace.table("device_metrics")["metric"].to_pylist())
        assert metrics == {"l1_hit_rate", "l2_hit_rate", "flops", "dram_bytes"}


def test_a_summary_has_cycles_the_configuration_and_the_failure(capture):
    found = answer("summary", capture)
    assert (found["findings"], found["time_split"], found["steps"]) == ([], [], [])
    assert {row["total_ns"] for row in found["kernels"] + found["copies"]} == {None}
    assert [row["name"] for row in found["vortex"]["kernels"]] == ["horner", "saxpy", "matmul"]
    words = " ".join(cli_here("summary", capture, "--span", "step").stdout.split())
    assert "2 cores × 8 warps × 8 threads, rv32imf, L2, 16.4 kB local memory" in words
    assert "6 simulated kernels, 33,012 cycles" in words
    assert "failed" not in words


def test_inspect_roofline_and_the_report_show_cycles(capture, tmp_path):
    words = " ".join(cli_here("inspect", capture).stdout.split())
    assert words.startswith("horner")
    assert "5,757, for 22,858 instructions, IPC 3.97" in words
    assert "1 5,745 11,429 1.99 76% 10% 88%" in words
    assert "Time" not in words
    rates = {(e["verdict"], e["time_ns"], e["flop_per_s"]) for e in answer("roofline", capture)}
    assert rates == {("unknown", None, None)}
    assert cli_here("report", capture, "-o", tmp_path / "r.html").returncode == 0
    page = (tmp_path / "r.html").read_text()
    assert all(words in page for words in ("17,271", "Simulator 0, wall time", "with error 700"))
    assert not any(words in page for words in ("Kernel time", "GPU busy", "Median step"))


def test_compare_sets_cycles_beside_a_gpus_times_and_makes_no_study_of_them(capture, tmp_path):
    gpu = Script(tmp_path / "gpu")
    gpu.observe()
    with gpu.span("step"):
        gpu.kernel("horner")
    gpu.close()
    ours, theirs = answer("compare", capture, gpu.path, "--span", "step")["runs"]
    assert [key for key, time in ours["times"].items() if time is not None] == ["process_ns"]
    assert (ours["cycles"]["total"], ours["cycles"]["span"]) == (41_630, 11_004)
    assert (theirs["cycles"], theirs["times"]["kernel_ns"]) == (None, MS - 1)
    assert "cycles repeat exactly" in cli_here("compare", capture, "--baseline", gpu.path).stdout


def test_exports_name_simulated_kernels_and_meter_their_cycles(capture, tmp_path):
    assert cli_here("export", capture, "--to", "chrome", "-o", tmp_path / "c.json").returncode == 0
    text = (tmp_path / "c.json").read_text()
    assert "horner: 5,757 cycles" in text
    assert "GPU 0" not in text
    receiver = exported(capture)
    spans = named(receiver.spans(), "horner (simulated)")
    assert [span["attributes"]["warpforge.counter.cycles"] for span in spans] == [5757] * 3
    metrics = {metric["name"]: metric["data_points"] for metric in receiver.metrics()}
    cycles = [point["as_int"] for point in metrics["warpforge.kernel.simulated.cycles"]]
    assert sorted(cycles) == [8618, 15_741, 17_271]
    assert not metrics.keys() & {"warpforge.kernel.time", "warpforge.gpu.busy.time"}


def test_top_gives_cycles_and_no_busy_share(tmp_path):
    run = Run(tmp_path / "t")
    for _ in range(20):
        run.simulate("work", 100_000)
    with run._clock():
        scene = Scene(TraceFolder(run.path), 30)
        list(scene.polling())
        picture = scene.picture()
    run.close()
    [kernel], [process] = picture["kernels"], picture["processes"]
    assert (kernel["mean_cycles"], kernel["mean_ns"], process["busy"]) == (100_000, None, None)
    assert "100,000 cycles  work" in top_view.frame(picture, 100, None)[-1].plain
