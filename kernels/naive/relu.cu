// c = max(a, 0), one element to a thread.
#include "salt.h"

WF_KERNEL(THREADS, wf::blocks_to_fill(THREADS))
wf_relu_naive(const float* a, float* c, wf::i64 count, wf::SaltBuffer* salt) {
  WF_SALT_BEGIN(salt, kLoad);
  const wf::i64 at = wf::i64{blockIdx.x} * THREADS + threadIdx.x;
  if (WF_BRANCH(at < count)) {
    const float x = *WF_GLOBAL(a + at);
    WF_AWAIT(x);
    WF_PHASE(kCompute);
    const float result = wf::relu(x);
    WF_PHASE(kStore);
    *WF_GLOBAL(c + at) = result;
  }
  WF_SALT_END();
}
