// A case's random weights and its plan, for the reference and for a back end.
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "tools/lab/harness/cases.h"

static _Noreturn void abort_with(const Error *error) {
  (void)fprintf(stderr, "op harness: %s\n", error->message);
  abort();
}

void must(bool succeeded, const Error *error) {
  if (!succeeded) abort_with(error);
}

void *must_allocate(size_t count, size_t item_bytes) {
  Error error;
  void *memory = allocate(count, item_bytes, &error);
  if (!memory) abort_with(&error);
  return memory;
}

// Two rows in three are all 127 or all -127, where sums in 16 bits overflow.
float random_integer(uint64_t *state, int row, int column) {
  if (row % 3 < 2) return row % 3 ? -127 : 127;
  return column % 32 == 5 ? -127 : (float)(random_below(state, 255) - 127);
}

static float *add_tensor(Fixture *fixture, int rows, int columns) {
  must(fixture->tensor_count < MAX_TENSORS, &(Error){.message = "a case has too many tensors"});
  float *values = must_allocate((size_t)max_int(rows, 1) * columns, sizeof *values);
  fixture->tensors[fixture->tensor_count++] = (CaseTensor){values, rows, columns, DTYPE_F32, NULL};
  return values;
}

static float *add_vector(Fixture *fixture, int count, float center, float radius) {
  float *values = add_tensor(fixture, 0, count);
  for (int i = 0; i < count; i++) values[i] = center + radius * random_unit(&fixture->random);
  return values;
}

static float *add_optional(Fixture *fixture, int count, float center, float radius) {
  return fixture->spec->bare ? NULL : add_vector(fixture, count, center, radius);
}

static void read_tensor(const void *context, int first, int count, float *out) {
  const CaseTensor *tensor = context;
  memcpy(out, tensor->values + (size_t)first * tensor->columns,
         (size_t)count * tensor->columns * sizeof *out);
}

static void read_groups(const void *context, int first, int count, Int4Group *out) {
  const CaseTensor *tensor = context;
  const size_t groups = int4_groups(tensor->columns);
  memcpy(out, tensor->groups + first * groups, count * groups * sizeof *out);
}

static MatrixSource source_of(const CaseTensor *tensor) {
  return (MatrixSource){"test",      tensor->rows, tensor->columns,
                        read_tensor, tensor,       .read_groups = read_groups};
}

// As a checkpoint may have them: any zero point, and scales of either sign with f16's precision. Most
// groups lie around 0, as real ones do, since the tolerances take a row's terms to have independent signs.
static void fill_groups(Fixture *fixture, CaseTensor *tensor) {
  const bool integers = fixture->spec->values == VALUES_INTEGERS;
  // A weight's rounding is the same for every token, so attention would not average it out as the tolerances
  // assume. Scales that are powers of two leave nothing to round.
  const bool exact = fixture->spec->parts & PART_ATTENTION;
  const int columns = tensor->columns;
  Int4Group *group = tensor->groups =
      must_allocate((size_t)tensor->rows * int4_groups(columns), sizeof *group);
  for (float *row = tensor->values; row < tensor->values + (size_t)tensor->rows * columns; row += columns) {
    const int exponent = ilogbf(1 / sqrtf((float)columns)) - 13 + random_below(&fixture->random, 2);
    for (int first = 0; first < columns; first += INT4_GROUP, group++) {
      const float sign = random_below(&fixture->random, 2) ? 1 : -1;
      const int fraction = integers ? 0 : random_below(&fixture->random, 1024);
      group->scale = sign * (integers ? 1 : ldexpf((float)(1024 + (exact ? 0 : fraction)), exponent));
      const int step = integers ? INT4_ZERO_STEPS : 1;
      const int reach = (random_below(&fixture->random, 32) ? 1 : 8) * INT4_ZERO_STEPS;
      group->zero = (uint8_t)(8 * INT4_ZERO_STEPS - reach +
                              step * random_below(&fixture->random, 2 * reach / step + 1));
      for (int i = 0; i < INT4_GROUP; i++) group->codes[i] = (uint8_t)random_below(&fixture->random, 16);
      for (int i = 0; i < min_int(INT4_GROUP, columns - first); i++)
        row[first + i] = group->scale * ((float)group->codes[i] - (float)group->zero / INT4_ZERO_STEPS);
    }
  }
}

