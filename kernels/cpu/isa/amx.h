// GEMMs of many rows on AMX's bf16 tiles, over the AVX-512 kernels' matrices. A task dequantizes a stretch of
// a panel to bf16 in the first-level cache, and runs all its rows past it.
//
// INT8 and bf16 weights convert exactly, an f16 weight is exactly the sum of two bf16 parts, and a 4-bit one
// is rounded. For 16-bit matrices the inputs are split too, which keeps 16 bits of them. For quantized ones
// they are rounded to one part.
#pragma once

#include "kernels/cpu/ops/stages.h"

enum {
  AMX_MIN_ROWS = 17,  // fewer do not repay the conversion
  AMX_ROWS = 32,      // two tiles of inputs meet two of weights, which are one panel
  AMX_MAX_BLOCK_ROWS = 192,
  AMX_BLOCK_BYTES = 1 << 20,  // of packed inputs in a task
  STRETCH_PAIRS = 12,         // of dequantized weights
};

// Two tiles for COLUMN_MULTIPLE columns. Inputs are [rows, columns] and weights [2, columns / 2, LANES, 2].
typedef struct {
  Bits lines[2 * 16];
} TilePair;

#define TILE_LOAD(tile, address, stride) \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile ::"r"(address), "r"((size_t)(stride)) : "memory")
#define TILE_STREAM(tile, address) /* keeps it from pushing the weights out of the first-level cache */ \
  __asm__ volatile("tileloaddt1 (%0,%1,1), %%tmm" #tile ::"r"(address), "r"(sizeof(Bits)) : "memory")
#define TILE_STORE(tile, address, stride) \
  __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(address), "r"((size_t)(stride)) : "memory")
#define TILE_MULTIPLY(sums, inputs, weights) \
  __asm__ volatile("tdpbf16ps %%tmm" #weights ", %%tmm" #inputs ", %%tmm" #sums ::)

static void configure_tiles(void) {
  static const struct {
    uint8_t palette, unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } config = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  __asm__ volatile("ldtilecfg %0" ::"m"(config));
}

INLINE Bits round_to_bf16(Vec first, Vec second) {
  Bits both = {0};
  __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first), "v"(second));
  return both;
}

INLINE Vec high_part(Vec x) { return (Vec)(((Bits)x + 0x8000) & 0xFFFF0000); }

// Two columns of values that bf16 holds exactly.
INLINE Bits pair_up(Vec even, Vec odd) { return (Bits)even >> 16 | (Bits)odd; }

INLINE int input_parts(DType type) { return type >= DTYPE_I8 ? 1 : 2; }
INLINE int weight_parts(DType type) { return type == DTYPE_F16 ? 2 : 1; }

static void amx_pack(void *context, int tile, int worker) {
  (void)worker;
  const GemmJob *job = context;
  const int parts = input_parts(job->pass->stage->weight.format.type);
  for (int row = 0; row < AMX_ROWS; row++) {
    const int index = tile * AMX_ROWS + row;
    const GemmInput input = index < job->pass->count ? input_of(job->pass, index) : (GemmInput){0};
    TilePair *out = (void *)(job->pass->packed + tile * job->tile_bytes);
    for (int at = 0; at < job->k; at += COLUMN_MULTIPLE, out += parts) {
      const Vec first = input_at(&input, at), second = input_at(&input, at + LANES);
      if (parts == 1) {
        out[0].lines[row] = round_to_bf16(first, second);
      } else {
        out[0].lines[row] = round_to_bf16(high_part(first), high_part(second));
        out[1].lines[row] = round_to_bf16(first - high_part(first), second - high_part(second));
      }
    }
  }
}

