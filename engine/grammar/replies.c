#include "engine/grammar/replies.h"

#include <string.h>

#include "engine/grammar/schema/compiler.h"
#include "engine/grammar/schema/schema.h"

enum { MAX_MARKER_BYTES = 16 };

static Expression then_text(Expressions *all, const char *text, Expression rest) {
  return expression_then(all, expression_literal(all, text, strlen(text)), rest);
}

// Any byte, and then the expression that `rests` has for it.
static Expression by_first_byte(Expressions *all, const Expression rests[UINT8_MAX + 1]) {
  Expression runs[UINT8_MAX + 1];
  int count = 0;
  for (int low = 0, high = 0; low <= UINT8_MAX; low = ++high) {
    while (high < UINT8_MAX && rests[high + 1] == rests[low]) high++;
    runs[count++] = expression_then(all, expression_bytes(all, low, high), rests[low]);
  }
  return expression_any(all, runs, count);
}

// The texts of a settled expression that do not start so.
static Expression without_prefix(Expressions *all, Expression expression, const char *prefix) {
  if (!*prefix) return NOTHING;
  const Expression after = expression_derive(all, expression, (uint8_t)*prefix);
  if (after == NOTHING) return expression;
  Expression rests[UINT8_MAX + 1];
  for (int byte = 0; byte <= UINT8_MAX; byte++)
    rests[byte] = expression_derive(all, expression, (uint8_t)byte);
  rests[(uint8_t)*prefix] = without_prefix(all, after, prefix + 1);
  const Expression ending = all->nodes[expression].may_end ? EMPTY : NOTHING;
  return expression_or(all, by_first_byte(all, rests), ending);
}

// Any bytes up to the first marker, and then `rest`. With `ending` EMPTY, the marker need not come.
static Expression text_until(Expressions *all, const char *marker, Expression rest, Expression ending) {
  const size_t length = strlen(marker);
  Expression rules[MAX_MARKER_BYTES] = {0},
             states[MAX_MARKER_BYTES + 1] = {0};  // by the bytes that match so far
  for (size_t i = 0; i < length; i++) {
    rules[i] = expression_rule(all);
    states[i] = expression_or(all, rules[i], ending);
  }
  states[length] = rest;
  for (size_t i = 0; i < length && !budget_failed(all->budget); i++) {
    Expression rests[UINT8_MAX + 1];
    for (int byte = 0; byte <= UINT8_MAX; byte++) rests[byte] = states[byte == (uint8_t)*marker];
    rests[(uint8_t)marker[i]] = states[i + 1];
    expression_define(all, rules[i], by_first_byte(all, rests));
  }
  return states[0];
}

void spell_reasoning(Expressions *all, Expression reply, Expression starts[REASONING_STARTS]) {
  if (budget_failed(all->budget)) return;
  // A line end belongs to the gap wherever it can.
  const Expression flush = without_prefix(all, reply, "\n");
  Expression after_gap = reply;
  for (int i = 0; i < MAX_GAP; i++) after_gap = expression_or(all, flush, then_text(all, "\n", after_gap));
  const Expression open = text_until(all, REASONING_CLOSES, after_gap, NOTHING);
  starts[REASONING_NONE] = reply;
  starts[REASONING_IS_OPEN] = open;
  starts[REASONING_MAY_OPEN] =
      expression_or(all, without_prefix(all, reply, REASONING_OPENS), then_text(all, REASONING_OPENS, open));
}

static Expression then_spaced(Expressions *all, const char *text, Expression rest) {
  for (size_t i = strlen(text); i-- > 0;) {
    const Expression next = expression_then(all, expression_literal(all, text + i, 1), rest);
    rest = text[i] == ' ' || text[i] == '\n' ? expression_or(all, next, rest) : next;
  }
  return rest;
}

