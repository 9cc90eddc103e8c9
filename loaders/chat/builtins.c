// The functions, filters, methods and tests that a template may call.
#include <locale.h>
#include <time.h>

#include "loaders/chat/operators.h"
#include "loaders/chat/strings.h"
#include "loaders/chat/syntax.h"

typedef struct {
  Machine *machine;
  const Value *at;  // [count]: any subject, then the arguments
  size_t count;
  Value keywords;
  int variant;  // of the builtin's row
} BuiltinCall;

static String string_argument(const BuiltinCall *call, size_t index) {
  if (call->at[index].kind == VALUE_STRING) return call->at[index].string;
  machine_reject(call->machine, "take for a string", call->at[index]);
  return string_of("");
}

static int64_t integer_argument(const BuiltinCall *call, size_t index, int64_t fallback) {
  if (index >= call->count) return fallback;
  if (is_number(call->at[index])) return call->at[index].integer;
  machine_reject(call->machine, "take for an integer", call->at[index]);
  return fallback;
}

static Value call_strip(const BuiltinCall *call) {
  const bool by_space = call->count < 2 || call->at[1].kind == VALUE_NONE;
  const String characters = by_space ? string_of("") : string_argument(call, 1);
  const String subject = string_from(call->machine, call->at[0]);
  return value_string(string_strip(call->machine, subject, call->variant, by_space ? NULL : &characters));
}

static Value call_split(const BuiltinCall *call) {
  return string_split(call->machine, call->at[0].string, string_argument(call, 1),
                      integer_argument(call, 2, -1));
}

static Value call_replace(const BuiltinCall *call) {
  const Value parts = string_split(call->machine, string_from(call->machine, call->at[0]),
                                   string_argument(call, 1), integer_argument(call, 3, -1));
  return value_string(string_join(call->machine, parts, string_argument(call, 2)));
}

static Value call_has_end(const BuiltinCall *call) {
  const String whole = call->at[0].string, part = string_argument(call, 1);
  if (part.length > whole.length || !machine_step(call->machine, part.length)) return value_boolean(false);
  const size_t start = call->variant == SIDE_LEFT ? 0 : whole.length - part.length;
  return value_boolean(memcmp(whole.bytes + start, part.bytes, part.length) == 0);
}

static Value call_get(const BuiltinCall *call) {
  const Value *found = value_find(call->machine, call->at[0], call->at[1]);
  if (found) return *found;
  return call->count > 2 ? call->at[2] : NONE;
}

static Value call_length(const BuiltinCall *call) {
  return value_integer(value_length(call->machine, call->at[0]));
}
static Value call_list(const BuiltinCall *call) { return value_list(call->machine, call->at[0]); }
static Value call_string(const BuiltinCall *call) {
  return value_string(string_from(call->machine, call->at[0]));
}

static Value call_end_item(const BuiltinCall *call) {
  return value_item(call->machine, call_list(call), value_integer(call->variant));
}

static Value call_join(const BuiltinCall *call) {
  const String separator = call->count > 1 ? string_from(call->machine, call->at[1]) : string_of("");
  return value_string(string_join(call->machine, call_list(call), separator));
}

static Value call_default(const BuiltinCall *call) {
  const bool replaces_false = call->count > 2 && value_is_true(call->at[2]);
  const bool stays = replaces_false ? value_is_true(call->at[0]) : call->at[0].kind != VALUE_UNDEFINED;
  return stays ? call->at[0] : call->count > 1 ? call->at[1] : value_text("");
}

static Value call_tojson(const BuiltinCall *call) {
  const Value *indent = value_find(call->machine, call->keywords, value_text("indent"));
  if (indent && (!is_number(*indent) || indent->integer < 0))
    return machine_reject(call->machine, "indent by", *indent);
  return value_string(string_from_json(call->machine, call->at[0], indent ? indent->integer : -1));
}

