// Runs each case in each type, fused and as primitives, on each target, and compares what it leaves behind.
#include "tools/lab/harness/harness.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "tools/lab/harness/oracle.h"

enum { NAME_BYTES = 128, GEMM_PARTS = PART_QKV | PART_PROJECT | PART_UP | PART_DOWN | PART_HEAD };

// Which stages of a plan are primitives.
typedef struct {
  const char *name;
  bool linear, attention;
} Form;

static const Form forms[] = {{"fused", false, false},
                             {"unfused", true, true},
                             {"flash-only", true, false},
                             {"linear-only", false, true}};

// One form of a case on one target. Its runner lasts through all the scripts, so stale state shows.
typedef struct {
  const OpTarget *target;
  char name[NAME_BYTES + 16];
  Plan plan;
  Runner *runner;
} FormRun;

typedef struct {
  const OpOptions *options;
  OpTally *tally;
  char name[NAME_BYTES];
  Oracle oracle;
  FormRun *runs;
  int run_count;
} Check;

static bool matches(const char *name, const char *filter) {
  for (const char *word = filter; word && *word; word += strspn(word, " ")) {
    const size_t length = strcspn(word, " ");
    if (!memmem(name, strlen(name), word, length)) return false;
    word += length;
  }
  return true;
}

static bool has_form(const Check *check, const OpCase *spec, const Form *form) {
  char name[NAME_BYTES + 16];
  (void)snprintf(name, sizeof name, "%s%s", check->name, form->name);
  if (!matches(name, check->options->filter) || (spec->heavy && form != forms)) return false;
  if (form->linear != form->attention)
    return spec->layers && (spec->parts & PART_SAMPLE) && spec->size == OP_SIZE_SMALL;
  return form->linear ? (spec->parts & (GEMM_PARTS | PART_ATTENTION)) != 0 : !spec->alone;
}

static bool load_inputs(const Oracle *oracle, Runner *runner, const Script *script, Error *error) {
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++) {
    const Region *region = &oracle->regions[buffer];
    if (region->count && !runner->write_buffer(runner, buffer, region->initial, region->count, error))
      return false;
  }
  const size_t elements = reference_page_elements(&oracle->plan.shape);
  for (int i = 0; oracle->initial_pages && i < oracle->plan.shape.layers * script->pages; i++)
    if (!runner->write_page(runner, i / script->pages, i % script->pages,
                            oracle->initial_pages + i * elements, error))
      return false;
  return true;
}

static bool run_steps(Runner *runner, const Script *script, int vocabulary, Error *error) {
  for (int submitted = 0, collected = 0; collected < script->step_count;) {
    if (submitted < script->step_count && submitted - collected < runner->depth) {
      const ScriptStep *step = &script->steps[submitted++];
      const size_t outputs = step->batch.output_count;
      memset(step->results, 0xFF, outputs * sizeof(TokenResult));  // NaN and -1
      memset(step->tops, 0xFF, outputs * MAX_TOP_TOKENS * sizeof(TopToken));
      if (step->batch.distributions)
        memset(step->batch.distributions, 0xFF, outputs * vocabulary * sizeof(float));
      if (!runner->submit(runner, &step->batch, error)) return false;
    } else {
      const ScriptStep *step = &script->steps[collected++];
      if (!runner->collect(runner, step->results, step->tops, error)) return false;
    }
  }
  return true;
}

// The first element that is off, or `count`. Only poison that the reference left alone may be NaN.
static size_t first_wrong(Verdict *verdict, const float *got, const double *wanted, const double *noise,
                          size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (isnan(wanted[i]) ? !isnan(got[i]) : !is_close(verdict, got[i], wanted[i], tolerance_of(noise[i])))
      return i;
  }
  return count;
}

