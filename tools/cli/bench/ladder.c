// Turns bench's flags into rows.
#include <stdlib.h>
#include <string.h>

#include "tools/cli/bench/bench.h"

enum { MAX_ROWS = 1024 };

// Each rung adds one thing, so that no gain is credited to another.
static const struct {
  const char *label, *adds, *kernels, *graphs, *attention, *quantize;
} ladder[] = {
    {"unfused", "kernels", "unfused", NULL, NULL, NULL},
    {"+ graphs", "graphs", "unfused", "on", NULL, NULL},
    {"+ flash attention", "attention", "unfused", "on", "flash", NULL},
    {"+ fusion", "kernels", "fused", NULL, NULL, NULL},
    {"+ INT8", "quantize", "fused", NULL, NULL, "int8"},
};

// A flag that is given twice counts once, as given last.
static bool is_overridden(const Arguments *arguments, const Setting *setting) {
  return setting_of(arguments, setting->flag.name) != setting;
}

static void apply(Row *row, const char *name, const char *value) {
  if (!value) return;
  if (is_library_option(name)) set_option(row->options, name, value);
  if (!strcmp(name, "batch")) row->batch = (int)strtol(value, NULL, 10);
  if (!strcmp(name, "prompt-tokens")) row->prompt_tokens = (int)strtol(value, NULL, 10);
  if (!strcmp(name, "max-tokens")) row->new_tokens = (int)strtol(value, NULL, 10);
  row->uses_blas |= has_word("unfused cublas naive", value);
}

static void add_to_label(TextBuffer *label, const char *name, const char *value) {
  if (!strcmp(name, "quantize") && !strcmp(value, "none")) {
    buffer_format(label, "%sunquantized", label->length ? ", " : "");
    return;
  }
  const bool speaks_for_itself = has_word("kernels dtype device", name) || !strcmp(name, "quantize");
  buffer_format(label, "%s%s%s%s", label->length ? ", " : "", speaks_for_itself ? "" : name,
                speaks_for_itself ? "" : " ", value);
}

// `choice` counts through the `choices` combinations, in which the flag given last changes fastest.
static void apply_combination(Row *row, const Arguments *arguments, size_t choice, size_t choices) {
  for (size_t i = 0; i < arguments->count; i++) {
    const Setting *setting = &arguments->settings[i];
    if (is_overridden(arguments, setting)) continue;
    choices /= setting->count;
    const char *value = setting->values[choice / choices % setting->count];
    apply(row, setting->flag.name, value);
    if (setting->count > 1) add_to_label(&row->label, setting->flag.name, value);
    if (setting->flag.scope && !strcmp(setting->flag.scope, "model")) {
      buffer_format(&row->model_key, "%s\n", value);
    }
  }
  if (!row->label.length) buffer_put(&row->label, argument(arguments, "kernels"));
}

static Row *add_row(Bench *bench) {
  Row *row = &bench->rows[bench->count++];
  *row = (Row){.options = options_from(bench->arguments), .batch = 1};
  buffer_put(&row->model_key, "");
  return row;
}

// A flag that the user names holds on every rung, so the rung that would add it is left out.
static void add_ladder(Bench *bench, size_t choice, size_t choices) {
  for (size_t i = 0; i < COUNT_OF(ladder); i++) {
    if (argument(bench->arguments, ladder[i].adds)) continue;
    Row *row = add_row(bench);
    buffer_put(&row->label, ladder[i].label);
    buffer_put(&row->model_key, ladder[i].quantize ? ladder[i].quantize : "");
    row->gpu_only = !strcmp(ladder[i].adds, "graphs");
    apply(row, "kernels", ladder[i].kernels);
    apply(row, "graphs", ladder[i].graphs);
    apply(row, "attention", ladder[i].attention);
    apply(row, "quantize", ladder[i].quantize);
    apply_combination(row, bench->arguments, choice, choices);
  }
}

void make_rows(Bench *bench) {
  const Arguments *arguments = bench->arguments;
  size_t choices = 1;
  for (size_t i = 0; i < arguments->count; i++) {
    if (!is_overridden(arguments, &arguments->settings[i])) choices *= arguments->settings[i].count;
    if (choices > MAX_ROWS) fail_usage("the comma lists make more than %d combinations", MAX_ROWS);
  }
  bench->rows = new_items(choices * COUNT_OF(ladder), sizeof(Row));
  for (size_t choice = 0; choice < choices; choice++) {
    if (argument(arguments, "kernels")) {
      apply_combination(add_row(bench), arguments, choice, choices);
    } else {
      add_ladder(bench, choice, choices);
    }
  }
}

void drop_row(Bench *bench, Row *row) {
  buffer_free(&row->label);
  buffer_free(&row->model_key);
  minf_options_free(row->options);
  json_object_put(row->model);
  json_object_put(row->engine);
  json_object_put(row->prefill_profile);
  json_object_put(row->decode_profile);
  bench->count--;
  memmove(row, row + 1, (size_t)(bench->rows + bench->count - row) * sizeof *row);
}

void free_rows(Bench *bench) {
  while (bench->count) drop_row(bench, &bench->rows[bench->count - 1]);
  free(bench->rows);
}

bool share_model(const Row *a, const Row *b) { return !strcmp(a->model_key.bytes, b->model_key.bytes); }

bool same_device(const Row *a, const Row *b) {
  return !strcmp(field(a->model, "device"), field(b->model, "device")) &&
         !strcmp(field(a->model, "device_name"), field(b->model, "device_name"));
}

double device_bandwidth(const Bench *bench, const Row *member) {
  for (const Row *row = bench->rows; row < bench->rows + bench->count; row++) {
    if (row->bandwidth > 0 && same_device(row, member)) return row->bandwidth;
  }
  return 0;
}
