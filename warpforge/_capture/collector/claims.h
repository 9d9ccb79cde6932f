// How writers share a trace folder with no coordinator. _journal/claims.py speaks the same
// protocol.
#pragma once

#include <stdint.h>

namespace wf {

// Creates the lowest-numbered free subfolder of `folder` below `limit`, and returns its number.
// -1, and errno, on failure.
int claim_number(const char* folder, int limit);

// Reads what `key` was agreed to be.
bool agreed_value(const char* journal, const char* key, int64_t& value);

// Makes `value` the agreed one for `key`, or replaces it by the one that is. True if ours won.
bool propose_value(const char* journal, const char* key, int64_t& value);

}  // namespace wf
