// A sum of products for each block, of any size up to 256. Without `has_b` it sums `a`, which is
// how a second launch, of one block, ends the dot product.
extern "C" __global__ void dot_product(const float* a, const float* b, int has_b, float* sums,
                                       int n) {
  __shared__ float partial[256];
  unsigned own = threadIdx.x;
  float sum = 0;
  for (int i = blockIdx.x * blockDim.x + own; i < n; i += gridDim.x * blockDim.x)
    sum += has_b ? a[i] * b[i] : a[i];
  // The last thread is made late, or warps that keep in step would pass with no barrier.
  for (int turn = own == blockDim.x - 1 ? 24 : 0; turn > 0; --turn) (void)*(const volatile float*)a;
  partial[own] = sum;
  for (unsigned left = blockDim.x; left > 1; left = (left + 1) / 2) {
    __syncthreads();
    unsigned other = own + (left + 1) / 2;
    if (other < left) partial[own] += partial[other];
  }
  if (own == 0) sums[blockIdx.x] = partial[0];
}
