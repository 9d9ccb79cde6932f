// A CUDA C++ program that knows nothing of WarpForge. Its argument names the scene to play.
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <string>

__global__ void saxpy(float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * y[i] + 1;
}

__global__ void brief() {}

template <int Tag>
__global__ void spin(long long nanoseconds) {
  __shared__ volatile char scratch[256];
  extern __shared__ char more[];
  scratch[0] = more[0];
  long long start, time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  while (time - start < nanoseconds + scratch[0] * 0);
}

__global__ void doomed(int zero) { assert(zero); }

extern "C" void saxpy_round() {
  constexpr int n = 1 << 26;
  static float* y;
  if (!y) cudaMalloc(&y, n * sizeof(float));
  for (int i = 0; i < 5; ++i) saxpy<<<n / 256, 256>>>(y, n);
  cudaDeviceSynchronize();
}

// With lazy loading, a kernel's first launch would wait for the kernels that are running.
void load_kernels() {
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, brief);
  cudaFuncGetAttributes(&attributes, spin<1>);
}

void everything() {
  float *device, *pinned, pageable[1024] = {};
  nvtxRangePushA("outer");
  cudaMalloc(&device, 8192);
  cudaMallocHost(&pinned, 4096);
  cudaMemset(device, 0, 8192);
  cudaMemcpy(device, pageable, 4096, cudaMemcpyHostToDevice);
  cudaMemcpy(pinned, device, 2048, cudaMemcpyDeviceToHost);
  nvtxRangePushA("inner");
  spin<1><<<dim3(2, 3, 4), dim3(8, 4, 2), 512>>>(2000000);
  nvtxMarkA("launched");
  nvtxRangePop();
  void* none[] = {nullptr};
  cudaLaunchCooperativeKernel((void*)brief, 1, 1, none);
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int i = 0; i < 7; ++i) saxpy<<<1, 32, 0, stream>>>(device, 32);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  for (int i = 0; i < 3; ++i) cudaGraphLaunch(executable, stream);
  cudaDeviceSynchronize();
  nvtxRangePop();
}

void soak(int replays) {
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int i = 0; i < 1000; ++i) brief<<<1, 1, 0, stream>>>();
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  for (int i = 0; i < replays; ++i) cudaGraphLaunch(executable, stream);
  cudaDeviceSynchronize();
}

// Launches for a while, says how many it has seen finish and when, and dies.
void die_under_load(cudaStream_t stream) {
  timespec time;
  int finished = 0;
  for (; finished < 150000; finished += 100) {
    for (int i = 0; i < 100; ++i) brief<<<1, 1, 0, stream>>>();
    cudaStreamSynchronize(stream);
  }
  clock_gettime(CLOCK_REALTIME, &time);
  printf("%d %lld\n", finished, time.tv_sec * 1000000000LL + time.tv_nsec);
  fflush(stdout);
  raise(SIGKILL);
}

int main(int, char** argv) {
  std::string scene = argv[1];
  load_kernels();
  if (scene == "everything") everything();
  if (scene == "soak") soak(std::stoi(argv[2]));
  if (scene == "saxpy") {
    for (int round = 0; round < 10; ++round) saxpy_round();
  }
  if (scene == "killed_under_load") die_under_load(0);
  if (scene == "killed_beside_a_long_kernel" || scene == "beside_a_long_kernel") {
    cudaStream_t slow, fast;
    cudaStreamCreateWithFlags(&slow, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&fast, cudaStreamNonBlocking);
    spin<1><<<1, 1, 8, slow>>>(scene[0] == 'k' ? 5000000000LL : 1500000000LL);
    if (scene[0] == 'k') die_under_load(fast);
    for (int i = 0; i < 100000; ++i) brief<<<1, 1, 0, fast>>>();
    cudaDeviceSynchronize();
  }
  if (scene == "hang" || scene == "assert" || scene == "no_wait" || scene == "reset") {
    for (int i = 0; i < 100; ++i) brief<<<1, 1>>>();
    if (scene == "assert") {
      usleep(200000);
      doomed<<<1, 1>>>(0);
      return cudaDeviceSynchronize() == cudaErrorAssert ? 7 : 1;
    }
    spin<1><<<1, 1, 8>>>(scene == "hang" ? 10000000000LL : 200000000LL);
    if (scene == "reset") cudaDeviceReset();
    if (scene == "hang") {
      usleep(250000);
      raise(SIGKILL);
    }
  }
  return 0;
}
