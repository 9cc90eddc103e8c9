// Strings: lengths, patterns, formats and constants.
#include <stdio.h>
#include <string.h>

#include "engine/base/utf8.h"
#include "engine/grammar/schema/compiler.h"
#include "engine/grammar/spelling.h"

// The first of `stops` outside groups, brackets and escapes, or else the end.
static const char *find_outermost(const char *at, const char *end, const char *stops) {
  bool in_brackets = false;
  for (int depth = 0; at < end; at++) {
    if (*at == '\\') {
      at += at + 1 < end;
    } else if (in_brackets || *at == '[') {
      in_brackets = *at != ']';
    } else if (depth == 0 && *at && strchr(stops, *at)) {
      return at;
    } else {
      depth += (*at == '(') - (*at == ')');
    }
  }
  return end;
}

static const Automaton *compile_at_start(Budget *budget, const char *part, const char *end,
                                         RegexReading reading) {
  TextBuffer pattern = {0};
  buffer_put(&pattern, "^(?:");
  buffer_add(&pattern, part, (size_t)(end - part));
  buffer_put(&pattern, ")");
  const bool is_whole = !budget_failed(budget) && buffer_check(&pattern, &budget->error);
  const Automaton *automaton =
      is_whole ? regex_compile(budget, pattern.bytes, pattern.length, reading) : NULL;
  buffer_free(&pattern);
  return automaton;
}

// Each lookahead right after a leading ^ is a pattern of its own, which the string must fit or avoid.
static const Automaton *compile_with_lookaheads(Budget *budget, const char *pattern, size_t length,
                                                RegexReading reading) {
  const char *const end = pattern + length, *rest = pattern + 1;
  const bool is_anchored =
      *pattern == '^' && budget_spend(budget, length) && find_outermost(pattern, end, "|)") == end;
  const RegexReading opposite = reading == SURELY_FOUND ? POSSIBLY_FOUND : SURELY_FOUND;
  const Automaton *texts = NULL;
  while (is_anchored && !budget_failed(budget) && (!strncmp(rest, "(?=", 3) || !strncmp(rest, "(?!", 3))) {
    const char *close = find_outermost(rest + 3, end, ")");
    if (close == end || close[1] == '{') break;
    const bool fits = rest[2] == '=';
    if (!texts) texts = regex_compile(budget, "", 0, reading);
    texts = automaton_filter(budget, texts,
                             compile_at_start(budget, rest + 3, close, fits ? reading : opposite), fits);
    rest = close + 1;
  }
  if (rest == pattern + 1) return regex_compile(budget, pattern, length, reading);
  return automaton_filter(budget, compile_at_start(budget, rest, end, reading), texts, true);
}

const Automaton *pattern_automaton(Compiler *compiler, json_object *node, const char *pattern, size_t length,
                                   RegexReading reading) {
  Budget *budget = compiler->budget;
  char *description = budget_allocate(budget, length + 2, 1);
  if (!description) return NULL;
  description[0] = reading == SURELY_FOUND ? '/' : '?';
  memcpy(description + 1, pattern, length);
  const bool has_nul = strlen(description) <= length;
  json_object *known = has_nul ? NULL : recall(compiler, description);
  if (known) return (const Automaton *)(intptr_t)json_object_get_int64(known);
  const Automaton *automaton = compile_with_lookaheads(budget, pattern, length, reading);
  if (automaton && !has_nul) remember(compiler, description, (intptr_t)automaton);
  if (automaton || !node) return automaton;
  const Error cause = budget->error;
  budget->error.kind = ERROR_NONE;
  refuse(compiler, cause.kind, node, "pattern \"%s\": %s", json_excerpt(pattern).text, cause.message);
  return NULL;
}

// What the terms ask of a string. With a constant, each automaton is only run on it.
typedef struct {
  json_object *constant;
  const Automaton *automaton;  // or NULL for any text
  bool is_impossible;
  int min, max;
} StringRules;

static const Automaton *texts_of(Compiler *compiler, const StringRules *rules) {
  return rules->automaton ? rules->automaton : pattern_automaton(compiler, NULL, "", 0, SURELY_FOUND);
}

static void apply(Compiler *compiler, StringRules *rules, const Automaton *automaton, bool accepts) {
  if (rules->constant) {
    if (!budget_spend(compiler->budget, 2 * (size_t)json_object_get_string_len(rules->constant))) return;
    rules->is_impossible |= automaton_accepts(automaton, json_object_get_string(rules->constant),
                                              json_object_get_string_len(rules->constant)) != accepts;
  } else if (accepts && !rules->automaton) {
    rules->automaton = automaton;
  } else {
    rules->automaton = automaton_filter(compiler->budget, texts_of(compiler, rules), automaton, accepts);
  }
}

