// What a family of models supplies: how to read its config, a table of its tensors, and its forward pass.
// Finding, checking, converting and loading the tensors is the same code for all of them.
#pragma once

#include <stddef.h>

#include "kernels/plan.h"
#include "loaders/checkpoint/config.h"
#include "loaders/checkpoint/quantization.h"
#include "models/rope.h"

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

typedef struct {
  const Family *family;
  PlanShape shape;
  int context;                        // the most tokens in a sequence
  const char *context_limit;          // the config's field that keeps the context short, or NULL
  int position_rows, first_position;  // of a learned table: its size, and the row of position 0
  int hidden;                         // the MLP's width
  float epsilon;
  Activation activation;
  float score_scale;                   // of attention
  bool scale_by_layer;                 // scores are also divided by the layer's number, from 1
  float embedding_scale, logit_scale;  // folded into vectors as they load; 0 for none
  float gain_offset, branch_scale;     // likewise: added to every gain; a factor of the gains after branches
  bool parallel_residual;              // the MLP reads what attention reads
  bool tied;                           // as the config claims; the tensors decide
  unsigned features;
  Rope rope;
  Rope local_rope;  // if it has a width, the layers that slide take this one
  bool skips_rope[MAX_LAYERS];
  int window;  // of the layers that slide, or 0
  bool slides[MAX_LAYERS];
  Quantization quantization;
  SpecialTokens tokens;
  GenerationDefault defaults[CONFIG_DEFAULTS];
} ModelConfig;

// The weights as a back end holds them.
typedef struct {
  const float *attention_gain, *attention_bias, *mlp_gain, *mlp_bias;  // of the two norms, [width]
  Matrix qkv, out, up, down;
  const float *qkv_bias, *out_bias, *up_bias, *down_bias;
  const float *query_gain, *key_gain;  // [head_size]
  const float *out_gain, *down_gain;   // of the norms after the branches, [width]
} LayerWeights;

typedef struct {
  Matrix embedding, head;  // one and the same when tied
  Level embedding_level, head_level;
  const float *positions;                        // [position_rows, width]
  const float *frequencies, *local_frequencies;  // [head_size / 2]
  const float *final_gain, *final_bias;          // [width]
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
  EXTENT_POSITIONS,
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
  unsigned needs;     // a Feature, or 0
  const char *alias;  // another name, or NULL
} TensorSpec;

#define IN_MODEL(member) .offset = offsetof(ModelWeights, member)
#define IN_LAYER(member) .offset = offsetof(LayerWeights, member)

// Entries of a layer's table, by the module's name. A row map is PLAIN, or a field of RowMap.
// clang-format off
#define PLAIN 0
#define ROTARY(extent) .rotary = EXTENT_##extent
#define GATE_UP .interleaved_slices = 2
#define MATRIX(name, rows, columns, member, row_map) \
  {name ".weight", ROLE_MATRIX, EXTENT_##rows, EXTENT_##columns, IN_LAYER(member), .map = {row_map}}
#define BIAS(name, size, member, row_map, feature) \
  {name ".bias", ROLE_BIAS, EXTENT_ONE, EXTENT_##size, IN_LAYER(member), .map = {row_map}, .needs = (feature)}
#define GAIN(name, size, member, row_map, feature) \
  {name ".weight", ROLE_GAIN, EXTENT_ONE, EXTENT_##size, IN_LAYER(member), .map = {row_map}, .needs = (feature)}
#define LAYER_NORM(name, gain, bias) GAIN(name, WIDTH, gain, PLAIN, 0), BIAS(name, WIDTH, bias, PLAIN, 0)
// clang-format on

typedef struct {
  const char *name;    // after "random:"
  const char *config;  // as config.json would have it
} Preset;

// Lists end with a NULL name.
struct Family {
  const char *name;                   // config.json's model_type
  const char *architecture;           // and its `architectures`, for configs older than model_type
  DType default_dtype, preset_dtype;  // for loading, and of random weights before they load
  const Preset *presets;              // or NULL
  const char *const *prefixes;        // any of these may come before a tensor's name
  const char *layer_prefix;           // then this, the layer's number and a dot
  const TensorSpec *model_tensors, *layer_tensors;
  bool either_layout;  // matrices may be [in, out] too: a layer's first, with more outputs than inputs, tells
  bool equalizes;      // its layers are gated, have no norm biases, and are equalized for INT8
  bool centres_keys;   // they are large and nearly constant where RoPE leaves them alone
  const char *bias_field;  // the one that decides all biases, for messages; NULL if it is as in Llama
  const char *layers_field, *extent_fields[EXTENT_COUNT];  // the config's words for sizes, for messages

  // Fills everything but `family`, which is set; `tokens` with their defaults.
  bool (*read_config)(ModelConfig *config, const Json *json, Error *error);
  void (*forward)(Plan *plan, const ModelConfig *config, const ModelWeights *weights);
};

extern const Family gpt2_family, gpt_neo_family, gpt_neox_family, opt_family, llama_family, mistral_family,
    phi3_family, granite_family, smollm3_family, qwen2_family, qwen3_family, gemma3_family;
extern const Family *const families[];  // all of them, then NULL

int family_extent(const ModelConfig *config, Extent extent);
static inline int family_window(const ModelConfig *config, int layer) {
  return config->slides[layer] ? config->window : 0;
}

// For read_config. Each leaves the config's default alone if `key` is absent.
bool family_read_activation(ModelConfig *config, const Json *json, const char *key, Error *error);
bool family_read_epsilon(ModelConfig *config, const Json *json, const char *key, Error *error);
// The sizes that most configs spell alike, and the MLP's width.
bool family_read_sizes(ModelConfig *config, const Json *json, const char *hidden_key, Error *error);
// The window of the layers that slide, if any do. `window` is the default, or 0 for none. A null means none.
bool family_read_window(ModelConfig *config, const Json *json, const char *key, int window, Error *error);
// RoPE's fields, into `rope` or, for a local style, `local_rope`.
bool family_read_rope(ModelConfig *config, const Json *json, const RopeStyle *style, Error *error);
// Completes the shape of a model whose heads share out its width, and scales scores by their size.
bool family_split_width(ModelConfig *config, const Json *json, const char *heads_key, const char *width_key,
                        Error *error);
// The ids for a config that names none, if the vocabulary has them.
void family_default_tokens(ModelConfig *config, int bos, int eos);
