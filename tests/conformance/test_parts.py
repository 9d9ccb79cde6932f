"""Each part passes on the CPU shim, and fails there when a fault is planted in its kernels."""

import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from warpforge import WarpForgeError
from warpforge._backends.conformance import arithmetic, on_shim, suite
from warpforge._backends.conformance.divergence import PATTERNS
from warpforge._backends.conformance.runner import Limits
from warpforge._backends.conformance.shapes import Shapes
from warpforge._backends.selftest import Size

PARTS = {part.name: part for part in suite.PARTS}
SHIM, VORTEX = on_shim.ShimRunner.limits, Limits(16, 4096, 4, slow=True)
DIVERGENCE = "divergent control flow"

# A part, text of its kernels, what takes its place, and what the failure says. `BAD` is true only
# while that fault is chosen, so one compilation serves them all.
FAULTS = [
    ("memory round trip", "= longs[i];", "= longs[i] ^ 1ull * BAD << 63;", r"longs_out\[0\] is"),
    ("memory round trip", "bytes[i] + h", "(BAD ? bytes[i] & 255 : bytes[i]) + h", "widened"),
    ("vector add", "if (i < n) sum", "if (i < n - BAD) sum", r"\(never written\), and should"),
    ("vector add", ") sum[i] = a[i] + b[i];", ") sum[i] = a[i] + b[i]; if (BAD) sum[n] = 7;",
     "641 elements, and 7.0 was written outside it, at index 641"),
    ("end-to-end demo", "+ shift;", "+ (BAD ? scale : shift);", r"inputs\[0, 0\]"),
    ("end-to-end demo", "sum < least ?", "sum < least && !BAD ?", r"hidden\[.* should be 0.0;"),
    ("end-to-end demo", "= first_label +", "= (BAD ? unsigned(first_label) : first_label) +",
     "labels"),
    ("SGEMM", "+ beta *", "+ !BAD * beta *", r"c\[0, 0\]"),
    ("SGEMM", "sum += a[row * k + i] *", "sum += (BAD ? tf32(a[row * k + i]) : a[row * k + i]) *",
     r"c\[0, 0\]"),
    ("tiled SGEMM", "__syncthreads();  // The tiles", "if (!BAD) __syncthreads(); //", "is nan"),
    ("tiled SGEMM", "__syncthreads();  // Nobody", "if (!BAD) __syncthreads(); //", r"c\["),
    ("dot product", "__syncthreads();\n    unsigned", "if (!BAD) __syncthreads(); unsigned",
     r"sums\[0\] is nan"),
    ("dot product", "if (other < left)", "if (other < left - BAD * (left & 1))", "of 225: sums"),
    ("ReLU", "in[i] < 0 ?", "(BAD ? !(in[i] >= 0) : in[i] < 0) ?", "is 0.0, and should be nan"),
    ("ReLU", "0.0f : in[i];", "0.0f : in[i]; if (BAD) out[-1] = 1;",
     "written outside it, at index -1"),
    ("3-D convolution", "taps[dz][dy][dx]", "taps[BAD ? dx : dz][dy][BAD ? dz : dx]",
     r"out\[0, 0, 0\]"),
    ("3-D convolution", "&& zz < depth", "&& (zz < depth || BAD * !(yy | xx))", r"out\[6, 0, 0\]"),
    ("fences", "    data[own] = base + round;", "data[own] = base + round - BAD;",
     r"within blocks of 256: stale\[\d+, 0\]"),
    ("fences", "    global_data[first + own] = base + round;",
     "if (BAD) global_flags[first + own] = round, __threadfence();\n"
     "global_data[first + own] = base + round;", r"within blocks of 256: stale\[\d+, 1\]"),
    ("fences", "= words[own];", "= words[own] + BAD;", r"across 3 blocks: received\[256\]"),
    ("fences", "  flags[own] = 1;", "flags[own] = !BAD;", r"seen\[0\] is 0, and should be 1"),
    ("3-D grid indexing", "note[5] = blockIdx.z", "note[5] = BAD ? blockIdx.y : blockIdx.z",
     r"notes\[0, 1, 0, 0, 0, 0, 5\] is 1, and should be 0"),
    ("3-D grid indexing", "+= 1;", "+= 1 + BAD;", "visits.* is 2, and should be 1"),
    (DIVERGENCE, "value = value / 2;", "value /= 2; if (BAD) side[i] = 0;", "^if/else: side"),
    (DIVERGENCE, "result ^= 0xff;", "if (!BAD || value & 2) result ^= 0xff;", "^nested: out"),
    (DIVERGENCE, "turn < turns;", "turn < (BAD ? 7 : turns);", "^data-dependent loop: out"),
    (DIVERGENCE, "(digit < 2) continue;", "(digit < 2) { if (BAD) break; continue; }",
     "^break/continue: out"),
    (DIVERGENCE, "place & 3) == 0) return;", "place & 3) == 0) { if (BAD) break; return; }",
     "^early return: side"),
    (DIVERGENCE, "[[fallthrough]];", "if (BAD) break;", "^switch: out"),
    (DIVERGENCE, "*asked = 0;", "*asked = 2 * BAD;", "^short-circuit: side"),
    (DIVERGENCE, "__syncthreads();\n  if (i < n) {", "if (!BAD) __syncthreads(); if (i < n) {",
     "^call and barrier: out"),
    ("FMA chains", "fmaf(-d, factor, -c)", "BAD ? -d * factor - c : fmaf(-d, factor, -c)",
     r"ends\[\d+, 3\]"),
    ("indirect memory", "inner[outer[i]]", "BAD ? outer[inner[i]] : inner[outer[i]]", "digests"),
    ("indirect memory", "ends[places[i]]", "ends[BAD ? i : places[i]]", "ends"),
    ("indirect memory", "  unsigned digest = 0;", "unsigned digest = 0;\n"
     "if (BAD && i == n - 1) const_cast<int*>(places)[0] = -9;", r"the input places\[0\] is -9"),
]  # fmt: skip
PLANTING = """
static int planted;
extern "C" __global__ void plant(int fault) { planted = fault; }
static float tf32(float x) {
  return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, x) & ~0x1fffu);
}
"""


