// Opening and loading models. What they then compute is checked in tests/cli/test_checkpoints.py.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/memory.h"
#include "models/load/upload.h"
#include "tests/unit/checkpoint/support.h"

typedef struct {
  ModelConfig config;
  Inventory inventory;
} Opened;

static Pool *pool;

static int open_pool(void **state) {
  (void)state;
  pool = pool_open(2, &(Error){0});
  return pool ? 0 : -1;
}

static int close_pool(void **state) {
  (void)state;
  pool_close(pool);
  return 0;
}

static Opened opened(const char *source) {
  Opened model;
  Error error;
  if (!inventory_open(&model.inventory, &model.config, source, NULL, NULL, &error))
    fail_msg("%s", error.message);
  return model;
}

static void expect_refusal(const char *source, ErrorKind kind, const char *text) {
  Opened model;
  Error error;
  assert_false(inventory_open(&model.inventory, &model.config, source, NULL, NULL, &error));
  expect_error(&error, kind, text);
  inventory_close(&model.inventory);
}

static Plan loaded(const Opened *model, Recorder *recorder, ModelLoadOptions options) {
  options.pool = pool;
  Plan plan;
  Error error;
  if (!model_load(&plan, &model->inventory, &model->config, &recorder->backend, &options, &error))
    fail_msg("%s", error.message);
  return plan;
}

static void describes_a_checkpoint(void **state) {
  (void)state;
  Opened model = opened(BASE_MODEL "/model.safetensors");
  const PlanShape shape = {2, 8, 2, 2, 4, 37, 37};
  assert_memory_equal(&model.config.shape, &shape, sizeof shape);
  assert_string_equal(model.inventory.checkpoint.folder, BASE_MODEL);
  assert_true(model.config.context == 24 && model.inventory.head == model.inventory.embedding &&
              source_dtype(model.inventory.head) == DTYPE_F32);
  assert_true(model.config.tokens.bos == 36 && model.config.tokens.eos_count == 1 &&
              model.config.tokens.eos[0] == 36);
  assert_int_equal(model.inventory.parameters, (37 + 24 + 2) * 8 + 2 * (12 * 8 * 8 + 13 * 8));
  assert_int_equal(model.inventory.count, 4 + 2 * 12);
  const Source *qkv = &model.inventory.sources[6];
  assert_string_equal(qkv->tensor->name, "transformer.h.0.attn.c_attn.weight");
  assert_true(qkv->transposed && qkv->columns == 8 && qkv->rows == 24);
  inventory_close(&model.inventory);
}

static void presets_have_the_real_sizes(void **state) {
  (void)state;
  static const char *const names[] = {"random:gpt2", "random:gpt2-medium", "random:gpt2-large",
                                      "random:gpt2-xl"};
  static const uint64_t parameters[] = {124439808, 354823168, 774030080, 1557611200};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    Opened model = opened(names[i]);
    assert_int_equal(model.inventory.parameters, parameters[i]);
    assert_true(!model.inventory.checkpoint.folder && model.config.shape.head_size == 64 &&
                model.config.tokens.bos == 50256);
    inventory_close(&model.inventory);
  }
  expect_refusal("random:gpt3", ERROR_USAGE,
                 "no preset random:gpt3; the presets are random:gpt2, random:gpt2-medium");
}

static void llama_presets_have_the_real_sizes(void **state) {
  (void)state;
  static const struct {
    const char *name;
    uint64_t parameters;  // as published
    int head_size;
    bool tied;
  } presets[] = {{"random:smollm2-135m", 134515008, 64, true}, {"random:llama-3.2-1b", 1235814400, 64, true},
                 {"random:qwen2.5-0.5b", 494032768, 64, true}, {"random:qwen2.5-1.5b", 1543714304, 128, true},
                 {"random:qwen3-0.6b", 596049920, 128, true},  {"random:qwen3-4b", 4022468096, 128, true},
                 {"random:qwen3-8b", 8190735360, 128, false}};
  for (size_t i = 0; i < COUNT_OF(presets); i++) {
    Opened model = opened(presets[i].name);
    assert_int_equal(model.inventory.parameters, presets[i].parameters);
    assert_int_equal(model.config.shape.head_size, presets[i].head_size);
    assert_int_equal(model.inventory.head == model.inventory.embedding, presets[i].tied);
    assert_true(source_dtype(model.inventory.head) == DTYPE_BF16 &&
                model.config.family->default_dtype == DTYPE_BF16);
    inventory_close(&model.inventory);
  }
}

