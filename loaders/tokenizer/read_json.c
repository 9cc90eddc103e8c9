// tokenizer.json. Each part that could change the ids is either honoured or refused by name.
#include <stdlib.h>

#include "loaders/tokenizer/read_pieces.h"
#include "loaders/tokenizer/tables.h"

typedef bool PartReader(Tokenizer *tokenizer, const Json *part, const char *type, Error *error);

static bool is(const char *text, const char *name) { return strcmp(text, name) == 0; }

bool refuse_value(const Json *json, const char *key, const char *found, const char *supported, Error *error) {
  return JSON_FAIL(error, ERROR_UNSUPPORTED, json, key, "\"%s\" is not supported, only %s",
                   json_excerpt(found).text, supported);
}

// Passes a part to `read`, or each part of a Sequence, which lists them under `list_key`.
static bool read_parts(Tokenizer *tokenizer, const Json *part, const char *list_key, PartReader *read,
                       Error *error) {
  const char *type = "";
  if (!part->value) return true;
  if (!json_require_text(&type, NULL, part, "type", error)) return false;
  if (!is(type, "Sequence")) return read(tokenizer, part, type, error);
  const Json list = json_field(part, list_key);
  if (!json_require(&list, NULL, json_type_array, error)) return false;
  for (size_t i = 0; i < json_count(&list); i++) {
    const Json item = json_item(&list, i);
    if (!read_parts(tokenizer, &item, list_key, read, error)) return false;
  }
  return true;
}

static bool read_normalizer(Tokenizer *tokenizer, const Json *part, const char *type, Error *error) {
  if (is(type, "Prepend") || is(type, "Replace"))
    return pieces_read_normalizer(&tokenizer->normalizer, part, type, error);
  tokenizer->normalizer.composes = true;
  return is(type, "NFC") || refuse_value(part, "type", type, "NFC, Prepend and Replace", error);
}

static bool read_decoder(Tokenizer *tokenizer, const Json *part, const char *type, Error *error) {
  if (tokenizer->bpe.vocabulary.has_pieces)
    return pieces_read_decoder(&tokenizer->decoder, part, type, error);
  return is(type, "ByteLevel") || refuse_value(part, "type", type, "ByteLevel", error);
}

static bool read_split(SplitStep *step, const Json *part, Error *error) {
  const char *behavior = "", *source = "";
  bool is_inverted = false;
  const Json pattern = json_field(part, "pattern");
  const bool is_literal = json_field(&pattern, "String").value != NULL;
  if (!json_require_text(&behavior, NULL, part, "behavior", error) ||
      !json_get_bool(&is_inverted, part, "invert", error) ||
      !json_require_text(&source, NULL, &pattern, is_literal ? "String" : "Regex", error)) {
    return false;
  }
  const bool removes = is(behavior, "Removed");
  if (!removes && !is(behavior, "Isolated"))
    return refuse_value(part, "behavior", behavior, "Isolated and Removed", error);
  *step = (SplitStep){.kind = SPLIT_PATTERN,
                      .pattern = pattern_compile(source, is_literal, error),
                      .drops_matches = removes && !is_inverted,
                      .drops_gaps = removes && is_inverted};
  if (!step->pattern) error_prefix(error, "%s: %s", pattern.file, pattern.path);
  return step->pattern != NULL;
}

static bool read_pre_tokenizer(Tokenizer *tokenizer, const Json *part, const char *type, Error *error) {
  Splitter *splitter = &tokenizer->splitter;
  if (splitter_ends_in_bytes(splitter) || splitter_ends_in_pieces(splitter)) {
    return JSON_FAIL(error, ERROR_UNSUPPORTED, part, NULL, "\"%s\" after %s is not supported",
                     json_excerpt(type).text, splitter_ends_in_bytes(splitter) ? "ByteLevel" : "Metaspace");
  }
  if (tokenizer->normalizer.merges_marks && !is(type, "Metaspace")) {
    return pieces_splits_at_spaces(part) ||
           refuse_value(part, "type", type, "Metaspace and a Split at spaces, after Replace", error);
  }
  if (splitter->count == MAX_SPLIT_STEPS) {
    return JSON_FAIL(error, ERROR_UNSUPPORTED, part, NULL, "more steps than the limit of %d",
                     MAX_SPLIT_STEPS);
  }
  SplitStep *step = &splitter->steps[splitter->count++];
  if (is(type, "Split")) return read_split(step, part, error);
  if (is(type, "Metaspace")) return pieces_read_metaspace(step, part, error);
  if (is(type, "Digits")) {
    bool each_alone = false;
    if (!json_get_bool(&each_alone, part, "individual_digits", error)) return false;
    step->kind = each_alone ? SPLIT_EACH_DIGIT : SPLIT_DIGIT_RUNS;
    return true;
  }
  if (!is(type, "ByteLevel"))
    return refuse_value(part, "type", type, "ByteLevel, Metaspace, Split and Digits", error);
  bool uses_regex = true;
  if (!json_get_bool(&uses_regex, part, "use_regex", error)) return false;
  step->kind = uses_regex ? SPLIT_GPT2 : SPLIT_NONE;
  return json_require(part, "add_prefix_space", json_type_boolean, error) &&
         json_get_bool(&step->adds_prefix_space, part, "add_prefix_space", error);
}

