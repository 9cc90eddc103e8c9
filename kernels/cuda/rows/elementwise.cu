// Passes over a finished product (bias, activation, residual add, cache append), and widening INT8 weights.
#include "kernels/cuda/kernels.cuh"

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
__global__ void finish_kernel(const Linear op, const float *products, int product_stride, const float *bias) {
  start_next_kernel();
  wait_for_inputs();
  const int row = blockIdx.x, column = (blockIdx.y * blockDim.x + threadIdx.x) * N;
  if (column >= op.columns) return;
  float values[N], added[N];
  load_floats<N>(values, products + size_t(row) * product_stride + column);
  if (op.constants) {
    const RowNorm norm =
        op.normed.parts ? op.row_norm(op.normed.sums[row].x, op.normed.sums[row].y) : RowNorm{};
    UNROLL
    for (int i = 0; i < N; i++) values[i] = apply_constants(values[i], op.constants[column + i], norm);
  } else if (bias) {
    load_floats<N>(added, bias + column);
    UNROLL
    for (int i = 0; i < N; i++) values[i] += added[i];
  }
  op.store<T>(row, column, values);
}

void finish_products(Queue &queue, const Linear &op, const float *products, int product_stride,
                     const float *bias, int threads) {
  if (threads == 0) threads = ELEMENTWISE_THREADS;
  const int log_run = op.stores_fours() && product_stride % 4 == 0 ? 2 : op.takes_pairs() ? 1 : 0;
  const int runs = blocks_of(op.columns, 1 << log_run), blocks = blocks_of(runs, threads);
  const Grid grid = {dim3(op.rows, blocks), round_up(blocks_of(runs, blocks), 32)};
  with_float_type(op.type, [&](auto value) {
    with_index<3>(log_run, [&](auto index) {
      launch(queue, finish_kernel<decltype(value), 1 << decltype(index)::value>, grid, op, products,
             product_stride, bias);
    });
  });
}

template <typename T>
__global__ void widen_kernel(const Widening weights) {
  start_next_kernel();
  wait_for_inputs();
  const int worker = blockIdx.x * blockDim.x + threadIdx.x, workers = gridDim.x * blockDim.x;
  if constexpr (sizeof(T) == 2) {
    widen_share<T>(weights, worker, workers);
  } else {
    for (size_t at = size_t(worker) * 4; at < weights.bytes; at += size_t(workers) * 4) {
      float values[4];
      load_floats<4>(values, reinterpret_cast<const int8_t *>(weights.source) + at);
      store_floats<4>(static_cast<T *>(weights.widened) + at, values);
    }
  }
}

void widen_weights(Queue &queue, DType type, const Widening &weights) {
  const dim3 blocks(blocks_of(weights.bytes, ELEMENTWISE_THREADS * 64));
  with_float_type(type, [&](auto value) {
    launch(queue, widen_kernel<decltype(value)>, {blocks, ELEMENTWISE_THREADS}, weights);
  });
}
