// What a family of models supplies: how to read its config, a table of its tensors, and its forward pass.
// Finding, checking, converting and loading the tensors is the same code for all of them.
#pragma once

#include "kernels/plan.h"
#include "loaders/checkpoint/config.h"

// With these, every size in elements of one row or one vector fits an int.
enum {
  MAX_LAYERS = 1024,
  MAX_WIDTH = 1 << 16,
  MAX_HIDDEN = 1 << 18,
  MAX_VOCABULARY = 1 << 24,
  MAX_CONTEXT = 1 << 24
};

typedef struct Family Family;

typedef struct {
  const Family *family;
  PlanShape shape;
  int context, hidden;  // hidden: the MLP's width
  float epsilon;
  Activation activation;
  bool scale_by_head_size, scale_by_layer;  // of attention scores
  bool tied;                                // as the config claims; the tensors decide
  SpecialTokens tokens;
} ModelConfig;

// The weights as a back end holds them.
typedef struct {
  const float *attention_gain, *attention_bias, *mlp_gain, *mlp_bias;  // of the two norms, [width]
  Matrix qkv, out, up, down;
  const float *qkv_bias, *out_bias, *up_bias, *down_bias;
} LayerWeights;

typedef struct {
  Matrix embedding, head;  // one and the same when tied
  Level embedding_level, head_level;
  const float *positions;                // [context, width]
  const float *final_gain, *final_bias;  // [width]
  LayerWeights *layers;
} ModelWeights;

typedef enum {
  ROLE_EMBEDDING,
  ROLE_HEAD,
  ROLE_MATRIX,  // a layer's; the checkpoint may hold it as [in, out] or as [out, in]
  ROLE_POSITIONS,
  ROLE_GAIN,
  ROLE_BIAS,        // a checkpoint has all of its biases or none
  ROLE_FINAL_GAIN,  // the head's levelling is folded into these two
  ROLE_FINAL_BIAS,
  ROLE_SKIPPED,  // known, and no part of the forward pass
} Role;

typedef enum {
  EXTENT_ONE,
  EXTENT_WIDTH,
  EXTENT_QKV,
  EXTENT_HIDDEN,
  EXTENT_VOCABULARY,
  EXTENT_CONTEXT,
  EXTENT_COUNT
} Extent;

typedef struct {
  const char *name;  // without the family's prefixes or a layer's
  Role role;
  Extent rows, columns;  // [out, in]; a vector has EXTENT_ONE rows
  size_t offset;         // of its place in ModelWeights or LayerWeights
} TensorSpec;

typedef struct {
  const char *name;    // after "random:"
  const char *config;  // as config.json would have it
} Preset;

// Lists end with a NULL name.
struct Family {
  const char *name;          // config.json's model_type
  const char *architecture;  // and its `architectures`, for configs older than model_type
  DType default_dtype;
  const Preset *presets;
  const char *const *prefixes;  // any of these may come before a tensor's name
  const char *layer_prefix;     // then this, the layer's number and a dot
  const TensorSpec *model_tensors,
      *layer_tensors;  // a layer's first matrix is not square: it tells the layout
  const char *layers_field, *extent_fields[EXTENT_COUNT];  // the config's words for sizes, for messages

  // Fills everything but `family`; `tokens` with their defaults.
  bool (*read_config)(ModelConfig *config, const Json *json, Error *error);
  void (*forward)(Plan *plan, const ModelConfig *config, const ModelWeights *weights);
};

extern const Family gpt2_family;

// Reads a parsed config.json of any family, and refuses other architectures by name.
bool family_read_config(ModelConfig *config, const Json *json, const Notices *notices, Error *error);
// The config of a preset such as "gpt2-medium".
bool family_read_preset(ModelConfig *config, const char *name, Error *error);
