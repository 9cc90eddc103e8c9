// Terms are fitted as logarithms, which keeps them positive, to the logarithm of predicted over measured. The
// method is Levenberg-Marquardt with weights that discount outliers, on each tile's terms and the GPU's in
// turn.
#include "tools/lab/predict/calibration.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/memory.h"
#include "kernels/sampling.h"

enum {
  MOST_TERMS = (int)GPU_TERMS > (int)TILE_TERMS ? (int)GPU_TERMS : (int)TILE_TERMS,
  ROUNDS = 40,
  LEAST_SAMPLES = 20
};

// Residuals beyond NOISE count by their size, not its square. PULL draws a term that the samples leave open
// back to its first guess.
static const double NOISE = 0.03, PULL = 0.03, NUDGE = 1e-4;

bool is_held_out(const GemmSpec *gemm) {
  return sampling_mix(sampling_mix(sampling_mix(gemm->m) + gemm->n) + gemm->k) % 5 == 0;
}

typedef struct {
  const TimedGemm *sample;
  const TileModel *tile;
} Point;

// Some of a calibration's terms, and the samples that depend on them.
typedef struct {
  const Calibration *calibration;
  const Point *points;
  size_t count;
  bool energy;
  double *terms;
  const double *guesses;
  int size;
} Fitting;

static double residual(const Calibration *calibration, Point point, bool energy) {
  const Prediction predicted = predict(calibration, point.tile, &point.sample->gemm);
  return log(energy ? predicted.joules / point.sample->joules : predicted.seconds / point.sample->seconds);
}

static double loss(const Fitting *problem) {
  double sum = 0;
  for (size_t i = 0; i < problem->count; i++)
    sum += hypot(residual(problem->calibration, problem->points[i], problem->energy), NOISE);
  for (int j = 0; j < problem->size; j++)
    sum += PULL / 2 * pow(log(problem->terms[j] / problem->guesses[j]), 2);
  return sum;
}

// The normal equations; the last column is their right side.
typedef struct {
  double at[MOST_TERMS][MOST_TERMS + 1];
} System;

static System linearize(const Fitting *problem) {
  const int size = problem->size;
  System system = {0};
  for (size_t i = 0; i < problem->count; i++) {
    double slopes[MOST_TERMS + 1] = {0};
    const double here = residual(problem->calibration, problem->points[i], problem->energy);
    for (int j = 0; j < size; j++) {
      const double kept = problem->terms[j];
      problem->terms[j] *= 1 + NUDGE;
      slopes[j] = (residual(problem->calibration, problem->points[i], problem->energy) - here) / NUDGE;
      problem->terms[j] = kept;
    }
    slopes[size] = -here;
    const double weight = 1 / hypot(here, NOISE);
    for (int j = 0; j < size; j++)
      for (int l = 0; l <= size; l++) system.at[j][l] += weight * slopes[j] * slopes[l];
  }
  for (int j = 0; j < size; j++) {
    system.at[j][j] += PULL;
    system.at[j][size] -= PULL * log(problem->terms[j] / problem->guesses[j]);
  }
  return system;
}

// Moves the terms by the damped solution. The matrix is positive definite, so elimination needs no pivots.
static void take_step(const Fitting *problem, System system, double damping) {
  const int size = problem->size;
  for (int j = 0; j < size; j++) system.at[j][j] += damping;
  for (int pivot = 0; pivot < size; pivot++) {
    for (int j = 0; j < size; j++) {
      const double factor = j == pivot ? 0 : system.at[j][pivot] / system.at[pivot][pivot];
      for (int l = 0; l <= size; l++) system.at[j][l] -= factor * system.at[pivot][l];
    }
  }
  for (int j = 0; j < size; j++)
    problem->terms[j] *= exp(fmax(fmin(system.at[j][size] / system.at[j][j], 1), -1));
}

static void improve(const Fitting *problem) {
  const System system = linearize(problem);
  const double before = loss(problem);
  double kept[MOST_TERMS];
  memcpy(kept, problem->terms, problem->size * sizeof *kept);
  for (int tries = 0; tries < 8; tries++) {
    take_step(problem, system, pow(10, tries - 2));
    if (loss(problem) < before) return;
    memcpy(problem->terms, kept, problem->size * sizeof *kept);
  }
}

// Returns how many. `only` is a tile, or NULL for all.
static size_t gather(Point *points, const Calibration *calibration, const Samples *samples,
                     const TileModel *only, bool energy) {
  size_t count = 0;
  for (const TimedGemm *sample = samples->items; sample < samples->items + samples->count; sample++) {
    const TileModel *tile = find_tile(calibration, &sample->tile, sample->gemm.type);
    if (tile && (!only || tile == only) && !is_held_out(&sample->gemm) && (!energy || sample->joules > 0))
      points[count++] = (Point){sample, tile};
  }
  return count;
}

