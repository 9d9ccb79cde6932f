// Each block writes one sum. With no `b` it adds up `a`, which is how the blocks' sums are joined.
// A block has a power of two of threads, and a float of shared memory for each.
__global__ void dot(const float* a, const float* b, float* sums, unsigned long count) {
  extern __shared__ float parts[];
  float sum = 0.0f;
  unsigned long stride = gridDim.x * blockDim.x;
  for (unsigned long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    sum += b ? a[i] * b[i] : a[i];
  }
  parts[threadIdx.x] = sum;
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = parts[0];
}
