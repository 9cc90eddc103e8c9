// bench's page: the ladder as bars, memory, energy, quality, and time per kernel.
#include <math.h>
#include <string.h>

#include "tools/report/html.h"

// `test` is "decode" or "prefill". Left out if no row ran it.
static void add_speeds(TextBuffer *out, json_object *bench, const char *test, const char *title,
                       const char *work, int series) {
  const Phrase median = phrase("%s_tokens_per_s", test), least = phrase("%s_min_tokens_per_s", test),
               most = phrase("%s_max_tokens_per_s", test), gain = phrase("%s_speedup", test);
  const double scale = field_most(bench, "results", most.text);
  if (scale <= 0) return;
  const bool repeated = field_integer(bench, "repeats") > 1;
  const char *caution =
      repeated ? "The line spans the runs, and ± is half of it. Where lines overlap, a gain may be noise."
               : "One run shows no spread, so a gain may be noise.";
  open_card(out, title, phrase("Tokens/s and gain: %s. %s", work, caution).text);
  for (size_t i = 0; i < field_count(bench, "results"); i++) {
    json_object *row = field_item(bench, "results", i);
    const double rate = field_number(row, median.text);
    const Axis runs = {field_number(row, least.text), field_number(row, most.text)};
    const Phrase spread = phrase(" ±%.0f%%", 50 * (runs.most - runs.least) / rate);
    const Phrase figure = phrase("%s%s (%sx)", figure_rate(rate).text, repeated ? spread.text : "",
                                 field_figure(row, gain.text, 1).text);
    add_ranged_bar(out, field(row, "label"), isnan(rate) ? "-" : figure.text, rate, runs, scale, series);
  }
  close_card(out);
}

static Phrase describe_reads(json_object *row) {
  return phrase("%s (%.0f%%)", field_figure(row, "decode_bytes_per_s", 1e-9).text,
                100 * field_number(row, "decode_bytes_per_s") / field_number(row, "device_bytes_per_s"));
}

static Phrase describe_launches(json_object *row) {
  return phrase("%.0f", field_number(row, "launches_per_token"));
}

static Phrase describe_energy(json_object *row) {
  return phrase("%#.3g at %s W", field_number(row, "decode_joules_per_token"),
                field_figure(row, "decode_watts", 1).text);
}

static Phrase describe_quality(json_object *row) {
  return phrase("%.2g; perplexity %+.2f%%", field_number(row, "mean_kl"),
                field_number(row, "perplexity_change_percent"));
}

typedef struct {
  const char *title, *remark, *key;
  Phrase (*describe)(json_object *row);
  int series;
  const char *limit;  // a field that the scale reaches too
} Measure;

// Left out if no row has the figure.
static void add_measure(TextBuffer *out, json_object *bench, const Measure *measure) {
  const double most = field_most(bench, "results", measure->key);
  if (most <= 0) return;
  const double scale = fmax(most, field_most(bench, "results", measure->limit));
  open_card(out, measure->title, measure->remark);
  for (size_t i = 0; i < field_count(bench, "results"); i++) {
    json_object *row = field_item(bench, "results", i);
    const double value = field_number(row, measure->key);
    add_bar(out, field(row, "label"), isnan(value) ? "-" : measure->describe(row).text, value, scale,
            measure->series);
  }
  close_card(out);
}

static double memory_parts(json_object *row, double parts[3]) {
  parts[0] = field_number(row, "weight_bytes");
  parts[1] = field_number(row, "kv_bytes");
  parts[2] = field_number(row, "scratch_bytes");
  return parts[0] + parts[1] + parts[2];
}

static void add_memory(TextBuffer *out, json_object *bench) {
  static const char *const names[] = {"weights", "KV cache", "scratch"};
  double parts[COUNT_OF(names)], most = 0;
  const size_t count = field_count(bench, "results");
  for (size_t i = 0; i < count; i++) most = fmax(most, memory_parts(field_item(bench, "results", i), parts));
  open_card(out, "Memory",
            "MB as allocated, and the measured peak. On the CPU the peak counts only memory that was "
            "touched, so it "
            "can be below the total. On a GPU it is the drop in free memory, which other processes disturb.");
  for (size_t i = 0; i < count; i++) {
    json_object *row = field_item(bench, "results", i);
    const Phrase figure = phrase("%s (peak %s)", figure_rate(memory_parts(row, parts) / 1e6).text,
                                 field_figure(row, "peak_bytes", 1e-6).text);
    add_stacked_bar(out, field(row, "label"), figure.text, parts, COUNT_OF(parts), most);
  }
  add_legend(out, names, COUNT_OF(names));
  close_card(out);
}

