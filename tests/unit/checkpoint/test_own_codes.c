// A quantized checkpoint's codes and scales reach the back end unchanged. tests/cli holds the decoded model
// to transformers, so here each kept weight must equal the decoded one, to the bit.
#include "engine/base/memory.h"
#include "models/load/upload.h"
#include "tests/unit/checkpoint/support.h"

typedef struct {
  Recorder recorder;
  Plan plan;
} LoadedModel;

static void load(LoadedModel *out, const char *name, DType type) {
  Error error;
  const ModelLoadOptions options = {.format = weight_format(type), .pool = pool_open(1, &error)};
  ModelConfig config;
  Inventory inventory;
  out->recorder = recorder_open();
  assert_true(inventory_open(&inventory, &config, path_in(QUANTIZED_MODELS, name).text, NULL, NULL, &error));
  config.rope =
      (Rope){.width = config.rope.width / 2, .theta = 100, .score_scale = 4};  // so some queries are scaled
  assert_true(model_load(&out->plan, &inventory, &config, &out->recorder.backend, &options, &error));
  inventory_close(&inventory);
  pool_close(options.pool);
}

static float weight_at(const Matrix *matrix, int row, int column) {
  if (matrix->format.type != DTYPE_I4) return matrix_at(matrix, row, column);
  const Int4Group *group =
      (const Int4Group *)matrix->data + (size_t)row * int4_groups(matrix->columns) + column / INT4_GROUP;
  return matrix->scales[row] * group->scale *
         ((float)group->codes[column % INT4_GROUP] - (float)group->zero / INT4_ZERO_STEPS);
}

static bool are_equal(const Matrix *a, const Matrix *b) {
  for (int row = 0; row < a->rows; row++)
    for (int column = 0; column < a->columns; column++)
      if (weight_at(a, row, column) != weight_at(b, row, column)) return false;
  return true;
}

static void codes_are_kept_where_a_format_holds_them(void **state) {
  (void)state;
  static const struct {
    const char *name;
    DType asked, qkv, others, head;
    bool keeps_qkv, keeps_others;
  } cases[] = {{"gptq", DTYPE_F16, DTYPE_I4, DTYPE_I4, DTYPE_F16, true, true},
               {"gptq_by_row", DTYPE_BF16, DTYPE_I4, DTYPE_I4, DTYPE_BF16, true, true},
               {"gptq_gpt2", DTYPE_F16, DTYPE_I4, DTYPE_I4, DTYPE_F16, true, true},
               {"awq", DTYPE_I4, DTYPE_I4, DTYPE_I4, DTYPE_I8, true, true},
               {"awq", DTYPE_I8, DTYPE_I8, DTYPE_I8, DTYPE_I8, false, false},
               {"packed", DTYPE_BF16, DTYPE_I4, DTYPE_I4, DTYPE_BF16, true, true},
               {"packed_with_zeros", DTYPE_BF16, DTYPE_I4, DTYPE_I4, DTYPE_BF16, true, true},
               {"int8", DTYPE_BF16, DTYPE_I8, DTYPE_I8, DTYPE_BF16, true, true},
               {"int8", DTYPE_I8, DTYPE_I8, DTYPE_I8, DTYPE_I8, true, true},
               {"int8", DTYPE_I4, DTYPE_I8, DTYPE_I4, DTYPE_I8, true, false},
               {"mixed", DTYPE_BF16, DTYPE_BF16, DTYPE_BF16, DTYPE_BF16, false, false}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    LoadedModel decoded, loaded;
    load(&decoded, cases[i].name, DTYPE_F32);
    load(&loaded, cases[i].name, cases[i].asked);
    for (size_t j = 0; j < loaded.plan.count; j++) {
      const Stage *stage = &loaded.plan.stages[j];
      if (stage->kind != STAGE_LINEAR) continue;
      const DType in_layer = stage_appends(stage) ? cases[i].qkv : cases[i].others;
      assert_int_equal(stage->weight.format.type, stage->on_outputs ? cases[i].head : in_layer);
      if (stage->on_outputs) continue;
      assert_int_equal(are_equal(&stage->weight, &decoded.plan.stages[j].weight),
                       stage_appends(stage) ? cases[i].keeps_qkv : cases[i].keeps_others);
    }
    plan_free(&decoded.plan);
    plan_free(&loaded.plan);
    recorder_close(&decoded.recorder);
    recorder_close(&loaded.recorder);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(codes_are_kept_where_a_format_holds_them)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
