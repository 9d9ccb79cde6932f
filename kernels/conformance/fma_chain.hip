// Four chains of dependent fused multiply-adds, one for each choice of signs. Each rounds once a
// step, so one wrong rounding shows in the last bits.
extern "C" __global__ void fma_chain(const float* starts, const float* factors, float* ends,
                                     float addend, int steps, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float factor = factors[i], a = starts[i], b = a, c = a, d = a;
  for (int step = 0; step < steps; ++step) {
    a = fmaf(a, factor, addend);
    b = fmaf(b, factor, -a);
    c = fmaf(-c, factor, b);
    d = fmaf(-d, factor, -c);
  }
  ends[4 * i] = a, ends[4 * i + 1] = b, ends[4 * i + 2] = c, ends[4 * i + 3] = d;
}
