// What `mini-infer ops` found, as a table for people and as JSON.
#include "tools/lab/ops/ops_command.h"

#include <math.h>
#include <string.h>

#include "tools/common/table.h"

static bool is_gemm(const Trial *trial) { return trial->op == op_named("gemm"); }

static const char *layout_name(const GemmForm *form) {
  return layout_names[2 * form->transpose_a + form->transpose_b];
}

void add_trial_title(TextBuffer *out, const Trial *trial) {
  const GemmForm *form = &trial->gemm;
  buffer_format(out, "%s ", trial->op->name);
  for (int i = 0; trial->op->dimensions[i]; i++) buffer_format(out, "%s%d", i ? "x" : "", trial->sizes[i]);
  if (!is_gemm(trial)) return;
  buffer_format(out, " %s", layout_name(form));
  if (form->alpha != 1) buffer_format(out, ", alpha %g", form->alpha);
  if (form->beta != 0) buffer_format(out, ", beta %g", form->beta);
  if (form->bias != BIAS_NONE) buffer_format(out, ", %s bias", bias_names[form->bias]);
}

static bool is_timed(const OpResult *result) { return result->measured.timing.calls > 0; }

static double memory_seconds(const OpResult *result) {
  return result->measured.bytes / result->roof_bytes_per_second;
}

static double compute_seconds(const OpResult *result) {
  return result->measured.flops / result->roof_flops_per_second;
}

static double roofline_share(const OpResult *result) {
  return fmax(memory_seconds(result), compute_seconds(result)) / result->measured.timing.median;
}

static const char *bound_of(const OpResult *result) {
  return compute_seconds(result) > memory_seconds(result) ? "compute" : "memory";
}

static void add_timing_cells(Table *table, const OpResult *result) {
  const Measurement *measured = &result->measured;
  const Timing *timing = &measured->timing;
  if (!is_timed(result)) {
    table_cells(table, "|||||");
    return;
  }
  table_cell(table, "%s", figure_rate(1e6 * timing->median).text);
  table_cell(table, "±%.0f%%", 50 * (timing->most - timing->least) / timing->median);
  table_cell(table, "%.2fx", result->speedup);
  table_cell(table, "%s", figure_rate(measured->bytes / timing->median / 1e9).text);
  table_cell(table, "%.3g", measured->flops / timing->median / 1e12);
  table_cell(table, "%.0f%%", 100 * roofline_share(result));
}

static void add_result_cells(Table *table, const OpResult *result) {
  const Measurement *measured = &result->measured;
  table_cell(table, "%s", result->trial.op->variants[result->trial.variant]);
  if (result->error.kind != ERROR_NONE) {
    table_cells(table, "|||||||||");
    table_cell(table, "not run: %s", result->error.message);
    return;
  }
  table_cell(table, "%s%s", dtype_name(measured->dtype), result->trial.int8 ? "+int8" : "");
  add_timing_cells(table, result);
  table_cell(table, "%s", measured->extra_bytes > 0 ? figure_bytes(measured->extra_bytes).text : "0");
  table_cell(table, "%.1e", measured->error);
  table_cell(table, result->compared_with ? "%.1e" : "", result->difference);
  if (*measured->wrong) {
    table_cell(table, "WRONG: %s", measured->wrong);
  } else {
    table_cell(table, "%s", measured->kernel);
  }
}

void add_results_table(TextBuffer *out, const OpResults *results) {
  Table table = {.layout = "lllrRrrrrrrrl", .heading_rows = 1};
  table_cells(&table, "op|variant|type|µs||speed|GB/s|TFLOP/s|roof|extra|error|differs|kernel");
  TextBuffer title = {0}, last = {0};
  for (size_t i = 0; i < results->count; i++) {
    add_trial_title(&title, &results->items[i].trial);
    table_cell(&table, "%s", i && !strcmp(title.bytes, last.bytes) ? "" : title.bytes);
    add_result_cells(&table, &results->items[i]);
    buffer_free(&last);
    last = title;
    title = (TextBuffer){0};
  }
  buffer_free(&last);
  table_finish(&table, out);
}

