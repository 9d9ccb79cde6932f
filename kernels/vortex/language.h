// HIP's keywords and the C library's basic names, for a plain C++ compiler with no library.
#pragma once

#include <float.h>
#include <stddef.h>

#ifdef WF_FINDING_KERNELS
#define __global__ __wf_kernel__
#define __device__ __wf_device__
#define __constant__ __wf_constant__
#define __shared__ __wf_shared__
#else
#ifdef __clang__
#define __global__ __attribute__((internal_linkage))  // GCC has -fwhole-program for this.
#else
#define __global__
#endif
#define __device__
#define __constant__
#define __shared__ thread_local  // All threads of a block have the same thread pointer.
#endif
#define __host__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))

#ifdef __clang__
#define __restrict__  // clang would keep what it points to in a register, even across a barrier.
#define __restrict
#endif

#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];
#define HIP_KERNEL_NAME(...) __VA_ARGS__

// A call that is left after optimisation stops the build, so a file's other kernels still build.
#define WF_UNAVAILABLE(why) __attribute__((error(why)))

// Not the compiler's own choices: bare-metal GCC makes int32_t a long, which no GPU does.
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT64_TYPE__ uint64_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;

namespace std {
using ::int16_t, ::int32_t, ::int64_t, ::int8_t, ::intptr_t, ::ptrdiff_t;
using ::size_t, ::uint16_t, ::uint32_t, ::uint64_t, ::uint8_t, ::uintptr_t;
}  // namespace std

#define INT8_MAX 127
#define INT8_MIN (-128)
#define UINT8_MAX 255
#define INT16_MAX 32767
#define INT16_MIN (-32768)
#define UINT16_MAX 65535
#define INT32_MAX 2147483647
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX 4294967295u
#define INT64_MAX __INT64_MAX__
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX __UINT64_MAX__
#define SIZE_MAX __SIZE_MAX__
#define INT32_C(value) value
#define UINT32_C(value) value##u
#define INT64_C(value) int64_t(value##ll)
#define UINT64_C(value) uint64_t(value##ull)

#define CHAR_BIT 8
#define UCHAR_MAX UINT8_MAX
#define SHRT_MAX INT16_MAX
#define SHRT_MIN INT16_MIN
#define USHRT_MAX UINT16_MAX
#define INT_MAX INT32_MAX
#define INT_MIN INT32_MIN
#define UINT_MAX UINT32_MAX
#define LONG_MAX __LONG_MAX__
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX (~0ul)
#define LLONG_MAX __LONG_LONG_MAX__
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX (~0ull)
