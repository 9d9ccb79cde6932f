// What differs between NVIDIA, AMD and the CPU shim. It includes nothing, as NVRTC and hiprtc have
// no standard headers. WF_WARP is the number of lanes in a warp: 32, or 64 on some AMD chips.
#pragma once

#ifndef WF_SALT
#define WF_SALT 0
#endif

#ifndef WF_WARP
#define WF_WARP 32
#endif

#define WF_INLINE __device__ __forceinline__
#define WF_KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)

namespace wf {

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;
using Lanes = u64;  // One bit for each lane of a warp.

template <int N>
struct alignas(4 * N) Floats {
  float at[N];
};

// For launch bounds: the blocks of this size that fill a multiprocessor. A kernel that is held to
// them has the same occupancy with salt as without.
__device__ constexpr int blocks_to_fill(int threads) {
#if WF_SALT < 2 && (__CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ / 100 == 10)
  return threads < 64 ? 32 : 2048 / threads;
#elif WF_SALT < 2 && __CUDA_ARCH__ > 800
  return threads < 96 ? 16 : 1536 / threads;
#else
  return 1;
#endif
}

#if defined(WF_CPU_SHIM)

// cpu_shim.h defines what the other two branches do.

#elif defined(__HIP__)

WF_INLINE float* shared_memory() {
  extern __shared__ Floats<4> memory[];
  return memory->at;
}

template <int N>
WF_INLINE void copy_async(float* to, const float* from, bool valid = true) {
  *reinterpret_cast<Floats<N>*>(to) =
      valid ? *reinterpret_cast<const Floats<N>*>(from) : Floats<N>{};
}
WF_INLINE void commit_copies() {}
template <int Pending>
WF_INLINE void await_copies() {}

WF_INLINE float shuffle_xor(float value, int lanes) { return __shfl_xor(value, lanes); }
WF_INLINE Lanes active_lanes(u32) { return __ballot(1); }
WF_INLINE Lanes ballot(Lanes, bool vote) { return __ballot(vote); }
WF_INLINE Lanes lanes_with(Lanes active, u64 value) {
  Lanes same = 0;
  for (int lane = 0; lane < WF_WARP; ++lane) same |= Lanes{__shfl(value, lane) == value} << lane;
  return same & active;
}

WF_INLINE u32 cycles() { return clock64(); }
WF_INLINE u64 device_time() { return wall_clock64(); }
WF_INLINE u32 compute_unit() { return __smid(); }
WF_INLINE void await_value(float value) { asm volatile("" ::"v"(value)); }

#else

WF_INLINE float* shared_memory() {
  extern __shared__ Floats<4> memory[];
  return memory->at;
}

// Starts to copy N floats from global to shared memory. If not `valid`, it reads nothing and writes
// zeros.
template <int N>
WF_INLINE void copy_async(float* to, const float* from, bool valid = true) {
#if __CUDA_ARCH__ >= 800
  u32 address = __cvta_generic_to_shared(to), size = valid ? 4 * N : 0;
  if constexpr (N == 4) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(size));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from),
                 "r"(size));
  }
#else
  *reinterpret_cast<Floats<N>*>(to) =
      valid ? *reinterpret_cast<const Floats<N>*>(from) : Floats<N>{};
#endif
}

// Closes a group of this thread's copies.
WF_INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

// Waits until no more than the newest `Pending` groups are unfinished.
template <int Pending>
WF_INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

WF_INLINE float shuffle_xor(float value, int lanes) { return __shfl_xor_sync(~0u, value, lanes); }
// The lanes that are here together. Only the shim needs to be told the line.
WF_INLINE Lanes active_lanes(u32) { return __activemask(); }
WF_INLINE Lanes ballot(Lanes active, bool vote) { return __ballot_sync(active, vote); }
WF_INLINE Lanes lanes_with(Lanes active, u64 value) { return __match_any_sync(active, value); }

// The multiprocessor's own counter, which is fine enough for a phase.
WF_INLINE u32 cycles() {
  u32 count;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(count)::"memory");
  return count;
}

// The timer that all multiprocessors share. Here it counts nanoseconds, in steps of 32 or more.
WF_INLINE u64 device_time() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

WF_INLINE u32 compute_unit() {
  u32 unit;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(unit));
  return unit;
}

// A load returns at once, and only its first use waits. This is a use that ptxas cannot drop or
// move.
WF_INLINE void await_value(float value) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0x7fc5a175; @p nanosleep.u32 0; }" ::"r"(
      __float_as_uint(value)));
}

#endif

// A NaN stays a NaN, as in NumPy.
WF_INLINE float relu(float value) { return value < 0 ? 0.0f : value; }

}  // namespace wf