// One of the two vectors of a panel's column. `words` are its int4_words, if it has them.
INLINE Vec weights_at(Panel panel, const uint32_t *words, size_t column, size_t half, DType type) {
  if (type == DTYPE_I4) {
    const Ints codes = (Ints)vec_load(panel.data + column / WORD_CODES * panel.stride + half * sizeof(Bits));
    const Vec code = vec_from_ints(codes >> (column % 4 * 8 + column % WORD_CODES / 4 * 4) & 15);
    return high_part((code - int4_zeros(words + half * LANES) / INT4_ZERO_STEPS) *
                     int4_scales(words + half * LANES));
  }
  if (type != DTYPE_I8) return vec_load_as(panel_column(panel, column, type) + half * LANES * 2, type);
  const Bits stored =
      (Bits)vec_load_int8(panel_column(panel, column - column % DOT_DEPTH, type) + half * LANES * DOT_DEPTH);
  return (Vec)((stored >> (column % DOT_DEPTH * 8) & 0xFF) | (Bits)vec_all(ROUNDER)) -
         (ROUNDER + INT8_OFFSET);
}

INLINE void dequantize_chunk(TilePair *out, Panel panel, const uint32_t *words, DType type) {
  UNROLL
  for (size_t i = 0; i < COLUMN_MULTIPLE; i++) {
    const size_t column = i / 2 * 2, half = i % 2, line = half * 16 + i / 2;
    const Vec even = weights_at(panel, words, column, half, type),
              odd = weights_at(panel, words, column + 1, half, type);
    if (weight_parts(type) == 1) {
      out[0].lines[line] = pair_up(even, odd);
    } else {
      out[0].lines[line] = pair_up(high_part(even), high_part(odd));
      out[1].lines[line] = pair_up(even - high_part(even), odd - high_part(odd));
    }
  }
}

// Tiles 0 to 3 hold sums, 4 and 5 inputs, 6 and 7 weights. NULL keeps what is loaded.
INLINE void gemm_pairs(const TilePair *inputs, const TilePair *weights) {
  if (inputs) TILE_STREAM(4, inputs->lines);
  if (weights) TILE_LOAD(6, weights->lines, sizeof(Bits));
  TILE_MULTIPLY(0, 4, 6);
  if (weights) TILE_LOAD(7, weights->lines + 16, sizeof(Bits));
  TILE_MULTIPLY(1, 4, 7);
  if (inputs) TILE_STREAM(5, inputs->lines + 16);
  TILE_MULTIPLY(2, 5, 6);
  TILE_MULTIPLY(3, 5, 7);
}

// sums [AMX_ROWS, GROUP], of which this is one panel.
INLINE void load_sums(const float *sums, bool first) {
  if (first) {
    __asm__ volatile("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3" ::);
    return;
  }
  TILE_LOAD(0, sums, GROUP * sizeof *sums);
  TILE_LOAD(1, sums + LANES, GROUP * sizeof *sums);
  TILE_LOAD(2, sums + (size_t)16 * GROUP, GROUP * sizeof *sums);
  TILE_LOAD(3, sums + (size_t)16 * GROUP + LANES, GROUP * sizeof *sums);
}

INLINE void store_tiles(void *out) {
  float *sums = out;
  TILE_STORE(0, sums, GROUP * sizeof *sums);
  TILE_STORE(1, sums + LANES, GROUP * sizeof *sums);
  TILE_STORE(2, sums + (size_t)16 * GROUP, GROUP * sizeof *sums);
  TILE_STORE(3, sums + (size_t)16 * GROUP + LANES, GROUP * sizeof *sums);
}

