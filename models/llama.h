// What Llama lends to its kin, which differ from it in their configs and hardly in their layers.
#pragma once

#include "models/family.h"

// transformers' defaults for one of them.
typedef struct {
  int layers, width, hidden, heads, head_size, vocabulary, context;  // a head size of 0 is width / heads
  float epsilon;
  bool tied;
  RopeStyle rope;
} LlamaDefaults;

#define LLAMA_ROPE(base) \
  { .theta = (base), .theta_key = "rope_theta" }

// Reads what all of them have. It leaves the model with no biases and no special tokens.
bool llama_read_config(ModelConfig *config, const Json *json, const LlamaDefaults *defaults, Error *error);
// attention_bias, and mlp_bias if `with_mlp`.
bool llama_read_biases(ModelConfig *config, const Json *json, bool with_mlp, Error *error);
// Whether some layer has a sliding window, by layer_types. Leaves *slides alone without that list.
bool llama_read_layer_types(bool *slides, const Json *json, Error *error);

void llama_forward(Plan *plan, const ModelConfig *config, const ModelWeights *model);
extern const TensorSpec llama_model_tensors[], llama_layer_tensors[];
extern const char *const llama_prefixes[];

// The fields of a Family that all of them share.
// clang-format off
#define LLAMA_KIN                                                                                       \
  .default_dtype = DTYPE_BF16, .preset_dtype = DTYPE_BF16, .prefixes = llama_prefixes,                  \
  .layer_prefix = "layers.", .model_tensors = llama_model_tensors, .equalizes = true,                   \
  .forward = llama_forward, .layers_field = "num_hidden_layers",                                        \
  .extent_fields = {[EXTENT_WIDTH] = "hidden_size",                                                     \
                    [EXTENT_QKV] = "(num_attention_heads + 2 num_key_value_heads) x head_dim",          \
                    [EXTENT_QUERIES] = "num_attention_heads x head_dim",                                \
                    [EXTENT_KEYS] = "num_key_value_heads x head_dim",                                   \
                    [EXTENT_HEAD] = "head_dim",                                                         \
                    [EXTENT_HIDDEN] = "intermediate_size",                                              \
                    [EXTENT_GATE_AND_UP] = "2 x intermediate_size",                                     \
                    [EXTENT_VOCABULARY] = "vocab_size"}

// The start of a preset's config.
#define LLAMA_SHAPE(layers, width, hidden, heads, kv_heads, vocabulary, context, theta, tied)                  \
  "{\"num_hidden_layers\": " #layers ", \"hidden_size\": " #width ", \"intermediate_size\": " #hidden          \
  ", \"num_attention_heads\": " #heads ", \"num_key_value_heads\": " #kv_heads ", \"vocab_size\": " #vocabulary \
  ", \"max_position_embeddings\": " #context ", \"rope_theta\": " #theta ", \"tie_word_embeddings\": " #tied ", "
// clang-format on
