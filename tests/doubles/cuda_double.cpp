// A test double for the CUDA driver and CUPTI together, built on NVIDIA's real headers.
//
// It keeps to what was seen of the real pair on an H100: records are placed at the launch and
// marked incomplete; a flush completes them in place, in launch order, and hands over only whole
// buffers; a forced flush hands over the rest with no times; reading the drop count resets it. And
// to what was seen on an H200 of shutting CUPTI down: see cuptiFinalize.
#include "cuda_double.h"

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <cupti_version.h>
#include <time.h>
#include <unistd.h>

#include <deque>
#include <list>
#include <map>
#include <set>
#include <string>

#include "double_parts.h"

using namespace parts;

namespace {

#if CUPTI_API_VERSION >= 130000
using Kernel = CUpti_ActivityKernel10;
using Memcpy = CUpti_ActivityMemcpy6;
#else
using Kernel = CUpti_ActivityKernel9;
using Memcpy = CUpti_ActivityMemcpy5;
#endif
using Memset = CUpti_ActivityMemset4;
constexpr uint32_t kIncomplete = 0x80000000;

struct Pending {
  CUpti_Activity* record;
  uint64_t *start, *end;
  uint64_t start_at, end_at;
  const std::atomic<bool>* has_run;
};

struct Buffer {
  uint8_t* memory;
  size_t size, used;
  bool retired;
  std::deque<Pending> pending;
};

// Never destroyed, as the collector's exit handler runs among the destructors.
struct State {
  std::mutex mutex, flushing;
  std::list<Buffer> buffers;
  std::map<int, uint64_t> stream_free_at;
  std::set<std::string> symbols;
  size_t dropped = 0;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
}& state = *new State;

std::atomic<CUpti_CallbackFunc> subscriber;
std::atomic<CUpti_TimestampCallbackFunc> timestamp;
std::atomic<bool> enabled[8][1024], kinds[128];
thread_local bool in_launch;
std::atomic<int> entering, replaying;  // Threads in a callback on the way in; in a graph's launch.
std::atomic<bool> is_graph_rewritten, is_graph_spoiled, is_finalizing;
constexpr uint64_t kCapturedGraph = 4, kLaunchedGraph = 5;
std::atomic<uint32_t> captured;  // Nodes, since a graph was last instantiated.

const std::map<uint32_t, const char*>& driver_names = *new std::map<uint32_t, const char*>{
#define NAME(name) {CUPTI_DRIVER_TRACE_CBID_##name, #name}
    NAME(cuLaunchKernel),          NAME(cuStreamSynchronize),   NAME(cuGraphLaunch),
    NAME(cuMemcpyAsync),           NAME(cuMemsetD8_v2),         NAME(cuMemAlloc_v2),
    NAME(cuCtxSynchronize),        NAME(cuCtxGetCurrent),       NAME(cuLaunchKernelEx),
    NAME(cuStreamBeginCapture_v2), NAME(cuStreamEndCapture),    NAME(cuMemHostAlloc),
    NAME(cuLaunchKernel_ptsz),     NAME(cuModuleUnload),        NAME(cuLibraryUnload),
    NAME(cuLibraryLoadData),       NAME(cuModuleLoadData),      NAME(cuGraphExecDestroy),
    NAME(cuStreamWriteValue64_v2), NAME(cuStreamBatchMemOp_v2), NAME(cuMemcpyDtoHAsync_v2),
    NAME(cuMemsetD8Async)};

// The mark makes a value that the enum does not have.
uint32_t kind_of(const void* record) { return *static_cast<const uint32_t*>(record); }
void set_kind(void* record, uint32_t kind) { memcpy(record, &kind, sizeof kind); }

void notify(CUpti_CallbackDomain domain, uint32_t id, const void* data) {
  CUpti_CallbackFunc callback = subscriber;
  if (callback && enabled[domain][id]) callback(nullptr, domain, id, data);
}

// A node's handle is its id: its graph's, above its place there.
void notify_node(uint32_t id, uint64_t node, uint64_t original = 0) {
  CUpti_GraphData data{};
  data.node = reinterpret_cast<CUgraphNode>(node);
  data.originalNode = reinterpret_cast<CUgraphNode>(original);
  notify_resource(id, &data);
}

template <typename Record>
void enqueue(Record record, CUpti_ActivityKind kind, uint32_t correlation, int stream,
             int64_t duration, bool is_counted = false,
             const std::atomic<bool>* has_run = nullptr) {
  if (is_captured(stream))
    return notify_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, kCapturedGraph << 32 | captured++);
  if (on_work) on_work();
  std::lock_guard lock(state.mutex);
  uint64_t start = std::max(clock_now(), state.stream_free_at[stream]);
  uint64_t end = state.stream_free_at[stream] = start + (is_counted ? 0 : duration);
  if (!kinds[kind] || !state.request) return;
  Buffer* buffer = state.buffers.empty() ? nullptr : &state.buffers.back();
  if (!buffer || buffer->retired || buffer->used + sizeof record > buffer->size) {
    Buffer fresh{};
    size_t most;
    in_launch = true;
    state.request(&fresh.memory, &fresh.size, &most);
    in_launch = false;
    if (!fresh.memory) return void(++state.dropped);
    buffer = &state.buffers.emplace_back(fresh);
  }
  set_kind(&record, kind | kIncomplete);
  record.correlationId = correlation;
  record.streamId = stream;
  record.deviceId = device_of(current_context());
  record.contextId = record.deviceId + 1;
  uint8_t* at = buffer->memory + buffer->used;
  memcpy(at, &record, sizeof record);
  buffer->used += sizeof record;
  bool zero = settings.zero_times || is_counted;
  buffer->pending.push_back({reinterpret_cast<CUpti_Activity*>(at),
                             reinterpret_cast<uint64_t*>(at + offsetof(Record, start)),
                             reinterpret_cast<uint64_t*>(at + offsetof(Record, end)),
                             zero ? 0 : start + settings.skew_ns, zero ? 0 : end + settings.skew_ns,
                             has_run});
}

