// UTF-8 as Unicode defines it: no overlong forms, no surrogates, nothing above U+10FFFF. NUL is a character.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"

enum {
  UTF8_MAX_BYTES = 4,      // of one character
  UTF8_REPAIR_GROWTH = 3,  // one bad byte becomes the three of U+FFFD
};

// The offset of the first invalid or unfinished sequence, or `length` if there is none.
size_t utf8_valid_length(const char *text, size_t length);

// Fails with an ERROR_INPUT that gives that offset.
bool utf8_check(const char *text, size_t length, Error *error);

// How many of the last bytes (0 to 3) begin a character that more bytes could finish. A stream that holds
// these back and repairs the rest gives the same text as one repair of the whole.
size_t utf8_incomplete_tail(const char *text, size_t length);

// Copies the text with one U+FFFD for each longest run that starts a character without finishing it, and for
// each other bad byte, as Python and Rust do. `out` has room for UTF8_REPAIR_GROWTH * length bytes. Returns
// the bytes written, and adds no terminator.
size_t utf8_repair(char *out, const char *text, size_t length);

// Reads one character of any text that is not empty, and returns its length. A byte that starts no character
// has the length 1 and the code -1.
size_t utf8_next(const char *text, size_t length, int32_t *code);

// The length of the byte order mark that some editors put at the start of a file, or 0.
size_t utf8_bom_length(const char *text, size_t length);

// Writes a code point that is no surrogate, in at most UTF8_MAX_BYTES, and returns its length.
size_t utf8_encode(char *out, uint32_t code_point);

static inline bool utf8_is_continuation(char byte) { return ((uint8_t)byte & 0xC0) == 0x80; }

// Reads one character of valid text, and returns its length.
static inline size_t utf8_decode(const char *text, uint32_t *code_point) {
  const uint8_t lead = (uint8_t)text[0];
  *code_point = lead;
  if (lead < 0x80) return 1;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  *code_point &= 0x7FU >> length;
  for (size_t i = 1; i < length; i++) *code_point = *code_point << 6 | ((uint8_t)text[i] & 0x3FU);
  return length;
}
