// Ids against those that the `tokenizers` library gave, spans, and properties that hold for any text.
#include <pthread.h>
#include <stdlib.h>

#include "engine/base/utf8.h"
#include "loaders/json.h"
#include "tests/unit/tokenizer/helpers.h"

static const char *const NAMES[] = {"gpt2",  "loose",   "smollm2", "qwen2",   "llama3",
                                    "added", "unknown", "llama2",  "mistral", "gemma"};

static bool ids_equal(const Encoding *encoding, const Json *expected) {
  for (size_t i = 0; i < encoding->count; i++) {
    if (json_object_get_int(json_item(expected, i).value) != encoding->ids[i]) return false;
  }
  return encoding->count == json_count(expected);
}

static void gives_the_librarys_ids(void **state) {
  (void)state;
  static const unsigned flags[] = {0, ENCODE_ADD_SPECIAL | ENCODE_SPECIAL_AS_TEXT | ENCODE_SPANS};
  Json root;
  Error error;
  assert_true(json_read_file(&root, FIXTURES "/expected.json", SIZE_MAX, &error));
  const Json texts = json_field(&root, "texts"), ids = json_field(&root, "ids");
  assert_int_equal(json_count(&ids), COUNT_OF(NAMES));
  assert_true(json_count(&texts) > 0);
  Encoding encoding = {0};
  for (size_t name = 0; name < COUNT_OF(NAMES); name++) {
    Tokenizer *tokenizer = open_fixture(NAMES[name]);
    const Json rows = json_field(&ids, NAMES[name]);
    for (size_t i = 0; i < json_count(&texts) * COUNT_OF(flags); i++) {
      const Json item = json_item(&texts, i / 2), row = json_item(&rows, i / 2),
                 expected = json_item(&row, i % 2);
      Text text = {0};
      assert_true(json_get_text(&text.bytes, &text.length, &item, NULL, &error));
      encode_or_fail(tokenizer, text, flags[i % 2], &encoding);
      if (!ids_equal(&encoding, &expected)) fail_msg("%s differs", expected.path);
    }
    tokenizer_close(tokenizer);
  }
  encoding_free(&encoding);
  json_close(&root);
}

// Decoding gives the text back, and each span holds its token's bytes.
static void expect_round_trip(const Tokenizer *tokenizer, Text text) {
  Encoding encoding = {0};
  encode_or_fail(tokenizer, text, ENCODE_SPANS, &encoding);
  size_t at = 0;
  for (size_t i = 0; i < encoding.count; i++) {
    assert_int_equal(encoding.spans[i].start, at);
    assert_in_range(encoding.spans[i].end, at, text.length);
    assert_true(
        text_equal(token_text(tokenizer, encoding.ids[i]), text_slice(text, at, encoding.spans[i].end)));
    at = encoding.spans[i].end;
  }
  assert_int_equal(at, text.length);
  encoding_free(&encoding);
}

static TextBuffer random_text(unsigned seed, int parts) {
  static const char *const common[] = {" ",   "  ", "\n", "\r\n",          "'s",
                                       "the", "7",  "zz", "<|endoftext|>", "<a>"};
  static const int limits[] = {0x80, 0xD800, 0x110000};
  TextBuffer text = {0};
  for (int i = 0; i < parts; i++) {
    const uint32_t point = (uint32_t)(rand_r(&seed) % limits[i % 3]);
    char bytes[UTF8_MAX_BYTES];
    const bool is_common = rand_r(&seed) % 2 || (point >= 0xD800 && point < 0xE000);
    const Text part =
        is_common ? text_of(common[point % COUNT_OF(common)]) : (Text){bytes, utf8_encode(bytes, point)};
    buffer_append(&text, part);
  }
  return text;
}

static void decoding_undoes_encoding(void **state) {
  (void)state;
  static const char *const lossless[] = {"gpt2", "loose", "llama3"};
  for (size_t i = 0; i < COUNT_OF(lossless); i++) {
    Tokenizer *tokenizer = open_fixture(lossless[i]);
    for (unsigned seed = 0; seed < 2000; seed++) {
      const TextBuffer text = random_text(seed, (int)(seed % 40));
      expect_round_trip(tokenizer, buffer_text(&text));
      free(text.bytes);
    }
    tokenizer_close(tokenizer);
  }
}

static TextBuffer megabyte_of(const char *unit) {
  TextBuffer text = {0};
  while (text.length < 1000000 && !text.failed) buffer_put(&text, unit);
  assert_false(text.failed);
  return text;
}

