#include "salt/hooks.h"

#include "buffers.h"
#include "correlations.h"
#include "gate.h"
#include "journal.h"
#include "names.h"
#include "recording.h"
#include "salt/graphs.h"
#include "salt/harvest.h"
#include "salt/launches.h"
#include "salt/ports.h"
#include "salt/reading.h"
#include "salt/signs.h"

namespace wf::salt {

std::atomic<bool> is_looking;

namespace {

constexpr uint64_t kLaunchPatience = kSecond, kLastRoundPatience = 3 * kSecond;
constexpr uint64_t kContextPatience = 3 * kSecond;

constexpr struct {
  const char* prefix;
  Change change;
} kChanges[] = {
    {"cuModuleLoad", Change::kLoadsModule},
    {"cuLibraryLoadData", Change::kLoadsLibrary},
    {"cuModuleUnload", Change::kUnloadsModule},
    {"cuLibraryUnload", Change::kUnloadsLibrary},
    {"cuGraphExecDestroy", Change::kChangesGraph},
    {"cuGraphExecUpdate", Change::kChangesGraph},
    {"cuCtxDestroy", Change::kEndsContext},
    {"cuDevicePrimaryCtxReset", Change::kEndsContext},
    {"cuStreamBeginCapture", Change::kBeginsCapture},
};

std::atomic<bool> is_expected;  // It stands for the life of the process.
std::atomic<bool> has_looked;   // Likewise, so there may be arenas.

SpinLock starting;  // Guards these three, and the making of the ledger.
bool is_attached, has_complained;
const char* missing_function;

void expect() {
  is_expected = true;
  review();
}

// The launches and offers that are not yet done with.
size_t outstanding() {
  Locked locked(lock);
  return ledger ? ledger->chosen_pool.out() + ledger->offer_pool.out() : 0;
}

void wind_down(uint64_t patience, void (*beat)()) {
  is_choosing = false;
  Lease ledger;
  if (!ledger) return;
  {
    Locked whoever_saw_it_set_has_taken_off(lock);
  }
  wait_until([&] { return !ledger->launching; }, kLaunchPatience);
  uint64_t last_progress = now(), deadline = last_progress + 10 * patience;
  for (size_t left, before = 0; (left = outstanding()); before = left) {
    if (left != before) last_progress = now();
    if (now() - last_progress > patience || now() > deadline) return;
    buffers::flush();
    journal::tend(true);
    wake_harvester();
    beat();
    sleep_for(kMillisecond);
  }
}

// With the lock held. Which of the launch's functions the kernel is, if its salt is expected.
Captured match(Chosen& chosen, const char* name) {
  if (!chosen.graph)
    return {chosen.function->name == name && !chosen.kernels ? chosen.function : nullptr, false};
  Captured* known = ledger->captured.find({name, chosen.home});
  return known && (known->is_ambiguous || !known->function->is_unmarked) ? *known : Captured{};
}

}  // namespace

void begin(bool paused) {
  Arena::restart();
  is_choosing = !paused;
  // Not when first needed, which may be in a callback that must not wait for the dynamic loader.
  const char* missing = load_functions();
  {
    Locked locked(starting);
    missing_function = missing;
    is_attached = true;
    has_complained = false;
  }
  if (has_header_note()) is_expected = true;
  review();
}

void review() {
  if (is_looking || !(is_expected || contexts::asks_for_salt)) return;
  Locked locked(starting);
  if (is_looking || !is_attached || has_complained) return;
  if (const char* missing = missing_function) {
    char message[200];
    format(message, sizeof message,
           "the program's own kernels give no salt, as this driver or its CUPTI lacks %s", missing);
    has_complained = true;
    return journal::lose_aloud("salt_lost", message);
  }
  auto* fresh = make<Ledger>();
  Locked changing(lock);
  has_looked = true;
  is_looking = (ledger = fresh);
}

// Launches in a pause have no records, so nothing will say when they are done with an offer.
void pause(uint64_t patience, void (*beat)()) {
  wind_down(patience, beat);
  if (!outstanding()) return;
  Locked locked(lock);
  if (ledger) ++ledger->doubts;
}

void resume() { is_choosing = true; }

void end(uint64_t patience, void (*beat)()) {
  {
    Locked locked(starting);
    is_attached = false;
  }
  wind_down(patience, beat);
  if (Lease ending; ending) {
    ending->gives_up = true;
    stop_harvester(kLastRoundPatience);
    ending->is_closed = true;
  }
  Ledger* old;
  {
    Locked locked(lock);
    old = ledger;
    is_looking = (ledger = nullptr);
  }
  report_losses();
  if (old) dispose_of(old);
}

Change change_by(const char* function) {
  for (const auto& entry : kChanges) {
    if (strncmp(function, entry.prefix, strlen(entry.prefix)) == 0) return entry.change;
  }
  return Change::kNone;
}

void on_change(Change change, const CUpti_CallbackData& call) {
  bool unloads = change == Change::kUnloadsModule || change == Change::kUnloadsLibrary;
  // Each of these has the handle, or where to put it, as its first argument.
  auto handle = [&] { return *static_cast<void* const*>(call.functionParams); };
  if (call.callbackSite == CUPTI_API_EXIT) {
    auto* result = static_cast<const CUresult*>(call.functionReturnValue);
    if (change == Change::kLoadsModule && is_looking && call.functionParams && result && !*result)
      after_load(*static_cast<CUmodule*>(handle()));
    return unloads ? after_unload() : void();
  }
  if (change == Change::kLoadsLibrary && !is_expected && has_header_note()) expect();
  if (!is_looking) return;
  if (change == Change::kEndsContext) await_salt(kContextPatience);
  if (change == Change::kBeginsCapture && !gate::is_capturing()) begin_capture();
  if (!call.functionParams) return;
  if (change == Change::kChangesGraph) forget_graph(static_cast<CUgraphExec>(handle()));
  if (change == Change::kUnloadsModule) before_unload(static_cast<CUmodule>(handle()), nullptr);
  if (change == Change::kUnloadsLibrary) before_unload(nullptr, static_cast<CUlibrary>(handle()));
}

void on_resource(CUpti_CallbackId id, const CUpti_ResourceData& data) {
  auto* module = static_cast<const CUpti_ModuleResourceData*>(data.resourceDescriptor);
  if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED && !is_expected && module &&
      port_in(module->pCubin, module->cubinSize) == Sign::kPresent)
    expect();
  if (id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING && is_looking)
    on_unload(data.context, module);
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING && has_looked)
    forget_context(data.context);
}

