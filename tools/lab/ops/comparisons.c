// Reads the arguments of `mini-infer ops`.
#include "tools/lab/ops/ops_command.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_REPEATS = 9, MOST_SIZE = 1 << 30 };

static const double SAMPLE_SECONDS = 2e-3;

const Op int8_op = {.name = "int8", .dimensions = {"rows", "columns"}, .small_sizes = "768x768"};

// The table's ops, then int8_op, then NULL.
static const Op *listed_op(size_t index) {
  return op_at(index) ? op_at(index) : op_at(index - 1) ? &int8_op : NULL;
}

// A bit for each of `words`, which end with NULL, that the comma list names.
static unsigned read_words(const char *what, const char *list, const char *const *words) {
  unsigned chosen = 0;
  for (const char *end = ","; *end; list = end + 1) {
    end = strchrnul(list, ',');
    const size_t length = (size_t)(end - list);
    TextBuffer known = {0};
    int i = 0;
    for (; words[i] && (strlen(words[i]) != length || strncmp(words[i], list, length) != 0); i++)
      buffer_format(&known, "%s%s", i ? ", " : "", words[i]);
    if (!words[i]) fail_usage("%s cannot be '%.*s'; it takes %s", what, (int)length, list, known.bytes);
    buffer_free(&known);
    chosen |= 1U << i;
  }
  return chosen;
}

static _Noreturn void fail_size(const Op *op, const char *size) {
  TextBuffer form = {0};
  for (int i = 0; op->dimensions[i]; i++) {
    buffer_put(&form, i ? "x" : "");
    for (const char *at = op->dimensions[i]; *at; at++) buffer_format(&form, "%c", toupper(*at));
  }
  fail_usage("--size cannot be '%.*s'; %s takes %s in whole numbers from 1 to %d, such as %.*s",
             (int)strcspn(size, ","), size, op->name, form.bytes, MOST_SIZE,
             (int)strcspn(op->small_sizes, ","), op->small_sizes);
}

// Returns where the size ends: at a comma or at the end of the text.
static const char *read_size(int *sizes, const Op *op, const char *size) {
  const char *at = size;
  for (int i = 0; op->dimensions[i]; i++) {
    if ((i && tolower((unsigned char)*at++) != 'x') || !isdigit((unsigned char)*at)) fail_size(op, size);
    char *end = NULL;
    const long long number = strtoll(at, &end, 10);
    if (number < 1 || number > MOST_SIZE) fail_size(op, size);
    sizes[i] = (int)number;
    at = end;
  }
  if (*at && *at != ',') fail_size(op, size);
  return at;
}

static void add_comparison(Comparisons *asked, Comparison comparison) {
  Error error;
  if (!grow_array(&asked->items, &asked->capacity, asked->count + 1, sizeof comparison, &error))
    fail_out_of_memory();
  asked->items[asked->count++] = comparison;
  asked->timed_count += comparison.trial.op != &int8_op;
}

static void add_gemm_forms(Comparisons *asked, Comparison comparison, const Arguments *arguments) {
  const unsigned layouts = read_words("--layout", argument_or(arguments, "layout", "nn,nt"), layout_names);
  const unsigned biases = read_words("--bias", argument_or(arguments, "bias", "none"), bias_names);
  const float alpha = (float)argument_number(arguments, "alpha", 1),
              beta = (float)argument_number(arguments, "beta", 0);
  for (int layout = 0; layout_names[layout]; layout++) {
    for (BiasForm bias = BIAS_NONE; bias_names[bias]; bias++) {
      comparison.trial.gemm = (GemmForm){layout / 2, layout % 2, alpha, beta, bias};
      if ((layouts >> layout & 1) && (biases >> bias & 1)) add_comparison(asked, comparison);
    }
  }
}

static void add_op(Comparisons *asked, const Op *op, const Arguments *arguments) {
  const char *variants = argument(arguments, "variants");
  const int repeats = argument_integer(arguments, "repeats", DEFAULT_REPEATS);
  if (variants && op == &int8_op) fail_usage("int8 has no variants, so --variants does not apply to it");
  Comparison comparison = {
      {.op = op,
       .int8 = op->takes_int8 && !strcmp(argument_or(arguments, "quantize", ""), "int8"),
       .overlap = strcmp(argument_or(arguments, "overlap", ""), "off") != 0,
       .timing = {repeats, SAMPLE_SECONDS, !strcmp(argument_or(arguments, "cache", ""), "cold")}},
      variants ? read_words("--variants", variants, op->variants) : ~0U};
  for (const char *at = argument_or(arguments, "size", op->small_sizes), *end = ","; *end; at = end + 1) {
    end = read_size(comparison.trial.sizes, op, at);
    if (op == op_named("gemm")) {
      add_gemm_forms(asked, comparison, arguments);
    } else {
      add_comparison(asked, comparison);
    }
  }
}

static bool asks_for(const Comparisons *asked, const char *name) {
  for (size_t i = 0; i < asked->count; i++)
    if (!strcmp(asked->items[i].trial.op->name, name)) return true;
  return false;
}

static void refuse_idle_flags(const Comparisons *asked, const Arguments *arguments) {
  static const char *const owners[][2] = {{"layout", "gemm"}, {"alpha", "gemm"}, {"beta", "gemm"},
                                          {"bias", "gemm"},   {"group", "int8"}, {"checkpoint", "int8"}};
  for (size_t i = 0; i < COUNT_OF(owners); i++) {
    if (argument(arguments, owners[i][0]) && !asks_for(asked, owners[i][1]))
      fail_usage("--%s applies only to the op %s", owners[i][0], owners[i][1]);
  }
  bool quantizes = false;
  for (size_t i = 0; i < asked->count; i++) quantizes |= asked->items[i].trial.int8;
  if (!quantizes && !strcmp(argument_or(arguments, "quantize", ""), "int8"))
    fail_usage("--quantize int8 applies only to the ops norm-gemm-gelu and gemm-add");
  if (argument(arguments, "tensor") && !argument(arguments, "checkpoint"))
    fail_usage("--tensor needs --checkpoint");
  if (argument(arguments, "checkpoint") && argument(arguments, "size"))
    fail_usage("--size does not go with --checkpoint, whose tensors have their own");
}

Comparisons read_comparisons(const Arguments *arguments) {
  const char *names[32] = {0};
  for (size_t i = 0; listed_op(i); i++) names[i] = listed_op(i)->name;
  unsigned chosen = arguments->operand_count ? 0 : ~0U;
  for (size_t i = 0; i < arguments->operand_count; i++)
    chosen |= read_words("an op", arguments->operands[i], names);
  if (!arguments->operand_count && (argument(arguments, "size") || argument(arguments, "variants")))
    fail_usage("--size and --variants need an op, as in: mini-infer ops gemm --size 1024x1024x1024");
  Comparisons asked = {0};
  for (size_t i = 0; names[i]; i++)
    if (chosen >> i & 1) add_op(&asked, listed_op(i), arguments);
  refuse_idle_flags(&asked, arguments);
  return asked;
}
