// The GEMM for more than 64 rows on sm_90a: a tile GEMM, or the streaming one with any tile and split of k.
// Costs are microseconds, fitted to the kernels' times within steps of six models on an H100, from 68 to
// 2,048 rows and in prefill. On those, the choice is 4% slower than the best on average.
#include <algorithm>

#include "kernels/cuda/select/candidates.cuh"

constexpr double UNIT_AREA = 128 * 128;
constexpr int MIN_TILE_ROWS = 48;  // of the streaming GEMM, at these sizes

// What beat the cheapest launch in sweeps of whole steps of 256 sequences on an H100, by 1 to 4 us.
constexpr int MIN_WINNER_ROWS = 225, MAX_WINNER_ROWS = 256;
struct BatchWinner {
  int n, k;
  bool quantized;
  GemmAlgorithm kernel;
  int shape, splits;
};
// clang-format off
constexpr BatchWinner BATCH_WINNERS[] = {
    {6144, 1024, false, GemmAlgorithm::HOPPER, 3, 0},
    {1024, 2048, false, GemmAlgorithm::STREAMING_HOPPER, 4, 3},
    {1024, 3072, false, GemmAlgorithm::STREAMING_HOPPER, 4, 3},
    {151936, 1024, false, GemmAlgorithm::HOPPER, 6, 0},
    {16384, 2048, false, GemmAlgorithm::HOPPER, 3, 0},
    {6144, 2560, false, GemmAlgorithm::HOPPER, 5, 0},
    {2560, 4096, false, GemmAlgorithm::HOPPER, 1, 0},
    {151936, 2560, false, GemmAlgorithm::HOPPER, 3, 0},
};
// clang-format on

// The share of the GPU that `blocks` leave idle. The others then get their operands sooner.
static double idle_share(const Gpu &gpu, int blocks) {
  return std::max(1 - 1.0 * blocks / gpu.multiprocessors, 0.0);
}

// The 16-bit copy that a tile GEMM needs. The previous GEMM hides much of one from INT8, but only in a model
// so narrow that it takes tiles too. Otherwise the copy is a kernel of its own.
static double dequantizing_cost(const GemmProblem &problem) {
  if (!weight_is_quantized(problem.format)) return 0;
  const double millions = 1e-6 * problem.n * problem.k;
  const bool hidden =
      problem.format.type == DTYPE_I8 && millions <= 3 && min_int(problem.n, problem.k) < 1024;
  return hidden ? 0.5 * millions : std::max(1.2 * millions, 3.0);
}

static double tile_cost(const Gpu &gpu, const GemmLaunch &gemm, const GemmProblem &problem) {
  const HopperShape &shape = HOPPER_SHAPES[gemm.shape];
  const int rows = shape.rows(), columns = shape.columns;
  const int tiles = round_up(blocks_of(problem.m, rows), shape.cluster) * blocks_of(problem.n, columns);
  const int waves = blocks_of(tiles, gpu.multiprocessors);
  const double area = rows * columns / UNIT_AREA;
  // In a single wave, one of two warpgroups that ping-pong has no tile.
  const double multiplying = 0.29 * area * (waves == 1 && shape.ping_pong ? 1.3 : 1);
  const double step =
      std::max(multiplying + 0.13 * (rows + columns / shape.cluster) / 256, 0.21 * (rows + columns) / 128) *
      (1 - 0.12 * idle_share(gpu, tiles));
  const double main_loops = std::max(waves * (problem.k / TILE_K) * step, 0.87e-6 * problem.n * problem.k);
  // The widest tile has no registers to fetch the residual early.
  const bool late_residual = problem.epilogue == EPILOGUE_ADD && columns == 256;
  const double epilogues = area * (shape.ping_pong ? 1.7 : (late_residual ? 2.5 : 1.2) * waves);
  const bool heads_kernel = problem.normed_head_size > 0 && !norms_heads(gemm, problem);
  return (shape.cluster > 1 ? 3.5 : 1.3) + main_loops + epilogues +
         (heads_kernel ? 3e-6 * problem.m * problem.n : 0) + dequantizing_cost(problem);
}

