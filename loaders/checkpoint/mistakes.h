// Recognises what people bring in place of a checkpoint that loads, to say what it is and what to do.
#pragma once

#include <stddef.h>

#include "loaders/checkpoint/safetensors.h"

#define REMEDY_QUANTIZED "use the original F32, F16 or BF16 checkpoint, which --quantize quantizes at load"

// Each of these two returns true, having filled the error, if it knows the mistake.
bool explain_wrong_file(const char *file, const unsigned char *bytes, size_t size, Error *error);
bool explain_wrong_tensor(const char *file, const char *name, Error *error);

// Fails unless the tensor is F32, F16 or BF16.
bool tensor_check_float(const Tensor *tensor, Error *error);

// Fills the error for a folder that has neither model.safetensors nor its index.
void explain_missing_weights(const char *folder, Error *error);
