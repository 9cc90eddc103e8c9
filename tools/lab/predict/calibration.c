#include "tools/lab/predict/calibration.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/json_writer.h"
#include "engine/base/memory.h"
#include "tools/lab/ops/ops.h"

static const char FORMAT[] = "mini-infer calibration";

static const char *const tile_terms[TILE_TERMS] = {
    [TILE_LAUNCH] = "launch_us", [TILE_LATENCY] = "step_latency_us", [TILE_WAVE] = "wave_us",
    [TILE_STEP] = "step_us",     [TILE_ROW_STEP] = "row_step_us",    [TILE_L2] = "l2_us_per_mb",
    [TILE_HBM] = "hbm_excess"};

static const char *const gpu_terms[GPU_TERMS] = {[GPU_L2_SHARE] = "l2_share",
                                                 [GPU_RAGGED] = "ragged_factor",
                                                 [GPU_PASS_A_LAUNCH] = "pass_a_launch_us",
                                                 [GPU_NARROWING] = "narrowing_factor",
                                                 [GPU_LIMIT_WATTS] = "limit_watts",
                                                 [GPU_OVERLAP] = "overlap",
                                                 [GPU_PASS_LAUNCH] = "pass_launch_us",
                                                 [GPU_PASS_L2] = "pass_ps_per_value",
                                                 [GPU_PASS_HBM] = "pass_hbm_factor",
                                                 [GPU_IDLE_WATTS] = "idle_watts",
                                                 [GPU_BUSY_WATTS] = "busy_watts",
                                                 [GPU_L2_COST] = "l2_pj_per_byte",
                                                 [GPU_HBM_COST] = "hbm_pj_per_byte",
                                                 [GPU_WGMMA_COST] = "wgmma_pj_per_flop",
                                                 [GPU_MMA_COST] = "mma_pj_per_flop",
                                                 [GPU_CORE_COST] = "core_pj_per_flop",
                                                 [GPU_BF16_COST] = "bf16_factor"};

// Every field is required. The limits keep predictions finite.
static bool read_number(double *out, const Json *json, const char *key, double least, Error *error) {
  *out = -1;
  return json_get_double(out, json, key, error) &&
         ((*out >= least && *out <= 1e18) ||
          JSON_FAIL(error, ERROR_FILE, json, key, "must be a number from %g to 1e18", least));
}

static bool read_count(int *out, const Json *json, const char *key, int least, Error *error) {
  return json_require(json, key, json_type_int, error) &&
         json_get_int(out, json, key, least, MAX_GEMM_SIZE, error);
}

static bool read_text(const char **out, const Json *json, const char *key, Error *error) {
  return json_require(json, key, json_type_string, error) && json_get_text(out, NULL, json, key, error);
}

static bool read_terms(double *terms, const char *const *names, int count, const Json *json, Error *error) {
  for (int i = 0; i < count; i++)
    if (!read_number(&terms[i], json, names[i], 1e-12, error)) return false;
  return true;
}

static bool read_shape(LaunchShape *shape, const Json *json, Error *error) {
  const char *text = "";
  if (!read_text(&text, json, "tile", error)) return false;
  const bool is_tile = launch_shape_parse(shape, text, error) &&
                       (shape->kernel == LAUNCH_GEMV ? shape->threads : shape->rows && shape->columns);
  return is_tile || JSON_FAIL(error, ERROR_FILE, json, "tile", "\"%s\" is no tile of a product",
                              json_excerpt(text).text);
}

static bool read_tile(TileModel *tile, const Json *json, Error *error) {
  return read_shape(&tile->shape, json, error) && json_get_bool(&tile->f32, json, "f32", error) &&
         read_count(&tile->min_m, json, "min_m", 1, error) &&
         read_count(&tile->max_m, json, "max_m", 1, error) &&
         read_count(&tile->min_k, json, "min_k", 1, error) &&
         read_count(&tile->max_k, json, "max_k", 1, error) &&
         read_terms(tile->terms, tile_terms, TILE_TERMS, json, error);
}

static bool read_errors(Errors *errors, const Json *parent, const char *key, Error *error) {
  const Json json = json_field(parent, key);
  return read_count(&errors->count, &json, "count", 0, error) &&
         read_number(&errors->median, &json, "median", 0, error) &&
         read_number(&errors->ninetieth, &json, "ninetieth", 0, error);
}

static bool check_format(const Json *json, Error *error) {
  const char *format = json_object_get_string(json_field(json, "format").value);
  if (!format || strcmp(format, FORMAT) != 0)
    return JSON_FAIL(error, ERROR_FILE, json, "format", "is not \"%s\"", FORMAT);
  int version = 0;
  return read_count(&version, json, "version", 1, error) &&
         (version == CALIBRATION_VERSION ||
          JSON_FAIL(error, ERROR_UNSUPPORTED, json, "version", "is %d, and this program reads %d", version,
                    CALIBRATION_VERSION));
}

