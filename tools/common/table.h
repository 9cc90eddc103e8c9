// Cells laid out in aligned columns.
#pragma once

#include "tools/common/format.h"

// Start from {.layout = ...}, and add the cells row by row.
typedef struct {
  const char *layout;  // a letter for each column: 'l' or 'r' is its alignment, and a capital sets it closer
  int heading_rows;    // shown bold where there is colour
  TextBuffer cells;    // each ends in a NUL
} Table;

// Control characters in a cell are made visible.
__attribute__((format(printf, 2, 3))) void table_cell(Table *table, const char *format, ...);

// Adds a cell for each string.
#define TABLE_ADD(table, ...) table_add(table, (const char *const[]){__VA_ARGS__, NULL})
void table_add(Table *table, const char *const *cells);

// Adds the cells in `row`, which '|' separates.
void table_cells(Table *table, const char *row);

// Adds the table's lines to `out`, and frees the table.
void table_finish(Table *table, TextBuffer *out);
