// The safetensors parser, on buffers of exactly their size, so that the sanitizers see any read past the end.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "loaders/checkpoint/safetensors.h"
#include "tests/unit/checkpoint/support.h"

// Headers are written with ' for ".
#define ENTRY(dtype, shape, offsets) "{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"
#define ONE(dtype, shape, offsets) "{'a':" ENTRY(dtype, shape, offsets) "}"

typedef struct {
  unsigned char *bytes;
  Safetensors contents;
  Error error;
  bool parsed;
} Trial;

// The header is padded with spaces to `length`. Data byte i is i.
static Trial try_padded(const char *header, size_t length, size_t data_bytes) {
  Trial trial = {.bytes = malloc(8 + length + data_bytes)};
  for (size_t i = 0; i < 8; i++) trial.bytes[i] = (unsigned char)((uint64_t)length >> (8 * i));
  memset(trial.bytes + 8, ' ', length);
  for (size_t i = 0; header[i]; i++) trial.bytes[8 + i] = header[i] == '\'' ? '"' : header[i];
  for (size_t i = 0; i < data_bytes; i++) trial.bytes[8 + length + i] = (unsigned char)i;
  trial.parsed = safetensors_parse(&trial.contents, "m", trial.bytes, 8 + length + data_bytes, &trial.error);
  return trial;
}

static Trial try_header(const char *header, size_t data_bytes) {
  return try_padded(header, strlen(header), data_bytes);
}

static void finish(Trial *trial) {
  safetensors_close(&trial->contents);
  free(trial->bytes);
}

// Among these lengths are those whose bytes begin like HTML (0x3C), JSON (0x7B) and a pickle (0x0280).
static void takes_any_header_length(void **state) {
  (void)state;
  static const char header[] = ONE("F32", "2", "0,8");
  for (size_t length = strlen(header); length < 0x600; length++) {
    Trial trial = try_padded(header, length, 8);
    assert_true(trial.parsed);
    assert_ptr_equal(trial.contents.tensors[0].data, trial.bytes + 8 + length);
    finish(&trial);
  }
}

static void takes_every_liberty_of_the_format(void **state) {
  (void)state;
  static const struct {
    const char *header;
    size_t data_bytes, count;
  } cases[] = {
      {"{}", 0, 0},
      {" \r\n\t" ONE("F32", "1", "0,4") "\n ", 4, 1},
      {ONE("F32", "", "0,4"), 4, 1},
      {ONE("F32", "3,0,5", "0,0"), 0, 1},
      {ONE("U8", "1,1,1,1,1,1,1,1,2,3", "0,6"), 6, 1},
      {"{'a':{'data_offsets':[0,2],'extra':{'x':[1]},'shape':[1],'dtype':'F16'}}", 2, 1},
      {"{'__metadata__':null,'a':" ENTRY("U8", "1", "0,1") "}", 1, 1},
      {"{'a':" ENTRY("U8", "1", "0,1") ",'__metadata__':{'format':'pt'}}", 1, 1},
      {"{'a':" ENTRY("U8", "1", "0,1") ",'b':" ENTRY("U8", "0", "0,0") ",'c':" ENTRY("U8", "0", "1,1") "}", 1,
       3},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Trial trial = try_header(cases[i].header, cases[i].data_bytes);
    if (!trial.parsed) fail_msg("%s: %s", cases[i].header, trial.error.message);
    assert_int_equal(trial.contents.count, cases[i].count);
    finish(&trial);
  }
}

static void sorts_entries_and_unescapes_names(void **state) {
  (void)state;
  Trial trial =
      try_header("{'h\\u002e\\u00e9':" ENTRY("BF16", "2,3", "4,16") ",'z':" ENTRY("I32", "1", "0,4") "}", 16);
  assert_true(trial.parsed);
  const Tensor *tensors = trial.contents.tensors;
  assert_false(tensors[0].is_float);
  assert_string_equal(tensors[1].name, "h.\xC3\xA9");
  assert_true(tensors[1].is_float && tensors[1].type == DTYPE_BF16);
  assert_true(tensors[1].rank == 2 && tensors[1].shape[0] == 2 && tensors[1].shape[1] == 3);
  assert_int_equal(tensors[1].data[0], 4);
  finish(&trial);
}

static void knows_every_width(void **state) {
  (void)state;
  static const struct {
    size_t bits;
    const char *names[9];
  } widths[] = {
      {4, {"F4"}},
      {6, {"F6_E2M3", "F6_E3M2"}},
      {8, {"BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"}},
      {16, {"I16", "U16", "F16", "BF16"}},
      {32, {"I32", "U32", "F32"}},
      {64, {"I64", "U64", "F64", "C64"}},
  };
  for (size_t i = 0; i < COUNT_OF(widths); i++) {
    for (const char *const *name = widths[i].names; *name; name++) {
      char header[128];
      snprintf(header, sizeof header, ONE("%s", "8", "0,%zu"), *name, widths[i].bits);
      Trial trial = try_header(header, widths[i].bits);
      if (!trial.parsed) fail_msg("%s", trial.error.message);
      finish(&trial);
    }
  }
}

