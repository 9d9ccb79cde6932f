// Taking hold of CUPTI, and letting go of it. One thread at a time calls these.
#pragma once

#include <cupti.h>

namespace wf::subscription {

// Asks for callbacks, and for no records yet. `is_again` if this recording has held it before.
CUptiResult take(bool all_calls, bool is_again);

// Null unless it is held.
CUpti_SubscriberHandle handle();

CUptiResult enable_records();
void disable_records();
bool has_records();
void disable_callbacks();

// After that, and before finalizing: a thread that is on its way into a call would go on with what
// CUPTI has freed. False if one has not left our callback in time.
bool await_entries();

// Whether this CUPTI can be shut down and started again.
bool can_finalize();

// Each lets go of it, but only finalizing returns launches to full speed. That must be done on the
// way out of a CUDA call: the first makes one, and the second is for a thread that is there.
void finalize();
void finalize_here();
void unsubscribe();

// When the program last created a context, or 0.
uint64_t newest_context_time();

}  // namespace wf::subscription