// Of each `period` elements of a row, those from `first` to `specified` count.
static bool check_rows(Verdict *verdict, const Oracle *oracle, Buffer buffer, const float *got,
                       const Batch *batch) {
  static const char *const names[] = {"RESIDUAL", "NORMED",  "QUERY",  "ATTENDED",
                                      "HIDDEN",   "PRODUCT", "SCORES", "LOGITS"};
  const Region *region = &oracle->regions[buffer];
  const double *wanted = oracle->values.buffers[buffer], *noise = oracle->noise.buffers[buffer];
  const size_t width =
      region->writer
          ? stage_row_elements(&oracle->plan.shape, region->writer, buffer, oracle->values.config.context)
          : plan_row_elements(&oracle->plan, buffer, oracle->values.config.context);
  const size_t rows = region->writer && region->writer->on_outputs ? batch->output_count : batch->row_count;
  const size_t period = buffer == BUFFER_SCORES ? (size_t)oracle->values.config.context : width;
  for (size_t start = 0; start < region->count; start += period) {
    size_t specified = period < region->count - start ? period : region->count - start;
    size_t first = 0;
    if (start < rows * width && buffer == BUFFER_SCORES) {
      const int position = reference_place(batch, (int)(start / width)).position;
      first = region->writer ? stage_first_seen(region->writer, position) : 0;
      specified = position + 1;
    }
    if (start < rows * width && buffer == BUFFER_LOGITS) specified = oracle->plan.shape.vocabulary;
    const size_t at = start + first;
    const size_t i = at + first_wrong(verdict, got + at, wanted + at, noise + at, specified - first);
    if (i < start + specified) {
      return WRONG(verdict, "%s %srow %zu, column %zu is %.9g, not %.9g +- %.2g", names[buffer],
                   i < rows * width ? "" : "guard ", i / width, i % width, got[i], wanted[i],
                   tolerance_of(noise[i]));
    }
  }
  return true;
}

static bool check_buffers(Verdict *verdict, const Oracle *oracle, Runner *runner, const Batch *batch) {
  bool passed = true;
  for (Buffer buffer = 0; passed && buffer < BUFFER_COUNT; buffer++) {
    const size_t count = oracle->regions[buffer].count;
    if (count == 0) continue;
    float *got = must_allocate(count, sizeof *got);
    Error error;
    passed = runner->read_buffer(runner, buffer, got, count, &error)
                 ? check_rows(verdict, oracle, buffer, got, batch)
                 : WRONG(verdict, "%.200s", error.message);
    free(got);
  }
  return passed;
}

static bool check_pages(Verdict *verdict, const Oracle *oracle, Runner *runner, const Script *script) {
  const PlanShape *shape = &oracle->plan.shape;
  const size_t count = reference_page_elements(shape), size = shape->head_size;
  float *got = must_allocate(count, sizeof *got);
  bool passed = true;
  for (int at = 0; passed && oracle->initial_pages && at < shape->layers * script->pages; at++) {
    const int layer = at / script->pages, page = at % script->pages;
    const double *wanted = reference_page(&oracle->values, layer, page),
                 *noise = reference_page(&oracle->noise, layer, page);
    Error error;
    passed = runner->read_page(runner, layer, page, got, &error) || WRONG(verdict, "%.200s", error.message);
    const size_t i = passed ? first_wrong(verdict, got, wanted, noise, count) : count;
    if (i == count) continue;
    passed =
        WRONG(verdict, "layer %d, page %d, %s head %zu, token %zu, element %zu is %.9g, not %.9g +- %.2g",
              layer, page, i < count / 2 ? "key" : "value", i / size / PAGE_TOKENS % shape->kv_heads,
              i / size % PAGE_TOKENS, i % size, got[i], wanted[i], tolerance_of(noise[i]));
  }
  free(got);
  return passed;
}

