#include "buffers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "activity.h"
#include "journal.h"
#include "libraries.h"
#include "system.h"

namespace wf::buffers {
namespace {

// Each change of buffer costs the launching thread tens of microseconds, so they are large.
constexpr size_t kBufferBytes = 1024 * 1024;
constexpr int kMostBuffers = 1024;
constexpr int kReadyBuffers = 4;
constexpr int kMostIdleBuffers = 12;

struct Held {
  uint8_t* memory;
  uint64_t flush;        // How many flushes had begun when CUPTI took it.
  CUpti_Activity* last;  // The last record journalled so far.
};

SpinLock pool_lock;  // Guards the two lists. Launching threads take it.
uint8_t* idle[kMostBuffers];
Held held[kMostBuffers];
int idle_count, held_count, limit;

SpinLock reading_lock;  // Guards the contents of held buffers, and their removal. Taken first.
int64_t unfinished;
bool drops_unknown;

std::atomic<uint64_t> flushes, requests, records;
std::atomic<bool> forcing;

void put_idle(uint8_t* memory) {
  Locked lock(pool_lock);
  idle[idle_count++] = memory;
}

void trim_idle(int keep) {
  for (;;) {
    uint8_t* surplus = nullptr;
    {
      Locked lock(pool_lock);
      if (idle_count > keep) surplus = idle[--idle_count];
    }
    if (!surplus) return;
    munmap(surplus, kBufferBytes);
  }
}

// With `reading_lock` held. Reading the count also resets it.
void count_drops(CUcontext context, uint32_t stream) {
  size_t dropped = 0;
  CUptiResult result = nvidia.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
  if (result != CUPTI_SUCCESS && !drops_unknown) {
    drops_unknown = true;
    char detail[160];
    format(detail, sizeof detail, "CUPTI would not say whether it dropped records (%s)",
           describe(result));
    journal::lose("dropped_records", journal::kUnknownCount, detail);
  } else if (result == CUPTI_SUCCESS && dropped) {
    journal::lose("dropped_records", dropped, "CUPTI had no room for these records");
  }
}

// CUPTI hands a buffer over only when all of its records are complete, so one long kernel holds
// back the finished ones before it. A forced flush would release them, at the price of the long
// kernel's own times. But a plain flush completes records in place, in order, and then leaves that
// buffer alone: so the finished ones can be read where they lie.
void read_ahead(uint64_t flushes_done) {
  Locked reading(reading_lock);
  for (int index = 0;; ++index) {
    Held* buffer;
    {
      Locked lock(pool_lock);
      if (index >= held_count) return;
      buffer = &held[index];
    }
    if (buffer->flush + 2 > flushes_done) continue;
    CUpti_Activity* record = buffer->last;
    while (nvidia.cuptiActivityGetNextRecord(buffer->memory, kBufferBytes, &record) ==
               CUPTI_SUCCESS &&
           record->kind != CUPTI_ACTIVITY_KIND_INVALID && activity::is_finished(*record)) {
      activity::write(*record);
      buffer->last = record;
      ++records;
    }
  }
}

}  // namespace

void restart() {
  Locked reading(reading_lock);
  Locked lock(pool_lock);
  limit = 0;
  const char* megabytes = getenv("WARPFORGE_BUFFER_MB");
  for (; megabytes && *megabytes >= '0' && *megabytes <= '9' && limit < kMostBuffers; ++megabytes) {
    limit = limit * 10 + *megabytes - '0';
  }
  if (limit < 1 || limit > kMostBuffers) limit = kMostBuffers;
  requests = records = 0;
  drops_unknown = false;
}

// They are leaked, as CUPTI may still write to them.
void forget_held() {
  Locked reading(reading_lock);
  Locked lock(pool_lock);
  held_count = 0;
}

void replenish() {
  for (;;) {
    {
      Locked lock(pool_lock);
      if (idle_count >= kReadyBuffers || idle_count + held_count >= limit) break;
    }
    void* memory = map_memory(kBufferBytes);
    if (!memory) break;
    touch_pages(memory, kBufferBytes);
    put_idle(static_cast<uint8_t*>(memory));
  }
  trim_idle(kMostIdleBuffers);
}

void release() { trim_idle(0); }

void CUPTIAPI on_request(uint8_t** buffer, size_t* size, size_t* most_records) {
  Locked lock(pool_lock);
  uint8_t* memory = nullptr;
  if (held_count < limit) {
    // A burst that outruns replenish() is worth a system call: the other choice is to lose it.
    memory = idle_count ? idle[--idle_count] : static_cast<uint8_t*>(map_memory(kBufferBytes));
  }
  if (memory) held[held_count++] = {memory, flushes, nullptr};
  ++requests;
  *buffer = memory;
  *size = memory ? kBufferBytes : 0;
  *most_records = 0;
}

void CUPTIAPI on_complete(CUcontext context, uint32_t stream, uint8_t* buffer, size_t,
                          size_t valid) {
  Locked reading(reading_lock);
  Held* ours = nullptr;
  {
    Locked lock(pool_lock);
    for (int index = 0; index < held_count && !ours; ++index) {
      if (held[index].memory == buffer) ours = &held[index];
    }
  }
  if (!ours) return;  // Left over from another tool, or an earlier recording.
  CUpti_Activity* record = ours->last;
  while (nvidia.cuptiActivityGetNextRecord(buffer, valid, &record) == CUPTI_SUCCESS) {
    if (forcing && !activity::is_finished(*record)) {
      ++unfinished;
    } else {
      activity::write(*record);
    }
    ++records;
  }
  count_drops(context, stream);
  memset(buffer, 0, valid);  // CUPTI is told that they come zeroed, or it clears them in a launch.
  Locked lock(pool_lock);
  memmove(ours, ours + 1, (held + --held_count - ours) * sizeof(Held));
  if (idle_count < kMostBuffers - 1) idle[idle_count++] = buffer;
}

void flush() {
  uint64_t number = ++flushes;
  nvidia.cuptiActivityFlushAll(0);
  read_ahead(number);
}

void flush_past_stall() { nvidia.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); }

void flush_by_force() {
  forcing = true;
  nvidia.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  forcing = false;
  Locked reading(reading_lock);
  count_drops(nullptr, 0);
  if (unfinished) {
    journal::lose("unfinished_records", unfinished,
                  "device work had failed, or not finished, when the recording ended");
  }
  unfinished = 0;
}

uint64_t flushes_begun() { return flushes; }

bool holds_any_from(uint64_t flushes_then) {
  Locked lock(pool_lock);
  return held_count && held[0].flush <= flushes_then;
}

Progress progress() {
  Locked lock(pool_lock);
  return {requests, records, held_count};
}

}  // namespace wf::buffers
