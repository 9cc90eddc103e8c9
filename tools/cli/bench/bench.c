// `mini-infer bench`: loads each model once, and times its rows in an order that keeps their peaks apart.
#include "tools/cli/bench/bench.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "tools/common/input.h"
#include "tools/report/report.h"

static bool model_uses_blas(const Bench *bench, const Row *member) {
  for (const Row *row = bench->rows; row < bench->rows + bench->count; row++) {
    if (row->uses_blas && share_model(row, member)) return true;
  }
  return false;
}

// cuBLAS stays in a GPU's memory once it has run, so the rows that need it come as late as they can.
static Row *next_model_row(Bench *bench) {
  Row *next = NULL;
  for (Row *row = bench->rows; row < bench->rows + bench->count; row++) {
    if (row->model) continue;
    if (!model_uses_blas(bench, row)) return row;
    if (!next) next = row;
  }
  return next;
}

// On the CPU a row's peak is the process's resident memory, so what the last row freed must really go.
static void return_free_memory(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

// Once for each device that decodes; a CPU's name holds its number of threads.
static double bandwidth_of(const Bench *bench, const Row *member, minf_model *model) {
  double bandwidth = device_bandwidth(bench, member);
  if (bandwidth == 0) check(minf_model_measure_bandwidth(model, &bandwidth));
  return bandwidth;
}

static void time_model_rows(Bench *bench, const Row *member, minf_model *model) {
  for (int with_blas = 0; with_blas < 2; with_blas++) {
    for (Row *row = bench->rows; row < bench->rows + bench->count; row++) {
      if (!share_model(row, member) || row->uses_blas != with_blas) continue;
      return_free_memory();
      time_row(bench, row, model);
    }
  }
  for (Row *row = bench->rows; row < bench->rows + bench->count; row++) {
    if (share_model(row, member))
      row->bandwidth = row->new_tokens > 1 ? bandwidth_of(bench, row, model) : NAN;
  }
}

// `member` is its model's first row, and so stays where it is.
static void drop_gpu_rows(Bench *bench, const Row *member) {
  for (Row *row = bench->rows + bench->count - 1; row > member; row--) {
    if (row->gpu_only && share_model(row, member)) drop_row(bench, row);
  }
}

static void offer_short_form(const Arguments *arguments, const minf_model *model) {
  const bool slow = minf_model_get(model, "gpu") != 1 && minf_model_get(model, "parameters") > 50000000;
  if (slow && !argument(arguments, "max-tokens") && !argument(arguments, "repeats")) {
    note("on a CPU this can take minutes; --prompt-tokens 128 -n 32 --repeats 3 is a short form");
  }
}

static int command_bench(const Arguments *arguments) {
  for (const Setting *given = arguments->settings; given < arguments->settings + arguments->count; given++) {
    if (given->count > 1 && has_word("repeats quality-tokens profile", given->flag.name))
      fail_usage("--%s takes one value, for all rows", given->flag.name);
  }
  const char *quality = argument(arguments, "quality");
  TextBuffer text = quality ? read_text(quality, !argument_on(arguments, "keep-cr")) : (TextBuffer){0};
  if (quality) note_records("--quality", quality, &text);
  int32_t *ids = NULL;
  size_t count = 0;
  Bench bench = {.arguments = arguments, .repeats = argument_integer(arguments, "repeats", 5)};
  make_rows(&bench);

  for (const Row *row = next_model_row(&bench); row; row = next_model_row(&bench)) {
    const bool first = bench.runs_done == 0;
    minf_model *model = open_model(arguments->model, row->options, first);
    if (first) offer_short_form(arguments, model);
    if (quality && first) ids = quality_tokens(&bench, model, &text, &count);
    buffer_free(&text);
    if (minf_model_get(model, "gpu") != 1) drop_gpu_rows(&bench, row);
    time_model_rows(&bench, row, model);
    minf_model_close(model);
  }
  if (quality) judge_rows(&bench, ids, count);
  progress_clear(&bench.progress);

  (argument_on(arguments, "json") ? add_bench_json : add_bench_tables)(&text, &bench);
  write_output(&text);
  add_bench_json(&text, &bench);
  write_report(arguments, &text);
  trace_finish(&bench.trace, arguments);
  buffer_free(&text);
  minf_free(ids);
  free_rows(&bench);
  return EXIT_SUCCESS;
}

static const Flag flags[] = {
    {"prompt-tokens", AT_LEAST(1), "1024 for prefill, 128 for decode",
     "The length of each sequence's prompt, in both tests."},
    {"max-tokens", AT_LEAST(1), "256",
     "New tokens for each sequence in the decode test; 1 times prefill alone."},
    {"batch", AT_LEAST(1), "1", "Sequences at once, in both tests; rates are totals over them."},
    {"repeats", AT_LEAST(1), "5", "Timed runs of each test, after the warm-up."},
    {"quality", STRING("FILE"), "", "Compare each row's predictions on this text with those of f32."},
    {"quality-tokens", AT_LEAST(2), "8192", "How much of that text to use."},
    KEEP_CR_FLAG,
    {"profile", SWITCH, "", "Also time each row's kernels one by one, in a run of their own."},
    TRACE_FLAG,
    HTML_FLAG,
    JSON_FLAG,
    {0},
};

const Command bench_command = {
    .name = "bench",
    .usage = "[FLAGS]",
    .summary = "Measure tokens/s and memory, from unfused to fused INT8; --kernels replaces that ladder.",
    .example = "mini-infer bench random:gpt2 --kernels fused --batch 1,8,64",
    .flags = flags,
    .options =
        "model engine request -chat-template -prefix-reuse -speculate "
        "-sequences -cache-tokens -cache-sizing -stop -stop-token -min-tokens -top-logprobs -score-from "
        "-distributions -job-tokens -private -keep-stop -skip-special-tokens -json-schema -regex -choice",
    .sweeps = true,
    .run = command_bench,
};
