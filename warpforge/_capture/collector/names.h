// Kernel names, demangled once each and kept for the life of the process.
#pragma once

#include "text.h"

namespace wf {

// Calls no allocator, so it is safe inside a launch.
Text kernel_name(const char* symbol);

// Sets aside memory for the names to come.
void prepare_names();

// In a forked child.
void abandon_names();

}  // namespace wf
