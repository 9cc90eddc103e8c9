// The small files around a tokenizer, which name its special tokens. For the loose form, vocab.json and
// merges.txt, they also hold what tokenizer.json would, over the defaults of transformers' GPT2Tokenizer.
#include <stdlib.h>

#include "engine/base/utf8.h"
#include "loaders/tokenizer/parts.h"
#include "loaders/tokenizer/scan.h"

static const char END_OF_TEXT[] = "<|endoftext|>";
static const char *const TOKEN_KEYS[] = {"bos_token", "eos_token", "unk_token", "pad_token",
                                         "sep_token", "cls_token", "mask_token"};
static const char *const LIST_KEYS[] = {"additional_special_tokens", "extra_special_tokens"};

bool read_added_token(AddedToken *token, const Json *json, Error *error) {
  const char *key = json_object_is_type(json->value, json_type_string) ? NULL : "content";
  if (!json_require_text(&token->content.bytes, &token->content.length, json, key, error) ||
      !json_get_bool(&token->is_special, json, "special", error)) {
    return false;
  }
  if (utf8_valid_length(token->content.bytes, token->content.length) < token->content.length) {
    return JSON_FAIL(error, ERROR_FILE, json, key, "is not valid UTF-8");
  }
  token->is_normalized = !token->is_special;
  return json_get_bool(&token->is_normalized, json, "normalized", error) &&
         json_get_bool(&token->is_single_word, json, "single_word", error) &&
         json_get_bool(&token->strips_left, json, "lstrip", error) &&
         json_get_bool(&token->strips_right, json, "rstrip", error);
}

bool define_added_token(Tokenizer *tokenizer, AddedToken token, const Json *source, const Notices *notices,
                        Error *error) {
  const int32_t stated = token.id;
  if (!added_define(&tokenizer->added, &tokenizer->bpe.vocabulary, &token, tokenizer->normalizer, error)) {
    error_prefix(error, "%s: %s", source->file, source->path);
    return false;
  }
  if (stated >= 0 && token.id >= 0 && token.id != stated) {
    notice(notices, "%s: %s: listed with id %d, but gets id %d, as in the tokenizers library", source->file,
           source->path, stated, token.id);
  }
  return true;
}

// A setting of tokenizer_config.json, or else of special_tokens_map.json.
static Json setting(const Settings *settings, const char *key) {
  const Json field = json_field(&settings->config, key);
  return field.value ? field : json_field(&settings->special_tokens, key);
}

// Leaves *id alone if the files do not have the key. An explicit null means that there is no such token.
static bool read_named_id(int32_t *id, const Vocabulary *vocabulary, const Settings *settings,
                          const char *key, Error *error) {
  if (json_object_object_get_ex(settings->config.value, key, NULL)) *id = -1;
  const Json field = setting(settings, key);
  AddedToken token = {0};
  if (!field.value) return true;
  if (!read_added_token(&token, &field, error)) return false;
  *id = added_find_id(vocabulary, token.content);
  return true;
}

bool read_bos_and_eos(Tokenizer *tokenizer, const Settings *settings, Error *error) {
  const Vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
  tokenizer->eos = added_find_id(vocabulary, text_of(vocabulary->has_pieces ? "</s>" : END_OF_TEXT));
  tokenizer->bos = added_find_id(vocabulary, text_of(vocabulary->has_pieces ? "<s>" : END_OF_TEXT));
  if (tokenizer->prefix.count) tokenizer->bos = tokenizer->prefix.ids[0];
  return read_named_id(&tokenizer->bos, vocabulary, settings, "bos_token", error) &&
         read_named_id(&tokenizer->eos, vocabulary, settings, "eos_token", error);
}

// A member of added_tokens.json, "CONTENT": ID, or of added_tokens_decoder, "ID": {"content": ...}.
typedef struct {
  AddedToken token;
  const Json *map;
  const char *key;
} Listed;

static bool read_listed(Listed *listed, bool is_by_id, Error *error) {
  const Json member = json_field(listed->map, listed->key);
  const Text key = text_of(listed->key);
  AddedToken *token = &listed->token;
  if (is_by_id) {
    JsonScanner scanner = scanner_of(key);
    if (!scan_integer(&scanner, INT32_MAX, &token->id) || !scan_end(&scanner)) {
      return JSON_FAIL(error, ERROR_FILE, &member, NULL, "the key must be an id");
    }
    return read_added_token(token, &member, error);
  }
  *token = (AddedToken){.content = key, .is_normalized = true};
  if (utf8_valid_length(key.bytes, key.length) < key.length) {
    return JSON_FAIL(error, ERROR_FILE, &member, NULL, "is not valid UTF-8");
  }
  return json_require(&member, NULL, json_type_int, error) &&
         json_get_int(&token->id, &member, NULL, 0, INT32_MAX, error);
}

