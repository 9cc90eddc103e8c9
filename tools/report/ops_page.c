// ops's page: a roofline, each op's variants side by side, and the INT8 schemes' errors.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/common/terminal.h"
#include "tools/report/html.h"

static double intensity(json_object *result) {
  return field_number(result, "flops") / field_number(result, "bytes");
}

// The first result that agrees with result `index` in both fields.
static size_t first_alike(json_object *ops, size_t index, const char *key, const char *other_key) {
  json_object *result = field_item(ops, "results", index);
  for (size_t i = 0; i < index; i++) {
    json_object *earlier = field_item(ops, "results", i);
    if (!strcmp(field(earlier, key), field(result, key)) &&
        !strcmp(field(earlier, other_key), field(result, other_key)))
      return i;
  }
  return index;
}

// Bandwidth bounds it up to the ridge, and arithmetic from there on.
static void add_roof(TextBuffer *out, const Plot *plot, json_object *result) {
  const double slope = field_number(result, "roof_gb_per_s") / 1e3,
               top = field_number(result, "roof_tflop_per_s");
  if (!(slope > 0 && top > 0)) return;
  const double start = fmax(plot->x.least, plot->y.least / slope);
  plot_line(out, plot, start, start * slope, top / slope, top);
  plot_line(out, plot, top / slope, top, plot->x.most, top);
}

static void add_roofline(TextBuffer *out, json_object *ops) {
  const size_t count = field_count(ops, "results");
  Plot plot = {0};
  bool any = false;
  for (size_t i = 0; i < count; i++) {
    json_object *result = field_item(ops, "results", i);
    const double top = field_number(result, "roof_tflop_per_s");
    any |= plot_include(&plot, intensity(result), field_number(result, "tflop_per_s"));
    plot_include(&plot, 1e3 * top / field_number(result, "roof_gb_per_s"), top);
  }
  if (!any) return;
  open_card(out, "Roofline",
            "Each point is a variant. The lines are the measured rates of memory and arithmetic; "
            "data that fits a cache can pass them.");
  plot_open(out, &plot, "FLOP per byte", "TFLOP/s");
  const char **names = (const char **)new_items(count, sizeof *names);
  size_t named = 0;
  for (size_t i = 0; i < count; i++) {
    json_object *result = field_item(ops, "results", i);
    if (first_alike(ops, i, "roof_gb_per_s", "roof_tflop_per_s") == i) add_roof(out, &plot, result);
    if (!(intensity(result) * field_number(result, "tflop_per_s") > 0)) continue;
    size_t series = 0;
    while (series < named && strcmp(names[series], field(result, "op")) != 0) series++;
    if (series == named) names[named++] = field(result, "op");
    const Phrase title = phrase("%s, %s: %s%% of the roof", field(result, "title"), field(result, "variant"),
                                field_figure(result, "roofline_share", 100).text);
    plot_point(out, &plot, intensity(result), field_number(result, "tflop_per_s"), (int)series, 5,
               title.text);
  }
  plot_close(out);
  add_legend(out, names, named);
  close_card(out);
  free((void *)names);
}

static void add_variant(TextBuffer *out, json_object *result, double slowest) {
  const double time = field_number(result, "us");
  const bool is_right = !strcmp(field(result, "status"), "right");
  const Phrase figure = is_right && time > 0 ? phrase("%s µs (%sx)", figure_rate(time).text,
                                                      field_figure(result, "speedup", 1).text)
                                             : phrase("%s", field(result, "status"));
  add_bar(out, field(result, "variant"), figure.text, time, slowest, is_right ? SERIES_BLUE : SERIES_RED);
  if (time > 0) {
    add_element(out, "p", "%s GB/s · %.3g TFLOP/s · %s%% of the roof · %s extra · error %.1e",
                field_figure(result, "gb_per_s", 1).text, field_number(result, "tflop_per_s"),
                field_figure(result, "roofline_share", 100).text,
                figure_bytes(field_number(result, "extra_bytes")).text, field_number(result, "max_error"));
  } else {
    add_element(out, "p", "%s", field(result, "reason"));
  }
}

static void add_comparison(TextBuffer *out, json_object *ops, size_t first) {
  const size_t count = field_count(ops, "results");
  double slowest = 0;
  for (size_t i = first; i < count; i++) {
    if (first_alike(ops, i, "title", "dtype") == first)
      slowest = fmax(slowest, field_number(field_item(ops, "results", i), "us"));
  }
  json_object *head = field_item(ops, "results", first);
  open_card(out, field(head, "title"),
            phrase("%s; the time of a call, and its gain.", field(head, "dtype")).text);
  for (size_t i = first; i < count; i++) {
    if (first_alike(ops, i, "title", "dtype") == first)
      add_variant(out, field_item(ops, "results", i), slowest);
  }
  close_card(out);
}

static void add_survey(TextBuffer *out, json_object *survey) {
  open_card(out, phrase("INT8: %s", field(survey, "source")).text,
            "Mean squared error, largest error and size.");
  const double most = field_most(survey, "schemes", "mean_squared_error");
  for (size_t i = 0; i < field_count(survey, "schemes"); i++) {
    json_object *scheme = field_item(survey, "schemes", i);
    const bool levelled = field_number(scheme, "levelled") > 0;
    const double error = field_number(scheme, "mean_squared_error");
    const Phrase figure = phrase("%.1e · %.1e · %s", error, field_number(scheme, "max_error"),
                                 figure_bytes(field_number(scheme, "bytes")).text);
    add_bar(out, phrase("per %s%s", field(scheme, "scale"), levelled ? ", levelled" : "").text, figure.text,
            error, most, levelled ? SERIES_GREEN : SERIES_ORANGE);
  }
  close_card(out);
}

void add_ops_page(TextBuffer *out, json_object *ops) {
  add_element(out, "p", "%s · %s cache · median of %s", field(ops, "device_name"), field(ops, "cache"),
              field(ops, "repeats"));
  open_section(out, NULL, true);
  add_roofline(out, ops);
  for (size_t i = 0; i < field_count(ops, "int8"); i++) add_survey(out, field_item(ops, "int8", i));
  close_section(out, false);
  open_section(out, NULL, true);
  for (size_t i = 0; i < field_count(ops, "results"); i++) {
    if (first_alike(ops, i, "title", "dtype") == i) add_comparison(out, ops, i);
  }
  close_section(out, false);
}
