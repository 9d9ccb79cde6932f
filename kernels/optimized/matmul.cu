// C = A B, plus a bias for each column and a ReLU if asked for. All are row-major.
//
// A block makes one BLOCK_M x BLOCK_N tile of C, and a thread THREAD_M x THREAD_N of that. Slices
// of BLOCK_K come through a ring of STAGES in shared memory. Each element is one chain of fused
// multiply-adds in the order of k, so neither the tiling nor salt changes a bit of the result.
//
// A slice of A is stored transposed, so that a thread reads four of its rows at once. The copies of
// a later slice start at step COPY_AT of the current one. BLOCKS must fit on one multiprocessor.
// WIDTH is 4 if every row of all three starts on 16 bytes, and else 1. On AMD, STAGES is 2.
#include "salt.h"

namespace {

using wf::Floats;
using wf::i64;

constexpr int kLanesN = 8, kLanesM = WF_WARP / kLanesN;
constexpr int kWarpsN = BLOCK_N / (kLanesN * THREAD_N);
constexpr int kThreads = BLOCK_M / THREAD_M * (BLOCK_N / THREAD_N);
// The padding puts neighbouring values of k in different banks.
constexpr int kStrideA = BLOCK_M + 4;
constexpr int kSliceA = BLOCK_K * kStrideA, kStage = kSliceA + BLOCK_K * BLOCK_N;
// Blocks that run together cover a square of C, and so share more in L2.
constexpr int kBandRows = 8;

// How a block's threads cover a slice, a few whole rows at a time.
template <int Rows, int Columns, int Width>
struct Cover {
  static constexpr int kAcross = Columns / Width < kThreads ? Columns / Width : kThreads;
  static constexpr int kDown = kThreads / kAcross;
  enum { kTurnsAcross = Columns / (kAcross * Width) };
  using Copies = wf::Copies<Rows / kDown * kTurnsAcross, Width>;
  static_assert(kThreads % kAcross == 0 && Rows % kDown == 0 && Columns % (kAcross * Width) == 0);
};
using CoverA = Cover<BLOCK_M, BLOCK_K, 1>;
using CoverB = Cover<BLOCK_K, BLOCK_N, WIDTH>;

template <int N>
WF_INLINE const Floats<N>* as(const float* at) {
  return reinterpret_cast<const Floats<N>*>(at);
}

template <int N>
WF_INLINE Floats<N>* as(float* at) {
  return reinterpret_cast<Floats<N>*>(at);
}

}  // namespace

