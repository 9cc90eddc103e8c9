#include "engine/grammar/budget.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES_PER_STEP = 2, FIRST_CAPACITY = 4 };

typedef struct Block {
  struct Block *next;
  max_align_t items[];
} Block;

void budget_fail(Budget *budget, ErrorKind kind, const char *format, ...) {
  if (budget_failed(budget)) return;
  budget->error.kind = kind;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(budget->error.message, sizeof budget->error.message, format, arguments);
  va_end(arguments);
}

bool budget_spend(Budget *budget, size_t steps) {
  if (steps > (size_t)budget->steps) {
    budget_fail(budget, ERROR_UNSUPPORTED,
                "it is past the limit of complexity; use fewer alternatives or smaller counts");
  }
  if (budget_failed(budget)) return false;
  budget->steps -= (int64_t)steps;
  return true;
}

void *budget_allocate(Budget *budget, size_t count, size_t item_bytes) {
  const size_t bytes = size_product(count, item_bytes);
  if (!budget_spend(budget, bytes / BYTES_PER_STEP + sizeof(Block))) return NULL;
  Block *block = allocate(sizeof *block + bytes, 1, &budget->error);
  if (!block) return NULL;
  block->next = budget->blocks;
  budget->blocks = block;
  return block->items;
}

// The capacity is the count rounded up to a power of two.
bool budget_extend(Budget *budget, void *items_address, int count, size_t item_bytes) {
  if (count && (count < FIRST_CAPACITY || (count & (count - 1)))) return true;
  void *old = NULL, *items = budget_allocate(budget, max_int(2 * count, FIRST_CAPACITY), item_bytes);
  if (!items) return false;
  memcpy((void *)&old, items_address, sizeof old);
  if (count) memcpy(items, old, count * item_bytes);
  memcpy(items_address, (void *)&items, sizeof items);
  return true;
}

void budget_close(Budget *budget) {
  for (Block *next = NULL; budget->blocks; budget->blocks = next) {
    next = budget->blocks->next;
    free(budget->blocks);
  }
}
