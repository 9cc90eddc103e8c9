#include "loaders/json.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"
#include "engine/base/utf8.h"

Excerpt json_excerpt_bytes(const char *text, size_t length) {
  length = strnlen(text, length < JSON_EXCERPT_BYTES ? length : JSON_EXCERPT_BYTES);
  Excerpt out = {{0}};
  size_t i = 0;
  for (; i < length && i < sizeof out.text - sizeof "..."; i++) {
    out.text[i] = text[i];
    if (text[i] < ' ' || text[i] > '~') out.text[i] = '?';
  }
  if (i < length) memcpy(out.text + i, "...", sizeof "...");
  return out;
}

static bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

static bool starts_with(const char *text, size_t size, const char *prefix) {
  return size >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

static bool fail_at(const char *file, const char *text, size_t offset, const char *reason, Error *error) {
  size_t line = 1;
  for (size_t i = 0; i < offset; i++) line += text[i] == '\n';
  return FAIL(error, ERROR_FILE, "%s: invalid JSON at line %zu (byte %zu): %s", file, line, offset, reason);
}

// What people have in place of a JSON file.
static const char *mistaken_file(const char *text, size_t size) {
  for (; size && is_space(*text); size--) text++;
  if (size == 0) return "is empty; download or save it again";
  if (starts_with(text, size, "version https://git-lfs")) return "is a Git LFS pointer; run `git lfs pull`";
  if (*text == '<') return "is an HTML page, not JSON; download the raw file";
  if (starts_with(text, size, "\xFF\xFE") || starts_with(text, size, "\xFE\xFF")) {
    return "is UTF-16; save it as UTF-8";
  }
  return NULL;
}

// json-c 0.16 takes an escaped character such as U+2D800, whose low 16 bits look like a surrogate, for
// U+FFFD. `escape` follows a backslash.
static bool is_misread_escape(const char *escape, size_t size) {
  char digits[5] = "";
  if (size < sizeof digits || *escape != 'u') return false;
  memcpy(digits, escape + 1, 4);
  return (strtoul(digits, NULL, 16) & 0xFC3E) == 0xD836;
}

// Refuses what json-c would let pass or misread, and values that would take too much memory: json-c 0.16
// ignores most failed allocations.
static bool survey(const char *file, const char *text, size_t size, Error *error) {
  static const uint16_t cost[UCHAR_MAX + 1] = {[','] = 256, ['['] = 512, ['{'] = 1280};
  const size_t valid = utf8_valid_length(text, size);
  if (valid < size) return fail_at(file, text, valid, "not UTF-8", error);
  const char *nul = memchr(text, '\0', size);
  if (nul) return fail_at(file, text, (size_t)(nul - text), "a NUL byte", error);
  size_t memory = 0;
  bool in_string = false, holds_nul = false;
  for (size_t i = 0; i < size; i++) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
      if (in_string) holds_nul = false;
    } else if (in_string) {
      if (c != '\\') continue;
      i++;
      holds_nul |= starts_with(text + i, size - i, "u0000");
      if (is_misread_escape(text + i, size - i)) {
        return fail_at(file, text, i, "this escape is not supported; write the character itself", error);
      }
    } else if (c == ':' && holds_nul) {
      return fail_at(file, text, i, "a key that holds \\u0000 is not supported", error);
    } else if (c == '\'') {
      return fail_at(file, text, i, "strings take double quotes", error);
    } else {
      memory += cost[(unsigned char)c];
    }
  }
  return memory <= JSON_MAX_VALUE_MEMORY ||
         FAIL(error, ERROR_FILE, "%s: has too many values: they would take more than the limit of %d MiB",
              file, JSON_MAX_VALUE_MEMORY >> 20);
}

static bool run_tokener(Json *root, const char *text, size_t size, Error *error) {
  json_tokener *tokener = json_tokener_new_ex(JSON_MAX_DEPTH);
  if (!tokener) return FAIL(error, ERROR_MEMORY, "%s: out of memory", root->file);
  json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
  root->value = json_tokener_parse_ex(tokener, text, (int)size);
  const size_t end = json_tokener_get_parse_end(tokener);
  const bool unfinished = json_tokener_get_error(tokener) == json_tokener_continue;
  if (unfinished) root->value = json_tokener_parse_ex(tokener, "", 1);  // a bare number ends only here
  const enum json_tokener_error status = json_tokener_get_error(tokener);
  json_tokener_free(tokener);
  if (status == json_tokener_success) return true;
  if (status == json_tokener_error_depth) {
    return FAIL(error, ERROR_FILE, "%s: nested deeper than the limit of %d", root->file, JSON_MAX_DEPTH);
  }
  return fail_at(root->file, text, end, unfinished ? "it is cut off" : json_tokener_error_desc(status),
                 error);
}

bool json_parse(Json *root, const char *file, const char *text, size_t size, Error *error) {
  *root = (Json){.file = file};
  const size_t mark = utf8_bom_length(text, size);
  text += mark;
  size -= mark;
  const char *mistake = mistaken_file(text, size);
  if (mistake) return FAIL(error, ERROR_FILE, "%s: %s", file, mistake);
  if (size >= INT_MAX) return FAIL(error, ERROR_FILE, "%s: above the limit of 2 GiB", file);
  return survey(file, text, size, error) && run_tokener(root, text, size, error);
}

