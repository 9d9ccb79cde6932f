"""`check`, `diff` and pytest's budgets judge simulated kernels by their cycles."""

import json
import sys

import pytest

from tests.driving import ROOT, cli_here, execute
from tests.scripted import MS
from tests.simulated.runs import Run, stepped

KERNELS = {"big": 100_000, "small": 1000, "tiny": 100}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return stepped(tmp_path_factory.mktemp("baseline") / "t", KERNELS)


def check(trace, *arguments):
    done = cli_here("check", trace, *arguments, "--json", cwd=trace.parent)
    found = json.loads(done.stdout)
    assert done.returncode == (not found["passed"])
    found["slower"] = [
        (c["name"], c["measure"])
        for c in found["changes"]
        if c["gated"] and c["verdict"] == "slower"
    ]
    return found | {"reasons": [p["reason"] for p in found["problems"] if not p["allowed"]]}


def test_a_slower_host_and_a_longer_loop_pass_with_no_tolerance(tmp_path, baseline):
    trace = stepped(tmp_path / "t", KERNELS, steps=5, slowness=50_000)
    found = check(trace, "--baseline", baseline, "--threshold", "0%", "--strict")
    assert (found["passed"], found["verdict"]) == (True, "same")
    assert {c["measure"] for c in found["changes"]} == {"cycles", "launches"}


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


def test_a_kernel_that_fails_or_vanishes_stops_the_check_unless_it_did_before(tmp_path, baseline):
    trace = stepped(tmp_path / "t", KERNELS | {"tiny": None})
    found = check(trace, "--baseline", baseline)
    assert (found["passed"], found["reasons"]) == (False, ["failed", "vanished"])
    assert "2 launches of tiny failed" in found["problems"][0]["message"]
    again = stepped(tmp_path / "again", KERNELS | {"tiny": None})
    assert check(again, "--baseline", trace)["passed"]


def test_another_configuration_is_said_and_another_build_is_noted(tmp_path, baseline):
    more = KERNELS | {"new": 9000}
    found = check(stepped(tmp_path / "t", more, warps_per_core=8), "--baseline", baseline)
    assert ("simulated kernels", "cycles") in found["slower"]
    assert found["reasons"] == ["other-gpu"]
    assert found["problems"][0]["message"].endswith("warps_per_core from 4 to 8")
    found = check(stepped(tmp_path / "u", KERNELS, build="new"), "--baseline", baseline)
    assert found["passed"]
    assert "different builds of the simulator" in found["notes"][0]


def beside_a_gpu(path, gpu_ns, slowness):
    with Run(path, slowness) as run:
        run.observe_a_gpu()
        for _ in range(8):
            with run.span("step"):
                run.kernel("real", gpu_ns)
                run.simulate("simulated", 100_000)
        run.look_away(1)
    return path


def test_beside_a_gpu_only_that_is_judged_by_time(tmp_path, baseline):
    old = beside_a_gpu(tmp_path / "old", MS, 1000)
    found = check(beside_a_gpu(tmp_path / "new", 2 * MS, 5000), "--baseline", old)
    assert [name for name, measure in found["slower"] if measure == "time"] == ["real"]
    with Run(tmp_path / "gpu") as run:
        run.observe_a_gpu()
        run.kernel("big")
    assert check(baseline, "--baseline", run.path)["reasons"] == ["other-gpu"]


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
