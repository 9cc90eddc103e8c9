#include "loaders/checkpoint/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "loaders/checkpoint/mistakes.h"

enum { LENGTH_BYTES = 8 };

#define CUT_OFF "the file is cut off: expected %s%" PRIu64 " bytes, found %zu; download it again"

typedef struct {
  const char *name;
  int bits;
  bool is_float;
  DType type;
} Format;

// Types that no model here can use still have a width, since a checkpoint may hold them in skipped tensors.
static const Format formats[] = {
    {"F32", 32, true, DTYPE_F32},       {"F16", 16, true, DTYPE_F16},       {"BF16", 16, true, DTYPE_BF16},
    {.name = "F4", .bits = 4},          {.name = "F6_E2M3", .bits = 6},     {.name = "F6_E3M2", .bits = 6},
    {.name = "BOOL", .bits = 8},        {.name = "U8", .bits = 8},          {.name = "I8", .bits = 8},
    {.name = "F8_E5M2", .bits = 8},     {.name = "F8_E4M3", .bits = 8},     {.name = "F8_E8M0", .bits = 8},
    {.name = "F8_E4M3FNUZ", .bits = 8}, {.name = "F8_E5M2FNUZ", .bits = 8}, {.name = "I16", .bits = 16},
    {.name = "U16", .bits = 16},        {.name = "I32", .bits = 32},        {.name = "U32", .bits = 32},
    {.name = "I64", .bits = 64},        {.name = "U64", .bits = 64},        {.name = "F64", .bits = 64},
    {.name = "C64", .bits = 64},
};

static const Format *read_format(const Json *entry, Error *error) {
  const char *name = "";
  if (!json_require_text(&name, NULL, entry, "dtype", error)) return NULL;
  for (size_t i = 0; i < COUNT_OF(formats); i++) {
    if (strcmp(name, formats[i].name) == 0) return &formats[i];
  }
  json_error(error, ERROR_UNSUPPORTED, entry, "dtype", "unknown type \"%s\"", json_excerpt(name).text);
  return NULL;
}

static bool read_count(int64_t *out, const Json *list, size_t index, Error *error) {
  const Json item = json_item(list, index);
  return json_require(&item, NULL, json_type_int, error) &&
         json_get_int64(out, &item, NULL, 0, INT64_MAX, error);
}

// Multiplies *bits by every dimension.
static bool read_shape(Tensor *tensor, uint64_t *bits, const Json *entry, Error *error) {
  const Json shape = json_field(entry, "shape");
  if (!json_require(&shape, NULL, json_type_array, error)) return false;
  tensor->rank = json_count(&shape);
  for (size_t i = 0; i < tensor->rank; i++) {
    int64_t extent = 0;
    if (!read_count(&extent, &shape, i, error)) return false;
    if (__builtin_mul_overflow(*bits, extent, bits)) {
      return JSON_FAIL(error, ERROR_FILE, &shape, NULL, "its size overflows 64 bits");
    }
    if (i < COUNT_OF(tensor->shape)) tensor->shape[i] = extent;
  }
  return *bits % 8 == 0 || JSON_FAIL(error, ERROR_FILE, &shape, NULL, "does not fill whole bytes");
}

static bool read_offsets(Tensor *tensor, uint64_t bytes, const Json *entry, Error *error) {
  const Json offsets = json_field(entry, "data_offsets");
  if (!json_require(&offsets, NULL, json_type_array, error)) return false;
  if (json_count(&offsets) != 2) return JSON_FAIL(error, ERROR_FILE, &offsets, NULL, "expected [begin, end]");
  int64_t begin = 0, end = 0;
  if (!read_count(&begin, &offsets, 0, error) || !read_count(&end, &offsets, 1, error)) return false;
  if (end - begin != (int64_t)bytes) {
    return JSON_FAIL(error, ERROR_FILE, &offsets, NULL,
                     "span %" PRId64 " bytes, but dtype and shape need %" PRIu64, end - begin, bytes);
  }
  tensor->begin = (uint64_t)begin;
  tensor->end = (uint64_t)end;
  return true;
}

static bool read_tensor(Tensor *tensor, const Json *header, const char *name, Error *error) {
  const Json entry = json_field(header, name);
  const Format *format =
      json_require(&entry, NULL, json_type_object, error) ? read_format(&entry, error) : NULL;
  if (!format) return false;
  *tensor = (Tensor){.name = name,
                     .file = header->file,
                     .format = format->name,
                     .is_float = format->is_float,
                     .type = format->type};
  uint64_t bits = (uint64_t)format->bits;
  return read_shape(tensor, &bits, &entry, error) && read_offsets(tensor, bits / 8, &entry, error);
}

