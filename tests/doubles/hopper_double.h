// A test double of the instructions in kernels/hopper.h, on the CPU shim. It follows the PTX ISA's
// description of them, and CUTLASS's of WGMMA's operands. It comes before a template's source.
//
// A cluster runs as one of the shim's blocks. All that is asynchronous is as late as it may be: a
// load spoils its box at once and lands only when it is waited for, and products and stores read
// shared memory only then.
#include "half.h"

#define __grid_constant__
#define __cluster_dims__(...)

namespace wf {

struct Barrier;

// The host passes the address of these four words.
struct TensorMap {
  Half* start;
  i64 rows, columns, box_rows;

  TensorMap() = default;
  explicit TensorMap(u64 words) { *this = *reinterpret_cast<const TensorMap*>(words); }

  Half* at(i64 row, i64 column) const {
    return row < rows && column < columns ? start + row * columns + column : nullptr;
  }
};

namespace twin {

using shim::fail;
constexpr u32 kFirstAddress = 1024, kMostBytes = 227 << 10, kMostPending = 64, kMostIdle = 8;

struct Phases {
  u32 ended, arrivals, missing;
  int bytes;
};

struct Transfer {
  TensorMap map;
  int row, column;
  u32 box, barrier;
};

struct Product {
  u64 a, b;
  u32 adds, group;
};

struct Thread {
  Product products[kMostPending];
  Transfer stores[kMostPending];
  u32 started, finished, commits, stored, read, idle;
  u64 progress;
  bool open, unfenced;
};

struct Block {
  alignas(1024) char memory[kMostBytes];
  Phases phases[kMostBytes / 8];
  Transfer loads[kMostPending];
  u32 loading;
};

inline Block blocks[CLUSTER];
inline Thread threads[shim::kMostThreads];
inline u32 synced;
inline u64 progress;

inline u32 size() { return blockDim.x / CLUSTER; }
inline u32 rank() { return threadIdx.x / size(); }
inline Thread& self() { return threads[threadIdx.x]; }
inline Block& block() { return blocks[rank()]; }

inline u32 offset_of(const void* pointer) {
  const u64 offset = static_cast<const char*>(pointer) - block().memory;
  if (offset >= SHARED_BYTES) fail("an address is outside the block's shared memory");
  return offset;
}

inline Half& swizzled(Block& owner, u32 offset) {
  return *reinterpret_cast<Half*>(owner.memory + (offset ^ (offset >> 7 & 7) << 4));
}

inline Block& living(u32 rank) {
  for (u32 i = 0; rank < CLUSTER && i < size(); ++i)
    if (shim::threads[rank * size() + i].state != shim::kDone) return blocks[rank];
  fail("a block that has ended, or is not in the cluster, was written to");
  return block();
}

inline void count(Phases& phases, u32 arrivals, int bytes) {
  if (!phases.arrivals) fail("a barrier was not set up");
  if (arrivals > phases.missing) fail("a barrier had too many arrivals");
  phases.missing -= arrivals;
  phases.bytes += bytes;
  if (!phases.missing && !phases.bytes) ++phases.ended, phases.missing = phases.arrivals;
  ++progress;
}

inline void yield() {
  self().idle = self().progress == progress ? self().idle + 1 : 0;
  self().progress = progress;
  if (self().idle > kMostIdle) fail("deadlock: all wait at barriers");
  shim::pause(shim::kAtBarrier);
}

inline void land(u32 barrier) {
  Block& own = block();
  for (u32 i = 0; i < own.loading;) {
    const Transfer load = own.loads[i];
    if (load.barrier != barrier && ++i) continue;
    own.loads[i] = own.loads[--own.loading];
    for (int x = 0; x < load.map.box_rows * 64; ++x) {
      const Half* from = load.map.at(load.row + x / 64, load.column + x % 64);
      swizzled(own, load.box + 2 * x) = from ? *from : 0;
    }
    count(own.phases[barrier / 8], 0, -128 * load.map.box_rows);
  }
}

struct Operand {
  u32 start, leading, stride;

  explicit Operand(u64 bits)
      : start((bits & 0x3fff) * 16 - kFirstAddress),
        leading((bits >> 16 & 0x3fff) * 16),
        stride((bits >> 32 & 0x3fff) * 16) {
    if ((bits & ~0x3fff3fff3fffull) != 1ull << 62) fail("a descriptor has wrong bits");
  }

  // A is K-major, and B is MN-major.
  Half of_a(u32 row, u32 k) const {
    return swizzled(block(), start + row / 8 * stride + row % 8 * 128 + k * 2);
  }

