#include "loaders/tokenizer/added.h"

#include <stdlib.h>

#include "engine/base/utf8.h"
#include "loaders/tokenizer/unicode.h"

int32_t added_find_id(const Vocabulary *vocabulary, Text content) {
  char room[MAX_ADDED_BYTES];
  if (content.length == 0 || content.length > sizeof room) return -1;
  const TokenSlot *slot = vocabulary_find(vocabulary, content, TOKEN_TEXT);
  return slot ? slot->id : vocabulary_find_spelled(vocabulary, content, room);
}

static bool assign_id(Vocabulary *vocabulary, AddedToken *token, Error *error) {
  token->id = added_find_id(vocabulary, token->content);
  if (token->id >= 0) return true;
  token->id = (int32_t)vocabulary->token_count;
  if (token->id > MAX_TOKEN_ID)
    return FAIL(error, ERROR_FILE, "its id is above the limit of %d", MAX_TOKEN_ID);
  if (vocabulary_has(vocabulary, token->id)) {
    return FAIL(error, ERROR_FILE, "it would get id %d, which is taken: the vocabulary's ids have gaps",
                token->id);
  }
  return vocabulary_add(vocabulary, token->content, TOKEN_TEXT, token->id, error);
}

static bool copy_content(AddedToken *token, Normalizer normalizer, bool has_pieces, Error *error) {
  Normalized normalized = {0};
  TextBuffer copy = {0};
  Text content = token->content;
  const bool is_ready = !token->is_normalized || normalize(&normalized, normalizer, &content, error);
  char *room = is_ready ? buffer_reserve(&copy, 2 * content.length) : NULL;
  if (room) {
    token->content = (Text){memcpy(room, content.bytes, content.length), content.length};
    token->decoded = has_pieces ? vocabulary_unmark(room + content.length, content) : token->content;
  }
  normalized_free(&normalized);
  return is_ready && buffer_check(&copy, error);
}

bool added_define(AddedTokens *added, Vocabulary *vocabulary, AddedToken *token, Normalizer normalizer,
                  Error *error) {
  token->id = -1;
  if (token->content.length == 0) return true;
  if (token->content.length > MAX_ADDED_BYTES) {
    return FAIL(error, ERROR_FILE, "it is longer than the limit of %d bytes", MAX_ADDED_BYTES);
  }
  if (!assign_id(vocabulary, token, error)) return false;
  AddedToken copy = *token;
  if (!grow_array(&added->tokens, &added->capacity, added->count + 1, sizeof copy, error) ||
      !copy_content(&copy, normalizer, vocabulary->has_pieces, error)) {
    return false;
  }
  Token *entry = &vocabulary->tokens[token->id];
  if (entry->added) {
    copy.is_special |= added->tokens[entry->added - 1].is_special;
    free((void *)added->tokens[entry->added - 1].content.bytes);
  } else {
    entry->added = (uint32_t)++added->count;
  }
  added->tokens[entry->added - 1] = copy;
  return true;
}

static int compare_contents(const void *first, const void *second) {
  const AddedToken *a = first, *b = second;
  const int lengths[] = {(int)a->content.length, (int)b->content.length};
  const int order = memcmp(a->content.bytes, b->content.bytes, (size_t)min_int(lengths[0], lengths[1]));
  return order ? order : lengths[0] != lengths[1] ? lengths[0] - lengths[1] : a->id - b->id;
}

static bool fill_set(AddedSet *set, const AddedTokens *added, bool is_normalized, Error *error) {
  set->tokens = allocate(added->count, sizeof *set->tokens, error);
  if (!set->tokens) return false;
  for (size_t i = 0; i < added->count; i++) {
    if (added->tokens[i].is_normalized != is_normalized) continue;
    set->tokens[set->count++] = added->tokens[i];
    set->is_first_byte[(uint8_t)added->tokens[i].content.bytes[0]] = true;
  }
  qsort(set->tokens, set->count, sizeof *set->tokens, compare_contents);
  return true;
}

bool added_prepare(AddedTokens *added, Error *error) {
  return fill_set(&added->raw, added, false, error) && fill_set(&added->normalized, added, true, error);
}

