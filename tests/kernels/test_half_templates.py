"""The templates for half precision: on the CPU shim against NumPy, and as compilers build them."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.doubles import hopper_double
from tests.driving import cli
from tests.kernels.amd_tools import compile_all, read_all
from tests.kernels.launching import blank_salt, read_salt
from warpforge import Salt, WarpForgeError
from warpforge._backends.dtypes import BFLOAT16, FLOAT16, HALVES
from warpforge._backends.templates import half_plan, nvrtc
from warpforge._backends.templates.plan import Chip
from warpforge._backends.templates.salt_buffer import SiteKind

H100, GUARD = Chip("sm_90", 132), 64


def placed(dtype, values):
    """On 128 bytes, with NaN around it; and all of that memory."""
    store = np.full(values.size + 4 * GUARD, 0xFFFF, np.uint16)
    start = GUARD + -store.ctypes.data % 128 // 2
    store[start : start + values.size] = dtype.pack(values).ravel().view(np.uint16)
    return store[start : start + values.size], store


def product(launch, dtype, a, b, bias=None, relu=False, **build):
    """The result, and the salt."""
    (m, k), n = a.shape, b.shape[1]
    inputs = [None if x is None else placed(dtype, x)[0] for x in (a, b, bias)]
    c, store = placed(dtype, np.full(m * n, -12345, np.float32))
    salt = blank_salt(launch.blocks)
    hopper_double.run(launch, *inputs, c, m, n, k, relu, salt, **build)
    result = dtype.unpack(c.view(dtype.stored).copy()).reshape(m, n)
    c[:] = 0xFFFF
    assert (store == 0xFFFF).all()
    return result, read_salt(salt, launch.blocks)


def check(launch, dtype, m, n, k, fused=True, **build):
    """Sums of whole numbers are exact in any order, and these are large enough to be rounded."""
    random = np.random.default_rng([m, n, k])
    a, b, bias = (random.integers(-40, 41, s).astype(np.float32) for s in ((m, k), (k, n), n))
    result, salt = product(launch, dtype, a, b, bias if fused else None, fused, **build)
    exact = np.maximum(a @ b + bias, 0) if fused else a @ b
    np.testing.assert_array_equal(result, dtype.rounded(exact))
    return salt


def planned(shape, dtype, chip, salt=Salt.NONE, aligned=True, naive=False):
    return half_plan.plan(shape, dtype, naive=naive, salt=salt, aligned=aligned, chip=chip)


@pytest.mark.parametrize(
    ("shape", "fused"),
    [
        ((8, 264, 328), False),  # The ring goes round, and boxes are stored behind slices.
        ((520, 264, 8), True),  # Two bands, the last short; a block beyond m; one slice a tile.
    ],
)
def test_hoppers_large_tile_in_clusters(shape, fused):
    chip = Chip("sm_90", 4 if fused else 2)
    tiling = replace(half_plan.LARGE, band=2)
    launch = tiling.launch(*shape, BFLOAT16, Salt.TIMING, chip)
    blocks = check(launch, BFLOAT16, *shape, fused).blocks
    assert len(blocks) == chip.compute_units
    assert (blocks["cycles"] > 0).all()
    # The double's clock steps once between the block's two times and its cycles, at each end.
    assert (blocks["end"] - blocks["start"] - blocks["cycles"].sum(axis=1) == 2).all()


def test_hoppers_small_tile_stores_with_no_bank_conflict():
    shape = (72, 136, 328)
    launch = half_plan.SMALL.launch(*shape, FLOAT16, Salt.TRACE, Chip("sm_90", 2))
    [stores] = [s for s in check(launch, FLOAT16, *shape).sites if s["kind"] == SiteKind.SHARED]
    assert stores["lanes"] * 16 == 4 * 64 * 128 * 2
    assert stores["cost"] == stores["least_cost"]


@pytest.mark.parametrize(
    ("right", "wrong", "symptom"),
    [
        ("if (slice) release(last_stage);", "if (slice) release(turn.stage);", "deadlock"),
        ("CLUSTER > 1 || WATCHDOG ? STAGES : 0", "0", "a block that has ended"),
    ],
)
def test_the_double_of_hopper_finds_a_broken_pipeline(right, wrong, symptom):
    shape = (8, 8, 328)
    launch = half_plan.LARGE.launch(*shape, BFLOAT16, Salt.NONE, Chip("sm_90", 2))
    with pytest.raises(WarpForgeError, match=symptom):
        check(launch, BFLOAT16, *shape, source=launch.variant.source.replace(right, wrong))


@pytest.mark.parametrize(
    ("chip", "dtype", "salt", "shape"),
    [
        (Chip("sm_80", 2), BFLOAT16, Salt.TRACE, (9, 136, 104)),
        (Chip("sm_90", 2), FLOAT16, Salt.NONE, (130, 33, 67)),
        (Chip("gfx942", 2, 64), FLOAT16, Salt.TIMING, (1160, 136, 72)),
        (Chip("gfx1100", 2), BFLOAT16, Salt.TRACE, (67, 5, 35)),
    ],
    ids=str,
)
def test_the_portable_template(chip, dtype, salt, shape):
    launch = planned(shape, dtype, chip, salt)
    assert launch.variant.entry == "wf_matmul_half"
    found = check(launch, dtype, *shape, warp=chip.warp, as_amd=chip.target.startswith("gfx"))
    if chip.target == "sm_80":
        lines = launch.variant.source.splitlines()
        loads = [site for site in found.sites if "load_matrices" in lines[site["line"] - 1]]
        assert [site["cost"] / site["least_cost"] for site in loads] == [1, 1]


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_value_is_widened_and_rounded_as_numpy_would(dtype):
    every = dtype.unpack(np.arange(1 << 16).astype(np.uint16).view(dtype.stored))
    a, b = every.astype(np.float32)[:, None], np.float32([[0.75, 1.5]])
    launch = planned((len(a), 2, 1), dtype, H100, naive=True)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(product(launch, dtype, a, b)[0], dtype.rounded(a * b))


def test_the_plan_gives_hopper_only_what_its_copy_engine_can_take():
    def entry(shape, chip=H100, **options):
        launch = planned(shape, BFLOAT16, chip, **options)
        return launch.variant.entry, launch.variant.macros.get("BLOCK_N"), launch.blocks

    assert entry((4096,) * 3) == entry((8192,) * 3) == ("wf_matmul_hopper", 256, 128)
    assert entry((1024,) * 3) == ("wf_matmul_hopper", 128, 128)
    assert entry((1, 8, 8)) == ("wf_matmul_hopper", 128, 1)
    others = [entry(shape) for shape in ((8, 12, 8), (8, 8, 12), (8, 8, 0), (8, 8, 2**30 + 8))]
    others += [entry((8, 8, 8), aligned=False), entry((8, 8, 8), Chip("sm_100", 148))]
    assert set(others) == {("wf_matmul_half", None, 1)}
    with pytest.raises(WarpForgeError, match="has a side over"):
        entry((2**31, 8, 8))


def assembled(variant, target):
    verbose = ["--ptxas-options=-v"]
    source, path, macros = variant.source, variant.path, variant.macros
    compiled = nvrtc.compile_source(source, path, macros, target, assemble=True, options=verbose)
    assert not re.search("warning|serialized|ignored", compiled.log), compiled.log
    if variant.salt is not Salt.TRACE:
        assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in compiled.log
    return compiled


@pytest.mark.parametrize(
    ("salt", "dtype", "watchdog"),
    [(Salt.NONE, FLOAT16, 1), (Salt.TIMING, BFLOAT16, 0), (Salt.TRACE, BFLOAT16, 0)],
    ids=str,
)
def test_hopper_assembles_with_its_products_in_flight(salt, dtype, watchdog):
    variant = replace(half_plan.LARGE, watchdog=watchdog).launch(8, 8, 8, dtype, salt, H100).variant
    compiled = assembled(variant, variant.target_on("sm_90"))
    kind = "bf16" if dtype is BFLOAT16 else "f16"
    assert compiled.ptx.count(f"m64n256k16.f32.{kind}.{kind}") == 4
    assert ".reqnctapercluster 2, 1, 1" in compiled.ptx
    assert ("trap;" in compiled.ptx) == watchdog
    assert ("%clock" in compiled.ptx) == (salt is not Salt.NONE)
    # A consumer waits for ever for registers that the block was not launched with.
    asked = list(map(int, re.findall(r"setmaxnreg\S+ (\d+)", compiled.ptx)))
    assert len(asked) == (0 if salt is Salt.TRACE else 2)
    assert sum(asked) + max(asked, default=0) <= 3 * int(re.search(r"Used (\d+)", compiled.log)[1])


@pytest.mark.parametrize(("target", "side"), [("sm_80", 8), ("sm_100", 1)])
def test_the_portable_template_assembles_for_tensor_cores(target, side):
    variant = planned((side,) * 3, FLOAT16, Chip(target, 1), Salt.TIMING).variant
    assert "mma.sync.aligned.m16n8k16" in assembled(variant, target).ptx


@pytest.mark.parametrize(
    ("target", "wave", "dtype", "salt", "side"),
    [("gfx942", 64, BFLOAT16, Salt.TIMING, 8), ("gfx1100", 32, FLOAT16, Salt.TRACE, 1)],
    ids=str,
)
def test_the_portable_template_needs_no_scratch_on_amd(target, wave, dtype, salt, side, tmp_path):
    variant = planned((side,) * 3, dtype, Chip(target, 1, wave), salt).variant
    [code] = read_all(compile_all([variant], target, tmp_path), wave)
    for name in ("private_segment_fixed_size", "vgpr_spill_count", "sgpr_spill_count"):
        assert code.facts[name] == "0", name
    assert [size for _, size, _ in code.arguments] == [8] * 4 + [4] * 4 + [8]


def test_kernel_show_takes_a_type():
    shown = cli("kernel", "show", "matmul", "--dtype", "bfloat16")
    assert ".target sm_90a" in shown.stdout, shown.stderr
    assert "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16" in shown.stdout
    refused = cli("kernel", "show", "add", "--dtype", "float16")
    assert refused.returncode
    assert "only matmul has a build for float16" in refused.stderr
