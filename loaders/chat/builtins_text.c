// Filters and methods that work on strings, or make them.
#include "loaders/chat/builtins.h"
#include "loaders/chat/format_strings.h"
#include "loaders/chat/letters.h"
#include "loaders/chat/lookup.h"
#include "loaders/chat/operators.h"
#include "loaders/chat/print.h"
#include "loaders/chat/strings.h"

static String subject_text(const BuiltinCall *call) { return string_from(call->machine, call->subject); }
static String string_argument(const BuiltinCall *call, int index) {
  return expect_string(call->machine, call->at[index]);
}

// For a call in which markup would escape the arguments, or pass itself on to many results.
static String plain_subject(const BuiltinCall *call) {
  if (call->subject.is_markup) machine_refuse(call->machine, "on a safe string,", call->name);
  return subject_text(call);
}

static Value call_string(const BuiltinCall *call) { return string_like(call->subject, subject_text(call)); }
static Value call_safe(const BuiltinCall *call) {
  return (Value){VALUE_STRING, true, .string = subject_text(call)};
}
static Value call_escape(const BuiltinCall *call) { return value_escape(call->machine, call->subject); }

static Value call_case(const BuiltinCall *call) {
  const String changed = string_change_case(call->machine, subject_text(call), (LetterCase)call->variant);
  return call->variant == CASE_JINJA_TITLE ? value_string(changed) : string_like(call->subject, changed);
}

static Value call_is_all(const BuiltinCall *call) {
  return value_boolean(string_is_all(call->machine, subject_text(call), call->variant));
}

static Value call_strip(const BuiltinCall *call) {
  const bool by_space = call->at[0].kind == VALUE_NONE;
  const String characters = by_space ? string_of("") : string_argument(call, 0);
  return string_like(call->subject, string_strip(call->machine, subject_text(call), call->variant,
                                                 by_space ? NULL : &characters));
}

static Value call_split(const BuiltinCall *call) {
  const bool by_space = call->at[0].kind == VALUE_NONE;
  const String separator = by_space ? string_of("") : string_argument(call, 0);
  return string_split(call->machine, plain_subject(call), by_space ? NULL : &separator,
                      integer_argument(call, 1, -1), call->variant);
}

static Value call_splitlines(const BuiltinCall *call) {
  return string_lines(call->machine, plain_subject(call), value_is_true(call->at[0]));
}

static Value call_partition(const BuiltinCall *call) {
  const String whole = plain_subject(call), separator = string_argument(call, 0);
  if (!separator.length) machine_fail(call->machine, ERROR_FILE, "the text to look for is empty");
  size_t start = string_find(call->machine, whole, separator, call->variant), length = separator.length;
  if (start == NOT_FOUND) {
    start = call->variant == SIDE_LEFT ? whole.length : 0;
    length = 0;
  }
  const size_t cuts[] = {0, start, start + length, whole.length};
  const Value parts = value_new(call->machine, VALUE_TUPLE);
  for (size_t i = 0; i < 3; i++)
    value_push(call->machine, parts, value_string(string_slice(whole, cuts[i], cuts[i + 1])));
  return parts;
}

// The empty string is found before each character, and at the end.
static Value cut_at(Machine *machine, String whole, String part, int64_t most_cuts) {
  if (part.length) return string_split(machine, whole, &part, most_cuts, SIDE_LEFT);
  const Value parts = value_new(machine, VALUE_LIST);
  for (int64_t cuts = 0; cuts != most_cuts && (!cuts || whole.length) && !machine->failed; cuts++) {
    const size_t length = string_offset(machine, whole, cuts > 0);
    value_push(machine, parts, value_string(string_slice(whole, 0, length)));
    whole = string_slice(whole, length, whole.length);
  }
  value_push(machine, parts, value_string(whole));
  return parts;
}

// The filter makes strings of what it gets, and the method demands them.
static Value call_replace(const BuiltinCall *call) {
  Machine *machine = call->machine;
  String (*const text)(Machine *, Value) = call->variant == FILTER ? string_from : expect_string;
  const String whole = call->variant == FILTER ? subject_text(call) : plain_subject(call);
  const Value parts = cut_at(machine, whole, text(machine, call->at[0]), integer_argument(call, 2, -1));
  return value_string(string_join(machine, parts.items, text(machine, call->at[1])));
}

