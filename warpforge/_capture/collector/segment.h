// One journal file, mapped into memory. docs/format.md describes the bytes.
//
// What is appended is in the page cache at once, so it outlives the process however that dies.
// The caller does the locking.
#pragma once

#include "events.h"
#include "system.h"
#include "text.h"

namespace wf {

struct FrameHeader {
  uint32_t magic;
  uint16_t kind;
  uint16_t record_size;  // 0 in frames of texts.
  uint32_t segment;
  uint32_t sequence;
  uint32_t capacity;
  uint32_t header_crc;
  uint64_t commit;  // The payload's length, and above it its CRC: one store publishes both.
};

class Segment {
 public:
  // Allocates `folder`/NNNNNNNN.wfj with `identity` as its first event. Null, and errno, on
  // failure.
  static Segment* create(const char* folder, uint32_t number, size_t size, SegmentEvent identity,
                         bool prefault);

  // Appends an event and its texts. False if they do not fit. An `urgent` event may use the room
  // that is kept back for saying why nothing else is being written.
  bool append(uint16_t kind, const void* record, size_t size, const Text* texts, bool urgent);

  // Each of these is the end of the object.
  void seal();
  void discard();

  uint32_t number() const { return number_; }
  size_t size() const { return size_; }

 private:
  struct OpenFrame {
    FrameHeader* header;
    uint32_t length, crc, capacity;
  };
  struct KnownText {
    uint32_t hash, offset, size, index;
  };
  static constexpr uint32_t kKnownTexts = 8192;

  uint8_t* reserve(uint16_t kind, size_t record_size, size_t bytes, size_t keep_back);
  void commit(uint16_t kind, size_t bytes);
  bool intern(const Text& text, size_t keep_back, uint32_t& index);
  void release();

  char path_[kPathBytes];
  uint8_t* base_;
  size_t size_, used_;
  uint64_t stamp_;
  uint32_t number_, frames_, texts_;
  OpenFrame open_[kKinds];
  KnownText known_[kKnownTexts];
};

}  // namespace wf
