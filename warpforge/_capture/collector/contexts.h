// The contexts that are running in this process, and what they ask for together.
//
// _capture/services.py describes each in lines of `key=value`, and has refused any that cannot run
// side by side. Context 0 is the one that the process inherits in WARPFORGE_SERVICES.
#pragma once

#include <regex.h>

#include "system.h"
#include "table.h"

namespace wf::contexts {

// These share the chip's counters, so at most one runs at a time.
enum class Service { kNone, kCounting, kPcSampling, kDeviceCounting };

struct Shape {
  const char* name;  // From kernel_name(), so one address stands for one name.
  uint32_t grid[3], block[3], shared_bytes, ordinal;
};

struct NameSeen {
  bool wanted, is_collective;
  int shapes;
};

struct ShapeSeen {
  uint64_t counted;
  char* chosen;  // The chooser's answer; null until it has given one.
};

struct Context {
  Context* next;
  int64_t id;
  Service service;
  uint64_t interval;  // Of PC sampling, as a power of two of cycles. Of device counting, in ns.
  uint64_t monitor_interval;
  char* counters;     // Names, each followed by a comma. A chip may lack those that start with `?`.
  uint64_t launches;  // Of each shape; 0 for all.
  int salt;           // Its level, or 0.
  bool has_launches;
  bool has_chooser, has_filter, counts_collectives, forces_replay, needs_monitor, is_stopping;
  regex_t filter;
  Table<const char*, NameSeen, 512> names;
  Table<Shape, ShapeSeen, 2048> shapes;

  bool has_accepted, has_refused;

  bool matches(const char* name) {
    bool accepts = !has_filter || regexec(&filter, name, 0, nullptr, 0) == 0;
    (accepts ? has_accepted : has_refused) = true;
    return accepts;
  }
};

// Guards the list, and all that is in it.
extern SpinLock lock;
Context* first();

bool add(int64_t id, const char* description);

// It asks for nothing more, but what was sampled for it is still kept. Returns its service.
Service begin_stopping(int64_t id);
// Says so if its filter has turned down every kernel. With -1, of each context.
void report_unmatched(int64_t id);
void remove(int64_t id);
void remove_all();

// Whether any asks for more than monitoring, even while suspended.
bool need_cupti();

// While suspended, nothing is wanted.
void suspend(bool suspended);

struct Wanted {
  Service service;
  uint64_t interval, monitor_interval;
  bool forces_replay;
  bool needs_monitor;  // It was asked for, and is not just the default.
};
Wanted wanted();

// `wanted().service`, for the launch path.
extern std::atomic<Service> service;

// Whether some context that samples PCs keeps those of this function.
bool keeps_samples_of(const char* function);

// Changes when those answers may have. They stand once the last such context is gone.
extern std::atomic<uint32_t> filters_revision;

// What the contexts ask of a kernel's salt, even while they are suspended.
struct SaltWish {
  uint64_t launches;  // As in Context, if `has_launches`.
  int level;          // 0 if none asks.
  bool is_wanted;     // One that has a port is read unless all that ask for salt turn it down.
  bool has_launches, has_filter;
};
SaltWish salt_wish(const char* name);  // From kernel_name(), or null for any.
extern std::atomic<bool> asks_for_salt;

// Changes when those answers may have.
extern std::atomic<uint32_t> salt_revision;

// In a forked child.
void abandon();

}  // namespace wf::contexts
