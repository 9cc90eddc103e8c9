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
    EACH_MEMBER (entry, member(term->node, "properties")) name_member(object, key_of(entry), false);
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

// Members are not counted as they come, and unnamed ones may repeat a key. So minProperties and maxProperties
// hold only where little is left open. Returns how many unnamed members may come, or -1 if no object fits.
static int settle_counts(Object *object, Expression unnamed, int min, int max) {
  int required = 0, possible = 0;
  for (int i = 0; i < object->count; i++) {
    required += object->members[i].is_required;
    possible += object->members[i].spelled != NOTHING;
  }
  if (min > max || required > max || (unnamed == NOTHING && possible < min)) return -1;
  for (int i = 0; i < object->count; i++) {
    Member *named = &object->members[i];
    if (required == max && !named->is_required) named->spelled = NOTHING;
    if (unnamed == NOTHING && possible == min && named->spelled != NOTHING) named->is_required = true;
  }
  if (min > max_int(required, 1) && (unnamed != NOTHING || possible > min))
    budget_fail(object->compiler->budget, ERROR_UNSUPPORTED,
                "minProperties is supported only up to 1, or the number of required properties");
  if (max != UNLIMITED && required < max && possible > required && (unnamed != NOTHING || possible > max))
    budget_fail(object->compiler->budget, ERROR_UNSUPPORTED,
                "maxProperties is not supported where optional properties could pass it");
  return max == UNLIMITED ? max : max - required;
}

Expression spell_object(Compiler *compiler, Terms terms) {
  Expressions *all = compiler->all;
  Object object = {.compiler = compiler, .terms = terms};
  name_members(&object);
  compiler->impossible_key = NULL;
  bool has_member = false;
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
      has_member |= named->spelled != NOTHING;
    }
  }
  refuse_differing(compiler, terms, json_type_object);
  int min = 0, max = UNLIMITED;
  read_counts(terms, "minProperties", "maxProperties", &min, &max);
  object.invites_keys |= min > has_member;  // the count must not seem out of reach
  const Expression unnamed = object.is_constant ? NOTHING : spell_unnamed(&object, 0, false);
  const int room = settle_counts(&object, unnamed, min, max);
  if (room < 0) return NOTHING;

  // From the last member back: `some` is one or more members, which may all be left out while `may_skip`.
  const Expression comma = spell_separator(all, ',');
  Expression some = NOTHING;
  if (room > 0) {
    const Expression more = expression_then(all, comma, unnamed);
    some =
        expression_then(all, unnamed, expression_repeat(all, more, 0, room == UNLIMITED ? room : room - 1));
  }
  bool may_skip = true;
  for (int i = object.count; i-- > 0;) {
    const Member named = object.members[i];
    const Expression rest = expression_or(all, expression_then(all, comma, some), may_skip ? EMPTY : NOTHING);
    some = expression_or(all, expression_then(all, named.spelled, rest), named.is_required ? NOTHING : some);
    may_skip &= !named.is_required;
  }
  if (may_skip && min == 0) some = expression_or(all, some, EMPTY);
  some = expression_then(all, some, expression_literal(all, "}", 1));
  return expression_then(all, expression_literal(all, "{", 1), some);
}
