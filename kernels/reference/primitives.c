// The reference's state, and each primitive as a function of one row.
#include <stdlib.h>

#include "engine/base/memory.h"
#include "kernels/reference/reference.h"

size_t reference_page_elements(const PlanShape *shape) {
  return (size_t)2 * shape->kv_heads * PAGE_TOKENS * shape->head_size;
}

bool reference_open(Reference *reference, const Plan *plan, const RunnerConfig *config, Pool *pool,
                    Error *error) {
  *reference = (Reference){.shape = plan->shape, .config = *config, .pool = pool};
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    const size_t row_bytes = plan_row_elements(plan, buffer, config->context) * sizeof(double);
    reference->buffers[buffer] = allocate(config->max_rows, row_bytes, error);
    if (!reference->buffers[buffer]) return false;
  }
  const size_t page_bytes = reference_page_elements(&plan->shape) * sizeof(double);
  reference->pages = allocate((size_t)plan->shape.layers * config->pages, page_bytes, error);
  reference->page_tokens = allocate(config->pages, PAGE_TOKENS * sizeof(int32_t), error);
  reference->sampled = allocate(config->max_sequences, sizeof(int32_t), error);
  return reference->pages && reference->page_tokens && reference->sampled;
}

void reference_close(Reference *reference) {
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) free(reference->buffers[buffer]);
  free(reference->pages);
  free(reference->page_tokens);
  free(reference->sampled);
}

RowPlace reference_place(const Batch *batch, int row) {
  const BatchSequence *sequence = batch->sequences;
  for (; row >= sequence->rows; sequence++) row -= sequence->rows;
  return (RowPlace){sequence, sequence->position + row};
}

RowPlace reference_first_seen(const Stage *stage, RowPlace place) {
  return (RowPlace){place.sequence, stage_first_seen(stage, place.position)};
}

double *reference_page(const Reference *reference, int layer, int page) {
  return reference->pages +
         ((size_t)layer * reference->config.pages + page) * reference_page_elements(&reference->shape);
}

double *reference_cached(const Reference *reference, int layer, Cached part, int kv_head, RowPlace place) {
  const size_t head = (size_t)part * reference->shape.kv_heads + kv_head;
  return reference_page(reference, layer, place.sequence->pages[place.position / PAGE_TOKENS]) +
         (head * PAGE_TOKENS + place.position % PAGE_TOKENS) * reference->shape.head_size;
}

double *reference_row(const Reference *reference, const Stage *stage, Buffer buffer, int row) {
  return reference->buffers[buffer] +
         row * stage_row_elements(&reference->shape, stage, buffer, reference->config.context);
}

Moments reference_norm_moments(const Norm *norm, const double *x, int width) {
  double mean = 0, variance = 0;
  for (int i = 0; !norm->rms && i < width; i++) mean += x[i] / width;
  for (int i = 0; i < width; i++) variance += (x[i] - mean) * (x[i] - mean) / width;
  return (Moments){mean, 1 / sqrt(variance + norm->epsilon)};
}

double reference_normed(const Norm *norm, Moments moments, const double *x, int i) {
  return (x[i] - moments.mean) * moments.inverse_deviation * norm->gain[i] + (norm->bias ? norm->bias[i] : 0);
}

Norm reference_head_norm(const PlanShape *shape, const Rotary *rotary, int head) {
  return (Norm){head < shape->heads ? rotary->query_gain : rotary->key_gain, NULL, rotary->epsilon, true};
}

double reference_angle(const Rotary *rotary, int position, int pair) {
  const float angle = (float)position * rotary->frequencies[pair];
  return angle;
}

double reference_turned(const double *head, int size, int i, DType kv_type) {
  const int run = kv_type == DTYPE_I8 ? kv_hadamard_size(size) : 1;
  double sum = 0;
  for (int j = 0; j < run; j++) sum += (__builtin_parity(i & j) ? -1 : 1) * head[i - i % run + j];
  return sum / sqrt(run);
}

typedef struct {
  const Reference *reference;
  const Stage *stage;
  const Batch *batch;
} RowJob;

static void embed(double *out, const RowJob *job, int row, RowPlace place) {
  const Stage *stage = job->stage;
  const size_t width = stage->weight.columns;
  int32_t token = job->batch->tokens[row];
  if (token == TOKEN_SAMPLED) token = max_int(job->reference->sampled[place.sequence->slot], 0);
  const int page = place.sequence->pages[place.position / PAGE_TOKENS];
  job->reference->page_tokens[page * PAGE_TOKENS + place.position % PAGE_TOKENS] = token;
  for (size_t i = 0; i < width; i++) {
    out[i] = ((const float *)stage->weight.data)[token * width + i];
    if (stage->level.scale) out[i] = out[i] * stage->level.scale[i] + stage->level.mean[i];
    if (stage->positions) out[i] += stage->positions[place.position * width + i];
  }
}

static void normalize(double *out, const double *in, const Norm *norm, int width) {
  const Moments moments = reference_norm_moments(norm, in, width);
  for (int i = 0; i < width; i++) out[i] = reference_normed(norm, moments, in, i);
}

static void normalize_heads(double *x, const PlanShape *shape, const Rotary *rotary) {
  for (int head = 0; head < shape->heads + shape->kv_heads; head++, x += shape->head_size) {
    const Norm norm = reference_head_norm(shape, rotary, head);
    normalize(x, x, &norm, shape->head_size);
  }
}

