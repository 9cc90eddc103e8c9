// Head norm and RoPE over a finished QKV GEMM: the baseline's two passes, and in one pass with the cache
// append for models that norm their heads, since no block of a GEMM holds a whole head. One warp a head.
#include "kernels/cuda/launchers.cuh"

constexpr int HEAD_WARPS = 4;

template <typename T>
__global__ void heads_kernel(const GemmOp op, float *sums, const PlanShape shape, const Rotary rotary) {
  constexpr int PAIRS = 2;  // that a lane holds; it reads the rest of a wider head twice
  pdl_launch_dependents();
  const int row = blockIdx.x, head = blockIdx.y * HEAD_WARPS + threadIdx.x / 32, size = shape.head_size;
  const bool is_value = head >= shape.heads + shape.kv_heads;
  if (head * size >= op.n || (is_value && !appends(op.epilogue))) return;
  const float *gain = is_value ? nullptr : head < shape.heads ? rotary.query_gain : rotary.key_gain;
  float *in = sums + size_t(row) * op.n + head * size;
  T *out = op.typed_out<T>(row, head * size, op.cache_offset(row));
  const float position = op.step.rows[row].position;
  const int first = threadIdx.x % 32 * 2;

  struct Factors {
    float gain[2];
    float2 cos_sin;
  };
  const auto factors_at = [&](int at) {
    Factors factors = {{1, 1}, make_float2(1, 0)};
    if (gain && at < size) {
      factors.gain[0] = gain[at];
      factors.gain[1] = gain[at + 1];
    }
    if (rotary.frequencies && !is_value && at < size)
      factors.cos_sin = rotation(position * rotary.frequencies[at / 2]);
    return factors;
  };
  const Factors held[PAIRS] = {factors_at(first), factors_at(first + 64)};
  EarlyLoads early;
  early.hold(held, out);
  early.finish(op.sink);
  pdl_wait();

  float pairs[PAIRS][2] = {}, squares = 0;
  UNROLL
  for (int i = 0; i < PAIRS; i++) {
    if (first + 64 * i < size) load_floats<2>(pairs[i], in + first + 64 * i);
    squares += pairs[i][0] * pairs[i][0] + pairs[i][1] * pairs[i][1];
  }
  for (int at = first + 64 * PAIRS; at < size; at += 64) squares += in[at] * in[at] + in[at + 1] * in[at + 1];
  const float scale = gain ? rsqrtf(reduce_lanes(squares) * fast_reciprocal(size) + rotary.epsilon) : 1;
  const auto finish = [&](int at, float *pair, const Factors &factors) {
    pair[0] *= scale * factors.gain[0];
    pair[1] *= scale * factors.gain[1];
    rotate_pair(pair, factors.cos_sin);
    appends(op.epilogue) ? store_floats<2>(out + at, pair) : store_floats<2>(in + at, pair);
  };
  UNROLL
  for (int i = 0; i < PAIRS; i++) {
    if (first + 64 * i < size) finish(first + 64 * i, pairs[i], held[i]);
  }
  for (int at = first + 64 * PAIRS; at < size; at += 64) {
    load_floats<2>(pairs[0], in + at);
    finish(at, pairs[0], factors_at(at));
  }
}

void norm_and_rotate_heads(Stream &stream, const GemmOp &op, float *sums, const PlanShape &shape,
                           const Rotary &rotary) {
  const Grid grid = {dim3(op.m, blocks_of(op.n / shape.head_size, HEAD_WARPS)), 32 * HEAD_WARPS};
  with_float_type(op.type, [&](auto value) {
    launch(stream, heads_kernel<decltype(value)>, grid, op, sums, shape, rotary);
  });
}
