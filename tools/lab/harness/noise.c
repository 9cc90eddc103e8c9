// Tolerances, derived: each primitive passes on the noise of its inputs and adds that of its own roundings,
// which depends on the types and on the length of its reduction.
#include <stdlib.h>

#include "engine/base/memory.h"
#include "tools/lab/harness/oracle.h"

#define F32_UNIT 0x1p-24

typedef struct {
  const Oracle *oracle;
  const Stage *stage;
  const Batch *batch;
  DType compute;
  double *weight_squares;  // [weight.rows], summed along each row, for STAGE_MATMUL
} StageNoise;

// A row's values and their noise. The values are those after the stage, unless it overwrites what its noise
// needs.
typedef struct {
  const double *value;
  double *noise;
} NoisyRow;

static double square(double x) { return x * x; }

static double rounding(DType type, double x) {
  if (type == DTYPE_F16) return square(0x1p-11 * x) + square(0x1p-25);
  return square((type == DTYPE_BF16 ? 0x1p-8 : F32_UNIT) * x);
}

// For each unit of the terms' summed squares. Tensor Cores truncate as they add, so their error is a drift.
static double summing(const StageNoise *pass, int length) {
  return square(F32_UNIT * (2 + 2 * sqrt(length) + (pass->compute == DTYPE_F32 ? 0 : length / 4.0)));
}

static void embed_noise(NoisyRow out, const StageNoise *pass, RowPlace place) {
  const Stage *stage = pass->stage;
  const size_t width = stage->weight.columns;
  for (size_t i = 0; i < width; i++) {
    const double mean = stage->level.mean ? stage->level.mean[i] : 0;
    const double position = stage->positions ? stage->positions[place.position * width + i] : 0;
    out.noise[i] = rounding(DTYPE_F32, 2 * (fabs(out.value[i]) + fabs(mean) + fabs(position)));
  }
}

// A fused kernel may round x * gain and subtract the mean after its product, so that rounding counts too.
static void norm_noise(double *out, NoisyRow in, const Norm *norm, int width, DType compute) {
  const Moments moments = reference_norm_moments(norm, in.value, width);
  const double offset = fabs(moments.mean) * moments.inverse_deviation;
  double mean_noise = 0;
  for (int i = 0; i < width; i++) mean_noise += in.noise[i] / width;
  for (int i = 0; i < width; i++) {
    const double z = (in.value[i] - moments.mean) * moments.inverse_deviation, gain = norm->gain[i];
    out[i] = square(gain * moments.inverse_deviation) * (in.noise[i] + mean_noise * (1 + z * z) / width) +
             rounding(DTYPE_F32, 4 * gain * (1 + fabs(z)) * (1 + offset * offset)) +
             rounding(compute, reference_normed(norm, moments, in.value, i)) +
             rounding(compute, in.value[i] * gain) * square(moments.inverse_deviation);
  }
}

static NoisyRow skip(NoisyRow row, size_t count) { return (NoisyRow){row.value + count, row.noise + count}; }

static void head_norm_noise(NoisyRow row, const PlanShape *shape, const Rotary *rotary) {
  for (int head = 0; head < shape->heads + shape->kv_heads; head++, row = skip(row, shape->head_size)) {
    const Norm norm = reference_head_norm(shape, rotary, head);
    norm_noise(row.noise, row, &norm, shape->head_size, DTYPE_F32);
  }
}

// A sine or cosine is good to 8 units of f32, as a GPU's are once the angle is reduced.
static void rotate_noise(NoisyRow pair, const PlanShape *shape, const Rotary *rotary, int position) {
  const int pairs = shape->head_size / 2;
  for (int i = 0; i < (shape->heads + shape->kv_heads) * pairs; i++, pair = skip(pair, 2)) {
    const double kept = square(cos(reference_angle(rotary, position, i % pairs)));
    const double own = rounding(DTYPE_F32, 8 * hypot(pair.value[0], pair.value[1]));
    const double x = pair.noise[0], y = pair.noise[1];
    pair.noise[0] = kept * x + (1 - kept) * y + own;
    pair.noise[1] = kept * y + (1 - kept) * x + own;
  }
}

