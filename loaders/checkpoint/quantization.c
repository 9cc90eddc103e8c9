#include "loaders/checkpoint/quantization.h"

#include <strings.h>

#include "engine/base/buffer.h"
#include "engine/base/memory.h"
#include "loaders/checkpoint/mistakes.h"

#define WORDS(...) \
  (const char *const[]) { __VA_ARGS__, NULL }

// The field's place among `words`, in any letter case. Leaves *out alone if it is absent; -1 is no default.
static bool get_choice(int *out, const Json *json, const char *key, const char *const *words, Error *error) {
  const char *text = NULL;
  if (!(*out < 0 ? json_require_text : json_get_text)(&text, NULL, json, key, error)) return false;
  if (!text) return *out >= 0;
  for (*out = 0; words[*out]; ++*out)
    if (strcasecmp(text, words[*out]) == 0) return true;
  TextBuffer list = {0};
  for (size_t i = 0; words[i]; i++) buffer_format(&list, "%s%s", i ? ", " : "", words[i]);
  if (buffer_check(&list, error)) {
    json_error(error, ERROR_UNSUPPORTED, json, key,
               "\"%s\" is not supported; supported: %s; or " REMEDY_QUANTIZED, json_excerpt(text).text,
               list.bytes);
  }
  buffer_free(&list);
  return false;
}

static bool check_choice(const Json *json, const char *key, const char *const *words, Error *error) {
  return get_choice(&(int){0}, json, key, words, error);
}

static bool get_bits(int *bits, const Json *json, const char *key, int least, int most, Error *error) {
  if (!json_get_int(bits, json, key, 1, 64, error)) return false;
  return *bits == least || *bits == most ||
         JSON_FAIL(error, ERROR_UNSUPPORTED, json, key, "%d bits are not supported; supported: %s", *bits,
                   least != most ? "4, 8"
                   : least == 4  ? "4"
                                 : "8");
}

static bool get_group(int *columns, const Json *json, Error *error) {
  if (!json_get_int(columns, json, "group_size", -1, INT32_MAX, error)) return false;
  if (*columns == 0)
    return JSON_FAIL(error, ERROR_FILE, json, "group_size", "must be positive, or -1 for a whole row");
  *columns = max_int(*columns, 0);
  return true;
}

static bool get_block(QuantScheme *scheme, const Json *json, const char *key, Error *error) {
  const Json block = json_field(json, key), rows = json_item(&block, 0), columns = json_item(&block, 1);
  if (json_count(&block) != 2 || !rows.value || !columns.value)
    return JSON_FAIL(error, ERROR_FILE, &block, NULL, "expected [rows, columns]");
  return json_get_int(&scheme->block_rows, &rows, NULL, 1, INT32_MAX, error) &&
         json_get_int(&scheme->block_columns, &columns, NULL, 1, INT32_MAX, error);
}

static void notice_unrounded(const Json *json, const char *key, const Notices *notices) {
  const Json field = json_field(json, key);
  if (field.value)
    notice(notices, "%s: %s: is not applied, as only the weights are taken as quantized", json->file,
           field.path);
}

static bool is_set(const Json *json, const char *key) {
  const Json field = json_field(json, key);
  const bool is_nested =
      json_object_is_type(field.value, json_type_object) || json_object_is_type(field.value, json_type_array);
  return is_nested ? json_count(&field) > 0 : json_object_get_boolean(field.value);
}

static bool check_unset(const Json *json, const char *key, Error *error) {
  return !is_set(json, key) ||
         JSON_FAIL(error, ERROR_UNSUPPORTED, json, key, "is not supported; " REMEDY_QUANTIZED);
}

static bool read_gptq(Quantization *out, const Json *json, Error *error) {
  QuantScheme *scheme = &out->schemes[out->count++];
  *scheme = (QuantScheme){PACKING_GPTQ, .bits = 4, .block_rows = 1, .block_columns = 128, .has_zeros = true};
  int version = 0;
  const char *format = json_field(json, "checkpoint_format").value ? "checkpoint_format" : "format";
  if (!get_choice(&version, json, format, WORDS("gptq", "gptq_v2"), error)) return false;
  scheme->zero_offset = version == 0;
  return get_bits(&scheme->bits, json, "bits", 4, 8, error) &&
         get_group(&scheme->block_columns, json, error) &&
         json_get_bool(&scheme->needs_order, json, "desc_act", error) &&
         check_unset(json, "is_marlin_format", error) && check_unset(json, "rotation", error);
}

static bool read_awq(Quantization *out, const Json *json, Error *error) {
  QuantScheme *scheme = &out->schemes[out->count++];
  *scheme = (QuantScheme){PACKING_AWQ, .bits = 4, .block_rows = 1, .block_columns = 128, .has_zeros = true};
  return check_choice(json, "version", WORDS("gemm"), error) &&
         check_choice(json, "format", WORDS("gemm"), error) &&
         get_bits(&scheme->bits, json, "bits", 4, 4, error) && get_group(&scheme->block_columns, json, error);
}

