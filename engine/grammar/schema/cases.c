// Takes references, combinations and negations apart, into cases that have only plain terms.
#include <string.h>

#include "engine/grammar/schema/compiler.h"

enum { MAX_DEPTH = 600, MAX_OBJECT_CASES = 256, BEING_BUILT = -1 };

typedef struct Link {
  Term term;
  const struct Link *earlier;
} Link;

// Its lists are shared with the case that it came from.
typedef struct {
  const Link *plain, *choices;
  const Link *last_choices;  // which need all of the object's names
  unsigned types;
  int *object_cases;  // of this value so far, all of which a reply may have to follow at once
} Case;

static void assume(Compiler *compiler, Case *now, Term term);

bool descend(Compiler *compiler, json_object *node) {
  if (++compiler->depth > MAX_DEPTH) {
    refuse(compiler, ERROR_UNSUPPORTED, node,
           "it is past the limit of %d nested schemas, or a $ref leads only to itself", MAX_DEPTH);
  }
  return budget_spend(compiler->budget, 10);
}

static void assume_each(Compiler *compiler, Case *now, TermKind kind, json_object *list) {
  for (int i = 0; i < item_count(list) && !budget_failed(compiler->budget); i++)
    assume(compiler, now, (Term){kind, item_at(list, i), NULL});
}

static bool lists_property(Compiler *compiler, json_object *node, const char *key) {
  bool lists = member(member(node, "properties"), key);
  if (descend(compiler, node) && !lists) {
    json_object *alternatives = member(node, "oneOf");
    lists = item_count(alternatives) > 0;
    for (int i = 0; lists && i < item_count(alternatives); i++)
      lists = lists_property(compiler, item_at(alternatives, i), key);
    if (!lists && is_a(member(node, "$ref"), json_type_string))
      lists = lists_property(compiler, follow_reference(compiler, node), key);
  }
  compiler->depth--;
  return lists;
}

// pydantic needs a union's tag even where a default keeps it out of `required`. A validator does not, so only
// a reply takes this as a rule.
static void assume_tag(Compiler *compiler, Case *now, json_object *node) {
  json_object *tag = member(member(node, "discriminator"), "propertyName");
  if (!compiler->is_generous && is_a(tag, json_type_string) &&
      lists_property(compiler, node, json_object_get_string(tag)))
    assume(compiler, now, (Term){TERM_HAS, NULL, json_object_get_string(tag)});
}

static void assume_keyword(Compiler *compiler, Case *now, json_object *node, const struct lh_entry *entry) {
  static const struct {
    const char *name;
    TermKind kind;
  } simple[] = {{"const", TERM_EQUALS},
                {"enum", TERM_ENUM},
                {"anyOf", TERM_ANY_OF},
                {"oneOf", TERM_ONE_OF},
                {"not", TERM_FAILS}};
  const char *key = key_of(entry);
  for (size_t i = 0; i < COUNT_OF(simple); i++) {
    if (strcmp(key, simple[i].name) == 0)
      assume(compiler, now, (Term){simple[i].kind, value_of(entry), NULL});
  }
  if (strcmp(key, "$ref") == 0)
    assume(compiler, now, (Term){TERM_MATCHES, follow_reference(compiler, node), NULL});
  if (strcmp(key, "oneOf") == 0) assume_tag(compiler, now, node);
  if (strcmp(key, "allOf") == 0) assume_each(compiler, now, TERM_MATCHES, value_of(entry));
  if (strcmp(key, "if") == 0 && (member(node, "then") || member(node, "else")))
    assume(compiler, now, (Term){TERM_CONDITION, node, NULL});
  if (strncmp(key, "dependen", 8) != 0 || !keyword_types(key)) return;
  EACH_MEMBER (rule, value_of(entry))
    assume(compiler, now, (Term){TERM_DEPENDS, value_of(rule), key_of(rule)});
}

