#include "subscription.h"

#include <initializer_list>

#include "activity.h"
#include "buffers.h"
#include "calls.h"
#include "devices.h"
#include "journal.h"
#include "libraries.h"
#include "recording.h"
#include "replays.h"
#include "salt/hooks.h"
#include "services.h"
#include "standstill.h"
#include "system.h"

namespace wf::subscription {
namespace {

constexpr uint32_t kFirstVersionToReattach = 24;  // Before CUDA 12.6, doing so crashes with graphs.

CUpti_SubscriberHandle subscriber;
bool records_are_on;
thread_local bool finalize_wanted;
std::atomic<uint64_t> context_time;
std::atomic<int> entering;  // Threads in a callback for the way into a call.

void on_resource(CUpti_CallbackId id, const CUpti_ResourceData& data) {
  salt::on_resource(id, data);
  services::on_resource(id, data);
  auto* graph = static_cast<const CUpti_GraphData*>(data.resourceDescriptor);
  if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED) calls::on_graph_node(graph);
  if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED) calls::on_graph_node_copy(graph);
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) standstill::forget(data.context);
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
    context_time = now();
    devices::survey();
    recording::renew_exit_handler();
  }
}

// CUPTI shuts itself down after this.
void on_fatal_error(const CUpti_StateData& state) {
  char message[500];
  const char* said = state.notification.message;
  format(message, sizeof message, "GPU work is no longer recorded: %s failed with %s (%.300s)",
         nvidia.description, describe(state.notification.result), said ? said : "");
  journal::lose_aloud("gpu_unobserved", message);
  services::free_waiters();
}

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const void* data) {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE)
    return on_resource(id, *static_cast<const CUpti_ResourceData*>(data));
  if (domain == CUPTI_CB_DOMAIN_STATE)
    return on_fatal_error(*static_cast<const CUpti_StateData*>(data));
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API && domain != CUPTI_CB_DOMAIN_RUNTIME_API) return;
  auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (call.callbackSite == CUPTI_API_ENTER) {
    ++entering;
    calls::on_call(domain, id, call);
    --entering;
  } else if (finalize_wanted) {
    finalize_wanted = false;
    finalize_here();
  } else {
    calls::on_call(domain, id, call);
  }
}

uint64_t CUPTIAPI timestamp() { return now(); }

CUptiResult ask_for_callbacks(bool all_calls, bool is_again) {
  // CUPTI keeps the wall clock unless it is given another before any kind is enabled.
  CUptiResult result = nvidia.cuptiActivityRegisterTimestampCallback(timestamp);
  uint8_t zeroed = 1;
  size_t size = sizeof zeroed;
  nvidia.cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &size, &zeroed);
  if (!result)
    result = nvidia.cuptiActivityRegisterCallbacks(buffers::on_request, buffers::on_complete);
  for (CUpti_CallbackId id :
       {CUPTI_CBID_RESOURCE_CONTEXT_CREATED, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
        CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED}) {
    if (!result) result = nvidia.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, id);
  }
  for (CUpti_CallbackId id :
       {CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING})
    nvidia.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, id);
  if (can_finalize())
    nvidia.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR);
  return result ? result : calls::enable(subscriber, all_calls, is_again);
}

}  // namespace

// Subscribing is what keeps a later profiler from silently taking our buffers.
CUptiResult take(bool all_calls, bool is_again) {
  CUptiResult result = nvidia.cuptiSubscribe(&subscriber, on_callback, nullptr);
  if (!result) {
    standstill::restart();
    if (!is_again) buffers::restart();
    buffers::forget_held();
    buffers::replenish();
    result = ask_for_callbacks(all_calls, is_again);
    if (result) nvidia.cuptiUnsubscribe(subscriber);
  }
  if (result) subscriber = nullptr;
  return result;
}

CUpti_SubscriberHandle handle() { return subscriber; }

CUptiResult enable_records() {
  replays::on_records(records_are_on = true);
  for (CUpti_ActivityKind kind : activity::kKinds) {
    if (CUptiResult result = nvidia.cuptiActivityEnable(kind)) return result;
  }
  return CUPTI_SUCCESS;
}

void disable_records() {
  replays::on_records(records_are_on = false);
  for (CUpti_ActivityKind kind : activity::kKinds) nvidia.cuptiActivityDisable(kind);
}

bool has_records() { return records_are_on; }

void disable_callbacks() { nvidia.cuptiEnableAllDomains(0, subscriber); }

bool await_entries() {
  sleep_for(kMillisecond / 2);  // CUPTI has code of its own before our callback, and after it.
  if (!wait_until([] { return !entering; }, kSecond)) return false;
  sleep_for(kMillisecond / 2);
  return true;
}

bool can_finalize() { return nvidia.cupti_version >= kFirstVersionToReattach; }

void finalize() {
  finalize_wanted = true;
  nvidia.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
                             CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent);
  CUcontext context;
  nvidia.cuCtxGetCurrent(&context);
  if (finalize_wanted) finalize_here();
  finalize_wanted = false;
}

void finalize_here() {
  calls::Unrecorded ours;
  nvidia.cuptiFinalize();
  replays::on_finalized();
  subscriber = nullptr;
  buffers::release();
}

void unsubscribe() {
  nvidia.cuptiUnsubscribe(subscriber);
  replays::on_callbacks_off();
  subscriber = nullptr;
  buffers::release();
}

uint64_t newest_context_time() { return context_time; }

}  // namespace wf::subscription
