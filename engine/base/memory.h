// Checked sizes and host allocation. Everything allocated here is released with free().
#pragma once

#include <stddef.h>

#include "engine/base/error.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int max_int(int a, int b) { return a > b ? a : b; }
static inline int ceil_div(int value, int divisor) { return value / divisor + (value % divisor != 0); }
static inline int round_up(int value, int multiple) { return ceil_div(value, multiple) * multiple; }

// a * b, or SIZE_MAX where that overflows: a size that every allocator refuses.
size_t size_product(size_t a, size_t b);

// `count` zeroed items. Never NULL on success, even for none.
void *allocate(size_t count, size_t item_bytes, Error *error);

// `count` items on a cache-line boundary, not cleared.
void *allocate_aligned(size_t count, size_t item_bytes, Error *error);

// Makes room for `needed` items in the array whose pointer is at `items_address`, doubling its capacity.
// On failure the array is unchanged.
bool grow_array(void *items_address, size_t *capacity, size_t needed, size_t item_bytes, Error *error);

// A new string.
__attribute__((format(printf, 2, 3))) char *format_text(Error *error, const char *format, ...);
