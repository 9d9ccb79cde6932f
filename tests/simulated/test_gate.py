"""`check`, `diff` and pytest's budgets judge simulated kernels by their cycles."""

import json
import sys

import pytest

import warpforge
from tests.driving import ROOT, cli_here, execute
from tests.scripted import MS
from tests.simulated.runs import Run, stepped
from warpforge._analysis.changes.gate import judge
from warpforge._analysis.changes.problems import Side
from warpforge._analysis.changes.settings import Settings

KERNELS = {"big": 100_000, "small": 1000, "tiny": 100}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return stepped(tmp_path_factory.mktemp("baseline") / "t", KERNELS)


def check(trace, *arguments):
    done = cli_here("check", trace, *arguments, "--json", cwd=trace.parent)
    found = json.loads(done.stdout)
    assert done.returncode == (not found["passed"])
    return digested(found)


def digested(found):
    found["slower"] = [
        (c["name"], c["measure"])
        for c in found["changes"]
        if c["gated"] and c["verdict"] == "slower"
    ]
    return found | {"reasons": [p["reason"] for p in found["problems"] if not p["allowed"]]}


def side(path):
    """It stays open, and can be judged many times."""
    return Side(path.name, warpforge.open(path), Settings())


@pytest.fixture(scope="module")
def old(baseline):
    return side(baseline)


def judged(new, old, **settings):
    return digested(judge(new, [old], Settings(**settings)).as_json())


def test_a_slower_host_and_a_longer_loop_pass_with_no_tolerance(tmp_path, old):
    new = side(stepped(tmp_path / "t", KERNELS, steps=5, slowness=50_000, build="new"))
    found = judged(new, old, threshold=0, strict=True)
    assert (found["passed"], found["verdict"]) == (True, "same")
    assert {c["measure"] for c in found["changes"]} == {"cycles", "launches"}
    assert "different builds of the simulator" in found["notes"][-1]


def test_one_cycle_over_the_threshold_fails_on_a_faster_host_in_every_report(tmp_path, baseline):
    over = stepped(tmp_path / "t", KERNELS | {"small": 1050, "tiny": 106}, slowness=10)
    reports = ["--junit", tmp_path / "j.xml", "--markdown", tmp_path / "m.md"]
    found = check(over, "--baseline", baseline, *reports)
    assert (found["passed"], found["slower"]) == (False, [("tiny", "cycles")])
    assert "cycles went from 200 to 212, +6.0% (exact)" in (tmp_path / "j.xml").read_text()
    assert "| cycles | 200 | 212 | +6.0% | exact |" in (tmp_path / "m.md").read_text()
    assert (
        "+12  200  212   +6.0%     exact  tiny, cycles" in cli_here("diff", baseline, over).stdout
    )


def test_a_kernel_that_fails_stops_the_check_unless_it_did_before(tmp_path, old):
    new = side(stepped(tmp_path / "t", KERNELS | {"tiny": None}))
    found = judged(new, old)
    assert (found["passed"], found["reasons"]) == (False, ["failed"])
    assert "2 launches of tiny failed" in found["problems"][0]["message"]
    assert judged(new, new, allow=("same-run",))["passed"]


def test_renamed_kernels_are_judged_by_their_sum(tmp_path, old):
    new = side(stepped(tmp_path / "t", {"big": 100_000, "renamed": 1070, "tiny": 100}))
    found = judged(new, old)
    assert (found["reasons"], found["slower"]) == ([], [("new and replaced kernels", "cycles")])
    assert judged(new, old, threshold=0.07)["passed"]
    assert judged(new, old, ignore=("big", "tiny", "set_up"))["reasons"] == ["unrelated"]


def test_another_configuration_and_a_loop_that_cannot_be_scaled_are_said(tmp_path, old):
    trace = stepped(tmp_path / "t", KERNELS | {"new": 190_000}, steps=1, warps_per_core=8)
    found = judged(side(trace), old)
    assert ("simulated kernels", "cycles") in found["slower"]
    assert found["reasons"] == ["other-gpu"]
    assert found["problems"][0]["message"].endswith("warps_per_core from 4 to 8")
    assert "compared as wholes" in found["notes"][0]


def test_the_end_of_a_run_does_not_pass_for_a_faster_one(tmp_path, old):
    trace = stepped(tmp_path / "t", KERNELS, slowness=200_000)
    assert cli_here("dump", trace, "--last", "10s", "-o", tmp_path / "d").returncode == 0
    assert judged(side(tmp_path / "d"), old)["reasons"] == ["gaps"]
    assert "only the end of its run" in " ".join(cli_here("summary", tmp_path / "d").stdout.split())


def beside_a_gpu(path, gpu_ns, slowness):
    with Run(path, slowness) as run:
        run.observe_a_gpu()
        for _ in range(8):
            with run.span("step"):
                run.kernel("real", gpu_ns)
                run.simulate("simulated", 100_000)
        run.look_away(1)
    return path


def test_beside_a_gpu_only_that_is_judged_by_time_and_neither_may_go_missing(tmp_path, old):
    both = side(beside_a_gpu(tmp_path / "old", MS, 1000))
    found = judged(side(beside_a_gpu(tmp_path / "new", 2 * MS, 5000)), both)
    assert [name for name, measure in found["slower"] if measure == "time"] == ["real"]
    assert "other-gpu" in judged(old, both)["reasons"]
    with Run(tmp_path / "gpu") as run:
        run.observe_a_gpu()
        run.kernel("big")
    assert judged(old, side(tmp_path / "gpu"))["reasons"] == ["other-gpu"]


def test_budgets_take_cycles_and_refuse_times(tmp_path, baseline):
    budgets = [
        'kernel = "*"\nmax_cycles = 99_999',
        'span = "step"\nmax_cycles = 101_100\nmax_launches = 3',
        'kernel = "big"\nmax_time = "1min"',
        'span = "step"\nmax_gpu_time = "1min"',
    ]
    config = tmp_path / "c.toml"
    config.write_text("".join(f"[[tool.warpforge.check.budget]]\n{one}\n" for one in budgets))
    found = check(baseline, "--config", config)
    assert [(b["name"], b["value"], b["broken"]) for b in found["budgets"]] == [
        ("big", 100_000, True),
        ("step", 101_100, False),
        ("step", 3, False),
    ]
    assert ["takes max_cycles" in p["message"] for p in found["problems"]] == [True, True]


SUITE = """
import pytest
from tests.simulated.runs import DEVICE, block
from warpforge._journal import host, simulation

@pytest.mark.parametrize("limit", [
    pytest.param(n, marks=pytest.mark.warpforge(**limit))
    for n, limit in enumerate([{"cycles": 700}, {"cycles": 699}, {"gpu_time": "1min"}])
])
def test_it(limit):
    with simulation.launch(DEVICE, "work", (1, 1, 1), (1, 1, 1)) as launch:
        launch.ran(host.now(), host.now(), simulation.decode(DEVICE, {None: [block(at0=700)] * 2}))
"""


def test_a_tests_budget_is_in_cycles(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    (tmp_path / "test_it.py").write_text(SUITE)
    pytest_there = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", "--warpforge=t"]
    output = execute(*pytest_there, cwd=tmp_path, env={"PYTHONPATH": ROOT}).stdout
    assert "2 failed, 1 passed" in output
    assert "GPU budget broken: 700 cycles, over 699" in output
    assert "its kernels were simulated, and have no GPU time: give cycles=N" in output
    assert "-     700        1  passed   700 cycles: kept" in output
