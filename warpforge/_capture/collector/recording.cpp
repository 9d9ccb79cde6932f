#include "recording.h"

#include <stdlib.h>
#include <unistd.h>

#include "activity.h"
#include "calls.h"
#include "gpu.h"
#include "journal.h"
#include "libraries.h"
#include "libtorch.h"
#include "names.h"
#include "process.h"
#include "python.h"
#include "salt/hooks.h"
#include "salt/losses.h"
#include "services.h"
#include "spans.h"
#include "system.h"
#include "windows.h"

namespace wf::recording {
namespace {

// Raise it with any change to the wf_ functions or the events, here and in _capture/native.py.
constexpr int kAbi = 10;

// How long to wait for a kernel that is still running, when the program exits without waiting.
constexpr uint64_t kExitPatience = 3 * kSecond;

enum State { kIdle, kJoined, kOpen };
std::atomic<State> state;
std::atomic<uint64_t> next_watch;
std::atomic<bool> exit_handler_renewed, is_exiting;

SpinLock lifecycle;  // Guards the changes of state, and all below.
char trace[kPathBytes], stop_marker[kPathBytes], facts[1024];
size_t facts_size;
char* inherited_services;
bool all_calls, fork_handler_set, exited;
uint64_t started;

void say_goodbye(Ending ending, int status) {
  describe_process(started, Text(facts, facts_size));  // A worker may have set its rank since.
  EndEvent event{};
  event.time = now();
  event.status = status;
  event.ending = ending;
  journal::append(event);
}

void finish(Ending ending, int status, uint64_t patience) {
  if (ending == Ending::kExited) is_exiting = true;
  Locked lock(lifecycle);
  // A signal handler that calls exit() may have caught us half-way. That is then an abrupt end.
  if (!lock || journal::is_interrupted()) return;
  if (state == kOpen) {
    if (gpu::is_attached()) libtorch::check_was_reached();
    gpu::detach(patience, ending == Ending::kStopped);
    say_goodbye(ending, status);
    journal::close();
    contexts::remove_all();
    salt::forget_refusals();
  }
  exited |= ending == Ending::kExited;
  state = kIdle;
}

void at_exit(int status, void*) { finish(Ending::kExited, status & 0xFF, kExitPatience); }

void set_exit_handler() {
#ifdef __GLIBC__
  on_exit(at_exit, nullptr);
#else
  atexit([] { finish(Ending::kExited, -1, kExitPatience); });
#endif
}

// The journal stays open, in case the worker does leave through exit() after all.
void before_worker_exit() {
  Locked lock(lifecycle);
  if (state != kOpen) return;
  uint64_t ticket = gpu::ticket(), deadline = now() + kExitPatience;
  while (!gpu::has_arrived(ticket) && now() < deadline) sleep_for(kMillisecond);
  if (gpu::is_attached()) services::end(kExitPatience);
  say_goodbye(Ending::kExited, -1);
}

// The child gets a slot of its own, but only if it ever has something to record.
void in_forked_child() {
  lifecycle.unlock();
  journal::abandon();
  gpu::abandon();
  services::abandon();
  salt::abandon();
  abandon_names();
  spans::forget_thread();
  spans::restart();
  facts_size = 0;
  if (state == kOpen) state = kJoined;
}

bool is_stopped() { return *stop_marker && access(stop_marker, F_OK) == 0; }

// With `lifecycle` held.
void join(const char* path, bool all) {
  if (state != kIdle || exited || !path || !*path || !format(trace, sizeof trace, "%s", path))
    return;
  const char* marker = getenv("WARPFORGE_STOP");
  format(stop_marker, sizeof stop_marker, "%s", marker ? marker : "");
  const char* services = getenv("WARPFORGE_SERVICES");
  free(inherited_services);
  inherited_services = services ? strdup(services) : nullptr;
  all_calls = all;
  facts_size = 0;
  if (!fork_handler_set) pthread_atfork(nullptr, nullptr, in_forked_child);
  fork_handler_set = true;
  state = kJoined;
}

// With `lifecycle` held.
bool open_journal() {
  if (state != kJoined) return state == kOpen;
  started = now();
  spans::restart();
  activity::restart();
  if (is_stopped() || !journal::open(trace)) {
    state = kIdle;
    return false;
  }
  describe_process(started, Text(facts, facts_size));
  if (inherited_services && !contexts::add(0, inherited_services))
    journal::lose_aloud("counters_unavailable", "WARPFORGE_SERVICES cannot be read");
  set_exit_handler();
  python::before_worker_exit(before_worker_exit);
  next_watch = started + kSecond;
  state = kOpen;
  return true;
}

void attach_gpu(bool cuda_running) {
  if (!open_journal()) return;
  describe_process(started, Text(facts, facts_size));
  gpu::attach(all_calls, cuda_running);
  set_exit_handler();
}

void* stop_from_outside(void*) {
  finish(Ending::kStopped, -1, kExitPatience);
  return nullptr;
}

bool watch_is_due() {
  uint64_t due = next_watch.load(std::memory_order_relaxed), time = now();
  return time > due && next_watch.compare_exchange_strong(due, time + kSecond);
}

}  // namespace

void join_from_environment() {
  const char* api = getenv("WARPFORGE_API");
  Locked lock(lifecycle);
  join(getenv("WARPFORGE_TRACE"), api && strcmp(api, "all") == 0);
}

bool ready() {
  if (state == kJoined) {
    Locked lock(lifecycle);
    open_journal();
  }
  // With no GPU there is no thread of ours, so the program's own do the housekeeping.
  if (state == kOpen && !gpu::is_attached() && watch_is_due()) {
    journal::tend(false);
    if (is_stopped()) stop_from_outside(nullptr);
  }
  return state == kOpen;
}

bool is_open() { return state == kOpen; }

void renew_exit_handler() {
  if (!exit_handler_renewed.exchange(true)) set_exit_handler();
}

void precede_exit_handlers() {
  if (!is_exiting) set_exit_handler();
}

// Called by the flusher, which cannot itself wait for the flusher to stop.
void watch_for_stop() {
  if (watch_is_due() && is_stopped()) start_thread("warpforge-stop", stop_from_outside, nullptr);
}

// The driver calls this from cuInit, when CUDA_INJECTION64_PATH names this library.
WF_EXPORT int InitializeInjection() {
  join_from_environment();
  Locked lock(lifecycle);
  attach_gpu(false);
  return 1;
}

// What follows is for _capture/native.py.

WF_EXPORT int wf_abi() { return kAbi; }

// Joins the trace, or finds it already joined. The collector never initialises CUDA: if the program
// has not yet, the driver calls InitializeInjection when it does.
WF_EXPORT int wf_start(const char* path, int all, const char* more_facts, size_t size) {
  Locked lock(lifecycle);
  if (state == kOpen) return 1;
  bool inherited = state == kJoined;  // The driver of a forked child is best left alone.
  join(path, all);
  facts_size = size <= sizeof facts ? size : 0;
  memcpy(facts, more_facts, facts_size);
  if (open_journal() && !inherited && cuda_is_running()) attach_gpu(true);
  return state == kOpen;
}

// The caller has waited for its own work. This wait is for what other threads have launched since.
WF_EXPORT void wf_stop() { finish(Ending::kStopped, -1, kSecond); }

WF_EXPORT void wf_pause(int paused, uint64_t patience) {
  Locked lock(lifecycle);
  if (state == kOpen) paused ? gpu::pause(patience) : gpu::resume();
}

WF_EXPORT uint64_t wf_ticket() { return gpu::ticket(); }
WF_EXPORT int wf_has_arrived(uint64_t ticket) { return gpu::has_arrived(ticket); }

WF_EXPORT uint64_t wf_current_span() { return spans::here(false).span; }

WF_EXPORT uint64_t wf_next_kernel_id() { return activity::next_kernel_id(); }

// Any other event. A `key` of -1 writes it once; another makes it a standing one.
WF_EXPORT void wf_emit(int64_t key, int kind, const char* record, size_t size,
                       const char* const* strings, const size_t* sizes) {
  if (kind <= 0 || kind >= kKinds || size > kLargestEvent || !ready()) return;
  Text texts[kMostTexts];
  for (int text = 0; text < kTextFields[kind].count; ++text)
    texts[text] = Text(strings[text], sizes[text]);
  key < 0 ? journal::append_record(kind, record, size, texts)
          : journal::stand_record(key, kind, record, size, texts);
}

// Events of one kind that has no texts. The lock is taken for each, so no launch waits for all.
WF_EXPORT void wf_emit_many(int kind, const char* records, size_t size, size_t count) {
  if (kind <= 0 || kind >= kKinds || kTextFields[kind].count || size > kLargestEvent || !ready())
    return;
  for (size_t index = 0; index < count; ++index)
    journal::append_record(kind, records + index * size, size, nullptr);
}

WF_EXPORT int wf_observes_gpu() { return gpu::is_attached(); }
WF_EXPORT int wf_skips_gpu() { return gpu::is_attached() && windows::is_between(); }
WF_EXPORT int wf_number_launches(uint64_t first) { return calls::number_launches(first); }

WF_EXPORT int wf_watch_variable(void* variable, int64_t hash, void* context, uint64_t expected) {
  return python::watch_variable(variable, hash, context, expected);
}

// For `warpforge doctor`: the CUPTI that a recording would use, or why there is none.
WF_EXPORT int wf_probe(char* answer, size_t size) {
  Locked lock(lifecycle);
  if (!load_libraries(answer, size)) return 0;
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(nvidia.cuptiGetVersion), &library);
  format(answer, size, "%s, %s", nvidia.description, library.dli_fname ? library.dli_fname : "?");
  return 1;
}

}  // namespace wf::recording
