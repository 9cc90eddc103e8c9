// Passes over a finished GEMM (bias, activation, residual add, cache append), and dequantizing weights.
#include "kernels/cuda/gemm/int4.cuh"
#include "kernels/cuda/launchers.cuh"

ActivationForm activation_form(Activation activation) {
  constexpr float TANH_FORM = 1.5957691216F;  // 2 * sqrt(2 / pi), since 1 + tanh(u) = 2 * sigmoid(2u)
  switch (activation) {
    case ACTIVATION_GELU_TANH: return {-LOG2_E * TANH_FORM, -LOG2_E * TANH_FORM * 0.044715F, 0, false};
    case ACTIVATION_GELU_SIGMOID: return {-LOG2_E * 1.702F, 0, 0, false};
    case ACTIVATION_SILU: return {-LOG2_E, 0, 0, false};
    case ACTIVATION_RELU: return {-1e38F, 0, 0, false};  // so steep a sigmoid is a step
    case ACTIVATION_NONE: return {0, 0, -1000, false};
    default: return {0, 0, 0, true};
  }
}

template <typename T, int N>
__global__ void epilogue_kernel(const GemmOp op, const float *sums, int sums_stride, const float *bias) {
  pdl_launch_dependents();
  pdl_wait();
  const int row = blockIdx.x, column = (blockIdx.y * blockDim.x + threadIdx.x) * N;
  if (column >= op.n) return;
  float values[N], added[N];
  load_floats<N>(values, sums + size_t(row) * sums_stride + column);
  if (op.constants) {
    float2 total = {};
    for (int part = 0; part < op.normed.parts; part++) {
      const float2 piece = op.normed.sums[size_t(row) * op.normed.parts + part];
      total = make_float2(total.x + piece.x, total.y + piece.y);
    }
    const RowNorm norm = op.normed.parts ? op.row_norm(total.x, total.y) : RowNorm{};
    UNROLL
    for (int i = 0; i < N; i++) values[i] = apply_constants(values[i], op.constants[column + i], norm);
  } else if (bias) {
    load_floats<N>(added, bias + column);
    UNROLL
    for (int i = 0; i < N; i++) values[i] += added[i];
  }
  op.store<T>(row, column, values);
}

void run_epilogue(Stream &stream, const GemmOp &op, const float *sums, int sums_stride, const float *bias,
                  int threads) {
  if (threads == 0) threads = ELEMENTWISE_THREADS;
  const int log_run = op.stores_fours() && sums_stride % 4 == 0 ? 2 : op.takes_pairs() ? 1 : 0;
  const int runs = blocks_of(op.n, 1 << log_run), blocks = blocks_of(runs, threads);
  const Grid grid = {dim3(op.m, blocks), round_up(blocks_of(runs, blocks), 32)};
  with_float_type(op.type, [&](auto value) {
    with_index<3>(log_run, [&](auto index) {
      launch(stream, epilogue_kernel<decltype(value), 1 << decltype(index)::value>, grid, op, sums,
             sums_stride, bias);
    });
  });
}

template <typename T>
__global__ void dequantize_kernel(const Dequantization weights) {
  pdl_launch_dependents();
  pdl_wait();
  const int worker = blockIdx.x * blockDim.x + threadIdx.x, workers = gridDim.x * blockDim.x;
  if constexpr (sizeof(T) == 2) {
    dequantize_share<T>(weights, worker, workers);
  } else {
    for (size_t at = size_t(worker) * 4; at < weights.bytes; at += size_t(workers) * 4) {
      float values[4];
      load_floats<4>(values, reinterpret_cast<const Int8 *>(weights.source) + at);
      store_floats<4>(static_cast<T *>(weights.dequantized) + at, values);
    }
  }
}

void dequantize_int8_weights(Stream &stream, DType type, const Dequantization &weights) {
  const dim3 blocks(blocks_of(weights.bytes, ELEMENTWISE_THREADS * 64));
  with_float_type(type, [&](auto value) {
    launch(stream, dequantize_kernel<decltype(value)>, {blocks, ELEMENTWISE_THREADS}, weights);
  });
}

// A block takes one stage of 32 rows, and a thread eight weights of each of its strips.
template <typename T>
__global__ void dequantize_int4_kernel(const Int4Strip *__restrict__ matrix, int k, T *__restrict__ out) {
  pdl_launch_dependents();
  pdl_wait();
  const int row = blockIdx.y * WEIGHT_ROW_PADDING + threadIdx.x / 4;
  UNROLL
  for (int strip = 0; strip < INT4_STAGE_STRIPS; strip++) {
    const int column = (blockIdx.x * INT4_STAGE_STRIPS + strip) * INT4_GROUP + threadIdx.x % 4 * 8;
    float values[8];
    load_weights<T, 8>(values, matrix, k, row, column);
    T *to = out + size_t(row) * k + column;
    if (k % 8 == 0 && column < k) store_floats<8>(to, values);
    UNROLL
    for (int i = 0; i < 8; i++) {
      if (k % 8 != 0 && column + i < k) store_floats<1>(to + i, values + i);
    }
  }
}

void dequantize_int4_weights(Stream &stream, DType type, const Matrix &weight, void *out) {
  const dim3 blocks(int4_tile_strips(weight.columns) / INT4_STAGE_STRIPS,
                    blocks_of(weight.rows, WEIGHT_ROW_PADDING));
  with_float_type(type, [&](auto value) {
    launch(stream, dequantize_int4_kernel<decltype(value)>, {blocks, 4 * WEIGHT_ROW_PADDING},
           static_cast<const Int4Strip *>(weight.data), weight.columns, static_cast<decltype(value) *>(out));
  });
}