static void assume_schema(Compiler *compiler, Case *now, json_object *node, bool matches) {
  if (descend(compiler, node) && check_keywords(compiler, node)) {
    if (is_a(node, json_type_boolean)) {
      if ((bool)json_object_get_boolean(node) != matches) now->types = 0;
    } else if (compiler->ref_hides_siblings && member(node, "$ref") && reads_loosely(compiler, matches)) {
      assume_schema(compiler, now, follow_reference(compiler, node), matches);
    } else if (matches) {
      now->types &= types_of_schema(node);
      assume(compiler, now, (Term){TERM_OWN, node, NULL});
      EACH_MEMBER (entry, node) assume_keyword(compiler, now, node, entry);
    } else {
      assume(compiler, now, (Term){TERM_VIOLATES, node, NULL});
    }
  }
  compiler->depth--;
}

static void assume(Compiler *compiler, Case *now, Term term) {
  if (term.kind == TERM_MATCHES || term.kind == TERM_FAILS) {
    assume_schema(compiler, now, term.node, term.kind == TERM_MATCHES);
    return;
  }
  if (term.kind == TERM_STRING) now->types &= TYPE_STRING;
  if (term.kind == TERM_HAS) now->types &= TYPE_OBJECT;
  if (term.kind == TERM_BREAKS) now->types &= keyword_types(term.key);
  if (term.kind == TERM_EQUALS) now->types &= type_of_value(term.node);
  if (term.kind == TERM_DIFFERS)
    now->types &= ~(type_of_value(term.node) & (TYPE_NULL | TYPE_TRUE | TYPE_FALSE));
  const Link **list = term.kind >= TERM_ENUM ? &now->choices : &now->plain;
  if (term.kind == TERM_EXCEEDS) list = &now->last_choices;
  Link *link = budget_allocate(compiler->budget, 1, sizeof *link);
  if (!link) return;
  *link = (Link){term, *list};
  *list = link;
}

// It has no items after a failure.
static Terms plain_terms(Compiler *compiler, Case now) {
  Terms terms = {0};
  for (const Link *link = now.plain; link; link = link->earlier, terms.count++) {
    const Term term = link->term;  // each type looks at each term, and at its text
    const size_t text = json_object_get_string_len(term.node) + (term.key ? strlen(term.key) : 0);
    if (!budget_spend(compiler->budget, 40 + text / 16)) return (Terms){0};
  }
  terms.items = budget_allocate(compiler->budget, terms.count, sizeof(Term));
  if (!terms.items) return (Terms){0};
  Term *term = terms.items + terms.count;
  for (const Link *link = now.plain; link; link = link->earlier) *--term = link->term;
  return terms;
}

static Expression spell_case(Compiler *compiler, Case now) {
  static const char *const words[] = {"null", "true", "false"};  // by their types' bits
  const Terms terms = plain_terms(compiler, now);
  if (!terms.items) return NOTHING;
  Expressions *all = compiler->all;
  Expression any = now.types & TYPE_OBJECT ? spell_object(compiler, terms) : NOTHING;
  if (any != NOTHING && ++*now.object_cases > MAX_OBJECT_CASES)
    budget_fail(compiler->budget, ERROR_UNSUPPORTED, "an object is past the limit of %d forms",
                MAX_OBJECT_CASES);
  if (now.types & TYPE_ARRAY) any = expression_or(all, any, spell_array(compiler, terms));
  if (now.types & TYPE_STRING) any = expression_or(all, any, spell_string(compiler, terms));
  if (now.types & TYPE_NUMBER) any = expression_or(all, any, spell_number(compiler, terms, now.types));
  for (size_t i = 0; i < COUNT_OF(words); i++) {
    if (now.types >> i & 1)
      any = expression_or(all, any, expression_literal(all, words[i], strlen(words[i])));
  }
  return any;
}

static Expression resolve(Compiler *compiler, Case now);