// Whether it is how clients describe a function without parameters. As a schema, it would allow any keys.
static bool lists_nothing(json_object *parameters) {
  EACH_MEMBER (entry, parameters) {
    const char *key = key_of(entry);
    const Json value = {.value = value_of(entry)};
    const bool is_list = strcmp(key, "properties") == 0 || strcmp(key, "required") == 0;
    if (is_list ? json_count(&value) > 0 : keyword_types(key) && strcmp(key, "type") != 0) return false;
  }
  return member(parameters, "properties") || !member(parameters, "type");
}

static bool is_allowed(const char *allowed, const char *name) {
  for (const char *item = allowed; *item; item += strlen(item) + 1) {
    if (strcmp(item, name) == 0) return true;
  }
  return !*allowed;
}

typedef struct {
  const char *name;
  Expression arguments;
} Tool;

// `forms` lists two schemas: of any object, and of the empty one.
static Expression spell_call(Expressions *all, const CallRules *rules, json_object *list,
                             json_object *forms) {
  Budget *budget = all->budget;
  Tool *tools = NULL;
  int count = 0;
  for (int i = 0; i < item_count(list) && !budget_failed(budget); i++) {
    json_object *function = member(item_at(list, i), "function"),
                *parameters = member(function, "parameters");
    const char *name = json_object_get_string(member(function, "name"));
    if (!is_allowed(rules->allowed, name)) continue;
    json_object *form = item_at(forms, lists_nothing(parameters));
    const Expression arguments = schema_compile_parsed(all, parameters ? parameters : form, form);
    if (budget_failed(budget)) error_prefix(&budget->error, "%s", json_excerpt(name).text);
    APPEND(budget, tools, count, (Tool){name, arguments});
  }
  expressions_settle(all);
  Expression *calls = budget_allocate(budget, count, sizeof *calls);
  for (int i = 0; calls && i < count; i++) {
    if (all->nodes[tools[i].arguments].is_dead)
      budget_fail(budget, ERROR_USAGE, "%s: no object satisfies its parameters",
                  json_excerpt(tools[i].name).text);
    const char *const head[] = {" \"", tools[i].name, "\", \"", CALL_SYNTAX[rules->style].key, "\": "};
    calls[i] = expression_then(all, tools[i].arguments, then_text(all, "}", EMPTY));
    for (size_t part = COUNT_OF(head); part-- > 0;) calls[i] = then_text(all, head[part], calls[i]);
  }
  return calls ? expression_any(all, calls, count) : NOTHING;
}

// What follows the marker.
static Expression spell_calls(Expressions *all, const CallRules *rules) {
  static const char objects[] = "[{\"type\": \"object\"}, {\"const\": {}}]";
  const CallSyntax *syntax = &CALL_SYNTAX[rules->style];
  Json tools, forms = {0};
  Error *error = &all->budget->error;
  const bool is_parsed = json_parse(&tools, "tools", rules->tools, strlen(rules->tools), error) &&
                         json_parse(&forms, "tools", objects, strlen(objects), error);
  const Expression call = is_parsed ? spell_call(all, rules, tools.value, forms.value) : NOTHING;
  json_close(&tools);
  json_close(&forms);
  Expression rest = then_spaced(all, syntax->closing, EMPTY);
  if (rules->is_parallel && syntax->separator) {
    const Expression another = then_spaced(all, syntax->separator, call);
    rest = expression_then(all, expression_repeat(all, another, 0, MAX_CALLS - 1), rest);
  }
  return then_spaced(all, syntax->opening, expression_then(all, call, rest));
}

Expression spell_reply_with_calls(Expressions *all, const CallRules *rules) {
  const char *marker = CALL_SYNTAX[rules->style].marker;
  const Expression calls = spell_calls(all, rules), only_calls = then_text(all, marker, calls);
  if (rules->is_required || budget_failed(all->budget)) return only_calls;
  if (*rules->schema) {
    const Expression json = schema_compile(all, rules->schema, strlen(rules->schema));
    return expression_or(all, only_calls, json);
  }
  if (rules->style != CALLS_BARE) return text_until(all, marker, calls, EMPTY);
  const Expression text = expression_repeat(all, expression_bytes(all, 0, UINT8_MAX), 0, UNLIMITED);
  return expression_or(all, only_calls, without_prefix(all, text, marker));
}
