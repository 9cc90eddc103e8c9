// What a back end holds before a script. Inputs are random and already rounded. What a stage must write is
// NaN, and so is what it must not read. What it must not write is GUARD, since a stray NaN would not show in
// NaN.
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "tools/lab/harness/oracle.h"

enum { GUARD = 768, INT8_GUARD = 6 * 127, GUARD_ROWS = 130 };

static void fill(float *values, size_t count, float value) {
  for (size_t i = 0; i < count; i++) values[i] = value;
}

void round_to(DType type, float *values, size_t count) {
  float narrow[64];
  for (size_t i = 0; i < count; i += COUNT_OF(narrow)) {
    const size_t chunk = count - i < COUNT_OF(narrow) ? count - i : COUNT_OF(narrow);
    dtype_from_f32(narrow, type, values + i, chunk);
    dtype_to_f32(values + i, narrow, type, chunk);
  }
}

static void fill_random(float *values, size_t count, float radius, uint64_t *random) {
  for (size_t i = 0; i < count; i++) values[i] = radius * random_unit(random);
}

static void fill_logits(float *row, const Oracle *oracle, int index, uint64_t *random) {
  static const float faults[] = {NAN, INFINITY, -INFINITY};
  const PlanShape *shape = &oracle->plan.shape;
  const int count = shape->vocabulary;
  const float center = (float)(index % 3 == 2 ? -100 : index % 3 * -3);
  for (int i = 0; i < count; i++) {
    row[i] = center + 3 * random_unit(random) + 2 * random_unit(random);
    if (oracle->spec->values == VALUES_TIED) row[i] = roundf(2 * row[i]) / 2;
  }
  if (index % 4 == 0) row[shape->sampleable] = center + 7;
  if (index % 7 == 5) row[0] = center + 18;  // the rest still count, each below f32's last place
  if (index % 7 == 3) row[shape->sampleable - 1] = center + 6;
  if (oracle->spec->values == VALUES_NOT_FINITE && index % 2 == 0)
    row[index % 8 == 2 ? count - 1 : random_below(random, count)] = faults[index / 2 % 3];
  fill(row + count, plan_logits_stride(shape) - count, index % 2 ? NAN : GUARD);
}

// Rows have a mean and a few outliers, as GPT-2's do, and some are so small that a norm's epsilon counts.
static void fill_residual(float *row, size_t width, int index, uint64_t *random) {
  const float size = index % 5 == 2 ? 0.005F : 2, mean = random_unit(random);
  for (size_t i = 0; i < width; i++)
    row[i] = size * (mean + random_unit(random) * (i % 97 == 11 ? 12.0F : 1.0F));
}

static void fill_scores(float *row, const Oracle *oracle, int position, uint64_t *random) {
  const int context = oracle->values.config.context;
  for (int head = 0; head < oracle->plan.shape.heads; head++, row += context) {
    fill_random(row, position + 1, head % 2 ? 120 : 3, random);
    fill(row + position + 1, context - position - 1, NAN);
  }
}

static void fill_input(float *row, size_t width, const Oracle *oracle, Buffer buffer, const Batch *batch,
                       int index, uint64_t *random) {
  switch (buffer) {
    case BUFFER_RESIDUAL: fill_residual(row, width, index, random); break;
    case BUFFER_LOGITS: fill_logits(row, oracle, index, random); break;
    case BUFFER_SCORES: fill_scores(row, oracle, reference_place(batch, index).position, random); break;
    case BUFFER_GEMM: fill_random(row, width, index % 4 == 2 ? 200 : 5, random); break;
    default:
      fill_random(row, width, buffer == BUFFER_QUERY && index % 5 == 2 ? 40 : 3, random);
      for (size_t i = 0; oracle->spec->values == VALUES_INTEGERS && i < width; i++)
        row[i] = random_integer(random, index, (int)i);
      round_to(oracle->values.config.dtype, row, width);
  }
}

static bool reads(const Stage *stage, Buffer buffer) {
  if (stage->kind == STAGE_EMBED) return false;
  return stage->input == buffer ||
         (buffer == BUFFER_RESIDUAL && (stage->kind == STAGE_ADD || stage->kind == STAGE_SAMPLE));
}

