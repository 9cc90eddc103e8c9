#include "loaders/tokenizer/vocabulary.h"

#include <stdlib.h>

#include "engine/base/utf8.h"

// A key's top byte has the kind and the length. Below it stand the bytes themselves where they fit, so that
// finding a short token touches one cache line, and otherwise their hash.
enum { INLINE_BYTES = 7 };

static uint64_t mix(uint64_t value) {
  value *= 0x9E3779B97F4A7C15U;
  return value ^ value >> 32;
}

static size_t home_slot(uint64_t key, size_t mask) { return (size_t)mix(key ^ key >> 29) & mask; }

static uint64_t load(const char *bytes, size_t count) {
  uint64_t value = 0;
  memcpy(&value, bytes, count);
  return value;
}

static uint64_t key_of(Text text, TokenKind kind) {
  const char *bytes = text.bytes;
  const size_t length = text.length;
  uint64_t body = 0;
  if (length > INLINE_BYTES) {
    for (size_t at = 0; at + 8 < length; at += 8) body = mix(body + load(bytes + at, 8));
    body = mix(mix(body + length) + load(bytes + length - 8, 8)) >> 8;
  } else if (length >= 4) {
    body = load(bytes, 4) | load(bytes + length - 4, 4) << 8 * (length - 4);
  } else if (length > 0) {
    body = load(bytes, 1) | load(bytes + length / 2, 1) << 8 | load(bytes + length - 1, 1) << 16;
  }
  return (uint64_t)kind << 60 | (uint64_t)(length > INLINE_BYTES ? INLINE_BYTES + 1 : length) << 56 | body;
}

TokenSlot *vocabulary_find(const Vocabulary *vocabulary, Text bytes, TokenKind kind) {
  const uint64_t key = key_of(bytes, kind);
  for (size_t i = home_slot(key, vocabulary->slot_mask);; i = (i + 1) & vocabulary->slot_mask) {
    TokenSlot *slot = &vocabulary->slots[i];
    if (slot->key == key &&
        (bytes.length <= INLINE_BYTES || text_equal(bytes, vocabulary_bytes(vocabulary, slot->id)))) {
      return slot;
    }
    if (slot->key == 0) return NULL;
  }
}

// Visible Latin-1 characters spell themselves, and U+0100 onwards the other 68 bytes, in order.
static int spelled_byte(uint32_t point) {
  if (point < 0x100)
    return (point > ' ' && point < 0x7F) || (point > 0xA0 && point != 0xAD) ? (int)point : -1;
  if (point <= 0x120) return (int)point - 0x100;
  if (point <= 0x142) return (int)point - 0x121 + 0x7F;
  return point == 0x143 ? 0xAD : -1;
}

Text vocabulary_unmark(char *room, Text text) {
  size_t length = 0;
  for (size_t at = 0; at < text.length; length++) {
    const bool is_mark = has_space_mark(text, at);
    room[length] = (char)(is_mark ? ' ' : text.bytes[at]);
    at += is_mark ? SPACE_MARK_BYTES : 1;
  }
  return (Text){room, length};
}

// The byte that a spelling such as "<0x0A>" stands for, or -1.
static int fallback_byte(Text spelling) {
  if (spelling.length != strlen("<0x0A>") || !text_starts_with(spelling, "<0x") || spelling.bytes[5] != '>')
    return -1;
  const char digits[] = {spelling.bytes[3], spelling.bytes[4], '\0'};
  return strspn(digits, "0123456789ABCDEF") == 2 ? (int)strtol(digits, NULL, 16) : -1;
}

static TokenKind unspell_piece(Text *token, char *room, Text spelling) {
  if (memchr(spelling.bytes, ' ', spelling.length)) return TOKEN_TEXT;
  const int byte = fallback_byte(spelling);
  if (byte >= 0) *room = (char)byte;
  *token = byte >= 0 ? (Text){room, 1} : vocabulary_unmark(room, spelling);
  return byte >= 0 ? TOKEN_FALLBACK : TOKEN_BYTES;
}

TokenKind vocabulary_unspell(const Vocabulary *vocabulary, Text *token, char *room, Text spelling) {
  *token = spelling;
  if (vocabulary->has_pieces) return unspell_piece(token, room, spelling);
  size_t length = 0;
  for (size_t at = 0; at < spelling.length;) {
    uint32_t point = 0;
    at += utf8_decode(spelling.bytes + at, &point);
    const int byte = spelled_byte(point);
    if (byte < 0) return TOKEN_TEXT;
    room[length++] = (char)byte;
  }
  *token = (Text){room, length};
  return TOKEN_BYTES;
}

int32_t vocabulary_find_spelled(const Vocabulary *vocabulary, Text spelling, char *room) {
  Text token;
  const TokenKind kind = vocabulary_unspell(vocabulary, &token, room, spelling);
  const TokenSlot *slot = vocabulary_find(vocabulary, token, kind);
  return slot ? slot->id : -1;
}

