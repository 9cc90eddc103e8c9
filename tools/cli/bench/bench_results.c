// Prints bench's rows as JSON or as tables, with the method that gave them.
#include <math.h>
#include <string.h>

#include "tools/cli/bench/bench.h"
#include "tools/common/table.h"

static bool same_work(const Row *a, const Row *b) {
  return a->batch == b->batch && a->prefill_tokens == b->prefill_tokens &&
         a->decode_prompt_tokens == b->decode_prompt_tokens && a->new_tokens == b->new_tokens;
}

// Among the rows that do the same work: the first unfused one, or else the first.
static const Row *baseline_of(const Bench *bench, const Row *row) {
  const Row *first = row;
  for (const Row *other = bench->rows; other < bench->rows + bench->count; other++) {
    if (!same_work(other, row)) continue;
    if (!strcmp(field(other->engine, "kernels"), "unfused")) return other;
    if (other < first) first = other;
  }
  return first;
}

static double perplexity_change(const Quality *quality) {
  return 100 * (quality->perplexity / quality->reference_perplexity - 1);
}

static void emit_rate(TextBuffer *json, const char *test, Spread rate, Spread baseline) {
  const char *const endings[] = {"tokens_per_s", "min_tokens_per_s", "max_tokens_per_s", "speedup"};
  const double values[] = {rate.median, rate.least, rate.most, rate.median / baseline.median};
  for (size_t i = 0; i < COUNT_OF(values); i++)
    json_put_number(json, phrase("%s_%s", test, endings[i]).text, values[i]);
}

static void emit_row(TextBuffer *json, const Bench *bench, const Row *row) {
  static const char *const sizes[] = {"weight_bytes", "kv_bytes", "scratch_bytes"};
  const Row *baseline = baseline_of(bench, row);
  json_begin(json, NULL, '{');
  json_put_string(json, "label", row->label.bytes);
  emit_setup(json, row->model, row->engine);
  json_put_integer(json, "batch", row->batch);
  json_put_integer(json, "prefill_tokens", row->prefill_tokens);
  json_put_integer(json, "decode_prompt_tokens", row->decode_prompt_tokens);
  json_put_integer(json, "new_tokens", row->new_tokens);
  emit_rate(json, "prefill", row->prefill, baseline->prefill);
  emit_rate(json, "decode", row->decode, baseline->decode);
  json_put_number(json, "first_token_seconds", row->first_token_seconds);
  json_put_number(json, "launches_per_token", row->launches_per_token);
  json_put_number(json, "decode_bytes_per_s", row->bytes_per_second);
  json_put_number(json, "device_bytes_per_s", row->bandwidth);
  json_put_number(json, "decode_watts", row->watts);
  json_put_number(json, "decode_joules_per_token", row->joules_per_token);
  for (size_t i = 0; i < COUNT_OF(sizes); i++)
    json_put_integer(json, sizes[i], field_integer(row->engine, sizes[i]));
  json_put_integer(json, "peak_bytes", row->peak_bytes);
  if (bench->quality_window) {
    json_put_number(json, "perplexity", row->quality.perplexity);
    json_put_number(json, "perplexity_change_percent", perplexity_change(&row->quality));
    json_put_number(json, "mean_kl", row->quality.mean_kl);
    json_put_number(json, "top1_agreement", row->quality.top1_agreement);
  }
  if (argument_on(bench->arguments, "profile")) {
    emit_profile(json, "prefill_profile", row->prefill_profile);
    if (row->decode_profile) emit_profile(json, "decode_profile", row->decode_profile);
  }
  json_end(json, '}');
}

void add_bench_json(TextBuffer *out, const Bench *bench) {
  const Row *first = &bench->rows[0];
  json_begin(out, NULL, '{');
  json_put_string(out, "model", field(first->model, "name"));
  emit_copy(out, "random_weights", json_object_object_get(first->model, "random"));
  json_put_string(out, "version", minf_version());
  json_put_integer(out, "repeats", bench->repeats);
  if (bench->quality_window) {
    json_begin(out, "quality", '{');
    json_put_number(out, "f32_perplexity", first->quality.reference_perplexity);
    json_put_integer(out, "scored_tokens", (int64_t)first->quality.scored);
    json_put_integer(out, "window", bench->quality_window);
    json_end(out, '}');
  }
  json_begin(out, "results", '[');
  for (size_t i = 0; i < bench->count; i++) emit_row(out, bench, &bench->rows[i]);
  buffer_put(out, "]}\n");
}

