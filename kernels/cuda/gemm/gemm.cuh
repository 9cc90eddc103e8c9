// What every GEMM shares: its arguments, and the epilogue that finishes a sum.
//
// A norm is applied late. A GEMM's input is x * gain, and the row's statistics come in afterwards:
//   norm(x) . w + bias = inverse_deviation * ((x * gain) . w - mean * (gain . w)) + (beta . w + bias)
// The two bracketed dot products are constants of the column. Tensor-Core kernels cannot touch their input
// on its way in, so whichever kernel writes the residual also writes x * gain and partial sums for them.
// RMSNorm is the same with a mean of 0.
#pragma once

#include "kernels/cuda/step.cuh"

// The constants of one output column. Arrays of them end in COLUMN_PADDING zeroed ones.
struct alignas(16) Column {
  float scale;  // of quantized weights, else 1
  union {
    float gain_sum;   // gain . w
    float head_gain;  // to HEAD_NORM after an RMSNorm, whose mean of 0 leaves gain_sum unused
  };
  float bias;  // beta . w + bias
  union {
    float next_gain;  // to ADD: of the norm that reads this column of the residual next
    float frequency;  // to ROTATE: RoPE's for this column's pair, and 0 for values
  };
};

constexpr int COLUMN_PADDING = 256;     // the widest tile
constexpr int WEIGHT_ROW_PADDING = 32;  // matrices have zero rows up to a multiple of this

struct RowNorm {
  float mean = 0, inverse_deviation = 1;
};

__device__ inline float apply_constants(float sum, const Column &column, const RowNorm &norm) {
  return norm.inverse_deviation * (sum * column.scale - norm.mean * column.gain_sum) + column.bias;
}

// x * gain in the compute type [rows, width], with each row's sum and sum of squares in pieces [rows, parts].
struct Prescaled {
  void *values;
  float2 *sums;
  int parts;
};

// For a warp whose lanes have four neighbouring columns each, or none unless `inside`. Returns the columns'
// sum in even lanes, and their sum of squares in odd ones.
__device__ inline float part_of_statistics(const float *four, bool inside) {
  float sum = 0, squares = 0;
  UNROLL
  for (int i = 0; i < 4; i++) {
    sum += four[i];
    squares = fmaf(four[i], four[i], squares);
  }
  const bool odd = threadIdx.x % 2;
  float total = inside ? (odd ? squares : sum) : 0;
  total += __shfl_xor_sync(ALL_LANES, inside ? (odd ? sum : squares) : 0, 1);
  UNROLL
  for (int gap = 2; gap < 32; gap *= 2) total += __shfl_xor_sync(ALL_LANES, total, gap);
  return total;
}

constexpr int EPILOGUES = EPILOGUE_HEAD_NORM + 1;

__host__ __device__ constexpr bool appends(Epilogue epilogue) { return epilogue >= EPILOGUE_APPEND; }

// Every activation but the erf form of GELU is x * sigmoid(a * x + b * x^3 + c). Held as -log2(e) times a, b
// and c.
struct ActivationForm {
  float linear, cubic, constant;
  bool erf;
};

ActivationForm activation_form(Activation activation);

template <bool ERF>
__device__ inline float activate(const ActivationForm &form, float x) {
  if constexpr (ERF) return 0.5F * x * (1 + erff(x * 0.70710678F));
  return x * fast_reciprocal(1 + fast_exp2(fmaf(x, form.linear + form.cubic * x * x, form.constant)));
}

__device__ inline float activate(const ActivationForm &form, float x) {
  return form.erf ? activate<true>(form, x) : activate<false>(form, x);
}

// RoPE's cosine and sine need no table: whole turns come off the angle exactly, with 2 pi in two parts.
__device__ inline float2 rotation(float angle) {
  constexpr float ROUNDER = 0x1.8p23F;
  const float turns = fmaf(angle, 0.15915494F, ROUNDER) - ROUNDER;
  return fast_cos_sin(fmaf(turns, 1.7484555e-7F, fmaf(turns, -6.2831855F, angle)));
}

__device__ inline void rotate_pair(float *pair, float2 cos_sin) {
  const float x = pair[0], y = pair[1];
  pair[0] = x * cos_sin.x - y * cos_sin.y;
  pair[1] = y * cos_sin.x + x * cos_sin.y;
}

// INT8 weights, and where they go in the compute type, unscaled.
struct Dequantization {
  const char *source;
  size_t bytes;
  void *dequantized;
};

enum class NormKind { NONE, LAYER, RMS };

// A GEMM's form: all about it that is the same in every step. A specialised kernel takes it as constants.
struct FixedForm {
  int n, k;
  Epilogue epilogue = EPILOGUE_STORE;
  NormKind norm = NormKind::NONE;
  int kv_heads = 0, head_size = 0;  // if it appends
  bool erf = false;

  __host__ __device__ constexpr bool normed() const { return norm != NormKind::NONE; }
  // Of its output, unless it stores.
  __host__ __device__ constexpr int stride() const {
    return epilogue == EPILOGUE_GATE ? n / 2 : n - 2 * kv_heads * head_size;
  }
  constexpr bool operator==(const FixedForm &other) const {
    return n == other.n && k == other.k && epilogue == other.epilogue && norm == other.norm &&
           erf == other.erf && kv_heads == other.kv_heads && head_size == other.head_size;
  }
};

