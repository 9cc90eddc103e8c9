#include "loaders/chat/strings.h"

#include <stdio.h>

#include "engine/base/utf8.h"
#include "loaders/tokenizer/unicode.h"

void builder_add(Machine *machine, Builder *builder, String string) {
  if (!machine_step(machine, string.length) || !string.length) return;
  if (string.length > builder->capacity - builder->length) {
    const size_t capacity = builder->capacity + builder->length + string.length;
    char *larger = machine_allocate(machine, 2 * capacity);
    if (!larger) return;
    if (builder->length) {
      memcpy(larger, builder->bytes, builder->length);
      memcpy(larger + capacity, builder->quoted, builder->length);
    }
    *builder = (Builder){larger, larger + capacity, builder->length, capacity};
  }
  memcpy(builder->bytes + builder->length, string.bytes, string.length);
  if (string.quoted) memcpy(builder->quoted + builder->length, string.quoted, string.length);
  builder->length += string.length;
}

String builder_string(const Builder *builder) {
  return builder->length ? (String){builder->bytes, builder->length, builder->quoted} : string_of("");
}

String string_from(Machine *machine, Value value) {
  if (value.kind == VALUE_STRING) return value.string;
  if (value.kind == VALUE_NONE) return string_of("None");
  if (value.kind == VALUE_BOOLEAN) return string_of(value.integer ? "True" : "False");
  if (value.kind == VALUE_INTEGER) {
    enum { MOST_DIGITS = 24 };
    char *digits = machine_allocate(machine, MOST_DIGITS);
    if (digits) snprintf(digits, MOST_DIGITS, "%lld", (long long)value.integer);
    return string_of(digits ? digits : "");
  }
  if (value.kind != VALUE_UNDEFINED) machine_reject(machine, "print", value);
  return string_of("");
}

static void add_json_string(Machine *machine, Builder *out, String string) {
  static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
  builder_add(machine, out, string_of("\""));
  size_t copied = 0;
  for (size_t at = 0; at < string.length && !machine->failed; at++) {
    const uint8_t byte = (uint8_t)string.bytes[at];
    if (byte >= ' ' && byte != '"' && byte != '\\') continue;
    const char *known = memchr(special, byte, sizeof special - 1);
    char escape[8], quoted[8];
    const int length = known ? snprintf(escape, sizeof escape, "\\%c", letters[known - special])
                             : snprintf(escape, sizeof escape, "\\u%04x", byte);
    memset(quoted, string.quoted && string.quoted[at], sizeof quoted);
    builder_add(machine, out, string_slice(string, copied, at));
    builder_add(machine, out, (String){escape, (size_t)length, quoted});
    copied = at + 1;
  }
  builder_add(machine, out, string_slice(string, copied, string.length));
  builder_add(machine, out, string_of("\""));
}

static void add_json_break(Machine *machine, Builder *out, int64_t indent, int depth) {
  if (indent >= 0) builder_add(machine, out, string_of("\n"));
  for (int level = 0; level < depth; level++) {
    for (int64_t i = 0; i < indent && !machine->failed; i++) builder_add(machine, out, string_of(" "));
  }
}

static void add_json(Machine *machine, Builder *out, Value value, int64_t indent, int depth);

static void add_json_items(Machine *machine, Builder *out, Value value, int64_t indent, int depth) {
  const bool is_dict = value.kind == VALUE_DICT;
  builder_add(machine, out, string_of(is_dict ? "{" : "["));
  for (size_t i = 0; i < value.items->count && !machine->failed; i++) {
    if (i) builder_add(machine, out, string_of(indent < 0 ? ", " : ","));
    add_json_break(machine, out, indent, depth + 1);
    if (is_dict) {
      const Value key = value.items->at[i++];
      if (key.kind != VALUE_STRING) machine_reject(machine, "make a JSON key of", key);
      add_json_string(machine, out, string_from(machine, key));
      builder_add(machine, out, string_of(": "));
    }
    add_json(machine, out, value.items->at[i], indent, depth + 1);
  }
  if (value.items->count) add_json_break(machine, out, indent, depth);
  builder_add(machine, out, string_of(is_dict ? "}" : "]"));
}

