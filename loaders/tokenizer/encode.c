// The pipeline: added tokens, normalization, normalized added tokens, words, merges, and the template.
#include <stdlib.h>

#include "engine/base/utf8.h"
#include "loaders/tokenizer/parts.h"

// One call's state. Nothing in it is allocated until it is needed, so short texts cost little.
typedef struct {
  const Tokenizer *tokenizer;
  Encoding *out;
  const char *quoted;  // of the whole text, or NULL
  bool wants_spans, skips_special;
  Normalized normalized;
  TextBuffer normalized_quoted;
  SplitScratch scratch;
  Word word;
} Encoder;

static inline bool emit(Encoder *encoder, int32_t id, TokenSpan span, Error *error) {
  Encoding *out = encoder->out;
  const size_t needed = out->count + 1;
  if (needed > out->ids_capacity &&
      !grow_array(&out->ids, &out->ids_capacity, 2 * needed, sizeof id, error)) {
    return false;
  }
  out->ids[out->count] = id;
  if (encoder->wants_spans) {
    if (!grow_array(&out->spans, &out->spans_capacity, needed, sizeof span, error)) return false;
    out->spans[out->count] = span;
  }
  out->count = needed;
  return true;
}

static bool encode_word(void *context, Text text, size_t start, bool has_added_space, Error *error) {
  Encoder *encoder = context;
  if (!bpe_encode(&encoder->tokenizer->bpe, text, &encoder->word, error)) return false;
  for (size_t i = 0; i < encoder->word.count; i++) {
    const Symbol *symbol = &encoder->word.symbols[i];
    const TokenSpan span = {start + (size_t)max_int(symbol->start - has_added_space, 0),
                            start + (size_t)(symbol->end - has_added_space)};
    if (!emit(encoder, symbol->id, span, error)) return false;
  }
  return true;
}

// Spans count as if `text` lay at `start` in the whole text.
static bool encode_normalized(Encoder *encoder, Text text, size_t start, const char *quoted, Error *error) {
  const Tokenizer *tokenizer = encoder->tokenizer;
  AddedSearch search = {.set = &tokenizer->added.normalized,
                        .text = text,
                        .quoted = quoted,
                        .skips_special = encoder->skips_special,
                        .has_marks = tokenizer->normalizer.merges_marks};
  for (;;) {
    const Section section = added_next(&search);
    const Text plain = text_slice(text, section.before.start, section.before.end);
    if (!split_words(&tokenizer->splitter, &encoder->scratch, plain, start + section.before.start,
                     encode_word, encoder, error)) {
      return false;
    }
    if (!section.token) return true;
    const TokenSpan span = {start + section.span.start, start + section.span.end};
    if (!emit(encoder, section.token->id, span, error)) return false;
  }
}

// Carries `quoted` over to the normalized text. An edit is quoted if any of its original was.
static bool normalize_quoted(Encoder *encoder, const char **quoted, size_t length, Error *error) {
  TextBuffer *out = &encoder->normalized_quoted;
  out->length = 0;
  size_t copied = 0;
  for (size_t i = 0; i < encoder->normalized.edit_count; i++) {
    const Edit *edit = &encoder->normalized.edits[i];
    buffer_add(out, *quoted + copied, edit->original.start - copied);
    char any = 0;
    for (copied = edit->original.start; copied < edit->original.end; copied++)
      any = (char)(any || (*quoted)[copied]);
    for (size_t at = edit->normalized.start; at < edit->normalized.end; at++) buffer_add(out, &any, 1);
  }
  buffer_add(out, *quoted + copied, length - copied);
  *quoted = out->bytes;
  return buffer_check(out, error);
}

static bool encode_plain(Encoder *encoder, Text whole, TokenSpan part, Error *error) {
  Encoding *out = encoder->out;
  const size_t first = out->count;
  Text text = text_slice(whole, part.start, part.end);
  if (!normalize(&encoder->normalized, encoder->tokenizer->normalizer, &text, error)) return false;
  const char *quoted = encoder->quoted ? encoder->quoted + part.start : NULL;
  if (quoted && encoder->normalized.edit_count &&
      !normalize_quoted(encoder, &quoted, part.end - part.start, error))
    return false;
  if (!encode_normalized(encoder, text, part.start, quoted, error)) return false;
  if (!encoder->wants_spans || encoder->normalized.edit_count == 0) return true;
  for (size_t i = first; i < out->count; i++) {
    TokenSpan *span = &out->spans[i];
    span->start = part.start + normalized_origin(&encoder->normalized, span->start - part.start);
    span->end = part.start + normalized_origin(&encoder->normalized, span->end - part.start);
  }
  return true;
}

static bool encode_raw(Encoder *encoder, Text text, Error *error) {
  AddedSearch search = {.set = &encoder->tokenizer->added.raw,
                        .text = text,
                        .quoted = encoder->quoted,
                        .skips_special = encoder->skips_special};
  for (;;) {
    const Section section = added_next(&search);
    if (!encode_plain(encoder, text, section.before, error)) return false;
    if (!section.token) return true;
    if (!emit(encoder, section.token->id, section.span, error)) return false;
  }
}

static bool emit_template(Encoder *encoder, const TemplateIds *ids, size_t position, Error *error) {
  for (size_t i = 0; i < ids->count; i++) {
    if (!emit(encoder, ids->ids[i], (TokenSpan){position, position}, error)) return false;
  }
  return true;
}

// White space that one added token swallowed can be encoded again after it. It counts for the first.
static void remove_overlaps(TokenSpan *spans, size_t count) {
  for (size_t i = 1; i < count; i++) {
    if (spans[i].start < spans[i - 1].end) spans[i].start = spans[i - 1].end;
    if (spans[i].end < spans[i].start) spans[i].end = spans[i].start;
  }
}

bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t length, unsigned flags,
                      Encoding *encoding, Error *error) {
  return tokenizer_encode_quoted(tokenizer, text, NULL, length, flags, encoding, error);
}

bool tokenizer_encode_quoted(const Tokenizer *tokenizer, const char *text, const char *quoted, size_t length,
                             unsigned flags, Encoding *encoding, Error *error) {
  Encoder encoder = {.tokenizer = tokenizer,
                     .out = encoding,
                     .quoted = quoted,
                     .wants_spans = flags & ENCODE_SPANS,
                     .skips_special = flags & ENCODE_SPECIAL_AS_TEXT};
  const bool adds_special = flags & ENCODE_ADD_SPECIAL;
  encoding->count = 0;
  const bool encoded = utf8_check(text, length, error) &&
                       (!adds_special || emit_template(&encoder, &tokenizer->prefix, 0, error)) &&
                       (length == 0 || encode_raw(&encoder, (Text){text, length}, error)) &&
                       (!adds_special || emit_template(&encoder, &tokenizer->suffix, length, error));
  if (!encoded) encoding->count = 0;
  if (encoder.wants_spans) remove_overlaps(encoding->spans, encoding->count);
  encoding->dropped_bytes = encoder.word.dropped_bytes;
  normalized_free(&encoder.normalized);
  free(encoder.normalized_quoted.bytes);
  split_scratch_free(&encoder.scratch);
  word_free(&encoder.word);
  return encoded;
}

void encoding_free(Encoding *encoding) {
  free(encoding->ids);
  free(encoding->spans);
  *encoding = (Encoding){0};
}
