"""On a real GPU, salt names planted faults and agrees with Nsight Compute."""

import importlib.util
import json
import os
import re
import shutil
import sys

import pytest

from tests.driving import execute
from tests.hardware.conftest import PROGRAMS

pytestmark = [
    pytest.mark.nvidia,
    pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs cupy"),
]
PLANTED = [sys.executable, PROGRAMS / "planted.py"]
WARPS = 8 * 4
EVERY_TEMPLATE = """
import numpy as np, warpforge
from warpforge import Salt, Tier
gpu = warpforge.backend("nvidia", tier=Tier.OPTIMIZED_OBSERVABLE, salt=Salt.TIMING)
ones = lambda *shape: np.ones(shape, "f4")
for m, n, k in ((2048, 2048, 44), (130, 260, 44), (131, 67, 45)):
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


@pytest.mark.parametrize("check", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(check):
    flags = ["--tool", check, "--error-exitcode", "9", "--report-api-errors", "no"]
    result = execute(tool("compute-sanitizer"), *flags, sys.executable, "-c", EVERY_TEMPLATE)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search("SUMMARY: 0 (errors|hazards)", result.stdout)
