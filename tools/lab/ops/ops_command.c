// `mini-infer ops`: checks each kernel against the reference, times it, and compares it with its rivals.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/lab/ops/int8.h"
#include "tools/lab/ops/ops_command.h"
#include "tools/lab/ops/probe.h"

enum { DEFAULT_GROUP = 32 };

typedef struct {
  const Arguments *arguments;
  TextBuffer checkpoint;  // its path
  Lab lab;
  DType dtype;
  Roofline roofline;
  OpResults results;
  Presentation int8;  // its JSON is the items of a list
  int status;
} OpsRun;

static Progress progress;

// A failure costs none of the other results, so the program goes on and ends with `status`.
static void complain(OpsRun *run, const Trial *trial, const char *variant, const char *message, int status) {
  TextBuffer title = {0};
  add_trial_title(&title, trial);
  progress_clear(&progress);
  note("error: %s%s%s: %s", title.bytes, *variant ? ", " : "", variant, message);
  buffer_free(&title);
  run->status = max_int(run->status, status);
}

static double largest_difference(const Measurement *a, const Measurement *b) {
  float largest = 0;
  for (size_t i = 0; i < a->output_count; i++) largest = fmaxf(largest, fabsf(a->output[i] - b->output[i]));
  return largest;
}

static void run_variant(OpsRun *run, OpResult *result) {
  const Trial *trial = &result->trial;
  Error *error = &result->error;
  if (!op_measure(&result->measured, &run->lab, trial, error)) return;
  *error = (Error){0};
  const DType type = result->measured.dtype;
  if (!result->measured.timing.calls) return;
  if (!roofline_measure(&run->roofline, &run->lab, type, trial->int8, error)) fail("%s", error->message);
  *error = (Error){0};
  result->roof_bytes_per_second = run->roofline.bytes_per_second;
  result->roof_flops_per_second = run->roofline.flops_per_second[type][trial->int8];
}

// The standard runs first, so that no more than two outputs are held at once.
static void run_variants(OpsRun *run, OpResult *results, int count) {
  const Op *op = results->trial.op;
  const OpResult *standard = NULL;
  int first = 0;
  for (int i = 0; i < count; i++)
    if (results[i].trial.variant == op->standard) first = i;
  for (int turn = 0; turn < count; turn++) {
    OpResult *result = &results[(first + turn) % count];
    run_variant(run, result);
    if (standard && result->measured.output) {
      result->compared_with = op->variants[standard->trial.variant];
      result->difference = largest_difference(&result->measured, &standard->measured);
      free(result->measured.output);
    } else if (result->measured.output) {
      standard = result;
    }
  }
  if (standard) free(standard->measured.output);
}

// A variant that this device lacks, or has no room for, is no failure while another one ran.
static bool judge_variants(OpsRun *run, OpResult *results, int count) {
  const char *const *names = results->trial.op->variants;
  const OpResult *baseline = NULL;
  bool any_ran = false;
  for (int i = 0; i < count; i++) any_ran |= results[i].error.kind == ERROR_NONE;
  for (OpResult *result = results; result < results + count; result++) {
    const ErrorKind kind = result->error.kind;
    const char *name = names[result->trial.variant];
    if (kind == ERROR_USAGE) {
      complain(run, &result->trial, "", result->error.message, EXIT_USAGE);
      break;
    }
    if (kind != ERROR_NONE && (!any_ran || (kind != ERROR_UNSUPPORTED && kind != ERROR_MEMORY)))
      complain(run, &result->trial, name, result->error.message, EXIT_FAILURE);
    if (*result->measured.wrong) complain(run, &result->trial, name, result->measured.wrong, EXIT_FAILURE);
    if (!result->measured.timing.calls) continue;
    if (!baseline) baseline = result;
    result->baseline = names[baseline->trial.variant];
    result->speedup = baseline->measured.timing.median / result->measured.timing.median;
  }
  return any_ran;
}

static void compare(OpsRun *run, const Comparison *comparison) {
  const Op *op = comparison->trial.op;
  const bool leaves_out_gpus = !run->lab.backend->is_gpu && !argument(run->arguments, "variants");
  const unsigned variants = comparison->variants & ~(leaves_out_gpus ? op->gpu_only : 0);
  OpResult *results = run->results.items + run->results.count;
  int count = 0;
  for (int variant = 0; op->variants[variant]; variant++) {
    if (!(variants >> variant & 1)) continue;
    results[count] = (OpResult){.trial = comparison->trial};
    results[count].trial.variant = variant;
    results[count++].trial.dtype = run->dtype;
  }
  run_variants(run, results, count);
  if (judge_variants(run, results, count)) run->results.count += count;
}

