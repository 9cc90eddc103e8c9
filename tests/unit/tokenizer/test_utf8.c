// UTF-8 checks, repair and streaming. The repaired texts are those of Python's errors="replace".
#include "engine/base/utf8.h"
#include "tests/unit/tokenizer/helpers.h"

#define BAD "\xEF\xBF\xBD"

static void finds_and_repairs_faults(void **state) {
  (void)state;
  static const struct {
    const char *text, *repaired;
    size_t valid, tail;
  } cases[] = {
      {"", "", 0, 0},
      {"plain \xC3\xA9\xE2\x82\xAC\xF0\x9F\x99\x82", "plain \xC3\xA9\xE2\x82\xAC\xF0\x9F\x99\x82", 15, 0},
      {"123456789\x80 and more", "123456789" BAD " and more", 9, 0},
      {"x\xC3", "x" BAD, 1, 1},
      {"x\xE2\x82", "x" BAD, 1, 2},
      {"x\xF0\x9F\x99", "x" BAD, 1, 3},
      {"\xF0\x9F\x99x\xE2\x82\xC3", BAD "x" BAD BAD, 0, 1},
      {"\xC0\x80", BAD BAD, 0, 0},  // overlong
      {"\xE0\x9F", BAD BAD, 0, 0},
      {"\xF0\x8F\xBF\xBF", BAD BAD BAD BAD, 0, 0},
      {"\xED\xA0\x80", BAD BAD BAD, 0, 0},          // a surrogate
      {"\xF4\x90\x80\x80", BAD BAD BAD BAD, 0, 0},  // past U+10FFFF
      {"\xF5", BAD, 0, 0},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const Text text = text_of(cases[i].text);
    char repaired[64] = {0};
    assert_int_equal(utf8_valid_length(text.bytes, text.length), cases[i].valid);
    assert_int_equal(utf8_incomplete_tail(text.bytes, text.length), cases[i].tail);
    assert_int_equal(utf8_repair(repaired, text.bytes, text.length), strlen(cases[i].repaired));
    assert_string_equal(repaired, cases[i].repaired);
  }
}

static void every_code_point_survives_a_round_trip(void **state) {
  (void)state;
  for (uint32_t point = 0; point <= 0x10FFFF; point = point == 0xD7FF ? 0xE000 : point + 1) {
    char bytes[UTF8_MAX_BYTES];
    uint32_t decoded = 0;
    const size_t length = utf8_encode(bytes, point);
    assert_int_equal(utf8_valid_length(bytes, length), length);
    assert_int_equal(utf8_incomplete_tail(bytes, length - 1), length - 1);
    assert_int_equal(utf8_decode(bytes, &decoded), length);
    assert_int_equal(decoded, point);
  }
}

// Every text of five bytes, drawn from one byte of each kind, arrives a byte at a time.
static void streamed_repair_equals_whole(void **state) {
  (void)state;
  enum { LENGTH = 5, KINDS = 8, TEXTS = 1 << 15 };
  static const char kinds[KINDS] = "x\x80\xA0\xC3\xE0\xED\xF1\xFF";
  for (int number = 0; number < TEXTS; number++) {
    char text[LENGTH], whole[UTF8_REPAIR_GROWTH * LENGTH], streamed[sizeof whole];
    size_t sent = 0, written = 0;
    for (size_t i = 0; i < LENGTH; i++) {
      text[i] = kinds[(number >> 3 * i) % KINDS];
      const size_t ready =
          i + 1 - sent - (i + 1 < LENGTH ? utf8_incomplete_tail(text + sent, i + 1 - sent) : 0);
      written += utf8_repair(streamed + written, text + sent, ready);
      sent += ready;
    }
    assert_int_equal(utf8_repair(whole, text, LENGTH), written);
    assert_memory_equal(whole, streamed, written);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(finds_and_repairs_faults),
                                     cmocka_unit_test(every_code_point_survives_a_round_trip),
                                     cmocka_unit_test(streamed_repair_equals_whole)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
