"""On a real GPU, salt names planted faults and agrees with Nsight Compute."""

import importlib.util
import json
import os
import re
import shutil
import sys

import pytest

from tests.driving import cli, execute, value
from tests.hardware.conftest import PROGRAMS

pytestmark = [
    pytest.mark.nvidia,
    pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs cupy"),
]
PLANTED = [sys.executable, PROGRAMS / "planted.py"]
WARPS = 8 * 4
ONE_CALL = """
import sys, numpy as np, warpforge
operation, tier, salt = sys.argv[1:]
gpu = warpforge.backend("nvidia", tier=warpforge.Tier[tier], salt=warpforge.Salt[salt])
np.asarray(getattr(gpu, operation)(np.ones((256, 256)), np.ones((256, 256))))
"""
EVERY_TEMPLATE = """
import dataclasses, sys, numpy as np, warpforge
from warpforge import Salt, Tier
gpu = warpforge.backend("nvidia", tier=Tier[sys.argv[1]], salt=Salt[sys.argv[2]])
ones = lambda *shape: np.ones(shape, "f4")
if gpu.tier is Tier.CORRECTNESS:
    assert np.asarray(gpu.partial_sums(ones(99), ones(99)))[-1] == 99
elif gpu.salt is Salt.TRACE:  # A smaller chip, so that a smaller product gets the large tiles.
    facts = gpu._device.facts
    gpu._device.facts = facts._replace(chip=dataclasses.replace(facts.chip, compute_units=2))
large = 2048 if gpu.tier is Tier.OPTIMIZED_OBSERVABLE and gpu.salt is not Salt.TRACE else 256
for m, n, k in ((large, large, 76), (130, 260, 76), (131, 67, 45)):
    assert (np.asarray(gpu.matmul(ones(m, k), ones(k, n), ones(n), True)) == k + 1).all()
for count in (20_001, 20_004):
    assert (np.asarray(gpu.relu(gpu.add(ones(count), ones(count)))) == 2).all()
    assert np.asarray(gpu.dot(ones(count), ones(count))) == count
"""


def tool(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    return found or pytest.skip(f"needs {name}")


def salt_of(scene, amount, level=2):
    result = execute(*PLANTED, scene, amount, level)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_delay_appears_in_its_phase_alone():
    cycles = salt_of("delay", 1_000_000, level=1)["cycles"]
    assert all(1_000_000 <= count < 1_010_000 for count in cycles.pop("wait"))
    assert max(map(max, cycles.values())) < 10_000


def test_the_wait_for_another_warp_is_at_the_barrier():
    cycles = salt_of("barrier", 1_000_000, level=1)["cycles"]
    assert min(cycles.pop("wait")) > 990_000
    assert max(map(max, cycles.values())) < 10_000


def test_a_bank_conflict_and_a_divergent_branch_are_named():
    assert salt_of("shared", 8)["sites"] == {"shared": [8 * WARPS, WARPS]}
    assert salt_of("branch", 1)["sites"]["branch"] == [2 * WARPS, WARPS]


@pytest.mark.parametrize("stride", [1, 3])
def test_sectors_agree_with_nsight_compute_on_the_unsalted_kernel(stride):
    metric = "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"
    flags = ["--clock-control", "none", "-k", "planted", "--metrics", metric]
    result = execute(tool("ncu"), *flags, *PLANTED, "global", stride, 0)
    theirs = re.findall(rf"{metric}\s+sector\s+([0-9,]+)", result.stdout)
    assert theirs, result.stdout + result.stderr
    assert salt_of("global", stride)["sites"] == {"global": [int(theirs[0]), 4 * WARPS]}


@pytest.mark.parametrize("tier", ["OPTIMIZED_OBSERVABLE", "CORRECTNESS"])
@pytest.mark.parametrize("operation", ["add", "matmul"])
def test_so_do_the_loads_and_stores_of_the_shipped_kernels(tmp_path, operation, tier):
    metrics = [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{kind}.sum" for kind in ("ld", "st")]
    flags = ["--clock-control", "none", "-k", "regex:wf_", "--metrics", ",".join(metrics)]
    program = [sys.executable, "-c", ONE_CALL, operation, tier]
    result = execute(tool("ncu"), *flags, *program, "NONE")
    theirs = re.findall(r"op_(?:ld|st)\.sum\s+sector\s+([0-9,]+)", result.stdout)
    assert len(theirs) == 2, result.stdout + result.stderr
    assert cli("run", "-o", tmp_path / "t", "--", *program, "TRACE").returncode == 0
    ours = value(tmp_path / "t", "select sum(cost) from salt_sites where kind = 'global'")
    assert ours == sum(int(count.replace(",", "")) for count in theirs)


@pytest.mark.parametrize(
    ("scene", "amount", "finding"),
    [("global", 8, "uncoalesced"), ("shared", 8, "bank_conflicts"), ("branch", 1, "divergence")],
)
def test_inspect_names_a_planted_fault_and_its_line(tmp_path, scene, amount, finding):
    assert cli("run", "-o", tmp_path / "t", "--", *PLANTED, scene, amount, 2).returncode == 0
    found = json.loads(cli("inspect", tmp_path / "t", "planted", "--json").stdout)
    assert found["kernel"]["timing"] == "device"
    [line] = [site["line_text"] for site in found["sites"] if site["finding"] == finding]
    assert line.endswith(f"// site: {scene}")


@pytest.mark.parametrize("salt", ["NONE", "TIMING", "TRACE"])
@pytest.mark.parametrize("tier", ["OPTIMIZED_OBSERVABLE", "CORRECTNESS"])
@pytest.mark.parametrize("check", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(check, tier, salt):
    flags = ["--tool", check, "--error-exitcode", "9", "--report-api-errors", "no"]
    program = [sys.executable, "-c", EVERY_TEMPLATE, tier, salt]
    result = execute(tool("compute-sanitizer"), *flags, *program)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search("SUMMARY: 0 (errors|hazards)", result.stdout)
