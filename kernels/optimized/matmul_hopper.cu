// C = A B in half precision on Hopper, plus a bias for each column and a ReLU if asked for. All are
// row-major, with rows that start on 16 bytes, and k is not 0. Sums are fp32, and are rounded once.
//
// A block stays, and makes one BLOCK_M x BLOCK_N tile of C after another. Its last warpgroup is the
// producer, which has TMA bring slices of 64 terms through a ring of STAGES. Each of the others is
// a consumer, which multiplies 64 rows. The tiles of a CLUSTER of blocks lie above each other, so
// each block fetches a share of B for all. Clusters go down BAND rows before they go across.
//
// A warp stores its 16 rows by TMA, 64 columns at a time, through OUTBOXES boxes of its own. With
// DEFER it keeps them in registers, rounded, and stores a box behind each of the next tile's first
// slices. With LATE_MARKS, salt reads the clock around a wait for data only if the data is late.
// With WATCHDOG, a barrier that is stuck is an error, and not a hang.
//
// With ZIGZAG, every other wave of tiles takes its slices backwards, and so starts on those that
// are in L2. benchmarks/tune_half.py measures each of these.
#include "hopper.h"
#include "salt.h"

namespace wf {
[[maybe_unused]] constexpr Phase kSetup = Phase(0), kDataWait = Phase(1), kTensorWait = Phase(2),
                                 kEpilogue = Phase(3);
}  // namespace wf

namespace {

using wf::Barrier;
using wf::kBoxColumns;
using wf::kRowBytes;
using wf::u32;
using wf::u64;

constexpr int kSlice = kBoxColumns, kStep = 16, kWarpRows = 16;
constexpr int kConsumerWarps = BLOCK_M / kWarpRows, kThreads = 32 * kConsumerWarps + 128;
constexpr int kBoxes = BLOCK_N / kBoxColumns;  // Across a tile.
constexpr int kBytesA = BLOCK_M * kRowBytes, kBoxBytesB = kSlice * kRowBytes;
constexpr int kStageBytes = kBytesA + kBoxes * kBoxBytesB, kOutboxBytes = kWarpRows * kRowBytes;
// TRACE calls functions, which may neither run beside a product nor meet a changed register count.
constexpr bool kDefers = DEFER && WF_SALT < 2, kMovesRegisters = kThreads > 256 && WF_SALT < 2;
static_assert((BLOCK_M == 64 || BLOCK_M == 128) && STAGES >= 2);
static_assert(kBoxes % CLUSTER == 0 && kBoxes % OUTBOXES == 0);

struct alignas(8) Corner {
  int top, left;
};

// The tiles of all clusters, in the order in which they are made. Where m ends inside a cluster,
// the blocks beyond it still fetch their share, and multiply zeros.
struct Tiles {
  int down, across;

  WF_INLINE Tiles(int m, int n)
      : down((m - 1) / (BLOCK_M * CLUSTER) + 1), across((n - 1) / BLOCK_N + 1) {}

  // Every other band runs backwards, and so starts on the columns of B that are in L2.
  WF_INLINE Corner corner(u32 tile, int rank) const {
    const u32 band = tile / (BAND * across), in_band = tile % (BAND * across);
    const u32 rows = down - band * BAND < BAND ? down - band * BAND : BAND;
    const int row = band * BAND + in_band % rows, column = in_band / rows;
    return {(row * CLUSTER + rank) * BLOCK_M, (band % 2 ? across - 1 - column : column) * BLOCK_N};
  }
};

// A place in the ring.
struct Turn {
  u32 stage = 0, parity = 0;