static bool read_template_ids(TemplateIds *out, const Vocabulary *vocabulary, const Json *processor,
                              const Json *piece, Error *error) {
  const char *name = "";
  if (!json_require_text(&name, NULL, piece, "id", error)) return false;
  const Json definitions = json_field(processor, "special_tokens"),
             definition = json_field(&definitions, name), ids = json_field(&definition, "ids");
  if (!json_require(&ids, NULL, json_type_array, error)) return false;
  for (size_t i = 0; i < json_count(&ids); i++) {
    const Json item = json_item(&ids, i);
    int id = -1;
    if (!json_get_int(&id, &item, NULL, 0, MAX_TOKEN_ID, error)) return false;
    if (!vocabulary_has(vocabulary, id)) return JSON_FAIL(error, ERROR_FILE, &item, NULL, "is no token's id");
    if (out->count == MAX_TEMPLATE_IDS) {
      return JSON_FAIL(error, ERROR_UNSUPPORTED, piece, NULL, "more tokens than the limit of %d",
                       MAX_TEMPLATE_IDS);
    }
    out->ids[out->count++] = id;
  }
  return true;
}

static bool read_post_processor(Tokenizer *tokenizer, const Json *part, const char *type, Error *error) {
  if (is(type, "ByteLevel")) return true;  // it only trims offsets
  if (!is(type, "TemplateProcessing"))
    return refuse_value(part, "type", type, "ByteLevel and TemplateProcessing", error);
  if (tokenizer->prefix.count || tokenizer->suffix.count) {
    return JSON_FAIL(error, ERROR_UNSUPPORTED, part, NULL, "a second TemplateProcessing is not supported");
  }
  const Json single = json_field(part, "single");
  if (!json_require(&single, NULL, json_type_array, error)) return false;
  size_t sequences = 0;
  for (size_t i = 0; i < json_count(&single); i++) {
    const Json item = json_item(&single, i), special = json_field(&item, "SpecialToken");
    if (json_field(&item, "Sequence").value) {
      sequences++;
    } else if (!read_template_ids(sequences ? &tokenizer->suffix : &tokenizer->prefix,
                                  &tokenizer->bpe.vocabulary, part, &special, error)) {
      return false;
    }
  }
  return sequences == 1 ||
         JSON_FAIL(error, ERROR_UNSUPPORTED, &single, NULL, "must hold the text exactly once");
}

static bool check_model(const Json *model, Error *error) {
  // Old files have no type, and only BPE has merges.
  const char *type = "BPE";
  double dropout = 0;
  if (!json_require(model, NULL, json_type_object, error) ||
      !json_get_text(&type, NULL, model, "type", error)) {
    return false;
  }
  if (!is(type, "BPE")) return refuse_value(model, "type", type, "BPE", error);
  if (!json_get_double(&dropout, model, "dropout", error)) return false;
  if (dropout != 0)
    return JSON_FAIL(error, ERROR_UNSUPPORTED, model, "dropout", "is for training; set it to null");
  static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
  for (size_t i = 0; i < COUNT_OF(affixes); i++) {
    const char *affix = "";
    if (!json_get_text(&affix, NULL, model, affixes[i], error)) return false;
    if (*affix) return refuse_value(model, affixes[i], affix, "none", error);
  }
  return json_require(model, "vocab", json_type_object, error) &&
         json_require(model, "merges", json_type_array, error);
}

