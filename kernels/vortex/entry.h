// What the build's own code uses: the argument struct, kernel_body and the divergence pass.
#pragma once

#include "block.h"

namespace wf {

template <typename... P>
constexpr unsigned parameter_count(void (*)(P...)) {
  return sizeof...(P);
}

// A function and not an alias, whose own name DWARF would give as the type's.
template <unsigned index, typename First, typename... Rest>
auto parameter(void (*)(First, Rest...)) {
  if constexpr (index == 0) {
    static_assert(__is_trivially_copyable(First), "a kernel's parameters must be plain values");
    First* never_read = nullptr;
    return *never_read;
  } else {
    return parameter<index - 1>(static_cast<void (*)(Rest...)>(nullptr));
  }
}

}  // namespace wf

#ifdef __clang__
#define WF_ENTRY extern "C"
#else
#define WF_ENTRY extern "C" __attribute__((externally_visible))
#endif

#ifdef WF_NATIVE_DIVERGENCE
#define WF_UNIFORM __attribute__((annotate("vortex.uniform")))  // The same in every lane.
#else
#define WF_UNIFORM
// The divergence pass makes a function go here instead of overrunning its stack.
WF_ENTRY __attribute__((used, noinline)) void __wf_stack_overflow() { wf::fail(WF_EXIT_STACK); }
#endif
