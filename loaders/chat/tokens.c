// The sources are read from the weakest to the strongest: the tokenizer's class, tokenizer_config.json and
// special_tokens_map.json.
#include "loaders/chat/tokens.h"

#include <stdlib.h>

#include "engine/base/file.h"
#include "engine/base/utf8.h"
#include "loaders/chat/strings.h"

#define END_OF_TEXT "<|endoftext|>"

static const char *const DEFAULTED[] = {"bos_token", "eos_token", "unk_token", "pad_token"};

static const struct {
  const char *names;  // of the class, and of the model types that stand for it
  const char *tokens[COUNT_OF(DEFAULTED)];
} CLASSES[] = {
    {"GPT2Tokenizer GPT2TokenizerFast gpt2", {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, NULL}},
    {"GPTNeoXTokenizer GPTNeoXTokenizerFast gpt_neox",
     {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, "<|padding|>"}},
    {"Qwen2Tokenizer Qwen2TokenizerFast qwen2 qwen3", {NULL, END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"PreTrainedTokenizer PreTrainedTokenizerFast TokenizersBackend", {NULL}},
    {"LlamaTokenizer LlamaTokenizerFast llama", {NULL}},  // when it is byte-level, as all are here
};

static Value copy_text(Machine *machine, Text text) {
  const bool is_text = text.bytes && utf8_valid_length(text.bytes, text.length) == text.length;
  char *copy = is_text ? machine_allocate(machine, text.length) : NULL;
  return copy ? value_string((String){memcpy(copy, text.bytes, text.length), text.length, NULL}) : UNDEFINED;
}

// Without a text the variable is undefined.
static void set_token(Machine *machine, Value tokens, const char *name, Text text) {
  value_put(machine, tokens, copy_text(machine, text_of(name)), copy_text(machine, text));
}

// Empty if there is no such file beside the tokenizer.
static Json read_beside(Machine *machine, const Tokenizer *tokenizer, const char *name) {
  Json json = {0};
  const char *folder = tokenizer_folder(tokenizer);
  if (!folder || machine->failed) return json;
  char *path = path_join(folder, name, machine->error);
  machine->failed =
      !path || (path_exists(path) && !json_read_file(&json, path, MAX_SETTINGS_BYTES, machine->error));
  free(path);
  json.file = name;
  return json;
}

// A string, or an object with its `content`.
static Text text_in(json_object *token) {
  if (json_object_is_type(token, json_type_object)) token = json_object_object_get(token, "content");
  if (!json_object_is_type(token, json_type_string)) return (Text){0};
  return (Text){json_object_get_string(token), (size_t)json_object_get_string_len(token)};
}

static bool set_class_defaults(Machine *machine, Value tokens, Text class) {
  for (size_t i = 0; class.bytes && i < COUNT_OF(CLASSES); i++) {
    if (word_index(CLASSES[i].names, (String){class.bytes, class.length, NULL}) < 0) continue;
    for (size_t j = 0; j < COUNT_OF(DEFAULTED); j++) {
      if (CLASSES[i].tokens[j]) set_token(machine, tokens, DEFAULTED[j], text_of(CLASSES[i].tokens[j]));
    }
    return true;
  }
  return false;
}

// Where no file names a known class, the tokenizer's own BOS and EOS stand in.
static void set_defaults(Machine *machine, Value tokens, const Tokenizer *tokenizer, const Json *config) {
  const Text class = text_in(json_field(config, "tokenizer_class").value);
  Json model = class.bytes ? (Json){0} : read_beside(machine, tokenizer, "config.json");
  if (!set_class_defaults(machine, tokens,
                          class.bytes ? class : text_in(json_field(&model, "model_type").value))) {
    Text text;
    text.bytes = tokenizer_token(tokenizer, tokenizer_bos(tokenizer), &text.length);
    set_token(machine, tokens, "bos_token", text);
    text.bytes = tokenizer_token(tokenizer, tokenizer_eos(tokenizer), &text.length);
    set_token(machine, tokens, "eos_token", text);
  }
  json_close(&model);
}

static void set_members(Machine *machine, Value tokens, json_object *members, const char *ending) {
  if (!json_object_is_type(members, json_type_object)) return;
  json_object_iter member;
  json_object_object_foreachC(members, member) {
    const size_t length = strlen(member.key);
    if (length >= strlen(ending) && strcmp(member.key + length - strlen(ending), ending) == 0)
      set_token(machine, tokens, member.key, text_in(member.val));
  }
}

static void set_from_file(Machine *machine, Value tokens, const Json *file) {
  set_members(machine, tokens, file->value, "_token");
  set_members(machine, tokens, json_field(file, "extra_special_tokens").value, "");
}

Value tokens_read(Machine *machine, const Tokenizer *tokenizer, const Json *config) {
  const Value tokens = value_new(machine, VALUE_DICT);
  set_defaults(machine, tokens, tokenizer, config);
  set_from_file(machine, tokens, config);
  // Only configs from before that field leave their tokens to the other file.
  if (json_field(config, "added_tokens_decoder").value) return tokens;
  Json map = read_beside(machine, tokenizer, "special_tokens_map.json");
  set_from_file(machine, tokens, &map);
  json_close(&map);
  return tokens;
}
