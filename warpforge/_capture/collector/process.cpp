#include "process.h"

#include <stdlib.h>
#include <unistd.h>

#include "journal.h"
#include "system.h"

namespace wf {

void describe_process(uint64_t started, Text more_facts) {
  static char command[16 * 1024], facts[8 * 1024], host[256];  // Guarded by the recording's lock.
  size_t facts_size = more_facts.size < sizeof facts ? more_facts.size : 0;
  if (facts_size) memcpy(facts, more_facts.data, facts_size);
  for (const char* name : kKeptVariables) {
    const char* value = getenv(name);
    if (value && format(facts + facts_size, sizeof facts - facts_size, "%s=%s", name, value)) {
      facts_size += strlen(facts + facts_size) + 1;
    }
  }
  size_t command_size = read_file("/proc/self/cmdline", command, sizeof command);
  gethostname(host, sizeof host - 1);
  ProcessEvent event{};
  event.time = started;
  event.pid = getpid();
  event.parent_pid = getppid();
  event.role = Role::kProgram;
  journal::stand(0, event, host, journal::boot_id(), Text(command, command_size),
                 Text(facts, facts_size));
}

}  // namespace wf
