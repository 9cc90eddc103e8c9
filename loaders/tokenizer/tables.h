// Readers for the two large tables, the vocabulary and the merges, which are scanned straight into the hash
// tables. Every text here has passed tables_check_text.
//
// json-c cannot hold a key with a NUL, and is slow here. A generated tokenizer.json of Qwen's size (151,643
// tokens, 6.6 MB) opens in 0.14 s of CPU time and 25 MB this way, and in 0.33 s and 59 MB through json-c
// 0.16; with its merges as pairs, in 0.14 s against 0.42 s.
#pragma once

#include "loaders/json.h"
#include "loaders/tokenizer/vocabulary.h"

// Drops a BOM, and refuses what is not UTF-8.
bool tables_check_text(Text *text, const char *file, Error *error);

// Where tokenizer.json has model.vocab and model.merges. One that is absent is empty.
typedef struct {
  Text whole, vocabulary, merges;
} Tables;

// Finds the two, and parses the rest of the file with each of them left empty.
bool tables_lift(Tables *tables, Json *rest, const char *file, Text text, Error *error);

// `table` lies within `whole`, the file's text. `field` is "model.vocab", or "" for a file of its own.
bool tables_read_vocabulary(Vocabulary *vocabulary, const char *file, const char *field, Text whole,
                            Text table, Error *error);
bool tables_read_merge_list(Vocabulary *vocabulary, const char *file, Text whole, Text table, Error *error);
bool tables_read_merge_lines(Vocabulary *vocabulary, const char *file, Text text, Error *error);
