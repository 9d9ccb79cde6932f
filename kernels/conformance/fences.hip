// A writer stores data, fences, and raises a flag. A reader that sees the flag, and fences, must
// see the data. No thread ever waits for a flag, so no order of running threads can deadlock.

// Each thread counts up its own data and flag, and watches those of the thread `distance` further
// on. It does so in shared memory, where the flags are static and the data dynamic, and in global
// memory. `stale` counts the times that the data was behind its flag.
extern "C" __global__ void fence_in_block(volatile int* global_data, volatile int* global_flags,
                                          int* stale, int* last, int rounds, int distance) {
  __shared__ int static_part[256];
  extern __shared__ int dynamic_part[];
  volatile int* flags = static_part;
  volatile int* data = dynamic_part;
  int own = threadIdx.x, other = (own + distance) % blockDim.x, first = blockIdx.x * blockDim.x;
  int base = 1000 * (first + own), other_base = 1000 * (first + other);
  flags[own] = 0;
  data[own] = base;
  global_flags[first + own] = 0;
  global_data[first + own] = base;
  __syncthreads();

  int stale_shared = 0, stale_global = 0;
  for (int round = 1; round <= rounds; ++round) {
    data[own] = base + round;
    __threadfence_block();
    flags[own] = round;
    int seen = flags[other];
    __threadfence_block();
    stale_shared += data[other] < other_base + seen;

    global_data[first + own] = base + round;
    __threadfence();
    global_flags[first + own] = round;
    seen = global_flags[first + other];
    __threadfence();
    stale_global += global_data[first + other] < other_base + seen;
  }
  __syncthreads();
  stale[2 * (first + own)] = stale_shared;
  stale[2 * (first + own) + 1] = stale_global;
  last[2 * (first + own)] = data[other] + flags[other];
  last[2 * (first + own) + 1] = global_data[first + other] + global_flags[first + other];
}

// Each thread sends one message, and looks a few times for that of the same thread of the block
// before. Messages are `stride` words apart, a cache line each, and are read only after their flag,
// so a cache that is not coherent can hide a flag but cannot hold an old message.
extern "C" __global__ void fence_across_blocks(const int* words, volatile int* messages,
                                               volatile int* flags, int* seen, int* received,
                                               int stride, int looks) {
  int own = blockIdx.x * blockDim.x + threadIdx.x;
  int other = (blockIdx.x + gridDim.x - 1) % gridDim.x * blockDim.x + threadIdx.x;
  messages[own * stride] = words[own];
  __threadfence_system();
  flags[own] = 1;

  int raised = 0;
  for (int look = 0; look < looks && !raised; ++look) raised = flags[other];
  __threadfence();
  seen[own] = raised;
  received[own] = raised ? messages[other * stride] : 0;
}
