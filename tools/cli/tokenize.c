// `mini-infer tokenize`: a text's token ids, without fetching or reading the model's weights.
#include <stdlib.h>

#include "tools/common/session.h"
#include "tools/common/table.h"
#include "tools/common/terminal.h"

typedef struct {
  minf_tokenizer *tokenizer;
  int32_t *ids;
  size_t *offsets;  // [count, 2], with --per-token
  size_t count;
} Tokens;

static void add_json(TextBuffer *json, const Tokens *tokens, bool per_token) {
  json_begin(json, NULL, '{');
  json_put_ids(json, "tokens", tokens->ids, tokens->count);
  json_put_integer(json, "count", (int64_t)tokens->count);
  if (per_token) {
    json_begin(json, "per_token", '[');
    for (size_t i = 0; i < tokens->count; i++) {
      open_token(json, tokens->tokenizer, tokens->ids[i], &tokens->offsets[2 * i]);
      json_end(json, '}');
    }
    json_end(json, ']');
  }
  buffer_put(json, "}\n");
}

static void add_table(TextBuffer *out, const Tokens *tokens) {
  Table table = {.layout = "rrrl", .heading_rows = 1};
  table_cells(&table, "id|start|end|text");
  TextBuffer piece = {0};
  for (size_t i = 0; i < tokens->count; i++) {
    size_t length = 0;
    const char *bytes = minf_token_bytes(tokens->tokenizer, tokens->ids[i], &length);
    buffer_cut(&piece, 0);
    add_visible(&piece, bytes, length);
    table_cell(&table, "%d", tokens->ids[i]);
    table_cell(&table, "%zu", tokens->offsets[2 * i]);
    table_cell(&table, "%zu", tokens->offsets[2 * i + 1]);
    table_cell(&table, "\"%s\"", piece.bytes);
  }
  buffer_free(&piece);
  table_finish(&table, out);
}

static int command_tokenize(const Arguments *arguments) {
  const bool per_token = argument_on(arguments, "per-token");
  TextBuffer text = read_prompt(arguments, false);
  minf_options *options = options_from(arguments);
  Tokens tokens = {.tokenizer = open_tokenizer(arguments->model, options)};
  check(minf_tokenize(tokens.tokenizer, options, text.bytes, text.length, &tokens.ids,
                      per_token ? &tokens.offsets : NULL, &tokens.count));
  exit_if_interrupted();
  TextBuffer out = {0};
  if (argument_on(arguments, "json")) {
    add_json(&out, &tokens, per_token);
  } else if (per_token) {
    add_table(&out, &tokens);
  } else {
    for (size_t i = 0; i < tokens.count; i++) buffer_format(&out, "%s%d", i ? " " : "", tokens.ids[i]);
    buffer_put(&out, "\n");
  }
  write_output(&out);
  buffer_free(&out);
  buffer_free(&text);
  minf_free(tokens.ids);
  minf_free(tokens.offsets);
  minf_tokenizer_close(tokens.tokenizer);
  minf_options_free(options);
  return EXIT_SUCCESS;
}

static const Flag flags[] = {
    TEXT_FLAGS,
    {"per-token", SWITCH, "", "List each token with its text and byte offsets."},
    JSON_FLAG,
    {0},
};

const Command tokenize_command = {
    .name = "tokenize",
    .usage = "[-p TEXT | -f FILE] [FLAGS]",
    .summary = "Print a text's token ids.",
    .example = "mini-infer tokenize -p \"Hello, world\" --per-token",
    .flags = flags,
    .options = "lora tokenizer revision offline text",
    .run = command_tokenize,
};
