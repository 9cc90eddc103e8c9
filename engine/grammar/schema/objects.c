// Objects: the members that the terms name, in that order, and then any others.
#include <string.h>

#include "engine/grammar/schema/compiler.h"

enum { MAX_MEMBERS = 2000 };

typedef struct {
  const char *key;
  bool is_required;
  Expression spelled;  // with its value
} Member;

typedef struct {
  Compiler *compiler;
  Terms terms;
  Member *members;
  int count;
  Terms patterns;     // of patternProperties, as TERM_FITS
  bool lists_keys;    // in properties or patternProperties
  bool invites_keys;  // with additionalProperties
  bool is_constant;
  bool needs_unnamed;  // at least one member that it does not name
} Object;

static void name_member(Object *object, const char *key, bool is_required) {
  if (!budget_spend(object->compiler->budget, (1 + (size_t)object->count) * (1 + strlen(key) / 16))) return;
  for (int i = 0; i < object->count; i++) {
    if (strcmp(object->members[i].key, key) != 0) continue;
    object->members[i].is_required |= is_required;
    return;
  }
  if (object->count == MAX_MEMBERS)
    budget_fail(object->compiler->budget, ERROR_UNSUPPORTED, "an object is past the limit of %d properties",
                MAX_MEMBERS);
  APPEND(object->compiler->budget, object->members, object->count, (Member){key, is_required, NOTHING});
}

static void name_members(Object *object) {
  const Term *const first = object->terms.items, *const end = first + object->terms.count;
  for (const Term *term = first; term < end; term++) {
    object->is_constant |= term->kind == TERM_EQUALS;
    if (term->kind == TERM_EQUALS)
      EACH_MEMBER (entry, term->node) name_member(object, key_of(entry), true);
    if (term->kind != TERM_OWN) continue;
    EACH_MEMBER (entry, member(term->node, "properties"))
      name_member(object, key_of(entry), requires_itself(value_of(entry)) && !object->compiler->is_generous);
    EACH_MEMBER (entry, member(term->node, "patternProperties"))
      add_term(object->compiler, &object->patterns, (Term){TERM_FITS, term->node, key_of(entry)});
    object->invites_keys |= member(term->node, "additionalProperties") != NULL;
  }
  object->lists_keys = object->count || object->patterns.count;
  for (const Term *term = first; term < end; term++) {
    json_object *required = term->kind == TERM_OWN ? member(term->node, "required") : NULL;
    for (int i = 0; i < item_count(required); i++)
      name_member(object, json_object_get_string(item_at(required, i)), true);
    if (term->kind == TERM_HAS || term->kind == TERM_LACKS)
      name_member(object, term->key, term->kind == TERM_HAS);
    if (term->kind != TERM_STRAYS || object->compiler->is_generous) continue;
    EACH_MEMBER (entry, member(term->node, "properties")) name_member(object, key_of(entry), false);
    object->needs_unnamed = object->invites_keys = true;
  }
}

// One string for each key, so that lists of terms that hold it are equal.
static json_object *key_as_value(Compiler *compiler, const char *key) {
  json_object *value = member(compiler->names, key);
  if (!budget_spend(compiler->budget, (value ? 10 : 100) + strlen(key)) || value) return value;
  value = json_object_new_string(key);
  if (value && json_object_object_add(compiler->names, key, value) == 0) return value;
  json_object_put(value);
  budget_fail(compiler->budget, ERROR_MEMORY, "out of memory");
  return NULL;
}

// What one schema asks of the value under a key. That is `key`, or one that no schema names; `fits` says of
// each of the object's patterns whether the key does.
static void add_value_terms(Object *object, Terms *own, json_object *node, const char *key, Terms fits) {
  json_object *schema = NULL;
  bool is_covered = key && json_object_object_get_ex(member(node, "properties"), key, &schema);
  if (is_covered) add_term(object->compiler, own, (Term){TERM_MATCHES, schema, NULL});
  for (int i = 0; i < fits.count && budget_spend(object->compiler->budget, 1); i++) {
    if (fits.items[i].kind != TERM_FITS || fits.items[i].node != node) continue;
    schema = member(member(node, "patternProperties"), fits.items[i].key);
    add_term(object->compiler, own, (Term){TERM_MATCHES, schema, NULL});
    is_covered = true;
  }
  schema = member(node, "additionalProperties");
  if (schema && !is_covered) add_term(object->compiler, own, (Term){TERM_MATCHES, schema, NULL});
}

