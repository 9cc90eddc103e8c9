#include "loaders/chat/builtins.h"

#include "loaders/chat/strings.h"

String expect_string(Machine *machine, Value value) {
  return value.kind == VALUE_STRING ? value.string
                                    : machine_reject(machine, "take for a string", value).string;
}

int64_t integer_argument(const BuiltinCall *call, int index, int64_t fallback) {
  const Value value = call->at[index];
  if (value_is(value, INTEGERS)) return value.integer;
  if (value.kind != VALUE_NONE) machine_reject(call->machine, "take for an integer", value);
  return fallback;
}

static const Builtin *find_builtin(BuiltinKind kind, String name) {
  static const Builtin *const tables[] = {VALUE_BUILTINS, TEXT_BUILTINS, LIST_BUILTINS};
  for (size_t i = 0; i < COUNT_OF(tables); i++) {
    for (const Builtin *row = tables[i]; row->kinds; row++) {
      if ((row->kinds & (int)kind) && word_index(row->names, name) >= 0) return row;
    }
  }
  return NULL;
}

bool builtin_is_function(String name) { return find_builtin(FUNCTION, name) != NULL; }

static void bind_arguments(BuiltinCall *call, const Builtin *builtin) {
  const Items *values = &call->arguments->values, *keywords = call->arguments->keywords.items;
  size_t most = *builtin->parameters != '\0';
  for (const char *at = builtin->parameters; *at; at++) most += *at == ' ';
  for (size_t i = 0; i < MAX_PARAMETERS; i++) {
    call->is_given[i] = i < values->count;
    call->at[i] = call->is_given[i] ? values->at[i] : NONE;
  }
  for (size_t i = 0; i < keywords->count; i += 2) {
    const int index = word_index(builtin->parameters, keywords->at[i].string);
    if (index < 0 || call->is_given[index]) {
      machine_refuse(call->machine, "the argument", keywords->at[i].string);
      return;
    }
    call->is_given[index] = true;
    call->at[index] = keywords->at[i + 1];
  }
  bool fits = values->count <= most;
  for (int i = 0; i < builtin->required; i++) fits = fits && call->is_given[i];
  if (!fits) machine_refuse(call->machine, "that number of arguments to", call->name);
}

Value builtin_call(Machine *machine, BuiltinKind kind, String name, const Arguments *arguments) {
  enum { SEARCH_COST = 128 };  // in bytes of text
  static const char *const nouns[] = {
      [FUNCTION] = "the function", [FILTER] = "the filter", [TEST] = "the test"};
  if (!machine_step(machine, SEARCH_COST)) return UNDEFINED;
  const Builtin *builtin = find_builtin(kind, name);
  if (!builtin || !builtin->run)
    return machine_refuse(machine, kind <= TEST ? nouns[kind] : "the method", name);
  BuiltinCall call = {machine, arguments->subject, .arguments = arguments, .name = name,
                      .variant = builtin->variant};
  if (builtin->parameters) bind_arguments(&call, builtin);
  return machine->failed ? UNDEFINED : builtin->run(&call);
}
