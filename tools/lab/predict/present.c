#include "tools/lab/predict/present.h"

#include <math.h>

#include "tools/common/table.h"
#include "tools/lab/predict/calibration.h"

// A smaller gain is within the model's own error.
static const double LEAST_GAIN = 1.05;

static void add_errors(TextBuffer *text, const char *name, const Errors *errors) {
  if (errors->count == 0) {
    buffer_format(text, "%s not measured", name);
  } else {
    buffer_format(text, "%s %.1f%% (90%% within %.1f%%, of %s)", name, 100 * errors->median,
                  100 * errors->ninetieth, figure_count(errors->count).text);
  }
}

static void add_error_line(TextBuffer *text, const char *label, const Errors *time, const Errors *energy) {
  buffer_format(text, "%-13smedian error of ", label);
  add_errors(text, "time", time);
  add_errors(text, ", energy", energy);
  buffer_put(text, "\n");
}

void present_calibration(Presentation *out, const Calibration *calibration, const char *source,
                         const char *measured_on) {
  json_begin(&out->json, NULL, '{');
  json_put_string(&out->json, "calibration_source", source ? source : "shipped");
  emit_calibration(&out->json, "calibration", calibration);
  if (measured_on) json_put_string(&out->json, "measured_on", measured_on);
  Table table = {.layout = "ll"};
  table_cell(&table, "calibration");
  table_cell(&table, "%s, %s%s", calibration->gpu, source ? "in " : "as shipped", source ? source : "");
  if (measured_on) {
    table_cell(&table, "measured on");
    table_cell(&table, "%s", measured_on);
  }
  table_finish(&table, &out->text);
  add_error_line(&out->text, "held out", &calibration->time_errors, &calibration->energy_errors);
}

static void emit_predicted(TextBuffer *json, const TileModel *tile, const Prediction *predicted) {
  json_put_string(json, "tile", launch_shape_text(&tile->shape).text);
  json_put_number(json, "predicted_us", 1e6 * predicted->seconds);
  json_put_number(json, "predicted_watts", predicted->watts);
  json_put_number(json, "predicted_joules", predicted->joules);
}

static void emit_candidate(TextBuffer *json, const GemmSpec *gemm, const TileCandidate *candidate) {
  const Prediction *predicted = &candidate->predicted;
  emit_predicted(json, candidate->tile, predicted);
  json_put_number(json, "predicted_tflops", gemm_flops(gemm) / predicted->seconds / 1e12);
  json_put_integer(json, "blocks", (int64_t)predicted->blocks);
  json_put_integer(json, "waves", (int64_t)predicted->wave_count);
  json_put_number(json, "wave_fill", predicted->fill);
  json_begin(json, "parts_us", '{');
  json_put_number(json, "launch", 1e6 * predicted->launch);
  json_put_number(json, "waves", 1e6 * predicted->waves);
  json_put_number(json, "l2", 1e6 * predicted->l2);
  json_put_number(json, "hbm", 1e6 * predicted->hbm);
  json_put_number(json, "passes", 1e6 * predicted->passes);
  json_end(json, '}');
  if (candidate->measured.seconds == 0) return;
  emit_measured(json, &candidate->measured);
  json_put_number(json, "measured_tflops", gemm_flops(gemm) / candidate->measured.seconds / 1e12);
}

static void add_figure(Table *table, double value) {
  if (value >= 1000) {
    table_cell(table, "%s", figure_rate(value).text);
  } else {
    table_cell(table, value > 0 ? "%.4g" : "-", value);
  }
}

static void add_figures(TextBuffer *text, const GemmSpec *gemm, const TileCandidate *candidate) {
  const Prediction *predicted = &candidate->predicted;
  const TimedGemm *measured = &candidate->measured;
  const double teraflops = gemm_flops(gemm) / 1e12;
  const struct {
    const char *name;
    double predicted, measured;
  } rows[] = {{"time, µs", 1e6 * predicted->seconds, 1e6 * measured->seconds},
              {"TFLOP/s", teraflops / predicted->seconds, teraflops / measured->seconds},
              {"burst power, W", predicted->watts, measured->watts},
              {"burst energy, mJ", 1e3 * predicted->joules, 1e3 * measured->joules}};
  Table table = {.layout = measured->seconds > 0 ? "lrrr" : "lr", .heading_rows = 1};
  table_cells(&table, measured->seconds > 0 ? "|predicted|measured|error" : "|predicted");
  for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
    table_cell(&table, "%s", rows[i].name);
    add_figure(&table, rows[i].predicted);
    if (measured->seconds == 0) continue;
    const double error = rows[i].predicted / rows[i].measured - 1;
    add_figure(&table, rows[i].measured);
    table_cell(&table, isnan(error) ? "-" : "%+.1f%%", 100 * error);
  }
  table_finish(&table, text);
}

