// Fails the Nth allocation, and the Nth call that opens, reads or maps a file, for every N, while a sharded
// model opens and loads.
#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"
#include "models/load/upload.h"
#include "tests/unit/checkpoint/support.h"
#include "tests/unit/faults.h"

static void copy_from_base(const char *folder, const char *name, const char *new_name) {
  Error error;
  size_t size = 0;
  char *bytes = file_read(path_in(BASE_MODEL, name).text, SIZE_MAX, &size, &error);
  assert_non_null(bytes);
  write_file(folder, new_name, bytes, size);
  free(bytes);
}

// The second shard holds a head of zeros, which has to be compared with the embedding.
static void write_sharded_model(const char *folder) {
  static const char index[] =
      "{\"weight_map\": {\"transformer.wte.weight\": \"a\", \"lm_head.weight\": \"b\"}}";
  static const char header[] =
      "{\"lm_head.weight\":{\"dtype\":\"F16\",\"shape\":[37,8],\"data_offsets\":[0,592]}}";
  char shard[8 + sizeof header - 1 + 592] = {sizeof header - 1};
  memcpy(shard + 8, header, sizeof header);
  write_file(folder, "b", shard, sizeof shard);
  write_file(folder, "model.safetensors.index.json", index, strlen(index));
  copy_from_base(folder, "model.safetensors", "a");
  copy_from_base(folder, "config.json", "config.json");
  copy_from_base(folder, "generation_config.json", "generation_config.json");
}

// It adapts the tied head, with factors of zeros, so the two tables are parted and then tied again.
static void write_adapter(const char *folder) {
  static const char config[] = "{\"r\": 1}";
  static const char header[] =
      "{\"lm_head.lora_A.weight\":{\"dtype\":\"F16\",\"shape\":[1,8],\"data_offsets\":[0,16]},"
      "\"lm_head.lora_B.weight\":{\"dtype\":\"F16\",\"shape\":[37,1],\"data_offsets\":[16,90]}}";
  unsigned char weights[8 + sizeof header - 1 + 90] = {sizeof header - 1};
  memcpy(weights + 8, header, sizeof header);
  write_file(folder, ADAPTER_WEIGHTS, weights, sizeof weights);
  write_file(folder, ADAPTER_CONFIG, config, strlen(config));
}

// Returns how many calls of that kind there are.
static int fail_each(const char *source, const char *lora, FaultKind kind) {
  const int held = faults_held();
  for (int n = 1;; n++) {
    Recorder recorder = recorder_open();
    Plan plan = {0};
    Error error = {0};
    faults_arm(kind, n);
    const ModelLoadOptions options = {.format.type = DTYPE_I8, .pool = pool_open(1, &error)};
    ModelConfig config;
    Inventory inventory = {0};
    Adapter adapter = {0};
    const bool loaded =
        options.pool &&
        (!lora || (adapter_open(&adapter, lora, &error) && adapter_map_weights(&adapter, &error))) &&
        inventory_open(&inventory, &config, source, lora ? &adapter : NULL, NULL, &error) &&
        model_load(&plan, &inventory, &config, &recorder.backend, &options, &error);
    const bool injected = faults_calls(kind) >= n;
    faults_arm(kind, 0);
    assert_int_equal(loaded, !injected);
    if (injected) expect_error(&error, error.kind, faults_message(kind));
    if (loaded) plan_free(&plan);
    inventory_close(&inventory);
    adapter_close(&adapter);
    if (options.pool) pool_close(options.pool);
    recorder_close(&recorder);
    assert_int_equal(faults_held(), held);
    if (!injected) return n - 1;
  }
}

static void fail_every_call(const char *source, const char *lora) {
  assert_true(fail_each(source, lora, FAULT_ALLOCATION) + fail_each(source, lora, FAULT_READ) >= 48);
}

static void survives_every_failure(void **state) {
  fail_every_call(BASE_MODEL, NULL);
  fail_every_call(LLAMA_MODEL, NULL);
  fail_every_call(QUANTIZED_MODELS "/awq", NULL);
  write_adapter(*state);
  fail_every_call(BASE_MODEL, *state);
  write_sharded_model(*state);
  fail_every_call(path_in(*state, "b").text, NULL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(survives_every_failure, make_folder, remove_folder)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
