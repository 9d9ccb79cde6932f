// The templates' salt: the marks of <warpforge/salt.h>, handed in through an argument and not
// through a port. These two take the place of WF_SALT_PHASES:
//
//   WF_SALT_BEGIN(buffer, kLoad);      first, in every thread; names the phase that starts
//   WF_SALT_END();                     last, in every thread
//
// WF_BARRIER(kCompute) is __syncthreads(), timed as kWait, and names the phase that follows.
// A site is known by its line, so a line holds one at most.
#pragma once

#include "portable.h"

#define WF_SALT_BY_ARGUMENT_
#include <warpforge/costs.h>
#include <warpforge/salt.h>

namespace wf {

enum Phase { kLoad, kCompute, kWait, kStore, kPhases };

// NVRTC would leave a global variable behind for each constexpr.
enum { kMostSites = 16, kMostBlocks = 1 << 16 };

// As the block's first warp saw it. Cycles wrap after about two seconds in one block.
struct BlockSalt {
  u64 start, end;
  u32 cycles[kPhases];
  u32 unit, unused;
};

// Sums over each time that a warp came by.
struct SiteSalt {
  u32 line, kind;
  u64 requests, lanes;
  u64 cost, least_cost;
};

// For TRACE, the host zeroes all that precedes `blocks`. It need only allocate a record for each
// block of the grid, up to kMostBlocks; later blocks leave none.
struct SaltBuffer {
  SiteSalt sites[kMostSites];
  u64 unrecorded_requests;  // At sites beyond kMostSites.
  BlockSalt blocks[kMostBlocks];
};

#if WF_SALT

// Null but for one thread of a block.
WF_INLINE BlockSalt* record_of_block(SaltBuffer* buffer) {
  // Through block_in_grid(), AMD's compiler would order the operands otherwise than was verified.
  u64 block = blockIdx.x + u64{gridDim.x} * (blockIdx.y + u64{gridDim.y} * blockIdx.z);
  return thread_in_block() == 0 && block < kMostBlocks ? &buffer->blocks[block] : nullptr;
}

struct PhaseClock : Clock<Phase, kPhases> {
  WF_INLINE PhaseClock(SaltBuffer* buffer, Phase first) : Clock(first) {
    if (BlockSalt* record = record_of_block(buffer)) record->start = device_time();
    start(first);
  }

  WF_INLINE void finish(SaltBuffer* buffer) {
    stop();
    if (BlockSalt* record = record_of_block(buffer)) {
      record->end = device_time();
      record->unit = compute_unit();
#pragma unroll
      for (int phase = 0; phase < kPhases; ++phase) record->cycles[phase] = spent[phase];
    }
  }
};

#endif

#if WF_SALT >= 2

// What one thread has counted at one site.
struct Counts {
  u32 line, kind, requests, lanes, cost, least_cost;
};

WF_INLINE SiteSalt* claim(SaltBuffer* buffer, u32 line) {
#if defined(__HIP__)
#pragma unroll 1  // Unrolled, it saves registers in scratch memory.
#endif
  for (SiteSalt& site : buffer->sites) {
    u32 owner = atomicCAS(&site.line, 0u, line);
    if (!owner || owner == line) return &site;
  }
  return nullptr;
}

// `total` is null for a site that has no room.
WF_INLINE void add_up(SaltBuffer* buffer, SiteSalt* total, const Counts& counts) {
  atomicAdd(total ? &total->requests : &buffer->unrecorded_requests, u64{counts.requests});
  if (!total) return;
  atomicExch(&total->kind, counts.kind);
  atomicAdd(&total->lanes, u64{counts.lanes});
  atomicAdd(&total->cost, u64{counts.cost});
  atomicAdd(&total->least_cost, u64{counts.least_cost});
}

// What one thread has counted for its warp. The first active lane counts each request. `Place`
// says which of the kernel's marks this is, from 0.
struct SiteCounts {
  Counts sites[kMostSites + 1] = {};

#if WF_AS_AMD
  // Every index is a constant, so the sites in use are registers, and there is no scratch memory.
  struct Request {
    u32 lanes;  // Zero, as is the cost, in all but the lane that counts it.
    Cost cost;
  };

