#include "gpu.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <initializer_list>

#include "activity.h"
#include "buffers.h"
#include "calls.h"
#include "devices.h"
#include "journal.h"
#include "libraries.h"
#include "names.h"
#include "recording.h"
#include "system.h"
#include "watches.h"

namespace wf::gpu {
namespace {

constexpr uint64_t kFlushInterval = 40 * kMillisecond;
constexpr uint64_t kCuptiTimeout = 10 * kSecond;  // For calls that should take milliseconds.
constexpr uint32_t kFirstVersionToReattach = 24;  // Before CUDA 12.6, doing so crashes with graphs.

// Once attached, every call into CUPTI that could block is made by the flusher thread. Other
// threads leave it an order and wait, so that a hung driver never becomes an unbounded wait.
enum Order : int { kNone, kStop, kDetach };
std::atomic<int> order;
std::atomic<uint64_t> order_patience, flusher_heartbeat;

std::atomic<bool> attached, finalize_wanted;
bool off_limits;  // Inherited through a fork, or stuck.
CUpti_SubscriberHandle subscriber;
uint64_t window;
bool may_force;

void on_resource(CUpti_CallbackId id) {
  if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED) calls::on_graph_node();
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
    devices::survey();
    recording::renew_exit_handler();
  }
}

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const void* data) {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) return on_resource(id);
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API && domain != CUPTI_CB_DOMAIN_RUNTIME_API) return;
  auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (!finalize_wanted.load(std::memory_order_relaxed)) return calls::on_call(domain, id, call);
  if (call.callbackSite == CUPTI_API_EXIT && finalize_wanted.exchange(false))
    nvidia.cuptiFinalize();
}

uint64_t CUPTIAPI timestamp() { return now(); }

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

// Switching the kinds off still leaves launches slower, until cuptiFinalize. In a busy process that
// is only safe on the way out of a CUDA call, so make one.
void finalize() {
  finalize_wanted = true;
  nvidia.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
                             CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent);
  CUcontext context;
  nvidia.cuCtxGetCurrent(&context);
  if (finalize_wanted.exchange(false)) nvidia.cuptiFinalize();
}

void stop_observing(TheftWatch& watch, bool for_good) {
  // Callbacks go first, so that no launch is journalled whose record will not come.
  nvidia.cuptiEnableAllDomains(0, subscriber);
  sleep_for(2 * kMillisecond);
  for (CUpti_ActivityKind kind : activity::kKinds) nvidia.cuptiActivityDisable(kind);
  bool device_idle = collect(order_patience);
  buffers::flush_by_force();
  watch.check(0);
  journal::retire<WindowBeginEvent>(window, WindowEndEvent{window, now()});
  if (!for_good) return;
  // Finalizing waits for the device, which may never finish.
  if (device_idle && nvidia.cupti_version >= kFirstVersionToReattach) {
    finalize();
  } else {
    nvidia.cuptiUnsubscribe(subscriber);
  }
  buffers::release();
}

void* flusher(void*) {
  prctl(PR_SET_NAME, "warpforge");
  calls::Unrecorded ours;
  TheftWatch watch;
  StallWatch stalls(may_force);
  for (;;) {
    timespec interval{0, kFlushInterval};
    syscall(SYS_futex, &order, FUTEX_WAIT_PRIVATE, kNone, &interval);
    int ordered = order;
    if (ordered == kStop || ordered == kDetach) {
      stop_observing(watch, ordered == kDetach);
      order = kNone;
      return nullptr;
    }
    buffers::flush();
    stalls.check();
    buffers::replenish();
    journal::tend(true);
    watch.check(kSecond);
    recording::watch_for_stop();
  }
}

void give_order(Order what, uint64_t patience) {
  if (!attached || off_limits) return;
  order_patience = patience;
  flusher_heartbeat = now();
  order = what;
  syscall(SYS_futex, &order, FUTEX_WAKE_PRIVATE, 1);
  while (order != kNone) {
    uint64_t heartbeat = flusher_heartbeat;
    if (now() > heartbeat + kCuptiTimeout) {
      off_limits = true;
      return journal::lose_aloud("gpu_unobserved",
                                 "CUPTI has stopped answering, so its last records are missing");
    }
    sleep_for(kMillisecond / 5);
  }
}

CUptiResult start_observing(bool all_calls) {
  // CUPTI keeps the wall clock unless it is given another before any kind is enabled.
  CUptiResult result = nvidia.cuptiActivityRegisterTimestampCallback(timestamp);
  uint8_t zeroed = 1;
  size_t size = sizeof zeroed;
  nvidia.cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &size, &zeroed);
  if (!result)
    result = nvidia.cuptiActivityRegisterCallbacks(buffers::on_request, buffers::on_complete);
  for (CUpti_ActivityKind kind : activity::kKinds) {
    if (!result) result = nvidia.cuptiActivityEnable(kind);
  }
  for (CUpti_CallbackId id :
       {CUPTI_CBID_RESOURCE_CONTEXT_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED}) {
    if (!result) result = nvidia.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, id);
  }
  return result ? result : calls::enable(subscriber, all_calls);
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
  // Subscribing is what keeps a later profiler from silently taking our buffers.
  CUptiResult result = nvidia.cuptiSubscribe(&subscriber, on_callback, nullptr);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    return refuse("cupti_conflict",
                  "another profiler, such as torch.profiler or Nsight, already holds CUPTI");
  }
  if (!result) {
    const char* force = getenv("WARPFORGE_FORCE_FLUSH");
    may_force = !force || strcmp(force, "0") != 0;
    prepare_names();
    devices::restart();
    if (cuda_running) devices::survey();
    calls::restart_correlations();
    buffers::restart();
    buffers::replenish();
    journal::tend(true);
    WindowBeginEvent begin{};
    window = begin.window = 1;
    begin.time = now();
    result = start_observing(all_calls);
    if (!result && !start_thread(flusher, nullptr)) result = CUPTI_ERROR_OUT_OF_MEMORY;
    if (!result) {
      journal::stand(window, begin, nvidia.description);
      attached = true;
      return;
    }
    for (CUpti_ActivityKind kind : activity::kKinds) nvidia.cuptiActivityDisable(kind);
    nvidia.cuptiUnsubscribe(subscriber);
  }
  format(problem, sizeof problem, "%s failed with %s", nvidia.description, describe(result));
  refuse("gpu_unobserved", problem);
}

uint64_t ticket() { return buffers::flushes_begun(); }

bool has_arrived(uint64_t ticket) {
  if (!attached || calls::device_has_failed() || !buffers::holds_any_from(ticket)) return true;
  syscall(SYS_futex, &order, FUTEX_WAKE_PRIVATE, 1);
  return false;
}

void detach(uint64_t patience, bool for_good) {
  give_order(for_good ? kDetach : kStop, patience);
  attached = false;
}

bool is_attached() { return attached; }

void abandon() {
  off_limits |= attached;
  attached = false;
}

}  // namespace wf::gpu
