// Symbols form a linked list. A tournament tree over them holds the next merge at its root: leaf i is the
// rank of symbol i with its successor, then i, so that the least value is the one to take.
#include "loaders/tokenizer/bpe.h"

#include <stdlib.h>

#include "engine/base/utf8.h"

bool bpe_prepare(Bpe *bpe, Error *error) {
  for (size_t i = 0; i < COUNT_OF(bpe->byte_ids); i++) {
    const char byte = (char)i;
    const TokenSlot *slot = vocabulary_find(&bpe->vocabulary, (Text){&byte, 1}, TOKEN_BYTES);
    if (!slot && bpe->falls_back) slot = vocabulary_find(&bpe->vocabulary, (Text){&byte, 1}, TOKEN_FALLBACK);
    bpe->byte_ids[i] = slot ? slot->id : -1;
  }
  return vocabulary_index_merges(&bpe->vocabulary, error);
}

// The token that merging starts from at *at, or -1, and moves past it: a byte's, or with pieces a
// character's.
static int32_t take_symbol(const Bpe *bpe, Text text, int32_t *at) {
  const int32_t start = (*at)++;
  const uint8_t byte = (uint8_t)text.bytes[start];
  if (byte < 0x80 || !bpe->vocabulary.has_pieces || utf8_is_continuation((char)byte))
    return bpe->byte_ids[byte];
  const Text character = {text.bytes + start, utf8_decode(text.bytes + start, &(uint32_t){0})};
  const TokenSlot *slot =
      vocabulary_find(&bpe->vocabulary, has_space_mark(character, 0) ? text_of(" ") : character, TOKEN_BYTES);
  if (slot || !bpe->falls_back) *at = start + (int32_t)character.length;
  return slot ? slot->id : bpe->byte_ids[byte];
}

static void spell_out(const Bpe *bpe, Text text, Word *word) {
  int32_t count = 0;
  bool after_unknown = false;
  for (int32_t start = 0, end = 0; start < (int32_t)text.length; start = end) {
    const int32_t id = take_symbol(bpe, text, &end);
    if (id < 0 && bpe->unknown < 0) {
      word->dropped_bytes += (size_t)(end - start);
    } else if (id < 0 && after_unknown && bpe->fuse_unknown) {
      word->symbols[count - 1].end = end;
    } else {
      word->symbols[count] = (Symbol){id < 0 ? bpe->unknown : id, start, end, count - 1, count + 1};
      count++;
    }
    after_unknown = id < 0;
  }
  word->count = (size_t)count;
}

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

static uint64_t leaf_of(const Vocabulary *vocabulary, const Word *word, int32_t index) {
  const Symbol *symbol = &word->symbols[index];
  if ((size_t)symbol->next == word->count) return UINT64_MAX;
  const uint32_t rank = vocabulary_rank(vocabulary, symbol->id, word->symbols[symbol->next].id);
  return (uint64_t)rank << 32 | (uint32_t)index;
}

static void set_leaf(Word *word, int32_t index, uint64_t value) {
  size_t node = word->count + (size_t)index;
  for (; node > 1; node /= 2) {
    word->tree[node] = value;
    value = least(value, word->tree[node ^ 1]);
  }
  word->tree[node] = value;
}

static void merge_all(const Vocabulary *vocabulary, Word *word) {
  const size_t count = word->count;
  Symbol *symbols = word->symbols;
  uint64_t *tree = word->tree;
  for (size_t i = 0; i < count; i++) tree[count + i] = leaf_of(vocabulary, word, (int32_t)i);
  for (size_t node = count - 1; node > 0; node--) tree[node] = least(tree[2 * node], tree[2 * node + 1]);
  while (tree[1] >> 32 < NO_RANK) {
    const int32_t index = (int32_t)(tree[1] & INT32_MAX);
    Symbol *left = &symbols[index];
    const int32_t absorbed = left->next;
    left->id = vocabulary->merges[tree[1] >> 32].result;
    left->end = symbols[absorbed].end;
    left->next = symbols[absorbed].next;
    if ((size_t)left->next < count) symbols[left->next].previous = index;
    set_leaf(word, absorbed, UINT64_MAX);
    set_leaf(word, index, leaf_of(vocabulary, word, index));
    if (left->previous >= 0) set_leaf(word, left->previous, leaf_of(vocabulary, word, left->previous));
  }
  word->count = 0;
  for (size_t i = 0; i < count; i = (size_t)symbols[i].next) symbols[word->count++] = symbols[i];
}

static bool make_room(Word *word, size_t length, Error *error) {
  enum { USUAL_BYTES = 32 };  // so that a short text allocates once
  if (length > 1U << 30) return FAIL(error, ERROR_INPUT, "a word of the text is above the limit of 1 GiB");
  length = length > USUAL_BYTES ? length : USUAL_BYTES;
  return grow_array(&word->tree, &word->tree_capacity, 2 * length, sizeof *word->tree, error) &&
         grow_array(&word->symbols, &word->symbol_capacity, length, sizeof *word->symbols, error);
}

bool bpe_encode(const Bpe *bpe, Text text, Word *word, Error *error) {
  const bool fits = text.length <= word->symbol_capacity && 2 * text.length <= word->tree_capacity;
  if (!fits && !make_room(word, text.length, error)) return false;
  TokenSlot *slot = vocabulary_find(&bpe->vocabulary, text, TOKEN_BYTES);
  if (slot && (bpe->ignore_merges || atomic_load_explicit(&slot->is_whole_word, memory_order_relaxed))) {
    word->symbols[0] = (Symbol){.id = slot->id, .end = (int32_t)text.length};
    word->count = 1;
    return true;
  }
  spell_out(bpe, text, word);
  if (word->count > 1) merge_all(&bpe->vocabulary, word);
  if (slot && word->count == 1 && word->symbols[0].id == slot->id) {
    atomic_store_explicit(&slot->is_whole_word, true, memory_order_relaxed);
  }
  return true;
}

void word_free(Word *word) {
  free(word->symbols);
  free(word->tree);
}
