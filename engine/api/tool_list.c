#include "engine/api/tool_list.h"

#include <string.h>

#include "engine/base/json_writer.h"
#include "engine/base/memory.h"
#include "engine/grammar/grammar.h"
#include "loaders/json.h"

enum { MAX_TOOLS = 512, MAX_NAME_BYTES = 128 };

// The Responses API has a function's fields in the tool itself.
static Json function_of(const Json *tool) {
  const Json nested = json_field(tool, "function");
  return nested.value ? nested : *tool;
}

static bool has_name(const Json *list, size_t count, const char *name) {
  for (size_t i = 0; i < count; i++) {
    json_object *tool = json_object_array_get_idx(list->value, i),
                *nested = json_object_object_get(tool, "function");
    if (strcmp(json_object_get_string(json_object_object_get(nested ? nested : tool, "name")), name) == 0)
      return true;
  }
  return false;
}

// A call spells it without escapes.
static bool is_plain_name(const char *name) {
  size_t length = 0;
  while ((unsigned char)name[length] >= ' ' && name[length] != '"' && name[length] != '\\') length++;
  return length > 0 && length <= MAX_NAME_BYTES && !name[length];
}

static bool check_tool(const Json *list, size_t index, Error *error) {
  const Json tool = json_item(list, index), function = function_of(&tool);
  const char *type = "function", *name = "", *description = "";
  if (!json_require(&tool, NULL, json_type_object, error) ||
      !json_get_text(&type, NULL, &tool, "type", error))
    return false;
  if (strcmp(type, "function") != 0) {
    return JSON_FAIL(error, ERROR_UNSUPPORTED, &tool, "type",
                     "\"%s\" is not supported; a tool must be a function", json_excerpt(type).text);
  }
  if (!json_require_text(&name, NULL, &function, "name", error) ||
      !json_get_text(&description, &(size_t){0}, &function, "description", error))
    return false;
  if (!is_plain_name(name)) {
    return JSON_FAIL(error, ERROR_USAGE, &function, "name",
                     "must have 1 to %d bytes, and no quote, backslash or control character", MAX_NAME_BYTES);
  }
  if (has_name(list, index, name))
    return JSON_FAIL(error, ERROR_USAGE, &function, "name", "two tools are named \"%s\"",
                     json_excerpt(name).text);
  return !json_field(&function, "parameters").value ||
         json_require(&function, "parameters", json_type_object, error);
}

// A function keeps its fields, but for those that are null.
static void add_tool(TextBuffer *out, const Json *tool) {
  json_object *function = function_of(tool).value;
  if (function == tool->value) json_object_object_del(function, "type");
  json_object_object_foreach(function, key, value) {
    if (!value) json_object_object_del(function, key);
  }
  const char *text = json_object_to_json_string_ext(function, JSON_C_TO_STRING_PLAIN);
  out->failed |= !text;
  json_begin(out, NULL, '{');
  json_put_string(out, "type", "function");
  if (text) json_put_raw(out, "function", text, strlen(text));
  json_end(out, '}');
}

static bool check_list(Json *list, const char *text, Error *error) {
  if (strlen(text) > MAX_GRAMMAR_BYTES)
    return FAIL(error, ERROR_UNSUPPORTED, "tools: it is past the limit of %d bytes", MAX_GRAMMAR_BYTES);
  if (!json_parse(list, "tools", text, strlen(text), error) ||
      !json_require(list, NULL, json_type_array, error))
    return false;
  if (json_count(list) > MAX_TOOLS)
    return FAIL(error, ERROR_UNSUPPORTED, "tools: give at most %d", MAX_TOOLS);
  for (size_t i = 0; i < json_count(list); i++) {
    if (!check_tool(list, i, error)) return false;
  }
  return true;
}

char *tool_list_read(const char *text, Error *error) {
  Json list = {0};
  TextBuffer out = {0};
  const bool is_valid = check_list(&list, text, error);
  const size_t count = is_valid ? json_count(&list) : 0;
  if (!is_valid && error->kind == ERROR_FILE) error->kind = ERROR_USAGE;
  buffer_put(&out, count ? "[" : "");
  for (size_t i = 0; i < count; i++) {
    const Json tool = json_item(&list, i);
    add_tool(&out, &tool);
  }
  buffer_put(&out, count ? "]" : "");
  json_close(&list);
  if (!is_valid || !buffer_check(&out, error)) buffer_free(&out);
  return out.bytes;
}

bool tool_list_has_all(const char *list, const char *names, Error *error) {
  if (!*names) return true;
  Json tools;
  if (!json_parse(&tools, "tools", list, strlen(list), error)) return false;
  while (*names && has_name(&tools, json_count(&tools), names)) names += strlen(names) + 1;
  json_close(&tools);
  return !*names || FAIL(error, ERROR_USAGE, "allow-tool: no tool is named \"%s\"", json_excerpt(names).text);
}
