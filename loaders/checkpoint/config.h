// The parts of config.json and generation_config.json that mean the same in every family.
#pragma once

#include "loaders/json.h"

enum { CONFIG_MAX_BYTES = 4 << 20, CONFIG_MAX_EOS_TOKENS = 16 };

typedef struct {
  int bos;  // or -1
  int eos[CONFIG_MAX_EOS_TOKENS], eos_count;
} SpecialTokens;

// What generation_config.json recommends, under the names of request options. An empty value is none.
enum { CONFIG_DEFAULTS = 6 };
typedef struct {
  const char *option, *field;
  char value[32];
} GenerationDefault;

// Fails unless `config` is an object that describes a decoder.
bool config_check(const Json *config, const Notices *notices, Error *error);

// A size from 1 to `max` that may go by a second name. Leaves *out alone if neither is given.
bool config_get_size(int *out, const Json *config, const char *key, const char *alias, int max, Error *error);

// A number from 1e-6 to 1e18, so that its square and its inverse fit a float. A *out of 0 is no default.
bool config_get_positive(double *out, const Json *config, const char *key, Error *error);

// Overrides `tokens` with the ids that `json` gives. A null means none if `null_clears`, as in config.json,
// and otherwise nothing, as in generation_config.json. Ids outside the vocabulary are dropped with a notice.
bool config_read_tokens(SpecialTokens *tokens, const Json *json, bool null_clears, int vocabulary,
                        const Notices *notices, Error *error);

// The values are copied as written, for whoever knows the options to check. As in transformers, a temperature
// counts only with do_sample.
void config_read_defaults(GenerationDefault out[CONFIG_DEFAULTS], const Json *json);
