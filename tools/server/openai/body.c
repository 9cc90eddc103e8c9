#include "tools/server/openai/body.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/utf8.h"
#include "tools/common/scanner.h"

JsonSpan literal_span(const char *json) { return (JsonSpan){json, json + strlen(json)}; }

double value_number(JsonSpan value) {
  return value.at && (*value.at == '-' || isdigit((unsigned char)*value.at)) ? strtod(value.at, NULL) : NAN;
}

bool value_is(JsonSpan value, const char *json) {
  if (*json == '-' || isdigit((unsigned char)*json)) return value_number(value) == strtod(json, NULL);
  bool in_string = false;
  for (const char *at = value.at; at != value.end; at++) {
    if ((in_string || !isspace((unsigned char)*at)) && *at != *json++) return false;
    in_string ^= *at == '"';
  }
  return !*json;
}

bool next_item(JsonSpan *rest, TextBuffer *key, JsonSpan *item) {
  if (!rest->at) return false;
  Scanner scanner = {rest->at + 1, rest->end, NULL};  // past the bracket or comma
  const int next = scanner_peek(&scanner);
  if (next < 0 || next == ']' || next == '}') return false;
  if (key) {
    buffer_cut(key, 0);
    scanner_string(&scanner, key);
    scanner_mark(&scanner, ':', NULL);
  }
  const bool is_null = scanner_peek(&scanner) == 'n';
  const char *start = scanner.at;
  scanner_value(&scanner, 0);
  *item = is_null ? (JsonSpan){0} : (JsonSpan){start, scanner.at};
  scanner_peek(&scanner);
  rest->at = scanner.at;
  return true;
}

size_t count_items(JsonSpan array) {
  size_t count = 0;
  for (JsonSpan item; next_item(&array, NULL, &item);) count++;
  return count;
}

bool read_object(Members *fields, JsonSpan value, const char *param, Problem *problem) {
  fields->count = 0;
  if (value.at && *value.at != '{') return BAD_INPUT(problem, param, "%s: expected an object", param);
  TextBuffer key = {0};
  JsonSpan item;
  bool more = false;
  while ((more = next_item(&value, &key, &item)) && is_whole(&key, problem) && fields->count < MAX_FIELDS) {
    if (key.length >= MAX_NAME_BYTES || strlen(key.bytes) < key.length) continue;  // no name of ours
    memcpy(fields->members[fields->count].name, key.bytes, key.length + 1);
    fields->members[fields->count++].value = item;
  }
  buffer_free(&key);
  return !more || BAD_INPUT(problem, param, "an object may have at most %d fields", MAX_FIELDS);
}

bool read_body(Members *fields, TextBuffer *body, Problem *problem) {
  const size_t valid = utf8_valid_length(body->bytes, body->length);
  if (valid < body->length)
    return BAD_INPUT(problem, NULL, "the body is not UTF-8 at byte offset %zu", valid);
  // The scanner is made for single lines. To JSON, CR and LF are alike: spacing, and not allowed in strings.
  for (char *at = strchr(body->bytes, '\n'); at; at = strchr(at, '\n')) *at = '\r';
  Scanner scanner = {body->bytes, body->bytes + body->length, "more follows the object"};
  scanner.at += utf8_bom_length(body->bytes, body->length);  // a file from Windows, sent as it is
  if (scanner_peek(&scanner) != '{') return BAD_INPUT(problem, NULL, "the body must be a JSON object");
  const JsonSpan object = {scanner.at, scanner.end};
  if (scanner_value(&scanner, 0) && scanner_peek(&scanner) < 0)
    return read_object(fields, object, NULL, problem);
  return BAD_INPUT(problem, NULL, "the body is not valid JSON at byte offset %td: %s",
                   scanner.at - body->bytes, scanner.at < scanner.end ? scanner.problem : "it ends too soon");
}

JsonSpan field_value(const Members *fields, const char *name) {
  for (size_t i = fields->count; i-- > 0;) {
    if (!strcmp(fields->members[i].name, name)) return fields->members[i].value;
  }
  return (JsonSpan){0};
}

bool read_flag(bool *out, const Members *fields, const char *param, Problem *problem) {
  const int kind = value_kind(field_value(fields, param));
  if (kind && kind != 't' && kind != 'f') return BAD_INPUT(problem, param, "%s must be true or false", param);
  if (kind) *out = kind == 't';
  return true;
}

bool value_integer(int *out, JsonSpan value, int min, int max) {
  const double number = value_number(value);
  if (!(number >= min && number <= max) || number != floor(number)) return false;
  *out = (int)number;
  return true;
}

bool read_integer(int *out, const Members *fields, const char *param, int min, int max, Problem *problem) {
  const JsonSpan value = field_value(fields, param);
  return !value.at || value_integer(out, value, min, max) ||
         BAD_INPUT(problem, param, "%s must be a whole number from %d to %d", param, min, max);
}

bool read_string(TextBuffer *text, JsonSpan value, const char *param, Problem *problem) {
  if (value_kind(value) != '"') return BAD_INPUT(problem, param, "%s: expected a string", param);
  const size_t start = text->length;
  scanner_string(&(Scanner){value.at, value.end, NULL}, text);
  if (!is_whole(text, problem)) return false;
  return start + utf8_valid_length(text->bytes + start, text->length - start) == text->length ||
         BAD_INPUT(problem, param, "%s holds half a surrogate pair, which is no character", param);
}

bool read_c_string(TextBuffer *text, JsonSpan value, const char *param, Problem *problem) {
  buffer_put(text, "");
  return read_string(text, value, param, problem) &&
         (strlen(text->bytes) == text->length || BAD_INPUT(problem, param, "%s cannot hold U+0000", param));
}

bool read_ids(int32_t **ids, size_t *count, JsonSpan value, int vocabulary, const char *param,
              Problem *problem) {
  if (value_kind(value) != '[') return BAD_INPUT(problem, param, "%s: expected a list of token ids", param);
  *ids = request_items(count_items(value), sizeof **ids, problem);
  if (!*ids) return false;
  *count = 0;
  for (JsonSpan item; next_item(&value, NULL, &item); ++*count) {
    if (!value_integer(*ids + *count, item, 0, vocabulary - 1))
      return BAD_INPUT(problem, param, "%s: item %zu is not a token id from 0 to %d", param, *count,
                       vocabulary - 1);
  }
  return true;
}
