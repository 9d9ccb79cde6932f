// For one thread, since the order of the terms is the point.
__global__ void partial_sums(const float* a, const float* b, float* sums, unsigned long a_offset,
                             unsigned long a_stride, unsigned long b_offset, unsigned long b_stride,
                             unsigned long terms) {
  float sum = 0.0f;
  for (unsigned long i = 0; i < terms; ++i) {
    sum += a[a_offset + i * a_stride] * b[b_offset + i * b_stride];
    sums[i] = sum;
  }
}