  WF_INLINE void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

}  // namespace

#if CLUSTER > 1
#define WF_CLUSTERED_KERNEL(threads) WF_KERNEL(threads, 1) __cluster_dims__(CLUSTER, 1, 1)
#else
#define WF_CLUSTERED_KERNEL(threads) WF_KERNEL(threads, 1)
#endif

WF_CLUSTERED_KERNEL(kThreads)
wf_matmul_hopper(const __grid_constant__ wf::TensorMap a, const __grid_constant__ wf::TensorMap b,
                 const wf::Half* __restrict__ bias, const __grid_constant__ wf::TensorMap c, int m,
                 int n, int k, int relu, wf::SaltBuffer* salt) {
  WF_SALT_BEGIN(salt, kSetup);
  char* const ring = wf::box_memory();
  char* const outboxes = ring + STAGES * kStageBytes;
  // A stage is full when its bytes have come, and empty when the cluster's consumers have read it.
  Barrier* const full =
      reinterpret_cast<Barrier*>(outboxes + kConsumerWarps * OUTBOXES * kOutboxBytes);
  Barrier* const empty = full + STAGES;
  // Of each stage's tile. A consumer that worked it out would keep the tensor cores waiting.
  Corner* const corners = reinterpret_cast<Corner*>(empty + STAGES);
  const int warp = wf::warp_in_block(), lane = threadIdx.x % 32;
  if (warp == kConsumerWarps && wf::elected()) {
    wf::prefetch(a);
    wf::prefetch(b);
    wf::prefetch(c);
    for (int stage = 0; stage < STAGES; ++stage) {
      wf::set_up(full + stage, 1);
      wf::set_up(empty + stage, kConsumerWarps * CLUSTER);
    }
    wf::publish_barriers();
  }
  wf::sync_warp();
  wf::sync_cluster<CLUSTER>();

  const Tiles tiles(m, n);
  const int first = blockIdx.x / CLUSTER, clusters = gridDim.x / CLUSTER;
  const int count = tiles.down * tiles.across, slices = (k - 1) / kSlice + 1;
  Turn turn;
  if (warp >= kConsumerWarps) {
    if constexpr (kMovesRegisters) wf::lower_registers<40>();
    if (warp == kConsumerWarps && wf::elected()) {
      const int rank = blockIdx.x % CLUSTER;
      for (int tile = first; tile < count; tile += clusters) {
        const Corner corner = tiles.corner(tile, rank);
        const bool backwards = ZIGZAG && tile / clusters % 2;
#pragma unroll 1
        for (int slice = 0; slice < slices; ++slice, turn.advance()) {
          const int term = (backwards ? slices - 1 - slice : slice) * kSlice;
          char* const stage = ring + turn.stage * kStageBytes;
          wf::await_phase<WATCHDOG>(empty + turn.stage, turn.parity ^ 1);
          corners[turn.stage] = corner;
          wf::arrive_expecting(full + turn.stage, kStageBytes);
          wf::load_box<1>(stage, a, corner.top, term, full + turn.stage);
#pragma unroll
          for (int own = 0; own < kBoxes / CLUSTER; ++own) {
            const int box = rank * (kBoxes / CLUSTER) + own;
            wf::load_box<CLUSTER>(stage + kBytesA + box * kBoxBytesB, b, term,
                                  corner.left + box * kBoxColumns, full + turn.stage);
          }
        }
      }
      // The block must outlive the other blocks' last arrivals at its barriers. And a consumer that
      // is stuck shows here, if not before.
      for (int left = CLUSTER > 1 || WATCHDOG ? STAGES : 0; left; --left, turn.advance())
        wf::await_phase<WATCHDOG>(empty + turn.stage, turn.parity ^ 1);
    }
  } else {
    if constexpr (kMovesRegisters) wf::raise_registers<232>();
    const u64 a_start = wf::describe_operand(ring + warp / 4 * 64 * kRowBytes);
    const u64 b_start = wf::describe_operand(ring + kBytesA, kBoxBytesB);
    auto release = [&](u32 stage) {
      if (lane < CLUSTER) wf::arrive<CLUSTER>(empty + stage, lane);
    };

    u32 held[BLOCK_N / 4] = {};  // The last tile's sums, in rounded pairs.
    // One bit, for the box of those that is next. A number would become an index into `held`, and
    // move it to local memory.
    u32 next_box = 0;
    Corner held_at = {};
    auto store_next_box = [&]() __attribute__((always_inline)) {
      const u32 outbox = warp * OUTBOXES + u32(held_at.left) / kBoxColumns % OUTBOXES;
      char* const box = outboxes + outbox * kOutboxBytes;
      if (wf::elected()) wf::await_stores<OUTBOXES - 1>();
      wf::sync_warp();
      wf::Halves<8>*rows[4], *const row = reinterpret_cast<wf::Halves<8>*>(box) + lane % 16 * 8;
#pragma unroll
      for (int part = 0; part < 4; ++part)
        rows[part] = WF_SHARED(row + ((2 * part + lane / 16) ^ lane % 8));
#pragma unroll
      for (int next = 0; next < kBoxes; ++next) {
        if (!(next_box >> next & 1)) continue;
#pragma unroll
        for (int part = 0; part < 4; ++part)
          wf::store_matrices(rows[part], held + 16 * next + 4 * part);
      }
      wf::fence_for_tma();
      wf::sync_warp();
      if (wf::elected()) wf::store_box(c, held_at.top, held_at.left, box);
      held_at.left += kBoxColumns;
      next_box = next_box * 2 % (1 << kBoxes);
    };

    WF_PHASE(kTensorWait);
    for (int tile = first; tile < count; tile += clusters) {
      float sums[BLOCK_N / 2];
      u32 last_stage = 0;
      int slice = 0;
#pragma unroll 1
      do {
        if (!(WF_SALT && LATE_MARKS && wf::has_ended(full + turn.stage, turn.parity))) {
          WF_PHASE(kDataWait);
          wf::await_phase<false>(full + turn.stage, turn.parity);
          WF_PHASE(kTensorWait);
        }
        const u32 offset = turn.stage * (kStageBytes / 16);
        wf::open_products();
#pragma unroll
        for (int term = 0; term < kSlice; term += kStep) {
          wf::start_product(sums, a_start + (offset + term * 2 / 16),
                            b_start + (offset + term * kRowBytes / 16), slice || term);
        }
        wf::commit_products();
        wf::await_products<1>(sums);
        if (slice) release(last_stage);
        last_stage = turn.stage;
        turn.advance();
        if (kDefers && next_box) {
          WF_PHASE(kEpilogue);
          store_next_box();
          WF_PHASE(kTensorWait);
        }
      } while (++slice < slices);
      const Corner corner = corners[last_stage];
      wf::await_products<0>(sums);
      wf::sync_warp();
      release(last_stage);

      WF_PHASE(kEpilogue);
#pragma unroll 1
      while (kDefers && next_box) store_next_box();  // If there were fewer slices than boxes.
      if (bias) {
#pragma unroll
        for (int j = 0; j < BLOCK_N / 8; ++j) {
          const int column = corner.left + 8 * j + lane % 4 * 2;
          const auto* from = reinterpret_cast<const u32*>(bias + (column < n ? column : 0));
          const u32 pair = *WF_GLOBAL(from);
#pragma unroll
          for (int x = 0; x < 4; ++x) sums[4 * j + x] += wf::widen(pair >> x % 2 * 16);
        }
      }
      if (relu) {
#pragma unroll
        for (float& sum : sums) sum = wf::relu(sum);
      }
#pragma unroll
      for (int pair = 0; pair < BLOCK_N / 4; ++pair)
        held[pair] = wf::narrow_pair(sums[2 * pair], sums[2 * pair + 1]);
      held_at = {corner.top + warp * kWarpRows, corner.left};
      next_box = 1;
#pragma unroll 1
      while ((!kDefers || tile + clusters >= count) && next_box) store_next_box();
      WF_PHASE(kTensorWait);
    }
    WF_PHASE(kEpilogue);
    if (wf::elected()) wf::await_stores<0>();
  }
  WF_SALT_END();
}
