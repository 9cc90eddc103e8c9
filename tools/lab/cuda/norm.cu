// LayerNorm, alone or with GELU as its last step. A warp takes a row, and reads it once if it fits in
// registers.
#include "tools/lab/cuda/lab.cuh"

constexpr int ROW_WARPS = 4, HELD_RUNS = 4;

template <typename T, int N>
__global__ void __launch_bounds__(32 * ROW_WARPS)
    norm_rows_kernel(const LabCall op, const ActivationForm gelu) {
  pdl_launch_dependents();
  pdl_wait();
  const size_t row = size_t(blockIdx.x) * ROW_WARPS + threadIdx.x / 32;
  if (row >= size_t(op.rows)) return;
  const int first = threadIdx.x % 32 * N;
  const T *in = static_cast<const T *>(op.in) + row * op.width;
  T *out = static_cast<T *>(op.out) + row * op.width;

  // Every load is under way before the first is needed.
  Pack<T, N> loaded[HELD_RUNS] = {};
  float held[HELD_RUNS][N];
  UNROLL
  for (int i = 0; i < HELD_RUNS; i++) {
    const int at = first + i * 32 * N;
    if (at < op.width) loaded[i] = *reinterpret_cast<const Pack<T, N> *>(in + at);
  }
  keep_loads_above();
  UNROLL
  for (int i = 0; i < HELD_RUNS; i++) load_floats<N>(held[i], loaded[i].at);

  const auto each_run = [&](auto body) {
    UNROLL
    for (int i = 0; i < HELD_RUNS; i++) {
      if (first + i * 32 * N < op.width) body(held[i], first + i * 32 * N);
    }
#pragma unroll 1
    for (int at = first + HELD_RUNS * 32 * N; at < op.width; at += 32 * N) {
      float x[N];
      load_floats<N>(x, in + at);
      body(x, at);
    }
  };
  const auto mean_of = [&](auto term) {
    float sum = 0;
    each_run([&](const float(&x)[N], int) {
      UNROLL
      for (float value : x) sum += term(value);
    });
    return __fdividef(reduce_lanes(sum), static_cast<float>(op.width));
  };
  const float mean = mean_of([](float x) { return x; });
  const float factor = rsqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + LAB_NORM_EPSILON);
  each_run([&](const float(&x)[N], int at) {
    float y[N], gain[N], bias[N];
    load_floats<N>(gain, op.gain + at);
    load_floats<N>(bias, op.bias + at);
    UNROLL
    for (int j = 0; j < N; j++) y[j] = (x[j] - mean) * factor * gain[j] + bias[j];
    if (op.kernel == LAB_NORM_GELU) {
      UNROLL
      for (float &value : y) value = activate<false>(gelu, value);
    }
    store_floats<N>(out + at, y);
  });
}

void normalize_rows(Stream &stream, const LabCall &call) {
  with_float_type(call.type, [&](auto value) {
    using T = decltype(value);
    launch(stream, call.width % 8 == 0 ? norm_rows_kernel<T, 8> : norm_rows_kernel<T, 1>,
           {dim3(ceil_div(call.rows, ROW_WARPS)), 32 * ROW_WARPS}, call,
           activation_form(ACTIVATION_GELU_TANH));
  });
}
