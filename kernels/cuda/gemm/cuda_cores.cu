// GEMMs on CUDA cores, in true fp32: for f32, for cards before sm_80, and for shapes that fit nothing
// else.
#include "kernels/cuda/gemm/int4.cuh"
#include "kernels/cuda/launchers.cuh"

// N inputs from depth `at` of a row. With a norm they are x * gain, and x joins the row's moments.
template <typename T, int N>
__device__ inline void load_inputs(float *out, float2 &moments, const GemmOp &op, int input_row, int at) {
  const size_t offset = size_t(input_row) * op.k + at;
  if (!op.gain) return load_floats<N>(out, static_cast<const T *>(op.input) + offset);
  float gain[N];
  load_floats<N>(out, static_cast<const float *>(op.input) + offset);
  load_floats<N>(gain, op.gain + at);
  UNROLL
  for (int i = 0; i < N; i++) {
    moments = make_float2(moments.x + out[i], moments.y + out[i] * out[i]);
    out[i] *= gain[i];
  }
}

constexpr int GEMV_COLUMNS = 2;  // a pair

// A warp takes GEMV_COLUMNS columns of one row.
template <typename T, typename W, int N>
__global__ void gemv_kernel(const GemmOp op) {
  pdl_launch_dependents();
  pdl_wait();
  const int lane = threadIdx.x % 32, row = blockIdx.x % op.m, input_row = op.input_row(row);
  const int first_column = (blockIdx.x / op.m * (blockDim.x / 32) + threadIdx.x / 32) * GEMV_COLUMNS;
  float sums[GEMV_COLUMNS] = {};
  float2 moments = {};
#pragma unroll 3
  for (int at = lane * N; at < op.k; at += 32 * N) {
    float x[N], w[N];
    load_inputs<T, N>(x, moments, op, input_row, at);
    UNROLL
    for (int c = 0; c < GEMV_COLUMNS; c++) {
      load_weights<T, N>(w, static_cast<const W *>(op.weight), op.k, min(first_column + c, op.n - 1), at);
      UNROLL
      for (int i = 0; i < N; i++) sums[c] += x[i] * w[i];
    }
  }
  const RowNorm norm = op.gain ? op.row_norm(reduce_lanes(moments.x), reduce_lanes(moments.y)) : RowNorm{};
  UNROLL
  for (float &sum : sums) sum = reduce_lanes(sum);
  if (lane == 0 && first_column < op.n) op.store_two<T>(row, first_column, sums, norm);
}

void gemm_gemv(Stream &stream, const GemmOp &op, int threads) {
  if (threads == 0) threads = GEMV_THREADS;
  const Grid grid = {dim3(blocks_of(op.n, threads / 32 * GEMV_COLUMNS) * op.m), threads};
  with_float_type(op.type, [&](auto value) {
    using T = decltype(value);
    with_any_weight_type<T>(op.weight_type, [&](auto weight) {
      using W = decltype(weight);
      launch(stream, op.k % 8 == 0 ? gemv_kernel<T, W, 8> : gemv_kernel<T, W, 1>, grid, op);
    });
  });
}

// A block takes 128 rows by 64 columns, 16 deep at a time, and a thread 8 by 4 of them.
constexpr int TILED_K = 16, TILED_THREADS = 256;

template <typename T, typename W>
__global__ void __launch_bounds__(TILED_THREADS) tiled_kernel(const GemmOp op) {
  __shared__ __align__(16) float inputs[TILED_K][TILED_ROWS + 4], weights[TILED_K][TILED_COLUMNS + 4];
  __shared__ float2 row_sums[TILED_ROWS];
  pdl_launch_dependents();
  pdl_wait();
  const int column_blocks = blocks_of(op.n, TILED_COLUMNS);
  const int first_row = blockIdx.x / column_blocks * TILED_ROWS,
            first_column = blockIdx.x % column_blocks * TILED_COLUMNS;

  // A thread loads four depths of two input rows and of one weight row, a step ahead of their use.
  const int line = threadIdx.x / 4, depth = threadIdx.x % 4 * 4;
  const int input_rows[2] = {op.input_row(min(first_row + line, op.m - 1)),
                             op.input_row(min(first_row + line + 64, op.m - 1))};
  const W *weight_row = static_cast<const W *>(op.weight) + size_t(min(first_column + line, op.n - 1)) * op.k;
  float loaded[3][4];
  float2 moments[2] = {};
  const auto load = [&](int at) {
    if (op.k % 4 == 0 && at < op.k) {
      UNROLL
      for (int i = 0; i < 2; i++) load_inputs<T, 4>(loaded[i], moments[i], op, input_rows[i], at);
      return load_floats<4>(loaded[2], weight_row + at);
    }
    UNROLL
    for (int j = 0; j < 4; j++) {
      loaded[0][j] = loaded[1][j] = loaded[2][j] = 0;
      if (at + j >= op.k) continue;
      UNROLL
      for (int i = 0; i < 2; i++) load_inputs<T, 1>(&loaded[i][j], moments[i], op, input_rows[i], at + j);
      load_floats<1>(&loaded[2][j], weight_row + at + j);
    }
  };

  const int my_row = threadIdx.x / 16 * 8, my_column = threadIdx.x % 16 * 4;
  float sums[8][4] = {};
  load(depth);
  for (int at = 0; at < op.k; at += TILED_K) {
    UNROLL
    for (int j = 0; j < 4; j++) {
      inputs[depth + j][line] = loaded[0][j];
      inputs[depth + j][line + 64] = loaded[1][j];
      weights[depth + j][line] = loaded[2][j];
    }
    __syncthreads();
    load(at + TILED_K + depth);
    UNROLL
    for (int k = 0; k < TILED_K; k++) {
      float x[8], w[4];
      load_floats<8>(x, &inputs[k][my_row]);
      load_floats<4>(w, &weights[k][my_column]);
      UNROLL
      for (int i = 0; i < 8; i++) {
        UNROLL
        for (int j = 0; j < 4; j++) sums[i][j] += x[i] * w[j];
      }
    }
    __syncthreads();
  }

  UNROLL
  for (int i = 0; i < 2; i++) {
    const float2 total = make_float2(reduce_lanes<4>(moments[i].x), reduce_lanes<4>(moments[i].y));
    if (depth == 0) row_sums[line + 64 * i] = total;
  }
  __syncthreads();
  // One copy of the epilogue, not 16: the sums pass through a small local array.
  float finished[8 * 4];
  UNROLL
  for (int i = 0; i < 8 * 4; i++) finished[i] = sums[i / 4][i % 4];
#pragma unroll 1
  for (int i = 0; i < 8 * 4; i += 2) {
    const int row = first_row + my_row + i / 4, column = first_column + my_column + i % 4;
    if (row >= op.m || column >= op.n) continue;
    const float2 total = row_sums[my_row + i / 4];
    op.store_two<T>(row, column, finished + i, op.gain ? op.row_norm(total.x, total.y) : RowNorm{});
  }
}

void gemm_tiled(Stream &stream, const GemmOp &op) {
  const Grid grid = {dim3(blocks_of(op.n, TILED_COLUMNS) * blocks_of(op.m, TILED_ROWS)), TILED_THREADS};
  with_float_type(op.type, [&](auto value) {
    using T = decltype(value);
    with_weight_type<T>(op.weight_type,
                        [&](auto weight) { launch(stream, tiled_kernel<T, decltype(weight)>, grid, op); });
  });
}
