#include "tools/cli/record.h"

#include <limits.h>
#include <string.h>

static bool check_utf8(Record *record, const char *line, size_t length) {
  const size_t valid = valid_utf8(line, length);
  if (valid == length) return true;
  text_format(&record->error,
              "not valid UTF-8 at byte offset %zu of the line (0x%02X); save the file as UTF-8", valid,
              (unsigned char)line[valid]);
  return false;
}

void record_from_text(Record *record, const char *line, size_t length) {
  emit_open(&record->json, NULL, '{');
  if (!check_utf8(record, line, length)) return;
  text_add(&record->text, line, length);
  emit_bytes(&record->json, "text", line, length);
}

static const char *skip_blanks(const char *at, const char *end) {
  while (at < end && (*at == ' ' || *at == '\t' || *at == '\r')) at++;
  return at;
}

// The comma or brace that ends a member of a parsed object. NULL at what json-c takes but JSON forbids, since
// that must not reach the output: single quotes, and control characters within a string.
static const char *member_end(const char *at, const char *end) {
  bool quoted = false;
  for (int depth = 0; at < end; at++) {
    if (quoted) {
      if ((unsigned char)*at < ' ') return NULL;
      quoted = *at != '"';
      at += *at == '\\';
    } else if (*at == '\'') {
      return NULL;
    } else if (depth == 0 && (*at == ',' || *at == '}')) {
      return at;
    } else {
      quoted = *at == '"';
      depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
    }
  }
  return NULL;
}

static bool is_replaced(const char *member, size_t length, const char *const *replaced) {
  for (; *replaced; replaced++) {
    if (member[1] != **replaced) continue;
    const size_t name = strlen(*replaced);
    if (length > name + 1 && !memcmp(member + 1, *replaced, name) && member[name + 1] == '"') return true;
  }
  return false;
}

// Copies the members as they were written: parsing would round long numbers and cut keys at a NUL.
static bool pass_through(Record *record, const char *line, size_t length, const char *const *replaced) {
  const char *const end = line + length;
  for (const char *at = skip_blanks(line, end); *at != '}';) {
    const char *member = skip_blanks(at + 1, end);
    at = member_end(member, end);
    if (!at) {
      text_cut(&record->json, 1);
      text_put(&record->error,
               "not valid JSON: a string has single quotes, or a tab or other control character that is not "
               "escaped");
      return false;
    }
    const size_t count = (size_t)(at - member);
    if (count && !is_replaced(member, count, replaced)) emit_raw(&record->json, NULL, member, count);
  }
  return true;
}

static json_object *parse_object(Record *record, const char *line, size_t length, json_tokener *parser) {
  const char *start = skip_blanks(line, line + length);
  if (*start != '{' || length > INT_MAX) {
    text_put(&record->error,
             "not a JSON object; JSON Lines has one on each line, and --format text scores plain lines");
    return NULL;
  }
  json_tokener_reset(parser);
  json_object *object = json_tokener_parse_ex(parser, line, (int)length);
  const size_t end = json_tokener_get_parse_end(parser);
  if (object && end == length) return object;
  const enum json_tokener_error error = json_tokener_get_error(parser);
  if (error == json_tokener_continue) {
    text_put(&record->error, "not valid JSON: the object does not end on its line");
  } else {
    text_format(&record->error, "not valid JSON at byte offset %zu of the line: %s", end,
                object ? "more follows the object" : json_tokener_error_desc(error));
  }
  json_object_put(object);
  return NULL;
}

static bool add_field(Record *record, json_object *object, const char *key) {
  json_object *value = NULL;
  if (!json_object_object_get_ex(object, key, &value)) {
    text_format(&record->error, "no field \"%s\"; a record has \"text\", or \"context\" and \"continuation\"",
                key);
  } else if (!json_object_is_type(value, json_type_string)) {
    text_format(&record->error, "\"%s\" must be a string, not %s", key,
                json_type_to_name(json_object_get_type(value)));
  } else {
    text_add(&record->text, json_object_get_string(value), (size_t)json_object_get_string_len(value));
  }
  return !record->error.length;
}

static size_t without_trailing_space(const char *bytes, size_t count) {
  while (count) {
    size_t start = count - 1;
    while (start && (bytes[start] & 0xC0) == 0x80) start--;
    if (!space_length(bytes + start, count - start)) break;
    count = start;
  }
  return count;
}

static void take_text(Record *record, json_object *object) {
  const bool has_text = json_object_object_get_ex(object, "text", NULL);
  const bool has_context = json_object_object_get_ex(object, "context", NULL);
  const bool has_continuation = json_object_object_get_ex(object, "continuation", NULL);
  record->is_pair = has_continuation || (has_context && !has_text);
  if (!add_field(record, object, record->is_pair ? "context" : "text") || !record->is_pair) return;
  // A space belongs to the token after it, so lm-evaluation-harness moves it to the continuation.
  record->context_bytes = without_trailing_space(record->text.bytes, record->text.length);
  add_field(record, object, "continuation");
}

static bool holds(const char *bytes, size_t count, const char *part) {
  return memmem(bytes, count, part, strlen(part)) != NULL;
}

void record_from_json(Record *record, const char *line, size_t length, json_tokener *parser,
                      const char *const *replaced) {
  text_reserve(&record->json, length);
  emit_open(&record->json, NULL, '{');
  json_object *object = check_utf8(record, line, length) ? parse_object(record, line, length, parser) : NULL;
  if (object && pass_through(record, line, length, replaced)) take_text(record, object);
  json_object_put(object);
  // json-c silently reads half a surrogate pair as U+FFFD.
  if (!record->error.length && holds(record->text.bytes, record->text.length, "\xEF\xBF\xBD") &&
      !holds(line, length, "\xEF\xBF\xBD") && !holds(line, length, "\\ufffd") &&
      !holds(line, length, "\\uFFFD")) {
    text_put(&record->error, "a \\u escape of a surrogate gives no character; write the character as UTF-8");
  }
}

void record_free(Record *record) {
  text_free(&record->text);
  text_free(&record->json);
  text_free(&record->error);
}
