#include "tests/models/accuracy.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *allocate_or_exit(size_t count, size_t item_bytes) {
  void *memory = calloc(count ? count : 1, item_bytes);
  if (!memory) {
    fprintf(stderr, "out of memory for %.0f MB of results; take fewer tokens\n",
            (double)count * item_bytes / 1e6);
    exit(1);
  }
  return memory;
}

minf_status options_parse(minf_options **options, const minf_options *from, const char *settings) {
  char *copy = allocate_or_exit(strlen(settings) + 1, 1), *rest = NULL;
  memcpy(copy, settings, strlen(settings) + 1);
  minf_status status = minf_options_create(options, from);
  for (char *name = strtok_r(copy, ",", &rest); name && status == MINF_OK;
       name = strtok_r(NULL, ",", &rest)) {
    char *equals = strchr(name, '=');
    if (equals) *equals = '\0';
    status = minf_options_set(*options, name, equals ? equals + 1 : "on");
  }
  free(copy);
  if (status != MINF_OK) {
    minf_options_free(*options);
    *options = NULL;
  }
  return status;
}

bool gpu_present(void) {
  char *json = NULL;
  const bool present = minf_devices_describe(&json) == MINF_OK && strstr(json, "\"cuda:0\"");
  minf_free(json);
  return present;
}

static size_t window_count(Text text) { return (text.count + text.window - 1) / text.window; }

// Takes the scored token `index` of the text.
typedef void Visit(void *context, size_t index, float logprob, const float *distribution);

static minf_status submit_window(minf_request **request, minf_engine *engine, const minf_options *options,
                                 Text text, size_t window) {
  const size_t start = window * text.window, left = text.count - start;
  return minf_submit(engine, options, text.ids + start, left < text.window ? left : text.window, request);
}

static minf_status visit_window(minf_request *request, minf_engine *engine, size_t first, Visit *visit,
                                void *context) {
  minf_status status = MINF_OK;
  while (status == MINF_OK && !minf_request_finish_reason(request)) status = minf_step(engine);
  if (status == MINF_OK) status = minf_request_read(request, NULL, NULL);
  size_t count = 0;
  const float *logprobs = minf_request_logprobs(request, NULL, &count);
  for (size_t i = 0; status == MINF_OK && i < count; i++) {
    visit(context, first + i, logprobs[i], minf_request_distribution(request, i));
  }
  return status;
}

static minf_status visit_text(minf_model *model, const minf_options *base, Text text, Visit *visit,
                              void *context, bool *int8_cache) {
  minf_options *options = NULL;
  minf_engine *engine = NULL;
  minf_status status = options_parse(&options, base, "max-tokens=0,score-from=1,distributions");
  if (status == MINF_OK) status = minf_engine_open(&engine, model, options);
  char *json = NULL;
  if (status == MINF_OK && int8_cache) status = minf_engine_describe(engine, &json);
  if (json) *int8_cache = strstr(json, "\"kv_dtype\": \"int8\"") != NULL;
  minf_free(json);
  const size_t windows = window_count(text), batch = engine ? minf_engine_get(engine, "sequences") : 1;
  minf_request **requests = allocate_or_exit(batch, sizeof(minf_request *));
  for (size_t first = 0; status == MINF_OK && first < windows; first += batch) {
    const size_t count = windows - first < batch ? windows - first : batch;
    for (size_t i = 0; status == MINF_OK && i < count; i++) {
      status = submit_window(&requests[i], engine, options, text, first + i);
    }
    for (size_t i = 0; i < count; i++) {
      const size_t index = (first + i) * (text.window - 1);
      if (status == MINF_OK) status = visit_window(requests[i], engine, index, visit, context);
      minf_request_free(requests[i]);
      requests[i] = NULL;
    }
  }
  free(requests);
  minf_engine_close(engine);
  minf_options_free(options);
  return status;
}

static void keep_reference(void *context, size_t index, float logprob, const float *distribution) {
  Reference *reference = context;
  float *p = reference->probabilities + index * reference->vocabulary;
  double self_term = 0;
  size_t best = 0;
  for (size_t id = 0; id < reference->vocabulary; id++) {
    p[id] = expf(distribution[id]);
    self_term += (double)p[id] * distribution[id] - p[id];
    if (distribution[id] > distribution[best]) best = id;
  }
  reference->logprobs[index] = logprob;
  reference->self_terms[index] = self_term;
  reference->best[index] = (int32_t)best;
}

