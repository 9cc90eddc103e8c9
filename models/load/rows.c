#include "models/load/rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"

// A bijection whose output bits each depend on all input bits: MurmurHash3's finalizer.
static uint32_t mix(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6BU;
  x = (x ^ (x >> 13)) * 0xC2B2AE35U;
  return x ^ (x >> 16);
}

// Random values are uniform, and depend only on seed, row and column. A matrix's shrink with its inputs, so
// that every GEMM of a normed row stays near 1 at any width.
typedef struct {
  float centre, step;
  uint32_t kept_bits;
} Range;

static Range range_of(const Source *source) {
  const Role role = source->spec->role;
  const bool is_gain = role == ROLE_GAIN || role == ROLE_FINAL_GAIN;
  const float radius = source->rows > 1 ? 1 / sqrtf((float)source->columns) : is_gain ? 0.25F : 0.05F;
  return (Range){is_gain ? 1 : 0, radius * 0x1p-31F,
                 source->random_type == DTYPE_BF16 ? 0xFFFF0000U : UINT32_MAX};
}

static uint32_t row_key(const Source *source, int row) { return mix(mix(source->seed) + (uint32_t)row); }

static inline float draw(Range range, uint32_t key, int column) {
  union {
    float value;
    uint32_t bits;
  } drawn = {range.centre + range.step * (float)(int32_t)mix(key + (uint32_t)column * 0x9E3779B9U)};
  drawn.bits &= range.kept_bits;
  return drawn.value;
}

static void read_random(const Source *source, int first, int count, float *out) {
  const Range range = range_of(source);
  const int columns = source->columns;
  for (int i = 0; i < count; i++, out += columns) {
    const uint32_t key = row_key(source, first + i);
    for (int j = 0; j < columns; j++) out[j] = draw(range, key, j);
  }
}

// A tile reads whole cache lines from TILE_COLUMNS stored rows, and writes one line of each output row.
enum { TILE_ROWS = 64, TILE_COLUMNS = 16, LINE_BYTES = 64 };

static void read_tile(const Source *source, int row, int rows, int column, int columns, float *out) {
  const Tensor *tensor = source->tensor;
  const size_t item_bytes = dtype_bytes(tensor->type), stride = (size_t)source->rows * item_bytes;
  const unsigned char *from = tensor->data + (size_t)column * stride + (size_t)row * item_bytes;
  float tile[TILE_COLUMNS][TILE_ROWS];
  for (int j = 0; j < columns; j++, from += stride) {
    // The hardware does not prefetch across strides this long.
    if (column + j + TILE_COLUMNS < source->columns) {
      for (size_t b = 0; b <= rows * item_bytes; b += LINE_BYTES)
        __builtin_prefetch(from + TILE_COLUMNS * stride + b);
    }
    dtype_to_f32(tile[j], from, tensor->type, (size_t)rows);
  }
  for (int i = 0; i < rows; i++, out += source->columns) {
    if (columns == TILE_COLUMNS) {  // a constant bound lets the compiler use vector stores
      for (int j = 0; j < TILE_COLUMNS; j++) out[j] = tile[j][i];
    } else {
      for (int j = 0; j < columns; j++) out[j] = tile[j][i];
    }
  }
}

static void read_transposed(const Source *source, int first, int count, float *out) {
  for (int i = 0; i < count; i += TILE_ROWS) {
    for (int j = 0; j < source->columns; j += TILE_COLUMNS) {
      read_tile(source, first + i, min_int(TILE_ROWS, count - i), j,
                min_int(TILE_COLUMNS, source->columns - j), out + (size_t)i * source->columns + j);
    }
  }
}

// A table may be larger than all the loaded weights, so its pages go back while it is read. Whoever crosses a
// multiple of RELEASE_BYTES releases all of it: releasing only the rows just read would leave behind the
// pages that the system maps around each fault.
static void read_stored(const Source *source, int first, int count, float *out) {
  enum { RELEASE_BYTES = 8 << 20 };
  const Tensor *tensor = source->tensor;
  const size_t row_bytes = (size_t)source->columns * dtype_bytes(tensor->type);
  const size_t begin = first * row_bytes, end = begin + count * row_bytes;
  dtype_to_f32(out, tensor->data + begin, tensor->type, (size_t)count * source->columns);
  if (begin / RELEASE_BYTES != end / RELEASE_BYTES) source_release(source);
}

static void scale_to_norm(float *row, int columns, float norm) {
  double squares = 0;
  for (int j = 0; j < columns; j++) squares += (double)row[j] * row[j];
  const float scale = (float)(norm / sqrt(squares));
  for (int j = 0; j < columns; j++) row[j] *= scale;
}

