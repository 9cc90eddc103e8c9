// The public model: a checkpoint's weights on one device, with its fused plan and its tokenizer.
#pragma once

#include <stdatomic.h>

#include "engine/api/minf_tokenizer.h"
#include "engine/api/source.h"
#include "engine/base/pool.h"
#include "kernels/backend.h"
#include "loaders/checkpoint/sentence_recipe.h"
#include "models/load/inventory.h"

enum { MAX_HOLES = 256 };

// Nothing but `users` changes once it is open.
struct minf_model {
  atomic_int users;  // its opener and its engines
  char *name;
  ModelSource source;
  ModelConfig config;              // with the tokenizer's BOS, and only those defaults that options take
  minf_options *generation_rules;  // or NULL
  SentenceRecipe recipe;
  Inventory inventory;
  minf_tokenizer *tokenizer;  // or NULL
  int32_t holes[MAX_HOLES];   // sampleable ids without a token, which every request bans
  int hole_count;             // 0 if there are too many
  char device[24];            // "cpu" or "cuda:N"
  DType dtype;                // of activations on a GPU, and of the KV cache
  WeightFormat format;        // of the matrices; where they differ, the smallest
  Pool *pool;
  Backend *backend;
  Plan plan;
};

static inline bool model_ends_at(const minf_model *model, int32_t token) {
  for (int i = 0; i < model->config.tokens.eos_count; i++)
    if (model->config.tokens.eos[i] == token) return true;
  return false;
}
