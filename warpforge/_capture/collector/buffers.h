// The buffers that CUPTI writes its records into.
#pragma once

#include <cupti.h>

namespace wf::buffers {

// A new recording begins.
void restart();

// CUPTI has been taken, perhaps again. The counts of progress go on, as the watches compare them.
void forget_held();

// Keeps a few buffers ready, with their pages present, and gives back any surplus.
void replenish();

// Gives back all that CUPTI does not hold.
void release();

// CUPTI's two callbacks. The first runs inside a launch.
void CUPTIAPI on_request(uint8_t** buffer, size_t* size, size_t* most_records);
void CUPTIAPI on_complete(CUcontext context, uint32_t stream, uint8_t* buffer, size_t size,
                          size_t valid);

// Has CUPTI complete what it can, and journals that.
void flush();

// Takes everything, in mid-run. Work that has not finished is journalled with no times.
void flush_past_stall();

// Takes everything that is left. Work that has not finished is counted as lost.
void flush_by_force();

// Whether CUPTI still has a buffer that it took when no more than `flushes` had begun. Each flush
// makes it take new ones, so those hold nothing later.
uint64_t flushes_begun();
bool holds_any_from(uint64_t flushes);

struct Progress {
  uint64_t requests, records;
  int held;
};
Progress progress();

}  // namespace wf::buffers
