// The types of a kernel's parameters, for the argument struct that the build writes.
#pragma once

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
    return *static_cast<First*>(nullptr);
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
