// Warps that keep in step would pass with no barriers at all, so one row of threads is made late.
static __device__ void tiled_dawdle(const volatile float* anything, bool late) {
  for (int turn = late ? 24 : 0; turn > 0; --turn) (void)*anything;
}

// C = A B, row-major. A block is square, and has a tile of A and one of B in shared memory.
extern "C" __global__ void tiled_sgemm(int m, int n, int k, const float* a, const float* b,
                                       float* c) {
  extern __shared__ float tiles[];
  int side = blockDim.x, x = threadIdx.x, y = threadIdx.y;
  float* tile_a = tiles;
  float* tile_b = tiles + side * side;
  int column = blockIdx.x * side + x, row = blockIdx.y * side + y;
  float sum = 0;
  for (int first = 0; first < k; first += side) {
    tiled_dawdle(a, first == 0 && y == side - 1);
    tile_a[y * side + x] = row < m && first + x < k ? a[row * k + first + x] : 0.0f;
    tile_b[y * side + x] = column < n && first + y < k ? b[(first + y) * n + column] : 0.0f;
    __syncthreads();  // The tiles are whole.
    tiled_dawdle(a, first == side && y == 0);
    for (int i = 0; i < side; ++i) sum += tile_a[y * side + i] * tile_b[i * side + x];
    __syncthreads();  // Nobody still reads them.
  }
  if (row < m && column < n) c[row * n + column] = sum;
}
