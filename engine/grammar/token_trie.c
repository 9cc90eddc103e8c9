#include "engine/grammar/token_trie.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "engine/base/utf8.h"
#include "loaders/chat/markers.h"
#include "loaders/tokenizer/text.h"

typedef struct {
  const char *bytes;
  int length;
  int32_t id;
} Spelled;

static int by_bytes(const void *first, const void *second) {
  const Spelled *a = first, *b = second;
  const int order = memcmp(a->bytes, b->bytes, min_int(a->length, b->length));
  return order ? order : a->length - b->length;
}

static int plain_length(const char *bytes, size_t length) {
  if (utf8_valid_length(bytes, length) < length) return NOT_PLAIN;
  int characters = 0;
  for (size_t i = 0; i < length; i++) {
    if ((uint8_t)bytes[i] < ' ' || bytes[i] == '"' || bytes[i] == '\\') return NOT_PLAIN;
    characters += !utf8_is_continuation(bytes[i]);
  }
  return min_int(characters, NOT_PLAIN);
}

static bool build_trie(Trie *trie, Spelled *tokens, int count, Error *error) {
  qsort(tokens, count, sizeof *tokens, by_bytes);
  int path[MAX_TOKEN_BYTES], depth = 0;  // the nodes of the last token
  size_t capacity = 0;
  for (const Spelled *token = tokens; token < tokens + count; token++) {
    int shared = 0;
    while (shared < min_int(depth, token->length - 1) && token[-1].bytes[shared] == token->bytes[shared])
      shared++;
    while (depth > shared) trie->nodes[path[--depth]].after = trie->count;
    if (!grow_array((void *)&trie->nodes, &capacity, (size_t)trie->count + token->length, sizeof(TrieNode),
                    error))
      return false;
    for (; depth < token->length; depth++) {
      path[depth] = trie->count;
      trie->nodes[trie->count++] = (TrieNode){.token = depth == token->length - 1 ? token->id : -1,
                                              .depth = (uint16_t)depth,
                                              .byte = (uint8_t)token->bytes[depth]};
    }
  }
  while (depth > 0) trie->nodes[path[--depth]].after = trie->count;
  return true;
}

bool token_is_text(const Tokenizer *tokenizer, int32_t id) {
  if (!tokenizer_is_special(tokenizer, id)) return true;
  const char *const markers[] = {REASONING_OPENS, REASONING_CLOSES, CALL_SYNTAX[CALLS_TAGGED].marker,
                                 "</tool_call>", CALL_SYNTAX[CALLS_LISTED].marker};
  Text token;
  token.bytes = tokenizer_token(tokenizer, id, &token.length);
  for (size_t i = 0; i < COUNT_OF(markers); i++) {
    if (text_equal(token, text_of(markers[i]))) return true;
  }
  return false;
}

// `tokens` [token_count] takes the plain ones from its start, and the others from its end.
static bool sort_tokens(TokenTries *tries, Spelled *tokens, const Tokenizer *tokenizer, Error *error) {
  int plain = 0, first_other = tries->token_count;
  memset(tries->plain_lengths, NOT_PLAIN, round_up(tries->token_count, 32));
  for (int32_t id = 0; id < tries->token_count; id++) {
    size_t length = 0;
    const char *bytes = tokenizer_token(tokenizer, id, &length);
    if (!bytes || length == 0 || length > MAX_TOKEN_BYTES || !token_is_text(tokenizer, id)) continue;
    const int characters = plain_length(bytes, length);
    tokens[characters == NOT_PLAIN ? --first_other : plain++] = (Spelled){bytes, (int)length, id};
    if (characters == NOT_PLAIN) continue;
    tries->plain_lengths[id] = (uint8_t)characters;
    tries->plain_mask[id / 32] |= 1U << id % 32;
    tries->longest_plain = max_int(tries->longest_plain, characters);
  }
  return build_trie(&tries->plain, tokens, plain, error) &&
         build_trie(&tries->others, tokens + first_other, tries->token_count - first_other, error);
}

TokenTries *token_tries_create(const Tokenizer *tokenizer, int token_count, Error *error) {
  TokenTries *tries = allocate(1, sizeof *tries, error);
  if (!tries) return NULL;
  tries->token_count = token_count;
  tries->plain_lengths = allocate(ceil_div(token_count, 32), 32, error);
  tries->plain_mask = allocate(ceil_div(token_count, 32), sizeof(uint32_t), error);
  Spelled *tokens = allocate(token_count, sizeof *tokens, error);
  const bool built =
      tries->plain_lengths && tries->plain_mask && tokens && sort_tokens(tries, tokens, tokenizer, error);
  free(tokens);
  if (!built) token_tries_free(tries);
  return built ? tries : NULL;
}

void token_tries_free(TokenTries *tries) {
  if (!tries) return;
  free(tries->plain.nodes);
  free(tries->others.nodes);
  free(tries->plain_lengths);
  free(tries->plain_mask);
  free(tries);
}

int32_t token_tries_longest(const TokenTries *tries, const char *text, size_t length) {
  const Trie both[] = {tries->plain, tries->others};
  TrieNode best = {.token = -1};
  for (const Trie *trie = both; trie < both + 2; trie++) {
    for (int at = 0; at < trie->count;) {
      const TrieNode node = trie->nodes[at];
      const bool fits = node.depth < length && node.byte == (uint8_t)text[node.depth];
      if (fits && node.token >= 0 && (best.token < 0 || node.depth > best.depth)) best = node;
      at = fits ? at + 1 : node.after;
    }
  }
  return best.token;
}