static Expression spell_member(Object *object, Terms of_key, const char *key, Terms fits) {
  Compiler *compiler = object->compiler;
  Terms own = {0};
  if (!budget_spend(compiler->budget, (20 + (key ? strlen(key) : 0)) * (1 + (size_t)object->terms.count)))
    return NOTHING;
  for (const Term *term = object->terms.items; term < object->terms.items + object->terms.count; term++) {
    const bool is_about_key = key && term->key && strcmp(term->key, key) == 0;
    json_object *node = NULL;
    if (term->kind == TERM_LACKS && is_about_key) return NOTHING;
    if (term->kind == TERM_HAS && is_about_key && term->node)
      add_term(compiler, &own, (Term){TERM_FAILS, term->node, NULL});
    if (term->kind == TERM_EQUALS) {
      if (!key || !json_object_object_get_ex(term->node, key, &node)) return NOTHING;
      add_term(compiler, &own, (Term){TERM_EQUALS, node, NULL});
    }
    if (term->kind != TERM_OWN) continue;
    add_value_terms(object, &own, term->node, key, fits);
    node = member(term->node, "propertyNames");
    if (node) add_term(compiler, &of_key, (Term){TERM_MATCHES, node, NULL});
  }
  const Expression value = compile_value(compiler, own);
  if (value == NOTHING) return NOTHING;
  const Expression rest = expression_then(compiler->all, spell_separator(compiler->all, ':'), value);
  return expression_then(compiler->all, compile_value(compiler, of_key), rest);
}

static bool key_fits(Compiler *compiler, const char *key, Term pattern, RegexReading reading) {
  return automaton_accepts(
      pattern_automaton(compiler, pattern.node, pattern.key, strlen(pattern.key), reading), key, strlen(key));
}

static Expression spell_named(Object *object, const char *key) {
  Compiler *compiler = object->compiler;
  Terms of_key = {0}, fits = {0};
  add_term(compiler, &of_key, (Term){TERM_EQUALS, key_as_value(compiler, key), NULL});
  for (int i = 0; i < object->patterns.count; i++) {
    const Term pattern = object->patterns.items[i];
    if (!budget_spend(compiler->budget, 4 * strlen(key))) return NOTHING;
    if (key_fits(compiler, key, pattern, SURELY_FOUND)) {
      add_term(compiler, &fits, pattern);
    } else if (key_fits(compiler, key, pattern, POSSIBLY_FOUND)) {
      refuse(compiler, ERROR_UNSUPPORTED, pattern.node,
             "patternProperties \"%s\" is not supported beside the key \"%s\", which only some validators "
             "match with it",
             json_excerpt(pattern.key).text, json_excerpt(key).text);
    }
  }
  return spell_member(object, of_key, key, fits);
}

// A member that no schema names, for each way in which its key can fit the patterns from `decided` on.
static Expression spell_unnamed(Object *object, int decided, bool fits_any) {
  Compiler *compiler = object->compiler;
  Terms of_key = {0};
  add_term(compiler, &of_key, (Term){TERM_STRING, NULL, NULL});
  for (int i = 0; i < decided; i++) add_term(compiler, &of_key, object->patterns.items[i]);
  if (decided < object->patterns.count) {
    Expression any = NOTHING;
    if (descend(compiler, NULL) && compile_value(compiler, of_key) != NOTHING) {
      object->patterns.items[decided].kind = TERM_AVOIDS;
      any = spell_unnamed(object, decided + 1, fits_any);
      object->patterns.items[decided].kind = TERM_FITS;
      any = expression_or(compiler->all, any, spell_unnamed(object, decided + 1, true));
    }
    compiler->depth--;
    return any;
  }
  if (!fits_any && object->lists_keys && !object->invites_keys) return NOTHING;
  for (int i = 0; i < object->count; i++) {
    const Term differs = {TERM_DIFFERS, key_as_value(compiler, object->members[i].key), NULL};
    APPEND(compiler->budget, of_key.items, of_key.count, differs);
  }
  return spell_member(object, of_key, NULL, object->patterns);
}

static bool bars_other_keys(json_object *node) {
  json_object *others = member(node, "additionalProperties");
  return is_a(others, json_type_boolean) && !json_object_get_boolean(others) &&
         !member(node, "patternProperties");
}

