// The streaming GEMM gives a row the same bits whatever the number of rows, and with wgmma as with mma.sync.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "engine/base/memory.h"
#include "kernels/cuda/cuda_backend.h"
#include "tools/lab/harness/cases.h"

enum { WIDTH = 512, MAX_ROWS = 64 };

// Both GEMMs are deep enough to split k, when quantized too.
static const OpCase MLP = {.parts = PART_UP | PART_DOWN,
                           .width = WIDTH,
                           .hidden = 384,
                           .activation = ACTIVATION_SILU,
                           .traits = TRAIT_RMS | TRAIT_GATED};
static const char *const BATCHES = "64; 1; 8; 9; 17; 25; 33";

static float residual[MAX_ROWS * WIDTH];

// The first batch of all fills `expected`, and every later one must give the rows that it has.
static void run_batches(float *expected, bool *filled, Backend *backend, DType weight_type) {
  const RunnerConfig config = {.dtype = DTYPE_BF16,
                               .kv_type = DTYPE_BF16,
                               .max_rows = MAX_ROWS,
                               .max_sequences = 1,
                               .context = MAX_ROWS,
                               .pages = 3};
  Fixture fixture;
  Plan plan;
  Error error;
  fixture_open(&fixture, &MLP, weight_type, MAX_ROWS);
  must(fixture_upload(&plan, &fixture, backend, &error), &error);
  Runner *runner = backend->open_runner(backend, &plan, &config, &error);
  must(runner, &error);
  const char *text = BATCHES;
  for (Script *script = NULL; (script = script_next(&text, &MLP)); script_free(script)) {
    const ScriptStep *step = &script->steps[0];
    const size_t count = (size_t)step->batch.row_count * WIDTH;
    static float got[MAX_ROWS * WIDTH];
    assert_non_null(strstr(runner->kernel_name(runner, 0, step->batch.row_count, 1), "streaming"));
    must(runner->write_buffer(runner, BUFFER_RESIDUAL, residual, count, &error) &&
             runner->submit(runner, &step->batch, &error) &&
             runner->collect(runner, step->results, step->tops, &error) &&
             runner->read_buffer(runner, BUFFER_RESIDUAL, *filled ? got : expected, count, &error),
         &error);
    if (*filled) assert_memory_equal(got, expected, count * sizeof(float));
    *filled = true;
  }
  runner->close(runner);
  plan_free(&plan);
  fixture_close(&fixture);
}

static void test_rows_keep_their_bits(void **state) {
  (void)state;
  static const DType weight_types[] = {DTYPE_BF16, DTYPE_I8, DTYPE_I4};
  static const int capabilities[] = {0, 89};
  static float expected[MAX_ROWS * WIDTH];
  uint64_t random = 0;
  for (size_t i = 0; i < COUNT_OF(residual); i++) residual[i] = random_unit(&random);
  Error error;
  Pool *pool = pool_open(1, &error);
  must(pool, &error);
  for (size_t type = 0; type < COUNT_OF(weight_types); type++) {
    bool filled = false;
    for (size_t i = 0; i < COUNT_OF(capabilities); i++) {
      const CudaConfig config = {.max_capability = capabilities[i], .always_streams = true};
      Backend *backend = cuda_backend_open(&config, pool, &error);
      must(backend, &error);
      run_batches(expected, &filled, backend, weight_types[type]);
      backend->close(backend);
    }
    assert_memory_not_equal(expected, residual, sizeof residual);
  }
  pool_close(pool);
}

int main(void) {
  Error error;
  if (cuda_device_count(&error) == 0) return printf("SKIPPED: %s\n", error.message), 77;
  const struct CMUnitTest tests[] = {cmocka_unit_test(test_rows_keep_their_bits)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
