// What the marks of a kernel with a port act on.
#pragma once

#include <warpforge/clock.h>
#include <warpforge/description.h>
#include <warpforge/slot.h>
#if WF_SALT >= 2
#include <warpforge/sites.h>
#endif

namespace wf {

// By its bits, as a half or a vector has no conversion to a float.
template <typename Value>
WF_INLINE void await_all(const Value& loaded) {
  const auto value = loaded;
  float words[(sizeof(Value) + 3) / 4] = {};
#if defined(__CUDACC_RTC__)
  memcpy(words, &value, sizeof(Value));
#else
  __builtin_memcpy(words, &value, sizeof(Value));
#endif
#pragma unroll
  for (u32 word = 0; word < sizeof(words) / 4; ++word) await_value(words[word]);
}

template <typename Value, decltype(sizeof(0)) Size>
WF_INLINE void await_all(const Value (&values)[Size]) {
#pragma unroll
  for (u32 each = 0; each < Size; ++each) await_all(values[each]);
}

// One thread's salt, from the kernel's first statement to whichever way it leaves. `File` is the
// hash of the kernel's path.
template <typename Phase, int Count, u64 File>
struct ThreadSalt {
  using Phases = Phase;

  const u64 description;
  const u32 description_bytes;
#if WF_SALT >= 2
  const u64 slot = port::Sites::join();
#endif
  // Only x is tested, as the kernel has most likely read that anyway.
  const u64 start = threadIdx.x == 0 ? device_time() : 0;
  Clock<Phase, Count> clock{Phase(0)};

  template <int Size>
  WF_INLINE explicit ThreadSalt(const Description<Size>& text)
      : description(reinterpret_cast<u64>(&text)), description_bytes(Size) {
    clock.start(Phase(0));
  }

  ThreadSalt(const ThreadSalt&) = delete;
  ThreadSalt& operator=(const ThreadSalt&) = delete;

  // Threads come here one by one, and others may be waiting at a barrier for them to exit. So none
  // waits for another of its block.
  WF_INLINE ~ThreadSalt() {
    if (threadIdx.x | threadIdx.y | threadIdx.z) return;
    settle();
    clock.stop();
    const u64 end = device_time();
#if WF_SALT >= 2
    if (block_in_grid() >= port::kMostRecords) return;
#else
    const u64 slot = port::slot_of_block();
#endif
    if (!slot) return;
    u32 counts[port::kMostPhases] = {};
#pragma unroll
    for (int phase = 0; phase < Count; ++phase) counts[phase] = clock.spent[phase];
    port::write_record(slot, description, description_bytes, start, end, counts);
  }

  WF_INLINE static bool is_in(u64 file) { return file == File; }
};

// A pointer to it, which lambdas and functions can copy.
template <typename Thread>
struct Marks {
  using Phases = typename Thread::Phases;

  Thread* thread;
  // A kernel has one file. Sites in another count at this line of the call that led there.
  u32 caller;

  WF_INLINE u32 placed(u32 line) const { return caller ? caller : line; }
  WF_INLINE Marks passed(u32 line) const { return Marks{thread, placed(line)}; }

  template <u64 File>
  WF_INLINE Marks taken() const {
    return Marks{thread, Thread::is_in(File) ? 0 : caller};
  }

  WF_INLINE void enter(Phases next) const {
    settle();
    thread->clock.enter(next);
  }

#if WF_SALT >= 2
  // A value that is wider than its alignment, such as a float3, takes several instructions.
  template <int, typename Value>
  WF_INLINE Value* access(u32 line, SiteKind kind, Value* pointer, bool made = true) const {
    enum : u32 { kWidth = alignof(Value) < 16 ? alignof(Value) : 16 };
    if (!thread->slot) return pointer;
#pragma unroll 1
    for (u32 offset = 0; offset < sizeof(Value); offset += kWidth) {
      const u64 address = address_of(kind, pointer) + offset;
      port::Sites::count<kWidth>(thread->slot, placed(line), kind, address, made);
    }
    return pointer;
  }

  template <int>
  WF_INLINE bool branch(u32 line, bool way) const {
    if (thread->slot) port::Sites::count<4>(thread->slot, placed(line), kBranch, way, true);
    return way;
  }
#endif
};

}  // namespace wf

#define WF_NAME_MARKS_(...)          \
  const auto wf_clock = __VA_ARGS__; \
  const auto wf_sites = wf_clock;    \
  static_cast<void>(wf_sites)

#define WF_START_(names, ...)                                                             \
  enum class wf_phases { __VA_ARGS__ };                                                   \
  enum { wf_count = ::wf::occurrences(',', names, sizeof(names)) + 1 };                   \
  static_assert(int(wf_count) <= int(::wf::port::kMostPhases),                            \
                "WF_SALT_PHASES takes at most 8 phases: merge some");                     \
  static_assert(sizeof(names) > 1 && !::wf::occurrences('=', names, sizeof(names)),       \
                "WF_SALT_PHASES takes plain names, as in WF_SALT_PHASES(load, compute)"); \
  WF_DESCRIBE_(wf_description, "origin\theader\nphases\t" names "\nfile\t",               \
               "\nentry\t0\t" WF_DIGITS_(__LINE__) "\n");                                 \
  ::wf::ThreadSalt<wf_phases, wf_count, WF_FILE_HASH_> wf_thread(wf_description);         \
  WF_NAME_MARKS_(::wf::Marks<decltype(wf_thread)>{&wf_thread, 0})
