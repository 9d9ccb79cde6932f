// Stops the program's threads as they leave a CUDA call, which is the one place where CUPTI can be
// changed under them. A thread that is held on its way in would go on with what CUPTI has freed.
// Only one thread at a time gives these orders.
#pragma once

#include <stdint.h>

namespace wf::parking {

// Stops the threads that replay graphs. False if some has not come in time.
bool stop_replayers();
bool has_all_replayers();

// Stops whoever comes, and shuts the gate once no call that starts work is under way and nobody
// waits at it. False if that takes too long. `is_ready` may then wait for more, and veto.
bool stop_all(bool (*is_ready)());

// On a thread that is stopped. False if none takes it up.
bool run(void (*job)());

void open_gate();

// It follows each of the orders to stop, even one that failed. Returns how long they have lasted.
uint64_t release();

// On leaving a CUDA call. After it, nothing of CUPTI's may be touched.
void on_exit();

// In a forked child.
void abandon();

}  // namespace wf::parking
