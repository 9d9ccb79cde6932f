// Keeps the program's other threads off the device while one launch is counted. Between passes
// CUPTI puts device memory back as it was, which would undo whatever they had written.
#pragma once

#include <stdint.h>

namespace wf::gate {

// A new recording begins.
void restart();

// Around a call that starts device work. Waits while the gate is shut.
void enter();
void leave();

// Waits for the calls that have entered to leave. If that fails, the gate is open again.
bool shut(uint64_t patience);
void open();

// Whether no thread is waiting at it.
bool is_unattended();

// While it is propped open, shut() fails. Returns whether it is open, after waiting for that.
bool prop_open(uint64_t patience);
void remove_prop();
bool is_propped_open();

// While any stream is being captured into a graph, waiting for the device spoils that graph.
void on_capture(bool begun);
bool is_capturing();

// For the thread that holds the stations' lock. If the first returns true, no capture is under way,
// and one that would begin waits for the second.
bool defer_captures();
void allow_captures();

}  // namespace wf::gate
