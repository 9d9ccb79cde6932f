__global__ void relu(const float* a, float* result, unsigned long count) {
  unsigned long stride = gridDim.x * blockDim.x;
  for (unsigned long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    result[i] = a[i] < 0.0f ? 0.0f : a[i];  // Not fmaxf, which would turn NaN into 0.
  }
}
