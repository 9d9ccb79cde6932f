#include "calls.h"

#include "correlations.h"
#include "gate.h"
#include "hush.h"
#include "journal.h"
#include "libraries.h"
#include "names.h"
#include "operators.h"
#include "parking.h"
#include "replays.h"
#include "salt/hooks.h"
#include "services.h"
#include "spans.h"
#include "standstill.h"
#include "system.h"

namespace wf::calls {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr uint32_t kMostFunctions = 2048;

enum class Capture : uint8_t { kNeither, kBegins, kEnds };

struct Function {
  const char* name;
  size_t name_size;
  Category category;
  bool returns_status, blocks;
  TextMemo memo;
  Capture capture;
  launches::Arguments arguments;
  bool has_thread_stream, shares_memory, is_gated, allocates;
  salt::Change change;
};

// Filled once, before the first callback is enabled.
Function driver_functions[kMostFunctions], runtime_functions[kMostFunctions];
bool catalogued;

// Matching by name takes in the _ptsz and _v2 variants, and whatever a later driver adds.
constexpr struct {
  const char* prefix;
  Category category;
} kCategories[] = {
    {"cuLaunchHostFunc", Category::kOther},
    {"cuLaunch", Category::kLaunch},
    {"cuGraphLaunch", Category::kGraphLaunch},
    {"cuMemcpy", Category::kCopy},
    {"cuMemset", Category::kCopy},
    {"cuCtxSynchronize", Category::kWait},
    {"cuStreamSynchronize", Category::kWait},
    {"cuEventSynchronize", Category::kWait},
    {"cuStreamWaitEvent", Category::kWait},
};

// These can stall a program for milliseconds, and a caching allocator seldom makes them.
constexpr const char* kAllocations[] = {
    "cuMemAlloc", "cuMemFree",      "cuMemCreate",       "cuMemRelease",        "cuMemMap",
    "cuMemUnmap", "cuMemSetAccess", "cuMemHostRegister", "cuMemHostUnregister", "cuMemHostAlloc"};

std::atomic<uint64_t> last_call, last_launch, launch_count, rounds;
std::atomic<uint32_t> generation;
std::atomic<bool> failed, is_paused, records_all, has_older_capture;

// Calls count in the low half, and those that start work in both.
std::atomic<uint64_t> unreturned_calls;

struct Thread {
  uint64_t next_launch;
  int unrecorded;
  uint32_t own_correlation;  // Of the last call that was unrecorded.
  bool captured, launched, counted, salted;
  services::Hold hold;  // Taken by `holder`, in the recording `hold_generation`.
  const Function* holder;
  uint32_t hold_generation;
  // Under `--torch`: the call that is running, its span's id, and the token of a span that is its
  // alone. Calls that the driver makes inside it share these.
  const Function* attributed;
  uint32_t attributed_generation;
  spans::Place place;
  uint64_t own_span;
};
thread_local Thread thread_data;

// Each call in flight carries its id, and above that the recording that it began in.
constexpr int kGenerationShift = 48;
uint64_t generation_bits() {
  return uint64_t{generation.load(kRelaxed) & 0xFFFF} << kGenerationShift;
}

bool starts_with(const char* name, const char* prefix) {
  return strncmp(name, prefix, strlen(prefix)) == 0;
}

// What counting and salt need to know of it.
void classify(Function& function) {
  const char* name = function.name;
  if (starts_with(name, "cuStreamBeginCapture")) function.capture = Capture::kBegins;
  if (starts_with(name, "cuStreamEndCapture")) function.capture = Capture::kEnds;
  if (starts_with(name, "cuLaunchKernel") ||
      (starts_with(name, "cuLaunchCooperativeKernel") && !strstr(name, "MultiDevice")))
    function.arguments = launches::Arguments::kListed;
  if (starts_with(name, "cuLaunchKernelEx")) function.arguments = launches::Arguments::kInConfig;
  function.change = salt::change_by(name);
  function.has_thread_stream = strstr(name, "_ptsz");
  function.shares_memory =
      starts_with(name, "cuMemHostAlloc") || starts_with(name, "cuMemAllocHost") ||
      starts_with(name, "cuMemHostRegister") || starts_with(name, "cuMemAllocManaged");
  function.is_gated = function.shares_memory || starts_with(name, "cuStreamWriteValue") ||
                      starts_with(name, "cuStreamBatchMemOp");
}

void catalogue(CUpti_CallbackDomain domain, Function* functions) {
  for (uint32_t id = 1; id < kMostFunctions; ++id) {
    const char* name = nullptr;
    if (nvidia.cuptiGetCallbackName(domain, id, &name) != CUPTI_SUCCESS || !name) continue;
    bool returns_status =
        strncmp(name, "cudaGetError", 12) != 0 && strncmp(name, "cudaCreateChannel", 17) != 0;
    Function& function = functions[id];
    function.name = name;
    function.name_size = strlen(name);
    function.category = Category::kOther;
    function.returns_status = returns_status;
    function.blocks = strstr(name, "Synchronize");
    classify(function);
    for (const char* prefix : kAllocations) function.allocates |= starts_with(name, prefix);
    // The runtime's functions carry the toolkit version that added them: cudaMalloc_v3020.
    const char* suffix = strrchr(name, '_');
    if (functions == runtime_functions && suffix && suffix[1] == 'v')
      function.name_size = suffix - name;
    for (const auto& entry : kCategories) {
      if (!starts_with(name, entry.prefix)) continue;
      function.category = entry.category;
      break;
    }
  }
}

bool is_fatal(int result) {
  return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
         result == CUDA_ERROR_ASSERT ||
         (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

bool is_launch(const Function& function) {
  return function.category == Category::kLaunch || function.category == Category::kGraphLaunch;
}

bool starts_work(const Function& function) {
  return is_launch(function) || function.category == Category::kCopy;
}

uint64_t weight_of(const Function& function) { return uint64_t{starts_work(function)} << 32 | 1; }

// It is counted before the second look, so whoever pauses and then finds no call can trust that.
bool admit(const Function& function) {
  if (is_paused.load(kRelaxed)) return false;
  unreturned_calls += weight_of(function);
  if (!is_paused) return true;
  unreturned_calls -= weight_of(function);
  return false;
}

bool is_attributed(const Thread& thread) {
  return thread.attributed && thread.attributed_generation == generation.load(kRelaxed);
}

spans::Place locate(const Function& function, Thread& thread) {
  spans::Place place = spans::here(is_launch(function));
  if (is_attributed(thread)) return thread.place;
  if (!operators::are_on() || (function.category == Category::kOther && !function.allocates))
    return place;
  thread.own_span = operators::attribute(function.category, place);
  thread.attributed = &function;
  thread.attributed_generation = generation.load(kRelaxed);
  return thread.place = place;
}

void end_attribution(const Function& function, Thread& thread) {
  if (thread.attributed != &function) return;
  if (thread.own_span) spans::end(thread.own_span);
  thread.attributed = nullptr;
}

void write_node(CUgraphNode node, CUgraphNode original, uint64_t span) {
  auto id_of = nvidia.cuptiGetGraphNodeId;
  GraphNodeEvent event{0, 0, span};
  if (id_of(node, &event.graph_node) || (original && id_of(original, &event.original))) return;
  journal::append(event);
}

void enter(Function& function, const CUpti_CallbackData& call, Thread& thread) {
  spans::Place place = locate(function, thread);
  CallBeginEvent event{};
  event.call = last_call.fetch_add(1, kRelaxed) + 1;
  event.correlation = correlations::of_journalled(call.correlationId);
  event.span = place.span;
  event.thread = place.thread;
  event.category = function.category;
  event.span_source = place.source;
  event.external = place.external;
  *call.correlationData = generation_bits() | event.call;
  Text kernel = function.category == Category::kLaunch ? kernel_name(call.symbolName) : Text();
  if (thread.next_launch && function.category == Category::kLaunch)
    journal::append(OperationLaunchEvent{thread.next_launch++, event.correlation, 0});
  event.time = now();
  journal::append(event, Text(function.name, function.name_size, &function.memo), kernel);
}

void count_success(const Function& function, uint64_t call, bool was_counted, Thread& thread) {
  // CUPTI is asked for no record of a counted launch.
  if (function.category == Category::kLaunch && !was_counted) last_launch.store(call, kRelaxed);
  if (is_launch(function)) {
    launch_count.fetch_add(1, kRelaxed);
    thread.launched = true;
  } else if (function.blocks && thread.launched) {
    rounds.fetch_add(1, kRelaxed);
    thread.launched = false;
  }
}

bool holds_anything(const Thread& thread) {
  return thread.hold != services::Hold::kNothing &&
         thread.hold_generation == generation.load(kRelaxed);
}

launches::Launch as_launch(const Function& function, const CUpti_CallbackData& call) {
  const char* kernel =
      function.category == Category::kLaunch ? kernel_name(call.symbolName).data : nullptr;
  return {call, kernel, function.arguments, function.has_thread_stream,
          correlations::unwrap(call.correlationId)};
}

// A backend's kernels take their salt by an argument.
bool offer_salt(const Function& function, const CUpti_CallbackData& call, Thread& thread) {
  if (!is_launch(function) || thread.next_launch || thread.hold == services::Hold::kDevice)
    return false;
  auto before = function.category == Category::kLaunch ? salt::before_launch : salt::before_graph;
  uint32_t correlation = thread.own_correlation = call.correlationId;
  uint64_t data = *call.correlationData;
  bool is_salted = before(as_launch(function, call));
  *call.correlationData = data;
  correlations::note_alias(thread.own_correlation, correlation);
  return is_salted;
}

services::Hold take_hold(const Function& function, const CUpti_CallbackData& call) {
  bool are_wanted = services::are_wanted() && !is_paused.load(kRelaxed);
  if (are_wanted && function.category == Category::kLaunch)
    return services::before_launch(as_launch(function, call));
  if (are_wanted && function.category == Category::kGraphLaunch)
    return services::before_graph(call.context);
  if (are_wanted && function.category == Category::kCopy)
    return services::before_copy(call.context);
  if (function.shares_memory) hush::note_shared_memory();
  if (starts_work(function)) standstill::note(call.context);
  // Even with no service, since counting may start before this call returns.
  bool is_work = starts_work(function) || function.capture == Capture::kBegins || function.is_gated;
  return is_work ? services::before_other_work() : services::Hold::kNothing;
}

void serve_entry(const Function& function, const CUpti_CallbackData& call, Thread& thread) {
  if (!holds_anything(thread)) {
    thread.hold_generation = generation.load(kRelaxed);
    thread.hold = take_hold(function, call);
    thread.holder = &function;
    thread.counted |= thread.hold == services::Hold::kDevice;
    thread.salted = salt::is_looking.load(kRelaxed) && offer_salt(function, call, thread);
  }
  if (function.capture == Capture::kBegins) gate::on_capture(true);
}

void serve_exit(const Function& function, const CUpti_CallbackData& call, Thread& thread) {
  int result = call.functionReturnValue ? *static_cast<const int*>(call.functionReturnValue) : 0;
  bool goes_on = result == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD ||
                 result == CUDA_ERROR_ILLEGAL_STATE || result == CUDA_ERROR_INVALID_VALUE;
  if (function.capture == Capture::kBegins ? result
                                           : function.capture == Capture::kEnds && !goes_on)
    gate::on_capture(false);
  if (thread.holder != &function || !holds_anything(thread)) return;
  if (thread.salted) salt::after_launch(!result);
  services::after(thread.hold, !result);
  thread.hold = services::Hold::kNothing;
}

void leave(const Function& function, const CUpti_CallbackData& call, Thread& thread) {
  bool was_counted = thread.hold == services::Hold::kDevice;
  uint64_t data = *call.correlationData;  // Before any call of ours.
  // A capture that began before CUPTI was held shows only by its launches. If this one's entry
  // went unseen, `captured` is left over from something else.
  if (thread.captured && holds_anything(thread) && starts_work(function) && !gate::is_capturing())
    has_older_capture = true;
  if (function.capture == Capture::kEnds) has_older_capture = false;
  if (thread.hold != services::Hold::kNothing || function.capture != Capture::kNeither)
    serve_exit(function, call, thread);
  CallEndEvent event{};
  event.time = now();
  event.call = data ^ generation_bits();
  if (!event.call || event.call >> kGenerationShift) return;  // Entered before this recording.
  if (function.returns_status && call.functionReturnValue)
    event.result = *static_cast<const int*>(call.functionReturnValue);
  event.captured = thread.captured && function.category != Category::kOther;
  if (is_fatal(event.result)) failed = true;
  if (!event.result && !event.captured) count_success(function, event.call, was_counted, thread);
  journal::append(event);
  unreturned_calls.fetch_sub(weight_of(function), kRelaxed);
}

}  // namespace

CUptiResult enable(CUpti_SubscriberHandle subscriber, bool all, bool is_again) {
  if (!catalogued) {
    catalogue(CUPTI_CB_DOMAIN_DRIVER_API, driver_functions);
    catalogue(CUPTI_CB_DOMAIN_RUNTIME_API, runtime_functions);
    catalogued = true;
  }
  if (!is_again) last_call = last_launch = 0;
  correlations::restart(is_again);
  unreturned_calls = 0;
  failed = has_older_capture = false;
  records_all = all;
  ++generation;
  gate::restart();
  for (uint32_t id = 1; id < kMostFunctions; ++id) {
    const Function& function = driver_functions[id];
    bool is_needed = function.category != Category::kOther || function.allocates ||
                     function.capture != Capture::kNeither || function.is_gated ||
                     function.change != salt::Change::kNone;
    if (function.name && (all || is_needed)) {
      CUptiResult result =
          nvidia.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
      if (result != CUPTI_SUCCESS && strcmp(function.name, "cuLaunchKernel") == 0) return result;
    }
    if (all && runtime_functions[id].name)
      nvidia.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, id);
  }
  return CUPTI_SUCCESS;
}

void on_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& call) {
  Thread& thread = thread_data;
  if (thread.unrecorded) thread.own_correlation = call.correlationId;
  if (thread.unrecorded || id >= kMostFunctions) return;
  Function& function =
      (domain == CUPTI_CB_DOMAIN_DRIVER_API ? driver_functions : runtime_functions)[id];
  if (!function.name) return;
  if (function.change != salt::Change::kNone) {
    salt::on_change(function.change, call);
    // It may be inside a launch, which it must leave as it is.
    if (function.capture == Capture::kNeither && !records_all.load(kRelaxed)) return;
  }
  if (function.category == Category::kGraphLaunch) replays::on_launch(call.correlationId);
  if (call.callbackSite == CUPTI_API_EXIT) {
    leave(function, call, thread);
    end_attribution(function, thread);
    // Not in a call that the driver makes inside a launch.
    if (!holds_anything(thread) && (starts_work(function) || function.blocks)) parking::on_exit();
    return;
  }
  thread.captured = false;
  *call.correlationData = 0;
  bool is_wanted =
      function.category != Category::kOther || function.allocates || records_all.load(kRelaxed);
  if (is_wanted && admit(function)) {
    enter(function, call, thread);
  } else if (starts_work(function)) {
    correlations::skip(call.correlationId);
  }
  serve_entry(function, call, thread);
}

