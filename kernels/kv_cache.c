#include "kernels/kv_cache.h"

#include <math.h>
#include <string.h>

#include "kernels/weight.h"

// Always inlined, so that a constant `gap` gives loops that the compiler can vectorise.
static inline __attribute__((always_inline)) void butterflies(float *values, int count, int gap) {
  for (float *low = values; low < values + count; low += (size_t)2 * gap) {
    for (int i = 0; i < gap; i++) {
      const float a = low[i], b = low[gap + i];
      low[i] = a + b;
      low[gap + i] = a - b;
    }
  }
}

void kv_hadamard(float *values, int count, int head_size) {
  const int size = kv_hadamard_size(head_size);
  const float scale = 1 / sqrtf((float)size);
  for (int i = 0; i < count; i++) values[i] *= scale;
  if (size > 1) butterflies(values, count, 1);
  if (size > 2) butterflies(values, count, 2);
  for (int gap = 4; gap < size; gap *= 2) butterflies(values, count, gap);
}

float kv_quantize(int8_t *codes, const float *values, int head_size) {
  const float largest = largest_magnitude(values, head_size);
  if (isfinite(largest) && largest > KV_LEAST_VALUE) {
    const float inverse = 127 / largest, rounder = 0x1.8p23F;
    for (int i = 0; i < head_size; i++) codes[i] = (int8_t)(values[i] * inverse + rounder - rounder);
  } else {
    memset(codes, 0, (size_t)head_size);
  }
  return largest / 127;
}
