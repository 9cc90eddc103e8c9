#include "loaders/chat/print.h"

#include <stdio.h>
#include <utf8proc.h>

#include "engine/base/utf8.h"
#include "loaders/chat/compare.h"
#include "loaders/chat/lookup.h"
#include "loaders/chat/numbers.h"
#include "loaders/chat/strings.h"

enum { ESCAPE_BYTES = 24 };

typedef struct {
  Machine *machine;
  const PrintStyle *style;
  Builder out;
} Printer;

static void put(Printer *printer, const char *text) { builder_put(printer->machine, &printer->out, text); }
static void add(Printer *printer, String string) { builder_add(printer->machine, &printer->out, string); }

static bool is_printable(uint32_t point) {
  const char *category = utf8proc_category_string((int32_t)point);
  return point == ' ' || (category[0] != 'C' && category[0] != 'Z');
}

// Returns the escape's length, or 0 for a character that stands for itself.
static int write_escape(char out[ESCAPE_BYTES], uint32_t point, char quote, const PrintStyle *style) {
  const char *special = style->is_json ? "\\\n\r\t\b\f" : "\\\n\r\t";
  const char *known = point && point < 0x80 ? strchr(special, (int)point) : NULL;
  if (known || point == (uint32_t)quote)
    return snprintf(out, ESCAPE_BYTES, "\\%c", known ? "\\nrtbf"[known - special] : quote);
  if (point >= ' ' && point <= '~') return 0;
  if (style->is_json ? point >= ' ' && !style->is_ascii : is_printable(point)) return 0;
  if (!style->is_json && point <= 0xFF) return snprintf(out, ESCAPE_BYTES, "\\x%02x", point);
  if (point <= 0xFFFF) return snprintf(out, ESCAPE_BYTES, "\\u%04x", point);
  if (!style->is_json) return snprintf(out, ESCAPE_BYTES, "\\U%08x", point);
  return snprintf(out, ESCAPE_BYTES, "\\u%04x\\u%04x", 0xD7C0 + (point >> 10), 0xDC00 + (point & 0x3FF));
}

static void print_string(Printer *printer, String string) {
  const bool is_double = printer->style->is_json || (memchr(string.bytes, '\'', string.length) &&
                                                     !memchr(string.bytes, '"', string.length));
  const char *quote = is_double ? "\"" : "'";
  put(printer, quote);
  size_t copied = 0;
  for (size_t at = 0, next = 0; at < string.length && !printer->machine->failed; at = next) {
    uint32_t point = 0;
    next = at + utf8_decode(string.bytes + at, &point);
    char escape[ESCAPE_BYTES];
    if (!write_escape(escape, point, *quote, printer->style)) continue;
    add(printer, string_slice(string, copied, at));
    builder_add_for(printer->machine, &printer->out, string_of(escape), string, at);
    copied = next;
  }
  add(printer, string_slice(string, copied, string.length));
  put(printer, quote);
}

static void print_break(Printer *printer, int depth) {
  if (!printer->style->indent) return;
  put(printer, "\n");
  for (int level = 0; level < depth; level++) add(printer, *printer->style->indent);
}

static void print_value(Printer *printer, Value value, int depth);

static void print_key(Printer *printer, Value key, int depth) {
  const bool needs_quotes = printer->style->is_json && key.kind != VALUE_STRING;
  if (needs_quotes && !value_is(key, NUMBERS | IS(NONE)))
    machine_reject(printer->machine, "make a JSON key of", key);
  if (needs_quotes) put(printer, "\"");
  print_value(printer, key, depth);
  if (needs_quotes) put(printer, "\"");
  add(printer, printer->style->colon);
}

static void print_items(Printer *printer, Value value, int depth, const char *opening, const char *closing) {
  Machine *machine = printer->machine;
  const bool is_dict = value.kind == VALUE_DICT, sorts = is_dict && printer->style->sorts_keys;
  const Value keys = sorts ? value_list(machine, value) : NONE;
  const Items *sorted = sorts ? value_sort(machine, keys, keys, false).items : NULL;
  const size_t count = (size_t)value_length(machine, value);
  put(printer, opening);
  for (size_t i = 0; i < count && !machine->failed; i++) {
    const Value *item = &value.items->at[is_dict ? 2 * i + 1 : i];
    if (sorts) item = value_find(machine, value, sorted->at[i]);
    if (!item) break;
    if (i) add(printer, printer->style->comma);
    print_break(printer, depth + 1);
    if (is_dict) print_key(printer, item[-1], depth + 1);
    print_value(printer, *item, depth + 1);
  }
  if (count) print_break(printer, depth);
  put(printer, closing);
}

// What only Python can spell. Anything else would show its address.
static void print_python(Printer *printer, Value value, int depth) {
  if (value.kind == VALUE_UNDEFINED) {
    put(printer, "Undefined");
  } else if (value.kind == VALUE_TUPLE) {
    print_items(printer, value, depth, "(", value.items->count == 1 ? ",)" : ")");
  } else if (value.kind == VALUE_VIEW) {
    put(printer, value.items->type_name);
    print_items(printer, value, depth, "([", "])");
  } else {
    machine_reject(printer->machine, "print", value);
  }
}

static void print_value(Printer *printer, Value value, int depth) {
  static const char *const truths[2][2] = {{"False", "True"}, {"false", "true"}};
  const bool is_json = printer->style->is_json;
  if (!machine_descend(printer->machine, depth)) return;
  switch (value.kind) {
    case VALUE_NONE: put(printer, is_json ? "null" : "None"); break;
    case VALUE_BOOLEAN: put(printer, truths[is_json][value.integer]); break;
    case VALUE_INTEGER:
    case VALUE_FLOAT: add(printer, number_write(printer->machine, value)); break;
    case VALUE_STRING:
      if (value.is_markup && !is_json) put(printer, "Markup(");
      print_string(printer, value.string);
      if (value.is_markup && !is_json) put(printer, ")");
      break;
    case VALUE_DICT: print_items(printer, value, depth, "{", "}"); break;
    default:
      if (value_is(value, is_json ? ARRAYS : IS(LIST))) {
        print_items(printer, value, depth, "[", "]");
      } else if (is_json) {
        machine_reject(printer->machine, "make JSON of", value);
      } else {
        print_python(printer, value, depth);
      }
  }
}

String string_print(Machine *machine, Value value, const PrintStyle *style) {
  Printer printer = {.machine = machine, .style = style};
  print_value(&printer, value, 0);
  return builder_string(&printer.out);
}

String string_repr(Machine *machine, Value value) {
  return string_print(machine, value, &(PrintStyle){.comma = string_of(", "), .colon = string_of(": ")});
}

String string_from(Machine *machine, Value value) {
  if (value.kind == VALUE_STRING) return value.string;
  return value.kind == VALUE_UNDEFINED ? string_of("") : string_repr(machine, value);
}

Value value_escape(Machine *machine, Value value) {
  static const char special[] = "&<>'\"";
  static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  if (value.is_markup) return value;
  const String text = string_from(machine, value);
  Builder out = {0};
  for (size_t at = 0; at < text.length && !machine->failed; at++) {
    const char *known = memchr(special, text.bytes[at], sizeof special - 1);
    const String piece = known ? string_of(entities[known - special]) : string_slice(text, at, at + 1);
    builder_add_for(machine, &out, piece, text, at);
  }
  return (Value){VALUE_STRING, true, .string = machine->failed ? string_of("") : builder_string(&out)};
}