// The reference has already run a script of one step. A longer one depends on the tokens that the back end
// sampled. A plan that samples is judged by results and pages alone, so that it may skip rows which no output
// needs.
static bool run_form(Verdict *verdict, const Oracle *shared, const FormRun *run, const Script *script) {
  Oracle oracle = *shared;
  for (Buffer buffer = 0; buffer < BUFFER_COUNT; buffer++)
    if (plan_row_elements(&run->plan, buffer, 1) == 0) oracle.regions[buffer].count = 0;
  for (size_t i = 0; i < run->plan.count; i++) {
    const StageKind kind = run->plan.stages[i].kind;
    const bool spends_sums = kind == STAGE_NORM_ADD || (kind == STAGE_APPEND && oracle.spec->int8_cache);
    if (spends_sums) oracle.regions[BUFFER_GEMM].count = 0;
  }
  Error error;
  if (!load_inputs(&oracle, run->runner, script, &error) ||
      !run_steps(run->runner, script, oracle.plan.shape.vocabulary, &error))
    return WRONG(verdict, "%.200s", error.message);
  if (script->step_count > 1) oracle_rewind(&oracle, script);
  const bool samples = oracle.spec->parts & PART_SAMPLE;
  for (int i = 0; i < script->step_count; i++) {
    if (script->step_count > 1) oracle_run(&oracle, &script->steps[i].batch);
    if (samples && !check_token_results(verdict, &oracle, &script->steps[i])) {
      const Verdict cause = *verdict;
      return WRONG(verdict, "step %d, %.220s", i, cause.message);
    }
  }
  return check_pages(verdict, &oracle, run->runner, script) &&
         (samples || check_buffers(verdict, &oracle, run->runner, &script->steps[0].batch));
}

static void report(const Check *check, const FormRun *run, const Script *script, const char *message) {
  FILE *log = check->options->log;
  check->tally->failures++;
  if (!log) return;
  (void)fprintf(log, "FAILED %s [%.*s] on %s\n  %s\n", run->name, script ? script->text_length : 0,
                script ? script->text : "", run->target->label, message);
  for (size_t i = 0; script && i < run->plan.count && i < 8; i++) {
    const Batch *batch = &script->steps[0].batch;
    const Stage *stage = &run->plan.stages[i];
    const int rows = stage->on_outputs ? max_int(batch->output_count, 1) : batch->row_count;
    (void)fprintf(log, "    %s: %s\n", stage_name(stage),
                  run->runner->kernel_name(run->runner, i, rows, batch->sequence_count));
  }
  (void)fflush(log);
}

static void run_script(Check *check, const Script *script) {
  oracle_prepare(&check->oracle, script);
  if (script->step_count == 1) {
    oracle_rewind(&check->oracle, script);
    oracle_run(&check->oracle, &script->steps[0].batch);
  }
  for (const FormRun *run = check->runs; run < check->runs + check->run_count; run++) {
    if (!run->runner) continue;
    if (check->options->verbose && check->options->log) {
      (void)fprintf(check->options->log, "%s [%.*s] on %s\n", run->name, script->text_length, script->text,
                    run->target->label);
      (void)fflush(check->options->log);
    }
    Verdict verdict = {0};
    if (!run_form(&verdict, &check->oracle, run, script)) report(check, run, script, verdict.message);
    check->tally->batches += script->step_count;
    check->tally->worst = fmax(check->tally->worst, verdict.worst);
  }
  oracle_release(&check->oracle);
}

// `loaded` is NULL if loading failed with `error`.
static void open_forms(Check *check, const OpTarget *target, const Plan *loaded, Error *error) {
  const OpCase *spec = check->oracle.spec;
  Backend *backend = target->backend;
  RunnerConfig config = check->oracle.values.config;
  config.gemm = target->gemm;
  config.graphs = target->graphs;
  config.overlap = target->overlap;
  const bool fuses = backend->fuses_attention(backend, check->oracle.plan.shape.head_size);
  for (const Form *form = forms; form < forms + COUNT_OF(forms); form++) {
    if (!has_form(check, spec, form)) continue;
    FormRun *run = &check->runs[check->run_count++];
    run->target = target;
    (void)snprintf(run->name, sizeof run->name, "%s%s", check->name, form->name);
    if (loaded) {
      fixture_expand(&run->plan, spec, loaded, form->linear, form->attention || !fuses);
      run->runner = backend->open_runner(backend, &run->plan, &config, error);
    }
    if (!run->runner) report(check, run, NULL, error->message);
  }
}

static bool has_gemm(const OpCase *spec) {
  return spec->alone ? spec->alone == STAGE_MATMUL : (spec->parts & GEMM_PARTS) != 0;
}

