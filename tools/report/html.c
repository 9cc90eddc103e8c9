#include "tools/report/html.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/common/terminal.h"

void add_element(TextBuffer *out, const char *tag, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *content = NULL;
  if (vasprintf(&content, format, arguments) < 0) fail_out_of_memory();
  va_end(arguments);
  TextBuffer visible = {0};
  add_visible(&visible, content, strlen(content));
  free(content);
  buffer_format(out, "<%s>", tag);
  for (const char *at = visible.bytes; *at; at++) {
    if (strchr("<>&\"'", *at)) {
      buffer_format(out, "&#%d;", *at);
    } else {
      buffer_add(out, at, 1);
    }
  }
  buffer_format(out, "</%.*s>", (int)strcspn(tag, " "), tag);
  buffer_free(&visible);
}

void open_section(TextBuffer *out, const char *title, bool unfolded) {
  if (title) {
    buffer_put(out, unfolded ? "<details open>" : "<details>");
    add_element(out, "summary", "%s", title);
  }
  buffer_put(out, "<section>\n");
}

void close_section(TextBuffer *out, bool titled) {
  buffer_put(out, titled ? "</section></details>\n" : "</section>\n");
}

void open_card(TextBuffer *out, const char *title, const char *remark) {
  buffer_put(out, "<article>");
  add_element(out, "h2", "%s", title);
  add_element(out, "p", "%s", remark);
}

void close_card(TextBuffer *out) { buffer_put(out, "</article>\n"); }

Phrase field_figure(json_object *object, const char *key, double scale) {
  return figure_rate(scale * field_number(object, key));
}

double field_most(json_object *object, const char *list, const char *key) {
  double most = 0;
  for (size_t i = 0; i < field_count(object, list); i++)
    most = fmax(most, field_number(field_item(object, list, i), key));
  return most;
}

static void open_bar(TextBuffer *out, const char *label, const char *figure, const double *parts,
                     size_t count, double most, int first_series) {
  buffer_put(out, "<div class=\"bar\">");
  add_element(out, "span", "%s", label);
  add_element(out, "b", "%s", figure);
  buffer_put(out, "<svg aria-hidden=\"true\"><rect class=\"track\" width=\"100%\" height=\"12\"/>");
  double start = 0;
  for (size_t i = 0; i < count; i++) {
    const double width = 100 * parts[i] / most;
    if (!(width > 0 && isfinite(width))) continue;
    buffer_format(out, "<rect class=\"s%zu\" x=\"%.2f%%\" width=\"%.2f%%\" height=\"12\"/>", first_series + i,
                  start, width);
    start += width;
  }
}

static void close_bar(TextBuffer *out) { buffer_put(out, "</svg></div>\n"); }

void add_bar(TextBuffer *out, const char *label, const char *figure, double value, double most, int series) {
  add_ranged_bar(out, label, figure, value, (Axis){0}, most, series);
}

void add_ranged_bar(TextBuffer *out, const char *label, const char *figure, double value, Axis range,
                    double most, int series) {
  open_bar(out, label, figure, &value, 1, most, series);
  if (range.most > range.least) {
    buffer_format(out, "<line class=\"rule\" x1=\"%.2f%%\" x2=\"%.2f%%\" y1=\"6\" y2=\"6\"/>",
                  100 * range.least / most, 100 * range.most / most);
  }
  close_bar(out);
}

void add_stacked_bar(TextBuffer *out, const char *label, const char *figure, const double *parts,
                     size_t count, double most) {
  open_bar(out, label, figure, parts, count, most, 0);
  close_bar(out);
}

void add_legend(TextBuffer *out, const char *const *names, size_t count) {
  buffer_put(out, "<p class=\"legend\">");
  for (size_t i = 0; i < count; i++) {
    buffer_format(out,
                  "<span><svg aria-hidden=\"true\"><rect class=\"s%zu\" width=\"10\" height=\"10\"/></svg>",
                  i % SERIES_COUNT);
    add_element(out, "small", "%s", names[i]);
    buffer_put(out, "</span>");
  }
  buffer_put(out, "</p>\n");
}

static bool is_drawable(double x, double y) { return x > 0 && y > 0 && isfinite(x) && isfinite(y); }

static void axis_include(Axis *axis, double value) {
  *axis = (Axis){axis->least > 0 ? fmin(axis->least, value) : value, fmax(axis->most, value)};
}

bool plot_include(Plot *plot, double x, double y) {
  if (!is_drawable(x, y)) return false;
  axis_include(&plot->x, x);
  axis_include(&plot->y, y);
  return true;
}

static double percent(Axis axis, double value) {
  return 100 * log(value / axis.least) / log(axis.most / axis.least);
}

static void add_grid(TextBuffer *out, Axis *axis, bool is_x) {
  const int first = (int)floor(log10(axis->least)), last = (int)floor(log10(axis->most)) + 1;
  *axis = (Axis){pow(10, first), pow(10, last)};
  const int stride = 1 + (last - first) / (is_x ? 6 : 12);  // so that labels stay apart on a phone
  for (int power = first; power <= last; power += stride) {
    const double at = percent(*axis, pow(10, power));
    const Phrase label = power >= -3 && power <= 4 ? phrase("%g", pow(10, power)) : phrase("1e%d", power);
    if (is_x) {
      buffer_format(out,
                    "<line x1=\"%.2f%%\" x2=\"%.2f%%\" y2=\"100%%\"/><text x=\"%.2f%%\" y=\"100%%\" "
                    "dy=\"18\">%s</text>\n",
                    at, at, at, label.text);
    } else {
      buffer_format(
          out,
          "<line y1=\"%.2f%%\" y2=\"%.2f%%\" x2=\"100%%\"/><text class=\"end\" x=\"-6\" y=\"%.2f%%\" "
          "dy=\"4\">%s</text>\n",
          100 - at, 100 - at, 100 - at, label.text);
    }
  }
}

void plot_open(TextBuffer *out, Plot *plot, const char *x_name, const char *y_name) {
  add_element(out, "h3", "%s", y_name);
  buffer_put(out, "<div class=\"plot\"><svg role=\"img\">");
  add_element(out, "title", "%s against %s", y_name, x_name);
  add_grid(out, &plot->x, true);
  add_grid(out, &plot->y, false);
  add_element(out, "text x=\"50%\" y=\"100%\" dy=\"38\"", "%s", x_name);
}

void plot_point(TextBuffer *out, const Plot *plot, double x, double y, int series, double radius,
                const char *title) {
  if (!is_drawable(x, y)) return;
  buffer_format(out, "<circle class=\"s%d\" cx=\"%.2f%%\" cy=\"%.2f%%\" r=\"%g\">", series % SERIES_COUNT,
                percent(plot->x, x), 100 - percent(plot->y, y), radius);
  add_element(out, "title", "%s", title);
  buffer_put(out, "</circle>\n");
}

void plot_line(TextBuffer *out, const Plot *plot, double x1, double y1, double x2, double y2) {
  buffer_format(out, "<line class=\"rule\" x1=\"%.2f%%\" y1=\"%.2f%%\" x2=\"%.2f%%\" y2=\"%.2f%%\"/>\n",
                percent(plot->x, x1), 100 - percent(plot->y, y1), percent(plot->x, x2),
                100 - percent(plot->y, y2));
}

void plot_close(TextBuffer *out) { buffer_put(out, "</svg></div>\n"); }
