__global__ void add(const float* a, const float* b, float* sum, unsigned long count) {
  unsigned long stride = gridDim.x * blockDim.x;
  for (unsigned long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    sum[i] = a[i] + b[i];
  }
}
