// Numbers, whose bounds become automata over their digits.
//
// A reader rounds a fraction to a double. That keeps it within an inclusive bound. It also keeps it off an
// exclusive one and off the integers, if it has at most 15 digits.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/grammar/schema/compiler.h"

#define WHOLE "(0|[1-9]\\d{0,19})"
#define DECIMAL "(0|[1-9]\\d{0,14})\\.\\d{1,20}"
static const long double LARGEST = 1e20L, SMALLEST = 1e-21L;  // beyond all that those two can write

enum { MAX_DIVISOR = 1000, DIGITS_BYTES = 400 };

typedef struct {
  long double value;  // which holds any double and any 64-bit integer
  bool excluded;
} Bound;

typedef struct {
  Bound low, high;
  bool is_constant;
  int divisor;  // or 0
} NumberRules;

// The shortest digits that read as this number again, whatever the locale.
static void write_number(Compiler *compiler, char out[DIGITS_BYTES], long double value) {
  char text[DIGITS_BYTES] = "";
  int places = 0;
  while (value != truncl(value) && budget_spend(compiler->budget, 50 + places)) {
    snprintf(text, sizeof text, "%.*f", ++places, (double)value);
    if (strtod(text, NULL) == (double)value) break;
  }
  const int length = snprintf(out, DIGITS_BYTES, "%s%.0Lf.", value < 0 ? "-" : "", truncl(fabsl(value)));
  memcpy(out + length - !places, text + strlen(text) - places, places + 1);
}

// json-c reads an integer past 64 bits as the nearest that fits. Only a bound on the far side stays right.
static long double read_number(Compiler *compiler, json_object *number, json_object *place, int inward) {
  long double value = json_object_get_double(number);
  if (is_a(number, json_type_int))
    value =
        value > 0 ? (long double)json_object_get_uint64(number) : (long double)json_object_get_int64(number);
  const bool is_cut = is_a(number, json_type_int) && ((value == (long double)UINT64_MAX && inward >= 0) ||
                                                      (value == INT64_MIN && inward <= 0));
  if (isfinite(value) && !is_cut) return value;
  refuse(compiler, ERROR_UNSUPPORTED, place, "a number must be finite, and an integer must fit in 64 bits");
  return 0;
}

// `inward` is 1 for a lower bound, and -1 for an upper.
static void tighten(NumberRules *rules, Bound bound, int inward) {
  Bound *old = inward > 0 ? &rules->low : &rules->high;
  if (inward * bound.value > inward * old->value || (bound.value == old->value && bound.excluded))
    *old = bound;
}

static void read_bounds(Compiler *compiler, NumberRules *rules, Term term) {
  static const char *const names[] = {"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"};
  const bool breaks = term.kind == TERM_BREAKS;
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    json_object *number = member(term.node, names[i]);
    if (!(type_of_value(number) & TYPE_NUMBER) || (breaks && strcmp(term.key, names[i]) != 0)) continue;
    // Draft 4 makes a bound exclusive with a flag.
    const bool excluded = i % 2 || type_of_value(member(term.node, names[i + 1])) == TYPE_TRUE;
    const int inward = (i < 2) != breaks ? 1 : -1;
    tighten(rules, (Bound){read_number(compiler, number, term.node, inward), excluded != breaks}, inward);
  }
}

static void read_divisor(Compiler *compiler, NumberRules *rules, json_object *node) {
  json_object *number = member(node, "multipleOf");
  if (!number) return;
  const double divisor = json_object_get_double(number);
  const bool fits = type_of_value(number) == TYPE_INTEGER && divisor >= 1 && divisor <= MAX_DIVISOR;
  int common = fits ? (int)divisor : MAX_DIVISOR + 1;
  while (rules->divisor && common <= MAX_DIVISOR && common % rules->divisor) common += (int)divisor;
  if (common > MAX_DIVISOR)
    refuse(compiler, ERROR_UNSUPPORTED, node, "multipleOf is supported only for integers from 1 to %d",
           MAX_DIVISOR);
  rules->divisor = min_int(common, MAX_DIVISOR);
}

