// Lets go of CUPTI in a program that is still at work. The flusher calls all but the first.
#pragma once

#include <sys/types.h>

#include "system.h"

namespace wf::detaching {

// A recording begins, and there is no flusher yet.
void begin();

// Why CUPTI must be kept for good, or null.
const char* lasting_obstacle();

// Between windows: calls are paused, and records may still be on. Returns why not, if it has not.
// `held_up` is how long the program was kept waiting.
const char* let_go(uint64_t& held_up);

// At the end of a recording, which `stopper` waits for. Callbacks and records are off.
bool may_finalize(pid_t stopper);

}  // namespace wf::detaching
