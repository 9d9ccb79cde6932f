// C = alpha A B + beta C, row-major, with a thread for each element.
extern "C" __global__ void sgemm(int m, int n, int k, float alpha, const float* __restrict__ a,
                                 const float* __restrict__ b, float beta, float* c) {
  int column = blockIdx.x * blockDim.x + threadIdx.x;
  int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row < m && column < n) {
    float sum = 0;
    for (int i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + column];
    c[row * n + column] = alpha * sum + beta * c[row * n + column];
  }
}
