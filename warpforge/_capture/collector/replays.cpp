#include "replays.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "system.h"

namespace wf::replays {
namespace {

constexpr int kMostThreads = 64;

std::atomic<pid_t> threads[kMostThreads];
std::atomic<bool> has_too_many, records_are_on, rewritten, spoiled;
thread_local bool is_listed;

void list_this_thread() {
  auto own = static_cast<pid_t>(syscall(SYS_gettid));
  is_listed = true;
  threads_but(own);  // Which makes room.
  for (std::atomic<pid_t>& each : threads) {
    pid_t none = 0;
    if (each.compare_exchange_strong(none, own)) return;
  }
  has_too_many = true;
}

}  // namespace

void on_launch() {
  if (!is_listed) list_this_thread();
  if (records_are_on) {
    if (!rewritten) rewritten = true;
  } else if (rewritten) {
    spoiled = true;
  }
}

void on_records(bool are_on) { records_are_on = are_on; }
void on_finalized() { rewritten = records_are_on = false; }

void on_callbacks_off() {
  if (rewritten) spoiled = true;
}

bool are_rewritten() { return rewritten; }
bool are_spoiled() { return spoiled; }

int threads_but(pid_t thread) {
  int count = has_too_many ? kMostThreads : 0;
  for (std::atomic<pid_t>& each : threads) {
    pid_t other = each;
    if (!other || other == thread) continue;
    bool lives = syscall(SYS_tgkill, getpid(), other, 0) == 0;
    lives ? void(++count) : void(each.compare_exchange_strong(other, 0));
  }
  return count;
}

bool is_replayer() { return is_listed; }

void abandon() { is_listed = false; }

}  // namespace wf::replays
