// Lists of cells or of column names.
#pragma once

#include "tools/common/format.h"

// Start from {0}. Setting `count` to 0 empties it, and keeps its buffers for the next row.
typedef struct {
  TextBuffer *items;
  size_t count, made, capacity;
} TextList;

// A new, empty item.
TextBuffer *list_add(TextList *list);
void list_free(TextList *list);

// The index of an item equal to `text`, or the count. The search starts at `likely`.
size_t list_find(const TextList *list, const TextBuffer *text, size_t likely);

// Adds a column's name, changed so that it hides nothing: input_NAME where it is one of the `results`, which
// end with NULL, and NAME_N where the list has it already.
void list_add_name(TextList *names, const char *name, size_t length, const char *const *results);
