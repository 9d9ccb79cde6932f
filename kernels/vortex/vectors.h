// dim3, and the vector types with the sizes and alignments that HIP gives them.
#pragma once

#include "language.h"

// clang-format off
#define WF_VECTORS_(name, T)                                                              \
  struct name##1 { T x; };                                                                \
  struct name##2 { alignas(2 * sizeof(T)) T x; T y; };                                    \
  struct name##3 { T x, y, z; };                                                          \
  struct name##4 { alignas(4 * sizeof(T)) T x; T y, z, w; };                              \
  constexpr name##1 make_##name##1(T x) { return {x}; }                                   \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                           \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                   \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }           \
  template <> struct wf::Vector<name##2> { using Type = name##2; using Element = T; };    \
  template <> struct wf::Vector<name##3> { using Type = name##3; using Element = T; };    \
  template <> struct wf::Vector<name##4> { using Type = name##4; using Element = T; };
// clang-format on

namespace wf {
template <typename>
struct Vector {};

template <typename V, typename F>
__forceinline__ V each_element(V a, V b, F combine) {
  constexpr auto count = sizeof(V) / sizeof(a.x);
  a.x = combine(a.x, b.x);
  a.y = combine(a.y, b.y);
  if constexpr (count > 2) a.z = combine(a.z, b.z);
  if constexpr (count > 3) a.w = combine(a.w, b.w);
  return a;
}
}  // namespace wf

WF_VECTORS_(char, signed char)
WF_VECTORS_(uchar, unsigned char)
WF_VECTORS_(short, short)
WF_VECTORS_(ushort, unsigned short)
WF_VECTORS_(int, int)
WF_VECTORS_(uint, unsigned)
WF_VECTORS_(long, long)
WF_VECTORS_(ulong, unsigned long)
WF_VECTORS_(longlong, long long)
WF_VECTORS_(ulonglong, unsigned long long)
WF_VECTORS_(float, float)
WF_VECTORS_(double, double)

// HIP has these and CUDA does not. They are templates so that a file's own are preferred.
#define WF_VECTOR_OPERATOR_(op)                                              \
  template <typename V, typename = typename wf::Vector<V>::Type>             \
  __forceinline__ V operator op(V a, V b) {                                  \
    return wf::each_element(a, b, [](auto p, auto q) { return p op q; });    \
  }                                                                          \
  template <typename V>                                                      \
  __forceinline__ V operator op(V a, typename wf::Vector<V>::Element b) {    \
    return wf::each_element(a, a, [b](auto p, auto) { return p op b; });     \
  }                                                                          \
  template <typename V>                                                      \
  __forceinline__ V operator op(typename wf::Vector<V>::Element a, V b) {    \
    return wf::each_element(b, b, [a](auto, auto q) { return a op q; });     \
  }                                                                          \
  template <typename V, typename B, typename = typename wf::Vector<V>::Type> \
  __forceinline__ V& operator op## = (V & a, B b) {                          \
    return a = a op b;                                                       \
  }
WF_VECTOR_OPERATOR_(+)
WF_VECTOR_OPERATOR_(-)
WF_VECTOR_OPERATOR_(*)
WF_VECTOR_OPERATOR_(/)

template <typename V, typename = typename wf::Vector<V>::Type>
__forceinline__ V operator-(V a) {
  return wf::each_element(a, a, [](auto p, auto) { return -p; });
}

struct dim3 {
  uint32_t x, y, z;
  constexpr dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 sides) : x(sides.x), y(sides.y), z(sides.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
