// Tokens' bytes in, text out: whole characters only, and nothing that may yet turn out to be a stop string.
#pragma once

#include <stddef.h>

#include "engine/base/error.h"

typedef struct {
  char *text;  // valid UTF-8 [length], of which the first `ready` bytes are final
  size_t length, ready;
  size_t unstoppable;  // a stop string that ends within this many bytes does not count
  char *pending;       // the start of a character [pending_length], with room for one token behind it
  size_t pending_length;
  char *stops;      // each ends in a NUL, and an empty one follows the last
  bool keeps_stop;  // the owner's to set: the text then ends after a stop string
} TextStream;

// Makes room for `tokens` tokens of up to `token_bytes` each, so that adding them allocates nothing.
bool text_stream_open(TextStream *stream, size_t tokens, size_t token_bytes, const char *stops,
                      size_t stops_bytes, Error *error);
void text_stream_close(TextStream *stream);

// True once a stop string is complete. The text then ends before it, and only text_stream_end may follow.
// Without `may_stop`, a stop string that these bytes complete is only text.
bool text_stream_add(TextStream *stream, const char *bytes, size_t length, bool may_stop);

// Makes all the text final, with U+FFFD for an unfinished character.
void text_stream_end(TextStream *stream);