static void open_targets(Check *check, const Fixture *fixture, const OpTarget *targets, int count) {
  check->runs = must_allocate(count, COUNT_OF(forms) * sizeof(FormRun));
  for (int first = 0, next = 0; first < count; first = next) {
    Plan loaded;
    Error error;
    const bool is_loaded = fixture_upload(&loaded, fixture, targets[first].backend, &error);
    for (; next < count && targets[next].backend == targets[first].backend; next++) {
      const bool same =
          targets[next].graphs == targets[first].graphs && targets[next].overlap == targets[first].overlap;
      if (next == first || !same || has_gemm(fixture->spec))
        open_forms(check, &targets[next], is_loaded ? &loaded : NULL, &error);
    }
    plan_free(&loaded);
  }
}

// Room for every script of the case, and for a few guard rows.
static RunnerConfig config_for(const OpCase *spec, DType dtype) {
  RunnerConfig config = {.dtype = dtype, .kv_type = spec->int8_cache ? DTYPE_I8 : dtype};
  const char *text = spec->scripts;
  for (Script *script = NULL; (script = script_next(&text, spec)); script_free(script)) {
    config.max_rows = max_int(config.max_rows, script->max_rows + 3);
    config.max_sequences = max_int(config.max_sequences, script->sequence_count + 1);
    config.context = max_int(config.context, script->context);
    config.pages = max_int(config.pages, script->pages);
  }
  return config;
}

static void check_case(Check *check, const OpCase *spec, DType dtype, DType weight_type,
                       const OpTarget *targets, int count) {
  (void)snprintf(check->name, sizeof check->name, "%s:w%d:m%d:h%d-%dx%d:v%d/%s%s%s/", spec->name, spec->width,
                 spec->hidden, spec->heads, spec->kv_heads, spec->head_size, spec->vocabulary,
                 dtype_name(dtype), weight_type == dtype ? "" : "+",
                 weight_type == dtype ? "" : dtype_name(weight_type));
  bool wanted = false;
  for (size_t i = 0; i < COUNT_OF(forms); i++) wanted |= has_form(check, spec, &forms[i]);
  if (!wanted) return;
  const RunnerConfig config = config_for(spec, dtype);
  Fixture fixture;
  fixture_open(&fixture, spec, weight_type, config.context);
  Oracle *oracle = &check->oracle;
  *oracle = (Oracle){.spec = spec, .is_gpu = targets[0].backend->is_gpu};
  fixture_expand(&oracle->plan, spec, &fixture.plan, true, true);
  Error error;
  must(reference_open(&oracle->values, &oracle->plan, &config, check->options->pool, &error), &error);
  must(reference_open(&oracle->noise, &oracle->plan, &config, check->options->pool, &error), &error);
  open_targets(check, &fixture, targets, count);
  const char *text = spec->scripts;
  for (Script *script = NULL; (script = script_next(&text, spec)); script_free(script))
    run_script(check, script);

  for (FormRun *run = check->runs; run < check->runs + check->run_count; run++) {
    if (run->runner) run->runner->close(run->runner);
    plan_free(&run->plan);
  }
  free(check->runs);
  reference_close(&oracle->values);
  reference_close(&oracle->noise);
  plan_free(&oracle->plan);
  fixture_close(&fixture);
}

OpTally op_check(const OpTarget *targets, int target_count, const OpOptions *options) {
  OpTally tally = {0};
  for (const OpCase *spec = op_cases; spec < op_cases + op_case_count; spec++) {
    if (spec->size > options->size) continue;
    const bool logits_only = (spec->parts & PART_SAMPLE) && !(spec->parts & PART_HEAD);
    const bool has_matrix = !logits_only && (has_gemm(spec) || (spec->parts & PART_EMBED));
    const bool has_layer_matrix = has_gemm(spec) && (spec->parts & GEMM_PARTS & ~PART_HEAD);
    for (DType dtype = spec->heavy ? DTYPE_F16 : DTYPE_F32; dtype <= (logits_only ? DTYPE_F32 : DTYPE_BF16);
         dtype++) {
      const DType weight_types[] = {dtype, DTYPE_I8, DTYPE_I4};
      for (int i = 0; i <= has_matrix + has_layer_matrix; i++) {
        Check check = {.options = options, .tally = &tally};
        check_case(&check, spec, dtype, weight_types[i], targets, target_count);
      }
    }
  }
  return tally;
}
