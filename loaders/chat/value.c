#include "loaders/chat/value.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "loaders/chat/compare.h"

enum { BYTES_PER_STEP = 16, BLOCK_OVERHEAD = 32 };

Value machine_fail(Machine *machine, ErrorKind kind, const char *format, ...) {
  if (machine->failed) return UNDEFINED;
  machine->failed = true;
  char message[ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  error_set(machine->error, kind, "%s", message);
  return UNDEFINED;
}

Value machine_refuse(Machine *machine, const char *what, String name) {
  return machine_fail(machine, ERROR_UNSUPPORTED,
                      "%s '%s' is not supported; the chat-template option takes another template", what,
                      string_excerpt(name).text);
}

Value machine_reject(Machine *machine, const char *action, Value value) {
  static const char *const names[] = {[VALUE_UNDEFINED] = "what is undefined",
                                      [VALUE_NONE] = "none",
                                      [VALUE_BOOLEAN] = "a boolean",
                                      [VALUE_INTEGER] = "an integer",
                                      [VALUE_FLOAT] = "a float",
                                      [VALUE_STRING] = "a string",
                                      [VALUE_LIST] = "a list",
                                      [VALUE_TUPLE] = "a tuple",
                                      [VALUE_RANGE] = "a range",
                                      [VALUE_VIEW] = "a dict's view",
                                      [VALUE_GENERATOR] = "a generator",
                                      [VALUE_DICT] = "a dict",
                                      [VALUE_NAMESPACE] = "a namespace",
                                      [VALUE_LOOP] = "a loop",
                                      [VALUE_MACRO] = "a macro",
                                      [VALUE_FUNCTION] = "a function",
                                      [VALUE_METHOD] = "a method"};
  if (value.kind == VALUE_UNDEFINED && value.string.length) {
    return machine_fail(machine, ERROR_FILE, "cannot %s '%s', which is undefined", action,
                        string_excerpt(value.string).text);
  }
  return machine_fail(machine, ERROR_FILE, "cannot %s %s", action, names[value.kind]);
}

bool machine_step(Machine *machine, size_t bytes) {
  const size_t steps = 1 + bytes / BYTES_PER_STEP;
  if (steps > machine->steps_left) machine_fail(machine, ERROR_FILE, "the template takes too many steps");
  if (!machine->failed) machine->steps_left -= steps;
  return !machine->failed;
}

bool machine_descend(Machine *machine, int depth) {
  if (depth >= MAX_NESTING) machine_fail(machine, ERROR_FILE, "a value is nested too deeply");
  return machine_step(machine, 0);
}

void *machine_allocate(Machine *machine, size_t bytes) {
  if (bytes > machine->bytes_left || machine->bytes_left - bytes < BLOCK_OVERHEAD) {
    machine_fail(machine, ERROR_FILE, "the template takes too much memory");
  }
  void **block = machine->failed ? NULL : (void **)allocate(sizeof *block + bytes, 1, machine->error);
  machine->failed = !block;
  if (!block) return NULL;
  machine->bytes_left -= bytes + BLOCK_OVERHEAD;
  *block = machine->blocks;
  machine->blocks = (void *)block;
  return (void *)(block + 1);
}

void machine_free(Machine *machine) {
  while (machine->blocks) {
    void *block = machine->blocks;
    machine->blocks = *(void **)block;
    free(block);
  }
}

Value value_float(Machine *machine, double real) {
  if (!isfinite(real)) return machine_refuse(machine, "the float", string_of(isnan(real) ? "nan" : "inf"));
  return (Value){VALUE_FLOAT, .real = real};
}

Value value_new(Machine *machine, ValueKind kind) {
  Items *items = machine_allocate(machine, sizeof *items);
  return (Value){kind, .items = items ? items : &machine->no_items};
}

Value value_share(Machine *machine, ValueKind kind, Value *at, size_t count) {
  const Value list = value_new(machine, kind);
  if (!machine->failed) *list.items = (Items){.at = at, .count = count, .capacity = count};
  return list;
}

void value_reserve(Machine *machine, Value list, size_t capacity) {
  Items *items = list.items;
  Value *larger = capacity > items->capacity ? machine_allocate(machine, capacity * sizeof *larger) : NULL;
  if (!larger) return;
  if (items->count) memcpy(larger, items->at, items->count * sizeof *larger);
  items->at = larger;
  items->capacity = capacity;
}

void value_push(Machine *machine, Value list, Value item) {
  Items *items = list.items;
  if (items->count == items->capacity) value_reserve(machine, list, items->count ? 2 * items->count : 4);
  if (machine_step(machine, 0)) items->at[items->count++] = item;
}

Value *value_find(Machine *machine, Value dict, Value key) {
  if (!machine_step(machine, dict.items->count)) return NULL;
  for (size_t i = 0; i + 1 < dict.items->count; i += 2) {
    Value *pair = &dict.items->at[i];
    // Most keys are names of another length, and eight of those cost one step.
    if (key.kind == VALUE_STRING && (pair->kind != VALUE_STRING || pair->string.length != key.string.length))
      continue;
    if (value_equals(machine, *pair, key)) return pair + 1;
  }
  return NULL;
}

void value_put(Machine *machine, Value dict, Value key, Value value) {
  Value *slot = value_find(machine, dict, key);
  if (slot) {
    *slot = value;
    return;
  }
  value_push(machine, dict, key);
  value_push(machine, dict, value);
  dict.items->count -= dict.items->count % 2;  // if only the key was paid for
}

// As no key holds a dict, comparing keys never leads to comparing more keys.
static void check_key(Machine *machine, Value key, int depth) {
  if (value_is(key, IS(LIST) | IS(VIEW) | IS(DICT))) machine_reject(machine, "make a key of", key);
  for (size_t i = 0; key.kind == VALUE_TUPLE && i < key.items->count && machine_descend(machine, depth); i++)
    check_key(machine, key.items->at[i], depth + 1);
}

Value value_as_key(Machine *machine, Value key) {
  check_key(machine, key, 0);
  return key;
}

bool value_is_true(Value value) {
  if (value_is(value, NUMBERS)) return value_real(value) != 0;
  if (value.kind == VALUE_STRING) return value.string.length != 0;
  if (value_is(value, CONTAINERS)) return value.items->count != 0;
  return !value_is(value, IS(UNDEFINED) | IS(NONE));
}