void on_kernel(const CUpti_ActivityKernel9& record, const char* name, uint64_t id) {
  uint64_t correlation = correlations::of_record(record.correlationId);
  if (record.graphId) explain_if_uncaptured(name);
  Locked locked(lock);
  if (!ledger) return;
  if (Name* unfinished = record.end ? nullptr : ledger->names.find(name))
    ledger->doubts += unfinished->function != nullptr;
  Chosen* chosen = ledger->find(correlation);
  Captured its = chosen && !chosen->has_failed ? match(*chosen, name) : Captured{};
  Kernel* kernel = its.function ? make<Kernel>() : nullptr;
  if (!kernel) return;
  kernel->function = its.function;
  kernel->is_ambiguous = its.is_ambiguous;
  kernel->id = id;
  kernel->grid_id = record.gridId;
  kernel->blocks = uint64_t{1} * record.gridX * record.gridY * record.gridZ;
  kernel->threads = kernel->blocks * record.blockX * record.blockY * record.blockZ;
  kernel->start = record.start;
  kernel->end = record.end;
  kernel->is_first = chosen->graph ? !its.function->has_run : chosen->is_first;
  its.function->has_run = true;
  if (chosen->offer) journal::append(OperationLaunchEvent{launch_of(id), 0, id});
  kernel->next = chosen->kernels;
  chosen->kernels = kernel;
}

bool is_own_stream(uint32_t context, uint32_t stream) { return Arena::has_stream(context, stream); }

void after_flush() {
  if (is_looking && outstanding()) wake_harvester();
}

bool has_arrived(uint64_t ticket) {
  if (!is_looking) return true;
  auto is_due = [ticket](uint64_t least) { return least && least - 1 <= ticket; };
  {
    Locked locked(lock);
    if (ledger && (is_due(ledger->launched_ticket) || is_due(ledger->unread_ticket))) return false;
  }
  report_losses();
  return true;
}

void abandon() {
  lock.unlock();
  starting.unlock();
  harvesting.unlock();
  is_attached = false;
  is_looking = (ledger = nullptr);  // Leaked, as another thread may have been changing it.
  abandon_losses();
}

// What follows is for the hooks in _capture/salting, and for include_dir().

WF_EXPORT int wf_salt_level(const char* name) {
  if (!name || !contexts::asks_for_salt) return 0;
  name = kernel_name(name).data;
  excuse(name);
  return contexts::salt_wish(name).level;
}

WF_EXPORT int wf_salt_pick(void* salted, void* stream, unsigned x, unsigned y, unsigned z) {
  const uint32_t grid[] = {x, y, z};
  return salted && pick(static_cast<CUfunction>(salted), static_cast<CUstream>(stream), grid);
}

WF_EXPORT void wf_salt_refuse(const char* name, const char* why) {
  if (!name || !why || !recording::ready()) return;
  name = kernel_name(name).data;
  excuse(name);
  refuse(name, why, true);
}

WF_EXPORT void wf_salt_expect() { expect(); }

}  // namespace wf::salt
