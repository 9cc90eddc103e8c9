// The kernels' launch shapes, and the choice among them.
#pragma once

#include "kernels/cuda/step.cuh"

// A block of the skinny product takes 8 * column_tiles columns of 8 * row_tiles rows. Its warps, at most
// `warps`, share out the depth, each holding `chunks` runs of 64. A shape that `loops` takes any depth, and
// several tiles a block. One that does not needs fewer registers, so more of a step's kernels load their
// weights early.
struct SkinnyShape {
  int column_tiles, chunks, row_tiles, warps;
  bool loops;

  // With a norm, the last warps add up its statistics while the others multiply.
  constexpr int norm_warps(int rows) const { return rows <= 4 ? 1 : rows <= 8 || warps <= 8 ? 2 : 4; }
  constexpr bool fits(int rows, int depth, bool normed) const {
    return loops || depth <= 64 * chunks * (warps - (normed ? norm_warps(rows) : 0));
  }
};

constexpr int MAX_SKINNY_ROWS = 128;

constexpr SkinnyShape SKINNY_SHAPES[] = {
    {1, 1, 1, 16, false}, {2, 1, 1, 16, false}, {4, 1, 1, 16, false}, {1, 2, 1, 16, false},
    {2, 2, 1, 16, false}, {4, 2, 1, 16, false}, {1, 3, 1, 16, false}, {2, 3, 1, 8, false},
    {1, 6, 1, 8, false},  {2, 1, 2, 16, false}, {4, 1, 2, 16, false}, {1, 3, 2, 16, false},
    {2, 4, 2, 12, false}, {4, 2, 2, 8, false},  {2, 1, 1, 16, true},  {4, 1, 1, 16, true},
    {1, 4, 1, 16, true},  {2, 3, 1, 8, true},   {2, 1, 2, 16, true},  {4, 2, 2, 12, true},
    {2, 1, 4, 16, true},  {2, 2, 8, 8, true},
};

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
};

constexpr HopperShape HOPPER_SHAPES[] = {
    {1, 32, true, 1},  {1, 96, true, 1},  {1, 48, false, 1},  {1, 144, false, 1}, {1, 192, false, 1},
    {2, 128, true, 1}, {2, 128, true, 2}, {1, 256, false, 2}, {1, 96, true, 2},   {1, 96, false, 1},
};

enum class LinearKernel { GEMV, TILED, SKINNY, MMA, HOPPER, CUBLAS };

struct LinearChoice {
  LinearKernel kernel;
  int shape;      // an index into the kernel's table
  int blocks;     // skinny: at most this many along the columns, each taking tiles in turn; 0 for one a tile
  int lookahead;  // fetch into L2 the weights of the product this many later; 0 for none
};

struct LinearProblem {
  DType type, weight_type;
  int rows, columns, depth;
  bool normed, adds;
  bool stores_fours;
};

LinearChoice choose_linear(const Gpu &gpu, GemmChoice wanted, const LinearProblem &problem);
const char *linear_kernel_name(LinearKernel kernel);

enum class AttentionKernel { ROWS, MMA, HOPPER };

struct AttentionChoice {
  AttentionKernel kernel;
  int tile_rows;        // 64 or 128; 0 for the kernel that takes single rows
  int threads, splits;  // of that kernel: a row's context is shared among `splits` blocks
};

struct AttentionProblem {
  DType type;
  int rows, sequences, heads, head_size, context;
};

constexpr int MAX_FLASH_HEAD_SIZE = 256;

// Rows x heads x splits stays within this wherever splits is above 1.
inline int max_split_blocks(const Gpu &gpu) { return 4 * gpu.multiprocessors; }

AttentionChoice choose_attention(const Gpu &gpu, const AttentionProblem &problem);
