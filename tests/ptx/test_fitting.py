"""Real PTX goes through the real ptxas, and salt that would change a kernel is refused."""

import sys

import pytest

import warpforge
from tests.ptx.samples import TRITON, complaints, kernel, launch_of, ptxas, real
from tests.ptx.test_running import TANGLE
from warpforge._capture import ptx_salt
from warpforge._capture.salting.ptx.fitting import fit, salted_cubin
from warpforge._capture.salting.ptx.fusion import fusable_bits
from warpforge._capture.salting.ptx.parsing import parse
from warpforge._capture.salting.ptx.refusal import Refusal
from warpforge._capture.salting.ptx.rewriting import rewrite

# The most registers with which as many blocks fit on an SM.
ROOM = {"softmax": 40, "attention": 128, "matmul": 255, "matmul_tma": 255, "matmul_split": 168}
FUSED = kernel("""ld.global.v2.f32 {%r1, %r2}, [%in]; mul.f32 %r3, %r1, %r2; bar.sync 0;
    add.f32 %r3, %r3, %r1; st.global.f32 [%out], %r3; ret;""")


def crowded(count, between="bar.sync 0;"):
    """It keeps that many values at once."""
    values = [f"%r{n}" for n in range(count)]
    fours = [f"{{{', '.join(values[n : n + 4])}}}" for n in range(0, count - 3, 4)]
    parts = [("v4.u32", each) for each in fours] + [("u32", v) for v in values[4 * len(fours) :]]
    loads = (f"ld.volatile.global.{t} {v}, [%in+{16 * n}];" for n, (t, v) in enumerate(parts))
    stores = (f"st.volatile.global.{t} [%in+{32 * n}], {v};" for n, (t, v) in enumerate(parts))
    return kernel(f"{''.join(loads)} {between} {''.join(stores)} ret;")


def ptxas_double(for_salted):
    """The real one, with a line of shell run first for salted PTX, which is in $2."""
    real_one = " ".join(ptxas())
    return [
        "sh",
        "-c",
        f'if grep -q wf_salt "$2"; then {for_salted}; fi; exec {real_one} "$@"',
        "-",
    ]


@pytest.mark.parametrize("name", TRITON)
def test_tritons_kernels_take_their_salt_and_keep_their_occupancy(name, tmp_path):
    fitted = fit(real(name), 1, ptxas=ptxas(), **launch_of(name))
    # This layer_norm has no register to spare, and keeps a region only for each of its loops.
    assert fitted.plan.most_regions >= (3 if name == "layer_norm" else 7)
    assert (fitted.plan.waits, fitted.plan.tensor_waits) == (True, True)
    assert fitted.salted.registers <= ROOM.get(name, 32)
    assert (fitted.salted.spill_bytes, fitted.salted.warnings) == (0, frozenset())
    assert b"wf_salt_timing_v1" in fitted.salted.cubin
    traced = rewrite(real(name), 2)
    assert not traced.refused
    # Optimising takes most of the time, so one kernel stands for those that use wgmma.
    assert complaints(traced.text, tmp_path, "-O3" if name == "attention" else "-O0") == ""


@pytest.mark.parametrize("level", [1, 2])
def test_nvccs_kernels_assemble(level, tmp_path):
    for ptx, kernels in ((real("shapes"), 9), (TANGLE, 1)):
        done = rewrite(ptx, level)
        assert len(done.salted) == kernels
        assert complaints(done.text, tmp_path, "-lineinfo") == ""


def test_salt_shrinks_to_what_can_be_launched():
    options = {"ptxas": ptxas(), "threads": 1024, "shared_bytes": 0}
    fitted = fit(crowded(55), 1, **options)
    assert (fitted.plan.is_lean, fitted.plan.waits, fitted.salted.registers) == (True, True, 64)
    assert not fit(crowded(58), 1, **options).plan.waits
    with pytest.raises(Refusal, match=r"uses 6\d registers of 64, and salt would spill"):
        salted_cubin(crowded(59), 1, **options)


