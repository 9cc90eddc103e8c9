// The forms that tokenizer files come in, and the message for each that is refused. To stay readable, the
// files here write ` for ".
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/file.h"
#include "tests/unit/tokenizer/helpers.h"

#define VOCABULARY "{`a`:0,`b`:1,`#`:2,`ab`:3,`##`:4,`\\u0120`:5,`<|endoftext|>`:6}"
#define BYTE_LEVEL "{`type`:`ByteLevel`,`add_prefix_space`:false}"
#define METASPACE(fields) "{`type`:`Metaspace`,`replacement`:`\u2581`" fields "}"
#define PIECES ",`vocab`:{`a`:0,`b`:1,`ab`:2,`\u2581`:3,`<0x00>`:4}"
#define STEPS(steps) "`pre_tokenizer`:{`type`:`Sequence`,`pretokenizers`:[" steps "]},"
#define SPLIT(regex) \
  STEPS("{`type`:`Split`,`behavior`:`Isolated`,`pattern`:{`Regex`:`" regex "`}}," BYTE_LEVEL)
#define TEMPLATE(single)                                            \
  "`post_processor`:{`type`:`TemplateProcessing`,`single`:[" single \
  "],"                                                              \
  "`special_tokens`:{`x`:{`ids`:[99]},`many`:{`ids`:[0,0,0,0,0,0,0,0,0]}}},"

static Path put(const char *folder, const char *name, const char *contents) {
  char text[4096];
  const int length = snprintf(text, sizeof text, "%s", contents);
  for (char *quote = text; (quote = strchr(quote, '`'));) *quote = '"';
  return write_file(folder, name, text, (size_t)length);
}

// Of two equal keys the last counts, so `parts` and `model_fields` can replace the defaults.
static Path put_json(const char *folder, const char *parts, const char *model_fields) {
  char text[4096];
  snprintf(text, sizeof text,
           "{`pre_tokenizer`:" BYTE_LEVEL ",%s`model`:{`vocab`:" VOCABULARY ",`merges`:[`a b`]%s}}", parts,
           model_fields);
  return put(folder, "tokenizer.json", text);
}

static void expect_ids(const char *path, const char *text, unsigned flags, const char *ids) {
  Tokenizer *tokenizer = open_or_fail(path);
  Encoding encoding = {0};
  encode_or_fail(tokenizer, text_of(text), flags, &encoding);
  char found[256] = "";
  for (size_t i = 0; i < encoding.count; i++) {
    snprintf(found + strlen(found), sizeof found - strlen(found), "%s%d", i ? " " : "", encoding.ids[i]);
  }
  assert_string_equal(found, ids);
  encoding_free(&encoding);
  tokenizer_close(tokenizer);
}

static void expect_refusal(const char *path, ErrorKind kind, const char *message) {
  Error error = {0};
  if (tokenizer_open(path, NULL, &error)) fail_msg("opened, but expected: %s", message);
  expect_error(&error, kind, message);
  expect_error(&error, kind, path);
}

static void reads_merges_as_people_save_them(void **state) {
  static const char *const forms[] = {"#version: 0.2\n# #\na b\n", "# #\na b",
                                      "#version: 0.2\r\n# #\r\na b\r\n", "\xEF\xBB\xBF# #\na b\n\n"};
  const Path vocabulary = put(*state, "vocab.json", "\xEF\xBB\xBF" VOCABULARY "\r\n");
  assert_false(tokenizer_present(*state));
  expect_refusal(*state, ERROR_FILE, "needs tokenizer.json, or vocab.json and merges.txt");
  for (size_t i = 0; i < COUNT_OF(forms); i++) {
    put(*state, "merges.txt", forms[i]);
    expect_ids(*state, "ab###<|endoftext|>", 0, "3 4 2 6");
  }
  expect_ids(vocabulary.text, "ab", 0, "3");
}

static void reads_json_in_any_layout(void **state) {
  const Path path = put(*state, "any name",
                        "\xEF\xBB\xBF{\r\n `model` : { `merges` : [ [ `\\u0061` , `b` ] , `] \\\\` ] ,\r\n"
                        "`vocab`: {`]\\\\`:7, `]`:4, `\\\\`:5, `a\\u0000b`:3, `\\ud83d\\ude42`:9, `\\``:6, "
                        "`a`:0, `b`:1, `ab`:2}"
                        "}, `other`: {`vocab`: {}}, `pre_tokenizer`:" BYTE_LEVEL "}\r\n");
  put(*state, "tokenizer_config.json", "another tokenizer's");
  expect_ids(path.text, "aab]\\\"", 0, "0 2 7 6");
  Tokenizer *tokenizer = open_or_fail(path.text);
  size_t length = 0;
  assert_int_equal(tokenizer_id_count(tokenizer), 10);
  assert_true(text_equal(token_text(tokenizer, 3), (Text){"a\0b", 3}));
  assert_true(text_equal(token_text(tokenizer, 9), text_of("\U0001F642")));
  static const int32_t without_token[] = {-1, 8, 10};
  for (size_t i = 0; i < COUNT_OF(without_token); i++) {
    assert_null(tokenizer_token(tokenizer, without_token[i], &length));
    assert_false(tokenizer_is_special(tokenizer, without_token[i]));
  }
  tokenizer_close(tokenizer);
}

