// Masks what looks like a secret in a command line.
#pragma once

#include <stddef.h>

namespace wf {

// One masked byte becomes three.
constexpr size_t kMaskGrowth = 3;

// `command` is `size` bytes of arguments, each followed by a zero, and then one more zero. `out`
// has room for kMaskGrowth times that. Returns the size of the result.
size_t mask_secrets(const char* command, size_t size, char* out);

}  // namespace wf
