// What the files of the CUDA and CUPTI test double share.
#pragma once

#include <cuda.h>
#include <cupti_result.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

namespace parts {

// A test sets these. All are 0 at first.
#define SETTINGS(X)                                                                            \
  X(version) X(correlation) X(device) X(launch_error) X(sticky_error) X(return_delay_us)       \
  X(zero_times) X(skew_ns) X(drop_count_fails) X(flush_hangs)                                  \
  X(capturing)      /* Every stream is, though no call was seen to begin it. */                \
  X(grid) X(block)  /* Their x, in place of the usual. */                                      \
  X(extended)       /* Launches go through cuLaunchKernelEx. */                                \
  X(forbidden)      /* The counters are for administrators. */                                 \
  X(busy)           /* Another process holds them. */                                          \
  X(waits_for_peer) /* The kernels that are launched do. */                                    \
  X(replay_stalls)  /* A replay lasts until this is cleared. */                                \
  X(replay_us)      /* A replay lasts at least this long. */                                   \
  X(from_library)   /* A launch's function is a CUkernel, which is not a CUfunction. */        \
  X(no_range)       /* A replay yields no values. */                                           \
  X(activity)       /* The percentage that PM sampling finds. */                               \
  X(overflow)       /* The next read of samples finds that the buffer overflowed. */           \
  X(pc_drops)       /* The next read of PC samples reports this many dropped. */               \
  X(pcs_at_stop)    /* PC samples are held back until sampling stops. */                       \
  X(cubin) X(cubin_size) /* The address and size of the module that kernels are in. */         \
  X(deferred)       /* The program's streams do their work only as double_step says. */        \
  X(repeats_ids)    /* Each replay of a graph's node has the same %gridid. */                  \
  X(id_skew)        /* A node's record has its %gridid plus this. */                           \
  X(stream_skew)    /* So has that of a launch on a stream. */                                 \
  X(forgets_call)   /* A call that is made in a callback overwrites the outer one's id. */     \
  X(free_bytes)     /* No allocation is larger, unless this is 0. */                           \
  X(green)          /* Every stream is of a green context. */                                  \
  X(thread_stream)  /* Functions are launched through cuLaunchKernel_ptsz. */                  \
  X(replays_unseen) /* A graph is launched just as the callbacks have gone off. */             \
  /* The double sets these. */                                                                 \
  X(initialised) X(finalized) X(captured_stream) X(capture_spoiled) X(replaying) X(pc_period)  \
  X(has_pinned) X(allocations) X(lookups) X(stream_writes) X(downloaded_bytes)                 \
  X(refusals)   /* Because the counters were forbidden or busy. */                             \
  X(intrusions) /* Other threads' work while the range profiler ran, which it would undo. */   \
  X(held)       /* Objects that have been made and not yet given back. */
struct Settings {
#define FIELD(name) std::atomic<int64_t> name;
  SETTINGS(FIELD)
};
inline Settings settings;
inline thread_local CUcontext chosen_context;
inline int pinned;  // A replay puts it back as it was.

constexpr int kDevices = 2;
constexpr int kRegisters = 40, kStaticSharedBytes = 1024;  // Of every kernel.

// Each device has one context, which is current on any thread that has set no other.
inline CUcontext context_of(int64_t device) { return reinterpret_cast<CUcontext>(device + 1); }
inline int device_of(CUcontext context) { return reinterpret_cast<intptr_t>(context) - 1; }

inline CUcontext current_context() {
  return chosen_context ? chosen_context : context_of(settings.device);
}

// What the real pair answers with a crash, a hang or wrong values ends the program here.
inline void require(bool holds, const char* rule) {
  if (!holds) fprintf(stderr, "the double was misused: %s\n", rule), abort();
}

inline bool is_captured(intptr_t stream) {
  return settings.capturing || (stream && stream == settings.captured_stream);
}

inline void wait_for_context() {
  if (settings.captured_stream) settings.capture_spoiled = 1;
}

uint64_t clock_now();
uint64_t idle_at();
void notify_resource(uint32_t id, void* descriptor);

// A driver call, with CUPTI's callbacks around it. `body` is given its correlation id.
int call_with(uint32_t id, const char* symbol, const void* arguments, void* body,
              int (*run)(void* body, uint32_t correlation));
template <typename Body>
int call(uint32_t id, const char* symbol, Body body, const void* arguments = nullptr) {
  auto run = [](void* it, uint32_t correlation) -> int {
    return (*static_cast<Body*>(it))(correlation);
  };
  return call_with(id, symbol, arguments, &body, run);
}

// As in generated_cuda_meta.h, whose CUDA 12 copy does not build on the cuda.h of 13.
struct ListedArguments {
  CUfunction f;
  unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  CUstream hStream;
  void **kernelParams, **extra;
};

// A launch of a function of memory_double.cpp. Its record is incomplete until `has_run` is set.
struct Grid {
  const char* symbol;
  unsigned size[3], block[3];
  int64_t duration;
  uint64_t id, node;
};
void record_kernel(const Grid& grid, uint32_t correlation, int stream,
                   const std::atomic<bool>* has_run);
void record_transfer(bool is_memset, size_t bytes, uint32_t correlation, int stream);

struct Launch {
  const char* symbol;
  int64_t duration;
  uint64_t threads;
};

// The profiling interfaces' part in device work. A double that is built without them has none.
[[gnu::weak]] void on_work();
[[gnu::weak]] void free_context();
[[gnu::weak]] bool replay(const Launch& launch);  // Whether the range profiler ran it.
[[gnu::weak]] void sample_pcs(const Launch& launch);

}  // namespace parts
