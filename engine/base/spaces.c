#include "engine/base/spaces.h"

#include "engine/base/memory.h"
#include "engine/base/utf8.h"

size_t space_length(const char *bytes, size_t count) {
  static const int32_t ranges[][2] = {{'\t', '\r'},     {0x1C, ' '},      {0x85, 0x85},     {0xA0, 0xA0},
                                      {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F},
                                      {0x205F, 0x205F}, {0x3000, 0x3000}};
  int32_t code = 0;
  const size_t length = count ? utf8_next(bytes, count, &code) : 0;
  for (size_t i = 0; i < COUNT_OF(ranges) && code >= ranges[i][0]; i++) {
    if (code <= ranges[i][1]) return length;
  }
  return 0;
}

size_t leading_space(const char *bytes, size_t count) {
  size_t at = 0;
  for (size_t space = 1; space && at < count; at += space) space = space_length(bytes + at, count - at);
  return at;
}

size_t without_trailing_space(const char *bytes, size_t count) {
  while (count) {
    size_t start = count - 1;
    while (start && utf8_is_continuation(bytes[start])) start--;
    if (space_length(bytes + start, count - start) != count - start) break;
    count = start;
  }
  return count;
}
