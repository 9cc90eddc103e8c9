#include "engine/grammar/grammar.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/utf8.h"
#include "engine/grammar/regex.h"
#include "engine/grammar/replies.h"
#include "engine/grammar/schema/schema.h"

enum { COMPILE_STEPS = 40000000 };

static Expression compile_choices(Expressions *all, const char *list) {
  Expression *choices = NULL;
  int count = 0;
  for (; *list; list += strlen(list) + 1)
    APPEND(all->budget, choices, count, expression_literal(all, list, strlen(list)));
  return expression_any(all, choices, count);
}

static Expression compile(Expressions *all, GrammarKind kind, const char *source, size_t length) {
  if (kind == GRAMMAR_SCHEMA) return schema_compile(all, source, length);
  if (kind == GRAMMAR_CHOICES) return compile_choices(all, source);
  return expression_text(all, regex_compile(all->budget, source, length, MATCHED_WHOLE), 0, UNLIMITED, false);
}

// With `calls`, the source only tells this grammar from others.
static Grammar *build(GrammarKind kind, const char *source, size_t length, const CallRules *calls,
                      Error *error) {
  Grammar *grammar =
      utf8_check(source, length, error) ? allocate(sizeof *grammar + length + 1, 1, error) : NULL;
  if (!grammar) return NULL;
  atomic_init(&grammar->users, 1);
  grammar->kind = kind;
  grammar->style = calls ? calls->style : CALLS_TAGGED;
  grammar->length = length;
  memcpy(grammar->source, source, length);
  Budget budget = {.steps = COMPILE_STEPS};
  Expressions *all = &grammar->expressions;
  if (expressions_open(all, NULL, &budget)) {
    const Expression reply = calls ? spell_reply_with_calls(all, calls) : compile(all, kind, source, length);
    expressions_settle(all);
    if (all->nodes[reply].is_dead) budget_fail(&budget, ERROR_USAGE, "nothing satisfies it");
    spell_reasoning(all, reply, grammar->starts);
  }
  budget_close(&budget);
  all->budget = NULL;
  if (!budget_failed(&budget)) return grammar;
  *error = budget.error;
  grammar_release(grammar);
  return NULL;
}

Grammar *grammar_compile(GrammarKind kind, const char *source, size_t length, Error *error) {
  if (length <= MAX_GRAMMAR_BYTES) return build(kind, source, length, NULL, error);
  error_set(error, ERROR_UNSUPPORTED, "it is past the limit of %d bytes", MAX_GRAMMAR_BYTES);
  return NULL;
}

Grammar *grammar_compile_calls(const CallRules *rules, Error *error) {
  TextBuffer source = {0};
  buffer_format(&source, "%d %d %d %s %s", rules->style, rules->is_required, rules->is_parallel, rules->tools,
                rules->schema);
  for (const char *name = rules->allowed; *name; name += strlen(name) + 1)
    buffer_format(&source, "\n%s", name);
  Grammar *grammar =
      buffer_check(&source, error) ? build(GRAMMAR_CALLS, source.bytes, source.length, rules, error) : NULL;
  buffer_free(&source);
  return grammar;
}

Grammar *grammar_hold(Grammar *grammar) {
  if (grammar) atomic_fetch_add(&grammar->users, 1);
  return grammar;
}

void grammar_release(Grammar *grammar) {
  if (!grammar || atomic_fetch_sub(&grammar->users, 1) > 1) return;
  expressions_close(&grammar->expressions);
  free(grammar);
}
