// Maps a stage's shape and the GPU to a kernel and its launch shape. Nothing is timed at run time: a table
// holds what won sweeps of whole steps on an H100, and rough costs fitted to those sweeps decide the rest.
#include "kernels/cuda/select/candidates.cuh"

#include <algorithm>

constexpr int MAX_SKINNY_ROWS = 64, MAX_GEMV_ROWS = 8;
constexpr double UNFIT = 1e30;

// The first row that matches wins. Fewer and larger blocks often do, as they leave multiprocessors free to
// load the weights of later kernels.
struct Winner {
  int columns, depth, max_rows;
  SkinnyShape shape;
};

// clang-format off
constexpr Winner WINNERS[] = {
    {2304, 768, 4, {4, 24, 6, 2}},  {2304, 768, 11, {16, 64, 6, 2}},  {2304, 768, 16, {16, 24, 6, 2}},
    {2304, 768, 32, {16, 64, 6, 2}},  {2304, 768, 64, {32, 48, 6, 2}},
    {768, 768, 4, {4, 16, 12, 1}},  {768, 768, 64, {16, 32, 12, 1}},
    {3072, 768, 4, {4, 24, 6, 2}},  {3072, 768, 16, {16, 24, 6, 2}},  {3072, 768, 48, {32, 48, 6, 2}},
    {768, 3072, 4, {4, 8, 16, 3}},  {768, 3072, 20, {16, 16, 12, 4}}, {768, 3072, 64, {16, 32, 12, 4}},
    {4800, 1600, 4, {4, 56, 7, 4}},
};
// clang-format on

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
  if (problem.adds && ((shape.columns & (shape.columns - 1)) != 0 || shape.columns > 32 * shape.run()))
    return "to add to the residual, its columns must be a power of two, and at most 32 for 4 rows";
  if (!problem.aligned && shape.run() > 1) return "this product's rows are not aligned, which needs rows=4";
  if (blocks_of(problem.n, shape.columns) > UINT16_MAX) return "it would take over 65,535 blocks";
  if (shape.shared_bytes(problem.k * dtype_bytes(problem.weight_type)) > gpu.shared_bytes)
    return "its weights do not fit in shared memory";
  return nullptr;
}

static int measured_skinny(const Gpu &gpu, const GemmProblem &problem) {
  for (const Winner &row : WINNERS) {
    if (!gpu.hopper || row.columns != problem.n || row.depth != problem.k || row.max_rows < problem.m)
      continue;
    return cheapest(SKINNY_SHAPES, [&](const SkinnyShape &shape) {
      return memcmp(&shape, &row.shape, sizeof shape) == 0 && !why_skinny_unsupported(gpu, shape, problem)
                 ? 0
                 : UNFIT;
    });
  }
  return -1;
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
  const bool alone = 2 * shape.shared_bytes(problem.k * dtype_bytes(problem.weight_type)) > gpu.shared_bytes;
  // Groups of four rows each fetch the weights again, which a stream of blocks cannot hide.
  const bool refetches = waves > 1 && shape.rows == 4 && problem.m > 4;
  return waves * (shape.warps * shape.chunks * (2.0 * shape.rows + shape.columns) + 300) *
         (waves > 1 && alone ? 1.5 : 1) * (refetches ? 2 : 1);
}

// Roughly the cycles until the last wave of tiles ends.
static double hopper_cost(const Gpu &gpu, const HopperShape &shape, const GemmProblem &problem) {
  if (problem.adds && !shape.can_add()) return UNFIT;
  // The narrowest tile measures slower on wide GEMMs than this count says.
  if (shape.columns < 96 && problem.n > problem.k) return UNFIT;
  const int tiles =
      round_up(blocks_of(problem.m, shape.rows()), shape.cluster) * blocks_of(problem.n, shape.columns);
  const double waves = blocks_of(tiles, gpu.multiprocessors), area = shape.rows() * shape.columns;
  const double multiplying = area / 32, loading = (shape.rows() + shape.columns / shape.cluster) * 128.0 / 52;
  const double epilogues = area * (shape.ping_pong ? 0.35 : 0.15 * waves);
  return waves * (problem.k / 64) * std::max(multiplying, loading) + epilogues +
         (shape.cluster > 1 ? 1000 : 0);
}

static bool takes_tensor_cores(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem) {
  return wanted != GEMM_CUBLAS && wanted != GEMM_TILED && gpu.capability >= 80 && problem.type != DTYPE_F32 &&
         problem.k % 64 == 0;
}

bool takes_skinny(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem) {
  return takes_tensor_cores(gpu, wanted, problem) && problem.m <= MAX_SKINNY_ROWS;
}

