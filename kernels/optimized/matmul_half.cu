// C = A B in half precision on any chip, plus a bias for each column and a ReLU if asked for. All
// are row-major. Sums are fp32, and are rounded once.
//
// A block makes a 128 x 128 tile of C, and each 32 of its threads 64 x 32 of that: on tensor cores
// if MMA is 1, and else by multiply-adds in the order of k. Slices of 32 come through a ring of
// STAGES in shared memory. WIDTH is 8 if every row of all three starts on 16 bytes, and else 1.
// Copies that pass through registers, as narrow ones and all of AMD's do, need STAGES to be 2.
#include "half.h"
#include "salt.h"
#if MMA
#include "warp_mma.h"
#endif

namespace {

using wf::Half;
using wf::Halves;
using wf::i64;
using wf::u32;

constexpr int kTile = 128, kSlice = 32, kThreads = 256;
// The padding puts eight rows of 16 bytes in different banks.
constexpr int kStrideA = kSlice + 8, kStrideB = kTile + 8;
constexpr int kSliceA = kTile * kStrideA, kStage = kSliceA + kSlice * kStrideB;
constexpr int kCopies = kTile * kSlice / WIDTH / kThreads;  // Of a thread, from each operand.
// TRACE has no registers to spare for that many narrow copies, so it makes them one by one.
constexpr bool kOneByOne = WIDTH == 1 && WF_SALT >= 2;
constexpr int kUnrolled = kOneByOne ? 1 : kCopies;
// Blocks that run together cover a square of C, and so share more in L2.
constexpr int kBandRows = 8;

template <int N>
WF_INLINE const Halves<N>* as(const Half* at) {
  return reinterpret_cast<const Halves<N>*>(at);
}

template <int N>
WF_INLINE Halves<N>* as(Half* at) {
  return reinterpret_cast<Halves<N>*>(at);
}

// A thread's copies of one operand's slice, which lie `Step` apart in shared memory.
#if WIDTH == 8
template <int Step>
struct Copies {
  wf::Copies<kCopies, 4> wide;

  WF_INLINE void start(int copy, Halves<8>* to, const Halves<8>* from, bool valid) {
    wide.start(copy, reinterpret_cast<float*>(to), reinterpret_cast<const float*>(from), valid);
  }
};

template <typename A, typename B>
WF_INLINE void await_oldest(const A& a, const B& b) {
  wf::await_copies<STAGES - 2>(a.wide, b.wide);
}
#else
template <int Step>
struct Copies {  // No asynchronous copy is as narrow as this.
  Half values[kCopies], *first;

  WF_INLINE void start(int copy, Halves<1>* to, const Halves<1>* from, bool valid) {
    if (copy == 0) first = to->at;
    (kOneByOne ? *to->at : values[copy]) = valid ? *from->at : 0;
  }

  WF_INLINE void land() const {
#pragma unroll
    for (int copy = 0; copy < kCopies && !kOneByOne; ++copy) first[copy * Step] = values[copy];
  }
};

template <typename A, typename B>
WF_INLINE void await_oldest(const A& a, const B& b) {
  static_assert(STAGES == 2, "registers hold one group of copies");
  a.land();
  b.land();
}
#endif

}  // namespace