void pause(bool paused) { is_paused = paused; }

Unreturned unreturned() {
  uint64_t both = unreturned_calls;
  return {static_cast<uint32_t>(both), static_cast<uint32_t>(both >> 32)};
}

void on_graph_node(const CUpti_GraphData* graph) {
  Thread& thread = thread_data;
  thread.captured = true;
  // Instantiating a graph creates nodes too, outside any launch, and then reports them as copies.
  if (graph && is_attributed(thread)) write_node(graph->node, nullptr, thread.place.span);
}

void on_graph_node_copy(const CUpti_GraphData* graph) {
  if (graph && graph->originalNode && operators::are_on())
    write_node(graph->node, graph->originalNode, 0);
}

bool number_launches(uint64_t first) {
  Thread& thread = thread_data;
  bool counted = thread.counted;
  thread.next_launch = first;
  thread.counted = false;
  return counted;
}

uint64_t last_entered() { return last_call; }
uint64_t last_launched() { return last_launch; }
Tally tally() { return {launch_count, rounds}; }
bool is_capturing() { return gate::is_capturing() || has_older_capture; }
bool device_has_failed() { return failed; }

Unrecorded::Unrecorded() { ++thread_data.unrecorded; }
Unrecorded::~Unrecorded() { --thread_data.unrecorded; }

}  // namespace wf::calls
