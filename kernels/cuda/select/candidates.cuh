// The kernels' launch shapes, and the selection among them for one GEMM or attention.
#pragma once

#include "kernels/cuda/gemm/gemm.cuh"
#include "kernels/cuda/gemm/skinny_shape.cuh"

struct GemmProblem : FixedForm {
  DType type;
  WeightFormat format;
  int m;
  int normed_head_size;  // if the stage has a HEAD_NORM that a GEMM may take on; its `epilogue` is then STORE
  bool gathers;          // it would gain from that
  bool among_int4;       // it is quantized, in a model that has 4-bit matrices
  bool among_small_int8;  // it is in a layer, whose matrices are all small and INT8
  bool fused;             // a STAGE_LINEAR
  bool aligned;           // runs of eight columns stay within a head and a row

  double weights() const { return 1.0 * n * k; }
};

constexpr double SMALL_MATRIX = 2.5e6;  // weights at most

// Why a shape cannot run a problem, or NULL.
const char *why_skinny_unsupported(const Gpu &gpu, const SkinnyShape &shape, const GemmProblem &problem);

// clang-format off
constexpr SkinnyShape SKINNY_SHAPES[] = {
    // to a depth of 768
    {4, 8, 12, 1}, {4, 16, 12, 1}, {4, 24, 6, 2},
    {16, 32, 12, 1}, {16, 24, 6, 2}, {16, 48, 6, 2}, {16, 64, 6, 2}, {32, 48, 6, 2},
    // 1,024
    {4, 16, 8, 2}, {4, 32, 8, 2}, {16, 32, 8, 2}, {16, 64, 8, 2},
    // 1,792
    {4, 16, 7, 4}, {4, 56, 7, 4}, {16, 16, 7, 4}, {16, 48, 7, 4},
    // 2,048
    {4, 8, 8, 4}, {4, 16, 8, 4}, {4, 24, 8, 4}, {16, 16, 8, 4}, {16, 32, 8, 4},
    // 3,072
    {4, 8, 16, 3}, {16, 16, 12, 4}, {16, 32, 12, 4},
    // 4,928
    {16, 16, 11, 7},
    // 6,720
    {4, 8, 15, 7}, {4, 16, 15, 7},
    // 8,192
    {16, 16, 16, 8},
};
// clang-format on

// A block of the mma GEMM is row_warps x column_warps warps, each with 16 * slabs rows of 32 columns.
constexpr int MMA_WARP_COLUMNS = 32;
struct MmaShape {
  int slabs, row_warps, column_warps;

  constexpr int rows() const { return 16 * slabs * row_warps; }
  constexpr int columns() const { return MMA_WARP_COLUMNS * column_warps; }
};

constexpr MmaShape MMA_SHAPES[] = {{2, 2, 2}, {4, 2, 4}};

constexpr int TILE_HEAD_SIZE = 128;  // the only one whose norm a tile GEMM takes on

// Each of the Hopper GEMM's two multiplying warpgroups holds 64 * slabs rows of `columns`. They stack up
// to one tile, or ping-pong with a tile each, so that one's epilogue runs under the other's wgmmas. A
// cluster has `stacked` tiles above one another, which load their weights once, and a block for each of their
// `splits` of k.
struct HopperShape {
  int slabs, columns;
  bool ping_pong;
  int stacked, splits = 1;

  constexpr int rows() const { return 64 * slabs * (ping_pong ? 1 : 2); }
  // Two slabs leave too few registers for the residual. Only the GEMMs that add to it are narrow enough to
  // split.
  constexpr bool has(Epilogue epilogue) const {
    if (splits > 1) return epilogue == EPILOGUE_ADD;
    return epilogue == EPILOGUE_HEAD_NORM ? columns % TILE_HEAD_SIZE == 0
                                          : epilogue != EPILOGUE_ADD || slabs == 1;
  }
};

constexpr HopperShape HOPPER_SHAPES[] = {{1, 32, true, 1},     {1, 96, true, 1},     {1, 192, false, 1},
                                         {2, 128, true, 2},    {2, 160, false, 1},   {1, 128, true, 1},
                                         {1, 256, false, 2},   {1, 128, false, 2},   {1, 64, false, 1, 2},
                                         {1, 96, false, 2, 2}, {1, 128, false, 1, 2}};

