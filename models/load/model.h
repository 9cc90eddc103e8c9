// A model in two phases. Opening validates a checkpoint and describes it, without a device. Loading puts its
// weights on a back end and gives the fused plan. (The engine's public model is another thing, built on
// this.)
#pragma once

#include <stdint.h>

#include "engine/base/pool.h"
#include "kernels/backend.h"
#include "loaders/checkpoint/config.h"

enum { MODEL_MAX_EOS_TOKENS = 16 };

// A tensor that the model uses, as the checkpoint holds it.
typedef struct {
  const char *name;
  DType type;
  int rank;  // 1 or 2
  int shape[2];
} ModelTensor;

typedef struct {
  const char *family;  // config.json's model_type
  const char *folder;  // where the tokenizer's files should be; NULL for random weights
  bool is_random;
  PlanShape shape;  // with every id sampleable
  int context;
  int bos_token;  // or -1. It and the end-of-text ids are all below the vocabulary
  int eos_tokens[MODEL_MAX_EOS_TOKENS], eos_count;
  GenerationDefault defaults[CONFIG_DEFAULTS];
  bool tied;            // the embedding is also the head
  DType stored_dtype;   // of the checkpoint's head
  DType default_dtype;  // what a dtype of `auto` means for this family
  uint64_t parameters;  // a tied table counts once
  const ModelTensor *tensors;
  size_t tensor_count;
} ModelInfo;

typedef struct Model Model;

// Whether `source` starts with "random:", and so names no file or hub model.
bool model_is_preset(const char *source);

// Fails as model_open would for the folder's config.json, and needs no weights.
bool model_check_config(const char *folder, Error *error);

// `source` is a folder, a .safetensors file beside its config.json, or a preset such as "random:gpt2". Any
// other file is refused, saying what it is. `notices` may be NULL.
Model *model_open(const char *source, const Notices *notices, Error *error);
// Plans outlive the model: their weights belong to the back end.
void model_close(Model *model);
const ModelInfo *model_info(const Model *model);

typedef struct {
  DType dtype;  // of matrices, unless `int8`
  bool int8;
  int sampleable;  // ids below this have a token. 0, or more than the vocabulary, means all
  Pool *pool;      // for levelling and balancing. With NULL the load opens its own, of `threads` threads
  int threads;     // as for pool_open
  // Called on the loading thread between tensors, with parameters done and in all. Returning false cancels
  // the load with ERROR_CANCELLED. May be NULL.
  bool (*progress)(void *context, uint64_t done, uint64_t total);
  void *progress_context;
} ModelLoadOptions;

// Fills `plan` with the fused stages; release it with plan_free. On failure it is empty, and what had been
// loaded stays with the back end until that closes. A model may be loaded any number of times.
bool model_load(Plan *plan, const Model *model, Backend *backend, const ModelLoadOptions *options,
                Error *error);
