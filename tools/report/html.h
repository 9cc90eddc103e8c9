// What a report's pages are made of. All text is escaped here, so callers pass it as it is.
#pragma once

#include "tools/common/fields.h"
#include "tools/common/format.h"

void add_bench_page(TextBuffer *out, json_object *bench);
void add_ops_page(TextBuffer *out, json_object *ops);
void add_tune_page(TextBuffer *out, json_object *tune);
void add_predict_page(TextBuffer *out, json_object *predict);

// <TAG>text</TAG>. The tag may have attributes.
__attribute__((format(printf, 3, 4))) void add_element(TextBuffer *out, const char *tag, const char *format,
                                                       ...);

// Cards lie side by side in a section, as far as they fit. A section with a title can be folded.
void open_section(TextBuffer *out, const char *title, bool unfolded);
void close_section(TextBuffer *out, bool titled);
void open_card(TextBuffer *out, const char *title, const char *remark);
void close_card(TextBuffer *out);

// A numeric field for people, times `scale`; "-" if it is absent.
Phrase field_figure(json_object *object, const char *key, double scale);
// The largest `key` among the objects in a list, or 0.
double field_most(json_object *object, const char *list, const char *key);

// Bars and log-log plots, as inline SVG. A series is a colour's number.
enum { SERIES_BLUE, SERIES_ORANGE, SERIES_GREEN, SERIES_VIOLET, SERIES_RED, SERIES_GREY, SERIES_COUNT = 12 };

typedef struct {
  double least, most;
} Axis;

// A label and a figure above a bar, whose whole width stands for `most`. What is not a number is not drawn.
void add_bar(TextBuffer *out, const char *label, const char *figure, double value, double most, int series);
// With a line across `range`, unless that is empty.
void add_ranged_bar(TextBuffer *out, const char *label, const char *figure, double value, Axis range,
                    double most, int series);
// The parts follow each other, as series 0 and up.
void add_stacked_bar(TextBuffer *out, const char *label, const char *figure, const double *parts,
                     size_t count, double most);
void add_legend(TextBuffer *out, const char *const *names, size_t count);

// Start from {0}, and include every point before opening it.
typedef struct {
  Axis x, y;
} Plot;

// False for a point that logarithmic axes cannot show, which plot_point leaves out too.
bool plot_include(Plot *plot, double x, double y);
// Widens the axes to whole decades.
void plot_open(TextBuffer *out, Plot *plot, const char *x_name, const char *y_name);
void plot_point(TextBuffer *out, const Plot *plot, double x, double y, int series, double radius,
                const char *title);
void plot_line(TextBuffer *out, const Plot *plot, double x1, double y1, double x2, double y2);
void plot_close(TextBuffer *out);
