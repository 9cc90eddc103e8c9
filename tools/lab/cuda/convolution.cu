// Depthwise convolution, alone or with batch norm and ReLU as its last steps.
#include "tools/lab/cuda/lab.cuh"

constexpr int STRIP = 8;

// A thread takes STRIP outputs below one another, which share their inputs. SIZE is 0 for any filter.
template <typename T, int SIZE>
__global__ void convolve_kernel(const LabCall op, int height) {
  pdl_launch_dependents();
  pdl_wait();
  const unsigned thread = blockIdx.x * LAB_THREADS + threadIdx.x, strips = blocks_of(height, STRIP);
  const int size = SIZE ? SIZE : op.filter_size, width = op.image_width;
  const unsigned image = thread / width / strips, channel = image % op.channels;
  const int x = thread % width, top = thread / width % strips * STRIP;
  if (image >= unsigned(op.rows)) return;
  const T *in = static_cast<const T *>(op.in) + size_t(image) * op.width;
  const float *filter = op.filters + size_t(channel) * size * size;
  float sums[STRIP] = {};
  [[maybe_unused]] constexpr int UNROLLED = SIZE ? STRIP + SIZE : 1;
#pragma unroll UNROLLED
  for (int j = 0; j < size; j++) {
    const int column = x + j - size / 2, first = top - size / 2;
#pragma unroll UNROLLED
    for (int i = 0; i < STRIP + size - 1; i++) {
      const bool inside = unsigned(column) < unsigned(width) && unsigned(first + i) < unsigned(height);
      const float value = inside ? static_cast<float>(in[(first + i) * width + column]) : 0;
      UNROLL
      for (int k = 0; k < STRIP; k++) {
        if (k <= i && i - k < size) sums[k] += filter[(i - k) * size + j] * value;
      }
    }
  }
  if (op.kernel == LAB_CONVOLVE_NORM_RELU) {
    UNROLL
    for (float &sum : sums) sum = fmaxf(sum * op.gain[channel] + op.bias[channel], 0);
  }
  T *out = static_cast<T *>(op.out) + size_t(image) * op.width + x;
  UNROLL
  for (int k = 0; k < STRIP; k++) {
    if (top + k < height) out[(top + k) * width] = static_cast<T>(sums[k]);
  }
}

void convolve(Stream &stream, const LabCall &call) {
  const int height = call.width / call.image_width;
  const dim3 blocks(ceil_div(call.rows * ceil_div(height, STRIP) * call.image_width, LAB_THREADS));
  with_float_type(call.type, [&](auto value) {
    using T = decltype(value);
    launch(stream, call.filter_size == 3 ? convolve_kernel<T, 3> : convolve_kernel<T, 0>,
           {blocks, LAB_THREADS}, call, height);
  });
}
