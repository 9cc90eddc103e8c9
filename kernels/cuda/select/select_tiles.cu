// The GEMM for more than 64 rows on sm_90a: a tile GEMM, or the streaming one with any tile and split of k.
// Costs are microseconds, fitted to the kernels' times within steps of eight models on an H100, from 65 to
// 16,384 rows. On those, the choice is 2% slower than the best that was timed, on average.
#include <algorithm>

#include "kernels/cuda/select/candidates.cuh"

constexpr double UNIT_AREA = 128 * 128;
constexpr int MIN_TILE_ROWS = 48;  // of the streaming GEMM, at these sizes
// With fewer rows, a second block on some multiprocessors costs less than a launch for the leftover tiles.
constexpr int MIN_LEFTOVER_ROWS = 81;

// The share of the GPU that `blocks` leave idle. The others then get their operands sooner.
static double idle_share(const Gpu &gpu, int blocks) {
  return std::max(1 - 1.0 * blocks / gpu.multiprocessors, 0.0);
}

// The 16-bit copy that a tile GEMM needs. Beside streaming GEMMs, which make none, that is a kernel of its
// own.
static double dequantizing_cost(const GemmProblem &problem) {
  return weight_is_quantized(problem.format) ? std::max(1.2e-6 * problem.weights(), 3.0) : 0;
}

// Of a tile's epilogue, against one that only stores.
static double epilogue_weight(const GemmProblem &problem, int columns) {
  // The widest tile has no registers to fetch the residual early.
  if (problem.epilogue == EPILOGUE_ADD) return columns == 256 ? 2.2 : 1.4;
  if (problem.epilogue == EPILOGUE_GATE) return 0.8;
  return problem.normed_head_size > 0 ? 1.9 : problem.epilogue == EPILOGUE_ACTIVATE ? 1.8 : 1;
}

// In the prompts of a narrow model, clusters gain less than the loads that they save would say.
static double cluster_weight(const GemmProblem &problem) {
  return problem.epilogue == EPILOGUE_ADD && problem.m > 512 && problem.n <= 768 ? 1.2 : 1;
}

static double tile_cost(const Gpu &gpu, const GemmLaunch &gemm, const GemmProblem &problem) {
  const HopperShape &shape = HOPPER_SHAPES[gemm.shape];
  const int rows = shape.rows(), columns = shape.columns, cluster = shape.stacked * shape.splits;
  const int blocks = blocks_of(problem.m, rows * shape.stacked) * blocks_of(problem.n, columns) * cluster;
  const int waves = blocks_of(blocks, blocks_at_once(gpu, cluster));
  const double area = rows * columns / UNIT_AREA;
  // In a single wave, one of two warpgroups that ping-pong has no tile.
  const double multiplying = 0.272 * area * (waves == 1 && shape.ping_pong ? 1.3 : 1);
  const double step =
      std::max(multiplying + 0.197 * (rows + columns / shape.stacked) / 256, 0.211 * (rows + columns) / 128) *
      (1 - 0.45 * idle_share(gpu, blocks));
  const double main_loops =
      std::max(waves * blocks_of(problem.k / TILE_K, shape.splits) * step, 0.77e-6 * problem.weights());
  const double epilogue = area * epilogue_weight(problem, columns);
  // Ping-pong hides every epilogue but the last, unless the loops are too short.
  const double tiles = shape.ping_pong ? std::max(main_loops, waves * epilogue) + 2.1 * epilogue
                                       : main_loops + 1.6 * waves * epilogue;
  const double combining = 0.55 * area * (shape.splits - 1);
  const bool heads_kernel = problem.normed_head_size > 0 && !norms_heads(gemm, problem);
  const double launch = cluster > 1 ? cluster_weight(problem) * (1 + tiles + combining) : 1.6 + tiles;
  return launch + (heads_kernel ? 1.5e-6 * problem.m * problem.n : 0) + dequantizing_cost(problem);
}

