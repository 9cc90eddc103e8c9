#include "tools/common/records/record.h"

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

void record_from_text(Record *record, const char *name, const char *line, size_t length) {
  json_begin(&record->json, NULL, '{');
  if (!check_utf8(record, line, length)) return;
  buffer_add(&record->text, line, length);
  json_put_bytes(&record->json, name, line, length);
}

static bool is_named(const TextBuffer *key, const char *name) {
  return key->bytes[0] == name[0] && key->length == strlen(name) && !strcmp(key->bytes, name);
}

static bool has_field(Scanner object, const char *name) {
  TextBuffer key = {0};
  bool found = false;
  for (char mark = '{'; !found && scanner_mark(&object, mark, NULL); mark = ',') {
    buffer_cut(&key, 0);
    found = scanner_string(&object, &key) && is_named(&key, name);
    if (!scanner_mark(&object, ':', NULL) || !scanner_value(&object, 1)) break;
  }
  buffer_free(&key);
  return found;
}

static void add_renamed(Record *record, Scanner object, const char *name, const char *value,
                        const char *end) {
  TextBuffer key = {0};
  size_t prefixes = 0;
  do {
    buffer_cut(&key, prefixes);
    buffer_put(&key, "input_");
    prefixes = key.length;
    buffer_put(&key, name);
  } while (has_field(object, key.bytes));
  json_put_copy(&record->json, key.bytes, value, (size_t)(end - value));
  buffer_free(&key);
}

static bool read_field(Record *record, Scanner *scanner, const char *line, WantedField *wanted,
                       ResultNames *results) {
  TextBuffer *key = &record->text;  // not yet in use
  buffer_cut(key, 0);
  scanner_peek(scanner);
  const char *start = scanner->at;
  if (!scanner_string(scanner, key) || !scanner_mark(scanner, ':', "expected a colon")) return false;
  scanner_peek(scanner);
  const char *value = scanner->at;
  if (!scanner_value(scanner, 1)) return false;
  for (; wanted->name; wanted++) {
    if (is_named(key, wanted->name)) *wanted = (WantedField){wanted->name, value, scanner->at};
  }
  for (size_t i = 0; results && results->names[i]; i++) {
    if (!is_named(key, results->names[i])) continue;
    results->met |= 1U << i;
    if (results->renames)
      add_renamed(record, (Scanner){line, scanner->end, NULL}, results->names[i], value, scanner->at);
    return true;
  }
  json_put_copy(&record->json, NULL, start, (size_t)(scanner->at - start));
  return true;
}

bool record_from_json(Record *record, const char *line, size_t length, WantedField *wanted,
                      ResultNames *results) {
  buffer_reserve(&record->json, length);
  json_begin(&record->json, NULL, '{');
  if (!check_utf8(record, line, length)) return false;
  Scanner scanner = {line, line + length, NULL};
  if (!scanner_mark(&scanner, '{', NULL)) {
    buffer_put(&record->error,
               "not a JSON object; JSON Lines has one on each line, and --format text reads plain lines");
    return false;
  }
  bool more = scanner_peek(&scanner) != '}';
  while (more && read_field(record, &scanner, line, wanted, results))
    more = scanner_mark(&scanner, ',', NULL);
  buffer_cut(&record->text, 0);
  if (!more && scanner_mark(&scanner, '}', "expected a comma or a closing brace")) {
    if (scanner_peek(&scanner) < 0) return true;
    scanner.problem = "more follows the object";
  }
  buffer_format(&record->error, "not valid JSON at byte offset %td of the line: %s", scanner.at - line,
                scanner.problem);
  buffer_cut(&record->json, 1);
  return false;
}

bool record_add_string(Record *record, const WantedField *field) {
  TextBuffer *text = &record->text;
  const size_t start = text->length;
  if (!scanner_string(&(Scanner){field->value, field->end, NULL}, text)) {
    buffer_format(&record->error, "\"%s\" must be a string", field->name);
  } else if (start + utf8_valid_length(text->bytes + start, text->length - start) < text->length) {
    buffer_format(&record->error, "\"%s\" has a \\u escape for half a surrogate pair, which is no character",
                  field->name);
  }
  return !record->error.length;
}

bool record_has_field(const Record *record, const char *name) {
  return has_field((Scanner){record->json.bytes, record->json.bytes + record->json.length, NULL}, name);
}

void record_drop_field(Record *record, const char *name) {
  TextBuffer object = record->json;
  json_end(&object, '}');
  record->json = (TextBuffer){0};
  record_from_json(record, object.bytes, object.length, &(WantedField){0},
                   &(ResultNames){.names = (const char *const[]){name, NULL}});
  buffer_free(&object);
}

void record_free(Record *record) {
  buffer_free(&record->text);
  buffer_free(&record->json);
  buffer_free(&record->error);
}
