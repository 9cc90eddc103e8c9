// The one table of options, which also gives the program its flags, its help and its reference page.
#include "engine/api/options.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "engine/api/status.h"
#include "engine/api/tool_list.h"
#include "engine/base/memory.h"
#include "engine/base/utf8.h"
#include "kernels/batch.h"
#include "loaders/json.h"

enum {
  MAX_STOP_BYTES = 4096,  // every new token is matched against every stop string
  MAX_LIST_BYTES = 32768,
  MAX_ID_DIGITS = 9,
};

typedef enum { TYPE_FLAG, TYPE_CHOICE, TYPE_INTEGER, TYPE_NUMBER, TYPE_STRING, TYPE_LIST } OptionType;

typedef union {
  uint64_t integer;
  double number;
} Numeric;

typedef struct {
  const char *name, *scope;
  OptionType type;
  const char *values, *preset;
  Numeric min, max, preset_numeric;
  const char *help;
} OptionRow;

// clang-format off
#define FLAG TYPE_FLAG, "on, off", "off", {0}, {0}, {0}
#define CHOICE(values, preset) TYPE_CHOICE, values, preset, {0}, {0}, {0}
#define STRING(values, preset) TYPE_STRING, values, preset, {0}, {0}, {0}
#define LIST(values) TYPE_LIST, values, "", {0}, {0}, {0}
#define INTEGER(min, max, preset) TYPE_INTEGER, #min " to " #max, #preset, {min##ULL}, {max##ULL}, {preset##ULL}
#define NUMBER(min, max, preset) \
  TYPE_NUMBER, #min " to " #max, #preset, {.number = (min)}, {.number = (max)}, {.number = (preset)}

