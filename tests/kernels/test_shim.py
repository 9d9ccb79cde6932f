"""The shim shows the mistakes that a GPU might hide."""

import numpy as np
import pytest

from tests.kernels.launching import placed
from warpforge import WarpForgeError
from warpforge._backends.templates import shim

SOURCE = """
WF_KERNEL(64, 1) scenes(int scene, const float* in, float* out) {
  float* shared = wf::shared_memory();
  const int thread = threadIdx.x;
  if (scene == 0) {
    out[0] = shared[0];
    for (int i = 0; i < 2; ++i) {
      wf::copy_async<1>(shared + i, in + i);
      wf::commit_copies();
    }
    out[1] = shared[0];
    wf::await_copies<1>();
    out[2] = shared[0];
    out[3] = shared[1];
    wf::await_copies<0>();
    out[4] = shared[1];
  } else if (scene <= 2) {
    shared[thread] = in[thread];
    if (scene == 1) __syncthreads();
    out[thread] = shared[63 - thread];
  } else if (scene == 3) {
    shared[64] = 0;
  } else if (scene == 4) {
    wf::copy_async<4>(shared, in + 1);
  } else if (thread % 2) {
    __syncthreads();
  } else {
    wf::shuffle_xor(0, 1);
  }
}
"""


@pytest.fixture(scope="module")
def kernel():
    return shim.Kernel(SOURCE, "scenes", {})


def play(kernel, scene, threads=64):
    out = placed(np.zeros(64))
    kernel.run(2, threads, 256, [scene, placed(range(64)), out])
    return out


def test_shared_memory_is_nan_in_each_block_until_a_copy_is_awaited(kernel):
    np.testing.assert_array_equal(play(kernel, 0, threads=1)[:5], [np.nan, np.nan, 0, np.nan, 1])


def test_a_missing_barrier_shows(kernel):
    assert play(kernel, 1).tolist() == list(range(63, -1, -1))
    assert np.isnan(play(kernel, 2)[:32]).all()


@pytest.mark.parametrize(
    ("scene", "threads", "message"),
    [
        (3, 64, "past its shared memory"),
        (4, 64, "not aligned"),
        (5, 64, "a lane that never comes"),
        (1, 1025, "1,024 threads"),
    ],
)
def test_a_fault_is_an_error_and_the_next_launch_works(kernel, scene, threads, message):
    with pytest.raises(WarpForgeError, match=f"scenes failed on the CPU shim: .*{message}"):
        play(kernel, scene, threads)
    assert play(kernel, 1)[0] == 63


def test_too_few_arguments_are_refused(kernel):
    with pytest.raises(WarpForgeError, match="number of arguments"):
        kernel.run(1, 1, 0, [0])


def test_a_compile_error_names_its_line():
    with pytest.raises(WarpForgeError, match=r"broken:2:.*missing"):
        shim.Kernel("WF_KERNEL(1, 1) broken() {\n missing(); }", "broken", {})


def test_no_compiler_is_an_error_with_a_remedy(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(WarpForgeError, match=r"no-such-compiler.*install one"):
        shim.Kernel(SOURCE, "scenes", {})


def test_plain_hip_runs_in_three_dimensions_with_both_kinds_of_shared_memory():
    source = """
    __global__ void plain(float* out, float scale, long long shift) {
      __shared__ float fixed[2];
      extern __shared__ unsigned char sized[];
      float* own = out + 3 * (blockIdx.z * blockDim.y + threadIdx.y);
      own[0] = fixed[threadIdx.y];
      own[1] = sized[threadIdx.y];
      fixed[threadIdx.y] = scale * (blockIdx.z + 1);
      sized[threadIdx.y] = shift + threadIdx.y;
      __threadfence();
      __syncthreads();
      own[2] = fixed[1 - threadIdx.y] + sized[1 - threadIdx.y];
    }"""
    module, out = shim.Module(source, ["plain"]), placed(np.zeros(12))
    module.launch("plain", (1, 1, 2), (1, 2, 1), 2, [out, 0.25, np.int64(-246)])
    expected = [[np.nan, 255, total] for total in (11.25, 10.25, 11.5, 10.5)]
    np.testing.assert_array_equal(out.reshape(4, 3), expected)
    with pytest.raises(WarpForgeError, match="plain failed on the CPU shim: a block has from 1"):
        module.launch("plain", (1, 1, 1), (1 << 16, 1 << 16, 1), 2, [out, 0.25, 0])
