// What a search found, for people and as JSON.
#pragma once

#include "tools/common/text.h"
#include "tools/lab/tune/search.h"

// Such as "decode, 16 sequences of 256 tokens".
typedef struct {
  char text[80];
} StepName;
StepName step_name(StepSize size);

// With `all`, every candidate has a row.
void add_search(Text *out, const Search *search, const Plan *plan, bool all);
void emit_search(Text *json, const Search *search, const Plan *plan);
