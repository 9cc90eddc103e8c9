// Flash attention for one query row at a time, on CUDA cores. It decodes large batches, which are bound by
// memory, and is the general kernel for f32, older cards and wide heads.
#include "kernels/cuda/attention/combine.cuh"

constexpr int ROW_TOKENS = 4;  // that a thread holds at once

// Block (row, head, split). LANES lanes share a token, eight dimensions each. The cache holds C: T or Int8.
template <typename T, typename C, int LANES>
__global__ void __launch_bounds__(ROW_ATTENTION_THREADS, sizeof(T) == 2 ? 3 : 1)
    attend_rows_kernel(const Attention op) {
  using Eight = Pack<C, 8>;
  constexpr bool QUANTIZED = sizeof(C) == 1;
  pdl_launch_dependents();
  const int row = blockIdx.x, head = blockIdx.y, size = op.cache.head_size;
  const StepRow about = op.step.rows[row];
  const int lanes_apart = blockDim.x / LANES, pass_tokens = lanes_apart * ROW_TOKENS;
  const int begin = op.first_seen(about.position);
  const int splits = min((about.position - begin) / pass_tokens + 1, static_cast<int>(gridDim.z));
  if (static_cast<int>(blockIdx.z) >= splits) return;

  const int dimension = threadIdx.x % LANES * 8;
  const bool active = dimension < size;
  const int *pages = op.step.pages_of(about.sequence);
  const C *cache =
      static_cast<const C *>(op.cache.data) + op.kv_head(head) * op.cache.head_elements() + dimension;
  int first = begin + blockIdx.z * pass_tokens + threadIdx.x / LANES;
  const C *sources[ROW_TOKENS];
  Eight keys[ROW_TOKENS] = {}, values[ROW_TOKENS] = {};
  float key_scales[ROW_TOKENS] = {}, value_scales[ROW_TOKENS] = {};
  const auto locate = [&] {
    UNROLL
    for (int i = 0; i < ROW_TOKENS; i++)
      sources[i] = cache + op.cache.offset(pages, min(first + i * lanes_apart, about.position));
  };
  const auto load = [&](int from, int to) {
    UNROLL
    for (int i = 0; i < ROW_TOKENS; i++) {
      const int token = first + i * lanes_apart;
      if (!active || token < from || token >= to) continue;
      keys[i] = load_once<Eight>(sources[i]);
      values[i] = load_once<Eight>(sources[i] + op.cache.values_offset());
      if constexpr (QUANTIZED) {
        const float *scale = op.scales_of(op.kv_head(head), false) + op.scales.offset(pages, token);
        key_scales[i] = __ldcg(scale);
        value_scales[i] = __ldcg(scale + op.scales.values_offset());
      }
    }
  };
  const int settled = op.step.shape.decodes() ? about.position : 0;  // tokens that this step does not write
  locate();
  load(0, settled);
  EarlyLoads early;
  early.hold(keys, values);
  early.finish(op.sink);
  pdl_wait();

  float query[8] = {}, sum[8] = {}, total = 0, top = NO_SCORE;
  load(settled, about.position + 1);
  if (active) load_floats<8>(query, static_cast<const T *>(op.query) + op.vector_at(row, head) + dimension);
  for (;;) {
    float scores[ROW_TOKENS], new_top = top;
    UNROLL
    for (int i = 0; i < ROW_TOKENS; i++) {
      float score = 0;
      UNROLL
      for (int j = 0; j < 8; j++) score += query[j] * static_cast<float>(keys[i].at[j]);
      if (QUANTIZED) score *= key_scales[i];
      score = reduce_lanes<LANES>(score) * (op.scale * LOG2_E);
      scores[i] = first + i * lanes_apart <= about.position ? score : -INFINITY;
      new_top = fmaxf(new_top, scores[i]);
    }
    UNROLL
    for (int gap = LANES; gap < 32; gap *= 2)
      new_top = fmaxf(new_top, __shfl_xor_sync(ALL_LANES, new_top, gap));
    const float rescale = fast_exp2(top - new_top);
    top = new_top;
    total *= rescale;
    UNROLL
    for (float &x : sum) x *= rescale;
    UNROLL
    for (int i = 0; i < ROW_TOKENS; i++) {
      float weight = fast_exp2(scores[i] - top);
      total += weight;
      if (QUANTIZED) weight *= value_scales[i];
      UNROLL
      for (int j = 0; j < 8; j++) sum[j] += weight * static_cast<float>(values[i].at[j]);
    }
    first += splits * pass_tokens;
    if (first - static_cast<int>(threadIdx.x / LANES) > about.position) break;
    locate();
    load(0, about.position + 1);
  }

  UNROLL
  for (int gap = LANES; gap < 32; gap *= 2) {
    total += __shfl_xor_sync(ALL_LANES, total, gap);
    UNROLL
    for (float &x : sum) x += __shfl_xor_sync(ALL_LANES, x, gap);
  }
  const int lane = threadIdx.x % 32;
  float *partials = reinterpret_cast<float *>(dynamic_shared()),
        *mine = partials + threadIdx.x / 32 * partial_stride(size);
  if (lane < LANES && active) store_floats<8>(mine + dimension, sum);
  if (lane == 0) store_weights(mine, size, total, top);
  combine_row<T, 8>(op, head, threadIdx.x, static_cast<T *>(op.attended) + op.vector_at(row, head), partials,
                    blockDim.x / 32, splits);
}

void attend_rows(Stream &stream, const Attention &op, const AttentionLaunch &choice) {
  const int size = op.cache.head_size;
  const Grid grid = {dim3(op.step.shape.rows, op.heads, choice.splits), choice.threads,
                     sizeof(float) * choice.threads / 32 * partial_stride(size)};
  with_float_type(op.type, [&](auto value) {
    using T = decltype(value);
    with_index<3>((size > 64) + (size > 128), [&](auto index) {
      constexpr int LANES = 8 << decltype(index)::value;
      launch(stream, op.scales.data ? attend_rows_kernel<T, Int8, LANES> : attend_rows_kernel<T, T, LANES>,
             grid, op);
    });
  });
}
