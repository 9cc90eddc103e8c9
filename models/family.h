// What a family of models supplies: how to read its config, a table of its tensors, and its forward pass.
// Finding, checking, converting and loading the tensors is the same code for all of them.
#pragma once

#include <stddef.h>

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

// Tensors that only some models of a family have.
typedef enum { WITH_QKV_BIAS = 1, WITH_OUT_BIAS = 2, WITH_MLP_BIAS = 4, WITH_HEAD_NORM = 8 } Feature;

// Wavelengths above trained_context / low are stretched by `factor`, those below trained_context / high are
// kept, and those between are blended. With no trained_context all are stretched.
typedef struct {
  double theta, factor, low, high;
  int trained_context;
  int width;  // RoPE turns this many of each head's first elements: an even number, at most head_size
} Rope;

typedef struct {
  const Family *family;
  PlanShape shape;
  int context, hidden;  // hidden: the MLP's width
  float epsilon;
  Activation activation;
  bool scale_by_head_size, scale_by_layer;  // of attention scores
  bool tied;                                // as the config claims; the tensors decide
  unsigned features;
  Rope rope;
  SpecialTokens tokens;
  GenerationDefault defaults[CONFIG_DEFAULTS];
} ModelConfig;

// The weights as a back end holds them.
typedef struct {
  const float *attention_gain, *attention_bias, *mlp_gain, *mlp_bias;  // of the two norms, [width]
  Matrix qkv, out, up, down;
  const float *qkv_bias, *out_bias, *up_bias, *down_bias;
  const float *query_gain, *key_gain;  // [head_size]
} LayerWeights;

typedef struct {
  Matrix embedding, head;  // one and the same when tied
  Level embedding_level, head_level;
  const float *positions;                // [context, width]
  const float *frequencies;              // [head_size / 2]
  const float *final_gain, *final_bias;  // [width]
  LayerWeights *layers;
} ModelWeights;

typedef enum {
  ROLE_EMBEDDING,
  ROLE_HEAD,
  ROLE_MATRIX,  // a layer's
  ROLE_POSITIONS,
  ROLE_GAIN,
  ROLE_BIAS,        // of those that no Feature calls for, a checkpoint has all or none
  ROLE_FINAL_GAIN,  // the head's levelling is folded into these two
  ROLE_FINAL_BIAS,
  ROLE_SKIPPED,  // known, and no part of the forward pass
} Role;

typedef enum {
  EXTENT_NONE,
  EXTENT_ONE,
  EXTENT_WIDTH,
  EXTENT_QKV,
  EXTENT_QUERIES,
  EXTENT_KEYS,
  EXTENT_QUERIES_AND_KEYS,
  EXTENT_HEAD,
  EXTENT_HIDDEN,
  EXTENT_GATE_AND_UP,
  EXTENT_VOCABULARY,
  EXTENT_CONTEXT,
  EXTENT_COUNT
} Extent;

// How a tensor's outputs are reordered in its weight; {0} keeps their order. The fields apply from first to
// last. A fused tensor is several slices, such as q, k and v, or gate and up.
typedef struct {
  // The tensor holds this many equal slices head by head: [heads, slices, head_size] becomes
  // [slices, heads, head_size].
  int per_head_slices;
  // So many of its first outputs are heads that RoPE turns: in each, i and i + rope.width / 2 become
  // neighbours, and elements from rope.width on stay.
  Extent rotary;
  // The whole weight, from one tensor or several, is this many equal slices, which take turns row by row.
  int interleaved_slices;
} RowMap;

// Neighbours in a table that have the same offset are joined into one weight.
typedef struct {
  const char *name;  // without the family's prefixes or a layer's
  Role role;
  Extent rows, columns;  // [out, in]; a vector has EXTENT_ONE rows
  size_t offset;         // of its place in ModelWeights or LayerWeights
  RowMap map;
  unsigned needs;  // a Feature, or 0
} TensorSpec;

#define IN_MODEL(member) .offset = offsetof(ModelWeights, member)
#define IN_LAYER(member) .offset = offsetof(LayerWeights, member)

typedef struct {
  const char *name;    // after "random:"
  const char *config;  // as config.json would have it
} Preset;

// Lists end with a NULL name.
struct Family {
  const char *name;                   // config.json's model_type
  const char *architecture;           // and its `architectures`, for configs older than model_type
  DType default_dtype, preset_dtype;  // for loading, and of random weights before they load
  const Preset *presets;
  const char *const *prefixes;  // any of these may come before a tensor's name
  const char *layer_prefix;     // then this, the layer's number and a dot
  const TensorSpec *model_tensors, *layer_tensors;
  bool either_layout;  // matrices may be [in, out] too: a layer's first, with more outputs than inputs, tells
  bool equalizes;      // its layers are gated, have no norm biases, and are equalized for INT8
  const char *layers_field, *extent_fields[EXTENT_COUNT];  // the config's words for sizes, for messages

  // Fills everything but `family`, which is set; `tokens` with their defaults.
  bool (*read_config)(ModelConfig *config, const Json *json, Error *error);
  void (*forward)(Plan *plan, const ModelConfig *config, const ModelWeights *weights);
  // The angle by which RoPE turns a pair below rope.width / 2 for each position. NULL without RoPE.
  float (*frequency)(const ModelConfig *config, int pair);
};

extern const Family gpt2_family, llama_family, qwen2_family, qwen3_family;
extern const Family *const families[];  // all of them, then NULL

int family_extent(const ModelConfig *config, Extent extent);

// For read_config. Each leaves the config's default alone if `key` is absent.
bool family_read_activation(ModelConfig *config, const Json *json, const char *key, Error *error);
bool family_read_epsilon(ModelConfig *config, const Json *json, const char *key, Error *error);
