// Finds each quantized matrix's tensors, in whichever shards they lie, and checks them against the config.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"
#include "loaders/checkpoint/mistakes.h"
#include "loaders/checkpoint/packed.h"

#define USE_OWN_CONFIG "; use the config saved with these weights"

enum { MAX_EXTENT = 1 << 28 };  // so that a count of codes in a row or column fits an int

typedef enum {
  PIECE_CODES,
  PIECE_SCALES,
  PIECE_ZEROS,
  PIECE_ORDER,
  PIECE_SHAPE,
  PIECE_COUNT,
  PIECE_UNUSED
} Piece;

// What follows a module's name. The unused ones are for rounding activations and the KV cache.
static const struct {
  const char *ending;
  Piece piece;
} ENDINGS[] = {{".weight", PIECE_CODES},
               {".qweight", PIECE_CODES},
               {".weight_packed", PIECE_CODES},
               {".scales", PIECE_SCALES},
               {".weight_scale", PIECE_SCALES},
               {".weight_scale_inv", PIECE_SCALES},
               {".qzeros", PIECE_ZEROS},
               {".weight_zero_point", PIECE_ZEROS},
               {".g_idx", PIECE_ORDER},
               {".weight_g_idx", PIECE_ORDER},
               {".weight_shape", PIECE_SHAPE},
               {".input_scale", PIECE_UNUSED},
               {".input_zero_point", PIECE_UNUSED},
               {".activation_scale", PIECE_UNUSED},
               {".output_scale", PIECE_UNUSED},
               {".output_zero_point", PIECE_UNUSED},
               {".k_scale", PIECE_UNUSED},
               {".v_scale", PIECE_UNUSED},
               {".q_scale", PIECE_UNUSED},
               {".kv_scale", PIECE_UNUSED}};

// A tensor that is a piece of a quantized matrix.
typedef struct {
  Tensor *tensor;
  Piece piece;
  size_t module_bytes;  // of its name
} Entry;

typedef struct {
  Tensor *pieces[PIECE_COUNT];
  Excerpt name;
  const char *file;
} Module;

static bool classify(Entry *entry, Tensor *tensor) {
  for (size_t i = 0; i < COUNT_OF(ENDINGS); i++) {
    if (!path_has_suffix(tensor->name, ENDINGS[i].ending)) continue;
    *entry = (Entry){tensor, ENDINGS[i].piece, strlen(tensor->name) - strlen(ENDINGS[i].ending)};
    return strcmp(ENDINGS[i].ending, ".weight") != 0 || !(tensor->is_float || strstr(tensor->format, "64"));
  }
  return false;
}

static int by_module(const void *left, const void *right) {
  const Entry *a = left, *b = right;
  if (a->module_bytes != b->module_bytes) return a->module_bytes < b->module_bytes ? -1 : 1;
  return memcmp(a->tensor->name, b->tensor->name, a->module_bytes);
}

static bool require_piece(const Module *module, Piece piece, Error *error) {
  static const char *const names[PIECE_COUNT] = {"quantized weights", "scales", "zero points", "g_idx",
                                                 "weight_shape"};
  return module->pieces[piece] ||
         FAIL(error, ERROR_FILE, "%s: %s has no tensor with its %s; save the whole model again", module->file,
              module->name.text, names[piece]);
}

static bool check_type(const Tensor *tensor, const char *format, Error *error) {
  return strcmp(tensor->format, format) == 0 ||
         FAIL(error, ERROR_FILE,
              "%s: tensor %s has type %s, but quantization_config calls for %s" USE_OWN_CONFIG, tensor->file,
              json_excerpt(tensor->name).text, tensor->format, format);
}

// Dimensions of 1 at the end may be left out.
static bool check_shape(const Tensor *tensor, int rows, int columns, Error *error) {
  const int64_t first = tensor->rank > 0 ? tensor->shape[0] : 1,
                second = tensor->rank > 1 ? tensor->shape[1] : 1;
  return (tensor->rank <= 2 && first == rows && second == columns) ||
         FAIL(error, ERROR_FILE,
              "%s: tensor %s is [%" PRId64 ", %" PRId64
              "%s], but quantization_config calls for [%d, %d]" USE_OWN_CONFIG,
              tensor->file, json_excerpt(tensor->name).text, first, second, tensor->rank > 2 ? ", ..." : "",
              rows, columns);
}

static bool is_extent(int64_t extent) { return extent >= 1 && extent <= MAX_EXTENT; }

static int64_t integer_at(const Tensor *tensor, size_t index) {
  int32_t narrow = 0;
  int64_t wide = 0;
  const bool is_wide = strcmp(tensor->format, "I64") == 0;
  if (is_wide) memcpy(&wide, tensor->data + index * sizeof wide, sizeof wide);
  if (!is_wide) memcpy(&narrow, tensor->data + index * sizeof narrow, sizeof narrow);
  return is_wide ? wide : narrow;
}

static bool check_integers(const Tensor *tensor, int count, Error *error) {
  return (strcmp(tensor->format, "I64") == 0 || check_type(tensor, "I32", error)) &&
         check_shape(tensor, count, 1, error);
}