static void add_kernels(TextBuffer *out, json_object *profile, const char *title, int series) {
  if (!profile) return;
  open_card(out, title,
            "Share of the kernels' time, mean of a call, and memory traffic. Timed one by one, without "
            "graphs or overlap.");
  const double most = field_most(profile, "kernels", "share");
  for (size_t i = 0; i < field_count(profile, "kernels"); i++) {
    json_object *kernel = field_item(profile, "kernels", i);
    const double share = field_number(kernel, "share");
    const Phrase figure =
        phrase("%.1f%% · %s µs · %s GB/s", 100 * share, field_figure(kernel, "mean_seconds", 1e6).text,
               field_figure(kernel, "bytes_per_s", 1e-9).text);
    add_bar(out, phrase("%s: %s", field(kernel, "stage"), field(kernel, "kernel")).text, figure.text, share,
            most, series);
  }
  close_card(out);
}

// The last row first, since a ladder ends with what ships.
static void add_profiles(TextBuffer *out, json_object *bench) {
  const size_t count = field_count(bench, "results");
  for (size_t i = count; i-- > 0;) {
    json_object *row = field_item(bench, "results", i);
    if (!field_object(row, "prefill_profile")) continue;
    open_section(out, phrase("Time per kernel: %s", field(row, "label")).text, i == count - 1);
    add_kernels(out, field_object(row, "decode_profile"), "Decode", SERIES_BLUE);
    add_kernels(out, field_object(row, "prefill_profile"), "Prefill", SERIES_GREEN);
    close_section(out, true);
  }
}

// The value that all rows have, or else "varied": their labels then say it.
static const char *common(json_object *bench, const char *key) {
  const char *first = field(field_item(bench, "results", 0), key);
  for (size_t i = 1; i < field_count(bench, "results"); i++) {
    if (strcmp(field(field_item(bench, "results", i), key), first) != 0) return "varied";
  }
  return first;
}

void add_bench_page(TextBuffer *out, json_object *bench) {
  add_element(out, "p", "%s%s · %s · %s · batch %s · median of %s", field(bench, "model"),
              field_number(bench, "random_weights") > 0 ? " (random weights)" : "", common(bench, "dtype"),
              common(bench, "device_name"), common(bench, "batch"), field(bench, "repeats"));
  const Phrase decode =
      phrase("%s new tokens after %s", common(bench, "new_tokens"), common(bench, "decode_prompt_tokens"));
  const Phrase prefill = phrase("prompts of %s tokens", common(bench, "prefill_tokens"));
  static const Measure others[] = {
      {"Against the bandwidth roof", "GB/s of weights and KV cache in decode. A small model can pass 100%.",
       "decode_bytes_per_s", describe_reads, SERIES_BLUE, "device_bytes_per_s"},
      {"Launches", "Kernels in one decode step.", "launches_per_token", describe_launches, SERIES_VIOLET, ""},
      {"Energy", "Joules a new token, for the whole GPU.", "decode_joules_per_token", describe_energy,
       SERIES_ORANGE, ""},
      {"Quality", "Mean KL divergence from f32, in nats.", "mean_kl", describe_quality, SERIES_RED, ""},
  };
  open_section(out, NULL, true);
  add_speeds(out, bench, "decode", "Decode", decode.text, SERIES_BLUE);
  add_speeds(out, bench, "prefill", "Prefill", prefill.text, SERIES_GREEN);
  add_memory(out, bench);
  for (size_t i = 0; i < COUNT_OF(others); i++) add_measure(out, bench, &others[i]);
  close_section(out, false);
  add_profiles(out, bench);
}
