// Runs kernels on the CPU. Include this first, and put WF_SHIM_ENTRY(kernel) last, or for 3-D
// launches a WF_SHIM_EXPORT(kernel) for each kernel.
//
// Blocks run one by one, and each thread is a fiber. The shim is as unhelpful as a GPU may be: a
// warp runs alone up to its next barrier, shared memory starts as NaN, and an asynchronous copy
// lands only when it is awaited. At a fence, other warps may overtake it. The shim includes no C++
// library, which would triple the compile time.
#pragma once

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#define WF_CPU_SHIM
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
// No macro can serve `extern __shared__` too, so shim.py rewrites that.
#define __shared__ static __attribute__((section("wf_shared")))
#define fmaf __builtin_fmaf
#define __popcll __builtin_popcountll

inline struct WfAxes {
  unsigned x, y, z;
} threadIdx, blockIdx, blockDim, gridDim;

// The linker's bounds of all static shared memory, or null if there is none.
extern "C" __attribute__((weak, visibility("hidden"))) char __start_wf_shared[], __stop_wf_shared[];

#include "portable.h"

namespace wf::shim {

constexpr u32 kMostThreads = 1024, kMostCopies = 64, kUnits = 4;
constexpr u32 kStackBytes = 1 << 16, kSharedBytes = 1 << 18;

enum State { kReady, kAtSite, kAtExchange, kAtFence, kAtBarrier, kDone };

struct Copy {
  float* to;
  const float* from;  // Null for zeros.
  u32 bytes, group;
};

struct Thread {
  jmp_buf resume;
  WfAxes index;
  State state;
  Lanes group;  // The lanes that it exchanges with.
  u64 offered;
  Copy copies[kMostCopies];  // A ring.
  u32 started, landed, commits;
};

inline Thread threads[kMostThreads];
inline u64 exchanged[WF_WARP];
alignas(128) inline unsigned char shared[kSharedBytes];
inline jmp_buf scheduler;
inline void (*body)();
inline const u64* arguments;
inline const char* fault;

inline u32 running;  // The thread's number in its block.
inline u32 dice;
inline bool fenced;  // Whether a thread has ever come to a fence.

inline Thread& self() { return threads[running]; }

// swapcontext would make a system call each time.
__attribute__((noinline)) inline void jump(jmp_buf from, jmp_buf to) {
  if (!_setjmp(from)) _longjmp(to, 1);
}

inline void pause(State state) {
  self().state = state;
  jump(self().resume, scheduler);
}

inline void fail(const char* reason) {
  fault = reason;
  pause(kDone);
}

// Returns what each lane of the group offered.
inline const u64* exchange(Lanes group, u64 value) {
  self().group = group;
  self().offered = value;
  pause(kAtExchange);
  return exchanged;
}

template <typename Test>
Lanes lanes_where(Test test) {
  Lanes lanes = 0;
  for (u32 lane = 0; lane < WF_WARP; ++lane) lanes |= Lanes{test(lane)} << lane;
  return lanes;
}

__attribute__((noinline)) inline Lanes lanes_in(const Thread* warp, State state) {
  return lanes_where([&](u32 lane) { return warp[lane].state == state; });
}

// The lanes that go on together: an exchange that all have reached, or else those at the earliest
// site in the source, so that lanes which took a branch catch up with those that skipped it.
inline Lanes next_group(Thread* warp) {
  Lanes waiting = lanes_in(warp, kAtExchange), done = lanes_in(warp, kDone);
  u64 line = ~0ull;
  for (Thread* at = warp; at < warp + WF_WARP; ++at) {
    if (at->state == kAtExchange && !(at->group & ~waiting & ~done)) return at->group & waiting;
    if (at->state == kAtSite && at->offered < line) line = at->offered;
  }
  bool coming = waiting && lanes_in(warp, kAtFence);
  if (waiting && line == ~0ull && !coming)
    fault = "a shuffle or ballot waits for a lane that never comes";
  return lanes_where([&](u32 i) { return warp[i].state == kAtSite && warp[i].offered == line; });
}

// Resumes the lanes that are in this state, and runs until the warp can go no further.
inline void run_warp(u32 first, State state) {
  Thread* warp = threads + first;
  Lanes group = lanes_in(warp, state);
  for (; group && !fault; group = next_group(warp)) {
    for (u32 lane = 0; lane < WF_WARP; ++lane) exchanged[lane] = warp[lane].offered;
    for (u32 lane = 0; lane < WF_WARP; ++lane) {
      if (!(group >> lane & 1)) continue;
      running = first + lane;
      threadIdx = self().index;
      self().group = group;
      jump(scheduler, self().resume);
    }
  }
}

inline bool any_thread(u32 size, State state) {
  for (u32 i = 0; i < size; ++i)
    if (threads[i].state == state) return true;
  return false;
}

// Warps leave fences in an order that looks random, and is the same at each launch.
inline void run_block(u32 size) {
  for (u32 i = 0; i < kMostThreads; ++i) threads[i].state = i < size ? kReady : kDone;
  for (State state = kReady; !fault && any_thread(size, state); state = kAtBarrier) {
    for (u32 first = 0; first < size; first += WF_WARP) run_warp(first, state);
    while (fenced && !fault && any_thread(size, kAtFence)) {
      dice = dice * 1664525 + 1013904223;
      run_warp((dice >> 16) % size / WF_WARP * WF_WARP, kAtFence);
    }
  }
}

// One fiber serves the same thread of every block.
inline void fiber() {
  for (;;) {
    pause(kDone);
    self().started = self().landed = self().commits = 0;
    body();
  }
}

__attribute__((noinline)) inline void start_fiber(char* stack) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = kStackBytes;
  context.uc_link = nullptr;
  makecontext(&context, fiber, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Returns what went wrong, or null.
inline const char* run_grid(WfAxes grid, WfAxes block, u32 shared_bytes) {
  constexpr u32 kGuardBytes = 1024;
  const u64 area = u64{block.x} * block.y, size = area > kMostThreads ? area : area * block.z;
  if (!size || size > kMostThreads) return "a block has from 1 to 1,024 threads";
  if (shared_bytes > kSharedBytes - kGuardBytes) return "a block asks for too much shared memory";
  char* stacks = static_cast<char*>(malloc(size * kStackBytes));
  if (!stacks) return "there is no memory for the threads' stacks";
  fault = nullptr;
  dice = 0;
  gridDim = grid;
  blockDim = block;
  for (running = 0; running < size; ++running) {
    self().index = {running % block.x, running / block.x % block.y, u32(running / area)};
    start_fiber(stacks + running * kStackBytes);
  }
  for (u64 at = 0; at < u64{grid.x} * grid.y * grid.z && !fault; ++at) {
    blockIdx = {u32(at % grid.x), u32(at / grid.x % grid.y), u32(at / grid.x / grid.y)};
    memset(shared, 0xff, shared_bytes + kGuardBytes);
    if (u64 bytes = u64(__stop_wf_shared) - u64(__start_wf_shared))
      memset(__start_wf_shared, 0xff, bytes);
    run_block(size);
    for (u32 i = 0; i < kGuardBytes; ++i)
      if (shared[shared_bytes + i] != 0xff) fault = "a block wrote past its shared memory";
  }
  free(stacks);
  return fault;
}

// Each argument comes as 64 bits. A float's are the lower 32.
template <typename Parameter>
Parameter argument(u64 word) {
  return (Parameter)word;
}

template <>
inline float argument<float>(u64 word) {
  return __builtin_bit_cast(float, u32(word));
}

template <typename... Parameters>
void call(void (*kernel)(Parameters...)) {
  struct InOrder {  // Braces, unlike a call, evaluate from left to right.
    InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  const u64* next = arguments;
  InOrder{kernel, argument<Parameters>(*next++)...};
}

template <typename... Parameters>
constexpr u32 arity(void (*)(Parameters...)) {
  return sizeof...(Parameters);
}

inline const char* launch(void (*kernel)(), u32 parameters, WfAxes grid, WfAxes block,
                          u32 shared_bytes, const u64* words, u32 count) {
  if (count != parameters) return "it takes another number of arguments";
  arguments = words;
  body = kernel;
  return run_grid(grid, block, shared_bytes);
}

}  // namespace wf::shim

#define WF_SHIM_LAUNCH_(kernel, ...) \
  wf::shim::launch([] { wf::shim::call(kernel); }, wf::shim::arity(kernel), __VA_ARGS__)

#define WF_SHIM_ENTRY(kernel)                                                                    \
  extern "C" __attribute__((visibility("default"))) const char* wf_shim_launch(                  \
      wf::u32 blocks, wf::u32 threads, wf::u32 shared_bytes, const wf::u64* words,               \
      wf::u32 count) {                                                                           \
    return WF_SHIM_LAUNCH_(kernel, {blocks, 1, 1}, {threads, 1, 1}, shared_bytes, words, count); \
  }

#define WF_SHIM_EXPORT(kernel)                                                             \
  extern "C" __attribute__((visibility("default"))) const char* wf_shim_launch_##kernel(   \
      const WfAxes* grid, const WfAxes* block, wf::u32 shared_bytes, const wf::u64* words, \
      wf::u32 count) {                                                                     \
    return WF_SHIM_LAUNCH_(kernel, *grid, *block, shared_bytes, words, count);             \
  }

inline void __syncthreads() { wf::shim::pause(wf::shim::kAtBarrier); }

// Memory is always in order here, so a fence is only a place where other warps get a turn.
inline void __threadfence() {
  wf::shim::fenced = true;
  wf::shim::pause(wf::shim::kAtFence);
}

inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }

