// How a test shapes the libvortex TEST DOUBLE: variables named VORTEX_DOUBLE_*.
#pragma once

#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

namespace vortex_double {

using u32 = uint32_t;
using u64 = uint64_t;
using i32 = int32_t;
using i64 = int64_t;

constexpr unsigned kMostLanes = 32, kMostWarps = 32;

inline const char* text_setting(const char* name) {
  char variable[64];
  snprintf(variable, sizeof variable, "VORTEX_DOUBLE_%s", name);
  const char* value = getenv(variable);
  return value ? value : "";
}

inline u64 number_setting(const char* name, u64 otherwise) {
  const char* value = text_setting(name);
  return *value ? strtoull(value, nullptr, 0) : otherwise;
}

// As SimX does, it says why on standard output, and takes the whole process with it.
[[noreturn]] __attribute__((format(printf, 1, 2))) inline void die(const char* format, ...) {
  va_list values;
  va_start(values, format);
  vprintf(format, values);
  va_end(values);
  puts("");
  fflush(stdout);
  abort();
}

[[noreturn]] inline void hang() {
  for (;;) pause();
}

struct Shape {
  unsigned cores = number_setting("CORES", 1);
  unsigned warps = number_setting("WARPS", 4);
  unsigned lanes = number_setting("THREADS", 4);
  bool wide = number_setting("XLEN", 32) == 64;
  bool is_2_2 = !strcmp(text_setting("VERSION"), "2.2");
  u64 shared_bytes = number_setting("SHARED_BYTES", 1 << 14);
  // SimX's local memory repeats after as many bytes as it should have words.
  u64 distinct_shared_bytes =
      number_setting("DISTINCT_SHARED_BYTES", shared_bytes / (wide ? 8 : 4));
  u64 memory_bytes = number_setting("MEMORY_BYTES", u64{wide ? 8u : 4u} << 30);
  u64 seed = number_setting("SEED", 1);

  u64 shared_base() const { return wide ? 0x1FFFF0000 : 0xFFFF0000; }
  unsigned barriers() const { return warps > 1 ? warps / 2 : 1; }
};

// Whether `function` is to FAIL, HANG or ABORT: at every call if that variable lists it, or at one
// call if the folder ONCE has a file of that name. The file outlives a process that is replaced.
inline bool is_due(const char* mishap, const char* function) {
  char wanted[64], listed[1024], path[4096];
  snprintf(wanted, sizeof wanted, ",%s,", function);
  snprintf(listed, sizeof listed, ",%s,", text_setting(mishap));
  if (strstr(listed, wanted)) return true;
  const char* folder = text_setting("ONCE");
  snprintf(path, sizeof path, "%s/%s.%s", folder, function, mishap);
  return *folder && unlink(path) == 0;
}

// Every exported function begins here. Returns whether the call is to fail.
inline bool refused(const char* function, u64 first = 0, u64 second = 0) {
  if (const char* path = text_setting("LOG"); *path) {
    int log = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    dprintf(log, "%d %s %lu %lu\n", getpid(), function, first, second);
    close(log);
  }
  if (is_due("ABORT", function)) die("the test double was told to abort in %s", function);
  if (is_due("HANG", function)) hang();
  return is_due("FAIL", function);
}

}  // namespace vortex_double
