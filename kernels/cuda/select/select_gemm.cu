// The kernel and launch shape for a GEMM. Nothing is timed at run time: winners.cuh holds what won sweeps of
// whole steps on an H100, and rough costs fitted to those sweeps decide the rest.
#include <algorithm>

#include "kernels/cuda/select/winners.cuh"

constexpr int MAX_SKINNY_ROWS = 64, MAX_GEMV_ROWS = 8;
// Up to these rows, a small matrix may be faster without tiles. They need a 16-bit copy of INT8.
constexpr int MAX_UNTILED_ROWS = 96, MAX_UNTILED_INT8_ROWS = 192;
// On sm_90a, the most weights with which the skinny GEMM wins above MAX_SKINNY_ROWS, and with half-empty
// tiles.
constexpr double MAX_STRETCHED_WEIGHTS = 1.1e6, MAX_PADDED_WEIGHTS = 1.5e6;
constexpr double UNFIT = 1e30;

// The index of the cheapest shape, or -1 if none fits.
template <typename Shape, size_t COUNT, typename Cost>
static int cheapest(const Shape (&shapes)[COUNT], Cost cost) {
  const Shape *best = std::min_element(shapes, shapes + COUNT,
                                       [&](const Shape &a, const Shape &b) { return cost(a) < cost(b); });
  return cost(*best) < UNFIT ? static_cast<int>(best - shapes) : -1;
}

const char *why_skinny_unsupported(const Gpu &gpu, const SkinnyShape &shape, const GemmProblem &problem) {
  const int depth_chunks = problem.k / 64;
  if (shape.chunks > depth_chunks || shape.warps * shape.chunks < depth_chunks)
    return "its warps' chunks of 64 must cover the depth, and one warp's must not exceed it";
  // A row's sums are reduced by shuffles.
  if (problem.epilogue == EPILOGUE_ADD &&
      ((shape.columns & (shape.columns - 1)) != 0 || shape.columns > 32 * shape.run()))
    return "to add to the residual, its columns must be a power of two, and at most 32 for 4 rows";
  if (!problem.aligned && shape.run() > 1) return "this product's rows are not aligned, which needs rows=4";
  if (blocks_of(problem.n, shape.columns) > UINT16_MAX) return "it would take over 65,535 blocks";
  if (shape.shared_bytes(weight_row_bytes(problem.format, problem.k)) > gpu.shared_bytes)
    return "its weights do not fit in shared memory";
  return nullptr;
}

static bool find_winner(GemmLaunch &out, const Gpu &gpu, const GemmProblem &problem) {
  for (const Winner &row : WINNERS) {
    if (row.form.n != problem.n || row.form.k != problem.k || problem.m < row.min_m || problem.m > row.max_m)
      continue;
    if (row.types == ANY_TYPES) {
      const int index = cheapest(SKINNY_SHAPES, [&](const SkinnyShape &shape) {
        return memcmp(&shape, &row.shape, sizeof shape) == 0 && !why_skinny_unsupported(gpu, shape, problem)
                   ? 0
                   : UNFIT;
      });
      out = {GemmAlgorithm::SKINNY, index};
      return index >= 0;
    }
    if (problem.fused && row.types == winner_types(problem.type, problem.format) && row.form == problem) {
      out = {GemmAlgorithm::SKINNY, 0, 0, winner_kernel(&row - WINNERS), row.shape};
      return true;
    }
  }
  return false;
}

static int skinny_waves(const Gpu &gpu, const SkinnyShape &shape, const GemmProblem &problem) {
  return blocks_of(blocks_of(problem.m, shape.rows) * blocks_of(problem.n, shape.columns),
                   gpu.multiprocessors);
}

// Roughly a multiprocessor's work. Inputs weigh more than weights, which load before the wait.
static double skinny_cost(const Gpu &gpu, const SkinnyShape &shape, const GemmProblem &problem) {
  if (why_skinny_unsupported(gpu, shape, problem) || (problem.m <= 4 && shape.rows > 4)) return UNFIT;
  const int waves = skinny_waves(gpu, shape, problem);
  // A long stream of blocks keeps memory busy only if several share a multiprocessor.
  const bool alone = 2 * shape.shared_bytes(weight_row_bytes(problem.format, problem.k)) > gpu.shared_bytes;
  // Groups of four rows each fetch the weights again, which a stream of blocks cannot hide.
  const bool refetches = waves > 1 && shape.rows == 4 && problem.m > 4;
  return waves * (shape.warps * shape.chunks * (2.0 * shape.rows + shape.columns) + 300) *
         (waves > 1 && alone ? 1.5 : 1) * (refetches ? 2 : 1);
}

