// Calls minf_chat_prompt for the comparisons with Jinja.
//
// Usage: chat_driver TOKENIZER CASES
// CASES is a JSON list of {"options": {NAME: VALUE}, "messages": [{"role", "content"}]}. The output has a
// line for each: {"text", "ids"}, or {"status", "error"}.
#include <stdio.h>
#include <stdlib.h>

#include "engine/include/mini_infer.h"
#include "loaders/json.h"

static minf_status render(json_object *result, const minf_tokenizer *tokenizer, const minf_options *options,
                          json_object *messages) {
  const size_t total = json_object_array_length(messages);
  const char **roles = (const char **)calloc(total + 1, sizeof *roles);
  const char **contents = (const char **)calloc(total + 1, sizeof *contents);
  size_t *lengths = calloc(total + 1, sizeof *lengths);
  if (!roles || !contents || !lengths) abort();
  for (size_t i = 0; i < total; i++) {
    json_object *message = json_object_array_get_idx(messages, i);
    json_object *content = json_object_object_get(message, "content");
    roles[i] = json_object_get_string(json_object_object_get(message, "role"));
    contents[i] = json_object_get_string(content);
    lengths[i] = (size_t)json_object_get_string_len(content);
  }
  int32_t *ids = NULL;
  char *text = NULL;
  size_t count = 0, length = 0;
  const minf_status status =
      minf_chat_prompt(tokenizer, options, roles, contents, lengths, total, &ids, &count, &text, &length);
  if (status == MINF_OK) {
    json_object *list = json_object_new_array();
    for (size_t i = 0; i < count; i++) json_object_array_add(list, json_object_new_int(ids[i]));
    json_object_object_add(result, "ids", list);
    json_object_object_add(result, "text", json_object_new_string_len(text, (int)length));
  }
  minf_free(ids);
  minf_free(text);
  free((void *)roles);
  free((void *)contents);
  free(lengths);
  return status;
}

static void run_case(const char *name, json_object *one) {
  json_object *result = json_object_new_object();
  minf_options *options = NULL;
  minf_tokenizer *tokenizer = NULL;
  minf_status status = minf_options_create(&options, NULL);
  json_object_iter option;
  json_object_object_foreachC(json_object_object_get(one, "options"), option) {
    if (status == MINF_OK) status = minf_options_set(options, option.key, json_object_get_string(option.val));
  }
  if (status == MINF_OK) status = minf_tokenizer_open(&tokenizer, name, options);
  if (status == MINF_OK) status = render(result, tokenizer, options, json_object_object_get(one, "messages"));
  if (status != MINF_OK) {
    json_object_object_add(result, "status", json_object_new_int((int)status));
    json_object_object_add(result, "error", json_object_new_string(minf_error_message()));
  }
  puts(json_object_to_json_string(result));
  json_object_put(result);
  minf_tokenizer_close(tokenizer);
  minf_options_free(options);
}

int main(int count, char **arguments) {
  Json cases;
  Error error = {.message = "usage: chat_driver TOKENIZER CASES"};
  if (count != 3 || !json_read_file(&cases, arguments[2], INT32_MAX, &error)) {
    fprintf(stderr, "%s\n", error.message);
    return 2;
  }
  for (size_t i = 0; i < json_count(&cases); i++) run_case(arguments[1], json_item(&cases, i).value);
  json_close(&cases);
  return 0;
}
