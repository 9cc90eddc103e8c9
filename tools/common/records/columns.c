#include "tools/common/records/columns.h"

#include <stdlib.h>
#include <string.h>

#include "tools/common/terminal.h"

TextBuffer *list_add(TextList *list) {
  if (!grow_array(&list->items, &list->capacity, list->count + 1, sizeof *list->items, &(Error){0}))
    fail_out_of_memory();
  if (list->count == list->made) list->items[list->made++] = (TextBuffer){0};
  TextBuffer *item = &list->items[list->count++];
  buffer_put(item, "");
  buffer_cut(item, 0);
  return item;
}

void list_free(TextList *list) {
  for (size_t i = 0; i < list->made; i++) buffer_free(&list->items[i]);
  free(list->items);
}

size_t list_find(const TextList *list, const TextBuffer *text, size_t likely) {
  for (size_t i = 0; i < list->count; i++) {
    const size_t index = (likely + i) % list->count;
    const TextBuffer *item = &list->items[index];
    if (item->length == text->length && !memcmp(item->bytes, text->bytes, text->length)) return index;
  }
  return list->count;
}

void list_add_name(TextList *names, const char *name, size_t length, const char *const *results) {
  TextBuffer *added = list_add(names);
  for (; *results; results++) {
    if (strlen(*results) == length && !memcmp(*results, name, length)) buffer_put(added, "input_");
  }
  buffer_add(added, name, length);
  while (list_find(names, added, 0) + 1 < names->count) buffer_format(added, "_%zu", names->count);
}
