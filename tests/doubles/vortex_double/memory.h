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

class Memory {
 public:
  // For a kernel's aligned access, which cannot cross a page.
  uint8_t* reach(u64 address, unsigned size, unsigned need) {
    if (address >> kAddressBits) throw Fault{"invalid memory address"};
    Page* page = find(address, true);
    unsigned at = address % kPage;
    if (unsigned denied = page->denied[at] | page->denied[at + size - 1]; denied & need) {
      printf("Memory access violation from 0x%lx to 0x%lx, allowed=%u, access flags=%u\n", address,
             address + size, 3 & ~denied, need);
      fflush(stdout);
      throw Fault{"invalid memory address"};
    }
    return page->bytes + at;
  }

  // The host's copies pay no heed to rights.
  void copy(u64 address, void* host, u64 size, bool to_device) {
    auto* next = static_cast<uint8_t*>(host);
    for (u64 part; size; address += part, next += part, size -= part) {
      part = within_page(address, size);
      uint8_t* device = find(address, true)->bytes + address % kPage;
      memcpy(to_device ? device : next, to_device ? next : device, part);
    }
  }

  // 0 means no rule, and so every right. Any other value gives just the rights that it has.
  void allow(u64 address, u64 size, unsigned rights) {
    unsigned denied = rights ? 3 & ~rights : 0;
    for (u64 part; size; address += part, size -= part) {
      part = within_page(address, size);
      if (Page* page = find(address, denied)) memset(page->denied + address % kPage, denied, part);
    }
  }

 private:
  static constexpr u64 kPage = 4096, kPagesInTable = 1 << 14, kAddressBits = 39;

  struct Page {
    alignas(8) uint8_t bytes[kPage];
    uint8_t denied[kPage];
  };

  static u64 within_page(u64 address, u64 size) {
    u64 left = kPage - address % kPage;
    return size < left ? size : left;
  }

  Page* find(u64 address, bool create) {
    Page**& table = tables_[address / kPage / kPagesInTable];
    if (!table) table = static_cast<Page**>(calloc(kPagesInTable, sizeof(Page*)));
    Page*& page = table[address / kPage % kPagesInTable];
    if (!page && create) scribble((page = new Page{})->bytes, kPage);
    return page;
  }

  // Pages are never given back: the double lives in short processes.
  Page** tables_[(u64{1} << kAddressBits) / kPage / kPagesInTable] = {};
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
