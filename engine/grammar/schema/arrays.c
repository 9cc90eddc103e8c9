// Arrays: their items by place, and their lengths.
#include "engine/grammar/schema/compiler.h"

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

static Expression compile_item(Compiler *compiler, Terms terms, int index) {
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
  return budget_spend(compiler->budget, 20 * (size_t)terms.count) ? compile_value(compiler, own) : NOTHING;
}

Expression spell_array(Compiler *compiler, Terms terms) {
  int min = 0, max = UNLIMITED, placed = 1;  // the first item has no comma, so it always stands apart
  read_counts(terms, "minItems", "maxItems", &min, &max);
  for (const Term *term = terms.items; term < terms.items + terms.count; term++) {
    placed = max_int(placed, item_count(prefix_of(*term)));
    if (term->kind == TERM_EQUALS) min = max_int(min, item_count(term->node));
    if (term->kind == TERM_EQUALS) max = min_int(max, item_count(term->node));
  }
  if (min > max) return NOTHING;
  refuse_differing(compiler, terms, json_type_array);
  for (const Term *term = terms.items; term < terms.items + terms.count; term++) {
    if (term->kind != TERM_OWN) continue;
    if (max > 1 && json_object_get_boolean(member(term->node, "uniqueItems")))
      refuse(compiler, ERROR_UNSUPPORTED, term->node, "the keyword uniqueItems is not supported");
    if (member(term->node, "prefixItems") && is_a(member(term->node, "items"), json_type_array))
      refuse(compiler, ERROR_USAGE, term->node, "beside prefixItems, items must be a schema");
  }
  Expressions *all = compiler->all;
  const Expression comma = spell_separator(all, ',');
  Expression rest = EMPTY;
  if (max > placed) {
    const Expression item = expression_then(all, comma, compile_item(compiler, terms, placed));
    rest = expression_repeat(all, item, max_int(min - placed, 0), max == UNLIMITED ? max : max - placed);
  }
  for (int i = min_int(placed, max); i-- > 0;) {
    rest = expression_then(all, compile_item(compiler, terms, i), rest);
    if (i > 0) rest = expression_then(all, comma, rest);
    if (i >= min) rest = expression_or(all, rest, EMPTY);
  }
  rest = expression_then(all, rest, expression_literal(all, "]", 1));
  return expression_then(all, expression_literal(all, "[", 1), rest);
}