// byte_fallback and unk_token apply only to what the vocabulary cannot spell, so with all 256 bytes never.
static bool read_missing_byte_rules(Bpe *bpe, const Json *model, Error *error) {
  bool has_all_bytes = true, falls_back = false;
  for (size_t i = 0; i < COUNT_OF(bpe->byte_ids); i++) has_all_bytes &= bpe->byte_ids[i] >= 0;
  if (has_all_bytes) return true;
  Text unknown = {0};
  if (!json_get_bool(&falls_back, model, "byte_fallback", error) ||
      !json_get_bool(&bpe->fuse_unknown, model, "fuse_unk", error) ||
      !json_get_text(&unknown.bytes, &unknown.length, model, "unk_token", error)) {
    return false;
  }
  if (falls_back && !bpe->vocabulary.has_pieces)
    return JSON_FAIL(error, ERROR_UNSUPPORTED, model, "byte_fallback", "is not supported with ByteLevel");
  if (!unknown.bytes) return true;
  bpe->unknown = added_find_id(&bpe->vocabulary, unknown);
  return bpe->unknown >= 0 || JSON_FAIL(error, ERROR_FILE, model, "unk_token", "is not in the vocabulary");
}

static bool read_model(Bpe *bpe, const Json *model, const Tables *tables, Error *error) {
  if (!tables->vocabulary.length || !tables->merges.length) {
    return JSON_FAIL(error, ERROR_FILE, model, NULL,
                     "write the keys model, vocab and merges without escapes");
  }
  return (!bpe->vocabulary.has_pieces || json_get_bool(&bpe->falls_back, model, "byte_fallback", error)) &&
         tables_read_vocabulary(&bpe->vocabulary, model->file, "model.vocab", tables->whole,
                                tables->vocabulary, error) &&
         tables_read_merge_list(&bpe->vocabulary, model->file, tables->whole, tables->merges, error) &&
         bpe_prepare(bpe, error) && json_get_bool(&bpe->ignore_merges, model, "ignore_merges", error) &&
         read_missing_byte_rules(bpe, model, error);
}

static bool read_added_tokens(Tokenizer *tokenizer, const Json *list, const Notices *notices, Error *error) {
  if (list->value && !json_require(list, NULL, json_type_array, error)) return false;
  for (size_t i = 0; i < json_count(list); i++) {
    const Json item = json_item(list, i);
    AddedToken token = {.id = -1};
    if (!read_added_token(&token, &item, error) ||
        !json_get_int(&token.id, &item, "id", 0, INT32_MAX, error) ||
        !define_added_token(tokenizer, token, &item, notices, error)) {
      return false;
    }
  }
  return true;
}

static bool read_pipeline(Tokenizer *tokenizer, const Json *root, Error *error) {
  const Json normalizer = json_field(root, "normalizer"), pre_tokenizer = json_field(root, "pre_tokenizer"),
             decoder = json_field(root, "decoder");
  const Normalizer *rules = &tokenizer->normalizer;
  Splitter *splitter = &tokenizer->splitter;
  if (!read_parts(tokenizer, &normalizer, "normalizers", read_normalizer, error)) return false;
  if (rules->merges_marks ? rules->composes : rules->adds_space) {
    return JSON_FAIL(error, ERROR_UNSUPPORTED, &normalizer, NULL,
                     "Prepend is supported only with Replace, and neither with NFC");
  }
  if (!read_parts(tokenizer, &pre_tokenizer, "pretokenizers", read_pre_tokenizer, error)) return false;
  if (rules->merges_marks && splitter->count == 0)
    splitter->steps[splitter->count++].kind = SPLIT_UNMERGED_SPACES;
  tokenizer->bpe.vocabulary.has_pieces = splitter_ends_in_pieces(splitter);
  if (!splitter_ends_in_bytes(splitter) && !splitter_ends_in_pieces(splitter)) {
    return JSON_FAIL(error, ERROR_UNSUPPORTED, &pre_tokenizer, NULL,
                     "has no ByteLevel or Metaspace step, and no normalizer replaces spaces; only byte-level "
                     "and SentencePiece-style BPE are supported");
  }
  return read_parts(tokenizer, &decoder, "decoders", read_decoder, error);
}

bool read_tokenizer_json(Tokenizer *tokenizer, const char *file, Text text, const Notices *notices,
                         Error *error) {
  Tables tables;
  Json root;
  if (!tables_lift(&tables, &root, file, text, error)) return false;
  const Json model = json_field(&root, "model"), added = json_field(&root, "added_tokens"),
             post_processor = json_field(&root, "post_processor");
  const bool read = check_model(&model, error) && read_pipeline(tokenizer, &root, error) &&
                    read_model(&tokenizer->bpe, &model, &tables, error) &&
                    (!tokenizer->bpe.vocabulary.has_pieces || pieces_prepare(tokenizer, &model, error)) &&
                    read_added_tokens(tokenizer, &added, notices, error) &&
                    read_parts(tokenizer, &post_processor, "processors", read_post_processor, error);
  json_close(&root);
  return read;
}
