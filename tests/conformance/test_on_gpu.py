"""The suite's way to NVIDIA and AMD: real bindings and real compilers, over doubles of drivers."""

import importlib.util
import json
import re
import sys
import textwrap
from pathlib import Path

import pytest

from tests.doubles.hip_double import build_rocm
from tests.driving import ROOT, execute, need
from tests.kernels.amd_tools import llvm, rocm
from warpforge._backends.conformance import on_shim
from warpforge._backends.templates import nvrtc

ENTRIES = set(re.findall(r"__global__ void (\w+)", on_shim.source()))
SCALARS = Path(__file__).with_name("scalars.hip")
_PRELUDE = f"""
import json, numpy as np, warpforge
from warpforge._backends.conformance import on_gpu, suite
from warpforge._backends.selftest import Size
from tests.conformance.scalars import check_scalars_and_copies

def error_of(*launch):
    try:
        runner.launch({str(SCALARS)!r}, *launch)
    except warpforge.WarpForgeError as error:
        return str(error)

def failures_of(parts):
    check_scalars_and_copies(runner)
    outcomes = [suite.run(part, runner, Size.TINY) for part in parts]
    assert all(outcome.cases for outcome in outcomes)
    return [failure for outcome in outcomes for failure in outcome.failures]
"""


def run(code, folder, **variables):
    """What the code leaves in `found`. Bindings tie themselves to a driver for good."""
    program = f"{_PRELUDE}{textwrap.dedent(code)}\nprint(json.dumps(found))"
    environment = {"PYTHONPATH": ROOT, "WARPFORGE_CACHE": folder, **variables}
    result = execute(sys.executable, "-c", program, env=environment, cwd=folder)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_nvrtcs_code_passes_through_cuda_bindings_on_the_ptx_double(tmp_path):
    need(importlib.util.find_spec("cuda"), "cuda-bindings")
    code = """
        from tests.doubles.driver_double import Driver
        driver = Driver(".")
        runner = on_gpu.runner(warpforge.backend("nvidia"))
        before = len(driver.allocations)
        # The double is slow, and these have every kind of launch between them.
        parts = [p for p in suite.PARTS if p.file in ("demo.hip", "fences.hip", "grid.hip")]
        found = dict(limits=runner.limits[:3], failures=failures_of(parts), ran=driver.launches[:])
        found["leaked"] = len(driver.allocations) - before
        one, nulls = (1, 1, 1), [0, *[np.int64(0)] * 6]
        found["errors"] = [
            error_of("absent", one, one, 0, []),
            error_of("scalars", one, (32, 32, 2), 0, nulls),
            error_of("scalars", one, one, 0, nulls),
        ]
    """
    found = run(code, tmp_path)
    assert (found["limits"], found["failures"], found["leaked"]) == ([1024, 49152, 32], [], 0)
    assert set(found["ran"]) > {"scalars", "demo_label", "fence_in_block", "grid_3d"}
    absent, oversized, faulted = found["errors"]
    assert "could not find absent: CUDA_ERROR_NOT_FOUND" in absent
    assert "could not launch scalars: CUDA_ERROR_INVALID_VALUE" in oversized
    assert "a kernel has faulted" in faulted


def test_the_suite_passes_through_hip_python_on_the_hip_double(built, tmp_path):
    need(importlib.util.find_spec("hip"), "hip-python")
    code = """
        import ctypes
        from tests.doubles import hip_double
        runner = on_gpu.runner(warpforge.backend("amd"))
        before = hip_double.seen("used_bytes", ctypes.c_size_t)
        found = [runner.limits[:3], failures_of(suite.PARTS)]
        found.append(hip_double.seen("used_bytes", ctypes.c_size_t) - before)
        found.append(error_of("scalars", (1, 1, 1), (32, 32, 2), 0, [0] * 7))
    """
    *found, oversized = run(code, tmp_path, ROCM_PATH=built("rocm", build_rocm))
    assert found == [[1024, 65536, 64], [], 0]
    assert "could not launch scalars: hipErrorInvalidValue" in oversized


def test_every_kernel_assembles_for_hopper_and_could_fill_a_block():
    need(importlib.util.find_spec("cuda"), "cuda-bindings")
    options = ["--ptxas-options=-v"]
    built = nvrtc.compile_source(
        on_shim.source(), "all.hip", {}, "sm_90", assemble=True, options=options
    )
    registers = re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", built.log, re.DOTALL)
    assert {name for name, count in registers if int(count) * 1024 <= 65536} == ENTRIES
    assert "warning" not in built.log


@pytest.fixture(scope="module")
def code_objects(built):
    def build(folder):
        code = """
            from warpforge._backends.conformance import on_shim
            from warpforge._backends.templates import hiprtc
            for target in (found := ["gfx90a", "gfx942", "gfx1100", "gfx1201"]):
                with open(target + ".co", "wb") as file:
                    file.write(hiprtc.plain_code_object(on_shim.source(), "all.hip", target))
        """
        run(code, folder, **rocm())

    return built("conformance-amdgcn", build)


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_every_kernel_compiles_with_the_real_hiprtc(code_objects, target):
    notes = llvm("llvm-readelf", "--notes", code_objects / f"{target}.co")
    assert f"amdgcn-amd-amdhsa--{target}" in notes
    assert set(re.findall(r"\.symbol: +(\w+)\.kd", notes)) == ENTRIES
    assert set(re.findall(r"\.max_flat_workgroup_size: +(\d+)", notes)) == {"1024"}
    # The launch gives a kernel no stack beyond what its code object states.
    assert set(re.findall(r"\.uses_dynamic_stack: +(\w+)", notes)) == {"false"}