static const Automaton *automaton_for(Compiler *compiler, const char *pattern) {
  return pattern_automaton(compiler, NULL, pattern, strlen(pattern), SURELY_FOUND);
}

// The numbers of the bound's sign that lie further from 0 than it, or `as_far`.
static const Automaton *beyond(Compiler *compiler, long double bound, bool as_far) {
  char digits[DIGITS_BYTES];
  write_number(compiler, digits, bound == 0 ? 0 : fminl(fmaxl(fabsl(bound), SMALLEST), LARGEST));
  const int whole = (int)strcspn(digits, ".");
  TextBuffer pattern = {0};
  buffer_format(&pattern, "^%s(\\d{%d}", bound < 0 ? "-" : "", whole + 1);
  // Each group opens on the texts that have equalled the bound so far.
  int groups = 1;
  for (int i = 0; digits[i]; i++, groups++) {
    if (i != whole && digits[i] < '9')
      buffer_format(&pattern, "|[%c-9]\\d{%d}", digits[i] + 1, max_int(whole - i - 1, 0));
    buffer_format(&pattern, "|[%c](", digits[i]);
    buffer_put(&pattern, "$.");  // which nothing matches
  }
  buffer_put(&pattern, as_far ? "|" : "|\\.?0*[1-9]");
  while (groups--) buffer_put(&pattern, ")");
  const bool is_whole = !budget_failed(compiler->budget) && buffer_check(&pattern, &compiler->budget->error);
  const Automaton *automaton = is_whole ? automaton_for(compiler, pattern.bytes) : NULL;
  buffer_free(&pattern);
  return automaton;
}

static const Automaton *within(Compiler *compiler, const Automaton *numbers, Bound bound, int inward) {
  if (isinf(bound.value)) return numbers;
  const bool lies_beyond = (bound.value >= 0) == (inward > 0);
  return automaton_filter(compiler->budget, numbers,
                          beyond(compiler, bound.value, bound.excluded != lies_beyond), lies_beyond);
}

// A state is the remainder so far.
static const Automaton *multiples_of(Budget *budget, int divisor) {
  Automaton *automaton = budget_allocate(budget, 1, sizeof *automaton);
  for (int rest = 0; automaton && rest < divisor; rest++) {
    automaton_add_state(budget, automaton, rest == 0);
    automaton_add_edge(budget, automaton, (Edge){'-', '-', rest});
    for (int digit = 0; digit < 10; digit++)
      automaton_add_edge(budget, automaton, (Edge){'0' + digit, '0' + digit, (rest * 10 + digit) % divisor});
  }
  return budget_failed(budget) ? NULL : automaton;
}

static const Automaton *numbers_by(Compiler *compiler, const NumberRules *rules, unsigned types,
                                   bool is_exact) {
  Budget *budget = compiler->budget;
  const bool is_free = isinf(rules->low.value) && isinf(rules->high.value) && !is_exact;
  if (is_free && types == TYPE_NUMBER)
    return automaton_for(compiler, "^-?(" WHOLE "|" DECIMAL ")([eE][+-]?\\d\\d?)?$");
  const Automaton *numbers =
      automaton_for(compiler, types == TYPE_INTEGER ? "^-?" WHOLE "$" : "^-?(" WHOLE "|" DECIMAL ")$");
  numbers = automaton_filter(budget, numbers, automaton_for(compiler, "^-[0.]*$"), false);
  if (types == TYPE_FRACTION)
    numbers = automaton_filter(budget, numbers, automaton_for(compiler, "\\.0*[1-9]"), true);
  if (is_exact)
    numbers = automaton_filter(budget, numbers, automaton_for(compiler, "^-?(\\d+|[\\d.]{1,16})$"), true);
  numbers = within(compiler, within(compiler, numbers, rules->low, 1), rules->high, -1);
  return rules->divisor > 1 ? automaton_filter(budget, numbers, multiples_of(budget, rules->divisor), true)
                            : numbers;
}

