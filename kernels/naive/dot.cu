// *out = the sum of a[i] b[i], or of a[i] if b is null. One thread adds them up in order.
#include "salt.h"

WF_KERNEL(THREADS, wf::blocks_to_fill(THREADS))
wf_dot_naive(const float* a, const float* b, float* out, wf::i64 count, wf::SaltBuffer* salt) {
  WF_SALT_BEGIN(salt, kCompute);
  float sum = 0;
  for (wf::i64 i = 0; i < count; ++i) {
    WF_PHASE(kLoad);
    const float x = *WF_GLOBAL(a + i);
    const float y = b ? *WF_GLOBAL(b + i) : 1;
    WF_AWAIT(x);
    WF_AWAIT(y);
    WF_PHASE(kCompute);
    sum = fmaf(x, y, sum);
  }
  WF_PHASE(kStore);
  *WF_GLOBAL(out) = sum;
  WF_SALT_END();
}