// out [m, n] = epilogue(input [m, k] x weight [n, k])
struct GemmOp {
  DType type, weight_type;
  int m, n, k;
  int readable_rows;  // of `input`, if more than m. TMA loads rows much faster than it makes up zeros
  const void *input;  // of `type`; or with `gain`, the f32 residual
  const void *weight;
  bool weight_is_copy;  // an earlier kernel dequantizes it, so it cannot be read before the PDL wait
  bool evicts_weights;  // they leave L2 first, on sm_90a
  const Column *constants;

  // Row i reads the input's row gather[i].row. The skinny kernel also writes there, unless it stores logits.
  const StepOutput *gather;
  const float *gain;  // a norm whose statistics the kernel takes itself
  Prescaled normed;   // or one whose statistics are ready, if parts > 0
  float epsilon;
  bool rms;

  Epilogue epilogue;
  void *out;  // f32 to STORE and ADD, else of `type`
  int stride;
  ActivationForm activation;
  Prescaled next;  // ADD fills it, if it has values
  Step step;       // appending sends columns from `stride` on to the cache
  Cache cache;
  float head_epsilon;
  uint32_t inverse_head_size;  // 2^32 / head_size, rounded up

  // If given, a tile or streaming GEMM stores no logits, only the key of each row's best `sampleable` one.
  unsigned long long *best_keys;
  int sampleable;

  Dequantization dequantizes;  // a side job, for the Hopper GEMM
  float *partials;             // for split-K without clusters
  unsigned *arrivals;          // likewise: [tiles], zero between kernels
  uint32_t *sink;              // for EarlyLoads

  __device__ int input_row(int row) const { return gather ? gather[row].row : row; }

  __device__ RowNorm row_norm(float sum, float squares) const {
    const float share = fast_reciprocal(static_cast<float>(k)), mean = rms ? 0 : sum * share;
    return {mean, rsqrtf(fmaxf(squares * share - mean * mean, 0) + epsilon)};
  }

  __device__ bool is_value(int column) const { return column >= n - cache.kv_heads * cache.head_size; }
  __device__ float head_scale(float squares) const {
    return rsqrtf(squares * fast_reciprocal(cache.head_size) + head_epsilon);
  }

  __device__ size_t cache_offset(int row) const {
    return appends(epilogue) ? cache.offset(step.places[row]) : 0;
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
    if constexpr (N > 1) {
      UNROLL
      for (int i = 0; i < N / 2; i++) {
        if (epilogue == EPILOGUE_GATE) values[i] = activate(activation, values[2 * i]) * values[2 * i + 1];
        if (epilogue == EPILOGUE_ROTATE)
          rotate_pair(values + 2 * i,
                      rotation(step.rows[row].position * constants[column + 2 * i].frequency));
      }
      if (epilogue == EPILOGUE_GATE) return store_floats<N / 2>(typed_out<T>(row, column / 2, 0), values);
    }
    if (epilogue == EPILOGUE_ACTIVATE) {
      UNROLL
      for (float &x : values) x = activate(activation, x);
    } else if (epilogue == EPILOGUE_ADD) {
      float old[N];
      load_floats<N>(old, float_out(row, column));
      UNROLL
      for (int i = 0; i < N; i++) values[i] += old[i];
    }
    if (epilogue == EPILOGUE_STORE || epilogue == EPILOGUE_ADD) {
      store_floats<N>(float_out(row, column), values);
    } else {
      store_floats<N>(typed_out<T>(row, column, cache_offset(row)), values);
    }
  }

  __host__ __device__ bool takes_pairs() const {
    return epilogue == EPILOGUE_GATE || epilogue == EPILOGUE_ROTATE;
  }

  // Finishes the bare sums of an even column and of the next, if there is one.
  template <typename T>
  __device__ void store_two(int row, int column, const float *sums, const RowNorm &norm) const {
    float values[2] = {apply_constants(sums[0], constants[column], norm),
                       apply_constants(sums[1], constants[column + 1], norm)};
    if (takes_pairs()) return store<T>(row, column, values);
#pragma unroll 1
    for (int i = 0; i < min(2, n - column); i++) {
      float value[1] = {i ? values[1] : values[0]};
      store<T>(row, column + i, value);
    }
  }

  // Whether runs of four columns are aligned, and stay within a head and within the row.
  bool stores_fours() const { return stride % 4 == 0 && (!appends(epilogue) || cache.head_size % 4 == 0); }
};

// Share `worker` of `workers` of the weights becomes 16-bit values. `bytes` is a multiple of 8. The codes are
// read once, so they leave L2 first.
template <typename T>
__device__ inline void dequantize_share(const Dequantization &weights, int worker, int workers) {
  constexpr int IN_FLIGHT = 6;
  const uint2 *source = reinterpret_cast<const uint2 *>(weights.source);
  const uint32_t count = weights.bytes / 8;
  for (uint32_t first = worker; first < count; first += IN_FLIGHT * workers) {
    uint2 bytes[IN_FLIGHT];
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) bytes[i] = __ldcs(source + min(first + i * workers, count - 1));
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++) {
      const uint2 low = dequantize_int8<T>(bytes[i].x), high = dequantize_int8<T>(bytes[i].y);
      const uint32_t at = first + i * workers;
      if (at < count)
        static_cast<uint4 *>(weights.dequantized)[at] = make_uint4(low.x, low.y, high.x, high.y);
    }
  }
}