static bool takes_tensor_cores(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem) {
  return wanted != GEMM_CUBLAS && wanted != GEMM_TILED && gpu.capability >= 80 && problem.type != DTYPE_F32 &&
         problem.k % 64 == 0;
}

static bool skinny_reads(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem) {
  return takes_tensor_cores(gpu, wanted, problem) && problem.format.type != DTYPE_I4;
}

bool takes_skinny(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem) {
  return skinny_reads(gpu, wanted, problem) && problem.m <= MAX_SKINNY_ROWS;
}

static bool is_large(const GemmProblem &problem) {
  return problem.weights() > (problem.m <= 32 ? 4.3e6 : SMALL_MATRIX);
}

// A small matrix keeps the skinny GEMM for more rows, while each block has a multiprocessor. On sm_90a the
// others catch up sooner. Returns the shape's index, or -1.
static int stretched_skinny(const Gpu &gpu, const GemmProblem &problem) {
  const int most_rows = weight_is_quantized(problem.format) ? MAX_UNTILED_INT8_ROWS : MAX_UNTILED_ROWS;
  if (problem.m > most_rows || problem.weights() > (gpu.hopper ? MAX_STRETCHED_WEIGHTS : SMALL_MATRIX))
    return -1;
  return cheapest(SKINNY_SHAPES, [&](const SkinnyShape &shape) {
    return skinny_waves(gpu, shape, problem) == 1 ? skinny_cost(gpu, shape, problem) : UNFIT;
  });
}

static bool takes_streaming(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem) {
  const int most_rows = problem.gathers ? MAX_STREAMING_ROWS : gpu.hopper && is_large(problem) ? 2048 : 256;
  return takes_tensor_cores(gpu, wanted, problem) && problem.fused && problem.aligned &&
         problem.m <= most_rows && streaming_tiles(problem, MAX_STREAMING_ROWS) <= UINT16_MAX;
}

// The skinny GEMM has the least latency, so it keeps the matrices that are too small for bandwidth to matter.
static bool streaming_beats_skinny(const Gpu &gpu, const SkinnyShape &shape, const GemmProblem &problem) {
  // Here a wide matrix's skinny blocks would fill the GPU with half-empty tiles.
  const bool pads = gpu.hopper && problem.m > 32 && problem.m <= 48 && problem.n > problem.k;
  if (problem.m > 16) return is_large(problem) || (pads && problem.weights() > MAX_PADDED_WEIGHTS);
  if (skinny_waves(gpu, shape, problem) == 1) return false;
  const size_t row_bytes = weight_row_bytes(problem.format, problem.k);
  const double megabytes = 1e-6 * problem.n * row_bytes;
  return problem.m <= 4 ? (problem.k >= 2048 && megabytes > 10) || megabytes > 200
                        : row_bytes >= 1024 && megabytes > 10;
}

// Tiles read a large matrix once for all rows, but not as INT8.
static bool tiles_beat_skinny(const Gpu &gpu, const SkinnyShape &shape, const GemmProblem &problem) {
  if (weight_is_quantized(problem.format)) return false;
  if (skinny_waves(gpu, shape, problem) > (shape.chunks > 4 ? 1 : 2))
    return problem.m > (shape.rows == 4 ? 8 : 16);
  return gpu.hopper && problem.m > 48 && problem.n >= 4 * problem.k;
}

GemmLaunch select_gemm(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem) {
  if (wanted == GEMM_CUBLAS) return {GemmAlgorithm::CUBLAS, 0};
  const bool tiles = takes_tensor_cores(gpu, wanted, problem) && problem.aligned;
  const bool streams = takes_streaming(gpu, wanted, problem);
  const bool few_int4_rows = problem.format.type == DTYPE_I4 && problem.m <= MAX_STREAMING_ROWS;
  if (streams && (gpu.always_streams || few_int4_rows)) return select_streaming(gpu, problem);
  const bool skinny = skinny_reads(gpu, wanted, problem);
  if (GemmLaunch winner; skinny && gpu.hopper && find_winner(winner, gpu, problem)) return winner;
  if (skinny && problem.m <= MAX_SKINNY_ROWS) {
    const int index =
        cheapest(SKINNY_SHAPES, [&](const SkinnyShape &shape) { return skinny_cost(gpu, shape, problem); });
    if (streams && (index < 0 || streaming_beats_skinny(gpu, SKINNY_SHAPES[index], problem)))
      return select_streaming(gpu, problem);
    if (index >= 0 && !(tiles && tiles_beat_skinny(gpu, SKINNY_SHAPES[index], problem)))
      return {GemmAlgorithm::SKINNY, index};
  } else if (const int index = skinny ? stretched_skinny(gpu, problem) : -1; index >= 0) {
    return {GemmAlgorithm::SKINNY, index};
  }
  if (problem.m <= (tiles ? 2 : MAX_GEMV_ROWS)) return {GemmAlgorithm::GEMV, 0};
  if (!tiles) return {GemmAlgorithm::TILED, 0};
  // Each tile GEMM of such a model hides the next one's copy, so none of them should stream.
  const bool chained = problem.among_small_int8 && problem.m > MAX_UNTILED_INT8_ROWS;
  if (gpu.hopper)
    return select_hopper_tiles(gpu, problem, streams && !chained && problem.m > MAX_STREAMING_ROWS);
  if (streams && is_large(problem)) return select_streaming(gpu, problem);
  const bool large_tiles_fill =
      problem.m > 64 && blocks_of(problem.m, 128) * blocks_of(problem.n, 128) >= gpu.multiprocessors;
  return {GemmAlgorithm::MMA, large_tiles_fill};
}

