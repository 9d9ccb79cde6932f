// Fences, atomics, and the four functions that a compiler may call without being asked.
#pragma once

#include "arithmetic.h"

__forceinline__ void __threadfence() { asm volatile("fence" ::: "memory"); }
__forceinline__ void __threadfence_block() { __threadfence(); }
__forceinline__ void __threadfence_system() { __threadfence(); }

template <typename T>
__forceinline__ T __ldg(const T* at) {
  return *at;
}

#ifdef __riscv_atomic
#define WF_ATOMIC_(name, T, instruction)                                           \
  __forceinline__ T name(T* at, T value) {                                         \
    asm volatile(instruction " %0, %2, %1" : "=r"(value), "+A"(*at) : "r"(value)); \
    return value;                                                                  \
  }
#define WF_ATOMICS_(T, width, sign)                     \
  WF_ATOMIC_(atomicAdd, T, "amoadd." width)             \
  WF_ATOMIC_(atomicExch, T, "amoswap." width)           \
  WF_ATOMIC_(atomicAnd, T, "amoand." width)             \
  WF_ATOMIC_(atomicOr, T, "amoor." width)               \
  WF_ATOMIC_(atomicXor, T, "amoxor." width)             \
  WF_ATOMIC_(atomicMin, T, "amomin" sign "." width)     \
  WF_ATOMIC_(atomicMax, T, "amomax" sign "." width)     \
  __forceinline__ T atomicSub(T* at, T value) {         \
    return atomicAdd(at, static_cast<T>(0ull - value)); \
  }
WF_ATOMICS_(int, "w", "")
WF_ATOMICS_(unsigned, "w", "u")
#if __riscv_xlen == 64
WF_ATOMICS_(long long, "d", "")
WF_ATOMICS_(unsigned long, "d", "u")
WF_ATOMICS_(unsigned long long, "d", "u")
#endif

__forceinline__ float atomicExch(float* at, float value) {
  int old;
  asm volatile("amoswap.w %0, %2, %1" : "=r"(old), "+A"(*at) : "r"(__float_as_int(value)));
  return __int_as_float(old);
}

// Takes the sum out, adds to it and puts it back, then does the same with whatever others left
// there meanwhile. So there is no old value to return.
__forceinline__ void atomicAdd(float* at, float value) {
  do value = atomicExch(at, atomicExch(at, 0.0f) + value);
  while (value != 0.0f);
}
#define WF_WHY_NO_CAS_ "a core's threads share one reservation, so Vortex cannot compare and swap"
#else
#define WF_WHY_NO_CAS_ "this device has no atomics: Vortex must be built with the A extension"
#endif

#define WF_NO_ATOMIC_(name)              \
  template <typename T, typename... Any> \
  WF_UNAVAILABLE(WF_WHY_NO_CAS_)         \
  T name(T*, Any...);
WF_NO_ATOMIC_(atomicCAS)
WF_NO_ATOMIC_(atomicInc)
WF_NO_ATOMIC_(atomicDec)
#ifndef __riscv_atomic
WF_NO_ATOMIC_(atomicAdd)
WF_NO_ATOMIC_(atomicSub)
WF_NO_ATOMIC_(atomicExch)
WF_NO_ATOMIC_(atomicAnd)
WF_NO_ATOMIC_(atomicOr)
WF_NO_ATOMIC_(atomicXor)
WF_NO_ATOMIC_(atomicMin)
WF_NO_ATOMIC_(atomicMax)
#endif

// They are compiled with the kernel so that they get its split and join. The linker drops the
// unused.
#ifdef __clang__
#define WF_LIBRARY_ extern "C" __attribute__((used, no_builtin))
#else
#define WF_LIBRARY_ extern "C" __attribute__((used, externally_visible))
#endif

// A virtual destructor names these, though there is no `new` whose memory they could be given.
void operator delete(void*) noexcept {}
void operator delete(void*, size_t) noexcept {}

#ifdef __clang__  // It puts this in an abstract class's table, and GCC leaves it out.
extern "C" void __cxa_pure_virtual() { __builtin_trap(); }
#endif

namespace wf {
typedef uint32_t __attribute__((may_alias)) AnyWord;
}

WF_LIBRARY_ void* memcpy(void* to, const void* from, size_t size) noexcept {
  auto out = static_cast<char*>(to), end = out + size;
  auto in = static_cast<const char*>(from);
  if ((uintptr_t(to) | uintptr_t(from) | size) % 4)
    while (out != end) *out++ = *in++;
  for (; out != end; out += 4, in += 4) *(wf::AnyWord*)out = *(const wf::AnyWord*)in;
  return to;
}

WF_LIBRARY_ void* memset(void* to, int byte, size_t size) noexcept {
  auto out = static_cast<char*>(to), end = out + size;
  if ((uintptr_t(to) | size) % 4)
    while (out != end) *out++ = byte;
  for (; out != end; out += 4) *(wf::AnyWord*)out = uint8_t(byte) * 0x01010101u;
  return to;
}

WF_LIBRARY_ void* memmove(void* to, const void* from, size_t size) noexcept {
  bool backwards = uintptr_t(to) > uintptr_t(from);
  size_t at = backwards * (size - 1), step = 1 - 2 * backwards;
  for (; size; --size, at += step) static_cast<char*>(to)[at] = static_cast<const char*>(from)[at];
  return to;
}

WF_LIBRARY_ int memcmp(const void* a, const void* b, size_t size) noexcept {
  int difference = 0;
  for (size_t at = 0; at != size && !difference; ++at)
    difference = static_cast<const uint8_t*>(a)[at] - static_cast<const uint8_t*>(b)[at];
  return difference;
}
