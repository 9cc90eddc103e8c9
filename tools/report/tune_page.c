// tune's page: each kind of step before and after, and heat maps of its ops' launch shapes.
#include <math.h>
#include <string.h>

#include "tools/report/html.h"

enum { MAX_VALUES = 64, CELL_HEIGHT = 26, MOST_COLUMNS = 7, HEADING_HEIGHT = 18 };

// One field of the launch shapes, and the values that one kernel's candidates have in it, ascending.
typedef struct {
  const char *name;
  double values[MAX_VALUES];
  size_t count;
} Dimension;

typedef struct {
  json_object *op;
  const char *kernel;
  Dimension down, across;
} HeatMap;

static json_object *candidate_named(json_object *op, const char *key) {
  const double index = field_number(op, key);
  return index >= 0 ? field_item(op, "candidates", (size_t)index) : NULL;
}

static bool is_of(json_object *candidate, const char *kernel) {
  return !strcmp(field(candidate, "kernel"), kernel);
}

static Dimension find_dimension(const HeatMap *map, const char *name) {
  Dimension dimension = {.name = name};
  for (double last = -1; dimension.count < MAX_VALUES;) {
    double next = INFINITY;
    for (size_t i = 0; i < field_count(map->op, "candidates"); i++) {
      json_object *candidate = field_item(map->op, "candidates", i);
      if (is_of(candidate, map->kernel) && field_number(candidate, name) > last)
        next = fmin(next, field_number(candidate, name));
    }
    if (isinf(next)) break;
    last = dimension.values[dimension.count++] = next;
  }
  return dimension;
}

// The two that vary most; chunks follow from the threads. The longer runs across if it fits a phone.
static void choose_dimensions(HeatMap *map) {
  static const char *const names[] = {"threads", "columns", "rows", "splits"};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const Dimension dimension = find_dimension(map, names[i]);
    if (dimension.count > map->across.count) {
      map->down = map->across;
      map->across = dimension;
    } else if (dimension.count > map->down.count) {
      map->down = dimension;
    }
  }
  if (map->across.count <= MOST_COLUMNS) return;
  const Dimension longer = map->across;
  map->across = map->down;
  map->down = longer;
}

static bool is_in_cell(const HeatMap *map, json_object *candidate, size_t row, size_t column) {
  return is_of(candidate, map->kernel) && field_number(candidate, map->down.name) == map->down.values[row] &&
         field_number(candidate, map->across.name) == map->across.values[column];
}

// The fastest; failing that, one that gave a wrong result; or NULL.
static json_object *cell_candidate(const HeatMap *map, size_t row, size_t column) {
  json_object *best = NULL;
  for (size_t i = 0; i < field_count(map->op, "candidates"); i++) {
    json_object *candidate = field_item(map->op, "candidates", i);
    if (!is_in_cell(map, candidate, row, column) || !strcmp(field(candidate, "result"), "unusable")) continue;
    if (isnan(field_number(best, "step_us")) ||
        field_number(candidate, "step_us") < field_number(best, "step_us"))
      best = candidate;
  }
  return best;
}

static void add_cell(TextBuffer *out, const HeatMap *map, size_t row, size_t column) {
  json_object *candidate = cell_candidate(map, row, column);
  const double width = 100.0 / (double)map->across.count, x = width * (double)column;
  const size_t y = HEADING_HEIGHT + row * CELL_HEIGHT;
  const Phrase place = phrase("x=\"%.2f%%\" y=\"%zu\" width=\"%.2f%%\" height=\"%d\" rx=\"3\"", x + 0.4,
                              y + 1, width - 0.8, CELL_HEIGHT - 2);
  const double change =
      100 *
      (field_number(candidate, "step_us") / field_number(candidate_named(map->op, "default"), "step_us") - 1);
  if (!candidate) {
    buffer_format(out, "<rect class=\"track\" %s/>\n", place.text);
    return;
  }
  buffer_put(out, "<g>");
  add_element(out, "title", "%s: %s µs", field(candidate, "shape"),
              field_figure(candidate, "step_us", 1).text);
  buffer_format(out, "<rect class=\"s%d\" %s opacity=\"%.2f\"/>",
                isnan(change) ? SERIES_RED
                : change <= 0 ? SERIES_BLUE
                              : SERIES_ORANGE,
                place.text, 0.08 + 0.55 * fmin(1, sqrt(fabs(change) / (change < 0 ? 10 : 50))));
  if (is_in_cell(map, candidate_named(map->op, "kept"), row, column))
    buffer_format(out, "<rect class=\"kept\" %s/>", place.text);
  const Phrase figure = isnan(change) ? phrase("wrong") : phrase("%+.*f", fabs(change) < 9.95, change);
  buffer_format(out, "<text class=\"cell\" x=\"%.2f%%\" y=\"%zu\">%s</text></g>\n", x + width / 2, y + 17,
                figure.text);
}