bool list_excesses(Compiler *compiler, Terms terms, json_object *node, Terms *ways) {
  if (member(node, "patternProperties")) return false;
  Object object = {.compiler = compiler, .terms = terms};
  name_members(&object);
  for (int i = 0; i < object.count && !budget_failed(compiler->budget); i++) {
    const char *key = object.members[i].key;
    if (!json_object_object_get_ex(member(node, "properties"), key, NULL))
      add_term(compiler, ways, (Term){TERM_HAS, member(node, "additionalProperties"), key});
  }
  bool is_closed = object.is_constant;
  for (int i = 0; i < terms.count; i++)
    is_closed |= terms.items[i].kind == TERM_OWN && bars_other_keys(terms.items[i].node);
  if (!is_closed && bars_other_keys(node)) add_term(compiler, ways, (Term){TERM_STRAYS, node, NULL});
  return is_closed || bars_other_keys(node);
}

// From the last member back. After `count` members, some[count] is one or more further ones, which may all be
// left out where may_end[count]. Counting stops where no limit is left to reach.
static Expression spell_members(const Object *object, Expression unnamed, int min, int max) {
  Expressions *all = object->compiler->all;
  const int top = min_int(max == UNLIMITED ? min : max, object->count);
  Expression *some = budget_allocate(all->budget, top + 1, sizeof *some);
  bool *may_end = budget_allocate(all->budget, top + 1, sizeof *may_end);
  if (!some || !may_end) return NOTHING;
  const Expression comma = spell_separator(all, ','), more = expression_then(all, comma, unnamed);
  for (int count = 0; count <= top; count++) {
    may_end[count] = count >= min && !object->needs_unnamed;
    if (count + 1 >= min &&
        count < max)  // unnamed members may repeat a key, so they count for sure only as one
      some[count] = expression_then(
          all, unnamed, expression_repeat(all, more, 0, max == UNLIMITED ? max : max - count - 1));
  }
  for (int i = object->count; i-- > 0 && budget_spend(all->budget, top);) {
    const Member named = object->members[i];
    for (int count = 0; count <= min_int(top, i); count++) {
      const int next = min_int(count + 1, top);
      const Expression rest =
          expression_or(all, expression_then(all, comma, some[next]), may_end[next] ? EMPTY : NOTHING);
      const Expression with = count < max ? expression_then(all, named.spelled, rest) : NOTHING;
      some[count] = expression_or(all, with, named.is_required ? NOTHING : some[count]);
      may_end[count] &= !named.is_required;
    }
  }
  return expression_or(all, some[0], may_end[0] ? EMPTY : NOTHING);
}

Expression spell_object(Compiler *compiler, Terms terms) {
  Expressions *all = compiler->all;
  Object object = {.compiler = compiler, .terms = terms};
  name_members(&object);
  compiler->impossible_key = NULL;
  int required_count = 0, possible = 0;
  for (int required = 1; required >= 0; required--) {
    for (int i = 0; i < object.count && !budget_failed(compiler->budget); i++) {
      Member *named = &object.members[i];
      if (named->is_required != required) continue;
      named->spelled = spell_named(&object, named->key);
      if (required && named->spelled == NOTHING) {
        if (!compiler->impossible_key) compiler->impossible_key = named->key;
        return NOTHING;
      }
      compiler->impossible_key = NULL;
      required_count += required;
      possible += named->spelled != NOTHING;
    }
  }
  refuse_differing(compiler, terms, json_type_object);
  int min = 0, max = UNLIMITED;
  read_counts(terms, "minProperties", "maxProperties", &min, &max);
  object.invites_keys |= min > possible;  // the count must not seem out of reach
  const Expression unnamed = object.is_constant ? NOTHING : spell_unnamed(&object, 0, false);
  if (min > max) return NOTHING;
  if (unnamed == NOTHING && max >= possible) max = UNLIMITED;
  if (unnamed != NOTHING && min > required_count + 1) {
    budget_fail(compiler->budget, ERROR_UNSUPPORTED,
                "where keys are free, minProperties is supported only up to one above the number of required "
                "properties");
  }
  Expression some = spell_members(&object, unnamed, min, max);
  some = expression_then(all, some, expression_literal(all, "}", 1));
  return expression_then(all, expression_literal(all, "{", 1), some);
}
