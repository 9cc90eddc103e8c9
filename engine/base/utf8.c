#include "engine/base/utf8.h"

#include <string.h>

typedef struct {
  size_t needed;  // the length that the first byte announces, or 0 if it can start no character
  size_t found;   // the bytes present that fit such a character, at least 1
} Sequence;

static Sequence read_sequence(const char *text, size_t length) {
  const uint8_t lead = (uint8_t)text[0];
  if (lead < 0x80) return (Sequence){1, 1};
  if (lead < 0xC2 || lead > 0xF4) return (Sequence){0, 1};
  Sequence sequence = {lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4, 1};
  // The second byte's range is what rules out overlong forms, surrogates and values past U+10FFFF.
  const uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (length < 2 || (uint8_t)text[1] < low || (uint8_t)text[1] > high) return sequence;
  while (sequence.found < sequence.needed && sequence.found < length &&
         utf8_is_continuation(text[sequence.found])) {
    sequence.found++;
  }
  return sequence;
}

static bool eight_are_ascii(const char *text) {
  uint64_t bytes = 0;
  memcpy(&bytes, text, sizeof bytes);
  return (bytes & 0x8080808080808080U) == 0;
}

size_t utf8_valid_length(const char *text, size_t length) {
  size_t at = 0;
  while (at < length) {
    if (length - at >= 8 && eight_are_ascii(text + at)) {
      at += 8;
      continue;
    }
    const Sequence sequence = read_sequence(text + at, length - at);
    if (sequence.found != sequence.needed) break;
    at += sequence.found;
  }
  return at;
}

bool utf8_check(const char *text, size_t length, Error *error) {
  const size_t valid = utf8_valid_length(text, length);
  if (valid == length) return true;
  return FAIL(error, ERROR_INPUT, "invalid UTF-8 at byte offset %zu (0x%02X): save the text as UTF-8", valid,
              (uint8_t)text[valid]);
}

size_t utf8_incomplete_tail(const char *text, size_t length) {
  for (size_t tail = 1; tail < UTF8_MAX_BYTES && tail <= length; tail++) {
    const Sequence sequence = read_sequence(text + length - tail, tail);
    if (sequence.found == tail && sequence.needed > tail) return tail;
  }
  return 0;
}

size_t utf8_repair(char *out, const char *text, size_t length) {
  size_t written = 0;
  for (size_t at = 0; at < length;) {
    const Sequence sequence = read_sequence(text + at, length - at);
    if (sequence.found == sequence.needed) {
      memcpy(out + written, text + at, sequence.found);
      written += sequence.found;
    } else {
      written += utf8_encode(out + written, 0xFFFD);
    }
    at += sequence.found;
  }
  return written;
}

size_t utf8_next(const char *text, size_t length, int32_t *code) {
  const Sequence sequence = read_sequence(text, length);
  uint32_t code_point = UINT32_MAX;
  const size_t used = sequence.found == sequence.needed ? utf8_decode(text, &code_point) : 1;
  *code = (int32_t)code_point;
  return used;
}

size_t utf8_bom_length(const char *text, size_t length) {
  return length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

size_t utf8_encode(char *out, uint32_t code_point) {
  if (code_point < 0x80) {
    out[0] = (char)code_point;
    return 1;
  }
  const size_t length = code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
  for (size_t i = length - 1; i > 0; i--) {
    out[i] = (char)(0x80 | (code_point & 0x3F));
    code_point >>= 6;
  }
  out[0] = (char)(0xF00U >> length | code_point);
  return length;
}