static bool read_size(PackedMatrix *matrix, const Module *module, Error *error) {
  const Packing packing = matrix->scheme.packing;
  const Tensor *codes = module->pieces[PIECE_CODES], *shape = module->pieces[PIECE_SHAPE];
  static const char *const types[] = {"I32", "I32", "I32", [PACKING_INT8] = "I8", [PACKING_FP8] = "F8_E4M3"};
  if (!check_type(codes, types[packing], error)) return false;
  const int in_word = 32 / matrix->scheme.bits;
  const bool is_matrix = codes->rank == 2 && is_extent(codes->shape[0]) && is_extent(codes->shape[1]);
  int64_t rows = is_matrix ? codes->shape[0] : 0, columns = is_matrix ? codes->shape[1] : 0;
  if (packing == PACKING_GPTQ || packing == PACKING_AWQ) {
    const int64_t inputs = packing == PACKING_GPTQ ? rows * in_word : rows;
    rows = packing == PACKING_GPTQ ? columns : columns * in_word;
    columns = inputs;
  } else if (packing == PACKING_ROWS && is_matrix) {
    if (!require_piece(module, PIECE_SHAPE, error) || !check_integers(shape, 2, error)) return false;
    rows = integer_at(shape, 0);
    columns = integer_at(shape, 1);
  }
  if (!is_extent(rows) || !is_extent(columns))
    return FAIL(error, ERROR_FILE, "%s: %s does not have a matrix's shape; the file is damaged", module->file,
                module->name.text);
  matrix->rows = (int)rows;
  matrix->columns = (int)columns;
  return packing != PACKING_ROWS ||
         check_shape(codes, matrix->rows, ceil_div(matrix->columns, in_word), error);
}

static bool check_scales(const Tensor *scales, int rows, int columns, Error *error) {
  enum { AT_ONCE = 256 };
  if (!(scales->is_float || check_type(scales, "F32, F16 or BF16", error)) ||
      !check_shape(scales, rows, columns, error))
    return false;
  const size_t count = (size_t)rows * columns;
  for (size_t at = 0; at < count; at += AT_ONCE) {
    float values[AT_ONCE] = {0};
    dtype_to_f32(values, scales->data + at * dtype_bytes(scales->type), scales->type,
                 count - at < AT_ONCE ? count - at : AT_ONCE);
    int faults = 0;
    for (int i = 0; i < AT_ONCE; i++) faults += !(fabsf(values[i]) < 0x1p100F);
    if (faults) {
      return FAIL(error, ERROR_NUMERIC,
                  "%s: tensor %s holds a NaN, an infinity or a scale near one; the checkpoint is damaged",
                  scales->file, json_excerpt(scales->name).text);
    }
  }
  return true;
}

// There are `down` x `across` blocks.
static bool check_zeros(const QuantScheme *scheme, const Module *module, int down, int across, Error *error) {
  const Tensor *zeros = module->pieces[PIECE_ZEROS];
  if (!scheme->has_zeros) {
    return !zeros || tensor_is_zero(zeros) ||
           FAIL(error, ERROR_FILE,
                "%s: tensor %s is not all zeros, but quantization_config says symmetric" USE_OWN_CONFIG,
                zeros->file, json_excerpt(zeros->name).text);
  }
  if (!require_piece(module, PIECE_ZEROS, error)) return false;
  if (scheme->packing == PACKING_INT8)
    return check_type(zeros, "I8", error) && check_shape(zeros, down, across, error);
  const int words = ceil_div(down, 32 / scheme->bits);
  return check_type(zeros, "I32", error) &&
         (scheme->packing == PACKING_ROWS ? check_shape(zeros, words, across, error)
                                          : check_shape(zeros, across, words, error));
}

static bool check_order(const PackedMatrix *matrix, const Module *module, Error *error) {
  const Tensor *order = module->pieces[PIECE_ORDER];
  if (!order) return !matrix->scheme.needs_order || require_piece(module, PIECE_ORDER, error);
  if (!check_integers(order, matrix->columns, error)) return false;
  for (int i = 0; i < matrix->columns; i++) {
    if (integer_at(order, i) == i / matrix->scheme.block_columns) continue;
    return FAIL(error, ERROR_UNSUPPORTED,
                "%s: tensor %s puts the inputs out of order, as desc_act and actorder do, which is not "
                "supported; use a "
                "checkpoint that was quantized without that",
                order->file, json_excerpt(order->name).text);
  }
  return true;
}

static int block_size(int asked, int whole) { return asked > 0 && asked < whole ? asked : max_int(whole, 1); }

static bool fit_scheme(PackedMatrix *matrix, const Module *module, const QuantScheme *wanted, Error *error) {
  *matrix = (PackedMatrix){
      .scheme = *wanted, .codes = *module->pieces[PIECE_CODES], .scales = *module->pieces[PIECE_SCALES]};
  if (module->pieces[PIECE_ZEROS]) matrix->zeros = *module->pieces[PIECE_ZEROS];
  if (!read_size(matrix, module, error)) return false;
  QuantScheme *scheme = &matrix->scheme;
  scheme->block_rows = block_size(scheme->block_rows, matrix->rows);
  scheme->block_columns = block_size(scheme->block_columns, matrix->columns);
  const int down = ceil_div(matrix->rows, scheme->block_rows),
            across = ceil_div(matrix->columns, scheme->block_columns);
  const bool is_transposed = scheme->packing <= PACKING_AWQ;
  return check_scales(&matrix->scales, is_transposed ? across : down, is_transposed ? down : across, error) &&
         check_zeros(scheme, module, down, across, error) && check_order(matrix, module, error);
}