static void apply_pattern(Compiler *compiler, StringRules *rules, json_object *node, const char *pattern,
                          size_t length, bool fits) {
  const RegexReading reading = reads_loosely(compiler, fits) ? POSSIBLY_FOUND : SURELY_FOUND;
  apply(compiler, rules, pattern_automaton(compiler, node, pattern, length, reading), fits);
}

static void apply_format(Compiler *compiler, StringRules *rules, json_object *node) {
  const char *name = json_object_get_string(member(node, "format"));
  const Format *format = name ? find_format(name) : NULL;
  if (!format) return;
  const char *pattern = compiler->is_generous ? format->outline : format->pattern;
  apply_pattern(compiler, rules, NULL, pattern, strlen(pattern), true);
  if (format->max_length && !compiler->is_generous) rules->max = min_int(rules->max, format->max_length);
}

static void exclude_constants(Compiler *compiler, StringRules *rules, Terms terms) {
  TextBuffer pattern = {0};
  for (const Term *term = terms.items; term < terms.items + terms.count; term++) {
    if (term->kind != TERM_DIFFERS || !is_a(term->node, json_type_string)) continue;
    if (rules->constant) {
      rules->is_impossible |= json_object_equal(rules->constant, term->node);
    } else if (budget_spend(compiler->budget, 4 * (size_t)json_object_get_string_len(term->node))) {
      buffer_put(&pattern, pattern.bytes ? "|" : "^(");
      regex_add_literal(&pattern, json_object_get_string(term->node), json_object_get_string_len(term->node));
    }
  }
  if (pattern.bytes) buffer_put(&pattern, ")$");
  if (!budget_failed(compiler->budget) && buffer_check(&pattern, &compiler->budget->error) && pattern.bytes)
    apply(compiler, rules, pattern_automaton(compiler, NULL, pattern.bytes, pattern.length, SURELY_FOUND),
          false);
  buffer_free(&pattern);
}

static Expression spell_constant(Compiler *compiler, const StringRules *rules) {
  const char *text = json_object_get_string(rules->constant);
  const size_t length = json_object_get_string_len(rules->constant);
  if (!budget_spend(compiler->budget, length)) return NOTHING;
  int characters = 0;
  for (size_t i = 0; i < length; i++) characters += !utf8_is_continuation(text[i]);
  if (rules->is_impossible || characters < rules->min || characters > rules->max) return NOTHING;
  return spell_json_string(compiler->all, text, length);
}

static Expression spell_any(Compiler *compiler, const StringRules *rules) {
  const Automaton *automaton = texts_of(compiler, rules);
  char description[80];
  snprintf(description, sizeof description, "string %p %d %d", (const void *)automaton, rules->min,
           rules->max);
  json_object *known = recall(compiler, description);
  if (known) return json_object_get_int(known);
  Expressions *all = compiler->all;
  const Expression quote = expression_literal(all, "\"", 1);
  const Expression text = expression_text(all, automaton, rules->min, rules->max, true);
  const Expression string = expression_then(all, quote, expression_then(all, text, quote));
  remember(compiler, description, string);
  return string;
}

Expression spell_string(Compiler *compiler, Terms terms) {
  StringRules rules = {.max = UNLIMITED};
  read_counts(terms, "minLength", "maxLength", &rules.min, &rules.max);
  for (const Term *term = terms.items; term < terms.items + terms.count; term++) {
    if (term->kind != TERM_EQUALS) continue;
    if (rules.constant && !json_object_equal(rules.constant, term->node)) return NOTHING;
    rules.constant = term->node;
  }
  for (const Term *term = terms.items; term < terms.items + terms.count; term++) {
    json_object *pattern = member(term->node, "pattern");
    const bool is_own = term->kind == TERM_OWN;
    if (is_own) apply_format(compiler, &rules, term->node);
    const char *text = json_object_get_string(pattern);
    const size_t length = json_object_get_string_len(pattern);
    if (text && is_own) apply_pattern(compiler, &rules, term->node, text, length, true);
    if (text && term->kind == TERM_BREAKS && strcmp(term->key, "pattern") == 0)
      apply_pattern(compiler, &rules, term->node, text, length, false);
    if (term->kind == TERM_FITS || term->kind == TERM_AVOIDS)
      apply_pattern(compiler, &rules, term->node, term->key, strlen(term->key), term->kind == TERM_FITS);
  }
  exclude_constants(compiler, &rules, terms);
  return rules.constant ? spell_constant(compiler, &rules) : spell_any(compiler, &rules);
}