// Fibers change only where they pause, so these are atomic as they stand.
template <typename T>
T atomicExch(T* at, T value) {
  T old = *at;
  *at = value;
  return old;
}

template <typename T>
T atomicAdd(T* at, T value) {
  return atomicExch(at, *at + value);
}

template <typename T>
T atomicCAS(T* at, T expected, T value) {
  return atomicExch(at, *at == expected ? value : *at);
}

// What portable.h and <warpforge/chip.h> define for each vendor.
namespace wf {

inline float* shared_memory() { return reinterpret_cast<float*>(shim::shared); }

template <int N>
void copy_async(float* to, const float* from, bool valid) {
  shim::Thread& self = shim::self();
  if ((u64(to) | u64(from)) % (4 * N)) shim::fail("a copy is not aligned to its size");
  if (self.started - self.landed == shim::kMostCopies) shim::fail("too many copies are in flight");
  self.copies[self.started++ % shim::kMostCopies] = {to, valid ? from : nullptr, 4 * N,
                                                     self.commits};
  memset(to, 0xff, 4 * N);  // What was there may go at any time from now.
}

#if !WF_AS_AMD
inline void commit_copies() { ++shim::self().commits; }
#endif

template <int Pending>
void await_copies() {
  for (shim::Thread& self = shim::self(); self.landed != self.started; ++self.landed) {
    const shim::Copy& copy = self.copies[self.landed % shim::kMostCopies];
    if (copy.group + Pending >= self.commits) break;
    copy.from ? memcpy(copy.to, copy.from, copy.bytes) : memset(copy.to, 0, copy.bytes);
  }
}

inline float shuffle_xor(float value, int lanes) {
  const u64* all = shim::exchange(~0ull >> (64 - WF_WARP), __builtin_bit_cast(u32, value));
  return __builtin_bit_cast(float, u32(all[(shim::running ^ lanes) % WF_WARP]));
}

inline u32 own_lane() { return shim::running % WF_WARP; }

inline Lanes active_lanes(u32 line) {
  shim::self().offered = line;
  shim::pause(shim::kAtSite);
  return shim::self().group;
}

inline Lanes ballot(Lanes active, bool vote) {
  const u64* all = shim::exchange(active, vote);
  return shim::self().group & shim::lanes_where([&](u32 lane) { return all[lane] != 0; });
}

inline Lanes lanes_with(Lanes active, u64 value) {
  const u64* all = shim::exchange(active, value);
  return shim::self().group & shim::lanes_where([&](u32 lane) { return all[lane] == value; });
}

// Only a block's first thread is recorded, so the others are spared the call.
inline u64 device_time() {
  timespec now = {};
  if (shim::running == 0) clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

inline u32 cycles() { return device_time(); }
inline u32 compute_unit() { return blockIdx.x % shim::kUnits; }
inline void await_value(float) {}

}  // namespace wf