void added_free(AddedTokens *added) {
  for (size_t i = 0; i < added->count; i++) free((void *)added->tokens[i].content.bytes);
  free(added->tokens);
  free(added->raw.tokens);
  free(added->normalized.tokens);
}

// The first of tokens [low, high), which agree before `depth`, whose byte there is at least `byte`.
static size_t first_at_least(const AddedToken *tokens, size_t low, size_t high, size_t depth, int byte) {
  while (low < high) {
    const size_t middle = (low + high) / 2;
    const Text content = tokens[middle].content;
    if (content.length <= depth || (uint8_t)content.bytes[depth] < byte) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

static size_t next_candidate(const AddedSet *set, Text text, size_t at) {
  while (at < text.length && !set->is_first_byte[(uint8_t)text.bytes[at]]) at++;
  return at;
}

static const AddedToken *longest_match(const AddedSearch *search, size_t at) {
  const AddedSet *set = search->set;
  const Text rest = text_slice(search->text, at, search->text.length);
  bool is_quoted = false;
  const AddedToken *longest = NULL;
  size_t low = 0, high = set->count;
  for (size_t depth = 0; depth < rest.length && low < high; depth++) {
    const int byte = (uint8_t)rest.bytes[depth];
    low = first_at_least(set->tokens, low, high, depth, byte);
    high = first_at_least(set->tokens, low, high, depth, byte + 1);
    is_quoted |= search->quoted && search->quoted[at + depth];
    if (low == high || set->tokens[low].content.length != depth + 1) continue;
    if (!is_quoted || !set->tokens[low].is_special) longest = &set->tokens[low];
  }
  return longest;
}

// The length of the character that starts, or ends, at a position, if it passes the test; otherwise 0.
static size_t passing_after(Text text, size_t at, bool (*test)(uint32_t)) {
  uint32_t point = 0;
  const size_t length = at < text.length ? utf8_decode(text.bytes + at, &point) : 0;
  return test(point) ? length : 0;
}

static size_t passing_before(Text text, size_t at, bool (*test)(uint32_t)) {
  if (at == 0) return 0;
  for (at--; utf8_is_continuation(text.bytes[at]);) at--;
  return passing_after(text, at, test);
}

static bool is_allowed(const AddedSearch *search, const AddedToken *token, TokenSpan span) {
  if (token->is_special && search->skips_special) return false;
  return !token->is_single_word || (!passing_before(search->text, span.start, unicode_is_word) &&
                                    !passing_after(search->text, span.end, unicode_is_word));
}

static bool is_other_space(uint32_t point) { return point != ' ' && unicode_is_space(point); }

static TokenSpan strip(AddedSearch *search, const AddedToken *token, TokenSpan span) {
  bool (*const is_space)(uint32_t) = search->has_marks ? is_other_space : unicode_is_space;
  if (token->strips_left) {
    for (size_t length = 1; length && span.start > search->consumed; span.start -= length) {
      length = passing_before(search->text, span.start, is_space);
    }
    if (span.start < search->consumed) span.start = search->consumed;
  }
  if (token->strips_right) {
    // The run's end is remembered, or tokens that are white space themselves would take quadratic time.
    if (span.end < search->spaces_end) span.end = search->spaces_end;
    for (size_t length = 1; length; span.end += length) {
      length = passing_after(search->text, span.end, is_space);
    }
    search->spaces_end = span.end;
  }
  return span;
}

// As in `tokenizers`, the search goes on from the end of a match's content, even if the match was not allowed
// or swallowed more.
Section added_next(AddedSearch *search) {
  const Text text = search->text;
  const size_t consumed = search->consumed;
  const AddedSet *set = search->set;
  for (size_t at = search->searched; set->count && (at = next_candidate(set, text, at)) < text.length;) {
    const AddedToken *token = longest_match(search, at);
    if (!token) {
      at++;
      continue;
    }
    TokenSpan span = {at, at + token->content.length};
    at = span.end;
    if (!is_allowed(search, token, span)) continue;
    span = strip(search, token, span);
    if (span.start >= span.end) continue;
    search->searched = at;
    search->consumed = span.end;
    return (Section){{consumed, span.start > consumed ? span.start : consumed}, span, token};
  }
  return (Section){.before = {consumed, text.length}};
}
