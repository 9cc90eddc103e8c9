#include "models/load/own_codes.h"

#include "engine/base/memory.h"

static DType own_type(const Source *source) {
  const PackedMatrix *matrix = source->tensor ? source->tensor->packed : NULL;
  if (!matrix || source->spec->role != ROLE_MATRIX || source->update.rank) return DTYPE_F32;
  const QuantScheme *scheme = &matrix->scheme;
  const bool is_by_row = scheme->block_columns == matrix->columns;
  if (scheme->bits == 4) return is_by_row || scheme->block_columns % INT4_GROUP == 0 ? DTYPE_I4 : DTYPE_F32;
  if (scheme->packing == PACKING_FP8 || !is_by_row) return DTYPE_F32;
  for (int row = 0; scheme->has_zeros && row < matrix->rows; row++)
    if (packed_block(matrix, row, 0).zero != -INT8_MIN) return DTYPE_F32;
  return DTYPE_I8;
}

DType join_own_type(const Join *join) {
  const DType type = own_type(join->parts);
  for (int i = 1; i < join->count; i++)
    if (own_type(&join->parts[i]) != type) return DTYPE_F32;
  return type;
}

// A wider group of the checkpoint's repeats its scale and zero.
void join_read_groups(const Join *join, int row, Int4Group *out) {
  const Origin origin = join_origin(join, row);
  const PackedMatrix *matrix = origin.part->tensor->packed;
  PackedBlock block = {0};
  for (int column = 0; column < matrix->columns; column += INT4_GROUP, out++) {
    if (column % matrix->scheme.block_columns == 0) block = packed_block(matrix, origin.index, column);
    *out = (Int4Group){.scale = block.scale, .zero = (uint8_t)(block.zero * INT4_ZERO_STEPS)};
    packed_read_codes(matrix, origin.index, column, min_int(INT4_GROUP, matrix->columns - column),
                      out->codes);
  }
}

float join_read_int8(const Join *join, int row, int8_t *out) {
  const Origin origin = join_origin(join, row);
  const PackedMatrix *matrix = origin.part->tensor->packed;
  uint8_t *codes = (uint8_t *)out;
  packed_read_codes(matrix, origin.index, 0, matrix->columns, codes);
  for (int i = 0; i < matrix->columns; i++) codes[i] ^= 128;
  return packed_block(matrix, origin.index, 0).scale;
}
