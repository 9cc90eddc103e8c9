// Tests, and the filters and functions that take a number or any value.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "loaders/chat/builtins.h"
#include "loaders/chat/compare.h"
#include "loaders/chat/numbers.h"
#include "loaders/chat/operators.h"
#include "loaders/chat/print.h"
#include "loaders/chat/strings.h"

static Value call_is_kind(const BuiltinCall *call) {
  return value_boolean(value_is(call->subject, call->variant));
}

static Value call_is_boolean(const BuiltinCall *call) {
  return value_boolean(call->subject.kind == VALUE_BOOLEAN && call->subject.integer == call->variant);
}

enum { EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST, WITHIN };

static Value call_compare(const BuiltinCall *call) {
  static const char *const symbols[] = {[EQUAL] = "==",  [UNEQUAL] = "!=",  [LESS] = "<",   [AT_MOST] = "<=",
                                        [GREATER] = ">", [AT_LEAST] = ">=", [WITHIN] = "in"};
  return value_boolean(
      value_compare(call->machine, string_of(symbols[call->variant]), call->subject, call->at[0]));
}

// Whether two equal strings or numbers are one object is Python's own affair.
static Value call_sameas(const BuiltinCall *call) {
  const Value a = call->subject, b = call->at[0];
  if (a.kind != b.kind || !value_equals(call->machine, a, b)) return value_boolean(false);
  if (value_is(a, IS(LIST) | IS(DICT) | IS(NAMESPACE))) return value_boolean(a.items == b.items);
  if (value_is(a, IS(NONE) | IS(BOOLEAN))) return value_boolean(true);
  return machine_reject(call->machine, "tell the identity of", a);
}

static Value call_has_remainder(const BuiltinCall *call) {
  const Value divisor = call->is_given[0] ? call->at[0] : value_integer(2);
  const Value remainder = value_operate(call->machine, string_of("%"), call->subject, divisor);
  return value_boolean(value_equals(call->machine, remainder, value_integer(call->variant)));
}

static Value call_default(const BuiltinCall *call) {
  const bool stays =
      value_is_true(call->at[1]) ? value_is_true(call->subject) : call->subject.kind != VALUE_UNDEFINED;
  if (stays) return call->subject;
  return call->is_given[0] ? call->at[0] : value_text("");
}

// The filters `int` and `float`, which give their default for what is no number.
static Value call_number(const BuiltinCall *call) {
  Machine *machine = call->machine;
  Value number = call->subject;
  if (number.kind == VALUE_UNDEFINED) return machine_reject(machine, "make a number of", number);
  if (number.kind == VALUE_STRING) {
    const String text = string_strip(machine, number.string, SIDE_BOTH, NULL);
    number = number_read(machine, text);
    if (number.kind == VALUE_UNDEFINED) return machine_refuse(machine, "the number", text);
  }
  if (!value_is(number, NUMBERS) && call->is_given[0]) return call->at[0];
  const long double real = value_is(number, NUMBERS) ? value_real(number) : 0;
  if (call->variant == VALUE_FLOAT) return value_float(machine, (double)real);
  if (fabsl(real) >= 0x1p63L) return machine_fail(machine, ERROR_FILE, "an integer outgrows 64 bits");
  return value_integer((int64_t)real);
}

static Value call_abs(const BuiltinCall *call) {
  if (!value_is(call->subject, NUMBERS))
    return machine_reject(call->machine, "calculate with", call->subject);
  const Value sign = value_integer(signbit(value_real(call->subject)) ? -1 : 1);
  return value_operate(call->machine, string_of("*"), call->subject, sign);
}

