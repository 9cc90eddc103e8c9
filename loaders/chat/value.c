#include "loaders/chat/value.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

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
  static const char *const names[] = {"what is undefined", "none",   "a boolean", "an integer",
                                      "a string",          "a list", "a dict",    "an object",
                                      "a function"};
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

Value value_new(Machine *machine, ValueKind kind) {
  Items *items = machine_allocate(machine, sizeof *items);
  return items ? (Value){kind, .items = items} : UNDEFINED;
}

void value_push(Machine *machine, Value list, Value item) {
  if (!machine_step(machine, 0)) return;
  Items *items = list.items;
  if (items->count == items->capacity) {
    const size_t capacity = 2 * items->capacity + 4;
    Value *larger = machine_allocate(machine, capacity * sizeof item);
    if (!larger) return;
    if (items->count) memcpy(larger, items->at, items->count * sizeof item);
    *items = (Items){larger, items->count, capacity};
  }
  items->at[items->count++] = item;
}

Value *value_find(Machine *machine, Value dict, Value key) {
  for (size_t i = 0; !machine->failed && i < dict.items->count; i += 2) {
    if (value_equals(machine, dict.items->at[i], key)) return &dict.items->at[i + 1];
  }
  return NULL;
}

void value_put(Machine *machine, Value dict, Value key, Value value) {
  Value *slot = value_find(machine, dict, key);
  if (slot) {
    *slot = value;
  } else {
    value_push(machine, dict, key);
    value_push(machine, dict, value);
  }
}

bool value_is_true(Value value) {
  if (is_number(value)) return value.integer != 0;
  if (value.kind == VALUE_STRING) return value.string.length != 0;
  if (value.kind == VALUE_LIST || value.kind == VALUE_DICT) return value.items->count != 0;
  return value.kind == VALUE_OBJECT || value.kind == VALUE_FUNCTION;
}

static bool equal_within(Machine *machine, Value a, Value b, int depth) {
  if (depth == MAX_NESTING) machine_fail(machine, ERROR_FILE, "a value is nested too deeply");
  if (!machine_step(machine, 0)) return false;
  if (is_number(a) && is_number(b)) return a.integer == b.integer;
  if (a.kind != b.kind) return false;
  if (a.kind == VALUE_STRING || a.kind == VALUE_FUNCTION) {
    return a.string.length == b.string.length && machine_step(machine, a.string.length) &&
           memcmp(a.string.bytes, b.string.bytes, a.string.length) == 0;
  }
  if (a.kind == VALUE_OBJECT) return a.items == b.items;
  if (a.kind != VALUE_LIST && a.kind != VALUE_DICT) return true;
  bool equal = a.items->count == b.items->count;
  const size_t is_dict = a.kind == VALUE_DICT;
  for (size_t i = is_dict; equal && i < a.items->count; i += 1 + is_dict) {
    const Value *other = is_dict ? value_find(machine, b, a.items->at[i - 1]) : &b.items->at[i];
    equal = other && equal_within(machine, a.items->at[i], *other, depth + 1);
  }
  return equal;
}

bool value_equals(Machine *machine, Value a, Value b) { return equal_within(machine, a, b, 0); }