// Four terms a pass, so that the row is loaded and stored a quarter as often.
static void update_row(const Update *update, int index, int columns, float *restrict row) {
  const float *left = update->left + (size_t)index * update->rank, *right = update->right;
  const size_t stride = (size_t)columns;
  int k = 0;
  for (; k + 4 <= update->rank; k += 4, right += 4 * stride) {
    for (size_t j = 0; j < stride; j++) {
      row[j] += left[k] * right[j] + left[k + 1] * right[stride + j] + left[k + 2] * right[2 * stride + j] +
                left[k + 3] * right[3 * stride + j];
    }
  }
  for (; k < update->rank; k++, right += stride) {
    for (size_t j = 0; j < stride; j++) row[j] += left[k] * right[j];
  }
  if (update->norms) scale_to_norm(row, columns, update->norms[index]);
}

void source_read(const Source *source, int first, int count, float *out) {
  if (source->seed) {
    read_random(source, first, count, out);
  } else if (!source->tensor) {
    memset(out, 0, (size_t)count * source->columns * sizeof *out);
  } else if (source->tensor->packed) {
    for (int i = 0; i < count; i++)
      packed_read_row(source->tensor->packed, first + i, out + (size_t)i * source->columns);
  } else if (source->transposed) {
    read_transposed(source, first, count, out);
  } else {
    read_stored(source, first, count, out);
  }
  for (int i = 0; source->update.rank && i < count; i++)
    update_row(&source->update, first + i, source->columns, out + (size_t)i * source->columns);
}

float source_element(const Source *source, int index) {
  if (source->seed) return draw(range_of(source), row_key(source, 0), index);
  float value = 0;
  const Tensor *tensor = source->tensor;
  if (tensor) dtype_to_f32(&value, tensor->data + index * dtype_bytes(tensor->type), tensor->type, 1);
  return value;
}

// The whole file, since a fault also maps pages of the neighbouring tensors.
void source_release(const Source *source) {
  if (source->tensor && source->tensor->mapping) file_release(source->tensor->mapping);
}

void source_free_update(Source *source) {
  free(source->update.left);
  free(source->update.right);
  free(source->update.norms);
  source->update = (Update){0};
}

void source_report_not_finite(const Source *source, Error *error) {
  error_set(error, ERROR_NUMERIC, "tensor %s holds a NaN or an infinity; the checkpoint is damaged",
            source->name);
}

static int outputs_of(const Source *source) {
  return source_is_vector(source) ? source->columns : source->rows;
}

Join join_at(const Source *sources, size_t available, const ModelConfig *config) {
  Join join = {.parts = sources, .config = config};
  for (const Source *part = sources; part < sources + available; part++, join.count++) {
    if (part->layer != sources->layer || part->spec->offset != sources->spec->offset) break;
    join.outputs += outputs_of(part);
  }
  return join;
}

size_t join_elements(const Join *join) {
  return (size_t)join->outputs * (source_is_vector(join->parts) ? 1 : (size_t)join->parts->columns);
}

// Undoes the row map, from its last field to its first.
Origin join_origin(const Join *join, int output) {
  const Source *part = join->parts;
  const int slices = part->spec->map.interleaved_slices;
  if (slices) output = output % slices * (join->outputs / slices) + output / slices;
  for (; output >= outputs_of(part); part++) output -= outputs_of(part);

  const RowMap *map = &part->spec->map;
  const int head_size = join->config->shape.head_size, rotary_width = join->config->rope.width;
  int head = output / head_size, element = output % head_size;
  if (element < rotary_width && output < family_extent(join->config, map->rotary))
    element = element / 2 + element % 2 * (rotary_width / 2);
  if (map->per_head_slices) {
    const int heads = outputs_of(part) / head_size / map->per_head_slices;
    head = head % heads * map->per_head_slices + head / heads;
  }
  return (Origin){part, head * head_size + element};
}

void join_read_rows(const Join *join, int first, int count, float *out) {
  const RowMap *map = &join->parts->spec->map;
  if (join->count == 1 && !map->per_head_slices && !map->rotary && !map->interleaved_slices) {
    source_read(join->parts, first, count, out);
    return;
  }
  for (int i = 0; i < count; i++) {
    const Origin origin = join_origin(join, first + i);
    source_read(origin.part, origin.index, 1, out + (size_t)i * origin.part->columns);
  }
}

void join_read_all(const Join *join, float *out) {
  if (!source_is_vector(join->parts)) {
    join_read_rows(join, 0, join->outputs, out);
    return;
  }
  for (int i = 0; i < join->outputs; i++) {
    const Origin origin = join_origin(join, i);
    out[i] = source_element(origin.part, origin.index);
  }
}