static int compare_ids(const void *first, const void *second) {
  const Listed *a = first, *b = second;
  return a->token.id != b->token.id ? a->token.id - b->token.id : strcmp(a->key, b->key);
}

// The files are sorted as text, but ids are given out in order.
static bool define_listed(Tokenizer *tokenizer, const Json *map, bool is_by_id, const Notices *notices,
                          Error *error) {
  if (!map->value) return true;
  if (!json_require(map, NULL, json_type_object, error)) return false;
  const size_t count = json_count(map);
  Listed *list = allocate(count, sizeof *list, error);
  bool read = list != NULL;
  struct json_object_iterator member = json_object_iter_begin(map->value);
  for (size_t i = 0; read && i < count; i++, json_object_iter_next(&member)) {
    list[i].key = json_object_iter_peek_name(&member);
    list[i].map = map;
    read = read_listed(&list[i], is_by_id, error);
  }
  if (read) qsort(list, count, sizeof *list, compare_ids);
  for (size_t i = 0; read && i < count; i++) {
    const Json source = json_field(map, list[i].key);
    read = define_added_token(tokenizer, list[i].token, &source, notices, error);
  }
  free(list);
  return read;
}

// Makes a token special. One that added_tokens_decoder described keeps its switches, and one without an id
// is left out.
static bool mark_special(Tokenizer *tokenizer, AddedToken token, bool keeps_switches, Error *error) {
  Vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
  const int32_t id = added_find_id(vocabulary, token.content);
  if (id < 0) return true;
  const uint32_t added = vocabulary->tokens[id].added;
  if (added && keeps_switches) {
    tokenizer->added.tokens[added - 1].is_special = true;
    return true;
  }
  token.is_special = true;
  return added_define(&tokenizer->added, vocabulary, &token, (Normalizer){0}, error);
}

static bool read_special(Tokenizer *tokenizer, const Json *name, bool keeps_switches, Error *error) {
  AddedToken token = {.is_special = true};
  return !name->value ||
         (read_added_token(&token, name, error) && mark_special(tokenizer, token, keeps_switches, error));
}

static bool read_specials(Tokenizer *tokenizer, const Settings *settings, bool keeps_switches, Error *error) {
  const size_t with_default = 3;
  for (size_t i = 0; i < COUNT_OF(TOKEN_KEYS); i++) {
    const Json name = setting(settings, TOKEN_KEYS[i]);
    const AddedToken fallback = {.content = text_of(END_OF_TEXT)};
    if (!name.value && i < with_default && !mark_special(tokenizer, fallback, true, error)) return false;
    if (!read_special(tokenizer, &name, keeps_switches, error)) return false;
  }
  for (size_t i = 0; i < COUNT_OF(LIST_KEYS); i++) {
    const Json list = setting(settings, LIST_KEYS[i]);
    for (size_t j = 0; j < json_count(&list); j++) {
      const Json name = json_item(&list, j);
      if (!read_special(tokenizer, &name, keeps_switches, error)) return false;
    }
  }
  return true;
}

// Other classes, such as Qwen2Tokenizer, read the same two files but split words by other rules.
static bool check_class(const Json *config, Error *error) {
  const char *name = "GPT2Tokenizer";
  if (!json_get_text(&name, NULL, config, "tokenizer_class", error)) return false;
  return strcmp(name, "GPT2Tokenizer") == 0 || strcmp(name, "GPT2TokenizerFast") == 0 ||
         JSON_FAIL(
             error, ERROR_UNSUPPORTED, config, "tokenizer_class",
             "\"%s\" needs its tokenizer.json; vocab.json and merges.txt suffice only for GPT2Tokenizer",
             json_excerpt(name).text);
}

static bool read_template_switch(TemplateIds *ids, const Json *config, const char *key, int32_t id,
                                 Error *error) {
  bool adds = false;
  if (!json_get_bool(&adds, config, key, error)) return false;
  if (adds && id < 0) return JSON_FAIL(error, ERROR_FILE, config, key, "is true, but there is no such token");
  if (adds) ids->ids[ids->count++] = id;
  return true;
}

