// Hopper's own instructions, for sm_90a: barriers in shared memory, the tensor memory accelerator
// (TMA), clusters, and a warpgroup's matrix product (WGMMA).
//
// A *box* is what TMA copies at once. In shared memory it starts on 1,024 bytes, and has rows of
// 128 bytes that are swizzled: the 16 bytes at place p of row r lie at place p ^ r % 8.
#pragma once

#include "half.h"

namespace wf {

enum { kBoxColumns = 64, kRowBytes = 128 };

// It is in a phase of parity 0 or 1, which ends once all have arrived and all expected bytes have
// come. A new one counts as having ended a phase of parity 1.
struct Barrier {
  u64 state;
};

#if defined(WF_CPU_SHIM)

// The shim has none of this. A test that runs such a template brings models of the instructions.
u32 shared_address(const void* pointer);

#elif !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#error "these instructions are Hopper's: compile for sm_90a"
#else

// A CUtensorMap, which the host makes.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

WF_INLINE char* box_memory() {
  extern __shared__ __align__(1024) char boxes[];
  return boxes;
}

WF_INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// By a shuffle, so that the compiler knows it to be the same in all lanes.
WF_INLINE int warp_in_block() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// True in one lane of a whole warp, and always in the same one.
WF_INLINE bool elected() {
  u32 chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(chosen));
  return chosen;
}

WF_INLINE void sync_warp() { __syncwarp(); }

// By all of a warpgroup. Registers that one gives up can be taken by another of its block.
template <int Count>
WF_INLINE void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
WF_INLINE void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// Shows this thread's writes to shared memory to TMA and WGMMA.
WF_INLINE void fence_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

WF_INLINE void set_up(Barrier* barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(arrivals)
               : "memory");
}

// By the thread that set them up. They can be used after `sync_cluster`.
WF_INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  fence_for_tma();
}

template <int Blocks>
WF_INLINE void sync_cluster() {
  __syncthreads();
  if constexpr (Blocks > 1) {
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
  }
}

// At the barrier in the same place of the cluster's block `rank`.
template <int Blocks>
WF_INLINE void arrive(Barrier* barrier, u32 rank) {
  const u32 address = shared_address(barrier);
  if constexpr (Blocks == 1) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  } else {
    asm volatile(
        "{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1;"
        "  mbarrier.arrive.shared::cluster.b64 _, [at]; }" ::"r"(address),
        "r"(rank)
        : "memory");
  }
}

WF_INLINE void arrive_expecting(Barrier* barrier, u32 bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

#define WF_ASK_BARRIER_(how)                                                  \
  u32 ended;                                                                  \
  asm volatile("{ .reg .pred p; mbarrier." how                                \
               ".parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }" \
               : "=r"(ended)                                                  \
               : "r"(shared_address(barrier)), "r"(parity)                    \
               : "memory");                                                   \
  return ended

// Whether the phase of that parity has ended. The second may sleep for a while before it says no.
WF_INLINE bool has_ended(Barrier* barrier, u32 parity) { WF_ASK_BARRIER_("test_wait"); }
WF_INLINE bool ends_soon(Barrier* barrier, u32 parity) { WF_ASK_BARRIER_("try_wait"); }

// With a `Watchdog`, a wait of seconds ends the kernel with an error, where it would hang the GPU.
template <bool Watchdog>
WF_INLINE void await_phase(Barrier* barrier, u32 parity) {
  const u64 start = Watchdog ? device_time() : 0;
  while (!ends_soon(barrier, parity)) {
    if constexpr (Watchdog) {
      asm volatile(
          "{ .reg .pred p; setp.gt.u64 p, %0, 2000000000; @p trap; }" ::"l"(device_time() - start));
    }
  }
}

WF_INLINE void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// What lies outside the matrix comes as zeros, and counts among the barrier's bytes. With several
// `Blocks`, the box and its count of bytes go to the same places in each of the cluster's.
template <int Blocks>
WF_INLINE void load_box(char* to, const TensorMap& map, int row, int column, Barrier* barrier) {
  const u32 box = shared_address(to), counter = shared_address(barrier);
  if constexpr (Blocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(box),
        "l"(&map), "r"(column), "r"(row), "r"(counter)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(box),
        "l"(&map), "r"(column), "r"(row), "r"(counter), "h"(Half((1 << Blocks) - 1))
        : "memory");
  }
}

// What lies outside the matrix is left out.
WF_INLINE void store_box(const TensorMap& map, int row, int column, const char* from) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
      "r"(column), "r"(row), "r"(shared_address(from))
      : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Until all but this thread's newest `Pending` stores have read their boxes.
template <int Pending>
WF_INLINE void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Four 8 x 8 matrices, held as in warp_mma.h. Lanes 8i to 8i + 7 point at the rows of matrix i.
WF_INLINE void store_matrices(Halves<8>* row, const u32* pairs) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
      "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
      : "memory");
}

#define WF_FIRST_SUMS_                                                                         \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, " \
  "%38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, " \
  "%56, %57, %58, %59, %60, %61, %62, %63"
#define WF_LATER_SUMS_                                                                         \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, " \
  "%82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, " \
  "%100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, " \
  "%115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define WF_4_(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define WF_16_(i) WF_4_(i), WF_4_(i + 4), WF_4_(i + 8), WF_4_(i + 12)
#define WF_64_(i) WF_16_(i), WF_16_(i + 16), WF_16_(i + 32), WF_16_(i + 48)
// After the predicate: neither operand is negated, and only B is transposed.
#define WF_WGMMA_(columns, sums, operands, adds)                                          \
  "{ .reg .pred p; setp.ne.u32 p, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" columns \
  "k16.f32." WF_HALF_PTX "." WF_HALF_PTX " {" sums "}, " operands ", p, 1, 1, 0, 1; }"

// Starts 64 rows of sums, of 16 terms each. Warp w of the group has the rows from 16w, and holds
// each 8 columns of them in four sums, as in warp_mma.h. Unless it `adds`, they start from zero.
WF_INLINE void start_product(float (&sums)[64], u64 a, u64 b, u32 adds) {
  asm volatile(WF_WGMMA_("128", WF_FIRST_SUMS_, "%64, %65", "%66")
               : WF_64_(0)
               : "l"(a), "l"(b), "r"(adds));
}

WF_INLINE void start_product(float (&sums)[128], u64 a, u64 b, u32 adds) {
  asm volatile(WF_WGMMA_("256", WF_FIRST_SUMS_ ", " WF_LATER_SUMS_, "%128, %129", "%130")
               : WF_64_(0), WF_64_(64)
               : "l"(a), "l"(b), "r"(adds));
}

WF_INLINE void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
WF_INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Until no more than the newest `Pending` groups are unfinished.
template <int Pending, int Count>
WF_INLINE void await_products(float (&sums)[Count]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  if constexpr (Pending == 0) {  // Else the compiler may use the sums before the wait.
#pragma unroll
    for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
  }
}

#endif

// How WGMMA finds an operand in boxes. Adding bytes / 16 to it moves its start. The rows of A's box
// are rows of the product, and those of B's are terms: B has a box for each 64 columns, and they
// lie `next_box_bytes` apart.
WF_INLINE u64 describe_operand(const char* start, u32 next_box_bytes = 0) {
  const u64 swizzle_128 = 1, eight_rows_bytes = 8 * kRowBytes;
  // In a cluster, an address also has the block's rank in its high bits.
  const u32 address = shared_address(start) & 0x3ffff;
  return address / 16 | next_box_bytes / 16 << 16 | eight_rows_bytes / 16 << 32 | swizzle_128 << 62;
}

}  // namespace wf
