// Times single stages in f16. A step runs a short forward pass, which leaves random data in every buffer and
// page, and then one stage over and over; the time of a step that runs the stage only once is subtracted.
// Arguments: kind=fused|plain|attention rows=N json=1 (JSON Lines) device=cuda|cpu size=large|small
// gemm=auto|tensor-core|tiled|cublas capability=0|89|75 graphs=off overlap=off
#include <stdlib.h>
#include <time.h>

#include "engine/base/memory.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/ops/arguments.h"
#include "tools/lab/harness/cases.h"

enum { WARM_UP_STEPS = 2, TIMED_STEPS = 5, MIN_REPEATS = 3, MAX_REPEATS = 400 };
enum { VOCABULARY = 1024, HEADS = 12, HEAD_SIZE = 64, CHECKED_VALUES = 64 };
enum { QKV = 1, ATTENTION, PROJECT, UP, DOWN };  // places in a fixture's plan

static const double STEP_FLOPS = 2.5e12;  // about 5 ms on an H100

typedef struct {
  int sequences, length;
} Rows;

typedef struct {
  char **arguments;
  Backend *backend;
  RunnerConfig config;
  int shrink;  // divides lengths and widths, for size=small
  bool json;
  int printed;
} Timer;

typedef struct {
  double seconds, spread;  // of one repeat: the median, and half the range
  int repeats;
  char kernel[32];
} Timing;

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int compare_seconds(const void *left, const void *right) {
  const double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static int row_count(Rows rows) { return rows.sequences * rows.length; }

// Zeros and NaNs multiply faster than data does.
static void check_output(Runner *runner, Buffer buffer) {
  float values[CHECKED_VALUES], size = 0;
  Error error;
  must(runner->read_buffer(runner, buffer, values, CHECKED_VALUES, &error), &error);
  for (int i = 0; i < CHECKED_VALUES; i++) size += fabsf(values[i]);
  must(isfinite(size) && size > 0, &(Error){.message = "a timed stage wrote zeros or NaN"});
}

// Fills `seconds`, sorted, with the times of steps over whole sequences of random tokens.
static void run_steps(double *seconds, Runner *runner, Rows rows, int pages_each) {
  BatchSequence *sequences = must_allocate(rows.sequences, sizeof *sequences);
  int32_t *pages = must_allocate((size_t)rows.sequences * pages_each, sizeof *pages);
  int32_t *tokens = must_allocate(row_count(rows), sizeof *tokens);
  uint64_t random = 1;
  for (int i = 0; i < row_count(rows); i++) tokens[i] = random_below(&random, VOCABULARY);
  for (int i = 0; i < rows.sequences * pages_each; i++) pages[i] = i;
  for (int i = 0; i < rows.sequences; i++)
    sequences[i] = (BatchSequence){.slot = i, .rows = rows.length, .pages = pages + (size_t)i * pages_each};
  const Batch batch = {.sequence_count = rows.sequences,
                       .row_count = row_count(rows),
                       .sequences = sequences,
                       .tokens = tokens};
  for (int step = -WARM_UP_STEPS; step < TIMED_STEPS; step++) {
    Error error;
    const double start = seconds_now();
    must(runner->submit(runner, &batch, &error) && runner->collect(runner, NULL, NULL, &error), &error);
    if (step >= 0) seconds[step] = seconds_now() - start;
  }
  qsort(seconds, TIMED_STEPS, sizeof *seconds, compare_seconds);
  free(tokens);
  free(pages);
  free(sequences);
}

// A step of `pass` and then `repeats` times the `count` stages of `body`.
static Timing time_step(const Timer *timer, const Plan *pass, Rows rows, const Stage *body, int count,
                        int repeats) {
  Plan plan = {.shape = pass->shape};
  for (size_t i = 0; i < pass->count; i++) plan_append(&plan, pass->stages[i]);
  for (int i = 0; i < repeats * count; i++) plan_append(&plan, body[i % count]);
  must(!plan.out_of_memory, &(Error){.message = "out of memory"});
  const int pages_each = ceil_div(rows.length, PAGE_TOKENS);
  RunnerConfig config = timer->config;
  config.max_rows = row_count(rows);
  config.max_sequences = rows.sequences;
  config.context = pages_each * PAGE_TOKENS;
  config.pages = pages_each * rows.sequences;
  Error error;
  Runner *runner = timer->backend->open_runner(timer->backend, &plan, &config, &error);
  if (!runner) {
    (void)fprintf(stderr, "time_ops: %s\n", error.message);
    exit(EXIT_FAILURE);
  }

  double seconds[TIMED_STEPS];
  run_steps(seconds, runner, rows, pages_each);
  check_output(runner, body->output);
  Timing timing = {.seconds = seconds[TIMED_STEPS / 2],
                   .spread = (seconds[TIMED_STEPS - 1] - seconds[0]) / 2};
  (void)snprintf(timing.kernel, sizeof timing.kernel, "%s",
                 runner->kernel_name(runner, pass->count, row_count(rows), rows.sequences));
  runner->close(runner);
  plan_free(&plan);
  return timing;
}

// Causal attention counts half the square.
static double stage_flops(const Stage *stage, const PlanShape *shape, Rows rows) {
  const double products = stage->kind == STAGE_ATTENTION
                              ? (double)rows.length * shape->heads * shape->head_size
                              : (double)stage->weight.rows * stage->weight.columns;
  return 2 * products * row_count(rows);
}

static Timing time_body(const Timer *timer, const Plan *pass, Rows rows, const Stage *body, int count) {
  const double wanted = timer->backend->is_gpu ? STEP_FLOPS / stage_flops(body, &pass->shape, rows) : 0;
  const int repeats = (int)fmin(fmax(wanted, MIN_REPEATS), MAX_REPEATS);
  const Timing once = time_step(timer, pass, rows, body, count, 1);
  Timing timing = time_step(timer, pass, rows, body, count, 1 + repeats);
  timing.seconds = (timing.seconds - once.seconds) / repeats;
  timing.spread /= repeats;
  timing.repeats = repeats;
  return timing;
}

static void report(Timer *timer, const char *kind, const char *name, const Stage *stage,
                   const PlanShape *shape, Rows rows, Timing timing) {
  static const char *const keys[2][3] = {{"rows", "columns", "depth"}, {"batch", "length", "head_size"}};
  const int sizes[2][3] = {{row_count(rows), stage->weight.rows, stage->weight.columns},
                           {rows.sequences, rows.length, shape->head_size}};
  const int form = stage->kind == STAGE_ATTENTION, *size = sizes[form];
  if (timer->json) {
    printf("{\"kind\": \"%s\", \"name\": \"%s\", ", kind, name);
    for (int i = 0; i < 3; i++) printf("\"%s\": %d, ", keys[form][i], size[i]);
    if (form) printf("\"heads\": %d, ", shape->heads);
    printf("\"us\": %.3f, \"spread_us\": %.3f, \"repeats\": %d, \"kernel\": \"%s\"}\n", 1e6 * timing.seconds,
           1e6 * timing.spread, timing.repeats, timing.kernel);
  } else {
    if (timer->printed++ == 0)
      printf("%s\n%41s %9s %7s %8s  kernel\n", timer->backend->name, "shape", "us", "+-", "TFLOP/s");
    printf("%-10s %-8s %5d x %5d x %5d %9.2f %7.2f %8.1f  %s\n", kind, name, size[0], size[1], size[2],
           1e6 * timing.seconds, 1e6 * timing.spread, stage_flops(stage, shape, rows) / timing.seconds / 1e12,
           timing.kernel);
  }
  (void)fflush(stdout);
}

static bool selected(const Timer *timer, const char *kind, Rows rows) {
  const long wanted = strtol(op_argument(timer->arguments, "rows", "0"), NULL, 10);
  return op_selected(timer->arguments, "kind", kind) && (wanted == 0 || wanted == row_count(rows));
}

// EMBED and one block with random weights, as far as the part `last`.
static Plan load_pass(const Timer *timer, unsigned last, int width, int heads, int head_size, int context) {
  const OpCase spec = {.parts = 2 * last - 1,
                       .layers = 1,
                       .width = width,
                       .hidden = 4 * width,
                       .heads = heads,
                       .kv_heads = heads,
                       .head_size = head_size,
                       .vocabulary = VOCABULARY,
                       .activation = ACTIVATION_GELU_TANH};
  Fixture fixture;
  Plan pass;
  Error error;
  fixture_open(&fixture, &spec, DTYPE_F16, context);
  must(fixture_upload(&pass, &fixture, timer->backend, &error), &error);
  fixture_close(&fixture);
  return pass;
}

// A stage that adds to the residual also prepares the next norm, but only if one follows. So it is timed in
// turns with that norm's stage, whose own time is then subtracted.
static void time_fused(Timer *timer, const Plan *block, Rows rows) {
  static const struct {
    const char *add_name, *norm_name;
    int add, norm;
  } pairs[] = {{"down", "qkv", DOWN, QKV}, {"project", "up", PROJECT, UP}};
  for (size_t i = 0; i < COUNT_OF(pairs); i++) {
    const Stage body[] = {block->stages[pairs[i].add], block->stages[pairs[i].norm]};
    const Timing normed = time_body(timer, block, rows, &body[1], 1);
    report(timer, "fused", pairs[i].norm_name, &body[1], &block->shape, rows, normed);
    Timing added = time_body(timer, block, rows, body, 2);
    added.seconds -= normed.seconds;
    added.spread += normed.spread;
    report(timer, "fused", pairs[i].add_name, &body[0], &block->shape, rows, added);
  }
}

// The product and bias of `from` with a 16-bit result and nothing else, which is what cuBLASLt does.
static void time_plain(Timer *timer, const char *name, const Plan *pass, const Stage *from, Rows rows) {
  const Stage stage = {.kind = STAGE_LINEAR,
                       .input = BUFFER_ATTENDED,
                       .output = BUFFER_HIDDEN,
                       .weight = from->weight,
                       .bias = from->bias};
  report(timer, "plain", name, &stage, &pass->shape, rows, time_body(timer, pass, rows, &stage, 1));
}

static void time_products(Timer *timer) {
  const int heads = ceil_div(HEADS, timer->shrink), width = heads * HEAD_SIZE, length = 1024 / timer->shrink;
  const Rows batches[] = {{64, 1}, {1, length}, {32 / timer->shrink, length}};
  Plan block = load_pass(timer, PART_DOWN, width, heads, HEAD_SIZE, length);
  Plan deep = load_pass(timer, PART_PROJECT, width, 4 * heads, HEAD_SIZE, length);  // attends at DOWN's depth
  for (size_t i = 0; i < COUNT_OF(batches); i++)
    if (selected(timer, "fused", batches[i])) time_fused(timer, &block, batches[i]);
  for (size_t i = 0; i < COUNT_OF(batches); i++) {
    if (!selected(timer, "plain", batches[i])) continue;
    time_plain(timer, "qkv", &block, &block.stages[QKV], batches[i]);
    time_plain(timer, "project", &block, &block.stages[PROJECT], batches[i]);
    time_plain(timer, "up", &block, &block.stages[UP], batches[i]);
    time_plain(timer, "down", &deep, &deep.stages[PROJECT], batches[i]);
  }
  plan_free(&block);
  plan_free(&deep);
}

static void time_attention(Timer *timer) {
  static const struct {
    int batch, length, head_size;
  } shapes[] = {{1, 1024, 64},  {32, 1024, 64}, {4, 4096, 64}, {4, 4096, 128},
                {1, 32768, 64}, {4, 4096, 32},  {4, 4096, 96}};
  const int width = 64, heads = ceil_div(HEADS, timer->shrink);
  for (size_t i = 0; i < COUNT_OF(shapes); i++) {
    const Rows rows = {shapes[i].batch, shapes[i].length / timer->shrink};
    if (!selected(timer, "attention", rows)) continue;
    Plan pass = load_pass(timer, PART_ATTENTION, width, heads, shapes[i].head_size, rows.length);
    const Stage *stage = &pass.stages[ATTENTION];
    report(timer, "attention", "causal", stage, &pass.shape, rows, time_body(timer, &pass, rows, stage, 1));
    plan_free(&pass);
  }
}

static Backend *open_backend(char **arguments, Pool *pool, Error *error) {
  if (!op_selected(arguments, "device", "cuda")) return cpu_backend_open(pool, CPU_ISA_BEST, error);
  const long capability = strtol(op_argument(arguments, "capability", "0"), NULL, 10);
  return cuda_backend_open(&(CudaConfig){.max_capability = (int)capability}, pool, error);
}

int main(int argc, char **argv) {
  (void)argc;
  static const char *const gemms[] = {"auto", "tensor-core", "tiled", "cublas"};
  Timer timer = {.arguments = argv,
                 .config = {.dtype = DTYPE_F16,
                            .graphs = op_selected(argv, "graphs", "on"),
                            .overlap = op_selected(argv, "overlap", "on")},
                 .shrink = op_selected(argv, "size", "large") ? 1 : 16,
                 .json = op_argument(argv, "json", NULL) != NULL};
  while (timer.config.gemm <= GEMM_CUBLAS && !op_selected(argv, "gemm", gemms[timer.config.gemm]))
    timer.config.gemm++;
  Error error = {.message = "gemm is one of auto, tensor-core, tiled and cublas"};
  Pool *pool = timer.config.gemm <= GEMM_CUBLAS ? pool_open(0, &error) : NULL;
  timer.backend = pool ? open_backend(argv, pool, &error) : NULL;
  if (!timer.backend) {
    (void)fprintf(stderr, "time_ops: %s\n", error.message);
    pool_close(pool);
    return EXIT_FAILURE;
  }
  if (op_selected(argv, "kind", "fused") || op_selected(argv, "kind", "plain")) time_products(&timer);
  time_attention(&timer);
  timer.backend->close(timer.backend);
  pool_close(pool);
  return EXIT_SUCCESS;
}
