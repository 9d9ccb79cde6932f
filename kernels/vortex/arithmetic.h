// HIP's integer functions, and the floating-point ones that take an instruction or a few.
#pragma once

#include "language.h"

#define INFINITY (__builtin_inff())
#define NAN (__builtin_nanf(""))
#define HUGE_VALF INFINITY
#define M_E 2.7182818284590452354
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

namespace wf {
template <typename To, typename From>
__forceinline__ To same_bits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// A branch would cost a split and a join.
template <typename T>
__forceinline__ T select(bool first, T a, T b) {
  T mask = -T(first);
  asm("" : "+r"(mask));
  return b ^ ((a ^ b) & mask);
}
}  // namespace wf

__forceinline__ int __float_as_int(float x) { return wf::same_bits<int>(x); }
__forceinline__ unsigned __float_as_uint(float x) { return wf::same_bits<unsigned>(x); }
__forceinline__ float __int_as_float(int x) { return wf::same_bits<float>(x); }
__forceinline__ float __uint_as_float(unsigned x) { return wf::same_bits<float>(x); }
__forceinline__ long long __double_as_longlong(double x) { return wf::same_bits<long long>(x); }
__forceinline__ double __longlong_as_double(long long x) { return wf::same_bits<double>(x); }

namespace wf {
__forceinline__ float select(bool first, float a, float b) {
  return __uint_as_float(select(first, __float_as_uint(a), __float_as_uint(b)));
}
}  // namespace wf

__forceinline__ float fabsf(float x) { return __builtin_fabsf(x); }
__forceinline__ double fabs(double x) { return __builtin_fabs(x); }
__forceinline__ float copysignf(float x, float y) { return __builtin_copysignf(x, y); }
__forceinline__ double copysign(double x, double y) { return __builtin_copysign(x, y); }

// As instructions, since GCC would call a library for some, and others would call themselves.
#define WF_INSTRUCTIONS_(T, f, width)                            \
  __forceinline__ T sqrt##f(T x) {                               \
    asm("fsqrt." width " %0, %1" : "=f"(x) : "f"(x));            \
    return x;                                                    \
  }                                                              \
  __forceinline__ T fmin##f(T x, T y) {                          \
    asm("fmin." width " %0, %1, %2" : "=f"(x) : "f"(x), "f"(y)); \
    return x;                                                    \
  }                                                              \
  __forceinline__ T fmax##f(T x, T y) {                          \
    asm("fmax." width " %0, %1, %2" : "=f"(x) : "f"(x), "f"(y)); \
    return x;                                                    \
  }                                                              \
  __forceinline__ T fma##f(T x, T y, T z) { return __builtin_fma##f(x, y, z); }
#define WF_NO_INSTRUCTIONS_(T, f, why)                                    \
  WF_UNAVAILABLE(why) T sqrt##f(T);                                       \
  WF_UNAVAILABLE(why) T fma##f(T, T, T);                                  \
  __forceinline__ T fmin##f(T x, T y) { return y < x || x != x ? y : x; } \
  __forceinline__ T fmax##f(T x, T y) { return y > x || x != x ? y : x; }

#if __riscv_flen >= 32
WF_INSTRUCTIONS_(float, f, "s")
#else
WF_NO_INSTRUCTIONS_(float, f, "this device has no floating point (the F extension)")
#endif
#if __riscv_flen >= 64
WF_INSTRUCTIONS_(double, , "d")
#else
WF_NO_INSTRUCTIONS_(double, , "this device has no double precision (the D extension): use float")
#endif

#define WF_CLASSES_(T)                                                 \
  __forceinline__ bool isnan(T x) { return x != x; }                   \
  __forceinline__ bool isinf(T x) { return __builtin_isinf(x); }       \
  __forceinline__ bool isfinite(T x) { return __builtin_isfinite(x); } \
  __forceinline__ bool signbit(T x) { return __builtin_signbit(x); }
WF_CLASSES_(float)
WF_CLASSES_(double)

namespace wf {
// Hides a value, so that what made it is not fused with what uses it.
__forceinline__ float rounded(float x) {
#if __riscv_flen >= 32
  asm("" : "+f"(x));
#endif
  return x;
}

// Every float from 2^23 up is whole already.
__forceinline__ float whole(float x, float small) {
  return select(fabsf(x) < 0x1p23f, copysignf(small, x), x);
}
}  // namespace wf

__forceinline__ float rintf(float x) {
  return wf::whole(x, wf::rounded(wf::rounded(fabsf(x)) + 0x1p23f) - 0x1p23f);
}
__forceinline__ float floorf(float x) { return rintf(x) - float(rintf(x) > x); }
__forceinline__ float ceilf(float x) { return -floorf(-x); }
__forceinline__ float truncf(float x) { return copysignf(floorf(fabsf(x)), x); }
__forceinline__ float roundf(float x) {
  return truncf(wf::rounded(x) + copysignf(0x1.fffffep-2f, x));
}
__forceinline__ float nearbyintf(float x) { return rintf(x); }
__forceinline__ float rsqrtf(float x) { return 1.0f / sqrtf(x); }
__forceinline__ float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }
__forceinline__ float __fadd_rn(float x, float y) { return wf::rounded(x) + wf::rounded(y); }
__forceinline__ float __fsub_rn(float x, float y) { return wf::rounded(x) - wf::rounded(y); }
__forceinline__ float __fmul_rn(float x, float y) { return wf::rounded(x * y); }
__forceinline__ float __fdiv_rn(float x, float y) { return x / y; }
__forceinline__ float __fdividef(float x, float y) { return x / y; }
__forceinline__ float __frcp_rn(float x) { return 1.0f / x; }
__forceinline__ float __fsqrt_rn(float x) { return sqrtf(x); }
__forceinline__ float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
__forceinline__ int __float2int_rz(float x) { return int(x); }
__forceinline__ int __float2int_rn(float x) { return int(rintf(x)); }
__forceinline__ int __float2int_rd(float x) { return int(floorf(x)); }
__forceinline__ int __float2int_ru(float x) { return int(ceilf(x)); }
__forceinline__ float __int2float_rn(int x) { return float(x); }