static void prepare_region(Oracle *oracle, Buffer buffer, const Batch *batch, uint64_t *random) {
  const RunnerConfig *config = &oracle->values.config;
  Region *region = &oracle->regions[buffer];
  const Stage *first = NULL;
  for (const Stage *stage = oracle->plan.stages; stage < oracle->plan.stages + oracle->plan.count; stage++) {
    if (!first && (reads(stage, buffer) || stage->output == buffer)) first = stage;
    if (stage->output == buffer) region->writer = stage;
  }
  if (!first) return;
  const int room = buffer == BUFFER_LOGITS ? runner_logit_rows(config) : config->max_rows;
  const int rows =
      min_int(room, first->on_outputs && buffer != BUFFER_RESIDUAL ? batch->output_count : batch->row_count);
  const size_t width = plan_row_elements(&oracle->plan, buffer, config->context);
  region->count = min_int(room, rows + (buffer == BUFFER_SCORES ? 2 : GUARD_ROWS)) * width;
  region->initial = must_allocate(region->count, sizeof(float));
  fill(region->initial, rows * width, NAN);
  fill(region->initial + rows * width, region->count - rows * width, region->writer ? GUARD : NAN);
  for (int i = 0; reads(first, buffer) && i < rows; i++)
    fill_input(region->initial + i * width, width, oracle, buffer, batch, i, random);
}

// Heads that an INT8 cache holds exactly, each with its own scale.
static void fill_codes(float *values, int tokens, int size, uint64_t *random) {
  for (int token = 0; token < tokens; token++, values += size) {
    const float scale = (float)(1 + random_below(random, 11)) / 512;
    for (int i = 0; i < size; i++) values[i] = scale * (float)(random_below(random, 255) - 127);
    values[random_below(random, size)] = scale * (token % 2 ? 127.0F : -127.0F);
  }
}

static void fill_page(float *page, int tokens, const Oracle *oracle, uint64_t *random) {
  const size_t elements = reference_page_elements(&oracle->plan.shape), size = oracle->plan.shape.head_size;
  fill(page, elements, NAN);
  for (float *head = page; head < page + elements; head += PAGE_TOKENS * size) {
    if (oracle->spec->int8_cache) {
      fill_codes(head, tokens, (int)size, random);
    } else {
      fill_random(head, tokens * size, 2, random);
      round_to(oracle->values.config.kv_type, head, tokens * size);
    }
  }
}

// Earlier positions hold keys and values, and so do the script's own unless the plan appends them. Whole
// pages before the window hold none.
static void prepare_pages(Oracle *oracle, const Script *script, uint64_t *random) {
  const PlanShape *shape = &oracle->plan.shape;
  const size_t elements = reference_page_elements(shape);
  const bool int8 = oracle->spec->int8_cache;
  oracle->initial_pages = must_allocate((size_t)shape->layers * script->pages, elements * sizeof(float));
  fill(oracle->initial_pages, elements * shape->layers * script->pages, int8 ? INT8_GUARD : GUARD);
  for (int layer = oracle->spec->layers ? 0 : 1; layer < shape->layers; layer++) {
    for (int i = 0; i < script->sequence_count; i++) {
      const int known = oracle->spec->parts & PART_QKV ? script->starts[i] : script->ends[i];
      const int window = layer == 1 ? oracle->spec->window : 0;
      const int unseen = window ? script->starts[i] + 1 - window : 0;
      for (int first = 0; first < script->ends[i]; first += PAGE_TOKENS) {
        float *page = oracle->initial_pages +
                      (layer * script->pages + script->page_lists[i][first / PAGE_TOKENS]) * elements;
        const int tokens =
            first + PAGE_TOKENS <= unseen ? 0 : max_int(0, min_int(known - first, PAGE_TOKENS));
        fill_page(page, tokens, oracle, random);
      }
    }
  }
}

void oracle_prepare(Oracle *oracle, const Script *script) {
  uint64_t random = sampling_mix(strlen(script->text));
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++)
    prepare_region(oracle, buffer, &script->steps[0].batch, &random);
  if (oracle->spec->parts & (PART_QKV | PART_ATTENTION)) prepare_pages(oracle, script, &random);
}

static void start_from(double *values, double *noise, const float *initial, size_t count) {
  for (size_t i = 0; i < count; i++) {
    values[i] = initial[i];
    noise[i] = 0;
  }
}

void oracle_rewind(Oracle *oracle, const Script *script) {
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    const Region *region = &oracle->regions[buffer];
    start_from(oracle->values.buffers[buffer], oracle->noise.buffers[buffer], region->initial, region->count);
  }
  const size_t count = script->pages * reference_page_elements(&oracle->plan.shape);
  for (int layer = 0; oracle->initial_pages && layer < oracle->plan.shape.layers; layer++) {
    start_from(reference_page(&oracle->values, layer, 0), reference_page(&oracle->noise, layer, 0),
               oracle->initial_pages + layer * count, count);
  }
}

void oracle_release(Oracle *oracle) {
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    free(oracle->regions[buffer].initial);
    oracle->regions[buffer] = (Region){0};
  }
  free(oracle->initial_pages);
  oracle->initial_pages = NULL;
}