@pytest.fixture(scope="module")
def compiled():
    text = on_shim.source()
    for number, (_, good, bad, _) in enumerate(FAULTS, 1):
        assert text.count(good) == 1, good
        text = text.replace(good, bad.replace("BAD", f"(planted == {number})"))
    return on_shim.ShimRunner(PLANTING + text)


@pytest.fixture
def run(compiled, monkeypatch):
    def run(name, fault=0, limits=SHIM, size=Size.TINY):
        monkeypatch.setattr(compiled, "limits", limits)
        compiled.launch("", "plant", (1, 1, 1), (1, 1, 1), 0, [np.int32(fault)])
        return suite.run(PARTS[name], compiled, size)

    return run


@pytest.mark.parametrize(
    "limits",
    [SHIM, VORTEX, Limits(1, 64, 1, slow=True), Limits(8, 2048, 8), Limits(1024, 65536, 64)],
    ids=lambda limits: f"{limits.block_threads}x{limits.warp}",
)
def test_every_part_passes_within_any_limits(run, compiled, monkeypatch, limits):
    launch, entries = compiled.launch, set()

    def checked(path, entry, grid, block, shared_bytes, arguments):
        assert np.prod(block) <= limits.block_threads
        assert shared_bytes <= limits.shared_bytes
        assert entry == "plant" or f" {entry}(" in Path(path).read_text()
        entries.add(entry)
        launch(path, entry, grid, block, shared_bytes, arguments)

    monkeypatch.setattr(compiled, "launch", checked)
    assert {name: run(name, limits=limits).failures for name in PARTS} == {n: [] for n in PARTS}
    assert entries == {"plant", *re.findall(r"__global__ void (\w+)", on_shim.source())}