static const OptionRow table[OPTION_COUNT] = {
  [OPTION_DEVICE] = {"device", "model", STRING("auto, cpu, cuda, cuda:N", "auto"),
    "Where the model runs: auto takes a GPU if one works, and cuda never falls back."},
  [OPTION_DTYPE] = {"dtype", "model", CHOICE("auto, f32, f16, bf16", "auto"),
    "The format of weights and the KV cache: auto is f16 for GPT-2, and f32 is for checking."},
  [OPTION_QUANTIZE] = {"quantize", "model", CHOICE("none, int8, int4", "none"),
    "Quantize every matrix as it loads; int4 leaves QKV and the head in int8."},
  [OPTION_THREADS] = {"threads", "model", INTEGER(0, 1024, 0),
    "CPU threads; 0 is every core that the process may use."},
  [OPTION_LORA] = {"lora", "model", STRING("a folder or hub name", ""),
    "A LoRA adapter from peft, which is merged into the weights as they load."},
  [OPTION_TOKENIZER] = {"tokenizer", "model", STRING("a file, folder or hub name", ""),
    "A tokenizer to use in place of the model's own."},
  [OPTION_CHAT_TEMPLATE] = {"chat-template", "model", STRING("a file", ""),
    "A Jinja chat template to use in place of the tokenizer's own."},
  [OPTION_REVISION] = {"revision", "model", STRING("a branch, tag or commit", "main"),
    "The version of a hub model."},
  [OPTION_OFFLINE] = {"offline", "model", FLAG,
    "Take hub models from the cache alone."},

  [OPTION_KERNELS] = {"kernels", "engine", CHOICE("fused, unfused", "fused"),
    "Fused stages, or the baseline of one launch an op; sets the defaults of the next four."},
  [OPTION_ATTENTION] = {"attention", "engine", CHOICE("default, flash, naive", "default"),
    "Online softmax, or a matrix of scores: flash when fused, else naive."},
  [OPTION_GEMM] = {"gemm", "engine", CHOICE("default, auto, tensor-core, tiled, cublas", "default"),
    "The GPU's matrix product: auto when fused, else cublas."},
  [OPTION_GRAPHS] = {"graphs", "engine", CHOICE("default, on, off", "default"),
    "Replay steps as CUDA graphs: on when fused, else off."},
  [OPTION_OVERLAP] = {"overlap", "engine", CHOICE("default, on, off", "default"),
    "Let a GPU kernel start while the one before it ends: on when fused, else off."},
  [OPTION_DETERMINISTIC] = {"deterministic", "engine", FLAG,
    "Give a request the same bits whatever else is running, at some cost in speed."},
  [OPTION_CONTEXT] = {"context", "engine", INTEGER(0, 2147483647, 0),
    "The most tokens in one sequence; 0 is the model's limit, up to 8,192."},
  [OPTION_SEQUENCES] = {"sequences", "engine", INTEGER(1, 4096, 1),
    "The most requests in one step; others wait."},
  [OPTION_STEP_TOKENS] = {"step-tokens", "engine", INTEGER(0, 1048576, 0),
    "The most tokens in one step; 0 chooses by device."},
  [OPTION_CHUNK_TOKENS] = {"chunk-tokens", "engine", INTEGER(0, 1048576, 0),
    "The most prompt tokens of one request in one step; 0 is no limit."},
  [OPTION_CACHE_TOKENS] = {"cache-tokens", "engine", INTEGER(0, 1073741824, 0),
    "The KV cache's capacity; 0 is a context for each sequence, or if context is 0, 1,024 tokens for all but one."},
  [OPTION_CACHE_SIZING] = {"cache-sizing", "engine", CHOICE("default, memory, step", "default"),
    "Other rules for a cache-tokens of 0: memory gives each sequence a context, within 4 GiB on a GPU and 512 MiB on the CPU, "
    "and halves that until it fits; step holds a step's worth of contexts and two more, and a page for each sequence."},
  [OPTION_KV_DTYPE] = {"kv-dtype", "engine", CHOICE("auto, int8", "auto"),
    "The KV cache's format: auto is dtype, and int8 takes about half the bytes of 16 bits."},
  [OPTION_PREFIX_REUSE] = {"prefix-reuse", "engine", FLAG,
    "Keep the KV cache's pages, so that a prompt skips what it shares with an earlier sequence."},
  [OPTION_SPECULATE] = {"speculate", "engine", STRING("off, auto, or a number up to 15", "off"),
    "Guess up to this many tokens a step from the request's own text and format, and keep the right ones: auto guesses where that pays."},
  [OPTION_TUNING] = {"tuning", "engine", STRING("auto, off, or a file", "auto"),
    "The GPU's tuned launch shapes: auto takes those that the tune command saved, if any."},
  [OPTION_PROFILE] = {"profile", "engine", FLAG,
    "Time every kernel call, which on a GPU turns graphs and overlap off."},

  [OPTION_ADD_BOS] = {"add-bos", "text", CHOICE("auto, on, off", "auto"),
    "Put the BOS token before a text: auto does as the tokenizer says, which for GPT-2 is not to."},

  [OPTION_THINKING] = {"thinking", "chat", CHOICE("default, on, off", "default"),
    "Whether a model that can reason before its reply does: default leaves that to its template."},
  [OPTION_CHAT_END] = {"chat-end", "chat", CHOICE("reply, continue, closed", "reply"),
    "Where a chat's prompt ends: at the start of a reply, within the last message, or after that message."},

  [OPTION_MAX_TOKENS] = {"max-tokens", "request", INTEGER(0, 2147483647, 128),
    "The most new tokens."},
  [OPTION_MIN_TOKENS] = {"min-tokens", "request", INTEGER(0, 2147483647, 0),
    "The new tokens before an end-of-text token, stop token or stop text may end the request."},
  [OPTION_TEMPERATURE] = {"temperature", "request", NUMBER(0, 1000, 0),
    "Divides the logits before sampling; 0 is greedy."},
  [OPTION_TOP_K] = {"top-k", "request", INTEGER(0, 2147483647, 0),
    "Sample from this many of the likeliest tokens; 0 is all."},
  [OPTION_TOP_P] = {"top-p", "request", NUMBER(0, 1, 1),
    "Sample from the likeliest tokens that together reach this probability."},
  [OPTION_MIN_P] = {"min-p", "request", NUMBER(0, 1, 0),
    "Drop tokens with less than this share of the likeliest one's probability."},
  [OPTION_REPETITION_PENALTY] = {"repetition-penalty", "request", NUMBER(0.01, 100, 1),
    "Above 1, makes tokens that the sequence already holds less likely."},
  [OPTION_PRESENCE_PENALTY] = {"presence-penalty", "request", NUMBER(-2, 2, 0),
    "Subtracted from the logit of every token that has been generated."},
  [OPTION_FREQUENCY_PENALTY] = {"frequency-penalty", "request", NUMBER(-2, 2, 0),
    "Subtracted from a token's logit for each time that it has been generated."},
  [OPTION_LOGIT_BIAS] = {"logit-bias", "request", LIST("ID:BIAS, with a bias from -100 to 100, or -inf for never"),
    "Added to a token's logit before it is chosen; may be given several times."},
  [OPTION_ALLOW_TOKEN] = {"allow-token", "request", LIST("a token id"),
    "Choose only among the tokens that are allowed so; may be given several times."},
  [OPTION_JSON_SCHEMA] = {"json-schema", "request", STRING("a JSON Schema", ""),
    "Write only JSON that is valid by this schema; {\"type\": \"object\"} is any object. The program also takes a file's name."},
  [OPTION_REGEX] = {"regex", "request", STRING("a regular expression", ""),
    "Write only a text that this matches as a whole."},
  [OPTION_CHOICE] = {"choice", "request", LIST("non-empty UTF-8 text"),
    "Write only one of the texts that are given so; may be given several times."},
  [OPTION_SEED] = {"seed", "request", INTEGER(0, 18446744073709551615, 0),
    "The same seed draws the same tokens."},
  [OPTION_STOP] = {"stop", "request", LIST("non-empty UTF-8 text"),
    "End before this text; may be given several times."},
  [OPTION_STOP_TOKEN] = {"stop-token", "request", LIST("a token id"),
    "End at this token, as at an end-of-text token; may be given several times."},
  [OPTION_KEEP_STOP] = {"keep-stop", "request", FLAG,
    "Keep the stop text or token that ended the request in its text."},
  [OPTION_IGNORE_EOS] = {"ignore-eos", "request", FLAG,
    "Go on past an end-of-text token."},
  [OPTION_SKIP_SPECIAL_TOKENS] = {"skip-special-tokens", "request", FLAG,
    "Leave special tokens out of the text."},
  [OPTION_LOGPROBS] = {"logprobs", "request", FLAG,
    "Keep each new token's log-probability and rank."},
  [OPTION_TOP_LOGPROBS] = {"top-logprobs", "request", INTEGER(0, 20, 0),
    "Also keep this many of the likeliest tokens at each scored position."},
  [OPTION_SCORE_FROM] = {"score-from", "request", INTEGER(0, 2147483647, 0),
    "Also score the prompt's tokens from this position on; 0 scores none of them."},
  [OPTION_DISTRIBUTIONS] = {"distributions", "request", FLAG,
    "Also keep every token's log-probability at each scored position."},
  [OPTION_JOB_TOKENS] = {"job-tokens", "request", INTEGER(0, 2147483647, 0),
    "The prompt and new tokens of the whole job that a request is part of; much smaller jobs go ahead of it."},
  [OPTION_PRIVATE] = {"private", "request", FLAG,
    "Keep a request out of prefix-reuse, so that it neither finds nor leaves pages."},

  [OPTION_TOOLS] = {"tools", "reply", STRING("a JSON list, as in OpenAI's API", ""),
    "The functions that a chat's prompt describes, and that its reply may call."},
  [OPTION_TOOL_CHOICE] = {"tool-choice", "reply", CHOICE("auto, none, required", "auto"),
    "Whether the reply calls a tool: auto leaves that to the model."},
  [OPTION_ALLOW_TOOL] = {"allow-tool", "reply", LIST("a tool's name"),
    "Call only the tools that are allowed so; may be given several times."},
  [OPTION_PARALLEL_CALLS] = {"parallel-calls", "reply", CHOICE("on, off", "on"),
    "Whether one reply may hold several calls."},
  [OPTION_SPLIT_REASONING] = {"split-reasoning", "reply", FLAG,
    "Give a model's reasoning apart from the text of its reply."},

  [OPTION_POOLING] = {"pooling", "embedding", CHOICE("auto, mean, last, none", "auto"),
    "The mean of a text's last hidden states, its last token's, or one for each token: auto is the checkpoint's way, or else mean."},
  [OPTION_NORMALIZE] = {"normalize", "embedding", CHOICE("auto, on, off", "auto"),
    "Scale each vector to length 1: auto does if the checkpoint says so."},
  [OPTION_DIMENSIONS] = {"dimensions", "embedding", INTEGER(0, 65536, 0),
    "Keep only this many of a vector's first values, before it is normalized; 0 is all."},
};
// clang-format on