static void add_rate_cells(Table *table, Spread rate, Spread baseline) {
  table_cell(table, "%s", figure_rate(rate.median).text);
  if (isnan(rate.median)) {
    table_cells(table, "|");
    return;
  }
  if (rate.most > rate.least) {
    table_cell(table, "±%.0f%%", 50 * (rate.most - rate.least) / rate.median);
  } else {
    table_cells(table, "");  // one run has no spread
  }
  const double speedup = rate.median / baseline.median;
  table_cell(table, "%.*fx", speedup < 9.995 ? 2 : 1, speedup);
}

static void add_megabytes(Table *table, int64_t bytes) {
  table_cell(table, "%s", figure_rate((double)bytes / 1e6).text);
}

static bool has_energy(const Bench *bench) {
  bool any = false;
  for (size_t i = 0; i < bench->count; i++) any |= !isnan(bench->rows[i].joules_per_token);
  return any;
}

static void add_speed_table(TextBuffer *out, const Bench *bench) {
  const bool energy = has_energy(bench);
  Table table = {.layout = energy ? "lrLRrLRrRRRrRRRR" : "lrLRrLRrrrRrrrr", .heading_rows = 2};
  table_cells(&table, "|prefill|||decode|||first|launches|read||weights|KV|scratch|peak");
  if (energy) table_cells(&table, "energy");
  table_cells(&table, "|tok/s||gain|tok/s||gain|ms|a token|GB/s|share|MB|MB|MB|MB");
  if (energy) table_cells(&table, "J/tok");
  for (const Row *row = bench->rows; row < bench->rows + bench->count; row++) {
    const Row *baseline = baseline_of(bench, row);
    table_cell(&table, "%s", row->label.bytes);
    add_rate_cells(&table, row->prefill, baseline->prefill);
    add_rate_cells(&table, row->decode, baseline->decode);
    table_cell(&table, "%s", figure_rate(1e3 * row->first_token_seconds).text);
    if (row->new_tokens > 1) {
      table_cell(&table, "%.0f", row->launches_per_token);
      table_cell(&table, "%s", figure_rate(row->bytes_per_second / 1e9).text);
      table_cell(&table, "%.0f%%", 100 * row->bytes_per_second / row->bandwidth);
    } else {
      table_cells(&table, "-|-|-");
    }
    add_megabytes(&table, field_integer(row->engine, "weight_bytes"));
    add_megabytes(&table, field_integer(row->engine, "kv_bytes"));
    add_megabytes(&table, field_integer(row->engine, "scratch_bytes"));
    add_megabytes(&table, row->peak_bytes);
    if (energy) table_cell(&table, isnan(row->joules_per_token) ? "-" : "%#.3g", row->joules_per_token);
  }
  table_finish(&table, out);
}

static void add_profile(TextBuffer *out, const Row *row, const char *test, json_object *profile) {
  if (!profile) return;
  const size_t steps = (size_t)field_number(profile, "steps");
  add_visible(out, row->label.bytes, row->label.length);
  buffer_format(out, ": %s, %zu step%s\n", test, steps, plural(steps));
  add_profile_table(out, profile, true);
  buffer_put(out, "\n");
}

static void add_quality_table(TextBuffer *out, const Bench *bench) {
  Table table = {.layout = "lrrrr", .heading_rows = 1};
  table_cells(&table, "against f32|perplexity|change|mean KL|same top token");
  for (const Row *row = bench->rows; row < bench->rows + bench->count; row++) {
    table_cell(&table, "%s", row->label.bytes);
    table_cell(&table, "%.4f", row->quality.perplexity);
    table_cell(&table, "%+.2f%%", perplexity_change(&row->quality));
    table_cell(&table, "%.7f", row->quality.mean_kl);
    table_cell(&table, "%.1f%%", 100 * row->quality.top1_agreement);
  }
  table_finish(&table, out);
}

