#include "loaders/chat/compare.h"

#include "loaders/chat/lookup.h"
#include "loaders/chat/strings.h"

static bool equal_within(Machine *machine, Value a, Value b, int depth) {
  if (!machine_descend(machine, depth)) return false;
  if (value_is(a, NUMBERS) && value_is(b, NUMBERS)) return value_real(a) == value_real(b);
  if (a.kind != b.kind) return false;
  if (value_is(a, IS(UNDEFINED) | IS(NONE))) return true;
  if (value_is(a, IS(STRING) | IS(FUNCTION))) {
    return a.string.length == b.string.length && machine_step(machine, a.string.length) &&
           string_equals(a.string, b.string);
  }
  if (value_is(a, IS(NAMESPACE) | IS(GENERATOR))) return a.items == b.items;
  if (!value_is(a, INDEXED | IS(DICT))) {
    machine_reject(machine, "compare", a);
    return false;
  }
  bool equal = a.items->count == b.items->count;
  const size_t is_dict = a.kind == VALUE_DICT;
  for (size_t i = is_dict; equal && i < a.items->count; i += 1 + is_dict) {
    const Value *other = is_dict ? value_find(machine, b, a.items->at[i - 1]) : &b.items->at[i];
    equal = other && equal_within(machine, a.items->at[i], *other, depth + 1);
  }
  return equal;
}

bool value_equals(Machine *machine, Value a, Value b) { return equal_within(machine, a, b, 0); }

static int order_of(long double a, long double b) { return (a > b) - (a < b); }

static int order_within(Machine *machine, Value a, Value b, int depth) {
  if (!machine_descend(machine, depth)) return 0;
  if (value_is(a, NUMBERS) && value_is(b, NUMBERS)) return order_of(value_real(a), value_real(b));
  if (a.kind != b.kind || !value_is(a, IS(STRING) | ARRAYS)) {
    machine_reject(machine, "order by", value_is(a, NUMBERS | IS(STRING) | ARRAYS) ? b : a);
    return 0;
  }
  if (a.kind == VALUE_STRING) {
    const size_t shared = a.string.length < b.string.length ? a.string.length : b.string.length;
    const int order = machine_step(machine, shared) ? memcmp(a.string.bytes, b.string.bytes, shared) : 0;
    return order ? order : order_of(a.string.length, b.string.length);
  }
  for (size_t i = 0; i < a.items->count && i < b.items->count; i++) {
    if (!value_equals(machine, a.items->at[i], b.items->at[i]))
      return order_within(machine, a.items->at[i], b.items->at[i], depth + 1);
  }
  return order_of(a.items->count, b.items->count);
}

int value_order(Machine *machine, Value a, Value b) { return order_within(machine, a, b, 0); }

static bool contains(Machine *machine, Value whole, Value part) {
  if (whole.kind == VALUE_DICT) return value_find(machine, whole, value_as_key(machine, part)) != NULL;
  if (whole.kind == VALUE_STRING) {
    if (part.kind != VALUE_STRING) machine_reject(machine, "search a string for", part);
    return !machine->failed && string_find(machine, whole.string, part.string, SIDE_LEFT) != NOT_FOUND;
  }
  if (machine->failed) return false;
  if (whole.kind == VALUE_VIEW && strcmp(whole.items->type_name, "dict_keys") == 0)
    value_as_key(machine, part);
  const Items *items = value_items(machine, whole);
  for (size_t i = 0; !machine->failed && i < items->count; i++) {
    if (value_equals(machine, items->at[i], part)) return true;
  }
  return false;
}

bool value_compare(Machine *machine, String symbol, Value a, Value b) {
  const char first = symbol.bytes[0];
  if (first == 'i') return contains(machine, b, a);
  if (first == '=' || first == '!') return value_equals(machine, a, b) == (first == '=');
  const int order = value_order(machine, a, b);
  return order ? (order < 0) == (first == '<') : symbol.length == 2;
}

// By insertion, as templates sort only a few things, such as a tool's parameters.
Value value_sort(Machine *machine, Value list, Value keys, bool descends) {
  const Value sorted = value_new(machine, VALUE_LIST);
  size_t *order = machine_allocate(machine, list.items->count * sizeof *order);
  for (size_t i = 0; !machine->failed && i < list.items->count; i++) {
    size_t place = i;
    for (; place; place--) {
      const int sign = value_order(machine, keys.items->at[i], keys.items->at[order[place - 1]]);
      if (descends ? sign <= 0 : sign >= 0) break;
      order[place] = order[place - 1];
    }
    order[place] = i;
  }
  for (size_t i = 0; !machine->failed && i < list.items->count; i++)
    value_push(machine, sorted, list.items->at[order[i]]);
  return sorted;
}