static double streaming_cost(const Gpu &gpu, const GemmLaunch &gemm, const GemmProblem &problem) {
  const StreamingShape &shape = STREAMING_SHAPES[gemm.shape];
  const bool quantized = weight_is_quantized(problem.format);
  const int blocks = streaming_tiles(problem, shape.rows) * gemm.splits;
  const int waves = blocks_of(blocks, blocks_at_once(gpu, gemm.splits));
  const double area = shape.rows * STREAMING_COLUMNS / UNIT_AREA;
  // Blocks in pairs hide each other's dequantizing, and the filling of each other's rings.
  const bool paired = waves > 1 && shape.pairs(quantized);
  const double step = quantized ? (0.204 + 0.205 * area) * (paired ? 0.84 : 1) : 0.271 + 0.213 * area;
  const double main_loops = std::max(
      waves * blocks_of(problem.k / TILE_K, gemm.splits) * step * (1 - 0.386 * idle_share(gpu, blocks)),
      (quantized ? 0.3e-6 : 0.6e-6) * problem.weights());
  const double refills = paired ? 0 : 2.7 * (waves - 1);
  const double combining = 5 * area * (gemm.splits - 1) / gemm.splits;
  // The largest clusters start late on a busy GPU, as each waits for room.
  const bool waits = gemm.splits > 6 && idle_share(gpu, blocks) < 0.36;
  return (waits ? 4.1 : 3.1) + main_loops + refills + waves * (combining + 4.1 * area / gemm.splits);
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

namespace {

struct Cheapest {
  GemmLaunch launch = {};
  double cost = INFINITY;

  void offer(const GemmLaunch &gemm, double its_cost) {
    if (its_cost < cost) launch = gemm, cost = its_cost;
  }
};

}  // namespace

static void offer_streaming(Cheapest &best, const Gpu &gpu, const GemmProblem &problem) {
  for (int shape = 0; shape < int{COUNT_OF(STREAMING_SHAPES)}; shape++) {
    for (int splits = 1; STREAMING_SHAPES[shape].rows >= MIN_TILE_ROWS && splits <= most_splits(problem);
         splits++) {
      const GemmLaunch gemm = streaming_launch(gpu, problem, shape, splits);
      if (splits == 1 || is_one_wave(gpu, problem, shape, splits))
        best.offer(gemm, streaming_cost(gpu, gemm, problem));
    }
  }
}

static Cheapest cheapest_rest(const Gpu &gpu, GemmProblem problem, int first_column) {
  Cheapest best;
  problem.n -= first_column;
  offer_streaming(best, gpu, problem);
  return best;
}

GemmLaunch select_rest(const Gpu &gpu, const GemmProblem &problem, const GemmLaunch &first) {
  return cheapest_rest(gpu, problem, first.columns).launch;
}

// A second wave of a few tiles takes as long as a full one. A launch of their own spreads them over the GPU.
static void offer_wave_and_rest(Cheapest &best, const Gpu &gpu, const GemmProblem &problem) {
  for (int shape = 0; shape < int{COUNT_OF(STREAMING_SHAPES)}; shape++) {
    GemmProblem wave = problem;
    wave.n = gpu.multiprocessors / blocks_of(problem.m, STREAMING_SHAPES[shape].rows) * STREAMING_COLUMNS;
    if (STREAMING_SHAPES[shape].rows < MIN_TILE_ROWS || wave.n >= problem.n || 2 * wave.n < problem.n)
      continue;
    GemmLaunch gemm = streaming_launch(gpu, wave, shape, 1);
    gemm.columns = wave.n;
    best.offer(gemm, streaming_cost(gpu, gemm, wave) + cheapest_rest(gpu, problem, wave.n).cost);
    if (STREAMING_SHAPES[shape].rows >= problem.m) break;
  }
}

GemmLaunch select_hopper_tiles(const Gpu &gpu, const GemmProblem &problem, bool may_stream) {
  Cheapest best;
  for (int shape = 0; shape < int{COUNT_OF(HOPPER_SHAPES)}; shape++) {
    const GemmLaunch gemm = {GemmAlgorithm::HOPPER, shape};
    // On a wide GEMM the narrowest tile measures slower than its cost says.
    if (HOPPER_SHAPES[shape].columns < 96 && problem.n > problem.k) continue;
    if (HOPPER_SHAPES[shape].has(problem.epilogue)) best.offer(gemm, tile_cost(gpu, gemm, problem));
  }
  if (may_stream) offer_streaming(best, gpu, problem);
  const bool hidden_layer = problem.epilogue == EPILOGUE_ACTIVATE || problem.epilogue == EPILOGUE_GATE;
  if (may_stream && hidden_layer && problem.m >= MIN_LEFTOVER_ROWS) offer_wave_and_rest(best, gpu, problem);
  return best.launch;
}
