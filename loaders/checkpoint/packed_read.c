// Decodes a quantized matrix, whose tensors packed_gather has checked. Words are little-endian, so a code is
// found by its byte.
#include "engine/base/memory.h"
#include "loaders/checkpoint/packed.h"

enum { PACKED_RUN = 256 };  // codes that are decoded at once

const char *packed_type_name(const PackedMatrix *matrix) {
  if (matrix->scheme.packing == PACKING_FP8) return "fp8";
  return matrix->scheme.bits == 4 ? "int4" : "int8";
}

static inline int code_at(const unsigned char *bytes, size_t index, int bits) {
  return bits == 8 ? bytes[index] : bytes[index / 2] >> index % 2 * 4 & 15;
}

// Of an output among a row of AWQ's codes.
static size_t awq_place(int output) { return output / 8 * 8 + output % 8 / 2 + output % 2 * 4; }

static int stored_zero(const PackedMatrix *matrix, size_t row, size_t column) {
  const QuantScheme *scheme = &matrix->scheme;
  const Tensor *zeros = &matrix->zeros;
  const size_t in_word = 32 / scheme->bits, width = zeros->rank == 2 ? zeros->shape[1] : 1;
  const int middle = 1 << (scheme->bits - 1);
  if (!scheme->has_zeros) return middle;
  switch (scheme->packing) {
    case PACKING_GPTQ: return code_at(zeros->data, column * width * in_word + row, scheme->bits);
    case PACKING_AWQ:
      return code_at(zeros->data, column * width * in_word + awq_place((int)row), scheme->bits);
    case PACKING_ROWS:
      return code_at(zeros->data, (row / in_word * width + column) * in_word + row % in_word, scheme->bits);
    default: return zeros->data[row * width + column] ^ middle;
  }
}

PackedBlock packed_block(const PackedMatrix *matrix, int row, int column) {
  const QuantScheme *scheme = &matrix->scheme;
  const size_t down = row / scheme->block_rows, across = column / scheme->block_columns;
  const size_t index = scheme->packing <= PACKING_AWQ
                           ? across * matrix->rows + down
                           : down * ceil_div(matrix->columns, scheme->block_columns) + across;
  PackedBlock block = {.zero = stored_zero(matrix, down, across) + scheme->zero_offset};
  const DType type = matrix->scales.type;
  dtype_to_f32(&block.scale, matrix->scales.data + index * dtype_bytes(type), type, 1);
  return block;
}

// A row whose words lie `stride` bytes apart.
static inline void read_words(const unsigned char *row, size_t stride, int bits, size_t first, int count,
                              uint8_t *out) {
  const size_t in_word = 32 / bits, end = first + count;
  size_t at = first;
  for (; at % in_word == 0 && at + in_word <= end; at += in_word) {
    const unsigned char *word = row + at / in_word * stride;
    for (size_t i = 0; i < in_word; i++) *out++ = (uint8_t)code_at(word, i, bits);
  }
  for (; at < end; at++) *out++ = (uint8_t)code_at(row + at / in_word * stride, at % in_word, bits);
}

void packed_read_codes(const PackedMatrix *matrix, int row, int column, int count, uint8_t *out) {
  const Packing packing = matrix->scheme.packing;
  const unsigned char *data = matrix->codes.data;
  const size_t line_bytes = matrix->codes.shape[1] * (packing <= PACKING_ROWS ? 4 : 1);
  if (packing == PACKING_AWQ) {
    const size_t place = awq_place(row);
    for (int i = 0; i < count; i++) out[i] = (uint8_t)code_at(data + (column + i) * line_bytes, place, 4);
  } else if (packing == PACKING_GPTQ || packing == PACKING_ROWS) {
    const size_t stride = packing == PACKING_GPTQ ? line_bytes : 4;
    data += row * (packing == PACKING_GPTQ ? 4 : line_bytes);
    if (matrix->scheme.bits == 4) read_words(data, stride, 4, column, count, out);
    if (matrix->scheme.bits == 8) read_words(data, stride, 8, column, count, out);
  } else {
    const int sign = packing == PACKING_INT8 ? 128 : 0;
    data += row * line_bytes + column;
    for (int i = 0; i < count; i++) out[i] = data[i] ^ sign;
  }
}

// Moved to f16's places, E4M3's bits give 1/256 of its value, subnormals included. It has no infinities.
static void decode_fp8(float *out, const uint8_t *codes, int count, float scale) {
  enum { F16_NAN = 0x7E00 };
  uint16_t halves[PACKED_RUN];
  for (int i = 0; i < count; i++)
    halves[i] = (codes[i] & 127) == 127 ? F16_NAN : (uint16_t)((codes[i] & 128) << 8 | (codes[i] & 127) << 7);
  dtype_to_f32(out, halves, DTYPE_F16, count);
  for (int i = 0; i < count; i++) out[i] = out[i] * 256 * scale;
}

void packed_read_row(const PackedMatrix *matrix, int row, float *out) {
  const int width = matrix->scheme.block_columns;
  uint8_t codes[PACKED_RUN] = {0};
  for (int column = 0, count = 0; column < matrix->columns; column += count, out += count) {
    count = min_int(PACKED_RUN, min_int(width - column % width, matrix->columns - column));
    packed_read_codes(matrix, row, column, count, codes);
    const PackedBlock block = packed_block(matrix, row, column);
    if (matrix->scheme.packing == PACKING_FP8) {
      decode_fp8(out, codes, count, block.scale);
    } else {
      for (int i = 0; i < count; i++) out[i] = block.scale * (float)(codes[i] - block.zero);
    }
  }
}
