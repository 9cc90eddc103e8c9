// Finds and reads a tokenizer's files, and answers questions about its tokens.
#include "loaders/tokenizer/tokenizer.h"

#include <stdlib.h>

#include "engine/base/file.h"
#include "loaders/tokenizer/parts.h"
#include "loaders/tokenizer/tables.h"

typedef enum {
  FILE_JSON,
  FILE_VOCABULARY,
  FILE_MERGES,
  FILE_ADDED,
  FILE_CONFIG,
  FILE_SPECIAL,
  FILE_COUNT
} FileRole;

static const char *const FILE_NAMES[FILE_COUNT] = {
    "tokenizer.json",         "vocab.json", "merges.txt", "added_tokens.json", "tokenizer_config.json",
    "special_tokens_map.json"};

bool tokenizer_present(const char *folder) {
  return path_exists_in(folder, FILE_NAMES[FILE_JSON]) ||
         (path_exists_in(folder, FILE_NAMES[FILE_VOCABULARY]) &&
          path_exists_in(folder, FILE_NAMES[FILE_MERGES]));
}

bool tokenizer_is_binary(const char *path) {
  if (path_is_folder(path)) return !tokenizer_present(path) && path_exists_in(path, "tokenizer.model");
  return strcmp(path_name(path), "tokenizer.model") == 0;
}

static bool read_large_file(Tokenizer *tokenizer, const char *path, FileRole role, const Notices *notices,
                            Error *error) {
  Text text;
  char *bytes = file_read(path, MAX_TOKENIZER_FILE_BYTES, &text.length, error);
  text.bytes = bytes;
  Vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
  bool read = bytes && tables_check_text(&text, path, error);
  if (read && role == FILE_JSON) read = read_tokenizer_json(tokenizer, path, text, notices, error);
  if (read && role == FILE_VOCABULARY) read = tables_read_vocabulary(vocabulary, path, "", text, text, error);
  if (read && role == FILE_MERGES) read = tables_read_merge_lines(vocabulary, path, text, error);
  free(bytes);
  return read;
}

static bool read_optional(Json *root, const char *path, Error *error) {
  return !path_exists(path) || (json_read_file(root, path, MAX_SETTINGS_BYTES, error) &&
                                json_require(root, NULL, json_type_object, error));
}

// Unlike JSON, a merges.txt that ends early is well-formed. It shows in the tokens past the last merge's.
static void check_for_lost_merges(const Vocabulary *vocabulary, const char *path, const Notices *notices) {
  enum { USUAL_EXTRAS = 16 };  // padding and such
  size_t unreachable = 0;
  for (size_t id = vocabulary->id_count; id > 0 && !vocabulary->tokens[id - 1].is_merged; id--) {
    const Token *token = &vocabulary->tokens[id - 1];
    unreachable += token->kind == TOKEN_BYTES && token->length > 1 && !token->added;
  }
  if (unreachable > USUAL_EXTRAS) {
    notice(notices, "%s: no merge gives the vocabulary's last %zu tokens; the file may be cut off", path,
           unreachable);
  }
}

static bool read_loose_form(Tokenizer *tokenizer, char *const *paths, const Settings *settings,
                            const Notices *notices, Error *error) {
  Json added_ids = {0};
  const bool read = read_large_file(tokenizer, paths[FILE_VOCABULARY], FILE_VOCABULARY, notices, error) &&
                    read_large_file(tokenizer, paths[FILE_MERGES], FILE_MERGES, notices, error) &&
                    bpe_prepare(&tokenizer->bpe, error) &&
                    read_optional(&added_ids, paths[FILE_ADDED], error) &&
                    read_loose_settings(tokenizer, settings, &added_ids, notices, error);
  json_close(&added_ids);
  if (read) check_for_lost_merges(&tokenizer->bpe.vocabulary, paths[FILE_MERGES], notices);
  return read;
}

