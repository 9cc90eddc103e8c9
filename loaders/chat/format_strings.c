#include "loaders/chat/format_strings.h"

#include <locale.h>
#include <time.h>

#include "loaders/chat/numbers.h"
#include "loaders/chat/print.h"
#include "loaders/chat/strings.h"

// Moves the text before the first of `marks` from the format to the output. False if there is no such mark.
static bool copy_until(Machine *machine, Builder *out, String *format, const char *marks) {
  size_t at = 0;
  while (at < format->length && !(format->bytes[at] && strchr(marks, format->bytes[at]))) at++;
  builder_add(machine, out, string_slice(*format, 0, at));
  *format = string_slice(*format, at, format->length);
  return format->length && !machine->failed;
}

static char byte_at(String string, size_t at) { return (char)(at < string.length ? string.bytes[at] : '\0'); }

static Value require_field(Machine *machine, const Value *found) {
  return found ? *found : machine_fail(machine, ERROR_FILE, "a format's field has no value");
}

static String convert(Machine *machine, char code, Value value, String field) {
  if (code == 's') return string_from(machine, value);
  if (code == 'r') return string_repr(machine, value);
  if (code != 'd' || !value_is(value, INTEGERS)) return machine_refuse(machine, "the format", field).string;
  return number_write(machine, value);
}

String format_percent(Machine *machine, String format, Value values) {
  const Items *items = values.kind == VALUE_TUPLE ? values.items : &(Items){.at = &values, .count = 1};
  Builder out = {0};
  size_t used = 0;
  while (copy_until(machine, &out, &format, "%")) {
    const bool is_named = byte_at(format, 1) == '(' && values.kind == VALUE_DICT;
    const size_t closing = is_named ? string_find(machine, format, string_of(")"), SIDE_LEFT) : NOT_FOUND;
    const size_t code_at = closing == NOT_FOUND ? 1 : closing + 1;
    if (byte_at(format, 1) == '%') {
      builder_add(machine, &out, string_slice(format, 0, 1));
    } else {
      const Value *found = used < items->count ? &items->at[used] : NULL;
      if (code_at > 1) found = value_find(machine, values, value_string(string_slice(format, 2, closing)));
      used++;
      builder_add(machine, &out,
                  convert(machine, byte_at(format, code_at), require_field(machine, found), format));
    }
    if (!machine->failed) format = string_slice(format, code_at + 1, format.length);
  }
  // Python takes anything that has items for a dict, of which a format may use nothing.
  if (used < items->count && !value_is(values, IS(UNDEFINED) | IS(LIST) | IS(RANGE) | IS(DICT)))
    machine_fail(machine, ERROR_FILE, "a format has fewer fields than values");
  return builder_string(&out);
}

static const Value *find_field(Machine *machine, String name, size_t *used, const Items *values,
                               Value keywords) {
  for (size_t at = 0; at < name.length; at++) {
    if (strchr("!:.[{", name.bytes[at])) machine_refuse(machine, "the format", name);
  }
  const char first = byte_at(name, 0);
  if (name.length && (first < '0' || first > '9')) return value_find(machine, keywords, value_string(name));
  const Value index = name.length ? number_read(machine, name) : value_integer((int64_t)(*used)++);
  return index.kind == VALUE_INTEGER && (size_t)index.integer < values->count ? &values->at[index.integer]
                                                                              : NULL;
}

String format_braces(Machine *machine, String format, const Items *values, Value keywords) {
  Builder out = {0};
  size_t used = 0;
  while (copy_until(machine, &out, &format, "{}")) {
    const bool is_doubled = byte_at(format, 1) == format.bytes[0];
    const size_t end = is_doubled ? 1 : string_find(machine, format, string_of("}"), SIDE_LEFT);
    if (!end || end == NOT_FOUND)
      return machine_fail(machine, ERROR_FILE, "a format has a lone brace").string;
    String piece = string_slice(format, 0, 1);
    if (!is_doubled) {
      const Value *found = find_field(machine, string_slice(format, 1, end), &used, values, keywords);
      piece = string_from(machine, require_field(machine, found));
    }
    builder_add(machine, &out, piece);
    format = string_slice(format, end + 1, format.length);
  }
  return builder_string(&out);
}

// Names are English whatever the process's locale, as they are in a Python that sets none. Its datetime.now()
// knows no zone, so %z and %Z are empty.
String format_now(Machine *machine, String format) {
  static const char known[] = "aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyYzZ%";
  const time_t now = time(NULL);
  struct tm local;
  const locale_t plain = localtime_r(&now, &local) ? newlocale(LC_ALL_MASK, "C", (locale_t)0) : (locale_t)0;
  if (!plain) return machine_fail(machine, ERROR_MEMORY, "cannot read the date").string;
  Builder out = {0};
  while (copy_until(machine, &out, &format, "%")) {
    const size_t length = byte_at(format, 1) == '-' ? 3 : 2;
    const char letter = byte_at(format, length - 1);
    if (!memchr(known, letter, sizeof known - 1)) {
      machine_refuse(machine, "the date field", format);
      break;
    }
    char code[4] = "", field[64] = "";
    memcpy(code, format.bytes, length);
    if (letter != 'z' && letter != 'Z') strftime_l(field, sizeof field, code, &local, plain);
    builder_add_for(machine, &out, string_of(field), format, 0);
    format = string_slice(format, length, format.length);
  }
  freelocale(plain);
  return builder_string(&out);
}