enum class GemmAlgorithm { GEMV, TILED, SKINNY, MMA, HOPPER, CUBLAS, STREAMING_MMA, STREAMING_HOPPER };

constexpr int STREAMING_COLUMNS = 128;
constexpr int MAX_GEMM_SPLITS = 8;  // the largest cluster
// Beyond this many rows it is one of the tile GEMMs.
constexpr int MAX_STREAMING_ROWS = 64;

// The rows of its tiles lie close together, so that one more sequence never slows a step by much. The form
// for sm_90a has two rings, whose depths fill either all of a multiprocessor's shared memory or half of it.
struct RingDepths {
  int weights, inputs;
};
struct StreamingShape {
  int rows;
  RingDepths alone, paired;

  // Whether two blocks' registers fit a multiprocessor.
  constexpr bool pairs(bool quantized) const { return rows <= (quantized ? 96 : 128); }
};

// clang-format off
constexpr StreamingShape STREAMING_SHAPES[] = {
    {8, {10, 16}, {6, 12}}, {16, {10, 16}, {6, 6}}, {24, {10, 16}, {5, 9}}, {32, {10, 14}, {5, 7}},
    {48, {9, 12}, {4, 7}}, {64, {8, 11}, {4, 5}},
    // only on sm_90a
    {80, {8, 9}, {4, 4}}, {96, {7, 9}, {3, 5}}, {128, {6, 7}, {3, 3}},
    {160, {6, 6}, {}}, {192, {6, 5}, {}}, {224, {6, 4}, {}}, {256, {5, 4}, {}},
};
// clang-format on
constexpr int STREAMING_MMA_SHAPES = 6;
constexpr int SERIAL_HOPPER_SHAPE = 8;  // the largest with registers for a second set of sums

// Tiles share the rows out evenly, and load no others.
__host__ __device__ inline int rows_per_tile(int m, int tile_rows) {
  return blocks_of(m, blocks_of(m, tile_rows));
}

using SkinnyKernel = void (*)(GemmOp, int);

struct GemmLaunch {
  GemmAlgorithm kernel;
  int shape;  // an index into the kernel's table

  int threads = 0;                     // of a GEMV, if tuned
  SkinnyKernel specialised = nullptr;  // from fixed_hopper.cu or NVRTC
  SkinnyShape specialised_shape = {};

  int splits = 0;       // of the streaming GEMM
  bool alone = false;   // its blocks each take a whole multiprocessor, on sm_90a
  bool serial = false;  // one block runs all of a tile's splits in turn
  int columns = 0;      // those that fill one wave, if select_rest takes the others

  bool streams() const {
    return kernel == GemmAlgorithm::STREAMING_MMA || kernel == GemmAlgorithm::STREAMING_HOPPER;
  }
  // Whether it can read and write rows through a list.
  bool gathers() const { return kernel == GemmAlgorithm::SKINNY || kernel == GemmAlgorithm::STREAMING_MMA; }
  bool reads(WeightFormat format) const {
    const bool any_format = kernel == GemmAlgorithm::GEMV || streams();
    const bool int8 = kernel == GemmAlgorithm::TILED || kernel == GemmAlgorithm::SKINNY;
    return !weight_is_quantized(format) || any_format || (int8 && format.type == DTYPE_I8);
  }
  SkinnyShape skinny_shape() const { return specialised ? specialised_shape : SKINNY_SHAPES[shape]; }
};

constexpr int GEMV_THREADS = 128, MAX_GEMV_THREADS = 512;  // more would leave a thread too few registers
constexpr int TILED_ROWS = 128, TILED_COLUMNS = 64;