// Whether no row before `row` is like it.
static bool is_first(const Bench *bench, const Row *row, bool (*alike)(const Row *, const Row *)) {
  for (const Row *other = bench->rows; other < row; other++) {
    if (alike(other, row)) return false;
  }
  return true;
}

static bool same_lengths(const Row *a, const Row *b) {
  Row one_batch = *b;
  one_batch.batch = a->batch;
  return same_work(a, &one_batch);
}

static void add_method(TextBuffer *out, const Bench *bench) {
  for (const Row *row = bench->rows; row < bench->rows + bench->count; row++) {
    if (!is_first(bench, row, same_lengths)) continue;
    buffer_format(out, "Prefill: %s random tokens a sequence, up to the first new one.",
                  figure_count(row->prefill_tokens).text);
    if (row->new_tokens > 1) {
      buffer_format(out, " Decode: %s new tokens after %s, from first to last.",
                    figure_count(row->new_tokens).text, figure_count(row->decode_prompt_tokens).text);
    }
    buffer_put(out, "\n");
  }
  buffer_format(
      out,
      "Median of %d run%s after a warm-up, ± half their range, totalled over the batch. Gain: over "
      "the baseline of equal work.\n"
      "First: time to the first token. Read: weights and KV cache in decode, as a share of the "
      "bandwidth.\n"
      "Peak: measured. On the CPU it counts only memory that was touched, and can be below the sum.\n",
      bench->repeats, plural((size_t)bench->repeats));
  if (has_energy(bench))
    buffer_put(out, "Energy: the whole GPU's in the decode test, prompts included, over its new tokens.\n");
  if (argument_on(bench->arguments, "profile"))
    buffer_put(out, "Kernels: timed one by one in a run of their own, without graphs or overlap.\n");
  if (!bench->quality_window) return;
  buffer_format(
      out, "Quality: %s scored tokens in windows of %s that do not overlap; the perplexity of f32 is %.4f.\n",
      figure_count((int64_t)bench->rows[0].quality.scored).text, figure_count(bench->quality_window).text,
      bench->rows[0].quality.reference_perplexity);
}

// The flags that hold for all rows, and that no other line shows.
static void add_flags(TextBuffer *out, const Arguments *arguments) {
  const size_t start = out->length;
  for (size_t i = 0; i < arguments->count; i++) {
    const Setting *setting = &arguments->settings[i];
    const char *scope = setting->flag.scope;
    const bool shown = scope ? !strcmp(scope, "model") : strcmp(setting->flag.name, "batch") != 0;
    if (shown || setting->count > 1) continue;
    buffer_format(out, "%s %s %s", out->length > start ? "," : "Every row:", setting->flag.name,
                  setting->values[0]);
  }
  if (out->length > start) buffer_put(out, "\n");
}

static bool is_swept(const Bench *bench, const char *name) {
  const Setting *setting = setting_of(bench->arguments, name);
  return setting && setting->count > 1;
}

void add_bench_tables(TextBuffer *out, const Bench *bench) {
  for (const Row *row = bench->rows; row < bench->rows + bench->count; row++) {
    if (!is_first(bench, row, same_device)) continue;
    add_model_line_with(out, row->model, !is_swept(bench, "dtype"), !is_swept(bench, "quantize"));
    const double bandwidth = device_bandwidth(bench, row);
    if (bandwidth > 0) buffer_format(out, "; measured bandwidth %s GB/s", figure_rate(bandwidth / 1e9).text);
    buffer_put(out, "\n");
  }
  add_flags(out, bench->arguments);
  buffer_put(out, "\n");
  add_speed_table(out, bench);
  buffer_put(out, "\n");
  if (bench->quality_window) {
    add_quality_table(out, bench);
    buffer_put(out, "\n");
  }
  for (size_t i = 0; argument_on(bench->arguments, "profile") && i < bench->count; i++) {
    add_profile(out, &bench->rows[i], "prefill", bench->rows[i].prefill_profile);
    add_profile(out, &bench->rows[i], "decode", bench->rows[i].decode_profile);
  }
  add_method(out, bench);
}
