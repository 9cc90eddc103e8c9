// Takes a chat's reply apart as its bytes arrive: into reasoning, text and tool calls. Calls are read only
// where a grammar has spelled them (engine/grammar/replies.h), so nothing here checks them.
#pragma once

#include "engine/api/minf_tokenizer.h"
#include "engine/text_stream.h"

typedef enum {
  PART_PLAIN,  // text, with no marker to come
  PART_START,  // where reasoning may open
  PART_REASONING,
  PART_GAP,   // after the reasoning
  PART_BODY,  // text that calls may follow, or replace
  PART_CALLS,
} ReplyPart;

// Offsets into a reply's `calls`.
typedef struct {
  size_t name, arguments, end;
} Call;

// All zero, it has no text.
typedef struct {
  TextStream text;
  TextStream reasoning;  // all zero unless it is split off
  TextStream calls;      // each one's name, a NUL, and its arguments
  Call *list;            // [MAX_CALLS]
  int named, whole;      // calls
  int reasoning_tokens;

  ReplyPart part;
  const char *marker;  // of calls, or NULL
  bool calls_come_alone;
  size_t line_ends, matched;  // held back, as a marker may follow: line ends, and then its first bytes
  int gap;
  int depth, strings;  // within a call's object, where the second string is its name
  bool in_string, is_escaped;
  bool may_stop, has_stopped;
} Reply;

// Where the prompt leaves the reasoning of a reply with these options.
ReasoningStart reasoning_after(const minf_tokenizer *tokenizer, const minf_options *options,
                               const int32_t *prompt, size_t count);

// Makes room for `tokens` tokens. Close it after a failure too.
bool reply_open(Reply *reply, const minf_tokenizer *tokenizer, const minf_options *options,
                ReasoningStart start, size_t tokens, Error *error);
void reply_close(Reply *reply);

// As text_stream_add, for one token. Stop strings count only in the text.
bool reply_add(Reply *reply, const char *bytes, size_t length, bool may_stop);
void reply_end(Reply *reply);
