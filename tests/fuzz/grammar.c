// The input is a JSON Schema, and also serves as a tool's parameters and as a regular expression. What is
// accepted has no dead end, and its texts are UTF-8, and for a schema JSON.
#include "engine/base/utf8.h"
#include "loaders/json.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/grammar/random_walk.h"

static void check_json(const TextBuffer *text) {
  json_tokener *tokener = json_tokener_new_ex((int)text->length + 1);
  json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
  json_object_put(json_tokener_parse_ex(tokener, text->bytes, (int)text->length + 1));
  REQUIRE(json_tokener_get_error(tokener) == json_tokener_success);
  json_tokener_free(tokener);
}

static Grammar *compile(GrammarKind kind, const char *source, size_t size, Error *error) {
  if (kind != GRAMMAR_CALLS) return grammar_compile(kind, source, size, error);
  TextBuffer tools = {0};
  buffer_format(&tools, "[{\"function\": {\"name\": \"f\", \"parameters\": %.*s}}]", (int)size, source);
  const CallRules rules = {tools.bytes, "", "", size % CALL_STYLES, .is_required = true, .is_parallel = true};
  Grammar *grammar = grammar_compile_calls(&rules, error);
  buffer_free(&tools);
  return grammar;
}

// Returns whether it was accepted.
static bool try_as(GrammarKind kind, const char *source, size_t size) {
  Error error = {0};
  Grammar *grammar = compile(kind, source, size, &error);
  if (!grammar) {
    check_refusal(&error, "");
    return false;
  }
  Matcher *matcher = matcher_create(grammar, &(TokenTries){0}, &error);
  REQUIRE(matcher);
  uint64_t random = size;
  for (int i = 0; i < 3; i++) {
    TextBuffer text = {0};
    buffer_put(&text, "");
    const WalkResult result = random_walk(&text, matcher, &random, 100);
    REQUIRE(result != WALK_STUCK);
    if (result == WALK_ENDED) REQUIRE(utf8_valid_length(text.bytes, text.length) == text.length);
    if (result == WALK_ENDED && kind == GRAMMAR_SCHEMA) check_json(&text);
    buffer_free(&text);
  }
  matcher_free(matcher);
  grammar_release(grammar);
  return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (try_as(GRAMMAR_SCHEMA, (const char *)data, size)) try_as(GRAMMAR_CALLS, (const char *)data, size);
  if (size < 200) try_as(GRAMMAR_REGEX, (const char *)data, size);
  return 0;
}
