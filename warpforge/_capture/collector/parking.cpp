#include "parking.h"

#include "gate.h"
#include "replays.h"
#include "system.h"

namespace wf::parking {
namespace {

// Waiting for the first thread holds nobody up.
constexpr uint64_t kFirstPatience = 200 * kMillisecond, kOthersPatience = 20 * kMillisecond;
constexpr uint64_t kCallPatience = 100 * kMillisecond, kJobPatience = 2 * kSecond;
constexpr int kMostRounds = 4;

enum Wanted { kNobody, kReplayers, kEverybody };
std::atomic<Wanted> wanted;
std::atomic<int> parked, parked_replayers;
std::atomic<void (*)()> given_job;
std::atomic<bool> is_job_done;

bool has_gate;
uint64_t held_since;

}  // namespace

bool has_all_replayers() { return parked_replayers >= replays::threads_but(0); }

bool stop_replayers() {
  // Those of the last time may not have left yet.
  if (!wait_until([] { return !parked; }, kOthersPatience)) return false;
  wanted = kReplayers;
  if (!wait_until([] { return parked || has_all_replayers(); }, kFirstPatience)) return false;
  held_since = now();
  return wait_until(has_all_replayers, kOthersPatience);
}

// Whoever waits at the gate is let through, and stops on the way out.
bool stop_all(bool (*is_ready)()) {
  if (wanted == kNobody && !wait_until([] { return !parked; }, kOthersPatience)) return false;
  wanted = kEverybody;
  if (!held_since) held_since = now();
  for (int round = 0; round < kMostRounds; ++round) {
    if (!(has_gate = gate::shut(kCallPatience)) || (is_ready && !is_ready())) return false;
    if (gate::is_unattended()) return true;
    open_gate();
    wait_until(gate::is_unattended, kCallPatience);
  }
  return false;
}

bool run(void (*job)()) {
  if (!parked) return false;
  is_job_done = false;
  given_job = job;
  // The thread may have been leaving an earlier stop, or be in a signal handler that never returns.
  if (!wait_until([] { return !given_job; }, kJobPatience) && given_job.exchange(nullptr))
    return false;
  while (!is_job_done) sleep_for(kMillisecond / 10);
  return true;
}

void open_gate() {
  if (has_gate) gate::open();
  has_gate = false;
}

uint64_t release() {
  wanted = kNobody;
  open_gate();
  uint64_t since = held_since;
  held_since = 0;
  return since ? now() - since : 0;
}

void on_exit() {
  Wanted who = wanted.load(std::memory_order_relaxed);
  if (who == kNobody) return;
  bool is_replayer = replays::is_replayer();
  if (who == kReplayers && !is_replayer) return;
  parked_replayers += is_replayer;
  for (++parked; wanted != kNobody; sleep_for(kMillisecond / 20)) {
    if (void (*job)() = given_job.exchange(nullptr)) job(), is_job_done = true;
  }
  parked_replayers -= is_replayer;
  --parked;
}

void abandon() {
  wanted = kNobody;
  parked = parked_replayers = held_since = 0;
  has_gate = false;
}

}  // namespace wf::parking
