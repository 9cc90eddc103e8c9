// A quantized matrix as a checkpoint stores it: a tensor of codes, and others with its scales and zeros.
#pragma once

#include "loaders/checkpoint/checkpoint.h"
#include "loaders/checkpoint/quantization.h"

typedef struct PackedMatrix {
  char *name;          // MODULE.weight
  QuantScheme scheme;  // with a block's true size, from 1 to the matrix's
  int rows, columns;   // [outputs, inputs]
  Tensor codes, scales, zeros;
} PackedMatrix;

// Checks each quantized matrix of the checkpoint, and makes its tensor of codes stand for it: that becomes
// MODULE.weight [outputs, inputs], with `packed` set. The matrix's other tensors get `is_auxiliary`.
bool packed_gather(Checkpoint *checkpoint, const Quantization *quantization, Error *error);

// "int4", "int8" or "fp8".
const char *packed_type_name(const PackedMatrix *matrix);

// A weight is scale x (code - zero). Codes count from 0, so a signed byte's is 128 more than its value.
typedef struct {
  float scale;
  int zero;  // 0 to 2^bits
} PackedBlock;

// That of the weight at this place.
PackedBlock packed_block(const PackedMatrix *matrix, int row, int column);
// `count` codes of a row, from `column`.
void packed_read_codes(const PackedMatrix *matrix, int row, int column, int count, uint8_t *out);
// A row's values [columns].
void packed_read_row(const PackedMatrix *matrix, int row, float *out);
