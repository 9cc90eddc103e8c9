// The input is a text and then the files of a tokenizer's folder, in FILE_NAMES' order, with a form feed
// after each. An empty part is an absent file. Whatever opens then encodes the text.
#include "loaders/tokenizer/tokenizer.h"

#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/utf8.h"
#include "loaders/tokenizer/text.h"
#include "tests/fuzz/fuzz.h"

static const char *const FILE_NAMES[] = {
    "tokenizer.json",         "vocab.json", "merges.txt", "added_tokens.json", "tokenizer_config.json",
    "special_tokens_map.json"};

static Text take_part(Text *rest) {
  const char *end = memchr(rest->bytes, '\f', rest->length);
  const Text part = {rest->bytes, end ? (size_t)(end - rest->bytes) : rest->length};
  *rest = text_slice(*rest, part.length + (end != NULL), rest->length);
  return part;
}

// Writes each part, or with `removes` deletes it.
static void place_files(const char *folder, Text parts, bool removes) {
  for (size_t i = 0; i < COUNT_OF(FILE_NAMES); i++) {
    const Text part = take_part(&parts);
    if (part.length == 0) continue;
    Error error;
    char *path = path_join(folder, FILE_NAMES[i], &error);
    REQUIRE(path);
    if (removes) {
      REQUIRE(unlink(path) == 0);
    } else {
      FILE *file = fopen(path, "wb");
      REQUIRE(file && fwrite(part.bytes, 1, part.length, file) == part.length && fclose(file) == 0);
    }
    free(path);
  }
}

static void check_id(const Tokenizer *tokenizer, int32_t id) {
  size_t length = 0;
  REQUIRE(id < tokenizer_id_count(tokenizer) && tokenizer_token(tokenizer, id, &length));
}

// The second call takes the shortcuts that the first one found, and must give the same ids.
static void check_encoding(const Tokenizer *tokenizer, Text text, unsigned flags) {
  Encoding first = {0}, second = {0};
  Error error;
  if (tokenizer_encode(tokenizer, text.bytes, text.length, flags | ENCODE_SPANS, &first, &error)) {
    REQUIRE(tokenizer_encode(tokenizer, text.bytes, text.length, flags, &second, &error));
    REQUIRE(first.count == second.count);
  } else {
    REQUIRE(error.kind == ERROR_INPUT && first.count == 0);
  }
  for (size_t i = 0, at = 0; i < first.count; at = first.spans[i++].end) {
    check_id(tokenizer, first.ids[i]);
    REQUIRE(first.ids[i] == second.ids[i]);
    REQUIRE(at <= first.spans[i].start && first.spans[i].start <= first.spans[i].end);
    REQUIRE(first.spans[i].end <= text.length);
  }
  encoding_free(&first);
  encoding_free(&second);
}

static void check_tokenizer(const Tokenizer *tokenizer, Text text) {
  if (tokenizer_bos(tokenizer) != -1) check_id(tokenizer, tokenizer_bos(tokenizer));
  if (tokenizer_eos(tokenizer) != -1) check_id(tokenizer, tokenizer_eos(tokenizer));
  // A block of its own, so that reading past the text is seen.
  char *copy = malloc(text.length + (text.length == 0));
  REQUIRE(copy);
  memcpy(copy, text.bytes, text.length);
  check_encoding(tokenizer, (Text){copy, utf8_valid_length(copy, text.length)}, 0);
  check_encoding(tokenizer, (Text){copy, text.length}, ENCODE_ADD_SPECIAL | ENCODE_SPECIAL_AS_TEXT);
  free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Text parts = {(const char *)data, size};
  const Text text = take_part(&parts);
  char folder[] = "/dev/shm/mini-infer-fuzz-XXXXXX";
  REQUIRE(mkdtemp(folder));
  place_files(folder, parts, false);
  Error error = {0};
  Tokenizer *tokenizer = tokenizer_open(folder, &(Notices){check_message, NULL}, &error);
  place_files(folder, parts, true);
  REQUIRE(rmdir(folder) == 0);
  if (tokenizer) {
    check_tokenizer(tokenizer, text);
  } else {
    check_refusal(&error, folder);
  }
  tokenizer_close(tokenizer);
  return 0;
}
