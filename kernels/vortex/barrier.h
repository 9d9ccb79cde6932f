// Barriers of a block and of a warp.
//
// Vortex's barrier counts warps and knows nothing of lanes, while a compiler may copy a barrier
// into both arms of a branch. So the pass over the assembly (_backends/vortex/divergence) holds
// lanes at a `__wf_gather_` mark until no other lane can go further, and then runs the text up to
// `__wf_gathered` once for the warp. That text may use t5 and t6. The marks are calls of symbols
// that do not exist, so that code which missed the pass does not link.
#pragma once

#include "block.h"

#ifdef WF_NATIVE_DIVERGENCE

__forceinline__ __attribute__((convergent)) void __syncthreads() {
  wf::Barrier barrier = wf::next_barrier();
  asm volatile(".insn r 0x0b, 4, 0, x0, %0, %1" ::"r"(barrier.id), "r"(barrier.warps) : "memory");
}

__forceinline__ __attribute__((convergent)) void __syncwarp(unsigned long long = ~0ull) {
  asm volatile("" ::: "memory");
}

#else

namespace wf {

// A word of the warp's record that is set before the kernel starts, so it may be read just once.
template <int offset>
__forceinline__ intptr_t settled_word() {
  intptr_t value;
  asm("lw %0, %1(gp)" : "=r"(value) : "i"(offset));
  return value;
}

}  // namespace wf

// The steps of wf::next_barrier(), then the barrier.
__forceinline__ void __syncthreads() {
  asm volatile(
      ".globl __wf_uses_barriers\n"
      "call __wf_gather_block\n"
      "lw t5, %[passed](gp)\n"
      "addi t5, t5, 4\n"
      "sw t5, %[passed](gp)\n"
      "andi t6, t5, 4\n"
      "add t6, t6, %[marks]\n"
      "sw t5, 0(t6)\n"
      ".insn r 0x0b, 4, 0, x0, %[id], %[warps]\n"
      "call __wf_gathered"
      :
      :
      [passed] "i"(WF_BARRIERS_PASSED), [marks] "r"(wf::record() + wf::settled_word<WF_TO_MARKS>()),
      [id] "r"(wf::settled_word<WF_BARRIER_ID>()), [warps] "r"(wf::settled_word<WF_BLOCK_WARPS>())
      : "memory");
}

// Waits for every lane of the warp that can still come, whatever the mask.
__forceinline__ void __syncwarp(unsigned long long = ~0ull) {
  asm volatile("call __wf_gather_warp\ncall __wf_gathered" ::: "memory");
}

#endif