// Whether some value may satisfy it, and the schema `also` if there is one. Only the answer no is certain.
static bool is_possible(Compiler *compiler, Case now, json_object *also) {
  now.object_cases = &(int){0};
  const bool was_generous = compiler->is_generous;
  compiler->is_generous = true;
  if (also) assume_schema(compiler, &now, also, true);
  const Expression any = resolve(compiler, now);
  compiler->is_generous = was_generous;
  return any != NOTHING;
}

// The expressions of a choice's cases.
typedef struct {
  Expression *items;
  int count;
} Branches;

static void add_branch(Compiler *compiler, Branches *branches, Case now) {
  const Expression expression = resolve(compiler, now);
  APPEND(compiler->budget, branches->items, branches->count, expression);
}

static void branch(Compiler *compiler, Branches *branches, Case now, Term term) {
  assume(compiler, &now, term);
  add_branch(compiler, branches, now);
}

// An alternative must fail each other one that could hold beside it. Being generous, it need not.
static void branch_on_one_of(Compiler *compiler, Branches *branches, Case now, json_object *list) {
  for (int i = 0; i < item_count(list) && !budget_failed(compiler->budget); i++) {
    Case chosen = now;
    assume(compiler, &chosen, (Term){TERM_MATCHES, item_at(list, i), NULL});
    Case alone = chosen;
    for (int j = 0; j < item_count(list) && !compiler->is_generous && !budget_failed(compiler->budget); j++) {
      if (j != i && is_possible(compiler, chosen, item_at(list, j)))
        assume(compiler, &alone, (Term){TERM_FAILS, item_at(list, j), NULL});
    }
    add_branch(compiler, branches, alone);
  }
}

static bool is_breakable(const char *key, json_object *value) {
  return strcmp(key, "pattern") == 0 ||
         (type_of_value(value) & TYPE_NUMBER && strcmp(key, "multipleOf") != 0 && strcmp(key, "const") != 0);
}

// Whether a keyword cannot be violated, such as `"items": true`. Draft 4's flags count with their bounds.
static bool is_idle(const char *key, json_object *value) {
  if (strcmp(key, "format") == 0) return !find_format(json_object_get_string(value));
  if (strcmp(key, "contains") == 0) return false;
  if (!is_a(value, json_type_boolean))
    return is_a(value, json_type_object) && !json_object_object_length(value);
  return strncmp(key, "exclusive", 9) == 0 ||
         (bool)json_object_get_boolean(value) != (strcmp(key, "uniqueItems") == 0);
}

static void branch_on_properties(Compiler *compiler, Branches *branches, Case now, json_object *properties) {
  EACH_MEMBER (entry, properties) {
    if (check_keywords(compiler, value_of(entry)))
      branch(compiler, branches, now, (Term){TERM_HAS, value_of(entry), key_of(entry)});
    if (requires_itself(value_of(entry)) && compiler->is_generous)
      branch(compiler, branches, now, (Term){TERM_LACKS, NULL, key_of(entry)});
  }
}

// No alternative holds, or two do.
static void branch_on_not_one(Compiler *compiler, Branches *branches, Case now, json_object *list) {
  for (int i = 0; i < item_count(list) && !budget_failed(compiler->budget); i++) {
    Case first = now;
    assume(compiler, &first, (Term){TERM_MATCHES, item_at(list, i), NULL});
    for (int j = 0; j < i && !budget_failed(compiler->budget); j++)
      branch(compiler, branches, first, (Term){TERM_MATCHES, item_at(list, j), NULL});
  }
  assume_each(compiler, &now, TERM_FAILS, list);
  add_branch(compiler, branches, now);
}

// The consequence that applies `matches`, or else fails.
static void branch_on_condition(Compiler *compiler, Branches *branches, Case now, json_object *node,
                                bool matches) {
  for (int holds = 0; holds < 2; holds++) {
    Case taken = now;
    json_object *consequence = member(node, holds ? "then" : "else");
    if (consequence) assume(compiler, &taken, (Term){matches ? TERM_MATCHES : TERM_FAILS, consequence, NULL});
    if (consequence || matches)
      branch(compiler, branches, taken, (Term){holds ? TERM_MATCHES : TERM_FAILS, member(node, "if"), NULL});
  }
}

