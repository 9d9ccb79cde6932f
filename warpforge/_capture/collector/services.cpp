#include "services.h"

#include "calls.h"
#include "chooser.h"
#include "cubins.h"
#include "devices.h"
#include "gate.h"
#include "gil.h"
#include "gpu.h"
#include "journal.h"
#include "libraries.h"
#include "monitor.h"
#include "salt/hooks.h"
#include "samples.h"
#include "selection.h"

namespace wf::services {
namespace {

using contexts::Service;

constexpr uint64_t kSamplePatience = 2 * kSecond;

std::atomic<CUpti_SubscriberHandle> subscriber;
std::atomic<bool> is_observing;

// CUPTI then calls back at every launch, even for a module that is older than the recording.
void watch_modules() {
  if (!is_observing || !subscriber) return;
  nvidia.cuptiEnableCallback(contexts::service == Service::kPcSampling, subscriber,
                             CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_PROFILED);
}

// So that sampling need not wait for the next launch.
void start_on_current_device(uint64_t patience) {
  if (!is_observing) return;
  if (contexts::wanted().monitor_interval) devices::use_current();
  stations::cover_current();
  monitor::sample(patience);
}

}  // namespace

void begin(CUpti_SubscriberHandle ours, bool cuda_running) {
  subscriber = ours;
  is_observing = true;
  gate::remove_prop();
  contexts::suspend(false);
  watch_modules();
  cuda_running ? start_on_current_device(0) : monitor::sample(0);
}

void use(CUpti_SubscriberHandle ours) { subscriber = ours; }

bool hold_off(uint64_t patience) { return gate::prop_open(patience); }

void free_waiters() {
  gil::let_go();
  gate::open();
}

bool suspend(uint64_t patience) {
  monitor::stop();
  contexts::suspend(true);
  is_observing = false;
  selection::report_misses();
  return stations::settle(patience);
}

bool end(uint64_t patience) {
  bool is_closed = suspend(patience);
  contexts::report_unmatched(-1);
  if (is_closed) return true;
  journal::lose("dropped_samples", journal::kUnknownCount,
                "the recording ended while the device was at work or a graph was being captured, "
                "so any samples of its last moments are missing");
  return false;
}

void release() { stations::release(); }

Hold before_launch(const counting::Launch& launch) {
  if (gate::is_propped_open()) return before_other_work();
  if (contexts::service != Service::kCounting) {
    stations::cover(launch.call.context);
    return before_other_work();
  }
  return counting::begin(launch) ? Hold::kDevice : before_other_work();
}

Hold before_graph(CUcontext context) {
  if (contexts::service == Service::kCounting) {
    selection::miss(selection::kGraph);
  } else if (!gate::is_propped_open()) {
    stations::cover(context);
  }
  return before_other_work();
}

Hold before_copy(CUcontext context) {
  if (contexts::service == Service::kDeviceCounting && context && !gate::is_propped_open())
    stations::cover(context);
  return before_other_work();
}

Hold before_other_work() {
  gate::enter();
  return Hold::kGate;
}

void after(Hold hold, bool succeeded) {
  if (hold == Hold::kGate) gate::leave();
  if (hold == Hold::kDevice) counting::end(succeeded);
}

void on_resource(CUpti_CallbackId id, const CUpti_ResourceData& data) {
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) stations::forget(data.context);
  if (id == CUPTI_CBID_RESOURCE_MODULE_PROFILED && profiler::load())
    cubins::keep(*static_cast<const CUpti_ModuleResourceData*>(data.resourceDescriptor));
}

void abandon() {
  is_observing = false;
  gate::restart();
  stations::lock.unlock();
  contexts::abandon();
  chooser::abandon();
  selection::abandon();
  samples::abandon();
}

// What follows is for _capture/contexts.py, which calls one at a time.

WF_EXPORT int wf_start_context(int64_t id, const char* description) {
  gpu::hold_on();
  if (!contexts::add(id, description)) return 0;
  salt::review();
  watch_modules();
  start_on_current_device(kSamplePatience);
  return 1;
}

WF_EXPORT void wf_stop_context(int64_t id, uint64_t patience) {
  if (is_observing) monitor::sample(kSamplePatience);
  Service its = contexts::begin_stopping(id);
  // PC samples only come out whole at a stop. If another context samples on, they start again.
  if (is_observing && its != Service::kNone)
    stations::settle(patience, its == Service::kPcSampling);
  contexts::report_unmatched(id);
  contexts::remove(id);
  if (its == Service::kCounting) selection::report_misses();
  watch_modules();
}

// Brings the totals of `samples` up to date.
WF_EXPORT void wf_sample_now() {
  if (!is_observing) return;
  start_on_current_device(kSamplePatience);
  stations::drain();
}

}  // namespace wf::services
