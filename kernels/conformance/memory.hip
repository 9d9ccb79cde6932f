// Loads and stores of each width. Thread i moves element i of four arrays, each to the far end.
extern "C" __global__ void memory_reverse(const signed char* bytes, const unsigned short* halves,
                                          const unsigned* words, const unsigned long long* longs,
                                          signed char* bytes_out, unsigned short* halves_out,
                                          unsigned* words_out, unsigned long long* longs_out,
                                          int* widened, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    int far = n - 1 - i;
    bytes_out[far] = bytes[i];
    halves_out[far] = halves[i];
    words_out[far] = words[i];
    longs_out[far] = longs[i];
    widened[i] = bytes[i] + halves[i];  // One is extended by its sign, and one by zeros.
  }
}
