// The event that says which process is writing.
#pragma once

#include <stdint.h>

#include "text.h"

namespace wf {

// Journals the process as it is now. Reads the environment, so it is for the program's threads.
void describe_process(uint64_t started, Text more_facts);

}  // namespace wf