static double streaming_cost(const Gpu &gpu, const GemmLaunch &gemm, const GemmProblem &problem) {
  const int rows = STREAMING_SHAPES[gemm.shape].rows, blocks = streaming_tiles(problem, rows) * gemm.splits;
  const int waves = blocks_of(blocks, blocks_at_once(gpu, gemm.splits));
  const double area = rows * STREAMING_COLUMNS / UNIT_AREA;
  const double step = (weight_is_quantized(problem.format) ? 0.184 : 0.23) + 0.23 * area;
  const double main_loops =
      waves * blocks_of(problem.k / TILE_K, gemm.splits) * step * (1 - 0.54 * idle_share(gpu, blocks));
  const double combining = 4.4 * area * (gemm.splits - 1) / gemm.splits;
  // Large clusters on most of the GPU start late, as each waits for room.
  const bool waits = gemm.splits > 2 && idle_share(gpu, blocks) < 0.36;
  return (waits ? 3 : 2.5) + main_loops + waves * (combining + 4 * area / gemm.splits);
}

static bool is_one_wave(const Gpu &gpu, const GemmProblem &problem, int shape, int splits) {
  return streaming_tiles(problem, STREAMING_SHAPES[shape].rows) * splits <= blocks_at_once(gpu, splits);
}

static GemmLaunch streaming_launch(const Gpu &gpu, const GemmProblem &problem, int shape, int splits) {
  GemmLaunch gemm = {GemmAlgorithm::STREAMING_HOPPER, shape};
  gemm.splits = splits;
  gemm.alone = is_one_wave(gpu, problem, shape, splits) ||
               !STREAMING_SHAPES[shape].pairs(weight_is_quantized(problem.format));
  return gemm;
}

// The largest tile comes first, since smaller ones may be too many for a grid.
GemmLaunch select_hopper_streaming(const Gpu &gpu, const GemmProblem &problem, int splits) {
  int shape = COUNT_OF(STREAMING_SHAPES) - 1;
  GemmLaunch best = streaming_launch(gpu, problem, shape, splits);
  while (STREAMING_SHAPES[--shape].rows >= MIN_TILE_ROWS &&
         streaming_tiles(problem, STREAMING_SHAPES[shape].rows) <= UINT16_MAX) {
    const GemmLaunch gemm = streaming_launch(gpu, problem, shape, splits);
    if (streaming_cost(gpu, gemm, problem) < streaming_cost(gpu, best, problem)) best = gemm;
  }
  // Over many waves, the clusters' exchanges cost more than larger tiles gain.
  GemmLaunch serial = streaming_launch(gpu, problem, SERIAL_HOPPER_SHAPE, 1);
  if (splits == 1 || streaming_tiles(problem, STREAMING_SHAPES[serial.shape].rows) > UINT16_MAX ||
      streaming_cost(gpu, serial, problem) >= streaming_cost(gpu, best, problem))
    return best;
  serial.splits = splits;
  serial.alone = serial.serial = true;
  return serial;
}

static bool is_winner(const GemmLaunch &gemm, const GemmProblem &problem) {
  if (problem.m < MIN_WINNER_ROWS || problem.m > MAX_WINNER_ROWS) return false;
  for (const BatchWinner &row : BATCH_WINNERS) {
    if (row.n == problem.n && row.k == problem.k && row.quantized == weight_is_quantized(problem.format))
      return row.kernel == gemm.kernel && row.shape == gemm.shape && row.splits == gemm.splits;
  }
  return false;
}

GemmLaunch select_hopper_tiles(const Gpu &gpu, const GemmProblem &problem, bool may_stream) {
  GemmLaunch best = {};
  double least = INFINITY;
  const auto offer = [&](const GemmLaunch &gemm, double cost) {
    if (is_winner(gemm, problem)) cost = 0;
    if (cost < least) best = gemm, least = cost;
  };
  for (int shape = 0; shape < int{COUNT_OF(HOPPER_SHAPES)}; shape++) {
    const GemmLaunch gemm = {GemmAlgorithm::HOPPER, shape};
    // On a wide GEMM the narrowest tile measures slower than its cost says.
    if (HOPPER_SHAPES[shape].columns < 96 && problem.n > problem.k) continue;
    if (HOPPER_SHAPES[shape].has(problem.epilogue)) offer(gemm, tile_cost(gpu, gemm, problem));
  }
  for (int shape = 0; may_stream && shape < int{COUNT_OF(STREAMING_SHAPES)}; shape++) {
    for (int splits = 1; STREAMING_SHAPES[shape].rows >= MIN_TILE_ROWS && splits <= most_splits(problem);
         splits++) {
      const GemmLaunch gemm = streaming_launch(gpu, problem, shape, splits);
      if (splits == 1 || is_one_wave(gpu, problem, shape, splits))
        offer(gemm, streaming_cost(gpu, gemm, problem));
    }
  }
  return best;
}
