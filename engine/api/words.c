// Groups a text's tokens into words, so that every program that sums scores by word agrees.
#include "engine/api/status.h"
#include "engine/base/memory.h"
#include "engine/base/spaces.h"
#include "engine/base/utf8.h"

static size_t word_start(const char *text, size_t length, size_t at) {
  return at + leading_space(text + at, length - at);
}

static size_t word_end(const char *text, size_t length, size_t at) {
  while (at < length && !space_length(text + at, length - at)) at++;
  return at;
}

minf_status minf_split_words(const char *text, size_t length, const size_t *offsets, size_t count,
                             size_t **words, size_t *word_count) {
  if (words) *words = NULL;
  if (word_count) *word_count = 0;
  if (!words || !word_count || (!text && length) || (!offsets && count))
    return status_null_argument(__func__);
  if (!text) text = "";
  Error error;
  size_t end = count ? offsets[0] : 0;
  if (end > length) {
    error_set(&error, ERROR_USAGE, "the first token starts at byte %zu of a text of %zu", end, length);
    return status_from(&error);
  }
  *words = allocate(count, 4 * sizeof(size_t), &error);  // each word has a token
  if (!*words) return status_from(&error);
  while (end && end < length && utf8_is_continuation(text[end])) end--;
  for (size_t token = 0; token < count;) {
    const size_t start = word_start(text, length, end), first_token = token;
    size_t next = start;
    do {  // again only where one token reaches into the next word, or none has started yet
      end = word_end(text, length, next);
      next = word_start(text, length, end);
      while (token < count && (offsets[2 * token] < end || next == length)) token++;
    } while (next < length && (token == first_token || offsets[2 * token - 1] > next));
    size_t *word = *words + 4 * (*word_count)++;
    word[0] = start;
    word[1] = end;
    word[2] = token - first_token;
    word[3] = first_token == 0 && offsets[0] > 0 &&
              (start < offsets[0] || without_trailing_space(text, start) == start);
  }
  return MINF_OK;
}
