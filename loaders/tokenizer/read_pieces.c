#include "loaders/tokenizer/read_pieces.h"

static bool holds(const Json *json, const char *key, const char *expected) {
  const char *found = "";
  return json_get_text(&found, NULL, json, key, &(Error){0}) && strcmp(found, expected) == 0;
}

static bool expect(const Json *json, const char *key, const char *expected, Error *error) {
  return holds(json, key, expected) ||
         JSON_FAIL(error, ERROR_UNSUPPORTED, json, key, "only %s is supported",
                   *expected == ' ' ? "a space" : "SentencePiece's mark for a space, U+2581,");
}

static bool expect_replace(const Json *part, const char *from, const char *to, Error *error) {
  const Json pattern = json_field(part, "pattern");
  return expect(&pattern, "String", from, error) && expect(part, "content", to, error);
}

bool pieces_read_normalizer(Normalizer *normalizer, const Json *part, const char *type, Error *error) {
  if (strcmp(type, "Replace") == 0) {
    normalizer->merges_marks = true;
    return expect_replace(part, " ", SPACE_MARK, error);
  }
  if (normalizer->adds_space)
    return JSON_FAIL(error, ERROR_UNSUPPORTED, part, NULL, "a second Prepend is not supported");
  normalizer->adds_space = true;
  return expect(part, "prepend", SPACE_MARK, error);
}

bool pieces_read_metaspace(SplitStep *step, const Json *part, Error *error) {
  const char *scheme = "always";
  bool adds = true, splits = true;
  if (!expect(part, "replacement", SPACE_MARK, error) ||
      !json_get_text(&scheme, NULL, part, "prepend_scheme", error) ||
      !json_get_bool(&adds, part, "add_prefix_space", error) ||
      !json_get_bool(&splits, part, "split", error)) {
    return false;
  }
  const bool is_first = strcmp(scheme, "first") == 0, is_never = strcmp(scheme, "never") == 0;
  if (!is_first && !is_never && strcmp(scheme, "always") != 0)
    return refuse_value(part, "prepend_scheme", scheme, "always, first and never", error);
  *step = (SplitStep){.kind = splits ? SPLIT_SPACES : SPLIT_UNMERGED_SPACES,
                      .adds_prefix_space = adds && !is_never,
                      .prefixes_first_only = is_first};
  return true;
}

// Before Fuse, Strip would apply to every token.
static bool read_strip(Decoder *decoder, const Json *part, Error *error) {
  int start = 0, stop = 0;
  if (!expect(part, "content", " ", error) || !json_get_int(&start, part, "start", 0, INT32_MAX, error) ||
      !json_get_int(&stop, part, "stop", 0, INT32_MAX, error)) {
    return false;
  }
  if (!decoder->fuses || decoder->strips_space + start > 1 || stop) {
    return JSON_FAIL(error, ERROR_UNSUPPORTED, part, NULL,
                     "Strip is supported only after Fuse, and for one space at the start");
  }
  decoder->strips_space |= start > 0;
  return true;
}

bool pieces_read_decoder(Decoder *decoder, const Json *part, const char *type, Error *error) {
  if (strcmp(type, "Replace") == 0) return expect_replace(part, SPACE_MARK, " ", error);
  if (strcmp(type, "Strip") == 0) return read_strip(decoder, part, error);
  if (strcmp(type, "Metaspace") == 0) {
    SplitStep step = {0};
    if (!pieces_read_metaspace(&step, part, error)) return false;
    decoder->strips_space |= step.adds_prefix_space;
    return true;
  }
  decoder->fuses |= strcmp(type, "Fuse") == 0;
  return strcmp(type, "Fuse") == 0 || strcmp(type, "ByteFallback") == 0 ||
         refuse_value(part, "type", type, "Replace, ByteFallback, Fuse, Strip and Metaspace", error);
}

bool pieces_splits_at_spaces(const Json *part) {
  const Json pattern = json_field(part, "pattern");
  return holds(part, "type", "Split") && holds(&pattern, "String", " ") &&
         !json_object_get_boolean(json_field(part, "invert").value);
}

// A text without splits is one word. Cutting it before each space that no merge joins to the byte in front
// gives the same ids from short words, which are several times faster. That needs each symbol's bytes to be
// the text's own, which an unknown character or a merge of fallback tokens would break.
static void find_merged_spaces(SplitStep *step, const Bpe *bpe) {
  const Vocabulary *vocabulary = &bpe->vocabulary;
  bool can_cut = bpe->falls_back;
  for (size_t i = 0; i < vocabulary->merge_count; i++) {
    const Merge merge = vocabulary->merges[i];
    const Text left = vocabulary_bytes(vocabulary, merge.left);
    can_cut &= vocabulary->tokens[merge.left].kind != TOKEN_FALLBACK &&
               vocabulary->tokens[merge.right].kind != TOKEN_FALLBACK;
    if (left.length && text_starts_with(vocabulary_bytes(vocabulary, merge.right), " "))
      step->keeps_space_after[(uint8_t)left.bytes[left.length - 1]] = true;
  }
  step->keeps_space_after[(uint8_t)SPACE_MARK[SPACE_MARK_BYTES - 1]] |= step->keeps_space_after[' '];
  if (!can_cut) memset(step->keeps_space_after, true, sizeof step->keeps_space_after);
}

bool pieces_prepare(Tokenizer *tokenizer, const Json *model, Error *error) {
  const Bpe *bpe = &tokenizer->bpe;
  if (bpe->ignore_merges)
    return JSON_FAIL(error, ERROR_UNSUPPORTED, model, "ignore_merges", "is supported only with ByteLevel");
  if (!vocabulary_find(&bpe->vocabulary, text_of(" "), TOKEN_BYTES))
    return JSON_FAIL(error, ERROR_UNSUPPORTED, model, "vocab", "has no token for a space, U+2581");
  for (size_t byte = 0; bpe->falls_back && byte < COUNT_OF(bpe->byte_ids); byte++) {
    if (bpe->byte_ids[byte] >= 0) continue;
    return JSON_FAIL(error, ERROR_UNSUPPORTED, model, "byte_fallback",
                     "needs a token for every byte, but <0x%02zX> is missing", byte);
  }
  SplitStep *last = &tokenizer->splitter.steps[tokenizer->splitter.count - 1];
  if (last->kind == SPLIT_UNMERGED_SPACES) find_merged_spaces(last, bpe);
  return true;
}
