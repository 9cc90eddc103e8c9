// The file is one JSON object: {"mini_infer_batch": VERSION, "answers": {...}, "rounding": {...}, "input":
// ...}. The two inner objects map a flag, or what stands for one, to a string. A flag at its default is left
// out.
#include "tools/batch/settings.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/base/file.h"
#include "tools/common/terminal.h"

enum { VERSION = 1 };
#define VERSION_KEY "mini_infer_batch"

// Flags that change how sums are ordered; and flags that change nothing, or count by what they lead to.
static const char ROUNDING_FLAGS[] =
    "kernels attention gemm chunk-tokens prefix-reuse speculate deterministic tuning block";
static const char OTHER_FLAGS[] =
    "file format output resume json offline revision graphs overlap device threads sequences step-tokens "
    "cache-tokens "
    "dtype context lora tokenizer chat-template";

static const char *const MODEL_FILES[] = {"config.json",
                                          "generation_config.json",
                                          "adapter_config.json",
                                          "tokenizer.json",
                                          "tokenizer_config.json",
                                          "special_tokens_map.json",
                                          "added_tokens.json",
                                          "vocab.json",
                                          "merges.txt",
                                          "chat_template.jinja"};

// This is to notice a change, and not to withstand a forger. SHA-256 would take a minute for a large model.
static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
  return hash ^ hash >> 32;
}

static uint64_t hash_file(const char *path) {
  FILE *file = fopen(path, "rbe");
  uint64_t hash = 1, words[1 << 13];
  for (size_t bytes = sizeof words; file && bytes == sizeof words; hash = mix(hash, bytes)) {
    exit_if_interrupted();
    bytes = fread(words, 1, sizeof words, file);
    memset((char *)words + bytes, 0, sizeof words - bytes);
    for (size_t i = 0; i * sizeof *words < bytes; i++) hash = mix(hash, words[i]);
  }
  if (!file || ferror(file)) fail("cannot read %s: %s", path, strerror(errno));
  fclose(file);
  return hash;
}

