#include "activity.h"

#include "correlations.h"
#include "devices.h"
#include "journal.h"
#include "names.h"
#include "replays.h"
#include "salt/hooks.h"
#include "system.h"

namespace wf::activity {
namespace {

// CUDA 12 and 13 only ever added fields to the end of these records. The fields read here lie in
// the part that all of their versions share, which tests/collector holds against both sets of
// headers.
using Kernel = CUpti_ActivityKernel9;
using Memcpy = CUpti_ActivityMemcpy5;
using PeerMemcpy = CUpti_ActivityMemcpyPtoP4;
using Memset = CUpti_ActivityMemset4;

std::atomic<uint64_t> last_kernel, last_copy, started;

template <typename Visit>
void visit(const CUpti_Activity& record, Visit visitor) {
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return visitor(reinterpret_cast<const Kernel&>(record));
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return visitor(reinterpret_cast<const Memcpy&>(record));
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return visitor(reinterpret_cast<const PeerMemcpy&>(record));
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return visitor(reinterpret_cast<const Memset&>(record));
    default:
      return;  // Another tool in the process may have switched other kinds on.
  }
}

Direction direction_of(uint8_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOA:
      return Direction::kHostToDevice;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOH:
      return Direction::kDeviceToHost;
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOA:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOA:
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
      return Direction::kDeviceToDevice;
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH:
      return Direction::kHostToHost;
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP:
      return Direction::kPeerToPeer;
    default:
      return Direction::kNull;
  }
}

Memory memory_of(unsigned kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE:
      return Memory::kPageable;
    case CUPTI_ACTIVITY_MEMORY_KIND_PINNED:
      return Memory::kPinned;
    case CUPTI_ACTIVITY_MEMORY_KIND_DEVICE:
    case CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC:
      return Memory::kDevice;
    case CUPTI_ACTIVITY_MEMORY_KIND_ARRAY:
      return Memory::kArray;
    case CUPTI_ACTIVITY_MEMORY_KIND_MANAGED:
    case CUPTI_ACTIVITY_MEMORY_KIND_MANAGED_STATIC:
      return Memory::kManaged;
    default:
      return Memory::kNull;
  }
}

template <typename Event, typename Record>
Event device_work(const Record& record) {
  Event event{};
  event.correlation = correlations::of_record(record.correlationId);
  event.start = record.start;
  event.end = record.end;
  event.graph_node = record.graphNodeId;
  event.device = devices::key_of(record.deviceId);
  event.stream = record.streamId;
  event.graph = record.graphId;
  return event;
}

template <typename Record>
void write_copy(const Record& record, Direction direction, Memory from, Memory to) {
  auto event = device_work<CopyEvent>(record);
  event.copy = ++last_copy;
  event.bytes = record.bytes;
  event.direction = direction;
  event.from_memory = from;
  event.to_memory = to;
  journal::append(event);
}

void write_record(const Kernel& record) {
  auto event = device_work<KernelEvent>(record);
  event.kernel = next_kernel_id();
  event.grid_x = record.gridX;
  event.grid_y = record.gridY;
  event.grid_z = record.gridZ;
  event.static_shared = record.staticSharedMemory;
  event.dynamic_shared = record.dynamicSharedMemory;
  event.block_x = record.blockX;
  event.block_y = record.blockY;
  event.block_z = record.blockZ;
  event.registers = record.registersPerThread;
  event.backend = Backend::kNvidia;
  event.timing = Timing::kDevice;
  Text name = kernel_name(record.name);
  if (salt::is_looking.load(std::memory_order_relaxed))
    salt::on_kernel(record, name.data, event.kernel);
  journal::append(event, name);
}

void write_record(const Memset& record) {
  write_copy(record, Direction::kMemset, Memory::kNull, memory_of(record.memoryKind));
}

template <typename Record>
void write_record(const Record& record) {
  write_copy(record, direction_of(record.copyKind), memory_of(record.srcKind),
             memory_of(record.dstKind));
}

}  // namespace

void restart() {
  last_kernel = last_copy = 0;
  started = now();
}

bool is_finished(const CUpti_Activity& record) {
  bool finished = true;
  visit(record, [&](const auto& work) {
    finished = work.start && work.start + kSecond > started && work.end >= work.start &&
               work.end < now() + kSecond;
  });
  return finished;
}

void write(const CUpti_Activity& record) {
  visit(record, [](const auto& work) {
    if (work.graphId) replays::on_graph_record(work.correlationId, work.start);
    if (!salt::is_own_stream(work.contextId, work.streamId) &&
        !correlations::was_skipped(work.correlationId))
      write_record(work);
  });
}

uint64_t next_kernel_id() { return ++last_kernel; }

}  // namespace wf::activity