// For the keywords whose opposite is a single case, or none.
static bool branch_on_values(Compiler *compiler, Branches *branches, Case now, json_object *node,
                             const char *key) {
  if (strcmp(key, "type") == 0) {
    now.types &= ~types_of_schema(node);
  } else if (strcmp(key, "enum") == 0 || strcmp(key, "anyOf") == 0) {
    assume_each(compiler, &now, *key == 'e' ? TERM_DIFFERS : TERM_FAILS, member(node, key));
  } else {
    return is_idle(key, member(node, key)) || !is_possible(compiler, now, NULL);
  }
  add_branch(compiler, branches, now);
  return true;
}

// False for a keyword whose opposite cannot be said.
static bool branch_on_keyword(Compiler *compiler, Branches *branches, Case now, json_object *node,
                              const char *key) {
  json_object *value = member(node, key);
  if (strcmp(key, "required") == 0) {
    for (int i = 0; i < item_count(value); i++)
      branch(compiler, branches, now, (Term){TERM_LACKS, NULL, json_object_get_string(item_at(value, i))});
  } else if (strcmp(key, "properties") == 0) {
    branch_on_properties(compiler, branches, now, value);
  } else if (strcmp(key, "allOf") == 0) {
    for (int i = 0; i < item_count(value); i++)
      branch(compiler, branches, now, (Term){TERM_FAILS, item_at(value, i), NULL});
  } else if (strcmp(key, "$ref") == 0) {
    branch(compiler, branches, now, (Term){TERM_FAILS, follow_reference(compiler, node), NULL});
  } else if (strcmp(key, "not") == 0 || strcmp(key, "const") == 0) {
    branch(compiler, branches, now, (Term){*key == 'n' ? TERM_MATCHES : TERM_DIFFERS, value, NULL});
  } else if (strcmp(key, "oneOf") == 0) {
    branch_on_not_one(compiler, branches, now, value);
  } else if (strcmp(key, "if") == 0) {
    branch_on_condition(compiler, branches, now, node, false);
  } else if (strcmp(key, "additionalProperties") == 0) {
    if (!is_idle(key, value)) branch(compiler, branches, now, (Term){TERM_EXCEEDS, node, NULL});
  } else if (strcmp(key, "items") == 0 && !is_a(value, json_type_array) && !member(node, "prefixItems")) {
    if (!is_idle(key, value)) branch(compiler, branches, now, (Term){TERM_MISFIT, value, NULL});
  } else if (is_breakable(key, value)) {
    branch(compiler, branches, now, (Term){TERM_BREAKS, node, key});
  } else {
    return branch_on_values(compiler, branches, now, node, key);
  }
  return true;
}

static void refuse_opposite(Compiler *compiler, json_object *node, const char *key) {
  refuse(compiler, ERROR_UNSUPPORTED, node,
         "%s is not supported under not or if, nor in a oneOf whose alternatives overlap; try anyOf", key);
}

static void branch_on_violations(Compiler *compiler, Branches *branches, Case now, json_object *node) {
  EACH_MEMBER (entry, node) {
    Case typed = now;
    typed.types &= keyword_types(key_of(entry));
    if (typed.types && !branch_on_keyword(compiler, branches, typed, node, key_of(entry)))
      refuse_opposite(compiler, node, key_of(entry));
  }
}

// Being generous, it need not have such a member.
static void branch_on_excess(Compiler *compiler, Branches *branches, Case now, json_object *node) {
  Terms ways = {0};
  if (compiler->is_generous) {
    add_branch(compiler, branches, now);
  } else if (!list_excesses(compiler, plain_terms(compiler, now), node, &ways) &&
             is_possible(compiler, now, NULL)) {
    refuse_opposite(compiler, node, "additionalProperties");
  }
  for (int i = 0; i < ways.count; i++) branch(compiler, branches, now, ways.items[i]);
}

