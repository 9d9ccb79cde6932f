"""Kernels whose lanes disagree give the results that threads would give one by one."""

import shutil

import numpy as np
import pytest

import warpforge
from tests.driving import need
from tests.vortex import random_assembly, random_kernels
from tests.vortex.linking import GCC

TRAPS = r"""
__device__ int by_hand(int x) {
  asm("1: andi %0, %0, 0x7f; addi %0, %0, -3; bgtz %0, 1b" : "+r"(x));
  return x;
}
__noinline__ __device__ int depth(int n) {
  volatile int frame[40] = {n};
  return n ? depth(n - 1) + frame[0] - n + 1 : 0;
}
#define TEN(x) x x x x x x x x x x
__global__ void traps(int* out, int which, int n, long long wide) {
  __shared__ int board[16];
  int t = threadIdx.x;
  out += blockIdx.x * 16 + t;
  if (which == 0) {  // As a compiler may leave `if (c) a; __syncthreads(); if (c) b;`.
    if (t % 2) {
      board[t] = t * t + blockIdx.x;
      __syncthreads();
      *out = board[t - 1];
    } else {
      board[t] = -t;
      __syncthreads();
      *out = board[t + 1];
    }
  } else if (which == 1) {  // Whole warps leave, and more in each round.
    for (int live = n; live; live /= 2) {
      if (t >= live) return;
      board[t] = live + t;
      __syncthreads();
      *out += board[live - 1 - t];
      __syncthreads();
    }
  } else if (which == 2) {  // Further than a branch reaches.
    if (t % 3) asm volatile(TEN(TEN(TEN("addi %0, %0, 1; nop\n"))) : "+r"(t));
    *out = t;
  } else if (which == 3) {
    *out = by_hand(t);
  } else if (which == 4) {
    *out = (wide * t) >> 45;
  } else {
    *out = depth(n + t);
  }
}
"""


@pytest.fixture(autouse=True)
def _compiler():
    need(shutil.which(GCC), GCC)


@pytest.mark.parametrize(("seed", "xlen"), [(1, 32), (2, 64)])
def test_random_control_flow_gives_the_hosts_results(any_vortex, tmp_path, seed, xlen):
    if any_vortex.is_double:
        any_vortex.configure(xlen=xlen)
    gpu = warpforge.backend("vortex")
    text = random_kernels.source(seed)
    assert random_kernels.computed(gpu, gpu.compile(text)) == random_kernels.expected(
        text, tmp_path
    )


def test_random_graphs_in_assembly_give_each_thread_its_own_result(any_vortex):
    gpu = warpforge.backend("vortex")
    text, wanted = random_assembly.case(1, 50, gpu.get_device_properties().xlen)
    out = np.zeros(np.shape(wanted), np.uint32)
    pointer = gpu.malloc(out.nbytes)
    gpu.launch_kernel(gpu.compile(text), 1, random_assembly.THREADS, [pointer])
    gpu.memcpy(out, pointer)
    assert out.tolist() == wanted


def test_the_known_traps(any_vortex):
    gpu = warpforge.backend("vortex")
    kernel, pointer = gpu.compile(TRAPS), gpu.malloc(3 * 16 * 4)

    def run(which, n=0):
        out = np.zeros((3, 16), np.int32)
        gpu.memcpy(pointer, out)
        gpu.launch_kernel(kernel, 3, 16, [pointer, which, n, -(2**50)])
        gpu.memcpy(out, pointer)
        return out.tolist()

    def each(value):
        return [[value(t) for t in range(16)]] * 3

    assert run(0) == [[1 - t if t % 2 else (t + 1) ** 2 + b for t in range(16)] for b in range(3)]
    assert run(1, 11) == each(lambda t: sum(2 * n - 1 - t for n in (11, 5, 2, 1) if t < n))
    assert run(2) == each(lambda t: t + 1000 * (t % 3 > 0))
    assert run(3) == each(lambda t: -(-t % 3) if t else -3)
    assert run(4) == each(lambda t: -32 * t)
    assert run(5, 9) == each(lambda t: 9 + t)
    with pytest.raises(warpforge.VortexError, match="stack"):
        run(5, 60)
