// The callback of Python's garbage collector. One written in Python would be the first code to run
// after a pause, so a Ctrl-C that came during it would be raised there, where exceptions are
// ignored. Only CPython's stable ABI is used.
#include "journal.h"
#include "python.h"
#include "spans.h"
#include "system.h"

namespace wf {
namespace {

// As in _capture/gc_pauses.py: a full collection is recorded however short it is.
constexpr long kFull = 2;
constexpr uint64_t kShortest = kMillisecond / 2;

struct {
  int (*compare)(void*, const char*);
  void* (*item)(void*, const char*);
  long (*to_integer)(void*);
  void* (*build)(const char*, ...);
} api;

uint64_t began;  // One collection runs at a time.

long number(void* info, const char* name) {
  void* value = api.item(info, name);
  return value ? api.to_integer(value) : 0;
}

// With no journal open, as in a forked child, this writes nothing and opens none.
void record(void* info, uint64_t duration) {
  long generation = number(info, "generation");
  if (generation != kFull && duration < kShortest) return;
  char attributes[96];
  format(attributes, sizeof attributes, "{\"generation\": %ld, \"collected\": %ld}", generation,
         number(info, "collected"));
  spans::Place place = spans::here(false);
  LogEvent event{};
  event.time = began;
  event.duration = duration ? duration : 1;
  event.span = place.span;
  event.thread = place.thread;
  event.source = Source::kGc;
  event.level = Level::kInfo;
  journal::append(event, "garbage collection", static_cast<const char*>(attributes));
}

void* callback(void*, void* const* arguments, ptrdiff_t count) {
  if (count == 2 && api.compare(arguments[0], "start") == 0) {
    began = now();
  } else if (count == 2 && began) {
    record(arguments[1], now() - began);
    began = 0;
  }
  return api.build("");
}

}  // namespace

// Returns a function for `gc.callbacks`, or null. Called with the GIL.
WF_EXPORT void* wf_gc_callback() {
  constexpr int kFastCall = 0x80;
  static python::Method method{"warpforge_gc_callback", reinterpret_cast<void*>(callback),
                               kFastCall, nullptr};
  if (!find_symbol(RTLD_DEFAULT, "PyUnicode_CompareWithASCIIString", api.compare) ||
      !find_symbol(RTLD_DEFAULT, "PyDict_GetItemString", api.item) ||
      !find_symbol(RTLD_DEFAULT, "PyLong_AsLong", api.to_integer) ||
      !find_symbol(RTLD_DEFAULT, "Py_BuildValue", api.build)) {
    return nullptr;
  }
  began = 0;
  return python::new_function(method);
}

}  // namespace wf