Kernel kernel(const char* symbol) {
  Kernel record{};
  std::lock_guard lock(state.mutex);
  record.name = state.symbols.insert(symbol).first->c_str();
  record.gridX = settings.grid ? settings.grid.load() : 70000, record.gridY = 3, record.gridZ = 2;
  record.blockX = settings.block ? settings.block.load() : 128, record.blockY = 4;
  record.blockZ = 1;
  record.registersPerThread = kRegisters, record.staticSharedMemory = kStaticSharedBytes;
  record.dynamicSharedMemory = 2048;
  return record;
}

void run(const Kernel& record, uint32_t correlation, int stream, int64_t duration,
         const std::atomic<bool>* has_run = nullptr) {
  uint64_t blocks = uint64_t{1} * record.gridX * record.gridY * record.gridZ;
  Launch launch{record.name, duration, blocks * record.blockX * record.blockY * record.blockZ};
  bool runs = replay && !is_captured(stream), is_counted = runs && replay(launch);
  if (runs) sample_pcs(launch);
  enqueue(record, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, correlation, stream, duration, is_counted,
          has_run);
}

CUptiResult done(bool = true) { return CUPTI_SUCCESS; }

}  // namespace

int parts::call_with(uint32_t id, const char* symbol, const void* arguments, void* body,
                     int (*run)(void*, uint32_t)) {
  static thread_local uint64_t shared_slot;
  static thread_local uint32_t last_correlation;
  uint64_t own_slot, &slot = (settings.forgets_call ? shared_slot : own_slot) = 0;
  int result = 0;
  CUpti_CallbackData data{};
  data.symbolName = symbol;
  data.functionParams = arguments;
  data.context = current_context();
  data.correlationId = last_correlation = ++settings.correlation;
  data.correlationData = &slot;
  data.functionReturnValue = &result;
  auto notify_at = [&](CUpti_ApiCallbackSite site) {
    data.callbackSite = site;
    bool was_in_launch = in_launch;
    in_launch |= id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel;
    bool counts = site == CUPTI_API_ENTER && subscriber && enabled[CUPTI_CB_DOMAIN_DRIVER_API][id];
    entering += counts;
    notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    entering -= counts;
    in_launch = was_in_launch;
  };
  notify_at(CUPTI_API_ENTER);
  bool is_graph = id == CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch;
  if (is_graph) {
    ++replaying;
    bool is_traced = kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
    if (is_graph_rewritten && (!is_traced || is_finalizing)) is_graph_spoiled = true;
    if (is_traced) is_graph_rewritten = true;
  }
  result = run(body, settings.forgets_call ? last_correlation : data.correlationId);
  replaying -= is_graph;
  if (settings.return_delay_us) usleep(settings.return_delay_us);
  notify_at(CUPTI_API_EXIT);
  return result;
}