// Only their orders of magnitude matter.
static const double GPU_GUESSES[GPU_TERMS] = {
    [GPU_L2_SHARE] = 0.7,    [GPU_RAGGED] = 3,       [GPU_PASS_A_LAUNCH] = 1.5, [GPU_NARROWING] = 2,
    [GPU_LIMIT_WATTS] = 500, [GPU_OVERLAP] = 3,      [GPU_PASS_LAUNCH] = 1.5,   [GPU_PASS_L2] = 1,
    [GPU_PASS_HBM] = 1.2,    [GPU_IDLE_WATTS] = 100, [GPU_BUSY_WATTS] = 50,     [GPU_L2_COST] = 20,
    [GPU_HBM_COST] = 60,     [GPU_WGMMA_COST] = 0.5, [GPU_MMA_COST] = 1,        [GPU_CORE_COST] = 8,
    [GPU_BF16_COST] = 1};

static void guess_terms(double terms[TILE_TERMS], const LaunchShape *shape) {
  const double step = fmax(shape->rows * shape->columns, 64) * (on_tensor_cores(shape) ? 2e-5 : 2e-4);
  const double guesses[TILE_TERMS] = {
      [TILE_LAUNCH] = 1.5,         [TILE_LATENCY] = 0.02, [TILE_WAVE] = 0.5, [TILE_STEP] = step,
      [TILE_ROW_STEP] = step / 10, [TILE_L2] = 0.1,       [TILE_HBM] = 0.1};
  memcpy(terms, guesses, sizeof guesses);
}

static void fit_time(Calibration *calibration, const Samples *samples, Point *points) {
  size_t starts[MAX_TILES + 1] = {0};
  for (int i = 0; i < calibration->tile_count; i++) {
    guess_terms(calibration->tiles[i].terms, &calibration->tiles[i].shape);
    starts[i + 1] =
        starts[i] + gather(points + starts[i], calibration, samples, &calibration->tiles[i], false);
  }
  for (int round = 0; round < ROUNDS; round++) {
    for (int i = 0; i < calibration->tile_count; i++) {
      double guesses[TILE_TERMS];
      guess_terms(guesses, &calibration->tiles[i].shape);
      improve(&(Fitting){calibration, points + starts[i], starts[i + 1] - starts[i], false,
                         calibration->tiles[i].terms, guesses, TILE_TERMS});
    }
    if (round >= ROUNDS / 8)  // until then the tiles' errors would drag these terms anywhere
      improve(&(Fitting){calibration, points, starts[calibration->tile_count], false, calibration->terms,
                         GPU_GUESSES, GPU_IDLE_WATTS});
  }
}

static void fit_energy(Calibration *calibration, const Samples *samples, Point *points) {
  const size_t count = gather(points, calibration, samples, NULL, true);
  calibration->has_energy = count >= LEAST_SAMPLES;
  for (int round = 0; calibration->has_energy && round < ROUNDS; round++) {
    improve(&(Fitting){calibration, points, count, true, calibration->terms + GPU_IDLE_WATTS,
                       GPU_GUESSES + GPU_IDLE_WATTS, GPU_TERMS - GPU_IDLE_WATTS});
  }
}

// Returns how many samples can be fitted.
static size_t keep_used_tiles(Calibration *calibration, const Samples *samples, Point *points) {
  size_t total = 0;
  calibration->peak_flops[0] = calibration->peak_flops[1] = 0;
  for (TileModel *tile = calibration->tiles + calibration->tile_count; tile-- > calibration->tiles;) {
    const size_t count = gather(points, calibration, samples, tile, false);
    double *peak = &calibration->peak_flops[tile->f32];
    for (size_t i = 0; i < count; i++)
      *peak = fmax(*peak, gemm_flops(&points[i].sample->gemm) / points[i].sample->seconds);
    if (count == 0) *tile = calibration->tiles[--calibration->tile_count];
    total += count;
  }
  return total;
}

bool fit_calibration(Calibration *calibration, const Samples *samples, Error *error) {
  Point *points = allocate(samples->count, sizeof *points, error);
  if (!points) return false;
  const size_t count = keep_used_tiles(calibration, samples, points);
  memcpy(calibration->terms, GPU_GUESSES, sizeof GPU_GUESSES);
  fit_time(calibration, samples, points);
  fit_energy(calibration, samples, points);
  free(points);
  if (count < LEAST_SAMPLES)
    return FAIL(error, ERROR_USAGE, "%zu measurements are too few to fit; give more --seconds", count);
  return judge_calibration(&calibration->time_errors, calibration, samples, false, true, error) &&
         judge_calibration(&calibration->energy_errors, calibration, samples, true, true, error);
}

bool judge_calibration(Errors *errors, const Calibration *calibration, const Samples *samples, bool energy,
                       bool only_held_out, Error *error) {
  double *all = allocate(samples->count, sizeof *all, error);
  if (!all) return false;
  int count = 0;
  for (const TimedGemm *sample = samples->items; sample < samples->items + samples->count; sample++) {
    const TileModel *tile = find_tile(calibration, &sample->tile, sample->gemm.type);
    if (!tile || (only_held_out && !is_held_out(&sample->gemm))) continue;
    all[count] = fabs(expm1(residual(calibration, (Point){sample, tile}, energy)));
    count += !isnan(all[count]);
  }
  sort_numbers(all, count);
  *errors =
      count ? (Errors){count, (all[(count - 1) / 2] + all[count / 2]) / 2, all[count * 9 / 10]} : (Errors){0};
  free(all);
  return true;
}