// Quadratic time would not finish, and recursion would overflow the stack.
static void takes_long_runs(void **state) {
  (void)state;
  static const char *const cases[][2] = {{"gpt2", "z"},    {"gpt2", "-"},      {"gpt2", "\n"},
                                         {"smollm2", "7"}, {"llama3", " "},    {"llama3", "\n"},
                                         {"llama3", "7"},  {"loose", "<"},     {"gemma", "z"},
                                         {"mistral", " "}, {"gemma", "the, "}, {"gemma", "\u4e00"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Tokenizer *tokenizer = open_fixture(cases[i][0]);
    const TextBuffer text = megabyte_of(cases[i][1]);
    expect_round_trip(tokenizer, buffer_text(&text));
    free(text.bytes);
    tokenizer_close(tokenizer);
  }
}

static void sorts_a_long_run_of_marks(void **state) {
  (void)state;
  Tokenizer *tokenizer = open_fixture("qwen2");
  const TextBuffer text = megabyte_of("\u0301\u0334");
  Encoding encoding = {0};
  encode_or_fail(tokenizer, buffer_text(&text), 0, &encoding);
  size_t at = 0;
  for (size_t i = 0; i < encoding.count; i++) {
    const Text token = token_text(tokenizer, encoding.ids[i]);
    for (size_t j = 0; j < token.length; j++, at++) {
      assert_int_equal(token.bytes[j], (at < text.length / 2 ? "\u0334" : "\u0301")[at % 2]);
    }
  }
  assert_int_equal(at, text.length);
  encoding_free(&encoding);
  free(text.bytes);
  tokenizer_close(tokenizer);
}

static void expect_span(const Encoding *encoding, size_t index, size_t start, size_t end) {
  assert_true(index < encoding->count);
  assert_int_equal(encoding->spans[index].start, start);
  assert_int_equal(encoding->spans[index].end, end);
}

static void spans_point_into_the_original(void **state) {
  (void)state;
  Tokenizer *tokenizer = open_fixture("added");
  Encoding encoding = {0};
  // A template, a stripping token, an added space, and a token that is found after NFC shortened the text.
  encode_or_fail(tokenizer, text_of("<right>  Q<u\u0308>Q  <left>"), ENCODE_SPANS | ENCODE_ADD_SPECIAL,
                 &encoding);
  static const TokenSpan expected[] = {{0, 0},   {0, 9},   {9, 9},   {9, 10}, {10, 15},
                                       {15, 15}, {15, 16}, {16, 24}, {24, 24}};
  assert_int_equal(encoding.count, COUNT_OF(expected));
  for (size_t i = 0; i < COUNT_OF(expected); i++)
    expect_span(&encoding, i, expected[i].start, expected[i].end);
  encoding_free(&encoding);
  tokenizer_close(tokenizer);
}

static void an_added_space_has_no_span_and_a_mark_has_its_own(void **state) {
  (void)state;
  static const char *const names[] = {"llama2", "mistral"};
  for (size_t name = 0; name < COUNT_OF(names); name++) {
    Tokenizer *tokenizer = open_fixture(names[name]);
    Encoding encoding = {0};
    encode_or_fail(tokenizer, text_of("Q\u2581Q\u00ff</s>"), ENCODE_SPANS, &encoding);
    static const TokenSpan expected[] = {{0, 0}, {0, 1}, {1, 4}, {4, 5}, {5, 6}, {6, 7}, {7, 11}};
    assert_int_equal(encoding.count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
      expect_span(&encoding, i, expected[i].start, expected[i].end);
    encoding_free(&encoding);
    tokenizer_close(tokenizer);
  }
}

static void counts_dropped_bytes(void **state) {
  (void)state;
  Tokenizer *tokenizer = open_fixture("smollm2");
  Encoding encoding = {0};
  encode_or_fail(tokenizer, text_of("Q\x04\x1DQ"), ENCODE_SPANS, &encoding);
  assert_int_equal(encoding.dropped_bytes, 2);
  expect_span(&encoding, 1, 3, 4);
  encode_or_fail(tokenizer, text_of("Q"), 0, &encoding);
  assert_int_equal(encoding.dropped_bytes, 0);
  encoding_free(&encoding);
  tokenizer_close(tokenizer);
}

static void refuses_invalid_utf8(void **state) {
  (void)state;
  Tokenizer *tokenizer = open_fixture("gpt2");
  Encoding encoding = {0};
  Error error;
  assert_false(tokenizer_encode(tokenizer, "caf\xE9 noir", 9, 0, &encoding, &error));
  expect_error(&error, ERROR_INPUT, "offset 3");
  encoding_free(&encoding);
  tokenizer_close(tokenizer);
}

typedef struct {
  const Tokenizer *tokenizer;
  Text text;
  Encoding encoding;
} Job;

static void *run_job(void *context) {
  Job *job = context;
  Error error;
  tokenizer_encode(job->tokenizer, job->text.bytes, job->text.length, 0, &job->encoding, &error);
  return NULL;
}

static void threads_share_a_tokenizer(void **state) {
  (void)state;
  Tokenizer *shared = open_fixture("qwen2"), *own = open_fixture("qwen2");
  const TextBuffer text = random_text(1, 100000);
  Encoding expected = {0};
  encode_or_fail(own, buffer_text(&text), 0, &expected);
  Job jobs[4];
  pthread_t threads[COUNT_OF(jobs)];
  for (size_t i = 0; i < COUNT_OF(jobs); i++) {
    jobs[i] = (Job){.tokenizer = shared, .text = buffer_text(&text)};
    assert_int_equal(pthread_create(&threads[i], NULL, run_job, &jobs[i]), 0);
  }
  for (size_t i = 0; i < COUNT_OF(jobs); i++) {
    pthread_join(threads[i], NULL);
    assert_int_equal(jobs[i].encoding.count, expected.count);
    assert_memory_equal(jobs[i].encoding.ids, expected.ids, expected.count * sizeof *expected.ids);
    encoding_free(&jobs[i].encoding);
  }
  encoding_free(&expected);
  free(text.bytes);
  tokenizer_close(shared);
  tokenizer_close(own);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(gives_the_librarys_ids),
                                     cmocka_unit_test(decoding_undoes_encoding),
                                     cmocka_unit_test(takes_long_runs),
                                     cmocka_unit_test(sorts_a_long_run_of_marks),
                                     cmocka_unit_test(spans_point_into_the_original),
                                     cmocka_unit_test(an_added_space_has_no_span_and_a_mark_has_its_own),
                                     cmocka_unit_test(counts_dropped_bytes),
                                     cmocka_unit_test(refuses_invalid_utf8),
                                     cmocka_unit_test(threads_share_a_tokenizer)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
