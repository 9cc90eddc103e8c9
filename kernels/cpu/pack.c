// Repacks a matrix into panels as it loads, a group of rows at a time, so that no second copy ever exists.
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/pass.h"

typedef struct {
  const CpuKernels *kernels;
  const MatrixSource *source;
  const Matrix *matrix;
  char *scratch;  // [threads, 2, f32 group]
  Error *errors;  // [threads]
} Packing;

// rows [panel, row_bytes] -> out [steps, panel], in units of a constant size. Steps come in pairs.
static inline __attribute__((always_inline)) void interleave(char *restrict out, const char *restrict rows,
                                                             size_t row_bytes, size_t steps, size_t panel,
                                                             size_t unit) {
  for (size_t first = 0; first < steps; first += 2, out += 2 * panel * unit, rows += 2 * unit) {
#pragma GCC unroll 8
    for (size_t row = 0; row < panel; row++) {
      memcpy(out + row * unit, rows + row * row_bytes, unit);
      memcpy(out + (panel + row) * unit, rows + row * row_bytes + unit, unit);
    }
  }
}

// rows [panel, row_bytes] -> the panel that starts at row `first`.
static void store_panel(const Packing *job, int first, const char *rows, size_t row_bytes) {
  const Matrix *matrix = job->matrix;
  const int panel = job->kernels->panel, slices = job->kernels->slices;
  const size_t unit =
      matrix->format.type == DTYPE_I8 ? (size_t)job->kernels->dot_depth : dtype_bytes(matrix->format.type);
  const size_t share = dtype_bytes(matrix->format.type) * COLUMN_MULTIPLE / slices;
  for (int slice = 0; slice < slices; slice++) {
    char *out = (char *)matrix->data + panel_offset(matrix, panel, slices, first) +
                slice * stream_bytes(matrix, panel, slices);
    for (size_t at = slice * share; at < row_bytes; at += slices * share, out += panel * share) {
      if (unit == 2) {
        interleave(out, rows + at, row_bytes, share / 2, panel, 2);
      } else {
        interleave(out, rows + at, row_bytes, share / 4, panel, 4);
      }
    }
  }
}

// Eight codes, a byte each, as the word that the kernels take.
static uint32_t code_word(const uint8_t *codes) {
  uint64_t bytes = 0;
  memcpy(&bytes, codes, sizeof bytes);
  return (uint32_t)(bytes | bytes >> 28);
}

static void store_int4_row(const Packing *job, int row, const Int4Group *groups) {
  _Static_assert((int)INT4_GROUP == COLUMN_MULTIPLE, "a group of codes is what is dealt out to slices");
  const Matrix *matrix = job->matrix;
  const size_t panel = job->kernels->panel, slices = job->kernels->slices, share = INT4_GROUP / 8 / slices;
  const size_t count = int4_groups(matrix->columns);
  for (size_t slice = 0; slice < slices; slice++) {
    const size_t start = panel_offset(matrix, (int)panel, (int)slices, row) +
                         slice * stream_bytes(matrix, (int)panel, (int)slices);
    uint32_t *out = (uint32_t *)((char *)matrix->data + start) + row % panel;
    for (size_t i = 0; i < count; i++) {
      for (size_t word = slice * share; word < (slice + 1) * share; word++, out += panel)
        *out = code_word(groups[i].codes + 8 * word);
    }
  }
  uint32_t *words = int4_words(matrix, row);
  for (size_t i = 0; i < count; i++) words[i * GROUP] = int4_scale_and_zero(&groups[i]);
}

// Spreads `count` dense rows over a whole group of padded ones, in place.
static void pad_group(char *rows, int count, size_t row_bytes, size_t padded_bytes) {
  memset(rows + count * padded_bytes, 0, (GROUP - count) * padded_bytes);
  for (int i = count - 1; row_bytes < padded_bytes && i >= 0; i--) {
    memmove(rows + i * padded_bytes, rows + i * row_bytes, row_bytes);
    memset(rows + i * padded_bytes + row_bytes, 0, padded_bytes - row_bytes);
  }
}

static void pack_group(void *context, int group, int worker) {
  const Packing *job = context;
  const Matrix *matrix = job->matrix;
  const int columns = job->source->columns, first = group * GROUP,
            count = min_int(GROUP, job->source->rows - first);
  const size_t bytes = group_bytes(matrix->format.type, columns), room = group_bytes(DTYPE_F32, columns);
  char *rows = job->scratch + 2 * room * worker;
  float *scales = matrix->scales ? memset((float *)matrix->scales + first, 0, GROUP * sizeof(float)) : NULL;
  if (!matrix_encode_rows(rows, scales, matrix->format, job->source, first, count, (void *)(rows + room),
                          &job->errors[worker]))
    return;
  const size_t row_bytes = weight_encoded_bytes(matrix->format, columns);
  if (matrix->format.type == DTYPE_I4) {
    pad_group(rows, count, row_bytes, row_bytes);
    for (int row = 0; row < GROUP; row++)
      store_int4_row(job, first + row, (Int4Group *)(rows + row * row_bytes));
    return;
  }
  pad_group(rows, count, row_bytes, bytes / GROUP);
  const uint8_t offset = matrix->format.type == DTYPE_I8 ? job->kernels->int8_offset : 0;
  for (size_t i = 0; offset && i < bytes; i++) ((uint8_t *)rows)[i] += offset;
  for (int row = 0; row < GROUP; row += job->kernels->panel)
    store_panel(job, first + row, rows + row * (bytes / GROUP), bytes / GROUP);
}

bool cpu_pack_matrix(const Matrix *matrix, const MatrixSource *source, const CpuKernels *kernels, Pool *pool,
                     Error *error) {
  const int threads = pool_threads(pool);
  Packing job = {.kernels = kernels, .source = source, .matrix = matrix};
  job.scratch = allocate_aligned(threads, 2 * group_bytes(DTYPE_F32, source->columns), error);
  job.errors = job.scratch ? allocate(threads, sizeof(Error), error) : NULL;
  bool packed = job.errors != NULL;
  if (packed) pool_run(pool, ceil_div(source->rows, GROUP), pack_group, &job);
  for (int i = 0; packed && i < threads; i++) {
    packed = job.errors[i].kind == ERROR_NONE;
    if (!packed) *error = job.errors[i];
  }
  free(job.scratch);
  free(job.errors);
  return packed;
}
