// The library as commands use it: with notices and progress shown, and any failure ending the program.
#pragma once

#include "engine/base/json_writer.h"
#include "tools/common/arguments.h"
#include "tools/common/fields.h"

enum { CACHE_PAGE_TOKENS = 64 };  // the KV cache is handed out in pages

// Rows for a command's own flags.
// clang-format off
#define JSON_FLAG {"json", SWITCH, "", "Print one JSON object on stdout."}
#define HTML_FLAG {"html", STRING("FILE"), "", "Also write the results as one self-contained page with charts."}
#define KEEP_CR_FLAG {"keep-cr", SWITCH, "", "Score a file's carriage returns too; otherwise CRLF is read as LF."}
#define TEXT_FLAGS \
  {"prompt", STRING("TEXT"), "", "The text itself."}, \
  {"file", STRING("FILE"), "", "A file of UTF-8, or of UTF-16 with a byte-order mark; - is stdin."}
// clang-format on

void check(minf_status status);

minf_options *copy_options(const minf_options *from);  // NULL gives the defaults
void set_option(minf_options *options, const char *name, const char *value);
void set_integer_option(minf_options *options, const char *name, int64_t value);

// The library's options among the arguments.
minf_options *options_from(const Arguments *arguments);

// Notices repeat when a model is opened again, so they can be left out.
minf_model *open_model(const char *name, const minf_options *options, bool with_notices);
minf_tokenizer *open_tokenizer(const char *name, const minf_options *options);
minf_engine *open_engine(minf_model *model, const minf_options *options);
const minf_tokenizer *tokenizer_of(const minf_model *model, const char *name);

// Says so if a flag for sampling was given although decoding is greedy.
void note_idle_sampling(const Arguments *arguments);

// From --prompt, --file or standard input.
TextBuffer read_prompt(const Arguments *arguments, bool unix_lines);

// The library's descriptions, parsed. Release them with json_object_put.
json_object *describe_model(const minf_model *model);
json_object *describe_engine(minf_engine *engine);
json_object *describe_devices(void);
json_object *take_profile(minf_engine *engine);  // what ran since the last call

void emit_copy(TextBuffer *json, const char *key, json_object *value);

// What a result came from. For people: "NAME (random weights), f16 + int8, on DEVICE".
void add_model_line(TextBuffer *line, json_object *model);
void add_model_line_with(TextBuffer *line, json_object *model, bool dtype, bool quantize);
// That, and those of the engine's options that change the result or promise something of it.
TextBuffer setup_line(const minf_model *opened, minf_engine *running);
void emit_setup(TextBuffer *json, json_object *model, json_object *engine);

// "logprob", "rank" and any "top_logprobs" of a request's scored token `index`.
void emit_token_score(TextBuffer *json, const minf_tokenizer *tokenizer, const minf_request *request,
                      size_t index);
// The list of a request's new tokens, each with its score.
void emit_new_logprobs(TextBuffer *json, const char *key, const minf_tokenizer *tokenizer,
                       const minf_request *request);
// Opens a token's object with "id" and "text", and with "start" and "end" unless `span` [2] is NULL.
void open_token(TextBuffer *json, const minf_tokenizer *tokenizer, int32_t id, const size_t *span);
