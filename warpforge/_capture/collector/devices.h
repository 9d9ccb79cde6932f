// The GPUs that this process uses, and their keys in the trace.
#pragma once

#include <stdint.h>

namespace wf::devices {

// A new recording begins: every device needs a key again.
void restart();

// Asks the driver about the visible devices, if that has not been done.
void survey();

// The trace-wide key of the device that CUDA calls `ordinal`. The first use journals the device.
uint32_t key_of(uint32_t ordinal);

}  // namespace wf::devices
