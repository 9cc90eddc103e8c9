// Masks against trying every token, and compiling when memory runs out.
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "engine/grammar/matcher.h"
#include "kernels/sampling.h"
#include "tests/unit/faults.h"

#include <cmocka.h>

static const char SCHEMA[] =
    "{\"properties\": {\"free\": {\"type\": \"string\"}, \"short\": {\"maxLength\": 5, \"minLength\": 2},"
    " \"word\": {\"pattern\": \"^[a-zé ]+$\"}, \"more\": {\"$ref\": \"#\"}}, \"type\": \"object\","
    " \"required\": [\"short\", \"word\"], \"additionalProperties\": {\"enum\": [1.5, [true]]}}";

static bool fits(Matcher *matcher, Expression *state, const Tokenizer *tokenizer, int32_t token) {
  size_t length = 0;
  const char *bytes = tokenizer_token(tokenizer, token, &length);
  Error error;
  if (!bytes || tokenizer_is_special(tokenizer, token)) return false;
  assert_true(matcher_advance(matcher, state, bytes, length, &error));
  return *state != NOTHING;
}

static void follow_masks(Matcher *matcher, const Tokenizer *tokenizer, const char *text) {
  Expression state = matcher->grammar->starts[REASONING_NONE];
  Error error;
  for (; *text; text++) {
    const uint32_t *mask = matcher_mask(matcher, state, &error);
    assert_non_null(mask);
    for (int32_t token = 0; token < tokenizer_id_count(tokenizer); token++)
      assert_int_equal(mask_allows(mask, token), fits(matcher, &(Expression){state}, tokenizer, token));
    assert_true(matcher_advance(matcher, &state, text, 1, &error));
  }
  assert_true(matcher_may_end(matcher, state));
}

static void masks_hold_the_tokens_that_fit(void **state) {
  (void)state;
  static const char *const folders[] = {"models/tiny", "tests/fixtures/tokenizers/llama2",
                                        "tests/fixtures/tokenizers/added"};
  Error error;
  Grammar *grammar = grammar_compile(GRAMMAR_SCHEMA, SCHEMA, strlen(SCHEMA), &error);
  assert_non_null(grammar);
  for (size_t i = 0; i < COUNT_OF(folders); i++) {
    Tokenizer *tokenizer = tokenizer_open(folders[i], NULL, &error);
    assert_non_null(tokenizer);
    TokenTries *tries = token_tries_create(tokenizer, tokenizer_id_count(tokenizer), &error);
    Matcher *matcher = matcher_create(grammar, tries, &error);
    follow_masks(matcher, tokenizer,
                 "{\"free\": \"a\\n€\\u00e9\",\"short\":\"abé€c\", \"word\": \"thé end\", \"wor\": [true]}");
    matcher_free(matcher);
    token_tries_free(tries);
    tokenizer_close(tokenizer);
  }
  grammar_release(grammar);
}

// Each character of a bounded string is a new state, so this fills the cache of rows several times.
static void counts_on_after_its_cache_is_full(void **state) {
  (void)state;
  static const char schema[] = "{\"type\": \"string\", \"maxLength\": 20000}";
  Error error;
  Grammar *grammar = grammar_compile(GRAMMAR_SCHEMA, schema, strlen(schema), &error);
  Matcher *matcher = matcher_create(grammar, &(TokenTries){0}, &error);
  for (int pass = 0; pass < 2; pass++) {
    Expression at = grammar->starts[REASONING_NONE];
    int taken = -1;
    for (const char *byte = "\""; at != NOTHING; byte = "a", taken++)
      assert_true(matcher_advance(matcher, &at, byte, 1, &error));
    assert_int_equal(taken, 20001);
  }
  matcher_free(matcher);
  grammar_release(grammar);
}

static bool compile_and_mask(const Tokenizer *tokenizer, Error *error) {
  Grammar *grammar = grammar_compile(GRAMMAR_SCHEMA, SCHEMA, strlen(SCHEMA), error);
  TokenTries *tries = grammar ? token_tries_create(tokenizer, tokenizer_id_count(tokenizer), error) : NULL;
  Matcher *matcher = tries ? matcher_create(grammar, tries, error) : NULL;
  const bool is_done = matcher && matcher_mask(matcher, grammar->starts[REASONING_NONE], error);
  matcher_free(matcher);
  token_tries_free(tries);
  grammar_release(grammar);
  return is_done;
}

static void survives_every_failed_allocation(void **state) {
  (void)state;
  Error error;
  Tokenizer *tokenizer = tokenizer_open("tests/fixtures/tokenizers/gpt2", NULL, &error);
  const int held = faults_held();
  for (int n = 1, is_done = false; !is_done; n++) {
    faults_arm(FAULT_ALLOCATION, n);
    is_done = compile_and_mask(tokenizer, &error);
    assert_int_equal(is_done, faults_calls(FAULT_ALLOCATION) < n);
    faults_arm(FAULT_ALLOCATION, 0);
    if (!is_done) assert_non_null(strstr(error.message, faults_message(FAULT_ALLOCATION)));
    assert_int_equal(faults_held(), held);
  }
  tokenizer_close(tokenizer);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(masks_hold_the_tokens_that_fit),
                                     cmocka_unit_test(counts_on_after_its_cache_is_full),
                                     cmocka_unit_test(survives_every_failed_allocation)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