static bool read_fp8(Quantization *out, const Json *json, const Notices *notices, Error *error) {
  QuantScheme *scheme = &out->schemes[out->count++];
  *scheme = (QuantScheme){PACKING_FP8, .bits = 8};
  notice_unrounded(json, "activation_scheme", notices);
  return check_choice(json, "fmt", WORDS("e4m3"), error) &&
         (!json_field(json, "weight_block_size").value ||
          get_block(scheme, json, "weight_block_size", error));
}

static bool read_strategy(QuantScheme *scheme, const Json *weights, Error *error) {
  enum { BY_TENSOR, BY_CHANNEL, BY_GROUP, BY_BLOCK };
  int strategy = json_field(weights, "group_size").value ? BY_GROUP : BY_TENSOR;
  if (!get_choice(&strategy, weights, "strategy", WORDS("tensor", "channel", "group", "block"), error))
    return false;
  scheme->block_rows = strategy != BY_TENSOR;
  if (strategy == BY_GROUP) return get_group(&scheme->block_columns, weights, error);
  return strategy != BY_BLOCK || get_block(scheme, weights, "block_structure", error);
}

// A group of compressed-tensors' config may name its own format.
static bool read_scheme(QuantScheme *scheme, const Json *group, const Json *json, Error *error) {
  enum { PACKED, INTEGERS, FLOATS, EITHER };
  const Json weights = json_field(group, "weights"),
             *holder = json_field(group, "format").value ? group : json;
  int format = -1, is_float = 0;
  bool is_symmetric = true;
  *scheme = (QuantScheme){.bits = 8};
  if (!get_choice(&format, holder, "format",
                  WORDS("pack-quantized", "int-quantized", "float-quantized", "naive-quantized"), error) ||
      !json_require(&weights, NULL, json_type_object, error) ||
      !get_choice(&is_float, &weights, "type", WORDS("int", "float"), error) ||
      !get_bits(&scheme->bits, &weights, "num_bits", is_float ? 8 : 4, 8, error) ||
      !json_get_bool(&is_symmetric, &weights, "symmetric", error) ||
      !read_strategy(scheme, &weights, error) || !check_unset(&weights, "dynamic", error))
    return false;
  if (format != EITHER && is_float != (format == FLOATS))
    return JSON_FAIL(error, ERROR_FILE, &weights, "type",
                     "does not go with the format; use the config saved with these weights");
  if (is_float && !is_symmetric)
    return JSON_FAIL(error, ERROR_UNSUPPORTED, &weights, "symmetric", "must be true for FP8");
  const Packing unpacked = is_float ? PACKING_FP8 : PACKING_INT8;
  scheme->packing = format == PACKED ? PACKING_ROWS : unpacked;
  if (format != PACKED) scheme->bits = 8;
  scheme->has_zeros = !is_symmetric;
  const char *order = json_object_get_string(json_field(&weights, "actorder").value);
  scheme->needs_order = order && (strcasecmp(order, "group") == 0 || strcasecmp(order, "dynamic") == 0);
  return true;
}

static bool read_compressed(Quantization *out, const Json *json, const Notices *notices, Error *error) {
  const Json groups = json_field(json, "config_groups"), sparsity = json_field(json, "sparsity_config");
  if (!check_choice(&sparsity, "format", WORDS("dense"), error) ||
      !check_unset(json, "transform_config", error) || !json_require(&groups, NULL, json_type_object, error))
    return false;
  json_object_iter member;
  json_object_object_foreachC(groups.value, member) {
    const Json group = json_field(&groups, member.key);
    if (!json_require(&group, NULL, json_type_object, error)) return false;
    notice_unrounded(&group, "input_activations", notices);
    notice_unrounded(&group, "output_activations", notices);
    if (!json_field(&group, "weights").value) continue;
    if (out->count == MAX_QUANT_SCHEMES)
      return JSON_FAIL(error, ERROR_UNSUPPORTED, &groups, NULL, "has more than the limit of %d groups",
                       MAX_QUANT_SCHEMES);
    if (!read_scheme(&out->schemes[out->count++], &group, json, error)) return false;
  }
  notice_unrounded(json, "kv_cache_scheme", notices);
  return true;
}

bool quantization_read(Quantization *out, const Json *config, const Notices *notices, Error *error) {
  enum { GPTQ, AWQ, COMPRESSED, FP8 };
  static const char *const methods[] = {"gptq", "awq", "compressed-tensors", "fp8", NULL};
  *out = (Quantization){0};
  if (is_set(config, "quantization"))
    return JSON_FAIL(error, ERROR_UNSUPPORTED, config, "quantization",
                     "MLX's quantization is not supported; " REMEDY_QUANTIZED);
  const char *key = is_set(config, "compression_config") ? "compression_config" : "quantization_config";
  if (!is_set(config, key)) return true;
  const Json json = json_field(config, key);
  int method = -1;
  if (!json_require(&json, NULL, json_type_object, error) ||
      !get_choice(&method, &json, "quant_method", methods, error))
    return false;
  out->method = methods[method];
  switch (method) {
    case GPTQ: return read_gptq(out, &json, error);
    case AWQ: return read_awq(out, &json, error);
    case COMPRESSED: return read_compressed(out, &json, notices, error);
    default: return read_fp8(out, &json, notices, error);
  }
}