typedef struct {
  bool is_set;
  Numeric numeric;
  char *text;
  Grammar *grammar;  // see option_grammar
} OptionValue;

struct minf_options {
  OptionValue values[OPTION_COUNT];
  Notices notices;
  minf_progress_callback *progress;
  void *progress_context;
};

static const Notices no_notices;

static Numeric numeric(const minf_options *options, Option option) {
  return options && options->values[option].is_set ? options->values[option].numeric
                                                   : table[option].preset_numeric;
}

uint64_t option_uint64(const minf_options *options, Option option) {
  return numeric(options, option).integer;
}
int option_int(const minf_options *options, Option option) { return (int)numeric(options, option).integer; }
float option_float(const minf_options *options, Option option) {
  return (float)numeric(options, option).number;
}

const char *option_text(const minf_options *options, Option option) {
  return options && options->values[option].text ? options->values[option].text : table[option].preset;
}

bool option_is(const minf_options *options, Option option, const char *value) {
  return strcmp(option_text(options, option), value) == 0;
}

bool option_was_given(const minf_options *options, Option option) {
  return options && options->values[option].is_set;
}

size_t option_list_bytes(const char *list) {
  size_t bytes = 0;
  while (list[bytes]) bytes += strlen(list + bytes) + 1;
  return bytes + 1;
}