static void fill_rows(Fixture *fixture, const CaseTensor *tensor) {
  const int rows = tensor->rows, columns = tensor->columns;
  const MatrixSource source = source_of(tensor);
  float *scratch = must_allocate(columns, 2 * sizeof *scratch), *encoded = scratch + columns;
  const bool integers = fixture->spec->values == VALUES_INTEGERS;
  for (int i = 0; i < rows; i++) {
    float *row = tensor->values + (size_t)i * columns;
    const float radius = sqrtf(3 / (float)columns) * (1 + random_unit(&fixture->random) / 2);
    for (int j = 0; j < columns; j++)
      row[j] = integers ? random_integer(&fixture->random, i, j) : radius * random_unit(&fixture->random);
    float scale = 1;
    Error error;
    must(matrix_encode_rows(encoded, &scale, weight_format(tensor->type), &source, i, 1, scratch, &error),
         &error);
    dtype_to_f32(row, encoded, tensor->type, columns);
    for (int j = 0; j < columns; j++) row[j] *= scale;
  }
  free(scratch);
}

// Products come out about as large as their inputs. Rows differ in size, so that each has its own scale.
static Matrix add_matrix(Fixture *fixture, int rows, int columns, DType type) {
  const float *values = add_tensor(fixture, rows, columns);
  CaseTensor *tensor = &fixture->tensors[fixture->tensor_count - 1];
  tensor->type = type;
  type == DTYPE_I4 ? fill_groups(fixture, tensor) : fill_rows(fixture, tensor);
  return (Matrix){.format = weight_format(type), .rows = rows, .columns = columns, .data = values};
}

static Norm add_norm(Fixture *fixture) {
  const float *gain = add_vector(fixture, fixture->plan.shape.width, 1, 0.5F);
  const bool rms = fixture->spec->traits & TRAIT_RMS;
  fixture->plan.sensitive_head = rms;  // as in the Llama family
  return (Norm){gain, rms ? NULL : add_vector(fixture, fixture->plan.shape.width, 0, 0.5F), 1e-5F, rms};
}

static const float *add_frequencies(Fixture *fixture, float base) {
  const int pairs = fixture->plan.shape.head_size / 2;
  float *values = add_tensor(fixture, 0, pairs);
  for (int i = 0; i < pairs; i++) values[i] = powf(base, (float)-i / (float)pairs);
  return values;
}

// The epsilon is large enough to count.
static Rotary add_rotary(Fixture *fixture) {
  Rotary rotary = {.frequencies = fixture->frequencies};
  if (fixture->spec->traits & TRAIT_BRANCH_NORM)
    rotary.frequencies = add_frequencies(fixture, 1e3F * (float)fixture->tensor_count);
  if (!(fixture->spec->traits & TRAIT_HEAD_NORM)) return rotary;
  rotary.query_gain = add_vector(fixture, fixture->plan.shape.head_size, 1, 0.5F);
  rotary.key_gain = add_vector(fixture, fixture->plan.shape.head_size, 1, 0.5F);
  rotary.epsilon = 0.05F;
  return rotary;
}

static void add_linear(Fixture *fixture, unsigned part, int layer, int rows, int columns) {
  const OpCase *spec = fixture->spec;
  if (!(spec->parts & part)) return;
  const bool gated = part == PART_UP && (spec->traits & TRAIT_GATED);
  const bool unbiased = spec->traits & (part == PART_QKV ? TRAIT_NO_QKV_BIAS : TRAIT_NO_OTHER_BIAS);
  const Matrix weight = add_matrix(fixture, gated ? 2 * rows : rows, columns, fixture->weight_type);
  const float *bias = unbiased ? NULL : add_optional(fixture, weight.rows, 0, 1);
  const Buffer input = part == PART_DOWN ? BUFFER_HIDDEN : BUFFER_ATTENDED;
  if (part == PART_QKV) {
    const Norm norm = add_norm(fixture);
    plan_qkv(&fixture->plan, layer, norm, weight, bias, add_rotary(fixture));
  } else if (part == PART_UP) {
    (gated ? plan_gated_up : plan_up)(&fixture->plan, layer, add_norm(fixture), weight, bias,
                                      spec->activation);
  } else if (spec->traits & TRAIT_BRANCH_NORM) {
    plan_normed_add(&fixture->plan, layer, input, weight, bias, add_norm(fixture));
  } else {
    plan_add(&fixture->plan, layer, input, weight, bias);
  }
}

static void add_layer(Fixture *fixture, int layer) {
  const PlanShape shape = fixture->plan.shape;
  add_linear(fixture, PART_QKV, layer, (shape.heads + 2 * shape.kv_heads) * shape.head_size, shape.width);
  if (fixture->spec->parts & PART_ATTENTION)
    plan_attention(&fixture->plan, layer, 0.9F / sqrtf((float)shape.head_size),
                   layer == 1 ? fixture->spec->window : 0);
  add_linear(fixture, PART_PROJECT, layer, shape.width, shape.heads * shape.head_size);
  add_linear(fixture, PART_UP, layer, fixture->spec->hidden, shape.width);
  add_linear(fixture, PART_DOWN, layer, shape.width, fixture->spec->hidden);
}