static void pythia_has_its_published_size(void **state) {
  (void)state;
  Opened model = opened("random:pythia-160m");
  assert_int_equal(model.inventory.parameters, 162322944);
  assert_int_equal(model.config.rope.width, 16);
  inventory_close(&model.inventory);
}

static void a_config_alone_gets_random_weights_of_the_checkpoints_sizes(void **state) {
  (void)state;
  static const char *const pairs[][2] = {{BASE_MODEL, "random:" BASE_MODEL},
                                         {LLAMA_MODEL, "random:" LLAMA_MODEL "/config.json"}};
  for (size_t i = 0; i < COUNT_OF(pairs); i++) {
    Opened real = opened(pairs[i][0]), random = opened(pairs[i][1]);
    assert_memory_equal(&random.config.shape, &real.config.shape, sizeof real.config.shape);
    assert_int_equal(random.inventory.parameters, real.inventory.parameters);
    assert_true(!random.inventory.checkpoint.folder && !random.inventory.embedding->tensor);
    inventory_close(&real.inventory);
    inventory_close(&random.inventory);
  }
}

// transformers' inv_freq, to the bit: kept, blended and stretched wavelengths.
static void frequencies_are_those_of_transformers(void **state) {
  (void)state;
  static const struct {
    int pair;
    float frequency;
  } known[] = {{1, 0.663601279F},     {2, 0.440366626F},     {7, 0.0566696189F},
               {14, 0.00321144611F},  {15, 0.00129054801F},  {16, 0.000429556705F},
               {17, 9.70828623e-05F}, {18, 1.94616387e-05F}, {31, 9.41830649e-08F}};
  ModelConfig config;
  Error error;
  assert_true(model_config_preset(&config, "random:llama-3.2-1b", NULL, &error));
  for (size_t i = 0; i < COUNT_OF(known); i++)
    assert_true(rope_frequency(&config.rope, known[i].pair) == known[i].frequency);
}

static void reserves_what_a_llama_loads_and_joins_its_matrices(void **state) {
  (void)state;
  Opened model = opened(LLAMA_MODEL);
  const ModelLoadOptions options[] = {{.format.type = DTYPE_BF16}, {.format.type = DTYPE_I8}};
  for (size_t i = 0; i < COUNT_OF(options); i++) {
    Recorder recorder = recorder_open();
    Plan plan = loaded(&model, &recorder, options[i]);
    assert_int_equal(recorder.reserved, recorder.backend.weight_bytes);
    assert_int_equal(recorder.matrix_count, 1 + 4 * 2);
    plan_free(&plan);
    recorder_close(&recorder);
  }
  inventory_close(&model.inventory);
}

static void reserves_what_it_loads_and_a_tied_table_once(void **state) {
  (void)state;
  Opened model = opened(BASE_MODEL);
  const ModelLoadOptions options[] = {
      {.format.type = DTYPE_F32}, {.format.type = DTYPE_BF16}, {.format.type = DTYPE_I8}};
  for (size_t i = 0; i < COUNT_OF(options); i++) {
    Recorder recorder = recorder_open();
    Plan plan = loaded(&model, &recorder, options[i]);
    assert_int_equal(plan.count, 5 * 2 + 3);
    assert_int_equal(recorder.reserved, recorder.backend.weight_bytes);
    assert_int_equal(recorder.matrix_count, 1 + 4 * 2);
    assert_ptr_equal(plan.stages[0].weight.data, plan.stages[plan.count - 1].weight.data);
    assert_int_equal(plan.stages[plan.count - 1].level.shift != NULL, i > 0);
    plan_free(&plan);
    recorder_close(&recorder);
  }
  Recorder small = recorder_open();
  small.capacity = 100;
  Plan plan;
  Error error;
  assert_false(model_load(&plan, &model.inventory, &model.config, &small.backend, &options[0], &error));
  expect_error(&error, ERROR_DEVICE, "no room");
  assert_int_equal(small.backend.weight_bytes, 0);
  inventory_close(&model.inventory);
}

