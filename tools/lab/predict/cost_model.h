// An analytic model of one GEMM on one GPU: launch, waves of tiles, and traffic through L2 and HBM.
#pragma once

#include "kernels/cuda/tuning/tuning.h"

// Row-major out [m, n] = A [m, k] x B [k, n].
typedef struct {
  int m, n, k;
  DType type;                     // f32, f16 or bf16
  bool transpose_a, transpose_b;  // stored as [k, m], and as [n, k]
} GemmSpec;

enum { MAX_GEMM_SIZE = 1 << 20, MAX_TILES = 96 };

const char *layout_name(const GemmSpec *gemm);  // "nn", "nt", "tn" or "tt"
bool layout_parse(GemmSpec *gemm, const char *name);
double gemm_flops(const GemmSpec *gemm);
double gemm_bytes(const GemmSpec *gemm);  // each operand once

// Times are in microseconds, and a step is 64 of k.
typedef enum {
  TILE_LAUNCH,
  TILE_LATENCY,   // a step, paid once however many waves there are
  TILE_WAVE,      // a wave, whatever k is
  TILE_STEP,      // a step of a wave
  TILE_ROW_STEP,  // and more for a tile whose rows are all in use
  TILE_L2,        // a megabyte that tiles load or store
  TILE_HBM,       // what misses L2 takes this share longer than at the measured bandwidth
  TILE_TERMS
} TileTerm;

typedef enum {
  GPU_L2_SHARE,       // of L2's size: the footprint at which half of it misses
  GPU_OVERLAP,        // the p of the p-norm that joins waves, L2 and HBM
  GPU_RAGGED,         // how much slower GEMV is when it cannot load vectors
  GPU_PASS_LAUNCH,    // of a pass that transposes, pads or narrows
  GPU_PASS_A_LAUNCH,  // of that on A, which the GEMM may overlap
  GPU_PASS_L2,        // microseconds a million values
  GPU_NARROWING,      // a value of the result, against one of an operand
  GPU_PASS_HBM,       // its time for what misses L2, as a multiple of that at the measured bandwidth
  GPU_IDLE_WATTS,     // while kernels run and do nothing. From here on the terms are for energy
  GPU_BUSY_WATTS,     // more, with a block on every multiprocessor
  GPU_LIMIT_WATTS,    // near which the GPU holds its power
  GPU_L2_COST,        // picojoules a byte
  GPU_HBM_COST,       // likewise
  GPU_WGMMA_COST,     // picojoules an operation
  GPU_MMA_COST,
  GPU_CORE_COST,  // without Tensor Cores
  GPU_BF16_COST,  // of an operation, against f16's
  GPU_TERMS
} GpuTerm;

typedef struct {
  LaunchShape shape;
  bool f32;  // or both 16-bit types
  int min_m, max_m, min_k, max_k;
  double terms[TILE_TERMS];
} TileModel;

typedef struct {
  int count;
  double median, ninetieth;  // of |predicted / measured - 1|
} Errors;

typedef struct {
  char gpu[128];
  int multiprocessors;
  double l2_bytes, bandwidth;  // bytes a second
  double peak_flops[2];        // the most that was measured, a second: at 16 bits, and in f32
  bool has_energy;
  double terms[GPU_TERMS];
  TileModel tiles[MAX_TILES];
  int tile_count;
  Errors time_errors, energy_errors;  // on shapes that were not fitted
} Calibration;

static inline bool on_tensor_cores(const LaunchShape *shape) {
  return shape->kernel != LAUNCH_GEMV && shape->kernel != LAUNCH_TILED;
}

bool tile_runs(const TileModel *tile, const GemmSpec *gemm);
// NULL if the calibration has no such tile for the type.
const TileModel *find_tile(const Calibration *calibration, const LaunchShape *shape, DType type);

typedef struct {
  double seconds;
  double launch, waves, l2, hbm, passes;  // its parts; the middle three overlap
  double joules, watts;                   // NaN without has_energy
  double blocks, wave_count;
  double fill;  // the share of the waves' multiprocessors that have a block
} Prediction;

Prediction predict(const Calibration *calibration, const TileModel *tile, const GemmSpec *gemm);

// A measurement.
typedef struct {
  GemmSpec gemm;
  LaunchShape tile;
  double seconds;
  double watts, joules;  // in a loop; NaN unless they were measured
} TimedGemm;

typedef struct {
  TimedGemm *items;
  size_t count, capacity;
} Samples;
