// Opens and closes the windows in which GPU work is observed, as the program, the trace's owner and
// the sampling ask. Between them it lets go of CUPTI, where that is safe.
#pragma once

#include <cupti.h>

#include "system.h"

namespace wf::windows {

// Whoever sets one of these then has the flusher steer.
extern std::atomic<bool> is_paused_by_program, is_held_for_contexts;

// Held while steering.
extern SpinLock lock;

// CUPTI has just been taken for a new recording, and there is no flusher yet.
CUptiResult begin(bool all_calls, bool cuda_running);

// For the flusher. Returns how long it may rest. `patience` is for services, which wait for the
// device as they stop.
uint64_t steer(uint64_t patience);

// Ends the program's pause. Services start on the calling thread's device.
void resume_here();

// Whether GPU work that is launched now is left out.
bool is_between();

// Likewise, but not in a short pause of the program's own, after which a backward pass may yet need
// to know its forward operators.
bool is_resting();

void end();

// The recording is over, or was the parent's.
void forget();

}  // namespace wf::windows
