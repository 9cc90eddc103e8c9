// `bench --quality`: how far each row's predictions are from those of f32. The rows take turns on one window
// at a time, so only two windows of distributions are ever held.
#include <math.h>
#include <stdlib.h>

#include "tools/cli/bench/bench.h"

enum { QUALITY_TOKENS = 8192, QUALITY_WINDOW = 1024 };

typedef struct {
  double logprob, reference_logprob, divergence;
  size_t agreed, scored;
} Sums;

// The engine lives for one window, so that many rows need the memory of one.
static minf_request *score_window(minf_model *model, const minf_options *from, const int32_t *ids,
                                  size_t count) {
  minf_options *options = copy_options(from);
  minf_options_on_notice(options, NULL, NULL);
  set_option(options, "sequences", "1");
  set_option(options, "max-tokens", "0");
  set_option(options, "score-from", "1");
  set_option(options, "distributions", "on");
  minf_engine *engine = open_engine(model, options);
  minf_request *request = NULL;
  check(minf_submit(engine, options, ids, count, &request));
  while (!minf_request_finish_reason(request)) {
    check(minf_step(engine));
    exit_if_interrupted();
  }
  check(minf_request_read(request, NULL, NULL));
  minf_engine_close(engine);
  minf_options_free(options);
  return request;
}

// KL(p || q) is summed as p log(p / q) - p + q. The last two terms add up to nothing, but they cancel the
// rounding in each distribution's log-sum-exp, which is as large as the divergence of f16.
static void compare_distributions(Sums *sums, const float *log_p, const float *log_q, size_t vocabulary) {
  size_t best_p = 0, best_q = 0;
  for (size_t id = 0; id < vocabulary; id++) {
    const double p = expf(log_p[id]), q = expf(log_q[id]);
    sums->divergence += (p > 0 ? p * (log_p[id] - log_q[id]) : 0) - p + q;
    if (log_p[id] > log_p[best_p]) best_p = id;
    if (log_q[id] > log_q[best_q]) best_q = id;
  }
  sums->agreed += best_p == best_q;
}

static void compare_window(Sums *sums, const minf_request *reference, const minf_request *request,
                           size_t vocabulary) {
  size_t count = 0;
  const float *expected = minf_request_logprobs(reference, NULL, &count);
  const float *found = minf_request_logprobs(request, NULL, &count);
  for (size_t i = 0; i < count; i++) {
    sums->reference_logprob += expected[i];
    sums->logprob += found[i];
    compare_distributions(sums, minf_request_distribution(reference, i),
                          minf_request_distribution(request, i), vocabulary);
  }
  sums->scored += count;
}

// The first row that shares `row`'s model.
static size_t model_index(const Bench *bench, const Row *row) {
  size_t i = 0;
  while (!share_model(&bench->rows[i], row)) i++;
  return i;
}

// The first row's device, and nothing else of it.
static minf_options *reference_options(const Row *row) {
  static const char *const reset[] = {"quantize", "kernels",      "attention",     "gemm",    "graphs",
                                      "overlap",  "chunk-tokens", "deterministic", "kv-dtype"};
  minf_options *options = copy_options(row->options);
  for (size_t i = 0; i < COUNT_OF(reset); i++) set_option(options, reset[i], NULL);
  set_option(options, "dtype", "f32");
  return options;
}

static int choose_window(const Bench *bench) {
  int window = QUALITY_WINDOW;
  for (const Row *row = bench->rows; row < bench->rows + bench->count; row++) {
    window = min_int(window, (int)field_integer(row->engine, "context"));
  }
  if (window < 2) fail_usage("--quality needs a --context of at least 2 tokens");
  return window;
}

static void judge_window(Bench *bench, minf_model *const *models, const minf_request *reference, Sums *sums,
                         double done, double share) {
  size_t count = 0;
  const int32_t *ids = minf_request_tokens(reference, NULL, &count);
  for (size_t i = 0; i < bench->count; i++) {
    const Row *row = &bench->rows[i];
    progress_show(&bench->progress, done + share * (double)i / (double)bench->count, "quality: %s",
                  row->label.bytes);
    minf_model *model = models[model_index(bench, row)];
    minf_request *request = score_window(model, row->options, ids, count);
    compare_window(&sums[i], reference, request, (size_t)minf_model_get(model, "vocabulary"));
    minf_request_free(request);
  }
}

int32_t *quality_tokens(const Bench *bench, const minf_model *model, const TextBuffer *text, size_t *count) {
  minf_options *options = copy_options(NULL);
  set_option(options, "add-bos", "off");
  int32_t *ids = NULL;
  check(minf_tokenize(tokenizer_of(model, bench->arguments->model), options, text->bytes, text->length, &ids,
                      NULL, count));
  minf_options_free(options);
  if (*count < 2) fail("--quality needs at least 2 tokens, and the text has %zu", *count);
  const size_t most = (size_t)argument_integer(bench->arguments, "quality-tokens", QUALITY_TOKENS);
  if (*count > most) *count = most;
  return ids;
}

void judge_rows(Bench *bench, const int32_t *ids, size_t count) {
  const char *name = bench->arguments->model;
  minf_options *exact_options = reference_options(&bench->rows[0]);
  minf_model *exact = open_model(name, exact_options, false);
  minf_model **models = (minf_model **)new_items(bench->count, sizeof(minf_model *));
  for (size_t i = 0; i < bench->count; i++) {
    if (model_index(bench, &bench->rows[i]) == i) models[i] = open_model(name, bench->rows[i].options, false);
  }
  bench->quality_window = choose_window(bench);
  const size_t window = (size_t)bench->quality_window;
  Sums *sums = new_items(bench->count, sizeof *sums);
  for (size_t begin = 0; begin + 1 < count; begin += window) {
    const size_t length = count - begin < window ? count - begin : window;
    minf_request *reference = score_window(exact, exact_options, ids + begin, length);
    judge_window(bench, models, reference, sums, (double)begin / (double)count,
                 (double)length / (double)count);
    minf_request_free(reference);
  }
  for (size_t i = 0; i < bench->count; i++) {
    const double scored = (double)sums[i].scored;
    bench->rows[i].quality =
        (Quality){exp(-sums[i].logprob / scored), exp(-sums[i].reference_logprob / scored),
                  fmax(0, sums[i].divergence / scored), (double)sums[i].agreed / scored, sums[i].scored};
    minf_model_close(models[i]);
  }
  free(sums);
  free((void *)models);
  minf_model_close(exact);
  minf_options_free(exact_options);
}
