// Events that every new segment repeats, so that it decodes alone: the process, its devices, the
// open window and the open spans. The caller does the locking.
#pragma once

#include <stdlib.h>

#include "events.h"
#include "text.h"

namespace wf {

class StandingEvents {
 public:
  struct Entry {
    Entry* next;
    uint64_t key;
    size_t capacity, text_bytes;
    uint16_t kind, size;
    uint8_t record[kLargestEvent];
    Text texts[kMostTexts];  // They point just behind the entry.
  };

  // Adds a copy of the event, in place of any with the same kind and key.
  void put(uint64_t key, uint16_t kind, const void* record, size_t size, const Text* texts) {
    remove(key, kind);
    int count = kTextFields[kind].count;
    size_t text_bytes = 0;
    for (int text = 0; text < count; ++text) text_bytes += texts[text].size;
    Entry* entry = allocate(text_bytes);
    if (!entry) return;
    entry->key = key;
    entry->kind = kind;
    entry->size = size;
    entry->text_bytes = text_bytes;
    memcpy(entry->record, record, size);
    char* at = reinterpret_cast<char*>(entry + 1);
    for (int text = 0; text < count; ++text) {
      entry->texts[text] = texts[text].data ? Text(at, texts[text].size) : Text();
      if (texts[text].data) memcpy(at, texts[text].data, texts[text].size);
      at += texts[text].size;
    }
    entry->next = buckets_[key % kBuckets];
    buckets_[key % kBuckets] = entry;
    bytes_ += sizeof(Entry) + text_bytes;
  }

  void remove(uint64_t key, uint16_t kind) {
    for (Entry** link = &buckets_[key % kBuckets]; *link; link = &(*link)->next) {
      Entry* entry = *link;
      if (entry->key != key || entry->kind != kind) continue;
      *link = entry->next;
      bytes_ -= sizeof(Entry) + entry->text_bytes;
      if (entry->capacity > kUsualTextBytes) return free(entry);
      entry->next = unused_;
      unused_ = entry;
      return;
    }
  }

  void clear() {
    for (Entry*& head : buckets_) {
      while (head) remove(head->key, head->kind);
    }
  }

  // In a forked child: another thread may have been half-way through a change, so all is leaked.
  void abandon() { *this = StandingEvents(); }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const Entry* head : buckets_) {
      for (const Entry* entry = head; entry; entry = entry->next) visit(*entry);
    }
  }

  // An upper bound on what they take in a segment.
  size_t bytes() const { return bytes_; }

 private:
  static constexpr size_t kBuckets = 4096;
  static constexpr size_t kUsualTextBytes = 256;

  Entry* allocate(size_t text_bytes) {
    Entry* entry = unused_;
    if (entry && text_bytes <= kUsualTextBytes) {
      unused_ = entry->next;
      return entry;
    }
    size_t capacity = text_bytes > kUsualTextBytes ? text_bytes : kUsualTextBytes;
    entry = static_cast<Entry*>(malloc(sizeof(Entry) + capacity));
    if (entry) entry->capacity = capacity;
    return entry;
  }

  Entry* buckets_[kBuckets] = {};
  Entry* unused_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace wf
