// Measures a GPU on random GEMMs, to fit a calibration or to judge one.
#include "tools/lab/predict/meter.h"

#include <math.h>
#include <stdio.h>

#include "engine/base/memory.h"
#include "kernels/sampling.h"
#include "tools/common/terminal.h"
#include "tools/lab/predict/tiles.h"

enum { LARGEST_SIZE = 16384, STEP = 64, PROBED_ROWS = 130 };

static void note_tile(Calibration *calibration, const LaunchShape *shape, const GemmSpec *gemm) {
  const int m = gemm->m == PROBED_ROWS ? MAX_GEMM_SIZE : gemm->m;
  const int k = gemm->k > LARGEST_SIZE ? MAX_GEMM_SIZE : gemm->k;
  const TileModel *known = find_tile(calibration, shape, gemm->type);
  if (!known && calibration->tile_count == MAX_TILES) return;
  TileModel *tile = &calibration->tiles[known ? known - calibration->tiles : calibration->tile_count++];
  if (!known)
    *tile = (TileModel){
        .shape = *shape, .f32 = gemm->type == DTYPE_F32, .min_m = gemm->m, .min_k = gemm->k - STEP + 1};
  tile->max_m = max_int(tile->max_m, m);
  tile->max_k = max_int(tile->max_k, k);
}

// A tile's limits are found by asking at every size, so that they are stated only where kernels are chosen.
bool survey_gpu(Calibration *calibration, const Meter *meter, Error *error) {
  Backend *backend = meter->lab.backend;
  *calibration = (Calibration){0};
  snprintf(calibration->gpu, sizeof calibration->gpu, "%s", backend->name);
  tiles_describe_gpu(calibration, backend);
  for (GemmSpec gemm = {.n = STEP, .type = DTYPE_F32}; gemm.type <= DTYPE_F16; gemm.type++) {
    for (gemm.m = 1; gemm.m <= PROBED_ROWS; gemm.m++) {
      for (gemm.k = STEP; gemm.k <= LARGEST_SIZE + STEP; gemm.k += STEP) {
        LaunchShape shapes[MAX_TILES];
        const int count = tiles_list(shapes, backend, &gemm);
        for (int i = 0; i < count; i++) note_tile(calibration, &shapes[i], &gemm);
      }
    }
  }
  return backend->measure_bandwidth(backend, &calibration->bandwidth, error);
}

static double uniform(uint64_t *state) {
  *state += 0x9E3779B97F4A7C15ULL;
  return (double)(sampling_mix(*state) >> 11) * 0x1p-53;
}

// Uniform in its logarithm. As in real models, most large sizes are multiples of 64.
static int draw_size(uint64_t *state, double least) {
  const int size = (int)(least * pow(LARGEST_SIZE / least, uniform(state)));
  const double form = uniform(state);
  return size < STEP ? size : round_up(size, form < 0.75 ? STEP : form < 0.9 ? 8 : 1);
}

// None takes more than a few milliseconds.
static GemmSpec draw_gemm(uint64_t *state) {
  const double type = uniform(state), layout = uniform(state);
  const DType narrow = type < 0.45 ? DTYPE_F16 : DTYPE_BF16;
  GemmSpec gemm = {.type = type < 0.8 ? narrow : DTYPE_F32,
                   .transpose_a = layout > 0.7,
                   .transpose_b = layout < 0.55 || layout > 0.85};
  do {
    gemm.m = draw_size(state, uniform(state) < 0.5 ? 1 : STEP);
    gemm.n = draw_size(state, 2 * STEP);
    gemm.k = draw_size(state, 2 * STEP);
  } while (gemm_values(&gemm) > SURVEY_VALUES ||
           gemm_flops(&gemm) > (gemm.type == DTYPE_F32 ? 1e11 : 1.2e12));
  return gemm;
}

static bool time_tiles(Samples *samples, Meter *meter, const Calibration *calibration, GemmSpec gemm,
                       Error *error) {
  for (const TileModel *tile = calibration->tiles; tile < calibration->tiles + calibration->tile_count;
       tile++) {
    if (!tile_runs(tile, &gemm)) continue;
    TimedGemm sample = {.gemm = gemm, .tile = tile->shape};
    if (!meter_measure(meter, &sample, false, error) ||
        !grow_array(&samples->items, &samples->capacity, samples->count + 1, sizeof sample, error))
      return false;
    samples->items[samples->count++] = sample;
  }
  return true;
}

bool survey_gemms(Samples *samples, Meter *meter, const Calibration *calibration, uint64_t seed,
                  double seconds, Error *error) {
  const double start = seconds_now();
  uint64_t state = sampling_mix(seed);
  Progress progress = {0};
  bool measured = true;
  for (int turn = 0; measured && seconds_now() - start < seconds; turn++) {
    progress_show(&progress, (seconds_now() - start) / seconds, "measuring product %d", turn + 1);
    const size_t first = samples->count;
    measured = time_tiles(samples, meter, calibration, draw_gemm(&state), error);
    size_t chosen = first + (size_t)(uniform(&state) * (double)(samples->count - first));
    if (!measured || turn % 2 || samples->count == first) continue;
    for (size_t i = first; turn % 4 == 0 && i < samples->count; i++)
      if (samples->items[i].seconds < samples->items[chosen].seconds) chosen = i;
    measured = meter_measure(meter, &samples->items[chosen], true, error);
  }
  progress_clear(&progress);
  return measured;
}
