#include "windows.h"

#include "calls.h"
#include "contexts.h"
#include "control.h"
#include "correlations.h"
#include "detaching.h"
#include "gpu.h"
#include "journal.h"
#include "libraries.h"
#include "parking.h"
#include "recording.h"
#include "salt/hooks.h"
#include "services.h"
#include "standstill.h"
#include "subscription.h"

namespace wf::windows {

std::atomic<bool> is_paused_by_program, is_held_for_contexts;
SpinLock lock;

namespace {

constexpr uint64_t kControlInterval = kSecond;  // Thousands of ranks may ask one file server.
constexpr uint64_t kSoon = 2 * kMillisecond, kHurryFor = 200 * kMillisecond;
constexpr uint64_t kLaunchPatience = 2 * kSecond;  // For a launch that waits for room in a queue.
constexpr uint64_t kSaltPatience = kSecond;        // What is left is read between windows.
constexpr uint64_t kContextsRest = kSecond;        // More of CUDA's start-up follows a context.
constexpr uint64_t kMostPatienceFactor = 1024;
constexpr uint64_t kLeastHold = 20 * kMillisecond;  // For a capture under way to show itself.
constexpr uint64_t kWorthSaying = 5 * kSecond;

enum Phase {
  kReleased,
  kHeld,  // Callbacks come, and no records.
  kOpen,
  // Records still come, and those of later launches are dropped. Launches that were journalled may
  // yet need theirs, and a graph must not be replayed without them if CUPTI is to be shut down.
  kClosing,
};

std::atomic<Phase> phase;
std::atomic<bool> is_steered;  // What should_let_go() last said, for other threads.
control::Wish wish;
control::Window due;  // The sampled window that is open, or next.
uint64_t window;      // The last to be opened.
uint64_t closed_at, next_reading, answered, retry_at, next_try, stuck_since;
uint64_t patience_factor;
const char* obstacle;
bool all_calls, began_running, are_services_on, has_complained;

SteeringEvent said;
const char* said_reason;

void open_window(uint64_t time) {
  WindowBeginEvent begin{};
  begin.window = ++window;
  begin.time = time;
  journal::stand(window, begin, nvidia.description);
}

void close_window(uint64_t time) {
  journal::retire<WindowBeginEvent>(window, WindowEndEvent{window, closed_at = time});
}

// An empty one shows where a gap began or ended.
void mark_gap() {
  uint64_t time = now();
  open_window(time);
  close_window(time);
}

bool is_paused() { return is_paused_by_program || wish.is_paused; }

// A pause of the program's own is usually short, and keeps hold of CUPTI.
bool should_let_go() { return wish.period || wish.is_paused; }

bool read_wish() {
  bool is_heeded = control::read(wish);
  is_steered = should_let_go();
  next_reading = now() + kControlInterval;
  return is_heeded;
}

bool has_services() { return is_held_for_contexts || contexts::need_cupti() || salt::is_looking; }

// Monitoring alone goes on between windows, unless the program has paused.
bool wants_services(bool observes) { return observes || !(is_paused_by_program || has_services()); }

bool is_window_due() {
  if (!wish.period) {
    due = {};
    return true;
  }
  uint64_t time = read_clock(CLOCK_REALTIME);
  bool was_set_back = due.start > time + 2 * due.period;
  if (time >= due.end || was_set_back) due = control::window_ending_after(wish, time);
  return time >= due.start;
}

void complain(const char* reason, const char* problem, CUptiResult result) {
  char message[300];
  format(message, sizeof message, "GPU work is not recorded for now: %s (%s)", problem,
         describe(result));
  has_complained ? journal::lose(reason, journal::kUnknownCount, message)
                 : journal::lose_aloud(reason, message);
  has_complained = true;
  retry_at = now() + (wish.period ? wish.window : 60 * kSecond);
}

void take_again() {
  if (now() < retry_at) return;
  CUptiResult result = subscription::take(all_calls, true);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    return complain("cupti_conflict", "another profiler has taken CUPTI", result);
  if (result) return complain("gpu_unobserved", "attaching again failed", result);
  phase = kHeld;
  services::use(subscription::handle());
  salt::begin(true);
  recording::precede_exit_handlers();
  sleep_for(kMillisecond);  // For calls that began before there were callbacks.
}

CUptiResult open() {
  correlations::drop_skipped(true);
  CUptiResult result = CUPTI_SUCCESS;
  if (phase == kHeld) {
    // A launch that is under way as records start gets a wrong one.
    if (!parking::stop_all(nullptr) && wish.period) {
      retry_at = now() + parking::release();
      return CUPTI_SUCCESS;
    }
    if ((result = subscription::enable_records())) subscription::disable_records();
    next_try = now() + kLeastHold;
  }
  if (!result) {
    open_window(now());
    phase = kOpen;
    calls::pause(false);
    salt::resume();
  }
  parking::release();
  uint64_t least_end = read_clock(CLOCK_REALTIME) + due.length / 2;  // If attaching was slow.
  if (due.end < least_end) due.end = least_end;
  return result;
}

void close(uint64_t patience) {
  if (has_services()) {
    gpu::expect_delay(gpu::kReplayPatience);
    services::hold_off(gpu::kReplayPatience);
  }
  salt::pause(patience < kSaltPatience ? patience : kSaltPatience, gpu::beat);
  calls::pause(true);
  close_window(now());
  phase = kClosing;
  sleep_for(kMillisecond / 2);  // Most calls that are under way have returned by then.
}

void finish_closing() {
  if (calls::unreturned().work && now() - closed_at < kLaunchPatience) return;
  subscription::disable_records();
  correlations::drop_skipped(false);
  phase = kHeld;
}

void switch_services(bool on, bool cuda_running, uint64_t patience) {
  if (on == are_services_on) return;
  are_services_on = on;
  if (on) return services::begin(subscription::handle(), cuda_running);
  gpu::expect_delay(patience);
  services::suspend(patience);
}

const char* lasting_obstacle() {
  if (has_services()) return "counters, PC sampling, salt and contexts need CUPTI throughout";
  return detaching::lasting_obstacle();
}

// A try can hold the program up, so each that fails is followed by a longer rest.
void try_to_let_go() {
  uint64_t context_time = subscription::newest_context_time(), time = now(), held_up;
  if (context_time ? time - context_time < kContextsRest : !began_running) return;
  // With no sign of ordinary work, the program may be in a capture that began before the window.
  if (time < next_try || !standstill::contexts()) return;
  obstacle = detaching::let_go(held_up);
  if (!obstacle) {
    phase = kReleased;
    correlations::drop_skipped(false);
    patience_factor = 1;
  } else if (held_up && patience_factor < kMostPatienceFactor) {
    patience_factor *= 2;
  }
  next_try = now() + held_up * patience_factor;
}

// A recording that has never been sampled or paused from outside says nothing.
void say(const char* reason) {
  bool is_news = said.time ? said.window_ns != due.length || said.period_ns != due.period ||
                                 said.paused != is_paused() || said_reason != reason
                           : should_let_go();
  if (!is_news) return;
  said.time = now();
  said.window_ns = due.length;
  said.period_ns = due.period;
  said.paused = is_paused();
  journal::stand(0, said, said_reason = reason);
}

uint64_t rest() {
  bool has_more_to_do = phase == kClosing || (phase == kHeld && stuck_since);
  if (has_more_to_do && now() - closed_at < kHurryFor) return kSoon;
  if (!wish.period) return kSecond;
  uint64_t time = read_clock(CLOCK_REALTIME), edge = time < due.start ? due.start : due.end;
  return edge > time ? edge - time : 0;
}

}  // namespace

CUptiResult begin(bool all, bool cuda_running) {
  wish = {}, due = {}, said = {};
  window = answered = retry_at = next_try = stuck_since = 0;
  patience_factor = 1;
  detaching::begin();
  all_calls = all, began_running = cuda_running;
  are_services_on = has_complained = false;
  said_reason = obstacle = nullptr;
  if (!read_wish()) {
    warn(
        "all GPU work is recorded, with no sampling or pause: the trace's journal/control must "
        "belong to the owner of journal/, and nobody else may write to it");
  }
  phase = kHeld;
  bool observes = is_window_due() && !is_paused();
  if (CUptiResult result = observes ? open() : CUPTI_SUCCESS) return result;
  if (phase != kOpen) mark_gap();
  salt::begin(phase != kOpen);
  contexts::suspend(true);
  switch_services(wants_services(observes), cuda_running, 0);
  say(should_let_go() ? lasting_obstacle() : nullptr);
  control::answer(answered = wish.serial);
  return CUPTI_SUCCESS;
}

uint64_t steer(uint64_t patience) {
  Locked locked(lock);
  if (now() >= next_reading) read_wish();
  bool observes = is_window_due() && !is_paused();
  if (phase == kReleased && (observes || is_held_for_contexts)) take_again();
  if (phase == kOpen && !observes) close(patience);
  if (phase == kClosing && !observes && (!should_let_go() || lasting_obstacle())) finish_closing();
  // The time that services take to stop and start is part of the gap.
  switch_services(wants_services(observes), false, patience);
  if (observes && (phase == kHeld || phase == kClosing) && now() >= retry_at) {
    if (CUptiResult result = open()) complain("gpu_unobserved", "resuming failed", result);
  }
  const char* reason = should_let_go() ? lasting_obstacle() : nullptr;
  if (!reason && !observes && should_let_go() && phase != kReleased) {
    try_to_let_go();
    if (!stuck_since) stuck_since = now();
  }
  if (phase == kReleased || !should_let_go()) stuck_since = 0, obstacle = nullptr;
  if (!reason && stuck_since && now() - stuck_since > kWorthSaying) reason = obstacle;
  say(reason);
  if (answered != wish.serial) control::answer(answered = wish.serial);
  return rest();
}

void resume_here() {
  Locked locked(lock, gpu::kReplayPatience);
  is_paused_by_program = false;
  if (locked && !should_let_go()) switch_services(true, true, 0);
}

bool is_between() { return phase != kOpen; }
bool is_resting() { return is_steered && is_between(); }

void end() {
  phase == kOpen ? close_window(now()) : mark_gap();
  phase = kReleased;
}

void forget() {
  is_paused_by_program = is_held_for_contexts = false;
  phase = kReleased;
}

}  // namespace wf::windows
