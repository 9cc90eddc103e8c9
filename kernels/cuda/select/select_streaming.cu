// The launch shape of the streaming GEMM: its tile and its split of k.
#include <algorithm>

#include "kernels/cuda/select/candidates.cuh"

// A cluster lies within a group of about 16 multiprocessors, so large ones leave some unused.
static int blocks_at_once(const Gpu &gpu, int splits) {
  return gpu.multiprocessors - (splits > 2 ? (splits - 1) * gpu.multiprocessors / 32 : 0);
}

// Two blocks fit a multiprocessor, so the next kernel's can fill their rings early. But then two of one
// kernel also land together, and leave other multiprocessors idle. On a large matrix that costs more, so its
// blocks take all of one.
static bool runs_alone(const Gpu &gpu, const GemmProblem &problem) {
  return gpu.hopper && 1.0 * problem.n * problem.k > 1e7 &&
         blocks_of(problem.n, STREAMING_COLUMNS) <= gpu.multiprocessors;
}

static int most_splits(const GemmProblem &problem) { return std::clamp(problem.k / 128, 1, MAX_GEMM_SPLITS); }

// By the matrix and the GPU alone, so that a row's bits do not depend on the batch.
static int splits_for(const Gpu &gpu, const GemmProblem &problem) {
  const int tiles = blocks_of(problem.n, STREAMING_COLUMNS);
  int splits = most_splits(problem);
  while (splits > 1 &&
         splits * tiles > (runs_alone(gpu, problem) ? blocks_at_once(gpu, splits) : gpu.multiprocessors))
    splits--;
  return splits;
}

static int block_count(const GemmLaunch &gemm, const GemmProblem &problem) {
  return blocks_of(problem.m, gemm.tile_rows) * blocks_of(problem.n, STREAMING_COLUMNS) * gemm.splits;
}

// Whether two blocks' registers fit a multiprocessor.
static bool can_pair(int tile_rows, const GemmProblem &problem) {
  return tile_rows <= (weight_is_quantized(problem.format) ? 64 : 128);
}

double streaming_cost(const Gpu &gpu, const GemmLaunch &gemm, const GemmProblem &problem) {
  const int rows = gemm.tile_rows, blocks = block_count(gemm, problem),
            at_once = blocks_at_once(gpu, gemm.splits);
  const bool quantized = weight_is_quantized(problem.format),
             paired = can_pair(rows, problem) && blocks > at_once;
  const double loading = ((quantized ? 64 : 128) + rows) * 128.0 / 52,
               multiplying = 4.0 * rows + (quantized ? 150 : 0);
  const double main_loop = blocks_of(problem.k / 64, gemm.splits) * std::max(loading, multiplying);
  const double combining = 40.0 * rows * (gemm.splits - 1) / gemm.splits,
               epilogue = 40.0 * rows / gemm.splits;
  const int waves = max_int(blocks_of(blocks, at_once), paired ? 2 : 1);
  return waves * main_loop + (paired ? blocks_of(waves, 2) : waves) * (combining + epilogue + 2000) - 2000;
}

GemmLaunch select_streaming(const Gpu &gpu, const GemmProblem &problem) {
  GemmLaunch best = {
      gpu.hopper && !problem.gathers ? GemmAlgorithm::STREAMING_HOPPER : GemmAlgorithm::STREAMING_MMA, 0};
  best.splits = splits_for(gpu, problem);
  for (best.tile_rows = 8; best.tile_rows < min_int(problem.m, MAX_STREAMING_ROWS);) best.tile_rows *= 2;
  if (problem.m <= MAX_STREAMING_ROWS) {
    best.alone = runs_alone(gpu, problem);
    return best;
  }
  // With more rows it is a tile GEMM, whose split-K only has to fill the GPU.
  for (GemmLaunch other = best; other.tile_rows <= 256; other.tile_rows *= 2) {
    for (other.splits = 1; other.splits <= most_splits(problem); other.splits++) {
      if (streaming_cost(gpu, other, problem) < streaming_cost(gpu, best, problem)) best = other;
    }
  }
  best.alone =
      !can_pair(best.tile_rows, problem) || block_count(best, problem) <= blocks_at_once(gpu, best.splits);
  return best;
}