GemmLaunch select_gemm(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem) {
  if (wanted == GEMM_CUBLAS) return {GemmAlgorithm::CUBLAS, 0};
  const bool tiles = takes_tensor_cores(gpu, wanted, problem) && problem.aligned;
  if (takes_skinny(gpu, wanted, problem)) {
    int index = measured_skinny(gpu, problem);
    if (index >= 0) return {GemmAlgorithm::SKINNY, index};
    index =
        cheapest(SKINNY_SHAPES, [&](const SkinnyShape &shape) { return skinny_cost(gpu, shape, problem); });
    // Tiles read a large matrix once for all rows, but not as INT8.
    const bool large = index >= 0 && skinny_waves(gpu, SKINNY_SHAPES[index], problem) >
                                         (SKINNY_SHAPES[index].chunks > 4 ? 1 : 2);
    const int most_rows = large && SKINNY_SHAPES[index].rows == 4 ? 8 : 16;
    const bool tiles_win =
        tiles && problem.weight_type != DTYPE_I8 &&
        (large ? problem.m > most_rows : gpu.hopper && problem.m > 48 && problem.n >= 4 * problem.k);
    if (index >= 0 && !tiles_win) return {GemmAlgorithm::SKINNY, index};
  }
  if (problem.m <= (tiles ? 2 : MAX_GEMV_ROWS)) return {GemmAlgorithm::GEMV, 0};
  if (!tiles) return {GemmAlgorithm::TILED, 0};
  if (gpu.hopper) {
    return {GemmAlgorithm::HOPPER, cheapest(HOPPER_SHAPES, [&](const HopperShape &shape) {
              return hopper_cost(gpu, shape, problem);
            })};
  }
  const bool large_tiles_fill =
      problem.m > 64 && blocks_of(problem.m, 128) * blocks_of(problem.n, 128) >= gpu.multiprocessors;
  return {GemmAlgorithm::MMA, large_tiles_fill};
}

int gemm_candidates(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem, GemmLaunch *out) {
  static_assert(COUNT_OF(SKINNY_SHAPES) + COUNT_OF(MMA_SHAPES) + COUNT_OF(HOPPER_SHAPES) + 6 <=
                MAX_CANDIDATES);
  if (wanted == GEMM_CUBLAS) return 0;
  int count = 0;
  for (int i = 0; takes_skinny(gpu, wanted, problem) && i < int{COUNT_OF(SKINNY_SHAPES)}; i++) {
    if (!why_skinny_unsupported(gpu, SKINNY_SHAPES[i], problem)) out[count++] = {GemmAlgorithm::SKINNY, i};
  }
  for (int threads = 32; problem.m <= MAX_GEMV_ROWS && threads <= MAX_GEMV_THREADS; threads *= 2)
    out[count++] = {GemmAlgorithm::GEMV, 0, threads};
  if (!takes_tensor_cores(gpu, wanted, problem) || !problem.aligned) {
    out[count++] = {GemmAlgorithm::TILED, 0};
  } else if (problem.m > 2) {
    for (int i = 0; i < int{COUNT_OF(MMA_SHAPES)}; i++) out[count++] = {GemmAlgorithm::MMA, i};
    for (int i = 0; gpu.hopper && i < int{COUNT_OF(HOPPER_SHAPES)}; i++) {
      if (!problem.adds || HOPPER_SHAPES[i].can_add()) out[count++] = {GemmAlgorithm::HOPPER, i};
    }
  }
  return count;
}

const char *gemm_kernel_name(GemmAlgorithm kernel) {
  static const char *const names[] = {"gemv", "tiled", "skinny mma", "mma", "wgmma", "cublas"};
  return names[static_cast<int>(kernel)];
}

static bool takes_tensor_cores(const Gpu &gpu, const AttentionProblem &problem) {
  return gpu.capability >= 80 && problem.type != DTYPE_F32 && problem.head_size % 8 == 0 &&
         problem.head_size <= 128;
}

AttentionLaunch select_attention(const Gpu &gpu, const AttentionProblem &problem) {
  const int vectors = problem.rows * problem.heads, fill = gpu.multiprocessors;
  const bool tensor_cores = takes_tensor_cores(gpu, problem);
  if (tensor_cores && problem.rows > problem.sequences) {
    if (!gpu.hopper) return {AttentionKernel::MMA, 64, 0, 0};
    const bool large_tiles_fill = problem.rows / problem.sequences > 64 && vectors / 128 >= fill;
    return {AttentionKernel::HOPPER, large_tiles_fill ? 128 : 64, 0, 0};
  }
  // Idle blocks would hold up the launch of later kernels, so there are no more than the context needs.
  const int runs =
      problem.kv_heads * decode_attention_runs(problem.heads / problem.kv_heads, problem.head_size);
  const int blocks = tensor_cores ? problem.rows * runs : vectors;
  const int splits = max_int(
      min_int(fill / blocks, blocks_of(problem.longest, decode_attention_tokens(problem.head_size))), 1);
  if (tensor_cores && (blocks <= fill || blocks < vectors))
    return {AttentionKernel::DECODE, 0, DECODE_ATTENTION_THREADS, splits};
  const bool few = vectors <= 3 * fill || problem.head_size > 128;
  return {AttentionKernel::ROWS, 0, few ? ROW_ATTENTION_THREADS : ROW_ATTENTION_THREADS / 2, splits};
}

int attention_candidates(const Gpu &gpu, const AttentionProblem &problem, AttentionLaunch *out) {
  const AttentionLaunch usual = select_attention(gpu, problem);
  int count = 0;
  if (usual.tile_rows > 0) {
    out[count++] = {AttentionKernel::MMA, 64, 0, 0};
    for (int rows = 64; gpu.hopper && rows <= 128; rows *= 2)
      out[count++] = {AttentionKernel::HOPPER, rows, 0, 0};
    return count;
  }
  if (takes_tensor_cores(gpu, problem))
    out[count++] = {AttentionKernel::DECODE, 0, DECODE_ATTENTION_THREADS, usual.splits};
  for (int threads = 32; threads <= ROW_ATTENTION_THREADS; threads *= 2) {
    if (threads >= problem.head_size) out[count++] = {AttentionKernel::ROWS, 0, threads, usual.splits};
  }
  return count;
}

const char *attention_kernel_name(AttentionKernel kernel) {
  static const char *const names[] = {"flash, by row", "flash decode, mma", "flash, mma", "flash, wgmma"};
  return names[static_cast<int>(kernel)];
}
