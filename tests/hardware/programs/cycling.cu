// cycling SECONDS JOBS: a busy program for a collector to come and go in. Each letter of JOBS is a
// thread that checks its own results: see Job::run. It prints JSON, and exits with 1 at the first
// wrong one.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#define CHECK(call)                                                                  \
  if (cudaError_t status = (call)) {                                                 \
    fprintf(stderr, "line %d: %s: %s\n", __LINE__, #call, cudaGetErrorName(status)); \
    _exit(1);                                                                        \
  }

typedef unsigned long long u64;

__global__ void launched(u64* count) { ++*count; }
__global__ void replayed(u64* count) { ++*count; }
__global__ void captured(u64* count) { ++*count; }

// Like a collective, it ends only when a later launch lets it. After 3 s it gives up.
__global__ void waiter(volatile u64* count, u64 wanted, u64* given_up) {
  u64 start, time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  while (*count < wanted) {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    if (time - start > 3000000000) return void(++*given_up);
  }
}

namespace {

std::atomic<bool> ends;
std::atomic<u64> rounds, longest_us;

double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A stream, and a count on the device.
struct Lane {
  cudaStream_t stream;
  u64 *count, *seen, expected = 0;

  Lane() {
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaMalloc(&count, sizeof *count));
    CHECK(cudaMallocHost(&seen, sizeof *seen));
    CHECK(cudaMemsetAsync(count, 0, sizeof *count, stream));
    CHECK(cudaStreamSynchronize(stream));
  }

  void verify(char job) {
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpyAsync(seen, count, sizeof *count, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamSynchronize(stream));
    if (*seen == expected) return;
    fprintf(stderr, "job %c counted %llu, and not %llu\n", job, *seen, expected);
    _exit(1);
  }

  cudaGraphExec_t graph_of(void (*kernel)(u64*), int nodes, cudaStreamCaptureMode mode, int us) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, mode));
    for (int node = 0; node < nodes; ++node) kernel<<<1, 1, 0, stream>>>(count), usleep(us);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphDestroy(graph));
    return executable;
  }
};

struct Job {
  char letter;
  Lane lane, other;
  cudaGraphExec_t graph = lane.graph_of(replayed, 20, cudaStreamCaptureModeGlobal, 0);

  void launch() {
    for (int turn = 0; turn < 50; ++turn) launched<<<1, 1, 0, lane.stream>>>(lane.count);
    lane.expected += 50;
  }

  void replay() {
    for (int turn = 0; turn < 5; ++turn) CHECK(cudaGraphLaunch(graph, lane.stream));
    lane.expected += 100;
  }

  void capture(cudaStreamCaptureMode mode) {
    cudaGraphExec_t fresh = lane.graph_of(captured, 10, mode, 100);
    for (int turn = 0; turn < 2; ++turn) CHECK(cudaGraphLaunch(fresh, lane.stream));
    lane.expected += 20;
    lane.verify(letter);
    CHECK(cudaGraphExecDestroy(fresh));
    usleep(5000);
  }

  void keep_a_graph() {
    CHECK(cudaGraphExecDestroy(graph));
    graph = lane.graph_of(captured, 10, cudaStreamCaptureModeThreadLocal, 100);
    usleep(10000);
  }

  void allocate() {
    void* memory;
    cudaStream_t stream;
    cudaEvent_t event;
    CHECK(cudaMalloc(&memory, 4 << 20));
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaEventCreate(&event));
    CHECK(cudaMemsetAsync(memory, 1, 4 << 20, stream));
    CHECK(cudaEventRecord(event, stream));
    CHECK(cudaEventSynchronize(event));
    CHECK(cudaEventDestroy(event));
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(memory));
    usleep(2000);
  }

  void wait_for_a_later_launch() {
    waiter<<<1, 1, 0, other.stream>>>(lane.count, ++lane.expected, other.count);
    usleep(20000);
    launched<<<1, 1, 0, lane.stream>>>(lane.count);
    other.verify(letter);
  }

  void run() {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;  // Whatever others are capturing.
    if (letter != 'C') CHECK(cudaThreadExchangeStreamCaptureMode(&mode));
    while (!ends) {
      double start = seconds();
      if (letter == 'l') launch();
      if (letter == 'g') replay();
      if (letter == 'c') capture(cudaStreamCaptureModeThreadLocal);
      if (letter == 'C') capture(cudaStreamCaptureModeGlobal);
      if (letter == 'k') keep_a_graph();
      if (letter == 'a') allocate();
      if (letter == 'w') wait_for_a_later_launch();
      lane.verify(letter);
      u64 taken_us = (seconds() - start) * 1e6;
      if (taken_us > longest_us) longest_us = taken_us;
      ++rounds;
    }
  }
};

void print_memory(const char* when) {
  long pages = 0, resident = 0;
  if (FILE* file = fopen("/proc/self/statm", "r")) {
    if (fscanf(file, "%ld %ld", &pages, &resident) != 2) abort();
    fclose(file);
  }
  printf("\"%s_host_mb\": %.1f, ", when, resident * 4096 / 1e6);
}

}  // namespace

int main(int, char** arguments) {
  const double length = atof(arguments[1]);
  alarm(length + 20);
  cudaFuncAttributes loaded;  // Loading a kernel lazily waits for the device.
  CHECK(cudaFuncGetAttributes(&loaded, launched));
  CHECK(cudaFuncGetAttributes(&loaded, captured));
  CHECK(cudaFuncGetAttributes(&loaded, waiter));
  std::vector<Job> jobs;
  for (const char* letter = arguments[2]; *letter; ++letter) jobs.push_back({*letter});
  std::vector<std::thread> threads;
  for (Job& job : jobs) threads.emplace_back([&job] { job.run(); });
  printf("{");
  for (const char* when : {"early", "second", "third", "late"}) {
    std::this_thread::sleep_for(std::chrono::duration<double>(length / 4));
    print_memory(when);
  }
  ends = true;
  for (std::thread& thread : threads) thread.join();
  printf("\"rounds\": %llu, \"longest_ms\": %.1f}\n", rounds.load(), longest_us / 1e3);
}
