#include "gpu.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "buffers.h"
#include "calls.h"
#include "detaching.h"
#include "devices.h"
#include "hush.h"
#include "journal.h"
#include "libraries.h"
#include "names.h"
#include "parking.h"
#include "recording.h"
#include "replays.h"
#include "salt/hooks.h"
#include "services.h"
#include "subscription.h"
#include "system.h"
#include "watches.h"
#include "windows.h"

namespace wf::gpu {
namespace {

constexpr uint64_t kFlushInterval = 40 * kMillisecond;
constexpr uint64_t kCuptiTimeout = 10 * kSecond;  // For calls that should take milliseconds.
constexpr uint64_t kSamplesPatience = 30 * kSecond, kSteeringPatience = 5 * kSecond;

// Once attached, every call into CUPTI that could block is made by the flusher thread. Other
// threads leave it an order and wait, so that a hung driver never becomes an unbounded wait.
enum Order : int { kNone, kStop, kDetach, kSteer };
SpinLock ordering;
std::atomic<int> order;
std::atomic<pid_t> ordering_thread;
std::atomic<uint64_t> order_patience, flusher_heartbeat;

std::atomic<bool> attached;
std::atomic<bool> off_limits;  // Inherited through a fork, or stuck.
bool may_force;

// Returns whether everything arrived.
bool collect(uint64_t patience) {
  uint64_t last_progress = now(), deadline = last_progress + 10 * patience, records = 0;
  for (;;) {
    buffers::flush();
    buffers::Progress progress = buffers::progress();
    uint64_t time = flusher_heartbeat = now();
    if (!progress.held) return true;
    if (progress.records != records) last_progress = time;
    records = progress.records;
    bool stalled =
        time - last_progress > (calls::device_has_failed() ? 5 * kMillisecond : patience);
    if (stalled || time > deadline) return false;
    sleep_for(kMillisecond);
  }
}

void stop_observing(TheftWatch& watch, bool for_good) {
  // A launch that is being counted needs its callback on the way out.
  uint64_t replay_patience = for_good ? kReplayPatience : order_patience.load();
  expect_delay(replay_patience);
  if (!services::hold_off(replay_patience)) {
    journal::lose("replay_overlap", 1, "the recording ended during a replay that would not");
    services::free_waiters();
  }
  salt::end(order_patience, beat);
  bool is_held = subscription::handle(), device_idle = true;
  if (is_held) {
    // Callbacks go first, so that no launch is journalled whose record will not come.
    replays::on_going_blind();
    subscription::disable_callbacks();
    sleep_for(2 * kMillisecond);
    subscription::disable_records();
    device_idle = collect(order_patience);
    buffers::flush_by_force();
    watch.check(0);
  }
  uint64_t patience = device_idle && !calls::device_has_failed() ? kSamplesPatience : kSecond;
  expect_delay(patience);
  bool services_ended = services::end(patience);
  windows::end();
  if (!for_good || !is_held) return;
  if (services_ended) services::release();
  // Finalizing waits for the device, which may never finish.
  bool finalizes = device_idle && services_ended && detaching::may_finalize(ordering_thread);
  finalizes ? subscription::finalize() : subscription::unsubscribe();
}

void* flusher(void*) {
  calls::Unrecorded ours;
  TheftWatch watch;
  StallWatch stalls(may_force);
  for (uint64_t rest = 0;;) {
    timespec interval{0, static_cast<long>(rest < kFlushInterval ? rest : kFlushInterval)};
    syscall(SYS_futex, &order, FUTEX_WAIT_PRIVATE, kNone, &interval);
    int ordered = order;
    if (ordered == kStop || ordered == kDetach) {
      stop_observing(watch, ordered == kDetach);
      order = kNone;
      return nullptr;
    }
    // It was given up for stuck, and its recording has ended without it.
    if (off_limits && !attached) return nullptr;
    rest = windows::steer(ordered == kSteer ? order_patience.load() : kSteeringPatience);
    beat();
    order.compare_exchange_strong(ordered, kNone);  // A signal handler may have ordered a stop.
    if (subscription::handle()) {
      buffers::flush();
      salt::after_flush();
      stalls.check();
      buffers::replenish();
      watch.check(kSecond);
    }
    journal::tend(true);
    recording::watch_for_stop();
  }
}

void give_order(Order what, uint64_t patience) {
  Locked locked(ordering);
  if (!attached || off_limits) return;
  ordering_thread = syscall(SYS_gettid);
  order_patience = patience;
  uint64_t ordered_at = now();
  order = what;
  syscall(SYS_futex, &order, FUTEX_WAKE_PRIVATE, 1);
  while (order != kNone) {
    uint64_t heartbeat = flusher_heartbeat;  // It may be in a long step of its own.
    if (now() > (heartbeat > ordered_at ? heartbeat : ordered_at) + kCuptiTimeout) {
      off_limits = true;
      return journal::lose_aloud("gpu_unobserved",
                                 "CUPTI has stopped answering, so its last records are missing");
    }
    sleep_for(kMillisecond / 5);
  }
  if (what != kSteer) attached = false;
}

void refuse(const char* reason, const char* problem) {
  char message[900];
  format(message, sizeof message, "GPU work is not recorded: %s", problem);
  journal::lose_aloud(reason, message);
}

}  // namespace

void attach(bool all_calls, bool cuda_running) {
  if (attached || off_limits) return;
  char problem[800];
  if (!load_libraries(problem, sizeof problem)) return refuse("gpu_unobserved", problem);
  const char* force = getenv("WARPFORGE_FORCE_FLUSH");
  may_force = !force || strcmp(force, "0") != 0;
  prepare_names();
  devices::restart();
  calls::pause(true);
  CUptiResult result = subscription::take(all_calls, false);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    return refuse("cupti_conflict",
                  "another profiler, such as torch.profiler or Nsight, already holds CUPTI");
  }
  if (!result) {
    if (cuda_running) devices::survey();
    if (cuda_running) hush::note_shared_memory();
    journal::tend(true);
    profiler::restart();
    result = windows::begin(all_calls, cuda_running);
    if (!result && start_thread("warpforge-flush", flusher, nullptr)) return void(attached = true);
    if (!result) {
      result = CUPTI_ERROR_OUT_OF_MEMORY;
      salt::end(0, beat);
      services::end(kSecond);
      windows::end();
    }
    subscription::disable_records();
    subscription::unsubscribe();
  }
  format(problem, sizeof problem, "%s failed with %s", nvidia.description, describe(result));
  refuse("gpu_unobserved", problem);
}

