// Moves an inventory's weights onto a back end, one tensor at a time, and plans the forward pass over them.
#pragma once

#include "engine/base/pool.h"
#include "kernels/backend.h"
#include "models/load/inventory.h"

typedef struct {
  WeightFormat format;  // of matrices; with DTYPE_I4, the embedding, QKV and the head take INT8
  DType dtype;          // of the runners to come, and of their KV caches
  int sampleable;       // ids below this have a token. 0, or more than the vocabulary, means all
  Pool *pool;           // for levelling and equalizing
  // Called on the loading thread between tensors, with parameters done and in all. Returning false cancels
  // the load with ERROR_CANCELLED. May be NULL.
  bool (*progress)(void *context, uint64_t done, uint64_t total);
  void *progress_context;
} ModelLoadOptions;

// Fills `plan` with the fused stages; release it with plan_free. On failure it is empty, and what had been
// loaded stays with the back end until that closes. A model may be loaded any number of times.
bool model_load(Plan *plan, const Inventory *inventory, const ModelConfig *config, Backend *backend,
                const ModelLoadOptions *options, Error *error);
