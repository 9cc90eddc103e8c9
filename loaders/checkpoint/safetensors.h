// The safetensors format: a little-endian u64 N, N bytes of JSON that place each tensor, then their data.
#pragma once

#include "engine/base/dtype.h"
#include "engine/base/file.h"
#include "loaders/json.h"

enum { SAFETENSORS_MAX_HEADER_BYTES = 100000000 };

typedef struct {
  const char *name, *file;  // the name is as the file has it: use json_excerpt in messages
  const char *format;       // the file's word for its type, such as "F32" or "U8"
  bool is_float;            // F32, F16 or BF16, the formats that `type` can name
  bool is_auxiliary;        // it only serves a quantized matrix, as packed_gather found
  DType type;
  size_t rank;
  int64_t shape[2];                   // the first two dimensions
  uint64_t begin, end;                // within the file's data
  const unsigned char *data;          // not aligned
  const Mapping *mapping;             // that holds `data`; NULL if parsed from memory
  const struct PackedMatrix *packed;  // the quantized matrix that it stands for, in place of `data`; or NULL
} Tensor;

typedef struct {
  Json header;
  Tensor *tensors;  // in the order of their data
  size_t count;
} Safetensors;

// Validates the header against all `size` bytes, without reading any tensor. `bytes`, and the name `file`,
// must outlive the result. On failure `out` is empty.
bool safetensors_parse(Safetensors *out, const char *file, const void *bytes, size_t size, Error *error);
void safetensors_close(Safetensors *safetensors);

// Whether all its bytes are 0.
bool tensor_is_zero(const Tensor *tensor);