void expect_delay(uint64_t patience) { flusher_heartbeat = now() + patience; }

void beat() { flusher_heartbeat = now(); }

uint64_t ticket() { return buffers::flushes_begun(); }

bool has_arrived(uint64_t ticket) {
  if (!attached || calls::device_has_failed()) return true;
  if (!buffers::holds_any_from(ticket) && salt::has_arrived(ticket)) return true;
  hurry();
  return false;
}

void hurry() { syscall(SYS_futex, &order, FUTEX_WAKE_PRIVATE, 1); }

void detach(uint64_t patience, bool for_good) {
  give_order(for_good ? kDetach : kStop, patience);
  attached = false;
  windows::forget();
}

void pause(uint64_t patience) {
  if (windows::is_paused_by_program.exchange(true)) return;
  if (!attached) contexts::suspend(true);
  give_order(kSteer, patience);
}

void resume() {
  if (!windows::is_paused_by_program) return;
  if (attached && !off_limits) {
    windows::resume_here();
  } else {
    windows::is_paused_by_program = false;
    contexts::suspend(false);
  }
  give_order(kSteer, kSteeringPatience);
}

void hold_on() {
  if (!windows::is_held_for_contexts.exchange(true)) give_order(kSteer, kSteeringPatience);
}

bool is_attached() { return attached; }

void abandon() {
  if (attached) off_limits = true;
  attached = false;
  windows::forget();
  windows::lock.unlock();
  ordering.unlock();
  replays::abandon();
  parking::abandon();
}

}  // namespace wf::gpu
