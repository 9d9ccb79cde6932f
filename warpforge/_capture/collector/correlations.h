// The ids that tie a record of device work to the call which made it. These are on the launch path.
#pragma once

#include <stdint.h>

namespace wf::correlations {

// CUPTI has been taken. Ids start afresh, unless it `is_again` in one recording.
void restart(bool is_again);

// CUPTI's 32-bit correlation ids wrap after a few hours of launching. This gives them 64 bits.
uint64_t unwrap(uint32_t correlation);

// The same, for the id in a record of device work: that of the program's call which made it.
uint64_t of_record(uint32_t recorded);

// The same, for a call that is being journalled.
uint64_t of_journalled(uint32_t correlation);

// `ours` is the id of the last call that we made inside the program's `launch`.
void note_alias(uint32_t ours, uint32_t launch);

// A call that starts work is left out.
void skip(uint32_t correlation);

// CUPTI's records cannot start and stop at the same moment as calls do. While this is on, calls
// that a pause leaves out are noted, so that their records can be left out too.
void drop_skipped(bool on);
bool was_skipped(uint32_t correlation);

}  // namespace wf::correlations