double oracle_offset_noise(const Oracle *oracle, const Stage *stage, int row) {
  if (!stage->level.shift) return 0;
  const int width = oracle->plan.shape.width;
  const NoisyRow in = {reference_row(&oracle->values, stage, BUFFER_RESIDUAL, row),
                       reference_row(&oracle->noise, stage, BUFFER_RESIDUAL, row)};
  double *normed = must_allocate(width, sizeof *normed), sum = 0;
  norm_noise(normed, in, &stage->norm, width, DTYPE_F32);
  for (int i = 0; i < width; i++)
    sum += (normed[i] + width * square(2 * F32_UNIT)) * square(stage->level.shift[i]);
  free(normed);
  return sum;
}

static double quantizing(const double *x, int count, int block, double levels) {
  double sum = 0;
  for (int first = 0; first < count; first += block) {
    double largest = 0;
    for (int i = first; i < min_int(first + block, count); i++) largest = fmax(largest, fabs(x[i]));
    sum += min_int(block, count - first) * square(largest / levels);
  }
  return sum;
}

// The CPU may round the inputs of a quantized matrix to 255 levels for each 32 values. The head after an
// RMSNorm must keep 16 bits for each 256, unless it has enough rows for AMX, which rounds to bf16.
static double cpu_input_noise(const double *x, const StageNoise *pass) {
  const Stage *stage = pass->stage;
  const bool fine = stage->output == BUFFER_LOGITS && (pass->oracle->spec->traits & TRAIT_RMS) &&
                    pass->batch->output_count <= 16;
  return quantizing(x, stage->weight.columns, fine ? 256 : 32, fine ? 254 * 254 : 254);
}

// A GPU rounds each group's scale, which moves that group's whole share of the sum.
static double group_scale_noise(const double *x, int row, const StageNoise *pass) {
  const Matrix *weight = &pass->stage->weight;
  const float *values = (const float *)weight->data + (size_t)row * weight->columns;
  double noise = 0;
  for (int first = 0; first < weight->columns; first += weight->format.group) {
    double share = 0;
    for (int i = first; i < min_int(first + weight->format.group, weight->columns); i++)
      share += x[i] * values[i];
    noise += rounding(pass->compute, share);
  }
  return noise;
}

// Weights along a row are alike in size, so the inputs' mean noise stands for each input's.
static void matmul_noise(NoisyRow out, NoisyRow in, const StageNoise *pass) {
  const Matrix *weight = &pass->stage->weight;
  const bool quantized = weight_is_quantized(weight->format);
  double sum = quantized && !pass->oracle->is_gpu ? cpu_input_noise(in.value, pass) : 0;
  for (int i = 0; i < weight->columns; i++) {
    sum += in.noise[i] + summing(pass, weight->columns) * square(in.value[i]);
    if (quantized) sum += rounding(pass->compute, in.value[i]);  // a GPU may round a weight times its scale
    // AMX takes an input in two bf16 parts, and leaves out the smallest of the products with an f16 weight.
    if (!pass->oracle->is_gpu && !quantized && weight->format.type != DTYPE_F32)
      sum += square(0x1p-16 * in.value[i]);
  }
  for (int i = 0; i < weight->rows; i++) {
    out.noise[i] = sum / weight->columns * pass->weight_squares[i] +
                   summing(pass, weight->columns) * square(out.value[i]) / 4;
    if (weight->format.group && pass->oracle->is_gpu) out.noise[i] += group_scale_noise(in.value, i, pass);
    if (pass->oracle->spec->values == VALUES_INTEGERS) out.noise[i] = 0;
  }
}

// No activation is steeper than 1.13. Its gate is good to a few units of f32, or of a GPU's 16-bit tanh.
static void activation_noise(NoisyRow out, NoisyRow in, const StageNoise *pass) {
  const double gate = pass->compute == DTYPE_F32 ? 4 * F32_UNIT : 0x1p-12;
  for (int i = 0; i < stage_hidden_width(pass->stage);
       i++, in = skip(in, pass->stage->epilogue == EPILOGUE_GATE ? 2 : 1)) {
    double noise = square(1.13) * in.noise[0] + square(gate * in.value[0]);
    if (pass->stage->epilogue == EPILOGUE_GATE) {
      const double up = in.value[1], activated = up == 0 ? in.value[0] : out.value[i] / up;
      noise = noise * (square(up) + in.noise[1]) + square(activated) * in.noise[1];
    }
    out.noise[i] = noise + rounding(pass->compute, out.value[i]);
  }
}

