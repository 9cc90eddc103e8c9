// Arrays: their items by place, their lengths, and what some item or no two items may be.
#include "engine/grammar/schema/compiler.h"

// Each of these doubles the states.
enum { MAX_WITNESSES = 3, MAX_UNIQUE_VALUES = 12 };

typedef struct {
  Compiler *compiler;
  Terms terms;
  Terms witnesses;  // each of which some item must satisfy
  int min, max;
} Array;

Expression spell_separator(Expressions *all, char mark) {
  const Expression space = expression_or(all, expression_literal(all, " ", 1), EMPTY);
  return expression_then(all, expression_literal(all, &mark, 1), space);
}

void refuse_differing(Compiler *compiler, Terms terms, json_type type) {
  for (const Term *term = terms.items; term < terms.items + terms.count; term++) {
    if (term->kind != TERM_DIFFERS || !is_a(term->node, type)) continue;
    refuse(compiler, ERROR_UNSUPPORTED, term->node,
           "a list or object in const or enum is not supported under not or if, nor in a oneOf whose "
           "alternatives overlap");
  }
}

// The list that gives a term's first items one by one, or NULL. Older drafts call it items.
static json_object *prefix_of(Term term) {
  if (term.kind != TERM_OWN) return term.kind == TERM_EQUALS ? term.node : NULL;
  json_object *items = member(term.node, "items");
  return is_a(items, json_type_array) ? items : member(term.node, "prefixItems");
}

// The item that also satisfies those of the terms in `more` whose bits are `chosen`.
static Expression compile_item(const Array *array, int index, const Term *more, unsigned chosen) {
  Compiler *compiler = array->compiler;
  const Terms terms = array->terms;
  Terms own = {0};
  for (const Term *term = terms.items; term < terms.items + terms.count; term++) {
    json_object *prefix = prefix_of(*term), *rest = member(term->node, "items");
    if (is_a(rest, json_type_array)) rest = member(term->node, "additionalItems");
    if (index < item_count(prefix)) {
      add_term(compiler, &own,
               (Term){term->kind == TERM_OWN ? TERM_MATCHES : TERM_EQUALS, item_at(prefix, index), NULL});
    } else if (term->kind == TERM_OWN && rest) {
      add_term(compiler, &own, (Term){TERM_MATCHES, rest, NULL});
    }
  }
  for (int i = 0; chosen >> i; i++) {
    if (chosen >> i & 1) add_term(compiler, &own, more[i]);
  }
  return budget_spend(compiler->budget, 20 * (size_t)terms.count) ? compile_value(compiler, own) : NOTHING;
}

static bool add_scalar(Compiler *compiler, Terms *values, json_object *value) {
  add_term(compiler, values, (Term){TERM_EQUALS, value, NULL});
  return !(type_of_value(value) & (TYPE_ARRAY | TYPE_OBJECT)) && !budget_failed(compiler->budget);
}

// Adds scalars that include all valid values, if the schema lists them.
static bool list_values(Compiler *compiler, Terms *values, json_object *node) {
  json_object *value = NULL, *list = member(node, member(node, "anyOf") ? "anyOf" : "oneOf");
  bool is_listed = descend(compiler, node) && check_keywords(compiler, node);
  if (is_listed && json_object_object_get_ex(node, "const", &value)) {
    is_listed = add_scalar(compiler, values, value);
  } else if ((value = member(node, "enum"))) {
    for (int i = 0; is_listed && i < item_count(value); i++)
      is_listed = add_scalar(compiler, values, item_at(value, i));
  } else if (is_listed && member(node, "$ref")) {
    is_listed = list_values(compiler, values, follow_reference(compiler, node));
  } else {
    if (!list) list = member(node, "allOf");
    is_listed &= item_count(list) > 0;
    for (int i = 0; is_listed && i < item_count(list); i++)
      is_listed = list_values(compiler, values, item_at(list, i));
  }
  compiler->depth--;
  return is_listed;
}

// Returns how many values an item can have, or -1 if they are not known or too many. A scalar has one
// spelling, and so one expression.
static int spell_values(const Array *array, Expression spelled[MAX_UNIQUE_VALUES]) {
  Terms values = {0};
  bool is_listed = false;
  for (const Term *term = array->terms.items; term < array->terms.items + array->terms.count; term++) {
    if (item_count(prefix_of(*term)) || array->witnesses.count) return -1;
    if (is_listed || term->kind != TERM_OWN || !is_a(member(term->node, "items"), json_type_object)) continue;
    values.count = 0;
    is_listed = list_values(array->compiler, &values, member(term->node, "items"));
  }
  int count = 0;
  for (int i = 0; is_listed && i < values.count; i++) {
    const Expression value = compile_item(array, 0, &values.items[i], 1);
    int same = 0;
    while (same < count && spelled[same] != value) same++;
    if (value == NOTHING || same < count) continue;
    if (count == MAX_UNIQUE_VALUES) return -1;
    spelled[count++] = value;
  }
  return is_listed ? count : -1;
}

