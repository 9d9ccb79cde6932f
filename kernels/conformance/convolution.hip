// A 3 x 3 x 3 filter over a volume, with zeros outside it. As in neural networks, the filter is not
// flipped. Each block keeps it in shared memory.
extern "C" __global__ void convolution_3d(const float* in, const float* filter, float* out,
                                          int depth, int height, int width) {
  __shared__ float taps[3][3][3];
  int own = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  for (int i = own; i < 27; i += blockDim.x * blockDim.y * blockDim.z)
    taps[i / 9][i / 3 % 3][i % 3] = filter[i];
  __syncthreads();

  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  int z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x >= width || y >= height || z >= depth) return;
  float sum = 0;
  for (int dz = 0; dz < 3; ++dz) {
    for (int dy = 0; dy < 3; ++dy) {
      for (int dx = 0; dx < 3; ++dx) {
        int zz = z + dz - 1, yy = y + dy - 1, xx = x + dx - 1;
        if (zz >= 0 && zz < depth && yy >= 0 && yy < height && xx >= 0 && xx < width)
          sum += taps[dz][dy][dx] * in[(zz * height + yy) * width + xx];
      }
    }
  }
  out[(z * height + y) * width + x] = sum;
}
