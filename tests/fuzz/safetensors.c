// The input is a safetensors file. What is accepted must tile the data, and have the size that its shape
// says.
#include "loaders/checkpoint/safetensors.h"

#include "engine/base/memory.h"
#include "tests/fuzz/fuzz.h"

static void check_tensors(const Safetensors *file, const uint8_t *data, size_t size) {
  uint64_t header_bytes = 0;
  memcpy(&header_bytes, data, sizeof header_bytes);
  size_t at = sizeof header_bytes + header_bytes;
  for (size_t i = 0; i < file->count; i++) {
    const Tensor *tensor = &file->tensors[i];
    REQUIRE(at <= size && tensor->data == data + at);
    REQUIRE(tensor->begin <= tensor->end && tensor->end - tensor->begin <= size - at);
    at += tensor->end - tensor->begin;
    if (!tensor->is_float || tensor->rank > COUNT_OF(tensor->shape)) continue;
    size_t bytes = dtype_bytes(tensor->type);
    for (size_t axis = 0; axis < tensor->rank; axis++)
      bytes = size_product(bytes, (size_t)tensor->shape[axis]);
    REQUIRE(bytes == tensor->end - tensor->begin);
  }
  REQUIRE(at == size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Safetensors file;
  Error error = {0};
  if (safetensors_parse(&file, "model.safetensors", data, size, &error)) {
    check_tensors(&file, data, size);
    safetensors_close(&file);
  } else {
    check_refusal(&error, "model.safetensors");
  }
  return 0;
}
