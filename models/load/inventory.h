// A model before it is loaded: the weights that its config calls for, each matched with the checkpoint's
// tensor for it. Taking the inventory validates the checkpoint, and needs no device.
#pragma once

#include "loaders/checkpoint/adapter.h"
#include "models/load/model_config.h"
#include "models/load/rows.h"

typedef struct {
  Checkpoint checkpoint;  // all zero for random weights
  Source *sources;        // the model's own, then layer by layer, in the order of the family's tables
  size_t count;
  Source *embedding, *head;  // when tied they are the same source, and there is no other for the head
  bool lacks_head;           // so the model only embeds, and its embedding stands in for the head
  uint64_t parameters;       // a tied table counts once, and a bias that the checkpoint lacks not at all
} Inventory;

// `source` is a folder, a .safetensors file beside its config.json, or a preset such as "random:gpt2". Every
// tensor must be called for or on the family's list of skipped ones. `adapter` and `notices` may be NULL. An
// adapter has its weights mapped, and outlives the inventory. Close the inventory after a failure too.
bool inventory_open(Inventory *out, ModelConfig *config, const char *source, const Adapter *adapter,
                    const Notices *notices, Error *error);
// Frees an adapter's factors, once the model is loaded.
void inventory_free_updates(Inventory *inventory);
// Plans outlive it: their weights belong to the back end.
void inventory_close(Inventory *inventory);

// Fails if the checkpoint has no head, and so gives no logits.
bool inventory_check_head(const Inventory *inventory, Error *error);

// The source for a checkpoint's name, or NULL.
Source *inventory_find(const Inventory *inventory, const Family *family, const char *name);

// Fails unless the source's tensor has the shape that the config calls for. `remedy` ends the message.
bool inventory_check_shape(const Source *source, const Family *family, const char *remedy, Error *error);

// Fills `sources` with what the config calls for, with no tensors yet.
bool inventory_list(Inventory *out, const ModelConfig *config, Error *error);
