// Attaching to CUPTI, keeping its records flowing, and letting go of it. recording.cpp calls these
// one at a time.
#pragma once

#include "system.h"

namespace wf::gpu {

constexpr uint64_t kReplayPatience = 60 * kSecond;  // For a launch that is being counted.

// Starts observing, or says why not. `cuda_running` is false while the driver is still starting.
void attach(bool all_calls, bool cuda_running);

// A ticket stands for all that has been launched so far. Asking whether its records and salt
// have arrived never blocks, and hurries them along. Any thread may call these two.
uint64_t ticket();
bool has_arrived(uint64_t ticket);

// Has the flusher make its next round now.
void hurry();

// Stops observing, after waiting for as long as the device finishes something every `patience`
// nanoseconds. With `for_good`, launches return to full speed; a process that is about to exit need
// not bother.
void detach(uint64_t patience, bool for_good);

// Stops observing until it is resumed, but keeps hold of CUPTI. It may come before attach().
// `patience` is for samplers, which wait for the device as they stop.
void pause(uint64_t patience);
void resume();

// CUPTI is held from now on, even between sampled windows. It may come before attach().
void hold_on();

// For the flusher, in a step that has a limit of its own, which whoever waits for it should allow.
void expect_delay(uint64_t patience);
void beat();

// True between windows too.
bool is_attached();

// In a forked child. CUDA does not survive a fork, so an inherited CUPTI is never touched again.
void abandon();

}  // namespace wf::gpu