static bool read_folder(Tokenizer *tokenizer, const char *folder, bool is_loose, const Notices *notices,
                        Error *error) {
  char *paths[FILE_COUNT] = {0};
  tokenizer->folder = format_text(error, "%s", folder);
  bool read = tokenizer->folder != NULL;
  for (int i = 0; read && i < FILE_COUNT; i++)
    read = (paths[i] = path_join(folder, FILE_NAMES[i], error)) != NULL;
  Settings settings = {0};
  read = read && read_optional(&settings.config, paths[FILE_CONFIG], error) &&
         read_optional(&settings.special_tokens, paths[FILE_SPECIAL], error) &&
         (is_loose ? read_loose_form(tokenizer, paths, &settings, notices, error)
                   : read_large_file(tokenizer, paths[FILE_JSON], FILE_JSON, notices, error) &&
                         read_bos_and_eos(tokenizer, &settings, error));
  if (read && !is_loose) compare_settings(tokenizer, &settings, notices);
  json_close(&settings.config);
  json_close(&settings.special_tokens);
  for (int i = 0; i < FILE_COUNT; i++) free(paths[i]);
  return read;
}

static bool is_named(const char *path, FileRole role) {
  return strcmp(path_name(path), FILE_NAMES[role]) == 0;
}

static bool read_path(Tokenizer *tokenizer, const char *path, const Notices *notices, Error *error) {
  if (tokenizer_is_binary(path)) return FAIL(error, ERROR_UNSUPPORTED, "%s: " BINARY_TOKENIZER, path);
  if (path_is_folder(path)) {
    if (!tokenizer_present(path)) {
      return FAIL(error, ERROR_FILE,
                  "%s: has no tokenizer; it needs tokenizer.json, or vocab.json and merges.txt", path);
    }
    return read_folder(tokenizer, path, !path_exists_in(path, FILE_NAMES[FILE_JSON]), notices, error);
  }
  const bool is_loose = is_named(path, FILE_VOCABULARY) || is_named(path, FILE_MERGES);
  if (!is_loose && !is_named(path, FILE_JSON)) {
    // What lies beside a file of another name may belong to another tokenizer.
    return read_large_file(tokenizer, path, FILE_JSON, notices, error) &&
           read_bos_and_eos(tokenizer, &(Settings){0}, error);
  }
  char *folder = path_parent(path, error);
  const bool read = folder && read_folder(tokenizer, folder, is_loose, notices, error);
  free(folder);
  return read;
}

Tokenizer *tokenizer_open(const char *path, const Notices *notices, Error *error) {
  Tokenizer *tokenizer = allocate(1, sizeof *tokenizer, error);
  if (!tokenizer) return NULL;
  tokenizer->bpe.unknown = -1;
  if (read_path(tokenizer, path, notices, error) && added_prepare(&tokenizer->added, error)) return tokenizer;
  tokenizer_close(tokenizer);
  return NULL;
}

void tokenizer_close(Tokenizer *tokenizer) {
  if (!tokenizer) return;
  added_free(&tokenizer->added);
  splitter_free(&tokenizer->splitter);
  vocabulary_free(&tokenizer->bpe.vocabulary);
  free(tokenizer->folder);
  free(tokenizer);
}

const char *tokenizer_folder(const Tokenizer *tokenizer) { return tokenizer->folder; }

int32_t tokenizer_id_count(const Tokenizer *tokenizer) { return (int32_t)tokenizer->bpe.vocabulary.id_count; }

const char *tokenizer_token(const Tokenizer *tokenizer, int32_t id, size_t *length) {
  const Vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
  *length = 0;
  if (!vocabulary_has(vocabulary, id)) return NULL;
  // An added token is plain text, unless it shares its id with bytes that ordinary text gives: added to
  // GPT-2, "é" takes the id of the byte 0xE9, which many other characters need.
  const Token *token = &vocabulary->tokens[id];
  const bool is_plain = token->added && (vocabulary->has_pieces ? token->kind == TOKEN_TEXT
                                                                : !token->is_merged && token->length > 1);
  const Text text =
      is_plain ? tokenizer->added.tokens[token->added - 1].decoded : vocabulary_bytes(vocabulary, id);
  *length = text.length;
  return text.bytes;
}

bool tokenizer_strips_space(const Tokenizer *tokenizer) { return tokenizer->decoder.strips_space; }

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id) {
  const Vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
  const uint32_t added = vocabulary_has(vocabulary, id) ? vocabulary->tokens[id].added : 0;
  return added && tokenizer->added.tokens[added - 1].is_special;
}

int32_t tokenizer_bos(const Tokenizer *tokenizer) { return tokenizer->bos; }
int32_t tokenizer_eos(const Tokenizer *tokenizer) { return tokenizer->eos; }
