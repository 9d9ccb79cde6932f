// Each thread takes several elements, a whole grid apart. NaN stays NaN.
extern "C" __global__ void relu(const float* in, float* out, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    out[i] = in[i] < 0 ? 0.0f : in[i];
}
