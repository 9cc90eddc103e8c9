#include "tools/common/session.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/utf8.h"
#include "tools/common/input.h"
#include "tools/common/scanner.h"
#include "tools/common/terminal.h"

void check(minf_status status) {
  if (status == MINF_OK) return;
  exit_if_interrupted();
  if (status == MINF_ERROR_USAGE) fail_usage("%s", minf_error_message());
  fail("%s", minf_error_message());
}

minf_options *copy_options(const minf_options *from) {
  minf_options *options = NULL;
  check(minf_options_create(&options, from));
  return options;
}

void set_option(minf_options *options, const char *name, const char *value) {
  check(minf_options_set(options, name, value));
}

void set_integer_option(minf_options *options, const char *name, int64_t value) {
  set_option(options, name, phrase("%lld", (long long)value).text);
}

static void show_notice(void *context, const char *message) {
  (void)context;
  note("%s", message);
}

minf_options *options_from(const Arguments *arguments) {
  minf_options *options = copy_options(NULL);
  minf_options_on_notice(options, show_notice, NULL);
  for (size_t i = 0; i < arguments->count; i++) {
    const Setting *setting = &arguments->settings[i];
    if (is_library_option(setting->flag.name)) set_option(options, setting->flag.name, setting->values[0]);
  }
  return options;
}

static int show_opening(void *context, const char *task, const char *item, uint64_t done, uint64_t total) {
  const double fraction = total ? (double)done / (double)total : -1;
  if (strcmp(task, "download") != 0) {
    progress_show(context, fraction, "loading %s", item);
  } else {
    progress_show(context, fraction, "downloading %s: %s%s%s", item, figure_bytes((double)done).text,
                  total ? " of " : "", total ? figure_bytes((double)total).text : "");
  }
  return interrupted();
}

minf_model *open_model(const char *name, const minf_options *options, bool with_notices) {
  Progress progress = {0};
  minf_options *opening = copy_options(options);
  minf_options_on_progress(opening, show_opening, &progress);
  if (!with_notices) minf_options_on_notice(opening, NULL, NULL);
  minf_model *model = NULL;
  check(minf_model_open(&model, name, opening));
  progress_clear(&progress);
  minf_options_free(opening);
  exit_if_interrupted();
  return model;
}

minf_tokenizer *open_tokenizer(const char *name, const minf_options *options) {
  Progress progress = {0};
  minf_options *opening = copy_options(options);
  minf_options_on_progress(opening, show_opening, &progress);
  minf_tokenizer *tokenizer = NULL;
  check(minf_tokenizer_open(&tokenizer, name, opening));
  progress_clear(&progress);
  minf_options_free(opening);
  return tokenizer;
}

minf_engine *open_engine(minf_model *model, const minf_options *options) {
  minf_engine *engine = NULL;
  check(minf_engine_open(&engine, model, options));
  return engine;
}

const minf_tokenizer *tokenizer_of(const minf_model *model, const char *name) {
  const minf_tokenizer *tokenizer = minf_model_tokenizer(model);
  if (!tokenizer) fail_usage("%s has no tokenizer; name one with --tokenizer", name);
  return tokenizer;
}

void note_idle_sampling(const Arguments *arguments) {
  static const char *const names[] = {"top-k", "top-p", "min-p", "seed"};
  for (size_t i = 0; !argument(arguments, "temperature") && i < COUNT_OF(names); i++) {
    if (!argument(arguments, names[i])) continue;
    note("--%s changes nothing: decoding is greedy without --temperature", names[i]);
    return;
  }
}

TextBuffer read_prompt(const Arguments *arguments, bool unix_lines) {
  const char *prompt = argument(arguments, "prompt");
  const char *file = argument(arguments, "file");
  if (prompt && file) fail_usage("give either --prompt or --file, not both");
  if (!prompt && !file && isatty(STDIN_FILENO)) {
    fail_usage("%s needs text: give -p TEXT or -f FILE, or pipe it in", arguments->command->name);
  }
  TextBuffer text = {0};
  if (!prompt) {
    text = read_text(file, unix_lines);
    note_records(arguments->command->name, file, &text);
    return text;
  }
  buffer_put(&text, prompt);
  const size_t valid = utf8_valid_length(text.bytes, text.length);
  if (valid < text.length) fail("--prompt is not valid UTF-8 at byte offset %zu", valid);
  return text;
}

static json_object *parse_description(minf_status status, char **json) {
  check(status);
  json_object *description = json_tokener_parse(*json);
  minf_free(*json);
  if (!description) fail_out_of_memory();
  return description;
}

json_object *describe_model(const minf_model *model) {
  char *json = NULL;
  return parse_description(minf_model_describe(model, &json), &json);
}

json_object *describe_engine(minf_engine *engine) {
  char *json = NULL;
  return parse_description(minf_engine_describe(engine, &json), &json);
}

json_object *describe_devices(void) {
  char *json = NULL;
  return parse_description(minf_devices_describe(&json), &json);
}

