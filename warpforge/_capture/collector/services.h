// What a recording does beyond tracing, as the rest of the collector sees it.
#pragma once

#include "counting.h"

namespace wf::services {

// CUPTI is attached, or is observing again after a pause.
void begin(CUpti_SubscriberHandle subscriber, bool cuda_running);

// CUPTI has been taken again, or with null let go of, while only monitoring runs.
void use(CUpti_SubscriberHandle subscriber);

// No launch is counted from now on. Returns false if one still is, after `patience`.
bool hold_off(uint64_t patience);

// The launch that is being counted, if there is one, will not be heard from again.
void free_waiters();

// Closes every service and journals what they have left. Returns false if one would not close
// yet. It will later, so that is no loss.
bool suspend(uint64_t patience);

// Likewise, when there is no later.
bool end(uint64_t patience);

// After that, when CUPTI is let go of.
void release();

// Whether some service needs the hardware. If none does, all work is "other work".
inline bool are_wanted() {
  return contexts::service.load(std::memory_order_relaxed) != contexts::Service::kNone;
}

// What a thread holds from entering a call until it returns.
enum class Hold : uint8_t { kNothing, kGate, kDevice };
Hold before_launch(const counting::Launch& launch);
Hold before_graph(CUcontext context);
Hold before_copy(CUcontext context);
Hold before_other_work();
void after(Hold hold, bool succeeded);

void on_resource(CUpti_CallbackId id, const CUpti_ResourceData& data);

// In a forked child.
void abandon();

}  // namespace wf::services