static void honours_the_loose_forms_settings(void **state) {
  put(*state, "vocab.json", VOCABULARY);
  put(*state, "merges.txt", "a b");
  put(*state, "added_tokens.json", "{`[x]`:8,`[y]`:7}");
  put(*state, "special_tokens_map.json", "{`additional_special_tokens`:[`[y]`]}");
  expect_ids(*state, "[x][y]", 0, "8 7");
  expect_ids(*state, "[x][y]", ENCODE_SPECIAL_AS_TEXT, "8");
  put(*state, "tokenizer_config.json",
      "{`add_prefix_space`:true,`add_bos_token`:true,`bos_token`:`[y]`,"
      "`added_tokens_decoder`:{`8`:{`content`:`[x]`},`7`:{`content`:`[y]`,`lstrip`:true}}}");
  expect_ids(*state, "ab [y]a[x]", ENCODE_ADD_SPECIAL, "7 5 3 7 5 0 8");
  put(*state, "tokenizer_config.json", "{`tokenizer_class`:`Qwen2Tokenizer`}");
  expect_refusal(*state, ERROR_UNSUPPORTED, "tokenizer_class: \"Qwen2Tokenizer\" needs its tokenizer.json");
}

static void names_bos_and_eos(void **state) {
  (void)state;
  static const char *const cases[][3] = {{"gpt2", "<|endoftext|>", "<|endoftext|>"},
                                         {"loose", "<|endoftext|>", "<|im_end|>"},
                                         {"smollm2/tokenizer.json", NULL, "<|im_end|>"},
                                         {"llama3", "<|begin_of_text|>", NULL}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Tokenizer *tokenizer = open_fixture(cases[i][0]);
    const int32_t ids[] = {tokenizer_bos(tokenizer), tokenizer_eos(tokenizer)};
    for (size_t j = 0; j < COUNT_OF(ids); j++) {
      const char *name = cases[i][1 + j];
      assert_true(name ? text_equal(token_text(tokenizer, ids[j]), text_of(name)) : ids[j] == -1);
      assert_int_equal(tokenizer_is_special(tokenizer, ids[j]), name != NULL);
    }
    tokenizer_close(tokenizer);
  }
}

static void keep_notice(void *context, const char *message) {
  snprintf(context, ERROR_MESSAGE_BYTES, "%s", message);
}

static void added_tokens_are_plain_text(void **state) {
  put_json(*state,
           "`added_tokens`:[{`id`:50,`content`:`\u0120x`},{`content`:`<\u00e9>`},{`content`:`\u0120`}],",
           ",`merges`:[],`vocab`:{`<\u00e9>`:0,`\u0120`:1}");
  char message[ERROR_MESSAGE_BYTES] = "";
  Error error;
  Tokenizer *tokenizer = tokenizer_open(*state, &(Notices){keep_notice, message}, &error);
  assert_non_null(strstr(message, "added_tokens[0]: listed with id 50, but gets id 2"));
  assert_true(text_equal(token_text(tokenizer, 2), text_of("\u0120x")));
  assert_true(text_equal(token_text(tokenizer, 0), text_of("<\u00e9>")));
  assert_true(text_equal(token_text(tokenizer, 1), text_of(" ")));  // ordinary spaces have this id too
  tokenizer_close(tokenizer);
}

static void notices_lost_merges(void **state) {
  char message[ERROR_MESSAGE_BYTES] = "";
  const Notices notices = {keep_notice, message};
  Error error;
  tokenizer_close(tokenizer_open(FIXTURES "/loose", &notices, &error));
  assert_string_equal(message, "");
  size_t size = 0;
  char *vocabulary = file_read(FIXTURES "/loose/vocab.json", SIZE_MAX, &size, &error);
  assert_non_null(vocabulary);
  write_file(*state, "vocab.json", vocabulary, size);
  free(vocabulary);
  put(*state, "merges.txt", "#version: 0.2\n");
  tokenizer_close(tokenizer_open(*state, &notices, &error));
  assert_non_null(strstr(message, "merges.txt: no merge gives the vocabulary's last 264 tokens"));
}