// A token's true logit, where the final norm's input has been normalised to cos(j).
static double logit(const Plan *plan, int token) {
  const Stage *head = &plan->stages[plan->count - 1];
  double sum = 0;
  for (int j = 0; j < plan->shape.width; j++) {
    const double y = cos(j) * head->norm.gain[j] + head->norm.bias[j];
    sum += y * (matrix_at(&head->weight, token, j) + (head->level.shift ? head->level.shift[j] : 0));
  }
  return sum;
}

static void levelling_keeps_logits_and_embeddings(void **state) {
  (void)state;
  enum { SAMPLEABLE = 5 };
  Opened model = opened(BASE_MODEL);
  Recorder first = recorder_open(), second = recorder_open();
  Plan exact = loaded(&model, &first, (ModelLoadOptions){.format.type = DTYPE_F32, .sampleable = 1000});
  Plan half = loaded(&model, &second, (ModelLoadOptions){.format.type = DTYPE_F16, .sampleable = SAMPLEABLE});
  inventory_close(&model.inventory);
  assert_true(exact.shape.sampleable == 37 && half.shape.sampleable == SAMPLEABLE);
  const Stage *embed = &half.stages[0];
  // Weights reach 1.8 and a column's mean 1; f16 keeps 11 bits of their difference, in each of 8 terms.
  for (int token = 0; token < 37; token++)
    assert_true(fabs(logit(&half, token) - logit(&exact, token)) < 5e-3);
  for (int j = 0; j < 8; j++) {
    float sum = 0;
    for (int token = 0; token < 37; token++) {
      const float original = matrix_at(&exact.stages[0].weight, token, j);
      const float restored =
          matrix_at(&embed->weight, token, j) * embed->level.scale[j] + embed->level.mean[j];
      assert_true(fabsf(restored - original) < 1.5e-3F);
      if (token < SAMPLEABLE) sum += original;
    }
    assert_true(fabsf(embed->level.mean[j] - sum / SAMPLEABLE) < 1e-6F);
  }
  plan_free(&exact);
  plan_free(&half);
  recorder_close(&first);
  recorder_close(&second);
}

typedef struct {
  int calls, cancel_at;
  uint64_t done, total;
} Watcher;

static bool watch(void *context, uint64_t done, uint64_t total) {
  Watcher *watcher = context;
  assert_true(watcher->calls ? done > watcher->done : done == 0);
  watcher->done = done;
  watcher->total = total;
  return watcher->calls++ != watcher->cancel_at;
}

static void reports_progress_and_cancels_at_any_report(void **state) {
  (void)state;
  Opened model = opened(BASE_MODEL);
  const int reports = (int)model.inventory.count + 1;
  for (int cancel_at = 0; cancel_at <= reports; cancel_at++) {
    Watcher watcher = {.cancel_at = cancel_at};
    const ModelLoadOptions options = {
        .format.type = DTYPE_I8, .pool = pool, .progress = watch, .progress_context = &watcher};
    Recorder recorder = recorder_open();
    Plan plan;
    Error error;
    assert_int_equal(model_load(&plan, &model.inventory, &model.config, &recorder.backend, &options, &error),
                     cancel_at == reports);
    assert_int_equal(watcher.calls, min_int(cancel_at + 1, reports));
    assert_int_equal(watcher.total, model.inventory.parameters);
    if (cancel_at == reports) {
      assert_int_equal(watcher.done, watcher.total);
    } else {
      expect_error(&error, ERROR_CANCELLED, "cancelled");
      assert_null(plan.stages);
    }
    plan_free(&plan);
    recorder_close(&recorder);
  }
  inventory_close(&model.inventory);
}

