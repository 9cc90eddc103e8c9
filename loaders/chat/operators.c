#include "loaders/chat/operators.h"

#include <math.h>

#include "loaders/chat/format_strings.h"
#include "loaders/chat/print.h"
#include "loaders/chat/strings.h"

// Templates gather text with `set ns.text = ns.text + more`, which must not copy it each time.
static Value concatenate(Machine *machine, Value left, String right) {
  Builder *out = left.kind == VALUE_STRING ? left.origin : NULL;
  if (!out || out->length != left.string.length) {
    out = machine_allocate(machine, sizeof *out);
    if (!out) return UNDEFINED;
    builder_add(machine, out, string_from(machine, left));
  }
  builder_add(machine, out, right);
  return (Value){VALUE_STRING, .string = builder_string(out), .origin = out};
}

// What is added to a `safe` string is escaped for HTML, even where Jinja escapes nothing else.
static Value add_strings(Machine *machine, Value left, Value right) {
  if (!left.is_markup && !right.is_markup) return concatenate(machine, left, right.string);
  Value sum = concatenate(machine, value_escape(machine, left), value_escape(machine, right).string);
  sum.is_markup = true;
  return sum;
}

static void push_all(Machine *machine, Value list, const Items *items) {
  for (size_t i = 0; i < items->count; i++) value_push(machine, list, items->at[i]);
}

static Value add_lists(Machine *machine, Value left, Value right) {
  const Value list = value_new(machine, left.kind);
  value_reserve(machine, list, left.items->count + right.items->count);
  push_all(machine, list, left.items);
  push_all(machine, list, right.items);
  return list;
}

static Value repeat(Machine *machine, Value value, int64_t times) {
  if (value.kind == VALUE_STRING) return string_like(value, string_repeat(machine, value.string, times));
  const Value list = value_new(machine, value.kind);
  for (int64_t i = 0; i < times && machine_step(machine, 0); i++) push_all(machine, list, value.items);
  return list;
}

// Python rounds a quotient down, so a remainder has the divisor's sign.
static Value calculate_floats(Machine *machine, String symbol, double a, double b) {
  if (string_is(symbol, "+")) return value_float(machine, a + b);
  if (string_is(symbol, "-")) return value_float(machine, a - b);
  if (string_is(symbol, "*")) return value_float(machine, a * b);
  if (string_is(symbol, "/")) return value_float(machine, a / b);
  if (string_is(symbol, "**")) return value_float(machine, pow(a, b));
  const double rest = fmod(a, b);
  const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
  if (string_is(symbol, "%")) return value_float(machine, copysign(rounded_up ? rest + b : rest, b));
  const double quotient = (a - rest) / b - rounded_up, whole = floor(quotient);
  return value_float(machine, copysign(whole + (quotient - whole > 0.5), a / b));
}

static Value calculate_integers(Machine *machine, String symbol, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflows = false;
  if (string_is(symbol, "+")) {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (string_is(symbol, "-")) {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (string_is(symbol, "*")) {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (string_is(symbol, "**")) {
    for (; b && !overflows && machine_step(machine, 0); b--)
      overflows = __builtin_mul_overflow(result, a, &result);
  } else if (a == INT64_MIN) {
    overflows = true;
  } else {
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = string_is(symbol, "%") ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
  }
  return overflows ? machine_fail(machine, ERROR_FILE, "an integer outgrows 64 bits") : value_integer(result);
}

static Value calculate(Machine *machine, String symbol, Value left, Value right) {
  if (strchr("/%", symbol.bytes[0]) && !value_is_true(right))
    return machine_fail(machine, ERROR_FILE, "cannot divide by 0");
  const double a = (double)value_real(left), b = (double)value_real(right);
  if (left.kind == VALUE_FLOAT || right.kind == VALUE_FLOAT || (string_is(symbol, "**") && b < 0))
    return calculate_floats(machine, symbol, a, b);
  if (!string_is(symbol, "/")) return calculate_integers(machine, symbol, left.integer, right.integer);
  if (a != value_real(left) || b != value_real(right))
    return machine_refuse(machine, "on integers of more than 53 bits, the operator", symbol);
  return calculate_floats(machine, symbol, a, b);
}

Value value_operate(Machine *machine, String symbol, Value left, Value right) {
  enum { REPEATABLE = IS(STRING) | ARRAYS };
  if (string_is(symbol, "~")) return concatenate(machine, left, string_from(machine, right));
  if (value_is(left, NUMBERS) && value_is(right, NUMBERS)) return calculate(machine, symbol, left, right);
  if (string_is(symbol, "+") && left.kind == right.kind && value_is(left, REPEATABLE))
    return left.kind == VALUE_STRING ? add_strings(machine, left, right) : add_lists(machine, left, right);
  if (string_is(symbol, "*") && value_is(left, REPEATABLE) && value_is(right, INTEGERS))
    return repeat(machine, left, right.integer);
  if (string_is(symbol, "*") && value_is(left, INTEGERS) && value_is(right, REPEATABLE))
    return repeat(machine, right, left.integer);
  if (string_is(symbol, "%") && left.is_markup) return machine_refuse(machine, "on a safe string,", symbol);
  if (string_is(symbol, "%") && left.kind == VALUE_STRING)
    return value_string(format_percent(machine, left.string, right));
  if (string_is(symbol, "-") && (left.kind == VALUE_VIEW || right.kind == VALUE_VIEW))
    return machine_refuse(machine, "on a dict's view, the operator", symbol);  // it would give a set
  if (string_is(symbol, "+") && left.kind == VALUE_STRING)
    return machine_reject(machine, "add a string and", right);
  return machine_reject(machine, "calculate with", value_is(left, NUMBERS) ? right : left);
}