static Value call_count(const BuiltinCall *call) {
  return value_integer(
      (int64_t)cut_at(call->machine, subject_text(call), string_argument(call, 0), -1).items->count - 1);
}

// Where in the subject, between the optional bounds, the argument starts; or -1.
static Value call_find(const BuiltinCall *call) {
  Machine *machine = call->machine;
  const int64_t length = value_length(machine, call->subject);
  if (integer_argument(call, 1, 0) > length) return value_integer(-1);
  const String window =
      expect_string(machine, value_slice(machine, call->subject, call->at[1], call->at[2], NONE));
  const String part = string_argument(call, 0);
  if (!part.length && call->is_given[2])
    machine_refuse(machine, "an empty string with an end, in", call->name);
  const size_t at = string_find(machine, window, part, call->variant);
  if (at == NOT_FOUND) return value_integer(-1);
  const size_t offset = (size_t)(window.bytes - call->subject.string.bytes) + at;
  return value_integer((int64_t)string_count(machine, string_slice(call->subject.string, 0, offset)));
}

static Value call_index(const BuiltinCall *call) {
  const Value index = call_find(call);
  return index.integer < 0 ? machine_fail(call->machine, ERROR_FILE, "the text to look for is absent")
                           : index;
}

static bool has_end(const BuiltinCall *call, Value end) {
  const String whole = call->subject.string, part = expect_string(call->machine, end);
  if (!machine_step(call->machine, part.length) || part.length > whole.length) return false;
  const size_t start = call->variant == SIDE_LEFT ? 0 : whole.length - part.length;
  return memcmp(whole.bytes + start, part.bytes, part.length) == 0;
}

static Value call_has_end(const BuiltinCall *call) {
  const Value ends = call->at[0];
  bool found = ends.kind != VALUE_TUPLE && has_end(call, ends);
  for (size_t i = 0; ends.kind == VALUE_TUPLE && !found && i < ends.items->count; i++)
    found = has_end(call, ends.items->at[i]);
  return value_boolean(found);
}

static Value call_remove_end(const BuiltinCall *call) {
  const String whole = call->subject.string;
  const size_t cut = has_end(call, call->at[0]) ? call->at[0].string.length : 0;
  const size_t start = call->variant == SIDE_LEFT ? cut : 0;
  return string_like(call->subject, string_slice(whole, start, start + whole.length - cut));
}

static Value call_join(const BuiltinCall *call) {
  const Items *items = value_items(call->machine, call->at[0]);
  for (size_t i = 0; i < items->count; i++) expect_string(call->machine, items->at[i]);
  return value_string(string_join(call->machine, items, plain_subject(call)));
}

// A string, or that many spaces.
static String indentation(const BuiltinCall *call, int index, int64_t fallback) {
  if (call->at[index].kind == VALUE_STRING) return call->at[index].string;
  return string_repeat(call->machine, string_of(" "), integer_argument(call, index, fallback));
}

static Value call_indent(const BuiltinCall *call) {
  Machine *machine = call->machine;
  const String margin = indentation(call, 0, 4);
  plain_subject(call);
  const Value ended = value_operate(machine, string_of("+"), call->subject, value_text("\n"));
  const Items *lines = string_lines(machine, expect_string(machine, ended), false).items;
  Builder out = {0};
  for (size_t i = 0; i < lines->count; i++) {
    const String line = lines->at[i].string;
    if (i) builder_put(machine, &out, "\n");
    if (i ? line.length || value_is_true(call->at[2]) : value_is_true(call->at[1]))
      builder_add(machine, &out, margin);
    builder_add(machine, &out, line);
  }
  return value_string(builder_string(&out));
}

static Value call_format_braces(const BuiltinCall *call) {
  const Arguments *given = call->arguments;
  return value_string(format_braces(call->machine, plain_subject(call), &given->values, given->keywords));
}

static Value call_format_percent(const BuiltinCall *call) {
  const Arguments *given = call->arguments;
  const Value values = given->keywords.items->count
                           ? given->keywords
                           : value_share(call->machine, VALUE_TUPLE, given->values.at, given->values.count);
  return value_string(format_percent(call->machine, plain_subject(call), values));
}

