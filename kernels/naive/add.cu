// c = a + b, one element to a thread.
#include "salt.h"

WF_KERNEL(THREADS, wf::blocks_to_fill(THREADS))
wf_add_naive(const float* a, const float* b, float* c, wf::i64 count, wf::SaltBuffer* salt) {
  WF_SALT_BEGIN(salt, kLoad);
  const wf::i64 at = wf::i64{blockIdx.x} * THREADS + threadIdx.x;
  if (WF_BRANCH(at < count)) {
    const float x = *WF_GLOBAL(a + at);
    const float y = *WF_GLOBAL(b + at);
    WF_AWAIT(x);
    WF_AWAIT(y);
    WF_PHASE(kCompute);
    const float sum = x + y;
    WF_PHASE(kStore);
    *WF_GLOBAL(c + at) = sum;
  }
  WF_SALT_END();
}
