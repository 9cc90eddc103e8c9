// Passes over a flat array, 16 bytes a thread: vector add, GELU, batch norm and ReLU; and its sum.
#include "tools/lab/cuda/lab.cuh"

template <typename T, int N>
__device__ inline void map_run(const LabCall &op, const ActivationForm &gelu, unsigned first) {
  float x[N], other[N];
  load_floats<N>(x, static_cast<const T *>(op.in) + first);
  if (op.kernel == LAB_ADD) {
    load_floats<N>(other, static_cast<const T *>(op.other) + first);
    UNROLL
    for (int i = 0; i < N; i++) x[i] += other[i];
  } else if (op.kernel == LAB_GELU) {
    UNROLL
    for (float &value : x) value = activate<false>(gelu, value);
  } else if (op.kernel == LAB_RELU) {
    UNROLL
    for (float &value : x) value = fmaxf(value, 0);
  } else {
    int channel = first / op.width % op.channels, at = first % op.width;
    UNROLL
    for (float &value : x) {
      value = value * op.gain[channel] + op.bias[channel];
      if (++at == op.width) at = 0, channel = channel + 1 < op.channels ? channel + 1 : 0;
    }
  }
  store_floats<N>(static_cast<T *>(op.out) + first, x);
}

template <typename T>
__global__ void map_kernel(const LabCall op, const ActivationForm gelu) {
  constexpr int N = 16 / sizeof(T);
  pdl_launch_dependents();
  pdl_wait();
  const unsigned count = op.rows * op.width, first = (blockIdx.x * LAB_THREADS + threadIdx.x) * N;
  if (first + N <= count) return map_run<T, N>(op, gelu, first);
#pragma unroll 1
  for (unsigned at = first; at < count; at++) map_run<T, 1>(op, gelu, at);
}

static int blocks_for(const LabCall &call) {
  return ceil_div(call.rows * call.width, LAB_THREADS * 16 / static_cast<int>(dtype_bytes(call.type)));
}

void map_values(Stream &stream, const LabCall &call) {
  with_float_type(call.type, [&](auto value) {
    launch(stream, map_kernel<decltype(value)>, {dim3(blocks_for(call)), LAB_THREADS}, call,
           activation_form(ACTIVATION_GELU_TANH));
  });
}

// Each block's share goes to sums[block]. Lanes add up by shuffles.
template <typename T>
__global__ void sum_kernel(float *sums, const T *in, unsigned count) {
  constexpr int N = 16 / sizeof(T);
  pdl_launch_dependents();
  pdl_wait();
  const unsigned thread = blockIdx.x * LAB_THREADS + threadIdx.x, whole = count / N * N;
  float sum = whole + thread < count ? static_cast<float>(in[whole + thread]) : 0, x[N];
#pragma unroll 4
  for (unsigned at = thread * N; at < whole; at += gridDim.x * LAB_THREADS * N) {
    load_floats<N>(x, in + at);
    UNROLL
    for (float value : x) sum += value;
  }
  sum = reduce_block(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// A second launch adds up the blocks' shares, since float atomics would give other bits on each run.
void sum_values(Stream &stream, const LabCall &call) {
  float *sums = static_cast<float *>(call.out);
  const unsigned blocks = min_int(blocks_for(call), LAB_SUM_PARTS), count = call.rows * call.width;
  with_float_type(call.type, [&](auto value) {
    using T = decltype(value);
    launch(stream, sum_kernel<T>, {dim3(blocks), LAB_THREADS}, sums, static_cast<const T *>(call.in), count);
  });
  if (blocks > 1) launch(stream, sum_kernel<float>, {dim3(1), LAB_THREADS}, sums, sums, blocks);
}