@pytest.mark.parametrize(
    "look", ["ld.acquire.gpu.global.u32 %r99, [%in]", "atom.global.add.u32 %r99, [%in], 0"]
)
def test_fewer_blocks_fit_at_once_only_if_they_do_not_wait_for_each_other(look):
    options = {"ptxas": ptxas(), "threads": 256, "shared_bytes": 0}
    waits = f"wait: {look}; setp.eq.u32 %p1, %r99, 0; @%p1 bra wait;"
    with pytest.raises(Refusal, match="uses 32 registers of 32"):
        fit(crowded(26, waits), 1, **options)
    if look.startswith("ld"):
        assert (
            fit(crowded(26, waits.replace(".acquire.gpu", "")), 1, **options).salted.registers > 32
        )


@pytest.mark.parametrize("has_ptxas", [True, False])
def test_salt_ptx_leaves_a_kernel_able_to_launch(has_ptxas, monkeypatch):
    monkeypatch.setattr(ptx_salt, "find_ptxas", lambda: ptxas()[0] if has_ptxas else None)
    assert ".maxnreg 64" in warpforge.salt_ptx(crowded(55)).text
    assert ("would spill" in warpforge.salt_ptx(crowded(59)).refused.get("k", "")) == has_ptxas
    waits = kernel(
        "wait: ld.volatile.global.u32 %r1, [%in]; setp.eq.u32 %p1, %r1, 0; @%p1 bra wait;"
    )
    assert bool(warpforge.salt_ptx(waits).salted) == has_ptxas


def test_a_twin_would_not_see_what_the_program_writes_into_its_module():
    ptx = kernel("ret;", ".global .align 1 .b8 text[2] = {65, 0}; .visible .const .b8 state[64];")
    with pytest.raises(Refusal, match="would not share its variable 'state'"):
        salted_cubin(ptx, 1, ptxas=[sys.executable], threads=32, shared_bytes=0)


@pytest.mark.parametrize(
    ("for_salted", "error", "words"),
    [
        ('sed -i s/mul.f32/mul.rn.f32/ "$2"', Refusal, "would fuse other multiplications"),
        ("echo Potential Performance Loss: wgmma.mma_async", Refusal, "would serialise its wgmma"),
        ("echo ptxas fatal : no; exit 255", Refusal, "ptxas failed: ptxas fatal : no"),
        ("kill -9 $$", OSError, "ended by signal 9"),
    ],
)
def test_what_ptxas_would_do_otherwise_with_salt_is_refused(for_salted, error, words):
    with pytest.raises(error, match=words):
        salted_cubin(FUSED, 1, ptxas=ptxas_double(for_salted), threads=32, shared_bytes=0)


@pytest.mark.parametrize(
    ("between", "bits"),
    [
        ("mov.b64 %rd1, {%r3, %r2}; mov.b64 {%r4, %r5}, %rd1; neg.f32 %r4, %r4;", {32}),
        ("st.local.f32 [%rd1], %r3; ld.local.f32 %r4, [%rd1];", {32}),
        ("cvt.rn.bf16x2.f32 %r4, %r3, %r2; st.global.f32 [%out], %r3;", set()),
    ],
)
def test_only_a_product_that_reaches_a_sum_can_be_fused(between, bits):
    module = parse(kernel(f"mul.f32 %r3, %r1, %r2; {between} add.f32 %r6, %r4, %r1;"))
    assert fusable_bits(module, module.functions[0]) == bits


def test_tensor_waits_go_untimed_if_timing_them_would_serialise():
    warns = 'grep -A2 wgmma.wait "$2" | grep -q clock && echo Performance Loss: wgmma; true'
    ptx = kernel("wgmma.wait_group.sync.aligned 0; ret;")
    fitted = fit(ptx, 1, ptxas=ptxas_double(warns), threads=128, shared_bytes=0)
    assert (fitted.plan.tensor_waits, fitted.plan.most_regions) == (False, 7)


def test_a_module_of_several_kernels_is_refused():
    with pytest.raises(Refusal, match="has 9 kernels"):
        salted_cubin(real("shapes"), 1, ptxas=[sys.executable], threads=32, shared_bytes=0)