bool calibration_read(Calibration *calibration, const Json *json, Error *error) {
  *calibration = (Calibration){0};
  const char *gpu = "";
  const Json tiles = json_field(json, "tiles");
  if (!check_format(json, error) || !read_text(&gpu, json, "gpu", error) ||
      !read_count(&calibration->multiprocessors, json, "multiprocessors", 1, error) ||
      !read_number(&calibration->l2_bytes, json, "l2_bytes", 1, error) ||
      !read_number(&calibration->bandwidth, json, "bytes_per_s", 1, error) ||
      !read_number(&calibration->peak_flops[0], json, "peak_flops", 0, error) ||
      !read_number(&calibration->peak_flops[1], json, "peak_f32_flops", 0, error) ||
      !json_get_bool(&calibration->has_energy, json, "has_energy", error) ||
      !read_errors(&calibration->time_errors, json, "time_error", error) ||
      !read_errors(&calibration->energy_errors, json, "energy_error", error) ||
      !read_terms(calibration->terms, gpu_terms, GPU_TERMS, json, error) ||
      !read_number(&calibration->terms[GPU_OVERLAP], json, gpu_terms[GPU_OVERLAP], 0.1, error)) {
    return false;
  }
  snprintf(calibration->gpu, sizeof calibration->gpu, "%s", gpu);
  if (!json_require(&tiles, NULL, json_type_array, error)) return false;
  if (json_count(&tiles) > MAX_TILES)
    return JSON_FAIL(error, ERROR_FILE, &tiles, NULL, "has more than %d", MAX_TILES);
  for (size_t i = 0; i < json_count(&tiles); i++) {
    const Json tile = json_item(&tiles, i);
    if (!read_tile(&calibration->tiles[calibration->tile_count++], &tile, error)) return false;
  }
  return true;
}

void emit_errors(TextBuffer *json, const char *key, const Errors *errors) {
  json_begin(json, key, '{');
  json_put_integer(json, "count", errors->count);
  json_put_number(json, "median", errors->median);
  json_put_number(json, "ninetieth", errors->ninetieth);
  json_end(json, '}');
}

void emit_calibration(TextBuffer *json, const char *key, const Calibration *calibration) {
  json_begin(json, key, '{');
  json_put_string(json, "format", FORMAT);
  json_put_integer(json, "version", CALIBRATION_VERSION);
  json_put_string(json, "gpu", calibration->gpu);
  json_put_integer(json, "multiprocessors", calibration->multiprocessors);
  json_put_number(json, "l2_bytes", calibration->l2_bytes);
  json_put_number(json, "bytes_per_s", calibration->bandwidth);
  json_put_number(json, "peak_flops", calibration->peak_flops[0]);
  json_put_number(json, "peak_f32_flops", calibration->peak_flops[1]);
  json_put_bool(json, "has_energy", calibration->has_energy);
  emit_errors(json, "time_error", &calibration->time_errors);
  emit_errors(json, "energy_error", &calibration->energy_errors);
  for (int i = 0; i < GPU_TERMS; i++) json_put_number(json, gpu_terms[i], calibration->terms[i]);
  json_begin(json, "tiles", '[');
  for (const TileModel *tile = calibration->tiles; tile < calibration->tiles + calibration->tile_count;
       tile++) {
    json_begin(json, NULL, '{');
    json_put_string(json, "tile", launch_shape_text(&tile->shape).text);
    json_put_bool(json, "f32", tile->f32);
    json_put_integer(json, "min_m", tile->min_m);
    json_put_integer(json, "max_m", tile->max_m);
    json_put_integer(json, "min_k", tile->min_k);
    json_put_integer(json, "max_k", tile->max_k);
    for (int i = 0; i < TILE_TERMS; i++) json_put_number(json, tile_terms[i], tile->terms[i]);
    json_end(json, '}');
  }
  json_end(json, ']');
  json_end(json, '}');
}

void emit_gemm(TextBuffer *json, const GemmSpec *gemm) {
  json_put_integer(json, "m", gemm->m);
  json_put_integer(json, "n", gemm->n);
  json_put_integer(json, "k", gemm->k);
  json_put_string(json, "dtype", dtype_name(gemm->type));
  json_put_string(json, "layout", layout_name(gemm));
}

void emit_measured(TextBuffer *json, const TimedGemm *sample) {
  json_put_number(json, "measured_us", 1e6 * sample->seconds);
  if (isnan(sample->joules)) return;
  json_put_number(json, "measured_watts", sample->watts);
  json_put_number(json, "measured_joules", sample->joules);
}

static bool read_sample(TimedGemm *sample, const Json *json, Error *error) {
  *sample = (TimedGemm){.watts = NAN, .joules = NAN};
  GemmSpec *gemm = &sample->gemm;
  const char *type = "", *layout = "";
  if (!read_count(&gemm->m, json, "m", 1, error) || !read_count(&gemm->n, json, "n", 1, error) ||
      !read_count(&gemm->k, json, "k", 1, error) || !read_text(&type, json, "dtype", error) ||
      !read_text(&layout, json, "layout", error) || !read_shape(&sample->tile, json, error) ||
      !read_number(&sample->seconds, json, "measured_us", 1e-3, error)) {
    return false;
  }
  sample->seconds /= 1e6;
  if (!type_parse(&gemm->type, type))
    return JSON_FAIL(error, ERROR_FILE, json, "dtype", "must be f16, bf16 or f32");
  if (!layout_parse(gemm, layout))
    return JSON_FAIL(error, ERROR_FILE, json, "layout", "must be nn, nt, tn or tt");
  return !json_field(json, "measured_joules").value ||
         (read_number(&sample->joules, json, "measured_joules", 1e-12, error) &&
          read_number(&sample->watts, json, "measured_watts", 1e-3, error));
}

bool samples_read(Samples *samples, const Json *list, Error *error) {
  if (!json_require(list, NULL, json_type_array, error) ||
      !grow_array(&samples->items, &samples->capacity, samples->count + json_count(list) + 1,
                  sizeof(TimedGemm), error))
    return false;
  for (size_t i = 0; i < json_count(list); i++) {
    const Json item = json_item(list, i);
    if (!read_sample(&samples->items[samples->count++], &item, error)) return false;
  }
  return true;
}
