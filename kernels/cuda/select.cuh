// The kernels' launch shapes, and the choice among them.
#pragma once

#include "kernels/cuda/step.cuh"

struct LinearProblem {
  DType type, weight_type;
  int rows, columns, depth;
  bool adds;
  bool aligned;  // runs of eight columns stay within a head and a row
};

// A block of the skinny product takes `rows` by `columns`. Each of `warps` warps takes `chunks` runs of 64 of
// the depth, and a few more add up a norm's statistics.
struct SkinnyShape {
  int rows, columns, warps, chunks;

  constexpr int run() const { return rows == 4 ? 1 : 4; }  // columns that a thread finishes
  constexpr int norm_lanes() const { return rows == 4 ? 32 : 4; }
  constexpr int share_stride() const { return rows == 4 ? columns : columns + 4; }  // against bank conflicts
  constexpr int threads(int live_rows, bool normed) const {
    const int working = warps + (normed ? blocks_of(live_rows * norm_lanes(), 32) : 0);
    const int finishing = blocks_of(live_rows * columns / run(), 32);
    return 32 * (working > finishing ? working : finishing);
  }
  constexpr size_t shared_bytes(size_t row_bytes) const {
    return 16 + sizeof(float) * rows * (8 + warps * share_stride()) + columns * row_bytes + 64;
  }

  bool fits(const Gpu &gpu, const LinearProblem &problem) const {
    const int depth_chunks = problem.depth / 64;
    const bool power_of_two = (columns & (columns - 1)) == 0;  // ADD reduces a row's sums by shuffles
    return chunks <= depth_chunks && depth_chunks <= warps * chunks && (power_of_two || !problem.adds) &&
           (problem.aligned || run() == 1) && blocks_of(problem.columns, columns) <= UINT16_MAX &&
           shared_bytes(problem.depth * dtype_bytes(problem.weight_type)) <= gpu.shared_bytes;
  }
};

// clang-format off
constexpr SkinnyShape SKINNY_SHAPES[] = {
    // to a depth of 768
    {4, 8, 12, 1}, {4, 16, 12, 1}, {4, 24, 6, 2},
    {16, 32, 12, 1}, {16, 24, 6, 2}, {16, 48, 6, 2}, {16, 64, 6, 2}, {32, 48, 6, 2},
    // 1,024
    {4, 16, 8, 2}, {4, 32, 8, 2}, {16, 32, 8, 2},
    // 1,792
    {4, 16, 7, 4}, {4, 56, 7, 4}, {16, 16, 7, 4}, {16, 48, 7, 4},
    // 2,048
    {4, 8, 8, 4}, {4, 16, 8, 4}, {4, 24, 8, 4}, {16, 16, 8, 4},
    // 3,072
    {4, 8, 16, 3}, {16, 16, 12, 4}, {16, 32, 12, 4},
    // 6,720
    {4, 8, 15, 7}, {4, 16, 15, 7},
    // 8,192
    {4, 8, 16, 8},
};
// clang-format on

// A block of the mma product is row_warps x column_warps warps, each with 16 * slabs rows of 32 columns.
struct MmaShape {
  int slabs, row_warps, column_warps;
};

constexpr MmaShape MMA_SHAPES[] = {{2, 2, 2}, {4, 2, 4}};

// Each of the Hopper product's two multiplying warpgroups holds 64 * slabs rows of `columns`. They stack up
// to one tile, or take turns with a tile each, so that one's epilogue runs under the other's products. The
// blocks of a cluster take tiles above one another, and load their weights once.
struct HopperShape {
  int slabs, columns;
  bool turns;
  int cluster;

  constexpr int rows() const { return 64 * slabs * (turns ? 1 : 2); }
  // Four rows a lane leave too few registers for the residual.
  constexpr bool can_add() const { return slabs == 1; }
};

constexpr HopperShape HOPPER_SHAPES[] = {
    {1, 32, true, 1}, {1, 96, true, 1}, {1, 192, false, 1}, {2, 128, true, 2}};

enum class LinearKernel { GEMV, TILED, SKINNY, MMA, HOPPER, CUBLAS };

struct LinearChoice {
  LinearKernel kernel;
  int shape;  // an index into the kernel's table
};

LinearChoice choose_linear(const Gpu &gpu, GemmChoice wanted, const LinearProblem &problem);
const char *linear_kernel_name(LinearKernel kernel);

enum class AttentionKernel { ROWS, DECODE, MMA, HOPPER };

struct AttentionChoice {
  AttentionKernel kernel;
  int tile_rows;        // 64 or 128; 0 for the kernels that take single rows
  int threads, splits;  // of those: a row's context is shared among at most `splits` blocks
};

// Twelve warps that hold earlier tokens, and one for the new token.
constexpr int DECODE_ATTENTION_THREADS = 13 * 32;
__host__ __device__ constexpr int decode_attention_tokens(int head_size) {
  return head_size <= 64 ? 384 : 192;
}  // at once
constexpr int ROW_ATTENTION_THREADS = 256;  // at most

struct AttentionProblem {
  DType type;
  int rows, sequences, heads, head_size;
  int longest;  // tokens in any sequence
};

constexpr int MAX_FLASH_HEAD_SIZE = 256;

// Rows x heads x splits stays within this wherever splits is above 1.
inline int max_split_blocks(const Gpu &gpu) { return gpu.multiprocessors; }

AttentionChoice choose_attention(const Gpu &gpu, const AttentionProblem &problem);
const char *attention_kernel_name(AttentionKernel kernel);
