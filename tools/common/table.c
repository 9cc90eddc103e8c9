#include "tools/common/table.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/utf8.h"
#include "tools/common/terminal.h"

void table_cell(Table *table, const char *format, ...) {
  char cell[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cell, sizeof cell, format, arguments);
  va_end(arguments);
  add_visible(&table->cells, cell, strlen(cell));
  buffer_add(&table->cells, "", 1);
}

void table_add(Table *table, const char *const *cells) {
  for (; *cells; cells++) table_cell(table, "%s", *cells);
}

void table_cells(Table *table, const char *row) {
  for (const char *end = "|"; *end; row = end + 1) {
    end = strchrnul(row, '|');
    table_cell(table, "%.*s", (int)(end - row), row);
  }
}

static int characters_in(const char *cell) {
  int count = 0;
  for (; *cell; cell++) count += !utf8_is_continuation(*cell);
  return count;
}

// Returns the cell after the row's last.
static const char *add_row(TextBuffer *out, const Table *table, const char *cell, const int *widths) {
  const size_t start = out->length;
  for (size_t column = 0; table->layout[column]; column++, cell += strlen(cell) + 1) {
    const int letter = (unsigned char)table->layout[column];
    const int gap = column == 0 || widths[column] == 0 ? 0 : isupper(letter) ? 1 : 2;
    const int spare = widths[column] - characters_in(cell);
    const int before = tolower(letter) == 'r' ? spare : 0;
    buffer_format(out, "%*s%s%*s", gap + before, "", cell, spare - before, "");
  }
  while (out->length > start && out->bytes[out->length - 1] == ' ') buffer_cut(out, out->length - 1);
  return cell;
}

void table_finish(Table *table, TextBuffer *out) {
  const size_t columns = strlen(table->layout);
  int *widths = new_items(columns, sizeof *widths);
  size_t count = 0;
  for (size_t at = 0; at < table->cells.length; at += strlen(table->cells.bytes + at) + 1, count++) {
    const int width = characters_in(table->cells.bytes + at);
    if (width > widths[count % columns]) widths[count % columns] = width;
  }
  const size_t bold_rows = has_color(STDOUT_FILENO) ? (size_t)table->heading_rows : 0;
  const char *cell = table->cells.bytes;
  for (size_t row = 0; row < count / columns; row++) {
    if (row < bold_rows) buffer_put(out, "\033[1m");
    cell = add_row(out, table, cell, widths);
    buffer_put(out, row < bold_rows ? "\033[0m\n" : "\n");
  }
  free(widths);
  buffer_free(&table->cells);
}
