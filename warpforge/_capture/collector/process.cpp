#include "process.h"

#include <stdlib.h>
#include <unistd.h>

#include "journal.h"
#include "masking.h"
#include "system.h"

namespace wf {
namespace {

// The buffers of this file are guarded by the recording's lock.
Text masked_command() {
  static char command[16 * 1024], masked[kMaskGrowth * sizeof command];
  size_t size = read_file("/proc/self/cmdline", command, sizeof command);
  if (size == sizeof command - 1) {  // A word that is cut short may not look like the secret it is.
    while (size && !strchr(" \t\n", command[size - 1])) command[--size] = 0;
  }
  return Text(masked, mask_secrets(command, size, masked));
}

// As it was when the writer started: a program may later set it for its own children.
const char* inherited_traceparent(uint64_t started) {
  static char value[256];
  static uint64_t read_for;
  if (read_for != started) {
    const char* found = getenv("TRACEPARENT");
    format(value, sizeof value, "%s", found ? found : "");
    read_for = started;
  }
  return *value ? value : nullptr;
}

}  // namespace

void describe_process(uint64_t started, Text more_facts) {
  static char facts[8 * 1024], host[256];
  size_t facts_size = more_facts.size < sizeof facts ? more_facts.size : 0;
  if (facts_size) memcpy(facts, more_facts.data, facts_size);
  for (const char* name : kKeptVariables) {
    const char* value = strcmp(name, "TRACEPARENT") ? getenv(name) : inherited_traceparent(started);
    if (value && format(facts + facts_size, sizeof facts - facts_size, "%s=%s", name, value)) {
      facts_size += strlen(facts + facts_size) + 1;
    }
  }
  gethostname(host, sizeof host - 1);
  ProcessEvent event{};
  event.time = started;
  event.pid = getpid();
  event.parent_pid = getppid();
  event.role = Role::kProgram;
  journal::stand(0, event, host, journal::boot_id(), masked_command(), Text(facts, facts_size));
}

}  // namespace wf