GemmLaunch select_gemm(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem);
// Its sums for a row are the same for any m.
GemmLaunch select_deterministic_gemm(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem);
// How many parts of the next norm's statistics it leaves when it adds to the residual; 0 for none.
int gemm_parts(const GemmLaunch &gemm, int n);
// The same for finish_residual.
inline int residual_parts(int width) { return blocks_of(width, STREAMING_COLUMNS); }
GemmLaunch select_streaming(const Gpu &gpu, const GemmProblem &problem);
int streaming_tiles(const GemmProblem &problem, int tile_rows);
int most_splits(const GemmProblem &problem);
// How many blocks run at once, one to a multiprocessor, in clusters of `splits`.
int blocks_at_once(const Gpu &gpu, int splits);
// Of sm_90a's tile GEMMs, the one that should be fastest. The streaming GEMM is among them if it
// `may_stream`.
GemmLaunch select_hopper_tiles(const Gpu &gpu, const GemmProblem &problem, bool may_stream);
// For the columns after those of `first`.
GemmLaunch select_rest(const Gpu &gpu, const GemmProblem &problem, const GemmLaunch &first);
// The streaming GEMM's fastest tile there for a given split.
GemmLaunch select_hopper_streaming(const Gpu &gpu, const GemmProblem &problem, int splits);
// Whether it runs the problem's head norm itself.
bool norms_heads(const GemmLaunch &gemm, const GemmProblem &problem);
// The streaming GEMM's split-K partials stay within this many tiles.
inline int max_partial_tiles(const Gpu &gpu) { return gpu.multiprocessors; }
// Whether any shape of the skinny GEMM may run it.
bool takes_skinny(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem);
// Every built-in choice that tuning may make. Returns how many.
constexpr int MAX_CANDIDATES = 64;
int gemm_candidates(const Gpu &gpu, GemmChoice wanted, const GemmProblem &problem, GemmLaunch *out);
const char *gemm_kernel_name(GemmAlgorithm kernel);

enum class AttentionKernel { ROWS, DECODE, MMA, HOPPER, GROUPED, MMA_SINGLES };

struct AttentionLaunch {
  AttentionKernel kernel;
  int tile_rows;        // 64 or 128; 0 for the kernels that take single rows
  int threads, splits;  // of those: a row's context is shared among at most `splits` blocks
};

// Twelve warps that hold earlier tokens, and one for the new token.
constexpr int DECODE_ATTENTION_THREADS = 13 * 32;
__host__ __device__ constexpr int decode_attention_tokens(int head_size) {
  return head_size <= 64 ? 384 : 192;
}  // at once
// The blocks that a group of query heads with the same keys needs: each has a thread for every result.
constexpr int MAX_DECODE_HEADS = 4;
inline int decode_attention_runs(int group, int head_size) {
  return blocks_of(group, head_size <= 64 ? MAX_DECODE_HEADS : DECODE_ATTENTION_THREADS / 128);
}
constexpr int MAX_GROUPED_HEADS = 8;
__host__ __device__ constexpr int max_grouped_threads(int head_size) { return head_size <= 128 ? 512 : 256; }
// The most shared memory that a warp of it takes.
constexpr int grouped_warp_bytes(int head_size) { return head_size <= 128 ? 9216 : 16896; }
constexpr int ROW_ATTENTION_THREADS = 256;  // at most

struct AttentionProblem {
  DType type;
  int rows, sequences, heads, kv_heads, head_size;
  int longest;     // tokens in any sequence
  bool quantized;  // the cache is INT8
};

constexpr int LONG_CONTEXT = 1024;  // the only length on which the choice of a kernel depends
constexpr int MAX_FLASH_HEAD_SIZE = 256;

// Rows x heads x splits stays within this wherever splits is above 1.
inline int max_split_blocks(const Gpu &gpu) { return 4 * MAX_GROUPED_HEADS * gpu.multiprocessors; }

AttentionLaunch select_attention(const Gpu &gpu, const AttentionProblem &problem);
// For `rows` sequences of one row each, beside prompts. Its kernel is GROUPED.
AttentionLaunch select_grouped(const Gpu &gpu, const AttentionProblem &problem);
// Its sums for a row are the same in any step. Unless `fused`, it is for materialised attention.
AttentionLaunch select_deterministic_attention(const Gpu &gpu, const AttentionProblem &problem, bool fused);
// Every kernel and block size that can run it, with the default's splits. Returns how many.
int attention_candidates(const Gpu &gpu, const AttentionProblem &problem, AttentionLaunch *out);
const char *attention_kernel_name(AttentionKernel kernel);