  Half of_b(u32 k, u32 column) const {
    return swizzled(block(),
                    start + column / 64 * leading + column % 64 * 2 + k / 8 * stride + k % 8 * 128);
  }
};

template <int Count>
void multiply(float (&sums)[Count], const Product& product) {
  const Operand a(product.a), b(product.b);
  const u32 thread = threadIdx.x % 128, row = thread / 32 * 16 + thread % 32 / 4;
  if (!product.adds) memset(sums, 0, sizeof sums);
  for (u32 k = 0; k < 16; ++k) {
    const float upper = widen(a.of_a(row, k)), lower = widen(a.of_a(row + 8, k));
    for (u32 j = 0; j < Count / 4; ++j) {
      for (u32 x = 0; x < 2; ++x) {
        const float term = widen(b.of_b(k, 8 * j + thread % 4 * 2 + x));
        sums[4 * j + x] += upper * term;
        sums[4 * j + 2 + x] += lower * term;
      }
    }
  }
}

struct Axes {
  u32 x, y, z;
};

inline Axes thread_index() { return {threadIdx.x % size(), 0, 0}; }
inline Axes block_index() { return {blockIdx.x * CLUSTER + rank(), 0, 0}; }
inline Axes grid_size() { return {gridDim.x * CLUSTER, 1, 1}; }

// Made up, and with a step at each reading.
inline u64 now() {
  static u64 ticks;
  return ++ticks;
}

}  // namespace twin

inline char* box_memory() {
  twin::self() = {};
  if (threadIdx.x == 0) {
    twin::synced = 0;
    memset(twin::blocks, 0, sizeof twin::blocks);
    for (twin::Block& block : twin::blocks) memset(block.memory, 0xff, sizeof block.memory);
  }
  return twin::block().memory;
}

inline u32 shared_address(const void* pointer) {
  return twin::rank() << 24 | (twin::kFirstAddress + twin::offset_of(pointer));
}

inline int warp_in_block() { return twin::thread_index().x / 32; }
inline bool elected() { return threadIdx.x % 32 == 0; }
inline void sync_warp() { shim::exchange(~0u, 0); }
template <int Count>
void lower_registers() {}
template <int Count>
void raise_registers() {}
inline void fence_for_tma() { twin::self().unfenced = false; }
inline void publish_barriers() {}
inline void prefetch(const TensorMap&) {}

inline void set_up(Barrier* barrier, u32 arrivals) {
  twin::block().phases[twin::offset_of(barrier) / 8] = {0, arrivals, arrivals, 0};
}

template <int Blocks>
void sync_cluster() {
  ++twin::synced;
  do twin::yield();
  while (twin::synced < blockDim.x);
}

template <int Blocks>
void arrive(Barrier* barrier, u32 rank) {
  twin::count(twin::living(rank).phases[twin::offset_of(barrier) / 8], 1, 0);
}

inline void arrive_expecting(Barrier* barrier, u32 bytes) {
  twin::count(twin::block().phases[twin::offset_of(barrier) / 8], 1, bytes);
}

inline bool has_ended(Barrier* barrier, u32 parity) {
  return twin::block().phases[twin::offset_of(barrier) / 8].ended % 2 != parity;
}

template <bool Watchdog>
void await_phase(Barrier* barrier, u32 parity) {
  while (twin::land(twin::offset_of(barrier)), !has_ended(barrier, parity)) twin::yield();
}

template <int Blocks>
void load_box(char* to, const TensorMap& map, int row, int column, Barrier* barrier) {
  const u32 box = twin::offset_of(to), bytes = 128 * map.box_rows;
  if (box % 1024 || box + bytes > SHARED_BYTES) shim::fail("a box is out of place");
  for (u32 i = 0; i < Blocks; ++i) {
    twin::Block& target = Blocks == 1 ? twin::block() : twin::living(i);
    if (target.loading == twin::kMostPending) shim::fail("too many loads are in flight");
    memset(target.memory + box, 0xff, bytes);
    target.loads[target.loading++] = {map, row, column, box, twin::offset_of(barrier)};
  }
  ++twin::progress;
}

inline void store_box(const TensorMap& map, int row, int column, const char* from) {
  for (u32 lane = 0; lane < 32; ++lane)
    if (twin::threads[threadIdx.x / 32 * 32 + lane].unfenced) shim::fail("a store lacks a fence");
  const u32 box = twin::offset_of(from);
  if (box % 1024) shim::fail("a box is out of place");
  twin::Thread& self = twin::self();
  self.stores[self.stored++ % twin::kMostPending] = {map, row, column, box, 0};
}

template <int Pending>
void await_stores() {
  for (twin::Thread& self = twin::self(); self.read + Pending < self.stored; ++self.read) {
    const twin::Transfer& store = self.stores[self.read % twin::kMostPending];
    for (int x = 0; x < store.map.box_rows * 64; ++x)
      if (Half* to = store.map.at(store.row + x / 64, store.column + x % 64))
        *to = twin::swizzled(twin::block(), store.box + 2 * x);
  }
}

inline void store_matrices(Halves<8>* row, const u32* pairs) {
  twin::offset_of(row);
  const u64* rows = shim::exchange(~0u, u64(row));
  const u32 lane = threadIdx.x % 32;
  for (u32 matrix = 0; matrix < 4; ++matrix)
    reinterpret_cast<u32*>(rows[8 * matrix + lane / 4])[lane % 4] = pairs[matrix];
  twin::self().unfenced = true;
}

inline void open_products() { twin::self().open = true; }
inline void commit_products() { ++twin::self().commits, twin::self().open = false; }

template <int Count>
void start_product(float (&)[Count], u64 a, u64 b, u32 adds) {
  twin::Thread& self = twin::self();
  if (!self.open) shim::fail("a product lacks a fence");
  self.products[self.started++ % twin::kMostPending] = {a, b, adds, self.commits};
}

template <int Pending, int Count>
void await_products(float (&sums)[Count]) {
  for (twin::Thread& self = twin::self(); self.finished != self.started; ++self.finished) {
    const twin::Product& product = self.products[self.finished % twin::kMostPending];
    if (product.group + Pending >= self.commits) break;
    twin::multiply(sums, product);
  }
}

}  // namespace wf

// From here on, a template and its salt see the blocks of a cluster apart.
#define threadIdx wf::twin::thread_index()
#define blockIdx wf::twin::block_index()
#define gridDim wf::twin::grid_size()
#define thread_in_block() threadIdx.x
#define block_in_grid() blockIdx.x
#define compute_unit() blockIdx.x
#define device_time() wf::twin::now()
#define cycles() wf::twin::now()