static NoisyRow cached_row(const StageNoise *pass, Cached part, int kv_head, RowPlace place) {
  return (NoisyRow){reference_cached(&pass->oracle->values, pass->stage->layer, part, kv_head, place),
                    reference_cached(&pass->oracle->noise, pass->stage->layer, part, kv_head, place)};
}

// One head on its way to `out`, whose values are already there. Turning it shares its noise out.
static void head_noise(NoisyRow out, NoisyRow in, int size, bool turned, DType type) {
  const int run = turned ? kv_hadamard_size(size) : 1;
  for (int i = 0; i < size; i++) {
    out.noise[i] =
        type == DTYPE_I8 ? quantizing(out.value, size, size, 254) / size : rounding(type, out.value[i]);
    for (int j = i - i % run; j < i - i % run + run; j++)
      out.noise[i] += (in.noise[j] + log2(run) * rounding(DTYPE_F32, 2 * in.value[j])) / run;
  }
}

static void append_noise(NoisyRow out, NoisyRow in, const StageNoise *pass, RowPlace place) {
  const PlanShape *shape = &pass->oracle->plan.shape;
  const DType type = pass->oracle->values.config.kv_type;
  const int size = shape->head_size;
  for (int head = 0; head < shape->heads; head++, in = skip(in, size), out = skip(out, size))
    head_noise(out, in, size, type == DTYPE_I8, pass->compute);
  for (Cached part = CACHED_KEY; part <= CACHED_VALUE; part++) {
    for (int head = 0; head < shape->kv_heads; head++, in = skip(in, size))
      head_noise(cached_row(pass, part, head, place), in, size, type == DTYPE_I8 && part == CACHED_KEY, type);
  }
}

// A kernel may round an INT8 cache's code times its scale.
static double read_noise(NoisyRow cached, int i, const StageNoise *pass) {
  const bool int8 = pass->oracle->values.config.kv_type == DTYPE_I8;
  return cached.noise[i] + (int8 ? rounding(pass->compute, cached.value[i]) : 0);
}

static void scores_noise(NoisyRow out, NoisyRow query, const StageNoise *pass, int kv_head, RowPlace place) {
  const int size = pass->oracle->plan.shape.head_size;
  const double relative = summing(pass, size);
  for (RowPlace at = reference_first_seen(pass->stage, place); at.position <= place.position; at.position++) {
    const NoisyRow key = cached_row(pass, CACHED_KEY, kv_head, at);
    double sum = 0;
    for (int i = 0; i < size; i++)
      sum += query.noise[i] * square(key.value[i]) +
             square(query.value[i]) * (read_noise(key, i, pass) + relative * square(key.value[i]));
    out.noise[at.position] =
        sum * square(pass->stage->score_scale) + rounding(DTYPE_F32, 4 * out.value[at.position]);
  }
}

// A score's error is its weight's relative error. An exponential's grows with its argument, and ends in
// underflow.
static void softmax_noise(NoisyRow row, int count) {
  double shared = square(F32_UNIT) * (16 + count);
  for (int i = 0; i < count; i++) shared += square(row.value[i]) * row.noise[i];
  for (int i = 0; i < count; i++) {
    const double own = row.noise[i] + rounding(DTYPE_F32, 2 * log(row.value[i] + 1e-300));
    row.noise[i] = square(row.value[i]) * (own + shared) + square(1e-30);
  }
}

// Tensor Cores take the weights rounded.
static void weighted_sum_noise(NoisyRow out, NoisyRow weights, const StageNoise *pass, int kv_head,
                               RowPlace place) {
  const int size = pass->oracle->plan.shape.head_size;
  const double relative = summing(pass, place.position + 1 - stage_first_seen(pass->stage, place.position));
  for (int i = 0; i < size; i++)
    out.noise[i] = rounding(pass->compute, out.value[i]) + relative * square(out.value[i]) / 4;
  for (RowPlace at = reference_first_seen(pass->stage, place); at.position <= place.position; at.position++) {
    const NoisyRow value = cached_row(pass, CACHED_VALUE, kv_head, at);
    const double weight = weights.value[at.position];
    const double noise =
        weights.noise[at.position] + rounding(pass->compute, weight) + relative * square(weight);
    for (int i = 0; i < size; i++)
      out.noise[i] += noise * square(value.value[i]) + square(weight) * read_noise(value, i, pass);
  }
}

