// This process's writer: its slot in the trace, and the segment that events go to.
//
// Any thread may append at any time. While no journal is open, appending does nothing, so a
// callback that arrives late is harmless.
#pragma once

#include "events.h"
#include "text.h"

namespace wf::journal {

// Claims a slot in the trace at `trace`. Warns and returns false if the disk will not have it.
bool open(const char* trace);
void close();

// In a forked child: lets go of the parent's files without touching them.
void abandon();

// `texts` has one entry for each text field of the event, in order.
void append_record(uint16_t kind, const void* record, size_t size, const Text* texts);

// Likewise, and repeats the event in each new segment until it is retired.
void stand_record(uint64_t key, uint16_t kind, const void* record, size_t size, const Text* texts);
void retire_record(uint64_t key, uint16_t standing_kind, uint16_t kind, const void* record,
                   size_t size, const Text* texts);

template <typename Event, typename... Texts>
void append(const Event& event, const Texts&... texts) {
  static_assert(sizeof...(texts) == kTextFields[Event::kKind].count);
  const Text list[] = {Text(texts)..., Text()};
  append_record(Event::kKind, &event, sizeof event, list);
}

template <typename Event, typename... Texts>
void stand(uint64_t key, const Event& event, const Texts&... texts) {
  static_assert(sizeof...(texts) == kTextFields[Event::kKind].count);
  const Text list[] = {Text(texts)..., Text()};
  stand_record(key, Event::kKind, &event, sizeof event, list);
}

template <typename Standing, typename Event, typename... Texts>
void retire(uint64_t key, const Event& event, const Texts&... texts) {
  static_assert(sizeof...(texts) == kTextFields[Event::kKind].count);
  const Text list[] = {Text(texts)..., Text()};
  retire_record(key, Standing::kKind, Event::kKind, &event, sizeof event, list);
}

constexpr int64_t kUnknownCount = -1;
void lose(const char* reason, int64_t count, const char* detail);

// A loss that the user should also hear of now.
void lose_aloud(const char* reason, const char* detail);

// Writes a sign of life once a second, and rotates an old segment. With `ahead`, also gets the
// next segment ready, so that no launch waits for the file system.
void tend(bool ahead);

// Whether a signal handler has interrupted this thread in the middle of a write.
bool is_interrupted();

// The trace's `journal` folder, this writer's in it, and the boot id.
const char* folder();
const char* own_folder();
const char* boot_id();

}  // namespace wf::journal
