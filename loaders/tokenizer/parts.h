// What a tokenizer is made of, and the readers that fill it in.
#pragma once

#include "loaders/json.h"
#include "loaders/tokenizer/added.h"
#include "loaders/tokenizer/bpe.h"
#include "loaders/tokenizer/split.h"

enum { MAX_TOKENIZER_FILE_BYTES = 128 << 20, MAX_TEMPLATE_IDS = 8 };

typedef struct {
  int32_t ids[MAX_TEMPLATE_IDS];
  size_t count;
} TemplateIds;

typedef struct {
  bool fuses;         // its later steps see the whole text, not each token
  bool strips_space;  // one, from the start of a whole text
} Decoder;

struct Tokenizer {
  AddedTokens added;
  Normalizer normalizer;
  Splitter splitter;
  Bpe bpe;
  Decoder decoder;
  TemplateIds prefix, suffix;  // what the post-processor puts around the text
  int32_t bos, eos;
  char *folder;
};

// The small files that lie beside either form. One that is absent has a NULL value.
typedef struct {
  Json config;          // tokenizer_config.json
  Json special_tokens;  // special_tokens_map.json
} Settings;

// The two forms, from the files' contents. `added_ids` is added_tokens.json.
bool read_tokenizer_json(Tokenizer *tokenizer, const char *file, Text text, const Notices *notices,
                         Error *error);
bool read_loose_settings(Tokenizer *tokenizer, const Settings *settings, const Json *added_ids,
                         const Notices *notices, Error *error);

// Gives a notice for each setting that would change the ids, but that tokenizer.json does not follow.
void compare_settings(const Tokenizer *tokenizer, const Settings *settings, const Notices *notices);

// Sets bos and eos, after either.
bool read_bos_and_eos(Tokenizer *tokenizer, const Settings *settings, Error *error);

// Fails because a field holds `found`, and lists what is `supported`.
bool refuse_value(const Json *json, const char *key, const char *found, const char *supported, Error *error);

// Reads an object with `content` and its switches, or a bare string, over the defaults in *token.
bool read_added_token(AddedToken *token, const Json *json, Error *error);

// Adds a token, with a notice if it gets another id than the file states in token.id (-1 for none).
bool define_added_token(Tokenizer *tokenizer, AddedToken token, const Json *source, const Notices *notices,
                        Error *error);
