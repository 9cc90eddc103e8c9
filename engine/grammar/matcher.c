#include "engine/grammar/matcher.h"

#include <stdlib.h>
#include <string.h>

enum { CACHE_WORDS = 2 << 20, CALL_STEPS = 20000000 };

Matcher *matcher_create(Grammar *grammar, const TokenTries *tries, Error *error) {
  Matcher *matcher = allocate(1, sizeof *matcher, error);
  if (!matcher) return NULL;
  matcher->grammar = grammar_hold(grammar);
  matcher->tries = tries;
  matcher->rows.width = UINT8_MAX + 1;
  matcher->masks.width = ceil_div(tries->token_count, 32);
  if (expressions_open(&matcher->expressions, &grammar->expressions, &matcher->budget)) return matcher;
  *error = matcher->budget.error;
  matcher_free(matcher);
  return NULL;
}

void matcher_free(Matcher *matcher) {
  if (!matcher) return;
  expressions_close(&matcher->expressions);
  grammar_release(matcher->grammar);
  free(matcher->rows.words);
  free(matcher->rows.owners);
  free(matcher->masks.words);
  free(matcher->masks.owners);
  free(matcher);
}

static int *place_in(Matcher *matcher, const StateCache *cache, Expression state) {
  ExpressionNode *node = &matcher->expressions.nodes[state];
  return cache == &matcher->rows ? &node->row : &node->mask;
}

// The state's array, which starts as zeros; or NULL.
static uint32_t *array_of(Matcher *matcher, StateCache *cache, Expression state) {
  int *place = place_in(matcher, cache, state);
  if (*place) return cache->words + (*place - 1) * cache->width;
  if (cache->count * cache->width >= CACHE_WORDS) {
    while (cache->count) *place_in(matcher, cache, cache->owners[--cache->count]) = 0;
  }
  Error *error = &matcher->budget.error;
  const size_t count = cache->count + 1;
  if (!grow_array((void *)&cache->words, &cache->word_capacity, count, cache->width * sizeof(uint32_t),
                  error) ||
      !grow_array((void *)&cache->owners, &cache->owner_capacity, count, sizeof(Expression), error))
    return NULL;
  cache->owners[cache->count++] = state;
  *place = (int)count;
  return memset(cache->words + (count - 1) * cache->width, 0, cache->width * sizeof(uint32_t));
}

static Expression learn_step(Matcher *matcher, Expression state, uint8_t byte) {
  const Expression next = expression_derive(&matcher->expressions, state, byte);
  uint32_t *row = budget_failed(&matcher->budget) ? NULL : array_of(matcher, &matcher->rows, state);
  if (!row) return NOTHING;
  row[byte] = 1 + next;
  return next;
}

static inline Expression step(Matcher *matcher, Expression state, uint8_t byte) {
  const size_t row = matcher->expressions.nodes[state].row;
  const uint32_t known = row ? matcher->rows.words[(row - 1) * (UINT8_MAX + 1) + byte] : 0;
  return known ? (Expression)known - 1 : learn_step(matcher, state, byte);
}

static void begin_call(Matcher *matcher) {
  matcher->budget.steps = CALL_STEPS;
  matcher->budget.error.kind = ERROR_NONE;
}

static bool end_call(const Matcher *matcher, Error *error) {
  if (budget_failed(&matcher->budget)) *error = matcher->budget.error;
  return !budget_failed(&matcher->budget);
}

bool matcher_advance(Matcher *matcher, Expression *state, const char *bytes, size_t length, Error *error) {
  begin_call(matcher);
  for (size_t i = 0; i < length; i++) *state = step(matcher, *state, (uint8_t)bytes[i]);
  return end_call(matcher, error);
}

size_t matcher_forced_text(Matcher *matcher, Expression state, char *text, size_t room) {
  begin_call(matcher);
  size_t length = 0;
  for (; length < room && !matcher_may_end(matcher, state); length++) {
    int choices = 0;
    for (int byte = 0; byte <= UINT8_MAX && choices < 2; byte++) {
      if (step(matcher, state, (uint8_t)byte) == NOTHING) continue;
      text[length] = (char)byte;
      choices++;
    }
    if (choices != 1 || budget_failed(&matcher->budget)) break;
    state = step(matcher, state, (uint8_t)text[length]);
  }
  return length;
}

static void walk(Matcher *matcher, uint32_t *mask, const Trie *trie, Expression state) {
  Expression states[MAX_TOKEN_BYTES + 1];  // by depth, along the path to the node
  states[0] = state;
  for (int at = 0; at < trie->count;) {
    const TrieNode node = trie->nodes[at];
    const Expression next = step(matcher, states[node.depth], node.byte);
    states[node.depth + 1] = next;
    at = next == NOTHING ? node.after : at + 1;
    if (next != NOTHING && node.token >= 0) mask[node.token / 32] |= 1U << node.token % 32;
  }
}

static void allow_plain_tokens(uint32_t *mask, const TokenTries *tries, int characters) {
  const size_t words = ceil_div(tries->token_count, 32);
  memcpy(mask, tries->plain_mask, words * sizeof *mask);
  for (size_t word = 0; characters < tries->longest_plain && word < words; word++) {
    uint32_t fitting = 0;
    for (int bit = 0; bit < 32; bit++)
      fitting |= (uint32_t)(tries->plain_lengths[word * 32 + bit] <= characters) << bit;
    mask[word] = fitting;
  }
}

const uint32_t *matcher_mask(Matcher *matcher, Expression state, Error *error) {
  begin_call(matcher);
  const bool is_known = *place_in(matcher, &matcher->masks, state);
  uint32_t *mask = array_of(matcher, &matcher->masks, state);
  if (mask && !is_known) {
    const int characters = expression_free_characters(&matcher->expressions, state);
    if (characters >= 0) allow_plain_tokens(mask, matcher->tries, characters);
    if (characters < 0) walk(matcher, mask, &matcher->tries->plain, state);
    walk(matcher, mask, &matcher->tries->others, state);
  }
  if (end_call(matcher, error)) return mask;
  *place_in(matcher, &matcher->masks, state) = 0;
  return NULL;
}
