// Reading a minf_options. Every getter takes NULL for the defaults.
#pragma once

#include "engine/base/error.h"
#include "engine/grammar/grammar.h"
#include "engine/include/mini_infer.h"

// In the order of the table in options.c.
typedef enum {
  OPTION_DEVICE,
  OPTION_DTYPE,
  OPTION_QUANTIZE,
  OPTION_THREADS,
  OPTION_LORA,
  OPTION_TOKENIZER,
  OPTION_CHAT_TEMPLATE,
  OPTION_REVISION,
  OPTION_OFFLINE,
  OPTION_KERNELS,
  OPTION_ATTENTION,
  OPTION_GEMM,
  OPTION_GRAPHS,
  OPTION_OVERLAP,
  OPTION_DETERMINISTIC,
  OPTION_CONTEXT,
  OPTION_SEQUENCES,
  OPTION_STEP_TOKENS,
  OPTION_CHUNK_TOKENS,
  OPTION_CACHE_TOKENS,
  OPTION_CACHE_SIZING,
  OPTION_KV_DTYPE,
  OPTION_PREFIX_REUSE,
  OPTION_SPECULATE,
  OPTION_TUNING,
  OPTION_PROFILE,
  OPTION_ADD_BOS,
  OPTION_THINKING,
  OPTION_CHAT_END,
  OPTION_MAX_TOKENS,
  OPTION_MIN_TOKENS,
  OPTION_TEMPERATURE,
  OPTION_TOP_K,
  OPTION_TOP_P,
  OPTION_MIN_P,
  OPTION_REPETITION_PENALTY,
  OPTION_PRESENCE_PENALTY,
  OPTION_FREQUENCY_PENALTY,
  OPTION_LOGIT_BIAS,
  OPTION_ALLOW_TOKEN,
  OPTION_JSON_SCHEMA,
  OPTION_REGEX,
  OPTION_CHOICE,
  OPTION_SEED,
  OPTION_STOP,
  OPTION_STOP_TOKEN,
  OPTION_KEEP_STOP,
  OPTION_IGNORE_EOS,
  OPTION_SKIP_SPECIAL_TOKENS,
  OPTION_LOGPROBS,
  OPTION_TOP_LOGPROBS,
  OPTION_SCORE_FROM,
  OPTION_DISTRIBUTIONS,
  OPTION_JOB_TOKENS,
  OPTION_PRIVATE,
  OPTION_TOOLS,
  OPTION_TOOL_CHOICE,
  OPTION_ALLOW_TOOL,
  OPTION_PARALLEL_CALLS,
  OPTION_SPLIT_REASONING,
  OPTION_POOLING,
  OPTION_NORMALIZE,
  OPTION_DIMENSIONS,
  OPTION_COUNT
} Option;

uint64_t option_uint64(const minf_options *options, Option option);
int option_int(const minf_options *options, Option option);
float option_float(const minf_options *options, Option option);

// A choice, flag or string. A list's items each end in a NUL, and an empty one follows the last.
const char *option_text(const minf_options *options, Option option);
bool option_is(const minf_options *options, Option option, const char *value);
bool option_was_given(const minf_options *options, Option option);
size_t option_list_bytes(const char *list);

// One item of "logit-bias". False if it is malformed or out of range.
bool option_parse_bias(int32_t *token, float *bias, const char *item);

// Borrowed, or NULL. A schema or regular expression has one from when it is set. "tools" has the one that
// options_keep_calls took over, until an option that bears on it changes.
Grammar *option_grammar(const minf_options *options, Option option);
void options_keep_calls(minf_options *options, Grammar *grammar);

const Notices *options_notices(const minf_options *options);

// False if the user cancels.
bool options_progress(const minf_options *options, const char *task, const char *item, uint64_t done,
                      uint64_t total);
