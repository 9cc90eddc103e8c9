// Maps a stage's shape and the GPU to a kernel and its launch shape. Nothing here is timed at run time.
#include "kernels/cuda/select.cuh"

// The first shape in the table that is this wide, holds the rows and fits the depth.
static LinearChoice choose_skinny(const Gpu &gpu, const LinearProblem &problem) {
  const bool head = problem.columns > 16384;
  const int row_tiles = problem.rows <= 8 ? 1 : !head || problem.rows <= 16 ? 2 : problem.rows <= 32 ? 4 : 8;
  const int column_tiles = head ? 2 : (problem.columns < 16 * gpu.multiprocessors ? 1 : 2) * row_tiles;
  LinearChoice choice = {LinearKernel::SKINNY, 0, head ? 2 * gpu.multiprocessors : 0, 0};
  for (size_t i = 0; i < COUNT_OF(SKINNY_SHAPES); i++) {
    const SkinnyShape &shape = SKINNY_SHAPES[i];
    if (shape.row_tiles != row_tiles || !shape.fits(problem.rows, problem.depth, problem.normed) ||
        (head && !shape.loops))
      continue;
    choice.shape = static_cast<int>(i);
    if (shape.column_tiles == column_tiles) break;
  }
  return choice;
}

// The shape whose waves of tiles end soonest, by a rough count of cycles for each 64 of depth.
static LinearChoice choose_hopper(const Gpu &gpu, const LinearProblem &problem) {
  LinearChoice choice = {LinearKernel::HOPPER, 0, 0, problem.rows <= 4096};
  double least = 1e30;
  for (size_t i = 0; i < COUNT_OF(HOPPER_SHAPES); i++) {
    const HopperShape &shape = HOPPER_SHAPES[i];
    const int tiles = round_up(blocks_of(problem.rows, shape.rows()), shape.cluster) *
                      blocks_of(problem.columns, shape.columns);
    const int waves = blocks_of(tiles, gpu.multiprocessors), area = shape.rows() * shape.columns;
    const double step = max_int(area / 32, (shape.rows() + shape.columns / shape.cluster) * 128 / 48);
    const double epilogue = area * (shape.turns ? 0.3 : 0.15 * waves);
    const double cycles = step * waves * (problem.depth / 64) + epilogue;
    if (cycles < least) least = cycles, choice.shape = static_cast<int>(i);
  }
  return choice;
}

LinearChoice choose_linear(const Gpu &gpu, GemmChoice wanted, const LinearProblem &problem) {
  if (wanted == GEMM_CUBLAS) return {LinearKernel::CUBLAS, 0, 0, 0};
  const bool tensor_cores =
      wanted != GEMM_TILED && gpu.capability >= 80 && problem.type != DTYPE_F32 && problem.depth % 64 == 0;
  if (tensor_cores && problem.rows <= 64) return choose_skinny(gpu, problem);
  if (!tensor_cores || !problem.stores_fours)
    return {problem.rows <= 8 ? LinearKernel::GEMV : LinearKernel::TILED, 0, 0, 0};
  if (gpu.hopper) return choose_hopper(gpu, problem);
  const bool fills_gpu =
      blocks_of(problem.rows, 128) * blocks_of(problem.columns, 128) >= gpu.multiprocessors;
  return {LinearKernel::MMA, fills_gpu, 0, 0};
}

const char *linear_kernel_name(LinearKernel kernel) {
  static const char *const names[] = {"gemv", "tiled", "skinny mma", "mma", "wgmma", "cublas"};
  return names[static_cast<int>(kernel)];
}

AttentionChoice choose_attention(const Gpu &gpu, const AttentionProblem &problem) {
  const int vectors = problem.rows * problem.heads;
  if (problem.rows > problem.sequences && gpu.capability >= 80 && problem.type != DTYPE_F32 &&
      problem.head_size % 8 == 0 && problem.head_size <= 128) {
    if (!gpu.hopper) return {AttentionKernel::MMA, 64, 0, 0};
    const bool wide = problem.rows / problem.sequences > 64 && vectors / 128 >= gpu.multiprocessors;
    return {AttentionKernel::HOPPER, wide ? 128 : 64, 0, 0};
  }
  const int widest = problem.type == DTYPE_F32 ? 256 : 512;
  const int threads = vectors <= gpu.multiprocessors                                  ? widest
                      : vectors <= 3 * gpu.multiprocessors || problem.head_size > 128 ? 256
                                                                                      : 128;
  const int splits = min_int(gpu.multiprocessors / vectors, blocks_of(problem.context, 256));
  return {AttentionKernel::ROWS, 0, threads, max_int(splits, 1)};
}
