// Work on one row, or a stretch of one. Each function is both a primitive and a part of a fused stage.
#pragma once

#include "kernels/cpu/ops/vector.h"

enum { PANEL = PANEL_VECTORS * LANES, SLICE_COLUMNS = COLUMN_MULTIPLE / SLICES };

typedef struct {
  float mean, inverse_deviation;
} RowMoments;

// Two passes, since a mean of squares less a squared mean cancels.
static RowMoments norm_moments(const float *x, int width, const Norm *norm) {
  Vec sum = {0}, squares = {0};
  for (int i = 0; !norm->rms && i < width; i += LANES) sum += vec_load_some(x + i, width - i, 0);
  const float mean = vec_sum(sum) / (float)width;
  for (int i = 0; i < width; i += LANES) {
    const Vec centered = vec_load_some(x + i, width - i, mean) - mean;
    squares = vec_fma(centered, centered, squares);
  }
  return (RowMoments){mean, 1 / sqrtf(vec_sum(squares) / (float)width + norm->epsilon)};
}

// The normed values from `at`, and zeros past the row's end.
INLINE Vec normed_at(const float *x, int at, int width, const Norm *norm, RowMoments moments) {
  const Vec standard = (vec_load_some(x + at, width - at, 0) - moments.mean) * moments.inverse_deviation;
  return vec_fma(standard, vec_load_some(norm->gain + at, width - at, 0),
                 norm->bias ? vec_load_some(norm->bias + at, width - at, 0) : vec_all(0));
}

static void norm_row(float *out, const float *x, int width, const Norm *norm) {
  const RowMoments moments = norm_moments(x, width, norm);
  for (int i = 0; i < width; i += LANES)
    vec_store_some(out + i, width - i, normed_at(x, i, width, norm, moments));
}

static void add_row(float *out, const float *values, int count) {
  for (int i = 0; i < count; i += LANES)
    vec_store_some(out + i, count - i,
                   vec_load_some(out + i, count - i, 0) + vec_load_some(values + i, count - i, 0));
}

static void add_normed_row(float *out, const float *x, int width, const Norm *norm) {
  const RowMoments moments = norm_moments(x, width, norm);
  for (int i = 0; i < width; i += LANES)
    vec_store_some(out + i, width - i,
                   vec_load_some(out + i, width - i, 0) + normed_at(x, i, width, norm, moments));
}

// x * sigmoid(gate)
INLINE Vec gated(Vec x, Vec gate) { return x / (1 + vec_exp(-vec_max(gate, vec_all(-60)))); }

// erfc by Abramowitz and Stegun's 7.1.26, good to 1.5e-7.
INLINE Vec gelu_erf(Vec x) {
  const Vec z = vec_abs(x) * (float)M_SQRT1_2, t = 1 / vec_fma(z, vec_all(0.3275911F), vec_all(1));
  const Vec series =
      t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
  const Vec tail = 0.5F * series * vec_exp(-z * z);
  return x * vec_select(x < 0, tail, 1 - tail);
}

INLINE Vec activate(Vec x, Activation activation) {
  const float slope = (float)(M_2_SQRTPI * M_SQRT2);  // (1 + tanh(y)) / 2 is sigmoid(2 * y)
  switch (activation) {
    case ACTIVATION_GELU_TANH:
      return gated(x, x * vec_fma(x * x, vec_all(0.044715F * slope), vec_all(slope)));
    case ACTIVATION_GELU_ERF: return gelu_erf(x);
    case ACTIVATION_GELU_SIGMOID: return gated(x, 1.702F * x);
    case ACTIVATION_RELU: return vec_select(x < 0, vec_all(0), x);
    case ACTIVATION_SILU: return gated(x, x);
    default: return x;
  }
}

static void activate_row(float *out, const float *values, int count, Activation activation) {
  for (int i = 0; i < count; i += LANES)
    vec_store_some(out + i, count - i, activate(vec_load_some(values + i, count - i, 0), activation));
}