static bool show_matrix(const char *name) {
  progress_show(&progress, -1, "int8 of %s", name);
  return !interrupted();
}

// The library finds a checkpoint, downloads it if need be, and refuses a damaged one before anything runs.
static TextBuffer locate_checkpoint(const Arguments *arguments) {
  const char *name = argument(arguments, "checkpoint");
  TextBuffer path = {0};
  if (!name) return path;
  minf_options *options = options_from(arguments);
  set_option(options, "device", "cpu");
  set_option(options, "dtype", "auto");
  minf_model *model = open_model(name, options, true);
  json_object *description = describe_model(model);
  buffer_put(&path, *field(description, "path") ? field(description, "path") : name);
  json_object_put(description);
  minf_model_close(model);
  minf_options_free(options);
  return path;
}

static bool survey_checkpoint(Int8Survey *survey, const OpsRun *run, Error *error) {
  const char *filter = argument_or(run->arguments, "tensor", "");
  return int8_survey_model(survey, run->checkpoint.bytes, filter, error) &&
         (survey->count > 0 ||
          FAIL(error, ERROR_USAGE, "no matrix has '%s' in its name; without --tensor, --json lists them",
               filter));
}

static void compare_int8(OpsRun *run, const Trial *trial) {
  const char *checkpoint = argument(run->arguments, "checkpoint");
  const int rows = trial->sizes[0], columns = trial->sizes[1];
  Int8Survey survey = {argument_integer(run->arguments, "group", DEFAULT_GROUP), run->lab.pool,
                       .goes_on = show_matrix};
  TextBuffer source = {0};
  buffer_format(&source, "random %dx%d", rows, columns);
  const char *name = checkpoint ? checkpoint : source.bytes;
  Error error;
  const bool surveyed = checkpoint ? survey_checkpoint(&survey, run, &error)
                                   : values_fit((double)rows * columns, &error) &&
                                         int8_survey_random(&survey, rows, columns, &error);
  if (surveyed) {
    buffer_put(&run->int8.text, run->results.count || run->int8.text.length ? "\n" : "");
    add_int8_table(&run->int8.text, &survey, name);
    emit_int8(&run->int8.json, &survey, name);
  } else if (error.kind != ERROR_CANCELLED) {
    progress_clear(&progress);
    note("error: int8 of %s: %s", name, error.message);
    run->status = max_int(run->status, error.kind == ERROR_USAGE ? EXIT_USAGE : EXIT_FAILURE);
  }
  free(survey.matrices);
  buffer_free(&source);
}

static void show_notice(void *context, const char *message) {
  (void)context;
  note("%s", message);
}

static void open_device(OpsRun *run, bool runs_kernels) {
  const char *device = argument_or(run->arguments, "device", runs_kernels ? "auto" : "cpu");
  const int threads = argument_integer(run->arguments, "threads", 0);
  Error error;
  if (!lab_open(&run->lab, device, threads, &(Notices){show_notice, NULL}, &error)) fail("%s", error.message);
  run->dtype = run->lab.backend->is_gpu ? DTYPE_F16 : DTYPE_F32;
  type_parse(&run->dtype, argument_or(run->arguments, "dtype", "auto"));
}

static void add_heading(TextBuffer *out, const OpsRun *run, const TimingOptions *timing) {
  buffer_format(out, "%s; ", run->lab.backend->name);
  if (run->roofline.bytes_per_second == 0) {
    buffer_put(out, "checked, and not timed\n");
    return;
  }
  buffer_format(out, "median of %d with %s caches; roofline %s GB/s", timing->samples,
                timing->cold ? "cold" : "warm", figure_rate(run->roofline.bytes_per_second / 1e9).text);
  for (int i = 0; i < 2 * DTYPE_I8; i++) {
    const double peak = run->roofline.flops_per_second[i / 2][i % 2];
    if (peak > 0)
      buffer_format(out, ", %.3g TFLOP/s in %s%s", peak / 1e12, dtype_name(i / 2), i % 2 ? "+int8" : "");
  }
  buffer_put(out, "\n");
}

