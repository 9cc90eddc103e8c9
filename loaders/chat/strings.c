#include "loaders/chat/strings.h"

#include "engine/base/utf8.h"
#include "loaders/chat/print.h"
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

void builder_put(Machine *machine, Builder *builder, const char *text) {
  builder_add(machine, builder, string_of(text));
}

void builder_add_for(Machine *machine, Builder *builder, String text, String source, size_t at) {
  const size_t start = builder->length;
  builder_add(machine, builder, text);
  if (builder->length > start && source.quoted)
    memset(builder->quoted + start, source.quoted[at], builder->length - start);
}

String builder_string(const Builder *builder) {
  return builder->length ? (String){builder->bytes, builder->length, builder->quoted} : string_of("");
}

int word_index(const char *words, String word) {
  for (int index = 0; *words; index++) {
    size_t length = 0;
    while (words[length] && words[length] != ' ') length++;
    if (string_equals((String){words, length, NULL}, word)) return index;
    words += length + (words[length] == ' ');
  }
  return -1;
}

bool character_is_space(uint32_t point) {
  return unicode_is_space(point) || (point >= 0x1C && point <= 0x1F);
}

String string_slice(String string, size_t start, size_t end) {
  return (String){string.bytes + start, end - start, string.quoted ? string.quoted + start : NULL};
}

size_t string_count(Machine *machine, String string) {
  if (!machine_step(machine, string.length)) return 0;
  size_t count = 0;
  for (size_t at = 0; at < string.length; at++) count += !utf8_is_continuation(string.bytes[at]);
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

size_t string_find(Machine *machine, String string, String part, int side) {
  if (part.length > string.length || !machine_step(machine, part.length)) return NOT_FOUND;
  if (side == SIDE_LEFT) {
    const char *found = memmem(string.bytes, string.length, part.bytes, part.length);
    machine_step(machine, found ? (size_t)(found - string.bytes) : string.length);
    return found ? (size_t)(found - string.bytes) : NOT_FOUND;
  }
  for (size_t at = string.length - part.length + 1; at-- && machine_step(machine, part.length);) {
    if (memcmp(string.bytes + at, part.bytes, part.length) == 0) return at;
  }
  return NOT_FOUND;
}

// Takes characters from one side for as long as they are, or are not, among `characters` or white space.
static String skip(Machine *machine, String string, int side, const String *characters, bool among) {
  while (string.length && machine_step(machine, 0)) {
    size_t at = side == SIDE_LEFT ? 0 : string.length - 1;
    while (utf8_is_continuation(string.bytes[at])) at--;
    uint32_t point = 0;
    const String one = string_slice(string, at, at + utf8_decode(string.bytes + at, &point));
    const bool found = characters ? string_find(machine, *characters, one, SIDE_LEFT) != NOT_FOUND
                                  : character_is_space(point);
    if (found != among) break;
    string =
        side == SIDE_LEFT ? string_slice(string, one.length, string.length) : string_slice(string, 0, at);
  }
  return string;
}

String string_strip(Machine *machine, String string, int sides, const String *characters) {
  if (sides & SIDE_LEFT) string = skip(machine, string, SIDE_LEFT, characters, true);
  return sides & SIDE_RIGHT ? skip(machine, string, SIDE_RIGHT, characters, true) : string;
}

// Where the cut nearest to that side starts.
static size_t find_cut(Machine *machine, String string, const String *separator, int side) {
  if (separator) return string_find(machine, string, *separator, side);
  const size_t rest = skip(machine, string, side, NULL, false).length;
  if (!rest) return NOT_FOUND;
  return side == SIDE_LEFT ? string.length - rest : rest;
}

Value string_split(Machine *machine, String string, const String *separator, int64_t most_cuts, int side) {
  if (separator && !separator->length) machine_fail(machine, ERROR_FILE, "the text to look for is empty");
  const Value list = value_new(machine, VALUE_LIST);
  for (int64_t cuts = 0; !machine->failed; cuts++) {
    if (!separator) string = string_strip(machine, string, side, NULL);
    const size_t at = cuts == most_cuts ? NOT_FOUND : find_cut(machine, string, separator, side);
    if (at == NOT_FOUND) break;
    const String before = string_slice(string, 0, at);
    const String after = string_slice(string, at + (separator ? separator->length : 0), string.length);
    value_push(machine, list, value_string(side == SIDE_LEFT ? before : after));
    string = side == SIDE_LEFT ? after : before;
  }
  if (separator || string.length) value_push(machine, list, value_string(string));
  Value *parts = list.items->at;
  for (size_t i = 0, end = list.items->count; side == SIDE_RIGHT && i + 1 < end; i++, end--) {
    const Value first = parts[i];
    parts[i] = parts[end - 1];
    parts[end - 1] = first;
  }
  return list;
}

static bool ends_line(uint32_t point) {
  return (point >= '\n' && point <= '\r') || (point >= 0x1C && point <= 0x1E) || point == 0x85 ||
         point == 0x2028 || point == 0x2029;
}

Value string_lines(Machine *machine, String string, bool keeps_ends) {
  const Value list = value_new(machine, VALUE_LIST);
  size_t start = 0;
  for (size_t at = 0, next = 0; at < string.length && machine_step(machine, 0); at = next) {
    uint32_t point = 0;
    next = at + utf8_decode(string.bytes + at, &point);
    if (!ends_line(point)) continue;
    next += point == '\r' && next < string.length && string.bytes[next] == '\n';
    value_push(machine, list, value_string(string_slice(string, start, keeps_ends ? next : at)));
    start = next;
  }
  if (start < string.length)
    value_push(machine, list, value_string(string_slice(string, start, string.length)));
  return list;
}

String string_join(Machine *machine, const Items *items, String separator) {
  Builder out = {0};
  for (size_t i = 0; !machine->failed && i < items->count; i++) {
    if (i) builder_add(machine, &out, separator);
    builder_add(machine, &out, string_from(machine, items->at[i]));
  }
  return builder_string(&out);
}

String string_repeat(Machine *machine, String string, int64_t times) {
  Builder out = {0};
  for (int64_t i = 0; i < times && !machine->failed; i++) builder_add(machine, &out, string);
  return builder_string(&out);
}