static Value call_is_kind(const BuiltinCall *call) {
  return value_boolean(call->variant >> call->at[0].kind & 1);
}

static Value call_is_boolean(const BuiltinCall *call) {
  return value_boolean(call->at[0].kind == VALUE_BOOLEAN && call->at[0].integer == call->variant);
}

static Value call_namespace(const BuiltinCall *call) {
  return (Value){VALUE_OBJECT, .items = call->keywords.items};
}

static Value call_range(const BuiltinCall *call) {
  const int64_t stop = integer_argument(call, call->count > 1, 0), step = integer_argument(call, 2, 1);
  if (!step) return machine_fail(call->machine, ERROR_FILE, "a range's step cannot be 0");
  const Value list = value_new(call->machine, VALUE_LIST);
  int64_t next = call->count > 1 ? integer_argument(call, 0, 0) : 0;
  while (!call->machine->failed && (step > 0 ? next < stop : next > stop)) {
    value_push(call->machine, list, value_integer(next));
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return list;
}

static Value call_raise(const BuiltinCall *call) {
  return machine_fail(call->machine, ERROR_INPUT, "the chat template refuses this conversation: %s",
                      string_excerpt(string_from(call->machine, call->at[0])).text);
}

// Names are English whatever the process's locale, as they are in a Python that sets none.
static Value call_strftime_now(const BuiltinCall *call) {
  Machine *machine = call->machine;
  const String format = string_argument(call, 0);
  const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  const time_t now = time(NULL);
  struct tm local;
  if (!plain || !localtime_r(&now, &local))
    return machine_fail(machine, ERROR_MEMORY, "cannot read the date");
  Builder out = {0};
  for (size_t at = 0; at < format.length && !machine->failed; at++) {
    String piece = string_slice(format, at, at + 1);
    char field[32], quoted[sizeof field];
    if (piece.bytes[0] == '%') {
      static const char known[] = "aAbBdeHIjmMpSyY%";
      const char code[] = {'%', (char)(++at < format.length ? format.bytes[at] : ' '), '\0'};
      if (!memchr(known, code[1], sizeof known - 1))
        machine_refuse(machine, "the date field", string_of(code));
      memset(quoted, piece.quoted && piece.quoted[0], sizeof quoted);
      piece = (String){field, strftime_l(field, sizeof field, code, &local, plain), quoted};
    }
    builder_add(machine, &out, piece);
  }
  freelocale(plain);
  return value_string(builder_string(&out));
}

#define IS(kind) (1 << VALUE_##kind)

typedef struct {
  NodeKind kind;
  const char *name;
  Value (*run)(const BuiltinCall *call);
  uint8_t least, most;  // arguments, with any subject
  int variant;
  const char *keyword;  // the one that it takes, "" for any, or NULL
} Builtin;

static const Builtin BUILTINS[] = {
    {NODE_FUNCTION, "namespace", call_namespace, 0, 0, 0, ""},
    {NODE_FUNCTION, "raise_exception", call_raise, 1, 1, 0, NULL},
    {NODE_FUNCTION, "range", call_range, 1, 3, 0, NULL},
    {NODE_FUNCTION, "strftime_now", call_strftime_now, 1, 1, 0, NULL},
    {NODE_FILTER, "default", call_default, 1, 3, 0, NULL},
    {NODE_FILTER, "first", call_end_item, 1, 1, 0, NULL},
    {NODE_FILTER, "join", call_join, 1, 2, 0, NULL},
    {NODE_FILTER, "last", call_end_item, 1, 1, -1, NULL},
    {NODE_FILTER, "length", call_length, 1, 1, 0, NULL},
    {NODE_FILTER, "list", call_list, 1, 1, 0, NULL},
    {NODE_FILTER, "replace", call_replace, 3, 4, 0, NULL},
    {NODE_FILTER, "string", call_string, 1, 1, 0, NULL},
    {NODE_FILTER, "tojson", call_tojson, 1, 1, 0, "indent"},
    {NODE_FILTER, "trim", call_strip, 1, 2, SIDE_BOTH, NULL},
    {NODE_METHOD, "endswith", call_has_end, 2, 2, SIDE_RIGHT, NULL},
    {NODE_METHOD, "get", call_get, 2, 3, 0, NULL},
    {NODE_METHOD, "lstrip", call_strip, 1, 2, SIDE_LEFT, NULL},
    {NODE_METHOD, "replace", call_replace, 3, 4, 0, NULL},
    {NODE_METHOD, "rstrip", call_strip, 1, 2, SIDE_RIGHT, NULL},
    {NODE_METHOD, "split", call_split, 2, 3, 0, NULL},
    {NODE_METHOD, "startswith", call_has_end, 2, 2, SIDE_LEFT, NULL},
    {NODE_METHOD, "strip", call_strip, 1, 2, SIDE_BOTH, NULL},
    {NODE_TEST, "boolean", call_is_kind, 1, 1, IS(BOOLEAN), NULL},
    {NODE_TEST, "defined", call_is_kind, 1, 1, 0xFFFF ^ IS(UNDEFINED), NULL},
    {NODE_TEST, "false", call_is_boolean, 1, 1, false, NULL},
    {NODE_TEST, "iterable", call_is_kind, 1, 1, IS(UNDEFINED) | IS(STRING) | IS(LIST) | IS(DICT), NULL},
    {NODE_TEST, "mapping", call_is_kind, 1, 1, IS(DICT), NULL},
    {NODE_TEST, "none", call_is_kind, 1, 1, IS(NONE), NULL},
    {NODE_TEST, "number", call_is_kind, 1, 1, IS(BOOLEAN) | IS(INTEGER), NULL},
    {NODE_TEST, "sequence", call_is_kind, 1, 1, IS(UNDEFINED) | IS(STRING) | IS(LIST) | IS(DICT), NULL},
    {NODE_TEST, "string", call_is_kind, 1, 1, IS(STRING), NULL},
    {NODE_TEST, "true", call_is_boolean, 1, 1, true, NULL},
    {NODE_TEST, "undefined", call_is_kind, 1, 1, IS(UNDEFINED), NULL},
};

static const Builtin *find_builtin(NodeKind kind, String name) {
  for (size_t i = 0; i < COUNT_OF(BUILTINS); i++) {
    if (BUILTINS[i].kind == kind && string_is(name, BUILTINS[i].name)) return &BUILTINS[i];
  }
  return NULL;
}

bool builtin_is_function(String name) { return find_builtin(NODE_FUNCTION, name) != NULL; }

Value builtin_call(Machine *machine, NodeKind kind, String name, Value arguments, Value keywords) {
  static const char *const nouns[] = {[NODE_FUNCTION] = "the function",
                                      [NODE_FILTER] = "the filter",
                                      [NODE_METHOD] = "the method",
                                      [NODE_TEST] = "the test"};
  if (machine->failed) return UNDEFINED;
  const Builtin *builtin = find_builtin(kind, name);
  if (!builtin) return machine_refuse(machine, nouns[kind], name);
  const BuiltinCall call = {machine, arguments.items->at, arguments.items->count, keywords, builtin->variant};
  if (call.count < builtin->least || call.count > builtin->most) {
    return machine_refuse(machine, "that number of arguments to", name);
  }
  for (size_t i = 0; i < keywords.items->count; i += 2) {
    const String keyword = keywords.items->at[i].string;
    if (!builtin->keyword || (*builtin->keyword && !string_is(keyword, builtin->keyword))) {
      return machine_refuse(machine, "the argument", keyword);
    }
  }
  if (kind == NODE_METHOD && call.at[0].kind != (builtin->run == call_get ? VALUE_DICT : VALUE_STRING)) {
    return machine_reject(machine, "call that method of", call.at[0]);
  }
  return builtin->run(&call);
}
