// The parts of tokenizer.json that make it SentencePiece-style: BPE over characters, with SPACE_MARK for a
// space. Older files put the marks in with the normalizers Prepend and Replace, and newer ones with the
// pre-tokenizer Metaspace.
#pragma once

#include "loaders/tokenizer/parts.h"

bool pieces_read_normalizer(Normalizer *normalizer, const Json *part, const char *type, Error *error);
bool pieces_read_metaspace(SplitStep *step, const Json *part, Error *error);
bool pieces_read_decoder(Decoder *decoder, const Json *part, const char *type, Error *error);

// Whether a pre-tokenizer splits at spaces. Gemma's does, after its normalizer has left none.
bool pieces_splits_at_spaces(const Json *part);

// Checks the vocabulary, once it is read, and fits the last SplitStep to its merges.
bool pieces_prepare(Tokenizer *tokenizer, const Json *model, Error *error);
