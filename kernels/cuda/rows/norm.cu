// LayerNorm or RMSNorm as a kernel of its own, and the constants that let GEMMs apply it late.
#include "kernels/cuda/gemm/int4.cuh"
#include "kernels/cuda/launchers.cuh"

// One warp a row.
template <typename T, int N>
__global__ void normalize_kernel(const Normalize op) {
  pdl_launch_dependents();
  pdl_wait();
  const int row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, first = threadIdx.x % 32 * N;
  if (row >= op.rows) return;
  const float *in = op.residual + size_t(op.gather ? op.gather[row].row : row) * op.width;
  const auto sum_of = [&](auto term) {
    float sum = 0, x[N];
#pragma unroll 8
    for (int i = first; i < op.width; i += 32 * N) {
      load_floats<N>(x, in + i);
      UNROLL
      for (float value : x) sum += term(value);
    }
    return reduce_lanes(sum);
  };
  const float mean = op.norm.rms ? 0 : sum_of([](float x) { return x; }) / op.width;
  const float squares = sum_of([&](float x) { return (x - mean) * (x - mean); });
  const float inverse_deviation = rsqrtf(squares / op.width + op.norm.epsilon);
#pragma unroll 4
  for (int i = first; i < op.width; i += 32 * N) {
    float x[N], gain[N], bias[N] = {};
    load_floats<N>(x, in + i);
    load_floats<N>(gain, op.norm.gain + i);
    if (op.norm.bias) load_floats<N>(bias, op.norm.bias + i);
    UNROLL
    for (int j = 0; j < N; j++) x[j] = (x[j] - mean) * inverse_deviation * gain[j] + bias[j];
    store_floats<N>(static_cast<T *>(op.out) + size_t(row) * op.width + i, x);
  }
}

void normalize(Stream &stream, const Normalize &op, int threads) {
  if (threads == 0) threads = NORM_THREADS;
  with_float_type(op.type, [&](auto value) {
    using T = decltype(value);
    launch(stream, op.width % 4 == 0 ? normalize_kernel<T, 4> : normalize_kernel<T, 1>,
           {dim3(blocks_of(op.rows, threads / 32)), threads}, op);
  });
}

constexpr int FOLD_WARPS = 4;

// The sums are over the stored weights, so that the late norm's two terms cancel as exactly as they can.
template <typename T, typename W>
__global__ void fold_kernel(Column *out, const Stage stage, const PlanShape shape, const float *next_gain) {
  pdl_wait();
  const Matrix &weight = stage.weight;
  const Norm &norm = stage.norm;
  const int row = blockIdx.x * FOLD_WARPS + threadIdx.x / 32;
  if (row >= weight.rows) return;
  float gain_sum = 0, bias_sum = 0;
  for (int i = threadIdx.x % 32; norm.gain && i < weight.columns; i += 32) {
    float w;
    load_weights<T, 1>(&w, static_cast<const W *>(weight.data), weight.columns, row, i);
    gain_sum += w * norm.gain[i];
    if (norm.bias) bias_sum += w * norm.bias[i];
  }
  const float scale = weight.scales ? weight.scales[row] : 1;
  Column column = {scale,
                   {reduce_lanes(gain_sum) * scale},
                   reduce_lanes(bias_sum) * scale + (stage.bias ? stage.bias[row] : 0),
                   {next_gain ? next_gain[row] : 0}};
  if (stage.rotary.frequencies && row < (shape.heads + shape.kv_heads) * shape.head_size)
    column.frequency = stage.rotary.frequencies[row % shape.head_size / 2];
  if (stage.epilogue == EPILOGUE_HEAD_NORM && norm.rms) {
    const bool is_query = row < shape.heads * shape.head_size;
    column.head_gain = (is_query ? stage.rotary.query_gain : stage.rotary.key_gain)[row % shape.head_size];
  }
  if (threadIdx.x % 32 == 0) out[row] = column;
}

void fold_constants(Stream &stream, DType type, Column *out, const Stage &stage, const PlanShape &shape,
                    const float *next_gain) {
  const Grid grid = {dim3(blocks_of(stage.weight.rows, FOLD_WARPS)), 32 * FOLD_WARPS};
  with_float_type(type, [&](auto value) {
    using T = decltype(value);
    with_any_weight_type<T>(stage.weight.format.type, [&](auto weight) {
      launch(stream, fold_kernel<T, decltype(weight)>, grid, out, stage, shape, next_gain);
    });
  });
}