static Value call_tojson(const BuiltinCall *call) {
  Machine *machine = call->machine;
  const String margin = indentation(call, 1, 0);
  PrintStyle style = {.is_json = true,
                      .is_ascii = value_is_true(call->at[0]),
                      .sorts_keys = value_is_true(call->at[3]),
                      .indent = call->at[1].kind == VALUE_NONE ? NULL : &margin,
                      .colon = string_of(": ")};
  style.comma = string_of(style.indent ? "," : ", ");
  if (call->at[2].kind != VALUE_NONE) {
    const Items *separators = value_items(machine, call->at[2]);
    if (separators->count != 2) return machine_fail(machine, ERROR_FILE, "tojson needs two separators");
    style.comma = expect_string(machine, separators->at[0]);
    style.colon = expect_string(machine, separators->at[1]);
  }
  return value_string(string_print(machine, call->subject, &style));
}

static Value call_strftime_now(const BuiltinCall *call) {
  return value_string(format_now(call->machine, string_argument(call, 0)));
}

const Builtin TEXT_BUILTINS[] = {
    {FILTER, "trim", call_strip, "chars", 0, SIDE_BOTH},
    {FILTER, "string", call_string, "", 0, 0},
    {FILTER, "tojson", call_tojson, "ensure_ascii indent separators sort_keys", 0, 0},
    {FILTER, "safe", call_safe, "", 0, 0},
    {FILTER, "escape e", call_escape, "", 0, 0},
    {FILTER, "replace", call_replace, "old new count", 2, FILTER},
    {FILTER, "indent", call_indent, "width first blank", 0, 0},
    {FILTER, "format", call_format_percent, NULL, 0, 0},
    {FILTER, "title", call_case, "", 0, CASE_JINJA_TITLE},
    {FILTER | STRING_METHOD, "lower", call_case, "", 0, CASE_LOWER},
    {FILTER | STRING_METHOD, "upper", call_case, "", 0, CASE_UPPER},
    {FILTER | STRING_METHOD, "capitalize", call_case, "", 0, CASE_CAPITALIZED},
    {STRING_METHOD, "title", call_case, "", 0, CASE_TITLE},
    {STRING_METHOD, "strip", call_strip, "chars", 0, SIDE_BOTH},
    {STRING_METHOD, "lstrip", call_strip, "chars", 0, SIDE_LEFT},
    {STRING_METHOD, "rstrip", call_strip, "chars", 0, SIDE_RIGHT},
    {STRING_METHOD, "split", call_split, "sep maxsplit", 0, SIDE_LEFT},
    {STRING_METHOD, "rsplit", call_split, "sep maxsplit", 0, SIDE_RIGHT},
    {STRING_METHOD, "splitlines", call_splitlines, "keepends", 0, 0},
    {STRING_METHOD, "partition", call_partition, "sep", 1, SIDE_LEFT},
    {STRING_METHOD, "rpartition", call_partition, "sep", 1, SIDE_RIGHT},
    {STRING_METHOD, "startswith", call_has_end, "prefix", 1, SIDE_LEFT},
    {STRING_METHOD, "endswith", call_has_end, "suffix", 1, SIDE_RIGHT},
    {STRING_METHOD, "removeprefix", call_remove_end, "prefix", 1, SIDE_LEFT},
    {STRING_METHOD, "removesuffix", call_remove_end, "suffix", 1, SIDE_RIGHT},
    {STRING_METHOD, "find", call_find, "sub start end", 1, SIDE_LEFT},
    {STRING_METHOD, "rfind", call_find, "sub start end", 1, SIDE_RIGHT},
    {STRING_METHOD, "index", call_index, "sub start end", 1, SIDE_LEFT},
    {STRING_METHOD, "rindex", call_index, "sub start end", 1, SIDE_RIGHT},
    {STRING_METHOD, "count", call_count, "sub", 1, 0},
    {STRING_METHOD, "replace", call_replace, "old new count", 2, STRING_METHOD},
    {STRING_METHOD, "join", call_join, "iterable", 1, 0},
    {STRING_METHOD, "format", call_format_braces, NULL, 0, 0},
    {STRING_METHOD, "isalpha", call_is_all, "", 0, ALL_LETTERS},
    {STRING_METHOD, "isalnum", call_is_all, "", 0, ALL_LETTERS | ALL_NUMERALS},
    {STRING_METHOD, "isdigit", call_is_all, "", 0, ALL_DIGITS},
    {STRING_METHOD, "isspace", call_is_all, "", 0, ALL_SPACES},
    {FUNCTION, "strftime_now", call_strftime_now, "format", 1, 0},
    {0},
};
