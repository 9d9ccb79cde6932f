// Eight ways for the lanes of a warp to part, each by its own value of `in`. Every kernel has the
// same parameters. `side` is written only on some paths, so a lane that runs a path which is not
// its own leaves a mark there.

extern "C" __global__ void diverge_if_else(const unsigned* in, unsigned* out, unsigned* side,
                                           int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  unsigned value = in[i];
  if (value & 1) {
    side[i] = value;
    value = 3 * value + 1;
  } else {
    value = value / 2;
  }
  out[i] = value + i;
}

extern "C" __global__ void diverge_nested(const unsigned* in, unsigned* out, unsigned* side,
                                          int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  unsigned value = in[i], result;
  if (value & 1) {
    if (value & 2) {
      if (value & 4) side[i] = 1;
      result = value + 10;
    } else {
      result = value * 5;
    }
    result ^= 0xff;
  } else if (value & 2) {
    result = value >> 3;
  } else {
    if (value & 4) side[i] = 2;
    result = ~value;
  }
  out[i] = result + i;
}

// From no turns to seven, and an inner loop whose length changes with each.
extern "C" __global__ void diverge_loop(const unsigned* in, unsigned* out, unsigned* side, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  unsigned value = in[i], turns = value & 7;
  for (unsigned turn = 0; turn < turns; ++turn) {
    for (unsigned bits = value >> 8 & 7; bits; bits >>= 1) value += bits;
    value = value * 1664525 + 1013904223;
    side[i] = turn;
  }
  out[i] = value;
}

extern "C" __global__ void diverge_break_continue(const unsigned* in, unsigned* out, unsigned* side,
                                                  int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  unsigned value = in[i], sum = 0, place;
  for (place = 0; place < 10; ++place) {
    unsigned digit = value >> 3 * place & 7;
    if (digit < 2) continue;
    if (digit == 7) {
      side[i] = place;
      break;
    }
    sum = 7 * sum + digit;
  }
  out[i] = 16 * sum + place;
}

// Lanes leave before a loop, from inside it, and at the end.
extern "C" __global__ void diverge_early_return(const unsigned* in, unsigned* out, unsigned* side,
                                                int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  unsigned value = in[i];
  out[i] = 100;
  if ((value & 3) == 0) return;
  for (unsigned place = 1; place < 5; ++place) {
    if ((value >> 2 * place & 3) == 0) return;
    out[i] = place;
  }
  side[i] = value;
}

// Dense enough for a jump table, with a case that falls through.
extern "C" __global__ void diverge_switch(const unsigned* in, unsigned* out, unsigned* side,
                                          int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  unsigned value = in[i];
  switch (value & 7) {
    case 0:
      value += 17;
      break;
    case 1:
      value *= 9;
      break;
    case 2:
      side[i] = value;
      [[fallthrough]];
    case 3:
      value ^= 0x5a5a;
      break;
    case 4:
      value >>= 4;
      break;
    case 5:
      value = value << 7 | value >> 25;
      break;
    case 6:
      value %= 1000;
      break;
    default:
      value = 0 - value;
  }
  out[i] = value + i;
}

// Notes in `asked` that it was called.
static __device__ bool diverge_ask(unsigned value, unsigned bit, unsigned* asked) {
  *asked |= bit;
  return value & bit;
}

extern "C" __global__ void diverge_short_circuit(const unsigned* in, unsigned* out, unsigned* side,
                                                 int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  unsigned value = in[i];
  unsigned* asked = side + i;
  *asked = 0;
  bool answer = (diverge_ask(value, 1, asked) && diverge_ask(value, 2, asked)) ||
                (diverge_ask(value, 4, asked) && !diverge_ask(value, 8, asked));
  out[i] = answer ? value : i;
}

static __device__ __noinline__ unsigned diverge_common_divisor(unsigned a, unsigned b) {
  while (b) {
    unsigned rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

// Some lanes call a function that diverges itself. All must have met again by the barrier, after
// which each takes the result of its mirror image in the block. A block has up to 256 threads.
extern "C" __global__ void diverge_call_barrier(const unsigned* in, unsigned* out, unsigned* side,
                                                int n) {
  __shared__ unsigned results[256];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned value = i < n ? in[i] : 0;
  if (value & 1)
    results[threadIdx.x] = value + diverge_common_divisor(value >> 1 & 255, value >> 9 & 63);
  else
    results[threadIdx.x] = value;
  __syncthreads();
  if (i < n) {
    unsigned mirrored = results[blockDim.x - 1 - threadIdx.x];
    if (mirrored & 2) side[i] = diverge_common_divisor(mirrored & 255, 36);
    out[i] = mirrored;
  }
}