static void branch_on_dependency(Compiler *compiler, Branches *branches, Case now, Term rule) {
  branch(compiler, branches, now, (Term){TERM_LACKS, NULL, rule.key});
  if (!is_a(rule.node, json_type_array)) assume(compiler, &now, (Term){TERM_MATCHES, rule.node, NULL});
  for (int i = 0; i < item_count(rule.node); i++) {
    json_object *name = item_at(rule.node, i);
    if (is_a(name, json_type_string)) {
      assume(compiler, &now, (Term){TERM_HAS, NULL, json_object_get_string(name)});
    } else {
      refuse(compiler, ERROR_USAGE, rule.node, "a dependency must list names");
    }
  }
  branch(compiler, branches, now, (Term){TERM_HAS, NULL, rule.key});
}

static Expression resolve(Compiler *compiler, Case now) {
  if (!now.types || budget_failed(compiler->budget)) return NOTHING;
  const Link **list = now.choices ? &now.choices : &now.last_choices;
  if (!*list) return spell_case(compiler, now);
  const Term choice = (*list)->term;
  *list = (*list)->earlier;
  Branches branches = {0};
  descend(compiler, choice.node);
  switch (choice.kind) {
    case TERM_ONE_OF: branch_on_one_of(compiler, &branches, now, choice.node); break;
    case TERM_VIOLATES: branch_on_violations(compiler, &branches, now, choice.node); break;
    case TERM_CONDITION: branch_on_condition(compiler, &branches, now, choice.node, true); break;
    case TERM_EXCEEDS: branch_on_excess(compiler, &branches, now, choice.node); break;
    case TERM_DEPENDS: branch_on_dependency(compiler, &branches, now, choice); break;
    default:
      for (int i = 0; i < item_count(choice.node); i++) {
        const TermKind kind = choice.kind == TERM_ENUM ? TERM_EQUALS : TERM_MATCHES;
        branch(compiler, &branches, now, (Term){kind, item_at(choice.node, i), NULL});
      }
  }
  compiler->depth--;
  return expression_any(compiler->all, branches.items, branches.count);
}

void add_term(Compiler *compiler, Terms *terms, Term term) {
  if (!budget_spend(compiler->budget, 1 + terms->count)) return;
  for (const Term *old = terms->items; old != NULL && old < terms->items + terms->count; old++) {
    if (old->kind == term.kind && old->node == term.node && old->key == term.key) return;
  }
  APPEND(compiler->budget, terms->items, terms->count, term);
}

static Expression build_value(Compiler *compiler, Terms terms, const char *description) {
  remember(compiler, description, BEING_BUILT);
  Case now = {.types = TYPE_ANY, .object_cases = &(int){0}};
  for (int i = 0; i < terms.count; i++) assume(compiler, &now, terms.items[i]);
  const Expression body = resolve(compiler, now);
  json_object *known = recall(compiler, description);
  if (!known) return NOTHING;
  const Expression rule = json_object_get_int(known);
  if (rule != BEING_BUILT) expression_define(compiler->all, rule, body);
  json_object_set_int(known, body);
  return body;
}

Expression compile_value(Compiler *compiler, Terms terms) {
  TextBuffer description = {0};
  buffer_put(&description, compiler->is_generous ? "generous value" : "value");
  for (int i = 0; i < terms.count && budget_spend(compiler->budget, 40); i++) {
    const Term term = terms.items[i];
    buffer_format(&description, " %d%p%p", term.kind, (void *)term.node, (const void *)term.key);
  }
  Expression value = NOTHING;
  if (descend(compiler, NULL) && buffer_check(&description, &compiler->budget->error)) {
    json_object *known = recall(compiler, description.bytes);
    if (json_object_get_int(known) == BEING_BUILT) json_object_set_int(known, expression_rule(compiler->all));
    value = known ? json_object_get_int(known) : build_value(compiler, terms, description.bytes);
  }
  compiler->depth--;
  buffer_free(&description);
  return value;
}