static PlanShape shape_of(const OpCase *spec) {
  return (PlanShape){.layers = spec->layers ? spec->layers : 2,
                     .width = spec->width ? spec->width : 64,
                     .heads = spec->heads ? spec->heads : 1,
                     .kv_heads = spec->heads ? spec->kv_heads : 1,
                     .head_size = spec->heads ? spec->head_size : 32,
                     .vocabulary = spec->vocabulary ? spec->vocabulary : 64,
                     .sampleable = spec->vocabulary ? case_sampleable(spec) : 64};
}

void fixture_open(Fixture *fixture, const OpCase *spec, DType weight_type, int context) {
  const PlanShape shape = shape_of(spec);
  *fixture = (Fixture){.spec = spec, .weight_type = weight_type, .plan = {.shape = shape}};
  Matrix table = {0};
  Level level = {0};
  if (spec->parts & (PART_EMBED | PART_HEAD | PART_SAMPLE)) {
    const float root = sqrtf((float)shape.width);
    table =
        add_matrix(fixture, shape.vocabulary, shape.width, weight_type == DTYPE_I4 ? DTYPE_I8 : weight_type);
    level.mean = add_optional(fixture, shape.width, 0.1F, 0.5F);
    level.scale = add_optional(fixture, shape.width, root, root / 2);
    level.shift = add_optional(fixture, shape.width, 0, 5 / root);
  }
  if (spec->traits & TRAIT_ROPE) fixture->frequencies = add_frequencies(fixture, 1e5F);
  if (spec->parts & PART_EMBED) {
    float *positions = fixture->frequencies ? NULL : add_optional(fixture, context * shape.width, 0, 1);
    if (positions && spec->values == VALUES_NOT_FINITE) positions[7 * shape.width + 3] = NAN;
    plan_embed(&fixture->plan, table, level, positions);
  }
  for (int layer = spec->layers ? 0 : 1; layer < shape.layers; layer++) add_layer(fixture, layer);
  if (spec->parts & (PART_HEAD | PART_SAMPLE)) plan_logits(&fixture->plan, add_norm(fixture), table, level);
}

void fixture_close(Fixture *fixture) {
  for (int i = 0; i < fixture->tensor_count; i++) {
    free(fixture->tensors[i].values);
    free(fixture->tensors[i].groups);
  }
  plan_free(&fixture->plan);
}

static bool upload_tensor(Plan *plan, const CaseTensor *tensor, Backend *backend, Error *error) {
  const MatrixSource source = source_of(tensor);
  Matrix matrix = {0};
  const float *vector = NULL;
  if (tensor->rows ? !backend->load_matrix(backend, &matrix, &source, weight_format(tensor->type), error)
                   : !backend->load_vector(backend, &vector, tensor->values, tensor->columns, error))
    return false;
  for (Stage *stage = plan->stages; stage < plan->stages + plan->count; stage++) {
    const float **fields[] = {&stage->norm.gain,      &stage->norm.bias,          &stage->bias,
                              &stage->positions,      &stage->level.mean,         &stage->level.scale,
                              &stage->level.shift,    &stage->rotary.frequencies, &stage->rotary.query_gain,
                              &stage->rotary.key_gain};
    if (stage->weight.data == tensor->values) stage->weight = matrix;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
      if (*fields[i] == tensor->values) *fields[i] = vector;
  }
  return true;
}

bool fixture_upload(Plan *out, const Fixture *fixture, Backend *backend, Error *error) {
  if (!plan_expand(out, &fixture->plan, false, false, error)) return false;
  for (int i = 0; i < fixture->tensor_count; i++)
    if (!upload_tensor(out, &fixture->tensors[i], backend, error)) return false;
  return true;
}

void fixture_expand(Plan *out, const OpCase *spec, const Plan *plan, bool linear, bool attention) {
  Error error;
  must(plan_expand(out, plan, linear, attention, &error), &error);
  size_t kept = 0;
  for (size_t i = 0; i < out->count; i++) {
    const Stage stage = out->stages[i];
    if (stage.on_outputs && !(spec->parts & (stage.kind == STAGE_SAMPLE ? PART_SAMPLE : PART_HEAD))) continue;
    if (!spec->alone || stage.kind == spec->alone) out->stages[kept++] = stage;
  }
  out->count = kept;
}
