#include "loaders/chat/operators.h"

#include "loaders/chat/strings.h"

Value value_list(Machine *machine, Value value) {
  if (value.kind == VALUE_LIST) return value;
  const Value list = value_new(machine, VALUE_LIST);
  if (value.kind == VALUE_DICT) {
    for (size_t i = 0; i < value.items->count; i += 2) value_push(machine, list, value.items->at[i]);
  } else if (value.kind == VALUE_STRING) {
    for (String rest = value.string; rest.length && !machine->failed;) {
      const size_t length = string_offset(machine, rest, 1);
      value_push(machine, list, value_string(string_slice(rest, 0, length)));
      rest = string_slice(rest, length, rest.length);
    }
  } else if (value.kind != VALUE_UNDEFINED) {
    return machine_reject(machine, "loop over", value);
  }
  return list;
}

int64_t value_length(Machine *machine, Value value) {
  if (value.kind == VALUE_STRING) return (int64_t)string_count(machine, value.string);
  if (value.kind == VALUE_LIST) return (int64_t)value.items->count;
  if (value.kind == VALUE_DICT) return (int64_t)value.items->count / 2;
  if (value.kind != VALUE_UNDEFINED) machine_reject(machine, "take the length of", value);
  return 0;
}

static Value characters(Machine *machine, String string, int64_t start, int64_t stop) {
  const String rest = string_slice(string, string_offset(machine, string, (size_t)start), string.length);
  return value_string(string_slice(rest, 0, string_offset(machine, rest, (size_t)(stop - start))));
}

Value value_item(Machine *machine, Value subject, Value key) {
  if (subject.kind == VALUE_UNDEFINED) return machine_reject(machine, "look into", subject);
  if (subject.kind == VALUE_DICT || subject.kind == VALUE_OBJECT) {
    const Value *found = value_find(machine, subject, key);
    if (found) return *found;
  } else if ((subject.kind == VALUE_LIST || subject.kind == VALUE_STRING) && is_number(key)) {
    const int64_t length = value_length(machine, subject);
    const int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length) return UNDEFINED;
    return subject.kind == VALUE_LIST ? subject.items->at[index]
                                      : characters(machine, subject.string, index, index + 1);
  }
  return key.kind == VALUE_STRING ? (Value){VALUE_UNDEFINED, .string = key.string} : UNDEFINED;
}

static int64_t clamp(int64_t value, int64_t least, int64_t most) {
  return value < least ? least : value > most ? most : value;
}

static int64_t slice_bound(Machine *machine, Value bound, int64_t fallback, int64_t length, bool backwards) {
  if (!is_number(bound)) {
    if (bound.kind != VALUE_NONE) machine_reject(machine, "bound a slice with", bound);
    return fallback;
  }
  return clamp(bound.integer < 0 ? bound.integer + length : bound.integer, -backwards, length - backwards);
}

Value value_slice(Machine *machine, Value subject, Value start, Value stop, Value step) {
  if (subject.kind != VALUE_LIST && subject.kind != VALUE_STRING)
    return machine_reject(machine, "slice", subject);
  if (step.kind != VALUE_NONE && (!is_number(step) || !step.integer)) {
    return machine_fail(machine, ERROR_FILE, "a slice's step must be an integer other than 0");
  }
  const int64_t length = value_length(machine, subject);
  const int64_t stride = is_number(step) ? clamp(step.integer, -length - 1, length + 1) : 1;
  const bool backwards = stride < 0;
  const int64_t first = slice_bound(machine, start, backwards ? length - 1 : 0, length, backwards);
  const int64_t end = slice_bound(machine, stop, backwards ? -1 : length, length, backwards);
  if (subject.kind == VALUE_STRING && stride == 1) {
    return characters(machine, subject.string, first, end > first ? end : first);
  }
  const Value all = value_list(machine, subject);
  const Value part = value_new(machine, VALUE_LIST);
  for (int64_t i = first; !machine->failed && (backwards ? i > end : i < end); i += stride) {
    value_push(machine, part, all.items->at[i]);
  }
  return subject.kind == VALUE_LIST ? part : value_string(string_join(machine, part, string_of("")));
}

