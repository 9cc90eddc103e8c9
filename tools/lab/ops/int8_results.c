// A survey of INT8 schemes, as a table and as JSON.
#include <math.h>
#include <string.h>

#include "engine/base/json_writer.h"
#include "tools/common/table.h"
#include "tools/lab/ops/op_results.h"

static const char *const scope_names[] = {"tensor", "row", "group"};

// Several matrices taken as one.
typedef struct {
  double values, squares;
  Int8Cost costs[2 * SCALE_COUNT];
} Int8Total;

static Int8Total total_of(const Int8Matrix *matrices, size_t count) {
  Int8Total total = {0};
  for (size_t at = 0; at < count; at++) {
    total.values += (double)matrices[at].rows * matrices[at].columns;
    total.squares += matrices[at].squares;
    for (int i = 0; i < 2 * SCALE_COUNT; i++) {
      const Int8Cost *cost = &matrices[at].costs[i / 2][i % 2];
      total.costs[i].bytes += cost->bytes;
      total.costs[i].squared_errors += cost->squared_errors;
      total.costs[i].largest_error = fmax(total.costs[i].largest_error, cost->largest_error);
    }
  }
  return total;
}

void add_int8_table(TextBuffer *out, const Int8Survey *survey, const char *source) {
  const Int8Total total = total_of(survey->matrices, survey->count);
  buffer_put(out, "int8 of ");
  add_visible(out, source, strlen(source));
  buffer_format(out, ": %s values in %zu matri%s, with a mean square of %.3g\n",
                figure_count((int64_t)total.values).text, survey->count, survey->count == 1 ? "x" : "ces",
                total.squares / total.values);
  Table table = {.layout = "llrrrr", .heading_rows = 1};
  table_cells(&table, "a scale for each|levelled|bytes|bits a value|mean squared error|largest error");
  for (int i = 0; i < 2 * SCALE_COUNT; i++) {
    const Int8Cost *cost = &total.costs[i];
    table_cell(&table, i / 2 == SCALE_GROUP ? "%s of %d" : "%s", scope_names[i / 2], survey->group);
    table_cell(&table, "%s", i % 2 ? "yes" : "no");
    table_cell(&table, "%s", figure_count((int64_t)cost->bytes).text);
    table_cell(&table, "%.2f", 8 * cost->bytes / total.values);
    table_cell(&table, "%.2e", cost->squared_errors / total.values);
    table_cell(&table, "%.2e", cost->largest_error);
  }
  table_finish(&table, out);
}

static void emit_schemes(TextBuffer *json, const Int8Matrix *matrices, size_t count) {
  const Int8Total total = total_of(matrices, count);
  json_put_integer(json, "values", (int64_t)total.values);
  json_put_number(json, "mean_square", total.squares / total.values);
  json_begin(json, "schemes", '[');
  for (int i = 0; i < 2 * SCALE_COUNT; i++) {
    json_begin(json, NULL, '{');
    json_put_string(json, "scale", scope_names[i / 2]);
    json_put_bool(json, "levelled", i % 2);
    json_put_integer(json, "bytes", (int64_t)total.costs[i].bytes);
    json_put_number(json, "mean_squared_error", total.costs[i].squared_errors / total.values);
    json_put_number(json, "max_error", total.costs[i].largest_error);
    json_end(json, '}');
  }
  json_end(json, ']');
}

void emit_int8(TextBuffer *json, const Int8Survey *survey, const char *source) {
  json_begin(json, NULL, '{');
  json_put_string(json, "source", source);
  json_put_integer(json, "group", survey->group);
  emit_schemes(json, survey->matrices, survey->count);
  json_begin(json, "tensors", '[');
  for (size_t i = 0; i < survey->count; i++) {
    const Int8Matrix *matrix = &survey->matrices[i];
    json_begin(json, NULL, '{');
    json_put_string(json, "name", matrix->name);
    json_put_integer(json, "rows", matrix->rows);
    json_put_integer(json, "columns", matrix->columns);
    emit_schemes(json, matrix, 1);
    json_end(json, '}');
  }
  json_end(json, ']');
  json_end(json, '}');
}
