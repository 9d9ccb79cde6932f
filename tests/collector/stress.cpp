// Drives the collector hard from C++, for the sanitizers, and counts allocations inside launches.
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "../../kernels/include/warpforge/port.h"
#include "../doubles/cuda_double.h"

extern "C" {
int user_push(const char*);
int user_pop();
void user_mark(const char*);
int user_push_registered(const char*, const char*);
int user_pop_in(const char*);
}

std::atomic<int> allocations;
std::atomic<bool> counting;

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
extern "C" void* __libc_malloc(size_t);
extern "C" void* malloc(size_t size) {
  if (counting && double_in_launch()) ++allocations;
  return __libc_malloc(size);
}
extern "C" void* mmap(void* at, size_t size, int protection, int flags, int file, off_t offset) {
  if (counting && double_in_launch()) ++allocations;
  return reinterpret_cast<void*>(syscall(SYS_mmap, at, size, protection, flags, file, offset));
}
#endif

void work(int thread, int steps) {
  for (int step = 0; step < steps; ++step) {
    user_push(("step " + std::to_string(step) + std::string(step % 400, '.')).c_str());
    user_push_registered("domain", "registered");
    std::string symbol = "_Z6kernelILi" + std::to_string(step % 300) + "EEvv";
    for (int i = 0; i < 10; ++i) double_launch(symbol.c_str(), step == 5 ? 30000000 : 10, thread);
    double_graph_launch("node", 10, 5);
    double_copy(1, 1, 3, 64);
    user_mark("mark");
    user_pop_in("domain");
    user_pop();
  }
}

template <typename Function>
Function* exported(const char* name) {
  void* collector = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
  return reinterpret_cast<Function*>(dlsym(collector, name));
}

// Recordings start and stop while other threads are launching.
void restarts(const std::string& folder, int count) {
  auto start = exported<int(const char*, int, const char*, size_t)>("wf_start");
  auto stop = exported<void()>("wf_stop");
  std::atomic<bool> done{false};
  std::atomic<bool> has_begun{false};
  std::thread busy([&] {
    while (!done) work(0, 3), has_begun = true, usleep(200);
  });
  while (!has_begun) usleep(100);
  for (int number = 0; number < count; ++number) {
    stop();
    if (!start((folder + "/" + std::to_string(number)).c_str(), 0, "", 0)) abort();
    usleep(70000);
  }
  done = true;
  busy.join();
}

// Windows open and close while threads launch and replay graphs, and the program pauses.
void sampled(int cycles) {
  auto pause = exported<void(int, uint64_t)>("wf_pause");
  auto skips = exported<int()>("wf_skips_gpu");
  exported<void()>("wf_stop")();  // So that the next does not wait for CUDA to start.
  if (!exported<int(const char*, int, const char*, size_t)>("wf_start")(getenv("WARPFORGE_TRACE"),
                                                                        0, "", 0))
    abort();
  std::atomic<bool> done{false};
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&, thread] {
      while (!done) work(thread, 1), usleep(500);
    });
  }
  for (int cycle = 0; cycle < cycles; ++cycle) {
    while (skips()) usleep(500);
    int64_t finalized = double_get("finalized");
    if (cycle % 3 == 2) pause(1, 1'000'000'000), pause(0, 0);
    while (double_get("finalized") == finalized) usleep(500);
  }
  done = true;
  for (std::thread& thread : threads) thread.join();
}

