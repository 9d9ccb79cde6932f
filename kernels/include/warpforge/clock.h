// A thread's cycles in each phase. The templates and users' kernels share it.
#pragma once

#include <warpforge/chip.h>

namespace wf {

// NVIDIA's warps go on past a barrier, and wait only when they come to an access. So the clock is
// read after one, which no lane takes part in, for a reason that ptxas cannot see.
WF_INLINE void settle() {
#if defined(__CUDA_ARCH__) && !defined(__HIP__)
  asm volatile(
      "{ .reg .pred p; .reg .u32 z; mov.u32 z, %%nctaid.z; setp.eq.u32 p, z, %0;"
      " @p st.volatile.shared.u32 [z], 0; }" ::"n"(0)
      : "memory");
#endif
}

// Every thread keeps time, as a branch would cost more. Wherever the order of phases is plain from
// the code, `current` is a constant, and a mark is one read of the counter and two additions.
template <typename Phase, int Count>
struct Clock {
  u32 spent[Count];
  Phase current;
#if WF_CYCLE_BITS < 32
  // A narrow counter is widened at each mark. That is right while marks are less than a wrap apart.
  u32 latest = cycles();

  WF_INLINE u32 read() { return latest += (cycles() - latest) % (1u << WF_CYCLE_BITS); }
#else
  WF_INLINE static u32 read() { return cycles(); }
#endif

#if defined(__CUDACC_RDC__)  // There, nvcc would load the zeros of `spent{}` from global memory.
  WF_INLINE explicit Clock(Phase first) : current(first) {
#pragma unroll
    for (int phase = 0; phase < Count; ++phase) spent[phase] = 0;
  }
#else
  WF_INLINE explicit Clock(Phase first) : spent{}, current(first) {}
#endif

  WF_INLINE void start(Phase first) { spent[int(first)] = -read(); }

  WF_INLINE void enter(Phase next) {
    u32 now = read();
#pragma unroll
    for (int phase = 0; phase < Count; ++phase)
      spent[phase] += (phase == int(current) ? now : 0) - (phase == int(next) ? now : 0);
    current = next;
  }

  WF_INLINE void stop() { enter(Phase(Count)); }
};

}  // namespace wf
