// From what a user calls a model to where its files are.
#pragma once

#include "engine/api/options.h"
#include "loaders/checkpoint/adapter.h"
#include "loaders/hub/hub.h"

// A new string: `name` itself if it is a preset or a path, or else its hub snapshot, fetched if need be.
char *source_locate(const char *name, const char *revision, HubFiles files, const minf_options *options,
                    Error *error);

typedef struct {
  char *path;       // where the name leads
  char *base;       // where the base model is, if that name is an adapter's; otherwise NULL
  Adapter adapter;  // the name's own or the lora option's; all zero for none
} ModelSource;

// Finds a model and its adapter. With HUB_TOKENIZER it maps no weights, and finds a base model only for its
// tokenizer. Close it after a failure too.
bool source_open(ModelSource *out, const char *name, HubFiles files, const minf_options *options,
                 Error *error);
void source_close(ModelSource *source);

static inline const char *source_weights(const ModelSource *source) {
  return source->base ? source->base : source->path;
}

// The adapter's folder if it has a tokenizer, which then comes before the model's; otherwise NULL.
const char *source_adapter_tokenizer(const ModelSource *source);