static void add_heat_map(TextBuffer *out, json_object *op, const char *kernel) {
  HeatMap map = {op, kernel, {.name = ""}, {.name = ""}};
  choose_dimensions(&map);
  // A field that a kernel does not have is 0.
  const bool names_down = map.down.count > 1 || map.down.values[0] > 0,
             names_across = map.across.count > 1 || map.across.values[0] > 0;
  add_element(out, "h3", "%s%s%s", kernel, names_across ? phrase(" · %s →", map.across.name).text : "",
              names_down ? phrase(" · %s ↓", map.down.name).text : "");
  buffer_format(out, "<div class=\"heat\"><svg role=\"img\" height=\"%zu\">",
                HEADING_HEIGHT + map.down.count * CELL_HEIGHT);
  for (size_t column = 0; names_across && column < map.across.count; column++) {
    buffer_format(out, "<text x=\"%.2f%%\" y=\"12\">%g</text>",
                  100 * ((double)column + 0.5) / (double)map.across.count, map.across.values[column]);
  }
  for (size_t row = 0; row < map.down.count; row++) {
    if (names_down)
      buffer_format(out, "<text class=\"end\" x=\"-6\" y=\"%zu\">%g</text>",
                    HEADING_HEIGHT + row * CELL_HEIGHT + 17, map.down.values[row]);
    for (size_t column = 0; column < map.across.count; column++) add_cell(out, &map, row, column);
  }
  buffer_put(out, "</svg></div>\n");
}

static void add_op(TextBuffer *out, json_object *op) {
  const Phrase size = field_object(op, "depth")
                          ? phrase(", %s x %s", field(op, "columns"), field(op, "depth"))
                          : phrase("%s", "");
  const Phrase remark = phrase("The step takes %s µs by default, %s at best and %s at worst. Kept: %s.",
                               field_figure(candidate_named(op, "default"), "step_us", 1).text,
                               field_figure(candidate_named(op, "best"), "step_us", 1).text,
                               field_figure(candidate_named(op, "worst"), "step_us", 1).text,
                               field(candidate_named(op, "kept"), "shape"));
  open_card(out, phrase("%s%s", field(op, "op"), size.text).text, remark.text);
  for (size_t i = 0; i < field_count(op, "candidates"); i++) {
    const char *kernel = field(field_item(op, "candidates", i), "kernel");
    size_t first = 0;
    while (!is_of(field_item(op, "candidates", first), kernel)) first++;
    if (first == i) add_heat_map(out, op, kernel);
  }
  close_card(out);
}

static void add_gains(TextBuffer *out, json_object *tune) {
  open_card(out, "Steps", "Time with the default launch shapes, and with the tuned ones.");
  for (size_t i = 0; i < field_count(tune, "steps"); i++) {
    json_object *step = field_item(tune, "steps", i);
    const double before = field_number(step, "default_us");
    const double after = field_number(step, "tuned") > 0 ? field_number(step, "tuned_us") : before;
    const Phrase figure = phrase("%s → %s µs (%sx)", figure_rate(before).text, figure_rate(after).text,
                                 figure_rate(before / after).text);
    add_stacked_bar(out, field(step, "name"), figure.text, (double[]){after, before - after}, 2, before);
  }
  add_legend(out, (const char *const[]){"tuned", "saved"}, 2);
  close_card(out);
}

void add_tune_page(TextBuffer *out, json_object *tune) {
  if (!field_count(tune, "steps")) {
    add_element(out, "p", "Nothing was tuned.");
    return;
  }
  add_element(out, "p", "%s%s · %s%s · %s · driver %s", field(tune, "model"),
              field_number(tune, "random_weights") > 0 ? " (random weights)" : "", field(tune, "dtype"),
              strncmp(field(tune, "quantize"), "int", 3) ? "" : phrase(" + %s", field(tune, "quantize")).text,
              field(tune, "device_name"), field(tune, "driver"));
  open_section(out, NULL, true);
  add_gains(out, tune);
  close_section(out, false);
  add_element(out, "p",
              "A cell is the whole step's change in time, in percent, with the fastest launch shape that has "
              "those two values. "
              "Blue is faster than the default and orange slower. The one that was kept has a frame.");
  for (size_t i = 0; i < field_count(tune, "steps"); i++) {
    json_object *step = field_item(tune, "steps", i);
    open_section(out, field(step, "name"), i == 0);
    for (size_t j = 0; j < field_count(step, "ops"); j++) add_op(out, field_item(step, "ops", j));
    close_section(out, true);
  }
}