bool read_loose_settings(Tokenizer *tokenizer, const Settings *settings, const Json *added_ids,
                         const Notices *notices, Error *error) {
  const Json *config = &settings->config;
  const Json by_id = json_field(config, "added_tokens_decoder");
  const bool is_by_id = by_id.value != NULL;
  tokenizer->splitter = (Splitter){.steps = {{.kind = SPLIT_GPT2}}, .count = 1};
  return check_class(config, error) &&
         json_get_bool(&tokenizer->splitter.steps[0].adds_prefix_space, config, "add_prefix_space", error) &&
         define_listed(tokenizer, is_by_id ? &by_id : added_ids, is_by_id, notices, error) &&
         read_specials(tokenizer, settings, is_by_id, error) &&
         read_bos_and_eos(tokenizer, settings, error) &&
         read_template_switch(&tokenizer->prefix, config, "add_bos_token", tokenizer->bos, error) &&
         read_template_switch(&tokenizer->suffix, config, "add_eos_token", tokenizer->eos, error);
}

static void compare_switch(const Json *config, const char *key, bool actual, const char *remedy,
                           const Notices *notices) {
  const Json field = json_field(config, key);
  if (!json_object_is_type(field.value, json_type_boolean) || json_object_get_boolean(field.value) == actual)
    return;
  notice(notices, "%s: %s: is %s, but tokenizer.json decides the ids, and does otherwise%s", config->file,
         key, actual ? "false" : "true", remedy);
}

// transformers would add such a token, and then match it in text. Returns whether there was a notice.
static bool notice_unlisted(const Tokenizer *tokenizer, const Json *name, const Notices *notices) {
  const Vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
  AddedToken token = {0};
  if (!name->value || !read_added_token(&token, name, &(Error){0}) || !token.content.length) return false;
  const int32_t id = added_find_id(vocabulary, token.content);
  if (id >= 0 && vocabulary->tokens[id].added) return false;
  notice(notices,
         "%s: %s: \"%s\" is no added token of tokenizer.json, so in a text it is split like any other",
         name->file, name->path, json_excerpt_bytes(token.content.bytes, token.content.length).text);
  return true;
}

// Of a list or a map, the first is enough.
static void notice_first_unlisted(const Tokenizer *tokenizer, const Json *names, const Notices *notices) {
  if (json_object_is_type(names->value, json_type_object)) {
    json_object_iter member;
    json_object_object_foreachC(names->value, member) {
      const Json name = json_field(names, member.key);
      if (notice_unlisted(tokenizer, &name, notices)) return;
    }
    return;
  }
  for (size_t i = 0; i < json_count(names); i++) {
    const Json name = json_item(names, i);
    if (notice_unlisted(tokenizer, &name, notices)) return;
  }
}

void compare_settings(const Tokenizer *tokenizer, const Settings *settings, const Notices *notices) {
  const Json *config = &settings->config;
  const bool adds_bos = tokenizer->prefix.count > 0;
  bool adds_space = tokenizer->normalizer.adds_space;
  for (size_t i = 0; i < (size_t)tokenizer->splitter.count; i++)
    adds_space |= tokenizer->splitter.steps[i].adds_prefix_space;
  compare_switch(config, "add_bos_token", adds_bos,
                 adds_bos ? "; --add-bos off leaves BOS out" : "; --add-bos on adds BOS", notices);
  compare_switch(config, "add_eos_token", tokenizer->suffix.count > 0, "", notices);
  compare_switch(config, "add_prefix_space", adds_space, "", notices);
  if (tokenizer->normalizer.adds_space) compare_switch(config, "legacy", true, "", notices);
  compare_switch(config, "split_special_tokens", false, "", notices);
  for (size_t i = 0; i < COUNT_OF(TOKEN_KEYS); i++) {
    const Json name = setting(settings, TOKEN_KEYS[i]);
    notice_unlisted(tokenizer, &name, notices);
  }
  for (size_t i = 0; i <= COUNT_OF(LIST_KEYS); i++) {
    const Json names = setting(settings, i < COUNT_OF(LIST_KEYS) ? LIST_KEYS[i] : "added_tokens_decoder");
    notice_first_unlisted(tokenizer, &names, notices);
  }
}