void parts::record_kernel(const Grid& grid, uint32_t correlation, int stream,
                          const std::atomic<bool>* has_run) {
  Kernel record = kernel(grid.symbol);
  record.gridX = grid.size[0], record.gridY = grid.size[1], record.gridZ = grid.size[2];
  record.blockX = grid.block[0], record.blockY = grid.block[1], record.blockZ = grid.block[2];
  record.gridId = grid.id;
  record.graphNodeId = grid.node, record.graphId = grid.node >> 32;
  run(record, correlation, stream, grid.duration, has_run);
}

void parts::record_transfer(bool is_memset, size_t bytes, uint32_t correlation, int stream) {
  Memset set{};
  Memcpy copy{};
  set.bytes = copy.bytes = bytes;
  is_memset ? enqueue(set, CUPTI_ACTIVITY_KIND_MEMSET, correlation, stream, 1)
            : enqueue(copy, CUPTI_ACTIVITY_KIND_MEMCPY, correlation, stream, 1);
}

// Like the real one, it keeps the wall clock unless it is given another.
uint64_t parts::clock_now() {
  if (auto callback = timestamp.load()) return callback();
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

uint64_t parts::idle_at() {
  std::lock_guard lock(state.mutex);
  uint64_t until = 0;
  for (auto [stream, free_at] : state.stream_free_at) until = std::max(until, free_at);
  return until;
}

void parts::notify_resource(uint32_t id, void* descriptor) {
  CUpti_ResourceData data{context_of(settings.device), {}, descriptor};
  notify(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

extern "C" {

int double_launch(const char* symbol, int64_t duration, int stream) {
  Kernel record = kernel(symbol);
  auto body = [&](uint32_t correlation) -> int {
    if (!settings.launch_error) run(record, correlation, stream, duration);
    return settings.launch_error;
  };
  auto fill = [&](auto shape) {
    shape.gridDimX = record.gridX, shape.gridDimY = record.gridY, shape.gridDimZ = record.gridZ;
    shape.blockDimX = record.blockX, shape.blockDimY = record.blockY, shape.blockDimZ = 1;
    shape.sharedMemBytes = record.dynamicSharedMemory;
    return shape.hStream = reinterpret_cast<CUstream>(stream), shape;
  };
  auto listed = fill(ListedArguments{});
  auto config = fill(CUlaunchConfig{});
  const void* extended[4] = {&config};
  return settings.extended ? call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, symbol, body, &extended)
                           : call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, symbol, body, &listed);
}

int double_capture(int stream) {
  auto id = stream ? CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2
                   : CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture;
  return call(id, nullptr, [&](uint32_t) -> int {
    settings.captured_stream = stream;
    return settings.capture_spoiled.exchange(0) ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : 0;
  });
}

int double_launch_many(const char* symbol, int64_t duration, int count) {
  while (count--) double_launch(symbol, duration, 7);
  return 0;
}

int double_instantiate() {
  uint32_t nodes = captured.exchange(0);
  for (uint32_t node = 0; node < nodes; ++node) {
    uint64_t copy = kLaunchedGraph << 32 | node;
    notify_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, copy);
    notify_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, copy, kCapturedGraph << 32 | node);
  }
  return nodes;
}