static void print_results(const OpsRun *run, const Trial *trial) {
  Presentation out = {0};
  json_begin(&out.json, NULL, '{');
  json_put_string(&out.json, "version", minf_version());
  json_put_string(&out.json, "device", run->lab.device);
  json_put_string(&out.json, "device_name", run->lab.backend->name);
  json_put_string(&out.json, "cache", trial->timing.cold ? "cold" : "warm");
  json_put_integer(&out.json, "repeats", trial->timing.samples);
  json_put_bool(&out.json, "overlap", trial->overlap);
  emit_results(&out.json, &run->results);
  json_begin(&out.json, "int8", '[');
  buffer_add(&out.json, run->int8.json.bytes, run->int8.json.length);
  json_end(&out.json, ']');
  if (run->results.count) {
    add_heading(&out.text, run, &trial->timing);
    add_results_table(&out.text, &run->results);
  }
  buffer_add(&out.text, run->int8.text.bytes, run->int8.text.length);
  present_finish(&out, run->arguments);
}

static int command_ops(const Arguments *arguments) {
  const Comparisons asked = read_comparisons(arguments);
  OpsRun run = {.arguments = arguments, .checkpoint = locate_checkpoint(arguments)};
  open_device(&run, asked.timed_count > 0);
  run.results.items = new_items(asked.count, MAX_VARIANTS * sizeof(OpResult));
  for (size_t i = 0; i < asked.count && !interrupted(); i++) {
    const Comparison *comparison = &asked.items[i];
    progress_show(&progress, (double)i / (double)asked.count, "%s", comparison->trial.op->name);
    if (comparison->trial.op == &int8_op) {
      compare_int8(&run, &comparison->trial);
    } else {
      compare(&run, comparison);
    }
  }
  progress_clear(&progress);
  if (run.results.count || run.int8.json.length) print_results(&run, &asked.items->trial);
  buffer_free(&run.checkpoint);
  buffer_free(&run.int8.text);
  buffer_free(&run.int8.json);
  free(run.results.items);
  free(asked.items);
  lab_close(&run.lab);
  exit_if_interrupted();
  return run.status;
}

// clang-format off
static const Flag flags[] = {
    {"size", STRING("SIZES"), "", "A comma list of sizes; by default, small ones. "
     "attention and decode-attention take BATCHxLENGTHxHEADSxHEAD_SIZE; softmax, BATCHxLENGTHxHEADS; "
     "gemm, gemm-add and norm-gemm-gelu, MxNxK; norm, gelu and norm-gelu, ROWSxWIDTH; sum and add, COUNT; "
     "conv-norm-relu, BATCHxCHANNELSxHEIGHTxWIDTHxFILTER; and int8, ROWSxCOLUMNS."},
    {"variants", STRING("NAMES"), "", "A comma list of the op's variants to run; by default, all."},
    {"dtype", ONE_OF("auto, f32, f16, bf16"), "auto", "The kernels' number format: auto is f16 on a GPU, and f32 on the CPU."},
    {"quantize", ONE_OF("none, int8"), "none", "The weights of norm-gemm-gelu and gemm-add."},
    {"cache", ONE_OF("warm, cold"), "warm", "Time calls back to back, or single calls after emptying the caches."},
    {"repeats", INTEGER_IN(0, 10000), "9", "Timed samples, whose median is reported; 0 only checks."},
    {"overlap", ONE_OF("on, off"), "on", "Let a GPU kernel start while the one before it ends."},
    {"layout", STRING("LAYOUTS"), "nn,nt", "For gemm, a comma list of nn, nt, tn and tt; t stores A or B transposed."},
    {"alpha", NUMBER_IN(-1000, 1000), "1", "For gemm, the factor of the product."},
    {"beta", NUMBER_IN(-1000, 1000), "0", "For gemm, the factor of a matrix C that is added."},
    {"bias", STRING("FORMS"), "none", "For gemm, a comma list of none, fused and separate."},
    {"group", AT_LEAST(1), "32", "For int8, how many neighbours share a scale."},
    {"checkpoint", STRING("MODEL"), "", "For int8, a model whose matrices stand in for random data."},
    {"tensor", STRING("TEXT"), "", "With --checkpoint, only the matrices whose names hold this."},
    JSON_FLAG,
    HTML_FLAG,
    {0},
};
// clang-format on

const Command ops_command = {
    .name = "ops",
    .operands = "[OP...]",
    .usage = "[--size SIZES] [FLAGS]",
    .summary = "Check, time and compare single kernels.",
    .example = "mini-infer ops attention --size 1x1024x12x64,1x4096x12x64",
    .flags = flags,
    .options = "device threads revision offline",
    .run = command_ops,
};
