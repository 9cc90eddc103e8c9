// Encodes texts for the comparisons with the `tokenizers` library.
//
// Usage: tokenizer_driver TOKENIZER TEXTS FLAGS [--time]
// TEXTS holds each text as a 32-bit length and its bytes, and FLAGS is a sum of EncodeFlags. The output has a
// line of ids for each text or, with --time, one line: CPU seconds to open, CPU seconds to encode, tokens.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine/base/file.h"
#include "loaders/tokenizer/tokenizer.h"

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

static bool encode_all(const Tokenizer *tokenizer, const char *texts, size_t size, unsigned flags,
                       bool prints, size_t *tokens, Error *error) {
  Encoding encoding = {0};
  bool encoded = true;
  uint32_t length = 0;
  for (size_t at = sizeof length; encoded && at <= size; at += length + sizeof length) {
    memcpy(&length, texts + at - sizeof length, sizeof length);
    encoded = length <= size - at ? tokenizer_encode(tokenizer, texts + at, length, flags, &encoding, error)
                                  : FAIL(error, ERROR_FILE, "the last text is cut off");
    *tokens += encoding.count;
    for (size_t i = 0; prints && i < encoding.count; i++) printf("%d ", encoding.ids[i]);
    if (prints) putchar('\n');
  }
  encoding_free(&encoding);
  return encoded;
}

int main(int count, char **arguments) {
  if (count < 4) {
    fputs("usage: tokenizer_driver TOKENIZER TEXTS FLAGS [--time]\n", stderr);
    return 2;
  }
  const bool times = count > 4;
  const unsigned flags = (unsigned)strtoul(arguments[3], NULL, 10);
  Error error;
  size_t size = 0, tokens = 0;
  char *texts = file_read(arguments[2], INT32_MAX, &size, &error);
  const double start = cpu_seconds();
  Tokenizer *tokenizer = texts ? tokenizer_open(arguments[1], NULL, &error) : NULL;
  const double opened = cpu_seconds();
  const bool encoded = tokenizer && encode_all(tokenizer, texts, size, flags, !times, &tokens, &error);
  if (encoded && times) printf("%.6f %.6f %zu\n", opened - start, cpu_seconds() - opened, tokens);
  if (!encoded) fprintf(stderr, "%s\n", error.message);
  tokenizer_close(tokenizer);
  free(texts);
  return !encoded;
}