int double_graph_launch(const char* symbol, int64_t duration, int nodes) {
  return call(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, nullptr, [&](uint32_t correlation) {
    Kernel record = kernel(symbol);
    record.graphId = kLaunchedGraph;
    for (int node = 0; node < nodes; ++node) {
      record.graphNodeId = kLaunchedGraph << 32 | node;
      run(record, correlation, 7, duration);
    }
    return 0;
  });
}

int double_copy(int kind, int from, int to, int64_t bytes) {
  return call(CUPTI_DRIVER_TRACE_CBID_cuMemcpyAsync, nullptr, [&](uint32_t correlation) {
    auto fill = [&](auto record, CUpti_ActivityKind activity) {
      record.copyKind = kind, record.srcKind = from, record.dstKind = to, record.bytes = bytes;
      enqueue(record, activity, correlation, 7, 1000);
    };
    if (kind == CUPTI_ACTIVITY_MEMCPY_KIND_PTOP) {
      fill(CUpti_ActivityMemcpyPtoP4{}, CUPTI_ACTIVITY_KIND_MEMCPY2);
    } else {
      fill(Memcpy{}, CUPTI_ACTIVITY_KIND_MEMCPY);
    }
    return 0;
  });
}

int double_memset(int64_t bytes) {
  return call(CUPTI_DRIVER_TRACE_CBID_cuMemsetD8_v2, nullptr, [&](uint32_t correlation) {
    Memset record{};
    record.bytes = bytes, record.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    enqueue(record, CUPTI_ACTIVITY_KIND_MEMSET, correlation, 7, 1000);
    return 0;
  });
}

int double_malloc() {
  return call(CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2, nullptr, [](uint32_t) { return 0; });
}

int* double_pin() {
  call(CUPTI_DRIVER_TRACE_CBID_cuMemHostAlloc, nullptr, [](uint32_t) { return 0; });
  return settings.has_pinned = 1, &pinned;
}

int double_stream_synchronize() {
  return call(CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize, nullptr,
              [](uint32_t) { return usleep(1000), 0; });
}

int double_synchronize() {
  return call(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, nullptr, [](uint32_t) -> int {
    uint64_t until = idle_at();
    while (!settings.sticky_error && clock_now() < until) usleep(100);
    return settings.sticky_error;
  });
}

int double_other_tool(int subscribe) {
  CUpti_SubscriberHandle handle;
  if (subscribe)
    return cuptiSubscribe(
        &handle, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}, nullptr);
  cuptiActivityFlushAll(0);
  return cuptiActivityRegisterCallbacks(
      [](uint8_t** buffer, size_t* size, size_t*) {
        *buffer = static_cast<uint8_t*>(malloc(*size = 1 << 16));
      },
      [](CUcontext, uint32_t, uint8_t*, size_t, size_t) {});
}

int double_in_launch() { return in_launch; }

