// Exponentials, logarithms and trigonometry in float: Taylor series on a reduced range, with no
// branch. docs/vortex-kernels.md gives their errors.
#pragma once

#include "arithmetic.h"

namespace wf {

// first + x * (second + x * ...)
template <typename... Rest>
__forceinline__ float series(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return fmaf(series(x, rest...), x, first);
  }
}

// e^r - 1, for r within ln(2) / 2 of 0.
__forceinline__ float small_expm1(float r) {
  float tail = series(r, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
  return fmaf(r * r, tail, r);
}

// e^r * 2^n, in two steps so that subnormal and infinite results come out.
__forceinline__ float scaled_exp(float r, int n) {
  float power = (1 + small_expm1(r)) * __int_as_float(((n >> 1) + 127) << 23);
  return power * __int_as_float((n - (n >> 1) + 127) << 23);
}

// x = 2^exponent * e^rest. For 0, infinity, NaN and negative x, `rest` is the answer.
struct Logarithm {
  float exponent, rest;
};

__forceinline__ Logarithm logarithm(float x) {
  bool tiny = x < FLT_MIN;
  int bits = __float_as_int(x * select(tiny, 0x1p24f, 1.f)) & INT_MAX;
  int exponent = (bits - __float_as_int(float(M_SQRT1_2))) >> 23;
  float near_one = __uint_as_float(bits - (unsigned(exponent) << 23));
  float s = (near_one - 1) / (near_one + 1);
  float rest = fmaf(s * s * s, series(s * s, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9), 2 * s);
  float special = select(x == 0, -INFINITY, select(x > 0, x, NAN));
  return {float(exponent - 24 * tiny), select((x > 0) & (x < INFINITY), rest, special)};
}

// sin(x + turns * pi / 2). NaN where too few bits of x would be left.
__forceinline__ float sine(float x, int turns) {
  float n = rintf(x * float(2 / M_PI));
  float r = fmaf(n, 0x1.ee59dap-50f, fmaf(n, 0x1.777a5cp-25f, fmaf(n, -0x1.921fb6p0f, x)));
  float q = r * r;
  float odd = r * series(q, 1.f, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880);
  float even = series(q, 1.f, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320, -1.f / 3628800);
  unsigned quarter = unsigned(int(n)) + turns;
  unsigned bits = __float_as_uint(select(quarter & 1, even, odd)) ^ (quarter & 2) << 30;
  return select(fabsf(x) <= 0x1p20f, __uint_as_float(bits), NAN);
}

}  // namespace wf

__forceinline__ float expf(float x) {
  float held = fminf(fmaxf(x, -105), 90), n = rintf(held * float(1 / M_LN2));
  float r = fmaf(n, 0x1.05c61p-29f, fmaf(n, -0x1.62e43p-1f, held));
  return wf::select(x != x, x, wf::scaled_exp(r, int(n)));
}

__forceinline__ float exp2f(float x) {
  float held = fminf(fmaxf(x, -152), 130), n = rintf(held);
  return wf::select(x != x, x, wf::scaled_exp((held - n) * float(M_LN2), int(n)));
}

__forceinline__ float logf(float x) {
  auto [exponent, rest] = wf::logarithm(x);
  return fmaf(exponent, float(M_LN2), rest);
}

__forceinline__ float log2f(float x) {
  auto [exponent, rest] = wf::logarithm(x);
  return fmaf(rest, float(1 / M_LN2), exponent);
}

__forceinline__ float log10f(float x) { return logf(x) * 0.43429448190325182765f; }

__forceinline__ float powf(float x, float y) {
  if (__builtin_constant_p(y) && y == 2) return x * x;
  bool whole = rintf(y) == y, odd = whole & (rintf(y / 2) != y / 2);
  auto [exponent, rest] = wf::logarithm(fabsf(x));
  float fraction = rest * float(1 / M_LN2), bits = y * (exponent + fraction);
  float held = fminf(fmaxf(bits, -152), 130), n = rintf(held);
  // The whole bits are taken off before anything is rounded.
  float left = wf::select(held == bits, fmaf(y, fraction, fmaf(y, exponent, -n)), 0.f);
  float size = wf::select(bits != bits, NAN, wf::scaled_exp(left * float(M_LN2), int(n)));
  size = wf::select(fabsf(x) == 1, 1.f, size);
  float power = wf::select(odd, copysignf(size, x), size);
  power = wf::select((x < 0) & (x > -INFINITY) & !whole, NAN, power);
  return wf::select(y == 0, 1.f, power);
}

__forceinline__ float tanhf(float x) {
  float twice = fminf(2 * fabsf(x), 40), n = rintf(twice * float(1 / M_LN2));
  float scale = __int_as_float((int(n) + 127) << 23);
  float grown = fmaf(wf::small_expm1(fmaf(n, float(-M_LN2), twice)), scale, scale - 1);
  return wf::select(x != x, x, copysignf(grown / (grown + 2), x));
}

__forceinline__ float sinf(float x) { return wf::sine(x, 0); }
__forceinline__ float cosf(float x) { return wf::sine(x, 1); }
__forceinline__ float tanf(float x) { return sinf(x) / cosf(x); }
__forceinline__ void sincosf(float x, float* sine, float* cosine) {
  *sine = sinf(x), *cosine = cosf(x);
}

namespace wf {
// Exact, by long division.
template <typename T>
T left_over(T x, T y) {
  T left = fabs(x), divisor = fabs(y), step = divisor;
  if (!(left < INFINITY && divisor > 0)) return NAN;
  if (left < divisor) return x;
  while (2 * step <= left) step *= 2;
  for (; step >= divisor; step /= 2) left -= left >= step ? step : 0;
  return copysign(left, x);
}
}  // namespace wf

__forceinline__ float fmodf(float x, float y) { return wf::left_over(x, y); }
__forceinline__ float fmod(float x, float y) { return fmodf(x, y); }
template <typename A, typename B>
__forceinline__ double fmod(A x, B y) {
  return wf::left_over<double>(x, y);
}

// The plain names take only float, as a double would lose its precision unseen.
#define WF_OTHER_NAMES_(name)                                                          \
  __forceinline__ float __##name##f(float x) { return name##f(x); }                    \
  __forceinline__ float name(float x) { return name##f(x); }                           \
  WF_UNAVAILABLE("there is only " #name "f on Vortex: use float") double name(double); \
  namespace std {                                                                      \
  using ::name;                                                                        \
  }
WF_OTHER_NAMES_(exp)
WF_OTHER_NAMES_(exp2)
WF_OTHER_NAMES_(log)
WF_OTHER_NAMES_(log2)
WF_OTHER_NAMES_(log10)
WF_OTHER_NAMES_(tanh)
WF_OTHER_NAMES_(sin)
WF_OTHER_NAMES_(cos)
WF_OTHER_NAMES_(tan)

__forceinline__ float __powf(float x, float y) { return powf(x, y); }
__forceinline__ float pow(float x, float y) { return powf(x, y); }
WF_UNAVAILABLE("there is only powf on Vortex: use float") double pow(double, double);

namespace std {
using ::fmod, ::pow;
}
