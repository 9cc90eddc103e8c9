// Launch shapes on a CUDA runner: in the host emulator, which cannot load a cubin, or with ON_GPU on a GPU.
#include "kernels/cuda/cuda_backend.h"
#include "tests/tune/support.h"
#include "tools/lab/harness/cases.h"
#include "tools/lab/tune/steps.h"

enum { CONTEXT = 192, WIDTH = ON_GPU ? 448 : 128, SPECIALISED = ON_GPU ? 4 : 1 };

static const StepSize ONE = {1, 1, 130};
static const unsigned LLAMA = TRAIT_RMS | TRAIT_ROPE | TRAIT_GATED;

static Pool *pool;
static Backend *backend;
static char notices_seen[2048];

typedef struct {
  Plan plan;
  KernelCache *cache;
  Steps *steps;
  Runner *runner;
} Model;

static void model_open(Model *model, unsigned traits, DType type, DType weight_type, bool unfused, int rows) {
  const OpCase spec = {.parts = 2 * PART_SAMPLE - 1,
                       .layers = 1,
                       .width = WIDTH,
                       .hidden = WIDTH + 64,
                       .heads = 2,
                       .kv_heads = traits ? 1 : 2,
                       .head_size = 64,
                       .vocabulary = 75,
                       .traits = traits,
                       .activation = traits ? ACTIVATION_SILU : ACTIVATION_GELU_ERF};
  const RunnerConfig config = {.dtype = type,
                               .kv_type = type,
                               .max_rows = ON_GPU ? 96 : rows,
                               .max_sequences = ON_GPU ? 20 : min_int(rows, 3),
                               .context = CONTEXT,
                               .pages = ON_GPU ? 60 : 3,
                               .graphs = ON_GPU,
                               .overlap = ON_GPU};
  Fixture fixture;
  Plan fused;
  Error error;
  fixture_open(&fixture, &spec, weight_type, CONTEXT);
  must(fixture_upload(&fused, &fixture, backend, &error) &&
           plan_expand(&model->plan, &fused, unfused, false, &error),
       &error);
  fixture_close(&fixture);
  plan_free(&fused);
  model->cache = kernel_cache_open(&error);
  model->steps = steps_open(backend, &model->plan, &config, model->cache, &error);
  must(model->steps, &error);
  model->runner = steps_runner(model->steps);
}

static void model_close(Model *model) {
  steps_close(model->steps);
  kernel_cache_close(model->cache);
  plan_free(&model->plan);
}

static TunedStep step_with(StepSize size, TunedOp op, LaunchShape shape) {
  Error error;
  TunedStep step = {.decodes = size.rows == size.sequences,
                    .min_rows = size.rows,
                    .max_rows = size.rows,
                    .compiler = compiler_version(&error)};
  step.shapes[op] = shape;
  return step;
}

// Returns how many it checked. In the emulator a specialised shape gets as far as being loaded.
static int check_listed(Model *model, StepSize size, unsigned ops) {
  const Judge judge = steps_judge(model->steps);
  int checked = 0;
  for (TunedOp op = 0; op < TUNED_OPS; op++) {
    LaunchShape shapes[MAX_LAUNCH_SHAPES];
    const size_t count = ops >> op & 1 ? cuda_list_shapes(model->runner, op, size, SPECIALISED, shapes) : 0;
    for (size_t i = 0; i < count; i++, checked++) {
      const TunedStep step = step_with(size, op, shapes[i]);
      const bool loads = ON_GPU || shapes[i].kernel != LAUNCH_SPECIALISED;
      double difference = 0;
      Error error = {0};
      if (judge.check(judge.context, &step, op, size, &difference, &error) !=
          (loads ? RESULT_RIGHT : RESULT_UNUSABLE))
        fail_msg("%s=%s: off by %g; %s", tuned_op_name(op), launch_shape_text(&shapes[i]).text, difference,
                 error.message);
      if (!loads) assert_contains(error.message, "loading a specialised kernel");
    }
  }
  return checked;
}

static void test_every_listed_shape_is_right(void **state) {
  (void)state;
  static const struct {
    unsigned traits;
    DType type, weight_type;
    StepSize size;
    bool unfused;
    unsigned ops;  // in the emulator
  } cases[] = {
      {0,
       DTYPE_F16,
       DTYPE_F16,
       {1, 1, 70},
       false,
       1 << TUNED_PROJECT | 1 << TUNED_ATTENTION | 1 << TUNED_EMBED},
      {LLAMA, DTYPE_BF16, DTYPE_I8, {3, 3, 60}, false, 1 << TUNED_UP},
      {LLAMA | TRAIT_HEAD_NORM,
       DTYPE_BF16,
       DTYPE_BF16,
       {ON_GPU ? 20 : 1, ON_GPU ? 20 : 1, 9},
       false,
       1 << TUNED_QKV},
      {LLAMA,
       DTYPE_F16,
       DTYPE_I8,
       {ON_GPU ? 70 : 9, 1, ON_GPU ? 70 : 9},
       false,
       1 << TUNED_DOWN | 1 << TUNED_ATTENTION},
      {0, DTYPE_F32, DTYPE_F32, {2, 2, 9}, true, 1 << TUNED_MATMUL | 1 << TUNED_NORM | 1 << TUNED_EPILOGUE},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Model model;
    model_open(&model, cases[i].traits, cases[i].type, cases[i].weight_type, cases[i].unfused,
               cases[i].size.rows);
    assert_true(check_listed(&model, cases[i].size, ON_GPU ? ~0U : cases[i].ops) >= 3);
    model_close(&model);
  }
}