static void refuses_malformed_headers(void **state) {
  (void)state;
  static const struct {
    const char *header;
    size_t data_bytes;
    const char *message;
  } cases[] = {
      {ONE("U8", "4", "1,5"), 5, "m: tensor a follows a hole"},
      {"{'a':" ENTRY("U8", "4", "0,4") ",'b':" ENTRY("U8", "4", "3,7") "}", 7, "tensor b overlaps another"},
      {"{'a':" ENTRY("U8", "4", "0,4") ",'b':" ENTRY("U8", "4", "0,4") "}", 4, "tensor b overlaps another"},
      {"{'a':" ENTRY("U8", "4", "0,4") ",'a':" ENTRY("U8", "4", "4,8") "}", 8, "follows a hole"},
      {ONE("U8", "4", "0,4"), 5, "data follows the last tensor"},
      {ONE("U8", "-4", "0,4"), 4, "a.shape[0]: is -4, but must be at least 0"},
      {ONE("U8", "2,2.0", "0,4"), 4, "a.shape[1]: expected an integer, found a decimal"},
      {ONE("U8", "null", "0,0"), 0, "a.shape[0]: expected an integer"},
      {ONE("U8", "4294967296,4294967296", "0,0"), 0, "a.shape: its size overflows"},
      {ONE("U8", "18446744073709551616", "0,0"), 0, "a.shape[0]: does not fit"},
      {ONE("F4", "3", "0,2"), 2, "does not fill whole bytes"},
      {ONE("F32", "2", "0,4"), 4, "a.data_offsets: span 4 bytes, but dtype and shape need 8"},
      {ONE("U8", "4", "4,0"), 4, "span -4 bytes"},
      {ONE("U8", "4", "-4,0"), 4, "a.data_offsets[0]: is -4"},
      {ONE("U8", "4", "0,4,8"), 4, "expected [begin, end]"},
      {ONE("U8", "1000000000000000000", "0,1000000000000000000"), 4, "cut off"},
      {"{'a':{'shape':[],'data_offsets':[0,4]}}", 4, "a.dtype: expected a string, found nothing"},
      {"{'a':3}", 0, "m: a: expected an object"},
      {" []", 0, "m: expected an object"},
      {"{'a\\u0000b':" ENTRY("U8", "1", "0,1") "}", 1, "\\u0000"},
      {"{'\xFF':" ENTRY("U8", "1", "0,1") "}", 1, "not UTF-8"},
      {"", 64, "no JSON header"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Trial trial = try_header(cases[i].header, cases[i].data_bytes);
    assert_false(trial.parsed);
    expect_error(&trial.error, ERROR_FILE, cases[i].message);
    finish(&trial);
  }
  Trial trial = try_header(ONE("F12", "2", "0,3"), 3);
  assert_false(trial.parsed);
  expect_error(&trial.error, ERROR_UNSUPPORTED, "a.dtype: unknown type \"F12\"");
  finish(&trial);
}

static void limits_the_header(void **state) {
  (void)state;
  Safetensors contents;
  Error error;
  assert_false(safetensors_parse(&contents, "m", "\x00\xE1\xF5\x05\0\0\0\0{}", 10, &error));
  expect_error(&error, ERROR_FILE, "expected at least 100000008 bytes, found 10");
  assert_false(safetensors_parse(&contents, "m", "\x01\xE1\xF5\x05\0\0\0\0{}", 10, &error));
  expect_error(&error, ERROR_FILE, "above the limit of 100000000");
}

static void refuses_a_checkpoint_cut_at_every_length(void **state) {
  (void)state;
  Error error;
  size_t size = 0;
  unsigned char *whole = (unsigned char *)file_read(BASE_MODEL "/model.safetensors", SIZE_MAX, &size, &error);
  assert_non_null(whole);
  const size_t data_start = 8 + whole[0] + 256 * (size_t)whole[1];
  for (size_t length = 0; length <= size; length++) {
    void *cut = memcpy(malloc(length ? length : 1), whole, length);
    Safetensors contents;
    assert_int_equal(safetensors_parse(&contents, "m", cut, length, &error), length == size);
    char message[64];
    snprintf(message, sizeof message, " %zu bytes, found %zu;",
             length <= 8           ? 8
             : length < data_start ? data_start
                                   : size,
             length);
    if (length < size) expect_error(&error, ERROR_FILE, "m: the file is cut off");
    if (length < size) expect_error(&error, ERROR_FILE, message);
    safetensors_close(&contents);
    free(cut);
  }
  free(whole);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(takes_any_header_length),
      cmocka_unit_test(takes_every_liberty_of_the_format),
      cmocka_unit_test(sorts_entries_and_unescapes_names),
      cmocka_unit_test(knows_every_width),
      cmocka_unit_test(refuses_malformed_headers),
      cmocka_unit_test(limits_the_header),
      cmocka_unit_test(refuses_a_checkpoint_cut_at_every_length),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
