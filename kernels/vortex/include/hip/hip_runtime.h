// Stands in for HIP's header when a kernel is built for Vortex. Every build includes it first.
#pragma once

#define __VORTEX__ 1
#define __HIP_DEVICE_COMPILE__ 1

// clang-format off
#include "../../barrier.h"
#include "../../block.h"
#include "../../arithmetic.h"
#include "../../elementary.h"
#include "../../memory.h"
#include "../../entry.h"
// clang-format on

namespace std {
using ::abs, ::ceil, ::copysign, ::fabs, ::floor, ::fma, ::fmax, ::fmin, ::isfinite, ::isinf;
using ::isnan, ::max, ::memcpy, ::memset, ::min, ::rint, ::round, ::signbit, ::sqrt, ::trunc;
}  // namespace std

#define hipThreadIdx_x threadIdx.x
#define hipThreadIdx_y threadIdx.y
#define hipThreadIdx_z threadIdx.z
#define hipBlockIdx_x blockIdx.x
#define hipBlockIdx_y blockIdx.y
#define hipBlockIdx_z blockIdx.z
#define hipBlockDim_x blockDim.x
#define hipBlockDim_y blockDim.y
#define hipBlockDim_z blockDim.z
#define hipGridDim_x gridDim.x
#define hipGridDim_y gridDim.y
#define hipGridDim_z gridDim.z

#ifdef NDEBUG
#define assert(...) void(0)
#else
#define assert(...) \
  ((__VA_ARGS__) ? void(0) : ::wf::fail(WF_EXIT_ASSERT + (__LINE__ > 0xffff ? 0 : __LINE__)))
#endif

__forceinline__ unsigned __lane_id() { return wf::lane(); }

// The core's cycles. On RV32 they wrap at 32 bits.
__forceinline__ long long clock64() {
  unsigned long cycles;
  asm volatile("csrr %0, mcycle" : "=r"(cycles)::"memory");
  return cycles;
}
__forceinline__ long clock() { return clock64(); }

#define WF_NO_EXCHANGE_(name)                                                             \
  template <typename T, typename... Any>                                                  \
  WF_UNAVAILABLE("shuffles and votes are not supported on Vortex: use __shared__ memory") \
  T name(T, Any...);
WF_NO_EXCHANGE_(__shfl)
WF_NO_EXCHANGE_(__shfl_up)
WF_NO_EXCHANGE_(__shfl_down)
WF_NO_EXCHANGE_(__shfl_xor)
WF_NO_EXCHANGE_(__ballot)
WF_NO_EXCHANGE_(__any)
WF_NO_EXCHANGE_(__all)
WF_NO_EXCHANGE_(__syncthreads_and)
WF_NO_EXCHANGE_(__syncthreads_or)
WF_NO_EXCHANGE_(__syncthreads_count)

WF_UNAVAILABLE("a kernel cannot print on Vortex: write to a buffer") int printf(const char*, ...);
