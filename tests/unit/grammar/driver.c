// Answers one line of JSON for each line {"schema" or "regex": SOURCE, "texts": [...], "walks": N}: either
// {"error"}, or {"accepts": [whether each text is allowed], "walks": [random texts that came to an end]}.
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/json_writer.h"
#include "engine/base/utf8.h"
#include "loaders/json.h"
#include "tests/unit/grammar/random_walk.h"

static void try_grammar(TextBuffer *out, Grammar *grammar, json_object *question) {
  Error error;
  Matcher *matcher = matcher_create(grammar, &(TokenTries){0}, &error);
  if (!matcher) abort();
  json_object *texts = json_object_object_get(question, "texts");
  json_begin(out, "accepts", '[');
  for (size_t i = 0; i < json_object_array_length(texts); i++) {
    json_object *text = json_object_array_get_idx(texts, i);
    Expression state = grammar->starts[REASONING_NONE];
    if (!matcher_advance(matcher, &state, json_object_get_string(text), json_object_get_string_len(text),
                         &error))
      abort();
    json_put_bool(out, NULL, matcher_may_end(matcher, state));
  }
  json_end(out, ']');
  json_begin(out, "walks", '[');
  uint64_t random = grammar->length << 32;
  for (int i = json_object_get_int(json_object_object_get(question, "walks")); i > 0; i--) {
    TextBuffer text = {0};
    buffer_put(&text, "");
    const WalkResult result = random_walk(&text, matcher, &random, 600);
    if (result > WALK_TOO_LONG || (result == WALK_ENDED && !utf8_check(text.bytes, text.length, &error)))
      abort();
    if (result == WALK_ENDED) json_put_bytes(out, NULL, text.bytes, text.length);
    buffer_free(&text);
  }
  json_end(out, ']');
  matcher_free(matcher);
}

int main(void) {
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
    json_object *question = json_tokener_parse(line), *regex = json_object_object_get(question, "regex");
    json_object *source = regex ? regex : json_object_object_get(question, "schema");
    Error error;
    Grammar *grammar = grammar_compile(regex ? GRAMMAR_REGEX : GRAMMAR_SCHEMA, json_object_get_string(source),
                                       json_object_get_string_len(source), &error);
    TextBuffer out = {0};
    json_begin(&out, NULL, '{');
    if (grammar) try_grammar(&out, grammar, question);
    if (!grammar) json_put_string(&out, "error", error.message);
    json_end(&out, '}');
    puts(out.bytes);
    buffer_free(&out);
    grammar_release(grammar);
    json_object_put(question);
  }
  free(line);
  return 0;
}
