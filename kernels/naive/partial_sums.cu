// out[i] = a dot product after its term i, bit for bit as the naive dot and matmul hold it. One
// thread does it all. Strides count floats: for a row of A and a column of B they are 1 and n.
#include "salt.h"

WF_KERNEL(THREADS, wf::blocks_to_fill(THREADS))
wf_partial_sums(const float* a, wf::i64 a_stride, const float* b, wf::i64 b_stride, float* out,
                wf::i64 count, wf::SaltBuffer* salt) {
  WF_SALT_BEGIN(salt, kStore);
  float sum = 0;
  for (wf::i64 i = 0; i < count; ++i) {
    WF_PHASE(kLoad);
    const float x = *WF_GLOBAL(a + i * a_stride);
    const float y = *WF_GLOBAL(b + i * b_stride);
    WF_AWAIT(x);
    WF_AWAIT(y);
    WF_PHASE(kCompute);
    sum = fmaf(x, y, sum);
    WF_PHASE(kStore);
    *WF_GLOBAL(out + i) = sum;
  }
  WF_SALT_END();
}