static bool read_tensors(Safetensors *out, Error *error) {
  const Json *header = &out->header;
  if (!json_require(header, NULL, json_type_object, error)) return false;
  out->tensors = allocate(json_count(header), sizeof(Tensor), error);
  if (!out->tensors) return false;
  json_object_iter member;
  json_object_object_foreachC(header->value, member) {
    if (strcmp(member.key, "__metadata__") == 0) continue;
    if (!read_tensor(&out->tensors[out->count++], header, member.key, error)) return false;
  }
  return true;
}

static int by_place(const void *left, const void *right) {
  const Tensor *a = left, *b = right;
  if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
  if (a->end != b->end) return a->end < b->end ? -1 : 1;
  return strcmp(a->name, b->name);
}

// The tensors must tile bytes [start, size) exactly.
static bool place_tensors(Safetensors *out, const unsigned char *bytes, size_t start, size_t size,
                          Error *error) {
  const char *file = out->header.file;
  qsort(out->tensors, out->count, sizeof(Tensor), by_place);
  uint64_t end = 0;
  for (size_t i = 0; i < out->count; i++) {
    const Tensor *tensor = &out->tensors[i];
    if (tensor->begin != end) {
      return FAIL(error, ERROR_FILE,
                  "%s: tensor %s %s: it starts at %" PRIu64 ", not %" PRIu64 "; the file is damaged", file,
                  json_excerpt(tensor->name).text,
                  tensor->begin < end ? "overlaps another" : "follows a hole", tensor->begin, end);
    }
    end = tensor->end;
  }
  if (start + end > size) return FAIL(error, ERROR_FILE, "%s: " CUT_OFF, file, "", start + end, size);
  if (start + end < size) {
    return FAIL(error, ERROR_FILE,
                "%s: data follows the last tensor: expected %" PRIu64 " bytes, found %zu; download it again",
                file, start + end, size);
  }
  for (size_t i = 0; i < out->count; i++) out->tensors[i].data = bytes + start + out->tensors[i].begin;
  return true;
}

static bool read_length(uint64_t *length, const char *file, const unsigned char *bytes, size_t size,
                        Error *error) {
  if (size <= LENGTH_BYTES) {
    return FAIL(error, ERROR_FILE, "%s: " CUT_OFF, file, "more than ", (uint64_t)LENGTH_BYTES, size);
  }
  *length = 0;
  for (int i = 0; i < LENGTH_BYTES; i++) *length |= (uint64_t)bytes[i] << (8 * i);
  // A true length may begin like another format's magic number, so those are consulted only without a header.
  const bool fits = *length > 0 && *length <= SAFETENSORS_MAX_HEADER_BYTES;
  const bool opens = bytes[LENGTH_BYTES] != '\0' && strchr("{ \t\r\n", bytes[LENGTH_BYTES]);
  if (!fits || !opens) {
    if (explain_wrong_file(file, bytes, size, error)) return false;
    if (!opens || *length == 0)
      return FAIL(error, ERROR_FILE, "%s: is not a safetensors file: it has no JSON header", file);
    return FAIL(error, ERROR_FILE,
                "%s: is not a safetensors file, or its header is above the limit of %d bytes", file,
                SAFETENSORS_MAX_HEADER_BYTES);
  }
  return LENGTH_BYTES + *length <= size ||
         FAIL(error, ERROR_FILE, "%s: " CUT_OFF, file, "at least ", LENGTH_BYTES + *length, size);
}

bool safetensors_parse(Safetensors *out, const char *file, const void *bytes, size_t size, Error *error) {
  *out = (Safetensors){0};
  uint64_t length = 0;
  const bool parsed = read_length(&length, file, bytes, size, error) &&
                      json_parse(&out->header, file, (const char *)bytes + LENGTH_BYTES, length, error) &&
                      read_tensors(out, error) &&
                      place_tensors(out, bytes, LENGTH_BYTES + length, size, error);
  if (!parsed) safetensors_close(out);
  return parsed;
}

void safetensors_close(Safetensors *safetensors) {
  json_close(&safetensors->header);
  free(safetensors->tensors);
  *safetensors = (Safetensors){0};
}

bool tensor_is_zero(const Tensor *tensor) {
  for (uint64_t i = 0; i < tensor->end - tensor->begin; i++)
    if (tensor->data[i]) return false;
  return true;
}