static void refuses_by_name_what_is_not_implemented(void **state) {
  static const char *const cases[][3] = {
      {"", ",`type`:`WordPiece`", "model.type: \"WordPiece\""},
      {"", ",`dropout`:0.1", "model.dropout"},
      {"", ",`end_of_word_suffix`:`</w>`", "model.end_of_word_suffix"},
      {"", ",`continuing_subword_prefix`:`##`", "model.continuing_subword_prefix"},
      {"", ",`byte_fallback`:true", "model.byte_fallback"},
      {"`normalizer`:{`type`:`Sequence`,`normalizers`:[{`type`:`NFKC`}]},", "",
       "normalizers[0].type: \"NFKC\""},
      {"`normalizer`:{`type`:`\\u001b[2J`},", "", "\"?[2J\""},
      {"`pre_tokenizer`:null,", "", "pre_tokenizer: has no ByteLevel"},
      {"", ",`type`:`Unigram`", "model.type: \"Unigram\""},
      {STEPS("{`type`:`Metaspace`,`replacement`:`_`}"), "", "pretokenizers[0].replacement"},
      {STEPS(METASPACE(",`prepend_scheme`:`last`")), "", "prepend_scheme: \"last\""},
      {STEPS(METASPACE("") "," BYTE_LEVEL), "", "\"ByteLevel\" after Metaspace"},
      {STEPS(METASPACE("")), "", "model.vocab: has no token for a space"},
      {STEPS(METASPACE("")), PIECES ",`ignore_merges`:true", "model.ignore_merges"},
      {STEPS(METASPACE("")), PIECES ",`byte_fallback`:true", "<0x01> is missing"},
      {STEPS(METASPACE("")) "`decoder`:{`type`:`Strip`,`content`:` `,`start`:1},", PIECES, "only after Fuse"},
      {STEPS(METASPACE("")) "`decoder`:" BYTE_LEVEL ",", PIECES, "decoder.type: \"ByteLevel\""},
      {"`normalizer`:{`type`:`Prepend`,`prepend`:`\u2581`},", "", "Prepend is supported only with Replace"},
      {"`normalizer`:{`type`:`Replace`,`pattern`:{`Regex`:` +`}},", "", "normalizer.pattern.String"},
      {"`normalizer`:{`type`:`Replace`,`pattern`:{`String`:` `},`content`:`\u2581`},", "",
       "pre_tokenizer.type: \"ByteLevel\""},
      {"`decoder`:{`type`:`Strip`},", "", "decoder.type: \"Strip\""},
      {"`post_processor`:{`type`:`RobertaProcessing`},", "", "\"RobertaProcessing\""},
      {TEMPLATE(""), "", "single: must hold the text exactly once"},
      {TEMPLATE("{`SpecialToken`:{`id`:`many`}}"), "", "limit of 8"},
      {STEPS(BYTE_LEVEL ",{`type`:`Digits`}"), "", "\"Digits\" after ByteLevel"},
      {STEPS("{`type`:`Split`,`behavior`:`Contiguous`,`pattern`:{`String`:`a`}}"), "",
       "behavior: \"Contiguous\""},
      {SPLIT("a{1,3}+"), "", "pretokenizers[0].pattern: the syntax at `{1,3}+`"},
      {SPLIT("a{,3}"), "", "{,3}"},
      {SPLIT("\\\\h"), "", "\\h"},
      {SPLIT("\\\\p{Han}"), "", "\\p{Han}"},
      {SPLIT("[a[b]]"), "", "[b]]"},
      {SPLIT("[a-z&&b]"), "", "&&b"},
      {SPLIT("(?m).a"), "", "(?m)"},
      {SPLIT("(?i:ss)"), "", "(?i:ss)"},
      {SPLIT("(*ACCEPT)a"), "", "(*ACCEPT)"},
      {SPLIT("a*"), "", "can match nothing"},
      {SPLIT("\\\\p{L}|\u00e9"), "", "beyond ASCII"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    expect_refusal(put_json(*state, cases[i][0], cases[i][1]).text, ERROR_UNSUPPORTED, cases[i][2]);
  }
}

static void refuses_malformed_json(void **state) {
  static const char *const cases[][3] = {
      {"", ",`vocab`:[]", "model.vocab: expected an object"},
      {"", ",`vocab`:{}", "model.vocab: has no tokens"},
      {"", ",`vocab`:{`a`:0,`b`:0}", "two tokens have id 0"},
      {"", ",`vocab`:{`a`:0,`\\u0061`:1}", "\"a\" is listed twice"},
      {"", ",`vocab`:{`a`:-1}", "the id of \"a\" must be an integer from 0 to 2097151"},
      {"", ",`vocab`:{`a`:1.5}", "must be an integer"},
      {"", ",`vocab`:{`a`:2097152}", "must be an integer"},
      {"", ",`vocab`:{`\\ud800`:0}", "whole Unicode characters"},
      {"", ",`vocab`:{`a`:0,\n`b` 1}", "invalid JSON at line 2"},
      {"", ",`merges`:[\n`a b`],\n`x`:?", "invalid JSON at line 3"},
      {"", ",`merges`:null", "model.merges: expected a list"},
      {"", ",`merges`:[`a b`,`b a`]", "model.merges[1]: \"ba\" is not in the vocabulary"},
      {"", ",`merges`:[`a b #`]", "expected two tokens"},
      {"", ",`merges`:[[`a`]]", "model.merges[0]: expected"},
      {"", ",`unk_token`:`<unk>`", "model.unk_token: is not in the vocabulary"},
      {"`added_tokens`:[{`id`:7}],", "", "added_tokens[0].content"},
      {"`added_tokens`:[{`content`:`x`}],", ",`merges`:[],`vocab`:{`a`:1}", "id 1, which is taken"},
      {TEMPLATE("{`SpecialToken`:{`id`:`x`}}"), "", "special_tokens.x.ids[0]: is no token's id"},
      {SPLIT("(a"), "", "invalid pattern"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    expect_refusal(put_json(*state, cases[i][0], cases[i][1]).text, ERROR_FILE, cases[i][2]);
  }
}

static void says_what_a_wrong_file_is(void **state) {
  static const char *const cases[][3] = {
      {"merges.txt", "version https://git-lfs.example/spec/v1\n", "merges.txt: is a Git LFS pointer"},
      {"merges.txt", "a b\nab\n", "merges.txt: line 2: expected two tokens"},
      {"merges.txt", "a c\n", "merges.txt: line 1: \"c\" is not in the vocabulary"},
      {"merges.txt", "", "merges.txt: is empty"},
      {"merges.txt", "\xFF\xFE#", "merges.txt: is UTF-16"},
      {"merges.txt", "a \xE9\n", "merges.txt: invalid UTF-8 at byte 2"},
      {"vocab.json", "<!DOCTYPE html>", "vocab.json: is an HTML page"},
      {"vocab.json", "{`a`:0,`b", "cut off"},
      {"added_tokens.json", "{`x`:`7`}", "added_tokens.json: x: expected an integer"},
      {"tokenizer_config.json", "[]", "tokenizer_config.json: expected an object"},
      {"tokenizer.json", "version https://git-lfs.example/spec/v1\n", "tokenizer.json: is a Git LFS pointer"},
      {"tokenizer.json", "", "tokenizer.json: is empty"},
      {"tokenizer.json", "{}", "tokenizer.json: model: expected an object"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    put(*state, "vocab.json", VOCABULARY);
    put(*state, "merges.txt", "a b");
    const Path path = put(*state, cases[i][0], cases[i][1]);
    expect_refusal(*state, ERROR_FILE, cases[i][2]);
    remove(path.text);
  }
}

static void gives_up_on_a_pattern_that_explodes(void **state) {
  Tokenizer *tokenizer = open_or_fail(put_json(*state, SPLIT("(a+)+[b#]"), "").text);
  char text[64];
  memset(text, 'a', sizeof text);
  Encoding encoding = {0};
  Error error;
  assert_false(tokenizer_encode(tokenizer, text, sizeof text, 0, &encoding, &error));
  expect_error(&error, ERROR_INPUT, "backtracks too much");
  encoding_free(&encoding);
  tokenizer_close(tokenizer);
}

// More steps than PCRE2 allows by default. The vocabulary has no tab, which keeps the merging short.
static void lets_a_pattern_step_back_over_a_long_run(void **state) {
  enum { LENGTH = 11000000 };
  Tokenizer *tokenizer = open_or_fail(put_json(*state, SPLIT("\\\\s*[\\\\r\\\\n]+|\\\\s+"), "").text);
  char *text = malloc(LENGTH);
  assert_non_null(text);
  Encoding encoding = {0};
  encode_or_fail(tokenizer, (Text){memset(text, '\t', LENGTH), LENGTH}, 0, &encoding);
  assert_int_equal(encoding.dropped_bytes, LENGTH);
  encoding_free(&encoding);
  free(text);
  tokenizer_close(tokenizer);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void) {
  const struct CMUnitTest tests[] = {IN_FOLDER(reads_merges_as_people_save_them),
                                     IN_FOLDER(reads_json_in_any_layout),
                                     IN_FOLDER(honours_the_loose_forms_settings),
                                     cmocka_unit_test(names_bos_and_eos),
                                     IN_FOLDER(added_tokens_are_plain_text),
                                     IN_FOLDER(notices_lost_merges),
                                     IN_FOLDER(refuses_by_name_what_is_not_implemented),
                                     IN_FOLDER(refuses_malformed_json),
                                     IN_FOLDER(says_what_a_wrong_file_is),
                                     IN_FOLDER(gives_up_on_a_pattern_that_explodes),
                                     IN_FOLDER(lets_a_pattern_step_back_over_a_long_run)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
