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

// N neighbouring entries.
template <int N>
struct Combined {
  using Entries = std::conditional_t<N == 1, float, float4>;

  float values[N] = {}, total = 0, top = NO_SCORE;

  // Takes in the entries from `index` of `count` partials. The loads of AT_ONCE are in flight together.
  template <int AT_ONCE, bool OF_OTHER_BLOCKS = false>
  __device__ void combine(const float *partials, int count, int size, int index) {
    const auto load = [](const auto *at) { return OF_OTHER_BLOCKS ? __ldcg(at) : *at; };
#pragma unroll 1
    for (; count > 0; count -= AT_ONCE, partials += AT_ONCE * partial_stride(size)) {
      Entries entries[AT_ONCE];
      float2 about[AT_ONCE];
      float new_top = top;
      UNROLL
      for (int i = 0; i < AT_ONCE; i++) {
        const float *partial = partials + i * partial_stride(size);
        entries[i] = i < count ? load(reinterpret_cast<const Entries *>(partial + index)) : Entries{};
        about[i] =
            i < count ? load(reinterpret_cast<const float2 *>(partial + size)) : make_float2(0, NO_SCORE);
        new_top = fmaxf(new_top, about[i].y);
      }
      const float rescale = fast_exp2(top - new_top);
      top = new_top;
      total *= rescale;
      UNROLL
      for (float &value : values) value *= rescale;
      UNROLL
      for (int i = 0; i < AT_ONCE; i++) {
        const float weight = fast_exp2(about[i].y - top);
        total += weight * about[i].x;
        UNROLL
        for (int j = 0; j < N; j++) values[j] += weight * same_bits<Pack<float, N>>(entries[i]).at[j];
      }
    }
  }

  __device__ void store_partial(float *partial, int size, int index) const {
    store_floats<N>(partial + index, values);
    if (index == 0) store_weights(partial, size, total, top);
  }

  template <typename T>
  __device__ void store_result(T *out) {
    UNROLL
    for (float &value : values) value *= fast_reciprocal(total);
    store_floats<N>(out, values);
  }
};

// For block (row, some heads, split). The whole block calls it, once its partials in shared memory are
// written. A thread makes entry `index` of `out`, if there is one, from the `count` partials of its `head`.
template <typename T, int AT_ONCE>
__device__ inline void combine_row(const Attention &op, int head, int index, T *out, const float *partials,
                                   int count, int splits) {
  const int size = op.cache.head_size, stride = partial_stride(size);
  __syncthreads();
  Combined<1> block, whole;
  if (index < size) block.combine<AT_ONCE>(partials, count, size, index);
  if (splits == 1) {
    if (index < size) block.store_result(out + index);
    return;
  }

  const size_t vector = size_t(blockIdx.x) * op.heads + head;
  float *of_blocks = op.partials + vector * gridDim.z * stride;
  if (index < size) block.store_partial(of_blocks + blockIdx.z * stride, size, index);
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && arrives_last(&op.arrivals[vector], splits)) || index >= size)
    return;
  whole.combine<8, true>(of_blocks, splits, size, index);
  whole.store_result(out + index);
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
  for (int at = 4 * threadIdx.x; at < heads * size; at += 4 * blockDim.x) {
    const int head = at / size, index = at % size;
    Combined<4> block;
    block.combine<4>(partials + head * count * stride, count, size, index);
    splits == 1 ? block.store_result(out + at)
                : block.store_partial(of_blocks(head) + blockIdx.z * stride, size, index);
  }
  if (splits == 1) return;
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && arrives_last(&op.arrivals[first_vector], splits))) return;
  for (int at = 4 * threadIdx.x; at < heads * size; at += 4 * blockDim.x) {
    Combined<4> whole;
    whole.combine<8, true>(of_blocks(at / size), splits, size, at % size);
    whole.store_result(out + at);
  }
}