static void heads_noise(NoisyRow out, NoisyRow in, const StageNoise *pass, RowPlace place) {
  const PlanShape *shape = &pass->oracle->plan.shape;
  const size_t context = pass->oracle->values.config.context, size = shape->head_size;
  const int first = stage_first_seen(pass->stage, place.position);
  for (int head = 0; head < shape->heads; head++) {
    const int kv_head = head / (shape->heads / shape->kv_heads);
    switch (pass->stage->kind) {
      case STAGE_SCORES:
        scores_noise(skip(out, head * context), skip(in, head * size), pass, kv_head, place);
        break;
      case STAGE_SOFTMAX: softmax_noise(skip(out, head * context + first), place.position + 1 - first); break;
      default: weighted_sum_noise(skip(out, head * size), skip(in, head * context), pass, kv_head, place);
    }
  }
}

static NoisyRow row_of(const StageNoise *pass, Buffer buffer, int row) {
  return (NoisyRow){reference_row(&pass->oracle->values, pass->stage, buffer, row),
                    reference_row(&pass->oracle->noise, pass->stage, buffer, row)};
}

static void row_noise(void *context, int row, int worker) {
  (void)worker;
  const StageNoise *pass = context;
  const Stage *stage = pass->stage;
  const int batch_row = stage->on_outputs ? pass->batch->outputs[row].row : row;
  const RowPlace place = reference_place(pass->batch, batch_row);
  const NoisyRow in = row_of(pass, stage->input, stage->input == BUFFER_RESIDUAL ? batch_row : row),
                 out = row_of(pass, stage->output, row);
  switch (stage->kind) {
    case STAGE_EMBED: embed_noise(out, pass, place); break;
    case STAGE_NORM:
      norm_noise(out.noise, in, &stage->norm, pass->oracle->plan.shape.width,
                 stage->output == BUFFER_GEMM ? DTYPE_F32 : pass->compute);
      break;
    case STAGE_MATMUL: matmul_noise(out, in, pass); break;
    case STAGE_ACTIVATION: activation_noise(out, in, pass); break;
    case STAGE_HEAD_NORM: head_norm_noise(out, &pass->oracle->plan.shape, &stage->rotary); break;
    case STAGE_ROTATE: rotate_noise(out, &pass->oracle->plan.shape, &stage->rotary, place.position); break;
    case STAGE_APPEND: append_noise(out, in, pass, place); break;
    case STAGE_BIAS:
      for (int i = 0; i < stage->weight.rows; i++)
        out.noise[i] += rounding(DTYPE_F32, fabs(out.value[i]) + fabsf(stage->bias[i]));
      break;
    case STAGE_ADD:
      for (int i = 0; i < stage->weight.rows; i++)
        out.noise[i] += in.noise[i] + rounding(DTYPE_F32, fabs(out.value[i]) + fabs(in.value[i]));
      break;
    default: heads_noise(out, in, pass, place);
  }
}

static void sum_weight_squares(void *context, int task, int worker) {
  (void)worker;
  const StageNoise *pass = context;
  const Matrix *weight = &pass->stage->weight;
  for (int i = task * 64; i < min_int(task * 64 + 64, weight->rows); i++) {
    double sum = 0;
    for (int j = 0; j < weight->columns; j++)
      sum += square(((const float *)weight->data)[(size_t)i * weight->columns + j]);
    pass->weight_squares[i] = sum;
  }
}

void oracle_run(const Oracle *oracle, const Batch *batch) {
  Pool *pool = oracle->values.pool;
  for (const Stage *stage = oracle->plan.stages; stage < oracle->plan.stages + oracle->plan.count; stage++) {
    if (stage->kind == STAGE_SAMPLE) continue;
    const bool noise_first = stage->kind == STAGE_HEAD_NORM || stage->kind == STAGE_NORM;
    if (!noise_first) reference_run(&oracle->values, stage, batch);
    StageNoise pass = {oracle, stage, batch, oracle->is_gpu ? oracle->values.config.dtype : DTYPE_F32,
                       must_allocate(stage->weight.rows, sizeof(double))};
    if (stage->kind == STAGE_MATMUL)
      pool_run(pool, ceil_div(stage->weight.rows, 64), sum_weight_squares, &pass);
    pool_run(pool, stage->on_outputs ? batch->output_count : batch->row_count, row_noise, &pass);
    free(pass.weight_squares);
    if (noise_first) reference_run(&oracle->values, stage, batch);
  }
}