static void add_json(Machine *machine, Builder *out, Value value, int64_t indent, int depth) {
  if (depth == MAX_NESTING) machine_fail(machine, ERROR_FILE, "a value is nested too deeply");
  switch (value.kind) {
    case VALUE_NONE: builder_add(machine, out, string_of("null")); break;
    case VALUE_BOOLEAN: builder_add(machine, out, string_of(value.integer ? "true" : "false")); break;
    case VALUE_INTEGER: builder_add(machine, out, string_from(machine, value)); break;
    case VALUE_STRING: add_json_string(machine, out, value.string); break;
    case VALUE_LIST:
    case VALUE_DICT: add_json_items(machine, out, value, indent, depth); break;
    default: machine_reject(machine, "make JSON of", value);
  }
}

String string_from_json(Machine *machine, Value value, int64_t indent) {
  Builder out = {0};
  add_json(machine, &out, value, indent, 0);
  return builder_string(&out);
}

String string_slice(String string, size_t start, size_t end) {
  return (String){string.bytes + start, end - start, string.quoted ? string.quoted + start : NULL};
}

size_t string_count(Machine *machine, String string) {
  size_t count = 0;
  for (size_t at = 0; at < string.length; at++) count += !utf8_is_continuation(string.bytes[at]);
  machine_step(machine, string.length);
  return count;
}

size_t string_offset(Machine *machine, String string, size_t characters) {
  size_t at = 0;
  for (uint32_t point = 0; characters && at < string.length; characters--) {
    at += utf8_decode(string.bytes + at, &point);
  }
  machine_step(machine, at);
  return at;
}

size_t string_find(Machine *machine, String string, String part) {
  const char *found = memmem(string.bytes, string.length, part.bytes, part.length);
  const size_t at = found ? (size_t)(found - string.bytes) : string.length;
  machine_step(machine, at + part.length);
  return at;
}

// The length of the character at `at` if it is to be stripped, else 0.
static size_t strippable(Machine *machine, String string, size_t at, const String *characters) {
  uint32_t point = 0;
  const size_t length = utf8_decode(string.bytes + at, &point);
  const bool strips = characters ? string_find(machine, *characters, string_slice(string, at, at + length)) <
                                       characters->length
                                 : unicode_is_space(point) || (point >= 0x1C && point <= 0x1F);
  return strips && machine_step(machine, 0) ? length : 0;
}

String string_strip(Machine *machine, String string, int sides, const String *characters) {
  size_t start = 0, end = string.length;
  for (size_t length = 1; (sides & SIDE_LEFT) && length && start < end; start += length) {
    length = strippable(machine, string, start, characters);
  }
  for (size_t length = 1; (sides & SIDE_RIGHT) && length && start < end; end -= length) {
    size_t last = end - 1;
    while (utf8_is_continuation(string.bytes[last])) last--;
    length = strippable(machine, string, last, characters);
  }
  return string_slice(string, start, end);
}

Value string_split(Machine *machine, String string, String separator, int64_t most_cuts) {
  if (!separator.length) return machine_fail(machine, ERROR_FILE, "the text to look for is empty");
  const Value list = value_new(machine, VALUE_LIST);
  for (int64_t cuts = 0; !machine->failed; cuts++) {
    const size_t at = cuts == most_cuts ? string.length : string_find(machine, string, separator);
    value_push(machine, list, value_string(string_slice(string, 0, at)));
    if (at == string.length) break;
    string = string_slice(string, at + separator.length, string.length);
  }
  return list;
}

String string_join(Machine *machine, Value list, String separator) {
  Builder out = {0};
  for (size_t i = 0; !machine->failed && i < list.items->count; i++) {
    if (i) builder_add(machine, &out, separator);
    builder_add(machine, &out, string_from(machine, list.items->at[i]));
  }
  return builder_string(&out);
}
