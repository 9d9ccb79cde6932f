#include "replays.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "system.h"

namespace wf::replays {
namespace {

constexpr int kMostThreads = 64;

std::atomic<pid_t> threads[kMostThreads];
std::atomic<bool> has_too_many, records_are_on, rewritten, spoiled;
std::atomic<uint32_t> last_seen;
std::atomic<uint64_t> blind_since;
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

void on_launch(uint32_t correlation) {
  last_seen.store(correlation, std::memory_order_relaxed);
  if (!is_listed) list_this_thread();
  if (records_are_on) {
    if (!rewritten) rewritten = true;
  } else if (rewritten) {
    spoiled = true;
  }
}

void on_going_blind() { blind_since = now(); }

void on_graph_record(uint32_t correlation, uint64_t start) {
  uint64_t since = blind_since;
  if (!since) return;
  bool is_later = start >= since && static_cast<int32_t>(correlation - last_seen) > 0;
  if (!rewritten || is_later) rewritten = spoiled = true;
}

void on_records(bool are_on) {
  if (are_on) blind_since = 0;
  records_are_on = are_on;
}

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