Grammar *option_grammar(const minf_options *options, Option option) {
  return options->values[option].grammar;
}

void options_keep_calls(minf_options *options, Grammar *grammar) {
  grammar_release(options->values[OPTION_TOOLS].grammar);
  options->values[OPTION_TOOLS].grammar = grammar;
}

const Notices *options_notices(const minf_options *options) {
  return options ? &options->notices : &no_notices;
}

bool options_progress(const minf_options *options, const char *task, const char *item, uint64_t done,
                      uint64_t total) {
  return !options || !options->progress ||
         options->progress(options->progress_context, task, item, done, total) == 0;
}

static bool parse_integer(uint64_t *out, const char *text) {
  if (!*text || text[strspn(text, "0123456789")]) return false;
  errno = 0;
  *out = strtoull(text, NULL, 10);
  return errno == 0;
}

// Decimal, with a point, whatever the process's locale.
static bool parse_number(double *out, const char *text) {
  if (!*text || text[strspn(text, "0123456789.eE+-")]) return false;
  const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) return false;
  char *end = NULL;
  *out = strtod_l(text, &end, plain);
  freelocale(plain);
  return *end == '\0';
}

bool option_parse_bias(int32_t *token, float *bias, const char *item) {
  const size_t digits = strspn(item, "0123456789");
  double number = 0;
  if (digits == 0 || digits > MAX_ID_DIGITS || item[digits] != ':') return false;
  const bool is_ban = strcmp(item + digits + 1, "-inf") == 0;
  if (!is_ban && !parse_number(&number, item + digits + 1)) return false;
  *token = (int32_t)strtol(item, NULL, 10);
  *bias = is_ban ? SAMPLING_BANNED : (float)number;
  return number >= -100 && number <= 100;
}

static bool is_listed(const char *choices, const char *text) {
  while (*choices) {
    const size_t length = strcspn(choices, ",");
    if (strlen(text) == length && memcmp(choices, text, length) == 0) return true;
    choices += length + strspn(choices + length, ", ");
  }
  return false;
}

static bool is_device(const char *text) {
  uint64_t index = 0;
  if (strncmp(text, "cuda:", 5) == 0) return parse_integer(&index, text + 5) && index <= INT32_MAX;
  return is_listed(table[OPTION_DEVICE].values, text);
}

static bool accepts(Numeric *out, Option option, const char *text) {
  const OptionRow *row = &table[option];
  switch (row->type) {
    case TYPE_INTEGER:
      return parse_integer(&out->integer, text) && out->integer >= row->min.integer &&
             out->integer <= row->max.integer;
    case TYPE_NUMBER:
      return parse_number(&out->number, text) && out->number >= row->min.number &&
             out->number <= row->max.number;
    case TYPE_STRING:
      if (option == OPTION_SPECULATE)
        return is_listed("off, auto", text) ||
               (parse_integer(&out->integer, text) && out->integer <= MAX_DRAFTS);
      return option == OPTION_DEVICE ? is_device(text) : *text != '\0';
    case TYPE_LIST:
      if (option == OPTION_LOGIT_BIAS) return option_parse_bias(&(int32_t){0}, &(float){0}, text);
      if (option != OPTION_STOP && option != OPTION_CHOICE && option != OPTION_ALLOW_TOOL)
        return strlen(text) <= MAX_ID_DIGITS && parse_integer(&out->integer, text);
      return *text && utf8_valid_length(text, strlen(text)) == strlen(text);
    default: return is_listed(row->values, text);
  }
}

// A new list: the items of `list`, then `item`.
static char *list_with(const char *list, const char *item, Option option, Error *error) {
  const size_t kept = option_list_bytes(list) - 1, added = strlen(item) + 1;
  const size_t most = option == OPTION_STOP ? MAX_STOP_BYTES : MAX_LIST_BYTES;
  if (kept + added > most) {
    error_set(error, ERROR_USAGE, "%s takes at most %zu bytes in all; give fewer or shorter texts",
              table[option].name, most);
    return NULL;
  }
  char *longer = allocate(kept + added + 1, 1, error);
  if (longer) {
    memcpy(longer, list, kept);
    memcpy(longer + kept, item, added);
  }
  return longer;
}

