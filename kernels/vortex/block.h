// Where a thread is in its block and grid. start.S sets all of this up.
#pragma once

#include "machine.h"
#include "vectors.h"

namespace wf {

// The start of every kernel's arguments.
struct Launch {
  uint32_t grid_dim[3], block_dim[3];
  uint64_t shared_mem;
};

// None of these changes while a thread runs, so the compiler may read each once, or never.
#define WF_READ_(name, instruction)                         \
  __forceinline__ __attribute__((const)) uintptr_t name() { \
    uintptr_t value;                                        \
    asm(instruction : "=r"(value));                         \
    return value;                                           \
  }
#define WF_TEXT_(x) #x
#define WF_READ_CSR_(name, number) WF_READ_(name, "csrr %0, " WF_TEXT_(number))
#define WF_READ_RECORD_(name, offset) WF_READ_(name, "lw %0, " WF_TEXT_(offset) "(gp)")
WF_READ_(record, "mv %0, gp")
WF_READ_(packed_thread_index, "mv %0, s11")
WF_READ_(block_x, "mv %0, s10")
WF_READ_(arguments, "csrr %0, mscratch")
WF_READ_RECORD_(block_y, WF_BLOCK_Y)
WF_READ_RECORD_(block_z, WF_BLOCK_Z)
WF_READ_CSR_(lanes, WF_CSR_LANES)
WF_READ_CSR_(lane, WF_CSR_LANE)
WF_READ_CSR_(warp, WF_CSR_WARP)

__forceinline__ dim3 thread_index() {
  unsigned packed = packed_thread_index(), mask = WF_MOST_THREADS - 1;
  return {packed & mask, packed >> WF_INDEX_BITS & mask, packed >> 2 * WF_INDEX_BITS};
}

__forceinline__ dim3 block_index() {
  return {unsigned(block_x()), unsigned(block_y()), unsigned(block_z())};
}

template <int offset>
__forceinline__ unsigned launch_word() {
  unsigned value;
  asm("lw %0, %2(%1)" : "=r"(value) : "r"(arguments()), "i"(offset));
  return value;
}

template <int offset>
__forceinline__ dim3 launch_sides() {
  return {launch_word<offset>(), launch_word<offset + 4>(), launch_word<offset + 8>()};
}

__forceinline__ volatile uint32_t& record_word(uintptr_t offset) {
  return *reinterpret_cast<volatile uint32_t*>(record() + offset);
}

struct Barrier {
  unsigned long id, warps;
};

// Call this once before each barrier. It marks the barrier as one that the kernel reached, so that
// warps that have already returned know to come to the next one too. Odd and even barriers have
// their own marks, as a slow warp may read one while a fast warp writes the next.
__forceinline__ Barrier next_barrier() {
  asm volatile(".globl __wf_uses_barriers");  // The build looks for this.
  uint32_t passed = record_word(WF_BARRIERS_PASSED) + 4, marks = record_word(WF_TO_MARKS);
  Barrier barrier = {record_word(WF_BARRIER_ID), record_word(WF_BLOCK_WARPS)};
  record_word(WF_BARRIERS_PASSED) = passed;
  record_word(marks + (passed & 4)) = passed;
  return barrier;
}

// Nothing can stop the other warps, so the kernel goes on, and ends with this exit code.
__forceinline__ void fail(uint32_t code) {
  record_word(warp() * lanes() * WF_STACK_STRIDE + WF_FAILURE) = code;
}

}  // namespace wf

#define threadIdx (::wf::thread_index())
#define blockIdx (::wf::block_index())
#define gridDim (::wf::launch_sides<__builtin_offsetof(::wf::Launch, grid_dim)>())
#define blockDim (::wf::launch_sides<__builtin_offsetof(::wf::Launch, block_dim)>())
#define warpSize (int(::wf::lanes()))
