// Row-major. `bias` may be null. Neighbouring threads take neighbouring columns.
__global__ void matmul(const float* a, const float* b, const float* bias, float* product,
                       unsigned long m, unsigned long n, unsigned long k, bool relu) {
  unsigned long stride = gridDim.x * blockDim.x;
  for (unsigned long i = blockIdx.x * blockDim.x + threadIdx.x; i < m * n; i += stride) {
    unsigned long row = i / n, column = i % n;
    float sum = 0.0f;
    for (unsigned long term = 0; term < k; ++term) sum += a[row * k + term] * b[term * n + column];
    if (bias) sum += bias[column];
    product[i] = relu && sum < 0.0f ? 0.0f : sum;
  }
}
