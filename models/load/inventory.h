// The weights that a config calls for, each matched with the checkpoint's tensor for it.
#pragma once

#include "loaders/checkpoint/checkpoint.h"
#include "models/load/rows.h"

typedef struct {
  Source *sources;  // the model's own, then layer by layer, in the order of the family's tables
  size_t count;
  Source *embedding, *head;  // when tied they are the same source, and there is no other for the head
} Inventory;

// With a NULL `checkpoint` the weights are random. Otherwise it must outlive the inventory, and every one of
// its tensors must be called for or on the family's list of skipped ones. Free `sources`, after a failure
// too.
bool inventory_take(Inventory *out, const ModelConfig *config, const Checkpoint *checkpoint,
                    const Notices *notices, Error *error);
