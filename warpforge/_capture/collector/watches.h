// Two things that the flusher thread looks out for, by comparing calls with records.
#pragma once

#include <stdint.h>

#include "calls.h"

namespace wf {

// Launches whose records go elsewhere: a tool that never subscribes can take the buffers.
class TheftWatch {
 public:
  void check(uint64_t grace);

 private:
  uint64_t traffic_ = 0, accounted_for_ = 0, since_ = 0;
  bool reported_ = false;
};

// CUPTI completes records in launch order across all streams, so a long kernel on one stream holds
// back whatever finishes on the others, and a crash would take all of that. A forced flush frees
// them, but costs the times of the work that is in flight. So it is used only when the program is
// plainly getting on beside the long kernel, and once for each stall.
class StallWatch {
 public:
  explicit StallWatch(bool may_force) : may_force_(may_force) {}
  void check();

 private:
  bool may_force_, forced_ = false;
  uint64_t records_ = 0, since_ = 0;
  calls::Tally at_start_{};
};

}  // namespace wf
