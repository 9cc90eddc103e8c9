// config.json's quantization_config: how a checkpoint that is already quantized stores its matrices.
#pragma once

#include "loaders/json.h"

// N is a matrix's outputs and K its inputs. A word has 32 bits, and its lowest code comes first.
typedef enum {
  PACKING_GPTQ,  // words [K / codes a word, N]
  PACKING_AWQ,   // words [K, N / 8], which hold the outputs 0, 2, 4, 6, 1, 3, 5, 7
  PACKING_ROWS,  // words [N, K / codes a word]
  PACKING_INT8,  // [N, K]
  PACKING_FP8,   // E4M3 [N, K]
} Packing;

// A weight is scale x (code - zero), and a block of rows x columns shares both. 0 stands for all of them.
typedef struct {
  Packing packing;
  int bits;  // of a stored code: 4 or 8
  int block_rows, block_columns;
  bool has_zeros;    // without them, a zero is the middle code
  int zero_offset;   // to add to a stored zero
  bool needs_order;  // the columns may be out of order, so each matrix must say that they are not
} QuantScheme;

enum { MAX_QUANT_SCHEMES = 8 };

typedef struct {
  const char *method;                      // quant_method, or NULL for a checkpoint that is not quantized
  QuantScheme schemes[MAX_QUANT_SCHEMES];  // a matrix follows the one that its tensors fit
  int count;
} Quantization;

// Refuses any method or setting that is not implemented, by its name.
bool quantization_read(Quantization *out, const Json *config, const Notices *notices, Error *error);
