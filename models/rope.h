// RoPE as a config describes it, and the frequencies that follow.
#pragma once

#include "loaders/json.h"

#define ROPE_TRAINED_CONTEXT "original_max_position_embeddings"

enum { MAX_STRETCHED_PAIRS = 128 };

// The types differ in which wavelengths they stretch.
typedef enum {
  ROPE_LINEAR,  // all, by `factor`
  ROPE_LLAMA3,  // those above trained_context / low, none below trained_context / high, and a blend between
  ROPE_YARN,    // those of the pairs from `high` on, none up to `low`, and a blend between
  ROPE_LONG,    // each by a factor of its own
} RopeType;

typedef struct {
  RopeType type;
  int width;  // it turns this many of each head's first elements: an even number, or 0 without RoPE
  int trained_context;
  double theta, factor, low, high;
  float pair_factors[MAX_STRETCHED_PAIRS];
  float score_scale;  // the square of what multiplies the turned elements of queries and keys
} Rope;

// A family's defaults, and its names for the fields outside rope_parameters.
typedef struct {
  double theta, share;  // share: of a head that is turned
  const char *theta_key;
  const char *share_key;  // NULL if the family always turns the whole head
  int trained_context;    // if not 0, it overrides the one within rope_parameters
  bool yarn_is_long;      // the first Phi-3 models call LongRoPE "yarn" or "su"
  bool by_layer_type;     // rope_parameters has a part for each type of layer
  bool local;             // and this is for the sliding ones, which rope_scaling leaves alone
} RopeStyle;

bool rope_read(Rope *rope, const Json *config, const RopeStyle *style, int head_size, int context,
               Error *error);

// The angle by which a pair below width / 2 turns for each position.
float rope_frequency(const Rope *rope, int pair);
