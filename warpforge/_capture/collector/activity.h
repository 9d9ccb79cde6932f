// Turns CUPTI's activity records into journal events.
#pragma once

#include <cupti.h>

namespace wf::activity {

constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                         CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2,
                                         CUPTI_ACTIVITY_KIND_MEMSET};

// A new recording begins: ids count from 1 again.
void restart();

// Whether the record has times that a finished piece of work could have.
bool is_finished(const CUpti_Activity& record);

void write(const CUpti_Activity& record);

// The id for a kernel that Python journals itself.
uint64_t next_kernel_id();

}  // namespace wf::activity
