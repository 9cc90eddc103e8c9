#include "loaders/tokenizer/split.h"

#include <stdlib.h>

#include "engine/base/utf8.h"
#include "loaders/tokenizer/unicode.h"

// A step's place in the piece that it is cutting.
typedef struct {
  Text text;
  size_t start;  // of the piece, in the whole text
  size_t at;
  TokenSpan match;  // a pattern's latest
  bool has_added_space;
} Cursor;

static bool is_ascii_letter(char c) { return (uint8_t)((c | 0x20) - 'a') < 26; }
static bool is_ascii_digit(char c) { return (uint8_t)(c - '0') < 10; }

// Reads the character at *at and moves past it.
static inline CharacterClass take_class(Text text, size_t *at) {
  uint32_t point = 0;
  *at += utf8_decode(text.bytes + *at, &point);
  if (point >= 0x80) return unicode_class(point);
  if (is_ascii_letter((char)point)) return CLASS_LETTER;
  if (point == ' ' || (point >= '\t' && point <= '\r')) return CLASS_SPACE;
  return is_ascii_digit((char)point) ? CLASS_NUMBER : CLASS_OTHER;
}

static size_t contraction_length(Text rest) {
  static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
  for (size_t i = 0; i < COUNT_OF(contractions); i++) {
    if (text_starts_with(rest, contractions[i])) return strlen(contractions[i]);
  }
  return 0;
}

// GPT-2's pattern, by hand, which is faster than PCRE2 and needs no compiling:
//   's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
static size_t gpt2_word_end(Text text, size_t start) {
  if (text.bytes[start] == '\'') {
    const size_t length = contraction_length(text_slice(text, start, text.length));
    if (length) return start + length;
  }
  size_t last = start + (text.bytes[start] == ' ' && start + 1 < text.length), end = last;
  const CharacterClass kind = take_class(text, &end);
  while (kind == CLASS_LETTER && end < text.length && is_ascii_letter(text.bytes[end])) end++;
  for (size_t next = end; end < text.length && take_class(text, &next) == kind; end = next) last = end;
  // A run of spaces leaves its last one to the word that follows.
  return kind == CLASS_SPACE && end < text.length && last > start ? last : end;
}

static bool take_digit(Text text, size_t *at) {
  uint32_t point = 0;
  *at += utf8_decode(text.bytes + *at, &point);
  return point < 0x80 ? is_ascii_digit((char)point) : unicode_is_digit(point);
}

static size_t digits_piece_end(Text text, size_t start, bool each_alone) {
  size_t end = start;
  const bool is_digit = take_digit(text, &end);
  if (is_digit && each_alone) return end;
  for (size_t next = end; end < text.length && take_digit(text, &next) == is_digit;) end = next;
  return end;
}

static bool splits_pieces(const SplitStep *step) {
  return step->kind == SPLIT_SPACES || step->kind == SPLIT_UNMERGED_SPACES;
}

static size_t spaced_word_end(const SplitStep *step, Text text, size_t start) {
  for (size_t at = start + 1; at < text.length; at++) {
    const bool is_space = text.bytes[at] == ' ' || has_space_mark(text, at);
    if (is_space && !step->keeps_space_after[(uint8_t)text.bytes[at - 1]]) return at;
  }
  return text.length;
}

// Moves the cursor past one piece.
static bool advance(const SplitStep *step, PatternSearch *search, Cursor *cursor, bool *is_dropped,
                    Error *error) {
  const size_t at = cursor->at;
  if (step->kind == SPLIT_GPT2) {
    cursor->at = gpt2_word_end(cursor->text, at);
  } else if (step->kind == SPLIT_PATTERN) {
    if (cursor->match.end <= at && !pattern_find(step->pattern, search, at, &cursor->match, error))
      return false;
    const bool is_gap = at < cursor->match.start;
    cursor->at = is_gap ? cursor->match.start : cursor->match.end;
    *is_dropped = is_gap ? step->drops_gaps : step->drops_matches;
  } else if (step->kind == SPLIT_NONE) {
    cursor->at = cursor->text.length;
  } else if (splits_pieces(step)) {
    cursor->at = spaced_word_end(step, cursor->text, at);
  } else {
    cursor->at = digits_piece_end(cursor->text, at, step->kind == SPLIT_EACH_DIGIT);
  }
  return true;
}

static bool begin(const SplitStep *step, PatternSearch *search, TextBuffer *spaced, Cursor *cursor,
                  Error *error) {
  if (step->kind == SPLIT_PATTERN) return pattern_start(step->pattern, search, cursor->text, error);
  if (!step->adds_prefix_space || cursor->text.bytes[0] == ' ') return true;
  if ((step->prefixes_first_only && cursor->start > 0) ||
      (splits_pieces(step) && has_space_mark(cursor->text, 0)))
    return true;
  spaced->length = 0;
  buffer_put(spaced, " ");
  buffer_append(spaced, cursor->text);
  cursor->text = buffer_text(spaced);
  cursor->has_added_space = true;
  return buffer_check(spaced, error);
}

bool split_words(const Splitter *splitter, SplitScratch *scratch, Text text, size_t start, WordSink *sink,
                 void *context, Error *error) {
  Cursor cursors[MAX_SPLIT_STEPS];
  cursors[0] = (Cursor){.text = text, .start = start};
  for (int depth = 0; depth >= 0;) {
    const SplitStep *step = &splitter->steps[depth];
    PatternSearch *search = &scratch->searches[depth];
    Cursor *cursor = &cursors[depth];
    const size_t at = cursor->at;
    if (at == cursor->text.length) {
      depth--;
      continue;
    }
    bool is_dropped = false;
    if (at == 0 && !begin(step, search, &scratch->spaced, cursor, error)) return false;
    if (!advance(step, search, cursor, &is_dropped, error)) return false;
    if (is_dropped) continue;
    const Text piece = text_slice(cursor->text, at, cursor->at);
    const size_t piece_start = cursor->start + at - (cursor->has_added_space && at > 0);
    if (depth + 1 < splitter->count) {
      cursors[++depth] = (Cursor){.text = piece, .start = piece_start};
    } else if (!sink(context, piece, piece_start, cursor->has_added_space && at == 0, error)) {
      return false;
    }
  }
  return true;
}

bool splitter_ends_in_bytes(const Splitter *splitter) {
  if (splitter->count == 0) return false;
  const SplitKind kind = splitter->steps[splitter->count - 1].kind;
  return kind == SPLIT_GPT2 || kind == SPLIT_NONE;
}

bool splitter_ends_in_pieces(const Splitter *splitter) {
  return splitter->count > 0 && splits_pieces(&splitter->steps[splitter->count - 1]);
}

void splitter_free(Splitter *splitter) {
  for (int i = 0; i < splitter->count; i++) pattern_free(splitter->steps[i].pattern);
}

void split_scratch_free(SplitScratch *scratch) {
  for (int i = 0; i < MAX_SPLIT_STEPS; i++) {
    if (scratch->searches[i].match_data) pattern_search_free(&scratch->searches[i]);
  }
  free(scratch->spaced.bytes);
}
