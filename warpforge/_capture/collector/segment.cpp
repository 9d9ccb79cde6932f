#include "segment.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "crc32.h"

namespace wf {
namespace {

constexpr uint32_t kMagic = 0x314A46D7;  // "\xD7FJ1", which no UTF-8 text contains.
constexpr size_t kFirstFrameBytes = 256;
constexpr size_t kLargestFrameBytes = 64 * 1024;  // Also the most that one damaged bit can cost.
constexpr size_t kSealBytes = sizeof(FrameHeader) + sizeof(SealEvent);
constexpr size_t kKeptBackBytes = 4096;

std::atomic<uint64_t> last_stamp{0};

// Every block is allocated first: a store to a mapped hole on a full disk would be a SIGBUS.
uint8_t* map_new_file(const char* path, size_t size) {
  rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    errno = EFBIG;  // Going ahead would kill the program with SIGXFSZ.
    return nullptr;
  }
  int file = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (file < 0) return nullptr;
  int error;
  while ((error = posix_fallocate(file, 0, size)) == EINTR) {
  }
  void* memory = MAP_FAILED;
  if (!error) memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (!error && memory == MAP_FAILED) error = errno;
  close(file);
  if (error) {
    unlink(path);
    errno = error;
    return nullptr;
  }
  madvise(memory, size, MADV_DONTFORK);
  return static_cast<uint8_t*>(memory);
}

}  // namespace

Segment* Segment::create(const char* folder, uint32_t number, size_t size, SegmentEvent identity,
                         bool prefault) {
  char draft[kPathBytes];
  if (!format(draft, sizeof draft, "%s/%08u.tmp", folder, number)) {
    errno = ENAMETOOLONG;
    return nullptr;
  }
  auto* segment = static_cast<Segment*>(map_memory(sizeof(Segment)));
  if (!segment) return nullptr;
  segment->base_ = map_new_file(draft, size);
  if (segment->base_) {
    if (prefault) {
      touch_pages(segment->base_, size);
      touch_pages(segment->known_, sizeof segment->known_);
    }
    format(segment->path_, kPathBytes, "%s/%08u.wfj", folder, number);
    segment->size_ = identity.size = size;
    segment->number_ = number;
    segment->stamp_ = ++last_stamp;
    segment->append(SegmentEvent::kKind, &identity, sizeof identity, nullptr, true);
    if (rename(draft, segment->path_) == 0) return segment;
  }
  int error = errno;
  unlink(draft);
  segment->release();
  errno = error;
  return nullptr;
}

uint8_t* Segment::reserve(uint16_t kind, size_t record_size, size_t bytes, size_t keep_back) {
  OpenFrame& frame = open_[kind];
  if (!frame.header || frame.capacity - frame.length < bytes) {
    size_t least = (bytes + 7) & ~size_t{7};
    if (used_ + sizeof(FrameHeader) + least + keep_back > size_) return nullptr;
    // Frames of a kind double in size, so rare kinds waste little and busy ones start few.
    size_t capacity = frame.header ? size_t{frame.capacity} * 2 : kFirstFrameBytes;
    if (capacity > kLargestFrameBytes) capacity = kLargestFrameBytes;
    size_t share = ((size_ - used_ - sizeof(FrameHeader) - keep_back) / 4) & ~size_t{7};
    if (capacity > share) capacity = share;
    if (capacity < least) capacity = least;

    FrameHeader fields{kMagic,  kind,      static_cast<uint16_t>(record_size),
                       number_, frames_++, static_cast<uint32_t>(capacity),
                       0,       0};
    fields.header_crc = crc32(0, &fields, offsetof(FrameHeader, header_crc));
    fields.commit = uint64_t{fields.header_crc} << 32;
    fields.magic = 0;
    auto* header = reinterpret_cast<FrameHeader*>(base_ + used_);
    *header = fields;
    __atomic_store_n(&header->magic, kMagic, __ATOMIC_RELEASE);
    frame = {header, 0, fields.header_crc, fields.capacity};
    used_ += sizeof(FrameHeader) + capacity;
  }
  return reinterpret_cast<uint8_t*>(frame.header + 1) + frame.length;
}

void Segment::commit(uint16_t kind, size_t bytes) {
  OpenFrame& frame = open_[kind];
  frame.crc = crc32(frame.crc, reinterpret_cast<uint8_t*>(frame.header + 1) + frame.length, bytes);
  frame.length += bytes;
  __atomic_store_n(&frame.header->commit, uint64_t{frame.crc} << 32 | frame.length,
                   __ATOMIC_RELEASE);
}

bool Segment::intern(const Text& text, size_t keep_back, uint32_t& index) {
  index = 0;
  if (!text.data) return true;
  if (text.memo && text.memo->segment_stamp == stamp_) {
    index = text.memo->index;
    return true;
  }
  // This is a cache: a text that has lost its place is just written again.
  uint64_t hash = hash_bytes(text.data, text.size);
  KnownText& known = known_[(hash >> 32) % kKnownTexts];
  if (!known.index || known.hash != static_cast<uint32_t>(hash) || known.size != text.size ||
      memcmp(base_ + known.offset, text.data, text.size) != 0) {
    uint8_t* at = reserve(TextEvent::kKind, 0, sizeof(TextEvent) + text.size, keep_back);
    if (!at) return false;
    TextEvent header{++texts_, static_cast<uint32_t>(text.size)};
    memcpy(at, &header, sizeof header);
    memcpy(at + sizeof header, text.data, text.size);
    commit(TextEvent::kKind, sizeof header + text.size);
    known = {static_cast<uint32_t>(hash), static_cast<uint32_t>(at + sizeof header - base_),
             header.length, header.index};
  }
  index = known.index;
  if (text.memo) *text.memo = {stamp_, index};
  return true;
}

bool Segment::append(uint16_t kind, const void* record, size_t size, const Text* texts,
                     bool urgent) {
  size_t keep_back = kind == SealEvent::kKind ? 0 : urgent ? kSealBytes : kKeptBackBytes;
  const TextFields& fields = kTextFields[kind];
  uint32_t indices[kMostTexts];
  for (int text = 0; text < fields.count; ++text) {
    if (!intern(texts[text], keep_back, indices[text])) return false;
  }
  uint8_t* at = reserve(kind, size, size, keep_back);
  if (!at) return false;
  memcpy(at, record, size);
  for (int text = 0; text < fields.count; ++text)
    memcpy(at + fields.offsets[text], &indices[text], 4);
  commit(kind, size);
  return true;
}

void Segment::seal() {
  SealEvent event{now()};
  append(SealEvent::kKind, &event, sizeof event, nullptr, true);
  // Trimming only saves space, and fails if a projector has already compressed the file.
  [[maybe_unused]] int trimmed = truncate(path_, used_);
  release();
}

void Segment::discard() {
  unlink(path_);
  release();
}

void Segment::release() {
  if (base_) munmap(base_, size_);
  munmap(this, sizeof(Segment));
}

}  // namespace wf
