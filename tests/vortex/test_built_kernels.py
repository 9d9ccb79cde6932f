"""What a built kernel does when it runs: its start-up, its scheduler and its header."""

import math
import shutil
import struct

import numpy as np
import pytest

import warpforge
from tests.driving import need
from warpforge._backends.vortex import building, limits, packing
from warpforge._backends.vortex.errors import Status


@pytest.fixture
def gpu(any_vortex):
    need(shutil.which("riscv64-unknown-elf-g++"), "riscv64-unknown-elf-g++")
    if any_vortex.is_double:
        any_vortex.configure(cores=3, warps=8, threads=4)
    return warpforge.backend("vortex")


def run(gpu, kernel, grid, block, values, *scalars, shared_bytes=0):
    """The kernel's first argument is a copy of `values`, which this gives back."""
    values = np.array(values)
    pointer = gpu.malloc(values.nbytes)
    gpu.memcpy(pointer, values)
    gpu.launch_kernel(kernel, grid, block, [pointer, *scalars], shared_bytes, timeout_s=120)
    gpu.memcpy(values, pointer)
    gpu.free(pointer)
    return values


INDICES = """
__global__ void indices(unsigned* out) {
  dim3 t = threadIdx, b = blockIdx, size = blockDim, grid = gridDim;
  unsigned block = (b.z * grid.y + b.y) * grid.x + b.x;
  unsigned thread = (t.z * size.y + t.y) * size.x + t.x;
  unsigned* own = out + 9 * (block * size.x * size.y * size.z + thread);
  unsigned seen[] = {b.z, b.y, b.x, t.z, t.y, t.x, grid.z, unsigned(warpSize), 1};
  for (int i = 0; i < 9; ++i) own[i] += seen[i];
}
"""


def test_every_thread_of_a_grid_runs_once_and_knows_its_place(gpu):
    kernel, warp = gpu.compile(INDICES), gpu.get_device_properties().warp_size
    for grid, block in [
        ((1, 1, 1), (1, 1, 1)),
        ((29, 1, 1), (3, 1, 1)),
        ((1, 1, 31), (1, 1, 5)),
        ((2, 3, 5), (2, 3, 2)),
        ((1, 7, 1), (4, 4, 1)),
    ]:
        places = list(np.ndindex(*grid[::-1], *block[::-1]))
        expected = [[*place, grid[2], warp, 1] for place in places] + [[0] * 9]
        seen = run(gpu, kernel, grid, block, np.zeros_like(expected, np.uint32))
        assert seen.tolist() == expected, (grid, block)


SHARING = """
#include <hip/hip_runtime.h>
extern __shared__ int outside[];
extern "C" __global__ void __launch_bounds__(64) sharing(int* out, int words, int stay) {
  static __shared__ char odd[3];
  __shared__ int sum;
  extern __shared__ float4 inside[];
  int t = threadIdx.x;
  if (t >= stay) return;  // Whole warps, and a part of one.
  for (int i = t; i < words; i += stay) outside[i] = blockIdx.x * 1000 + i;
  if (t == 0) odd[2] = -1;
  __syncthreads();
  if (t == stay - 1) {
    sum = (void*)inside == (void*)outside && uintptr_t(inside) % 16 == 0 ? odd[2] : 77;
    for (int i = 0; i < words; ++i) sum += ((volatile int*)outside)[i];
  }
  for (int round = blockIdx.x % 3; round >= 0; --round) __syncthreads();
  out[blockIdx.x * stay + t] = sum;
}
"""