CUresult cuCtxGetCurrent(CUcontext* context) {
  if (!settings.initialised) return CUDA_ERROR_NOT_INITIALIZED;
  *context = current_context();
  return static_cast<CUresult>(
      call(CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent, nullptr, [](uint32_t) { return 0; }));
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void*) {
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&subscriber);
  CUpti_CallbackFunc none = nullptr;
  return subscriber.compare_exchange_strong(none, callback)
             ? CUPTI_SUCCESS
             : CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
}
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return done(subscriber = nullptr); }
CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  return done(enabled[domain][id] = on);
}
CUptiResult cuptiEnableAllDomains(uint32_t on, CUpti_SubscriberHandle) {
  for (auto& domain : enabled) {
    for (auto& flag : domain) flag = on;
  }
  // As another thread might, just then.
  if (!on && settings.replays_unseen.exchange(0)) double_graph_launch("unseen", 100, 1);
  return done();
}
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || !driver_names.count(id))
    return CUPTI_ERROR_INVALID_PARAMETER;
  return done(*name = driver_names.at(id));
}
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  std::lock_guard lock(state.mutex);
  return done((state.request = request) && (state.complete = complete));
}
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc callback) {
  std::lock_guard lock(state.mutex);
  if (kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]) return CUPTI_ERROR_INVALID_OPERATION;
  state.stream_free_at.clear();
  return done(timestamp = callback);
}
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute, size_t*, void*) { return done(); }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return done(kinds[kind] = true); }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return done(kinds[kind] = false); }

CUptiResult cuptiActivityFlushAll(uint32_t forced) {
  while (settings.flush_hangs) usleep(1000);
  std::lock_guard flushing(state.flushing);
  std::list<Buffer> whole;
  CUpti_BuffersCallbackCompleteFunc complete;
  {
    std::lock_guard lock(state.mutex);
    complete = state.complete;
    uint64_t time = clock_now();
    bool blocked = false;
    for (auto next = state.buffers.begin(); next != state.buffers.end();) {
      auto buffer = next++;
      buffer->retired = true;
      for (; !buffer->pending.empty(); buffer->pending.pop_front()) {
        Pending& first = buffer->pending.front();
        bool finished = first.end_at <= time && (!first.has_run || *first.has_run);
        blocked |= !finished;
        if (blocked && !forced) break;
        if (finished) *first.start = first.start_at, *first.end = first.end_at;
        set_kind(first.record, kind_of(first.record) & ~kIncomplete);
      }
      if (buffer->pending.empty()) whole.splice(whole.end(), state.buffers, buffer);
    }
  }
  for (Buffer& buffer : whole) complete(nullptr, 0, buffer.memory, buffer.size, buffer.used);
  return done();
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid, CUpti_Activity** record) {
  uint8_t* next = buffer;
  if (*record) {
    CUpti_ActivityKind kind = (*record)->kind;
    next = reinterpret_cast<uint8_t*>(*record) +
           (kind == CUPTI_ACTIVITY_KIND_MEMSET    ? sizeof(Memset)
            : kind == CUPTI_ACTIVITY_KIND_MEMCPY  ? sizeof(Memcpy)
            : kind == CUPTI_ACTIVITY_KIND_MEMCPY2 ? sizeof(CUpti_ActivityMemcpyPtoP4)
                                                  : sizeof(Kernel));
  }
  if (next >= buffer + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  uint32_t kind = kind_of(next);
  if (!kind || kind & kIncomplete) return CUPTI_ERROR_INVALID_KIND;
  return done(*record = reinterpret_cast<CUpti_Activity*>(next));
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  if (settings.drop_count_fails) return CUPTI_ERROR_UNKNOWN;
  std::lock_guard lock(state.mutex);
  *dropped = state.dropped;
  return done(state.dropped = 0);
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t* id) {
  return done(*id = reinterpret_cast<uint64_t>(node));
}

CUresult cuCtxSynchronize() {
  wait_for_context();
  return static_cast<CUresult>(double_synchronize());
}

// Its ids start again, which the real one's may.
CUptiResult cuptiFinalize() {
  require(!settings.held, "finalized while the profiler holds objects");
  is_finalizing = true;
  usleep(2000);
  require(!is_graph_spoiled && !(is_graph_rewritten && replaying),
          "finalized after a graph that it had traced was launched with no records");
  require(!entering, "finalized under a thread that is entering a call");
  is_graph_rewritten = is_finalizing = false;
  for (auto& kind : kinds) kind = false;
  settings.correlation = 0;
  ++settings.finalized;
  cuptiEnableAllDomains(0, nullptr);
  return cuptiUnsubscribe(nullptr);
}

}  // extern "C"