// A checkpoint of zeros that takes no room on disk.
static void write_sparse_model(const char *folder, int vocabulary, int width) {
  char text[8 + 2048] = {0};
  sprintf(text, "{\"model_type\":\"gpt2\",\"vocab_size\":%d,\"n_embd\":%d,\"n_head\":1,\"n_layer\":1}",
          vocabulary, width);
  write_file(folder, "config.json", text, strlen(text));
  Json json;
  ModelConfig config;
  Inventory inventory = {0};
  Error error;
  assert_true(json_parse(&json, "config", text, strlen(text), &error));
  assert_true(model_config_parse(&config, &json, NULL, &error));
  assert_true(inventory_list(&inventory, &config, &error));
  size_t length = 0, bytes = 0;
  for (size_t i = 0; i < inventory.count; i++) {
    const Source *source = &inventory.sources[i];
    if (source == inventory.head) continue;  // tied
    char rows[16] = "";
    if (source->rows > 1) sprintf(rows, "%d,", source->rows);
    const size_t end = bytes + 4 * source_elements(source);
    length += sprintf(
        text + 8 + length, "%c\"%s\":{\"dtype\":\"F32\",\"shape\":[%s%d],\"data_offsets\":[%zu,%zu]}%s",
        i ? ',' : '{', source->name, rows, source->columns, bytes, end, i + 1 < inventory.count ? "" : "}");
    bytes = end;
  }
  for (size_t i = 0; i < 8; i++) text[i] = (char)((uint64_t)length >> (8 * i));
  assert_int_equal(
      truncate(write_file(folder, "model.safetensors", text, 8 + length).text, (off_t)(8 + length + bytes)),
      0);
  free(inventory.sources);
  json_close(&json);
}

static void keeps_little_of_a_large_table_resident(void **state) {
  write_sparse_model(*state, 100000, 256);  // 102 MB
  Opened model = opened(*state);
  Recorder recorder = recorder_open();
  const size_t before = process_bytes(2);
  Plan plan = loaded(&model, &recorder, (ModelLoadOptions){.format.type = DTYPE_I8});
  assert_in_range(recorder.most_file_bytes, before + (1 << 20), before + (24 << 20));
  assert_in_range(process_bytes(2), 0, before + (2 << 20));
  assert_true(matrix_at(&plan.stages[0].weight, 99999, 255) == 0);
  plan_free(&plan);
  recorder_close(&recorder);
  inventory_close(&model.inventory);
}

static void refuses_a_tensor_of_2_to_the_31_elements(void **state) {
  write_sparse_model(*state, (1 << 23) - 1, 256);
  Opened largest = opened(*state);
  inventory_close(&largest.inventory);
  write_sparse_model(*state, 1 << 23, 256);
  expect_refusal(*state, ERROR_UNSUPPORTED, "tensor wte.weight has 2147483648 elements, above the limit");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(describes_a_checkpoint),
      cmocka_unit_test(presets_have_the_real_sizes),
      cmocka_unit_test(llama_presets_have_the_real_sizes),
      cmocka_unit_test(pythia_has_its_published_size),
      cmocka_unit_test(a_config_alone_gets_random_weights_of_the_checkpoints_sizes),
      cmocka_unit_test(frequencies_are_those_of_transformers),
      cmocka_unit_test(reserves_what_a_llama_loads_and_joins_its_matrices),
      cmocka_unit_test(reserves_what_it_loads_and_a_tied_table_once),
      cmocka_unit_test(levelling_keeps_logits_and_embeddings),
      cmocka_unit_test(reports_progress_and_cancels_at_any_report),
      cmocka_unit_test_setup_teardown(keeps_little_of_a_large_table_resident, make_folder, remove_folder),
      cmocka_unit_test_setup_teardown(refuses_a_tensor_of_2_to_the_31_elements, make_folder, remove_folder),
  };
  return cmocka_run_group_tests(tests, open_pool, close_pool);
}
