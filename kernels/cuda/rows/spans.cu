// Pools hidden states on the GPU, so that a text sends the host one vector and not one for each token. A
// thread takes one column of one span, and adds its rows in order.
#include "kernels/cuda/launchers.cuh"

constexpr int SPAN_THREADS = 128;

__global__ void sum_spans_kernel(float *sums, const float *states, int width, const StepSpan *spans) {
  pdl_launch_dependents();
  pdl_wait();
  const int column = blockIdx.y * SPAN_THREADS + threadIdx.x;
  if (column >= width) return;
  const StepSpan span = spans[blockIdx.x];
  float sum = 0;
#pragma unroll 16
  for (int row = span.row; row < span.row + span.rows; row++) sum += states[size_t(row) * width + column];
  sums[size_t(span.result) * width + column] = sum;
}

void sum_spans(Stream &stream, float *sums, const float *states, int width, const Step &step) {
  launch(stream, sum_spans_kernel, {dim3(step.shape.spans, blocks_of(width, SPAN_THREADS)), SPAN_THREADS},
         sums, states, width, step.spans);
}
