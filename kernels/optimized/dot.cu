// out[block] = the block's share of the sum of a[i] b[i], or of a[i] if b is null. A second launch,
// of one block, adds up the shares. With no atomics, the order of additions depends only on the
// grid.
//
// WIDTH is 4 if a and b start on 16 bytes, and else 1. Shared memory holds a float for each warp.
#include "salt.h"

namespace {

WF_INLINE float sum_over_warp(float value) {
#pragma unroll
  for (int apart = WF_WARP / 2; apart; apart /= 2) value += wf::shuffle_xor(value, apart);
  return value;
}

}  // namespace

WF_KERNEL(THREADS, wf::blocks_to_fill(THREADS))
wf_dot(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ out,
       wf::i64 count, wf::SaltBuffer* salt) {
  using Pack = wf::Floats<WIDTH>;
  constexpr int kWarps = THREADS / WF_WARP;
  static_assert(kWarps <= WF_WARP);
  WF_SALT_BEGIN(salt, kCompute);
  const wf::i64 packs = count / WIDTH, stride = wf::i64{gridDim.x} * THREADS;
  const wf::i64 first = wf::i64{blockIdx.x} * THREADS + threadIdx.x;
  float sum = 0;
#pragma unroll 1
  for (wf::i64 at = first; WF_BRANCH(at < packs); at += stride) {
    WF_PHASE(kLoad);
    const Pack x = *WF_GLOBAL(reinterpret_cast<const Pack*>(a) + at);
    Pack y;
#pragma unroll
    for (int part = 0; part < WIDTH; ++part) y.at[part] = 1;
    if (b) y = *WF_GLOBAL(reinterpret_cast<const Pack*>(b) + at);
    WF_AWAIT(x.at[0]);
    WF_AWAIT(y.at[0]);
    WF_PHASE(kCompute);
#pragma unroll
    for (int part = 0; part < WIDTH; ++part) sum = fmaf(x.at[part], y.at[part], sum);
  }
  // The few that fill no pack.
  if (wf::i64 at = packs * WIDTH + first; at < count) sum = fmaf(a[at], b ? b[at] : 1, sum);

  float* const of_warps = wf::shared_memory();
  sum = sum_over_warp(sum);
  if (threadIdx.x % WF_WARP == 0) *WF_SHARED(of_warps + threadIdx.x / WF_WARP) = sum;
  WF_BARRIER(kCompute);
  if (threadIdx.x < WF_WARP) {
    sum = sum_over_warp(threadIdx.x < kWarps ? *WF_SHARED(of_warps + threadIdx.x) : 0);
  }
  WF_PHASE(kStore);
  if (threadIdx.x == 0) *WF_GLOBAL(out + blockIdx.x) = sum;
  WF_SALT_END();
}