static bool is_file(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static uint64_t hash_folder(const char *folder, bool with_weights) {
  DIR *entries = opendir(folder);
  if (!entries) fail("cannot read %s: %s", folder, strerror(errno));
  TextBuffer path = {0};
  uint64_t sum = 0;  // in any order
  for (const struct dirent *entry = NULL; (entry = readdir(entries));) {
    bool counts = with_weights && path_has_suffix(entry->d_name, ".safetensors");
    for (size_t i = 0; i < COUNT_OF(MODEL_FILES); i++) counts |= !strcmp(entry->d_name, MODEL_FILES[i]);
    buffer_cut(&path, 0);
    buffer_format(&path, "%s/%s", folder, entry->d_name);
    if (counts && is_file(path.bytes)) sum += hash_file(path.bytes);
  }
  closedir(entries);
  buffer_free(&path);
  return sum;
}

// Files count by their content, so that they may be moved. A preset or a hub's name stands for itself.
static void put_source(TextBuffer *json, const char *key, const char *path) {
  if (!path || !*path) return;
  if (!path_is_folder(path) && !is_file(path)) {
    json_put_string(json, key, path);
    return;
  }
  uint64_t hash = is_file(path) ? hash_file(path) : hash_folder(path, true);
  if (is_file(path) && path_has_suffix(path, ".safetensors")) {
    char *folder = path_parent(path, &(Error){0});
    if (!folder) fail_out_of_memory();
    hash += hash_folder(folder, false);
    free(folder);
  }
  json_put_string(json, key, phrase("files %016" PRIx64, hash).text);
}

// So that 0.70 and .7 are one setting.
static void add_plainly(TextBuffer *text, const Flag *flag, const char *value) {
  if (flag->type == FLAG_NUMBER) {
    buffer_format(text, "%.9g", strtod(value, NULL));
  } else if (flag->type == FLAG_LIST) {
    json_put_string(text, NULL, value);
  } else {
    buffer_put(text, value);
  }
}

static void put_flags(TextBuffer *json, const Arguments *arguments, bool of_rounding) {
  Flag flag;
  for (size_t i = 0; command_flag(arguments->command, i, &flag); i++) {
    const Setting *last = setting_of(arguments, flag.name);
    if (!last || has_word(OTHER_FLAGS, flag.name) || has_word(ROUNDING_FLAGS, flag.name) != of_rounding)
      continue;
    TextBuffer value = {0};
    buffer_put(&value, "");
    for (const Setting *each = flag.type == FLAG_LIST ? arguments->settings : last; each <= last; each++) {
      if (!strcmp(each->flag.name, flag.name)) add_plainly(&value, &flag, each->values[0]);
    }
    if (flag.type == FLAG_STRING ||
        strcmp(value.bytes, flag.type == FLAG_SWITCH ? "off" : flag.fallback) != 0)
      json_put_string(json, phrase("--%s", flag.name).text, value.bytes);
    buffer_free(&value);
  }
}

static TextBuffer describe(const Arguments *arguments, minf_model *model, minf_engine *engine) {
  json_object *about = describe_model(model);
  TextBuffer json = {0};
  json_begin(&json, NULL, '{');
  json_put_integer(&json, VERSION_KEY, VERSION);
  json_begin(&json, "answers", '{');
  put_source(&json, "the model", field(about, "path"));
  put_source(&json, "the base model", field(about, "base"));
  put_source(&json, "the adapter", field(about, "lora"));
  put_source(&json, "--tokenizer", argument(arguments, "tokenizer"));
  put_source(&json, "--chat-template", argument(arguments, "chat-template"));
  json_put_string(&json, "--dtype", field(about, "dtype"));
  json_put_string(&json, "--context", phrase("%" PRId64, minf_engine_get(engine, "context")).text);
  put_flags(&json, arguments, false);
  json_end(&json, '}');
  json_begin(&json, "rounding", '{');
  json_put_string(&json, "the version", minf_version());
  json_put_string(&json, "the device", field(about, "device_name"));
  static const char *const sizes[][2] = {
      {"--sequences", "sequences"}, {"--step-tokens", "step_tokens"}, {"--cache-tokens", "cache_tokens"}};
  for (size_t i = 0; i < COUNT_OF(sizes); i++)
    json_put_string(&json, sizes[i][0], phrase("%" PRId64, minf_engine_get(engine, sizes[i][1])).text);
  put_flags(&json, arguments, true);
  json_end(&json, '}');
  const char *input = argument(arguments, "file");
  if (input && strcmp(input, "-") != 0 && is_file(input)) put_source(&json, "input", input);
  buffer_put(&json, "}\n");
  json_object_put(about);
  return json;
}

// NULL unless the file holds settings.
static json_object *read_settings(const char *path) {
  json_object *settings = is_file(path) ? json_object_from_file(path) : NULL;
  if (field_integer(settings, VERSION_KEY) > 0) return settings;
  json_object_put(settings);
  return NULL;
}

void settings_write(const char *path, const Arguments *arguments, minf_model *model, minf_engine *engine) {
  json_object *old = read_settings(path);
  if (!old && path_exists(path))
    fail("%s is in the way of the output's settings; move it, or name another --output", path);
  json_object_put(old);
  TextBuffer json = describe(arguments, model, engine);
  Error error;
  if (!file_replace(path, "", json.bytes, json.length, &error)) fail("%s", error.message);
  buffer_free(&json);
}

static void add_change(TextBuffer *changes, const char *key, json_object *then, json_object *now) {
  const char *was = field_object(then, key) ? field(then, key) : "unset";
  const char *is = field_object(now, key) ? field(now, key) : "unset";
  if (field_object(then, key) && field_object(now, key) && !strcmp(was, is)) return;
  buffer_format(changes, "%s%s ", changes->length ? ", " : "", key);
  if (!strncmp(was, "files ", 6) && !strncmp(is, "files ", 6)) {
    buffer_put(changes, "has other files");
  } else if (strlen(was) > 80 || strlen(is) > 80) {
    buffer_put(changes, "differs");
  } else {
    buffer_format(changes, "was %s and is now %s", was, is);
  }
}

static TextBuffer list_changes(json_object *then, json_object *now) {
  TextBuffer changes = {0};
  json_object_object_foreach(now, key, value) {
    (void)value;
    add_change(&changes, key, then, now);
  }
  json_object_object_foreach(then, old_key, old_value) {
    (void)old_value;
    if (!field_object(now, old_key)) add_change(&changes, old_key, then, now);
  }
  return changes;
}

void settings_compare(const char *path, const Arguments *arguments, minf_model *model, minf_engine *engine) {
  json_object *then = read_settings(path);
  if (field_integer(then, VERSION_KEY) > VERSION)
    fail("cannot resume: %s is from a later version of mini-infer", path);
  if (!json_object_is_type(field_object(then, "answers"), json_type_object) ||
      !json_object_is_type(field_object(then, "rounding"), json_type_object))
    fail("cannot resume: %s, which tells what the output's answers came from, is missing or damaged", path);
  TextBuffer json = describe(arguments, model, engine);
  json_object *now = json_tokener_parse(json.bytes);
  if (!now) fail_out_of_memory();
  TextBuffer changes = list_changes(field_object(then, "answers"), field_object(now, "answers"));
  if (changes.length)
    fail("cannot resume with other settings: %s; go back to them, or name another --output", changes.bytes);
  changes = list_changes(field_object(then, "rounding"), field_object(now, "rounding"));
  if (changes.length)
    note("%s, so the remaining records may round differently than they would have", changes.bytes);
  if (field_object(then, "input") && field_object(now, "input") &&
      strcmp(field(then, "input"), field(now, "input")) != 0)
    note("%s has changed since the first run; the records that were answered must still be the same",
         argument(arguments, "file"));
  buffer_free(&changes);
  buffer_free(&json);
  json_object_put(then);
  json_object_put(now);
}
