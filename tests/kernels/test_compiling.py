"""What NVRTC makes of the templates."""

import re
import sys

import pytest

from warpforge import WarpForgeError
from warpforge._backends.choices import Salt
from warpforge._backends.templates import nvrtc
from warpforge._backends.templates.plan import variants

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs NVRTC")

TIMERS = ["%clock", "%globaltimer", "%smid"]
LEVELS = list(zip(*map(variants, Salt), strict=True))


def name(levels):
    return "-".join([levels[0].entry, *(str(value) for _, value in levels[0].defines[:-1])])


each_variant = pytest.mark.parametrize("levels", LEVELS, ids=name)


def without_marks(source):
    source = source.replace('"salt.h"', '"portable.h"').replace("wf::SaltBuffer", "void")
    source = re.sub(r"WF_BARRIER\(.*\)", "__syncthreads()", source)
    source = re.sub(r"WF_(SALT_BEGIN|SALT_END|PHASE|AWAIT)\(.*\);", "", source)
    return re.sub(r"WF_GLOBAL_IF\([^,]*,|WF_(GLOBAL|SHARED|BRANCH)\(", "(", source)


def resident_blocks(variant):
    """On an H100, as far as registers and threads decide. Salt uses no shared memory."""
    macros, verbose = variant.macros, ["--ptxas-options=-v"]
    compiled = nvrtc.compile_source(
        variant.source, variant.path, macros, "sm_90", assemble=True, options=verbose
    )
    assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in compiled.log
    assert "smem" not in compiled.log
    assert "warning" not in compiled.log
    registers = int(re.search(r"Used (\d+) registers", compiled.log)[1])
    threads = int(re.search(r"\.maxntid (\d+)", compiled.ptx)[1])
    # Each quarter of a multiprocessor has 512 registers for a lane, and gives them out in eights.
    warps = 4 * min(16, 512 // (-(-registers // 8) * 8))
    return min(32, warps // -(-threads // 32))


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_100"])
@each_variant
def test_each_level_compiles_and_holds_only_its_own_salt(levels, target):
    for variant in levels:
        ptx = nvrtc.ptx(variant, target)
        assert f".target {target}" in ptx
        assert f".entry {variant.entry}(" in ptx
        assert [timer in ptx for timer in TIMERS] == [variant.salt is not Salt.NONE] * 3
        assert bool(re.search(r"\b(atom|red)\.", ptx)) == (variant.salt is Salt.TRACE)


@each_variant
def test_with_no_salt_the_marks_leave_nothing(levels):
    plain = levels[0]
    source = without_marks(plain.source)
    bare = nvrtc.compile_source(source, plain.path, plain.macros, "sm_90", assemble=False)
    assert nvrtc.ptx(plain, "sm_90") == bare.ptx


@each_variant
def test_timing_spills_nothing_and_keeps_the_occupancy(levels):
    plain, timed, _ = levels
    assert resident_blocks(timed) == resident_blocks(plain) >= plain.macros.get("BLOCKS", 1)


def test_trace_salt_assembles_to_a_cubin():
    assert nvrtc.cubin(variants(Salt.TRACE)[0], "sm_90").startswith(b"\x7fELF")


@pytest.mark.parametrize("target", ["sm_20", "sm_999", "90", "sm_90 -G", ""])
def test_a_bad_target_is_an_error_that_lists_the_good_ones(target):
    with pytest.raises(WarpForgeError, match=f"cannot compile for '{target}': use one of .*sm_90"):
        nvrtc.cubin(LEVELS[0][0], target)


def test_no_nvrtc_is_an_error_with_a_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(WarpForgeError, match=r"NVRTC.*pip install 'warpforge\[nvidia\]'"):
        nvrtc.cubin(LEVELS[0][0], "sm_90")