static Value call_round(const BuiltinCall *call) {
  enum { MOST_PLACES = 15, LONGEST_FLOAT = 340 };
  Machine *machine = call->machine;
  const int64_t places = integer_argument(call, 0, 0);
  const int method =
      call->is_given[1] ? word_index("common floor ceil", expect_string(machine, call->at[1])) : 0;
  if (!value_is(call->subject, NUMBERS)) return machine_reject(machine, "round", call->subject);
  if (places < 0 || places > MOST_PLACES || method < 0)
    return machine_refuse(machine, "such a call of", call->name);
  const double real = (double)value_real(call->subject), scale = pow(10, (double)places);
  // Python passes through an integer here, which has no negative zero.
  if (method)
    return value_float(machine, ((method == 1 ? floor(real * scale) : ceil(real * scale)) + 0.0) / scale);
  if (call->subject.kind != VALUE_FLOAT) return value_integer(call->subject.integer);
  char decimal[LONGEST_FLOAT];
  machine_step(machine, 16 * (size_t)snprintf(decimal, sizeof decimal, "%.*f", (int)places, real));
  return value_float(machine, strtod(decimal, NULL));
}

static Value call_raise(const BuiltinCall *call) {
  return machine_fail(call->machine, ERROR_INPUT, "the chat template refuses this conversation: %s",
                      string_excerpt(string_from(call->machine, call->at[0])).text);
}

// What is undefined has a length and items, and can be called, until a template tries it.
enum {
  SEQUENCES = IS(UNDEFINED) | IS(STRING) | INDEXED | IS(DICT),
  ITERABLES = SEQUENCES | IS(VIEW) | IS(GENERATOR) | IS(LOOP),
  CALLABLES = IS(UNDEFINED) | IS(LOOP) | IS(MACRO) | IS(FUNCTION) | IS(METHOD),
};

const Builtin VALUE_BUILTINS[] = {
    {TEST, "defined", call_is_kind, "", 0, INT32_MAX ^ IS(UNDEFINED)},
    {TEST, "string", call_is_kind, "", 0, IS(STRING)},
    {TEST, "none", call_is_kind, "", 0, IS(NONE)},
    {TEST, "mapping", call_is_kind, "", 0, IS(DICT)},
    {TEST, "iterable", call_is_kind, "", 0, ITERABLES},
    {TEST, "sequence", call_is_kind, "", 0, SEQUENCES},
    {TEST, "undefined", call_is_kind, "", 0, IS(UNDEFINED)},
    {TEST, "boolean", call_is_kind, "", 0, IS(BOOLEAN)},
    {TEST, "integer", call_is_kind, "", 0, IS(INTEGER)},
    {TEST, "float", call_is_kind, "", 0, IS(FLOAT)},
    {TEST, "number", call_is_kind, "", 0, NUMBERS},
    {TEST, "callable", call_is_kind, "", 0, CALLABLES},
    {TEST, "true", call_is_boolean, "", 0, true},
    {TEST, "false", call_is_boolean, "", 0, false},
    {TEST, "equalto eq ==", call_compare, "other", 1, EQUAL},
    {TEST, "ne !=", call_compare, "other", 1, UNEQUAL},
    {TEST, "lessthan lt <", call_compare, "other", 1, LESS},
    {TEST, "le <=", call_compare, "other", 1, AT_MOST},
    {TEST, "greaterthan gt >", call_compare, "other", 1, GREATER},
    {TEST, "ge >=", call_compare, "other", 1, AT_LEAST},
    {TEST, "in", call_compare, "seq", 1, WITHIN},
    {TEST, "sameas", call_sameas, "other", 1, 0},
    {TEST, "even", call_has_remainder, "", 0, 0},
    {TEST, "odd", call_has_remainder, "", 0, 1},
    {TEST, "divisibleby", call_has_remainder, "num", 1, 0},
    {FILTER, "default d", call_default, "default_value boolean", 0, 0},
    {FILTER, "int", call_number, "default", 0, VALUE_INTEGER},
    {FILTER, "float", call_number, "default", 0, VALUE_FLOAT},
    {FILTER, "abs", call_abs, "", 0, 0},
    {FILTER, "round", call_round, "precision method", 0, 0},
    {FUNCTION, "raise_exception", call_raise, "message", 1, 0},
    {FUNCTION, "cycler joiner lipsum self", NULL, NULL, 0, 0},  // defined, and refused when they are called
    {0},
};
