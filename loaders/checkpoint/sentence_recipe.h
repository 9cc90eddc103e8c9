// How a checkpoint from sentence-transformers turns hidden states into one vector, by the files beside its
// weights.
#pragma once

#include "loaders/json.h"

#define RECIPE_MODULES "modules.json"
#define RECIPE_MODEL_CONFIG "config_sentence_transformers.json"
#define RECIPE_TEXT_CONFIG "sentence_bert_config.json"

enum { RECIPE_MAX_BYTES = 1 << 20 };

typedef enum { POOLING_MEAN, POOLING_LAST, POOLING_NONE, POOLING_COUNT } Pooling;

// "mean", "last" or "none".
const char *pooling_name(Pooling pooling);

// Without the files it is all zero: the mean, as in sentence-transformers.
typedef struct {
  bool is_present;
  Pooling pooling;
  bool normalizes;
  Error fault;  // why the files cannot be followed, if they cannot. Only embedding by them fails
} SentenceRecipe;

// Fails only for want of memory.
bool sentence_recipe_read(SentenceRecipe *out, const char *folder, const Notices *notices, Error *error);