WF_KERNEL(kThreads, BLOCKS)
wf_matmul(const float* __restrict__ a, const float* __restrict__ b, const float* __restrict__ bias,
          float* __restrict__ c, int m, int n, int k, int relu, wf::SaltBuffer* salt) {
  WF_SALT_BEGIN(salt, kLoad);
  const int tiles_m = (m - 1) / BLOCK_M + 1, tiles_n = (n - 1) / BLOCK_N + 1;
  const int band = blockIdx.x / (kBandRows * tiles_n) * kBandRows,
            in_band = blockIdx.x % (kBandRows * tiles_n);
  const int band_rows = tiles_m - band < kBandRows ? tiles_m - band : kBandRows;
  const int top = (band + in_band % band_rows) * BLOCK_M, left = in_band / band_rows * BLOCK_N;
  const int rows = m - top, columns = n - left;
  const int thread = threadIdx.x, warp = thread / WF_WARP, lane = thread % WF_WARP;
  float* const ring = wf::shared_memory();

  const int a_row = thread / CoverA::kAcross, a_k = thread % CoverA::kAcross;
  const int b_k = thread / CoverB::kAcross, b_column = thread % CoverB::kAcross * WIDTH;
  const float* a_next = a + i64{top + a_row} * k + a_k;
  const float* b_next = b + i64{b_k} * n + left + b_column;
  float* const a_to = ring + (a_k * kStrideA + a_row);
  float* const b_to = ring + kSliceA + b_k * BLOCK_N + b_column;
  int k_left = k;
  // Only slices at an edge pay for checks.
  const int k_for_whole = rows >= BLOCK_M && columns >= BLOCK_N ? BLOCK_K : 0x7fffffff;
  CoverA::Copies a_copies;
  CoverB::Copies b_copies;
  auto copy_slice = [&](int stage, bool whole) {
#pragma unroll
    for (int row = 0; row < BLOCK_M; row += CoverA::kDown) {
      bool valid = whole || (a_row + row < rows && a_k < k_left);
      const float* from = WF_GLOBAL_IF(valid, valid ? a_next + i64{row} * k : a);
      a_copies.start(row / CoverA::kDown, WF_SHARED(a_to + stage + row), from, valid);
    }
#pragma unroll
    for (int row = 0; row < BLOCK_K; row += CoverB::kDown) {
#pragma unroll
      for (int column = 0; column < BLOCK_N; column += CoverB::kAcross * WIDTH) {
        bool valid = whole || (b_k + row < k_left && b_column + column < columns);
        const float* from = valid ? b_next + i64{row} * n + column : b;
        auto* to = WF_SHARED(as<WIDTH>(b_to + stage + row * BLOCK_N + column));
        int copy = row / CoverB::kDown * CoverB::kTurnsAcross + column / (CoverB::kAcross * WIDTH);
        b_copies.start(copy, to->at, WF_GLOBAL_IF(valid, as<WIDTH>(from))->at, valid);
      }
    }
  };
  auto fill = [&](int stage, bool whole) {
    copy_slice(stage, whole);
    wf::commit_copies();
    a_next += BLOCK_K;
    b_next += i64{BLOCK_K} * n;
    k_left -= BLOCK_K;
  };

  // A thread's rows and columns come in fours, between which lie those of the warp's other lanes.
  // Lanes are laid out in zigzags of two rows, so that neighbours read the same words.
  const int lane_m = lane / (2 * kLanesN) * 2 + lane % 2, lane_n = lane / 2 % kLanesN;
  const int own_row = warp / kWarpsN * kLanesM * THREAD_M + lane_m * 4;
  const int own_column = warp % kWarpsN * kLanesN * THREAD_N + lane_n * 4;
  const float* const a_from = ring + own_row;
  const float* const b_from = ring + kSliceA + own_column;
  // The operands of one step are fetched while those of the last are multiplied.
  float a_now[2][THREAD_M];
  Floats<4> b_now[2][THREAD_N / 4];
  auto fetch = [&](int stage, int step) {
#pragma unroll
    for (int i = 0; i < THREAD_M; i += 4) {
      Floats<4> four = *WF_SHARED(as<4>(a_from + stage + step * kStrideA + i * kLanesM));
      for (int j = 0; j < 4; ++j) a_now[step % 2][i + j] = four.at[j];
    }
#pragma unroll
    for (int j = 0; j < THREAD_N / 4; ++j)
      b_now[step % 2][j] = *WF_SHARED(as<4>(b_from + stage + step * BLOCK_N + j * kLanesN * 4));
  };

#pragma unroll 1
  for (int stage = 0; stage < (STAGES - 1) * kStage; stage += kStage) fill(stage, false);
  wf::await_copies<STAGES - 2>(a_copies, b_copies);
  WF_PHASE(kWait);
  __syncthreads();
  WF_PHASE(kCompute);
  fetch(0, 0);
  float sums[THREAD_M][THREAD_N] = {};
  int stage = 0, freed = (STAGES - 1) * kStage;
  auto multiply_slice = [&](bool whole) __attribute__((always_inline)) {
#pragma unroll
    for (int step = 0; step < BLOCK_K; ++step) {
      if (step == BLOCK_K - 1) {
        // All of this slice is in registers, so after the barrier its stage is free.
        WF_PHASE(kLoad);
        wf::await_copies<STAGES - 2>(a_copies, b_copies);
        WF_PHASE(kWait);
        __syncthreads();  // WF_BARRIER would stop products from hiding it: 7% of a small tile.
        WF_PHASE(kCompute);
        freed = stage;
        stage = stage == (STAGES - 1) * kStage ? 0 : stage + kStage;
      }
      fetch(stage, (step + 1) % BLOCK_K);
      if (step == COPY_AT) fill(freed, whole);
      // To and fro, so that each product shares an operand with the last.
#pragma unroll
      for (int x = 0; x < THREAD_M * THREAD_N; ++x) {
        int i = x / THREAD_N, j = i % 2 ? THREAD_N - 1 - x % THREAD_N : x % THREAD_N;
        sums[i][j] = fmaf(a_now[step % 2][i], b_now[step % 2][j / 4].at[j % 4], sums[i][j]);
      }
    }
  };
#pragma unroll 1
  while (k_left >= k_for_whole) multiply_slice(true);
#pragma unroll 1
  while (k_left > -(STAGES - 1) * BLOCK_K) multiply_slice(false);

  WF_PHASE(kStore);
#pragma unroll
  for (int j = 0; j < THREAD_N; j += WIDTH) {
    const int column = own_column + j / 4 * kLanesN * 4 + j % 4;
    if (column >= columns) continue;
    float offsets[WIDTH];  // Adding -0 changes nothing, not even a zero's sign.
#pragma unroll
    for (int part = 0; part < WIDTH; ++part)
      offsets[part] = bias ? bias[left + column + part] : -0.0f;
#pragma unroll
    for (int part = 0; part < WIDTH; ++part) wf::await_once(offsets[part]);
#pragma unroll
    for (int i = 0; i < THREAD_M; ++i) {
      const int row = own_row + (i / 4 * kLanesM * 4 + i % 4);
      Floats<WIDTH> values;
#pragma unroll
      for (int part = 0; part < WIDTH; ++part) {
        float value = sums[i][j + part] + offsets[part];
        values.at[part] = relu ? wf::relu(value) : value;
      }
      auto* to = WF_GLOBAL_IF(row < rows, as<WIDTH>(c + i64{top + row} * n + left + column));
      if (row < rows) *to = values;
    }
  }
  WF_SALT_END();
}