json_object *take_profile(minf_engine *engine) {
  char *json = NULL;
  return parse_description(minf_engine_profile(engine, &json), &json);
}

void emit_copy(TextBuffer *json, const char *key, json_object *value) {
  if (json_object_is_type(value, json_type_string)) {
    json_put_string(json, key, json_object_get_string(value));
    return;
  }
  const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
  if (text) json_put_copy(json, key, text, strlen(text));
  json->failed |= !text;
}

void add_model_line(TextBuffer *line, json_object *model) { add_model_line_with(line, model, true, true); }

void add_model_line_with(TextBuffer *line, json_object *model, bool dtype, bool quantize) {
  TextBuffer raw = {0};
  buffer_put(&raw, field(model, "name"));
  if (!strcmp(field(model, "random"), "true")) buffer_put(&raw, " (random weights)");
  if (*field(model, "lora") && strcmp(field(model, "lora"), field(model, "path")) != 0)
    buffer_format(&raw, " with the adapter %s", field(model, "lora"));
  if (dtype) buffer_format(&raw, ", %s", field(model, "dtype"));
  if (quantize && strcmp(field(model, "quantize"), "none") != 0)
    buffer_format(&raw, " + %s", field(model, "quantize"));
  buffer_format(&raw, ", on %s: %s", field(model, "device"), field(model, "device_name"));
  add_visible(line, raw.bytes, raw.length);
  line->failed |= raw.failed;
  buffer_free(&raw);
}

TextBuffer setup_line(const minf_model *opened, minf_engine *running) {
  json_object *model = describe_model(opened), *engine = describe_engine(running);
  TextBuffer line = {0};
  add_model_line(&line, model);
  if (!strcmp(field(engine, "kv_dtype"), "int8")) buffer_put(&line, "; int8 KV cache");
  if (!strcmp(field(engine, "deterministic"), "on")) buffer_put(&line, "; deterministic");
  json_object_put(model);
  json_object_put(engine);
  return line;
}

void emit_setup(TextBuffer *json, json_object *model, json_object *engine) {
  static const char *const of_model[] = {"lora", "device", "device_name", "dtype", "quantize"};
  static const char *const of_engine[] = {"kernels",  "attention",     "gemm",     "graphs",
                                          "kv_dtype", "deterministic", "speculate"};
  json_put_string(json, "model", field(model, "name"));
  json_put_bool(json, "random_weights", !strcmp(field(model, "random"), "true"));
  for (size_t i = 0; i < COUNT_OF(of_model); i++)
    json_put_string(json, of_model[i], field(model, of_model[i]));
  for (size_t i = 0; i < COUNT_OF(of_engine); i++) {
    json_put_string(json, of_engine[i], field(engine, of_engine[i]));
  }
}

void open_token(TextBuffer *json, const minf_tokenizer *tokenizer, int32_t id, const size_t *span) {
  size_t length = 0;
  const char *bytes = minf_token_bytes(tokenizer, id, &length);
  json_begin(json, NULL, '{');
  json_put_integer(json, "id", id);
  TextBuffer repaired = {0};  // part of a character reads as minf_detokenize gives it
  if (bytes && utf8_valid_length(bytes, length) < length) {
    length = utf8_repair(buffer_reserve(&repaired, UTF8_REPAIR_GROWTH * length), bytes, length);
    bytes = repaired.bytes;
  }
  json_put_bytes(json, "text", bytes ? bytes : "", length);
  buffer_free(&repaired);
  if (span) json_put_integer(json, "start", (int64_t)span[0]);
  if (span) json_put_integer(json, "end", (int64_t)span[1]);
}

void emit_token_score(TextBuffer *json, const minf_tokenizer *tokenizer, const minf_request *request,
                      size_t index) {
  const int32_t *ranks = NULL, *ids = NULL;
  size_t count = 0;
  const float *logprobs = minf_request_logprobs(request, &ranks, &count);
  json_put_number(json, "logprob", logprobs[index]);
  json_put_integer(json, "rank", ranks[index]);
  count = minf_request_top(request, index, &ids, &logprobs);
  if (!count) return;
  json_begin(json, "top_logprobs", '[');
  for (size_t i = 0; i < count; i++) {
    open_token(json, tokenizer, ids[i], NULL);
    json_put_number(json, "logprob", logprobs[i]);
    json_end(json, '}');
  }
  json_end(json, ']');
}

void emit_new_logprobs(TextBuffer *json, const char *key, const minf_tokenizer *tokenizer,
                       const minf_request *request) {
  size_t prompt_count = 0, count = 0;
  const int32_t *ids = minf_request_tokens(request, &prompt_count, NULL);
  minf_request_logprobs(request, NULL, &count);
  json_begin(json, key, '[');
  for (size_t i = 0; i < count; i++) {
    open_token(json, tokenizer, ids[prompt_count + i], NULL);
    emit_token_score(json, tokenizer, request, i);
    json_end(json, '}');
  }
  json_end(json, ']');
}
