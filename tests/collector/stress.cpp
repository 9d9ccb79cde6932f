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

// Recordings start and stop while other threads are launching.
void restarts(const std::string& folder, int count) {
  void* collector = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
  auto start = reinterpret_cast<int (*)(const char*, int, const char*, size_t)>(
      dlsym(collector, "wf_start"));
  auto stop = reinterpret_cast<void (*)()>(dlsym(collector, "wf_stop"));
  std::atomic<bool> done{false};
  std::thread busy([&] {
    while (!done) work(0, 3), usleep(200);
  });
  for (int number = 0; number < count; ++number) {
    stop();
    if (!start((folder + "/" + std::to_string(number)).c_str(), 0, "", 0)) abort();
    usleep(70000);
  }
  done = true;
  busy.join();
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
  } else {
    double_launch("first", 10, 0);  // A thread's first launch sets up its thread-local storage.
    counting = true;
    for (int round = 0; round < 20; ++round) work(0, 200), usleep(150000);
    printf("%d\n", allocations.load());
  }
  double_synchronize();
}
