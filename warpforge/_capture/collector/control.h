// What the trace's owner asks of a live recording, and when its sampled windows are. The file is
// that of _journal/control.py. Only the flusher calls these, once it runs.
#pragma once

#include <stdint.h>

namespace wf::control {

struct Wish {
  uint64_t serial, window, period;  // The last two are 0 if the trace is not sampled.
  bool is_paused;
  uint64_t grows_from;   // On the wall clock; 0 if windows keep their length.
  uint64_t most_period;  // They grow no further; 0 for no limit.
};

// Leaves `wish` as it is if the file is missing, unreadable or not the owner's alone. False if it
// is for that last reason that a wish to sample or pause goes unheeded.
bool read(Wish& wish);

// Tells `warpforge pause` and `resume` that this process has done as they asked.
void answer(uint64_t serial);

// On the wall clock. Each period has one window, at a place that only its number decides. So ranks
// agree without speaking, and no rhythm of the program's can keep in step with the windows.
struct Window {
  uint64_t start, end;
  uint64_t length, period;  // As they are by then.
};
Window window_ending_after(const Wish& wish, uint64_t wall_time);

}  // namespace wf::control