static Runner *(*real_open)(Backend *, const Plan *, const RunnerConfig *, Error *);
static bool (*real_read)(Runner *, Buffer, float *, size_t, Error *);
static float fault;

static bool read_with_fault(Runner *runner, Buffer buffer, float *values, size_t count, Error *error) {
  const bool read = real_read(runner, buffer, values, count, error);
  if (buffer == BUFFER_HIDDEN) values[count - 1] += fault;
  return read;
}

static Runner *open_with_fault(Backend *owner, const Plan *plan, const RunnerConfig *config, Error *error) {
  Runner *runner = real_open(owner, plan, config, error);
  real_read = runner->read_buffer;
  runner->read_buffer = read_with_fault;
  return runner;
}

static void test_one_wrong_value_fails_the_check(void **state) {
  (void)state;
  Model model;
  real_open = backend->open_runner;
  backend->open_runner = open_with_fault;
  model_open(&model, 0, DTYPE_F16, DTYPE_F16, false, 1);
  backend->open_runner = real_open;
  const Judge judge = steps_judge(model.steps);
  const float faults[] = {0, 0.05F, NAN, INFINITY};
  double value = 0;
  Error error;
  for (size_t i = 0; i < COUNT_OF(faults); i++) {
    fault = faults[i];
    assert_int_equal(judge.check(judge.context, NULL, TUNED_UP, ONE, &value, &error),
                     i ? RESULT_WRONG : RESULT_RIGHT);
  }
  assert_true(judge.time(judge.context, NULL, ONE, &value, &error) && value > 0);
  model_close(&model);
}

static const char *up_kernel(const Model *model, int rows, int sequences) {
  return model->runner->kernel_name(model->runner, tuned_stage(&model->plan, TUNED_UP) - model->plan.stages,
                                    rows, sequences);
}

static void test_impossible_shapes_are_refused(void **state) {
  (void)state;
  static const struct {
    TunedOp op;
    const char *shape, *reason;
  } cases[] = {
      {TUNED_EMBED, "rows:threads=2048", "from 32 to 1,024"},
      {TUNED_EMBED, "rows:threads=48", "multiple of 32"},
      {TUNED_EMBED, "rows", "no built-in kernel"},
      {TUNED_EMBED, "specialised:rows=4:columns=8:threads=64:chunks=1", "no built-in kernel"},
      {TUNED_NORM, "rows:threads=64", "no such op"},
      {TUNED_ATTENTION, "rows:threads=32", "no built-in kernel"},
      {TUNED_ATTENTION, "rows:threads=512", "no built-in kernel"},
      {TUNED_ATTENTION, "rows:threads=64:splits=999", "no built-in kernel"},
      {TUNED_ATTENTION, "mma:rows=64", "no built-in kernel"},
      {TUNED_UP, "skinny:rows=4:columns=8:threads=512:chunks=8", "no built-in kernel"},
      {TUNED_UP, "specialised", "rows must be"},
      {TUNED_UP, "specialised:rows=4:columns=12:threads=64:chunks=1", "multiple of 8"},
      {TUNED_UP, "specialised:rows=4:columns=8:threads=32:chunks=2", "two warps"},
      {TUNED_UP, "specialised:rows=4:columns=8:threads=512:chunks=1", "nothing to do"},
      {TUNED_UP, "specialised:rows=64:columns=128:threads=64:chunks=1", "over 1,024 threads"},
      {TUNED_DOWN, "specialised:rows=4:columns=8:threads=64:chunks=1", "cover the depth"},
      {TUNED_PROJECT, "specialised:rows=4:columns=24:threads=64:chunks=1", "power of two"},
  };
  Model model;
  model_open(&model, 0, DTYPE_F16, DTYPE_F16, false, 1);
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const TunedStep steps[] = {step_with((StepSize){2, 2, 1}, TUNED_UP, shape_from("gemv:threads=64")),
                               step_with(ONE, cases[i].op, shape_from(cases[i].shape))};
    Error error;
    assert_false(cuda_use_shapes(model.runner, steps, 2, model.cache, &error));
    assert_contains(error.message, cases[i].reason);
    assert_string_equal(up_kernel(&model, 2, 2), "skinny mma");
  }
  model_close(&model);
}

