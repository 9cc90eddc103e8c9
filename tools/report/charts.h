// Bars and log-log plots, as inline SVG. A series is a colour's number.
#pragma once

#include "tools/report/html.h"

enum { SERIES_BLUE, SERIES_ORANGE, SERIES_GREEN, SERIES_VIOLET, SERIES_RED, SERIES_GREY, SERIES_COUNT = 12 };

// A label and a figure above a bar, whose whole width stands for `most`. What is not a number is not drawn.
void add_bar(TextBuffer *out, const char *label, const char *figure, double value, double most, int series);
// The parts follow each other, as series 0 and up.
void add_stacked_bar(TextBuffer *out, const char *label, const char *figure, const double *parts,
                     size_t count, double most);
void add_legend(TextBuffer *out, const char *const *names, size_t count);

typedef struct {
  double least, most;
} Axis;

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
