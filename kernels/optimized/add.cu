// c = a + b. A thread has PACKS loads of WIDTH floats in flight from each. WIDTH is 4 if all three
// arrays start on 16 bytes, and else 1.
#include "salt.h"

WF_KERNEL(THREADS, wf::blocks_to_fill(THREADS))
wf_add(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c,
       wf::i64 count, wf::SaltBuffer* salt) {
  using Pack = wf::Floats<WIDTH>;
  WF_SALT_BEGIN(salt, kLoad);
  const wf::i64 packs = count / WIDTH;
  const wf::i64 first = wf::i64{blockIdx.x} * (THREADS * PACKS) + threadIdx.x;
  Pack x[PACKS] = {}, y[PACKS] = {};
#pragma unroll
  for (int i = 0; i < PACKS; ++i) {
    if (wf::i64 at = first + i * THREADS; WF_BRANCH(at < packs)) {
      x[i] = *WF_GLOBAL(reinterpret_cast<const Pack*>(a) + at);
      y[i] = *WF_GLOBAL(reinterpret_cast<const Pack*>(b) + at);
    }
  }
#pragma unroll
  for (int i = 0; i < PACKS; ++i) {
    WF_AWAIT(x[i].at[0]);
    WF_AWAIT(y[i].at[0]);
  }
  WF_PHASE(kCompute);
#pragma unroll
  for (int i = 0; i < PACKS * WIDTH; ++i) x[i / WIDTH].at[i % WIDTH] += y[i / WIDTH].at[i % WIDTH];
  WF_PHASE(kStore);
#pragma unroll
  for (int i = 0; i < PACKS; ++i) {
    if (wf::i64 at = first + i * THREADS; at < packs)
      *WF_GLOBAL(reinterpret_cast<Pack*>(c) + at) = x[i];
  }
  // The few that fill no pack.
  if (wf::i64 at = packs * WIDTH + first; at < count) c[at] = a[at] + b[at];
  WF_SALT_END();
}
