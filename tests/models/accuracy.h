// Compares one configuration's log-probabilities with a reference's, through the public API alone.
#pragma once

#include <stdbool.h>

#include "engine/include/mini_infer.h"

// New options: `from`, which may be NULL, changed by settings such as "dtype=f16,kernels=unfused".
minf_status options_parse(minf_options **options, const minf_options *from, const char *settings);

bool gpu_present(void);

// A text cut into windows that do not overlap. A window's first token has no context and is not scored.
typedef struct {
  const int32_t *ids;
  size_t count, window;
} Text;

typedef struct {
  size_t count, vocabulary;  // scored tokens, and the length of a distribution
  float *logprobs;           // [count]
  float *probabilities;      // [count, vocabulary]
  double *self_terms;        // [count]: the sum of p log p - p
  int32_t *best;             // [count]
} Reference;

typedef struct {
  size_t count;
  float *logprobs;  // [count]; release with free()
  double perplexity, mean_kl, same_top;
  double largest_difference;  // of one token's log-probability
  bool int8_cache;
} Accuracy;

// Both open an engine by `options`, and run as many windows at once as it has sequences. With "chunk-tokens"
// 1, each true token passes through the decode kernels. Release the result after a failure too.
minf_status reference_measure(Reference *reference, minf_model *model, const minf_options *options,
                              Text text);
// `text` is the reference's, or a first part of it.
minf_status accuracy_measure(Accuracy *accuracy, const Reference *reference, minf_model *model,
                             const minf_options *options, Text text);
void reference_free(Reference *reference);

// The bounds of docs/accuracy.md: GPT-2's, Pythia's, or for any other family SmolLM2's.
#define F32_LOGPROB_BOUND 2e-3
// The most mean KL divergence that the model's formats may cost. 0 for f32, which has the bound above.
double kl_bound(const minf_model *model, bool int8_cache);
// The share by which perplexity may rise.
double perplexity_bound(const minf_model *model);
bool within_bounds(const Accuracy *accuracy, const minf_model *model);