static Value contains(Machine *machine, Value whole, Value part) {
  if (whole.kind == VALUE_STRING) {
    if (part.kind != VALUE_STRING) return machine_reject(machine, "search a string for", part);
    return value_boolean(!part.string.length ||
                         string_find(machine, whole.string, part.string) < whole.string.length);
  }
  const Value list = value_list(machine, whole);
  for (size_t i = 0; !machine->failed && i < list.items->count; i++) {
    if (value_equals(machine, list.items->at[i], part)) return value_boolean(true);
  }
  return value_boolean(false);
}

static Value concatenate(Machine *machine, Value left, Value right) {
  Builder out = {0};
  builder_add(machine, &out, string_from(machine, left));
  builder_add(machine, &out, string_from(machine, right));
  return value_string(builder_string(&out));
}

static Value join_lists(Machine *machine, const Items *left, const Items *right) {
  const Value list = value_new(machine, VALUE_LIST);
  for (size_t i = 0; i < left->count; i++) value_push(machine, list, left->at[i]);
  for (size_t i = 0; i < right->count; i++) value_push(machine, list, right->at[i]);
  return list;
}

// Python rounds a quotient down, so a remainder has the divisor's sign.
static Value divide(Machine *machine, int64_t a, int64_t b, bool wants_remainder) {
  if (b == 0 || a == INT64_MIN)
    return machine_fail(machine, ERROR_FILE, "cannot divide %lld by %lld", (long long)a, (long long)b);
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return value_integer(wants_remainder ? a % b + (rounded_up ? b : 0) : a / b - rounded_up);
}

static Value calculate(Machine *machine, String symbol, int64_t a, int64_t b) {
  const char first = symbol.bytes[0];
  if (first == '<' || first == '>')
    return value_boolean(a == b ? symbol.length == 2 : (a < b) == (first == '<'));
  if (first == '/' || first == '%') return divide(machine, a, b, first == '%');
  int64_t result = 0;
  const bool overflows = first == '+'   ? __builtin_add_overflow(a, b, &result)
                         : first == '-' ? __builtin_sub_overflow(a, b, &result)
                                        : __builtin_mul_overflow(a, b, &result);
  return overflows ? machine_fail(machine, ERROR_FILE, "an integer outgrows 64 bits") : value_integer(result);
}

Value value_operate(Machine *machine, String symbol, Value left, Value right) {
  if (string_is(symbol, "==")) return value_boolean(value_equals(machine, left, right));
  if (string_is(symbol, "!=")) return value_boolean(!value_equals(machine, left, right));
  if (string_is(symbol, "in")) return contains(machine, right, left);
  if (string_is(symbol, "~")) return concatenate(machine, left, right);
  if (string_is(symbol, "/") || string_is(symbol, "**"))
    return machine_refuse(machine, "the operator", symbol);
  if (is_number(left) && is_number(right)) return calculate(machine, symbol, left.integer, right.integer);
  if (left.kind == VALUE_UNDEFINED || right.kind == VALUE_UNDEFINED) {
    return machine_reject(machine, "calculate with", left.kind == VALUE_UNDEFINED ? left : right);
  }
  if (!string_is(symbol, "+")) return machine_refuse(machine, "except on integers, the operator", symbol);
  if (left.kind == VALUE_STRING && right.kind == VALUE_STRING) return concatenate(machine, left, right);
  if (left.kind == VALUE_LIST && right.kind == VALUE_LIST)
    return join_lists(machine, left.items, right.items);
  return machine_reject(machine, left.kind == VALUE_STRING ? "add a string and" : "add to",
                        left.kind == VALUE_STRING ? right : left);
}