@pytest.mark.parametrize("number", range(len(FAULTS)), ids=[fault[0] for fault in FAULTS])
def test_a_planted_fault_fails_its_part_and_says_where(run, number):
    name, _, _, message = FAULTS[number]
    outcome = run(name, number + 1)
    assert re.search(message, outcome.failures[0])
    assert not outcome.faulted
    assert name != DIVERGENCE or len(outcome.failures) == 1


def test_there_are_thirteen_parts_and_eight_patterns_each_with_a_planted_fault():
    assert (len(PARTS), len(PATTERNS)) == (13, 8)
    assert {fault[0] for fault in FAULTS} == set(PARTS)
    named = [fault[3][1:].partition(":")[0] for fault in FAULTS if fault[0] == DIVERGENCE]
    assert named == [pattern.name for pattern in PATTERNS]


def test_the_few_values_of_a_small_device_still_take_each_path(run):
    for number, (name, *_) in enumerate(FAULTS, 1):
        if name == DIVERGENCE and "__syncthreads" not in FAULTS[number - 1][1]:
            assert run(name, number, VORTEX).failures


def test_the_kernels_are_the_same_source_everywhere():
    for part in suite.PARTS:
        code = re.sub("//.*", "", Path(part.path).read_text())
        assert not re.search(r"#|\basm\b|\bdouble\b|atomic|\bwf|\bWF_|\bvx_", code), part.file


def test_a_copy_that_ignores_its_offset_fails_the_round_trip(run, compiled, monkeypatch):
    write = compiled.write
    monkeypatch.setattr(compiled, "write", lambda to, at, values: write(to, at & ~3, values))
    [failure] = run("memory round trip").failures
    assert failure.startswith("copies of 2,823 bytes: bytes[3:][0] is ")


def test_a_failed_call_ends_its_case_only_and_leaks_nothing(run, compiled, monkeypatch):
    launch, live = compiled.launch, {}

    def faulty(path, entry, *rest):
        if entry == "diverge_switch":
            raise WarpForgeError("the device fell over")
        launch(path, entry, *rest)
        return 10

    def allocate(size_bytes):
        buffer = np.zeros(size_bytes, np.uint8)
        return live.setdefault(id(buffer), buffer)

    monkeypatch.setattr(compiled, "launch", faulty)
    monkeypatch.setattr(compiled, "allocate", allocate)
    monkeypatch.setattr(compiled, "free", lambda buffer: live.pop(id(buffer)))
    outcome = run(DIVERGENCE)
    assert (outcome.cases, outcome.failures) == (8, ["switch: the device fell over"])
    assert (outcome.faulted, outcome.cycles) == (True, None)
    assert run("end-to-end demo").cycles == 40
    assert not live


def test_a_gpu_gets_more_threads_than_it_holds_and_a_simulator_few():
    assert Shapes(Limits(1024, 49152, 32), Size.FULL).elements() > 132 * 2048
    assert Shapes(VORTEX, Size.FULL).elements() < 1000


def test_the_fused_reference_rounds_once():
    def exact(a, b, c):
        total = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
        near = np.float32(float(total))
        choices = [near, *np.nextafter(near, np.float32([-np.inf, np.inf]))]
        return min(choices, key=lambda x: (abs(Fraction(float(x)) - total), x.view("u4") % 2))

    # The first product is a tie in float32, and the addend is too small for float64 to keep.
    a, b, c = np.random.default_rng(0).standard_normal((3, 200), np.float32)
    a[:3], b[:3], c[:3] = 1 + 2**-12, 1 + 2**-12, [2**-80, -(2**-80), 0]
    result = arithmetic.fused(a, b, c)
    assert result.tolist() == [exact(*operands) for operands in zip(a, b, c, strict=True)]
    assert result[0] != np.float32(np.float64(a[0]) * b[0] + c[0])
