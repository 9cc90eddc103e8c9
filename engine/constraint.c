#include "engine/constraint.h"

#include <stdlib.h>
#include <string.h>

#include "engine/api/reply_options.h"

enum { IDLE_MATCHERS = 4, FORCED_BYTES = 32 };

typedef struct SharedMatcher {
  Matcher *matcher;
  int users;
  struct SharedMatcher *next;
} SharedMatcher;

// One that has met many states takes no new request, which leaves the rest of its room to those that it has.
static bool has_room(const SharedMatcher *shared) {
  const Matcher *matcher = shared->matcher;
  return matcher->expressions.count < matcher->grammar->expressions.count + MAX_NODES / 8;
}

static void drop_idle(Matchers *matchers, int kept) {
  for (SharedMatcher **link = &matchers->first; *link;) {
    SharedMatcher *shared = *link;
    if (shared->users || (has_room(shared) && kept-- > 0)) {
      link = &shared->next;
      continue;
    }
    *link = shared->next;
    matcher_free(shared->matcher);
    free(shared);
  }
}

void matchers_close(Matchers *matchers) {
  drop_idle(matchers, 0);
  token_tries_free(matchers->tries);
}

static SharedMatcher *take_equal(Matchers *matchers, const Grammar *grammar) {
  for (SharedMatcher **link = &matchers->first; *link; link = &(*link)->next) {
    SharedMatcher *shared = *link;
    const Grammar *other = shared->matcher->grammar;
    if (!has_room(shared) || other->kind != grammar->kind || other->length != grammar->length ||
        memcmp(other->source, grammar->source, grammar->length) != 0)
      continue;
    *link = shared->next;
    return shared;
  }
  return NULL;
}

static SharedMatcher *share_matcher(Matchers *matchers, Grammar *grammar, const minf_model *model,
                                    Error *error) {
  if (!matchers->tries)
    matchers->tries = token_tries_create(model->tokenizer->inner, model->plan.shape.sampleable, error);
  if (!matchers->tries) return NULL;
  SharedMatcher *shared = take_equal(matchers, grammar);
  if (!shared) {
    drop_idle(matchers, IDLE_MATCHERS);
    shared = allocate(1, sizeof *shared, error);
    if (shared) shared->matcher = matcher_create(grammar, matchers->tries, error);
    if (!shared || !shared->matcher) {
      free(shared);
      return NULL;
    }
  }
  shared->users++;
  shared->next = matchers->first;
  matchers->first = shared;
  return shared;
}

// These would cut a valid text short, add to it, or leave it no way on. A stop text cannot cut a call.
static bool check_other_options(const minf_options *options, Error *error) {
  const Option format = options_format(options), chosen = format == OPTION_COUNT ? OPTION_TOOLS : format;
  const struct {
    Option option;
    bool is_set;
  } others[] = {{OPTION_REGEX, option_was_given(options, OPTION_REGEX)},
                {OPTION_CHOICE, *option_text(options, OPTION_CHOICE)},
                {OPTION_STOP, chosen == format && *option_text(options, OPTION_STOP)},
                {OPTION_ALLOW_TOKEN, *option_text(options, OPTION_ALLOW_TOKEN)},
                {OPTION_KEEP_STOP, option_is(options, OPTION_KEEP_STOP, "on")},
                {OPTION_MIN_TOKENS, option_int(options, OPTION_MIN_TOKENS) > 0}};
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    if (!others[i].is_set || others[i].option == chosen) continue;
    return FAIL(error, ERROR_USAGE, "%s cannot be combined with %s; leave one out",
                minf_option_field(chosen, "name"), minf_option_field(others[i].option, "name"));
  }
  return true;
}

