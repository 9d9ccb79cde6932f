// Every type of scalar, in an order that needs padding.
extern "C" __global__ void scalars(unsigned long long* out, int a, long long b, float c,
                                   unsigned long long d, unsigned e, float f) {
  out[0] = a, out[1] = b, out[2] = (long long)(c * f), out[3] = d, out[4] = e;
}