def test_blocks_on_one_core_have_their_own_shared_memory_and_barriers(gpu):
    kernel, device = gpu.compile(SHARING), gpu.get_device_properties()
    warp, most_words = device.warp_size, (device.shared_bytes_per_block - 16) // 4
    for blocks, threads, stay, words in [
        (25, 1, 1, 3),
        (25, warp + 1, warp + 1, 9),
        (13, 2 * warp, 2, 9),
        (7, device.max_threads_per_block, warp + 1, 9),
        (7, warp, warp, most_words // 3 + 8),  # Only two fit at once.
        (4, warp + 1, warp + 1, most_words),
    ]:
        out = np.zeros((blocks, stay), np.int32)
        out = run(gpu, kernel, blocks, threads, out, words, stay, shared_bytes=4 * words)
        sums = [1000 * block * words + sum(range(words)) - 1 for block in range(blocks)]
        assert out.tolist() == [[each] * stay for each in sums], (blocks, threads, stay, words)


def test_the_compiler_keeps_no_value_across_a_barrier(gpu):
    """It takes `__shared__` for thread-local, and `__restrict__` for untouched by anyone else."""
    kernel = gpu.compile("""
        __device__ __noinline__ void meet() { __syncthreads(); }
        __global__ void relay(int* __restrict__ out, int last) {
          __shared__ int word;
          word = 1, out[0] = 1;
          meet();
          if (threadIdx.x == last) word = 20, out[0] = 300;
          meet();
          int seen = word + out[0];
          out[1 + threadIdx.x] = seen;
        }""")
    threads = 2 * gpu.get_device_properties().warp_size
    out = run(gpu, kernel, 1, threads, np.zeros(1 + threads, np.int32), threads - 1)
    assert out[1:].tolist() == [320] * threads


def test_the_device_itself_refuses_what_it_cannot_run(gpu, monkeypatch):
    """As it must for a host program that is not ours."""
    monkeypatch.setattr(limits, "check_shape", lambda *_: None)
    monkeypatch.setattr(limits, "triple", lambda kernel, value, name: value)
    kernel, device = gpu.compile(SHARING), gpu.get_device_properties()
    one, pack = (1, 1, 1), packing.pack

    def unchecked(program, grid, block, shared_bytes, values):
        leading = struct.pack("<6IQ", *grid, *block, shared_bytes)
        return leading + pack(program, one, one, 0, values)[len(leading) :]

    monkeypatch.setattr(packing, "pack", unchecked)
    for grid, block, shared_bytes, words in [
        (one, (device.max_threads_per_block + 1, 1, 1), 0, "more threads than a core"),
        (one, (1 << 16, 1 << 16, 1), 0, "more threads than a core"),
        (one, (1, 0, 1), 0, "the block has a side of 0"),
        ((0, 1, 1), one, 0, "the grid has a side of 0"),
        (one, one, 1 << 32, "more shared memory than the kernel was built"),
        (one, one, device.local_memory_bytes, "more shared memory than the kernel was built"),
        (one, one, (1 << 32) - 8, "more shared memory than the kernel was built"),
        (one, one, device.shared_bytes_per_block, "wraps around"),
    ]:
        with pytest.raises(warpforge.VortexError, match=words) as raised:
            gpu.launch_kernel(kernel, grid, block, [None, 0, 1], shared_bytes)
        assert raised.value.code == Status.INVALID_CONFIGURATION


def test_all_local_memory_is_used_where_it_does_not_wrap(vortex_double, monkeypatch):
    monkeypatch.setattr(limits, "check_shape", lambda *_: None)
    vortex_double.configure(shared_bytes=8192, distinct_shared_bytes=8192, xlen=64)
    gpu = warpforge.backend("vortex")
    kernel, words = gpu.compile(SHARING), 1000
    out = run(gpu, kernel, 4, 4, np.zeros(16, np.int32), words, 4, shared_bytes=4 * words)
    assert out[::4].tolist() == [1000 * b * words + sum(range(words)) - 1 for b in range(4)]


def test_variables_last_between_launches_and_a_failed_assert_names_its_line(gpu):
    kernel = gpu.compile("""#include <cassert>
        __constant__ int steps[] = {3, 5};
        __device__ int total, start = 100;
        __global__ void count(int* out, int limit) {
          assert(blockIdx.x * blockDim.x + threadIdx.x < limit);
          if (blockIdx.x + threadIdx.x == 0) *out = start++ + (total += steps[*out]);
        }""")
    assert [run(gpu, kernel, 2, 7, np.int32([i]), 14)[0] for i in (0, 1)] == [103, 109]
    with pytest.raises(warpforge.VortexError, match="an assert failed on line 5"):
        run(gpu, kernel, 2, 7, np.int32([0]), 13)
    run(gpu, kernel, 2, 7, np.int32([0]), 14)


def test_recursion_that_overruns_the_stack_is_an_error(gpu):
    kernel = gpu.compile("""
        __device__ int down(int depth) {
          volatile int frame[200];
          frame[depth % 200] = depth;
          return depth ? down(depth - 1) ^ frame[depth % 200] : 0;
        }
        __global__ void deep(int* out) { *out = down(*out); }""")
    assert run(gpu, kernel, 1, 1, np.int32([2])) == [3]
    with pytest.raises(warpforge.VortexError, match="ran out of its 8 KiB of stack"):
        run(gpu, kernel, 1, 1, np.int32([50]))


def test_what_the_device_has_no_instruction_for_works_in_divergent_code(gpu):
    kernel = gpu.compile("""#include <string.h>
        struct Pair { double scale; long long divisor; };
        __global__ void slow(long long* values, Pair pair, float2 ends) {
          int t = threadIdx.x;
          if (t % 3 == 1) return;
          char bytes[24], copy[24] = {};
          memset(bytes, t, 24 - t);
          memset(bytes + 24 - t, 9, t);
          memcpy(copy, bytes + 8, 16 - t);
          memmove(copy + 1, copy, t);
          int sum = memcmp(copy, bytes, t + 1) > 0;
          for (char byte : copy) sum += byte;
          ends = ends * 2.0f + make_float2(t, 0);
          values[t] = values[t] / pair.divisor + (long long)(values[t] * pair.scale)
              + sum + max(t, 2u) + __popc(t) + __clz(t) + __ffs(t) + (__brev(t) >> 28)
              + int(ends.x);
        }""")
    values = [(-7) ** (2 * t + t % 2) + t for t in range(9)]

    def expected(t, value):
        copy = ([t] * (24 - t) + [9] * t)[8 : 24 - t]
        copy[1 : t + 1] = copy[:t]
        bits = (
            t.bit_count() + 32 - t.bit_length() + (t & -t).bit_length() + int(f"{t:04b}"[::-1], 2)
        )
        return int(value / 11) + int(value * 0.75) + sum(copy) + max(t, 2) + bits + 3 + t

    out = run(gpu, kernel, 1, 8, values, {"scale": 0.75, "divisor": 11}, {"x": 1.5, "y": 0.0})
    assert out.tolist() == [
        v if t % 3 == 1 or t == 8 else expected(t, v) for t, v in enumerate(values)
    ]


def _round_away(x):
    return np.copysign(np.floor(np.abs(x) + 0.5), x)


def test_functions_of_a_double_keep_its_digits(gpu):
    kernel = gpu.compile("""
        struct Kind { virtual ~Kind() {} virtual double of(double x) { return fmod(x, 7); } };
        __global__ void digits(double* rows) {
        #ifdef __HIP_DEVICE_COMPILE__
          double *row = rows + 7 * threadIdx.x, x = *row;
          Kind kind, *volatile hidden = &kind;
          double all[] = {floor(x), ceil(x), trunc(x), round(x), rint(x), hidden->of(x),
                          fmax(16777217, int(threadIdx.x))};
          memcpy(row, all, sizeof all);
        #endif
        }""")
    x = np.array([2.5, -3.5, -0.25, 2**24 + 1.5, -(2**40) - 0.75])
    rounded = [function(x) for function in (np.floor, np.ceil, np.trunc, _round_away, np.rint)]
    expected = np.stack([*rounded, np.fmod(x, 7), np.full_like(x, 16777217)], axis=1)
    out = run(gpu, kernel, 1, len(x), np.repeat(x[:, None], 7, axis=1))
    assert out.tobytes() == expected.tobytes()


def test_no_option_makes_a_thread_store_what_the_source_does_not(gpu):
    source = """__global__ void find(int* out, int rounds) {
          __shared__ int found;
          found = 0;
          __syncthreads();
          for (int i = 0; i < rounds; ++i)
            if (((volatile int*)out)[1] + i == threadIdx.x * 100 + 3) found = i;
          __syncthreads();
          *out = found;
        }"""
    assert run(gpu, gpu.compile(source, options=["-Ofast"]), 1, 8, np.int32([0, 0]), 5)[0] == 3


# The most error, in units of the last place, that docs/vortex-kernels.md states.
FUNCTIONS = {
    "sqrtf(x)": (np.sqrt, 0.5),
    "rintf(x)": (np.rint, 0),
    "floorf(x)": (np.floor, 0),
    "ceilf(x)": (np.ceil, 0),
    "truncf(x)": (np.trunc, 0),
    "roundf(x)": (_round_away, 0),
    "fminf(x, 1)": (lambda x: np.fmin(x, 1), 0),
    "max(x, 1)": (lambda x: np.fmax(x, 1), 0),
    "fmodf(x, 0.75f)": (lambda x: np.fmod(x, 0.75), 0),
    "fmodf(-5, x)": (lambda x: np.fmod(-5, x), 0),
    "rsqrtf(x)": (lambda x: 1 / np.sqrt(x), 4),
    "expf(x)": (np.exp, 4),
    "exp2f(x)": (np.exp2, 4),
    "logf(x)": (np.log, 4),
    "log2f(x)": (np.log2, 4),
    "log10f(x)": (np.log10, 4),
    "tanhf(x)": (np.tanh, 4),
    "sinf(x)": (lambda x: np.where(abs(x) <= 2**20, np.sin(x), np.nan), 4),
    "cosf(x)": (lambda x: np.where(abs(x) <= 2**20, np.cos(x), np.nan), 4),
    "tanf(x)": (lambda x: np.where(abs(x) <= 2**20, np.tan(x), np.nan), 4),
    "powf(x, 3)": (lambda x: x**3, 4),
    "powf(x, -0.5f)": (lambda x: abs(x) ** -0.5 * np.where((x < 0) & (x > -np.inf), np.nan, 1), 4),
    "powf(-2, x)": (lambda x: np.power(-2.0, x), 4),
}


def function_errors(gpu, inputs):
    lines = "".join(f"row[{i}] = {call};" for i, call in enumerate(FUNCTIONS))
    kernel = gpu.compile(
        f"__global__ void f(float* rows) {{ float* row = rows + {len(FUNCTIONS)} * "
        f"(blockIdx.x * 4 + threadIdx.x), x = row[0]; {lines} }}"
    )
    x = np.float32(inputs)
    out = run(gpu, kernel, len(x) // 4, 4, np.repeat(x[:, None], len(FUNCTIONS), axis=1))
    errors = {}
    with np.errstate(all="ignore"):
        for (call, (function, _)), got in zip(FUNCTIONS.items(), out.T, strict=True):
            exact = function(x.astype(np.float64))
            near = exact.astype(np.float32)
            same = (got == near) | (np.isnan(got) & np.isnan(near))
            error = np.where(same, 0, abs(got - exact) / np.spacing(abs(near)))
            errors[call] = np.nan_to_num(error, nan=math.inf)
    return errors


def test_float_functions_are_as_exact_as_the_docs_say(gpu):
    edges = [0, 1e-44, 1e-38, 0.49999997, 0.5, 1, 1.0000001, 2.5, math.pi, 88.7, 103, 8388609, 3e38]
    spread = np.exp(np.random.default_rng(0).uniform(-6, 6, 25))
    inputs = [sign * x for x in (*edges, math.inf, math.nan, *spread) for sign in (1, -1)]
    for call, errors in function_errors(gpu, inputs).items():
        assert errors.max() <= FUNCTIONS[call][1], (call, inputs[errors.argmax()])


def test_atomics_count_every_thread(gpu, tmp_path, monkeypatch):
    """SimX and the double run them whatever ISA they state."""
    monkeypatch.setattr(limits, "check_image", lambda *_: None)
    source = """__global__ void tally(int* out) {
          __shared__ unsigned tickets;
          if (threadIdx.x == 0) tickets = 0;
          __syncthreads();
          atomicAdd(out, atomicAdd(&tickets, 1));
          atomicMin(out + 1, -int(threadIdx.x));
          atomicAdd((float*)out + 2, 0.5f * threadIdx.x);
          atomicSub(out + 3, 2);
        }"""
    target = building.Target(gpu.get_device_properties().xlen, "imaf")
    path = tmp_path / "tally.elf"
    path.write_bytes(building.build(source, path="tally.hip", entry=None, target=target))
    out = run(gpu, gpu.load(path), 6, 7, np.zeros(4, np.int32))
    assert [out[0], out[1], out.view(np.float32)[2], out[3]] == [126, -6, 63.0, -84]
