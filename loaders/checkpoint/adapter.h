// A LoRA adapter as peft saves it: adapter_config.json and adapter_model.safetensors in one folder.
#pragma once

#include "loaders/checkpoint/checkpoint.h"

#define ADAPTER_CONFIG "adapter_config.json"
#define ADAPTER_WEIGHTS "adapter_model.safetensors"

typedef struct {
  char *folder, *config_path;  // NULL if there is no adapter
  Json config;
  const char *base, *base_revision;  // the model that it was trained on; "" where the config has none
  int rank;
  double alpha;
  bool uses_rslora, uses_dora;
  Shard weights;
} Adapter;

// Whether the path is an adapter's weights, or a folder with an adapter and no whole model.
bool adapter_is_alone(const char *path);

// Reads the config of the folder or weights at `path`, and refuses each setting that is not obeyed. Close the
// adapter after a failure too.
bool adapter_open(Adapter *out, const char *path, Error *error);
bool adapter_map_weights(Adapter *adapter, Error *error);
void adapter_close(Adapter *adapter);

// A module's weight gains scale x B A, where B is [out, rank] and A is [rank, in].
typedef struct {
  int rank;
  float scale;
} AdapterModule;

// `name` is such as "model.layers.3.mlp.up_proj", and `layer` is -1 outside the layers. Fails for a module
// that the config does not select, whose tensors peft would leave unused.
bool adapter_module(AdapterModule *out, const Adapter *adapter, const char *name, int layer, Error *error);