WF_KERNEL(kThreads, BLOCKS)
wf_matmul_half(const Half* __restrict__ a, const Half* __restrict__ b,
               const Half* __restrict__ bias, Half* __restrict__ c, int m, int n, int k, int relu,
               wf::SaltBuffer* salt) {
  WF_SALT_BEGIN(salt, kLoad);
  const int tiles_m = (m - 1) / kTile + 1, tiles_n = (n - 1) / kTile + 1;
  const int band = blockIdx.x / (kBandRows * tiles_n) * kBandRows,
            in_band = blockIdx.x % (kBandRows * tiles_n);
  const int band_rows = tiles_m - band < kBandRows ? tiles_m - band : kBandRows;
  const int top = (band + in_band % band_rows) * kTile, left = in_band / band_rows * kTile;
  const int rows = m - top, columns = n - left;
  const int thread = threadIdx.x, lane = thread % 32;
  Half* const ring = reinterpret_cast<Half*>(wf::shared_memory());

  constexpr int kDownA = kThreads * WIDTH / kSlice, kDownB = kThreads * WIDTH / kTile;
  const int a_row = thread * WIDTH / kSlice, a_k = thread * WIDTH % kSlice;
  const int b_k = thread * WIDTH / kTile, b_column = thread * WIDTH % kTile;
  const Half* a_next = a + (i64{top} + a_row) * k + a_k;
  const Half* b_next = b + i64{b_k} * n + left + b_column;
  int k_left = k;
  Copies<kDownA * kStrideA> a_copies;
  Copies<kDownB * kStrideB> b_copies;
  auto fill = [&](int stage) __attribute__((always_inline)) {
    Half* const a_to = ring + stage + a_row * kStrideA + a_k;
    Half* const b_to = ring + stage + kSliceA + b_k * kStrideB + b_column;
    const Half *a_from = a_next, *b_from = b_next;
#pragma unroll kUnrolled
    for (int copy = 0; copy < kCopies; ++copy, a_from += i64{kDownA} * k) {
      const bool valid = a_row + copy * kDownA < rows && a_k < k_left;
      const auto* from = WF_GLOBAL_IF(valid, as<WIDTH>(valid ? a_from : a));
      a_copies.start(copy, WF_SHARED(as<WIDTH>(a_to + copy * kDownA * kStrideA)), from, valid);
    }
#pragma unroll kUnrolled
    for (int copy = 0; copy < kCopies; ++copy, b_from += i64{kDownB} * n) {
      const bool valid = b_k + copy * kDownB < k_left && b_column < columns;
      const auto* from = WF_GLOBAL_IF(valid, as<WIDTH>(valid ? b_from : b));
      b_copies.start(copy, WF_SHARED(as<WIDTH>(b_to + copy * kDownB * kStrideB)), from, valid);
    }
    wf::commit_copies();
    a_next += kSlice;
    b_next += i64{kSlice} * n;
    k_left -= kSlice;
  };

  // sums[i][j][x] is at row 16i + x / 2 * 8 and column 8j + x % 2 from the thread's own.
  const int warp_row = thread / 128 * 64, warp_column = thread / 32 % 4 * 32;
  const int own_row = warp_row + lane / 4, own_column = warp_column + lane % 4 * 2;
  float sums[4][4][4] = {};
  auto multiply = [&](const Half* a_slice, const Half* b_slice) __attribute__((always_inline)) {
#if MMA
    const Half* a_from = a_slice + (warp_row + lane % 16) * kStrideA + lane / 16 * 8;
    const Half* b_from = b_slice + lane % 16 * kStrideB + warp_column + lane / 16 * 8;
#pragma unroll
    for (int step = 0; step < kSlice; step += 16) {
      u32 a_now[4], b_now[2][4];
#pragma unroll
      for (int j = 0; j < 2; ++j)
        wf::load_matrices<true>(b_now[j], WF_SHARED(as<8>(b_from + step * kStrideB + 16 * j)));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        wf::load_matrices<false>(a_now, WF_SHARED(as<8>(a_from + 16 * i * kStrideA + step)));
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const u32* b_pair = b_now[j / 2] + j % 2 * 2;
          wf::warp_multiply(sums[i][j], a_now, b_pair[0], b_pair[1]);
        }
      }
    }
#else
    const Half *a_from = a_slice + own_row * kStrideA, *b_from = b_slice + own_column;
#pragma unroll 1
    for (int step = 0; step < kSlice; step += 2) {
      Halves<2> a_now[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) a_now[i] = *WF_SHARED(as<2>(a_from + 8 * i * kStrideA + step));
#pragma unroll
      for (int turn = 0; turn < 8; ++turn) {
        const int term = turn / 4, j = turn % 4;
        const Halves<2> b_now = *WF_SHARED(as<2>(b_from + (step + term) * kStrideB + 8 * j));
#pragma unroll
        for (int x = 0; x < 16; ++x) {
          float& sum = sums[x / 4][j][x % 4];
          sum = fmaf(wf::widen(a_now[x / 2].at[term]), wf::widen(b_now.at[x % 2]), sum);
        }
      }
    }
#endif
  };

#pragma unroll 1
  for (int stage = 0; stage < (STAGES - 1) * kStage; stage += kStage) fill(stage);
  int stage = 0, freed = (STAGES - 1) * kStage;
#pragma unroll 1
  while (k_left > -(STAGES - 1) * kSlice) {
    WF_PHASE(kLoad);
    await_oldest(a_copies, b_copies);
    WF_BARRIER(kCompute);
    fill(freed);
    multiply(ring + stage, ring + stage + kSliceA);
    freed = stage;
    stage = stage == (STAGES - 1) * kStage ? 0 : stage + kStage;
  }

  WF_PHASE(kStore);
  constexpr int kPack = WIDTH == 8 ? 2 : 1;
#pragma unroll
  for (int j = 0; j < 8; j += kPack) {
    const int column = own_column + j / 2 * 8 + j % 2;
    if (column >= columns) continue;
    float offsets[kPack];  // Adding -0 changes nothing, not even a zero's sign.
#pragma unroll
    for (int part = 0; part < kPack; ++part)
      offsets[part] = bias ? wf::widen(bias[left + column + part]) : -0.0f;
#pragma unroll
    for (int part = 0; part < kPack; ++part) wf::await_once(offsets[part]);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = own_row + 8 * i;
      Halves<kPack> values;
#pragma unroll
      for (int part = 0; part < kPack; ++part) {
        const float value = sums[i / 2][j / 2][i % 2 * 2 + j % 2 + part] + offsets[part];
        values.at[part] = wf::narrow(relu ? wf::relu(value) : value);
      }
      auto* to = WF_GLOBAL_IF(row < rows, as<kPack>(c + (i64{top} + row) * n + left + column));
      if (row < rows) *to = values;
    }
  }
  WF_SALT_END();
}