// Tables are at most half full.
static size_t mask_for(size_t count) {
  size_t slots = 2;
  while (slots < 2 * count) slots *= 2;
  return slots - 1;
}

static void insert(Vocabulary *vocabulary, int32_t id) {
  const uint64_t key = key_of(vocabulary_bytes(vocabulary, id), vocabulary->tokens[id].kind);
  size_t i = home_slot(key, vocabulary->slot_mask);
  while (vocabulary->slots[i].key) i = (i + 1) & vocabulary->slot_mask;
  vocabulary->slots[i].key = key;
  vocabulary->slots[i].id = id;
}

// Cleared by writing: a fresh page that is first read and then written faults twice.
static void *allocate_table(size_t mask, size_t slot_bytes, Error *error) {
  void *table = allocate_aligned(mask + 1, slot_bytes, error);
  return table ? memset(table, 0, (mask + 1) * slot_bytes) : NULL;
}

bool vocabulary_reserve(Vocabulary *vocabulary, size_t count, Error *error) {
  if (vocabulary->slots && 2 * count <= vocabulary->slot_mask + 1) return true;
  TokenSlot *slots = allocate_table(mask_for(count), sizeof *slots, error);
  if (!slots) return false;
  free(vocabulary->slots);
  vocabulary->slots = slots;
  vocabulary->slot_mask = mask_for(count);
  for (int32_t id = 0; (size_t)id < vocabulary->id_count; id++) {
    if (vocabulary_has(vocabulary, id)) insert(vocabulary, id);
  }
  return true;
}

bool vocabulary_add(Vocabulary *vocabulary, Text bytes, TokenKind kind, int32_t id, Error *error) {
  const size_t start = vocabulary->bytes.length, needed = (size_t)id + 1;
  buffer_append(&vocabulary->bytes, bytes);
  if (!vocabulary_reserve(vocabulary, vocabulary->token_count + 1, error) ||
      !grow_array(&vocabulary->tokens, &vocabulary->token_capacity, needed, sizeof(Token), error) ||
      !buffer_check(&vocabulary->bytes, error)) {
    return false;
  }
  while (vocabulary->id_count < needed) vocabulary->tokens[vocabulary->id_count++] = (Token){0};
  vocabulary->tokens[id] = (Token){.start = (uint32_t)start, .length = (uint32_t)bytes.length, .kind = kind};
  vocabulary->token_count++;
  insert(vocabulary, id);
  return true;
}

bool vocabulary_add_merge(Vocabulary *vocabulary, Merge merge, Error *error) {
  const size_t needed = vocabulary->merge_count + 1;
  if (needed >= NO_RANK) return FAIL(error, ERROR_FILE, "more merges than the limit of %d", NO_RANK - 1);
  if (!grow_array(&vocabulary->merges, &vocabulary->merge_capacity, needed, sizeof merge, error))
    return false;
  vocabulary->merges[vocabulary->merge_count++] = merge;
  vocabulary->tokens[merge.result].is_merged = true;
  return true;
}

static uint64_t pair_of(int32_t left, int32_t right) { return (uint64_t)left << ID_BITS | (uint64_t)right; }

// The pair's slot, or the free one where it belongs.
static uint64_t *pair_slot(const Vocabulary *vocabulary, uint64_t pair) {
  size_t i = (size_t)mix(pair) & vocabulary->pair_mask;
  while (vocabulary->pairs[i] && vocabulary->pairs[i] >> RANK_BITS != pair)
    i = (i + 1) & vocabulary->pair_mask;
  return &vocabulary->pairs[i];
}

bool vocabulary_index_merges(Vocabulary *vocabulary, Error *error) {
  vocabulary->pair_mask = mask_for(vocabulary->merge_count);
  vocabulary->pairs = allocate_table(vocabulary->pair_mask, sizeof *vocabulary->pairs, error);
  if (!vocabulary->pairs) return false;
  // A pair that is listed twice takes the later rank, as in `tokenizers`.
  for (size_t rank = 0; rank < vocabulary->merge_count; rank++) {
    const uint64_t pair = pair_of(vocabulary->merges[rank].left, vocabulary->merges[rank].right);
    *pair_slot(vocabulary, pair) = pair << RANK_BITS | (rank + 1);
  }
  return true;
}

uint32_t vocabulary_rank(const Vocabulary *vocabulary, int32_t left, int32_t right) {
  return (uint32_t)(*pair_slot(vocabulary, pair_of(left, right)) - 1) & NO_RANK;
}

void vocabulary_free(Vocabulary *vocabulary) {
  free(vocabulary->bytes.bytes);
  free(vocabulary->tokens);
  free(vocabulary->slots);
  free(vocabulary->merges);
  free(vocabulary->pairs);
}