static bool decode_alike(const QuantScheme *a, const QuantScheme *b) {
  return a->bits == b->bits && a->block_rows == b->block_rows && a->block_columns == b->block_columns &&
         a->has_zeros == b->has_zeros;
}

// The tensors tell the scheme, so the config's patterns of modules need no matching.
static bool choose_scheme(PackedMatrix *matrix, const Module *module, const Quantization *quantization,
                          Error *error) {
  bool found = false;
  for (int i = quantization->count; i-- > 0;) {
    PackedMatrix fitted;
    if (!fit_scheme(&fitted, module, &quantization->schemes[i], error)) continue;
    if (found && !decode_alike(&matrix->scheme, &fitted.scheme)) {
      return FAIL(error, ERROR_UNSUPPORTED,
                  "%s: %s fits two of quantization_config's groups, which is not supported", module->file,
                  module->name.text);
    }
    *matrix = fitted;
    found = true;
  }
  return found;
}

static bool add_matrix(Checkpoint *checkpoint, const Entry *entries, size_t count,
                       const Quantization *quantization, Error *error) {
  const Tensor *first = entries->tensor;
  Module module = {.name = json_excerpt_bytes(first->name, entries->module_bytes), .file = first->file};
  for (const Entry *entry = entries; entry < entries + count; entry++) {
    Tensor *tensor = entry->tensor, **place = &module.pieces[entry->piece];
    if (*place) {
      return FAIL(error, ERROR_FILE, "%s: tensor %s repeats %s; keep one", tensor->file,
                  json_excerpt(tensor->name).text, json_excerpt((*place)->name).text);
    }
    *place = tensor;
    tensor->is_auxiliary = entry->piece != PIECE_CODES;
  }
  PackedMatrix *matrix = &checkpoint->packed[checkpoint->packed_count];
  if (!require_piece(&module, PIECE_CODES, error) || !require_piece(&module, PIECE_SCALES, error) ||
      !choose_scheme(matrix, &module, quantization, error))
    return false;
  matrix->name = format_text(error, "%.*s.weight", (int)entries->module_bytes, first->name);
  if (!matrix->name) return false;
  checkpoint->packed_count++;
  Tensor *whole = module.pieces[PIECE_CODES];
  *whole = (Tensor){.name = matrix->name,
                    .file = whole->file,
                    .format = whole->format,
                    .is_float = true,
                    .type = DTYPE_F32,
                    .rank = 2,
                    .shape = {matrix->rows, matrix->columns},
                    .mapping = whole->mapping,
                    .packed = matrix};
  return true;
}

static bool list_entries(Entry *entries, size_t *count, const Checkpoint *checkpoint,
                         const Quantization *quantization, Error *error) {
  for (const Shard *shard = checkpoint->shards; shard < checkpoint->shards + checkpoint->shard_count;
       shard++) {
    for (size_t i = 0; i < shard->contents.count; i++) {
      Tensor *tensor = &shard->contents.tensors[i];
      Entry *entry = &entries[*count];
      if (!classify(entry, tensor)) continue;
      if (entry->piece == PIECE_UNUSED) {
        tensor->is_auxiliary = quantization->method != NULL;
      } else if (quantization->count) {
        ++*count;
      } else {
        return FAIL(
            error, ERROR_FILE,
            "%s: tensor %s belongs to a quantized checkpoint, but config.json has no quantization_config for "
            "weights" USE_OWN_CONFIG
            ", or copy quantize_config.json into that field and add its quant_method",
            tensor->file, json_excerpt(tensor->name).text);
      }
    }
  }
  return true;
}

bool packed_gather(Checkpoint *checkpoint, const Quantization *quantization, Error *error) {
  size_t tensors = 0, count = 0;
  for (size_t i = 0; i < checkpoint->shard_count; i++) tensors += checkpoint->shards[i].contents.count;
  Entry *entries = allocate(tensors, sizeof *entries, error);
  bool gathered = entries && list_entries(entries, &count, checkpoint, quantization, error);
  if (gathered && count) {
    qsort(entries, count, sizeof *entries, by_module);
    checkpoint->packed = allocate(count / 2 + 1, sizeof(PackedMatrix), error);  // each has codes and scales
    gathered = checkpoint->packed != NULL;
  }
  for (size_t first = 0, end = 0; gathered && first < count; first = end) {
    while (end < count && by_module(&entries[first], &entries[end]) == 0) end++;
    gathered = add_matrix(checkpoint, entries + first, end - first, quantization, error);
  }
  for (size_t i = 0; count && i < checkpoint->shard_count; i++) file_release(&checkpoint->shards[i].mapping);
  free(entries);
  return gathered;
}
