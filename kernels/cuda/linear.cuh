// What every matrix product shares: its arguments, and the epilogue that finishes a sum.
//
// LayerNorm is applied late. A product's input is x * gain, and the row's statistics come in afterwards:
//   norm(x) . w + bias = inverse_deviation * ((x * gain) . w - mean * (gain . w)) + (beta . w + bias)
// The two bracketed dot products are constants of the column. Tensor-Core kernels cannot touch their input
// on its way in, so whichever kernel writes the residual also writes x * gain and partial sums for them.
#pragma once

#include "kernels/cuda/step.cuh"

// The constants of one output column. Arrays of them end in COLUMN_PADDING zeroed ones.
struct alignas(16) Column {
  float scale;      // of INT8 weights, else 1
  float gain_sum;   // gain . w
  float bias;       // beta . w + bias
  float next_gain;  // of the norm that reads this column of the residual next
};

constexpr int COLUMN_PADDING = 192;     // the widest tile
constexpr int WEIGHT_ROW_PADDING = 32;  // matrices have zero rows up to a multiple of this

struct RowNorm {
  float mean = 0, inverse_deviation = 1;
};

// x * gain in the compute type [rows, width], with each row's sum and sum of squares in pieces [rows, parts].
struct Prescaled {
  void *values;
  float2 *sums;
  int parts;
};

enum class Finish { STORE, ACTIVATE, ADD, APPEND };

// Every activation but the erf form of GELU is x * sigmoid(x * (a + b * x^2)). Held as -log2(e) times a and
// b.
struct ActivationForm {
  float linear, cubic;
  bool erf;
};

ActivationForm activation_form(Activation activation);

template <bool ERF>
__device__ inline float activate(const ActivationForm &form, float x) {
  if constexpr (ERF) return 0.5F * x * (1 + erff(x * 0.70710678F));
  return x * fast_reciprocal(1 + fast_exp2(x * (form.linear + form.cubic * x * x)));
}

// INT8 weights, and where they go as whole numbers of the compute type.
struct Widening {
  const char *source;
  size_t bytes;
  void *widened;
};

// out [rows, columns] = finish(input [rows, depth] x weight [columns, depth])
struct Linear {
  DType type, weight_type;
  int rows, columns, depth;
  const void *input;  // of `type`; or with `gain`, the f32 residual
  const void *weight;
  const Column *constants;

  // Row i reads the input's row gather[i].row. The skinny kernel also writes there, unless it stores logits.
  const StepOutput *gather;
  const float *gain;  // a norm whose statistics the kernel takes itself
  Prescaled normed;   // or one whose statistics are ready, if parts > 0
  float epsilon;

  Finish finish;
  void *out;  // f32 to STORE and ADD, else of `type`
  int stride;
  ActivationForm activation;
  Prescaled next;  // ADD fills it, if it has values
  Step step;       // APPEND sends columns from `stride` on to the cache
  Cache cache;
  uint32_t inverse_head_size;  // 2^32 / head_size, rounded up

  Widening widens;  // a side job, for the Hopper product
  uint32_t *sink;   // for EarlyLoads

  __device__ int input_row(int row) const { return gather ? gather[row].row : row; }

  __device__ RowNorm row_norm(float sum, float squares) const {
    const float share = fast_reciprocal(static_cast<float>(depth)), mean = sum * share;
    return {mean, rsqrtf(fmaxf(squares * share - mean * mean, 0) + epsilon)};
  }

  __device__ size_t cache_offset(int row) const {
    return finish == Finish::APPEND ? cache.offset(step.places[row]) : 0;
  }

  // Where a column of keys or values lies, from its row's cache_offset.
  __device__ int column_in_cache(int column) const {
    const int kv_column = column - stride;
    const int head = cache.head_size == 1 ? kv_column : __umulhi(kv_column, inverse_head_size);
    return head * (PAGE_TOKENS - 1) * cache.head_size + kv_column;
  }

  __device__ float *float_out(int row, int column) const {
    return static_cast<float *>(out) + size_t(row) * stride + column;
  }

  template <typename T>
  __device__ T *typed_out(int row, int column, size_t row_in_cache) const {
    if (column < stride) return static_cast<T *>(out) + size_t(row) * stride + column;
    return static_cast<T *>(cache.data) + row_in_cache + column_in_cache(column);
  }

  // Finishes N neighbouring columns, for kernels that do not fill `next`.
  template <typename T, int N>
  __device__ void store(int row, int column, float (&values)[N]) const {
    if (finish == Finish::ACTIVATE) {
      UNROLL
      for (float &x : values)
        x = activation.erf ? activate<true>(activation, x) : activate<false>(activation, x);
    } else if (finish == Finish::ADD) {
      float old[N];
      load_floats<N>(old, float_out(row, column));
      UNROLL
      for (int i = 0; i < N; i++) values[i] += old[i];
    }
    if (finish == Finish::STORE || finish == Finish::ADD) {
      store_floats<N>(float_out(row, column), values);
    } else {
      store_floats<N>(typed_out<T>(row, column, cache_offset(row)), values);
    }
  }

  // Whether runs of four columns are aligned, and stay within a head and within the row.
  bool stores_fours() const {
    return stride % 4 == 0 && (finish != Finish::APPEND || cache.head_size % 4 == 0);
  }
};

__device__ inline float apply_constants(float sum, const Column &column, const RowNorm &norm) {
  return norm.inverse_deviation * (sum * column.scale - norm.mean * column.gain_sum) + column.bias;
}

// Share `worker` of `workers` of the weights becomes 16-bit integers. `bytes` is a multiple
// of 8.
template <typename T>
__device__ inline void widen_share(const Widening &weights, int worker, int workers) {
  constexpr int IN_FLIGHT = 6;
  const uint2 *source = reinterpret_cast<const uint2 *>(weights.source);
  const uint32_t count = weights.bytes / 8;
  for (uint32_t first = worker; first < count; first += IN_FLIGHT * workers) {
    uint2 bytes[IN_FLIGHT];
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) bytes[i] = source[min(first + i * workers, count - 1)];
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) {
      const uint2 low = widen_int8<T>(bytes[i].x), high = widen_int8<T>(bytes[i].y);
      const uint32_t at = first + i * workers;
      if (at < count) static_cast<uint4 *>(weights.widened)[at] = make_uint4(low.x, low.y, high.x, high.y);
    }
  }
}
