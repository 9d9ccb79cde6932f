// A small classifier, from bytes to labels. What one launch leaves on the device, the next reads.

extern "C" __global__ void demo_scale(const unsigned char* pixels, float scale, float* inputs,
                                      float shift, unsigned n) {
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    inputs[i] = pixels[i] * scale + shift;
}

// No output is below `least`: 0 makes it a ReLU.
extern "C" __global__ void demo_layer(const float* inputs, const float* weights, const float* bias,
                                      float* outputs, int samples, int width_in, int width_out,
                                      float least) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= samples * width_out) return;
  int sample = i / width_out, unit = i % width_out;
  float sum = bias[unit];
  for (int k = 0; k < width_in; ++k)
    sum += inputs[sample * width_in + k] * weights[k * width_out + unit];
  outputs[i] = sum < least ? least : sum;
}

// `first_label` is 64 bits wide and follows 32, so that there is padding before it.
extern "C" __global__ void demo_label(const float* scores, long long* labels, int classes,
                                      long long first_label, int samples) {
  int sample = blockIdx.x * blockDim.x + threadIdx.x;
  if (sample >= samples) return;
  const float* row = scores + sample * classes;
  int best = 0;
  for (int other = 1; other < classes; ++other)
    if (row[other] > row[best]) best = other;
  labels[sample] = first_label + best;
}