__forceinline__ float fabs(float x) { return fabsf(x); }
__forceinline__ float sqrt(float x) { return sqrtf(x); }
__forceinline__ float rsqrt(float x) { return rsqrtf(x); }
__forceinline__ float floor(float x) { return floorf(x); }
__forceinline__ float ceil(float x) { return ceilf(x); }
__forceinline__ float trunc(float x) { return truncf(x); }
__forceinline__ float round(float x) { return roundf(x); }
__forceinline__ float rint(float x) { return rintf(x); }
__forceinline__ float fmin(float x, float y) { return fminf(x, y); }
__forceinline__ float fmax(float x, float y) { return fmaxf(x, y); }
__forceinline__ float fmin(float x, int y) { return fminf(x, y); }
__forceinline__ float fmax(float x, int y) { return fmaxf(x, y); }
__forceinline__ float copysign(float x, float y) { return copysignf(x, y); }
__forceinline__ float fma(float x, float y, float z) { return fmaf(x, y, z); }

// Any other type is taken as a double. It would otherwise become a float, and lose digits unseen.
#define WF_IN_DOUBLE_(name, result)      \
  template <typename T>                  \
  __forceinline__ double name(T given) { \
    double x = given;                    \
    return result;                       \
  }
WF_IN_DOUBLE_(trunc, fabs(x) < 0x1p52 ? copysign(double(int64_t(x)), x) : x)
WF_IN_DOUBLE_(floor, trunc(x) - (trunc(x) > x))
WF_IN_DOUBLE_(ceil, -floor(-x))
WF_IN_DOUBLE_(round, trunc(x) + copysign(double(fabs(x - trunc(x)) >= 0.5), x))
WF_IN_DOUBLE_(rint, fabs(x - trunc(x)) == 0.5 ? 2 * round(x / 2) : round(x))
WF_IN_DOUBLE_(rsqrt, 1 / sqrt(x))
template <typename A, typename B>
__forceinline__ double fmin(A x, B y) {
  return fmin(double(x), double(y));
}
template <typename A, typename B>
__forceinline__ double fmax(A x, B y) {
  return fmax(double(x), double(y));
}

namespace wf {
template <typename T>
__forceinline__ T least(T a, T b) {
  return select(b < a, b, a);
}
template <typename T>
__forceinline__ T greatest(T a, T b) {
  return select(a < b, b, a);
}
__forceinline__ float least(float a, float b) { return fminf(a, b); }
__forceinline__ float greatest(float a, float b) { return fmaxf(a, b); }
__forceinline__ double least(double a, double b) { return fmin(a, b); }
__forceinline__ double greatest(double a, double b) { return fmax(a, b); }
}  // namespace wf

// Mixed types are converted as they are for a sum.
template <typename A, typename B>
__forceinline__ auto min(A a, B b) -> decltype(a * b) {
  using T = decltype(a * b);
  return wf::least(T(a), T(b));
}
template <typename A, typename B>
__forceinline__ auto max(A a, B b) -> decltype(a * b) {
  using T = decltype(a * b);
  return wf::greatest(T(a), T(b));
}

__forceinline__ int abs(int x) { return __builtin_abs(x); }
__forceinline__ long abs(long x) { return __builtin_labs(x); }
__forceinline__ long long abs(long long x) { return __builtin_llabs(x); }
__forceinline__ float abs(float x) { return fabsf(x); }
__forceinline__ double abs(double x) { return fabs(x); }
__forceinline__ long labs(long x) { return abs(x); }
__forceinline__ long long llabs(long long x) { return abs(x); }

__forceinline__ int __mul24(int x, int y) { return (x << 8 >> 8) * unsigned(y << 8 >> 8); }
__forceinline__ unsigned __umul24(unsigned x, unsigned y) {
  return (x & 0xffffff) * (y & 0xffffff);
}
__forceinline__ int __mulhi(int x, int y) { return int64_t(x) * y >> 32; }
__forceinline__ unsigned __umulhi(unsigned x, unsigned y) { return uint64_t(x) * y >> 32; }

__forceinline__ int __popc(unsigned x) {
  x -= x >> 1 & 0x55555555;
  x = (x & 0x33333333) + (x >> 2 & 0x33333333);
  return ((x + (x >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}
__forceinline__ int __popcll(unsigned long long x) { return __popc(x) + __popc(x >> 32); }
__forceinline__ int __clz(unsigned x) {
  x |= x >> 1, x |= x >> 2, x |= x >> 4, x |= x >> 8, x |= x >> 16;
  return __popc(~x);
}
__forceinline__ int __ffs(unsigned x) { return 32 - __clz(x & -x); }
__forceinline__ unsigned __brev(unsigned x) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  x = (x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f);
  x = (x & 0x00ff00ff) << 8 | (x >> 8 & 0x00ff00ff);
  return x << 16 | x >> 16;
}