static void rotate(double *pair, const PlanShape *shape, const Rotary *rotary, int position) {
  const int pairs = shape->head_size / 2;
  for (int i = 0; i < (shape->heads + shape->kv_heads) * pairs; i++, pair += 2) {
    const double angle = reference_angle(rotary, position, i % pairs), x = pair[0], y = pair[1];
    pair[0] = x * cos(angle) - y * sin(angle);
    pair[1] = y * cos(angle) + x * sin(angle);
  }
}

static void gemm(double *out, const double *in, const Matrix *weight) {
  for (int i = 0; i < weight->rows; i++) {
    const float *row = (const float *)weight->data + (size_t)i * weight->columns;
    double sum = 0;
    for (int j = 0; j < weight->columns; j++) sum += in[j] * row[j];
    out[i] = sum;
  }
}

static double activate(double x, Activation activation) {
  switch (activation) {
    case ACTIVATION_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case ACTIVATION_GELU_ERF: return x / 2 * (1 + erf(x / sqrt(2)));
    case ACTIVATION_GELU_SIGMOID: return x / (1 + exp(-1.702 * x));
    case ACTIVATION_RELU: return x < 0 ? 0 : x;
    case ACTIVATION_SILU: return x / (1 + exp(-x));
    default: return x;
  }
}

static void append(double *query, const double *in, const RowJob *job, RowPlace place) {
  const PlanShape *shape = &job->reference->shape;
  const DType type = job->reference->config.kv_type;
  const int size = shape->head_size;
  for (int head = 0; head < shape->heads; head++, in += size)
    for (int i = 0; i < size; i++) *query++ = reference_turned(in, size, i, type);
  for (Cached part = CACHED_KEY; part <= CACHED_VALUE; part++) {
    for (int head = 0; head < shape->kv_heads; head++, in += size) {
      double *cached = reference_cached(job->reference, job->stage->layer, part, head, place);
      for (int i = 0; i < size; i++)
        cached[i] = part == CACHED_KEY ? reference_turned(in, size, i, type) : in[i];
    }
  }
}

static void score(double *scores, const double *query, const RowJob *job, int kv_head, RowPlace place) {
  for (RowPlace at = reference_first_seen(job->stage, place); at.position <= place.position; at.position++) {
    const double *key = reference_cached(job->reference, job->stage->layer, CACHED_KEY, kv_head, at);
    double sum = 0;
    for (int i = 0; i < job->reference->shape.head_size; i++) sum += query[i] * key[i];
    scores[at.position] = sum * job->stage->score_scale;
  }
}

static void softmax(double *scores, int count) {
  const double total = reference_log_sum_exp(scores, count);
  for (int i = 0; i < count; i++) scores[i] = exp(scores[i] - total);
}

static void weigh(double *out, const double *weights, const RowJob *job, int kv_head, RowPlace place) {
  const int size = job->reference->shape.head_size;
  for (int i = 0; i < size; i++) out[i] = 0;
  for (RowPlace at = reference_first_seen(job->stage, place); at.position <= place.position; at.position++) {
    const double *value = reference_cached(job->reference, job->stage->layer, CACHED_VALUE, kv_head, at);
    for (int i = 0; i < size; i++) out[i] += weights[at.position] * value[i];
  }
}

static void run_heads(double *out, const double *in, const RowJob *job, RowPlace place) {
  const PlanShape *shape = &job->reference->shape;
  const size_t context = job->reference->config.context, size = shape->head_size;
  const int first = stage_first_seen(job->stage, place.position);
  for (int head = 0; head < shape->heads; head++) {
    const int kv_head = head / (shape->heads / shape->kv_heads);
    switch (job->stage->kind) {
      case STAGE_SCORES: score(out + head * context, in + head * size, job, kv_head, place); break;
      case STAGE_SOFTMAX: softmax(out + head * context + first, place.position + 1 - first); break;
      default: weigh(out + head * size, in + head * context, job, kv_head, place);
    }
  }
}

static void run_row(void *context, int row, int worker) {
  (void)worker;
  const RowJob *job = context;
  const Stage *stage = job->stage;
  const int batch_row = stage->on_outputs ? job->batch->outputs[row].row : row;
  const RowPlace place = reference_place(job->batch, batch_row);
  const double *in =
      reference_row(job->reference, stage, stage->input, stage->input == BUFFER_RESIDUAL ? batch_row : row);
  double *out = reference_row(job->reference, stage, stage->output, row);
  switch (stage->kind) {
    case STAGE_EMBED: embed(out, job, row, place); break;
    case STAGE_NORM: normalize(out, in, &stage->norm, job->reference->shape.width); break;
    case STAGE_MATMUL: gemm(out, in, &stage->weight); break;
    case STAGE_HEAD_NORM: normalize_heads(out, &job->reference->shape, &stage->rotary); break;
    case STAGE_ROTATE: rotate(out, &job->reference->shape, &stage->rotary, place.position); break;
    case STAGE_APPEND: append(out, in, job, place); break;
    case STAGE_BIAS:
      for (int i = 0; i < stage->weight.rows; i++) out[i] += stage->bias[i];
      break;
    case STAGE_ACTIVATION:
      for (size_t i = 0; i < (size_t)stage_hidden_width(stage); i++)
        out[i] = stage->epilogue == EPILOGUE_GATE ? activate(in[2 * i], stage->activation) * in[2 * i + 1]
                                                  : activate(in[i], stage->activation);
      break;
    case STAGE_ADD:
      for (int i = 0; i < stage->weight.rows; i++) out[i] += in[i];
      break;
    default: run_heads(out, in, job, place);
  }
}

void reference_run(const Reference *reference, const Stage *stage, const Batch *batch) {
  RowJob job = {reference, stage, batch};
  pool_run(reference->pool, stage->on_outputs ? batch->output_count : batch->row_count, run_row, &job);
}