static void add_candidates(TextBuffer *text, const TileCandidate *candidates, int count) {
  const bool measured = candidates->measured.seconds > 0;
  Table table = {.layout = measured ? "lrrrr" : "lrrr", .heading_rows = 1};
  table_cells(&table, measured ? "tile|waves|fill|predicted µs|measured µs" : "tile|waves|fill|predicted µs");
  for (const TileCandidate *candidate = candidates; candidate < candidates + count; candidate++) {
    table_cell(&table, "%s", launch_shape_text(&candidate->tile->shape).text);
    table_cell(&table, "%.0f", candidate->predicted.wave_count);
    table_cell(&table, "%.0f%%", 100 * candidate->predicted.fill);
    add_figure(&table, 1e6 * candidate->predicted.seconds);
    if (measured) add_figure(&table, 1e6 * candidate->measured.seconds);
  }
  table_finish(&table, text);
}

void present_gemm(Presentation *out, const Calibration *calibration, const GemmSpec *gemm,
                  const TileCandidate *candidates, int count, const TileCandidate *chosen) {
  const Prediction *predicted = &chosen->predicted;
  const double intensity = gemm_flops(gemm) / gemm_bytes(gemm);
  const double ridge = calibration->peak_flops[gemm->type == DTYPE_F32] / calibration->bandwidth;
  const double gain = predicted->seconds / candidates->predicted.seconds;
  const char *bound = intensity >= ridge ? "compute" : "memory";
  const LaunchText best = launch_shape_text(&candidates->tile->shape);

  TextBuffer *json = &out->json, *text = &out->text;
  emit_gemm(json, gemm);
  emit_candidate(json, gemm, chosen);
  json_put_number(json, "flops_per_byte", intensity);
  json_put_string(json, "bound", bound);
  if (gain >= LEAST_GAIN) json_put_string(json, "better_tile", best.text);
  json_begin(json, "results", '[');
  for (int i = 0; i < count; i++) {
    json_begin(json, NULL, '{');
    emit_gemm(json, gemm);
    emit_candidate(json, gemm, &candidates[i]);
    json_end(json, '}');
  }
  json_end(json, ']');

  buffer_format(text, "product      %d x %d x %d, %s, layout %s\n", gemm->m, gemm->n, gemm->k,
                dtype_name(gemm->type), layout_name(gemm));
  buffer_format(text, "intensity    %.1f FLOP/byte: %s bound, as the ridge is at %.1f\n", intensity, bound,
                ridge);
  buffer_format(text, "tile         %s: %.0f block%s in %.0f wave%s, %.0f%% full\n",
                launch_shape_text(&chosen->tile->shape).text, predicted->blocks,
                plural((size_t)predicted->blocks), predicted->wave_count,
                plural((size_t)predicted->wave_count), 100 * predicted->fill);
  buffer_format(text,
                "parts, µs    launch %.2f + passes %.2f + overlapping waves %.2f, L2 %.2f and HBM %.2f\n",
                1e6 * predicted->launch, 1e6 * predicted->passes, 1e6 * predicted->waves, 1e6 * predicted->l2,
                1e6 * predicted->hbm);
  if (gain >= LEAST_GAIN) {
    buffer_format(text, "better tile  %s, predicted %.2fx as fast\n\n", best.text, gain);
  } else {
    buffer_put(text, "better tile  none\n\n");
  }
  add_figures(text, gemm, chosen);
  buffer_put(
      text,
      "A burst is a loop's first quarter second. It can exceed the board's limit, such as an H100's 700 "
      "W.\n");
  buffer_put(text, "\n");
  add_candidates(text, candidates, count);
}

void present_samples(Presentation *out, const Calibration *calibration, const Samples *samples, bool fitted) {
  Errors time, energy;
  Error error;
  if (!judge_calibration(&time, calibration, samples, false, fitted, &error) ||
      !judge_calibration(&energy, calibration, samples, true, fitted, &error))
    fail("%s", error.message);
  if (!fitted) add_error_line(&out->text, "here", &time, &energy);
  emit_errors(&out->json, "time_error", &time);
  emit_errors(&out->json, "energy_error", &energy);
  json_begin(&out->json, "results", '[');
  for (const TimedGemm *sample = samples->items; sample < samples->items + samples->count; sample++) {
    const TileModel *tile = find_tile(calibration, &sample->tile, sample->gemm.type);
    if (!tile) continue;
    const Prediction predicted = predict(calibration, tile, &sample->gemm);
    json_begin(&out->json, NULL, '{');
    emit_gemm(&out->json, &sample->gemm);
    emit_predicted(&out->json, tile, &predicted);
    emit_measured(&out->json, sample);
    json_put_bool(&out->json, "fitted", fitted && !is_held_out(&sample->gemm));
    json_end(&out->json, '}');
  }
  json_end(&out->json, ']');
}
