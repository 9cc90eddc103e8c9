// Pre-tokenizers cut text into the words within which merges happen. Each step cuts the pieces of the one
// before it.
#pragma once

#include "loaders/tokenizer/pattern.h"

enum { MAX_SPLIT_STEPS = 8 };

typedef enum {
  SPLIT_PATTERN,
  SPLIT_DIGIT_RUNS,
  SPLIT_EACH_DIGIT,
  SPLIT_GPT2,             // ByteLevel
  SPLIT_NONE,             // ByteLevel without use_regex
  SPLIT_SPACES,           // Metaspace: before each space
  SPLIT_UNMERGED_SPACES,  // Metaspace without split: only before spaces where that changes no id
} SplitKind;

typedef struct {
  SplitKind kind;
  Pattern *pattern;
  bool drops_matches, drops_gaps;  // of the pattern
  bool adds_prefix_space;          // to each piece that does not start with one; in the last step only
  bool prefixes_first_only;        // and only to a piece that starts the whole text
  bool keeps_space_after[256];     // by byte: no cut between it and a space
} SplitStep;

typedef struct {
  SplitStep steps[MAX_SPLIT_STEPS];
  int count;
} Splitter;

// `start` is where the word lies in the whole text. If it `has_added_space`, its second byte lies there.
typedef bool WordSink(void *context, Text word, size_t start, bool has_added_space, Error *error);

// One thread's memory. Start from {0}.
typedef struct {
  PatternSearch searches[MAX_SPLIT_STEPS];
  TextBuffer spaced;
} SplitScratch;

// Passes the words of `text`, which is valid UTF-8 and lies at `start`, to the sink in order.
bool split_words(const Splitter *splitter, SplitScratch *scratch, Text text, size_t start, WordSink *sink,
                 void *context, Error *error);

// Whether the last step is of one of the two kinds that end a pipeline.
bool splitter_ends_in_bytes(const Splitter *splitter);
bool splitter_ends_in_pieces(const Splitter *splitter);

void splitter_free(Splitter *splitter);
void split_scratch_free(SplitScratch *scratch);