static bool parse_value(OptionValue *value, const minf_options *options, Option option, const char *text,
                        Error *error) {
  const OptionRow *row = &table[option];
  if (!accepts(&value->numeric, option, text)) {
    const char *kind = row->type == TYPE_INTEGER  ? "a whole number from "
                       : row->type == TYPE_NUMBER ? "a number from "
                                                  : "";
    return FAIL(error, ERROR_USAGE, "%s cannot be \"%s\"; it takes %s%s", row->name, json_excerpt(text).text,
                kind, row->values);
  }
  value->is_set = true;
  if (row->type == TYPE_INTEGER || row->type == TYPE_NUMBER) return true;
  if (option == OPTION_JSON_SCHEMA || option == OPTION_REGEX) {
    value->grammar =
        grammar_compile(option == OPTION_REGEX ? GRAMMAR_REGEX : GRAMMAR_SCHEMA, text, strlen(text), error);
    if (!value->grammar) error_prefix(error, "%s", row->name);
    return value->grammar != NULL;
  }
  if (option == OPTION_TOOLS) {
    value->text = tool_list_read(text, error);
    return value->text != NULL;
  }
  value->text = row->type == TYPE_LIST ? list_with(option_text(options, option), text, option, error)
                                       : format_text(error, "%s", text);
  return value->text != NULL;
}

minf_status minf_options_set(minf_options *options, const char *name, const char *value) {
  if (!options || !name) return status_null_argument(__func__);
  Option option = 0;
  while (option < OPTION_COUNT && strcmp(table[option].name, name) != 0) option++;
  Error error;
  if (option == OPTION_COUNT) {
    error_set(&error, ERROR_USAGE, "there is no option \"%s\"; minf_option_field lists them",
              json_excerpt(name).text);
    return status_from(&error);
  }
  OptionValue parsed = {0};
  if (value && !parse_value(&parsed, options, option, value, &error)) return status_from(&error);
  free(options->values[option].text);
  grammar_release(options->values[option].grammar);
  options->values[option] = parsed;
  if (option == OPTION_JSON_SCHEMA || (option > OPTION_TOOLS && option <= OPTION_PARALLEL_CALLS))
    options_keep_calls(options, NULL);
  return MINF_OK;
}

static bool copy_options(minf_options *copy, const minf_options *from, Error *error) {
  *copy = *from;
  for (int i = 0; i < OPTION_COUNT; i++) {
    copy->values[i].text = NULL;
    grammar_hold(copy->values[i].grammar);
  }
  for (int i = 0; i < OPTION_COUNT; i++) {
    const char *text = from->values[i].text;
    if (!text) continue;
    const size_t bytes = table[i].type == TYPE_LIST ? option_list_bytes(text) : strlen(text) + 1;
    copy->values[i].text = allocate(bytes, 1, error);
    if (!copy->values[i].text) return false;
    memcpy(copy->values[i].text, text, bytes);
  }
  return true;
}

minf_status minf_options_create(minf_options **options, const minf_options *from) {
  if (!options) return status_null_argument(__func__);
  Error error;
  *options = allocate(1, sizeof **options, &error);
  if (*options && (!from || copy_options(*options, from, &error))) return MINF_OK;
  minf_options_free(*options);
  *options = NULL;
  return status_from(&error);
}

void minf_options_free(minf_options *options) {
  if (!options) return;
  for (int i = 0; i < OPTION_COUNT; i++) {
    free(options->values[i].text);
    grammar_release(options->values[i].grammar);
  }
  free(options);
}

void minf_options_on_notice(minf_options *options, minf_notice_callback *callback, void *context) {
  if (options) options->notices = (Notices){callback, context};
}

void minf_options_on_progress(minf_options *options, minf_progress_callback *callback, void *context) {
  if (!options) return;
  options->progress = callback;
  options->progress_context = context;
}

const char *minf_option_field(size_t index, const char *field) {
  static const char *const types[] = {
      [TYPE_FLAG] = "flag",     [TYPE_CHOICE] = "choice", [TYPE_INTEGER] = "integer",
      [TYPE_NUMBER] = "number", [TYPE_STRING] = "string", [TYPE_LIST] = "list"};
  if (index >= OPTION_COUNT || !field) return NULL;
  const OptionRow *row = &table[index];
  const char *const fields[][2] = {{"name", row->name},        {"scope", row->scope},
                                   {"type", types[row->type]}, {"values", row->values},
                                   {"default", row->preset},   {"help", row->help}};
  for (size_t i = 0; i < COUNT_OF(fields); i++) {
    if (strcmp(fields[i][0], field) == 0) return fields[i][1];
  }
  return NULL;
}