static void emit_trial(TextBuffer *json, const Trial *trial) {
  TextBuffer text = {0};
  json_put_string(json, "op", trial->op->name);
  json_put_string(json, "variant", trial->op->variants[trial->variant]);
  add_trial_title(&text, trial);
  json_put_string(json, "title", text.bytes);
  buffer_free(&text);
  json_begin(json, "size", '{');
  for (int i = 0; trial->op->dimensions[i]; i++)
    json_put_integer(json, trial->op->dimensions[i], trial->sizes[i]);
  json_end(json, '}');
  json_put_string(json, "quantize", trial->int8 ? "int8" : "none");
  if (!is_gemm(trial)) return;
  json_put_string(json, "layout", layout_name(&trial->gemm));
  json_put_number(json, "alpha", trial->gemm.alpha);
  json_put_number(json, "beta", trial->gemm.beta);
  json_put_string(json, "bias", bias_names[trial->gemm.bias]);
}

static void emit_timing(TextBuffer *json, const OpResult *result) {
  const Measurement *measured = &result->measured;
  const Timing *timing = &measured->timing;
  json_put_number(json, "us", 1e6 * timing->median);
  json_put_number(json, "min_us", 1e6 * timing->least);
  json_put_number(json, "max_us", 1e6 * timing->most);
  json_put_integer(json, "calls_per_repeat", timing->calls);
  json_put_number(json, "gb_per_s", measured->bytes / timing->median / 1e9);
  json_put_number(json, "tflop_per_s", measured->flops / timing->median / 1e12);
  json_put_number(json, "roof_gb_per_s", result->roof_bytes_per_second / 1e9);
  json_put_number(json, "roof_tflop_per_s", result->roof_flops_per_second / 1e12);
  json_put_number(json, "roofline_share", roofline_share(result));
  json_put_string(json, "bound", bound_of(result));
  json_put_string(json, "baseline", result->baseline);
  json_put_number(json, "speedup", result->speedup);
}

static void emit_measurement(TextBuffer *json, const OpResult *result) {
  const Measurement *measured = &result->measured;
  json_put_string(json, "kernel", measured->kernel);
  json_put_integer(json, "launches", measured->launches);
  json_put_integer(json, "flops", (int64_t)measured->flops);
  json_put_integer(json, "bytes", (int64_t)measured->bytes);
  json_put_integer(json, "memory_bytes", (int64_t)measured->memory_bytes);
  json_put_integer(json, "extra_bytes", (int64_t)measured->extra_bytes);
  json_put_integer(json, "checked_values", (int64_t)measured->checked);
  json_put_number(json, "max_error", measured->error);
  json_put_number(json, "tolerance_share", measured->worst);
  if (result->compared_with) {
    json_put_string(json, "compared_with", result->compared_with);
    json_put_number(json, "max_difference", result->difference);
  }
  if (is_timed(result)) emit_timing(json, result);
}

void emit_results(TextBuffer *json, const OpResults *results) {
  json_begin(json, "results", '[');
  for (size_t i = 0; i < results->count; i++) {
    const OpResult *result = &results->items[i];
    const bool ran = result->error.kind == ERROR_NONE, wrong = *result->measured.wrong != '\0';
    json_begin(json, NULL, '{');
    emit_trial(json, &result->trial);
    json_put_string(json, "dtype", dtype_name(result->measured.dtype));
    json_put_string(json, "status", !ran ? "not run" : wrong ? "wrong" : "right");
    if (!ran || wrong) json_put_string(json, "reason", ran ? result->measured.wrong : result->error.message);
    if (ran) emit_measurement(json, result);
    json_end(json, '}');
  }
  json_end(json, ']');
}
