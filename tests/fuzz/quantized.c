// The input is a config.json with one more field, "tensors": a list of [name, type, shape, words], where the
// 32-bit words repeat to fill the tensor. Each tensor has an allocation of its own, so a read past it shows.
// What is accepted must decode.
#include <math.h>

#include "engine/base/memory.h"
#include "loaders/checkpoint/packed.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_TENSORS = 16, MAX_TENSOR_BYTES = 1 << 14 };

static const char FILE_NAME[] = "model/config.json";

static json_object *item_of(const Json *list, size_t index) { return json_item(list, index).value; }

static bool make_tensor(Tensor *tensor, const Json *entry) {
  static const struct {
    Tensor tensor;
    size_t bytes;
  } kinds[] = {{{.format = "F32", .is_float = true, .type = DTYPE_F32}, 4},
               {{.format = "F16", .is_float = true, .type = DTYPE_F16}, 2},
               {{.format = "I64"}, 8},
               {{.format = "I32"}, 4},
               {{.format = "I8"}, 1},
               {{.format = "F8_E4M3"}, 1}};
  const char *name = json_object_get_string(item_of(entry, 0)),
             *format = json_object_get_string(item_of(entry, 1));
  const Json shape = json_item(entry, 2), words = json_item(entry, 3);
  size_t kind = 0;
  while (format && kind < COUNT_OF(kinds) && strcmp(kinds[kind].tensor.format, format) != 0) kind++;
  if (!name || !format || kind == COUNT_OF(kinds)) return false;
  *tensor = kinds[kind].tensor;
  tensor->name = name;
  tensor->file = FILE_NAME;
  tensor->rank = json_count(&shape);
  tensor->end = kinds[kind].bytes;
  for (size_t i = 0; i < tensor->rank; i++) {
    const int64_t extent = json_object_get_int64(item_of(&shape, i));
    if (extent < 0) return false;
    if (i < COUNT_OF(tensor->shape)) tensor->shape[i] = extent;
    tensor->end = size_product(tensor->end, extent);
  }
  unsigned char *data = tensor->end <= MAX_TENSOR_BYTES ? calloc(tensor->end, 1) : NULL;
  const size_t count = json_count(&words);
  for (size_t i = 0; data && i < tensor->end; i++) {
    const size_t same = 4 * count;  // bytes, after which they repeat
    data[i] = count && i >= same ? data[i - same]
                                 : (uint8_t)(json_object_get_int64(item_of(&words, i / 4)) >> i % 4 * 8);
  }
  tensor->data = data;
  return data != NULL;
}

static void check_matrix(const PackedMatrix *matrix) {
  float *row = malloc(matrix->columns * sizeof *row);
  REQUIRE(row);
  for (int i = 0; i < matrix->rows; i++) {
    packed_read_row(matrix, i, row);
    for (int j = 0; matrix->scheme.packing != PACKING_FP8 && j < matrix->columns; j++) {
      uint8_t code = 0;
      packed_read_codes(matrix, i, j, 1, &code);
      const PackedBlock block = packed_block(matrix, i, j);
      REQUIRE(code < 1 << matrix->scheme.bits && block.zero >= 0 && block.zero <= 1 << matrix->scheme.bits);
      REQUIRE(isfinite(row[j]) && row[j] == block.scale * (float)(code - block.zero));
    }
  }
  free(row);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Json json;
  Error error = {0};
  if (!json_parse(&json, FILE_NAME, (const char *)data, size, &error)) return 0;
  Tensor tensors[MAX_TENSORS];
  const void *owned[MAX_TENSORS];
  size_t count = 0;
  const Json list = json_field(&json, "tensors");
  for (size_t i = 0; i < json_count(&list) && count < MAX_TENSORS; i++) {
    const Json entry = json_item(&list, i);
    if (!make_tensor(&tensors[count], &entry)) continue;
    owned[count] = tensors[count].data;
    count++;
  }
  Shard shard = {.contents = {.tensors = tensors, .count = count}};
  Checkpoint checkpoint = {.shards = &shard, .shard_count = 1};
  Quantization quantization;
  if (quantization_read(&quantization, &json, &(Notices){check_message, NULL}, &error) &&
      packed_gather(&checkpoint, &quantization, &error)) {
    for (size_t i = 0; i < checkpoint.packed_count; i++) check_matrix(&checkpoint.packed[i]);
  } else {
    check_refusal(&error, FILE_NAME);
  }
  checkpoint_close(&(Checkpoint){.packed = checkpoint.packed, .packed_count = checkpoint.packed_count});
  for (size_t i = 0; i < count; i++) free((void *)owned[i]);
  json_close(&json);
  return 0;
}