minf_status reference_measure(Reference *reference, minf_model *model, const minf_options *options,
                              Text text) {
  const size_t count = text.count - window_count(text), vocabulary = minf_model_get(model, "vocabulary");
  *reference = (Reference){.count = count,
                           .vocabulary = vocabulary,
                           .logprobs = allocate_or_exit(count, sizeof(float)),
                           .probabilities = allocate_or_exit(count, vocabulary * sizeof(float)),
                           .self_terms = allocate_or_exit(count, sizeof(double)),
                           .best = allocate_or_exit(count, sizeof(int32_t))};
  return visit_text(model, options, text, keep_reference, reference, NULL);
}

void reference_free(Reference *reference) {
  free(reference->logprobs);
  free(reference->probabilities);
  free(reference->self_terms);
  free(reference->best);
}

typedef struct {
  const Reference *reference;
  Accuracy *sums;
} Comparison;

// KL is summed as p log p - p - p log q + q. The extra terms cancel, and with them goes the rounding of each
// f32 log-sum-exp, which is as large as all that f16 costs.
static void compare(void *context, size_t index, float logprob, const float *distribution) {
  const Reference *reference = ((Comparison *)context)->reference;
  Accuracy *sums = ((Comparison *)context)->sums;
  const float *p = reference->probabilities + index * reference->vocabulary;
  double cross_term = 0;
  float most = -INFINITY;
  for (size_t id = 0; id < reference->vocabulary; id++) {
    cross_term += (double)p[id] * distribution[id] - expf(distribution[id]);
    most = distribution[id] > most ? distribution[id] : most;
  }
  const double difference = fabs((double)logprob - reference->logprobs[index]);
  sums->logprobs[index] = logprob;
  sums->perplexity -= logprob;
  sums->mean_kl += reference->self_terms[index] - cross_term;
  sums->same_top += distribution[reference->best[index]] == most;
  if (isnan(difference) || difference > sums->largest_difference) sums->largest_difference = difference;
}

minf_status accuracy_measure(Accuracy *accuracy, const Reference *reference, minf_model *model,
                             const minf_options *options, Text text) {
  const size_t count = text.count - window_count(text);
  *accuracy = (Accuracy){.count = count, .logprobs = allocate_or_exit(count, sizeof(float))};
  const minf_status status =
      visit_text(model, options, text, compare, &(Comparison){reference, accuracy}, &accuracy->int8_cache);
  accuracy->perplexity = exp(accuracy->perplexity / (double)count);
  accuracy->mean_kl /= (double)count;
  accuracy->same_top /= (double)count;
  return status;
}

// `member` is as minf_model_describe writes it.
static bool is_described(const minf_model *model, const char *member) {
  char *json = NULL;
  const bool found = minf_model_describe(model, &json) == MINF_OK && strstr(json, member);
  minf_free(json);
  return found;
}

static bool is_gpt2(const minf_model *model) { return is_described(model, "\"family\": \"gpt2\""); }

static bool is_int4(const minf_model *model) { return is_described(model, "\"quantize\": \"int4\""); }

double perplexity_bound(const minf_model *model) {
  if (is_int4(model)) return INFINITY;
  return is_gpt2(model) ? 0.005 : 0.01;
}

double kl_bound(const minf_model *model, bool int8_cache) {
  if (is_int4(model)) return is_gpt2(model) ? 0.08 : 0.1;
  char *json = NULL;
  if (minf_model_describe(model, &json) != MINF_OK) return NAN;
  *strstr(json, "\"tensors\": ") = '\0';                                // they have dtypes of their own
  const double activations = minf_model_get(model, "gpu") ? 0 : 0.001;  // the CPU quantizes them too
  typedef struct {
    double f16, bf16, int8;
  } Bounds;
  Bounds bounds = {0.00002, 0.0005, (is_gpt2(model) ? 0.002 : 0.004) + activations};
  if (strstr(json, "\"family\": \"gpt_neox\"")) bounds = (Bounds){0.0001, 0.01, 0.01};
  const double bound = strstr(json, "\"quantize\": \"int8\"") ? bounds.int8
                       : strstr(json, "\"dtype\": \"bf16\"")  ? bounds.bf16
                       : strstr(json, "\"dtype\": \"f16\"")   ? bounds.f16
                                                              : 0;
  minf_free(json);
  return bound + (int8_cache ? (is_gpt2(model) ? 0.0005 : 0.001) : 0);
}

bool within_bounds(const Accuracy *accuracy, const minf_model *model) {
  const double bound = kl_bound(model, accuracy->int8_cache);
  if (bound == 0) return accuracy->largest_difference <= F32_LOGPROB_BOUND && accuracy->mean_kl <= 1e-6;
  return accuracy->mean_kl <= bound;
}
