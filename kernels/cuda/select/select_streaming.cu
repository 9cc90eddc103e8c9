// The launch shape of the streaming GEMM: its tile and its split of k.
#include <algorithm>

#include "kernels/cuda/select/candidates.cuh"

// A cluster lies within a group of about 16 multiprocessors, so some sizes leave many unused.
int blocks_at_once(const Gpu &gpu, int splits) {
  constexpr int ON_AN_H100[MAX_GEMM_SPLITS] = {132, 132, 117, 120, 110, 102, 105, 120};
  return gpu.multiprocessors * ON_AN_H100[splits - 1] / ON_AN_H100[0];
}

static bool is_heavy(const GemmProblem &problem) { return problem.weights() > 1e7; }

// Two blocks fit a multiprocessor, so the next kernel's can fill their rings early. But then two of one
// kernel also land together, and leave other multiprocessors idle. That costs more on a large matrix, and on
// a small one above 32 rows, so their blocks take all of one if there are enough.
static bool runs_alone(const Gpu &gpu, const GemmProblem &problem, int tiles, int splits) {
  return gpu.hopper && tiles * splits <= blocks_at_once(gpu, splits) &&
         (is_heavy(problem) || (problem.m > 32 && problem.weights() <= SMALL_MATRIX));
}

int most_splits(const GemmProblem &problem) { return std::clamp(problem.k / 128, 1, MAX_GEMM_SPLITS); }

int streaming_tiles(const GemmProblem &problem, int tile_rows) {
  return blocks_of(problem.m, tile_rows) * blocks_of(problem.n, STREAMING_COLUMNS);
}

// A block alone spends most of its time waiting on its own dequantizing of 4 bits, so there pairs are faster.
// The model's INT8 matrices then pair too, or their blocks would wait for a whole multiprocessor.
static void pair_int4_blocks(GemmLaunch &gemm, const Gpu &gpu, const GemmProblem &problem, int tiles) {
  const int fill = gpu.multiprocessors;
  gemm.alone = false;
  gemm.splits = min_int(max_int(3 * fill / 2 / tiles, tiles < 3 * fill / 2 ? 2 : 1), most_splits(problem));
  if (gemm.kernel == GemmAlgorithm::STREAMING_MMA && gemm.splits > 1 &&
      gemm.splits * tiles > max_partial_tiles(gpu)) {
    gemm.shape = STREAMING_MMA_SHAPES - 1;
    gemm.serial = true;
  }
}

// Up to MAX_STREAMING_ROWS the split follows the matrix and the GPU alone, so a row's bits do not depend on
// the batch.
GemmLaunch select_streaming(const Gpu &gpu, const GemmProblem &problem) {
  GemmLaunch gemm = {
      gpu.hopper && !problem.gathers ? GemmAlgorithm::STREAMING_HOPPER : GemmAlgorithm::STREAMING_MMA, 0};
  while (STREAMING_SHAPES[gemm.shape].rows < rows_per_tile(problem.m, MAX_STREAMING_ROWS)) gemm.shape++;
  const int tiles = streaming_tiles(problem, MAX_STREAMING_ROWS);
  gemm.splits = most_splits(problem);
  const bool heavy = gpu.hopper && is_heavy(problem);
  while (gemm.splits > 1 &&
         gemm.splits * tiles > (heavy ? blocks_at_once(gpu, gemm.splits) : gpu.multiprocessors))
    gemm.splits--;
  // Splits of under 256 cost more to combine than they save, once half of the GPU has a block.
  while (gpu.hopper && gemm.splits > 1 && problem.k < 256 * gemm.splits &&
         2 * gemm.splits * tiles > gpu.multiprocessors)
    gemm.splits--;
  gemm.alone = runs_alone(gpu, problem, tiles, gemm.splits);
  if (heavy && problem.among_int4) pair_int4_blocks(gemm, gpu, problem, tiles);
  return gemm;
}
