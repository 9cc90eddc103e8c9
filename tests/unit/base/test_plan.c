// The expansion of fused stages into primitives.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "kernels/plan.h"

static const float vector[1];

// One layer, whose last product has no bias.
static Plan expanded(bool linear, bool attention) {
  Plan plan = {
      .shape = {.layers = 1, .width = 8, .heads = 3, .kv_heads = 3, .head_size = 4, .vocabulary = 65}};
  const Norm norm = {vector, vector, 1e-5F, false};
  plan_embed(&plan, (Matrix){.rows = 65, .columns = 8}, (Level){0}, vector);
  plan_qkv(&plan, 0, norm, (Matrix){.rows = 36, .columns = 8}, vector, (Rotary){0});
  plan_attention(&plan, 0, 0.5F, 0);
  plan_add(&plan, 0, BUFFER_ATTENDED, (Matrix){.rows = 8, .columns = 12}, vector);
  plan_up(&plan, 0, norm, (Matrix){.rows = 40, .columns = 8}, vector, ACTIVATION_RELU);
  plan_add(&plan, 0, BUFFER_HIDDEN, (Matrix){.rows = 8, .columns = 40}, NULL);
  plan_logits(&plan, norm, (Matrix){.rows = 65, .columns = 8}, (Level){.shift = vector});
  Plan out;
  Error error;
  assert_true(plan_expand(&out, &plan, linear, attention, &error));
  plan_free(&plan);
  return out;
}

// Frees the plan.
static void assert_names(Plan plan, const char *expected) {
  char names[512] = "";
  for (size_t i = 0; i < plan.count; i++) {
    snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? " " : "",
             stage_name(&plan.stages[i]));
  }
  plan_free(&plan);
  assert_string_equal(names, expected);
}

static void linear_stages_and_attention_expand_apart(void **state) {
  (void)state;
  assert_names(
      expanded(false, false),
      "embed norm+linear+append attention linear+add norm+linear+activation linear+add norm+head choose");
  assert_names(expanded(false, true),
               "embed norm+linear+append scores softmax weighted sum linear+add norm+linear+activation "
               "linear+add norm+head choose");
  assert_names(
      expanded(true, false),
      "embed norm matmul bias append attention matmul bias add norm matmul bias activation matmul add "
      "norm matmul choose");
}

static void a_gated_rotary_layer_expands_in_order(void **state) {
  (void)state;
  Plan plan = {.shape = {.layers = 1, .width = 8, .heads = 3, .kv_heads = 1, .head_size = 4}}, out;
  const Norm norm = {.gain = vector, .rms = true};
  plan_qkv(&plan, 0, norm, (Matrix){.rows = 20, .columns = 8}, vector, (Rotary){vector, vector, vector, 0});
  plan_gated_up(&plan, 0, norm, (Matrix){.rows = 40, .columns = 8}, NULL, ACTIVATION_SILU);
  Error error;
  assert_true(plan_expand(&out, &plan, true, true, &error));
  assert_int_equal(plan_row_elements(&out, BUFFER_GEMM, 1), 40);
  assert_int_equal(plan_row_elements(&out, BUFFER_HIDDEN, 1), 20);
  assert_names(out, "norm matmul bias head norm rotate append norm matmul activation");
  assert_names(plan, "norm+linear+rotate+append norm+linear+gate");
}

static void each_primitive_reads_what_the_last_one_wrote(void **state) {
  (void)state;
  Plan plan = expanded(true, true);
  assert_int_equal(plan.count, 20);
  for (size_t i = 1; i < plan.count; i++) {
    const Stage *stage = &plan.stages[i];
    assert_int_equal(stage->input, plan.stages[i - 1].output);
    assert_int_equal(stage->on_outputs, i >= plan.count - 3);
    if (stage->kind == STAGE_MATMUL) assert_true(!stage->norm.gain && !stage->bias && !stage->activation);
    if (stage->kind == STAGE_ACTIVATION) assert_int_equal(stage->activation, ACTIVATION_RELU);
    if (stage->kind == STAGE_SCORES) assert_true(stage->score_scale == 0.5F);
    if (stage->kind == STAGE_SAMPLE) assert_true(stage->level.shift && stage->norm.gain);
  }
  plan_free(&plan);
}

static void only_buffers_in_use_have_a_size(void **state) {
  (void)state;
  static const size_t sizes[2][BUFFER_COUNT] = {{8, 0, 12, 12, 40, 0, 0, 128},
                                                {8, 8, 12, 12, 40, 40, 300, 128}};
  for (int primitives = 0; primitives < 2; primitives++) {
    Plan plan = expanded(primitives, primitives);
    for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
      assert_int_equal(plan_row_elements(&plan, buffer, 100), sizes[primitives][buffer]);
    }
    plan_free(&plan);
  }
}

static void a_failed_append_is_reported_on_expansion(void **state) {
  (void)state;
  Plan plan = expanded(false, false), out;
  Error error;
  plan.out_of_memory = true;
  assert_false(plan_expand(&out, &plan, true, true, &error));
  assert_true(error.kind == ERROR_MEMORY && !out.stages);
  plan_free(&plan);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(linear_stages_and_attention_expand_apart),
      cmocka_unit_test(a_gated_rotary_layer_expands_in_order),
      cmocka_unit_test(each_primitive_reads_what_the_last_one_wrote),
      cmocka_unit_test(only_buffers_in_use_have_a_size),
      cmocka_unit_test(a_failed_append_is_reported_on_expansion),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
