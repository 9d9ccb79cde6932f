// The libvortex TEST DOUBLE's global memory. As in SimX, every address can be used unless a buffer
// forbids it: a null or wild pointer is no fault, but a store into the kernel's image is one.
#pragma once

#include "settings.h"

namespace vortex_double {

constexpr unsigned kRead = 1, kWrite = 2;
constexpr u32 kNeverWritten = 0xBAADF00D;

// Ends a launch where it stands. The host's wait still succeeds.
struct Fault {
  const char* what;
};

inline void scribble(void* bytes, u64 size) {
  for (u64 word = 0; word < size / 4; ++word) static_cast<u32*>(bytes)[word] = kNeverWritten;
}

// What is denied where. A range costs the same however long it is.
class Rights {
 public:
  Rights() { *edges_ = {0, 0}; }
  ~Rights() { free(edges_); }

  // 0 means no rule, and so every right. Any other value gives just the rights that it has.
  void allow(u64 address, u64 size, unsigned rights) {
    if (!size) return;
    u64 first = holding(address), last = holding(address + size);
    u64 before = first + (edges_[first].start < address), after = count_ - last - 1;
    unsigned beyond = edges_[last].denied;
    edges_ = static_cast<Edge*>(realloc(edges_, (count_ + 2) * sizeof(Edge)));
    memmove(edges_ + before + 2, edges_ + last + 1, after * sizeof(Edge));
    edges_[before] = {address, rights ? 3 & ~rights : 0};
    edges_[before + 1] = {address + size, beyond};
    count_ = before + 2 + after;
  }

  unsigned denied(u64 address, unsigned size) const {
    unsigned found = 0;
    for (u64 at = holding(address); at < count_ && edges_[at].start < address + size; ++at)
      found |= edges_[at].denied;
    return found;
  }

 private:
  struct Edge {
    u64 start;
    unsigned denied;  // Up to the next edge.
  };

  u64 holding(u64 address) const {
    u64 low = 0;
    for (u64 high = count_; high - low > 1;) {
      u64 middle = (low + high) / 2;
      (edges_[middle].start <= address ? low : high) = middle;
    }
    return low;
  }

  Edge* edges_ = static_cast<Edge*>(malloc(sizeof(Edge)));
  u64 count_ = 1;
};

class Memory {
 public:
  Rights rights;

  ~Memory() {
    for (uint8_t** table : tables_) {
      for (u64 page = 0; table && page < kPagesInTable; ++page) free(table[page]);
      free(table);
    }
  }

  // For a kernel's aligned access, which cannot cross a page.
  uint8_t* reach(u64 address, unsigned size, unsigned need) {
    if (address >> kAddressBits) throw Fault{"invalid memory address"};
    if (unsigned denied = rights.denied(address, size); denied & need) {
      printf("Memory access violation from 0x%lx to 0x%lx, allowed=%u, access flags=%u\n", address,
             address + size, 3 & ~denied, need);
      fflush(stdout);
      throw Fault{"invalid memory address"};
    }
    return byte_at(address);
  }

  // The host's copies pay no heed to rights.
  void copy(u64 address, void* host, u64 size, bool to_device) {
    auto* next = static_cast<uint8_t*>(host);
    for (u64 part; size; address += part, next += part, size -= part) {
      part = kPage - address % kPage;
      if (size < part) part = size;
      memcpy(to_device ? byte_at(address) : next, to_device ? next : byte_at(address), part);
    }
  }

 private:
  static constexpr u64 kPage = 4096, kPagesInTable = 1 << 14, kAddressBits = 39;

  uint8_t* byte_at(u64 address) {
    uint8_t**& table = tables_[address / kPage / kPagesInTable];
    if (!table) table = static_cast<uint8_t**>(calloc(kPagesInTable, sizeof *table));
    uint8_t*& page = table[address / kPage % kPagesInTable];
    if (!page) scribble(page = static_cast<uint8_t*>(malloc(kPage)), kPage);
    return page + address % kPage;
  }

  uint8_t** tables_[(u64{1} << kAddressBits) / kPage / kPagesInTable] = {};
};

struct Device;

struct Buffer {
  Device* device;
  u64 address, size;
  u64 extent;  // What it keeps others out of.
  Buffer* next = nullptr;
};

// The live buffers, by address. Freed memory keeps its contents, and is the first to be reused.
class Buffers {
 public:
  u64 used = 0;

  ~Buffers() {
    while (first_) remove(first_);
  }

  u64 first_gap(u64 extent) const {
    u64 address = 0x10000;
    for (Buffer* held = first_; held && held->address < address + extent; held = held->next)
      if (u64 end = (held->address + held->extent + 63) & ~u64{63}; end > address) address = end;
    return address;
  }

  // Ranges that only touch count too, as they do in SimX.
  const Buffer* meeting(u64 address, u64 extent) const {
    for (Buffer* held = first_; held; held = held->next)
      if (address <= held->address + held->extent && held->address <= address + extent) return held;
    return nullptr;
  }

  Buffer* add(const Buffer& wanted) {
    Buffer** link = &first_;
    while (*link && (*link)->address < wanted.address) link = &(*link)->next;
    auto* added = new Buffer(wanted);
    added->next = *link;
    used += added->extent;
    return *link = added;
  }

  // The handle is kept, marked, so that a later use of it is caught every time.
  void remove(Buffer* buffer) {
    Buffer** link = &first_;
    while (*link != buffer) link = &(*link)->next;
    *link = buffer->next;
    used -= buffer->extent;
    buffer->device = nullptr;
  }

 private:
  Buffer* first_ = nullptr;
};

}  // namespace vortex_double