bool json_read_file(Json *root, const char *path, size_t max_bytes, Error *error) {
  *root = (Json){.file = path};
  size_t size = 0;
  char *text = file_read(path, max_bytes, &size, error);
  const bool parsed = text && json_parse(root, path, text, size, error);
  free(text);
  return parsed;
}

void json_close(Json *root) {
  json_object_put(root->value);
  root->value = NULL;
}

static Json child_of(const Json *parent, const char *separator, const char *step) {
  Json child = {.file = parent->file};
  char path[3 * JSON_EXCERPT_BYTES];
  snprintf(path, sizeof path, "%s%s%.*s", parent->path, separator, JSON_EXCERPT_BYTES, step);
  memcpy(child.path, json_excerpt(path).text, sizeof child.path);
  return child;
}

Json json_field(const Json *object, const char *key) {
  if (!key) return *object;
  Json field = child_of(object, object->path[0] ? "." : "", key);
  json_object_object_get_ex(object->value, key, &field.value);
  return field;
}

Json json_item(const Json *array, size_t index) {
  char step[32];
  snprintf(step, sizeof step, "[%zu]", index);
  Json item = child_of(array, "", step);
  if (json_object_is_type(array->value, json_type_array)) {
    item.value = json_object_array_get_idx(array->value, index);
  }
  return item;
}

size_t json_count(const Json *json) {
  if (json_object_is_type(json->value, json_type_array)) return json_object_array_length(json->value);
  if (json_object_is_type(json->value, json_type_object))
    return (size_t)json_object_object_length(json->value);
  return 0;
}

void json_error(Error *error, ErrorKind kind, const Json *json, const char *key, const char *format, ...) {
  char message[ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  const Json field = json_field(json, key);
  error_set(error, kind, "%s: %s%s%s", field.file, field.path, field.path[0] ? ": " : "", message);
}

bool json_require(const Json *json, const char *key, json_type type, Error *error) {
  static const char *const names[] = {
      [json_type_null] = "nothing",   [json_type_boolean] = "true or false", [json_type_double] = "a decimal",
      [json_type_int] = "an integer", [json_type_object] = "an object",      [json_type_array] = "a list",
      [json_type_string] = "a string"};
  const json_type found = json_object_get_type(json_field(json, key).value);
  return found == type ||
         JSON_FAIL(error, ERROR_FILE, json, key, "expected %s, found %s", names[type], names[found]);
}

bool json_get_bool(bool *out, const Json *json, const char *key, Error *error) {
  const Json field = json_field(json, key);
  if (!field.value) return true;
  if (!json_require(&field, NULL, json_type_boolean, error)) return false;
  *out = json_object_get_boolean(field.value);
  return true;
}

bool json_get_int64(int64_t *out, const Json *json, const char *key, int64_t min, int64_t max, Error *error) {
  const Json field = json_field(json, key);
  if (!field.value) return true;
  if (!json_require(&field, NULL, json_type_int, error)) return false;
  // json-c saturates what does not fit, so the two extremes stand for unknown values.
  const int64_t value = json_object_get_int64(field.value);
  if (value == INT64_MIN || value == INT64_MAX) {
    return JSON_FAIL(error, ERROR_FILE, json, key, "does not fit in 63 bits");
  }
  if (value < min || value > max) {
    return JSON_FAIL(error, ERROR_FILE, json, key, "is %" PRId64 ", but must be at %s %" PRId64, value,
                     value < min ? "least" : "most", value < min ? min : max);
  }
  *out = value;
  return true;
}

bool json_get_int(int *out, const Json *json, const char *key, int min, int max, Error *error) {
  int64_t value = *out;
  if (!json_get_int64(&value, json, key, min, max, error)) return false;
  *out = (int)value;
  return true;
}

bool json_get_double(double *out, const Json *json, const char *key, Error *error) {
  const Json field = json_field(json, key);
  if (!field.value) return true;
  const bool is_integer = json_object_is_type(field.value, json_type_int);
  if (!is_integer && !json_require(&field, NULL, json_type_double, error)) return false;
  const double value = json_object_get_double(field.value);
  if (!isfinite(value)) return JSON_FAIL(error, ERROR_FILE, json, key, "must be finite");
  *out = value;
  return true;
}

bool json_get_text(const char **out, size_t *length, const Json *json, const char *key, Error *error) {
  return !json_field(json, key).value || json_require_text(out, length, json, key, error);
}

bool json_require_text(const char **out, size_t *length, const Json *json, const char *key, Error *error) {
  const Json field = json_field(json, key);
  if (!json_require(&field, NULL, json_type_string, error)) return false;
  const char *text = json_object_get_string(field.value);
  const size_t size = (size_t)json_object_get_string_len(field.value);
  if (!length && strlen(text) != size)
    return JSON_FAIL(error, ERROR_FILE, json, key, "must not hold \\u0000");
  *out = text;
  if (length) *length = size;
  return true;
}
