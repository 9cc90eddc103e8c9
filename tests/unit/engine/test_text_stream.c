// However bytes are cut into tokens, the stream gives the text that one pass over all of them gives.
#include <string.h>

#include "engine/base/memory.h"
#include "engine/base/utf8.h"
#include "engine/text_stream.h"
#include "tests/unit/engine/support.h"

enum { TOKENS = 12, TOKEN_BYTES = 4, MAX_BYTES = TOKENS * TOKEN_BYTES * UTF8_REPAIR_GROWTH };

static void assert_ready(const TextStream *stream, const char *expected) {
  assert_int_equal(stream->ready, strlen(expected));
  assert_memory_equal(stream->text, expected, stream->ready);
}

static TextStream open_stream(const char *stops, size_t bytes) {
  TextStream stream;
  Error error;
  assert_true(text_stream_open(&stream, TOKENS, TOKEN_BYTES, stops, bytes, &error));
  return stream;
}

static void only_what_may_start_a_stop_is_held(void **state) {
  (void)state;
  TextStream stream = open_stream("aab\0", 5);
  assert_false(text_stream_add(&stream, "xaa", 3, true));
  assert_ready(&stream, "x");
  assert_false(text_stream_add(&stream, "a", 1, true));
  assert_ready(&stream, "xa");
  assert_false(text_stream_add(&stream, "c", 1, true));
  assert_ready(&stream, "xaaac");
  assert_true(text_stream_add(&stream, "aab\xC3", 4, true));
  text_stream_end(&stream);
  assert_ready(&stream, "xaaac");
  text_stream_close(&stream);
}

static void a_complete_stop_wins_over_an_earlier_unfinished_one(void **state) {
  (void)state;
  TextStream stream = open_stream("abcd\0bc\0", 9);
  assert_true(text_stream_add(&stream, "abc", 3, true));
  assert_ready(&stream, "a");
  text_stream_close(&stream);
}

static void the_worst_growth_fits(void **state) {
  (void)state;
  TextStream stream = open_stream("", 1);
  for (int i = 0; i < TOKENS; i++)
    assert_false(text_stream_add(&stream, "\xFF\xFF\xFF\xE2", TOKEN_BYTES, true));
  text_stream_end(&stream);
  assert_int_equal(stream.ready, MAX_BYTES);
  text_stream_close(&stream);
}

static void streamed_text_equals_unstreamed(void **state) {
  (void)state;
  static const char alphabet[] = "aab\0\xC3\xA9\xE2\x82\xAC\xF0\x9F\xFF";
  static const char stops[][8] = {"", "ab", "aab", "\xC3\xA9", "a\xEF\xBF\xBD"};
  uint64_t seed = 7;
  int stopped_runs = 0;
  for (int round = 0; round < 20000; round++) {
    const char *stop = stops[round % COUNT_OF(stops)];
    TextStream stream = open_stream(stop, sizeof stops[0]);
    char bytes[TOKENS * TOKEN_BYTES], whole[MAX_BYTES];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = alphabet[random_below(&seed, sizeof alphabet - 1)];
    size_t cuts[TOKENS + 1] = {0};
    for (int i = 0; i < TOKENS; i++) cuts[i + 1] = cuts[i] + random_below(&seed, TOKEN_BYTES + 1);
    size_t length = utf8_repair(whole, bytes, cuts[TOKENS]);
    const char *found = *stop ? memmem(whole, length, stop, strlen(stop)) : NULL;
    if (found) length = found - whole;
    stopped_runs += found != NULL;

    bool stopped = false;
    for (int i = 0; i < TOKENS && !stopped; i++) {
      stopped = text_stream_add(&stream, bytes + cuts[i], cuts[i + 1] - cuts[i], true);
      assert_true(stream.ready <= length);
      assert_int_equal(utf8_valid_length(stream.text, stream.ready), stream.ready);
    }
    text_stream_end(&stream);
    assert_int_equal(stream.ready, length);
    assert_memory_equal(stream.text, whole, length);
    text_stream_close(&stream);
  }
  assert_true(stopped_runs > 1000);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_what_may_start_a_stop_is_held),
      cmocka_unit_test(a_complete_stop_wins_over_an_earlier_unfinished_one),
      cmocka_unit_test(the_worst_growth_fits),
      cmocka_unit_test(streamed_text_equals_unstreamed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
