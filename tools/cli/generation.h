// Runs one request to its end, streaming its text and timing it. Ctrl-C ends it early.
#pragma once

#include "tools/common/session.h"

typedef enum {
  STREAM_NOTHING,
  STREAM_EXACT,  // redirected output holds the text and nothing more
  STREAM_LINES,  // the text, and a line end
} Streaming;

// Set the first three fields.
typedef struct {
  minf_engine *engine;
  minf_request *request;
  double start;  // of its submission
  TextBuffer text;
  size_t prompt_count, new_count;
  double first_token_seconds, decode_rate;  // NaN until measured
} Generation;

minf_status generate(Generation *generation, Streaming streaming);

// Its text, ids, finish reason, time to the first token, rate of decoding and drafts.
void emit_generation(TextBuffer *json, const Generation *generation);
// A further clause for a line about its speed. Empty if it had no drafts.
Phrase drafts_phrase(const Generation *generation);