// Contexts of each service overlap and take turns while other threads are launching. Prints the
// number of launches, and of the double's objects that were never given back.
void contexts(int rounds) {
  auto start = exported<int(int64_t, const char*)>("wf_start_context");
  auto stop = exported<void(int64_t, uint64_t)>("wf_stop_context");
  static const char module[] = "not an ELF file";
  double_set("cubin", reinterpret_cast<int64_t>(module));
  double_set("cubin_size", sizeof module);
  std::atomic<bool> done{false};
  std::atomic<int> launches{0};
  std::vector<std::thread> threads;
  for (int stream = 1; stream <= 3; ++stream) {
    threads.emplace_back([&, stream] {
      for (; !done; usleep(100)) {
        double_launch(("k" + std::to_string(launches++ % 20)).c_str(), 10, stream);
        double_copy(1, 1, 3, 64);
      }
    });
  }
  auto let_them_launch = [&] {
    for (int until = launches + 30; launches < until;) usleep(100);
  };
  for (int round = 0; round < rounds; ++round) {
    for (std::string service : {"counters=gpu__time_duration.sum,sm__warps_launched.sum,",
                                "pc_period=12", "device_interval_ns=1000000"}) {
      if (!start(1, (service + "\nkernels=1\nlaunches=2").c_str())) abort();
      let_them_launch();
      if (!start(2, (service + "\nmonitor_interval_ns=1000000\nlaunches=1").c_str())) abort();
      let_them_launch();
      exported<void()>("wf_sample_now")();
      stop(1, 60'000'000'000);
      let_them_launch();
      stop(2, 60'000'000'000);
    }
  }
  done = true;
  for (std::thread& thread : threads) thread.join();
  exported<void()>("wf_stop")();
  printf("%d %d\n", launches.load(), static_cast<int>(double_get("held")));
}

// Every block's record, to a direct offer. A directory is left alone, so its launch is a loss.
uint64_t* ports[4];
uint64_t texts[4];
constexpr char kText[] = "phases\ta\n";
template <int kModule>
void salted_kernel(uint64_t grid_id, const unsigned* shape) {
  uint64_t offer = __atomic_load_n(ports[kModule], __ATOMIC_ACQUIRE);
  if (!offer || offer & wf::port::kIsDirectory) return;
  auto* slot = reinterpret_cast<wf::port::Slot*>(offer & ~uint64_t{wf::port::kAddressMask});
  *slot = {texts[kModule], sizeof kText, shape[0], 0, 0, {}};
  auto* records = reinterpret_cast<wf::port::Record*>(slot + 1);
  for (unsigned block = 0; block < shape[0]; ++block)
    records[block] = {0, 1, 0, static_cast<uint32_t>(1 ^ grid_id ^ texts[kModule]), {}};
}

// Threads load, launch and unload salted modules, and share one more that writes nothing.
void salt() {
  if (!exported<int(int64_t, const char*)>("wf_start_context")(1, "salt=1\nlaunches=0")) abort();
  void* shared = double_function(double_load("wf_salt_trace_v1", 0), "shared", nullptr);
  const DoubleBody bodies[] = {salted_kernel<0>, salted_kernel<1>, salted_kernel<2>};
  const unsigned shape[] = {5, 1, 1, 32, 1, 1};
  double_capture(9), double_run(shared, shape, 10, 9), double_capture(0);
  void* graph = double_graph();
  std::vector<std::thread> threads;
  for (int own = 0; own < 3; ++own) {
    threads.emplace_back([&, own] {
      for (int round = 0; round < 5; ++round) {
        void* module = double_load("wf_salt_timing_v1", round % 2);
        ports[own] = static_cast<uint64_t*>(double_port(module));
        texts[own] = reinterpret_cast<uint64_t>(double_variable(module, "", kText, sizeof kText));
        void* function = double_function(module, "own", bodies[own]);
        for (int step = 0; step < 10; ++step) {
          double_run(function, shape, 10, 10 + own);
          own ? double_run(shared, shape, 10, own) : double_replay(graph, 1);
        }
        double_unload(module);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  exported<void(int, uint64_t)>("wf_pause")(1, 60'000'000'000);
  exported<void()>("wf_stop")();
}

int main(int, char** argv) {
  std::string scene = argv[1];
  double_init();
  user_pop();  // NVTX's own set-up races by design, so it is done before there are threads.
  if (scene == "threads") {
    std::vector<std::thread> threads;
    for (int thread = 0; thread < 4; ++thread) threads.emplace_back(work, thread, 2000);
    for (std::thread& thread : threads) thread.join();
  } else if (scene == "exit_in_handler") {
    signal(SIGALRM, [](int) { exit(7); });
    ualarm(20000, 0);
    for (;;) user_mark("mark");
  } else if (scene == "restarts") {
    restarts(argv[2], std::stoi(argv[3]));
  } else if (scene == "sampled") {
    sampled(std::stoi(argv[2]));
  } else if (scene == "salt") {
    salt();
  } else if (scene == "contexts") {
    contexts(std::stoi(argv[2]));
  } else {
    double_launch("first", 10, 0);  // A thread's first launch sets up its thread-local storage.
    counting = true;
    for (int round = 0; round < 20; ++round) work(0, 200), usleep(150000);
    printf("%d\n", allocations.load());
  }
  double_synchronize();
}
