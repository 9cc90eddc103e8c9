// What a search found, for people and as JSON.
#pragma once

#include "tools/common/format.h"
#include "tools/lab/tune/search.h"

// Such as "decode, 16 sequences of 256 tokens".
typedef struct {
  char text[80];
} StepName;
StepName step_name(StepSize size);

// With `all`, every candidate has a row.
void add_search(TextBuffer *out, const Search *search, const Plan *plan, bool all);
void emit_search(TextBuffer *json, const Search *search, const Plan *plan);