  // A call that takes no stack. Its branches, if inlined, would keep the kernel's operands alive.
  template <u32 Size>
  __device__ __attribute__((noinline)) static Request measure(u32 line, SiteKind kind, u64 address,
                                                              bool counted) {
    Lanes active = ballot(active_lanes(line), counted);
    if (!counted) return {};
    Cost cost = cost_of(active, kind, address, Size);
    return leads(active) ? Request{u32(__popcll(active)), cost} : Request{};
  }

  template <int Place, u32 Size>
  WF_INLINE void count(u32 line, SiteKind kind, u64 address, bool counted) {
    auto [lanes, request] = measure<Size>(line, kind, address, counted);
    Counts& counts = sites[Place < kMostSites ? Place : kMostSites];
    counts.line = line;
    counts.kind = kind;
    counts.requests += lanes != 0;
    counts.lanes += lanes;
    counts.cost += request.cost;
    counts.least_cost += request.least_cost;
  }

  __device__ __attribute__((noinline)) static void hand_in(SaltBuffer* buffer, Counts counts,
                                                           bool has_room) {
    add_up(buffer, has_room ? claim(buffer, counts.line) : nullptr, counts);
  }

  template <int Place = 0>
  WF_INLINE void finish(SaltBuffer* buffer) {
    if (sites[Place].requests) hand_in(buffer, sites[Place], Place < kMostSites);
    if constexpr (Place < kMostSites) finish<Place + 1>(buffer);
  }
#else
  template <int Place, u32 Size>
  WF_INLINE void count(u32 line, SiteKind kind, u64 address, bool counted) {
    count(line, kind, address, Size, counted);
  }

  __device__ __noinline__ void count(u32 line, SiteKind kind, u64 address, u32 size, bool counted) {
    Lanes active = ballot(active_lanes(line), counted);
    if (!counted) return;
    Cost request = cost_of(active, kind, address, size);
    if (!leads(active)) return;
    int site = 0;
    while (site < kMostSites && sites[site].line && sites[site].line != line) ++site;
    Counts& counts = sites[site];
    counts.line = line;
    counts.kind = kind;
    counts.requests += 1;
    counts.lanes += __popcll(active);
    counts.cost += request.cost;
    counts.least_cost += request.least_cost;
  }

  __device__ __noinline__ void finish(SaltBuffer* buffer) {
    for (const auto& counts : sites) {
      if (!counts.requests) break;
      add_up(buffer, &counts == &sites[kMostSites] ? nullptr : claim(buffer, counts.line), counts);
    }
  }
#endif

  template <int Place, typename T>
  WF_INLINE T* access(u32 line, SiteKind kind, T* pointer, bool made = true) {
    count<Place, sizeof(T)>(line, kind, address_of(kind, pointer), made);
    return pointer;
  }

  template <int Place = 0>
  WF_INLINE bool branch(u32 line, bool taken) {
    count<Place, 0>(line, kBranch, taken, true);
    return taken;
  }
};

#endif

}  // namespace wf

#if WF_SALT >= 2
#if WF_AS_AMD             // NVRTC has no __COUNTER__.
enum { wf_first_place };  // For a kernel of the same file that has a port.
#define WF_SITES_BEGIN_                      \
  enum { wf_first_place = __COUNTER__ + 1 }; \
  wf::SiteCounts wf_sites
#undef WF_PLACE_
#define WF_PLACE_ __COUNTER__ - wf_first_place
#else
#define WF_SITES_BEGIN_ wf::SiteCounts wf_sites
#endif
#define WF_SITES_END_ wf_sites.finish(wf_buffer)
#else
#define WF_SITES_BEGIN_
#define WF_SITES_END_
#endif

#if WF_SALT
#define WF_SALT_BEGIN(buffer, phase)        \
  namespace wf_phases = wf;                 \
  wf::SaltBuffer* const wf_buffer = buffer; \
  WF_SITES_BEGIN_;                          \
  wf::PhaseClock wf_clock(wf_buffer, wf::phase)
#define WF_SALT_END()         \
  wf_clock.finish(wf_buffer); \
  WF_SITES_END_
#define WF_BARRIER(next) (WF_PHASE(kWait), __syncthreads(), wf::settle(), WF_PHASE(next))
#else
#define WF_BARRIER(next) __syncthreads()
#define WF_SALT_BEGIN(buffer, phase)
#define WF_SALT_END()
#endif