INLINE void amx_gemm_panel(float *out, const GemmJob *job, const char *packed, int tiles, int first_row,
                           DType type) {
  Panel panel = panel_of(&job->pass->stage->weight, first_row);
  const uint32_t *words = type == DTYPE_I4 ? int4_words(&job->pass->stage->weight, first_row) : NULL;
  const size_t step = chunk_bytes(type) * PANEL / SLICES;  // in each slice
  const size_t share =
      ceil_div((int)step / 64 * SLICES, tiles);  // lines of the next stretch, to prefetch in a step
  const int chunks = job->k / COLUMN_MULTIPLE, most = STRETCH_PAIRS / weight_parts(type);
  TilePair dequantized[STRETCH_PAIRS];
  for (int first = 0; first < chunks; first += most) {
    const size_t count = min_int(most, chunks - first);
    for (size_t i = 0; i < count; i++, panel.data += step)
      dequantize_chunk(dequantized + i * weight_parts(type), panel,
                       words ? words + (first + i) * GROUP : NULL, type);
    size_t line = 0;
    for (size_t tile = 0; tile < (size_t)tiles; tile++) {
      const TilePair *inputs =
          (const TilePair *)(packed + tile * job->tile_bytes) + (size_t)first * input_parts(type);
      load_sums(out + tile * AMX_ROWS * GROUP, first == 0);
      for (size_t i = 0; i < count; i++, inputs += input_parts(type)) {
        const TilePair *weights = dequantized + i * weight_parts(type);
        for (const size_t end = line + share; line < end; line++)
          __builtin_prefetch(panel.data + line % SLICES * panel.stride + line / SLICES * 64, 0, 2);
        gemm_pairs(inputs + input_parts(type) - 1, weights);
        if (input_parts(type) == 2) gemm_pairs(inputs, NULL);
        if (weight_parts(type) == 2) gemm_pairs(NULL, weights + 1);
      }
      store_tiles(out + tile * AMX_ROWS * GROUP);
    }
  }
}

static void amx_gemm_block(void *context, int task, int worker) {
  (void)worker;
  const GemmJob *job = context;
  const Matrix *weight = &job->pass->stage->weight;
  const GemmBlock block = start_block(job, task);
  const int tiles = ceil_div(block.rows, AMX_ROWS);
  _Alignas(64) float sums[AMX_MAX_BLOCK_ROWS * GROUP];
  configure_tiles();
  for (int at = 0; at < GROUP; at += PANEL) {
    const int first = block.first + at;
    switch (weight->format.type) {
      case DTYPE_F16: amx_gemm_panel(sums + at, job, block.packed, tiles, first, DTYPE_F16); break;
      case DTYPE_BF16: amx_gemm_panel(sums + at, job, block.packed, tiles, first, DTYPE_BF16); break;
      case DTYPE_I4: amx_gemm_panel(sums + at, job, block.packed, tiles, first, DTYPE_I4); break;
      default: amx_gemm_panel(sums + at, job, block.packed, tiles, first, DTYPE_I8);
    }
  }
  __asm__ volatile("tilerelease" ::);
  epilogue_block(job->pass, block, sums);
}

static bool amx_takes(DType type, int rows) { return type != DTYPE_F32 && rows >= AMX_MIN_ROWS; }

static size_t amx_tile_bytes(int columns, DType type) {
  return sizeof(TilePair) * ceil_div(columns, COLUMN_MULTIPLE) * input_parts(type);
}

static size_t amx_packed_bytes(int rows, int columns) {
  const size_t tiles = size_product(ceil_div(rows, AMX_ROWS), amx_tile_bytes(columns, DTYPE_F16));
  return tiles > packed_bytes(rows, columns) ? tiles : packed_bytes(rows, columns);
}

static const char *amx_gemm_name(DType type, int rows, bool fine) {
  if (!amx_takes(type, rows)) return gemm_name(type, rows, fine);
  return type >= DTYPE_I8 ? "amx product, bf16 activations" : "amx product, activations in two bf16 parts";
}

static int amx_run_stage(const Pass *pass) {
  const Matrix *weight = &pass->stage->weight;
  if (!stage_has_gemm(pass->stage) || !amx_takes(weight->format.type, pass->count)) return run_stage(pass);
  const size_t bytes = amx_tile_bytes(weight->columns, weight->format.type);
  return end_stage(run_blocks(pass, AMX_ROWS, bytes,
                              min_int((int)(AMX_BLOCK_BYTES / bytes), AMX_MAX_BLOCK_ROWS / AMX_ROWS),
                              amx_pack, amx_gemm_block));
}