// `count` pairs of gate and up.
static void gate_row(float *out, const float *pairs, int count, Activation activation) {
  typedef uint64_t Both __attribute__((vector_size(LANES * 8)));
  for (int i = 0; i < count; i += LANES, pairs += (size_t)2 * LANES) {
    const int left = 2 * (count - i);
    const union {
      Vec halves[2];
      Both both;
    } in = {{vec_load_some(pairs, left, 0), vec_load_some(pairs + LANES, left - LANES, 0)}};
    const Vec gate = (Vec) __builtin_convertvector(in.both, Bits),
              up = (Vec) __builtin_convertvector(in.both >> 32, Bits);
    vec_store_some(out + i, count - i, activate(gate, activation) * up);
  }
}

// Sends `count` of a GEMM's sums, from sum `first`, to their place in a row of the stage's output.
static void activate_sums(float *row, const Stage *stage, int first, const float *sums, int count) {
  if (stage->epilogue == EPILOGUE_GATE) {
    gate_row(row + first / 2, sums, count / 2, stage->activation);
  } else {
    activate_row(row + first, sums, count, stage->activation);
  }
}

// In a whole row of [queries, keys, values].
static void norm_heads(float *values, const PlanShape *shape, const Rotary *rotary) {
  for (int head = 0; head < shape->heads + shape->kv_heads; head++, values += shape->head_size) {
    const Norm norm = {head < shape->heads ? rotary->query_gain : rotary->key_gain, NULL, rotary->epsilon,
                       true};
    norm_row(values, values, shape->head_size, &norm);
  }
}

// RoPE of `count` elements of a row of [queries, keys, values], from element `first`. Both are even.
static void rotate_row(const Pass *pass, int index, int first, float *values, int count) {
  typedef uint64_t Neighbours __attribute__((vector_size(LANES * 4)));
  const int size = pass->shape.head_size;
  count = min_int(count, (pass->shape.heads + pass->shape.kv_heads) * size - first);
  for (int done = 0, piece = 0; done < count; done += piece) {
    const int element = (first + done) % size;
    const float *cosines = pass_cos_sin(pass, pass->rows[index]) + element;
    piece = min_int(min_int(count - done, size - element), LANES);
    const Vec x = vec_load_some(values + done, piece, 0),
              swapped = (Vec)((Neighbours)x << 32 | (Neighbours)x >> 32);
    vec_store_some(
        values + done, piece,
        vec_fma(x, vec_load_some(cosines, piece, 0), swapped * vec_load_some(cosines + size, piece, 0)));
  }
}

// Up to GROUP elements of one head's key, from element `first`.
static void store_key(char *keys, DType type, int token, int first, const float *values, int count) {
  const size_t at = (size_t)first * PAGE_TOKENS + token;
  if (type == DTYPE_F32) {
    for (size_t i = 0; i < (size_t)count; i++) memcpy(keys + (at + i * PAGE_TOKENS) * 4, values + i, 4);
    return;
  }
  uint16_t halves[GROUP];
  dtype_from_f32(halves, type, values, count);
  for (size_t i = 0; i < (size_t)count; i++) memcpy(keys + (at + i * PAGE_TOKENS) * 2, halves + i, 2);
}

// Sends `count` elements of a row of [queries, keys, values], from element `first`, to QUERY and the pages.
static void append_row(const Pass *pass, int index, int first, const float *values, int count) {
  const CpuCache *cache = &pass->cache;
  const Place place = pass_place(pass, index);
  const int size = pass->shape.head_size, kv_heads = pass->shape.kv_heads;
  const int page = place.sequence->pages[place.position / PAGE_TOKENS], token = place.position % PAGE_TOKENS;
  for (int done = 0, piece = 0; done < count; done += piece) {
    const int head = (first + done) / size - pass->shape.heads, element = (first + done) % size;
    piece = min_int(min_int(count - done, size - element), GROUP);
    if (head < 0) {
      memcpy(pass_row(pass, BUFFER_QUERY, index) + first + done, values + done, piece * sizeof *values);
    } else if (head < kv_heads) {
      store_key(cached_head(pass, pass->stage->layer, page, head), cache->type, token, element, values + done,
                piece);
    } else {
      const size_t bytes = dtype_bytes(cache->type);
      char *value = cached_head(pass, pass->stage->layer, page, head - kv_heads) + cache->key_bytes +
                    token * bytes * cache->value_stride;
      dtype_from_f32(value + element * bytes, cache->type, values + done, piece);
      if (cache->value_stride > size) memset(value + size * bytes, 0, (cache->value_stride - size) * bytes);
    }
  }
}

