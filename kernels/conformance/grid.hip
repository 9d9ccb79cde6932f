// Each thread notes who it is, at the place that this gives it, and counts that it has run.
extern "C" __global__ void grid_3d(unsigned* notes, unsigned* visits) {
  unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  unsigned place = block * (blockDim.x * blockDim.y * blockDim.z) + thread;
  unsigned* note = notes + 12 * place;
  note[0] = threadIdx.x, note[1] = threadIdx.y, note[2] = threadIdx.z;
  note[3] = blockIdx.x, note[4] = blockIdx.y, note[5] = blockIdx.z;
  note[6] = blockDim.x, note[7] = blockDim.y, note[8] = blockDim.z;
  note[9] = gridDim.x, note[10] = gridDim.y, note[11] = gridDim.z;
  visits[place] += 1;
}
