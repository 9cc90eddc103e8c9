#include "tools/cli/score/record.h"

#include <string.h>

#include "engine/base/json_writer.h"
#include "engine/base/utf8.h"
#include "tools/common/scanner.h"

static bool check_utf8(Record *record, const char *line, size_t length) {
  const size_t valid = utf8_valid_length(line, length);
  if (valid == length) return true;
  buffer_format(&record->error,
                "not valid UTF-8 at byte offset %zu of the line (0x%02X); save the file as UTF-8", valid,
                (unsigned char)line[valid]);
  return false;
}

void record_from_text(Record *record, const char *line, size_t length) {
  json_begin(&record->json, NULL, '{');
  if (!check_utf8(record, line, length)) return;
  buffer_add(&record->text, line, length);
  json_put_bytes(&record->json, "text", line, length);
}

// Where the values start. Of two fields with one name the last counts.
typedef struct {
  const char *text_name;
  const char *text, *context, *continuation;
} Fields;

static bool is_named(const TextBuffer *key, const char *name) {
  return key->bytes[0] == name[0] && key->length == strlen(name) && !strcmp(key->bytes, name);
}

static bool read_field(Record *record, Scanner *scanner, Fields *fields, const char *const *replaced) {
  TextBuffer *key = &record->text;  // not yet in use
  buffer_cut(key, 0);
  scanner_peek(scanner);
  const char *start = scanner->at;
  if (!scanner_string(scanner, key) || !scanner_mark(scanner, ':', "expected a colon")) return false;
  if (is_named(key, fields->text_name)) fields->text = scanner->at;
  if (is_named(key, "context")) fields->context = scanner->at;
  if (is_named(key, "continuation")) fields->continuation = scanner->at;
  if (!scanner_value(scanner, 1)) return false;
  for (; *replaced; replaced++) {
    if (is_named(key, *replaced)) return true;
  }
  json_put_copy(&record->json, NULL, start, (size_t)(scanner->at - start));
  return true;
}

static bool read_object(Record *record, Fields *fields, const char *line, size_t length,
                        const char *const *replaced) {
  Scanner scanner = {line, line + length, NULL};
  if (!scanner_mark(&scanner, '{', NULL)) {
    buffer_put(&record->error,
               "not a JSON object; JSON Lines has one on each line, and --format text scores plain lines");
    return false;
  }
  bool more = scanner_peek(&scanner) != '}';
  while (more && read_field(record, &scanner, fields, replaced)) more = scanner_mark(&scanner, ',', NULL);
  if (!more && scanner_mark(&scanner, '}', "expected a comma or a closing brace")) {
    if (scanner_peek(&scanner) < 0) return true;
    scanner.problem = "more follows the object";
  }
  buffer_format(&record->error, "not valid JSON at byte offset %td of the line: %s", scanner.at - line,
                scanner.problem);
  buffer_cut(&record->json, 1);
  return false;
}

static bool add_field(Record *record, const char *name, const char *value, const char *end) {
  TextBuffer *text = &record->text;
  const size_t start = text->length;
  if (!value) {
    buffer_format(&record->error,
                  "no field \"%s\"; a record has \"text\", or \"context\" and \"continuation\", unless "
                  "--column names another",
                  name);
  } else if (!scanner_string(&(Scanner){value, end, NULL}, text)) {
    buffer_format(&record->error, "\"%s\" must be a string", name);
  } else if (start + utf8_valid_length(text->bytes + start, text->length - start) < text->length) {
    buffer_format(&record->error, "\"%s\" has a \\u escape for half a surrogate pair, which is no character",
                  name);
  }
  return !record->error.length;
}

void record_from_json(Record *record, const char *line, size_t length, const char *column,
                      const char *const *replaced) {
  buffer_reserve(&record->json, length);
  json_begin(&record->json, NULL, '{');
  Fields fields = {.text_name = column ? column : "text"};
  if (!check_utf8(record, line, length) || !read_object(record, &fields, line, length, replaced)) return;
  buffer_cut(&record->text, 0);
  record->is_pair = column ? !strcmp(column, "continuation") && fields.context
                           : fields.continuation || (fields.context && !fields.text);
  record->has_idle_context = !record->is_pair && fields.context && fields.context != fields.text;
  if (!record->is_pair) {
    add_field(record, fields.text_name, fields.text, line + length);
  } else if (add_field(record, "context", fields.context, line + length)) {
    // A space belongs to the token after it, so lm-evaluation-harness moves it to the continuation.
    record->typed_context_bytes = record->text.length;
    record->context_bytes = without_trailing_space(record->text.bytes, record->text.length);
    add_field(record, "continuation", fields.continuation, line + length);
  }
}

void record_drop_field(Record *record, const char *name) {
  TextBuffer object = record->json;
  json_end(&object, '}');
  record->json = (TextBuffer){0};
  json_begin(&record->json, NULL, '{');
  read_object(record, &(Fields){.text_name = ""}, object.bytes, object.length,
              (const char *const[]){name, NULL});
  buffer_free(&object);
}

void record_free(Record *record) {
  buffer_free(&record->text);
  buffer_free(&record->json);
  buffer_free(&record->error);
}
