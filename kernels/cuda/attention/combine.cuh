// Combining the partials of one row's attention: those of a block's warps, and then, if the context was
// split, those of its blocks. The last block to finish does that, always in the same order.
#pragma once

#include "kernels/cuda/launchers.cuh"

// A partial is [head_size weighted values, sum of weights, largest score], with weights relative to that
// score.
__host__ __device__ constexpr int partial_stride(int head_size) { return head_size + 4; }

__device__ inline void store_weights(float *partial, int head_size, float total, float top) {
  partial[head_size] = total;
  partial[head_size + 1] = top;
}

struct Combined {
  float value = 0, total = 0, top = NO_SCORE;

  // Takes in entry `index` of up to AT_ONCE partials, whose loads are all in flight together.
  template <int AT_ONCE, typename Load>
  __device__ void combine(Load load, const float *partials, int count, int size, int index) {
    float values[AT_ONCE], new_top = top;
    float2 about[AT_ONCE];
    UNROLL
    for (int i = 0; i < AT_ONCE; i++) {
      const float *partial = partials + i * partial_stride(size);
      values[i] = i < count ? load(partial + index) : 0;
      about[i] =
          i < count ? load(reinterpret_cast<const float2 *>(partial + size)) : make_float2(0, NO_SCORE);
      new_top = fmaxf(new_top, about[i].y);
    }
    const float rescale = fast_exp2(top - new_top);
    *this = {value * rescale, total * rescale, new_top};
    UNROLL
    for (int i = 0; i < AT_ONCE; i++) {
      const float weight = fast_exp2(about[i].y - top);
      value += weight * values[i];
      total += weight * about[i].x;
    }
  }
};

// For block (row, some heads, split). The whole block calls it, once its partials in shared memory are
// written. A thread makes entry `index` of `out`, if there is one, from the `count` partials of its `head`.
template <typename T, int AT_ONCE>
__device__ inline void combine_row(const Attention &op, int head, int index, T *out, const float *partials,
                                   int count, int splits) {
  const int size = op.cache.head_size, stride = partial_stride(size);
  __syncthreads();
  Combined block;
#pragma unroll 1
  for (int i = 0; index < size && i < count; i += AT_ONCE) {
    block.combine<AT_ONCE>([](const auto *at) { return *at; }, partials + i * stride, count - i, size, index);
  }
  if (splits == 1) {
    if (index < size) out[index] = static_cast<T>(block.value * fast_reciprocal(block.total));
    return;
  }

  const size_t vector = size_t(blockIdx.x) * op.heads + head;
  float *of_blocks = op.partials + vector * gridDim.z * stride, *mine = of_blocks + blockIdx.z * stride;
  if (index < size) mine[index] = block.value;
  if (index == 0) store_weights(mine, size, block.total, block.top);
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && arrives_last(&op.arrivals[vector], splits)) || index >= size)
    return;
  Combined whole;
#pragma unroll 1
  for (int i = 0; i < splits; i += 8) {
    whole.combine<8>([](const auto *at) { return __ldcg(at); }, of_blocks + i * stride, splits - i, size,
                     index);
  }
  out[index] = static_cast<T>(whole.value * fast_reciprocal(whole.total));
}

// The same for a block with more results than threads: `heads` heads of `row`, with `count` partials each.
// `single` is the row's place among those of the launch.
template <typename T>
__device__ inline void combine_heads(const Attention &op, int row, int single, int first_head, int heads,
                                     const float *partials, int count, int splits) {
  const int size = op.cache.head_size, stride = partial_stride(size);
  const size_t first_vector = size_t(single) * op.heads + first_head;
  T *out = static_cast<T *>(op.attended) + op.vector_at(row, first_head);
  const auto of_blocks = [&](int head) { return op.partials + (first_vector + head) * gridDim.z * stride; };
  __syncthreads();
  for (int at = threadIdx.x; at < heads * size; at += blockDim.x) {
    const int head = at / size, index = at % size;
    Combined block;
#pragma unroll 1
    for (int i = 0; i < count; i += 4)
      block.combine<4>([](const auto *from) { return *from; }, partials + (head * count + i) * stride,
                       count - i, size, index);
    if (splits == 1) {
      out[at] = static_cast<T>(block.value * fast_reciprocal(block.total));
      continue;
    }
    float *mine = of_blocks(head) + blockIdx.z * stride;
    mine[index] = block.value;
    if (index == 0) store_weights(mine, size, block.total, block.top);
  }
  if (splits == 1) return;
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && arrives_last(&op.arrivals[first_vector], splits))) return;
#pragma unroll 2
  for (int at = threadIdx.x; at < heads * size; at += blockDim.x) {
    Combined whole;
#pragma unroll 1
    for (int i = 0; i < splits; i += 8)
      whole.combine<8>([](const auto *from) { return __ldcg(from); }, of_blocks(at / size) + i * stride,
                       splits - i, size, at % size);
    out[at] = static_cast<T>(whole.value * fast_reciprocal(whole.total));
  }
}