// A state is the set of values that were used.
static Expression spell_unique_items(const Array *array, json_object *node) {
  Expressions *all = array->compiler->all;
  Expression values[MAX_UNIQUE_VALUES];
  const int count = spell_values(array, values);
  if (count < 0) {
    refuse(array->compiler, ERROR_UNSUPPORTED, node,
           "the keyword uniqueItems is supported only for items from an enum of up to %d scalars",
           MAX_UNIQUE_VALUES);
  }
  Expression *rest = count < 0 ? NULL : budget_allocate(all->budget, 1U << count, sizeof *rest);
  if (!rest) return NOTHING;
  const Expression comma = spell_separator(all, ',');
  for (unsigned used = 1U << count; used-- > 0;) {
    const int length = __builtin_popcount(used);
    Expression some = NOTHING;
    for (int i = 0; i < count && length < array->max; i++) {
      if (!(used >> i & 1))
        some = expression_or(all, some, expression_then(all, values[i], rest[used | 1U << i]));
    }
    rest[used] = expression_or(all, expression_then(all, used ? comma : EMPTY, some),
                               length >= array->min ? EMPTY : NOTHING);
  }
  return rest[0];
}

// An item that is at least `least` of the `wanted` witnesses, as a number, and then rest[those still wanted].
static Expression spell_item(const Array *array, int index, unsigned wanted, unsigned least,
                             const Expression *rest) {
  Expressions *all = array->compiler->all;
  Expression any = NOTHING;
  for (unsigned met = least; met <= wanted; met++) {
    if (met & ~wanted) continue;
    const Expression item = compile_item(array, index, array->witnesses.items, met);
    any = expression_or(all, any, expression_then(all, item, rest[wanted & ~met]));
  }
  return index > 0 ? expression_then(all, spell_separator(all, ','), any) : any;
}

// From the end back: rest[wanted] is what follows while those witnesses are still to come. The first `placed`
// items are spelled one by one.
static Expression spell_items(const Array *array, int placed) {
  Expressions *all = array->compiler->all;
  const int min = array->min, max = array->max;
  const unsigned every = (1U << array->witnesses.count) - 1;
  if (every) placed = max_int(placed, max == UNLIMITED ? min : max);
  Expression rest[1 << MAX_WITNESSES] = {EMPTY};
  if (max > placed) {
    const Expression item = spell_item(array, placed, 0, 0, rest);
    rest[0] = expression_repeat(all, item, max_int(min - placed, 0), max == UNLIMITED ? max : max - placed);
    for (unsigned wanted = 1; wanted <= every; wanted++)
      rest[wanted] = expression_then(all, rest[0], spell_item(array, placed, wanted, 1, rest));
  }
  for (int i = min_int(placed, max); i-- > 0 && !budget_failed(all->budget);) {
    for (unsigned wanted = every + 1; wanted-- > 0;) rest[wanted] = spell_item(array, i, wanted, 0, rest);
    if (i >= min) rest[0] = expression_or(all, rest[0], EMPTY);
  }
  return rest[every];
}

// Being generous, it leaves out contains, which draft 4 lacks.
static void read_witness(Array *array, Term term) {
  Compiler *compiler = array->compiler;
  if (term.kind == TERM_MISFIT) add_term(compiler, &array->witnesses, (Term){TERM_FAILS, term.node, NULL});
  if (term.kind == TERM_OWN && member(term.node, "contains") && !compiler->is_generous) {
    add_term(compiler, &array->witnesses, (Term){TERM_MATCHES, member(term.node, "contains"), NULL});
  }
  if (term.kind == TERM_OWN && member(term.node, "contains") &&
      (member(term.node, "minContains") || member(term.node, "maxContains")))
    refuse(compiler, ERROR_UNSUPPORTED, term.node,
           "the keywords minContains and maxContains are not supported");
  if (array->witnesses.count > MAX_WITNESSES) {
    refuse(compiler, ERROR_UNSUPPORTED, term.node,
           "an array is past the limit of %d rules for some item, such as contains", MAX_WITNESSES);
  }
}

Expression spell_array(Compiler *compiler, Terms terms) {
  Array array = {.compiler = compiler, .terms = terms, .max = UNLIMITED};
  int placed = 1;  // the first item has no comma, so it always stands apart
  read_counts(terms, "minItems", "maxItems", &array.min, &array.max);
  for (const Term *term = terms.items; term < terms.items + terms.count; term++) {
    placed = max_int(placed, item_count(prefix_of(*term)));
    if (term->kind == TERM_EQUALS) array.min = max_int(array.min, item_count(term->node));
    if (term->kind == TERM_EQUALS) array.max = min_int(array.max, item_count(term->node));
  }
  if (array.min > array.max) return NOTHING;
  refuse_differing(compiler, terms, json_type_array);
  json_object *unique = NULL;  // the schema that asks for it
  for (const Term *term = terms.items; term < terms.items + terms.count; term++) {
    read_witness(&array, *term);
    if (term->kind != TERM_OWN) continue;
    if (json_object_get_boolean(member(term->node, "uniqueItems"))) unique = term->node;
    if (member(term->node, "prefixItems") && is_a(member(term->node, "items"), json_type_array))
      refuse(compiler, ERROR_USAGE, term->node, "beside prefixItems, items must be a schema");
  }
  if (budget_failed(compiler->budget)) return NOTHING;
  Expressions *all = compiler->all;
  const Expression items = unique && array.max > 1 && !compiler->is_generous
                               ? spell_unique_items(&array, unique)
                               : spell_items(&array, placed);
  return expression_then(all, expression_literal(all, "[", 1),
                         expression_then(all, items, expression_literal(all, "]", 1)));
}
