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
// sliding_window, whose default is `window`, and layer_types, without which config->slides stays as it is.
bool llama_read_windows(ModelConfig *config, const Json *json, int window, Error *error);

void llama_forward(Plan *plan, const ModelConfig *config, const ModelWeights *model);
extern const TensorSpec llama_model_tensors[], llama_layer_tensors[];
extern const char *const llama_prefixes[];

// The fields of a Family that all of them share.
// clang-format off
#define LLAMA_KIN LLAMA_CHECKPOINTS, .forward = llama_forward
#define LLAMA_CHECKPOINTS                                                                               \
  .default_dtype = DTYPE_BF16, .preset_dtype = DTYPE_BF16, .prefixes = llama_prefixes,                  \
  .layer_prefix = "layers.", .model_tensors = llama_model_tensors, .equalizes = true,                   \
  .layers_field = "num_hidden_layers",                                                                  \
  .extent_fields = {[EXTENT_WIDTH] = "hidden_size",                                                     \
                    [EXTENT_QKV] = "(num_attention_heads + 2 num_key_value_heads) x head_dim",          \
                    [EXTENT_QUERIES] = "num_attention_heads x head_dim",                                \
                    [EXTENT_KEYS] = "num_key_value_heads x head_dim",                                   \
                    [EXTENT_HEAD] = "head_dim",                                                         \
                    [EXTENT_HIDDEN] = "intermediate_size",                                              \
                    [EXTENT_GATE_AND_UP] = "2 x intermediate_size",                                     \
                    [EXTENT_VOCABULARY] = "vocab_size"}

// With Qwen3's norm on each head.
#define LLAMA_ATTENTION_TENSORS                                                   \
  MATRIX("self_attn.q_proj", QUERIES, WIDTH, qkv, ROTARY(QUERIES)),               \
  MATRIX("self_attn.k_proj", KEYS, WIDTH, qkv, ROTARY(KEYS)),                     \
  MATRIX("self_attn.v_proj", KEYS, WIDTH, qkv, PLAIN),                            \
  BIAS("self_attn.q_proj", QUERIES, qkv_bias, ROTARY(QUERIES), WITH_QKV_BIAS),    \
  BIAS("self_attn.k_proj", KEYS, qkv_bias, ROTARY(KEYS), WITH_QKV_BIAS),          \
  BIAS("self_attn.v_proj", KEYS, qkv_bias, PLAIN, WITH_QKV_BIAS),                 \
  GAIN("self_attn.q_norm", HEAD, query_gain, ROTARY(HEAD), WITH_HEAD_NORM),       \
  GAIN("self_attn.k_norm", HEAD, key_gain, ROTARY(HEAD), WITH_HEAD_NORM),         \
  MATRIX("self_attn.o_proj", WIDTH, QUERIES, out, PLAIN),                         \
  BIAS("self_attn.o_proj", WIDTH, out_bias, PLAIN, WITH_OUT_BIAS)

// The start of a preset's config.
#define LLAMA_SHAPE(layers, width, hidden, heads, kv_heads, vocabulary, context, theta, tied)                  \
  "{\"num_hidden_layers\": " #layers ", \"hidden_size\": " #width ", \"intermediate_size\": " #hidden          \
  ", \"num_attention_heads\": " #heads ", \"num_key_value_heads\": " #kv_heads ", \"vocab_size\": " #vocabulary \
  ", \"max_position_embeddings\": " #context ", \"rope_theta\": " #theta ", \"tie_word_embeddings\": " #tied ", "
// clang-format on