// A GEMV leaves no statistics for the next norm, which then takes a launch of its own.
static void test_a_step_takes_the_shapes_for_its_length(void **state) {
  (void)state;
  Model model;
  model_open(&model, 0, DTYPE_F16, DTYPE_F16, false, 1);
  TunedStep step = step_with(ONE, TUNED_PROJECT, shape_from("gemv:threads=64"));
  step.min_tokens = 4, step.max_tokens = 6;
  Error error;
  assert_true(cuda_use_shapes(model.runner, &step, 1, NULL, &error));
  for (int length = 1; length <= 9; length++) {
    const BatchSequence sequence = {
        .position = length - 1, .rows = 1, .pages = (int32_t[]){0}, .sampling = {.repetition_penalty = 1}};
    const Batch batch = {.sequence_count = 1,
                         .row_count = 1,
                         .sequences = &sequence,
                         .tokens = (int32_t[]){7},
                         .output_count = 1,
                         .outputs = &(BatchOutput){.target = TARGET_SAMPLE}};
    const uint64_t before = model.runner->launches;
    assert_true(model.runner->submit(model.runner, &batch, &error) &&
                model.runner->collect(model.runner, &(TokenResult){0}, NULL, &error));
    assert_int_equal(model.runner->launches - before, 8 + (length >= 4 && length <= 6));
  }
  model_close(&model);
}

static void keep_notice(void *context, const char *message) {
  (void)context;
  snprintf(notices_seen, sizeof notices_seen, "%s", message);
}

static void assert_loads(Model *model, const char *setting, const char *version, const char *summary,
                         const char *notice) {
  char found[TUNING_SUMMARY_BYTES];
  Error error;
  notices_seen[0] = '\0';
  assert_true(cuda_use_shapes(model->runner, NULL, 0, NULL, &error));
  assert_true(model->runner->load_tuning(model->runner, setting, version, &(Notices){keep_notice, NULL},
                                         found, &error));
  assert_contains(found, summary);
  assert_contains(notices_seen, notice);
  assert_int_equal(!*notices_seen, !*notice);
}

static void test_saved_shapes_apply_to_their_steps_alone(void **state) {
  Model model;
  model_open(&model, 0, DTYPE_F16, DTYPE_F16, false, 1);
  const TuningKey key = cuda_tuning_key(model.runner, "1.0");
  const Path path = path_in(*state, "tuning-1.tsv");
  char summary[TUNING_SUMMARY_BYTES];
  Error error;
  assert_loads(&model, "auto", "1.0", "none", "");
  assert_false(model.runner->load_tuning(model.runner, path.text, "1.0", NULL, summary, &error));
  assert_contains(error.message, "cannot open");

  TunedStep step = step_with((StepSize){4, 4, 1}, TUNED_UP, shape_from("gemv:threads=64"));
  step.min_rows = 3;
  assert_true(tuning_save(path.text, false, &key, &step, &error));
  assert_loads(&model, "auto", "1.0", "for 1 of 1 tuned steps", "");
  for (int rows = 2; rows <= 5; rows++)
    assert_string_equal(up_kernel(&model, rows, rows), rows == 3 || rows == 4 ? "gemv" : "skinny mma");
  assert_string_equal(up_kernel(&model, 4, 1), "skinny mma");
  assert_loads(&model, "off", "1.0", "off", "");
  assert_string_equal(up_kernel(&model, 4, 4), "skinny mma");
  assert_loads(&model, "auto", "1.1", "another GPU, driver or version", "another GPU");
  assert_string_equal(up_kernel(&model, 4, 4), "skinny mma");

  // With a sound checksum, but impossible; and from a compiler that is not at hand.
  static const char *const unusable[][2] = {
      {"specialised:rows=4:columns=12:threads=64:chunks=1", "multiple of 8"},
      {"specialised:rows=4:columns=8:threads=64:chunks=1", "NVRTC 1.0"}};
  for (size_t i = 0; i < COUNT_OF(unusable); i++) {
    step = step_with(ONE, TUNED_UP, shape_from("gemv:threads=64"));
    step.shapes[TUNED_PROJECT] = shape_from(unusable[i][0]);
    step.compiler = 1000;
    assert_true(tuning_save(path.text, false, &key, &step, &error));
    assert_loads(&model, path.text, "1.0", "for 1 of 2 tuned steps", unusable[i][1]);
    assert_string_equal(up_kernel(&model, 1, 1), "skinny mma");
    assert_string_equal(up_kernel(&model, 4, 4), "gemv");
  }
  put_file(path.text, "junk", 4);
  assert_loads(&model, "auto", "1.0", "none", "no tuning file");
  model_close(&model);
}

int main(void) {
  Error error;
  if (cuda_device_count(&error) == 0 || !compiler_version(&error))
    return printf("SKIPPED: %s\n", error.message), 77;
  pool = pool_open(1, &error);
  backend = cuda_backend_open(&(CudaConfig){0}, pool, &error);
  must(backend, &error);
  const struct CMUnitTest tests[] = {
      TEST_IN_FOLDER(test_every_listed_shape_is_right),
      TEST_IN_FOLDER(test_one_wrong_value_fails_the_check),
      TEST_IN_FOLDER(test_impossible_shapes_are_refused),
      TEST_IN_FOLDER(test_a_step_takes_the_shapes_for_its_length),
      TEST_IN_FOLDER(test_saved_shapes_apply_to_their_steps_alone),
  };
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  backend->close(backend);
  pool_close(pool);
  return failures;
}
