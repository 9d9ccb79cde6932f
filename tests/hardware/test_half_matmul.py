"""matmul in half precision on a real GPU. The first test comes first because it cannot hang."""

import functools
import sys

import numpy as np
import pytest

import warpforge
from tests.driving import execute, losses, rows
from tests.hardware.conftest import PROGRAMS
from tests.hardware.programs.half_tiles import fault_of, forced
from tests.hardware.test_backend import record
from warpforge import Salt, Tier, WarpForgeError
from warpforge._backends.templates import half_plan

pytestmark = pytest.mark.nvidia
each_type = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])


@functools.cache
def under_the_watchdog():
    return execute(sys.executable, PROGRAMS / "half_tiles.py", timeout=90)


@pytest.fixture
def nvidia():
    backend = warpforge.backend("nvidia")
    if backend._device.facts.chip.target == "sm_90" and under_the_watchdog().returncode:
        pytest.skip("Hopper's kernel failed under the watchdog, and might hang without it")
    return backend


@pytest.fixture
def hopper(nvidia):
    if nvidia._device.facts.chip.target != "sm_90":
        pytest.skip("needs Hopper")
    return nvidia


def test_hoppers_tiles_are_exact_and_no_barrier_is_stuck():
    if warpforge.backend("nvidia")._device.facts.chip.target != "sm_90":
        pytest.skip("needs Hopper")
    result = under_the_watchdog()
    assert result.returncode == 0, result.stdout + result.stderr


@each_type
@pytest.mark.parametrize("tier", Tier, ids=str)
def test_whole_numbers_are_exact_in_each_tier(dtype, tier):
    """None of these reaches Hopper's kernel: they are the library's, or have rows off 16 bytes."""
    backend = warpforge.backend("nvidia", tier=tier)
    shapes = [(1, 1, 1), (130, 33, 67), (1025, 513, 257)]
    faults = [fault_of(backend, dtype, s, fused) for s in shapes for fused in (False, True)]
    if tier is Tier.PRODUCTION:  # cuBLAS splits so long a sum, and must not round the parts.
        faults.append(fault_of(backend, dtype, (16, 16, 1 << 16)))
    assert not any(faults), "\n".join(filter(None, faults))


@each_type
def test_the_portable_kernel_is_exact_with_wide_copies(dtype, monkeypatch):
    backend = warpforge.backend("nvidia", salt=Salt.TIMING)
    monkeypatch.setattr(half_plan, "_HOPPER_TARGETS", ())
    with forced(backend, half_plan.LARGE):  # It forgets the plans, before and after.
        assert not (fault := fault_of(backend, dtype, (1160, 520, 328), fused=True)), fault


@each_type
@pytest.mark.parametrize("tiling", [half_plan.LARGE, half_plan.SMALL], ids=["large", "small"])
def test_salt_changes_no_bit_and_nothing_races(hopper, dtype, tiling):
    random = np.random.default_rng(0)
    shapes = ((4360, 584), (584, 2312), 2312)
    operands = [hopper.array(random.standard_normal(s, np.float32), dtype) for s in shapes]
    with forced(hopper, tiling):
        first = np.asarray(hopper.matmul(*operands, relu=True))
        for salt in Salt:
            with hopper.instrumentation(salt):
                for shape in ((8, 264, 8), (4360, 1032, 72)):
                    assert not (fault := fault_of(hopper, dtype, shape, fused=True)), (salt, fault)
                for result in [hopper.matmul(*operands, relu=True) for _ in range(4)]:
                    assert np.array_equal(np.asarray(result), first), salt


@each_type
def test_torch_shares_half_precision_both_ways(nvidia, dtype):
    torch = pytest.importorskip("torch")
    kind = getattr(torch, dtype)
    with torch.cuda.stream(torch.cuda.Stream()):
        a, b = (torch.randn(4096, 4096, device="cuda", dtype=kind) for _ in range(2))
        result, exact = torch.from_dlpack(nvidia.matmul(a, b)), a.double() @ b.double()
        assert result.dtype is kind
        assert (result - exact).norm() < 1.05 * (exact.to(kind) - exact).norm()
        shifted = a.ravel()[1 : 1 + 64 * 64].view(64, 64).round_()
        product = torch.from_dlpack(nvidia.matmul(shifted, shifted))
        assert torch.equal(product, (shifted.double() @ shifted.double()).to(kind))
    with pytest.raises(WarpForgeError, match=f"got {dtype}, float32"):
        nvidia.matmul(a, b.float())


def test_cupy_shares_float16_both_ways(nvidia):
    cupy = pytest.importorskip("cupy")
    ones = cupy.ones((64, 64), cupy.float16)
    result = cupy.from_dlpack(nvidia.matmul(ones, ones))
    assert (result.dtype, float(result.min()), float(result.max())) == (cupy.float16, 64, 64)


def test_hoppers_salt_tells_waiting_for_data_from_the_rest(hopper, tmp_path):
    trace = record(
        tmp_path,
        """
        gpu = warpforge.backend("nvidia", salt=Salt.TIMING)
        def ones(*shape):
            return gpu.array(np.ones(shape, np.float32), "bfloat16")
        pairs = [(ones(m, k), ones(k, n)) for m, n, k in
                 [(4096, 4096, 4096), (8, 16384, 8192), (8192, 8192, 8)]]
        with warpforge.trace(TRACE):
            for pair in pairs:
                gpu.matmul(*pair)
            with gpu.instrumentation(Salt.TRACE):
                gpu.matmul(*pairs[0])
            known = gpu.calibrate("matmul", *pairs[0])
        assert known.registers == 168 and known.occupancy <= 1, known  # 0 is unknown.
        """,
    )
    query = """select shape, phase, share from salt_phases
        join kernels using (kernel_id) join operations using (operation_id)
        where dtype = 'bfloat16' and operations.salt = 'timing'"""
    shares = {}
    for shape, phase, share in rows(trace, query):
        shares.setdefault(shape, {})[phase] = share
    square, flat, shallow = (shares[s] for s in ("4096x4096x4096", "8x16384x8192", "8192x8192x8"))
    assert square["tensor_wait"] > 0.5, shares
    assert flat["data_wait"] > square["data_wait"], shares
    assert shallow["epilogue"] > 2 * square["epilogue"], shares
    [(lanes, passes, least)] = rows(trace, "select lanes, cost, least_cost from salt_sites")
    assert (lanes * 16, passes) == (4096 * 4096 * 2, least)
    assert losses(trace) == {}
