// predict's page: for one GEMM its tiles as bars, and for many, predicted against measured.
#include <math.h>

#include "tools/report/html.h"

static Phrase gemm_name(json_object *result) {
  return phrase("%s x %s x %s, %s, %s", field(result, "m"), field(result, "n"), field(result, "k"),
                field(result, "dtype"), field(result, "layout"));
}

typedef struct {
  const char *title, *unit, *predicted, *measured, *error;
} Quantity;

static void add_agreement(TextBuffer *out, json_object *predict, const Quantity *quantity) {
  const size_t count = field_count(predict, "results");
  Plot plot = {0};
  bool any = false, any_fitted = false;
  for (size_t i = 0; i < count; i++) {
    json_object *result = field_item(predict, "results", i);
    const double measured = field_number(result, quantity->measured),
                 predicted = field_number(result, quantity->predicted);
    any |= plot_include(&plot, measured, predicted) && plot_include(&plot, predicted, measured);
  }
  if (!any) return;
  json_object *error = field_object(predict, quantity->error);
  const Phrase remark =
      phrase("On %s shapes not used for fitting, the median error is %s%% and the 90th percentile %s%%.",
             field(error, "count"), field_figure(error, "median", 100).text,
             field_figure(error, "ninetieth", 100).text);
  open_card(out, quantity->title, error ? remark.text : "A point on the line was predicted exactly.");
  plot_open(out, &plot, phrase("measured %s", quantity->unit).text,
            phrase("predicted %s", quantity->unit).text);
  for (size_t i = 0; i < count; i++) {
    json_object *result = field_item(predict, "results", i);
    const bool fitted = field_number(result, "fitted") > 0;
    any_fitted |= fitted;
    const Phrase title =
        phrase("%s: %s", gemm_name(field_object(result, "m") ? result : predict).text, field(result, "tile"));
    plot_point(out, &plot, field_number(result, quantity->measured),
               field_number(result, quantity->predicted), fitted, count > 100 ? 2 : 5, title.text);
  }
  plot_line(out, &plot, plot.x.least, plot.y.least, plot.x.most, plot.y.most);
  plot_close(out);
  if (any_fitted) add_legend(out, (const char *const[]){"held out", "used for fitting"}, 2);
  close_card(out);
}

static void add_tiles(TextBuffer *out, json_object *predict) {
  const double most =
      fmax(field_most(predict, "results", "predicted_us"), field_most(predict, "results", "measured_us"));
  open_card(out, "Time by tile", "And how full its waves of blocks are.");
  for (size_t i = 0; i < field_count(predict, "results"); i++) {
    json_object *result = field_item(predict, "results", i);
    const double predicted = field_number(result, "predicted_us"),
                 measured = field_number(result, "measured_us");
    const Phrase figure = phrase("predicted %s µs · %.0f%% full", figure_rate(predicted).text,
                                 100 * field_number(result, "wave_fill"));
    add_bar(out, field(result, "tile"), figure.text, predicted, most, SERIES_BLUE);
    if (measured > 0)
      add_bar(out, "", phrase("measured %s µs", figure_rate(measured).text).text, measured, most,
              SERIES_GREEN);
  }
  close_card(out);
}

static void add_parts(TextBuffer *out, json_object *predict) {
  static const char *const keys[] = {"launch", "waves", "l2", "hbm", "passes"};
  static const char *const names[] = {"launch", "waves of blocks", "L2 traffic", "HBM traffic",
                                      "extra passes"};
  const double total = field_number(predict, "predicted_us");
  const Phrase remark = phrase(
      "%s: %s µs, %s TFLOP/s, %s W and %s mJ. At %s FLOP per byte it is %s bound.", field(predict, "tile"),
      figure_rate(total).text, field_figure(predict, "predicted_tflops", 1).text,
      field_figure(predict, "predicted_watts", 1).text, field_figure(predict, "predicted_joules", 1e3).text,
      field_figure(predict, "flops_per_byte", 1).text, field(predict, "bound"));
  open_card(out, "Prediction", remark.text);
  for (size_t i = 0; i < COUNT_OF(keys); i++) {
    const double part = field_number(field_object(predict, "parts_us"), keys[i]);
    add_bar(out, names[i], phrase("%s µs", figure_rate(part).text).text, part, total, SERIES_VIOLET);
  }
  if (*field(predict, "better_tile"))
    add_element(out, "p", "Predicted to be faster: %s.", field(predict, "better_tile"));
  close_card(out);
}

void add_predict_page(TextBuffer *out, json_object *predict) {
  static const Quantity quantities[] = {
      {"Time", "µs", "predicted_us", "measured_us", "time_error"},
      {"Energy", "joules", "predicted_joules", "measured_joules", "energy_error"}};
  const bool is_single = field_object(predict, "m") != NULL;
  const char *measured_on = field(predict, "measured_on");
  add_element(out, "p", "%s · predicted for %s (calibration: %s)%s%s",
              is_single ? gemm_name(predict).text : "Matrix products",
              field(field_object(predict, "calibration"), "gpu"), field(predict, "calibration_source"),
              *measured_on ? " · measured on " : "", measured_on);
  open_section(out, NULL, true);
  if (is_single) add_parts(out, predict);
  if (is_single) add_tiles(out, predict);
  for (size_t i = 0; i < COUNT_OF(quantities); i++) add_agreement(out, predict, &quantities[i]);
  close_section(out, false);
}