// The streaming GEMM keeps the split of a single row. What it cannot run goes to the one kernel that has no
// split at all.
GemmLaunch select_deterministic_gemm(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem) {
  GemmProblem few = problem;
  few.m = min_int(problem.m, MAX_STREAMING_ROWS);
  few.gathers &= few.m == problem.m;  // on sm_90a, the tiles that gather could be too many for a grid
  if (!takes_streaming(gpu, wanted, few)) return {GemmAlgorithm::TILED, 0};
  GemmLaunch gemm = select_streaming(gpu, few);
  if (few.m == problem.m) return gemm;
  if (gemm.kernel == GemmAlgorithm::STREAMING_HOPPER)
    return select_hopper_streaming(gpu, problem, gemm.splits);
  gemm.serial = gemm.splits > 1;
  return gemm;
}

int gemm_candidates(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem, GemmLaunch *out) {
  static_assert(COUNT_OF(SKINNY_SHAPES) + COUNT_OF(MMA_SHAPES) + COUNT_OF(HOPPER_SHAPES) + 7 <=
                MAX_CANDIDATES);
  if (wanted == GEMM_CUBLAS) return 0;
  int count = 0;
  for (int i = 0; takes_skinny(gpu, wanted, problem) && i < int{COUNT_OF(SKINNY_SHAPES)}; i++) {
    if (!why_skinny_unsupported(gpu, SKINNY_SHAPES[i], problem)) out[count++] = {GemmAlgorithm::SKINNY, i};
  }
  if (takes_streaming(gpu, wanted, problem)) {
    const GemmLaunch usual = select_gemm(gpu, wanted, problem);
    out[count++] = usual.streams() ? usual : select_streaming(gpu, problem);
  }
  for (int threads = 32; problem.m <= MAX_GEMV_ROWS && threads <= MAX_GEMV_THREADS; threads *= 2)
    out[count++] = {GemmAlgorithm::GEMV, 0, threads};
  if (!takes_tensor_cores(gpu, wanted, problem) || !problem.aligned) {
    out[count++] = {GemmAlgorithm::TILED, 0};
  } else if (problem.m > 2) {
    for (int i = 0; i < int{COUNT_OF(MMA_SHAPES)}; i++) out[count++] = {GemmAlgorithm::MMA, i};
    for (int i = 0; gpu.hopper && i < int{COUNT_OF(HOPPER_SHAPES)}; i++) {
      if (HOPPER_SHAPES[i].has(problem.epilogue)) out[count++] = {GemmAlgorithm::HOPPER, i};
    }
  }
  return count;
}

bool norms_heads(const GemmLaunch &gemm, const GemmProblem &problem) {
  const int size = problem.normed_head_size;
  if (gemm.streams()) return size > 0 && STREAMING_COLUMNS % size == 0;
  return gemm.kernel == GemmAlgorithm::HOPPER && HOPPER_SHAPES[gemm.shape].has(EPILOGUE_HEAD_NORM) &&
         size == TILE_HEAD_SIZE;
}

int gemm_parts(const GemmLaunch &gemm, int n) {
  switch (gemm.kernel) {
    case GemmAlgorithm::SKINNY: return blocks_of(n, gemm.skinny_shape().columns);
    case GemmAlgorithm::MMA: return blocks_of(n, MMA_WARP_COLUMNS);
    case GemmAlgorithm::HOPPER: return blocks_of(n, HOPPER_SHAPES[gemm.shape].columns);
    default: return gemm.streams() ? blocks_of(n, STREAMING_COLUMNS) : 0;
  }
}

const char *gemm_kernel_name(GemmAlgorithm kernel) {
  static const char *const names[] = {"gemv",  "tiled",  "skinny mma",    "mma",
                                      "wgmma", "cublas", "streaming mma", "streaming wgmma"};
  return names[static_cast<int>(kernel)];
}