// A whole row of [queries, keys, values], which it may overwrite.
static void append_heads(const Pass *pass, int index, float *values) {
  const int size = pass->shape.head_size, queries = pass->shape.heads * size,
            keys = pass->shape.kv_heads * size;
  if (pass->cache.type != DTYPE_I8) {
    append_row(pass, index, 0, values, queries + 2 * keys);
    return;
  }
  const Place place = pass_place(pass, index);
  const int page = place.sequence->pages[place.position / PAGE_TOKENS];
  float *query = memcpy(pass_row(pass, BUFFER_QUERY, index), values, queries * sizeof *values),
        *key = values + queries;
  kv_hadamard(query, queries, size);
  kv_hadamard(key, keys, size);
  for (int head = 0; head < pass->shape.kv_heads; head++, key += size) {
    cpu_store_quantized(&pass->cache, cached_head(pass, pass->stage->layer, page, head),
                        place.position % PAGE_TOKENS, key, key + keys, size);
  }
}

// The slices of one panel of a packed matrix.
typedef struct {
  const char *data;
  size_t stride;
} Panel;

INLINE Panel panel_of(const Matrix *matrix, int row) {
  return (Panel){(const char *)matrix->data + panel_offset(matrix, PANEL, SLICES, row),
                 stream_bytes(matrix, PANEL, SLICES)};
}

// For INT8, `column` is a multiple of DOT_DEPTH.
INLINE const char *panel_column(Panel panel, size_t column, DType type) {
  const size_t in_slice = column / COLUMN_MULTIPLE * SLICE_COLUMNS + column % SLICE_COLUMNS;
  return panel.data + column / SLICE_COLUMNS % SLICES * panel.stride + in_slice * PANEL * dtype_bytes(type);
}

// One row out of a packed matrix.
static void unpack_row(float *out, const Matrix *matrix, int row) {
  const Panel panel = panel_of(matrix, row);
  const size_t lane = row % PANEL;
  for (size_t i = 0; i < (size_t)matrix->columns; i++) {
    if (matrix->format.type == DTYPE_I8) {
      const uint8_t stored =
          panel_column(panel, i - i % DOT_DEPTH, DTYPE_I8)[lane * DOT_DEPTH + i % DOT_DEPTH];
      out[i] = (float)(int8_t)(stored - INT8_OFFSET) * matrix->scales[row];
    } else {
      dtype_to_f32(out + i,
                   panel_column(panel, i, matrix->format.type) + lane * dtype_bytes(matrix->format.type),
                   matrix->format.type, 1);
    }
  }
}

static void embed_row(const Pass *pass, int index) {
  const Stage *stage = pass->stage;
  const Place place = pass_place(pass, index);
  const int width = stage->weight.columns;
  int32_t token = pass->batch->tokens[pass->rows[index]];
  if (token == TOKEN_SAMPLED) token = max_int(pass->sampled[place.sequence->slot], 0);
  *cached_token(pass, place.sequence, place.position) = token;
  float *out = pass_row(pass, BUFFER_RESIDUAL, index);
  unpack_row(out, &stage->weight, token);
  for (int i = 0; stage->level.scale && i < width; i++)
    out[i] = out[i] * stage->level.scale[i] + stage->level.mean[i];
  if (stage->positions) add_row(out, stage->positions + (size_t)place.position * width, width);
}
