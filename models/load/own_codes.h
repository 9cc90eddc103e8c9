// Passes a quantized checkpoint's codes and scales to a back end as they are, where a weight format holds
// them.
#pragma once

#include "models/load/rows.h"

// DTYPE_I4 or DTYPE_I8, if all of a layer's matrix fits that format. Otherwise DTYPE_F32: it must be decoded.
DType join_own_type(const Join *join);

// One row of such a matrix: out is [int4_groups(columns)], or [columns] with the row's scale as the result.
void join_read_groups(const Join *join, int row, Int4Group *out);
float join_read_int8(const Join *join, int row, int8_t *out);