bool constraint_open(Constraint *constraint, Matchers *matchers, const minf_model *model,
                     const minf_options *options, ReasoningStart start, int max_drafts, Error *error) {
  const Option chosen = options_constraint(options);
  if (!options_check_tools(options, error)) return false;
  if (chosen == OPTION_COUNT) return true;
  if (!model->tokenizer) {
    return FAIL(error, ERROR_USAGE, "%s needs a tokenizer; " REMEDY_NO_TOKENIZER,
                minf_option_field(chosen, "name"));
  }
  Grammar *grammar =
      check_other_options(options, error) ? options_grammar(options, model->tokenizer, error) : NULL;
  if (!grammar) return false;
  constraint->state = grammar->starts[start];
  constraint->shared = share_matcher(matchers, grammar, model, error);
  grammar_release(grammar);
  if (!constraint->shared) return false;
  constraint->mask =
      allocate(mask_words(model->plan.shape.vocabulary), (1 + max_drafts) * sizeof(uint32_t), error);
  return constraint->mask != NULL;
}

void constraint_close(Constraint *constraint) {
  if (constraint->shared) constraint->shared->users--;
  free(constraint->mask);
  *constraint = (Constraint){0};
}

bool constraint_advance(Constraint *constraint, const minf_model *model, int32_t token, Error *error) {
  size_t length = 0;
  const char *bytes = tokenizer_token(model->tokenizer->inner, token, &length);
  return matcher_advance(constraint->shared->matcher, &constraint->state, bytes, length, error);
}

static bool has_any(const uint32_t *mask, size_t words) {
  for (size_t i = 0; i < words; i++) {
    if (mask[i]) return true;
  }
  return false;
}

static void put_bit(uint32_t *mask, int32_t token, bool is_set) {
  mask[token / 32] = (mask[token / 32] & ~(1U << token % 32)) | (uint32_t)is_set << token % 32;
}

bool constraint_update(Constraint *constraint, TokenList endings, Biases biases, Error *error) {
  Matcher *matcher = constraint->shared->matcher;
  const uint32_t *allowed = matcher_mask(matcher, constraint->state, error);
  if (!allowed) {
    error_prefix(error, "following the reply's format");
    return false;
  }
  const size_t words = matcher->masks.width;
  const bool may_end = matcher_may_end(matcher, constraint->state);
  constraint->is_complete = may_end && !has_any(allowed, words);
  memcpy(constraint->mask, allowed, words * sizeof *allowed);
  for (int i = 0; i < endings.count; i++) {
    if (endings.ids[i] < matcher->tries->token_count) put_bit(constraint->mask, endings.ids[i], may_end);
  }
  for (int i = 0; i < biases.count; i++) {
    if (biases.items[i].bias == SAMPLING_BANNED) put_bit(constraint->mask, biases.items[i].token, false);
  }
  if (has_any(constraint->mask, words)) return true;
  constraint->is_complete = may_end;
  return may_end ||
         FAIL(error, ERROR_INPUT,
              "no token can continue the reply in its format: the tokenizer lacks one, or logit-bias or "
              "stop-token rules it out");
}

// The longest token that starts the text which the present state forces, or -1.
static int32_t forced_token(const Constraint *constraint) {
  Matcher *matcher = constraint->shared->matcher;
  char text[FORCED_BYTES];
  const size_t length = matcher_forced_text(matcher, constraint->state, text, sizeof text);
  return token_tries_longest(matcher->tries, text, length);
}

// A failure only ends the drafts. The request meets it again if it does sample that token.
void constraint_draft(const Constraint *constraint, const minf_model *model, TokenList endings,
                      Sequence *sequence, int limit) {
  Constraint ahead = *constraint;
  int looked_up = sequence->draft_count;
  for (sequence->draft_count = 0; sequence->draft_count < limit; sequence->draft_count++) {
    int32_t *draft = &sequence->drafts[sequence->draft_count];
    if (sequence->draft_count >= looked_up || !mask_allows(ahead.mask, *draft)) {
      looked_up = 0;
      *draft = forced_token(&ahead);
    }
    if (*draft < 0 || !mask_allows(ahead.mask, *draft) || token_list_has(endings, *draft)) return;
    ahead.mask += mask_words(model->plan.shape.vocabulary);
    Error error;
    if (!constraint_advance(&ahead, model, *draft, &error) ||
        !constraint_update(&ahead, endings, sequence->biases, &error) || ahead.is_complete)
      return;
  }
}