// Whether a range that is not empty holds a number of these types, with however many digits.
static bool holds_number(const NumberRules *rules, unsigned types) {
  const Bound low = rules->low, high = rules->high;
  const int step = max_int(rules->divisor, 1);
  if (high.value - low.value > step) return true;
  const long double rest = fmodl(low.value, step);
  if (low.value == high.value) return types & (rest == 0 ? TYPE_INTEGER : TYPE_FRACTION);
  const long double first = low.value - rest + (rest > 0 || (rest == 0 && low.excluded) ? step : 0);
  return types & TYPE_FRACTION || first < high.value || (first == high.value && !high.excluded);
}

static Expression spell_range(Compiler *compiler, const NumberRules *rules, unsigned types) {
  const Bound low = rules->low, high = rules->high;
  if (low.value > high.value || (low.value == high.value && (low.excluded || high.excluded))) return NOTHING;
  if (compiler->is_generous)
    return holds_number(rules, types) ? expression_literal(compiler->all, "0", 1) : NOTHING;
  if (rules->is_constant) {
    char digits[DIGITS_BYTES];
    if (rules->divisor && fmodl(low.value, rules->divisor) != 0) return NOTHING;
    write_number(compiler, digits, low.value);
    return expression_literal(compiler->all, digits, strlen(digits));
  }
  char description[160];
  snprintf(description, sizeof description, "number %u %d %La %d %La %d", types, rules->divisor, low.value,
           low.excluded, high.value, high.excluded);
  json_object *known = recall(compiler, description);
  if (known) return json_object_get_int(known);
  const bool is_exact =
      types == TYPE_FRACTION || (low.excluded && low.value != 0) || (high.excluded && high.value != 0);
  const Automaton *numbers = numbers_by(compiler, rules, types, is_exact);
  const Expression number = expression_text(compiler->all, numbers, 0, UNLIMITED, false);
  remember(compiler, description, number);
  return number;
}

// The numbers that it must differ from, in the terms from `first` on, cut the range into pieces.
static Expression spell_pieces(Compiler *compiler, NumberRules rules, unsigned types, Terms terms,
                               int first) {
  Expression any = NOTHING;
  for (int i = first; i < terms.count && budget_spend(compiler->budget, 4); i++) {
    const Term term = terms.items[i];
    if (term.kind != TERM_DIFFERS || !(type_of_value(term.node) & types)) continue;
    const Bound cut = {read_number(compiler, term.node, NULL, 0), true};
    if (cut.value < rules.low.value || cut.value > rules.high.value) continue;
    NumberRules below = rules;
    tighten(&below, cut, -1);
    tighten(&rules, cut, 1);
    if (descend(compiler, NULL))
      any = expression_or(compiler->all, any, spell_pieces(compiler, below, types, terms, i + 1));
    compiler->depth--;
  }
  return expression_or(compiler->all, any, spell_range(compiler, &rules, types));
}

Expression spell_number(Compiler *compiler, Terms terms, unsigned types) {
  NumberRules rules = {.low = {-INFINITY, false}, .high = {INFINITY, false}};
  for (const Term *term = terms.items; term < terms.items + terms.count; term++) {
    if (term->kind == TERM_OWN) read_divisor(compiler, &rules, term->node);
    if (term->kind == TERM_OWN || term->kind == TERM_BREAKS) read_bounds(compiler, &rules, *term);
    if (term->kind != TERM_EQUALS) continue;
    const Bound constant = {read_number(compiler, term->node, NULL, 0), false};
    tighten(&rules, constant, 1);
    tighten(&rules, constant, -1);
    rules.is_constant = true;
  }
  types &= rules.divisor ? TYPE_INTEGER : TYPE_NUMBER;
  return types ? spell_pieces(compiler, rules, types, terms, 0) : NOTHING;
}
